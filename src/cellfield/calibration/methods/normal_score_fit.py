"""Fitting the normal-score transforms of a simulated and a measured column, as a matching pair.

A limit on a Kolmogorov-Smirnov (KS) distance has two terms: a multiple of 1 / sqrt(rows), which chance
seldom passes, and a fixed distance below which a difference does not matter.
"""

import math
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from cellfield.calibration.distances import ks1d
from cellfield.calibration.methods.empirical_column import POWERS, EmpiricalColumn
from cellfield.calibration.methods.normal_scores import FITTED_SHARES, Marginal
from cellfield.core.arrays import Floats

# Which Box-Cox power a pair of columns starts from.
Power: TypeAlias = Literal["fitted", "log", "none"]

# The KS limit above which a richer transform is tried. A curve has already fitted some of the chance.
_CURVE_CHANCE, _RATIO_CHANCE, _MATTERS = 0.9, 1.25, 0.02
# A ratio's limit passes a curve's by at most this, or few rows would excuse a plainly wrong shape.
_RATIO_EXCESS = 0.015
# Two limits whose shares of the rows differ by less than this are the same.
_SAME_SHARE = 0.005
# Two multimodal columns whose logarithms' spreads differ by more than this factor follow different cycles.
_SAME_CYCLE = 1.5
# A success rate's median is above this share of the whole, and its lower side this many times its upper.
# Or else nine rows in ten are nearly full.
_CROWDED, _TRAILS, _NEARLY_FULL = 0.9, 1.3, 0.98
_OVERSHOOT = 1.02  # An attempt may be counted in one period, and its success in the next.
# A column is largely one value if that has this share of the measured rows, or this share on both sides.
_MEASURED_PILE, _SHARED_PILE = 0.55, 0.35


def _fit_multimodal(
    source: EmpiricalColumn, target: EmpiricalColumn, power: Power, both: bool, chance: float
) -> tuple[Marginal, Marginal]:
    """Marginals for columns of which one or `both` are multimodal, where no fitted power means anything.

    The measured column is a plain multiple of the simulated one if that leaves a KS distance within `chance`.
    """
    in_ratios = source.takes_power and target.takes_power and power != "none"
    start, end = (
        column.multimodal_marginal(float(not in_ratios), column is target) for column in (source, target)
    )
    # The spreads set the response, so they are compared over the shares that neither side has at a limit.
    lows, highs = zip(source.free_shares, target.free_shares, strict=True)
    shares = np.linspace(max(*lows, FITTED_SHARES[0]), min(*highs, FITTED_SHARES[-1]), 500)
    before, after = (np.quantile(column.sorted, shares) for column in (source, target))
    if np.ptp(before) and np.ptp(after):
        end = replace(end, spread=float(start.spread * end.curve(after).std() / start.curve(before).std()))
    if not in_ratios:
        return start, end
    is_smooth = before[0] > 0 and not (source.is_mass.any() or target.is_mass.any())
    ratios = [float(np.median(after / before))] if is_smooth else []
    for ratio in ratios + [1.0] * _have_same_masses(source, target):
        if ks1d(source.sorted * ratio, target.sorted) <= chance:
            curve = replace(start.curve, unit=start.curve.unit * ratio, origin=start.curve.origin * ratio)
            return start, replace(start, curve=curve, knots=start.knots * ratio, whole=end.whole)
    # A cycle that one side lacks says nothing of the response, which then stays the simulator's own ratio.
    is_same_cycle = both and 1 / _SAME_CYCLE < end.spread / start.spread < _SAME_CYCLE
    return start, end if is_same_cycle else replace(end, spread=start.spread)


def _have_same_masses(source: EmpiricalColumn, target: EmpiricalColumn) -> bool:
    """Whether the simulated marginal can stand for the measured one, and lose no mass, however small."""
    limits = [np.where(column.saturated, column.distinct[[0, -1]], np.inf) for column in (source, target)]
    return (
        np.array_equal(limits[0], limits[1])
        and np.allclose(source.free_shares, target.free_shares, rtol=0, atol=_SAME_SHARE)
        and source.masses.grid == target.masses.grid
        and not (source.masses.is_spike[1:-1].any() or target.masses.is_spike[1:-1].any())
    )


def fit_marginals(simulated: Floats, measured: Floats, power: Power) -> tuple[Marginal, Marginal]:
    """The simplest pair of marginals that carries (n,) simulated values onto (m,) measured ones.

    The fewer the ways in which the two differ, the better they extrapolate. So one power for both is tried
    first, then a power each, and only then their quantiles. Multimodal columns get a plain ratio, or else
    their quantiles. A success rate is fitted by its failures, since those are what a scenario multiplies.
    """
    if (full := _full_success(simulated, measured)) is None:
        return _fit_columns(EmpiricalColumn(simulated, 0), EmpiricalColumn(measured, 0), power)
    start, end = _fit_columns(EmpiricalColumn(-simulated, -full), EmpiricalColumn(-measured, -full), power)
    return replace(start, mirrored=True), replace(end, mirrored=True)


def _full_success(simulated: Floats, measured: Floats) -> float | None:
    """1 or 100, if both columns are rates that lie mostly just below that."""
    if np.nanmax(measured) < _CROWDED or not all(np.nanmin(a) < np.nanmax(a) for a in (simulated, measured)):
        return None
    # The simulated and the measured value at each of these shares.
    lows, middles, highs, tops = np.transpose(
        [np.quantile(each[~np.isnan(each)], [0.1, 0.5, 0.9, 0.99]) for each in (simulated, measured)]
    )
    full = 1.0 if tops.max() <= _OVERSHOOT else 100.0
    trails_down = middles[1] - lows[1] >= _TRAILS * (highs[1] - middles[1])
    is_rate = tops.max() <= _OVERSHOOT * full and lows.min() >= full / 2 and middles[1] >= _CROWDED * full
    return full if is_rate and (trails_down or lows[1] >= _NEARLY_FULL * full) else None


def _fit_columns(source: EmpiricalColumn, target: EmpiricalColumn, power: Power) -> tuple[Marginal, Marginal]:
    columns = source, target
    misfits = [column.misfits() for column in columns]
    # The best power for the simulated column, for the measured one, and for both together.
    best = [float(POWERS[misfit.argmin()].round(6)) for misfit in (*misfits, misfits[0] + misfits[1])]
    noise = math.sqrt(1 / len(source.sorted) + 1 / len(target.sorted))
    modes = source.is_multimodal(best[0]), target.is_multimodal(best[1])
    # A column that is largely one value responds mainly in that value's share, which a ratio hardly moves.
    piles = source.masses.largest_share, target.masses.largest_share
    is_piled = piles[1] > _MEASURED_PILE or min(piles) > _SHARED_PILE
    if any(modes) and not is_piled and min(len(source.points), len(target.points)) > 3:
        chance = max(_MATTERS, min(_RATIO_CHANCE * noise, _CURVE_CHANCE * noise + _RATIO_EXCESS))
        return _fit_multimodal(source, target, power, all(modes), chance)
    fitted = best[2] if source.takes_power and target.takes_power else 1.0
    shared = {"fitted": fitted, "log": 0.0, "none": 1.0}[power]
    tried = [(source.marginal(a), target.marginal(b)) for a, b in ((shared, shared), best[:2])]
    if source.is_mass.any() or target.is_mass.any() or source.is_constant or target.is_constant:
        return source.with_knots(tried[0][0]), target.with_knots(tried[0][1])
    for start, end in tried:
        mapped = end.values((start.curve(source.sorted) - start.centre) / start.spread)
        if ks1d(mapped, target.sorted) <= max(_MATTERS, _CURVE_CHANCE * noise):
            return start, end
    return source.with_knots(tried[1][0]), target.with_knots(tried[1][1])
