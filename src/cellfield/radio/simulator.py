"""Running a scenario, in blocks of snapshots that depend only on the scenario, the seed and their number."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from cellfield.core.arrays import Floats, Ints
from cellfield.core.errors import CellfieldWarning, InputError, nearest_choice
from cellfield.core.options import checks_arguments
from cellfield.core.progress import Progress, checked_progress
from cellfield.parallel.scheduler import pool_at
from cellfield.radio.counters import ADDITIVE, NamedArrays, counters, summands
from cellfield.radio.coverage import Survey, survey
from cellfield.radio.deployment import Deployment
from cellfield.radio.layout import site_names
from cellfield.radio.presets import as_scenario
from cellfield.radio.scenario import Scenario
from cellfield.radio.solvers.modes import LINKS_AT_ONCE, solve_instants, warm_up_steps
from cellfield.radio.units import dbm
from cellfield.tables.topology.coordinates import unprojected

_SOLVER_CALLS_PER_BLOCK = 16
# A dynamic block is this many times as long as its warm-up, within a limit on snapshots × cells.
_DYNAMIC_BLOCK_WARM_UPS, _MAX_BLOCK_ROWS = 4, 1_000_000


@dataclass(frozen=True, repr=False)
class SimulatedRun:
    """Simulated counters. `result["ul_load"]` is an array of snapshots × cells, with NaN for no value.

    Attributes:
        numbers: (T,) each snapshot's number.
        columns: every counter by name.
        mobiles: a row for each user at each instant, if that was asked for.
    """

    scenario: Scenario
    cells: tuple[str, ...]
    numbers: Ints
    columns: NamedArrays
    mobiles: pl.DataFrame | None = None

    def __getitem__(self, name: str) -> Floats:
        if not isinstance(name, str) or name not in self.columns:
            raise InputError(f'There is no column "{name}". {nearest_choice(str(name), self.columns)}')
        return self.columns[name]

    def __repr__(self) -> str:
        return f"{len(self.numbers):,} snapshots of {len(self.cells):,} cells: {', '.join(self.columns)}"

    @property
    def times(self) -> Any:
        """(T,) datetime64: the start of each snapshot's period."""
        elapsed_ms = np.round(self.numbers * self.scenario.period_s * 1000).astype("timedelta64[ms]")
        return np.datetime64(self.scenario.time.start, "ms") + elapsed_ms

    def table(self) -> pl.DataFrame:
        """A row for each snapshot and cell."""
        n_cells = len(self.cells)
        keys = {
            "snapshot": np.repeat(self.numbers, n_cells),
            "time": np.repeat(self.times, n_cells),
            "cell": pl.Series(self.cells).gather(np.tile(np.arange(n_cells), len(self.numbers))),
        }
        return pl.DataFrame(keys | {name: v.ravel() for name, v in self.columns.items()}, nan_to_null=True)

    def network(self) -> pl.DataFrame:
        """A row for each snapshot: sums over the cells for users, calls and traffic, and otherwise means."""
        values = {name: over_cells(name, values) for name, values in self.columns.items()}
        values["converged"] = self.columns["converged"][:, 0]
        return pl.DataFrame({"snapshot": self.numbers, "time": self.times} | values, nan_to_null=True)


def over_cells(name: str, values: Floats) -> Floats:
    """(T,) the network's value of a (T, N) counter: its sum or its mean over the cells."""
    if name in ADDITIVE:
        return np.asarray(values.sum(axis=1))
    n_known = np.isfinite(values).sum(axis=1)
    return np.asarray(np.nansum(values, axis=1) / np.where(n_known, n_known, np.nan))


class Simulator:
    """A scenario, or the preset of that name, made ready to run. Threads may share it."""

    @checks_arguments
    def __init__(self, scenario: Scenario | str) -> None:
        scenario = as_scenario(scenario)
        self.scenario, self.deployment = scenario, Deployment(scenario)
        n_instants = _SOLVER_CALLS_PER_BLOCK * LINKS_AT_ONCE / self.deployment.links_per_instant
        if scenario.mode == "dynamic":
            most = _MAX_BLOCK_ROWS / len(self.deployment.cells) * scenario.instants
            n_instants = min(_DYNAMIC_BLOCK_WARM_UPS * warm_up_steps(scenario), most)
        # The snapshots in a block. Outside the dynamic mode it does not affect the results.
        self.block_size = max(1, int(n_instants / scenario.instants))

    def block(self, number: int, snapshots: int, seed: int = 0, *, mobiles: bool = False) -> SimulatedRun:
        """Block `number` of a run of `snapshots`. The run's length only cuts its last block short."""
        self._check_run(snapshots, seed, mobiles)
        if not isinstance(number, Integral) or not 0 <= number * self.block_size < snapshots:
            raise InputError(f"A run of {snapshots:,} snapshots has no block {number!r}.")
        scenario, names, each = self.scenario, self.deployment.cells.names, self.scenario.instants
        start, stop = number * self.block_size, min((number + 1) * self.block_size, snapshots)
        sums: NamedArrays = {}
        listed = []
        for solved in solve_instants(self.deployment, seed, start * each, stop * each, mobiles):
            rows = solved.spans.instant // each - start
            starts = np.flatnonzero(np.diff(rows, prepend=-1))
            for name, values in summands(self.deployment, solved).items():
                if name not in sums:
                    sums[name] = np.zeros((stop - start, len(names)))
                summed = np.add.reduceat(values, starts, dtype=float) if len(starts) < len(rows) else values
                sums[name][rows[0] : rows[-1] + 1] += summed
            if solved.mobiles is not None:
                listed.append(solved.mobiles)
        table = pl.concat(listed) if listed else None
        return SimulatedRun(scenario, names, np.arange(start, stop), counters(scenario, sums), table)

    def blocks(
        self,
        snapshots: int,
        seed: int = 0,
        *,
        mobiles: bool = False,
        progress: Progress | None = None,
        scheduler: Any = None,
    ) -> Iterator[SimulatedRun]:
        """A run's blocks in order. They are made on all threads or workers, and few are held at a time."""
        self._check_run(snapshots, seed, mobiles)
        snapshots, seed = int(snapshots), int(seed)
        advance, pool = checked_progress(progress), pool_at(scheduler)
        numbers, held = range(-(-snapshots // self.block_size)), 4 * pool.n_threads

        def in_order() -> Iterator[SimulatedRun]:
            for first in numbers[::held]:
                some = [(number,) for number in numbers[first : first + held]]
                for block in pool.fetch(lambda n: self.block(n, snapshots, seed, mobiles=mobiles), some):
                    advance((block.numbers[-1] + 1) / snapshots)
                    yield block

        return in_order()  # An inner generator, so that mistakes raise at the call and not at first use.

    def _check_run(self, snapshots: int, seed: int, mobiles: bool) -> None:
        if not isinstance(snapshots, Integral) or snapshots < 1:
            raise InputError(f"The number of snapshots must be a whole number from 1 up, not {snapshots!r}.")
        if not isinstance(seed, Integral) or not 0 <= seed < 2**64:
            raise InputError(f"The seed must be a whole number from 0 to 2^64 - 1, not {seed!r}.")
        if mobiles and self.scenario.mode == "mean":
            raise InputError('The mean mode has no single users to list. Set mode to "static".')

    def survey(self, positions_m: ArrayLike) -> Survey:
        """The best cell, its level and the full-load SINR at (P, 2) places outdoors, with no shadowing."""
        try:
            places_m = np.asarray(positions_m, dtype=float)
        except (TypeError, ValueError):
            places_m = np.empty(0)
        if places_m.ndim != 2 or places_m.shape[1] != 2 or not np.isfinite(places_m).all():
            raise InputError("positions_m must hold a finite x and y in each row.")
        return survey(self.deployment, places_m)

    def cell_table(self) -> pl.DataFrame:
        """A row for each cell, which `analyze` takes as its cells file."""
        cells, origin_deg = self.deployment.cells, self.scenario.layout.origin_deg
        x_m, y_m = (cells.positions_m + cells.origin_m).T
        columns = {
            "cell": cells.names,
            "site": site_names(cells),
            "x_m": x_m,
            "y_m": y_m,
            "azimuth_deg": cells.azimuth_deg,
            "height_m": cells.height_m,
            "tilt_deg": cells.tilt_deg,
            "gain_dbi": cells.gain_dbi,
            "power_dbm": dbm(cells.power_w).round(6),
        }
        if cells.carrier.any():
            columns["carrier"] = [cell.carrier for cell in cells.listed]
        for name in ("frequency_mhz", "bandwidth_mhz"):
            if any(getattr(cell, name) for cell in cells.listed):
                columns[name] = getattr(cells, name)
        if origin_deg:
            degrees = unprojected(np.column_stack([x_m, y_m]), np.array(origin_deg))
            columns["longitude"], columns["latitude"] = degrees.T
        return pl.DataFrame(columns, nan_to_null=True)

    def neighbour_table(self) -> pl.DataFrame:
        """A row for each pair of cells whose areas share a border."""
        names, pairs = pl.Series(self.deployment.cells.names), self.deployment.neighbours()
        return pl.DataFrame({"cell": names.gather(pairs[:, 0]), "neighbour": names.gather(pairs[:, 1])})


def unsettled_note(n_unsettled: int, snapshots: int, scenario: Scenario) -> str:
    """The note that some snapshots did not converge, with what to do about it."""
    advice = "Raise max_iterations."
    if scenario.technology != "umts" and not scenario.lte.saturate:
        advice = "Without lte.saturate, such demand may have no fixed point."
    return f"{n_unsettled:,} of {snapshots:,} snapshots did not converge, and are left blank. {advice}"


@checks_arguments
def simulate(
    scenario: Scenario | str,
    snapshots: int,
    seed: int = 0,
    *,
    mobiles: bool = False,
    progress: Progress | None = None,
    scheduler: Any = None,
) -> SimulatedRun:
    """Simulate a scenario, or the preset of that name, and keep the results in memory.

    The same seed gives the same result on any number of threads, and nearly the same users when a setting
    changes. Warns if a model is used beyond its range, or if a snapshot does not converge. With the address
    of a Dask `scheduler`, or a client, its workers do the work.
    """
    simulator = Simulator(scenario)
    blocks = list(simulator.blocks(snapshots, seed, mobiles=mobiles, progress=progress, scheduler=scheduler))
    columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0].columns}
    listed = pl.concat(block.mobiles for block in blocks if block.mobiles is not None) if mobiles else None
    notes = list(simulator.deployment.notes)
    if n_unsettled := snapshots - int(columns["converged"][:, 0].sum()):
        notes.append(unsettled_note(n_unsettled, snapshots, simulator.scenario))
    for note in notes:
        warnings.warn(note, CellfieldWarning, stacklevel=3)
    return SimulatedRun(simulator.scenario, blocks[0].cells, np.arange(snapshots), columns, listed)
