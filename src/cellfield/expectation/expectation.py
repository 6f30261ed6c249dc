"""Each KPI's level and spread in a cell and snapshot, given the load, the neighbours' load and the hour.

On its `KpiScale`, a KPI is a cell's own regression, plus a shift that the whole network shares at that time,
plus noise whose spread follows the load. The load itself is expected from the hour of the week.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.compiling import kernel
from cellfield.core.kpi_roles import weight_name
from cellfield.core.simd import WIDTH, convert, load, store, where
from cellfield.expectation.habits import LEAST_AVAILABILITY, Habits, by_day, traffic_of
from cellfield.expectation.noise import Noise
from cellfield.expectation.regressors import LoadTerms, load_terms, spread_terms, time_terms
from cellfield.expectation.ridge import N_FOLDS, combine
from cellfield.expectation.saturation import FULLNESS_FROM_PRB, fullness
from cellfield.expectation.scales import LOAD, KpiScale

# A cell is idle below this multiple of the load's offset, which is 2% of a typical load.
_IDLE = 0.2
# Beyond the loads seen, the spread grows by this many times itself for each unit of log load.
_EXTRAPOLATION = 5.0
# The network's shift is the median over so many cells: at least, and at most.
_FEWEST_FOR_SHIFT, _MOST_FOR_SHIFT = 10, 2000
# A KPI's shift past this many of its standard deviations is a fault of the whole network, and is left in.
_USUAL_SHIFT = 3.0
# At this PRB use a cell has a user or two, and its KPIs tell where they stand, and not how the cell is.
_NEARLY_IDLE_PRB, _SET_BY_USERS = 0.025, ("prb", "throughput", "cqi", "distance")
# The least spreads of the log load and of the mean CQI in an empty cell. Both fall as its load grows.
_LOAD_OF_FEW, _CQI_OF_FEW = 0.7, 1.0
# From this PRB use on, its spread grows by up to so much.
_BUSY_PRB, _PRB_OF_BUSY = 0.5, 0.13
# The loads of all cells scatter more on odd days. A scatter up to this multiple of the usual is chance.
_USUAL_SCATTER = 1.15
_PLAIN_FIELDS = ("profiles", "shift_sd", "days_seen", "fold_ticks", "steepness")


class Readings(NamedTuple):
    """What T snapshots hold of n cells. Arrays are (T, n)."""

    ticks: Floats  # (T,)
    week_hours: Ints  # (T,)
    loads: Floats | None
    around: Floats | None  # the mean load of the neighbours
    kpis: Mapping[str, Floats]
    usually_off: Bools
    excused: Bools  # neither judged nor learnt from
    on_holiday: Bools
    least_availability: float = LEAST_AVAILABILITY

    @property
    def is_down(self) -> Bools:
        """Where a cell is out of service for all or part of the period."""
        availability = self.kpis.get("availability")
        return (
            np.zeros_like(self.usually_off)
            if availability is None
            else availability < self.least_availability
        )

    def scaled(self, scales: tuple[KpiScale, ...]) -> Floats:
        """(K, T, n) each KPI on its scale. It is NaN where it says nothing: in a cell that is idle or off."""
        is_down, is_idle = self.is_down, np.zeros_like(self.usually_off)
        if (load_scale := _load_scale(scales)) and self.loads is not None:
            is_idle = ~(self.loads > _IDLE * load_scale.offset)
        elif (traffic := traffic_of(None, self.kpis)) is not None:
            is_idle = traffic == 0
        result = np.empty((len(scales), *is_down.shape), np.float32)
        for scaled, scale in zip(result, scales, strict=True):
            values = self.loads if scale.name == LOAD else self.kpis.get(scale.name)
            scaled[:] = np.nan if values is None else scale.forward(values)
            # Where being off is a habit, a small load only shows that the cell was off for part of the hour.
            scaled[is_down | self.excused | (self.usually_off if scale.name == LOAD else is_idle)] = np.nan
        return result

    def log_loads(self, scales: tuple[KpiScale, ...]) -> Floats | None:
        """(2, T, n) the cells' own and their neighbours', on the load's scale."""
        load_scale = _load_scale(scales)
        return load_scale and load_scale.forward(np.stack([self.loads, self.around]))  # type: ignore[list-item]

    def least_spread(self, scale: KpiScale) -> Floats | float:
        return scale.sampling_spread(self.kpis.get(weight_name(scale.name)), self.loads)


class Expected(NamedTuple):
    """K KPIs on their scales. The first three are (K, T, N)."""

    values: Floats
    levels: Floats
    spreads: Floats
    shifts: Floats  # (K, T) the median of values less the cells' own levels; `levels` has its usual part


class CellFits(NamedTuple):
    """What is fitted to each cell by itself. The last axis runs over the cells."""

    ranges: Floats  # as `load_ranges` gives them
    level: Floats  # (K, 1 + folds, terms, n)
    hourly: (
        Floats  # (K, 1 + folds, 24, n) effects of the hour, for the first KPIs: those with no load to go by
    )
    spread: Floats  # (K, 1, terms, n)


@dataclass(frozen=True, eq=False)
class Expectation:
    """What is usual for K KPIs in N cells. If there is a load, it is the first of them.

    Attributes:
        profiles: (K, 168) the network's typical week, about its mean.
        shift_sd: (K,) how much the network's shift varies.
        days_seen: (2,) whether the history has weekdays, and weekends.
        fold_ticks: the length of the stretches of time that are dealt out to the folds.
        steepness: of throughput's collapse in a full cell, as `fit_steepness` gives it.
    """

    scales: tuple[KpiScale, ...]
    habits: Habits
    cells: CellFits
    noise: Noise
    profiles: Floats
    shift_sd: Floats
    days_seen: Bools
    fold_ticks: float
    steepness: float = 0.0

    @property
    def names(self) -> list[str]:
        return [scale.name for scale in self.scales]

    def of(self, cells: Ints) -> "Expectation":
        """Of some cells alone, which must be enough to tell the network's shift."""
        by_cell = {name: each for name, each in vars(self.habits).items() if np.shape(each)[-1:] > (1,)}
        habits = replace(self.habits, **{name: each[..., cells] for name, each in by_cell.items()})
        return replace(
            self, habits=habits, cells=CellFits(*(each.take(cells, axis=-1) for each in self.cells))
        )

    def expect(self, readings: Readings) -> Expected:
        """While this still has its folds, each snapshot is expected by a fit that did not see it."""
        cells, hours, values = self.cells, readings.week_hours, readings.scaled(self.scales)
        folds = folds_of(readings.ticks, self.fold_ticks) * (cells.level.shape[1] > 1)
        log_loads = readings.log_loads(self.scales)
        by_load = None if log_loads is None else load_terms(log_loads, cells.ranges, hours)
        levels, spreads, shifts = np.empty_like(values), np.empty_like(values), np.empty(values.shape[:2])
        for kpi, scale in enumerate(self.scales):
            moved: Floats | float = 0
            if by_load is None or scale.name == LOAD:
                at = partial(self._level_by_time, kpi, folds=folds)
                level = by_day(at, hours, readings.on_holiday)
                if scale.name == LOAD and self.days_seen.all():
                    other = at(hours % 24 + 120 * (hours < 120))
                    if readings.on_holiday.any():
                        other = np.where(readings.on_holiday, at(hours % 24), other)
                    change = other - level
                    moved = change * _holiday_shares(values[kpi] - level, change)
                    level += moved
            else:
                level = combine(by_load.level, cells.level[kpi], folds)
            shifts[kpi] = median_shifts(values[kpi] - level)
            levels[kpi] = (level + usual_shifts(scale, shifts[kpi], self.shift_sd[kpi])).clip(*scale.bounds)
            terms, widening = spread_regressors(scale, levels[kpi], by_load, cells.ranges)
            spread: Floats = np.exp(combine(terms, cells.spread[kpi], 0 * folds)) * widening
            if kpi < len(cells.hourly):
                is_weekend = (hours >= 120)[:, None] | readings.on_holiday
                spread *= np.where(is_weekend, *np.float32(2) - self.days_seen[::-1])
            if scale.name == LOAD:
                spread = _root_sum_square(spread, moved)
                scatter = median_shifts(np.abs(values[kpi] - levels[kpi]) / spread) / (
                    0.67 * self.noise.scale[kpi]
                )
                spread *= np.maximum(scatter / _USUAL_SCATTER, 1)[:, None]
            spreads[kpi] = np.maximum(spread, readings.least_spread(scale))
        self._widen_at_extremes(readings, levels, spreads)
        return Expected(values, levels, spreads, shifts)

    def _widen_at_extremes(self, readings: Readings, levels: Floats, spreads: Floats) -> None:
        """A history shows too little of a cell that is nearly idle or nearly full to be trusted there."""
        names = self.names
        if LOAD in names and readings.loads is not None:
            offset = np.float32(self.scales[0].offset)
            np.fmax(spreads[0], _LOAD_OF_FEW * offset * np.exp(-levels[0]), out=spreads[0])
            if "cqi" in names:
                cqi = spreads[names.index("cqi")]
                np.fmax(cqi, _CQI_OF_FEW * np.sqrt(offset / (readings.loads + offset)), out=cqi)
        if "prb" not in names or (prb := readings.kpis.get("prb")) is None:
            return
        at = names.index("prb")
        usual = self.scales[at].inverse(levels[at])
        # Interference takes PRBs, whose use interferes in turn. So busy cells fill abruptly.
        spreads[at] = _root_sum_square(spreads[at], _PRB_OF_BUSY * ((usual - _BUSY_PRB) / 0.25).clip(0, 1))
        if "throughput" in names:
            # Users share what is left of the PRBs, so throughput falls steeply as they fill.
            left, usually_left = (1 - 0.9 * each.clip(0, 1) for each in (prb, usual))
            doubt = np.nan_to_num(np.log(usually_left / left).clip(0) + 0.15 * (prb > 0.9)).astype(np.float32)
            is_busy = prb > FULLNESS_FROM_PRB
            doubt[is_busy] = np.maximum(doubt[is_busy], self.steepness * fullness(prb[is_busy]))
            spreads[names.index("throughput")] = _root_sum_square(spreads[names.index("throughput")], doubt)
        factor = np.fmax(_root_sum_square(1, (_NEARLY_IDLE_PRB / prb.clip(0.005)) ** 2), 1)
        for name in set(names).intersection(_SET_BY_USERS):
            spreads[names.index(name)] *= factor

    def _level_by_time(self, kpi: int, week_hours: Ints, folds: Ints) -> Floats:
        terms = time_terms(self.profiles[kpi], week_hours)
        return np.asarray(
            combine(terms, self.cells.level[kpi], folds) + self.cells.hourly[kpi][folds, week_hours % 24]
        )

    def bands(self, readings: Readings, cells: Ints) -> dict[str, Floats]:
        """By KPI, (3, T, cells): the value, and the low and high end of the band that holds about 95%."""
        expected, bands = self.expect(readings), {}
        for kpi, scale in enumerate(self.scales):
            level, is_unknown = expected.levels[kpi][:, cells], np.isnan(expected.values[kpi][:, cells])
            reach = np.where(
                is_unknown, np.nan, 2.1 * self.noise.scale[kpi] * expected.spreads[kpi][:, cells]
            )
            below, above = scale.inverse(level - reach), scale.inverse(level + reach)
            ends = np.minimum(below, above), np.maximum(below, above)
            values = readings.loads if scale.name == LOAD else readings.kpis.get(scale.name)
            bands[scale.name] = np.stack([np.nan * level if values is None else values[:, cells], *ends])
        if (availability := readings.kpis.get("availability")) is not None:
            by_habit = self.habits.usually_down(readings.week_hours, readings.on_holiday)[:, cells]
            low = np.where(by_habit, 0, self.habits.least_availability)
            bands["availability"] = np.stack([availability[:, cells], low, np.ones_like(low)])
        return {name: band.astype(np.float32) for name, band in bands.items()}

    def without_folds(self) -> "Expectation":
        """The fit to the whole history alone."""
        level, hourly = (np.ascontiguousarray(each[:, :1]) for each in (self.cells.level, self.cells.hourly))
        return replace(self, cells=self.cells._replace(level=level, hourly=hourly))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Named arrays for a model file."""
        values = {
            "names": self.names,
            "scales": [scale[1:] for scale in self.scales],
        }
        values |= {name: getattr(self, name) for name in _PLAIN_FIELDS}
        values |= self.cells._asdict() | vars(self.noise) | vars(self.habits)
        return {name: np.asarray(value) for name, value in values.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> "Expectation":
        scales = zip(arrays["names"].tolist(), arrays["scales"].tolist(), strict=True)
        return cls(
            tuple(KpiScale(name, *numbers) for name, numbers in scales),
            Habits(*(arrays[each.name][()] for each in fields(Habits))),
            CellFits(*(arrays[name] for name in CellFits._fields)),
            Noise(*(arrays[each.name] for each in fields(Noise))),
            **{name: arrays[name][()] for name in _PLAIN_FIELDS if name in arrays},
        )


def neighbours_load(neighbours: sparse.csr_array, loads: Floats) -> Floats:
    """(T, n) the mean of the neighbours' known loads, or NaN. `neighbours` is n rows of `Network.matrix`."""
    means = np.empty((len(loads), neighbours.shape[0]), np.float32)
    by_cell = np.empty((loads.shape[1], WIDTH), np.float32)
    for start in range(0, len(loads), WIDTH):
        rows = slice(start, start + WIDTH)
        by_cell[:, : len(means[rows])] = loads[rows].T
        _fill_means(neighbours.indptr, neighbours.indices, by_cell, means[rows])
    return means


@kernel
def _fill_means(starts: Ints, neighbours: Ints, loads: Floats, means: Floats) -> None:
    mean = np.empty(WIDTH, np.float32)
    for cell in range(len(starts) - 1):
        summed = count = convert(0, np.float32)
        for entry in range(starts[cell], starts[cell + 1]):
            own = load(loads, (neighbours[entry], 0))
            summed, count = summed + where(own == own, own, 0), where(own == own, count + 1, count)
        store(mean, (0,), summed / count)
        for row in range(len(means)):
            means[row, cell] = mean[row]


def folds_of(ticks: Floats, fold_ticks: float) -> Ints:
    return (ticks // fold_ticks).astype(np.int64) % N_FOLDS + 1


def median_shifts(residuals: Floats) -> Floats:
    """(T,) the median over cells of (T, n) residuals, or 0 where too few are known."""
    ordered = np.sort(residuals[:, :: residuals.shape[1] // _MOST_FOR_SHIFT + 1], axis=1)
    counts = np.count_nonzero(~np.isnan(ordered), axis=1)
    return np.where(counts >= _FEWEST_FOR_SHIFT, ordered[np.arange(len(counts)), counts // 2], 0)


def _holiday_shares(residuals: Floats, change: Floats) -> Floats:
    """(T, 1) how far the loads have made the `change` to the other kind of day, as they do on a holiday.

    It is the weighted median of the cells' own ratios, which a local fault cannot move.
    """
    step = residuals.shape[1] // _MOST_FOR_SHIFT + 1
    residuals, change = (
        residuals[:, ::step],
        np.where(np.isnan(residuals[:, ::step]), np.nan, change[:, ::step]),
    )
    residuals, change = (each - median_shifts(each)[:, None] for each in (residuals, change))
    weights = np.nan_to_num(np.abs(change))
    ratios = np.nan_to_num(residuals / np.where(weights > 0, change, np.nan))
    is_clear = 2 * np.sum(weights * (ratios > 0.4), axis=1) > weights.sum(axis=1)
    shares = np.zeros((len(ratios), 1), np.float32)
    for row in np.flatnonzero(is_clear & (np.count_nonzero(weights, axis=1) >= _FEWEST_FOR_SHIFT)):
        shares[row] = np.quantile(ratios[row], 0.5, weights=weights[row], method="inverted_cdf")
    return shares.clip(max=1.5)


def usual_shifts(scale: KpiScale, shifts: Floats, sd: float) -> Floats:
    """(T, 1) the part of the network's shifts that is no fault. A busy day or a holiday is none."""
    limit = np.inf if scale.name == LOAD else _USUAL_SHIFT * sd
    return shifts.clip(-limit, limit).astype(np.float32)[:, None]


def spread_regressors(
    scale: KpiScale, level: Floats, by_load: LoadTerms | None, ranges: Floats
) -> tuple[Floats, Floats | float]:
    """The terms of a KPI's log spread, and the factor that widens it. The load's follows its own `level`."""
    if by_load is None:
        return spread_terms(np.zeros_like(level)), 1
    if scale.name == LOAD:
        return spread_terms(level.clip(ranges[0, 1], ranges[0, 2]) - ranges[0, 0]), 1
    return by_load.spread, 1 + np.float32(_EXTRAPOLATION) * by_load.excess


def _load_scale(scales: tuple[KpiScale, ...]) -> KpiScale | None:
    return scales[0] if scales and scales[0].name == LOAD else None


def _root_sum_square(first: Floats | float, second: Floats | float) -> Floats:
    """`np.hypot`, less its guard against overflow, which makes it several times slower."""
    return np.asarray(np.sqrt(first * first + second * second))
