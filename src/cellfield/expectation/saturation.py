"""How far throughput may fall below its regression on the load, in a cell whose PRBs are nearly all in use.

Users share what is left of the PRBs, so throughput can collapse in the few hours in which a cell fills. A
robust fit takes those hours for faults. How steep the collapse is differs by network, so all cells learn it
together.
"""

import numpy as np

from cellfield.core.arrays import Floats

FULLNESS_FROM_PRB, _LEAST_LEFT = 0.6, 0.03
# The steepness is set by this share of the busy hours, which lie within so many spreads.
_SHARE, _SPREADS = 0.95, 1.64
# Where cells have hardly been busy, it is this. The guess weighs as much as one hour at 85% PRB use.
_GUESS, _GUESS_WEIGHT = 0.5, 0.9


def fullness(prb: Floats) -> Floats:
    """The fall of log throughput under processor sharing, from where a cell begins to be busy."""
    left = 1 - (1 - _LEAST_LEFT) * prb.clip(max=1)
    return np.asarray(np.log((1 - (1 - _LEAST_LEFT) * FULLNESS_FROM_PRB) / left).clip(0))


def fit_steepness(prb: Floats, residuals: Floats, spreads: Floats) -> float:
    """From 0 to 1, the spread of log throughput that each unit of `fullness` adds. Arrays are (T, n)."""
    is_busy = (prb > FULLNESS_FROM_PRB + 0.01) & ~np.isnan(residuals)
    full, falls = fullness(prb[is_busy]), residuals[is_busy].clip(max=0) / _SPREADS
    needed = np.sqrt((falls**2 - spreads[is_busy] ** 2).clip(0)) / full
    weights = np.append(full, _GUESS_WEIGHT)
    return min(
        float(np.quantile(np.append(needed, _GUESS), _SHARE, weights=weights, method="inverted_cdf")), 1
    )
