"""A rule for congestion, made from an export's own headers."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cellfield.core.errors import InputError
from cellfield.tables.checks.wild_loads import sample_of
from cellfield.tables.headers import in_rule
from cellfield.tables.observations import Observations
from cellfield.tables.read import read_observations
from cellfield.tables.vocabulary import headers_for, means

# Planners expand a cell at about this share of its resources.
USUAL_LIMIT = 0.8
# A limit that fewer rows than this exceed leaves too few bad states to fit.
MIN_BAD_SHARE = 0.03
MOST_MEASURES_TRIED = 4


def suggest_congestion_rule(observations: Observations) -> str | None:
    """A rule for bad states by the use of resources, or None if no column measures that.

    The export is read again, to find a limit that gives some bad states.
    """
    plain = replace(observations.source, degraded=None, cluster=(), states=None, kpi={})
    pool = observations.label_slabs.partitions.pool
    for measure in congestion_measures(observations.columns)[:MOST_MEASURES_TRIED]:
        try:
            source = replace(plain, bad=f"{measure} > 0", load=measure)
            values = read_observations(observations.inputs, source, scheduler=pool).load_slabs
            rule = values and threshold_rule(measure, sample_of(values))
        except InputError:
            continue
        if isinstance(rule, str) and rule != observations.source.bad:
            return rule
    return None


def congestion_measures(headers: Sequence[str]) -> list[str]:
    """Columns, or ratios of two, that measure how full a cell is. The most telling come first."""
    resources = headers_for(headers, "kpi.resource")

    def is_uplink(name: str) -> bool:
        return means(name, "qualifier.uplink")

    ratios = [
        (used, available)
        for used in headers_for(resources, "qualifier.used")
        for available in headers_for(resources, "qualifier.available")
        if used != available and is_uplink(used) == is_uplink(available)
    ]
    groups: list[Sequence[tuple[str, ...]]] = [
        [(name,) for name in headers_for(resources, "kpi.utilisation")],
        ratios,
        [(name,) for name in headers if means(name, "kpi.utilisation", "kpi.congestion")],
    ]
    ranked = [columns for group in groups for columns in sorted(group, key=lambda c: is_uplink(c[0]))]
    return list(dict.fromkeys(" / ".join(map(in_rule, columns)) for columns in ranked))


def threshold_rule(
    measure: str, values: Any, higher_is_worse: bool = True, is_share: bool = True
) -> str | None:
    """A rule that marks at least `MIN_BAD_SHARE` of a measure's values and at most half, if one does.

    A share of resources is tried against planners' round limits first. Otherwise the worst tenth is bad.
    """
    if not len(values := values[np.isfinite(values)]):
        return None
    full = 100 if (values > 1.5).any() else 1
    limits = [USUAL_LIMIT * full, 0.7 * full, 0.5 * full] if is_share else []
    tail = np.quantile(values, 0.9 if higher_is_worse else 0.1)
    for limit in (*limits, *(float(f"{tail:.{digits}g}") for digits in (2, 4))):
        if MIN_BAD_SHARE <= np.mean(values > limit if higher_is_worse else values < limit) <= 0.5:
            return f"{measure} {'>' if higher_is_worse else '<'} {limit:g}"
    return None
