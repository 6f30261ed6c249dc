"""Checks of new rows for a model without a profile, by its usual loads and its rule's limits."""

from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np
import polars as pl
from sqlglot import exp
from sqlglot.errors import SqlglotError

from cellfield.core.arrays import Floats, Ints
from cellfield.tables.checks.new_rows import refuse_unit
from cellfield.tables.checks.unit_changes import rounded
from cellfield.tables.parsing.sql import parse_rule
from cellfield.tables.profile import UsualColumn
from cellfield.tables.rules import compile_rule
from cellfield.tables.states.clustering import Classifier
from cellfield.tables.updates import Updates

# A cell's mean load is taken to be this many decades below its peak, with this spread.
_BELOW_PEAK, _SPREAD = 0.3, 0.2


def usual_load(busy_loads: Floats) -> UsualColumn | None:
    """A rough profile of the load, from (N,) each cell's usual peak."""
    if not np.any(busy_loads > 0):
        return None
    levels = np.log10(np.where(busy_loads > 0, busy_loads, np.nan)) - _BELOW_PEAK
    return UsualColumn(levels, np.zeros(24), _SPREAD, 0, 2 * float(np.nanmax(busy_loads)), 0)


def check_limits(
    frame: pl.DataFrame, updates: Updates, classifier: Classifier | None, place: Callable[[Ints], str]
) -> None:
    """Refuse a snapshot in which many values are so far from a rule's limit that their unit is another."""
    for name, value, is_other_unit, least_share, learnt in _tests(updates, classifier):
        rows = (
            frame.select("tick", value=value.fill_nan(None)).with_row_index("row").filter(pl.col("value") > 0)
        )
        is_wide = (is_other_unit.mean() >= least_share) & (is_other_unit.sum() >= 3)
        is_varied = pl.col("value").filter(is_other_unit).n_unique() >= 3
        if len(found := rows.filter(is_other_unit & (is_wide & is_varied).over("tick"))):
            first = found.filter(tick=found["tick"][0])
            refuse_unit(name, float(np.median(first["value"])), place(first["row"].to_numpy()), learnt)


def _tests(
    updates: Updates, classifier: Classifier | None
) -> Iterator[tuple[str, pl.Expr, pl.Expr, float, str]]:
    """For each test: a name, its values, when a `value` is in another unit, in how many cells, and why."""
    value, rules = pl.col("value"), updates.rules.rules
    clustered = [rule for text, rule in rules.items() if text.option == "cluster"]
    for rule, scale in zip(clustered, classifier.scales if classifier else (), strict=True):
        if scale.low >= 0 and scale.high > 0:
            is_far, share = (
                (value > 10 * scale.high, 0.75) if scale.higher_is_worse else (value > 20 * scale.high, 0.05)
            )
            yield (
                rule.name,
                rule.expression,
                is_far,
                share,
                f"the model learnt at most {rounded(scale.high, 2)}",
            )
    for text, rule in rules.items():
        if text.kind != "condition" or rule.has_branches:
            continue
        for header, is_upper, limit in _limits(text.text):
            column = compile_rule(header, "number", updates.rules.table, text.option).expression
            learnt = f"the model's rule has the limit {limit:g}"
            if not is_upper:
                yield header, column, value >= 1000 * limit, 0.25, learnt
                yield header, column, (value >= 1000 * limit) & (value > 200 * value.median()), 0.005, learnt
            if (0.5 if is_upper else 0.8) <= limit < 1:
                yield header, column, value > 1.5, 0.9 if is_upper else 0.25, learnt
            if 30 <= limit < 100:
                # Only when every cell is below 1, and not all are nearly idle.
                yield header, column, (value <= 1) & (value.max() > 0.1), 1.0, learnt


def _limits(text: str) -> Iterator[tuple[str, bool, float]]:
    """Each quantity that a rule compares with a positive number, whether it is bad above, and the number."""
    with suppress(SqlglotError):
        for node in parse_rule(text, "bad").find_all(exp.LT, exp.LTE, exp.GT, exp.GTE):
            is_upper = isinstance(node, exp.GT | exp.GTE) != bool(node.find_ancestor(exp.Not))
            quantity, limit = node.this, node.expression
            if quantity.is_number:
                quantity, limit, is_upper = limit, quantity, not is_upper
            is_limit = isinstance(limit, exp.Literal) and limit.is_number and float(limit.name) > 0
            if is_limit and quantity.find(exp.Column):
                yield (
                    quantity.name if isinstance(quantity, exp.Column) else quantity.sql(),
                    is_upper,
                    float(limit.name),
                )
