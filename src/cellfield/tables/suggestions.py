"""A rule for congestion, made from an export's own headers."""

import re
from collections.abc import Sequence

import polars as pl

from cellfield.errors import InputError
from cellfield.tables.files import Table
from cellfield.tables.headers import quoted
from cellfield.tables.numbers import NumberReader
from cellfield.tables.observations import Observations

_RESOURCE = r"prb|\brb\b|resource ?block|\bcce\b|\btch\b|\bcode\b|power"
_SHARE = r"util|usage|occup|利用率"
# Planners expand a cell at about this share of its resources.
USUAL_LIMIT = 0.8
# A limit that fewer rows than this exceed leaves too few bad states to fit.
MIN_BAD_SHARE = 0.03


def suggest_congestion_rule(observations: Observations | Sequence[str]) -> str | None:
    """A `--bad` rule on the use of resources, or None if no column measures that.

    Given observations, the limit suits the values in the export's first rows, so that the rule finds some
    bad states. Given only headers, the limit is the usual 80%.
    """
    headers = observations.columns if isinstance(observations, Observations) else observations
    for columns in _candidates(headers):
        measure = " / ".join(
            name if re.fullmatch(r"[A-Za-z_]\w*", name) else quoted(name) for name in columns
        )
        if not isinstance(observations, Observations):
            return f"{measure} > {USUAL_LIMIT * (100 if '%' in measure and len(columns) == 1 else 1):g}"
        limit = _limit(observations, columns)
        if limit is not None and (rule := f"{measure} > {limit:g}") != observations.source.bad:
            return rule
    return None


def _candidates(headers: Sequence[str]) -> list[tuple[str, ...]]:
    """Columns, or pairs to divide, that measure how full a cell is. The most telling come first."""
    words = {name: re.sub(r"[\W_]+", " ", name).lower() for name in headers}

    def matching(*patterns: str) -> list[str]:
        return [name for name in headers if all(re.search(pattern, words[name]) for pattern in patterns)]

    def is_uplink(name: str) -> bool:
        return bool(re.search(r"\bul\b|uplink|pusch|上行", words[name]))

    ratios = [
        (used, available)
        for used in matching(_RESOURCE, r"used")
        for available in matching(_RESOURCE, r"avail|\btot")
        if used != available and is_uplink(used) == is_uplink(available)
    ]
    groups: list[Sequence[tuple[str, ...]]] = [
        [(name,) for name in matching(_RESOURCE, _SHARE)],
        ratios,
        [(name,) for name in matching(f"{_SHARE}|prb(?!.*(avail|tot))|congest|拥塞|\\b[ud]l load")],
    ]
    return [
        columns for group in groups for columns in sorted(group, key=lambda columns: is_uplink(columns[0]))
    ]


def _limit(observations: Observations, columns: tuple[str, ...]) -> float | None:
    sample = observations.sample
    table = Table("the export", sample.columns, sample.lazy(), sample)
    try:
        first, *divisor = (
            NumberReader(table, c, observations.source.decimal, [])(sample[c]) for c in columns
        )
    except InputError:
        return None
    values: pl.Series = first / divisor[0] if divisor else first
    values = values.filter(values.is_finite())
    if values.n_unique() < 2:
        return None
    full = 100 if (values > 1.5).any() else 1
    limits = [USUAL_LIMIT * full, 0.7 * full, 0.5 * full, float(f"{values.quantile(0.9):.2g}")]
    shares = [(values > limit).sum() / len(values) for limit in limits]
    return next(
        (limit for limit, share in zip(limits, shares, strict=True) if MIN_BAD_SHARE <= share <= 0.5), None
    )
