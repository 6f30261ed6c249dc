"""What a KPI's level and spread are regressed on. Arrays are (terms, T, n), for T snapshots of n cells."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cellfield.core.arrays import Floats, Ints
from cellfield.core.compiling import kernel

N_LEVEL_TERMS, N_SPREAD_TERMS = 8, 3


class LoadTerms(NamedTuple):
    """The regressors of a KPI that load explains."""

    level: Floats
    spread: Floats
    excess: Floats  # (T, n) how far the logs of the loads lie outside those that the cell has had


def load_ranges(log_loads: Floats) -> Floats:
    """(2, 3, n) the mean, least and greatest of (2, T, n) own and neighbours' log loads, which may be NaN."""
    known = ~np.isnan(log_loads)
    counts = np.maximum(known.sum(axis=1), 1)
    mean = np.where(known, log_loads, 0).sum(axis=1) / counts
    reach = 3 * np.sqrt((np.where(known, log_loads - mean[:, None], 0) ** 2).sum(axis=1) / counts)
    # One wild hour must not pass for knowledge of all the loads up to it.
    low, high = (
        np.fmax(np.fmin.reduce(log_loads, 1), mean - reach),
        np.fmin(np.fmax.reduce(log_loads, 1), mean + reach),
    )
    return np.stack([mean, low, high], axis=1, dtype=np.float32)


def load_terms(log_loads: Floats, ranges: Floats, week_hours: Ints) -> LoadTerms:
    """The load enters as its logarithm and as itself, since quality falls ever faster as a cell fills."""
    level, spread = (
        np.empty((count, *log_loads.shape[1:]), np.float32) for count in (N_LEVEL_TERMS, N_SPREAD_TERMS)
    )
    excess, waves = np.empty_like(level[0]), np.hstack(_harmonics(week_hours, 2)).astype(np.float32)
    _fill_load_terms(
        np.ascontiguousarray(log_loads), np.ascontiguousarray(ranges), waves, level, spread, excess
    )
    np.expm1(spread[1], out=level[2])
    return LoadTerms(level, spread, excess)


@kernel
def _fill_load_terms(
    log_loads: Floats, ranges: Floats, waves: Floats, level: Floats, spread: Floats, excess: Floats
) -> None:
    """The level's terms are 1, the own log load, one left blank, the neighbours' log load, and the waves."""
    for row in range(len(excess)):
        level[0, row], spread[0, row], excess[row] = 1, 1, 0
        for wave in range(waves.shape[1]):
            level[4 + wave, row] = waves[row, wave]
        for whose in (1, 0):  # The cell's own comes last, and so stays in `seen`.
            given, mean, low, high = (
                log_loads[whose, row],
                ranges[whose, 0],
                ranges[whose, 1],
                ranges[whose, 2],
            )
            centred, seen, outside = level[1 + 2 * whose, row], spread[1, row], excess[row]
            for cell in range(len(given)):
                value = mean[cell] if np.isnan(given[cell]) else given[cell]
                within = np.minimum(np.maximum(value, low[cell]), high[cell])
                centred[cell], seen[cell] = value - mean[cell], within - mean[cell]
                outside[cell] += abs(value - within)
        for cell in range(excess.shape[1]):
            spread[2, row, cell] = spread[1, row, cell] * spread[1, row, cell]


def time_terms(profile: Floats, week_hours: Ints) -> Floats:
    """(P, T, 1) for the load, or for a KPI without one. `profile` (168,) is the network's week."""
    weekend, daily = (week_hours >= 120)[:, None], _harmonics(week_hours, 1)
    shared = profile[week_hours, None]
    terms = [1, shared, *daily, weekend, weekend * shared, *(weekend * wave for wave in daily)]
    return _stacked(terms, (len(week_hours), 1))


def spread_terms(log_load: Floats) -> Floats:
    """For the logarithm of the spread, from the log load less its mean."""
    return _stacked([1, log_load, log_load * log_load], log_load.shape)


def _harmonics(week_hours: Ints, count: int) -> list[Floats]:
    angle = 2 * np.pi / 24 * week_hours[:, None]
    return [wave(number * angle) for number in range(1, count + 1) for wave in (np.cos, np.sin)]


def _stacked(terms: Sequence[object], shape: tuple[int, ...]) -> Floats:
    stacked = np.empty((len(terms), *shape), np.float32)
    for number, term in enumerate(terms):
        stacked[number] = np.asarray(term, np.float32)
    return stacked
