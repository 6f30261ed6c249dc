"""Tables in text: separated values, and the HTML that web tools save as .xls."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

import clevercsv
import polars as pl
from lxml import etree

from cellfield.errors import InputError
from cellfield.tables.headers import distinct, fold
from cellfield.tables.table import OVERFLOW, SAMPLE_ROWS, Table

HEADER_WITHIN_ROWS = 100
SNIFFED_CHARACTERS = 20_000
SAMPLE_VALUES = 500_000
MAX_SPAN = 1000
_NUMBER = re.compile(r"[-+]?[\d.,]+%?")


def separated_table(
    path: Path,
    name: str,
    header_row: Callable[[Sequence[list[str]]], int],
    scratch_file: Callable[[], Path],
    ragged: bool,
) -> Table:
    """The table in a UTF-8 file. If it is `ragged`, rows may be longer than the header."""
    with path.open(encoding="utf-8-sig") as text:
        lines = [line.lstrip("\ufeff") for line in islice(text, HEADER_WITHIN_ROWS)]
    top = "".join(lines)
    if not top.strip():
        raise InputError(f"{name} is empty.")
    sniffed = top[: top.find("\n", SNIFFED_CHARACTERS) + 1] or top
    dialect = clevercsv.Sniffer().sniff(sniffed, delimiters=list(",;\t|"))
    separator = (dialect and dialect.delimiter) or ","
    reader = csv.reader(io.StringIO(top), delimiter=separator, skipinitialspace=True)
    rows, ends = zip(*((row, reader.line_num) for row in reader), strict=True)
    at = header_row(rows)

    def body() -> Iterator[list[str]]:
        with path.open(encoding="utf-8") as text:
            # Strict, or a quote that is never closed would swallow the rows below it.
            below = islice(text, ends[at], None)
            yield from csv.reader(below, delimiter=separator, skipinitialspace=True, strict=True)

    n_unnamed = max(map(len, body()), default=0) - len(rows[at]) if ragged else 0
    headers = distinct([*rows[at], *[""] * n_unnamed])
    # Polars takes neither `5" dish` nor a space before a quote.
    is_loose = re.search(
        rf'[^"\n{separator}]"[^"]', "".join(lines[ends[at] :]).replace(f'"{separator}', "\n")
    )

    @cache
    def repaired_copy() -> Path:
        return write_rows(body() if ragged else _in_order(body(), headers), scratch_file(), separator)

    def scan(floats: Collection[str] = (), repaired: bool = False) -> pl.LazyFrame:
        repaired |= bool(is_loose)
        return pl.scan_csv(
            repaired_copy() if repaired else path,
            has_header=False,
            separator=separator,
            skip_lines=0 if repaired else ends[at],
            schema={name: pl.Float64 if name in floats else pl.String for name in [*headers, OVERFLOW]},
            missing_columns="insert",
            extra_columns="ignore",
            truncate_ragged_lines=True,
            raise_if_empty=False,
            glob=False,
        )

    first = islice(body(), min(SAMPLE_ROWS, max(HEADER_WITHIN_ROWS, SAMPLE_VALUES // len(headers))))
    padded = [(row + [""] * len(headers))[: len(headers)] for row in first]
    sample = pl.DataFrame(padded, dict.fromkeys(headers, pl.String), orient="row")
    return Table(name, headers, scan(), sample.select(pl.all().replace("", None)), separator, scan)


def write_rows(rows: Iterable[list[str]], path: Path, separator: str) -> Path:
    """Save rows with standard quoting."""
    with path.open("w", encoding="utf-8", newline="") as out:
        csv.writer(out, delimiter=separator).writerows(rows)
    return path


def _in_order(rows: Iterable[list[str]], headers: list[str]) -> Iterator[list[str]]:
    """Rows in the order of `headers`, though later header rows give theirs in another."""
    names = list(map(fold, headers))
    known = {name.lower() for name in headers}
    places: list[int] = []
    width = 0
    for row in rows:
        shared = known.intersection(map(str.lower, row))
        # Values can equal headers by chance, above all where the headers are cells' numbers.
        if len(shared) > 1 and (len(shared) == len(known) or not any(map(_NUMBER.fullmatch, row))):
            later = {fold(name): place for place, name in enumerate(distinct(row))}
            places, width = [later.get(name, -1) for name in names], len(row)
        if places:
            row = [row[place] if 0 <= place < len(row) else "" for place in places] + row[width:]
        yield row


def html_rows(path: Path) -> Iterator[list[str]]:
    """The rows of a UTF-8 page's tables. A field that spans rows is repeated in each."""
    spanning: dict[int, tuple[int, str]] = {}
    for _, element in etree.iterparse(str(path), tag="tr", html=True, encoding="utf-8"):
        row = {column: text for column, (_, text) in spanning.items()}
        spanning = {column: (left - 1, text) for column, (left, text) in spanning.items() if left > 1}
        column = 0
        for field in element.iterchildren("td", "th"):
            while column in row:
                column += 1
            row[column] = " ".join("".join(field.itertext()).split())
            down, across = (_span(field.get(name, "")) for name in ("rowspan", "colspan"))
            if down > 1:
                spanning[column] = (down - 1, row[column])
            column += min(across, MAX_SPAN)
        element.clear()
        yield [row.get(column, "") for column in range(max(row, default=0) + 1)]


def _span(text: str) -> int:
    return max(1, int(text)) if text.isdecimal() else 1
