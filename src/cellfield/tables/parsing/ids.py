"""The ids of cells and sites: reading them as text, numbering them, and telling them from totals."""

import re
from collections import Counter
from collections.abc import Sequence

import polars as pl

from cellfield.tables.table import Table

# Our CSV files put an apostrophe before a name that a spreadsheet would take for a formula.
_GUARD = r"^'([-=+@])"
_TOTAL = re.compile(
    r"(?i)((grand |sub)?totals?|(?-i:.+ Total)|total g[eé]n[eé]rale?|sum|summary|average"
    r"|summe|gesamt(ergebnis)?|.+ ergebnis|(общий )?итого?|合计|总计|小计|(.+ )?汇总):?"
)


def as_text(header: str, table: Table) -> pl.Expr:
    """A column of ids as text. A spreadsheet keeps 45041 as 45041.0."""
    return spelt_out(pl.col(header), table.sample[header].dtype)


def spelt_out(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Values as text, with durations such as 90.5s. A database's infinite date is null."""
    if dtype == pl.Duration:
        return (column.dt.total_milliseconds() / 1000).cast(pl.String) + "s"
    if dtype in (pl.Date, pl.Datetime):
        column = pl.when(column.dt.year().is_between(1, 9999)).then(column)
    return column.cast(pl.String).str.strip_suffix(".0") if dtype.is_float() else column.cast(pl.String)


def trimmed(text: pl.Expr) -> pl.Expr:
    """Text without spaces and quotes around it, or a guard against formulas. Null if nothing is left."""
    bare = text.str.strip_chars().str.normalize("NFC").str.replace(r'^=?"(.*)"$', "$1")
    return bare.str.replace(_GUARD, "$1").replace("", None)


def text_column(header: str, table: Table, rows: pl.DataFrame) -> pl.Series:
    """One column of a table's `rows`, as `trimmed` text."""
    return rows.select(trimmed(as_text(header, table))).to_series()


def unguarded(name: str) -> str:
    """A name that was typed, without the apostrophe that guards it in our CSV files."""
    return re.sub(_GUARD, r"\1", name)


def is_placeholder(site: str) -> bool:
    """Whether a site's name only stands for a missing one, and so must not join cells."""
    return bool(re.fullmatch(r"(?i)\W*|nil|null|none|nan|#?n/a|unknown", site))


def is_total(name: str) -> bool:
    """Whether an id is the label of a total or a subtotal, and no cell."""
    return bool(_TOTAL.fullmatch(name))


def starts_as_total(text: str) -> bool:
    """Whether a text is a footer such as "Total: 120 rows"."""
    return bool(_TOTAL.match(text))


def without_false_site(sites: Sequence[str | None], notes: list[str]) -> tuple[str | None, ...]:
    """Each cell's site, with "0" as None where it only stands for a spreadsheet's failed look-up.

    "0" is a real site if the others are small numbers too, and it has at most twice the cells of the largest.
    """
    sizes = Counter(filter(None, sites))
    n_cells = sizes.pop("0", 0)
    is_numbered = all(map(str.isdecimal, sizes)) and min(map(len, sizes), default=0) <= 2
    if n_cells < 2 or not sizes or (is_numbered and n_cells <= 2 * max(sizes.values())):
        return tuple(sites)
    notes.append(f'The site "0" of {n_cells:,} cells is unlike the others, so it counts as unknown.')
    return tuple(None if site == "0" else site for site in sites)


def cell_ids(headers: list[str], table: Table) -> pl.Expr:
    """Ids from one column, or from several joined by hyphens."""
    columns = [as_text(header, table) for header in headers]
    return columns[0] if len(columns) == 1 else pl.concat_str(map(trimmed, columns), separator="-")


class Codes:
    """Dictionary encoding: an integer code for each distinct text of a column, across batches and tables."""

    def __init__(self) -> None:
        self._categories = pl.Categories.random()
        self.dtype = pl.Categorical(self._categories)
        # Polars forgets the categories when no series uses them.
        self._keeper = pl.Series([""], dtype=self.dtype)

    def __call__(self, column: pl.Series) -> pl.Series:
        """The codes of a batch. A blank is 0."""
        if column.dtype.is_temporal() and column.is_empty():
            return pl.Series(column.name, dtype=pl.UInt32)
        if column.dtype.is_temporal():
            # Spelling out each distinct time once is far quicker than spelling out every row.
            times = column.unique()
            return column.replace_strict(
                times, self(pl.select(spelt_out(pl.lit(times), times.dtype)).to_series())
            )
        codes = (column if column.dtype == self.dtype else column.cast(self.dtype)).to_physical()
        return codes.fill_null(0) if codes.has_nulls() else codes

    def texts(self) -> list[str]:
        """The trimmed text of each code."""
        texts = self._categories.to_series().to_frame()
        return texts.select(trimmed(pl.first()).fill_null("")).to_series().to_list()
