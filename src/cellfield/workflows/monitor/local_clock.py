"""Times as the export has them. The model's own clock ignores daylight saving."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cellfield.core.arrays import Floats
from cellfield.core.times import has_dates
from cellfield.tables.pivot.timeline import time_zone
from cellfield.workflows.alarm_log import AlarmLog
from cellfield.workflows.clock import Clock


def unix_seconds(times: NDArray[Any], held: Mapping[str, Any]) -> Floats:
    """Dates on the model's clock as Unix time, given an arrival's `held`.

    If neither a zone nor the stamps tell the clock's offset from UTC, it is taken for this machine's.
    """
    seconds = times.astype("datetime64[s]")
    if "utc_offset_s" in held:
        return np.asarray(seconds.astype(np.int64) - float(np.asarray(held["utc_offset_s"])))
    return np.array([time.timestamp() for time in seconds.tolist()], float)


def local_times(times: NDArray[Any], held: Mapping[str, Any]) -> NDArray[Any]:
    """Dates on the model's clock, as the zone's clocks showed them."""
    if "timezone" not in held or "utc_offset_s" not in held or not has_dates(times):
        return times
    zone = time_zone(str(held["timezone"]))
    local = [datetime.fromtimestamp(each, zone).replace(tzinfo=None) for each in unix_seconds(times, held)]
    return np.array(local, "datetime64[s]")


@dataclass(frozen=True)
class LocalClock(Clock):
    """Its `times` are on the model's clock, and its `labels` in the zone that is `held`, if any."""

    held: Mapping[str, Any]

    def tail(self, count: int) -> Clock:
        return replace(self, times=self.times[-count:])

    @cached_property
    def labels(self) -> list[str]:
        return Clock(local_times(self.times, self.held), self.period).labels


@dataclass(frozen=True, eq=False)
class LocalLog(AlarmLog):
    """A log to show, whose times are labelled by a `LocalClock`."""

    held: Mapping[str, Any] = field(default_factory=dict)

    def _clock_of(self, ticks: Any) -> Clock:
        return LocalClock(super()._clock_of(ticks).times, self.period, self.held)


def in_local_time(log: AlarmLog, held: Mapping[str, Any]) -> AlarmLog:
    if "timezone" not in held:
        return log
    # Shifting labels the incidents anew.
    return LocalLog(**{each.name: getattr(log, each.name) for each in fields(log)}, held=held).shifted(0)
