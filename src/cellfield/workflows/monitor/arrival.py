"""New exports, as snapshots that a saved monitor can score."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.errors import InputError, option
from cellfield.core.kpi_roles import watched
from cellfield.core.times import has_dates, hours_of_day, ticks_of, week_hours_at
from cellfield.core.wording import counted, listed
from cellfield.monitoring.monitor import Monitor
from cellfield.monitoring.schedule import Schedule
from cellfield.monitoring.snapshots import Snapshots
from cellfield.parallel.pool import Pool
from cellfield.tables.checks.new_rows import UnitCheck, code_notes, load_keys, without_codes
from cellfield.tables.checks.small_steps import small_step_notes
from cellfield.tables.headers import fold
from cellfield.tables.parsing.ids import unguarded
from cellfield.tables.pivot.refusals import NoRows
from cellfield.tables.pivot.timeline import time_zone
from cellfield.tables.read import with_readable_kpis
from cellfield.tables.reshape.resample import period_s
from cellfield.tables.source import Conventions, Source
from cellfield.tables.updates import Updates, read_updates
from cellfield.workflows.model_file import SavedModel
from cellfield.workflows.monitor import held_rows, older_models
from cellfield.workflows.monitor.autumn_hour import in_own_hours
from cellfield.workflows.monitor.date_filters import without_dates
from cellfield.workflows.monitor.deliveries import corrected, in_order_of_periods, listing
from cellfield.workflows.monitor.local_clock import LocalClock, local_times
from cellfield.workflows.monitor.new_snapshots import PeriodRows, for_rules, snapshots_of
from cellfield.workflows.monitor.periods_of_rows import (
    check_not_totals,
    on_schedule,
    on_steps,
    released,
    rows_needed,
)

Held: TypeAlias = dict[str, NDArray[Any] | pl.DataFrame]


@dataclass(frozen=True, eq=False)
class Arrival:
    """What one run's exports add to those before."""

    snapshots: Snapshots  # in the model's order of cells, and on its schedule; there may be none
    new_cells: list[str]
    absent_cells: list[str]
    notes: tuple[str, ...]  # to be shown with the verdict
    input_notes: tuple[str, ...]
    newest: NDArray[Any]  # (0 or 1,) the newest row's time, even if it is filtered out or unfinished
    held: Held  # what the next run needs


def read_arrival(
    items: Sequence[Any],
    saved: SavedModel,
    changes: dict[str, Any],
    pool: Pool,
    held: Held,
    recent: Snapshots | None,
    since: int | None = None,
) -> Arrival:
    """Read exports as the model's history was read, but for the `changes` to its options.

    `held` is that of the last run's arrival, and `recent` are the open snapshots that were already scored.
    Rows before the tick `since` are left out, since a database holds its whole past.

    Raises:
        InputError: if an export is wrong, has no rows, has none of the model's cells, or is in another unit.
    """
    assert saved.monitor is not None
    names, source = saved.model.network.names, _source(saved, changes, held)
    files = listing(items, pl.DataFrame(held.get("files")), repr((source, names)))
    try:
        updates = _read(files.inputs, files.n_skipped, replace(source, since=since), pool)
    except NoRows:
        if since is None:
            raise
        raise InputError(f"The database has no rows from {_spelt_tick(since, saved, held)} on.") from None
    if len(updates.newest) and has_dates(updates.newest) != saved.monitor.schedule.dated:
        raise InputError("The export's times must be of the model's kind: both dates, or both numbers.")
    kept: Held = {"files": files.files} | ({"timezone": np.array(source.timezone)} if source.timezone else {})
    if updates.frame.is_empty():
        return _outside_filter(updates, saved, held | kept)
    if since is not None:
        # A stamp may be a little early. Resampling would take that for a row of the period before.
        early = 0 if source.resample else saved.monitor.schedule.period / 4
        updates = replace(updates, frame=updates.frame.filter(pl.col("second_tick") >= since - early))
        if updates.frame.is_empty():
            note = f"Nothing is judged: the database has no rows from {_spelt_tick(since, saved, held)} on."
            return _without_snapshots(updates, saved, held | kept, note)
    # Files in a list come in the order that their user gave.
    frame = in_order_of_periods(updates) if len(items) == 1 else updates.frame
    frame, new_cells, absent_cells = _in_model_order(frame, updates.cells, names)
    if updates.utc_offset_s is not None:
        kept["utc_offset_s"] = np.array(updates.utc_offset_s)
    reading = _Reading(updates, saved, held, kept, recent)
    snapshots = reading.snapshots(frame)
    if len(reading.rows):
        kept |= {"rows": reading.rows, "cells": np.array(names)}
    notes = (*reading.notes, *_kpi_notes(snapshots))
    return Arrival(snapshots, new_cells, absent_cells, notes, _distinct(updates.notes), reading.newest, kept)


def is_due(ticks: Floats, schedule: Schedule, held: Held) -> Bools:
    """Whether snapshots are due by the local time too, which working hours follow after a clock change."""
    local = ticks_of(local_times(ticks.astype(np.int64).astype("datetime64[s]"), held))
    hours = week_hours_at(np.stack([ticks, local])) * schedule.dated
    return np.asarray(schedule.hours[hours].all(axis=0))


def _source(saved: SavedModel, changes: dict[str, Any], held: Held) -> Source:
    """How to read new exports. A zone that a run gave to a model without one holds from then on."""
    assert saved.monitor is not None
    source, schedule = saved.source, saved.monitor.schedule
    if not source.timezone and "timezone" in held:
        source = replace(source, timezone=str(held["timezone"]))
    where = without_dates(source.where, source.time, schedule.dated)
    source, settled = replace(source, site=None, where=where, **changes), source.settled or Conventions()
    if (zone := time_zone(source.timezone)) and settled.utc_offset_s is None and schedule.dated:
        # The model's clock is then the one that its history ended on.
        end = datetime.fromtimestamp(np.nan_to_num(schedule.phase), UTC).replace(tzinfo=zone).utcoffset()
        source = replace(
            source, settled=replace(settled, utc_offset_s=int(end.total_seconds()) if end else 0)
        )
    return source


def _read(inputs: tuple[Any, ...], n_skipped: int, source: Source, pool: Pool) -> Updates:
    try:
        updates, notes = with_readable_kpis(lambda kept: read_updates(inputs[n_skipped:], kept, pool), source)
    except InputError as error:
        if not n_skipped or isinstance(error, NoRows):
            raise
        # A new file may hold only some columns, and be joined to an earlier one.
        return _read(inputs, 0, source, pool)
    if n_skipped:
        notes.append(f"Left out {counted(n_skipped, 'file')} that an earlier run has read.")
    updates.notes[:0] = notes
    return updates


def _outside_filter(updates: Updates, saved: SavedModel, held: Held) -> Arrival:
    """The arrival of an export whose rows the filter drops. That is an error in an hour that is due."""
    assert saved.monitor is not None
    schedule, newest, where = saved.monitor.schedule, updates.newest, updates.source.where
    if updates.utc_offset_s is not None and "rows" not in held:
        held = held | {"utc_offset_s": np.array(updates.utc_offset_s)}
    if schedule.dated and len(newest):
        is_wrong = bool(is_due(ticks_of(newest), schedule, held)[0])
    else:
        is_wrong = not len(newest) or "%" not in str(where)  # A counter's hours are remainders.
    if is_wrong:
        raise InputError(f"{option('where')} `{where}` of the model keeps none of this export's rows.")
    note = f"Nothing is judged: this export is outside the hours that the model's filter keeps, `{where}`."
    return _without_snapshots(updates, saved, held, note)


def _spelt_tick(tick: int, saved: SavedModel, held: Held) -> str:
    is_dated = saved.monitor is not None and saved.monitor.schedule.dated
    time = local_times(np.array([tick], "datetime64[s]"), held)[0]
    return str(time).replace("T", " ") if is_dated else str(tick)


def _without_snapshots(updates: Updates, saved: SavedModel, held: Held, note: str) -> Arrival:
    source, newest = saved.source, updates.newest
    none = Snapshots.blank(newest[:0], saved.model.network.n_nodes, bool(source.load), source.kpi)
    return Arrival(none, [], [], (note,), _distinct(updates.notes), newest, held)


class _Reading:
    """From an export's rows in the model's cells to snapshots.

    Attributes:
        rows, newest, notes: after `snapshots`, the rows to hold, and the two fields of `Arrival`.
    """

    def __init__(
        self, updates: Updates, saved: SavedModel, held: Held, zone: Held, recent: Snapshots | None
    ) -> None:
        assert saved.monitor is not None
        self._updates, self._saved, self._held, self._recent = updates, saved, held, recent
        self._monitor: Monitor = saved.monitor
        self._zone = zone
        self._names = saved.model.network.names
        numbers = [need for need in updates.rules.inputs if need.kind == "number"]
        columns = saved.profile.columns if saved.profile else {}
        self._keys = [need.key for need in numbers]
        self._usual = {
            need.key: columns[fold(need.header)] for need in numbers if fold(need.header) in columns
        }
        self.rows, self.newest, self.notes = pl.DataFrame(), updates.newest, list[str]()

    def snapshots(self, frame: pl.DataFrame) -> Snapshots:
        updates, saved, n_cells = self._updates, self._saved, len(self._names)
        length_s = period_s(saved.source.resample) if saved.source.resample else 0
        frame = on_steps(frame, saved.profile) if length_s else on_schedule(frame, self._monitor, self._zone)
        like = frame.drop("export", "second_tick")
        earlier = held_rows.restored(
            self._held, like, updates.rules.state_inputs, self._names, updates.utc_offset_s
        )
        twice = frame.filter(pl.col("tick") != pl.col("second_tick"))
        marked = without_codes(frame, updates, self._usual)
        self.notes += code_notes(marked, frame, self._keys)
        frame = in_own_hours(marked, earlier, self._keys, load_keys(updates), n_cells).drop("second_tick")
        frame = self._checked(corrected(frame)).drop("export")
        self.newest = np.maximum(self.newest, frame["tick"].to_numpy()[-1:].astype(self.newest.dtype))
        if length_s:
            return self._resampled(frame, earlier, length_s)
        # Only an hour that comes twice is held, to tell the second from the first.
        again = frame.filter(pl.col("tick").is_in(pl.concat([twice["tick"], twice["second_tick"]]).implode()))
        oldest = frame["tick"][-1] - held_rows.HELD_PERIODS * self._monitor.schedule.period
        self.rows = corrected(pl.concat([earlier, again], how="vertical_relaxed")).filter(
            pl.col("tick") > oldest
        )
        snapshots = snapshots_of(
            PeriodRows(frame, n_cells, 0), np.ones(n_cells, int), updates, saved, self._usual
        )
        check_not_totals(snapshots, self._monitor, self._names, self._zone)
        return snapshots

    def _resampled(self, frame: pl.DataFrame, earlier: pl.DataFrame, length_s: int) -> Snapshots:
        """The periods that the new rows finish or change, with the rows that came before."""
        n_cells, start = len(self._names), pl.col("tick") // length_s * length_s
        touched = frame.select(start.unique().sort()).to_series()
        is_touched = start.is_in(touched.implode())
        merged = corrected(pl.concat([earlier.filter(is_touched), frame], how="vertical_relaxed"))
        rows = PeriodRows(merged, n_cells, length_s)
        every = PeriodRows(
            pl.concat([earlier.filter(~is_touched), merged], how="vertical_relaxed"), n_cells, length_s
        )
        n_expected = rows_needed(rows, every, self._saved.profile)
        self.rows = held_rows.worth_holding(every.frame, length_s, n_expected, rows.starts)
        snapshots = snapshots_of(rows, n_expected, self._updates, self._saved, self._usual)
        check_not_totals(snapshots, self._monitor, self._names, self._zone)
        return released(snapshots, rows, every, n_expected, self._recent, self._zone, self.notes)

    def _checked(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The rows with NaN for wild values. Refuses another unit."""
        updates, usual, loads = self._updates, self._usual, load_keys(self._updates)
        plain, place = for_rules(frame, updates.rules.inputs), partial(self._place, frame)
        stands_for: dict[str, list[str]] = {}
        if not self._saved.profile:
            older_models.check_limits(plain, updates, self._saved.classifier, place)
            load = next((rule for text, rule in updates.rules.rules.items() if text.option == "load"), None)
            if load and (rough := older_models.usual_load(self._monitor.busy_loads)):
                key = f"load:{load.name}"
                plain = plain.with_columns(load.expression.alias(key))
                usual, stands_for, loads = {key: rough}, {key: loads}, [key]
        hours = hours_of_day(frame["tick"].to_numpy().astype(self.newest.dtype))
        check = UnitCheck(plain, updates, self._saved.classifier, usual, loads, hours, place)
        wild = check.wild_values()
        self.notes += small_step_notes(check)
        marked = frame.with_columns(
            frame[key].set(pl.Series(rows), np.nan)
            for name, rows in wild.items()
            if rows.any()
            for key in stands_for.get(name, [name])
        )
        self.notes += code_notes(marked, frame, self._keys)
        return marked

    def _place(self, frame: pl.DataFrame, rows: Ints) -> str:
        chosen = frame[rows]
        time = LocalClock(chosen["tick"].to_numpy()[:1].astype(self.newest.dtype), None, self._zone).labels[0]
        cells = listed([self._names[cell] for cell in chosen["cell"]])
        export = self._updates.exports[chosen["export"][0]].name
        return f"{counted(len(rows), 'cell')} ({cells}) of {export} at {time}"


def _in_model_order(
    frame: pl.DataFrame, cells: tuple[str, ...], names: tuple[str, ...]
) -> tuple[pl.DataFrame, list[str], list[str]]:
    """The rows with the model's numbers of cells, the cells that only they have, and those that they lack."""
    # One file may write 12 where another writes 12.0.
    node = {unguarded(name).removesuffix(".0"): index for index, name in enumerate(names)}
    nodes = [node.get(name.removesuffix(".0")) for name in cells]
    # The model may know a PM file's cell by the end of its name, without the file's dnPrefix.
    short = [
        _known_ending(name, node) if number is None else None
        for name, number in zip(cells, nodes, strict=True)
    ]
    n_claims = Counter([*short, *nodes])
    nodes = [
        own if own is not None and n_claims[own] == 1 else number
        for own, number in zip(short, nodes, strict=True)
    ]
    if not (found := set(nodes) - {None}):
        raise InputError(
            f"No cell of this export is in the model. The export has {listed(cells)}, "
            f"and the model has {listed(names)}."
        )
    frame = frame.with_columns(cell=pl.Series(nodes, dtype=pl.Int32).gather(frame["cell"])).drop_nulls("cell")
    new_cells = [name for name, number in zip(cells, nodes, strict=True) if number is None]
    return frame, new_cells, [name for number, name in enumerate(names) if number not in found]


def _known_ending(name: str, node: dict[str, int]) -> int | None:
    """The node whose name is the longest end of a distinguished name."""
    parts = name.split(",") if "=" in name else []
    return next((node[end] for n in range(1, len(parts) - 1) if (end := ",".join(parts[n:])) in node), None)


def _kpi_notes(new: Snapshots) -> tuple[str, ...]:
    blank = [name for name in watched(new.kpis) if new.known.any() and np.isnan(new.kpis[name]).all()]
    return (f"This export has no values of {listed(blank, 9)}, which went unwatched.",) if blank else ()


def _distinct(notes: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(notes))
