"""The loads that every what-if starts from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cellfield.arrays import Floats

_MAX_ROWS = 32
_HOURS_PER_DAY = 24


@dataclass(frozen=True, eq=False)
class Reference:
    """The busy hour's loads.

    Attributes:
        loads: (R, N) on up to 32 of its snapshots, evenly spread. Where a load is unknown, the cell's own
            mean in that hour stands in; NaN if it has none.
        hour: the hour of the day; None if the times have no hours, and the busiest 24th of them were taken.
        growth_seen: how far the highest network load of the history lies above this one, as a share of it.
    """

    loads: Floats
    hour: int | None
    growth_seen: float

    @property
    def description(self) -> str:
        return "the busiest snapshots" if self.hour is None else f"the busy hour ({self.hour:02d}:00)"


def busy_hour(loads: Floats, times: NDArray[Any]) -> Reference:
    """The hour of the day with the highest mean network load. `loads` is (T, N) with NaN unknown."""
    known = ~np.isnan(loads)
    counts = known.sum(axis=1)
    # The few cells of a mostly blank snapshot say little about the network's load.
    rows = np.flatnonzero(counts >= np.median(counts[counts > 0]) / 2)
    levels = loads.sum(axis=1, where=known, dtype=float)[rows] / counts[rows]
    hours = np.zeros(len(rows), dtype=int)
    if times.dtype.kind == "M":
        hours = times[rows].astype("datetime64[h]").astype(int) % _HOURS_PER_DAY
    if np.ptp(hours):
        hour = int(max(np.unique(hours), key=lambda each: levels[hours == each].mean()))
        busy = hours == hour
    else:
        hour, busy = None, levels >= np.quantile(levels, 1 - 1 / _HOURS_PER_DAY)
    rows, level = rows[busy], levels[busy].mean()
    with np.errstate(invalid="ignore"):
        means = np.nansum(loads[rows], axis=0, dtype=float) / known[rows].sum(axis=0)
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), _MAX_ROWS)).round().astype(int)]
    filled = np.where(known[rows], loads[rows], means).astype(np.float32)
    return Reference(filled, hour, float(levels.max() / level - 1) if level > 0 else 0.0)
