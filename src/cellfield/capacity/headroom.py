"""Headroom: the expected share of bad cells as every cell's load grows, and where it passes a limit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from cellfield.capacity.reference_hours import ReferenceHours
from cellfield.core.arrays import Bools, Floats
from cellfield.parallel.threads import map_threads

# The quantiles that bound every band and range.
BAND = (0.05, 0.95)
# The model's error is tried at these evenly spread normal scores.
ERROR_SCORES = ndtri((np.arange(15) + 0.5) / 15)
LIMIT_ABOVE_REFERENCE = 0.1
# The growths at which a curve may end.
TOP_GROWTHS = (0.5, 1.0, 2.0)
# A curve's steps. It has fewer from `_LARGE_NODES` cells up.
_STEPS, _STEPS_LARGE, _LARGE_NODES = 20, 10, 500


@dataclass(frozen=True, eq=False)
class GrowthCurve:
    """Shares of bad cells at G growths of the reference loads. A growth of 0.2 is 20% more load.

    Attributes:
        growth, expected: (G,).
        low, high: (G,) the band that holds 90% of such hours, allowing for the model's error.
        uncoupled: (G,) the expected share if each cell's neighbours stayed in their reference states. None
            unless the data show coupling between sites.
        reference_share: the expected share with no growth.
        limit: by default, 10 points above that.
        headroom: the growth at which `expected` passes the limit. It is negative if the limit is passed
            already, and None if it is not crossed within `growth`.
        headroom_range: the central 90% of that under the model's error; None past the curve's ends.
        growth_seen: larger growths lie beyond the network loads of the history.
    """

    growth: Floats = field(repr=False)
    expected: Floats = field(repr=False)
    low: Floats = field(repr=False)
    high: Floats = field(repr=False)
    uncoupled: Floats | None = field(repr=False)
    reference_share: float
    limit: float
    headroom: float | None
    headroom_range: tuple[float | None, float | None]
    growth_seen: float


def growth_curve(
    hours: ReferenceHours,
    plausible: Sequence[ReferenceHours],
    limit: float | None,
    growth_seen: float,
    growth_error: float,
) -> GrowthCurve:
    """The curve from `hours`. Its band and range come from any `plausible` hours, and a back-test's error."""

    @cache
    def share(growth: float) -> float:
        return float(hours.shares(hours.chances(growth)).mean())

    level = share(0) + LIMIT_ABOVE_REFERENCE if limit is None else limit
    steps = _STEPS if len(hours.counted) < _LARGE_NODES else _STEPS_LARGE
    if share(0) > level:
        growth = np.linspace(-1, 0.25, steps + 1)
    else:
        # End the curve well past the headroom, so that its range fits too.
        top = next((top for top in TOP_GROWTHS if share(top / 2) > level), TOP_GROWTHS[-1])
        growth = np.linspace(0, top, steps + 1)
    headroom = None
    if step := int(np.argmax(np.array(list(map_threads(share, growth.tolist()))) > level)):
        headroom = float(brentq(lambda each: share(each) - level, growth[step - 1], growth[step], xtol=5e-4))
        growth = np.union1d(growth, [headroom])
    expected = np.array([share(each) for each in growth])

    further = growths_with_error(growth[-1], growth_error)[-1]
    nodes = np.union1d(growth, [further])
    means, drawn = outcomes(plausible or [hours], list(nodes))
    low, high = np.transpose([band(nodes, drawn, growths_with_error(each, growth_error)) for each in growth])
    means = means[:, : len(growth)]
    if limit is None:
        # This limit moves with the reference share, so only the rise counts.
        means -= means[:, :1]
    margin = ndtri(BAND[1]) * means.std(axis=0, ddof=1) if plausible else 0.0
    ends = [crossing(growth, expected + sign * margin, level) for sign in (1, -1)]
    if headroom is not None and growth_error:
        errors = np.sort(growths_with_error(headroom, growth_error, ndtri(BAND))) - headroom
        for side, (end, error) in enumerate(zip(ends, errors, strict=True)):
            if end is not None:
                end = max(headroom + float(np.copysign(np.hypot(end - headroom, error), error)), -1)
                ends[side] = end if end <= TOP_GROWTHS[-1] else None
    uncoupled = hours.uncoupled_shares(growth) if hours.spreads else None
    return GrowthCurve(
        growth, expected, low, high, uncoupled, share(0), level, headroom, (ends[0], ends[1]), growth_seen
    )


def growths_with_error(growth: Floats | float, growth_error: float, scores: Floats = ERROR_SCORES) -> Floats:
    """(S, ...) the growths that would act as this one, if the model erred by each of these normal scores."""
    powers = np.exp(growth_error * np.asarray(scores))
    return np.asarray(
        (1 + np.asarray(growth)) ** powers.reshape(-1, *[1] * np.ndim(growth)) - 1
        if growth_error
        else [growth]
    )


def outcomes(
    models: Sequence[ReferenceHours], growths: Sequence[Floats | float], held: Bools | None = None
) -> tuple[Floats, Floats]:
    """(M, G) each model's expected share of bad cells, and (G, L) that share in the hours of them all."""
    found = list(map_threads(lambda pair: pair[0].outcomes(pair[1], held), list(product(models, growths))))
    means, drawn = (np.reshape(each, (len(models), len(growths), -1)) for each in zip(*found, strict=True))
    return means[:, :, 0], np.hstack(list(drawn))


def band(nodes: Floats, drawn: Floats, points: Floats) -> Floats:
    """The ends of the band over all `points`, from (G, L) shares that are `drawn` at the (G,) `nodes`."""
    weights = np.transpose([np.interp(points, nodes, each) for each in np.eye(len(nodes))])
    return np.asarray(np.quantile(weights @ drawn, BAND))


def crossing(growth: Floats, shares: Floats, level: float) -> float | None:
    """The growth at which the shares first pass a level; None if they never do, or start above it."""
    step = int(np.argmax(shares > level))
    around = slice(step - 1, step + 1)
    return float(np.interp(level, shares[around], growth[around])) if step else None
