"""Alarms on the network's share of bad cells, given its load."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from cellfield.arrays import Bools, Floats, Ints
from cellfield.errors import InputError
from cellfield.estimation.inputs import as_labels, as_loads, time_order
from cellfield.model import Model
from cellfield.monitoring.counts import CountScatter

_MIN_HISTORY = 12
_BLOCK_VALUES = 2**22


class Monitor:
    """Flags snapshots in which more cells are bad than their loads explain.

    Args:
        model: a fitted model of N nodes.
        false_alarm_rate: the most that a healthy snapshot's chance of an alarm should be.
    """

    def __init__(self, model: Model, false_alarm_rate: float = 0.01) -> None:
        if not 0 < false_alarm_rate < 0.5:
            raise InputError(f"The false alarm rate must lie between 0 and 0.5, not {false_alarm_rate}.")
        self.model, self.false_alarm_rate = model, false_alarm_rate
        # Calibration learns what the shock does to the count, which is cheaper than integrating it out.
        self._unshocked = model.replace(shock_sd=0.0)
        self._scatter: CountScatter | None = None
        self._fewest_known = 1.0

    def calibrate(
        self, states: ArrayLike, loads: ArrayLike | None = None, times: ArrayLike | None = None
    ) -> "Monitor":
        """Learn how the share of bad cells scatters from a history, which may hold a few incidents.

        `states` and `loads` are (T, N) and `times` is (T,), as in `fit`. Returns this monitor.
        """
        labels, values = self._checked(states, loads, times)
        bad, known, modelled = self._counts(labels, values)
        if np.count_nonzero(known) < _MIN_HISTORY:
            raise InputError(f"Calibration takes at least {_MIN_HISTORY} snapshots with known states.")
        self._fewest_known = float(np.median(known[known > 0])) / 2
        judged = known >= self._fewest_known
        self._scatter = CountScatter.fit(bad[judged], known[judged], modelled[judged])
        return self

    def score(
        self, states: ArrayLike, loads: ArrayLike | None = None, times: ArrayLike | None = None
    ) -> pl.DataFrame:
        """A table with a row for each of T snapshots, given as in `calibrate`. The monitor is not changed.

        Columns:
            time: as given, or the row's number.
            alarm: whether `observed_share` is above `high_share`.
            cells: for an alarm, the nodes to blame, the most suspect first.
            known, bad: how many cells have a known state and load, and how many of those are bad.
            observed_share, expected_share, low_share, high_share: of the known cells. A healthy snapshot
                leaves the band on either side with a chance of at most the false alarm rate.
            p_value: a healthy snapshot's chance of this many bad cells or more.

        A snapshot with under half the usual number of known cells is not judged: its shares are null.
        """
        if self._scatter is None:
            raise InputError("Call calibrate(states, loads) with a history before scoring.")
        labels, values = self._checked(states, loads, times)
        bad, known, modelled = self._counts(labels, values)
        judged = known >= self._fewest_known
        scatter, rate, given = self._scatter, self.false_alarm_rate, (known[judged], modelled[judged])
        observed, expected, low, high, p_value = np.full((5, len(labels)), np.nan)
        observed[judged], expected[judged] = bad[judged] / known[judged], scatter.mean(modelled[judged])
        low[judged] = scatter.highest_count(*given, 1 - rate) / known[judged]
        high[judged] = scatter.highest_count(*given, rate) / known[judged]
        p_value[judged] = scatter.chance_of_at_least(bad[judged], *given)
        alarm = p_value <= self.false_alarm_rate
        cells: list[list[int]] = [[] for _ in labels]
        for row, is_bad, is_known, chances in self._snapshots(labels, values, np.flatnonzero(alarm)):
            excess = max(int(np.ceil(bad[row] - known[row] * expected[row])), 1)
            cells[row] = self._suspects(is_bad, is_known, chances)[:excess].tolist()
        columns = {
            "time": _time_column(np.arange(len(labels)) if times is None else np.asarray(times)),
            "alarm": alarm,
            "cells": pl.Series(cells, dtype=pl.List(pl.Int64)),
            "known": known,
            "bad": bad,
            "observed_share": observed,
            "expected_share": expected,
            "low_share": low,
            "high_share": high,
            "p_value": p_value,
        }
        return pl.DataFrame(columns, nan_to_null=True)

    def _checked(
        self, states: ArrayLike, loads: ArrayLike | None, times: ArrayLike | None
    ) -> tuple[Ints, Floats]:
        labels = as_labels(states, self.model.network)
        time_order(times, len(labels))
        if labels.max() >= self.model.n_states:
            raise InputError(f"The model has {self.model.n_states} states, but state {labels.max()} occurs.")
        if loads is not None:
            return labels, as_loads(loads, self.model.network, len(labels))
        if np.any(self.model.sensitivity):
            raise InputError("This model depends on load, so the monitor needs the loads too.")
        return labels, np.broadcast_to(np.float32(0), labels.shape)

    def _snapshots(
        self, labels: Ints, loads: Floats, rows: Ints
    ) -> Iterator[tuple[int, Bools, Bools, Floats]]:
        """Each row, with (N,) which cells are bad, which are known, and their chances of being bad."""
        length = max(_BLOCK_VALUES // labels.shape[1], 1)
        for start in range(0, len(rows), length):
            block = rows[start : start + length]
            known = (labels[block] >= 0) & ~np.isnan(loads[block])
            bad = known & (labels[block] == self.model.n_states - 1)
            chances = self._unshocked.bad_probability(loads[block], method="mean_field")
            yield from zip(block, bad, known, chances, strict=True)

    def _counts(self, labels: Ints, loads: Floats) -> tuple[Ints, Ints, Floats]:
        """(T,) each: the numbers of bad and of known cells, and the model's share of bad ones among those."""
        snapshots = self._snapshots(labels, loads, np.arange(len(labels)))
        sums = [(bad.sum(), known.sum(), chances.sum(where=known)) for _, bad, known, chances in snapshots]
        bad, known, expected = map(np.array, zip(*sums, strict=True))
        return bad, known, expected / np.maximum(known, 1)

    def _suspects(self, bad: Bools, known: Bools, chances: Floats) -> Ints:
        """The bad cells, by how much worse than expected they and their neighbours are."""
        edges, surprise = self.model.network.edges, np.where(known, bad - chances, 0)
        around = np.bincount(edges.ravel(), surprise[edges[:, ::-1].ravel()], len(bad))
        suspicion = surprise + around / np.maximum(self.model.network.degrees, 1)
        return np.flatnonzero(bad)[np.argsort(-suspicion[bad], kind="stable")]


def _time_column(times: np.ndarray) -> pl.Series:
    # Polars takes no NumPy unit coarser than milliseconds.
    return pl.Series(times.astype("datetime64[us]") if times.dtype.kind == "M" else times)
