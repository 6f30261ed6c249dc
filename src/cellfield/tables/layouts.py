"""Bringing other layouts to that of a row for each cell and time: merged cells and wide tables."""

import re
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from cellfield.errors import InputError
from cellfield.tables.headers import counted, examples, find, fold, require_parts
from cellfield.tables.joining import joined
from cellfield.tables.rows import time_columns
from cellfield.tables.source import Source
from cellfield.tables.stamps import has_date
from cellfield.tables.table import Table

# An id that is blank in more of the rows than this is written once for a group of rows.
GROUPED_SHARE = 0.3
_BESIDE_TIME = (
    r"((begin|start|end|stop)?(date|time|datetime)|end|period.*|granularity|weekday|index|no|column\d+)"
)


def as_long(tables: Sequence[Table], source: Source, wanted: set[str], notes: list[str]) -> list[Table]:
    """Tables that each have a time, a cell and all the `wanted` columns, by folded name, in every row."""
    tables = [_ungrouped(table, source, notes) for table in tables]
    if source.wide:
        kpis = _kpi_names(tables, source.wide)
        tables = [long for pair in zip(tables, kpis, strict=True) for long in _unpivoted(*pair, source)]
    for table in tables:
        try:
            require_parts(source.time, table.headers, "--time", table.name)
            require_parts(source.cell, table.headers, "--cell", table.name)
        except InputError as error:
            advice = " If it has a column for each cell or time, say what its values are, as in --wide prb."
            raise InputError(f"{error}{advice if looks_wide(table) else ''}") from None
    is_split = len({frozenset(wanted.intersection(map(fold, table.headers))) for table in tables}) > 1
    return joined(tables, source, notes) if is_split else list(tables)


def looks_wide(table: Table) -> bool:
    """Whether the first column seldom repeats, and the later ones hold numbers."""
    sample = table.sample[:, :50].select(~pl.selectors.nested()).cast(pl.String)
    has_words = any(column.str.contains(r"\pL.*\d|\d[-/:].*\d").any() for column in sample[:, 2:])
    return sample.width > 2 and not has_words and sample[:, 0].n_unique() > 0.9 * sample.height


def date_headers(table: Table) -> list[str]:
    """The headers that are times, as in a table with a column for each."""
    return [header for header in table.headers if re.search(r"\d[-/:. ]", header) and has_date(header)]


def _ungrouped(table: Table, source: Source, notes: list[str]) -> Table:
    """Fill in the ids that merged cells and pivot tables write only in a group's first row."""
    names = [source.time, source.cell, *source.time.split(","), *source.cell.split(",")]
    ids = {header for name in names if (header := find(name, table.headers))}
    if time := find(source.time, table.headers):
        ids.update(time_columns(source.time, table) if table.sample[time].count() else ())
    if len(ids) < 2:
        return table
    last = max(map(table.headers.index, ids))
    rows = table.sample.filter(pl.col(table.headers[last]).is_not_null())
    grouped = [
        column.name
        for column in rows[:, :last]
        if column.null_count() > GROUPED_SHARE * len(column) and column[0] is not None
    ]
    if not ids.intersection(grouped):
        return table
    notes.append(f"Blanks in {examples(grouped)} were read as the value above them, as in merged cells.")
    has_id = pl.col(table.headers[last]).is_not_null()
    return table.with_columns([pl.when(has_id).then(pl.col(name).forward_fill()) for name in grouped])


def _kpi_names(tables: Sequence[Table], names: Sequence[str]) -> list[str]:
    """What each wide table holds: the one name, or the name within its own, or the name in its place."""
    if len(names) == 1:
        return [names[0]] * len(tables)
    inside = [max((n for n in names if fold(n) in fold(t.name)), key=len, default="") for t in tables]
    if set(inside) == set(names):
        return inside
    if len(names) != len(tables):
        raise InputError(
            f"--wide names {len(names)} KPIs for {counted(len(tables), 'table')}. Give one for each table in "
            "their order, or put the KPI in the name of each file or sheet."
        )
    return list(names)


def _unpivoted(table: Table, kpi: str, source: Source) -> list[Table]:
    """A table with a column for each cell, or for each time, as a long one for each KPI."""
    kpi_column = find(kpi, table.headers)
    if dates := date_headers(table):
        require_parts(source.cell, table.headers, "--cell", table.name)
        spread, across = dates, source.time
        kept = sorted(set(table.headers) - set(dates), key=table.headers.index)
    else:
        kept = [*time_columns(source.time, table), *filter(None, [kpi_column])]
        spread = [h for h in table.headers if h not in kept and not re.fullmatch(_BESIDE_TIME, fold(h))]
        across = source.cell
    if {fold(across), fold(kpi)} & {fold(name) for name in kept if name != kpi_column} or not spread:
        raise InputError(f"--wide: {table.name} does not have a column for each cell or for each time.")
    # One sheet may keep a column with a marker as text, and the next column as numbers.
    dtype = pl.Float64 if all(dtype.is_numeric() for dtype in table.sample[spread].dtypes) else pl.String
    if not (batches := list(table.batches([*map(pl.col, kept), *(pl.col(h).cast(dtype) for h in spread)]))):
        raise InputError(f"There are no rows below the header of {table.name}.")
    frame = pl.concat(batches).unpivot(
        index=kept, variable_name=across, value_name=" value" if kpi_column else kpi
    )
    if dtype == pl.String:
        # A column without a single number holds remarks.
        frame = frame.filter(pl.last().str.contains(r"\d").any().over(across))
    frames = [frame]
    if kpi_column:
        groups = frame.drop_nulls(kpi_column).partition_by(kpi_column, as_dict=True, include_key=False)
        frames = [group.rename({" value": str(name)}) for (name,), group in groups.items()]
    return [replace(Table.of(table.name, frame.lazy()), separator=table.separator) for frame in frames]
