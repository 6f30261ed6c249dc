"""Opening files and frames as lazy tables. A new format needs only a function that yields `Table`s."""

import gzip
import logging
import os
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import IO, Any

import chardet
import fastexcel
import polars as pl

from cellfield.errors import InputError, nearest_choice
from cellfield.tables import pm_xml
from cellfield.tables.headers import distinct, find, fold
from cellfield.tables.table import Table as Table
from cellfield.tables.table import explained
from cellfield.tables.text import HEADER_WITHIN_ROWS, html_rows, separated_table, write_rows

HEAD_BYTES = 1 << 20
MAX_ARCHIVE_DEPTH = 3
# A file may always unpack to the first, and to this many times its own size if that is more.
UNPACKED_BYTES_ALWAYS_ALLOWED = 256 << 20
MAX_UNPACKING_RATIO = 200
# A short list, because a few accented letters fit almost any code page.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251", "gb18030")
_TABLE_NAME = r"(?i)(?!\.|~\$).*\.([ct]sv|txt|xls[xmb]?|ods|parquet|xml|t?gz|tar|zip)"

# fastexcel logs a warning for every empty column, which Python would print.
logging.getLogger("fastexcel").addHandler(logging.NullHandler())


@dataclass
class Opener:
    """Opens inputs as tables, which can be read for as long as `scratch` stays open.

    Attributes:
        header_score: how much a row looks like the header. The best row wins, and sheets that score
            below the best sheet are left out, unless they add one of the columns `wanted`.
        wanted: the folded names of the columns in use. PM XML keeps no other counters.
        ragged: whether rows may be longer than the header.
    """

    scratch: ExitStack
    header_score: Callable[[list[str]], int]
    notes: list[str]
    encoding: str | None = None
    sheet: str | None = None
    wanted: Collection[str] = ()
    ragged: bool = False
    _room_bytes: int = field(default=0, init=False)
    _measurements: pm_xml.Measurements = field(init=False)
    _folder: Path | None = field(default=None, init=False)

    def open(self, inputs: Any) -> list[Table]:
        """The tables in a path, a folder or a frame, or in a list of those."""
        tables: list[Table] = []
        self._measurements = pm_xml.Measurements(self.wanted)
        for item in as_tuple(inputs):
            if not isinstance(item, str | os.PathLike):
                tables.append(Table.of("the table", _from_frame(item)))
                continue
            for path in _files_at(Path(item)):
                with explained(path.name):
                    allowed = MAX_UNPACKING_RATIO * path.stat().st_size
                    self._room_bytes = max(allowed, UNPACKED_BYTES_ALWAYS_ALLOWED)
                    tables += self._file(path, path.name, depth=0)
        tables += self._measurements.tables(self.notes)
        if not tables:
            raise InputError("There is no table to read. Give CSV, Excel, Parquet or PM XML files.")
        return tables

    def _file(self, path: Path, name: str, depth: int) -> list[Table]:
        if depth > MAX_ARCHIVE_DEPTH:
            raise InputError(f"{name} lies more than {MAX_ARCHIVE_DEPTH} archives deep. Unpack it first.")
        with path.open("rb") as file:
            head = file.read(HEAD_BYTES)
        if head.startswith(b"PAR1"):
            return [Table.of(name, pl.scan_parquet(path, glob=False))]
        if head.startswith(b"\x1f\x8b"):
            with gzip.open(path) as packed:
                return self._unpacked(packed, name, depth)
        if head.startswith(b"\xd0\xcf\x11\xe0"):
            return self._workbook(path, name)
        if head.startswith(b"PK\x03\x04"):
            return self._zip(path, name, depth)
        if head[257:262] == b"ustar":
            return self._tar(path, name, depth)
        root = pm_xml.root_of(head)
        if root in pm_xml.ROOTS:
            self._measurements.read(path, name, root)
            return []
        path = self._as_utf8(path, name, head)
        if root and re.search(b"(?i)<tr[ >]", head.replace(b"\0", b"")):
            path = write_rows(html_rows(path), self._scratch_file(), ",")
        elif root == "Workbook":
            raise InputError(f"{name} is in Excel's XML format of 2003. Save it as .xlsx or CSV.")
        elif root and re.search(rb"<\?xml|</\w|/>", head):
            raise InputError(
                f"{name} holds XML or HTML, but neither a table nor TS 32.435, TS 28.532 or OMeS."
            )
        elif re.match(rb'\s*(\[\s*)?\{\s*"', head):
            raise InputError(f"{name} holds JSON. Export it as CSV, Excel or Parquet.")
        return [separated_table(path, name, self._header_row, self._scratch_file, self.ragged)]

    def _zip(self, path: Path, name: str, depth: int) -> list[Table]:
        with zipfile.ZipFile(path) as archive:
            self._check_room(sum(member.file_size for member in archive.infolist()), name)
            if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
                return self._workbook(path, name)
            tables = []
            for member in archive.infolist():
                if _is_table(member.filename) and member.file_size:
                    if member.flag_bits & 1:
                        raise InputError(f"{name} is protected by a password. Unpack it first.")
                    with archive.open(member) as packed:
                        tables += self._unpacked(packed, f"{member.filename} in {name}", depth)
        return self._best(tables)

    def _tar(self, path: Path, name: str, depth: int) -> list[Table]:
        tables = []
        with tarfile.open(path) as archive:
            for member in archive:
                if member.size and _is_table(member.name) and (packed := archive.extractfile(member)):
                    tables += self._unpacked(packed, f"{member.name} in {name}", depth)
        return self._best(tables)

    def _unpacked(self, packed: IO[bytes] | gzip.GzipFile, name: str, depth: int) -> list[Table]:
        path = self._scratch_file()
        with path.open("wb") as copy:
            while block := packed.read(HEAD_BYTES):
                self._check_room(len(block), name)
                self._room_bytes -= copy.write(block)
        with explained(name):
            tables = self._file(path, name, depth + 1)
        if not tables:
            path.unlink()  # PM XML is read at once, and comes in thousands of files.
        return tables

    def _check_room(self, n_bytes: int, name: str) -> None:
        if n_bytes > self._room_bytes:
            raise InputError(
                f"{name} unpacks to more than {MAX_UNPACKING_RATIO} times its size, which exports do not. "
                "If it is sound, unpack it first, or save it as CSV."
            )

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
            tables.append(Table.of(label, frame.lazy()))
        if not tables:
            raise InputError(f"{name} is empty.")
        return self._best(tables)

    def _as_utf8(self, path: Path, name: str, head: bytes) -> Path:
        """The text as Polars reads it: in UTF-8, and with no lone carriage return for a line's end."""
        encoding = self.encoding or chardet.detect(head, include_encodings=ENCODINGS)["encoding"]
        if encoding is None:
            raise InputError(f"{name} is not a CSV, Excel, Parquet or PM XML file.")
        if not self.encoding and not re.match("(?i)ascii|utf", encoding):
            self.notes.append(f"Text was read as {encoding}. If names look wrong, give --encoding.")
        if re.fullmatch("(?i)ascii|utf-?8(-sig)?", encoding) and not re.search(b"\r[^\n]", head):
            return path
        copy = self._scratch_file()
        try:
            with (
                path.open(encoding=encoding.replace("ascii", "utf-8")) as text,
                copy.open("w", encoding="utf-8") as out,
            ):
                shutil.copyfileobj(text, out)
        except (UnicodeError, LookupError) as error:
            raise InputError(f"{name} is not {encoding} text ({error}). Give its --encoding.") from None
        return copy

    def _header_row(self, rows: Sequence[list[str]]) -> int:
        widths = [sum(bool(value.strip()) for value in row) for row in rows]
        # Titles and export details are narrower than the table below them.
        ranks = [
            (self.header_score(row), width > (1 if self.ragged else 0.7 * max(widths)))
            for row, width in zip(rows, widths, strict=True)
        ]
        return ranks.index(max(ranks))

    def _best(self, tables: list[Table]) -> list[Table]:
        scores = [self.header_score(table.headers) for table in tables]
        best = max(scores, default=0)
        covered = {
            fold(h) for t, score in zip(tables, scores, strict=True) if score == best for h in t.headers
        }
        kept = []
        for table, score in zip(tables, scores, strict=True):
            # A time, a cell and one more column make a sheet that can be joined to the others.
            if score == best or (
                score > 2 and set(self.wanted).intersection(map(fold, table.headers)) - covered
            ):
                kept.append(table)
            else:
                self.notes.append(f"Left out {table.name}, which lacks the columns needed.")
        return kept

    def _scratch_file(self) -> Path:
        if self._folder is None:
            folder = tempfile.TemporaryDirectory(prefix="cellfield-", ignore_cleanup_errors=True)
            self._folder = Path(self.scratch.enter_context(folder))
        handle, name = tempfile.mkstemp(dir=self._folder)
        os.close(handle)
        return Path(name)


def as_tuple(inputs: Any) -> tuple[Any, ...]:
    """One input or several as a tuple, and None as an empty one."""
    if isinstance(inputs, list | tuple | Iterator):
        return tuple(inputs)
    return () if inputs is None else (inputs,)


def _files_at(path: Path) -> list[Path]:
    if path.is_dir():
        return sorted(file for file in path.iterdir() if _is_table(file.name))
    if not path.exists():
        beside = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
        raise InputError(f"There is no file {path}. {nearest_choice(path.name, beside)}".strip())
    return [path]


def _is_table(path: str) -> bool:
    """Whether a member of a folder or archive is a table, and not a hidden file or Excel's lock."""
    return bool(re.fullmatch(_TABLE_NAME, PurePosixPath(path).name))


def _from_frame(frame: Any) -> pl.LazyFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy()
    if not hasattr(frame, "reset_index"):
        raise InputError(f"Expected a path, or a Polars or pandas frame, not {type(frame).__name__}.")
    # Column by column, because polars.from_pandas needs PyArrow.
    is_unnamed = list(frame.index.names) == [None]
    is_row_number = is_unnamed and frame.index.dtype.kind in "iu"
    frame = frame.reset_index(
        drop=is_row_number or (not is_unnamed and set(frame.index.names) <= {None, *frame.columns})
    )
    columns = []
    for name, (_, column) in zip(distinct(map(str, frame.columns)), frame.items(), strict=True):
        values = column.to_numpy()
        if values.dtype == object or (column.dtype.kind in "iu" and column.hasnans):
            values = column.astype("string").to_numpy(dtype=object, na_value=None).tolist()
        elif values.dtype.kind in "Mm":
            values = values.astype(f"{values.dtype.kind}8[us]")
        columns.append(pl.Series(name, values, nan_to_null=True))
    return pl.LazyFrame(columns)
