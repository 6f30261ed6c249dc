"""Distances between two samples, and permutation tests of whether they come from one distribution."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from cellfield.calibration.sample_arrays import as_numeric_table, column_places, complete_rows
from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.compiling import kernel
from cellfield.core.errors import InputError
from cellfield.core.options import checks_arguments
from cellfield.core.seeds import Seed, generator, seed_words
from cellfield.parallel.threads import map_threads

_DISTANCES_AT_ONCE = 1 << 21
_SHUFFLES_AT_ONCE = 200
# A shuffle that ties with the samples must count, whatever the order of its sums.
_ROUNDING = 1e-10


@dataclass(frozen=True)
class Distance:
    """A distance between two samples.

    Attributes:
        statistic: 0 for identical samples.
        sizes: the rows of each sample that were used. Rows with a blank are left out.
    """

    statistic: float
    sizes: tuple[int, int]
    _of_splits: Callable[[Bools], Floats] = field(repr=False, compare=False)
    _permutations: int = field(repr=False)
    _seed: tuple[int, ...] = field(repr=False)

    @cached_property
    def pvalue(self) -> float:
        """The chance of a distance this large if all rows are independent draws from one distribution.

        It is found by shuffling the rows between the samples, when first asked for.
        """
        n_reached = int((self.shuffled() >= self.statistic - _ROUNDING).sum())
        return (1 + n_reached) / (1 + self._permutations)

    def shuffled(self) -> Floats:
        """The distance after each shuffle of the rows between the samples."""
        random, found = generator(*self._seed), []
        split = np.arange(sum(self.sizes)) < self.sizes[0]
        for done in range(0, self._permutations, _SHUFFLES_AT_ONCE):
            splits = np.tile(split, (min(_SHUFFLES_AT_ONCE, self._permutations - done), 1))
            found.append(self._of_splits(random.permuted(splits, axis=1)))
        return np.concatenate(found)


@checks_arguments
def ks2d(a: Any, b: Any, *, permutations: int = 999, seed: Seed = 0) -> Distance:
    """Fasano and Franceschini's Kolmogorov-Smirnov distance, from 0 to 1, of (n, 2) and (m, 2) samples.

    Each point splits the plane into four quadrants, by ≤ and > on both axes. The statistic is the largest
    difference between the samples' shares in a quadrant, found over each sample's points in turn and
    averaged. It is exact, ties included, and takes time (n + m) log (n + m).
    """
    points, n_first = _pool_samples(a, b)
    if points.shape[1] != 2:
        raise InputError(
            f"ks2d compares two columns, not {points.shape[1]}. energy_distance takes any number."
        )
    order = np.argsort(points[:, 0])
    x, y = points[order].T
    x_ends = np.append(np.flatnonzero(np.diff(x)) + 1, len(x))
    y_ranks = np.unique(y, return_inverse=True)[1] + 1

    def of_splits(splits: Bools) -> Floats:
        found = map_threads(lambda split: _ks2d_statistic(x_ends, y_ranks, split[order]), list(splits))
        return np.array(list(found))

    return _distance(of_splits, n_first, len(points), permutations, seed)


@checks_arguments
def energy_distance(a: Any, b: Any, *, permutations: int = 199, seed: Seed = 0) -> Distance:
    """Székely's energy distance, 2 E|A - B| - E|A - A'| - E|B - B'|, of (n, D) and (m, D) samples.

    Each column is first divided by its standard deviation in both samples together, so units do not matter.
    It is exact, in time (n + m)² D and in memory that grows only with n + m.
    """
    points, n_first = _pool_samples(a, b)
    spread = points.std(axis=0)
    points = (points - points.mean(axis=0)) / np.where(spread > 0, spread, 1)
    step = max(1, _DISTANCES_AT_ONCE // len(points))

    def of_splits(splits: Bools) -> Floats:
        weights = np.where(splits.T, 1 / n_first, -1 / (len(points) - n_first))

        def pairs_from(start: int) -> Floats:
            own, onward = slice(start, start + step), slice(start, None)
            lengths = cdist(points[own], points[onward])
            # Pairs within these rows appear twice, and those with later rows once.
            lengths[:, :step] /= 2
            return np.asarray((weights[own] * (lengths @ weights[onward])).sum(axis=0))

        total = np.sum(list(map_threads(pairs_from, range(0, len(points), step))), axis=0)
        return np.where(-2 * total > _ROUNDING, -2 * total, 0.0)

    return _distance(of_splits, n_first, len(points), permutations, seed)


def ks1d(a: Floats, b: Floats) -> float:
    """The largest gap between the distribution functions of (n,) and (m,) values; NaN if either has none."""
    a, b = (np.sort(values[~np.isnan(values)]) for values in (a, b))
    if not len(a) or not len(b):
        return math.nan
    both = np.concatenate([a, b])
    gaps = a.searchsorted(both, "right") / len(a) - b.searchsorted(both, "right") / len(b)
    return float(np.abs(gaps).max())


def ks1d_distance(a: Floats, b: Floats, permutations: int) -> Distance:
    """`ks1d` of (n,) and (m,) values without blanks, which can be shuffled."""
    pooled = np.concatenate([a, b])
    order = pooled.argsort()
    is_last_tie = np.append(np.diff(pooled[order]) > 0, True)

    def of_splits(splits: Bools) -> Floats:
        gaps = (np.where(split[order], len(b), -len(a)).cumsum()[is_last_tie] for split in splits)
        return np.array([np.abs(each).max() / (len(a) * len(b)) for each in gaps])

    return _distance(of_splits, len(a), len(pooled), permutations, 0)


def _pool_samples(a: Any, b: Any) -> tuple[Floats, int]:
    """The complete rows of both samples, and how many are the first's."""
    role = "The second sample"
    first, names = as_numeric_table(a, "The first sample")
    second, own = as_numeric_table(b, role)
    places = column_places(role, second.shape, own, names, first.shape[1])
    if own and len(own) > len(places):
        extra = own[min(set(range(len(own))) - set(places))]
        raise InputError(f'{role} has the column "{extra}", which the other table lacks. Leave it out.')
    kept = complete_rows(first), complete_rows(second[:, places])
    if not all(map(len, kept)):
        raise InputError("Each sample needs at least one row without a blank.")
    return np.concatenate(kept), len(kept[0])


def _distance(
    of_splits: Callable[[Bools], Floats], n_first: int, n_points: int, permutations: int, seed: Seed
) -> Distance:
    """The samples' distance. `of_splits` gives one for each row of flags that mark the first sample."""
    if not isinstance(permutations, Integral) or permutations < 1:
        raise InputError(f"permutations must be a whole number from 1 up, not {permutations!r}.")
    statistic = float(of_splits(np.arange(n_points)[None] < n_first)[0])
    return Distance(statistic, (n_first, n_points - n_first), of_splits, permutations, seed_words(seed))


@kernel
def _ks2d_statistic(x_ends: Ints, y_ranks: Ints, in_first: Bools) -> float:
    """The 2-D KS statistic, by a sweep along x with a Fenwick tree over y.

    Points are sorted by x, and `x_ends` closes each run of equal x. `y_ranks` start at 1. A point of one
    sample weighs the other's size, with opposite signs. So sums are whole numbers, a quadrant's sum is
    proportional to the difference of the samples' shares in it, and the whole plane sums to 0.
    """
    n_first = in_first.sum()
    n_second, size = len(in_first) - n_first, y_ranks.max() + 1
    below, tree = np.zeros(size, np.int64), np.zeros(size, np.int64)
    for point in range(len(in_first)):
        below[y_ranks[point]] += n_second if in_first[point] else -n_first
    for rank in range(1, size):
        below[rank] += below[rank - 1]
    left = start = largest_first = largest_second = 0
    for end in x_ends:
        for point in range(start, end):
            weight, index = (n_second if in_first[point] else -n_first), y_ranks[point]
            left += weight
            while index < size:
                tree[index] += weight
                index += index & -index
        for point in range(start, end):
            corner, index = 0, y_ranks[point]
            under = below[index]
            while index:
                corner += tree[index]
                index &= index - 1
            gap = max(abs(corner), abs(left - corner), abs(under - corner), abs(corner - left - under))
            if in_first[point]:
                largest_first = max(largest_first, gap)
            else:
                largest_second = max(largest_second, gap)
        start = end
    return float((largest_first + largest_second) / (2 * n_first * n_second))
