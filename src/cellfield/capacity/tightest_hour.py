"""The hour of the day with the least room, which need not have the most load."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.optimize import brentq

from cellfield.capacity.base_case import BaseCase
from cellfield.capacity.headroom import LIMIT_ABOVE_REFERENCE, TOP_GROWTHS
from cellfield.capacity.simulated_hours import SimulatedHours

# Another hour is clearly tighter if its headroom is smaller by this share, and by this much growth.
_CLEAR_SHARE, _CLEAR_GROWTH = 0.1, 0.03
# The models are made for busy times, so hours with less of the busy hour's load are not tried.
_LEAST_LOAD = 1 / 3
# Hours are compared on the same days and shocks, so a few of each are enough.
_CELL_DAYS, _CELL_SHOCKS, _MOST_SHOCKS = 2**13, 2**14, 32


def at_tightest_hour(basis: BaseCase, limit: float | None, seed: int) -> BaseCase:
    """The base case at the busy hour, or at the hour with the least headroom if that is clearly less.

    That hour must also have more bad cells. Otherwise a quieter hour would win for being on a steeper part
    of the same curve.
    """
    busy_hour, hourly = basis.reference.busy_hour, np.nan_to_num(basis.hourly_loads)
    if busy_hour is None or not len(hourly) or basis.predictor is None:
        return basis
    days = basis.reference.loads
    count = int(np.clip(_CELL_DAYS // days.shape[1], 1, len(days)))
    ranks = ((np.arange(count) + 0.5) * len(days) / count).astype(int)
    scatter = basis.reference.scatter(np.argsort(np.nansum(days, axis=1))[ranks])

    def shares_at(hour: int) -> Callable[[float], float]:
        case = replace(basis, reference=replace(basis.reference, loads=hourly[hour] * scatter, hour=hour))
        shocks = int(np.clip(_CELL_SHOCKS // days.shape[1], 2, _MOST_SHOCKS))
        hours = (
            case.hours(seed)
            if case.uses_kpis
            else SimulatedHours(case.model, case.reference.loads, case.counted, case.spreads, seed, shocks)
        )
        return cache(lambda growth: float(hours.shares(hours.chances(growth)).mean()))

    busy, tightest, levels = shares_at(busy_hour), busy_hour, hourly.sum(axis=1)
    room = _headroom(busy, limit, TOP_GROWTHS[-1])
    room = max(room - max(_CLEAR_SHARE * abs(room), _CLEAR_GROWTH), -1)
    for hour in np.flatnonzero(levels >= _LEAST_LOAD * levels[busy_hour]).tolist():
        share = busy if hour == busy_hour else shares_at(hour)
        less = _headroom(share, limit, room) if share(room) > busy(room) else room
        if less < room and share(less) > busy(less):
            tightest, room = hour, less
    if tightest == basis.reference.hour:
        return basis
    loads = hourly[tightest] * basis.reference.scatter()
    # The growth seen stays: where a unit of load weighs more, the busy hour's higher loads are no evidence.
    moved = replace(basis.reference, loads=loads, hour=tightest, busy=tightest == busy_hour)
    return replace(basis, reference=replace(moved, instead_of=None if moved.busy else busy_hour))


def _headroom(share: Callable[[float], float], limit: float | None, most: float) -> float:
    """The growth, from -1 to `most`, at which the share of bad cells passes the limit."""
    level = share(0) + LIMIT_ABOVE_REFERENCE if limit is None else limit
    if share(most) <= level:
        return most
    least = 0.0 if most > 0 and share(0) <= level else -1.0
    if share(least) > level:
        return least
    return float(brentq(lambda growth: share(growth) - level, least, most, xtol=0.005))
