"""Cells whose traffic has vanished, and counters that have stopped arriving."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammainc

from cellfield.arrays import Bools, Floats, Ints
from cellfield.monitoring.snapshots import Snapshots

# A cell is silent at or below the first share of its usual load at such a time. At the second it is dead,
# which is a greater surprise where loads vary widely.
_SILENT, _DEAD = 0.06, 1e-4
# A silent cell's state is set aside if it is silent, or dead, less often than this.
_SELDOM_SILENT, _SELDOM_DEAD = 0.01, 0.2
_LOAD_CLASSES = 6
_HOURS_PER_CLASS = 3
_CLOCK_CLASSES = 2 * 24 // _HOURS_PER_CLASS


@dataclass(frozen=True, eq=False)
class Habits:
    """What is usual for each of N cells at each of C kinds of time.

    A kind of time is three hours of a weekday or of a weekend. Without dates it is a level of network load.

    Attributes:
        load_steps: the network loads that part the kinds; empty if the clock does.
        usual_load: (C, N), NaN where there is none to speak of.
        silent, dead, missing: (C, N) the chances of having almost no traffic, none, and no counters.
        persistence: the chance that missing counters are missing in the next snapshot too.
    """

    load_steps: Floats
    usual_load: Floats
    silent: Floats
    dead: Floats
    missing: Floats
    persistence: float = 0.5

    @classmethod
    def fit(cls, history: Snapshots) -> "Habits":
        loads, steps = history.loads, np.empty(0)
        if loads is not None and not history.dated:
            steps = np.quantile(_network_load(loads), np.arange(1, _LOAD_CLASSES) / _LOAD_CLASSES)
        shape = (_CLOCK_CLASSES if history.dated else len(steps) + 1, history.labels.shape[1])
        silent, dead, missing = np.zeros((3, *shape), np.float32)
        habits = cls(steps, np.full(shape, np.nan, np.float32), silent, dead, missing)
        classes = habits.classes(history)
        # Loads that can be negative, as in dBm, are no traffic.
        if loads is not None and not np.any(loads < 0):
            sums, squares, counts = np.zeros((3, *shape))
            for kind, row in zip(classes, loads, strict=True):
                sums[kind] += (values := np.nan_to_num(row).astype(float))
                squares[kind] += values**2
                counts[kind] += ~np.isnan(row)
            overall = sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
            habits.usual_load[:] = np.where(counts, sums / np.maximum(counts, 1), overall)
            # A load that swings widely will come near zero some day, as a gamma law of its spread says.
            steadiness = ((sums**2 + 1e-30) / np.maximum(counts * squares - sums**2, 1e-30)).clip(0.05, 50)
            for chances, level in ((habits.silent, _SILENT), (habits.dead, _DEAD)):
                chances[:] = gammainc(steadiness, level * steadiness)
        absent = np.empty((3, *history.labels.shape), bool)
        for row, (_, *masks) in enumerate(habits.absences(history)):
            absent[:, row] = masks
        for chances, events in zip((habits.silent, habits.dead, habits.missing), absent, strict=True):
            np.maximum(chances, _habit(events, classes, shape[0]), out=chances)
        # The smaller a load, the more often it vanishes, so cells learn from those with a load like theirs.
        usual = np.nan_to_num(habits.usual_load / (np.nan_to_num(habits.usual_load).mean() + 1e-30))
        alike = np.digitize(usual, 2.0 ** np.arange(-6, 3))
        for chances in (habits.silent, habits.dead):
            floor = 1.0
            for group in (alike == number for number in np.unique(alike)):
                floor = min(floor, float(np.quantile(chances[group], 0.75)))
                chances[group] = np.maximum(chances[group], floor)
        # Cells that are mostly absent are new or retired, and say nothing of how long a gap lasts.
        gaps = absent[2][:, absent[2].mean(axis=0) < 0.5]
        again, before = np.count_nonzero(gaps[1:] & gaps[:-1]), np.count_nonzero(gaps[:-1])
        return replace(habits, persistence=(again + 5) / (before + 10))

    def without_silent(self, snapshots: Snapshots) -> Snapshots:
        """With no state for cells that have lost their traffic: their zeros may meet a rule for "bad"."""
        labels = snapshots.labels.copy()
        for row, (kind, silent, dead, _) in enumerate(self.absences(snapshots)):
            labels[row, silent & (self.silent[kind] < _SELDOM_SILENT) & (labels[row] > 0)] = -1
            labels[row, dead & (self.dead[kind] < _SELDOM_DEAD)] = -1
        return replace(snapshots, labels=labels)

    def classes(self, snapshots: Snapshots) -> Ints:
        """(T,) each snapshot's kind of time."""
        if len(self.load_steps) and snapshots.loads is not None:
            return np.searchsorted(self.load_steps, _network_load(snapshots.loads))
        day, hour = np.divmod(snapshots.week_hours, 24)
        return np.asarray((hour + 24 * (day >= 5)) // _HOURS_PER_CLASS % len(self.silent))

    def absences(self, snapshots: Snapshots) -> Iterator[tuple[int, Bools, Bools, Bools]]:
        """For each snapshot: its kind of time, and (N,) which cells are silent, dead, and without counters.

        A silent cell may have any state, or none: a ratio of no calls is exported as a blank, or as zero.
        """
        for row, kind in enumerate(self.classes(snapshots)):
            loads = np.inf if snapshots.loads is None else snapshots.loads[row]
            silent, dead = (loads <= level * self.usual_load[kind] for level in (_SILENT, _DEAD))
            yield kind, silent, dead, ~snapshots.known[row] & ~silent


def _network_load(loads: Floats) -> Floats:
    known = ~np.isnan(loads)
    return np.asarray(loads.sum(axis=1, where=known, dtype=float) / np.maximum(known.sum(axis=1), 1))


def _habit(events: Bools, classes: Ints, n_classes: int) -> Floats:
    """(C, N) chances of (T, N) events. A cell's longest run is left out: what happened once is no habit."""
    run, longest, end = np.zeros((3, events.shape[1]), np.int32)
    for row, happened in enumerate(events):
        run = (run + 1) * happened
        end[run > longest] = row
        np.maximum(longest, run, out=longest)
    counts, exposure = np.zeros((2, n_classes, events.shape[1]), np.float32)
    for row, (kind, happened) in enumerate(zip(classes, events, strict=True)):
        # A run through most of the history is the habit.
        kept = (row > end) | (row <= end - longest) | (2 * longest > len(events))
        counts[kind] += happened & kept
        exposure[kind] += kept
    common = np.median(counts.sum(axis=0) / exposure.sum(axis=0))
    unseen = min((counts.sum() + 1) / events.shape[1], 0.02)
    of_cell = (counts.sum(axis=0) + 30 * common + unseen) / (exposure.sum(axis=0) + 30)
    # The more that the kind of time explains, the less the cell's overall chance says about one kind.
    between = np.sum((counts - exposure * of_cell) ** 2 / np.maximum(exposure, 1), axis=0)
    explained = (between / (of_cell * (1 - of_cell) + 1e-9) - n_classes) / exposure.sum(axis=0)
    trust = np.minimum(4 / np.sqrt(of_cell), 1.01 / explained.clip(1e-6, 1) - 1)
    return np.asarray(((counts + trust * of_cell) / (exposure + trust)).clip(1e-7, 0.99))
