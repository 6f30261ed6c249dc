"""Telling the two hours apart that have one name when clocks go back, also in separate exports."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.errors import option
from cellfield.monitoring.snapshots import Snapshots
from cellfield.tables.pivot.timeline import could_be_clock_change

# A correction changes fewer of an hour's cells than this. In doubt rows go to the second hour, where the
# true one can still replace them. In the first, they would erase its alarms.
_MOST_CORRECTED = 0.25


def in_own_hours(
    frame: pl.DataFrame, earlier: pl.DataFrame, keys: list[str], load_keys: list[str], n_cells: int
) -> pl.DataFrame:
    """The rows, with `second_tick` as the `tick` of those that belong to the second hour.

    `frame` is as in `Updates`, with the exports in their order, and `earlier` holds the rows of earlier runs.
    They are compared by the columns of numbers, `keys`.
    """
    is_doubtful = pl.col("tick") != pl.col("second_tick")
    if not keys or not frame.select(is_doubtful.any()).item():
        return frame
    known: dict[int, Floats] = defaultdict(lambda: np.full((n_cells, len(keys)), np.nan))

    def remember(tick: int, cells: Ints, values: Floats) -> None:
        known[tick][cells] = np.where(np.isnan(values), known[tick][cells], values)

    doubtful = frame.filter(is_doubtful)
    ticks_in_doubt = pl.concat([doubtful["tick"], doubtful["second_tick"]]).implode()
    for rows in earlier.filter(pl.col("tick").is_in(ticks_in_doubt)).partition_by("tick"):
        remember(rows["tick"][0], rows["cell"].to_numpy(), rows.select(keys).to_numpy())
    ticks, is_load = frame["tick"].to_numpy().copy(), np.isin(keys, load_keys)
    numbered = frame.with_row_index("row").filter(pl.col("export").is_in(doubtful["export"].implode()))
    for export in numbered.partition_by("export"):
        own = export["tick"].to_numpy()
        falls = np.sign(np.diff(own)).sum() < 0
        certain = export.filter(~is_doubtful)["tick"].to_numpy()
        for rows in export.filter(is_doubtful).partition_by("tick"):
            first, second = rows["tick"][0], rows["second_tick"][0]
            cells, values = rows["cell"].to_numpy(), rows.select(keys).to_numpy()
            if rows["cell"].is_duplicated().any():
                is_second = (rows["cell"].is_first_distinct() == bool(falls)).to_numpy()
            else:
                starts_here = len(certain) > 0 and certain.min() > first
                is_later = _is_second(values, cells, known[first], known[second], is_load, starts_here)
                is_second = np.full(len(rows), is_later)
            ticks[rows["row"].to_numpy()[is_second]] = second
            for tick, chosen in ((first, ~is_second), (second, is_second)):
                remember(tick, cells[chosen], values[chosen])
    return frame.with_columns(tick=ticks)


def _is_second(
    values: Floats, cells: Ints, first: Floats, second: Floats, is_load: Bools, starts_here: bool
) -> bool:
    """Whether (n, K) values are of the second hour, given (N, K) what is known of each.

    `starts_here` says whether their export has later hours, and no earlier one.
    """
    compared, compared_second = (~np.isnan(values + hour[cells]) for hour in (first, second))
    equal, equal_second = (np.isclose(values, hour[cells], rtol=1e-6, atol=0) for hour in (first, second))
    if not compared.any():
        return starts_here or bool(equal_second.any())
    if compared_second.any():
        return bool(equal_second[compared_second].mean() >= equal[compared].mean())
    differs = compared & ~equal
    n_changed, n_compared = differs.any(axis=1).sum(), compared.any(axis=1).sum()
    is_few = n_changed < _MOST_CORRECTED * np.count_nonzero(~np.isnan(first).all(axis=1))
    # An export of a few cells may as well be one site's second hour, in which its loads would differ.
    n_other_loads = differs[:, is_load].any(axis=1).sum() if is_load.any() else differs.all(axis=1).sum()
    return starts_here or not (is_few and 2 * min(n_changed, n_other_loads) <= n_compared)


def sparing_alarms(
    new: Snapshots, recent: Snapshots, events: pl.DataFrame, cells: Sequence[str]
) -> tuple[Snapshots, tuple[str, ...]]:
    """`new` without what would replace an alarm's counters in an hour that may come twice, and notes.

    With no zone, such rows may be the second hour's, which refute nothing of the first.
    """
    spared, notes = np.zeros(new.labels.shape, bool), []
    for row in np.flatnonzero(np.isin(new.times, recent.times)).tolist():
        if not (could_be_clock_change(time := new.times[row]) and _comes_twice_somewhere(time.item())):
            continue
        named = {name for each in events.filter(tick=new.ticks[row])["cells"].to_list() for name in each}
        # An alarm on missing counters is still withdrawn when they come.
        first = recent[recent.times == time]
        came = (first.labels[0] >= 0) | (first.loads is not None and ~np.isnan(first.loads[0]))
        spared[row] = came & np.array([name in named for name in cells])
        differs = (new.labels[row] >= 0) & (new.labels[row] != first.labels[0])
        if np.any(came & (differs | (np.abs(new.checksums(row) - first.checksums(0)) > 0))):
            exception = ", except in the cells with an alarm" if spared[row].any() else ""
            notes.append(
                f"{time.item():%Y-%m-%d %H:%M} came again, and replaces the earlier one{exception}. Clocks "
                f"go back then in some zones. To keep both hours, give {option('timezone')}."
            )
    if not spared.any():
        return new, tuple(notes)
    loads = None if new.loads is None else np.where(spared, np.nan, new.loads)
    kpis = {name: np.where(spared, np.nan, values) for name, values in new.kpis.items()}
    return replace(new, labels=np.where(spared, -1, new.labels), loads=loads, kpis=kpis), tuple(notes)


def _comes_twice_somewhere(time: datetime) -> bool:
    local = (time.replace(tzinfo=ZoneInfo(name)) for name in available_timezones())
    return any(each.timestamp() < each.replace(fold=1).timestamp() for each in local)
