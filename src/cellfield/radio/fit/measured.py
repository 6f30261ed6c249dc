"""What an analysis knows of its network's radio side. A model file holds it, so a fit needs no export."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from cellfield.core.arrays import Bools, Floats, Ints

# `alias` and `site_alias` are the ids of the cells file. The last two columns are the counters' means.
_TEXTS = "name alias site site_alias carrier"
_NUMBERS = "x_m y_m azimuth_deg height_m tilt_deg gain_dbi power_dbm frequency_mhz bandwidth_mhz radius_m"
CELL_COLUMNS: dict[str, pl.DataType] = dict.fromkeys(_TEXTS.split(), pl.String())
CELL_COLUMNS |= dict.fromkeys([*_NUMBERS.split(), "cqi", "distance_m"], pl.Float64())


@dataclass(frozen=True, eq=False)
class MeasuredNetwork:
    """N cells with counters, followed by the listed cells that have none. Unknown numbers are NaN.

    Attributes:
        cells: a row for each, with the `CELL_COLUMNS`, which are null where unknown.
        origin_deg: the longitude and latitude of the point (0, 0); empty if the positions are on a plane.
        usual_loads: (24, N) the mean load in each hour of the day, or (1, N) if the times have no hours.
        loads, prb: (R, N) in a sample of snapshots. PRB use is a share.
        is_held_out: (R,) the snapshots from the end of the history, which only test a fit.
        handovers: (E, 3) a cell, its neighbour, and the count from one to the other.
        mbps_per_load: the mean rate that one unit of load stands for; NaN unless the load is a volume.
        period_s: a snapshot's length; NaN if the times are not dates.
        noise_sds: those of the loads around `usual_loads`: the network's, and a cell's own.
        notes: on what could not be read.
    """

    cells: pl.DataFrame
    origin_deg: Floats
    usual_loads: Floats
    loads: Floats
    prb: Floats
    is_held_out: Bools
    handovers: Floats
    mbps_per_load: float
    period_s: float
    noise_sds: Floats
    notes: tuple[str, ...] = ()

    @property
    def n_counted(self) -> int:
        return int(self.loads.shape[1])

    @cached_property
    def positions_m(self) -> Floats:
        """(cells, 2)."""
        return self.cells.select("x_m", "y_m").to_numpy()

    @cached_property
    def is_placed(self) -> Bools:
        """(cells,) whether each has a position."""
        return np.asarray(~np.isnan(self.positions_m).any(axis=1))

    @cached_property
    def has_prb(self) -> bool:
        return bool((self.prb[~self.is_held_out] > 0).any())

    @cached_property
    def prb_per_load(self) -> Floats:
        """(N,) the ratio of the two over the snapshots that are not held out."""
        loads, prb = self.loads[~self.is_held_out], self.prb[~self.is_held_out]
        return ratio_of_sums(prb, loads, ~np.isnan(loads + prb))

    def part(self, rows: Ints) -> "MeasuredNetwork":
        """Some cells, by their ascending rows."""
        counted, number = rows[rows < self.n_counted], np.full(len(self.cells), -1)
        number[rows] = np.arange(len(rows))
        pairs = number[self.handovers[:, :2].astype(int)]
        return replace(
            self,
            cells=self.cells[rows],
            usual_loads=self.usual_loads[:, counted],
            loads=self.loads[:, counted],
            prb=self.prb[:, counted],
            handovers=np.column_stack([pairs, self.handovers[:, 2]])[(pairs >= 0).all(axis=1)],
        )

    def to_arrays(self) -> dict[str, Any]:
        """Named arrays and a table, for a model file."""
        arrays = {each.name: np.asarray(getattr(self, each.name)) for each in fields(self)[1:-1]}
        return arrays | {"cells": self.cells.rechunk(), "notes": np.array(self.notes, str)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> "MeasuredNetwork":
        plain = {name: float(arrays[name]) for name in ("mbps_per_load", "period_s")}
        return cls(**{**arrays, **plain, "notes": tuple(arrays["notes"].tolist())})


def ratio_of_sums(top: Floats, bottom: Floats | float, rows: Bools) -> Floats:
    """(N,) the ratio of two sums over each cell's (T, N) `rows`; NaN unless the second is positive."""
    below = np.where(rows, bottom, 0).sum(axis=0, dtype=float)
    return np.asarray(np.where(rows, top, 0).sum(axis=0, dtype=float) / np.where(below > 0, below, np.nan))


def known_means(values: Floats) -> Floats:
    """(N,) each column's mean over its known values; NaN if it has none."""
    return ratio_of_sums(values, 1, ~np.isnan(values))
