"""The busy hour, whose loads are the reference of a stress test, and other summaries of the history."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.times import has_dates, hours_of_day
from cellfield.parallel.slabs import Slabs

_MAX_ROWS = 32
HOURS_PER_DAY = 24
_WEEK = np.timedelta64(7, "D")
# Traffic drifts, so only the last weeks count, unless they hold fewer snapshots than this.
_RECENT_WEEKS, _FEWEST_RECENT = 6, 336
# A cell is cured if its last week should have held this many bad snapshots, and held none.
_CURED_EVENTS = 12
# Several steps ask for `network_loads`, which takes a pass over the whole history.
_NETWORK_LOADS: WeakKeyDictionary[Slabs, tuple[Ints, Floats]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Reference:
    """The loads that a stress test starts from: the busy hour's, unless another hour took its place.

    Attributes:
        loads: (R, N) on up to 32 of its snapshots, evenly spread. Where a load is unknown, the cell's own
            mean in that hour stands in; NaN if it has none.
        hour: the hour of the day; None if the times have no hours.
        growth_seen: how far the highest network load of the history lies above this one, as a share of it.
        busy: False for another hour, or if there is a snapshot a day, so that all count.
        instead_of: the busy hour, if this one replaces it for having less room.
    """

    loads: Floats
    hour: int | None
    growth_seen: float
    busy: bool = True
    instead_of: int | None = None

    @property
    def busy_hour(self) -> int | None:
        """The hour with the most load, unless the user chose another."""
        return self.hour if self.busy else self.instead_of

    def scatter(self, days: Ints | slice = slice(None)) -> Floats:
        """(days, N) each cell's load as a multiple of its mean."""
        usual, loads = self.loads.mean(axis=0), self.loads[days]
        return np.asarray(np.divide(loads, usual, out=np.ones_like(loads), where=usual > 0))

    @property
    def description(self) -> str:
        """The reference in words, to go in a sentence."""
        if self.hour is None:
            return "the busiest snapshots" if self.busy else "a usual day"
        if self.instead_of is not None:
            return f"the hour with the least room ({self.hour:02d}:00)"
        return f"the busy hour ({self.hour:02d}:00)" if self.busy else f"the hour from {self.hour:02d}:00"


def network_loads(loads: Slabs) -> tuple[Ints, Floats]:
    """The snapshots in which enough loads are known, and the mean of those loads in each."""
    if loads not in _NETWORK_LOADS:
        counts, sums = _known_counts(loads), loads.stacked(lambda slab: np.nansum(slab, axis=1, dtype=float))
        # The few cells of a mostly blank snapshot say little about the network's load.
        rows = np.flatnonzero(counts >= np.median(counts[counts > 0]) / 2)
        _NETWORK_LOADS[loads] = rows, sums[rows] / counts[rows]
    return _NETWORK_LOADS[loads]


def recent_rows(times: NDArray[Any]) -> Ints:
    """The indices of the last weeks' times, in order of time."""
    order = np.argsort(times, kind="stable")
    if times.dtype.kind != "M":
        return order
    count = int(np.count_nonzero(times > times.max() - _RECENT_WEEKS * _WEEK))
    return order[-max(count, _FEWEST_RECENT) :]


def differing_hours(times: NDArray[Any]) -> Ints:
    """(T,) each time's hour of the day; all -1 if the times are not dates, or are all in one hour."""
    return hours if np.ptp(hours := hours_of_day(times)) else np.full(len(times), -1)


def evenly(rows: Ints, most: int) -> Ints:
    return np.asarray(rows[np.linspace(0, len(rows) - 1, min(len(rows), most)).round().astype(int)])


def rows_by_hour(loads: Slabs, times: NDArray[Any]) -> tuple[list[Ints], Floats]:
    """The last weeks' rows in each of the 24 hours, and (T,) the network's load, or 0 if it is unknown.

    Times without hours give one group, which stands for the busy hour. It has every day if they are dates,
    and else the busiest 24th of the rows.
    """
    rows, known = network_loads(loads)
    levels, rows = np.bincount(rows, known, len(times)).astype(float), rows[recent_rows(times[rows])]
    if (hours := differing_hours(times[rows]))[0] >= 0:
        return [rows[hours == hour] for hour in range(HOURS_PER_DAY)], levels
    if has_dates(times):
        return [rows[times[rows] > times[rows[-1]] - _RECENT_WEEKS * _WEEK]], levels
    return [rows[levels[rows] >= np.quantile(levels[rows], 1 - 1 / HOURS_PER_DAY)]], levels


def busy_hour(loads: Slabs, times: NDArray[Any]) -> tuple[Reference, Ints]:
    """The hour of the day with the highest mean network load, and its R rows of the (T, N) `loads`."""
    groups, levels = rows_by_hour(loads, times)
    by_hour = [levels[each].mean() if len(each) else -np.inf for each in groups]
    rows, level = groups[hour := int(np.argmax(by_hour))], max(by_hour)
    means = _known_mean(loads, rows)
    rows = evenly(rows, _MAX_ROWS)
    seen = loads.take(rows)
    filled = np.where(np.isnan(seen), means, seen).astype(np.float32)
    growth_seen, has_hours = float(levels.max() / level - 1) if level > 0 else 0.0, len(groups) > 1
    return Reference(
        filled, hour if has_hours else None, growth_seen, has_hours or times.dtype.kind != "M"
    ), rows


def outdated_cells(loads: Slabs, labels: Slabs | None, times: NDArray[Any]) -> Bools:
    """(N,) cells that their history no longer describes: they have stopped reporting, or have been cured."""
    counts = _known_counts(loads)
    rows = np.flatnonzero(counts >= counts.max() / 2)
    if len(rows) < 4 * HOURS_PER_DAY:
        return np.zeros(loads.shape[1], dtype=bool)
    rows = rows[np.argsort(times[rows], kind="stable")]
    gone = np.isnan(_known_mean(loads, rows[-len(rows) // 4 :]))
    if labels is None or times.dtype.kind != "M" or times[rows[-1]] - times[rows[0]] < 2 * _WEEK:
        return gone
    recent = times > times[rows[-1]] - _WEEK
    before = cell_sums(labels, np.flatnonzero(~recent), lambda some: some > 0)
    lately = cell_sums(labels, np.flatnonzero(recent), lambda some: some > 0)
    # The other cells say how much of their earlier congestion a week like the last one brings.
    expected = before * (lately.sum() - lately) / np.maximum(before.sum() - before, 1)
    return np.asarray(gone | ((lately == 0) & (expected >= _CURED_EVENTS)))


def hourly_means(loads: Slabs, times: NDArray[Any]) -> Floats:
    """(24, N) each cell's mean load by hour of the day, NaN where unseen; (0, N) with no hours."""
    hours = differing_hours(times)
    seen = range(HOURS_PER_DAY if np.ptp(hours) else 0)
    recent = recent_rows(times)
    means = [_known_mean(loads, recent[hours[recent] == hour]) for hour in seen]
    return np.array(means, np.float32).reshape(-1, loads.shape[1])


def _known_counts(loads: Slabs) -> Ints:
    """(T,) how many cells have a known load in each snapshot."""
    return loads.stacked(lambda slab: np.count_nonzero(~np.isnan(slab), axis=1))


def _known_mean(loads: Slabs, rows: Ints) -> Floats:
    """(N,) each cell's mean known load over some rows; NaN if it has none."""
    sums, counts = cell_sums(loads, rows, lambda some: np.stack([np.nan_to_num(some), ~np.isnan(some)]))
    return np.asarray(sums / np.where(counts, counts, np.nan))


def cell_sums(values: Slabs, rows: Ints, terms: Callable[[Any], Any]) -> Floats:
    """(..., N) the sum over some rows of `terms`, which maps (rows, N) values to (..., rows, N)."""
    chosen = np.isin(np.arange(len(values)), rows)
    return values.partitions.total(
        lambda slab, run: np.asarray(terms(slab[chosen[run]]).sum(axis=-2, dtype=float)), values.rows
    )
