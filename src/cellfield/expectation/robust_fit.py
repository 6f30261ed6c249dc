"""Fitting the `Expectation` to a history that may hold faults.

What all cells share is learnt from a sample of them. Each cell is then fitted by iteratively reweighted least
squares with Tukey's biweight, on residuals of held-out days, so a fault cannot fit itself.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.compiling import kernel
from cellfield.core.kpi_roles import watched
from cellfield.core.simd import WIDTH
from cellfield.core.times import DAY_S, has_dates, hours_of_week, median_step, ticks_of
from cellfield.expectation.expectation import (
    CellFits,
    Expectation,
    Readings,
    folds_of,
    median_shifts,
    neighbours_load,
    spread_regressors,
    usual_shifts,
)
from cellfield.expectation.habits import Habits, fit_habits
from cellfield.expectation.jumps import jumps_by_habit
from cellfield.expectation.noise import Noise, grouped
from cellfield.expectation.regressors import (
    N_LEVEL_TERMS,
    N_SPREAD_TERMS,
    load_ranges,
    load_terms,
    time_terms,
)
from cellfield.expectation.ridge import N_FOLDS, Prior, combine, fit_ridge
from cellfield.expectation.saturation import fit_steepness
from cellfield.expectation.scales import LOAD, KpiScale
from cellfield.network.graph import Network
from cellfield.parallel.slabs import Slabs, runs

# Cells are fitted together, and sampled, in groups of about this many cell-snapshots.
_VALUES_AT_ONCE, _FEWEST_SAMPLED = 2**18, 100
_ROUNDS = 4
# Tukey's biweight gives no weight past this many spreads. It is wider than his 4.7, for heavy tails. A
# narrower one would take a cell's daily peak for a fault.
_BIWEIGHT = 5.5
# Snapshots are autocorrelated, so each counts for this much of an independent one.
_WORTH = 0.5
# For a standard normal z, log(|z| + the first) has the second as its mean, and the third as its variance.
_LOG_FLOOR, _LOG_MEAN, _LOG_VARIANCE = 0.2, -0.19, 0.41
# Keys among the KPIs, which no header can be: the neighbours' load, and what is not to be learnt from.
_AROUND, _LEFT_OUT = "\0around", "\0left out"


class _Shared(NamedTuple):
    """What the cells have in common, by KPI."""

    scales: tuple[KpiScale, ...]
    profiles: Floats
    shifts: Floats  # (K, T, 1)
    level_priors: list[Prior]
    spread_priors: list[Prior]
    folds: Ints


def fit_expectation(
    network: Network,
    times: NDArray[Any],
    loads: Slabs | None,
    kpis: Mapping[str, Slabs],
    left_out: Slabs | None = None,
) -> Expectation | None:
    """From (T,) ascending times and (T, N) arrays. The result still has its folds.

    A KPI that jumps far from any level as a habit is left out, and if all do there is no result.
    """
    ticks = ticks_of(times)
    if loads is not None and (np.any(loads.extremes()[0] < 0) or not np.any(loads.extremes()[1] > 0)):
        loads = None  # Such as dBm, which is no traffic.
    habits, arrays = fit_habits(times, loads, kpis.get("availability"), left_out), dict(kpis)
    if left_out is not None:
        arrays[_LEFT_OUT] = left_out
    if loads is not None:
        arrays |= {LOAD: loads, _AROUND: loads.map(partial(neighbours_load, network.matrix))}
    readings = partial(_readings, ticks, hours_of_week(times), habits, list(arrays))
    n_cells, width = network.n_nodes, max(_VALUES_AT_ONCE // len(times) // WIDTH, 1) * WIDTH
    cells = np.unique(np.linspace(0, n_cells - 1, min(max(width, _FEWEST_SAMPLED), n_cells)).astype(int))
    sample = readings(cells, *([each.stacked(lambda slab: slab[:, cells])] for each in arrays.values()))

    period = median_step(times)
    day = max(DAY_S, period) if has_dates(times) else 24 * period
    # With a few days, whole ones cannot be spared.
    fold_ticks = day if np.ptp(ticks) >= (N_FOLDS - 0.5) * day else max(day / 8, period)
    shared, shift_sd, sampled, errors, spreads = _fit_shared(sample, folds_of(ticks, fold_ticks))
    names, residuals = [scale.name for scale in shared.scales], errors / spreads
    own = zip(shared.scales, sample.scaled(shared.scales), residuals, strict=True)
    if jumpy := {scale.name for scale, *both in own if scale.name != LOAD and jumps_by_habit(*both)}:
        steady = {name: values for name, values in kpis.items() if name not in jumpy}
        return fit_expectation(network, times, loads, steady, left_out) if watched(steady) else None

    steepness = 0.0
    if {"prb", "throughput"} <= set(names):
        at = names.index("throughput")
        steepness = fit_steepness(sample.kpis["prb"], errors[at], spreads[at])

    fits = [sampled]
    if len(cells) < n_cells:
        groups, pool = runs([*range(0, n_cells, width), n_cells]), next(iter(arrays.values())).partitions.pool
        calls = list(zip(groups, *(_columns(each, groups) for each in arrays.values()), strict=True))
        fits = list(pool.fetch(lambda *own: _fit_cells(shared, readings(*own))[0], calls))
    return Expectation(
        shared.scales,
        habits,
        CellFits(*(np.concatenate(each, axis=-1) for each in zip(*fits, strict=True))),
        Noise.fit(names, residuals),
        shared.profiles,
        shift_sd,
        np.isin([False, True], sample.week_hours >= 120),
        fold_ticks,
        steepness,
    )


def _columns(values: Slabs, groups: list[slice]) -> list[list[Any]]:
    """For each group of cells, the handles of its columns in every slab."""
    slabs = values.partitions
    kept = slabs.pool.keep(
        lambda slab, cells: slab[:, cells], [(s, cells) for cells in groups for s in slabs.handles]
    )
    return [kept[start : start + len(slabs)] for start in range(0, len(kept), len(slabs))]


def _readings(
    ticks: Floats,
    week_hours: Ints,
    habits: Habits,
    names: list[str],
    cells: Ints | slice,
    *columns: list[Floats],
) -> Readings:
    arrays = {name: np.concatenate(own, dtype=np.float32) for name, own in zip(names, columns, strict=True)}
    off = habits.off[:, cells if habits.off.shape[1] > 1 else [0]][week_hours]
    off = np.broadcast_to(off, arrays[names[0]].shape)
    loads, around, never = arrays.pop(LOAD, None), arrays.pop(_AROUND, None), np.zeros(off.shape, bool)
    left_out = arrays.pop(_LEFT_OUT, never) > 0
    for values in (loads, *arrays.values()) if left_out.any() else ():
        if values is not None:
            values[left_out] = np.nan
    return Readings(ticks, week_hours, loads, around, arrays, off, left_out, never, habits.least_availability)


def _fit_shared(sample: Readings, folds: Ints) -> tuple[_Shared, Floats, CellFits, Floats, Floats]:
    """Fit the sample with vague priors, and again with those that it gave.

    Also returns the (K,) spread of the network's shifts, the fits, and (K, T, n) residuals and spreads.
    """
    names = grouped([name for name in watched(sample.kpis) if name != "availability"])
    scales = tuple(KpiScale.fit(name, sample.kpis[name], sample.loads) for name in names)
    if sample.loads is not None:
        scales = (KpiScale.fit(LOAD, sample.loads, None), *scales)
    values = sample.scaled(scales)
    centres, sizes = np.zeros((2, len(scales)))
    profiles = np.zeros((len(scales), 168), np.float32)
    for kpi, (scale, own) in enumerate(zip(scales, values, strict=True)):
        known = own[~np.isnan(own)]
        centres[kpi], sizes[kpi] = (known.mean(), known.std()) if len(known) else (0, 1)
        sizes[kpi] = max(sizes[kpi], 10 * scale.least_spread)
        profiles[kpi] = _weekly_profile(own, sample.week_hours)
    vague = np.append(100, np.ones(N_LEVEL_TERMS - 1))
    shared = _Shared(
        scales,
        profiles,
        np.zeros((*values.shape[:2], 1), np.float32),
        [
            Prior(centre * (vague > 1), max(size, 1) * vague)
            for centre, size in zip(centres, sizes, strict=True)
        ],
        [Prior(np.log([size, 1, 1]), np.array([3, 0.4, 0.15])) for size in sizes],
        folds,
    )
    fits, residuals, _, spread_folds = _fit_cells(shared, sample)
    shifts = np.array([median_shifts(own) for own in residuals]).reshape(values.shape[:2])
    shift_sd = np.array(
        [
            max(np.quantile(np.abs(own), 0.9) / 1.64, scale.least_spread / 2)
            for own, scale in zip(shifts, scales, strict=True)
        ]
    )
    has_values = (~np.isnan(values)).mean(axis=1) > 0.2
    shared = shared._replace(
        shifts=np.array(list(map(usual_shifts, scales, shifts, shift_sd))),
        level_priors=_pooled(shared.level_priors, fits.level, has_values),
        spread_priors=_pooled(shared.spread_priors, spread_folds, has_values),
    )
    fits, residuals, spreads, _ = _fit_cells(shared, sample)
    return shared, shift_sd.astype(np.float32), fits, residuals, spreads


def _pooled(priors: list[Prior], coefficients: Floats, has_values: Bools) -> list[Prior]:
    return [
        prior.pooled(own[:, :, used])
        for prior, own, used in zip(priors, coefficients, has_values, strict=True)
    ]


def _weekly_profile(values: Floats, week_hours: Ints) -> Floats:
    """(168,) the mean of (T, n) values about each cell's own, by hour of a weekday or of a weekend."""
    known = ~np.isnan(values)
    centred = np.where(known, values - np.nansum(values, axis=0) / np.maximum(known.sum(axis=0), 1), 0)
    classes = week_hours % 24 + 24 * (week_hours >= 120)
    sums, counts = (np.bincount(classes, each.sum(axis=1), 48).reshape(2, 24) for each in (centred, known))
    any_day = sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    return np.repeat(np.where(counts > 0, sums / np.maximum(counts, 1), any_day), [5, 2], axis=0).ravel()


def _fit_cells(shared: _Shared, readings: Readings) -> tuple[CellFits, Floats, Floats, Floats]:
    """The fits; (K, T, n) held-out residuals and their spreads; and the spreads' coefficients by fold."""
    folds, hours, values = shared.folds, readings.week_hours, readings.scaled(shared.scales)
    n_kpis, _, n_cells = values.shape
    ranges: Floats = np.zeros((2, 3, n_cells), np.float32)
    by_load = None
    if (log_loads := readings.log_loads(shared.scales)) is not None:
        # Hours in which no KPI counts, such as those of an outage, teach nothing of their loads.
        ranges = load_ranges(
            np.where(np.isnan(values[1:] if n_kpis > 1 else values).all(axis=0), np.nan, log_loads)
        )
        by_load = load_terms(log_loads, ranges, hours)
    level_fits = np.empty((n_kpis, 1 + N_FOLDS, N_LEVEL_TERMS, n_cells), np.float32)
    hourly = np.empty((1 if by_load else n_kpis, 1 + N_FOLDS, 24, n_cells), np.float32)
    spread_fits = np.empty((n_kpis, 1 + N_FOLDS, N_SPREAD_TERMS, n_cells), np.float32)
    residuals, spreads = np.empty((2, *values.shape), np.float32)
    for kpi, scale in enumerate(shared.scales):
        is_timed, least = kpi < len(hourly), readings.least_spread(scale)
        terms = by_load.level if by_load and not is_timed else time_terms(shared.profiles[kpi], hours)
        known, shift = ~np.isnan(values[kpi]), shared.shifts[kpi]
        own = np.where(known, values[kpi] - shift, 0)
        spread = np.maximum(np.float32(np.exp(shared.spread_priors[kpi].mean[0])), least)
        weights = _WORTH * known.astype(np.float32) / (spread * spread)
        error, logs, counted = np.empty((3, *own.shape), np.float32)
        lowest, highest = np.array(scale.bounds, np.float32)
        for round_number in range(_ROUNDS):
            level_fits[kpi] = fit_ridge(terms, own, weights, folds, shared.level_priors[kpi])
            level = combine(terms, level_fits[kpi], folds)
            if is_timed:
                hourly[kpi] = _hourly_effects(own - level, weights, hours % 24, folds)
                level += hourly[kpi][folds, hours % 24]
            _fill_errors(own, shift[:, 0], lowest, highest, level, error)
            if not round_number:
                spread = np.empty_like(error)
                np.maximum((error * known).sum(axis=0) / np.maximum(known.sum(axis=0), 1), least, out=spread)
            # The mean of a logarithm is hardly moved by outliers, and the wildest are left out.
            _fill_sizes(error.ravel(), spread.ravel(), known.ravel(), logs.ravel(), counted.ravel())
            by_spread, widening = spread_regressors(scale, level, by_load, ranges)
            np.log(logs, out=logs)
            spread_fits[kpi] = fit_ridge(by_spread, logs, counted, folds, shared.spread_priors[kpi])
            np.maximum(np.exp(combine(by_spread, spread_fits[kpi], 0 * folds), out=spread), least, out=spread)
            weights = _biweights(error.ravel(), spread.ravel(), known.ravel()).reshape(own.shape)
        residuals[kpi], spreads[kpi] = values[kpi] - level, spread * widening
    return CellFits(ranges, level_fits, hourly, spread_fits[:, :1].copy()), residuals, spreads, spread_fits


@kernel
def _fill_errors(
    own: Floats, shifts: Floats, lowest: float, highest: float, level: Floats, error: Floats
) -> None:
    """Add the network's shifts to the `level`, keep it within its bounds, and write the absolute errors."""
    for row, shift in enumerate(shifts):
        for cell in range(own.shape[1]):
            level[row, cell] = bounded = np.minimum(np.maximum(level[row, cell] + shift, lowest), highest)
            error[row, cell] = abs(own[row, cell] + shift - bounded)


@kernel
def _fill_sizes(error: Floats, spread: Floats, known: Bools, sizes: Floats, weights: Floats) -> None:
    """Write the errors as sizes whose mean logarithm is that of the spread, and their weights."""
    floor, scale, reach = np.float32(_LOG_FLOOR), np.float32(np.exp(-_LOG_MEAN)), np.float32(_BIWEIGHT)
    for at in range(len(error)):
        sizes[at] = (error[at] + floor * spread[at]) * scale
        weights[at] = np.float32(_WORTH / _LOG_VARIANCE) * np.float32(
            known[at] & (error[at] < reach * spread[at])
        )


@kernel
def _biweights(error: Floats, spread: Floats, known: Bools) -> Floats:
    """Tukey's weights, over the variances."""
    weights, zero, one = np.empty_like(error), np.float32(0), np.float32(1)
    for at in range(len(error)):
        inverse = one / spread[at]
        ratio = error[at] * inverse * np.float32(1 / _BIWEIGHT)
        root = np.maximum(one - ratio * ratio, zero) * inverse
        weights[at] = np.float32(_WORTH) * np.float32(known[at]) * root * root
    return weights


def _hourly_effects(residuals: Floats, weights: Floats, hours: Ints, folds: Ints) -> Floats:
    """(1 + folds, 24, n) each hour's mean residual, shrunk by how much more they differ than noise would."""
    places, ones = (folds * 24 + hours, np.arange(len(hours))), np.ones(len(hours), np.float32)
    # Snapshots of one hour are a day apart, so they count in full.
    member: Any = sparse.csr_array((ones / _WORTH, places), shape=((1 + N_FOLDS) * 24, len(hours)))
    by_fold = ((member @ each).reshape(1 + N_FOLDS, 24, -1) for each in (residuals * weights, weights))
    sums, precision = (each.sum(axis=0) - each for each in by_fold)
    excess = (sums**2 / np.maximum(precision, 1e-9) - (precision > 0)).sum(axis=1, keepdims=True)
    variance = np.maximum(excess, 0) / np.maximum(precision.sum(axis=1, keepdims=True), 1e-9)
    return np.asarray(sums * variance / (precision * variance + 1))
