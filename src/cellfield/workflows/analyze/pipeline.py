"""From exports to an analysis."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellfield.capacity.predictor import Predictor
from cellfield.capacity.refusal import Refusal
from cellfield.core.arrays import Bools
from cellfield.core.errors import spelt
from cellfield.core.options import takes
from cellfield.core.progress import Progress, StepProgress
from cellfield.diagnosis.kpi_history import KpiHistory
from cellfield.diagnosis.worst_cells import worst_cell_columns
from cellfield.estimation.fit_result import Fit
from cellfield.estimation.fitting import fit
from cellfield.estimation.structure_learning import learn_network
from cellfield.model.model import Model
from cellfield.monitoring.lasting_faults import lasting_faults
from cellfield.monitoring.monitor import Monitor
from cellfield.monitoring.periods import Period, covered
from cellfield.monitoring.snapshots import SnapshotSlabs
from cellfield.network.graph import Network
from cellfield.parallel.background import Background
from cellfield.parallel.slabs import Slabs
from cellfield.parallel.threads import one_blas_thread
from cellfield.tables.observations import Observations
from cellfield.tables.topology.id_columns import Matcher
from cellfield.tables.topology.read_network import network_from_lists
from cellfield.workflows.analyze.analysis import Analysis
from cellfield.workflows.analyze.assumptions import read_exports
from cellfield.workflows.analyze.default_stress import stress_with_defaults
from cellfield.workflows.analyze.history_notes import (
    LEARNT_NOTE,
    gap_notes,
    only_one_state,
    rule_to_try,
    too_short,
    unwatched_notes,
)
from cellfield.workflows.analyze.settings import AnalyzeOptions, Settings
from cellfield.workflows.calendar_file import as_calendar, read_calendar
from cellfield.workflows.clock import Clock
from cellfield.workflows.simulate.measuring import measure_network
from cellfield.workflows.stress.stress_result import Stress

# The refit leaves out snapshots below this p-value, which few healthy ones are. It is skipped if the
# incidents hold under this share of all bad cells, since they then hardly bias the fit.
_LEAVE_OUT_BELOW, _SHARE_THAT_BIASES = 1e-3, 0.01
_FEWEST_KEPT = 72
# Learning neighbours holds several floats for each cell-snapshot on this machine, so it takes the latest.
_LEARNING_VALUES = 70_000_000


@takes(AnalyzeOptions)
def analyze(options: AnalyzeOptions) -> Analysis:
    """Read exports, fit a model, find the unusual times and work out the headroom. Nothing is written.

    `kpis`, `cells` and `neighbours` each take a path, a wildcard, a frame, or a list of those. `scheduler`
    may be a Dask client. `progress` is called with the name of a step, and the share of it that is done.

    Raises:
        InputError: if a file or an option is wrong, or a rule that was given never holds, or always does.
    """
    return run_analysis(options.merged(), options.progress, options.scheduler)


@one_blas_thread()
def run_analysis(settings: Settings, progress: StepProgress | None = None, scheduler: Any = None) -> Analysis:
    """`analyze`, with settings that have been checked."""
    step = progress or (lambda name, share: None)
    step("Reading", 0)
    with ExitStack() as scratch:
        steps = _AnalysisSteps(*read_exports(settings, scheduler), step, scratch)
        one_state = only_one_state(steps.observations, "bad" in steps.settings.assumed)
        if reason := too_short(steps.usual):
            return steps.unmonitored(reason)
        return steps.unfitted(one_state) if one_state else steps.fitted()


class _AnalysisSteps:
    """A history with its network and calendar, and the three ways to an `Analysis` that it may support.

    Attributes:
        usual: the observations without states on holidays, during planned work and in lasting faults.
    """

    def __init__(
        self, settings: Settings, observations: Observations, step: StepProgress, scratch: ExitStack
    ) -> None:
        self.settings, self.observations, self._step = settings, observations, step
        self._matcher = Matcher(observations, scratch, [])
        self._network, network_notes = network_from_lists(observations, settings, self._matcher)
        times, names, sites = observations.times, self._network.names, observations.sites
        self._clock = clock = Clock(times, observations.period)
        self._entries = entries = read_calendar(
            settings.calendar, observations.source, clock.has_dates, [*names, *(sites or ())]
        )
        self._calendar, calendar_notes = as_calendar(entries, names, sites, clock.period_s or 1)
        self._notes = (*observations.notes, *network_notes, *calendar_notes, *gap_notes(clock))
        self._unusual = [*self._calendar.holidays, *self._calendar.excused]
        self._unusual += lasting_faults(
            times, observations.label_slabs, observations.load_slabs, observations.kpi_slabs, self._unusual
        )
        self.usual = _without(observations, self._unusual)
        self._no_rows = np.zeros(len(times), bool)

    @cached_property
    def _result(self) -> Callable[..., Analysis]:
        """`Analysis`, given the parts that need no model."""
        read, network, clock = self.observations, self._network, self._clock
        measured = measure_network(read, network, self.settings, self._matcher)
        history = KpiHistory(
            read.label_slabs, read.n_states, read.load_slabs, read.kpi_slabs, read.times, clock.period_s
        )
        listing = worst_cell_columns(history, network.sites, clock.unit)
        return partial(
            Analysis, self.settings, read, listing=listing, calendar=self._entries, measured=measured
        )

    def unmonitored(self, reason: str) -> Analysis:
        """With only what the history shows by itself, such as the worst cells."""
        return self._result(
            model=_stand_in(self._network, self.observations),
            fit=None,
            no_fit=reason,
            left_out=0,
            monitor=None,
            scores=None,
            stress=Refusal(reason),
            input_notes=self._notes,
            predictor=None,
        )

    def unfitted(self, reason: str) -> Analysis:
        """With incidents too. A network that was never bad also has a distance to its limits."""
        plain = self.unmonitored(reason)
        monitor, scores = self._monitored(plain.model)
        stress, predictor = self._stressed(
            plain.model, self._no_rows, partial(self._step, "Raising the load")
        )
        if self.observations.bad or isinstance(stress, Refusal):
            stress = plain.stress
        return replace(plain, monitor=monitor, scores=scores, stress=stress, predictor=predictor)

    def fitted(self) -> Analysis:
        """With a fitted model, which is fitted again if incidents bias it."""
        network, notes = self._network, self._notes
        if self.settings.learns_neighbours:
            network, notes = self._with_learnt_edges(), (*notes, LEARNT_NOTE)
        analysis = self._fitted_without(network, self._no_rows)
        if not isinstance(analysis, Analysis):
            analysis = self._fitted_without(network, analysis)
        assert isinstance(analysis, Analysis)
        return replace(analysis, input_notes=notes + analysis.input_notes)

    def _fitted_without(self, network: Network, left_out: Bools) -> Analysis | Bools:
        """The analysis; or, if nothing is `left_out` yet and something should be, those (T,) snapshots."""
        again = " again" * bool(left_out.any())
        with Background(lambda _: self._result) as describing:
            fitted = self._fit(network, left_out, again)
            result = describing.result(lambda _: None)
        # A second fit is seldom needed, so the stress test does not wait to hear of that.
        with Background(partial(self._stressed, fitted, left_out)) as stressing:
            monitor, scores = self._monitored(fitted.model, again)
            if not again and (biasing := _incident_rows(scores)).any():
                return biasing
            stress, predictor = stressing.result(partial(self._step, "Raising the load"))
        if isinstance(stress, Refusal) and stress.rule_may_help:
            stress = replace(stress, reason=f"{stress.reason} {spelt(rule_to_try(self.observations))}")
        return result(
            model=fitted.model,
            fit=fitted,
            no_fit="",
            left_out=int(left_out.sum()),
            monitor=monitor,
            scores=scores,
            stress=stress,
            input_notes=unwatched_notes(self.observations, monitor),
            predictor=predictor,
        )

    def _with_learnt_edges(self) -> Network:
        self._step("Learning the neighbours", 0)
        network, n_snapshots = self._network, len(self.usual.times)
        latest = np.arange(n_snapshots) >= n_snapshots - max(
            _LEARNING_VALUES // network.n_nodes, _FEWEST_KEPT
        )
        states, loads, times = _select_snapshots(self.usual, latest)
        learnt = learn_network(
            states, loads, times=times, positions_m=network.positions_m, seed=self.settings.seed
        )
        return replace(network, edges=np.unique(np.sort(np.vstack([network.edges, learnt.edges])), axis=0))

    def _fit(self, network: Network, left_out: Bools, again: str = "") -> Fit:
        fitting = partial(self._step, f"Fitting{again}")
        fitting(0)
        states, loads, times = _select_snapshots(self.usual, ~left_out)
        return fit(network, states, loads, times=times, seed=self.settings.seed, progress=fitting)

    def _monitored(self, model: Model, again: str = "") -> tuple[Monitor, pl.DataFrame]:
        """A monitor that has learnt from the history, and its scores of that history."""
        looking, history = partial(self._step, f"Looking for incidents{again}"), self.observations
        looking(0)
        series = history.label_slabs, history.load_slabs, history.times, history.kpi_slabs
        snapshots, _ = SnapshotSlabs.checked(model, *series)  # Observations are in order of time already.
        monitor = Monitor(model, self.settings.false_alarm_rate)
        return monitor, monitor.calibrate_and_score(snapshots, self._unusual, self._calendar, looking)

    def _stressed(
        self, source: Fit | Model, left_out: Bools, progress: Progress
    ) -> tuple[Stress | Refusal, Predictor | None]:
        if isinstance(source, Fit):
            _ = source.notes  # The intervals and the check are computed when first asked for.
        stress, predictor = stress_with_defaults(self.usual, source, left_out, self.settings, progress)
        _ = predictor and predictor.headrooms  # Likewise, and here it keeps nothing else waiting.
        return stress, predictor


def _without(observations: Observations, periods: list[Period]) -> Observations:
    """With no states in some periods. If that would leave only one kind of state, they are all kept."""
    labels, ticks = observations.label_slabs, observations.times.astype(np.int64)
    if not periods:
        return observations
    usual = labels.map(
        lambda slab, own: np.where(covered(periods, own, slab.shape[1]), np.int8(-1), slab),
        [ticks[rows] for rows in labels.rows],
    )
    kept = replace(observations, label_slabs=usual)
    return kept if 0 < kept.bad < kept.observed else observations


def _select_snapshots(observations: Observations, kept: Bools) -> tuple[Slabs, Slabs | None, NDArray[Any]]:
    """The labels, loads and times of some snapshots."""
    labels, loads, rows = observations.label_slabs, observations.load_slabs, np.flatnonzero(kept)
    if not kept.all():
        labels, loads = labels.select(rows), loads and loads.select(rows)
    return labels, loads, observations.times[rows]


def _incident_rows(scores: pl.DataFrame) -> Bools:
    """(T,) the snapshots to leave out of a refit, since a regional fault would pass for coupling."""
    congested = pl.col("kind").is_in(["regional", "network"]) & (pl.col("p_value") < _LEAVE_OUT_BELOW)
    rows: Bools = scores.select(congested.fill_null(False)).to_series().to_numpy()
    named, bad = scores.filter(rows)["cells"].list.len().sum(), int(scores["bad"].sum())
    beyond_chance = rows.sum() > 2 + 3 * _LEAVE_OUT_BELOW * len(rows)
    enough_left = np.count_nonzero(~rows) >= _FEWEST_KEPT and scores.filter(~rows)["bad"].sum() > bad / 2
    return rows & bool(beyond_chance and enough_left and named > _SHARE_THAT_BIASES * bad)


def _stand_in(network: Network, observations: Observations) -> Model:
    """Independent cells that are bad as often as these were, whatever their load."""
    odds = (observations.bad + 0.5) / (observations.observed - observations.bad + 0.5)
    return Model(network, intercept=np.log(odds) / 2, n_states=observations.n_states)
