"""Confirming by its values that a KPI has a role, and finding its unit."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from sqlglot import exp

from cellfield.core.arrays import Floats
from cellfield.core.errors import InputError, option
from cellfield.core.kpi_roles import ROLES, kpi_title
from cellfield.tables.headers import in_rule
from cellfield.tables.parsing.sql import parse_rule
from cellfield.tables.recognition.candidates import Candidate, bracketed, candidates, with_percent
from cellfield.tables.recognition.preview import Preview
from cellfield.tables.reshape.resample import period_s
from cellfield.tables.source import Source
from cellfield.tables.vocabulary import classify, entry, means

MOST_TRIED = 6
# A KPI is confirmed if this share of its values is possible for the role.
_POSSIBLE_SHARE = 0.9
# A share is a percentage if more of its values than this lie between 1 and 100. Fewer are counters' slips.
_SLIPS = 0.005
# A mean failure rate above the second number is a percentage, and one below the first is not unless marked.
_DOUBTFUL_RATES = (0.01, 0.1)
# Users' rates fall as the load rises. What follows the load this closely, by rank, is the traffic carried.
_FOLLOWS_LOAD, _FEWEST_COMPARED = 0.85, 50


class Unconfirmed(InputError):
    """A KPI's values do not fit a role."""


@dataclass(frozen=True)
class Kpi:
    """An `expression` in the export's own unit, and the `scale` that brings it to its role's."""

    expression: str
    scale: float
    weight: str | None
    values: Floats  # in the preview, in the role's unit; NaN where unknown or impossible

    @property
    def n_known(self) -> int:
        return len(_known(self.values))

    @property
    def standard(self) -> str:
        """The expression in the role's unit."""
        if self.scale == 1:
            return self.expression
        factor = f"/ {1 / self.scale:.10g}" if abs(self.scale) < 1 else f"* {self.scale:.10g}"
        return f"{bracketed(self.expression, '+-')} {factor}"


class RoleFinder:
    """Finds the load and the roles in a preview. `notes` gets a sentence for each role that is dropped."""

    def __init__(self, preview: Preview, source: Source, notes: list[str]) -> None:
        self._preview, self._source, self._notes = preview, source, notes

    @cached_property
    def load(self) -> str | None:
        """The likeliest measure of demand that varies, is not negative, and is no share near its ceiling."""
        for candidate in self._candidates("load"):
            try:
                values = _known(self._preview.values(candidate.expression))
            except InputError as error:
                if "decimal" in error.options and not (self._source.bad or self._source.cluster):
                    raise
                continue
            if len(np.unique(values)) < 2 or np.mean(values < 0) > 1 - _POSSIBLE_SHARE:
                continue
            if not is_near_ceiling(values):
                return candidate.headers[0] if candidate.is_column else candidate.expression
        return None

    def find(self, role: str) -> Kpi | None:
        """The likeliest KPI whose values confirm the role. One that is often blank gives way to a fuller."""
        found, reasons = [], []
        for candidate in self._candidates(role):
            try:
                found.append(kpi := self._confirmed(role, candidate))
            except InputError as error:
                reasons.append(error.template)
                continue
            if np.mean(np.isnan(kpi.values)) < 0.25:
                break
        if not found:
            if reasons and role in ROLES:
                advice = f"To name it, give {option('kpi', f'{role}=COLUMN')}."
                self._notes.append(f"No {ROLES[role].title} is watched. {reasons[0]} {advice}")
            return None
        return next(kpi for kpi in found if 2 * kpi.n_known >= max(each.n_known for each in found))

    def given(self, role: str, text: str) -> Kpi:
        """A KPI that the user named for a role. An expression is in the role's unit unless it cannot be."""
        header = self._preview.header(text)
        values = self._preview.values(text)
        if not header:
            text = re.sub(r"""(?i)\s+as\s+(\w+|"[^"]*")\s*$""", "", text)
        expression = in_rule(header) if header else text
        if not len(_known(values)):
            return Kpi(expression, 1, None, values)  # Later rows may have values.
        try:
            return self._scaled(role, expression, header, None, is_named=True)
        except Unconfirmed as error:
            advice = "Convert it in the expression, or watch it under another name."
            raise InputError(f"{option('kpi')}: {error.template} {advice}") from None

    def _candidates(self, role: str) -> list[Candidate]:
        def seconds(header: str) -> int | None:
            resample = self._source.resample
            is_summed = header in self._source.sum or classify(header, "resampling") == "sum"
            return period_s(resample) if resample and is_summed else self._preview.period_s

        return candidates(role, self._preview.counters, seconds)[:MOST_TRIED]

    def _confirmed(self, role: str, candidate: Candidate) -> Kpi:
        header = candidate.headers[0] if candidate.is_column else None
        values, name = self._preview.values(candidate.expression), _quoted(candidate.expression, header)
        if not len(known := _known(values)):
            raise Unconfirmed(f"{name} has no number in the first rows.")
        may_be_count = entry(f"role.{role}").keys() & {"is_failure", "procedure"}
        is_whole = np.all(known % 1 == 0)
        if may_be_count and is_whole and header and not self._is_marked(header, "qualifier.ratio"):
            raise Unconfirmed(f"{name} is a count, and no rate.")
        may_be_traffic = role == "throughput" and header and not means(header, "qualifier.per_user")
        if may_be_traffic and self._follows_load(values):
            raise Unconfirmed(f"{name} rises with the load, so it is the traffic and not a user's rate.")
        return self._scaled(role, candidate.expression, header, candidate.weight)

    def _scaled(
        self, role: str, expression: str, header: str | None, weight: str | None, is_named: bool = False
    ) -> Kpi:
        """The KPI in the first unit in which its values are possible, and their median is usual."""
        rules, values = entry(f"role.{role}"), self._preview.values(expression)
        known, (lowest, highest) = _known(values), rules["possible"]
        # Idle hours hold zeros.
        active = known[known != 0] if known.any() else known
        scales = list(self._scales(role, header, known))
        fitting = [
            scale
            for scale in scales
            if np.mean((lowest <= active * scale) & (active * scale <= highest)) >= _POSSIBLE_SHARE
        ]
        usual = [
            scale
            for scale in fitting
            for low, high in rules.get("usual", [rules["possible"]])
            if low <= np.median(active) * scale <= high
        ]
        if not (chosen := usual or fitting * is_named):
            name = _quoted(expression, header)
            raise Unconfirmed(
                f"{name} is usually {np.median(active):,.4g}, which does not fit {kpi_title(role)}."
            )
        scaled = values * chosen[0]
        is_possible = (lowest <= scaled) & (scaled <= highest)
        weight = weight or (None if header else _denominator(expression))
        return Kpi(expression, chosen[0], weight, np.where(is_possible, scaled, np.nan))

    def _scales(self, role: str, header: str | None, known: Floats) -> Iterator[float]:
        """The factors that may bring a KPI to the role's unit, the likeliest first."""
        rules = entry(f"role.{role}")
        if "scales" not in rules:
            yield 0.01 if self._is_percentage(header, known, rules.get("is_failure", False)) else 1
            return
        for name, unit in rules.get("unit", {}).items() if header else ():
            is_named = means(str(header), f"role.{role}.unit.{name}")
            if is_named and np.median(known) >= unit.get("above", -np.inf):
                yield unit["scale"]
                if unit.get("is_final"):
                    return
        yield from rules["scales"]

    def _is_percentage(self, header: str | None, known: Floats, is_failure: bool) -> bool:
        """Values above 1 tell. A failure rate has few, so its size, its header and its siblings decide."""
        has_signs = header and self._preview.is_in_percent(header)
        if has_signs or np.mean((known > 1.05) & (known <= 105)) > _SLIPS:
            return True
        if not is_failure:
            return False
        mean = np.mean(known.clip(0, 1))
        if header is None:
            return bool(mean > _DOUBTFUL_RATES[1] and np.median(known) > _DOUBTFUL_RATES[1])
        is_marked = self._is_marked(header, "qualifier.percent")
        if not is_marked and 0 < mean < _DOUBTFUL_RATES[0]:
            return False
        if not is_marked and mean > _DOUBTFUL_RATES[1]:
            return True
        votes = self._siblings_in_percent(is_marked)
        return bool(np.mean(votes) >= 0.5 or mean > _DOUBTFUL_RATES[1] if votes else is_marked)

    def _siblings_in_percent(self, is_marked: bool) -> list[bool]:
        """For some shares whose unit is plain, and whose headers are marked alike, whether it is percent."""
        votes = []
        for role in ("access", "handover", "availability", "prb"):
            for column in [each for each in self._candidates(role) if each.is_column][:1]:
                if self._is_marked(column.headers[0], "qualifier.percent") == is_marked:
                    with suppress(InputError):
                        votes.append(self._confirmed(role, column).scale != 1)
        return votes

    def _is_marked(self, header: str, qualifier: str) -> bool:
        return means(with_percent(header), qualifier) or self._preview.is_in_percent(header)

    def _follows_load(self, values: Floats) -> bool:
        if not self.load:
            return False
        pairs = pl.DataFrame({"kpi": values, "load": self._preview.values(self.load)}, nan_to_null=True)
        pairs = pairs.filter(pl.col("kpi") > 0, pl.col("load") > 0)
        by_rank = pairs.select(pl.corr("kpi", "load", method="spearman")).item()
        return len(pairs) >= _FEWEST_COMPARED and bool(by_rank > _FOLLOWS_LOAD)


def is_near_ceiling(known: Floats) -> bool:
    """Whether values are those of a success rate: a share that is usually almost whole."""
    return any(
        np.quantile(known, 0.99) <= 1.005 * full and np.median(known) > 0.9 * full for full in (1, 100)
    )


def _known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _quoted(expression: str, header: str | None) -> str:
    return f'"{header}"' if header else f"`{expression[:80]}`"


def _denominator(expression: str) -> str | None:
    """The columns that an expression divides by, if it is one ratio times constants."""
    node = parse_rule(expression, "kpi").unnest()
    while isinstance(node, exp.Div | exp.Mul):
        sides = [side.unnest() for side in (node.this, node.expression) if side.find(exp.Column)]
        if len(sides) == 2:
            return str(sides[1].sql()) if isinstance(node, exp.Div) else None
        node = sides[0]
    return None
