"""Loads that are codes or counter faults and not traffic: 65535, 9999, -1.

One such value can outweigh all the others in a fit, so it is treated as unknown.
"""

import numpy as np

from cellfield.arrays import Floats

_SAMPLE_SIZE = 8192
# A wild load is this many times both the next lower load anywhere and its own cell's usual load.
_GAP = 6.0
_MOST_WILD_SHARE = 0.1
# Negative loads are codes if they take no more values than the first, and the others more than the second.
_MOST_CODES, _FEWEST_ORDINARY_VALUES = 2, 10


def sample_of(loads: Floats) -> Floats:
    """The known values among a fixed random sample of (T, N) loads."""
    if loads.size > _SAMPLE_SIZE:
        rows, nodes = np.random.default_rng(0).integers(loads.shape, size=(_SAMPLE_SIZE, 2)).T
        loads = loads[rows, nodes]
    return np.asarray(loads[~np.isnan(loads)])


def drop_wild_loads(loads: Floats) -> tuple[Floats, str]:
    """(T, N) loads with NaN for the wild ones, and a sentence about those. If none, the same and ""."""
    sample = sample_of(loads)
    positive = sample[sample > 0]
    if len(np.unique(positive)) <= _FEWEST_ORDINARY_VALUES:
        return loads, ""
    lowest, highest = np.fmin.reduce(loads, axis=None), np.fmax.reduce(loads, axis=None)
    places = []
    if highest > _GAP * (high := float(np.quantile(positive, 1 - _MOST_WILD_SHARE))):
        places.append(_beyond_a_gap(loads, high))
    if lowest < 0 and len(np.unique(sample[sample < 0])) <= _MOST_CODES:
        negative = np.argwhere(loads < 0)
        if len(np.unique(loads[tuple(negative.T)])) <= _MOST_CODES:
            places.append(negative)
    if not sum(map(len, places)):
        return loads, ""
    wild = tuple(np.concatenate(places).T)
    examples = ", ".join(f"{value:.10g}" for value in np.unique(loads[wild])[:3])
    cleaned = loads.copy()
    cleaned[wild] = np.nan
    return cleaned, (
        f"{len(wild[0]):,} of the loads ({examples}) lie far from all the others, as error codes and counter "
        "faults do. They are treated as unknown."
    )


def _beyond_a_gap(loads: Floats, high: float) -> np.ndarray:
    """(W, 2) the places of loads above the first wide gap past `high`, bar those of cells that live there."""
    top = np.unique(loads[loads >= high])
    gaps = np.flatnonzero(top > _GAP * np.concatenate([[high], top[:-1]]))
    if not len(gaps):
        return np.empty((0, 2), int)
    places = np.argwhere(loads >= top[gaps[0]])
    nodes, node_of_place = np.unique(places[:, 1], return_inverse=True)
    usual = np.nanquantile(loads[:, nodes], 0.75, axis=0)
    return np.asarray(places[loads[tuple(places.T)] > _GAP * usual[node_of_place]])
