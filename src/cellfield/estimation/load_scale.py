"""Standardising the loads, so that a fit does not depend on their unit."""

from dataclasses import dataclass

import numpy as np

from cellfield.core.arrays import Floats
from cellfield.model.loads import LoadTransform
from cellfield.parallel.slabs import Slabs
from cellfield.tables.checks.wild_loads import sample_of

_LOG_OFFSET_SHARE = 0.05  # of the median positive load


@dataclass(frozen=True)
class LoadScale:
    """standardised = (transform(load) - centre) / spread. `varies` is False for a constant load."""

    transform: LoadTransform
    centre: float
    spread: float
    varies: bool

    def restore(self, standardised: Floats) -> Floats:
        """Standardised loads in the user's unit."""
        return np.asarray(self.transform.inverse(standardised.astype(float) * self.spread + self.centre))


def log_transform(loads: Slabs) -> LoadTransform | None:
    """log(load + c), with c a small share of the typical load; None if any load is negative."""
    sample = sample_of(loads)
    positive = sample[sample > 0]
    if np.any(loads.extremes() < 0) or not positive.size:
        return None
    return LoadTransform(log_offset=_LOG_OFFSET_SHARE * float(np.median(positive)))


def fit_load_scale(loads: Slabs, transform: LoadTransform) -> LoadScale:
    """The mean and standard deviation of the known loads, after the transform."""

    def transformed(values: Floats) -> Floats:
        return np.asarray(transform(values[~np.isnan(values)]), dtype=float)

    # The scale only conditions the arithmetic, so a sample serves unless it happens to be constant.
    if (known := transformed(sample_of(loads))).size and known.min() < known.max():
        return LoadScale(transform, float(known.mean()), float(known.std()), True)
    ends = transformed(loads.extremes())
    lowest = float(ends.min()) if ends.size else 0.0
    if not np.any(ends > lowest):
        return LoadScale(transform, lowest, 1.0, False)
    count, first, second = loads.partitions.total(
        lambda slab: np.sum((transformed(slab) - lowest) ** np.arange(3)[:, None], axis=1)
    )
    mean = first / count
    return LoadScale(transform, lowest + mean, float(np.sqrt(second / count - mean**2)), True)
