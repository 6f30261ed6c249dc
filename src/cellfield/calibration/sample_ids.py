"""Which columns of a table for calibration give its cells and times. It may lack either."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from cellfield.core.errors import InputError, option
from cellfield.core.wording import examples
from cellfield.tables import guesses
from cellfield.tables.headers import find, has_columns, require
from cellfield.tables.source import Source
from cellfield.tables.table import Table
from cellfield.tables.vocabulary import header_for

# Stand-ins for the columns that a table may lack. Their names are none that an export has.
NO_CELL, NO_TIME = "⟨cell⟩", "⟨time⟩"
# If more than this share of the rows repeat a time, they are different cells, and not late corrections.
_REPEATED_SHARE = 0.25
# With the time, a column of cells must tell this share of the rows apart.
_DISTINCT_SHARE = 0.9


def id_column(options: Mapping[str, Any], name: str, meanings: Sequence[str], table: Table) -> str | None:
    """The column that the option `name` gives or, if the table lacks it, one with a usual header.

    One option serves the simulated and the measured table, which seldom call a column the same.
    """
    named, usual = options.get(name), header_for(table.headers, *meanings)
    if named and has_columns(named, table.headers):
        return str(named)
    if named and not usual:
        require(named, table.headers, name, table.name)
    return usual


def dated_column(table: Table) -> str | None:
    """The likeliest column of dates, whatever its name. Without one, a gap would put cells out of step."""
    numbers = guesses.numeric(table)
    return next((header for header in guesses.times(table) if header not in numbers), None)


def unnamed_cells(table: Table, rows: pl.DataFrame, clock: list[str], role: str) -> str | None:
    """The column that tells apart the `rows` of one time, or None if the `clock` columns alone do."""
    rows = rows.drop_nulls(clock[0]).unique(maintain_order=True)
    if rows.select(clock).n_unique() >= (1 - _REPEATED_SHARE) * rows.height:
        return None
    numbers = set(guesses.numeric(table))
    # A KPI tells rows apart too. A name comes back at other times, and is text or is called an id.
    labels = [
        column.name
        for column in rows.drop(clock)
        if 2 * column.n_unique() <= rows.height
        and (column.name not in numbers or guesses.is_id(column.name) or column.name in guesses.sites(table))
    ]
    named = replace(table, headers=[*clock, *labels], sample=rows.select(*clock, *labels))
    for candidate in guesses.cells(named, clock[0]):
        keys = [candidate] if candidate in labels else candidate.split(",")
        if rows.select(*clock, *keys).n_unique() > _DISTINCT_SHARE * rows.height:
            return candidate
    raise InputError(
        f"{role} has several rows for each time, but no known column of cell names among "
        f"{examples(rows.columns, 8)}. Name it with {option('cell')}, or leave out the times to pool the "
        "rows."
    )


def clock_columns(table: Table, time: str) -> list[str]:
    """All columns that tell the time, such as a date and an hour."""
    named = [header for name in time.split(",") if (header := find(name, table.headers))]
    return [header for header in dict.fromkeys([*named, *guesses.times(table)]) if header != NO_TIME]


def with_stand_in_ids(table: Table, source: Source) -> Table:
    """A table with a constant column for a cell or a time that it lacks, since the reader needs both."""
    absent = [name for name in (source.cell, source.time) if name in (NO_CELL, NO_TIME)]
    return table.with_constants(dict.fromkeys(absent, pl.lit("0")))
