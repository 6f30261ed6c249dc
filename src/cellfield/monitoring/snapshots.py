"""Users' states, loads and times, checked once and put in order of time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cellfield.arrays import Bools, Floats, Ints
from cellfield.errors import InputError
from cellfield.estimation.inputs import as_labels, as_loads, as_times, time_order
from cellfield.model import Model

_BLOCK_VALUES = 2**22
_MOST_LOG_ODDS = 9.0


@dataclass(frozen=True, eq=False)
class Snapshots:
    """T snapshots of N nodes, the earliest first.

    Attributes:
        labels: (T, N) int8 from 0 (good) up, and -1 where unknown.
        loads: (T, N), NaN where unknown; or None.
        times: (T,) datetime64[s] or numbers.
    """

    labels: Ints
    loads: Floats | None
    times: NDArray[Any]

    @classmethod
    def checked(
        cls, model: Model, states: ArrayLike, loads: ArrayLike | None, times: ArrayLike | None
    ) -> tuple["Snapshots", Ints]:
        """The snapshots, and the user's row for each."""
        labels = as_labels(states, model.network)
        if labels.max() >= model.n_states:
            raise InputError(f"The model has {model.n_states} states, but state {labels.max()} occurs.")
        if loads is None and (np.any(model.sensitivity) or model.neighbour_sensitivity):
            raise InputError("This model depends on load, so the monitor needs the loads too.")
        values = None if loads is None else as_loads(loads, model.network, len(labels), states)
        stamps = np.arange(len(labels)) if times is None else as_times(times)
        order = time_order(stamps, len(labels))
        given = cls(labels, values, stamps)
        return given[order] if np.any(np.diff(order) < 0) else given, order

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice | Ints | Bools) -> "Snapshots":
        return Snapshots(
            self.labels[rows], None if self.loads is None else self.loads[rows], self.times[rows]
        )

    @property
    def dated(self) -> bool:
        return self.times.dtype.kind == "M"

    @cached_property
    def ticks(self) -> Floats:
        """(T,) the times as numbers; seconds if they are dates."""
        return (self.times.astype(np.int64) if self.dated else self.times).astype(float)

    @cached_property
    def week_hours(self) -> Ints:
        """(T,) from 0 at Monday's midnight to 167; all zero if the times are no dates."""
        return week_hours_of(self.ticks) * self.dated

    @cached_property
    def known(self) -> Bools:
        """(T, N) where both state and load are known."""
        return self.labels >= 0 if self.loads is None else (self.labels >= 0) & ~np.isnan(self.loads)

    def blocks(self) -> list[slice]:
        """Runs of rows that are small enough to hold several arrays of floats for."""
        length = max(_BLOCK_VALUES // self.labels.shape[1] // 16, 1) * 16
        return [slice(start, start + length) for start in range(0, len(self), length)]

    def log_odds(self, model: Model) -> Floats:
        """(q - 1, T, N) float32: the model's log-odds of being above each state, from the loads alone."""
        result = np.empty((model.n_states - 1, *self.labels.shape), np.float32)
        for rows in self.blocks():
            loads = np.zeros((1, model.network.n_nodes)) if self.loads is None else self.loads[rows]
            below = model.state_probabilities(loads, method="mean_field")[..., :-1].cumsum(axis=2)
            below = np.nan_to_num(np.moveaxis(below, 2, 0), nan=0.5).clip(1e-9, 1 - 1e-9)
            result[:, rows] = np.log((1 - below) / below).clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS)
        return result


def week_hours_of(seconds: Floats) -> Ints:
    """From 0 at Monday's midnight to 167, for seconds since 1970."""
    return (seconds // 3600 + 72).astype(np.int64) % 168
