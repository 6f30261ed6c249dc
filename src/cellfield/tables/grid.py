"""Gathering rows in any order into arrays of snapshots by cells."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellfield.arrays import Bools, Ints
from cellfield.errors import InputError
from cellfield.tables.headers import counted, examples
from cellfield.tables.rows import Codes, Rows
from cellfield.tables.source import Source
from cellfield.tables.stamps import JOINER, parse_stamps
from cellfield.tables.timeline import could_be_clock_change, make_timeline, time_zone

MAX_CELL_SNAPSHOTS = 2_000_000_000
# Past this size, a grid that is less than 1% full means that a wrong column was named.
SPARSE_GRID_ALLOWED = 10_000_000
_TOTAL = re.compile(r"(?i)((grand |sub)?totals?|sum|summary|average|合计|总计|汇总):?")


@dataclass(frozen=True)
class _Batch:
    """The compact part of a batch of rows: codes, and the values to place."""

    table: int
    time: Ints
    cell: Ints
    values: dict[str, NDArray[Any]]


class Grid:
    """Reads tables once, keeping a few bytes a row, and places their values.

    Attributes:
        values: (T, N) arrays by the names that `Rows` gives them; -1 or NaN where unknown.
    """

    def __init__(self, tables: list[Rows], codes: dict[str, Codes], source: Source, notes: list[str]) -> None:
        self._tables, self._source, self._notes = tables, source, notes
        zone = time_zone(source.timezone)
        self._site_pairs: list[pl.Series] = []
        self._blank_ids: list[tuple[Ints, Ints]] = []
        batches = list(self._read())
        self._check_kept(sum(len(batch.time) for batch in batches) + sum(len(t) for t, _ in self._blank_ids))
        self._number_axes(batches, codes["time"].texts(), codes["cell"].texts(), zone)
        self.sites = self._sites(codes["site"].texts()) if self._site_pairs else None
        self.values: dict[str, NDArray[Any]] = {}
        repeated = self._place(batches)
        if repeated.any():
            self._compare_repeats(repeated)

    def _filled(self) -> Iterator[tuple[int, pl.DataFrame, pl.DataFrame]]:
        """Each batch's table, its rows that hold some value, and all its rows."""
        for number, rows in enumerate(self._tables):
            for batch in rows:
                yield number, batch.filter(pl.any_horizontal(pl.col("^input.*$").is_not_null())), batch

    def _read(self) -> Iterator[_Batch]:
        for number, filled, batch in self._filled():
            if "site" in batch.columns:
                self._site_pairs.append((batch["cell"].cast(pl.Int64) * 2**32 + batch["site"]).unique())
            # A row with no values shows that its cell and time exist, and contradicts no other row.
            if filled.height < batch.height:
                blank = batch.filter(pl.all_horizontal(pl.col("^input.*$").is_null()))
                self._blank_ids.append((_compact(blank["time"]), _compact(blank["cell"])))
            values = {c.name: c.to_numpy().copy() for c in filled.select("^(label|load|kpi.*)$")}
            yield _Batch(number, _compact(filled["time"]), _compact(filled["cell"]), values)

    def _check_kept(self, n_kept: int) -> None:
        n_read = sum(rows.n_read for rows in self._tables)
        if not n_read:
            raise InputError(f"There are no rows below the header of {self._tables[0].table.name}.")
        if not n_kept:
            raise InputError(f"--where `{self._source.where}` keeps none of the {counted(n_read, 'row')}.")
        if self._source.where:
            self._notes.append(f"--where kept {n_kept:,} of {counted(n_read, 'row')}.")

    def _number_axes(self, batches: list[_Batch], stamps: list[str], names: list[str], zone: Any) -> None:
        """Give each time code its snapshot and each cell code its column, or -1 for titles and footers."""
        is_cell = np.array([bool(name) and not _TOTAL.fullmatch(name) for name in names])
        with_values, with_cell = np.zeros((2, len(stamps)), dtype=bool)
        ids = [(batch.time, batch.cell) for batch in batches]
        for seen, pairs in ((with_values, ids), (with_cell, self._blank_ids)):
            for time, cell in pairs:
                seen[time[is_cell[cell]]] = True
        used = sorted(np.flatnonzero(with_values | with_cell), key=stamps.__getitem__)
        parsed = parse_stamps([stamps[code] for code in used], self._source.day_first, self._notes)
        self.day_first = parsed.day_first
        times = {code: time for code, time in zip(used, parsed.values, strict=True) if time is not None}
        unread = [
            stamps[code].replace(JOINER, " ") for code in used if code not in times and with_values[code]
        ]
        damaged = [
            text for text in unread if re.search(r"\d", text) and not re.match(r"(?i)\W*(total|sum)", text)
        ]
        if damaged or not times:
            raise InputError(
                f'--time: "{self._source.time}" holds {examples(damaged or unread) or "nothing"}, which is '
                "not a date with its year, or a whole number. A separate date and hour go as --time Date,Hour."
            )
        is_time = np.zeros(len(stamps), dtype=bool)
        is_time[list(times)] = True
        rows_of_cell = np.zeros(len(names), dtype=np.int64)
        for time, cell in ids + self._blank_ids:
            rows_of_cell += np.bincount(cell[is_time[time]], minlength=len(names))
        rows_of_cell[~is_cell] = 0
        # One file may write 12 where another writes 12.0.
        present = {names[code] for code in np.flatnonzero(rows_of_cell)}
        merged = {name: name[:-2] for name in present if name.endswith(".0") and name[:-2] in present}
        self.cells = tuple(sorted(present - set(merged), key=_natural_order))
        column = {name: number for number, name in enumerate(self.cells)}
        self._column_of = np.array([column.get(merged.get(name, name), -1) for name in names])
        self.timeline = make_timeline(list(times.values()), zone, int(rows_of_cell.max()), self._notes)
        self._rows_of = np.full((len(stamps), 2), -1)
        self._rows_of[list(times)] = self.timeline.rows
        self._shape = (len(self.timeline.times), len(self.cells))
        size, n_rows = self._shape[0] * self._shape[1], int(rows_of_cell.sum())
        if size > min(MAX_CELL_SNAPSHOTS, max(SPARSE_GRID_ALLOWED, 100 * n_rows)):
            raise InputError(
                f"{n_rows:,} rows spread over {self._shape[0]:,} times and {self._shape[1]:,} cells, which is "
                f"less than 1% full or more than {MAX_CELL_SNAPSHOTS:,} in all. Check --time and --cell."
            )
        self._newest_first = [self._runs_backwards(batches, table) for table in range(len(self._tables))]

    def _runs_backwards(self, batches: list[_Batch], table: int) -> bool:
        if (self._rows_of[:, 0] == self._rows_of[:, 1]).all():
            return False
        steps = (np.sign(np.diff(self._rows_of[b.time, 0])).sum() for b in batches if b.table == table)
        return bool(sum(steps) < 0)

    def _slots(self, table: int, time: Ints, cell: Ints, shown: set[tuple[int, int, int]]) -> Ints:
        """Each row's flat place in the grid, or -1. `shown` remembers the rows of a repeated hour."""
        first, second = self._rows_of.T
        row, column = first[time], self._column_of[cell]
        if (repeats := first != second).any():
            for at in np.flatnonzero(repeats[time]):
                key = (table, int(row[at]), int(column[at]))
                if (key in shown) != self._newest_first[table]:
                    row[at] = second[time[at]]
                shown.add(key)
        return np.where((row < 0) | (column < 0), -1, row * self._shape[1] + column)

    def _place(self, batches: list[_Batch]) -> Bools:
        """Fill `values`, using up the batches, and return which places were given more than once."""
        size = self._shape[0] * self._shape[1]
        # The spare last place takes the rows that belong nowhere. Zeros cost no memory until written.
        flat = {name: np.zeros(size + 1, dtype=values.dtype) for name, values in batches[0].values.items()}
        taken, repeated = np.zeros((2, size + 1), dtype=bool)
        shown: set[tuple[int, int, int]] = set()
        n_rows = n_stray = 0
        batches.reverse()
        while batches:
            batch = batches.pop()
            slots = self._slots(batch.table, batch.time, batch.cell, shown)
            ordered = np.sort(slots)
            repeated[ordered[1:][ordered[1:] == ordered[:-1]]] = True
            repeated[slots[taken[slots]]] = True
            taken[slots] = True
            for name, values in batch.values.items():
                flat[name][slots] = values
            n_rows += len(slots)
            n_stray += int(np.searchsorted(ordered, 0))
        self._report_strays(n_stray, n_rows)
        self._n_repeats = n_rows - n_stray - int(np.count_nonzero(taken[:-1]))
        for name, values in flat.items():
            unknown = -1 if name == "label" else np.nan
            np.copyto(values, unknown, where=~taken)
            values[np.isinf(values)] = unknown
            self.values[name] = values[:-1].reshape(self._shape)
        repeated[-1] = False
        return repeated

    def _report_strays(self, n_stray: int, n_rows: int) -> None:
        # Totals come at most once for each time or cell. Many more blanks are merged cells.
        if n_stray > max(sum(self._shape), n_rows / 4):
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
        for table, batch, _ in self._filled():
            slots = self._slots(table, batch["time"].to_numpy(), batch["cell"].to_numpy(), shown)
            inputs = batch.filter(repeated[slots]).select("^input.*$")
            values = np.column_stack([_comparable(column) for column in inputs])
            index = np.searchsorted(places, slots[repeated[slots]])
            new = np.flatnonzero(origin[index] < 0)[::-1]
            earlier[index[new]], origin[index[new]] = values[new], table
            differs = ~np.isclose(earlier[index], values, rtol=1e-6, atol=0, equal_nan=True).all(axis=1)
            if differs.any():
                at = differs.argmax()
                self._refuse(
                    places, places[index[at]], [(origin[index[at]], earlier[index[at]]), (table, values[at])]
                )
        self._notes.append(
            f"{counted(self._n_repeats, 'row')} repeated another row's cell, time and values, and counted once."
            + self._clock_change_advice(places)
        )

    def _refuse(self, places: Ints, place: int, rows: list[tuple[int, NDArray[Any]]]) -> NoReturn:
        row, column = divmod(place, self._shape[1])
        time = str(self.timeline.times[row]).replace("T", " ")
        lines = [f'Cell "{self.cells[column]}" has two different rows for {time}:']
        for table, values in rows:
            needs = self._tables[table].inputs
            shown = [
                f"{need.header} = {value:.7g}".replace("= nan", "is blank")
                for need, value in zip(needs, values, strict=True)
                if need.kind == "number"
            ]
            lines.append(f"  {self._tables[table].table.name}: {', '.join(shown)}")
        advice = self._clock_change_advice(places).strip() or (
            "If the id is unique only within a site, name both columns: --cell Site,Cell. If the hour is in "
            "another column: --time Date,Hour. Otherwise keep one of the rows with --where or --sheet."
        )
        raise InputError("\n".join([*lines, advice]))

    def _clock_change_advice(self, places: Ints) -> str:
        times = self.timeline.times[np.unique(places // self._shape[1])]
        if self._source.timezone or not all(map(could_be_clock_change, times)):
            return ""
        return " This looks like the end of daylight saving: give --timezone, such as Europe/Berlin, to keep both hours."

    def _sites(self, names: list[str]) -> tuple[str | None, ...]:
        cell, site = np.divmod(pl.concat(self._site_pairs).unique().to_numpy(), 2**32)
        found: list[set[str]] = [set() for _ in self.cells]
        for column, code in zip(self._column_of[cell].tolist(), site.tolist(), strict=True):
            if column >= 0 and not is_missing(names[code]):
                found[column].add(names[code])
        if torn := [name for name, sites in zip(self.cells, found, strict=True) if len(sites) > 1]:
            self._notes.append(
                f"The site of {counted(len(torn), 'cell')} changes between rows, so it counts as unknown: "
                f"{examples(torn)}."
            )
        return tuple(sites.pop() if len(sites) == 1 else None for sites in found)


def is_missing(site: str) -> bool:
    """Whether a site's name is only a placeholder, which must not join cells."""
    return bool(re.fullmatch(r"(?i)\W*|nil|null|none|nan|#?n/a|unknown", site))


def _comparable(column: pl.Series) -> NDArray[np.float32]:
    numbers = column if column.dtype.is_numeric() else column.hash() % 100_000
    return numbers.cast(pl.Float32).to_numpy()


def _compact(codes: pl.Series) -> Ints:
    values = codes.to_numpy()
    return values.astype(np.min_scalar_type(values.max(initial=0)))


def _natural_order(name: str) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), name), name
