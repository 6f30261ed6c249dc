"""The values that many rows of a column share, and why they do.

Rounding makes a row of masses, one step apart. A spike stands alone, as do zero drops, a reporting floor, a
default value and full load. A limit is a mass at either end, which no scenario passes.
"""

import math

import numpy as np

from cellfield.calibration.methods.normal_scores import tail_slope
from cellfield.core.arrays import Bools, Floats, Ints

# A value is a point mass if this share of the rows has it, and at least this many.
_MASS_SHARE, _MASS_ROWS = 0.005, 3
# So is a rarer one, if it stands out from the values beside it.
_RARE_SHARE, _RARE_ROWS = 0.0005, 8
# A value stands out if it has this many times the rows of another.
_STANDS_OUT = 5
# Values lie on a grid if none is farther from it than this, in steps. Exports round thirds and the like.
_OFF_GRID = 0.1
# With fewer values than this besides its spikes, a column is a set of levels.
_BODY_VALUES = 8


class PointMasses:
    """The masses among V rising `distinct` values, which have `counts` rows.

    Attributes:
        is_mass, is_spike: (V,) for each value.
        limits: whether the lowest value is a limit, and whether the highest is.
        resolution: the least distance between two values.
        largest_share: the share of the rows in the largest spike or limit.
        grid: one value and the step, if the column has masses and all its values are whole steps apart.
        free: the values between the limits. A spike next to a limit, as a floor is to zero, belongs to it.
        is_inner_spike: (V,) the spikes among those, if the column has other values too.
    """

    def __init__(self, distinct: Floats, counts: Ints) -> None:
        n_rows, gaps = counts.sum(), np.diff(distinct)
        self.resolution = float(gaps.min()) if len(gaps) else 0.0
        is_one_step = gaps < 1.5 * self.resolution
        before, after = np.append(0, counts[:-1]), np.append(counts[1:], 0)
        stands_out = counts >= _STANDS_OUT * np.minimum(before, after).clip(1)
        self.is_mass: Bools = (counts >= max(_MASS_ROWS, _MASS_SHARE * n_rows)) | (
            stands_out & (counts >= max(_RARE_ROWS, _RARE_SHARE * n_rows))
        )
        rounded_below = _shows_rounding(counts, self.is_mass, is_one_step)
        rounded_above = _shows_rounding(counts[::-1], self.is_mass[::-1], is_one_step[::-1])[::-1]
        self.is_spike: Bools = self.is_mass & ~rounded_below & ~rounded_above
        self.limits = self._is_limit(counts, slice(None)), self._is_limit(counts, slice(None, None, -1))
        is_pile = self.is_spike.copy()
        is_pile[[0, -1]] |= self.limits
        self.largest_share = float(counts[is_pile].max(initial=0) / n_rows)
        self.grid = _grid(distinct, gaps[is_one_step]) if len(gaps) and self.is_mass.any() else None
        others, is_free = np.flatnonzero(~self.is_spike), np.zeros(len(counts), dtype=bool)
        first, last = int(self.limits[0]), len(counts) - 1 - self.limits[1]
        if len(others) >= _BODY_VALUES:
            first = max(first, others[0]) if self.limits[0] else first
            last = min(last, others[-1]) if self.limits[1] else last
            is_free[first : last + 1] = True
        self.free, self.is_inner_spike = slice(first, last + 1), self.is_spike & is_free

    def _is_limit(self, counts: Ints, inward: slice) -> bool:
        """Counts thin out toward their ends, so a pile there is a limit. A spike beside it says nothing."""
        (count, *others), is_spike = counts[inward][:10], self.is_spike[inward][1:10]
        if not others:
            return True
        return bool(self.is_mass[inward][0] and count > min(others[0], others[is_spike.argmin()]))


def _shows_rounding(counts: Ints, is_mass: Bools, is_one_step: Bools) -> Bools:
    """(V,) whether the value one step before each has about as many rows, or ends a narrow mode."""
    before = np.append(0, counts[:-1] * is_one_step)
    is_flank = is_mass & (counts > _STANDS_OUT * before)
    return np.asarray((counts <= _STANDS_OUT * before) | np.append(False, is_flank[:-1] & is_one_step))


def _grid(distinct: Floats, single_steps: Floats) -> tuple[float, float] | None:
    n_steps = np.cumsum(np.round(np.diff(distinct) / single_steps.mean()))
    origin, step = float(distinct[0]), float((distinct[-1] - distinct[0]) / n_steps[-1])
    if np.abs(distinct[1:] - origin - step * n_steps).max() >= _OFF_GRID * step:
        return None
    # Without the noise in their last digits, the grid's values equal those that an export would hold.
    step = float(f"{step:.9g}") if step >= 1 else 1 / float(f"{1 / step:.9g}")
    return (0.0 if abs(math.remainder(origin, step)) < _OFF_GRID * step else origin), step


def with_wide_spikes(positions: Floats, scores: Floats, firsts: Ints, steepest: float) -> Floats:
    """Knots' rising positions along a curve, with room for each spike. `firsts` are their first knots.

    A spike of no width would be emptied by the slightest shift. Each gets the width that its rows would fill
    at the density beside it, but at most `steepest` for each score. The knots nearby close up to make room.
    """
    widened = positions.copy()
    for first in firsts.tolist():
        slopes = tail_slope(positions, scores, first, 1), tail_slope(positions, scores, first + 1, -1)
        half = min(slope for slope in (*slopes, steepest) if slope) * (scores[first + 1] - scores[first]) / 2
        below, above = widened[: first + 1], widened[first + 1 :]
        below -= (half - (below[-1] - below) / 2).clip(0)
        above += (half - (above - above[0]) / 2).clip(0)
    return widened
