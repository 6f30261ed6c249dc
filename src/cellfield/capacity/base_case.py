"""All that a stress test needs from the models and their history."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cellfield.capacity.back_test import BackTest
from cellfield.capacity.busy_hour import Reference
from cellfield.capacity.kpi_model import averaging_matrix
from cellfield.capacity.predicted_hours import PredictedHours
from cellfield.capacity.predictor import Predictor
from cellfield.capacity.reference_hours import ReferenceHours
from cellfield.capacity.simulated_hours import (
    LoadResponse,
    SimulatedHours,
    models_from_arrays,
    models_to_arrays,
)
from cellfield.core.arrays import Bools, Floats
from cellfield.core.errors import InputError
from cellfield.model.model import Model

# The fewest hours that are simulated for each plausible model.
_PLAUSIBLE_HOURS = 28
_PLAIN_FIELDS = (
    "spreads",
    "counted",
    "loads_seen",
    "hourly_loads",
    "doubt",
    "around_seen",
    "growth_error",
    "states_doubt",
    "far_slope",
)


@dataclass(frozen=True, eq=False)
class BaseCase:
    """The model and the loads that a stress test starts from.

    Attributes:
        model: of two states, bad against the rest. If the KPIs predict, it serves only for tipping.
        plausible: models drawn from the fit's uncertainty; none if the parameters were given.
        spreads: whether knock-on effects and tipping may be claimed.
        counted: (N,) the cells with a reference load and a known state, unless they are `outdated_cells`.
        loads_seen: (2, N) each cell's lowest and highest load in the history.
        hourly_loads: (24, N) each cell's mean load by hour of the day, NaN where unseen; or (0, N).
        doubt: a few words on why the predictions are unreliable; empty if they are not.
        predictor: None in a model file from before there were any.
        around_seen: (2, N) the same as `loads_seen` for the neighbours' mean; NaN where that drives nothing.
        states_doubt: the same as `doubt` for `model`, if the KPIs predict.
        growth_error: as in `BackTest`, or 0 if the model was given.
        far_slope: the part of the model's slope on the neighbours' load that stands for far cells.
    """

    model: Model
    plausible: tuple[Model, ...]
    spreads: bool
    reference: Reference
    counted: Bools
    loads_seen: Floats
    hourly_loads: Floats
    doubt: str = ""
    predictor: Predictor | None = None
    around_seen: Floats | None = None
    growth_error: float = 0.0
    states_doubt: str = ""
    far_slope: float = 0.0
    is_hour_chosen: bool = False

    @property
    def uses_kpis(self) -> bool:
        """Whether the chances come from the KPIs' distance to their limits, and not from `model`."""
        return self.predictor is not None and self.predictor.uses_kpis

    @property
    def back_test(self) -> BackTest | None:
        return self.predictor.back_test if self.predictor else None

    @property
    def has_own_hours(self) -> bool:
        """Whether a cell's chance is given for its own busy hour, and not for the reference."""
        return self.predictor is not None and self.reference.hour is not None and not self.is_hour_chosen

    def hours(self, seed: int) -> PredictedHours | SimulatedHours:
        """The reference hours, by the method that predicts best."""
        return self._predicted_hours if self.uses_kpis else self.simulated_hours(seed)

    def simulated_hours(self, seed: int) -> SimulatedHours:
        """The reference hours by the model of the states."""
        return SimulatedHours(self.model, self.reference.loads, self.counted, self.spreads, seed)

    def for_few_cells(self, hours: SimulatedHours) -> SimulatedHours:
        """The same hours, for changing a few cells' loads. They leave out the `far_slope`."""
        if not self.far_slope:
            return hours
        near = self.model.replace(neighbour_sensitivity=self.model.neighbour_sensitivity - self.far_slope)
        local = self.simulated_hours(hours.solver.seed)
        local.response.slopes = LoadResponse(near, self.reference.loads).slopes
        return local

    def plausible_hours(self, like: ReferenceHours) -> list[SimulatedHours]:
        """Fewer simulated hours of each plausible model. Equal shocks keep noise out of their spread."""
        if not isinstance(like, SimulatedHours):
            return []
        loads, solver = self.reference.loads, like.solver
        count = max(len(like.days) // 6, _PLAUSIBLE_HOURS)
        return [
            SimulatedHours(model, loads, self.counted, self.spreads, seed, count, solver.exact)
            for seed, model in enumerate(self.plausible, solver.seed + 1)
        ]

    @cached_property
    def _predicted_hours(self) -> PredictedHours:
        assert self.predictor is not None and self.predictor.kpis is not None
        loads, network = np.nan_to_num(self.reference.loads).T, self.model.network
        return PredictedHours(
            self.predictor.kpis, network, loads, self.reference.hour, self.counted, self.spreads
        )

    def own_chances(self, factors: Floats | float = 1.0, held: Bools | None = None) -> Floats:
        """(N,) each cell's chance of being bad in its own busy hour; NaN if it is not counted."""
        assert self.predictor is not None
        return np.where(
            self.counted, self.predictor.at_busy_hours(factors, held).bad_chance.astype(float), np.nan
        )

    def reference_prb(self, growth: Floats | float = 0.0, held: Bools | None = None) -> Floats:
        """(N,) mean PRB use in the reference hour, in the export's unit; NaN where it is not known."""
        if not (
            self.predictor and self.predictor.has_prb and self.predictor.kpis and self.predictor.kpis.prb
        ):
            return np.full(len(self.counted), np.nan)
        return np.where(
            self.counted, self._predicted_hours.mean_use(growth, held) * self.predictor.full_prb, np.nan
        )

    def is_unseen(self, mean_loads: Floats, around: Floats | None = None) -> Bools:
        """(N,) whether each cell's load, or its neighbours' mean if that drives it, is outside its history's.

        `around` is that mean, if the neighbours are not at these same loads.
        """
        unseen = _is_outside(mean_loads, self.loads_seen)
        if self.around_seen is not None:
            around = self._averaging @ np.nan_to_num(mean_loads) if around is None else around
            unseen |= _is_outside(around, self.around_seen)
        return np.asarray(self.counted & unseen)

    def is_unseen_in_own_hour(self, factors: Floats, is_shared: bool = False) -> Bools:
        """The same in each cell's own busy hour. A cell's factor is its neighbours' too if `is_shared`."""
        assert self.predictor is not None
        busy = self.predictor.busy
        hours, columns = np.unique(busy.hour, return_inverse=True)
        around = self._averaging @ (busy.usual_loads(hours) * (1 if is_shared else factors[:, None]))
        own = around[np.arange(len(columns)), columns]
        return self.is_unseen(busy.load * factors, own * factors if is_shared else own)

    def is_unseen_growth(self, growth: float) -> bool:
        """Whether this growth takes the network past its highest load, or most cells to unseen ones."""
        unseen = self.is_unseen(self._mean_loads * (1 + growth))
        return bool(growth > self.reference.growth_seen or unseen[self.counted].mean() > 0.5)

    @cached_property
    def _mean_loads(self) -> Floats:
        return np.asarray(self.reference.loads.mean(axis=0))

    @cached_property
    def _averaging(self) -> Any:
        return averaging_matrix(self.model.network)

    def at_hour(self, hour: int) -> "BaseCase":
        """The base case at another hour of the day. Days differ from their mean as in the busy hour."""
        seen = np.flatnonzero(~np.isnan(self.hourly_loads).all(axis=1)).tolist()
        if hour not in seen:
            choice = f"Its hours are {', '.join(map(str, seen))}." if seen else "Its times have no hours."
            raise InputError(f"The history has no loads for hour {hour}. {choice}")
        old, means = self.reference, self.hourly_loads[hour]
        # The growth seen is the busy hour's, also in an hour that replaces it.
        is_same = old.instead_of is None or hour == old.hour
        usual = old.loads.mean(axis=0) if is_same else self.hourly_loads[old.instead_of]
        ratio = float(np.nanmean(usual) / max(np.nanmean(means), 1e-30))
        reference = Reference(
            means * old.scatter(), hour, (1 + old.growth_seen) * ratio - 1, hour == old.busy_hour
        )
        return replace(
            self, reference=reference, counted=self.counted & ~np.isnan(means), is_hour_chosen=True
        )

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """All but the network, the reference and the predictor, as plain arrays."""
        plain = {
            name: np.asarray(value) for name in _PLAIN_FIELDS if (value := getattr(self, name)) is not None
        }
        plain["is_busy"] = np.array(self.reference.busy)
        if self.reference.instead_of is not None:
            plain["instead_of"] = np.array(self.reference.instead_of)
        return models_to_arrays([self.model, *self.plausible]) | plain

    @classmethod
    def from_arrays(
        cls,
        arrays: Mapping[str, NDArray[Any]],
        like: Model,
        reference: Reference,
        predictor: Predictor | None,
    ) -> "BaseCase":
        """The base case that `to_arrays` described, on the network of `like`."""
        model, *plausible = models_from_arrays(arrays, like)
        instead_of = int(arrays["instead_of"]) if "instead_of" in arrays else None
        reference = replace(reference, busy=bool(arrays.get("is_busy", True)), instead_of=instead_of)
        # A file of an earlier release lacks some, which keep their defaults.
        stored = {name: arrays[name] for name in _PLAIN_FIELDS if name in arrays}
        plain: dict[str, Any] = {name: each if each.ndim else each.item() for name, each in stored.items()}
        return cls(model, tuple(plausible), reference=reference, predictor=predictor, **plain)


def _is_outside(values: Floats, seen: Floats) -> Bools:
    return np.asarray((values < seen[0] * 0.999) | (values > seen[1] * 1.001))
