"""Bringing the simulated and measured tables of each scenario to the same columns, and their bounds."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from cellfield.calibration.methods.correction import FEWEST_VALUES
from cellfield.calibration.methods.transport import Pair
from cellfield.calibration.sample_tables import read_samples
from cellfield.calibration.samples import Columns, Samples
from cellfield.core.arrays import Floats
from cellfield.core.errors import InputError, nearest_choice, option
from cellfield.core.wording import counted, examples
from cellfield.radio.simulator import SimulatedRun

# The simulator's columns that cannot pass 1.
_SHARE_KPIS = (
    "ul_load",
    "dl_load",
    "prb_use",
    "availability",
    "drop_rate",
    "handover_success_rate",
    "access_success_rate",
)
ID_OPTIONS = ("cell", "time")
_FORMAT_OPTIONS = ("decimal", "encoding", "sheet")


@dataclass(frozen=True)
class Paired:
    """Each scenario's (n, D) simulated and (m, D) measured values, and sentences on how they were read."""

    scenarios: list[Pair]
    columns: Columns
    notes: list[str]


def read_paired(simulated: Any, measured: Any, columns: Any, options: Mapping[str, Any]) -> Paired:
    """Read one scenario, or lists of them. The `options` are fields of `Source`, for the measurements."""
    sides = _scenario_tables(simulated), _scenario_tables(measured)
    if len(sides[0]) != len(sides[1]):
        raise InputError(
            f"There are {counted(len(sides[0]), 'simulated table')} and {len(sides[1])} measured. Give "
            "a pair for each scenario. The files of one scenario go in one folder."
        )
    notes: list[str] = []
    named = named_columns(columns)
    own = named and {kpi: kpi for kpi in named}
    simulations = [_read_simulated(data, own, options, notes) for data in sides[0]]
    wanted = named or simulations[0].columns.kpis
    measurements = [read_samples(data, "The measured table", wanted, options, notes) for data in sides[1]]
    shared = _shared_columns([*simulations, *measurements], named is None, notes)
    scenarios = [(a.select(shared), b.select(shared)) for a, b in zip(simulations, measurements, strict=True)]
    scenarios = [(a[~np.isnan(a).all(axis=1)], b[~np.isnan(b).all(axis=1)]) for a, b in scenarios]
    return Paired(scenarios, shared, list(dict.fromkeys(notes)))


def _read_simulated(
    data: Any, kpis: Mapping[str, str] | None, options: Mapping[str, Any], notes: list[str]
) -> Samples:
    """Read a simulated table. The measurements' format options apply only if an error asks for them."""
    taken = {name: options.get(name) for name in ID_OPTIONS}
    while True:
        found: list[str] = []
        try:
            samples = read_samples(data, "The simulated table", kpis, taken, found)
        except InputError as error:
            asked = [name for name in _FORMAT_OPTIONS if name in error.options and name not in taken]
            if not any(map(options.get, asked)):
                raise
            taken |= {name: options.get(name) for name in asked}
        else:
            notes += found
            return samples


def named_columns(columns: Any) -> dict[str, str] | None:
    """Each simulated column, with the measured column or expression that it goes with."""
    if columns is None:
        return None
    names = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    measured = list(columns.values()) if isinstance(columns, Mapping) else names
    if not all(isinstance(name, str) for name in names + measured):
        raise InputError(f"{option('columns')} takes names, or a mapping between names, not {columns!r}.")
    return dict(zip(names, measured, strict=True)) or None


def _scenario_tables(data: Any) -> list[Any]:
    """A table for each scenario. A list of rows, such as [[1, 2], [3, 4]], is one table."""

    def is_table(item: Any) -> bool:
        return isinstance(item, str | os.PathLike | SimulatedRun) or len(getattr(item, "shape", ())) == 2

    return list(data) if isinstance(data, list | tuple) and data and all(map(is_table, data)) else [data]


def _shared_columns(tables: Sequence[Samples], may_choose: bool, notes: list[str]) -> Columns:
    """The KPIs and cells of which every table has enough values. If it `may_choose`, KPIs can go too."""
    first = tables[0].columns
    named = [table.columns.kpis for table in tables if table.columns.kpis is not None]
    kpis = None
    if named:
        kpis = tuple(kpi for kpi in named[0] if all(kpi in others for others in named))
        kpis = kpis if kpis and len(named) == len(tables) else named[0]
        if left_out := [kpi for kpi in named[0] if kpi not in kpis]:
            notes.append(
                f"The measurements lack {examples(left_out)}, so the simulated values stay as they are."
            )
    wanted = Columns(len(kpis) if kpis else first.n_kpis, kpis, first.cells)
    labels, shape = wanted.kpi_labels, (len(first.cells or [""]), wanted.n_kpis)
    counts = [(~np.isnan(table.select(wanted))).sum(axis=0).reshape(shape) for table in tables]
    enough = np.min(counts, axis=0) >= FEWEST_VALUES
    # Where a cell lacks a KPI, one of the two must go: that whose loss is the smaller share.
    lacking = (~enough[enough.any(axis=1)]).sum(axis=0)
    is_full = lacking * enough.any(axis=0).sum() < enough.any(axis=1).sum()
    if may_choose and kpis and len(named) == len(tables) and is_full.any() and not is_full.all():
        notes.append(
            f"Left {examples(compress(kpis, ~is_full))} as simulated, for want of {FEWEST_VALUES} values on "
            f"each side{' in many cells' if first.cells else ''}."
        )
        kpis, enough = tuple(compress(kpis, is_full)), enough[:, is_full]
        wanted = Columns(len(kpis), kpis, first.cells)
    if first.cells is not None and enough.all(axis=1).any():
        kept = tuple(compress(first.cells, enough.all(axis=1)))
        if scarce := sorted(set(first.cells) - set(kept)):
            notes.append(
                f"Left out {counted(len(scarce), 'simulated cell')} with fewer than {FEWEST_VALUES} values "
                f"of some column on either side: {examples(scarce)}."
            )
        return Columns(wanted.n_kpis, kpis, kept)
    if enough.all():
        return wanted
    for table in tables:
        if first.cells is not None and not set(first.cells) & set(table.columns.cells or ()):
            raise InputError(
                f"The tables share no cell. The simulated ones are {examples(first.cells)}, and the others "
                f"{examples(table.columns.cells or ())}. Simulate the network's own cells, or check "
                f"{option('cell')}."
            )
    most = np.max(counts, axis=1)
    table_number, kpi = np.unravel_index(most.argmin(), most.shape)
    raise InputError(
        f'{tables[table_number].role} has too few values of "{labels[kpi]}". '
        f"Each column{' of a cell' if first.cells else ''} needs {FEWEST_VALUES}. "
        f"Pick others with {option('columns')}."
    )


def resolve_bounds(given: Any, paired: Paired) -> Floats:
    """(2, D) bounds: those given, else zero for what is never negative and 1 for the simulator's shares."""
    labels, n_kpis = paired.columns.kpi_labels, paired.columns.n_kpis
    measured = np.concatenate([values for _, values in paired.scenarios]).reshape(-1, n_kpis)
    lows = np.where(np.nanmin(measured, axis=0) >= 0, 0, -np.inf)
    highs = np.where(np.isin(labels, _SHARE_KPIS) & (np.nanmax(measured, axis=0) <= 1), 1, np.inf)
    stated = _stated_bounds(given, labels)
    bounds = np.where(np.isnan(stated), [lows, highs], stated)
    n_known = (~np.isnan(measured)).sum(axis=0)
    outside = ((measured < bounds[0]) | (measured > bounds[1])).sum(axis=0) / n_known
    for label, (low, high), share in zip(labels, bounds.T, outside, strict=True):
        problem = (
            f'{share:.1%} of the measured values of "{label}" lie outside its bounds, {low:g} to {high:g}.'
        )
        if low > high or share > 0.5:
            raise InputError(f"{problem} Bounds are a low and a high value, in the measurements' units.")
        if share:
            paired.notes.append(f"{problem} Calibrated values stop at the bounds.")
    return np.tile(bounds, len(paired.columns.cells or [""]))


def _stated_bounds(given: Any, labels: list[str]) -> Floats:
    """(2, KPIs) the user's low and high bounds, with NaN where none is given."""
    stated = np.full((2, len(labels)), np.nan)
    for name, pair in given.items() if isinstance(given, Mapping) else [(None, given)]:
        if name is not None and name not in labels:
            raise InputError(
                f'There are bounds for "{name}", which is no column. {nearest_choice(str(name), labels)}'
            )
        try:
            for side, value in zip(stated, (None, None) if pair is None else pair, strict=True):
                side[slice(None) if name is None else labels.index(name)] = np.asarray(value, dtype=float)
        except (TypeError, ValueError):
            raise InputError(
                f"bounds cannot be {pair!r}. Give (low, high), where each is a number, None or one for each "
                "column, or a mapping from columns to such pairs."
            ) from None
    return stated
