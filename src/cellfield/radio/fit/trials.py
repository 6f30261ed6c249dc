"""What an outage or a change does to a measured network, in several equally plausible fits of it.

Path loss, antenna patterns and shadowing are not known. Each trial assumes its own, is fitted to the
counters, and is then changed. Only the cells around the change are simulated, whatever the network's size.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np
from scipy.spatial import KDTree

from cellfield.core.arrays import Floats, Ints
from cellfield.radio.changes import changed_rows
from cellfield.radio.deployment import Deployment
from cellfield.radio.draws import Purpose, branch, uniform
from cellfield.radio.fit.first_guess import first_guess, site_rows, users_per_load, with_geometry
from cellfield.radio.fit.matching import matched, padded, solved, with_section, with_shadowing
from cellfield.radio.fit.measured import MeasuredNetwork
from cellfield.radio.scenario import Scenario
from cellfield.radio.settings.sections import Cell, CellChange
from cellfield.radio.solvers import lte

_TRIALS, _FEWEST_TRIALS = 24, 6
_POINTS_PER_CELL, _ALL_POINTS = 64, 1_000_000
_MASTS_AROUND = 45
_SAMPLED_SNAPSHOTS = 16
# The ranges from which a trial draws what is not known.
_SHADOWING_FACTORS = 0.7, 1.3
_UNKNOWN = {
    ("antenna", "horizontal_beamwidth_deg"): (60, 75),
    ("antenna", "vertical_beamwidth_deg"): (7, 14),
    ("antenna", "front_to_back_db"): (20, 30),
    ("propagation", "shadowing_distance_m"): (30, 100),
    ("propagation", "indoor_share"): (0.2, 0.8),
}


@dataclass(frozen=True, eq=False)
class Trials:
    """K trials of M cells around a change. The new cells come last.

    Attributes:
        rows: the row in the measured network of each cell that is not new.
        changes: those that alter something.
        before, after: the cells' rows of the site table, with what was assumed.
        loads: (2, K, M) the load that each cell has coverage for, before and after, in the load's unit.
        demand: (2, K, M) the share of its PRBs that this needs, which may be above 1.
        uncovered: (K,) the load that loses coverage.
    """

    rows: Ints
    changes: tuple[CellChange, ...]
    before: Sequence[Cell]
    after: Sequence[Cell]
    loads: Floats
    demand: Floats
    uncovered: Floats
    notes: tuple[str, ...]


def run_trials(
    whole: MeasuredNetwork,
    loads: Floats,
    off: Ints,
    changes: Sequence[CellChange],
    seed: int,
    most_trials: int | None = None,
) -> Trials:
    """Switch the cells of the rows `off` off, and make the `changes`, at (N,) loads. All have positions."""
    placed, notes = with_geometry(whole), list[str]()
    row_in_whole = np.flatnonzero(whole.is_placed)
    changes, places_m = _effective_changes(placed, changes, notes)
    places_m = np.vstack([whole.positions_m[off], places_m])
    near = _around(placed.positions_m, places_m if len(places_m) else placed.positions_m[:1])
    measured, rows = _at_busiest(placed.part(near)), row_in_whole[near]
    guess = with_shadowing(first_guess(measured), measured)
    per_load = users_per_load(measured)
    users = np.nan_to_num(padded(loads[None, rows[rows < whole.n_counted]], measured)).clip(0) * per_load
    n_trials = int(
        np.clip(_ALL_POINTS / (_POINTS_PER_CELL * len(rows)), _FEWEST_TRIALS, most_trials or _TRIALS)
    )
    carried, demand, uncovered = [], [], []
    for variant in variants(guess, seed, n_trials):
        base = changed = matched(variant, measured)
        if changes:
            changed = Deployment(
                with_section(base.scenario, "layout", changes=tuple(changes)), base.traffic_map
            )
        power_w = changed.cells.power_w.copy()
        power_w[np.searchsorted(rows, off)] = 0
        n_new = len(changed.cells) - len(base.cells)
        before = np.pad(solved(base, users).cells[0], ((0, 0), (0, n_new)))
        after = solved(changed, users, power_w).cells[0]
        lost = after[lte.USERS] - after[lte.COVERED_USERS] - (before[lte.USERS] - before[lte.COVERED_USERS])
        # Those who had no coverage before are an artefact of the trial, since the counters saw them served.
        lost = np.where(power_w > 0, lost.clip(0), after[lte.USERS])
        carried.append([before[lte.USERS], after[lte.USERS] - lost])
        demand.append([before[lte.LOAD], after[lte.LOAD]])
        uncovered.append(lost.sum())
    return Trials(
        rows,
        tuple(changes),
        base.cells.listed,
        changed.cells.listed,
        np.swapaxes(carried, 0, 1) / per_load,
        np.swapaxes(demand, 0, 1),
        np.array(uncovered) / per_load,
        tuple(notes),
    )


def _effective_changes(
    placed: MeasuredNetwork, changes: Sequence[CellChange], notes: list[str]
) -> tuple[list[CellChange], Floats]:
    """The changes that alter something, and where their cells were and will be, in the whole network."""
    if not changes:
        return [], np.empty((0, 2))
    listed = [Cell.model_construct(**row) for row in site_rows(placed)]
    origin_deg = tuple(placed.origin_deg) or None
    scenario = with_section(Scenario(), "layout", origin_deg=origin_deg, changes=changes, cells=listed)
    touched = [
        cell
        for old, new in zip_longest(listed, changed_rows(scenario, listed, notes))
        if old is None or vars(old) != vars(new) | {"site": old.site}
        for cell in (old or new, new)
    ]
    names = {cell.name for cell in touched}
    places_m = np.array([(cell.x_m, cell.y_m) for cell in touched]).reshape(-1, 2)
    return [change for change in changes if change.name in names], places_m


def _around(positions_m: Floats, places_m: Floats) -> Ints:
    """The cells on the masts nearest to some places."""
    masts_m, mast = np.unique(positions_m.round(), axis=0, return_inverse=True)
    near = KDTree(masts_m).query(places_m, k=range(1, min(_MASTS_AROUND, len(masts_m)) + 1))[1]
    return np.flatnonzero(np.isin(mast, near))


def _at_busiest(measured: MeasuredNetwork) -> MeasuredNetwork:
    """With only the busiest sampled snapshots, held out or not, since a change is judged under load."""
    rows = np.argsort(-np.nansum(measured.loads, axis=1), kind="stable")[:_SAMPLED_SNAPSHOTS]
    return replace(
        measured, loads=measured.loads[rows], prb=measured.prb[rows], is_held_out=np.zeros(len(rows), bool)
    )


def variants(guess: Scenario, seed: int, count: int) -> Iterator[Scenario]:
    """Scenarios that differ in what is not known. Their draws form a Latin hypercube."""
    shadowing_db = [each * (guess.propagation.shadowing_sd_db or 0) for each in _SHADOWING_FACTORS]
    unknown = {**_UNKNOWN, ("propagation", "shadowing_sd_db"): shadowing_db}
    keys = branch(seed, Purpose.PLACES, np.arange(len(unknown))[:, None], np.arange(count))
    for number, levels in enumerate((np.argsort(uniform(keys)).T + 0.5) / count):
        for ((section, name), (low, high)), level in zip(unknown.items(), levels.tolist(), strict=True):
            guess = with_section(guess, section, **{name: low + (high - low) * level})
        yield with_section(guess, "layout", seed=int(branch(seed, number)[0] >> 1))
