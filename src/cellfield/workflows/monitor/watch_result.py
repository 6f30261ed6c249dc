"""What a run of the monitor found, and whether the model needs a refit."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cellfield.core.results import Finding, Result, Tone
from cellfield.core.wording import counted, listed
from cellfield.monitoring.monitor import Monitor
from cellfield.workflows.alarm_log import HARMS, HEALTH_QUESTION, IS_OPEN, AlarmLog, clear_first
from cellfield.workflows.cell_series import with_kpi_sums
from cellfield.workflows.cell_summaries import cell_table, worst_first
from cellfield.workflows.incident_rows import NEXT_STEP
from cellfield.workflows.map_marks import MappedCells
from cellfield.workflows.model_file import SavedModel
from cellfield.workflows.monitor.folder_names import METRICS_NAME, MONITOR_FILES, STATE_NAME
from cellfield.workflows.monitor.local_clock import in_local_time, unix_seconds
from cellfield.workflows.monitor.metrics import run_metrics
from cellfield.workflows.monitor.watch_state import WatchState

# Drift is judged on the last week, and not before two days have been watched.
_DRIFT_SNAPSHOTS, _FEWEST_FOR_DRIFT = 168, 48
# A refit is advised past these shares of cells that came or went, of snapshots with an alarm, and of bias.
_MOST_TURNOVER, _MOST_ALARMS, _MOST_BIAS = 0.05, 0.2, 0.2
# A smaller excess or lack of bad cell-snapshots, in a quarter of that week, is no bias.
_FEWEST_EXCESS = 20
_GONE_SNAPSHOTS = 24
RECENT_SNAPSHOTS = 24
# The page and its workbook stay this small, however long the monitor runs. The CSV files have all.
_ENDED_SHOWN, _ALARMS_SHOWN, CELLS_SHOWN = 100, 500, 500


@dataclass(frozen=True, eq=False, repr=False)
class Watch(Result):
    """What `cellfield.watch` returns. `cellfield.write_outputs` saves it, state included.

    Attributes:
        rows: the snapshots of `log.scores` that this run's verdict is about.
        scored: how many snapshots were new or changed.
        ignored: how many were scored too long ago to be compared with, or merged into.
        new_cells: in the export but not in the model, so not scored.
        retired_cells: in the model but not in the export.
        notes: sentences on what was ignored, and on jumps in time.
    """

    saved: SavedModel
    monitor: Monitor
    state: WatchState
    rows: list[int]
    scored: int
    ignored: int
    new_cells: list[str]
    retired_cells: list[str]
    notes: tuple[str, ...]
    input_notes: tuple[str, ...]
    exports: tuple[Path, ...]
    files = MONITOR_FILES

    @cached_property
    def log(self) -> AlarmLog:
        """The alarms and incidents of this run and all earlier ones."""
        return in_local_time(self.state.log, self.state.held)

    @cached_property
    def incidents(self) -> pl.DataFrame:
        """The incidents with an alarm in this run's snapshots."""
        return self.log.incidents_of(
            pl.col("tick").is_in(self.log.scores["tick"].gather(self.rows).implode())
        )

    @cached_property
    def open_incidents(self) -> pl.DataFrame:
        """The incidents that have not recovered, the clear and harmful ones first."""
        return clear_first(self.log.incidents.filter(IS_OPEN))

    @cached_property
    def ended_incidents(self) -> pl.DataFrame:
        """The latest of the others, as many as the page shows."""
        ended = self.log.register.filter(~IS_OPEN).sort("last_tick", "incident", descending=True)
        return ended.head(_ENDED_SHOWN).select(self.open_incidents.columns)

    @cached_property
    def alarming_incidents(self) -> pl.DataFrame:
        """The incidents above the severity `info` with an alarm that no earlier run has reported."""
        return self.log.incidents_of(pl.col("is_new")).filter(HARMS)

    @property
    def alarm(self) -> bool:
        """Whether there are `alarming_incidents`."""
        return not self.alarming_incidents.is_empty()

    @property
    def status(self) -> str:
        """`alarm`, `quiet`, or `waiting` if no snapshot was finished or due."""
        return "alarm" if self.alarm else "quiet" if self.rows else "waiting"

    @cached_property
    def drift(self) -> list[str]:
        """The reasons to refit, if any."""
        state, unit, reasons = self.state, self.log.clock.unit, []
        gone = np.count_nonzero(state.checkpoints[-1].missing_for > _GONE_SNAPSHOTS)
        if (turnover := len(self.new_cells) + gone) > _MOST_TURNOVER * self.saved.model.network.n_nodes:
            reasons.append(
                f"{turnover:,} of the cells are new, or have had no counters for {_GONE_SNAPSHOTS} {unit}s."
            )
        if not len(state.began):
            return reasons
        watched = pl.col("tick").is_between(
            state.began[0].astype(np.int64).item(), state.checkpoints[-1].tick
        )
        week = self.log.scores.filter(watched).drop_nulls("expected_share")
        week = week.tail(_DRIFT_SNAPSHOTS * self.log.clock.per_hour)
        if len(week) < _FEWEST_FOR_DRIFT * self.log.clock.per_hour:
            return reasons
        if (share := week["alarm"].to_numpy().mean()) > _MOST_ALARMS + 2 * self.monitor.false_alarm_rate:
            reasons.append(f"{share:.0%} of the last {len(week):,} {unit}s raised an alarm.")
        seen, expected = week["bad"].to_numpy(), (week["expected_share"] * week["known"]).to_numpy()
        # Drift shows in every quarter of the time. An incident does not.
        excess = np.array([quarter.sum() for quarter in np.array_split(seen - expected, 4)])
        tolerance = max(_MOST_BIAS * expected.sum() / 4, _FEWEST_EXCESS)
        if abs(np.sign(excess).sum()) == 4 and np.median(np.abs(excess)) > tolerance:
            reasons.append(
                f"In the last {len(week):,} {unit}s cells were bad {seen.sum():,} times, "
                f"where the model expects {expected.sum():,.0f}."
            )
        return reasons

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """The answers in plain words: the state now, and whether to refit."""
        answer, detail, tone = self._verdict()
        return Finding(
            HEALTH_QUESTION, answer, " ".join([detail, *self.notes]).strip(), tone
        ), self._drift_finding()

    def _verdict(self) -> tuple[str, str, Tone]:
        log, rows, clock, still_open = self.log, self.rows, self.log.clock, self.open_incidents.filter(HARMS)
        span = ""
        if rows:
            last = clock.span(*[clock.labels[rows[-1]]] * 2).lower()
            span = f" in the {len(rows):,} {clock.unit}s to {last}" if len(rows) > 1 else f" at {last}"
        if self.alarm:
            answer = f"Alarm: {counted(len(self.alarming_incidents), 'incident')}{span}"
            return answer, log.describe_first(self.alarming_incidents), "attention"
        if len(still_open):
            answer = f"No new alarm{span}, but {counted(len(still_open), 'incident')} still open"
            return answer, log.describe_first(still_open), "attention"
        if len(known := self.incidents.filter(HARMS)):
            return f"No new alarm{span}", f"Reported before: {log.describe_first(known)}", "plain"
        if not rows:
            return "Nothing to judge yet", "", "unanswered"
        judged = log.scores[rows].drop_nulls("expected_share")
        if judged.is_empty():
            return (
                f"Not judged{span}",
                "Too few cells have counters, as is planned or usual then.",
                "unanswered",
            )
        seen, expected = (judged[name].to_numpy().mean() for name in ("observed_share", "expected_share"))
        return f"No alarm{span}", f"{seen:.1%} of cells were bad, and {expected:.1%} were expected.", "plain"

    def _drift_finding(self) -> Finding:
        question = "Does the model still fit?"
        cells = {
            "New cells, not scored": self.new_cells,
            "Retired cells, or absent from this export": self.retired_cells,
        }
        changes = [f"{words}: {listed(names)}." for words, names in cells.items() if names]
        if self.drift:
            advice = "Run `cellfield analyze` on recent weeks, and go on with its model."
            if len(self.open_incidents.filter("clear", HARMS)):
                advice += " First mend what is open, or the new model may take it for usual."
            return Finding(question, "No: refit it", " ".join([*self.drift, advice, *changes]), "attention")
        detail = " ".join(changes) or "Its cells and the export's are the same."
        return Finding(question, "No sign of drift so far", detail)

    def _facts(self) -> dict[str, Any]:
        labels, scores = self.log.clock.labels, self.log.scores[pl.Series(self.rows, dtype=pl.Int64)]
        return {
            "status": self.status,
            "first_time": labels[self.rows[0]] if self.rows else None,
            "last_time": labels[self.rows[-1]] if self.rows else None,
            "newest_data": next(iter(replace(self.log.clock, times=self.state.newest).labels), None),
            "snapshots": len(self.rows),
            "scored": self.scored,
            "ignored": self.ignored,
            "not_judged": scores["expected_share"].null_count(),
            "alarms": scores["alarm"].sum(),
            "false_alarm_rate": self.monitor.false_alarm_rate,
            "incidents": self.incidents.to_dicts(),
            "open_incidents": self.open_incidents.to_dicts(),
            "new_cells": self.new_cells,
            "retired_cells": self.retired_cells,
            "refit": {"advised": bool(self.drift), "reasons": self.drift},
            "input_notes": self.notes + self.input_notes,
        }

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """The `incidents` and `alarms` of this run and all earlier ones."""
        return self.log.tables

    @property
    def sheets(self) -> dict[str, pl.DataFrame]:
        """The tables of the page."""
        incidents = pl.concat([self.open_incidents, self.ended_incidents])
        alarms = self.log.alarms.join(incidents, "incident", "semi").tail(_ALARMS_SHOWN)
        return {
            "incidents": incidents.with_columns(NEXT_STEP),
            "alarms": alarms,
            "cells": self.shown_cells,
            "answers": self.answers,
        }

    @cached_property
    def shown_cells(self) -> pl.DataFrame:
        """The cells of open incidents and then the worst, with their KPIs over the last few snapshots."""
        cells, in_incident = self.mapped_cells.cells, self.open_incidents["cells"].explode().implode()
        ranked = worst_first(cells.with_row_index(" node"))
        ranked = ranked.sort(pl.col("cell").is_in(in_incident), descending=True, maintain_order=True)
        nodes = ranked[" node"].head(CELLS_SHOWN).to_numpy()
        recent = self.state.recent[-RECENT_SNAPSHOTS:].of_cells(nodes)
        return with_kpi_sums(cells[nodes], recent, self.saved.model.n_states, self.log.clock.period_s)

    @cached_property
    def mapped_cells(self) -> MappedCells:
        """The network, with a row for each cell over the last few snapshots."""
        model, recent = self.saved.model, self.state.recent[-RECENT_SNAPSHOTS:]
        return MappedCells(model.network, cell_table(recent, model.n_states, model.network), self.saved.sites)

    @property
    def input_files(self) -> tuple[Path, ...]:
        """The new exports."""
        return self.exports

    def saved_files(self, folder: Path) -> dict[str, bytes]:
        """The state that the next run goes on from, and the metrics."""
        counts = self.open_incidents.group_by("cause", "severity").len().rows()
        # An incident is news when it first reaches its severity, and not with each alarm after that.
        told = self.log.events.filter(~pl.col("is_new"))
        news = self.alarming_incidents.join(told, ["incident", "severity"], "anti")
        numbers = news.group_by("cause", "severity").agg(pl.max("incident")).rows()
        newest = self.state.newest
        plain = {
            "newest_data_timestamp_seconds": unix_seconds(newest, self.state.held)[0]
            if len(newest) and self.log.clock.has_dates
            else None,
            "data_period_seconds": self.log.clock.period_s,
            "refit_advised": bool(self.drift),
        }
        n_open, new = ({(cause, rank): n for cause, rank, n in rows} for rows in (counts, numbers))
        metrics = run_metrics(folder, self.status, n_open, new, plain)
        return {STATE_NAME: self._state_bytes, METRICS_NAME: metrics}

    @cached_property
    def _state_bytes(self) -> bytes:
        return self.state.to_bytes()

    def _main_table(self) -> tuple[str, pl.DataFrame]:
        return "Incidents", self.incidents.select("incident", "kind", "start", "end", "explanation")
