"""One column's values as normal scores and back: a Box-Cox curve, or its own quantiles where that misfits."""

import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import boxcox, inv_boxcox, ndtr, ndtri

from cellfield.arrays import Floats
from cellfield.calibration.distances import ks1d
from cellfield.calibration.stored import Stored

# Which Box-Cox power a pair of columns starts from.
Power: TypeAlias = Literal["fitted", "log", "none"]

_POWERS = np.linspace(-4, 3, 71)
_FITTED_SHARES = np.linspace(0.02, 0.98, 49)
# A value is a point mass if this share of the rows has it, and at least this many.
_MASS_SHARE, _MASS_ROWS = 0.005, 3
# A richer curve must remove a KS distance that is both beyond chance and large enough to matter.
_CHANCE, _MATTERS = 1.25, 0.02
_MAX_KNOTS = 201
_NO_KNOTS = np.empty(0)


@dataclass(frozen=True)
class Curve:
    """Box-Cox of (value - origin) / unit, continued straight outside [low, high] so that it has no pole."""

    power: float
    origin: float
    unit: float
    low: float
    high: float

    def __call__(self, values: Floats) -> Floats:
        scaled = (values - self.origin) / self.unit
        if self.power == 1:
            return scaled - 1
        inside = np.clip(scaled, self.low, self.high)
        return np.asarray(boxcox(inside, self.power) + (scaled - inside) * inside ** (self.power - 1))

    def inverse(self, warped: Floats) -> Floats:
        if self.power == 1:
            return (warped + 1) * self.unit + self.origin
        inside = np.clip(warped, *boxcox([self.low, self.high], self.power))
        scaled = inv_boxcox(inside, self.power)
        return np.asarray((scaled + (warped - inside) * scaled ** (1 - self.power)) * self.unit + self.origin)


@dataclass(frozen=True)
class Marginal:
    """A column whose `curve` is about normal, with this `centre` and `spread`.

    Attributes:
        knots, knot_scores: quantiles that overrule the curve between them. A point mass is two equal knots.
        walls: whether the first and the last knot are point masses that no value passes, such as full load.
        whole: whether all values are whole numbers.
    """

    curve: Curve
    centre: float
    spread: float
    knots: Stored
    knot_scores: Stored
    walls: tuple[bool, bool]
    whole: bool

    @property
    def is_constant(self) -> bool:
        return self.spread == 0

    @property
    def largest_mass(self) -> float:
        """The share of the rows in the largest point mass."""
        shares = np.diff(ndtr(self.knot_scores))[np.diff(self.knots) == 0]
        return 1.0 if self.is_constant else float(shares.max(initial=0))

    def scores(self, values: Floats, random: np.random.Generator) -> Floats:
        """(n,) normal scores. The rows of a point mass are spread at random over its range of scores."""
        if self.is_constant:
            return np.where(np.isnan(values), np.nan, random.standard_normal(len(values)))
        if not len(self.knots):
            return (self.curve(values) - self.centre) / self.spread
        scores = np.interp(values, self.knots, self.knot_scores)
        for end, beyond in ((0, values < self.knots[0]), (-1, values > self.knots[-1])):
            scores[beyond] += (self.curve(values[beyond]) - self.curve(self.knots[[end]])) / self.spread
        firsts = np.flatnonzero(np.diff(self.knots) == 0)
        if len(firsts):
            nearest = firsts[np.minimum(self.knots[firsts].searchsorted(values), len(firsts) - 1)]
            rows = np.flatnonzero(self.knots[nearest] == values)
            shares = ndtr(self.knot_scores)
            scores[rows] = ndtri(random.uniform(shares[nearest[rows]], shares[nearest[rows] + 1]))
        return scores

    def values(self, scores: Floats) -> Floats:
        """The inverse of `scores`."""
        if self.is_constant:
            return np.where(np.isnan(scores), np.nan, self.knots[0])
        if not len(self.knots):
            values = self.curve.inverse(self.centre + self.spread * scores)
        else:
            values = np.interp(scores, self.knot_scores, self.knots)
            for end, beyond in ((0, scores < self.knot_scores[0]), (-1, scores > self.knot_scores[-1])):
                if not self.walls[end]:
                    onward = self.spread * (scores[beyond] - self.knot_scores[end])
                    values[beyond] = self.curve.inverse(self.curve(self.knots[[end]]) + onward)
        return np.round(values) if self.whole else values


class _Column:
    """The distinct values of a column, and what they say about its shape."""

    def __init__(self, values: Floats) -> None:
        self.sorted = np.sort(values[~np.isnan(values)])
        self.distinct, counts = np.unique(self.sorted, return_counts=True)
        n = len(self.sorted)
        self.shares_through = np.cumsum(counts) / n
        self.shares_below = self.shares_through - counts / n
        self.is_mass = counts >= max(_MASS_ROWS, _MASS_SHARE * n)
        self.is_constant = len(counts) == 1
        # Counts thin out toward their ends. A pile at an end is a limit.
        self.walls = (
            bool(self.is_constant or (self.is_mass[0] and counts[0] > counts[1])),
            bool(self.is_constant or (self.is_mass[-1] and counts[-1] > counts[-2])),
        )
        self.points, self.point_scores = self._points()
        positive = self.sorted[self.sorted > 0]
        self.can_bend = self.distinct[0] >= 0 and len(self.points) > 3
        self._origin = -0.1 * float(np.median(positive)) if self.can_bend and self.distinct[0] == 0 else 0.0

    def _points(self) -> tuple[Floats, Floats]:
        """Values between the walls, with their scores, to which the curve is fitted."""
        low = self.shares_through[0] if self.walls[0] else 0.0
        high = self.shares_below[-1] if self.walls[1] else 1.0
        chosen = np.unique(self.shares_through.searchsorted(low + (high - low) * _FITTED_SHARES))
        if len(chosen) < 2:
            chosen = np.arange(len(self.distinct))
        return self.distinct[chosen], ndtri((self.shares_below + self.shares_through)[chosen] / 2)

    def misfits(self) -> Floats:
        """How far from normal each of `_POWERS` leaves the column, on a scale that adds over columns."""
        scaled = self.points - self._origin
        warped = boxcox(scaled / np.median(scaled), _POWERS[:, None])
        warped -= warped.mean(axis=1, keepdims=True)
        scores = self.point_scores - self.point_scores.mean()
        explained = (warped @ scores) ** 2 / ((warped**2).sum(axis=1) * (scores @ scores))
        return np.asarray(np.log(1 - explained + 1e-3))

    def marginal(self, power: float) -> Marginal:
        if self.can_bend:
            unit = float(np.median(self.points)) - self._origin
            low, high = (self.points[[0, -1]] - self._origin) / unit
            reach = 3 * (high - low)
            curve = Curve(power, self._origin, unit, float(max(low - reach, low / 4)), float(high + reach))
        else:
            curve = Curve(1.0, 0.0, float(np.abs(self.points).max()) or 1.0, 0.0, 0.0)
        whole = bool((self.distinct == np.round(self.distinct)).all())
        if self.is_constant:
            return Marginal(curve, 0.0, 0.0, self.distinct, np.zeros(1), self.walls, whole)
        warped, scores = curve(self.points), self.point_scores - self.point_scores.mean()
        spread = float((warped - warped.mean()) @ scores / (scores @ scores))
        centre = float(warped.mean() - spread * self.point_scores.mean())
        return Marginal(curve, centre, spread, _NO_KNOTS, _NO_KNOTS, self.walls, whole)

    def with_knots(self, marginal: Marginal) -> Marginal:
        if self.is_constant:
            return marginal
        n = len(self.sorted)
        # The outermost rows are too noisy to steer an extrapolation.
        tail = min(0.1, max(0.002, 10 / n))
        wanted = np.linspace(tail, 1 - tail, min(_MAX_KNOTS, max(5, n // 10)))
        is_knot = self.is_mass.copy()
        is_knot[self.shares_through.searchsorted(wanted)] = True
        # A mass's neighbours keep the gap beside it empty.
        is_knot[1:] |= self.is_mass[:-1]
        is_knot[:-1] |= self.is_mass[1:]
        middles = (self.shares_below + self.shares_through) / 2
        plain, inset = is_knot & ~self.is_mass, 1e-6 / n
        knots = np.concatenate([self.distinct[plain], np.tile(self.distinct[self.is_mass], 2)])
        starts, ends = self.shares_below[self.is_mass] + inset, self.shares_through[self.is_mass] - inset
        shares = np.clip(np.concatenate([middles[plain], starts, ends]), 0.5 / n, 1 - 0.5 / n)
        order = np.argsort(shares)
        return replace(marginal, knots=knots[order], knot_scores=ndtri(shares[order]))


def fit_marginals(simulated: Floats, measured: Floats, power: Power) -> tuple[Marginal, Marginal]:
    """The simplest pair of marginals that carries (n,) simulated values onto (m,) measured ones.

    The fewer the ways in which the two differ, the better they extrapolate. So one power for both is tried
    first, then a power each, and only then their quantiles.
    """
    source, target = columns = _Column(simulated), _Column(measured)
    misfits = [column.misfits() if column.can_bend else np.abs(_POWERS - 1) for column in columns]
    best = [float(_POWERS[misfit.argmin()].round(6)) for misfit in (*misfits, misfits[0] + misfits[1])]
    shared = {"fitted": best[2] if source.can_bend and target.can_bend else 1.0, "log": 0.0, "none": 1.0}[
        power
    ]
    tried = [(source.marginal(a), target.marginal(b)) for a, b in ((shared, shared), best[:2])]
    if source.is_mass.any() or target.is_mass.any() or source.is_constant or target.is_constant:
        return source.with_knots(tried[0][0]), target.with_knots(tried[0][1])
    chance = _CHANCE * math.sqrt(1 / len(source.sorted) + 1 / len(target.sorted))
    for start, end in tried:
        mapped = end.values((start.curve(source.sorted) - start.centre) / start.spread)
        if ks1d(mapped, target.sorted) <= max(chance, _MATTERS):
            return start, end
    return source.with_knots(tried[1][0]), target.with_knots(tried[1][1])
