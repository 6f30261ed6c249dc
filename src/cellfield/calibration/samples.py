"""A table as an array of rows, cells and KPIs, whose values can be put back into the table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from cellfield.calibration.sample_arrays import column_places
from cellfield.core.arrays import Floats
from cellfield.core.errors import InputError, option
from cellfield.core.frames import as_polars, column_labels, is_frame
from cellfield.radio.simulator import SimulatedRun


@dataclass(frozen=True)
class Columns:
    """What the columns of a sample are: each of `n_kpis` KPIs for each cell in turn."""

    n_kpis: int
    kpis: tuple[str, ...] | None  # None for a bare array.
    cells: tuple[str, ...] | None  # None for a wide table, which counts as one cell.

    @property
    def kpi_labels(self) -> list[str]:
        """The KPIs' names, which for a bare array are x0, x1 and so on."""
        return list(self.kpis or (f"x{number}" for number in range(self.n_kpis)))

    @property
    def labels(self) -> list[str]:
        """(D,) a name for each column: its cell, if any, and its KPI."""
        return [f"{cell} {kpi}".strip() for cell in self.cells or [""] for kpi in self.kpi_labels]


@dataclass(frozen=True)
class Samples:
    """A table that was read for calibration."""

    values: Floats  # (rows, cells, KPIs), with NaN for a blank.
    columns: Columns
    role: str  # What errors call the table.
    restore: Callable[[Floats], Any] = field(repr=False)  # From such values to a table of the input's form.

    def select(self, wanted: Columns) -> Floats:
        """(rows, D) the wanted columns, which are blank for a cell that is absent."""
        if (wanted.cells is None) != (self.columns.cells is None):
            has = "no column" if self.columns.cells is None else "a column"
            raise InputError(
                f"{self.role} has {has} of cell names, unlike the table that it goes with. If that column "
                f"was not recognised, name it with {option('cell')}."
            )
        values = self.values[:, :, self._kpi_places(wanted)]
        if wanted.cells is not None:
            values = with_blank_cell(values)[:, places_among(wanted.cells, self.columns.cells or ())]
        return values.reshape(len(values), values.shape[1] * wanted.n_kpis)

    def replaced(self, selected: Floats, wanted: Columns) -> "Samples":
        """A copy whose wanted KPIs are the (rows, D) `selected`, and are blank for cells not wanted."""
        new = selected.reshape(len(selected), len(wanted.cells or [""]), wanted.n_kpis)
        if wanted.cells is not None:
            new = with_blank_cell(new)[:, places_among(self.columns.cells or (), wanted.cells)]
        values = self.values.copy()
        values[:, :, self._kpi_places(wanted)] = new
        return replace(self, values=values)

    def restored(self) -> Any:
        """The values in the form of the input."""
        return self.restore(self.values)

    def _kpi_places(self, wanted: Columns) -> list[int]:
        """The index of each wanted KPI among this table's."""
        return column_places(self.role, self.values.shape, self.columns.kpis, wanted.kpis, wanted.n_kpis)


def as_frame(table: Any, columns: Columns) -> pl.DataFrame:
    """A restored table of any form as a Polars frame. An array has the `columns`."""
    if isinstance(table, SimulatedRun):
        return table.table()
    if is_frame(table):
        return as_polars(table).collect()[[str(label) for label in column_labels(table)]]  # With no index.
    rows = np.reshape(table, (-1, len(columns.labels)))
    return pl.DataFrame(rows, schema=columns.labels, orient="row", nan_to_null=True)


def places_among(names: Sequence[str] | pl.Series, among: Sequence[str]) -> list[int]:
    """The index of each name in `among`, or `len(among)` if it is absent."""
    places = {name: place for place, name in enumerate(among)}
    return [places.get(name, len(among)) for name in names]


def with_blank_cell(values: Floats) -> Floats:
    """(rows, cells + 1, KPIs) values with a last cell of NaN, to which `places_among` sends absent names."""
    return np.pad(values, [(0, 0), (0, 1), (0, 0)], constant_values=np.nan)
