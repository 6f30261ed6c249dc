"""`Monitor`: alarms for snapshots that their loads do not explain."""

from collections.abc import Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import replace
from functools import cached_property, partial
from numbers import Real
from typing import Any, cast

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from cellfield.core.archive import from_folder, into_folder
from cellfield.core.arrays import Floats, Ints
from cellfield.core.errors import InputError
from cellfield.core.kpi_roles import watched
from cellfield.core.options import checks_arguments
from cellfield.core.progress import Progress, checked_progress
from cellfield.expectation.expectation import Expectation
from cellfield.expectation.habits import is_off_now
from cellfield.expectation.robust_fit import fit_expectation
from cellfield.model.model import Model
from cellfield.monitoring.absences import AbsenceRates
from cellfield.monitoring.alarms import Detector, SnapshotScore
from cellfield.monitoring.kinds import ABSENCES, KINDS
from cellfield.monitoring.kpi_scan import KpiScan
from cellfield.monitoring.lasting_faults import lasting_faults
from cellfield.monitoring.memory import Memory
from cellfield.monitoring.null_model import NullModel
from cellfield.monitoring.periods import Calendar, Period
from cellfield.monitoring.scan_statistic import ScanStatistic
from cellfield.monitoring.schedule import Schedule
from cellfield.monitoring.score_table import score_table
from cellfield.monitoring.snapshots import Kpis, Snapshots, SnapshotSlabs
from cellfield.monitoring.thresholds import Tail, Thresholds
from cellfield.parallel.pool import HERE, Partitions, Pool
from cellfield.parallel.slabs import Slabs
from cellfield.parallel.threads import one_blas_thread

_MIN_HISTORY = 12
# A history's snapshot is a clear incident if a healthy one has less than this chance of being as extreme.
_CLEAR = 3e-4
_FOR_SHIFT = 1000  # cells
_FEW = 0.01  # as a share of the history
_REGION_CELLS = 1000  # about as many as have a window on one regional fault
_ORDINARY = Calendar()


class Monitor:
    """Finds network-wide, regional and slow excesses of bad cells, sleeping cells and missing counters.

    Given KPIs, it also finds the faults that their values show, and names each alarm's cause.

    Args:
        model: a fitted model of N nodes.
        false_alarm_rate: a healthy snapshot's chance of an alarm, of all kinds together.
    """

    @checks_arguments
    def __init__(self, model: Model, false_alarm_rate: float = 0.01) -> None:
        if not isinstance(model, Model):
            raise InputError(f"A monitor takes a model, such as fit.model, not a {type(model).__name__}.")
        if not (isinstance(false_alarm_rate, Real) and 0 < float(false_alarm_rate) < 0.5):
            raise InputError(f"The false alarm rate must lie between 0 and 0.5, not {false_alarm_rate!r}.")
        self.model: Model = model
        self.false_alarm_rate: float = false_alarm_rate
        # The null model learns what the shock does, which is cheaper than integrating it out.
        self._unshocked: Model = model.replace(shock_sd=0.0)
        self._fitted: NullModel | None = None
        self.expectation: Expectation | None = None
        self._pool: Pool = HERE

    @checks_arguments
    @one_blas_thread()
    def calibrate(
        self,
        states: ArrayLike | Slabs,
        loads: ArrayLike | Slabs | None = None,
        times: ArrayLike | None = None,
        *,
        kpis: Kpis | None = None,
        left_out: Sequence[Period] | None = None,
        progress: Progress | None = None,
    ) -> "Monitor":
        """Learn what is usual from a history, of which up to 15% may be incidents. Returns this monitor.

        Args:
            states, loads: (T, N), as in `fit`.
            times: (T,) dates or numbers; without them rows are consecutive. With dates, the hour of the day
                and of the week explains what the load does not.
            kpis: (T, N) values by name. A role's name, such as "prb", says what they are, and that they
                are in its unit: shares from 0 to 1, Mbit/s, dB or metres. "drops_weight" and the like give
                the attempts behind a rate. Any other name is watched for any large change.
            left_out: what is not to be learnt from. By default, the faults that are found to have lasted for
                days when the history ends.
            progress: called with the share of the work that is done.
        """
        history, _ = SnapshotSlabs.checked(self.model, states, loads, times, kpis)
        self._learn(history, left_out, checked_progress(progress))
        return self

    @one_blas_thread()
    def calibrate_and_score(
        self, history: SnapshotSlabs, left_out: Sequence[Period], calendar: Calendar, advance: Progress
    ) -> pl.DataFrame:
        """`calibrate` and then `score` on one history, which share their belief propagation."""
        log_odds = self._learn(history, left_out, lambda share: advance(0.7 * share))
        history = history.with_calendar(calendar)
        log_odds = log_odds.map(self._null_model.corrected, history.slabs)
        return self._scores(history, log_odds, self.blank_memory())[0]

    def _learn(
        self, history: SnapshotSlabs, left_out: Sequence[Period] | None, advance: Progress
    ) -> Partitions[Floats]:
        """The work of `calibrate`. Returns the model's log-odds for the history, without corrections."""
        if history.slabs.total(lambda slab: np.count_nonzero(slab.known.any(axis=1))) < _MIN_HISTORY:
            raise InputError(f"Calibration takes at least {_MIN_HISTORY} snapshots with known states.")
        model, times, labels = self._unshocked, history.timeline.times, cast(Slabs, history.labels)
        if left_out is None:
            left_out = lasting_faults(times, labels, history.loads, history.kpis, [])
        history = history.with_calendar(Calendar(excused=left_out))
        rates, expectation = AbsenceRates.fit(history), None
        if watched(history.kpis):
            mask = replace(labels, partitions=history.slabs.map(lambda slab: slab.excused), base=None)
            expectation = fit_expectation(
                model.network, times, history.loads, history.kpis, mask if left_out else None
            )
        log_odds = history.slabs.map(lambda slab: slab.log_odds(model))
        history = history.map(partial(_without_absent, rates, expectation))
        kpi_scan = KpiScan(expectation, model.network) if expectation else None
        advance(0.2)
        null_model, held_out = NullModel.fit(
            self._scan, history, log_odds, rates, np.ones(len(history), bool)
        )
        advance(0.35)
        statistics = self._learn_tails(null_model, history, held_out, expectation, kpi_scan)
        del held_out
        regional, wide = (
            statistics[kind] > null_model.tails[kind].threshold(_CLEAR) for kind in ("regional", "network")
        )
        # Clear incidents are left out of a second fit, unless they are so few that they disturb nothing.
        if (regional | wide).mean() >= _FEW:
            advance(0.7)
            tails = null_model.tails
            null_model, held_out = NullModel.fit(self._scan, history, log_odds, rates, ~(regional | wide))
            null_model.tails = tails
            # A region of a large network has few of its windows, and so hardly moves a statistic's tail.
            if np.maximum(wide, regional * min(_REGION_CELLS / history.n_nodes, 1)).mean() >= _FEW:
                advance(0.85)
                # The expectation is robust by itself, so its statistics need no second round.
                self._learn_tails(null_model, history, held_out, expectation, None)
        self._fitted, self.expectation = null_model, expectation and expectation.without_folds()
        vars(self).pop("_kpi_scan", None)
        return log_odds

    def _learn_tails(
        self,
        null_model: NullModel,
        history: SnapshotSlabs,
        log_odds: Partitions[Floats],
        expectation: Expectation | None,
        kpi_scan: KpiScan | None,
    ) -> dict[str, Floats]:
        """Run the tests with no thresholds, and set the tails. Returns the (T,) statistics, with NaNs."""
        detector = Detector(
            self._scan, null_model, Thresholds({}, self.false_alarm_rate), expectation, kpi_scan
        )
        scores, _ = _run_tests(detector, history, log_odds, self._blank_memory(expectation, kpi_scan))
        names = dict.fromkeys([*KINDS, *scores[0].statistics])
        statistics = {
            name: np.array([each.statistics.get(name, np.nan) for each in scores]) for name in names
        }
        for name, values in statistics.items():
            if name in KINDS:
                fit = Tail.fit_episodes if KINDS[name].cause in ABSENCES else Tail.fit
                null_model.tails[name] = fit(values[~np.isnan(values)])
            elif expectation:
                null_model.tails[name] = Tail.fit_kpis(values, expectation.noise.wildness)
        return statistics

    @checks_arguments
    def score(
        self,
        states: ArrayLike | Slabs,
        loads: ArrayLike | Slabs | None = None,
        times: ArrayLike | None = None,
        *,
        kpis: Kpis | None = None,
        calendar: Calendar = _ORDINARY,
    ) -> pl.DataFrame:
        """A table with a row for each of T snapshots, given as in `calibrate`. The monitor is not changed.

        A row's result depends on the rows before it in time, and on none after it.

        Columns:
            time: as given, or the row's number.
            alarm: whether there is an alarm of any kind.
            kind: that of the clearest one: "regional", "network", "slow", "sleeping", "missing" or "kpi".
            cells: the cells to blame, in all of the snapshot's alarms.
            known, bad: how many cells have a known state and load, and how many of those are bad.
            observed_share, expected_share, low_share, high_share: of the known cells. A share above the band
                raises an alarm. All are null if under half the usual number of cells are known.
            p_value: the least false alarm rate at which the snapshot raises an alarm.
            events: its alarms, each with `kind`, `cells`, the `bad` and `expected` numbers among them, the
                `traffic` affected in the load's unit (without a load, in cells), and `p_value`. With
                over two states, `impaired` and `expected_impaired` count from the state with most excess up.
                Each also has a `cause`, a `severity` and, with KPIs, its `evidence`: each `kpi` with its
                `value`, its `usual` value, and whether it `is_unusual`. Its `age` is the number of periods
                since the first alarm of the same fault.
            open: the faults that have not recovered, each with the `cause`, a `cell` and the `age` of its
                last alarm.
        """
        series, order = SnapshotSlabs.checked(self.model, states, loads, times, kpis)
        return self._follow(series.with_calendar(calendar), self.blank_memory())[0][np.argsort(order)]

    def on(self, pool: Pool) -> "Monitor":
        """A copy of this monitor whose `follow` runs in that pool."""
        moved = copy(self)
        moved._pool = pool
        return moved

    def follow(self, snapshots: Snapshots, memory: Memory) -> tuple[pl.DataFrame, Memory]:
        """The table of `score` for snapshots that come after those in `memory`, and the memory after them."""
        return self._follow(SnapshotSlabs.of(snapshots, self._pool), deepcopy(memory))

    @one_blas_thread()
    def _follow(self, series: SnapshotSlabs, memory: Memory) -> tuple[pl.DataFrame, Memory]:
        null_model, model = self._null_model, self._unshocked
        if null_model.schedule.dated and not series.timeline.dated:
            raise InputError("This monitor was calibrated with dates, so it needs times that are dates too.")
        n_windows = len(self._scan.windows)
        if len(memory.slow) != len(null_model.novelty) or len(null_model.inflation) != n_windows:
            raise InputError("This monitor was calibrated on another network. Calibrate it again.")
        log_odds = series.slabs.map(lambda slab: null_model.corrected(slab.log_odds(model), slab))
        return self._scores(series, log_odds, memory)

    def _scores(
        self, series: SnapshotSlabs, log_odds: Partitions[Floats], memory: Memory
    ) -> tuple[pl.DataFrame, Memory]:
        """The table of `score` and the memory after it, from corrected log-odds."""
        null_model = self._null_model
        series = series.map(partial(_without_absent, null_model.absence_rates, self.expectation))
        thresholds = Thresholds(null_model.tails, self.false_alarm_rate)
        detector = Detector(self._scan, null_model, thresholds, self.expectation, self._kpi_scan)
        scores, memory = _run_tests(detector, series, log_odds, memory)
        return score_table(series.timeline, scores, null_model, thresholds), memory

    def kpi_bands(
        self,
        states: ArrayLike | Slabs,
        loads: ArrayLike | Slabs | None,
        times: ArrayLike | None,
        kpis: Kpis,
        cells: Ints,
    ) -> dict[str, Floats]:
        """For "load" and each KPI, (3, T, cells) in order of time: the value, and its 95% band's ends."""
        series, _ = SnapshotSlabs.checked(self.model, states, loads, times, kpis)
        if (expectation := self.expectation) is None:
            return {}
        network = self.model.network
        # The network's own shift is a median, which a sample of the other cells tells well enough.
        sampled = np.union1d(cells, np.arange(0, network.n_nodes, network.n_nodes // _FOR_SHIFT + 1))
        own, neighbours, places = (
            expectation.of(sampled),
            network.matrix[sampled],
            sampled.searchsorted(cells),
        )

        def bands(slab: Snapshots) -> list[dict[str, Floats]]:
            return [
                own.bands(each.readings(own, neighbours, sampled), places)
                for each in slab.batches(len(sampled))
            ]

        found = [each for own in series.slabs.each(bands) for each in own]
        return {name: np.concatenate([each[name] for each in found], axis=1) for name in found[0]}

    @property
    def period(self) -> Any:
        """The history's usual step between snapshots: a timedelta64, or a number if its times were."""
        schedule = self.schedule
        return np.timedelta64(round(schedule.period), "s") if schedule.dated else schedule.period

    @property
    def schedule(self) -> Schedule:
        """When the history's snapshots came."""
        return self._null_model.schedule

    @property
    def busy_loads(self) -> Floats:
        """(N,) each cell's usual load at its busiest time; NaN if the loads are no traffic."""
        return self._null_model.absence_rates.busy_loads

    def blank_memory(self) -> Memory:
        """The memory to `follow` the first snapshots with."""
        return self._blank_memory(self.expectation, self._kpi_scan)

    def _blank_memory(self, expectation: Expectation | None, kpi_scan: KpiScan | None) -> Memory:
        memory = Memory.blank(len(self._scan.windows), n_cells := self.model.network.n_nodes)
        if expectation and kpi_scan:
            memory.levels = expectation.noise.blank_state(n_cells)
            memory.carried = np.full((n_cells, kpi_scan.width), -1, np.float32)
        return memory

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """What `calibrate` learnt, as arrays that need no pickle. The model is not among them."""
        arrays = self._null_model.to_arrays() | {"false_alarm_rate": np.array(self.false_alarm_rate)}
        return arrays | into_folder("expectation", self.expectation.to_arrays() if self.expectation else {})

    @classmethod
    def from_arrays(cls, model: Model, arrays: Mapping[str, NDArray[Any]]) -> "Monitor":
        """The monitor that `to_arrays` described."""
        monitor = cls(model, float(arrays["false_alarm_rate"]))
        monitor._fitted = NullModel.from_arrays(arrays)
        if saved := from_folder("expectation", arrays):
            monitor.expectation = Expectation.from_arrays(saved)
        return monitor

    def __repr__(self) -> str:
        state = "calibrated" if self._fitted else "not yet calibrated"
        return f"Monitor({self.model!r}, false_alarm_rate={self.false_alarm_rate}, {state})"

    @cached_property
    def _scan(self) -> ScanStatistic:
        return ScanStatistic(self.model)

    @cached_property
    def _kpi_scan(self) -> KpiScan | None:
        return KpiScan(self.expectation, self.model.network) if self.expectation else None

    @property
    def _null_model(self) -> NullModel:
        if self._fitted is None:
            raise InputError("Call calibrate(states, loads) with a history before scoring.")
        return self._fitted


def _run_tests(
    detector: Detector, series: SnapshotSlabs, log_odds: Partitions[Floats], memory: Memory
) -> tuple[list[SnapshotScore], Memory]:
    by_slab, memory = series.slabs.scan(detector.score, memory, log_odds)
    return [score for scores in by_slab for score in scores], memory


def _without_absent(rates: AbsenceRates, expectation: Expectation | None, slab: Snapshots) -> Snapshots:
    """With no state for cells that are excused, or silent or off by habit: their zeros may count as bad."""
    slab = rates.without_silent(slab)
    slab.labels[slab.excused] = -1
    if expectation:
        habits = expectation.habits
        is_off = is_off_now(slab.loads, slab.kpis.get("availability"), habits.least_availability)
        slab.labels[is_off & habits.usually_off(slab.week_hours, slab.on_holiday) & (slab.labels > 0)] = -1
    return slab
