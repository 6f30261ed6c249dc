"""Faults that have lasted for days when the history ends. Any fit would take them for usual.

Each cell's daily means, adjusted for its load, are split in two at the day that gives the largest two-sample
t statistic: the standard test for one change point. A change counts if it is clear, and large enough to harm.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cellfield.core.arrays import Floats, Ints
from cellfield.core.times import DAY_S, has_dates, median_step, ticks_of
from cellfield.expectation.expectation import Readings, median_shifts
from cellfield.expectation.habits import fit_habits, is_off_now
from cellfield.expectation.scales import LOAD, KpiScale
from cellfield.monitoring.periods import Period, covered
from cellfield.parallel.slabs import Slabs

# The least harmful change of a daily mean: in the shares of time bad and off, and on each KPI's scale.
_HARMFUL = {"bad": 0.15, "off": 0.3, LOAD: -0.7, "throughput": -0.2, "prb": 0.3, "cqi": -0.8}
_HARMFUL |= {"interference": 2.0, "drops": 0.04, "access": 0.05, "handover": 0.05}
_LEAST_T = 5.5
# A change that is older than this has become the usual state.
MOST_DAYS = 14
# The usual days must be so many. Where two days may be just the weekend, they must be a whole week.
_FEWEST_USUAL_DAYS, _WEEK = 4, 7
_SAMPLED_CELLS = 200


def lasting_faults(
    times: NDArray[Any], labels: Slabs, loads: Slabs | None, kpis: Mapping[str, Slabs], known: list[Period]
) -> list[Period]:
    """From (T,) ascending times and (T, N) arrays, less the periods that are `known` to be odd."""
    ticks, period = ticks_of(times), median_step(times)
    day = max(DAY_S, 3 * period) if has_dates(times) else 24 * period
    days_ago = ((ticks[-1] - ticks) // day).astype(int)
    if (n_days := min(days_ago[0] + 1, 2 * MOST_DAYS)) < _WEEK:
        return []
    arrays = {name: values for name, values in kpis.items() if name in (*_HARMFUL, "availability")}
    if loads is not None and not np.any(loads.extremes()[0] < 0):
        arrays = {LOAD: loads} | arrays
    step = labels.n_cells // _SAMPLED_CELLS + 1
    scales = tuple(
        KpiScale.fit(name, values.stacked(lambda slab: slab[:, ::step]), None)
        for name, values in arrays.items()
        if name in _HARMFUL
    )
    names = ["bad", "off", *(scale.name for scale in scales)]
    by_day = np.zeros((n_days, len(names), 3, labels.n_cells), np.float32)
    products = np.zeros((len(names), 2, labels.n_cells))
    least_availability = fit_habits(times, None, None).least_availability
    for sums, own_products in labels.partitions.each(
        partial(_daily_sums, scales, list(arrays), known, n_days, least_availability),
        *([values[rows] for rows in labels.rows] for values in (ticks, days_ago)),
        *(values.partitions for values in arrays.values()),
    ):
        products += own_products
        for number, own in sums.items():
            by_day[number] += own
    lengths = np.zeros(labels.n_cells, int)
    for number, name in enumerate(names):
        means = _daily_means(by_day[:, number], products[number], day / period / 4, name not in ("off", LOAD))
        if name == LOAD:  # A quiet week of the whole network is no fault.
            means -= median_shifts(
                means - np.nansum(means, axis=0) / np.maximum(np.isfinite(means).sum(axis=0), 1)
            )[:, None]
        np.maximum(lengths, _days_changed(means / _HARMFUL[name]), out=lengths)
    # The day before the change may hold the first hours of it.
    return [
        Period(ticks[-1] - (length + 1) * day + period, np.inf, np.flatnonzero(lengths == length))
        for length in np.unique(lengths[lengths > 0])
    ]


def _daily_sums(
    scales: tuple[KpiScale, ...],
    names: list[str],
    known: list[Period],
    n_days: int,
    least_availability: float,
    labels: Ints,
    ticks: Floats,
    days_ago: Ints,
    *arrays: Floats,
) -> tuple[dict[int, Floats], Floats]:
    """For each series y and the log load x: (S, 3, N) n, Σx and Σy by day, and (S, 2, N) Σxx and Σxy."""
    sums, products = {}, np.zeros((2 + len(scales), 2, labels.shape[1]))
    for number in np.unique(days_ago[days_ago < n_days]).tolist():
        rows = days_ago == number
        own = {
            name: values[rows].astype(np.float32, copy=False)
            for name, values in zip(names, arrays, strict=True)
        }
        is_odd, loads = covered(known, ticks[rows], labels.shape[1]), own.pop(LOAD, None)
        never = np.zeros_like(is_odd)
        marks = never, never, never, least_availability
        scaled = Readings(ticks[rows], days_ago[rows], loads, None, own, *marks).scaled(scales)
        x = np.zeros(is_odd.shape, np.float32) if loads is None else np.nan_to_num(scaled[0])
        bad = np.where(labels[rows] < 0, np.float32(np.nan), labels[rows] > 0)
        off = (never | is_off_now(loads, own.get("availability"), least_availability)).astype(np.float32)
        sums[number] = np.empty((len(products), 3, labels.shape[1]), np.float32)
        for series, y in enumerate((bad, off, *scaled)):
            used = ~(np.isnan(y) | is_odd)
            own_x, y = x * used, np.where(used, y, np.float32(0))
            sums[number][series] = [each.sum(axis=0) for each in (used, own_x, y)]
            products[series] += [np.einsum("tn,tn->n", own_x, each, dtype=float) for each in (own_x, y)]
    return sums, products


def _daily_means(sums: Floats, products: Floats, fewest: float, follows_load: bool) -> Floats:
    """(D, N) less what the load explains, by the slope within days. A day with few values is NaN."""
    counts, x, y = sums.swapaxes(0, 1).astype(float)
    mean_x, mean_y = (each / np.maximum(counts, 1) for each in (x, y))
    slope = (products[1] - (x * mean_y).sum(axis=0)) / (products[0] - (x * mean_x).sum(axis=0) + 1)
    return np.where(counts >= fewest, mean_y - follows_load * slope * mean_x, np.nan)


def _days_changed(means: Floats) -> Ints:
    """(N,) for how many final days (D, N) means, the latest first, have been higher by 1 or more; or 0."""
    lengths = np.zeros(means.shape[1], int)
    moved = np.flatnonzero(np.fmax.reduce(means[:MOST_DAYS]) - np.fmin.reduce(means) >= 1)
    known, values = ~np.isnan(means[:, moved]), np.nan_to_num(means[:, moved])
    late, late_sum = known.cumsum(axis=0), values.cumsum(axis=0)
    early, early_sum = late[-1] - late, late_sum[-1] - late_sum
    late_mean, early_mean = late_sum / np.maximum(late, 1), early_sum / np.maximum(early, 1)
    squares = (values**2).sum(axis=0) - late * late_mean**2 - early * early_mean**2
    # A few steady days must not make every change seem clear.
    variance = np.maximum(squares / np.maximum(late[-1] - 2, 1), 0.04)
    shift = late_mean - early_mean
    t = shift * np.sqrt(late * early / np.maximum(late[-1], 1) / variance)
    t *= (late >= 2) & (early >= np.where(late > 2, _FEWEST_USUAL_DAYS, _WEEK))
    best, cells = t.argmax(axis=0), np.arange(t.shape[1])
    lengths[moved] = ((t[best, cells] > _LEAST_T) & (shift[best, cells] >= 1) & (best < MOST_DAYS)) * (
        best + 1
    )
    return lengths
