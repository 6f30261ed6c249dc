"""Exports with a file or a sheet for each cell or site, which only its name tells."""

from collections.abc import Sequence
from itertools import combinations

import polars as pl

from cellfield.tables.headers import find, fold
from cellfield.tables.parsing.ids import cell_ids
from cellfield.tables.parsing.time_columns import time_stamps
from cellfield.tables.table import PLACES, Table

_TABLES_COMPARED = 4
# A number or a letter that means something only within a site, as in Cell 2.
_LOCAL_ID = r"(?i)^((cell|sector|sec)?[ _=-]?(\d{1,3}|[a-f]))$"


def place_as_id(tables: Sequence[Table], time: str, cell: str | None = None) -> str | None:
    """Which of the `PLACES` tells apart tables that have other values at the same times.

    Each table has one row for each time or, given a `cell`, for each time and local id. An export and its
    correction are not told apart, since most of their rows agree.
    """
    for first, second in combinations(tables[:_TABLES_COMPARED], 2):
        names = [name for name in PLACES if first.place.get(name) != second.place.get(name)]
        if names and not find(names[0], first.headers) and _differ(first, second, time, cell):
            return names[0]
    return None


def _differ(first: Table, second: Table, time: str, cell: str | None) -> bool:
    if list(map(fold, first.headers)) != list(map(fold, second.headers)):
        return False
    frames = []
    for table in (first, second):
        header = cell and find(cell, table.headers)
        values = pl.selectors.numeric() | pl.selectors.string()
        rows = table.sample.select(
            time=time_stamps(time, table),
            cell=cell_ids([header], table) if header else pl.lit("0"),
            values=pl.concat_str(values.as_expr().cast(pl.String), separator=",", ignore_nulls=True),
        ).drop_nulls()
        is_local = rows["cell"].str.contains(_LOCAL_ID).all()
        if not is_local or rows.select("time", "cell").n_unique() < 0.9 * rows.height:
            return False
        frames.append(rows)
    both = frames[0].join(frames[1], on=["time", "cell"])
    return bool(2 * (both["values"] != both["values_right"]).sum() > both.height)
