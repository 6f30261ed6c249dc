"""Which columns give an export's times and cells, and whether it is wide."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from cellfield.core.errors import InputError, option
from cellfield.core.kpi_roles import ROLES
from cellfield.tables import guesses
from cellfield.tables.headers import find, fold, parts_of
from cellfield.tables.parsing.time_columns import time_columns
from cellfield.tables.recognition.files_as_ids import place_as_id
from cellfield.tables.reshape.wide import date_headers, has_only_values, hour_headers, looks_wide
from cellfield.tables.table import Table
from cellfield.tables.table_reader import folded_names
from cellfield.tables.vocabulary import CELL_IDS, headers_for, means

_MEASURES = [f"role.{role}" for role in ("load", *ROLES)]


def layout_of(tables: Sequence[Table], given: Mapping[str, Any]) -> tuple[str, list[str], list[str]]:
    """The `time`, the candidates for `cell` with the likeliest first, and `wide`. What is `given` stands."""
    table = tables[0]
    time, kpi_column = given.get("time") or guesses.time(table, given.get("cell")), guesses.kpi_column(table)
    cells = [given["cell"]] if given.get("cell") else []
    if table.has_periods:
        cells = cells or ["cell"]  # Its rows repeat once for each period, which is no part of the id.
    if dates := date_headers(table):
        time, is_wide = "time" if time in dates else time, True
        cells = cells or guesses.cells(table.derived(table.sample.drop(dates).lazy()), None)
        cells = cells or table.headers[:1]
    elif has_cells_without_times(table, bool(given.get("wide"))) and not find(time, table.headers):
        time, cells, is_wide = given.get("time") or "step", cells or ["cell"], True
    elif not given.get("time") and not guesses.times(table) and "," not in time:
        raise InputError(f"No column of {table.name} holds times. Name it with {option('time')}.")
    elif (
        not cells
        and _lacks_cells(table, time, kpi_column)
        and (given.get("wide") or _has_cells_across(table, time, kpi_column))
    ):
        # A rule that names a column shows that the columns are KPIs.
        has_kpis_across = folded_names([given.get("bad")]) & set(map(fold, table.headers))
        place = place_as_id(tables, time) if has_kpis_across else None
        cells, is_wide = [place or "cell"], not place
    else:
        is_wide = bool(kpi_column or hour_headers(table))
        cells = cells or [
            each for each in guesses.cells(table, time, kpi_column) if _is_id(each, time, table)
        ]
        # If no column tells the rows apart, the reader shows two rows that clash.
        cells = cells or headers_for(table.headers, "cell")[:1]
        if not given.get("cell") and not is_wide and (place := place_as_id(tables, time, *cells[:1])):
            cells = [",".join([place, *cells[:1]])]
    if not cells and has_one_row_at_a_time(table, time):
        raise InputError(
            f"{table.name} has one row for each time and no cell column, so it is one cell's series. Give a "
            f"file for each cell. If its columns are cells, name their KPI, as in {option('wide', 'prb')}."
        )
    if not cells:
        raise InputError(
            f"No column of {table.name} tells apart the rows of one time. Name the ids in {option('cell')}, "
            f"or give {option('cell', 'file')} if each cell has its own file."
        )
    wide = ([kpi_column] if kpi_column else guesses.kpis_of_wide(tables, None)) if is_wide else []
    return time, cells, list(given.get("wide") or wide)


def has_cells_without_times(table: Table, is_wide: bool = False) -> bool:
    """Whether a table has a column for each cell and none for the time. Cells' names hold numbers."""
    are_ids = all(any(map(str.isdigit, header)) for header in table.headers) and _looks_across(table)
    # A matrix of neighbours is square, and a list of them has two or three columns.
    width = len(table.headers)
    is_plausible = are_ids and width > 3 and width - table.sample.height not in (0, 1)
    return (is_wide or is_plausible) and has_only_values(table)


def has_one_row_at_a_time(table: Table, time: str) -> bool:
    """Whether the first rows seldom share a time."""
    n_times = table.sample.select(time_columns(time, table)).n_unique()
    return n_times > max(0.9 * table.sample.height, 2)


def _has_cells_across(table: Table, time: str, kpi_column: str | None) -> bool:
    """Whether a table with no cell column has a column for each cell, and not for each of one cell's KPIs."""
    has_several_kpis = bool(kpi_column or guesses.kpis_in_header(table))
    return _looks_across(table) and (has_several_kpis or guesses.holds_one_kpi(table, time))


def _looks_across(table: Table) -> bool:
    """Whether the headers may be cells. Those of KPIs are not."""
    plain = [header for header in table.headers[:50] if header not in table.levels]
    return 5 * len(headers_for(plain, *_MEASURES)) <= len(plain)


def _lacks_cells(table: Table, time: str, kpi_column: str | None) -> bool:
    if guesses.header_score([*table.headers, "time"]) > 1:
        return False
    first = table.derived(table.frame)
    return looks_wide(first) or bool(kpi_column and not guesses.cells(table, time, kpi_column))


def _is_id(cell: str, time: str, table: Table) -> bool:
    """Whether some columns can be ids. A measurement or a row's number also tells rows apart."""
    headers = parts_of(cell, table.headers)
    rows = table.sample
    n_times, n_cells = (rows.select(each).n_unique() for each in (time_columns(time, table), headers))
    if n_times > 2 and n_cells > 0.9 * rows.height:
        return False
    if means(headers[-1], *CELL_IDS):
        return True
    if n_cells > 1 and has_one_row_at_a_time(table, time):
        return False
    texts = rows[headers[-1]].cast(pl.String).str.strip_chars(" %")
    numbers = texts.str.replace(",", ".").cast(pl.Float64, strict=False)
    if 2 * numbers.count() < rows[headers[-1]].count():
        return True
    is_measure = means(headers[-1], *_MEASURES)
    # An id comes back at most times.
    return not is_measure and not (numbers % 1 != 0).any() and n_times * n_cells < 4 * rows.height
