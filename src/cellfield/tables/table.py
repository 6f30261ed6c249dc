"""A table that is not yet read, and how its rows are streamed."""

import csv
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import clevercsv
import fastexcel
import polars as pl

from cellfield.core.errors import InputError, option
from cellfield.tables.formats.temporary_files import NewFile
from cellfield.tables.headers import distinct, fold

SAMPLE_ROWS = 1000
BATCH_ROWS = 1 << 18
# Holds whatever a line of text has beyond its last header. Tidy headers never start with a space.
OVERFLOW = " overflow"
# The keys of `Table.place`.
PLACES = ("file", "sheet", "folder")
_REORDERED = " reordered"
_DAMAGE = (
    OSError,
    EOFError,
    UnicodeError,
    SyntaxError,  # What lxml raises.
    csv.Error,
    clevercsv.Error,
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
    fastexcel.FastExcelError,
    pl.exceptions.PolarsError,
)


class _OtherHeader(Exception):
    """Exports were pasted together, and a later one has other columns."""


@dataclass(frozen=True)
class Table:
    """The rows below a header. Columns are text unless the format gives them types.

    Attributes:
        separator: what separated the fields, if the table came from text.
        scan: for text, makes the frame from the columns to parse as floats, and whether to use a copy
            with standard quoting and one order of columns.
        levels: as in `Heading`.
        new_file: makes temporary files that last as long as the table can be read.
        lines: for text as it was saved, each row's fields. Polars is slow on many thousands of columns.
        saved_s: when its file was last changed, in seconds.
        is_merged: whether its rows come from several files, in their order.
        has_periods: whether it is PM XML whose rows have several `period_s`.
        place: the names of its `file`, and perhaps its `sheet` and `folder`, which can serve as ids.
    """

    name: str
    headers: list[str]
    frame: pl.LazyFrame
    sample: pl.DataFrame
    separator: str | None = None
    scan: Callable[[Collection[str], bool], pl.LazyFrame] | None = None
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    new_file: NewFile | None = None
    lines: Callable[[], Iterator[list[str]]] | None = None
    saved_s: float | None = None
    is_merged: bool = False
    has_periods: bool = False
    place: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, frame: pl.LazyFrame) -> "Table":
        """A frame as a table, with its headers made tidy and distinct."""
        given = frame.collect_schema().names()
        headers = distinct(given)
        frame = frame.rename(dict(zip(given, headers, strict=True)))
        return cls(name, headers, frame, frame.head(SAMPLE_ROWS).collect())

    def derived(self, frame: pl.LazyFrame) -> "Table":
        """A table made from this one's values, whose numbers are therefore spelt in the same way."""
        table = Table.of(self.name, frame)
        return replace(table, separator=self.separator, new_file=self.new_file, saved_s=self.saved_s)

    def with_columns(self, columns: Sequence[pl.Expr]) -> "Table":
        """The table with some of its columns replaced."""
        scan = self.scan
        return replace(
            self,
            frame=self.frame.with_columns(columns),
            sample=self.sample.with_columns(columns),
            lines=None,
            scan=scan and (lambda floats, repaired: scan(floats, repaired).with_columns(columns)),
        )

    def with_constants(self, columns: Mapping[str, pl.Expr]) -> "Table":
        """The table with more columns, each of one value."""
        extended = self.with_columns([value.alias(name) for name, value in columns.items()])
        return replace(extended, headers=[*self.headers, *columns])

    def with_place(self, wanted: Collection[str]) -> "Table":
        """The table with the `wanted` parts of its `place` as columns, unless it has such headers."""
        own = set(map(fold, self.headers))
        columns = {key: pl.lit(name) for key, name in self.place.items() if key in wanted and key not in own}
        return self.with_constants(columns) if columns else self

    def batches(
        self, columns: Sequence[pl.Expr], floats: Collection[str] = (), n_rows: int | None = None
    ) -> Generator[pl.DataFrame]:
        """Stream some columns in the file's order, `n_rows` at a time.

        The text columns in `floats` come as numbers, which is quicker, until one holds something else.
        """
        n_done, n_rows = 0, n_rows or BATCH_ROWS

        def remaining(frame: pl.LazyFrame, watch_headers: bool) -> Iterator[pl.DataFrame]:
            """The rows that no earlier attempt has yielded."""
            nonlocal n_done
            n_seen = 0
            for batch in self._checked_batches(frame, columns, n_rows, watch_headers):
                n_seen += batch.height
                if (n_new := n_seen - n_done) > 0:
                    n_done = n_seen
                    yield batch.tail(n_new)

        with explained(self.name):
            if self.scan is None:
                yield from _stream(self.frame, columns, n_rows)
                return
            # Each attempt is slower and more lenient: typed, then as text, then from a repaired copy.
            for typed in [floats, ()] if floats else [floats]:
                with suppress(pl.exceptions.ComputeError, _OtherHeader):
                    yield from remaining(self.scan(typed, False), watch_headers=not typed)
                    return
            yield from remaining(self.scan((), True), watch_headers=False)

    def no_rows(self) -> InputError:
        """The error for a table that is only a header."""
        return InputError(f"There are no rows below the header of {self.name}.")

    def overflow(self, row: Sequence[object]) -> InputError:
        """The error for a row that is longer than the header."""
        advice = f' Put quotes around values that contain "{self.separator}".' if self.separator else ""
        return InputError(
            f"{self.name} has a row with more fields than its {len(self.headers)} headers: the one that "
            f"holds {tuple(row[:8])}.{advice}"
        )

    def _checked_batches(
        self, frame: pl.LazyFrame, columns: Sequence[pl.Expr], n_rows: int, watch_headers: bool
    ) -> Iterator[pl.DataFrame]:
        """Stream a text file's rows, stopping at one that is too long or, if watched for, another header."""
        checks = [self._is_other_header(columns).alias(_REORDERED)] if watch_headers else []
        for batch in _stream(frame, [*columns, pl.col(OVERFLOW), *checks], n_rows):
            if watch_headers and batch[_REORDERED].any():
                raise _OtherHeader
            if (batch[OVERFLOW].drop_nulls().str.strip_chars() != "").any():
                row = batch.filter(pl.col(OVERFLOW).str.strip_chars() != "").drop(_REORDERED, strict=False)
                raise self.overflow(row.row(0))
            yield batch.drop(OVERFLOW, _REORDERED, strict=False)

    def _is_other_header(self, columns: Sequence[pl.Expr]) -> pl.Expr:
        """Whether a row is a header in another order: two columns in use hold headers, not all their own."""
        used = list(dict.fromkeys(name for column in columns for name in column.meta.root_names()))[:8]
        spellings = [case(name) for name in self.headers for case in (str, str.lower, str.upper, str.title)]
        n_headers = pl.sum_horizontal(pl.col(used).is_in(spellings))
        return (n_headers > 1) & pl.any_horizontal(pl.col(name).ne_missing(name) for name in used)


def _stream(frame: pl.LazyFrame, columns: Sequence[pl.Expr], n_rows: int) -> Iterator[pl.DataFrame]:
    return frame.select(columns).collect_batches(chunk_size=n_rows, engine="streaming")


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Turns what libraries raise on a damaged file into an `InputError`."""
    try:
        yield
    except _DAMAGE as error:
        cause = str(error).partition("\n")[0]
        if isinstance(error, UnicodeError):
            cause += f". Give its {option('encoding')}"
        elif isinstance(error, csv.Error | clevercsv.Error):
            # These libraries raise one type for both, and a quote that is never closed makes a long value.
            longest = csv.field_size_limit()
            cause = f'a value holds a stray quotation mark ("), or is longer than {longest:,} characters'
        raise InputError(f"Cannot read {name}: {cause}.") from None


def read_whole(tables: Sequence[Table]) -> list[tuple[Table, pl.DataFrame]]:
    """Small tables with all their rows. Those that have the same headers become one."""
    found: dict[tuple[str, ...], tuple[Table, list[pl.DataFrame]]] = {}
    for each in tables:
        table, frames = found.setdefault(tuple(map(fold, each.headers)), (each, [each.sample.clear()]))
        frames += each.batches([pl.nth(n).alias(name) for n, name in enumerate(table.headers)])
    stacked = [(table, pl.concat(frames, how="vertical_relaxed")) for table, frames in found.values()]
    return [(replace(table, sample=frame.head(SAMPLE_ROWS)), frame) for table, frame in stacked]
