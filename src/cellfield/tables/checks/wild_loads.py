"""Loads that lie far from all the others, as error codes and counter faults do."""

from functools import partial

import numpy as np

from cellfield.core.arrays import Bools, Floats
from cellfield.parallel.slabs import SLAB_VALUES, Slabs
from cellfield.tables.parsing.error_codes import FEWEST_ORDINARY_VALUES, SAMPLE_SIZE

# A wild load is this many times both the next lower load anywhere and its own cell's usual load.
_GAP = 6.0
_MOST_WILD_SHARE = 0.1
# Negative loads are codes if they take no more distinct values than this.
_MOST_CODES = 2


def sample_of(loads: Slabs) -> Floats:
    """The known values among a fixed random sample of (T, N) loads."""
    if len(loads) * loads.n_cells > SAMPLE_SIZE:
        values = loads.take(*np.random.default_rng(0).integers(loads.shape, size=(SAMPLE_SIZE, 2)).T)
    else:
        values = loads.take(np.arange(len(loads)))
    return np.asarray(values[~np.isnan(values)])


def drop_wild_loads(loads: Slabs) -> tuple[Slabs, str]:
    """(T, N) loads with NaN for the wild ones, and a sentence about those. If none, the same and ""."""
    sample = sample_of(loads)
    positive = sample[sample > 0]
    if len(np.unique(positive)) <= FEWEST_ORDINARY_VALUES:
        return loads, ""
    lowest, highest = loads.extremes()
    limits = _wild_limits(loads, float(np.quantile(positive, 1 - _MOST_WILD_SHARE)), highest)
    has_codes = (
        np.any(lowest < 0)
        and len(np.unique(sample[sample < 0])) <= _MOST_CODES
        and len(np.unique(loads.stacked(lambda slab: np.unique(slab[slab < 0])[: _MOST_CODES + 1])))
        <= _MOST_CODES
    )
    if not has_codes and not np.any(highest > limits):
        return loads, ""

    def wild(slab: Floats) -> Bools:
        return np.asarray((slab > limits) | ((slab < 0) & has_codes))

    count = loads.partitions.total(lambda slab: np.count_nonzero(wild(slab)))
    examples = np.unique(loads.stacked(lambda slab: np.unique(slab[wild(slab)])[:3]))[:3]
    return loads.map(lambda slab: np.where(wild(slab), np.nan, slab)), (
        f"{count:,} of the loads ({', '.join(f'{value:.10g}' for value in examples)}) lie far from all the "
        "others, as error codes and counter faults do. They are treated as unknown."
    )


def _wild_limits(loads: Slabs, high: float, highest: Floats) -> Floats:
    """(N,) the load above which each cell's are wild.

    That is the first wide gap among all loads above the quantile `high`, unless the cell's upper quartile is
    itself near the gap or beyond. `highest` has each cell's highest load.
    """
    limits = np.full(loads.n_cells, np.inf)
    if not np.any(highest > _GAP * high):
        return limits
    top = np.unique(loads.stacked(lambda slab: _octave_ends(slab[slab >= high])))
    below = np.concatenate([[high], top[:-1]])
    if not len(gaps := np.flatnonzero(top > _GAP * below)):
        return limits
    suspects = np.flatnonzero(highest >= top[gaps[0]])
    for cells in np.array_split(suspects, -(-len(suspects) * len(loads) // (8 * SLAB_VALUES))):
        usual = np.nanquantile(loads.stacked(partial(np.take, indices=cells, axis=1)), 0.75, axis=0)
        limits[cells] = np.maximum(_GAP * usual, below[gaps[0]])
    return limits


def _octave_ends(values: Floats) -> Floats:
    """The lowest and highest positive value between each two powers of 2: enough to find every wide gap."""
    ordered = np.sort(values)
    changes = np.flatnonzero(np.diff(np.frexp(ordered)[1]))
    return np.concatenate([ordered[:1], ordered[changes], ordered[changes + 1], ordered[-1:]])
