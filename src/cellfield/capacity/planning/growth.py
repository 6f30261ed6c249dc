"""The yearly growth of each cell's load, as stated or as estimated from its weekly means.

The log of the network's load is a random walk with a drift, plus seasons and noise. So is each cell's
departure from it, with a drift that is shrunk toward zero. The sizes of those parts are unknown, so the
estimate averages over a grid of them, each weighted by its likelihood.
"""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from cellfield.core.arrays import Floats
from cellfield.core.times import has_dates
from cellfield.parallel.slabs import Slabs
from cellfield.parallel.threads import one_blas_thread

FEWEST_WEEKS = 8
# The central 90% of a normal distribution reach this many standard deviations from its mean.
Z_90 = 1.645
_MOST_WEEKS = 156
_WEEKS_PER_YEAR = 365.25 / 7
_WEEK = np.timedelta64(7, "D")
# A week counts if it has this share of the values of the cell's fullest week.
_COMPLETE_SHARE = 0.8
# A change from week to week of more spreads than this is a jump, as from an outage or a new carrier.
_LARGEST_STEP_SDS = 4.0
# A cell whose jumps could add this much to its drift a year gets half the weight.
_JUMP_DRIFT_SD = 0.15

# Standard deviations, in log load: of a week's noise, of the walk over a year, and of the seasons.
_NOISE_SDS = (0.002, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16)
_WALK_SDS = (0.02, 0.05, 0.1, 0.2, 0.4)
_SEASON_SDS = (0.01, 0.03, 0.08, 0.16)
# The prior of the network's drift a year, which keeps a short history's season from passing for growth.
_USUAL_DRIFT, _NETWORK_DRIFT_SD = 0.15, 0.3
# Of a cell's difference from that drift.
_CELL_DRIFT_SDS = (0.02, 0.05, 0.1, 0.2)
# Of the change of the network's drift from the history to the years ahead, which no history can show.
_DRIFT_CHANGE_SD = 0.05


@dataclass(frozen=True)
class Growth:
    """How the loads grow from the end of the data.

    Attributes:
        yearly: (N,) 0.4 is 40% more each year.
        drift_variance, walk_variance: the error of a cell's log load after t years has the variance
            `drift_variance` × t² + `walk_variance` × t. Both are zero for a stated growth.
        network_range: the central 90% for the typical cell's growth in the next year; None if it is stated.
        weeks: how many weeks it was estimated from.
    """

    yearly: Floats
    drift_variance: float = 0.0
    walk_variance: float = 0.0
    network_range: tuple[float, float] | None = None
    weeks: int = 0

    def factors(self, month: float) -> Floats:
        """(N,) what each load is multiplied by after so many months."""
        return np.asarray((1 + self.yearly) ** (month / 12))

    def log_sd(self, month: float) -> float:
        """The standard deviation of the error in the logarithm of `factors`."""
        years = month / 12
        return float(np.sqrt(self.drift_variance * years**2 + self.walk_variance * years))


class _Trend(NamedTuple):
    drifts: Floats
    drift_variance: float
    walk_variance: float


def weekly_means(loads: Slabs, times: NDArray[Any]) -> Floats:
    """(W, N) each cell's mean load in the weeks that end with the data, NaN where one is incomplete.

    There are no weeks if the times are not dates.
    """
    if not has_dates(times):
        return np.empty((0, loads.n_cells), np.float32)
    weeks_ago = (times.max() - times) // _WEEK
    n_weeks = min(int(weeks_ago.max()) + 1, _MOST_WEEKS)

    def sums_by_week(slab: Floats, rows: slice) -> dict[int, Floats]:
        weeks = {ago: slab[weeks_ago[rows] == ago] for ago in set(weeks_ago[rows].tolist()) if ago < n_weeks}
        return {
            ago: np.stack([np.nansum(week, axis=0, dtype=float), (~np.isnan(week)).sum(axis=0)])
            for ago, week in weeks.items()
        }

    totals, counts = np.zeros((2, n_weeks, loads.n_cells))
    for ago, sums in loads.partitions.total(sums_by_week, loads.rows).items():
        totals[-1 - ago], counts[-1 - ago] = sums
    is_complete = (counts > 0) & (counts >= _COMPLETE_SHARE * counts.max(axis=0))
    return np.where(is_complete, totals / np.maximum(counts, 1), np.nan).astype(np.float32)


def usable_weeks(weekly: Floats) -> NDArray[np.intp]:
    """The rows of (W, N) weekly means in which at least half as many cells have traffic as in the best."""
    counts = (weekly > 0).sum(axis=1)
    return np.flatnonzero((counts > 0) & (2 * counts >= counts.max(initial=0)))


@one_blas_thread()
def estimate_growth(weekly: Floats) -> Growth:
    """From (W, N) weekly means, of which at least `FEWEST_WEEKS` are `usable_weeks`."""
    weeks = usable_weeks(weekly)
    steps = np.diff(np.log(np.where(weekly[weeks] > 0, weekly[weeks], np.nan), dtype=float), axis=0)
    known, years = ~np.isnan(steps), weeks / _WEEKS_PER_YEAR
    weights = known * _steadiness(steps, years[-1] - years[0])
    # The network's step is that of the cells which were there in both weeks, so new cells are no growth.
    shared = np.nansum(weights * steps, axis=1) / np.maximum(weights.sum(axis=1), 1e-30)
    network = _trend((shared - _USUAL_DRIFT * np.diff(years))[:, None], years, (_NETWORK_DRIFT_SD,))
    shared_drift = _USUAL_DRIFT + network.drifts[0]
    shared_variance = network.drift_variance + _DRIFT_CHANGE_SD**2
    # A cell that was seldom seen would pass for one with little noise. It keeps the network's growth.
    is_seen = 2 * known.sum(axis=0) >= len(steps)
    drifts, own = np.full(weekly.shape[1], shared_drift), _Trend(np.zeros(0), 0.0, 0.0)
    if is_seen.sum() > 1:
        departures = np.nan_to_num(steps - shared[:, None])[:, is_seen]
        drifts[is_seen] += _trend(weights[:, is_seen] * departures, years, _CELL_DRIFT_SDS).drifts
        # Jumps will come again, so they count fully toward the range.
        own = _trend(departures, years, _CELL_DRIFT_SDS)
    half_width = Z_90 * np.sqrt(shared_variance + network.walk_variance)
    low, high = np.expm1(shared_drift + half_width * np.array([-1, 1])).tolist()
    variances = shared_variance + own.drift_variance, network.walk_variance + own.walk_variance
    return Growth(np.expm1(drifts), *variances, (low, high), len(weeks))


def _steadiness(steps: Floats, span_years: float) -> Floats:
    """(N,) weights from 0 to 1, which are low for a cell whose jumps could pass for a drift.

    Leaving the jumps out instead would count a slow recovery from a sudden fall as growth.
    """
    sizes = np.abs(steps - _median_of_known(steps.T)[:, None])
    spreads = 1.48 * _median_of_known(np.where(sizes > 0, sizes, np.nan))
    is_jump = sizes > _LARGEST_STEP_SDS * np.maximum(spreads, np.median(spreads))
    jump_variance = np.sum(sizes**2, axis=0, where=is_jump) / span_years**2
    return np.asarray(1 / (1 + jump_variance / _JUMP_DRIFT_SD**2))


def _median_of_known(values: Floats) -> Floats:
    """Each column's median without its NaNs, or zero if it has no other value."""
    return np.asarray(np.nanmedian(np.where(np.isnan(values).all(axis=0), 0, values), axis=0))


def _trend(steps: Floats, years: Floats, drift_sds: tuple[float, ...]) -> _Trend:
    """The posterior drifts of n series that share their variances, from (W - 1, n) steps between `years`."""
    gaps, differences = np.diff(years), np.diff(np.eye(len(years)), axis=0)
    angles = 2 * np.pi * (years[:, None] - years)
    # Two harmonics of the year, with a variance of 1 in all.
    seasons = differences @ (0.8 * np.cos(angles) + 0.2 * np.cos(2 * angles)) @ differences.T
    noise, scatter = differences @ differences.T, steps @ steps.T
    log_likelihoods, estimators, variances = [], [], []
    grid = itertools.product(_NOISE_SDS, _WALK_SDS, _SEASON_SDS, drift_sds)
    for noise_sd, walk_sd, season_sd, drift_sd in grid:
        covariance = noise_sd**2 * noise + walk_sd**2 * np.diag(gaps) + season_sd**2 * seasons
        covariance += drift_sd**2 * np.outer(gaps, gaps)
        precision = np.linalg.inv(covariance)
        misfit = np.sum(precision * scatter) + steps.shape[1] * np.linalg.slogdet(covariance)[1]
        log_likelihoods.append(-misfit / 2)
        estimators.append(drift_sd**2 * gaps @ precision)
        # The seasons ahead are not forecast, so they count as error. Two differ by twice their variance.
        variances.append((drift_sd**2 * (1 - estimators[-1] @ gaps), walk_sd**2 + 2 * season_sd**2))
    weights = softmax(log_likelihoods)
    estimator = weights @ np.array(estimators)
    offsets = np.array(estimators) - estimator
    disagreement = weights @ np.sum(offsets @ scatter * offsets, axis=1) / steps.shape[1]
    drift_variance, walk_variance = weights @ np.array(variances)
    return _Trend(estimator @ steps, float(drift_variance + disagreement), float(walk_variance))
