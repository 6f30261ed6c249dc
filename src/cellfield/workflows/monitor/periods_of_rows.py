"""New rows' times against the model's: their period, and which resampled periods are finished."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np
import polars as pl

from cellfield.core.arrays import Ints
from cellfield.core.errors import InputError
from cellfield.core.times import DAY_S
from cellfield.core.wording import counted, listed
from cellfield.monitoring.monitor import Monitor
from cellfield.monitoring.schedule import JITTER
from cellfield.monitoring.snapshots import Snapshots
from cellfield.parallel.pool import HERE, Partitions
from cellfield.parallel.slabs import Slabs
from cellfield.tables.checks.quantities import Quantity, time_label
from cellfield.tables.checks.running_totals import running_total
from cellfield.tables.checks.unit_changes import WIDE_CELLS
from cellfield.tables.observations import UNKNOWN
from cellfield.tables.pivot.timeline import usual_step
from cellfield.tables.profile import ExportProfile
from cellfield.tables.reshape.resample import finished_periods, steps_per_period, usual_rows
from cellfield.workflows.monitor.local_clock import LocalClock, local_times
from cellfield.workflows.monitor.new_snapshots import PeriodRows

# A snapshot at midnight with this many times the usual peak loads is taken for a whole day's totals.
_DAILY_LOADS, _TOTALS_SHARE = 5, 0.75
# An unfinished period counts as missing once rows have come for this many later ones.
_OVERDUE_PERIODS = 3


def on_schedule(frame: pl.DataFrame, monitor: Monitor, zone: Mapping[str, Any]) -> pl.DataFrame:
    """Round the rows' ticks to the model's. Refuses another period, whose counts would mislead."""
    schedule, ticks = monitor.schedule, frame["tick"].unique().sort().to_numpy().astype(float)
    if not schedule.dated:
        return frame
    places = schedule.snapped(ticks)
    distinct = np.unique(np.where(np.isnan(places), ticks, places))
    steps = np.diff(distinct)
    is_daily = schedule.period <= DAY_S / 2 and not np.any(distinct % DAY_S)
    # A longer period shows as three or more evenly spaced snapshots, with a gap between every two.
    is_coarse = len(steps) > 1 and not np.ptp(steps) and len(schedule.gaps(distinct)) == len(steps)
    if len(steps) and (np.median(steps) <= schedule.period / 2 or is_coarse or is_daily):
        _refuse(f"This export has a row every {np.median(steps) / 60:g} minutes", monitor)
    if np.isnan(places).any():
        between = ticks[np.isnan(places)].astype(np.int64).astype("datetime64[s]")
        time = LocalClock(between, None, zone).labels[0]
        _refuse(f"This export has a row at {time}", monitor, " That time falls between two of them.")
    first, second = (frame[name].to_numpy() for name in ("tick", "second_tick"))
    moves = (places - ticks).astype(np.int64)[np.searchsorted(ticks, first)]
    return frame.with_columns(tick=first + moves, second_tick=second + moves)


def check_not_totals(new: Snapshots, monitor: Monitor, cells: Sequence[str], zone: Mapping[str, Any]) -> None:
    """Refuse loads that are running totals, or a whole day's. They would excuse any bad state."""
    if new.loads is None or not len(new):
        return
    load = Quantity("The load", Slabs.of(new.loads), frozenset(), "traffic")
    if message := running_total(load, cells, new.times):
        raise InputError(message)
    busy = np.where(new.known, monitor.busy_loads, np.nan)
    is_high, n_cells = (new.loads > _DAILY_LOADS * busy) & (busy > 0), (busy > 0).sum(axis=1)
    is_midnight = new.dated and monitor.schedule.period <= DAY_S / 2 and not np.any(new.ticks % DAY_S)
    if is_midnight and is_high[0].sum() > n_cells[0] / 2:
        _refuse("This export seems to hold a whole day's totals", monitor)
    # A real crowd of that size makes cells bad.
    is_total = (is_high & (new.labels == 0)).sum(axis=1) > np.maximum(n_cells * _TOTALS_SHARE, WIDE_CELLS)
    if is_total.any():
        times = local_times(new.times, zone)
        raise InputError(
            f"At {time_label(times[is_total.argmax()])} most cells have over {_DAILY_LOADS} times their "
            "usual peak load, and are not bad. So the load accumulates, or is in another unit."
        )


def _refuse(finding: str, monitor: Monitor, more: str = "") -> NoReturn:
    raise InputError(
        f"{finding}, but the model is for a row every {monitor.schedule.period / 60:g} minutes.{more}"
    )


def on_steps(frame: pl.DataFrame, profile: ExportProfile | None) -> pl.DataFrame:
    """Round the ticks of rows that will be resampled to the history's step, where they are just off it."""
    step_s = profile.step_s if profile and profile.step_s else 60
    ticks = pl.col("tick", "second_tick")
    rounded = (ticks + step_s // 2) // step_s * step_s
    return frame.with_columns(
        pl.when((rounded - ticks).abs() <= max(JITTER * step_s, 29)).then(rounded).otherwise(ticks)
    )


def rows_needed(new: PeriodRows, every: PeriodRows, profile: ExportProfile | None) -> Ints:
    """(N,) how many rows make each cell's whole period. `every` has the held periods and the `new` ones."""
    length_s = new.length_s
    ticks, all_ticks = (each.frame["tick"].unique().sort().to_numpy() for each in (new, every))
    step_s = usual_step(ticks)
    is_whole = len(ticks) >= 3 and np.array_equal(ticks, new.starts) and step_s == length_s
    if is_whole:
        return np.ones(new.n_cells, np.int32)  # The export has already combined its rows.
    if len(ticks) == 1:
        # A lone row goes on at the step of the period before it, which may be shorter than the history's.
        ticks = all_ticks[(all_ticks >= new.starts[0] - length_s) & (all_ticks <= ticks[0])]
        step_s = usual_step(ticks)
    if profile and profile.step_s and not (step_s and step_s < profile.step_s):
        return profile.rows_per_period
    if len(all_ticks) < 2:
        return np.full(new.n_cells, 2, np.int32)
    if profile and profile.step_s:
        return np.full(new.n_cells, steps_per_period(ticks.astype("datetime64[s]"), length_s), np.int32)
    # Without a profile only the rows show their step, and two that lie apart may have another between them.
    n_steps = length_s // int(np.gcd.reduce(np.append(np.diff(all_ticks), length_s)))
    if n_steps < 4 and len(all_ticks) <= max(n_steps, 2):
        return np.full(new.n_cells, n_steps + 1, np.int32)
    whole = every.n_rows[(every.n_rows >= n_steps).any(axis=1)]
    return (
        usual_rows(Partitions(HERE, [whole]), n_steps)
        if len(whole)
        else np.full(new.n_cells, n_steps, np.int32)
    )


def released(
    snapshots: Snapshots,
    new: PeriodRows,
    every: PeriodRows,
    n_expected: Ints,
    recent: Snapshots | None,
    zone: Mapping[str, Any],
    notes: list[str],
) -> Snapshots:
    """Those of the `new` periods' snapshots that some cell has finished, with notes on the others.

    A gap shows only at the next snapshot. So if nothing has been finished for long, blank ones are added.
    """
    scored = recent.times[recent.known.any(axis=1)] if recent is not None else snapshots.times[:0]
    is_scored, is_whole = np.isin(snapshots.times, scored), new.n_rows >= n_expected
    is_released = finished_periods(n_expected, new.n_rows) | (is_scored & is_whole.any(axis=1))
    labels = np.array(LocalClock(snapshots.times, None, zone).labels)
    if len(waiting := np.flatnonzero(~is_released & ~is_scored)):
        n_lacking = max(int(n_expected.max() - new.n_rows[waiting[-1]].max()), 1)
        notes.append(
            f"{labels[waiting[-1]]} is unfinished, and waits for {counted(n_lacking, 'more row')} a cell."
        )
    if len(waiting) > 1:
        notes.append(f"Also unfinished: {listed(labels[waiting[:-1]].tolist())}.")
    if (is_late := ~is_released & is_scored).any():
        notes.append(
            f"The earlier rows of {listed(labels[is_late].tolist())} are no longer kept. To correct a cell "
            "there, send all its rows of that period."
        )
    result = snapshots[is_released]
    finished = every.starts[finished_periods(n_expected, every.n_rows)]
    last = np.concatenate([finished, scored.astype(np.int64)]).max(initial=np.iinfo(np.int64).min)
    overdue = every.starts[every.starts > last][:-_OVERDUE_PERIODS]
    return _with_blanks(result, overdue) if len(overdue) else result


def _with_blanks(snapshots: Snapshots, later_ticks: Ints) -> Snapshots:
    rows = ((0, len(later_ticks)), (0, 0))
    loads = None if snapshots.loads is None else np.pad(snapshots.loads, rows, constant_values=np.nan)
    return replace(
        snapshots,
        labels=np.pad(snapshots.labels, rows, constant_values=UNKNOWN),
        loads=loads,
        times=np.append(snapshots.times, later_ticks.astype(snapshots.times.dtype)),
        kpis={name: np.pad(values, rows, constant_values=np.nan) for name, values in snapshots.kpis.items()},
    )
