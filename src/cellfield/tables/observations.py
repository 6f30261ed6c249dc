"""States and loads of every cell at every time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cellfield.tables.clusters import Classifier
from cellfield.tables.source import Source

UNKNOWN = -1


@dataclass(frozen=True, eq=False, repr=False)
class Observations:
    """What an export says about N cells in T snapshots. Nothing is interpolated or filled in.

    Attributes:
        cells: the cells' ids as typed, sorted with the numbers in them by value.
        times: (T,) ascending datetime64[s], or int64 for a plain counter. Gaps have no entry.
        period: the commonest step of `times`, as timedelta64[s] or int; None for one snapshot.
        labels: (T, N) int8, from 0 (good) to `n_states - 1` (bad), and -1 where unknown.
        state_names: a word or two for each state.
        state_descriptions: each state in terms of the KPIs.
        loads: (T, N) float32, NaN where unknown; or None.
        sites: each cell's site, None where unknown; or None if the export has no site column.
        columns: the export's headers.
        notes: sentences on what was dropped or assumed.
        classifier: what turned KPIs into states, if they were clustered.
        source: how the export was read, with what it settled, such as the order of day and month, filled in.
        inputs: the paths or frames that were read.
    """

    cells: tuple[str, ...]
    times: NDArray[Any]
    period: np.timedelta64 | int | None
    labels: NDArray[np.int8]
    state_names: tuple[str, ...]
    state_descriptions: tuple[str, ...]
    loads: NDArray[np.float32] | None
    sites: tuple[str | None, ...] | None
    columns: tuple[str, ...]
    notes: tuple[str, ...]
    classifier: Classifier | None
    source: Source
    inputs: tuple[Any, ...]

    @property
    def n_states(self) -> int:
        return len(self.state_names)

    @cached_property
    def observed(self) -> int:
        """The number of cell-snapshots with a known state and, if there are loads, a known load."""
        return self._count(self.labels != UNKNOWN)

    @cached_property
    def bad(self) -> int:
        """How many of the observed are in the worst state."""
        return self._count(self.labels == self.n_states - 1)

    def states(self) -> NDArray[np.float32]:
        """(T, N) labels as `cellfield.fit` takes them: float32, with NaN where unknown."""
        states = self.labels.astype(np.float32)
        states[self.labels == UNKNOWN] = np.nan
        return states

    def _count(self, chosen: NDArray[np.bool_]) -> int:
        if self.loads is not None:
            chosen &= np.isfinite(self.loads)
        return int(np.count_nonzero(chosen))

    def __repr__(self) -> str:
        return f"Observations({len(self.times)} snapshots, {len(self.cells)} cells, {self.n_states} states)"
