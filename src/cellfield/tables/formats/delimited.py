"""Text with separated values: CSV and its relatives, in any encoding."""

import csv
import io
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import islice, takewhile
from pathlib import Path
from typing import TypeAlias

import chardet
import clevercsv
import polars as pl

from cellfield.core.errors import InputError, option
from cellfield.tables.formats.context import PREVIEW_BYTES, NoTable, OpeningContext
from cellfield.tables.formats.header_rows import HEADER_WITHIN_ROWS, NUMBER, Grid, Heading
from cellfield.tables.headers import distinct, fold
from cellfield.tables.table import OVERFLOW, SAMPLE_ROWS, Table

SEPARATORS = ",;\t|"
# A short list, because a few accented letters fit almost any code page.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252", "cp1251", "gb18030")
# How much of a file's start shows its format and encoding.
HEAD_BYTES = 1 << 20
SNIFFED_CHARACTERS = 8_000
SAMPLE_VALUES = 500_000
MAX_COLUMNS = 500_000
_FEWEST_SAMPLE_ROWS = 20
_HEADER_WITHIN_CHARACTERS = 200_000
_DATE_AND_CLOCK = re.compile(r"(?<!\S)(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}) (\d\d?:\d\d\S*)")
_FindHeading: TypeAlias = Callable[[Grid], Heading]


def as_utf8(path: Path, name: str, head: bytes, context: OpeningContext) -> Path:
    """The text as Polars reads it: in UTF-8, and with no lone carriage return for a line's end."""
    if not (encoding := context.encoding):
        encoding = chardet.detect(head, max_bytes=HEAD_BYTES, include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        if re.match(rb"[^\x00-\x08\n]+[,;\t|][^\x00-\x08\n]+\n", head):  # It starts as a table does.
            _refuse_nul(path, name, HEAD_BYTES)
        raise NoTable(f"{name} is not a CSV, Excel, Parquet or PM XML file.")
    if not context.encoding and not re.match("(?i)ascii|utf", encoding):
        context.notes.append(f"Text was read as {encoding}. If names look wrong, give --encoding.")
    if re.fullmatch("(?i)ascii|utf-?8(-sig)?", encoding) and not re.search(b"\r[^\n]", head):
        return path
    copy, codec = context.new_file(), encoding.replace("ascii", "utf-8")
    try:
        with path.open(encoding=codec) as text, copy.open("w", encoding="utf-8") as out:
            if context.is_preview:
                out.writelines(text.readlines(PREVIEW_BYTES))
            else:
                shutil.copyfileobj(text, out)
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{name} is not {encoding} text ({error}). Give its {option('encoding')}.") from None
    return copy


def separated_table(
    path: Path,
    name: str,
    context: OpeningContext,
    separator: str | None = None,
    find_heading: _FindHeading | None = None,
) -> Table:
    """The table in a UTF-8 file. By default its separator is detected, and the context finds its header."""
    _refuse_nul(path, name, HEAD_BYTES if context.is_preview else None)
    with path.open(encoding="utf-8-sig") as text:
        lines = list(islice(text, _FEWEST_SAMPLE_ROWS))
        lines += text.readlines(_HEADER_WITHIN_CHARACTERS)[: HEADER_WITHIN_ROWS - len(lines)]
    lines = [line.lstrip("\ufeff") for line in lines]
    top = "".join(lines)
    if not top.strip():
        raise NoTable(f"{name} is empty.")
    separator = separator or _detect_separator(top)
    if max(line.count(separator) for line in lines) >= MAX_COLUMNS:
        raise InputError(f"{name} has more than {MAX_COLUMNS:,} columns. Give each cell and time a row.")
    if separator == " ":
        top = re.sub(r"(?m)^# ", "", top)  # NumPy and gnuplot write the header as a comment.
    reader = csv.reader(io.StringIO(top), delimiter=separator, skipinitialspace=True)
    rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
    heading = (find_heading or context.heading)(rows)
    n_above = ends[heading.rows[-1]] if heading.rows else 0
    # Between spaces, a date and its clock are one value if the header has one name for them.
    joins_clock = bool(heading.rows) and sum(map(bool, rows[-1])) > sum(map(bool, rows[heading.rows[-1]]))

    def body() -> Iterator[list[str]]:
        with path.open(encoding="utf-8") as text:
            # Strict, or a quote that is never closed would swallow the rows below it.
            below: Iterable[str] = islice(text, n_above, None)
            if separator == " ":
                below = (_DATE_AND_CLOCK.sub(r'"\1 \2"', line) if joins_clock else line for line in below)
            yield from csv.reader(below, delimiter=separator, skipinitialspace=True, strict=True)

    n_unnamed = max(map(len, body()), default=0) - len(heading.names) if context.ragged else 0
    headers = distinct([*heading.names, *[""] * n_unnamed])
    # Polars takes neither `5" dish` nor a space before a quote, nor columns that spaces align.
    below = "".join(lines[n_above:]).replace(f'"{separator}', "\n")
    is_loose = separator == " " or ('"' in below and bool(re.search(rf'[^"\n{separator}]"[^"]', below)))

    def aligned_rows() -> Iterator[list[str]]:
        return body() if context.ragged else _align_rows(body(), headers, [rows[at] for at in heading.rows])

    @cache
    def repaired_copy() -> Path:
        return _write_rows(aligned_rows(), context.new_file(), separator)

    def scan(floats: Collection[str] = (), repaired: bool = False) -> pl.LazyFrame:
        repaired |= is_loose
        return pl.scan_csv(
            repaired_copy() if repaired else path,
            has_header=False,
            separator=separator,
            skip_lines=0 if repaired else n_above,
            schema={name: pl.Float64 if name in floats else pl.String for name in [*headers, OVERFLOW]},
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
            raise_if_empty=False,
            glob=False,
        )

    first = islice(body(), min(SAMPLE_ROWS, max(_FEWEST_SAMPLE_ROWS, SAMPLE_VALUES // len(headers))))
    padded = [[value or None for value in (row + [""] * len(headers))[: len(headers)]] for row in first]
    sample = pl.DataFrame(padded, dict.fromkeys(headers, pl.String), orient="row")
    return Table(name, headers, scan(), sample, separator, scan, heading.levels, lines=aligned_rows)


def table_of_rows(
    rows: Iterable[list[str]], name: str, context: OpeningContext, find_heading: _FindHeading | None = None
) -> Table:
    """Rows of text from another format as a table, by way of a temporary CSV file."""
    path = _write_rows(rows, context.new_file(), ",")
    # These commas are ours, and so say nothing about the decimal mark.
    return replace(separated_table(path, name, context, ",", find_heading), separator=None)


def split_single_column(table: Table, context: OpeningContext) -> Table:
    """Split a lone column of whole CSV lines, as a spreadsheet that expects another separator saves them."""
    if len(table.headers) > 1 or not set(SEPARATORS) & set(table.headers[0]):
        return table
    path = context.new_file()
    with path.open("w", encoding="utf-8") as out:
        out.write(f"{table.headers[0]}\n")
        for lines in table.batches([pl.first().cast(pl.String)]):
            out.writelines(f"{line}\n" for line in lines.to_series().drop_nulls())
    return separated_table(path, table.name, context)


def _refuse_nul(path: Path, name: str, n_bytes: int | None) -> None:
    """No text holds a zero byte. A write that was cut short leaves them in place of rows."""
    with path.open("rb") as file:
        while (block := file.read(HEAD_BYTES)) and (n_bytes is None or file.tell() <= n_bytes):
            if b"\0" in block:
                file.seek(0)
                n_lines = 1 + sum(1 for _ in takewhile(lambda line: b"\0" not in line, file))
                raise InputError(
                    f"{name} has a NUL byte on line {n_lines:,}, so it is damaged or still being written. "
                    f"Export it again or, if it is UTF-16, give its {option('encoding')}."
                )


def _write_rows(rows: Iterable[list[str]], path: Path, separator: str) -> Path:
    """Save rows with standard quoting."""
    with path.open("w", encoding="utf-8", newline="") as out:
        csv.writer(out, delimiter=separator).writerows(rows)
    return path


def _align_rows(rows: Iterable[list[str]], headers: list[str], own: Grid) -> Iterator[list[str]]:
    """The rows with their fields in the order of `headers`.

    Where exports were pasted together, a later header row may give another order to the rows below it.
    `own` has the rows of the table's first header.
    """
    names = list(map(fold, headers))
    known = {name.lower() for name in headers}
    places: list[int] = []
    width = 0
    for row in rows:
        if len(own) > 1 and row in own:
            places = []
            continue
        shared = known.intersection(map(str.lower, row))
        # Values can equal headers by chance, above all where the headers are cells' numbers.
        if len(shared) > 1 and (len(shared) == len(known) or not any(map(NUMBER.fullmatch, row))):
            later = {fold(name): place for place, name in enumerate(distinct(row))}
            places, width = [later.get(name, -1) for name in names], len(row)
        if places:
            row = [row[place] if 0 <= place < len(row) else "" for place in places] + row[width:]
        yield row


def _only_spaces_separate(text: str) -> bool:
    """Whether no other separator occurs, but for decimal commas, comments and titles."""
    lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("# ")]
    is_plain = [line.count(" ") > 1 and not set(SEPARATORS).intersection(line) for line in lines]
    if 2 * sum(" " in line for line in lines) <= len(lines):
        return False
    words = (word for line in lines for word in line.split(" ") if set(SEPARATORS).intersection(word))
    is_decimal = all(re.fullmatch(r"[-+]?\d+(\.\d{3})*,\d+%?", word) for word in words)
    return is_decimal or (is_plain[-1] and sum(is_plain) > 0.8 * len(lines))


def _detect_separator(top: str) -> str:
    top = top[: 2 * SNIFFED_CHARACTERS]
    some_lines = top[: top.find("\n", SNIFFED_CHARACTERS) + 1] or top
    if _only_spaces_separate(some_lines):
        return " "
    dialect = clevercsv.Sniffer().sniff(some_lines, delimiters=list(SEPARATORS))
    return (dialect and dialect.delimiter) or ","
