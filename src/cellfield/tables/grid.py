"""Gathering rows in any order into arrays of snapshots by cells."""

from collections import deque
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellfield.arrays import Bools, Ints
from cellfield.errors import InputError
from cellfield.tables.axes import Axes, Ids
from cellfield.tables.headers import counted, examples
from cellfield.tables.numbers import check_scales
from cellfield.tables.observations import UNKNOWN
from cellfield.tables.rows import Codes, Rows, is_placeholder
from cellfield.tables.source import Source
from cellfield.tables.timeline import could_be_clock_change, time_zone


class Grid:
    """Reads tables once, keeping a few bytes a row, and places their values.

    Attributes:
        times: (T,) the snapshots.
        values: (T, N) arrays by the names that `Rows` gives them; -1 or NaN where unknown.
        sites: each cell's site, if the tables have that column.
    """

    def __init__(self, tables: list[Rows], codes: dict[str, Codes], source: Source, notes: list[str]) -> None:
        self._tables, self._source, self._notes = tables, source, notes
        zone = time_zone(source.timezone)
        self._batches: deque[tuple[int, pl.DataFrame]] = deque()
        self._sites = _Sites()
        self._second_rows_used: set[int] = set()
        ids = self._read()
        check_scales(reader for rows in tables for reader in rows.readers)
        settled = source.model_copy(update={"day_first": tables[0].day_first})
        self.axes = Axes(ids, codes["time"].texts(), codes["cell"].texts(), settled, zone, notes)
        del ids  # They share the batches' memory, which placing frees.
        self.sites = self._sites.of_cells(self.axes, codes["site"].texts(), notes)
        self._first, self._second = self.axes.rows_of.T.astype(np.int32, order="C")
        self._newest_first = [self._runs_backwards(table) for table in range(len(tables))]
        self.values: dict[str, NDArray[Any]] = {}
        repeated, n_repeats = self._place()
        if n_repeats:
            self._compare_repeats(repeated)
            notes.append(
                f"{counted(n_repeats, 'row')} repeated another's cell, time and values, and counted once. "
                f"{self._clock_change_advice(repeated)}".strip()
            )
        self.times = self._without_unused_snapshots()

    def _without_unused_snapshots(self) -> NDArray[Any]:
        """Drop the second showing of an hour if no row used it, and return the times that are left."""
        times = self.axes.timeline.times
        used = np.isin(np.arange(len(times)), [*self._first, *self._second_rows_used])
        if not used.all():
            self.values = {name: values[used] for name, values in self.values.items()}
        return times[used]

    def _split_batches(self) -> Iterator[tuple[int, pl.DataFrame, pl.DataFrame]]:
        """Each batch's table, its rows that hold some value, and its other rows.

        A row of blanks shows that its cell and time exist, but it contradicts no other row.
        """
        for table, rows in enumerate(self._tables):
            for batch in rows:
                if all(column.has_nulls() for column in batch if column.name.startswith("input")):
                    # A rule such as `x is null` makes a state even of blanks.
                    filled = pl.any_horizontal(
                        pl.col("^(input.*|load|kpi.*)$").is_not_null(), pl.col("^label$") != UNKNOWN
                    )
                    yield table, batch.filter(filled), batch.filter(~filled)
                else:
                    yield table, batch, batch.clear()

    def _read(self) -> list[Ids]:
        ids = []
        for table, filled, blank in self._split_batches():
            for rows in (filled, blank):
                if "site" in rows.columns:
                    self._sites.add(rows["cell"].to_numpy(), rows["site"].to_numpy())
                time, cell = (rows[name].shrink_dtype().rechunk() for name in ("time", "cell"))
                ids.append(Ids(time.to_numpy(), cell.to_numpy(), rows is filled))
                if rows is filled:
                    values = [
                        column for column in rows if column.name.startswith(("label", "load", "kpi", "raw"))
                    ]
                    self._batches.append((table, pl.DataFrame([time, cell, *values])))
        n_read, n_kept = sum(rows.n_read for rows in self._tables), sum(len(time) for time, _, _ in ids)
        if not n_read:
            raise InputError(f"There are no rows below the header of {self._tables[0].table.name}.")
        if not n_kept:
            raise InputError(f"--where `{self._source.where}` keeps none of the {counted(n_read, 'row')}.")
        if self._source.where:
            self._notes.append(f"--where kept {n_kept:,} of {counted(n_read, 'row')}.")
        return ids

    def _runs_backwards(self, table: int) -> bool:
        """Whether a table lists later times first. That matters only in an hour that comes twice."""
        if (self._first == self._second).all():
            return False
        rows = (self._first[batch["time"].to_numpy()] for number, batch in self._batches if number == table)
        return bool(sum(np.sign(np.diff(row)).sum() for row in rows) < 0)

    def _slots(self, table: int, batch: pl.DataFrame, shown: set[tuple[int, int, int]]) -> Ints:
        """Each row's flat place in the grid, or -1. `shown` remembers the rows of a repeated hour."""
        time = batch["time"].to_numpy()
        row, column = self._first.take(time), self.axes.column_of.take(batch["cell"].to_numpy())
        if (comes_twice := self._first != self._second).any():
            for at in np.flatnonzero(comes_twice[time]):
                key = (table, int(row[at]), int(column[at]))
                if (key in shown) != self._newest_first[table]:
                    row[at] = self._second[time[at]]
                    self._second_rows_used.add(row[at])
                shown.add(key)
        strays = (row < 0) | (column < 0)
        row *= self.axes.shape[1]
        row += column
        row[strays] = -1
        return np.asarray(row)

    def _place(self) -> tuple[Bools, int]:
        """Fill `values`, using up the batches. Returns the places given again, and by how many rows."""
        size = self.axes.size
        # The spare last place takes the rows that belong nowhere. Zeros cost no memory until written.
        flat = {
            column.name: np.zeros(size + 1, dtype=column.clear().to_numpy().dtype)
            for column in self._batches[0][1].drop("time", "cell")
        }
        taken, repeated = np.zeros((2, size + 1), dtype=bool)
        shown: set[tuple[int, int, int]] = set()
        n_rows = n_stray = 0
        while self._batches:
            table, batch = self._batches.popleft()
            slots = self._slots(table, batch, shown)
            places: Ints | slice = slots
            if not (slots[1:] > slots[:-1]).all():
                ordered = np.sort(slots)
                repeated[ordered[1:][ordered[1:] == ordered[:-1]]] = True
            elif len(slots) and slots[0] >= 0 and slots[-1] - slots[0] == len(slots) - 1:
                places = slice(slots[0], slots[-1] + 1)
            if (again := taken[places]).any():
                repeated[slots[again]] = True
            taken[places] = True
            for name, values in flat.items():
                values[places] = batch[name].to_numpy()
            n_rows += len(slots)
            n_stray += int(np.count_nonzero(slots < 0))
        self._report_strays(n_stray, n_rows)
        for name, values in flat.items():
            unknown = ~taken if name == "label" else ~taken | np.isinf(values)
            values[unknown] = UNKNOWN if name == "label" else np.nan
            self.values[name] = values[:-1].reshape(self.axes.shape)
        repeated[-1] = False
        return repeated, n_rows - n_stray - int(np.count_nonzero(taken[:-1]))

    def _report_strays(self, n_stray: int, n_rows: int) -> None:
        # Totals come at most once for each time or cell. Many more blanks are merged cells.
        if n_stray > max(sum(self.axes.shape), n_rows / 4):
            raise InputError(
                f"{n_stray:,} of {n_rows:,} rows have values but no time or no cell. If the table has merged "
                "cells, repeat the time and the cell in every row."
            )
        if n_stray:
            self._notes.append(f"Left out {counted(n_stray, 'row')} with no time or no cell, such as totals.")

    def _compare_repeats(self, repeated: Bools) -> None:
        """Read again, now keeping the inputs of repeated rows, and refuse any that disagree."""
        places = np.flatnonzero(repeated)
        earlier = np.zeros((len(places), len(self._tables[0].inputs)), dtype=np.float32)
        origin = np.full(len(places), -1, dtype=np.int32)
        shown: set[tuple[int, int, int]] = set()
        for table, batch, _ in self._split_batches():
            slots = self._slots(table, batch, shown)
            inputs = batch.filter(repeated[slots]).select("^input.*$")
            values = np.column_stack([_comparable(column) for column in inputs])
            index = np.searchsorted(places, slots[repeated[slots]])
            new = np.flatnonzero(origin[index] < 0)[::-1]
            earlier[index[new]], origin[index[new]] = values[new], table
            differs = ~np.isclose(earlier[index], values, rtol=1e-6, atol=0, equal_nan=True).all(axis=1)
            if differs.any():
                at, place = differs.argmax(), index[differs.argmax()]
                self._refuse(repeated, places[place], [(origin[place], earlier[place]), (table, values[at])])

    def _refuse(self, repeated: Bools, place: int, rows: list[tuple[int, NDArray[Any]]]) -> NoReturn:
        row, column = divmod(place, self.axes.shape[1])
        time = str(self.axes.timeline.times[row]).replace("T", " ")
        lines = [f'Cell "{self.axes.cells[column]}" has two different rows for {time}:']
        for table, values in rows:
            shown = [
                f"{need.header} = {value:.7g}".replace("= nan", "is blank")
                for need, value in zip(self._tables[table].inputs, values, strict=True)
                if need.kind == "number"
            ]
            lines.append(f"  {self._tables[table].table.name}: {', '.join(shown)}")
        advice = self._clock_change_advice(repeated) or (
            "If the id is unique only within a site, name both columns: --cell Site,Cell. If the hour is in "
            "another column: --time Date,Hour. Otherwise keep one of the rows with --where or --sheet."
        )
        raise InputError("\n".join([*lines, advice]))

    def _clock_change_advice(self, repeated: Bools) -> str:
        times = self.axes.timeline.times[repeated[:-1].reshape(self.axes.shape).any(axis=1)]
        if self._source.timezone or not all(map(could_be_clock_change, times)):
            return ""
        return (
            "This looks like the end of daylight saving. "
            "To keep both hours, give --timezone, such as Europe/Berlin."
        )


class _Sites:
    """The distinct pairs of cell and site codes, gathered batch by batch."""

    def __init__(self) -> None:
        self._latest = np.empty(0, dtype=np.int64)
        self._pairs: set[tuple[int, int]] = set()

    def add(self, cell: Ints, site: Ints) -> None:
        n_new_cells = max(0, int(cell.max(initial=0)) + 1 - len(self._latest))
        self._latest = np.append(self._latest, np.full(n_new_cells, -1))
        new = self._latest.take(cell) != site
        self._pairs.update(zip(cell[new].tolist(), site[new].tolist(), strict=True))
        self._latest[cell[new]] = site[new]

    def of_cells(self, axes: Axes, names: list[str], notes: list[str]) -> tuple[str | None, ...] | None:
        if not self._pairs:
            return None
        found: list[set[str]] = [set() for _ in axes.cells]
        for cell, site in self._pairs:
            if axes.column_of[cell] >= 0 and not is_placeholder(names[site]):
                found[axes.column_of[cell]].add(names[site])
        if torn := [name for name, sites in zip(axes.cells, found, strict=True) if len(sites) > 1]:
            notes.append(
                f"The site of {counted(len(torn), 'cell')} changes between rows, so it counts as unknown: "
                f"{examples(torn)}."
            )
        return tuple(sites.pop() if len(sites) == 1 else None for sites in found)


def _comparable(column: pl.Series) -> NDArray[np.float32]:
    numbers = column if column.dtype.is_numeric() else column.hash() % 100_000
    return numbers.cast(pl.Float32).to_numpy()
