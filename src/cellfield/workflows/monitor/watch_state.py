"""What `cellfield monitor` carries from one run to the next, and its file."""

import hashlib
import time
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellfield.core.archive import Format, Header, from_folder, into_folder, packed
from cellfield.core.errors import InputError
from cellfield.core.times import HOUR_S
from cellfield.monitoring.memory import Memory
from cellfield.monitoring.monitor import Monitor
from cellfield.monitoring.snapshots import Snapshots
from cellfield.tables.observations import unknown_value
from cellfield.workflows.alarm_log import AlarmLog
from cellfield.workflows.calendar_file import NO_ENTRIES
from cellfield.workflows.model_file import SavedModel
from cellfield.workflows.monitor.folder_names import STATE_NAME, UNREPORTED_NAME
from cellfield.workflows.monitor.older_states import log_and_checkpoints

_FORMAT = Format("monitor state", 2, "Move it away to start afresh; earlier incidents will be forgotten.")
_LOG_TABLES = ("scores", "events", "register")
_FURTHEST_ZONE_S = 14 * HOUR_S
_TIMES = ("began", "latest", "newest")


class _StateManifest(Header):
    fingerprint: str
    rules: str = ""
    kpis: tuple[str, ...] = ()  # the names of the members recent/kpi0, recent/kpi1 and so on
    period: float = 1
    checkpoints: int = 0
    refitted_at: float | None = None


@dataclass(frozen=True, eq=False)
class WatchState:
    """The log of earlier runs, and the checkpoints from which the next run continues.

    Attributes:
        fingerprint: a hash of the monitor that the checkpoints belong to.
        rules, cells: a hash of what made the states and loads in `recent`, and the names of its cells.
        recent: the latest snapshots, which a later export may still complete or correct.
        checkpoints: the sequential tests' running sums before `recent`, and after its last snapshots.
        began, newest: (0 or 1,) the first time that this monitor scored, and that of the newest row read.
        latest: the times that were new or changed in the last run that had any.
        refitted_at: the last tick that an earlier model scored.
        calendar: the entries that `recent` was scored with.
        held: what reading keeps for the next run, such as the quarters of an unfinished hour.
    """

    fingerprint: str
    rules: str
    cells: tuple[str, ...]
    log: AlarmLog
    recent: Snapshots
    checkpoints: list[Memory]
    began: NDArray[Any]
    latest: NDArray[Any]
    newest: NDArray[Any]
    refitted_at: float | None = None
    calendar: pl.DataFrame = field(default_factory=lambda: NO_ENTRIES)
    held: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def resume(cls, folder: Path | None, saved: SavedModel, monitor: Monitor) -> tuple["WatchState", bool]:
        """The state in `folder` or a fresh one, for this model; and whether its last run was reported."""
        fresh = cls._fresh(saved, monitor)
        paths = [folder / name for name in (UNREPORTED_NAME, STATE_NAME)] if folder else []
        if not (path := next(filter(Path.exists, paths), None)):
            return fresh, True
        state = cls.load(path, monitor.period, fresh.cells)._on_clock_of(saved)
        if state.recent.dated != fresh.recent.dated:
            raise InputError(
                f'The times in "{folder}" are of another kind than these. Choose another folder.'
            )
        log = replace(fresh.log, **{name: getattr(state.log, name) for name in _LOG_TABLES})
        if state.fingerprint != fresh.fingerprint:
            return replace(state, log=log)._for_new_model(fresh), path.name == STATE_NAME
        is_old = not state.cells  # Format 1 kept no faults.
        state = replace(state, log=log, rules=fresh.rules, cells=fresh.cells)
        return state.remembering_open_incidents() if is_old else state, path.name == STATE_NAME

    @classmethod
    def _fresh(cls, saved: SavedModel, monitor: Monitor) -> "WatchState":
        digest, source, names = hashlib.sha256(), saved.source, saved.model.network.names
        for array in (monitor.model.to_arrays() | monitor.to_arrays()).values():
            digest.update(array.tobytes())
        # Clusters are found anew in each analysis, so their states are not those of another.
        rules = repr(
            (source.bad or digest.hexdigest(), source.degraded, source.load, monitor.schedule.period)
        )
        never = np.empty(0, "datetime64[s]" if monitor.schedule.dated else np.int64)
        return cls(
            digest.hexdigest(),
            hashlib.sha256(rules.encode()).hexdigest(),
            names,
            AlarmLog.empty(monitor.period, monitor.false_alarm_rate, saved.model.network),
            Snapshots.blank(never, len(names), bool(source.load), source.kpi),
            [monitor.blank_memory()],
            began=never,
            latest=never,
            newest=never,
            calendar=NO_ENTRIES if saved.calendar is None else saved.calendar,
        )

    def _on_clock_of(self, saved: SavedModel) -> "WatchState":
        """A model of the summer has another offset from UTC than one of the winter."""
        offset_s = saved.source.settled.utc_offset_s if saved.source.settled else None
        if offset_s is None or not (seconds := offset_s - int(self.held.get("utc_offset_s", offset_s))):
            return self
        times: dict[str, Any] = {name: getattr(self, name) + seconds for name in _TIMES}
        return replace(
            self,
            log=self.log.shifted(seconds),
            recent=replace(self.recent, times=self.recent.times + seconds),
            checkpoints=[replace(each, tick=each.tick + seconds) for each in self.checkpoints],
            calendar=self.calendar.with_columns(pl.col("start", "end") + seconds),
            **times,
        )

    def _for_new_model(self, fresh: "WatchState") -> "WatchState":
        """With the recent snapshots, if their states mean the same, and the runs of absence, by cell name."""
        place = {name: column for column, name in enumerate(self.cells)}
        columns = np.array([place.get(name, -1) for name in fresh.cells])

        def moved(values: NDArray[Any], blank: float) -> NDArray[Any]:
            return np.where(columns < 0, values.dtype.type(blank), values[..., columns])

        def runs(memory: Memory) -> dict[str, Any]:
            return {
                name: moved(getattr(memory, name), 0) for name in ("silence", "silent_for", "missing_for")
            }

        recent, old, checkpoints = fresh.recent, self.recent, self.checkpoints
        if self.rules == fresh.rules:
            labels = moved(old.labels, unknown_value(old.labels.dtype))
            unknown = np.full(labels.shape, np.nan, np.float32)
            kpis = {
                name: moved(old.kpis[name], np.nan) if name in old.kpis else unknown for name in recent.kpis
            }
            recent = Snapshots(
                labels, None if old.loads is None else moved(old.loads, np.nan), old.times, kpis
            )
        else:
            checkpoints = checkpoints[-1:]
        checkpoints = [replace(fresh.checkpoints[0], tick=each.tick, **runs(each)) for each in checkpoints]
        taken: dict[str, Any] = {name: getattr(self, name) for name in ("log", "latest", "newest", "held")}
        taken["calendar"] = pl.concat([self.calendar, fresh.calendar]).unique(maintain_order=True)
        tick = checkpoints[-1].tick
        state = replace(fresh, recent=recent, checkpoints=checkpoints, **taken)
        return replace(state, refitted_at=tick if np.isfinite(tick) else None).remembering_open_incidents()

    def remembering_open_incidents(self) -> "WatchState":
        """With each checkpoint's faults taken from the log. One before any snapshot gets the history's."""
        nodes, checkpoints = {name: node for node, name in enumerate(self.cells)}, deepcopy(self.checkpoints)
        for memory in checkpoints:
            before_any = self.log.scores["tick"].to_numpy().min(initial=np.inf) - 0.5
            memory.faults = self.log.faults_at(memory.tick if np.isfinite(memory.tick) else before_any, nodes)
        return replace(self, checkpoints=checkpoints)

    @property
    def arrived(self) -> NDArray[Any]:
        """The scored times that had any row."""
        return np.asarray(self.log.clock.times[self.log.scores["arrived"].to_numpy()])

    @property
    def latest_possible(self) -> float:
        """The tick after which a row is dated into the future: in the export's zone, or else in any."""
        if not self.recent.dated:
            return np.inf
        # Summer time may be an hour ahead of the model's clock.
        return time.time() + int(self.held.get("utc_offset_s", _FURTHEST_ZONE_S)) + HOUR_S

    @classmethod
    def load(cls, path: Path, period: Any = None, names: tuple[str, ...] = ()) -> "WatchState":
        """`period` and the cells' `names` are the monitor's, which a file of format 1 does not hold."""
        with _FORMAT.opened(path) as (text, members):
            manifest = _StateManifest.model_validate_json(text)
            kpis = {name: members[f"recent/kpi{number}"] for number, name in enumerate(manifest.kpis)}
            labels, times = members["recent/labels"], members["recent/times"]
            recent = Snapshots(labels, members.get("recent/loads"), times, kpis)
            if manifest.format_version == 1:
                log, checkpoints = log_and_checkpoints(members, recent.dated, period, names)
                marks = members["began"], members["latest"], times[-1:]
                return cls(manifest.fingerprint, "", (), log, recent, checkpoints, *marks)
            period = np.timedelta64(round(manifest.period), "s") if recent.dated else manifest.period
            return cls(
                manifest.fingerprint,
                manifest.rules,
                tuple(members["cells"]["cell"]),
                AlarmLog(period, np.nan, *(members[name] for name in _LOG_TABLES)),
                recent,
                [
                    Memory.from_members(from_folder(f"memory{n}", members))
                    for n in range(manifest.checkpoints)
                ],
                members["began"],
                members["latest"],
                members["newest"],
                manifest.refitted_at,
                members["calendar"],
                from_folder("held", members),
            )

    def to_bytes(self) -> bytes:
        recent = self.recent
        arrays = {"labels": recent.labels, "loads": recent.loads, "times": recent.times}
        arrays |= {f"kpi{number}": values for number, values in enumerate(recent.kpis.values())}
        members = into_folder("recent", {name: each for name, each in arrays.items() if each is not None})
        for number, memory in enumerate(self.checkpoints):
            members |= into_folder(f"memory{number}", memory.to_members())
        members |= {name: getattr(self.log, name) for name in _LOG_TABLES}
        members |= {name: getattr(self, name) for name in (*_TIMES, "calendar")}
        members |= {"cells": pl.DataFrame({"cell": self.cells})} | into_folder("held", self.held)
        manifest = _StateManifest(
            **_FORMAT.header,
            fingerprint=self.fingerprint,
            rules=self.rules,
            kpis=tuple(recent.kpis),
            period=self.log.clock.period_s or self.log.period,
            checkpoints=len(self.checkpoints),
            refitted_at=self.refitted_at,
        )
        return packed(manifest, members)
