"""What an analysis found."""

from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cellfield.capacity.planning.plan_history import PlanHistory
from cellfield.capacity.predictor import Predictor
from cellfield.capacity.refusal import Refusal
from cellfield.core.arrays import Floats
from cellfield.core.output_files import OutputFiles, csv_names
from cellfield.core.results import Finding, Result, qualified
from cellfield.estimation.fit_result import Fit
from cellfield.estimation.identification import FEW_SNAPSHOTS
from cellfield.model.model import Model
from cellfield.monitoring.monitor import Monitor
from cellfield.network.graph import Network
from cellfield.radio.fit.measured import MeasuredNetwork
from cellfield.tables.observations import Observations
from cellfield.workflows.alarm_log import HARMS, AlarmLog
from cellfield.workflows.analyze.analysis_findings import (
    coupling_finding,
    first_fix_finding,
    health_finding,
    parameter_table,
    trust_finding,
    unfitted_findings,
    unmonitored_health_finding,
    with_back_test,
)
from cellfield.workflows.analyze.predicted_table import predicted_table
from cellfield.workflows.analyze.settings import Settings
from cellfield.workflows.cell_summaries import cell_table
from cellfield.workflows.clock import Clock
from cellfield.workflows.incident_rows import NEXT_STEP
from cellfield.workflows.map_marks import MappedCells
from cellfield.workflows.model_file import HoldsModel, SavedModel
from cellfield.workflows.monitor.folder_names import STATE_NAME
from cellfield.workflows.stress.back_test_findings import back_test_finding
from cellfield.workflows.stress.stress_result import Stress

_TOLD = ("users_affected", "bad_hours", "cause", "evidence", "next_step")
_WORST_IN_SUMMARY = 20


@dataclass(frozen=True, eq=False, repr=False)
class Analysis(Result, HoldsModel):
    """What `cellfield.analyze` returns. `cellfield.write_outputs` saves it.

    Attributes:
        settings: what repeats the run.
        observations: the states and loads as read, (T, N).
        model: the fitted model or, if there is no fit, a stand-in that only knows the share of bad cells.
        fit: the model's intervals and its check; None if the data cannot support one.
        no_fit: why there is no fit, or else empty.
        left_out: how many snapshots of incidents the fit and its check were made without.
        monitor: with thresholds learnt from these snapshots; None if they are too few.
        scores: the table of `Monitor.score` for the T snapshots; None without a monitor.
        stress: the headroom, the weakest region and the cells to relieve, or why there are none.
        input_notes: what was dropped or assumed in reading.
        listing: each cell's KPIs, and its place in the worst-cell list.
        calendar: the entries of the calendar that was given.
        predictor: what `predict` uses; None with no load, or too short a history.
        measured: what a fit of the simulator needs; None with no load.
    """

    settings: Settings
    observations: Observations
    model: Model
    fit: Fit | None
    no_fit: str
    left_out: int
    monitor: Monitor | None
    scores: pl.DataFrame | None
    stress: Stress | Refusal
    input_notes: tuple[str, ...]
    listing: tuple[dict[str, Floats], pl.DataFrame]
    calendar: pl.DataFrame | None = None
    predictor: Predictor | None = None
    measured: MeasuredNetwork | None = None
    files = OutputFiles(
        "analysis",
        saved=("model.cellfield", "settings.toml"),
        tables=csv_names("cells", "alarms", "incidents"),
        map="map.geojson",
        is_guarded=True,
        refused={STATE_NAME: "cellfield monitor"},
    )

    @property
    def network(self) -> Network:
        """The cells and their neighbours."""
        return self.model.network

    @cached_property
    def clock(self) -> Clock:
        """The snapshots' times in words, and their gaps."""
        return Clock(self.observations.times, self.observations.period)

    @cached_property
    def cells(self) -> pl.DataFrame:
        """A row for each cell, as in cells.csv."""
        read, network = self.observations, self.network
        table = cell_table(read, read.n_states, network)
        if self.scores is not None:
            blamed = self.scores["cells"].explode().drop_nulls().to_numpy()
            table = table.with_columns(alarms=np.bincount(blamed, minlength=network.n_nodes))
        if read.sites is not None:
            table.insert_column(1, pl.Series("site", read.sites, pl.String))
        if isinstance(self.stress, Stress):
            own = self.stress.cells.select("busy_hour", "headroom", busy_bad_chance="bad_chance")
            table = table.hstack(own.select("busy_bad_chance", "busy_hour", "headroom"))
        kpis, listing = self.listing
        for name, values in kpis.items():
            header = name
            while header in (*table.columns, *listing.columns) or (header != name and header in kpis):
                header += "_kpi"
            table = table.with_columns(pl.Series(header, values, nan_to_null=True))
        return table.hstack(listing)

    @cached_property
    def worst_cells(self) -> pl.DataFrame:
        """The rows of `cells` that are poor again and again, with the most users affected first."""
        return self.cells.drop_nulls("rank").sort("rank")

    @cached_property
    def log(self) -> AlarmLog | None:
        """The scores with cells by name, and what follows from them; None without a monitor."""
        if self.scores is None:
            return None
        rate = self.settings.false_alarm_rate
        return AlarmLog.of(self.scores, self.network.names, self.clock.period, rate, self.network)

    @property
    def alarms(self) -> pl.DataFrame:
        """A row for each alarm, as in alarms.csv."""
        return self._log_tables["alarms"]

    @property
    def incidents(self) -> pl.DataFrame:
        """A row for each incident, with the most traffic affected first, as in incidents.csv."""
        return self._log_tables["incidents"]

    @cached_property
    def _log_tables(self) -> dict[str, pl.DataFrame]:
        """Without a monitor they keep their columns, for the programs that read them."""
        return (self.log or AlarmLog.empty(1, 0.0)).tables

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """`worst_cells`, `cells`, `incidents`, `alarms` and any `growth` and `relief` of stress."""
        stress = self.stress.tables if isinstance(self.stress, Stress) else {}
        first = "rank", "cell", *_TOLD
        worst = self.worst_cells.select(*first, pl.exclude(first))
        tables = {"worst_cells": worst, "cells": self.cells, **self._log_tables}
        return tables | {n: t for n, t in stress.items() if n != "cells"}

    @cached_property
    def sheets(self) -> dict[str, pl.DataFrame]:
        """The answers, the `tables`, and the other tables of the page."""
        sheets = super().sheets | {"incidents": self.incidents.with_columns(NEXT_STEP)}
        if isinstance(self.stress, Stress):
            sheets |= self.stress.detail_sheets
        if fit := self.fit:
            sheets["model"] = parameter_table(fit, self.settings.learns_neighbours)
        return sheets | ({"terms": pl.DataFrame(fit.trials)} if fit and fit.trials else {})

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The answers in plain words: health, headroom, what to fix first and trust.

        After those four come the neighbours' effect and, unless stress was refused, the weakest region.
        """
        stress = self.stress if isinstance(self.stress, Stress) else None
        told = stress.findings_by_topic if stress else {"headroom": self.stress.findings[0]}
        fit, log, clustered = self.fit, self.log, not self.settings.bad
        doubt = "too few data" * bool(fit and any(note.code == "too_few_data" for note in fit.notes))
        # Incidents in the KPIs need a history of some length, but no bad cells.
        has_kpis = bool(self.monitor and self.monitor.expectation) and len(self.clock.times) >= FEW_SNAPSHOTS
        if log:
            health = health_finding(log, self.cells, clustered)
        else:
            health = unmonitored_health_finding(self.cells, self.no_fit, clustered)
        if fit:
            trust = trust_finding(fit, has_kpis)
            coupling = coupling_finding(fit, self.settings.learns_neighbours)
        else:
            trust, coupling = unfitted_findings(self.no_fit, is_monitored=log is not None)
        if stress:
            trust = with_back_test(trust, told["trust"], stress.basis.uses_kpis)
        elif self.predictor and (test := self.predictor.back_test) and test.is_useless:
            trust = with_back_test(trust, back_test_finding(test, False), self.predictor.uses_kpis)
        incident_doubt = "" if has_kpis else doubt
        return (
            qualified(health, incident_doubt),
            told["headroom"],
            qualified(first_fix_finding(log, self.worst_cells), incident_doubt),
            trust,
            qualified(coupling, doubt),
            *([told["weakest"]] if stress else []),
        )

    @property
    def saved_model(self) -> SavedModel:
        """The model, with what it takes to use it on new exports."""
        read, basis = self.observations, self.stress.basis if isinstance(self.stress, Stress) else self.stress
        reference = None if isinstance(basis, Refusal) else basis.reference
        causes = self.cells["cause"].fill_null("").to_list()
        return SavedModel(
            self.model,
            read.source,
            read.classifier,
            reference,
            self.monitor,
            basis,
            self.no_fit,
            read.profile,
            PlanHistory.of(read.load_slabs, read.times, causes) if read.load_slabs else None,
            sites=read.sites,
            calendar=self.calendar,
            open_alarms=self.log.events.join(self.log.open_incidents.filter(HARMS), "incident", "semi")
            if self.log
            else None,
            predictor=self.predictor,
            measured=self.measured,
            synthetic=self.settings.synthetic,
        )

    def predict(self, table: Any) -> pl.DataFrame:
        """Each row's `time`, `cell` and `bad_chance`, by the model behind the headroom.

        `table` is a path or a frame with the time, the cell and the load in the export's columns. A cell
        that it leaves out has its usual load. The chance is null for a cell that was not analysed. If nothing
        could be learnt about load, it is the cell's share of bad snapshots.
        """
        return predicted_table(table, self.observations, self.predictor)

    @cached_property
    def mapped_cells(self) -> MappedCells:
        """The network and its `cells`."""
        return MappedCells(self.network, self.cells, self.observations.sites)

    @property
    def input_files(self) -> tuple[Path, ...]:
        """The exports, cell lists and neighbour lists."""
        return self.settings.input_files

    def saved_files(self, folder: Path) -> dict[str, bytes]:
        """The model and the settings."""
        contents = self.saved_model.to_bytes(), self.settings.to_toml(folder).encode()
        return dict(zip(self.files.saved, contents, strict=True))

    def _facts(self) -> dict[str, Any]:
        fit, check = self.fit, self.fit.check if self.fit else None
        losses = "log_loss", "uncoupled_log_loss", "shock_only_log_loss"
        checked = *losses, "coverage", "nominal_coverage", "fits_badly"
        return {
            "synthetic": self.settings.synthetic,
            "cells": self.network.n_nodes,
            "snapshots": len(self.clock.times),
            "edges": self.network.n_edges,
            "edges_learnt": self.settings.learns_neighbours and fit is not None,
            "observed": self.observations.observed,
            "bad": self.observations.bad,
            "first_time": self.clock.labels[0],
            "last_time": self.clock.labels[-1],
            "no_fit": self.no_fit or None,
            "coupling": fit and asdict(fit.coupling),
            "coupling_within_sites": fit and asdict(fit.coupling_within_sites),
            "coupling_between_sites": fit and asdict(fit.coupling_between_sites),
            "sensitivity": fit and asdict(fit.sensitivity),
            "terms": [trial.description for trial in fit.trials if trial.kept] if fit else [],
            "check": check and {name: getattr(check, name) for name in checked},
            "alarms": {
                "status": "done" if self.log else "refused",
                "snapshots": self.alarms["time"].n_unique(),
                "incidents": len(self.incidents),
                "clear_incidents": self.incidents["clear"].sum(),
                "left_out_of_fit": self.left_out,
                "false_alarm_rate": self.settings.false_alarm_rate,
            },
            "listed_cells": len(self.worst_cells),
            "worst_cells": self.tables["worst_cells"].head(_WORST_IN_SUMMARY).to_dicts(),
            "stress": self.stress.summary["stress"],
            "notes": [asdict(note) for note in fit.notes] if fit else [],
            "input_notes": self.input_notes,
        }

    def _main_table(self) -> tuple[str, pl.DataFrame]:
        return "The worst cells", self.worst_cells.select("cell", *_TOLD)
