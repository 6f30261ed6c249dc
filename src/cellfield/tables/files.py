"""Opening files and frames as lazy tables. A new format needs only a function that yields `Table`s."""

import csv
import gzip
import io
import logging
import os
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import IO, Any

import chardet
import clevercsv
import fastexcel
import polars as pl

from cellfield.errors import InputError, nearest_choice
from cellfield.tables.headers import distinct, find

HEAD_BYTES = 1 << 20
HEADER_WITHIN_ROWS = 100
SAMPLE_ROWS = 1000
BATCH_ROWS = 1 << 18
MAX_ARCHIVE_DEPTH = 2
# A short list, because a few accented letters fit almost any code page.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251", "gb18030")
TABLE_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods", ".parquet", ".gz", ".zip"}
# Holds whatever a line of text has beyond its last header. Tidy headers never start with a space.
OVERFLOW = " overflow"
_DAMAGE = (
    OSError,
    EOFError,
    csv.Error,
    clevercsv.Error,
    zlib.error,
    zipfile.BadZipFile,
    fastexcel.FastExcelError,
    pl.exceptions.PolarsError,
)


# fastexcel logs a warning for every empty column, which Python would print.
logging.getLogger("fastexcel").addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Table:
    """The rows below a header, unread as yet. Columns are text unless the format gives them types."""

    name: str
    headers: list[str]
    frame: pl.LazyFrame
    sample: pl.DataFrame
    separator: str | None = None
    scan_with_floats: Callable[[Collection[str]], pl.LazyFrame] | None = None

    def batches(self, columns: Sequence[pl.Expr], floats: Collection[str] = ()) -> Iterator[pl.DataFrame]:
        """Stream some columns in the file's order.

        The text columns in `floats` come as numbers, which is quicker, until one holds something else.
        """
        n_done = 0
        with _explained(self.name):
            if floats and self.scan_with_floats:
                with suppress(pl.exceptions.ComputeError):
                    for batch in self._stream(self.scan_with_floats(floats), columns):
                        n_done += batch.height
                        yield batch
                    return
            for batch in self._stream(self.frame, columns):
                if n_done < batch.height:
                    yield batch.slice(n_done)
                n_done = max(0, n_done - batch.height)

    def _stream(self, frame: pl.LazyFrame, columns: Sequence[pl.Expr]) -> Iterator[pl.DataFrame]:
        extra = [pl.col(OVERFLOW)] if self.separator else []
        for batch in frame.select(*columns, *extra).collect_batches(
            chunk_size=BATCH_ROWS, engine="streaming"
        ):
            if extra and (batch[OVERFLOW].drop_nulls().str.strip_chars() != "").any():
                row = batch.filter(pl.col(OVERFLOW).str.strip_chars() != "").row(0)
                raise InputError(
                    f"{self.name} has a row with more fields than its {len(self.headers)} headers: the "
                    f'one that holds {row}. Put quotes around values that contain "{self.separator}".'
                )
            yield batch.drop(OVERFLOW, strict=False)


@dataclass
class Opener:
    """Opens inputs as tables, which can be read for as long as `scratch` stays open.

    Attributes:
        header_score: how much a row looks like the header. The best row wins, and sheets that score
            below the best sheet are left out.
    """

    scratch: ExitStack
    header_score: Callable[[list[str]], int]
    notes: list[str]
    encoding: str | None = None
    sheet: str | None = None
    _folder: Path | None = field(default=None, init=False)

    def open(self, inputs: Any) -> list[Table]:
        """The tables in a path, a folder or a frame, or in a list of those."""
        tables: list[Table] = []
        for item in inputs if isinstance(inputs, list | tuple | Iterator) else [inputs]:
            if not isinstance(item, str | os.PathLike):
                tables.append(_typed_table("the table", _from_frame(item)))
                continue
            for path in _files_at(Path(item)):
                with _explained(path.name):
                    tables += self._file(path, path.name, depth=0)
        if not tables:
            raise InputError("There is no table to read. Give CSV, Excel or Parquet files.")
        return tables

    def _file(self, path: Path, name: str, depth: int) -> list[Table]:
        if depth > MAX_ARCHIVE_DEPTH:
            raise InputError(f"{name} lies more than {MAX_ARCHIVE_DEPTH} archives deep. Unpack it first.")
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        if head.startswith(b"PAR1"):
            return [_typed_table(name, pl.scan_parquet(path, glob=False))]
        if head.startswith(b"\x1f\x8b"):
            with gzip.open(path) as packed:
                return self._file(self._copy(packed), name, depth + 1)
        if head.startswith(b"\xd0\xcf\x11\xe0"):
            return self._workbook(path, name)
        if head.startswith(b"PK\x03\x04"):
            return self._zip(path, name, depth)
        return [self._text(path, name, head)]

    def _zip(self, path: Path, name: str, depth: int) -> list[Table]:
        with zipfile.ZipFile(path) as archive:
            if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
                return self._workbook(path, name)
            tables = []
            for member in archive.infolist():
                if _is_table(PurePosixPath(member.filename)):
                    if member.flag_bits & 1:
                        raise InputError(f"{name} is protected by a password. Unpack it first.")
                    with archive.open(member) as packed:
                        copy = self._copy(packed)
                    if copy.stat().st_size:
                        tables += self._file(copy, f"{member.filename} in {name}", depth + 1)
        return self._best(tables)

    def _workbook(self, path: Path, name: str) -> list[Table]:
        book = fastexcel.read_excel(path.read_bytes())
        sheets = book.sheet_names
        if self.sheet is not None:
            chosen = find(self.sheet, sheets) if self.sheet not in sheets else self.sheet
            if chosen is None:
                hint = nearest_choice(self.sheet, sheets)
                raise InputError(f'--sheet: {name} has no sheet "{self.sheet}". {hint}')
            sheets = [chosen]
        tables = []
        for sheet in sheets:
            top = book.load_sheet(
                sheet, header_row=None, skip_rows=0, n_rows=HEADER_WITHIN_ROWS, dtypes="string"
            ).to_polars()
            if top.is_empty():
                continue
            rows = top.fill_null("").rows()
            at = self._header_row([list(row) for row in rows])
            body = book.load_sheet(sheet, header_row=None, skip_rows=at + 1, schema_sample_rows=None)
            frame = body.to_polars()
            frame.columns = distinct(rows[at])
            label = name if len(book.sheet_names) == 1 else f'sheet "{sheet}" of {name}'
            tables.append(_typed_table(label, frame.lazy()))
        if not tables:
            raise InputError(f"{name} is empty.")
        return self._best(tables)

    def _text(self, path: Path, name: str, head: bytes) -> Table:
        encoding = self.encoding or chardet.detect(head, include_encodings=ENCODINGS)["encoding"]
        if encoding is None:
            raise InputError(f"{name} is not a CSV, Excel or Parquet file.")
        try:
            with path.open(encoding="utf-8" if encoding == "ascii" else encoding) as text:
                lines = [line.lstrip("\ufeff") for line in islice(text, HEADER_WITHIN_ROWS)]
                # Polars reads only UTF-8, and takes no lone carriage return for a line's end.
                if not re.fullmatch("(?i)ascii|utf-?8(-sig)?", encoding) or re.search(b"\r[^\n]", head):
                    text.seek(0)
                    path = self._scratch_file()
                    with path.open("w", encoding="utf-8") as copy:
                        shutil.copyfileobj(text, copy)
        except (UnicodeError, LookupError) as error:
            raise InputError(f"{name} is not {encoding} text ({error}). Give its --encoding.") from None
        if not self.encoding and not re.match("(?i)ascii|utf", encoding):
            self.notes.append(f"Text was read as {encoding}. If names look wrong, give --encoding.")
        top = "".join(lines)
        if not top.strip():
            raise InputError(f"{name} is empty.")
        if top.lstrip().startswith(("<?xml", "<html", "<!DOCTYPE", '{"', "[{")):
            raise InputError(f"{name} holds XML, HTML or JSON. Export it as CSV, Excel or Parquet.")
        dialect = clevercsv.Sniffer().sniff(top, delimiters=list(",;\t|"))
        separator = (dialect and dialect.delimiter) or ","
        reader = csv.reader(io.StringIO(top), delimiter=separator, skipinitialspace=True)
        rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
        at = self._header_row(rows)
        headers = distinct(rows[at])
        n_lines_above = ends[at]
        if re.search(rf'[^"\n{separator}]"[^"\n{separator}]', "".join(lines[n_lines_above:])):
            path, n_lines_above = self._requoted(path, n_lines_above, separator), 0

        def scan(floats: Collection[str] = ()) -> pl.LazyFrame:
            return pl.scan_csv(
                path,
                has_header=False,
                separator=separator,
                skip_lines=n_lines_above,
                schema={name: pl.Float64 if name in floats else pl.String for name in [*headers, OVERFLOW]},
                missing_columns="insert",
                extra_columns="ignore",
                truncate_ragged_lines=True,
                raise_if_empty=False,
                glob=False,
            )

        return Table(
            name, headers, scan(), scan().head(SAMPLE_ROWS).collect().drop(OVERFLOW), separator, scan
        )

    def _requoted(self, path: Path, n_lines_above: int, separator: str) -> Path:
        """The rows with standard quoting. Polars takes neither `5" dish` nor a space before a quote."""
        copy = self._scratch_file()
        with path.open(encoding="utf-8") as text, copy.open("w", encoding="utf-8", newline="") as out:
            lines = islice(text, n_lines_above, None)
            # Strict, or a quote that is never closed would swallow the rows below it.
            rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
            csv.writer(out, delimiter=separator).writerows(rows)
        return copy

    def _header_row(self, rows: Sequence[list[str]]) -> int:
        widths = [sum(bool(value.strip()) for value in row) for row in rows]
        # Titles and export details are narrower than the table below them.
        ranks = [
            (self.header_score(row), width > 0.7 * max(widths))
            for row, width in zip(rows, widths, strict=True)
        ]
        return ranks.index(max(ranks))

    def _best(self, tables: list[Table]) -> list[Table]:
        scores = [self.header_score(table.headers) for table in tables]
        for table, score in zip(tables, scores, strict=True):
            if score < max(scores):
                self.notes.append(f"Left out {table.name}, which lacks the columns needed.")
        return [table for table, score in zip(tables, scores, strict=True) if score == max(scores)]

    def _copy(self, packed: IO[bytes] | gzip.GzipFile) -> Path:
        path = self._scratch_file()
        with path.open("wb") as copy:
            shutil.copyfileobj(packed, copy)
        return path

    def _scratch_file(self) -> Path:
        if self._folder is None:
            folder = tempfile.TemporaryDirectory(prefix="cellfield-", ignore_cleanup_errors=True)
            self._folder = Path(self.scratch.enter_context(folder))
        handle, name = tempfile.mkstemp(dir=self._folder)
        os.close(handle)
        return Path(name)


def _files_at(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(file for file in path.iterdir() if _is_table(PurePosixPath(file.name)))
    if not path.exists():
        beside = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
        raise InputError(f"There is no file {path}. {nearest_choice(path.name, beside)}".strip())
    return [path]


def _is_table(path: PurePosixPath) -> bool:
    """Whether a member of a folder or archive is a table, and not a hidden file or Excel's lock."""
    return path.suffix.lower() in TABLE_SUFFIXES and not path.name.startswith((".", "~$"))


def _from_frame(frame: Any) -> pl.LazyFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy()
    if not hasattr(frame, "reset_index"):
        raise InputError(f"Expected a path, or a Polars or pandas frame, not {type(frame).__name__}.")
    # Column by column, because polars.from_pandas needs PyArrow.
    frame = frame.reset_index(drop=not set(frame.index.names) - {None, *frame.columns})
    columns = []
    for name, (_, column) in zip(distinct(map(str, frame.columns)), frame.items(), strict=True):
        values = column.to_numpy()
        if values.dtype == object or (column.dtype.kind in "iu" and column.hasnans):
            values = column.astype("string").to_numpy(dtype=object, na_value=None).tolist()
        elif values.dtype.kind in "Mm":
            values = values.astype(f"{values.dtype.kind}8[us]")
        columns.append(pl.Series(name, values, nan_to_null=True))
    return pl.LazyFrame(columns)


def _typed_table(name: str, frame: pl.LazyFrame) -> Table:
    given = frame.collect_schema().names()
    headers = distinct(given)
    frame = frame.rename(dict(zip(given, headers, strict=True)))
    return Table(name, headers, frame, frame.head(SAMPLE_ROWS).collect())


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0]
        if "utf-8" in cause:
            cause += ". Give its --encoding"
        elif "malformed" in cause or "escaped" in cause:
            cause = 'a value holds a stray quotation mark (")'
        raise InputError(f"Cannot read {name}: {cause}.") from None
