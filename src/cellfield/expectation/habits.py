"""The hours at which a cell is off by habit, such as a carrier that sleeps every night to save energy."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.times import has_dates, hours_of_week, median_step
from cellfield.parallel.slabs import Slabs, partitions_or_none

# A cell is out of service below this availability. Shorter breaks are restarts, or the counter's rounding.
LEAST_AVAILABILITY = 0.9
# In a longer period, such as a day, being down for this long is an outage too.
_LONGEST_BREAK_S = 3500
_NIGHT, _DAYTIME = np.isin(np.arange(24), [23, 0, 1, 2, 3, 4, 5]), slice(9, 22)
# A habit shows at one hour on this share of the days, and on so many at least. At night it is likelier.
_SHARE_OF_DAYS, _DAYS_BY_NIGHT, _DAYS_BY_DAY = 0.1, 2, 3
# A quiet cell may be empty by chance, but not down. So two nights down are a habit only in a short history.
_MOST_NIGHTS_FOR_TWO_DOWN = 7
# A cell is idle at this share of its mean load, and sleeps on demand if it is so for this share of daytime.
_IDLE, _SHARE_OF_DAYTIME = 0.03, 0.015


@dataclass(frozen=True, eq=False)
class Habits:
    off: Bools  # (168, N) by hour of the week: it has no traffic, or no service
    down: Bools  # (168, N) it has no service. A cell that is merely empty is still expected to be available.
    on_demand: Bools  # (N,) it also sleeps by day, at no fixed hour, so a loss of traffic says nothing
    least_availability: float = LEAST_AVAILABILITY

    def usually_off(self, week_hours: Ints, on_holiday: Bools) -> Bools:
        """(T, N) whether having no service or no traffic is nothing unusual."""
        return by_day(self.off.__getitem__, week_hours, on_holiday)

    def usually_down(self, week_hours: Ints, on_holiday: Bools) -> Bools:
        """(T, N) the same for having no service."""
        return by_day(self.down.__getitem__, week_hours, on_holiday)


def by_day(usual: Callable[[Ints], NDArray[Any]], week_hours: Ints, on_holiday: Bools) -> NDArray[Any]:
    """(..., T, N) what is `usual` at (T,) hours of the week or, `on_holiday`, at those hours of a Sunday."""
    if not on_holiday.any():
        return usual(week_hours)
    return np.where(on_holiday, usual(on_weekend(week_hours)), usual(week_hours))


def on_weekend(week_hours: Ints) -> Ints:
    return np.where(week_hours < 120, week_hours % 24 + 144, week_hours)


def traffic_of(loads: Floats | None, kpis: Mapping[str, Floats]) -> Floats | None:
    """What falls to nothing in a dead cell: the load, or else PRB use or throughput."""
    return kpis.get("prb", kpis.get("throughput")) if loads is None else loads


def is_off_now(
    loads: Floats | None, availability: Floats | None, least: float = LEAST_AVAILABILITY
) -> Bools | bool:
    """Where a cell has no traffic, or is out of service for all or part of the period."""
    return (loads is not None and loads == 0) | (availability is not None and availability < least)


def fit_habits(
    times: NDArray[Any], loads: Slabs | None, availability: Slabs | None, left_out: Slabs | None = None
) -> Habits:
    """From (T,) ascending times, and (T, N) loads, availability or both."""
    off, down, on_demand = np.zeros((168, 1), bool), np.zeros((168, 1), bool), np.zeros(1, bool)
    if availability is not None:
        off = down = hours_down(times, availability, left_out)
    if loads is not None:
        mean = loads.partitions.total(lambda slab: np.nansum(slab, axis=0, dtype=float)) / len(times)
        counts = _counts_up_to(_IDLE * mean, times, loads, left_out)
        off, on_demand = down | _habitual_hours(times, counts), _sleeps_on_demand(times, counts)
    return Habits(off, np.broadcast_to(down, off.shape), on_demand, _least_availability(times))


def _least_availability(times: NDArray[Any]) -> float:
    if not has_dates(times):
        return LEAST_AVAILABILITY
    return max(LEAST_AVAILABILITY, 1 - _LONGEST_BREAK_S / median_step(times))


def hours_down(times: NDArray[Any], availability: Slabs, left_out: Slabs | None = None) -> Bools:
    """(168, N) the hours of the week at which each cell is out of service by habit."""
    counts = _counts_up_to(_least_availability(times) - 1e-6, times, availability, left_out)
    return _habitual_hours(times, counts, _MOST_NIGHTS_FOR_TWO_DOWN)


def _counts_up_to(limit: Floats | float, times: NDArray[Any], values: Slabs, left_out: Slabs | None) -> Ints:
    """(168, N) how often each cell's value was no more than the limit."""

    def count(slab: Floats, week_hours: Ints, is_left_out: Bools | None) -> Ints:
        counts = np.zeros((168, slab.shape[1]), np.int16)
        for hour, row in zip(
            week_hours, (slab <= limit) & (is_left_out is None or ~is_left_out), strict=True
        ):
            counts[hour] += row
        return counts

    hours = [hours_of_week(times[rows]) for rows in values.rows]
    return np.asarray(values.partitions.total(count, hours, partitions_or_none(left_out, values)))


def _habitual_hours(times: NDArray[Any], counts: Ints, most_nights_for_two: float = np.inf) -> Bools:
    if not has_dates(times):
        return np.tile(counts[0] >= max(_SHARE_OF_DAYS * len(times), _DAYS_BY_DAY), (168, 1))
    seen = np.bincount(hours_of_week(times), minlength=168)[:, None]
    distinct_hours = hours_of_week(np.unique(times.astype("datetime64[h]")))
    n_weeks = np.bincount(distinct_hours, minlength=168)[:, None]
    weeks_off = (counts * (n_weeks / np.maximum(seen, 1))).astype(np.float32)
    days_off, n_days = (each.reshape(7, 24, -1).sum(axis=0) for each in (weeks_off, n_weeks))
    # An outage that lasts for days adds the same to every hour, and is no habit unless it fills the history.
    beyond_outages = days_off - days_off[n_days[:, 0] > 0].min(axis=0)
    is_likelier = _NIGHT[:, None] & (n_days <= most_nights_for_two)
    fewest = np.where(is_likelier, np.clip(n_days, 1, _DAYS_BY_NIGHT), _DAYS_BY_DAY)
    is_daily = (beyond_outages >= np.maximum(_SHARE_OF_DAYS * n_days, fewest)) | (
        days_off >= np.maximum(0.75 * n_days, fewest)
    )
    off = np.tile(is_daily, (7, 1)) | (weeks_off >= np.maximum(0.75 * n_weeks, 2))
    # The switching times vary with the traffic.
    return np.asarray(off | np.roll(off, 1, axis=0) | np.roll(off, -1, axis=0))


def _sleeps_on_demand(times: NDArray[Any], counts: Ints) -> Bools:
    """(N,) idle for part of the daytime on several days of the week. One long outage gives two such days."""
    seen = np.bincount(hours_of_week(times), minlength=168).reshape(7, 24)[:, _DAYTIME]
    daily = counts.reshape(7, 24, -1)[:, _DAYTIME]
    evenly = daily.min(axis=1, where=seen[..., None] > 0, initial=np.iinfo(np.int16).max)
    n_days = np.count_nonzero(daily.max(axis=1) > evenly, axis=0)
    return np.asarray((n_days >= _DAYS_BY_DAY) & (daily.sum(axis=(0, 1)) >= _SHARE_OF_DAYTIME * seen.sum()))
