"""Integrating the shared shock out of marginals."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cellfield.arrays import Floats
from cellfield.vectors.simd import WIDTH

# One vector of lanes spans 4.5 standard deviations either way.
_SPACING = 0.6


def with_shocks(fields: Floats, shocks: Floats, dtype: Any) -> Floats:
    """(N, q - 1, rows * shocks): each row of (rows, N, q - 1) fields under each shock, as lanes."""
    lanes = np.add(np.moveaxis(fields, 0, -1)[..., None], shocks, dtype=dtype, order="C")
    return np.asarray(lanes.reshape(*fields.shape[1:], -1))


def integrate_shock(
    evaluate: Callable[[Floats, Floats, Floats], Floats],
    fields: Floats,
    shock_sd: float,
    tolerance: float,
    halvings: int,
) -> Floats:
    """(rows, N, q) marginals, by the trapezoid rule on a grid that is halved until a row settles.

    Under strong coupling a marginal is nearly a step in the shock, which a fixed Gauss rule would miss.

    Args:
        evaluate: from (rows, N, q - 1) fields, `WIDTH` shocks and their weights to (N, q, rows, WIDTH).
        tolerance: the change on doubling the first grid's spacing that passes. Where marginals are smooth
            the error left is about its square.
    """

    def on_grid(rows: Floats, shift: float) -> tuple[Floats, Floats]:
        points = (np.arange(WIDTH) - (WIDTH - 1) / 2 + (shift + 0.5) % 1 - 0.5) * _SPACING
        weights = np.exp(-(points**2) / 2) if shock_sd else np.ones(WIDTH)
        weights /= weights.sum()
        values = evaluate(rows, shock_sd * points, weights)
        rules = np.stack([weights, weights * (-1) ** np.arange(WIDTH)], axis=1).astype(values.dtype)
        mean, change = (values.reshape(-1, WIDTH) @ rules).T.reshape(2, *values.shape[:3])
        return np.moveaxis(mean, -1, 0).astype(float), np.abs(change).max(axis=(0, 1))

    result, change = on_grid(fields, 0)
    pending = np.arange(len(fields))
    for level in range(halvings if shock_sd else 0):
        pending = pending[change > tolerance / 2**level]
        if not len(pending):
            break
        shifts = (np.arange(2**level) + 0.5) / 2**level
        correction = (
            sum(on_grid(fields[pending], shift)[0] for shift in shifts) / len(shifts) - result[pending]
        ) / 2
        result[pending] += correction
        change = np.abs(correction).max(axis=(1, 2))
    # Rounding must not lift a certain state above 1.
    return np.asarray(np.minimum(result, 1))
