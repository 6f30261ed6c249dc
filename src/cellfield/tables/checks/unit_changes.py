"""Finding a quantity whose unit differs between cells, or between times.

Real cells differ a hundredfold, and so do a cell's hours. So a step counts as a unit only if it is of a
unit's size, keeps the usual scatter, and does not come with a like step in the load.
"""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.errors import option
from cellfield.core.times import HOUR_S, has_dates, median_step
from cellfield.core.wording import counted, examples
from cellfield.tables.checks.quantities import Quantity, time_label

# In decades: the least shift that may be a unit; a percentage's; the least of kilo, mega and the like;
# how far a group's median may be from its unit's; and how far a column may move and still count as usual.
SHIFTED, PERCENT, KILO, NEAR, USUAL = 1.3, 2.0, 2.5, 0.3, 0.5
# A wide change reaches this share of the cells, and more of them than two sites have.
WIDE_SHARE, WIDE_CELLS = 0.25, 7
# Kilo and mega, alone and with bits for bytes, and seconds for hours.
_UNIT_STEPS = np.log10([1e3, 3600, 8e3, 1e6, 8e6, 1e9])
# A fault may be as large as bits for bytes, but differs between cells. In decades: the least shift that may
# be such a unit, how far the cells may be from its factor, and how far other columns may move.
SMALL_SHIFT, _EXACT, STILL = 0.5, 0.07, 0.15
SMALL_FACTORS = {"traffic": (8, 10, 100), "other": (8, 10)}
# A quantity that is usually below this is a level in dBm, which equipment may keep in tenths.
_DBM, _TENTHS = -20, 1.0
_FULL, _FAR_AHEAD = 1.05, 2.3
# Two groups of cells lie this many decades apart, but for a few strays.
_GAP, _STRAYS = 0.7, 0.05
# A night or an outage can pass for a unit, unless the step lasts this long.
_DAY_HOURS, _FEWEST_SNAPSHOTS, _FEWEST_VALUES = 20, 6, 12
_SAMPLE_VALUES, _MOST_ROWS, _MOST_CELLS = 400_000, 96, 128
TWO_UNITS = "That looks like two units, such as kbit/s and Mbit/s, or 0.8 and 80%."
_ADVICE = (
    "Convert one, as in `case when cell like 'B%' then x / 1000 else x end` or `case when time < "
    f"'2026-04-13' then x * 100 else x end`, or leave those rows out with {option('where')}."
)


class UnitSearch:
    """Looks for two units in some quantities of the same `cells` and `times`, each with the others' help."""

    def __init__(
        self, quantities: Sequence[Quantity], load: Quantity | None, cells: Sequence[str], times: NDArray[Any]
    ) -> None:
        self._quantities, self._load, self._cells, self._times = quantities, load, cells, times
        self._samples: dict[Quantity, _Sample] = {}
        self._rows = _some_of(len(times), int(np.clip(_SAMPLE_VALUES // len(cells), 12, _MOST_ROWS)))

    def finding(self, quantity: Quantity) -> str | None:
        """A message that names the times or the cells in which a quantity has another unit, if any do."""
        found = self._between_times(quantity) or self._between_cells(quantity) or self._small_step(quantity)
        return found and f"{found} {TWO_UNITS} {_ADVICE}"

    def _sample(self, quantity: Quantity) -> "_Sample":
        if quantity not in self._samples:
            self._samples[quantity] = _Sample(quantity.values.take(self._rows))
        return self._samples[quantity]

    def _witnesses(self, quantity: Quantity, is_wide: bool) -> list[Quantity]:
        """What would move too, were a step real. A vendor may have other units in several columns."""
        others = [self._load] if is_wide else self._quantities
        return [
            each
            for each in others
            if each and each.nature != "failure" and not each.headers & quantity.headers
        ]

    def _between_cells(self, quantity: Quantity) -> str | None:
        own = self._sample(quantity)
        for low, high in self._groups_of_cells(quantity):
            n_fewer, n_cells = min(low.sum(), high.sum()), np.count_nonzero(~np.isnan(own.levels))
            is_wide = n_fewer >= max(WIDE_SHARE * n_cells, 2)
            # A few cells may be nearly idle, and a few values do not show a cell's level.
            is_doubtful = len(self._rows) < _FEWEST_SNAPSHOTS or (
                quantity.nature == "traffic" and low.sum() < min(3, high.sum())
            )
            if not n_fewer or (is_doubtful and not is_wide) or not own.is_alike(low, high):
                continue
            size = own.step(low, high)
            if not _is_unit(quantity, size, own.values[:, low], own.values[:, high], USUAL, is_wide):
                continue
            witnesses = self._witnesses(quantity, is_wide or quantity.nature != "traffic")
            is_explained = any(self._sample(each).step(low, high) > size / 2 for each in witnesses)
            if (is_wide and size >= KILO and quantity.nature == "traffic") or (
                not is_explained and (witnesses or is_wide or size >= KILO or high.sum() == n_fewer)
            ):
                odd, rest = (low, high) if low.sum() < high.sum() else (high, low)
                found = [
                    f"{_usual(own.values[:, at])} in {self._named(at.nonzero()[0])}" for at in (odd, rest)
                ]
                return f"{quantity.name} is usually {found[0]}, but {found[1]}."
        return None

    def _groups_of_cells(self, quantity: Quantity) -> Iterator[tuple[Bools, Bools]]:
        """The lower and the higher cells on both sides of each gap; for a share, also on both sides of 1."""
        own = self._sample(quantity)
        levels = np.sort(own.levels[~np.isnan(own.levels)])
        if len(levels) < 2:
            return
        starts = np.arange(levels[0], levels[-1] - _GAP, 0.1)
        n_below, n_not_above = np.searchsorted(levels, [starts, starts + _GAP], side="right")
        n_fewer = np.minimum(n_below, len(levels) - n_not_above)
        gaps = starts[n_not_above - n_below <= _STRAYS * n_fewer] + _GAP / 2
        for cut in gaps[np.unique(np.searchsorted(levels, gaps), return_index=True)[1]]:
            yield own.levels < cut, own.levels >= cut
        if quantity.nature == "share":
            full = _FULL * quantity.factor
            is_fraction = np.fmax.reduce(own.values) <= full
            low, high = is_fraction & ~np.isnan(own.levels), own.levels > np.log10(full)
            for load in self._witnesses(quantity, is_wide=True) if high.any() else ():
                loads = self._sample(load).levels
                low &= loads > _medians(loads[high]) - 1  # Nearly idle cells stay below 1% too.
            yield low, high

    def _between_times(self, quantity: Quantity) -> str | None:
        sample = self._sample(quantity)
        factor = 10 ** (_GAP if sample.is_dbm else SHIFTED)
        usual = (10**sample.levels).astype(np.float32)
        n_far = quantity.values.partitions.total(
            partial(_count_far, usual / factor, usual * factor, sample.is_dbm)
        )
        if n_far.sum() < _FEWEST_VALUES:
            return None
        # Random cells show a wide change, and those with the most odd values a narrow one.
        n_each = int(np.clip(_SAMPLE_VALUES // 2 // len(self._times), 8, _MOST_CELLS))
        random = _some_of(len(self._cells), n_each)
        cells = np.union1d(random, np.argsort(-n_far, kind="stable")[:n_each])
        series = {
            each: _Series(each, cells, self._snapshots_in_day)
            for each in (quantity, *self._witnesses(quantity, is_wide=False))
        }
        own, is_random = series[quantity], np.isin(cells, random)
        for sign in (1, -1):
            odd = self._wide_change(quantity, series, sign, is_random)
            is_wide = odd.any()
            if is_wide or (odd := self._narrow_change(quantity, series, sign)).any():
                changed, when = odd.sum(axis=0) > 0, odd.sum(axis=1) > 0
                is_all = changed[is_random].mean() > 0.9
                some = f"cells such as {examples(self._cells[n] for n in cells[changed])}"
                where = self._named(cells[changed]) if len(cells) == len(self._cells) else some
                rest = own.sample.values[:, changed][np.abs(own.shifts[:, changed]) < SHIFTED]
                found = f"{_usual(own.sample.values[odd])} {self._span(when)}"
                return (
                    f"{quantity.name} is usually {found}"
                    f"{'' if is_all else f' in {where}'}, but {_usual(rest)} at other times."
                )
        return None

    def _small_step(self, quantity: Quantity) -> str | None:
        """A day or more in which many cells have moved by one round factor, in this quantity alone."""
        sample, witnesses = self._sample(quantity), self._witnesses(quantity, quantity is not self._load)
        if quantity.nature not in SMALL_FACTORS or sample.is_dbm or not witnesses:
            return None
        n_far = np.count_nonzero(np.abs(sample.logs - sample.levels) > SMALL_SHIFT, axis=1)
        if n_far.max() < max(WIDE_SHARE * len(self._cells), WIDE_CELLS):
            return None
        cells = _some_of(len(self._cells), _MOST_CELLS // 2)
        own, *others = (_Series(each, cells, self._snapshots_in_day) for each in (quantity, *witnesses))
        fewest = max(WIDE_SHARE * len(cells), WIDE_CELLS)
        for sign in (1, -1):
            odd = own.lasting(sign * (own.sample.logs - own.sample.levels) > SMALL_SHIFT)
            days = own.around(odd.sum(axis=1) >= fewest / 2)
            if min(days.sum(), (~days).sum()) < self._snapshots_in_day:
                continue
            steps = own.steps(days)
            changed = sign * steps > SMALL_SHIFT
            if changed.sum() < fewest or not is_round_step(steps[changed], SMALL_FACTORS[quantity.nature]):
                continue
            if all(abs(_medians(each.steps(days)[changed])) < STILL for each in others):
                values = own.sample.values[:, changed]
                return (
                    f"{quantity.name} is usually {_usual(values[days])} {self._span(days)} in cells such as "
                    f"{examples(self._cells[n] for n in cells[changed])}, but {_usual(values[~days])} at "
                    "other times."
                )
        return None

    def _wide_change(
        self, quantity: Quantity, series: dict[Quantity, "_Series"], sign: int, is_random: Bools
    ) -> Bools:
        """(T, cells) the values that are in another unit in many cells at once."""
        own, loads = series[quantity], [series[each] for each in self._witnesses(quantity, is_wide=True)]
        odd = own.shifted(sign)
        for load in loads:
            odd &= ~(sign * load.shifts > sign * own.shifts / 2)
        is_known, is_odd = ~np.isnan(own.sample.logs[:, is_random]), odd[:, is_random]
        fewest = min(WIDE_CELLS, 0.6 * is_random.sum())
        if quantity.nature == "failure":
            odd = own.pooled(odd, is_random, fewest)
        else:
            odd &= (is_odd.sum(axis=1) >= np.maximum(WIDE_SHARE * is_known.sum(axis=1), fewest))[:, None]
            if (sign < 0 and not loads) or len(is_random) < 3:
                odd = own.lasting(odd)
        is_unit = own.is_unit(odd, sign, is_wide=True) and not any(load.has_moved(odd) for load in loads)
        return odd & is_unit

    def _narrow_change(self, quantity: Quantity, series: dict[Quantity, "_Series"], sign: int) -> Bools:
        """(T, cells) the values that are in another unit for a day or more, while nothing else has moved."""
        own, others = series[quantity], [each for other, each in series.items() if other is not quantity]
        odd = own.lasting(own.shifted(sign))
        if quantity.nature == "traffic" and sign < 0:
            return odd & False  # Cells do fall asleep.
        for cell in np.flatnonzero(odd.any(axis=0)).tolist():
            rows = odd[:, cell]
            is_unit = own.is_unit(rows, sign, False, cell)
            odd[:, cell] &= is_unit and not any(each.has_moved(rows, cell) for each in others)
        return odd

    @cached_property
    def _snapshots_in_day(self) -> int:
        step_h = median_step(self._times) / HOUR_S if has_dates(self._times) and len(self._times) > 1 else 1
        return max(int(_DAY_HOURS / step_h), _FEWEST_SNAPSHOTS)

    def _named(self, cells: Ints) -> str:
        return f"{counted(len(cells), 'cell')} ({examples((self._cells[n] for n in cells), 8)})"

    def _span(self, is_odd: Bools) -> str:
        rows = np.flatnonzero(is_odd)
        first, last = (time_label(self._times[row]) for row in rows[[0, -1]])
        if len(rows) > (rows[-1] - rows[0]) / 2:
            return f"at {first}" if first == last else f"from {first} to {last}"
        return f"at {len(rows):,} times from {first} to {last}"


class _Sample:
    """(rows, cells) values, their logarithms, and each cell's median logarithm; NaN unless positive."""

    def __init__(self, values: Floats) -> None:
        self.values = values
        self.is_dbm = bool(2 * np.count_nonzero(values < _DBM) > np.count_nonzero(np.abs(values) > 0))
        sizes = -values if self.is_dbm else values
        self.logs = np.log10(np.where((sizes > 0) & np.isfinite(sizes), sizes, np.nan))
        self.levels = _medians(self.logs)

    def step(self, low: Bools, high: Bools) -> float:
        """How many decades some cells are above others. Cells that are always zero are far below."""
        levels = np.where(np.isnan(self.levels) & (self.values == 0).any(axis=0), -30, self.levels)
        return float(_medians(levels[high]) - _medians(levels[low]))

    def is_alike(self, low: Bools, high: Bools) -> bool:
        """Whether the lower cells are as steady as the higher. Nearly idle ones are erratic or zero."""
        scatter, is_zero = _medians(np.abs(self.logs - self.levels)), self.values == 0
        is_steady = _medians(scatter[low]) <= 2 * _medians(scatter[high]) + 0.1
        return bool(is_steady and is_zero[:, low].mean() <= is_zero[:, high].mean() + 0.15)


class _Series:
    """A quantity at all times in some cells. It is fetched on first use."""

    def __init__(self, quantity: Quantity, cells: Ints, day: int) -> None:
        self._quantity, self._cells, self._day = quantity, cells, day

    @cached_property
    def sample(self) -> _Sample:
        return _Sample(self._quantity.values.stacked(partial(np.take, indices=self._cells, axis=1)))

    @cached_property
    def shifts(self) -> Floats:
        """(T, cells) how many decades each value is above its cell's level. Zero is far below."""
        shifts = self.sample.logs - self.sample.levels
        # If half of the times have each unit, the median lies at the edge of one half.
        shifts -= _medians(np.where(np.abs(shifts) < _GAP + NEAR * (not self.sample.is_dbm), shifts, np.nan))
        return np.where((self.sample.values == 0) & ~np.isnan(self.sample.levels), -np.inf, shifts)

    def shifted(self, sign: int) -> Bools:
        return np.asarray(
            (sign * self.shifts > (_GAP if self.sample.is_dbm else SHIFTED)) & np.isfinite(self.shifts)
        )

    def lasting(self, odd: Bools) -> Bools:
        """Those of the (T, cells) values that lie in a day of which most are odd."""
        if len(odd) <= self._day or not odd.any():
            return odd & False
        return odd & self._within(self._daily(odd) >= 0.75 * self._day)

    def around(self, times: Bools) -> Bools:
        """Some times, and the gaps of less than a day between them."""
        before, after = (np.convolve(each, np.ones(self._day))[: len(times)] for each in (times, times[::-1]))
        return np.asarray(before * after[::-1] > 0)

    def steps(self, times: Bools) -> Floats:
        """(cells,) how many decades each cell is higher at some times than at the others."""
        return _medians(self.sample.logs[times]) - _medians(self.sample.logs[~times])

    def pooled(self, odd: Bools, is_random: Bools, fewest: float) -> Bools:
        """The same for many cells together. A failure rate is often zero, which is the same in any unit."""
        if len(odd) <= self._day or not odd.any():
            return odd & False
        n_odd, n_told = self._daily(odd), self._daily(~np.isnan(self.sample.logs))
        is_mostly = (n_odd > 0) & (n_odd >= 0.75 * n_told)
        n_cells, n_all = (flags[:, is_random].sum(axis=1) for flags in (is_mostly, n_told > 0))
        return odd & self._within(is_mostly & (n_cells >= np.maximum(WIDE_SHARE * n_all, fewest))[:, None])

    def _daily(self, flags: Bools) -> Ints:
        """(T - day + 1, cells) how many flags are set in the day from each time on."""
        totals = np.cumsum(np.pad(flags, ((1, 0), (0, 0))), axis=0, dtype=np.int32)
        return totals[self._day :] - totals[: -self._day]

    def _within(self, days: Bools) -> Bools:
        """(T, cells) the times that lie in any of some days, which are given as by `_daily`."""
        return self._daily(np.pad(days, ((self._day - 1, self._day - 1), (0, 0)))) > 0

    def has_moved(self, odd: Bools, cell: int | slice = slice(None)) -> bool:
        return bool(abs(_medians(self.shifts[:, cell][odd])) > USUAL)

    def is_unit(self, odd: Bools, sign: int, is_wide: bool, cell: int | slice = slice(None)) -> bool:
        """Whether some values are a unit's step from the usual ones, and are scattered as those are."""
        values, shifts = self.sample.values[:, cell], self.shifts[:, cell]
        is_usual = (np.abs(shifts) < SHIFTED) & ~odd & odd.any(axis=0)
        if odd.sum() < _FEWEST_VALUES or is_usual.sum() < _FEWEST_VALUES:
            return False
        step, scatter = float(_medians(shifts[odd])), _medians(np.abs(shifts[is_usual]))
        # A fault tends to give one value, or any. Only a share that is always whole has one by nature.
        is_varied = len(np.unique(values[odd])) >= 5 or scatter < 0.01
        if not is_varied or _medians(np.abs(shifts[odd] - step)) > 2 * scatter + 0.05:
            return False
        if is_wide and step > PERCENT - NEAR and self._quantity.nature != "failure":
            return True  # No fault lifts a whole network so far.
        low, high = (values[is_usual], values[odd])[::sign]
        return _is_unit(self._quantity, abs(step), low, high, NEAR, is_wide)


def is_round_step(steps: Floats, factors: Sequence[int], noise: float = 0) -> bool:
    """Whether cells have all moved by one of some factors. Each of their `steps` has `noise`, in decades."""
    step = np.median(steps)
    is_round = np.abs(abs(step) - np.log10(factors)).min() <= _EXACT + noise / 2
    return bool(is_round and np.median(np.abs(steps - step)) <= _EXACT + noise)


def _is_unit(quantity: Quantity, size: float, low: Floats, high: Floats, slack: float, is_wide: bool) -> bool:
    """Whether a step of `size` decades, from the `low` values to the `high`, is near a unit's."""
    if _medians(low.ravel()) < _DBM:
        return abs(size - _TENTHS) < 0.1
    if quantity.nature == "failure" and not is_wide:
        return False
    if size >= KILO and (is_wide or np.abs(size - _UNIT_STEPS).min() <= slack):
        return True
    # Slow cells in kbit/s are less than a thousand times the others, but no few cells are so much faster.
    if quantity.nature == "other" and size >= _FAR_AHEAD and high.size < low.size:
        return True
    may_be_share = quantity.nature in ("share", "failure") and len(quantity.headers) == 1
    if not may_be_share or abs(size - PERCENT) > slack:
        return False
    low, high = (each[each > 0] / quantity.factor for each in (low, high))
    is_count = quantity.nature == "failure" and (low == 1).all()
    is_above_one = quantity.nature == "failure" or np.median(high) > _FULL
    return bool(is_above_one and not is_count and np.mean(low > _FULL) + np.mean(high > 100 * _FULL) < 0.02)


def _count_far(lowest: Floats, highest: Floats, is_dbm: bool, slab: Floats) -> Ints:
    """(N,) how many of each cell's positive values lie outside its range."""
    sizes = -slab if is_dbm else slab
    is_far = (sizes > highest) | ((sizes < lowest) & (sizes > 0))
    return is_far.sum(axis=0, dtype=np.int32) if is_far.any() else np.zeros(slab.shape[1], np.int32)


def _medians(values: Floats) -> Floats:
    """The lower median of the known values along the first axis, which is one of them; NaN if none is."""
    if not len(values):
        return np.full(values.shape[1:], np.nan)
    middle = (np.sum(~np.isnan(values), axis=0, keepdims=True) - 1).clip(0) // 2
    return np.asarray(np.take_along_axis(np.sort(values, axis=0), middle, axis=0)[0])


def rounded(value: float, digits: int = 3) -> str:
    """To so many significant digits, and written out: 29,600."""
    return f"{Decimal(f'{value:.{digits}g}'):,f}"


def _usual(values: Floats) -> str:
    return rounded(float(_medians(values[values != 0])))


def _some_of(n_items: int, most: int) -> Ints:
    """A fixed random choice, in order."""
    return np.sort(np.random.default_rng(0).choice(n_items, min(most, n_items), replace=False))
