"""The limits on KPIs that a rule for bad states is made of."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from sqlglot import exp
from sqlglot.errors import SqlglotError

from cellfield.core.errors import InputError
from cellfield.core.kpi_roles import watched
from cellfield.core.limits import Junction, Limit, LimitRule, limits_in
from cellfield.tables.headers import fold
from cellfield.tables.parsing.sql import check_size, parse_rule
from cellfield.tables.source import Source

# Each limit costs an array of all cell-snapshots, and a regression.
_MOST_LIMITS = 8
_LOAD = "load"
# A condition that is no limit, as a number on which one can be put.
_CONDITION = "(CASE WHEN {} THEN 1 ELSE 0 END)"
_ANY_CONDITION = re.escape(_CONDITION).replace(r"\{\}", "(?s:.*)")
# Limits on one KPI that differ this many times are for two units.
_OTHER_UNIT = 8


class _NoLimit(Exception):
    """A part of the rule is something else, such as a test of a text or of the time."""


class _Scaled(NamedTuple):
    """An expression as a constant factor times a `form`, which is the same however it is spelt."""

    form: str
    factor: float


def limit_rule(source: Source) -> LimitRule | None:
    """`source.bad` as limits on KPIs; None if it has none, or limits only the load.

    A limit on the load or on a watched KPI is given by that name and in that unit. Any other condition
    beside the limits becomes one, on an expression that is 1 where it holds and 0 where not.
    """
    if not (source.bad and source.load and source.watch):
        return None
    known: dict[str, tuple[str, float]] = {}
    for name, text in [(_LOAD, source.load), *((name, source.kpi[name]) for name in watched(source.kpi))]:
        known.setdefault(fold(text), (name, 1.0))
        with suppress(InputError, SqlglotError, RecursionError):
            form, factor = _scaled(parse_rule(text, "kpi").unalias())
            known.setdefault(form, (name, factor))
    try:
        check_size(source.bad, "bad")
        rule = _rule(parse_rule(source.bad, "bad").unalias(), known, is_negated=False)
    except (_NoLimit, InputError, SqlglotError, RecursionError):
        return None
    limits = limits_in(rule)
    has_kpi = any(each.kpi != _LOAD and not re.fullmatch(_ANY_CONDITION, each.kpi) for each in limits)
    return rule if has_kpi and len(limits) <= _MOST_LIMITS else None


def limited_expressions(source: Source) -> list[str]:
    """What the rule limits, besides the load and the watched KPIs."""
    rule = limit_rule(source)
    names = dict.fromkeys(limit.kpi for limit in limits_in(rule)) if rule else {}
    return [name for name in names if name != _LOAD and name not in source.kpi]


def compared_expressions(source: Source) -> list[str]:
    """What `bad` and `degraded` compare with a limit, unless they have a limit for each of two units."""
    limits: dict[str, list[float]] = {}
    for tree in _trees([source.bad, source.degraded]):
        for node in tree.find_all(exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between):
            left, right = node.this.unnest(), (node.expression or node.args["high"]).unnest()
            if not left.find(exp.Column):
                left, right = right, left
            is_plain = not (
                left.is_string or right.is_string or right.find(exp.Case, exp.If) or node.find(exp.Date)
            )
            if not is_plain or node.find_ancestor(exp.Case, exp.If) or not left.find(exp.Column):
                continue
            if right.find(exp.Column):
                limits.setdefault(f"({left.sql()}) / ({right.sql()})", [])
            elif not (limit := _scaled(right)).form:
                # A limit that holds only with another condition may be one vendor's.
                own = [abs(limit.factor)] if node.find_ancestor(exp.And) else []
                limits.setdefault(left.sql(), []).extend(filter(None, own))
    return [text for text, own in limits.items() if not own or max(own) < _OTHER_UNIT * min(own)]


def divisors(source: Source) -> list[str]:
    """What the states' and the load's expressions divide by. A ratio of two running totals looks sound."""
    trees = _trees([source.load, *source.cluster, *compared_expressions(source)])
    below = (node.expression.unnest() for tree in trees for node in tree.find_all(exp.Div))
    return list(dict.fromkeys(node.sql() for node in below if node.find(exp.Column)))


def constant_factor(text: str) -> float:
    """What an expression multiplies the rest of it by, as 0.01 in `prb / 100`."""
    return next((_scaled(tree.unalias()).factor for tree in _trees([text])), 1.0)


def _trees(texts: Iterable[str | None]) -> Iterator[Any]:
    """The syntax trees of those that have one. Compiling them explains the others."""
    for text in filter(None, texts):
        with suppress(InputError, SqlglotError, RecursionError):
            check_size(text, "bad")
            yield parse_rule(text, "bad")


def _rule(node: Any, known: dict[str, tuple[str, float]], is_negated: bool) -> LimitRule:
    node = node.unnest()
    if isinstance(node, exp.Not):
        return _rule(node.this, known, not is_negated)
    if isinstance(node, exp.Between):
        ends = (exp.GTE, node.args["low"]), (exp.LTE, node.args["high"])
        low, high = (kind(this=node.this.copy(), expression=end.copy()) for kind, end in ends)
        node = exp.And(this=low, expression=high)
    if isinstance(node, exp.And | exp.Or):
        parts = tuple(_rule(part, known, is_negated) for part in node.flatten())
        return Junction("and" if isinstance(node, exp.And) != is_negated else "or", parts)
    if isinstance(node, exp.GT | exp.GTE | exp.LT | exp.LTE):
        with suppress(_NoLimit):
            return _limit(node.this, node.expression, isinstance(node, exp.GT | exp.GTE) != is_negated, known)
    if not node.find(exp.Column) or parse_rule(node.sql(), "bad").unnest() != node:
        raise _NoLimit
    return Limit(_CONDITION.format(node.sql()), not is_negated, 0.5)


def _limit(left: Any, right: Any, is_upper: bool, known: dict[str, tuple[str, float]]) -> Limit:
    """The condition that `left` is above `right`, or below."""
    for side in (left, right):
        calls = (each.name if type(each) is exp.Anonymous else each.key for each in side.find_all(exp.Func))
        if side.unnest().is_string or {"hour", "weekday", "date"}.intersection(map(str.lower, calls)):
            raise _NoLimit
    if not left.find(exp.Column):
        left, right, is_upper = right, left, not is_upper
    if right.find(exp.Column):
        # `used > 0.8 * available` limits their ratio. Nothing says that another divisor is positive.
        sides = [exp.Paren(this=side.copy()) for side in (left, right)]
        ratio = exp.Div(this=sides[0], expression=sides[1])
        is_ratio = _scaled(ratio).form in known and _scaled(right).factor > 0
        left, value = (ratio, 1.0) if is_ratio else (exp.Sub(this=sides[0], expression=sides[1]), 0.0)
    elif (constant := _scaled(right)).form or not math.isfinite(value := constant.factor):
        raise _NoLimit
    form, factor = _scaled(left)
    if not (form and factor and math.isfinite(factor)):
        raise _NoLimit
    if form in known:
        name, scale = known[form]
        return Limit(name, is_upper == (scale / factor > 0), float(f"{value * scale / factor:.12g}"))
    # The brackets keep an expression from passing for a KPI's name.
    text = f"({left.unnest().sql()})"
    if parse_rule(text, "bad").unnest() != left.unnest():
        raise _NoLimit
    return Limit(text, is_upper, value)


def _scaled(node: Any) -> _Scaled:
    """A constant has an empty form. `nullif` is looked through, as it only makes values unknown."""
    node = node.unnest()
    if isinstance(node, exp.Column | exp.Dot):
        return _Scaled(fold(".".join(part.name for part in node.parts)), 1.0)
    if isinstance(node, exp.Literal) and not node.is_string:
        return _Scaled("", float(node.name))
    if isinstance(node, exp.Nullif):
        return _scaled(node.this)
    if isinstance(node, exp.Neg):
        form, factor = _scaled(node.this)
        return _Scaled(form, -factor)
    if not isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Div):
        return _Scaled(node.sql(), 1.0)
    left, right = _scaled(node.this), _scaled(node.expression)
    if isinstance(node, exp.Mul):
        forms = sorted(filter(None, (left.form, right.form)))
        return _Scaled(" * ".join(forms), left.factor * right.factor)
    if isinstance(node, exp.Div):
        form = f"({left.form}) / ({right.form})" if right.form else left.form
        return _Scaled(form, left.factor / right.factor if right.factor else math.inf)
    sign = 1 if isinstance(node, exp.Add) else -1
    if not (left.form or right.form):
        return _Scaled("", left.factor + sign * right.factor)
    return _Scaled(f"({left.factor} {left.form} + {sign * right.factor} {right.form})", 1.0)
