"""PM files whose counters come at several periods, such as drops each quarter and users each hour."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import polars as pl

from cellfield.core.errors import InputError, option
from cellfield.tables.formats.pm_xml import KEYS
from cellfield.tables.reshape.resample import Resampler, period_s
from cellfield.tables.rows import Rows
from cellfield.tables.source import Source
from cellfield.tables.table import Table

_UNITS_S = {"h": 3600, "min": 60, "s": 1}
_LENGTH = pl.col("period_s")
_START = pl.col("time").str.head(19).str.to_datetime("%Y-%m-%dT%H:%M:%S")
_OFFSET = pl.col("time").str.slice(19)


def at_one_period(rows: Rows, source: Source, notes: list[str]) -> Table:
    """A table that `has_periods`, with each cell's counters in the same rows.

    Raises:
        InputError: if the counters in use have different periods, and are not resampled to a common one.
    """
    table = rows.table
    counters = list(dict.fromkeys(need.header for need in rows.needs if need.header not in KEYS))
    if not counters:
        return table
    frame = table.frame.select(*KEYS, *counters).with_columns(_LENGTH.cast(pl.Int64)).collect()
    # An object that has only named KPIs is no cell.
    if rows.kpi_headers and (required := [name for name in counters if name not in rows.kpi_headers]):
        frame = frame.filter(pl.any_horizontal(pl.col(n).is_not_null() for n in required).any().over("cell"))
    if frame.is_empty():
        return table
    frame = _without_copies(frame, counters, notes)
    held = {name: set(frame.drop_nulls(name)["period_s"].unique()) for name in counters}
    lengths = sorted(set().union(*held.values()))
    if len(lengths) > 1:
        wanted_s = period_s(source.resample) if source.resample else 1
        if any(wanted_s % length or length % lengths[0] for length in lengths):
            raise _mixed_periods_error(held, rows.kpi_headers, lengths, table.name)
        methods = Resampler(rows, source, list(rows.rules), [], []).methods
        frame = _split(frame, counters, [name for name in counters if methods.get(name) == "sum"])
    blanks = {name: pl.lit(None, pl.String) for name in table.headers if name not in frame.columns}
    whole = frame.lazy().with_columns(_LENGTH.cast(pl.String), **blanks).select(table.headers)
    return replace(table.derived(whole), is_merged=table.is_merged)


def _without_copies(frame: pl.DataFrame, counters: list[str], notes: list[str]) -> pl.DataFrame:
    """The rows without the values that their cell also has for shorter periods, as from a second job."""
    shortest, *longer = frame["period_s"].unique().sort()
    n_values = sum(frame.select(counters).count().row(0))
    for length in longer:
        span = [pl.col("cell"), _START.dt.truncate(f"{length}s").alias(" span"), _OFFSET]
        values = pl.col(counters)
        has_shorter = (values.is_not_null() & (length > _LENGTH)).any().over(span)
        frame = frame.with_columns(pl.when((length != _LENGTH) | ~has_shorter).then(values))
    if sum(frame.select(counters).count().row(0)) < n_values:
        notes.append(f"Counters that come at two periods were read at the shorter, {_spelt(shortest)}.")
    is_filled = pl.any_horizontal(pl.col(name).is_not_null() for name in counters)
    return frame.filter(is_filled.any().over("period_s") | ~is_filled.any())


def _split(frame: pl.DataFrame, counters: list[str], summed: Collection[str]) -> pl.DataFrame:
    """Each row as rows of its cell's shortest period, which resampling combines to the same values again."""
    step, part = _LENGTH.min().over("cell").alias(" step"), pl.col(" part")
    copy = pl.int_range(pl.len()).over("cell", "time", "period_s").alias(" copy")
    frame = frame.with_columns(step, copy, pl.int_ranges(_LENGTH // step).alias(" part")).explode(" part")

    def stamp(n_steps: pl.Expr) -> pl.Expr:
        moment = _START + pl.duration(seconds=n_steps * pl.col(" step"))
        return moment.dt.to_string("%Y-%m-%dT%H:%M:%S") + _OFFSET

    # A sum stays whole in the first part, since thirds would not add up exactly.
    sums = {n: pl.when((part > 0) & pl.col(n).is_not_null()).then(pl.lit("0")).otherwise(n) for n in summed}
    frame = frame.with_columns(time=stamp(part), end=stamp(part + 1), period_s=" step", **sums)
    values = (pl.col(name).drop_nulls().first() for name in counters)
    return frame.group_by(*KEYS, " copy", maintain_order=True).agg(values)


def _mixed_periods_error(
    held: dict[str, set[int]], kpis: Collection[str], lengths: Sequence[int], place: str
) -> InputError:
    """The error, which names first a counter that the states can do without."""
    of_states = set().union(*(own for name, own in held.items() if name not in kpis))
    names = sorted(held, key=lambda name: (held[name] <= of_states, name in kpis))
    first_at = {length: name for name in reversed(names) for length in held[name]}
    shown = sorted(lengths, key=lambda length: names.index(first_at[length]))
    found = " and ".join(f'"{first_at[length]}" every {_spelt(length)}' for length in shown)
    count, unit = next((lengths[-1] // s, unit) for unit, s in _UNITS_S.items() if lengths[-1] % s == 0)
    return InputError(
        f"The counters in {place} have different periods: {found}. Bring them to one period with "
        f"{option('resample', f'{count}{unit}')}."
    )


def _spelt(length_s: int) -> str:
    return f"{length_s / 60:g} minutes"
