"""Loads as users give them, and the scale on which the model reads them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cellfield.core.arrays import Floats
from cellfield.core.errors import InputError
from cellfield.network.arguments import is_amount
from cellfield.network.graph import Network
from cellfield.network.node_columns import by_node


@dataclass(frozen=True)
class LoadTransform:
    """The identity, or x = log(max(load, 0) + log_offset) with `log_offset` in the load's units."""

    log_offset: float | None = None

    def __post_init__(self) -> None:
        if self.log_offset is not None and not (is_amount(self.log_offset) and self.log_offset):
            raise InputError(f"log_offset must be above zero, not {self.log_offset}.")

    def __call__(self, loads: ArrayLike) -> Floats:
        if self.log_offset is None:
            return np.asarray(loads, dtype=float)
        # Loads of single precision need no better a logarithm, which takes several times as long.
        values = np.asarray(loads, np.float32 if getattr(loads, "dtype", None) == np.float32 else float)
        return np.asarray(np.log(np.maximum(values, 0) + float(self.log_offset)), float)

    def inverse(self, transformed: ArrayLike) -> Floats:
        """The load that has this transformed value."""
        values = np.asarray(transformed, dtype=float)
        with np.errstate(over="ignore"):
            return values if self.log_offset is None else np.exp(values) - self.log_offset


def load_rows(loads: Any, network: Network) -> tuple[Floats, bool]:
    """Loads as (T, N), and whether they came as a single (N,) row."""
    values = by_node(loads, network, "loads")
    if values.dtype.kind != "f":
        values = values.astype(float)
    n_nodes = network.n_nodes
    if values.ndim not in (1, 2) or values.shape[-1] != n_nodes:
        raise InputError(
            f"Loads must have the shape (snapshots, {n_nodes}) or ({n_nodes},), not {values.shape}."
        )
    return np.atleast_2d(values), values.ndim == 1


def fill_unknown(loads: Floats, typical_load: Floats | None) -> Floats:
    """(T, N) loads with each NaN replaced by the typical load, or else by the mean of its snapshot."""
    if np.isfinite(loads).all():
        return loads
    if np.isinf(loads).any():
        raise InputError("Some loads are infinite. Use NaN for a load that is unknown.")
    filled = loads if typical_load is None else np.where(np.isnan(loads), typical_load, loads)
    if not (unknown := np.isnan(filled)).any():
        return filled
    if unknown.all(axis=1).any():
        raise InputError("A snapshot has no known load. Leave it out, or give the model a typical_load.")
    return np.where(unknown, np.nanmean(filled, axis=1, keepdims=True), filled)
