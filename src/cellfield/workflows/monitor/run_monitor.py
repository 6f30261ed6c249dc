"""The hourly job: new exports against a saved model."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellfield.core.arrays import Bools
from cellfield.core.errors import InputError
from cellfield.core.options import takes
from cellfield.core.times import ticks_of
from cellfield.monitoring.monitor import Monitor
from cellfield.monitoring.snapshots import Snapshots
from cellfield.parallel.scheduler import pool_at
from cellfield.tables.formats.database import is_database
from cellfield.tables.source import FileOptions, with_one_selection
from cellfield.workflows.calendar_file import as_calendar, read_calendar
from cellfield.workflows.model_file import SavedModel, load_model
from cellfield.workflows.monitor.arrival import Held, read_arrival
from cellfield.workflows.monitor.autumn_hour import sparing_alarms
from cellfield.workflows.monitor.local_clock import LocalClock
from cellfield.workflows.monitor.monitor_options import MonitorOptions
from cellfield.workflows.monitor.rescoring import follows_soon, rewound, too_old, updated
from cellfield.workflows.monitor.watch_result import Watch
from cellfield.workflows.monitor.watch_state import WatchState
from cellfield.workflows.shared_options import input_paths, listed_tables

_OLDER_MODEL = (
    "This model is of cellfield 0.1.0, and watches no KPIs: only states and loads. "
    "Run `cellfield analyze` again for one that does."
)


@takes(MonitorOptions)
def watch(options: MonitorOptions) -> Watch:
    """Score new exports against a saved model. Nothing is written; `write_outputs(result, folder)` does that.

    `model` is a model file or an analysis. `kpis` are as in `analyze`, and are read with the model's columns
    and rules. `folder` is that of earlier runs, to go on from where they stopped.

    Raises:
        InputError: if a file is wrong, or none of its cells is in the model.
    """
    saved = load_model(options.model)
    if saved.monitor is None:
        advice = saved.no_fit or "Run `cellfield analyze` again to get one that does."
        raise InputError(f"This model file holds no monitor. {advice}")
    items = listed_tables(options.kpis, "kpis")
    changes = {name: value for name, value in options.values(FileOptions).items() if value is not None}
    pool = pool_at(options.scheduler)
    monitor, calendars = saved.monitor, listed_tables(options.calendar, "calendar")
    before, was_reported = WatchState.resume(options.folder, saved, monitor)
    entries = _calendar_entries(before, saved, calendars, monitor)
    (was, _), (calendar, calendar_notes) = (
        as_calendar(each, before.cells, saved.sites, monitor.schedule.period)
        for each in (before.calendar, entries)
    )
    since = _first_tick_needed(before, monitor) if any(map(is_database, items)) else None
    arrival = read_arrival(items, saved, with_one_selection(changes), pool, before.held, before.recent, since)
    new = arrival.snapshots
    before = rewound(_with_open_incidents_of_history(before, saved, new, monitor), monitor, new)
    ignored = too_old(before, new)
    start = replace(before, log=before.log.reported()) if was_reported else before
    taken, autumn_notes = (
        (new, ())
        if "utc_offset_s" in arrival.held
        else sparing_alarms(new, before.recent, before.log.events, before.cells)
    )
    state, scored = updated(replace(start, held=arrival.held), monitor.on(pool), taken, (was, calendar))
    if not len(scored) and _is_rerun(before, new):
        state = before  # The first run may have been killed just before its exit, so its verdict is repeated.
    state = replace(
        state,
        latest=before.latest if state is before else scored,
        newest=np.sort(np.concatenate([before.newest, arrival.newest]))[-1:],
        calendar=entries,
        held=arrival.held,
    )
    notes = (
        *_time_notes(before, new, ignored, monitor, state.held),
        *arrival.notes,
        *autumn_notes,
        *calendar_notes,
    )
    return Watch(
        saved=saved,
        state=state,
        monitor=monitor,
        rows=_verdict_rows(state, new),
        scored=len(scored),
        ignored=int(ignored.sum()),
        new_cells=arrival.new_cells,
        retired_cells=arrival.absent_cells,
        notes=notes if saved.profile else (*notes, _OLDER_MODEL),
        input_notes=arrival.input_notes,
        exports=input_paths([*items, *calendars]),
    )


def _first_tick_needed(state: WatchState, monitor: Monitor) -> int | None:
    """From when a database's rows count: the first snapshot that is still open, or the history's end."""
    schedule, scored = monitor.schedule, state.arrived.astype(np.int64)
    # Rows that are misdated into the future must not hide the true ones.
    past = scored[scored <= state.latest_possible]
    if len(past):
        return int(min([past[-1], *state.recent.times[:1].astype(np.int64)]))
    return None if np.isnan(schedule.phase) else int(schedule.phase + schedule.period)


def _calendar_entries(
    state: WatchState, saved: SavedModel, files: tuple[Any, ...], monitor: Monitor
) -> pl.DataFrame:
    """Those in force, of which the `files` replace the work and, if they have any, the holidays.

    An entry that has ended stays, so that pruning a calendar does not turn past work into alarms.
    """
    if not files:
        return state.calendar
    given = read_calendar(files, saved.source, monitor.schedule.dated, [*state.cells, *(saved.sites or ())])
    has_ended = pl.col("end") <= np.fmax(state.checkpoints[-1].tick, monitor.schedule.phase)
    kept = state.calendar.filter(has_ended | ~pl.col("kind").is_in(["work", *given["kind"]]))
    return pl.concat([kept, given]).unique(maintain_order=True)


def _with_open_incidents_of_history(
    state: WatchState, saved: SavedModel, new: Snapshots, monitor: Monitor
) -> WatchState:
    """A first run that goes on where the history ended takes over what was open then, as reported."""
    events = saved.open_alarms
    if (
        events is None
        or events.is_empty()
        or len(state.log.scores)
        or len(state.log.register)
        or not len(new)
    ):
        return state
    if not follows_soon(events["tick"][-1], new.ticks[0], monitor):
        return state
    alarms = events.with_columns(incident=None, is_new=False).to_dicts()
    going_on = [(each["tick"], each["cause"], cell) for each in alarms for cell in each["cells"]]
    return replace(
        state, log=state.log.revised(state.log.scores, alarms, going_on)
    ).remembering_open_incidents()


def _is_rerun(state: WatchState, new: Snapshots) -> bool:
    """Whether an export has the snapshots that the last run with any news was about."""
    times = np.intersect1d(state.latest, state.arrived)
    return bool(len(times) and np.isin(times, new.times).all())


def _verdict_rows(state: WatchState, new: Snapshots) -> list[int]:
    """The rows of the log's scores to report on: those that changed or have new alarms, or the export's."""
    log = state.log
    with_news = log.scores["tick"].is_in(log.events.filter("is_new")["tick"].implode()).to_numpy()
    times: NDArray[Any] = state.latest if len(state.latest) else new.times
    return list(np.flatnonzero(np.isin(log.clock.times, times) | with_news).tolist())


def _time_notes(
    before: WatchState, new: Snapshots, ignored: Bools, monitor: Monitor, held: Held
) -> tuple[str, ...]:
    """Notes on snapshots that were too old to score again, and on gaps of more than a day."""
    notes = []
    if ignored.any():
        clock = LocalClock(new.times[ignored], monitor.period, held)
        notes.append(
            f"Ignored: {clock.span(clock.labels[0], clock.labels[-1])}, scored before and now too old to "
            "change. To score other counters for those times, give all their exports in one run, with "
            "another folder."
        )
    clock = LocalClock(np.union1d(before.recent.times[-1:], new.times), monitor.period, held)
    for row in clock.gaps:
        ends = clock.times[row - 1 : row + 1]
        gaps = monitor.schedule.gaps(ticks_of(ends))
        is_filled = np.any((before.arrived > ends[0]) & (before.arrived <= ends[1]))
        if gaps and len(gaps[0]) > monitor.schedule.per_day and not is_filled:
            notes.append(
                f"No rows came between {clock.labels[row - 1]} and {clock.labels[row]}. Only the first day "
                "of that counts as missing. If it is no outage, check the export's dates."
            )
    return tuple(notes)
