"""New rows against what the history's columns held: error codes become unknown, and another unit is refused.

A fault must never pass for a unit. So a change in the direction that a fault takes is refused only if it is
wide, is of a unit's size, keeps the cells' scatter, and comes with the usual load. `small_steps` looks for
factors under 100.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

import numpy as np
import polars as pl

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.errors import InputError
from cellfield.core.kpi_roles import ROLES, watched
from cellfield.core.wording import counted, examples
from cellfield.parallel.slabs import runs
from cellfield.tables.checks.unit_changes import (
    KILO,
    NEAR,
    PERCENT,
    SHIFTED,
    TWO_UNITS,
    USUAL,
    WIDE_CELLS,
    WIDE_SHARE,
    rounded,
)
from cellfield.tables.parsing.error_codes import ERROR_CODES, LIKELY_CODES, NEAR_ZERO, SPINS, codes_among
from cellfield.tables.parsing.sql_to_polars import header_of
from cellfield.tables.profile import UsualColumn
from cellfield.tables.rules import Rule, RuleText, kpi_rule_text, may_test_spins, needs_of, unnamed_codes
from cellfield.tables.states.clustering import Classifier
from cellfield.tables.updates import Updates

# A change that is not wide, where it cannot be a fault, reaches these. Fewer wild values are only unknown.
_FEWEST_SHARE, _FEWEST_CELLS = 0.005, 3


def without_codes(frame: pl.DataFrame, updates: Updates, usual: dict[str, UsualColumn]) -> pl.DataFrame:
    """The rows with NaN for each error code. `usual` has the columns that the model knows, by `Need.key`."""
    marked = []
    for need in (need for need in updates.rules.inputs if need.kind == "number"):
        rules = updates.rules.texts_using(need)
        column, known = pl.col(need.key), usual.get(need.key)
        has_minus_one = _has_minus_one(frame[need.key], known, rules)
        codes: list[float] = [code for code in ERROR_CODES if code != -1 or not has_minus_one]
        if known and known.highest > 0:
            unusual = [*LIKELY_CODES, *codes_among(frame[need.key].to_numpy(), [-1]).tolist()]
            codes += [code for code in unusual if code > 2 * known.highest or code < min(0, known.lowest)]
        values = pl.Series(np.array(unnamed_codes(codes, rules), float)).cast(frame.schema[need.key])
        is_code = column.is_in(values.implode())
        if known:
            # A large counter is 9999 now and then, but not in several cells at once.
            is_ordinary = column.is_between(0, 2 * float(known.highest))
            is_code &= ~is_ordinary | ((is_code & is_ordinary).sum().over("tick") >= _FEWEST_CELLS)
        # A level in dB may be near zero and yet never have been below it.
        if known and known.lowest >= 0 and _is_amount(need.key, updates):
            is_code |= (column < 0) & ~column.is_in([float(code) for code in ERROR_CODES if code < 0])
        marked.append(pl.when(is_code).then(np.nan).otherwise(column).cast(values.dtype).alias(need.key))
    return frame.with_columns(marked)


def _has_minus_one(values: pl.Series, known: UsualColumn | None, rules: str) -> bool:
    """Whether -1 is a value in a column: it had other negative numbers, or it holds spins."""
    if known:
        return bool(
            (known.lowest < 0 and known.highest >= NEAR_ZERO)
            or (known.highest == 1 and not known.spread and known.coded_share)
        )
    return bool(may_test_spins(rules) and values.cast(pl.Float64).is_in(SPINS).all())


def _is_amount(key: str, updates: Updates) -> bool:
    """Whether a column is known to count something, so that no negative value is a measurement."""
    units = {unit for unit, rule in _roles(updates).items() if key in _keys(rule)}
    return key in load_keys(updates) or any(ROLES[name].unit != "dB" for name in units)


def load_keys(updates: Updates) -> list[str]:
    """The columns of numbers that the load is computed from."""
    rules = (rule for text, rule in updates.rules.rules.items() if text.option == "load")
    return [need.key for need in needs_of(rules) if need.kind == "number"]


def kpi_rules(updates: Updates) -> dict[str, RuleText]:
    """Each KPI that could be read, by its name."""
    return {
        name: kpi_rule_text(name, text, updates.source.watch) for name, text in updates.source.kpi.items()
    }


def _roles(updates: Updates) -> dict[str, Rule]:
    return {name: updates.rules.rules[text] for name, text in kpi_rules(updates).items() if name in ROLES}


def _keys(rule: Rule) -> list[str]:
    return [need.key for need in rule.needs]


@dataclass(frozen=True, eq=False)
class UnitCheck:
    """Compares each snapshot's rows with the history's.

    Attributes:
        frame: one row for each `tick` and `cell`, in order of time, with the inputs as the rules take them.
        usual: the columns to check, by their keys in the frame. `loads` are those that make the load.
        hours: (rows,) the hour of the day.
        place: says where some rows are, such as "3 cells at 10:00 in a.csv".
    """

    frame: pl.DataFrame
    updates: Updates
    classifier: Classifier | None
    usual: dict[str, UsualColumn]
    loads: list[str]
    hours: Ints
    place: Callable[[Ints], str]

    def wild_values(self) -> dict[str, Bools]:
        """For each column, the few rows whose values no cell can have.

        Raises:
            InputError: if a column is in another unit.
        """
        converted = {need.key for need in self.updates.rules.converted_inputs()}
        return {key: self._check(key, self.snapshots) for key in self._shifts if key not in converted}

    @cached_property
    def snapshots(self) -> list[slice]:
        """The rows of each time."""
        ticks = self.frame["tick"].to_numpy()
        return runs([0, *(np.flatnonzero(np.diff(ticks)) + 1), len(ticks)])

    @cached_property
    def _shifts(self) -> dict[str, Floats]:
        """For each column, how many decades each row is above its usual level; NaN unless it is positive."""
        cells, found = self.frame["cell"].to_numpy(), {}
        for key, usual in self.usual.items():
            if usual.highest > 0:
                values, level = self.frame[key].to_numpy(), usual.expected(self.hours, cells)
                logs = np.log10(np.where(values > 0, values, np.nan)).astype(np.float32)
                # A cell that never had a value is compared with the highest of any.
                found[key] = np.where(
                    np.isnan(level), np.maximum(logs - np.log10(usual.highest), 0), logs - level
                )
        return found

    def _check(self, key: str, snapshots: list[slice]) -> Bools:
        usual, shifts, values = self.usual[key], self._shifts[key], self.frame[key].to_numpy()
        is_wild = (shifts > SHIFTED) & (values > 1.1 * usual.highest)
        if is_wild.any():
            is_far = (shifts > PERCENT) & (values > 10 * usual.highest) & (not self._is_fault(key, 1))
            is_wild &= is_far | self._is_impossible(key)
        is_shifted = np.abs(shifts) > max(SHIFTED, 3 * usual.spread)
        fewest = max(_FEWEST_CELLS, _FEWEST_SHARE * len(usual.levels))
        starts = [snapshot.start for snapshot in snapshots]
        for number in np.flatnonzero(np.add.reduceat(is_shifted | is_wild, starts, dtype=int) >= fewest):
            rows = np.arange(snapshots[number].start, snapshots[number].stop)
            if len(wild := rows[is_wild[rows]]) >= fewest:
                # One value in all of them is a code, unless it is as much as a unit makes of the usual one.
                is_varied = len(np.unique(values[wild])) >= _FEWEST_CELLS
                beyond_percent = np.median(shifts[wild]) - PERCENT
                if (is_varied and beyond_percent > -USUAL) or abs(beyond_percent) < 0.05:
                    self._refuse(key, wild)
            for sign in (1, -1):
                group = rows[is_shifted[rows] & (sign * shifts[rows] > 0)]
                if len(group) >= fewest and self._is_other_unit(key, group, sign):
                    self._refuse(key, group)
        return np.asarray(is_wild)

    def _is_other_unit(self, key: str, rows: Ints, sign: int) -> bool:
        """Whether some rows of one snapshot, which are far above or far below their levels, are in one."""
        usual, size = self.usual[key], abs(float(np.median(self._shifts[key][rows])))
        may_be_fault, n_cells = self._is_fault(key, sign), len(usual.levels)
        is_percent = abs(size - PERCENT) <= NEAR and (self._may_be_share(key) or not may_be_fault)
        if not (size >= KILO or is_percent) or not self._keeps_scatter(key, rows):
            return False
        others = [other for other in self._shifts if other != key]
        if len(rows) < max(WIDE_SHARE * n_cells, min(WIDE_CELLS, n_cells)):
            return not may_be_fault and size > 6 * usual.spread and not self._moved(others, rows).any()
        if key not in self.loads:
            return not self._moved(self.loads, rows).any()
        # A network that has lost its users shows that in other columns too. Without any, only mega is sure.
        if not (others := [each for each in others if each not in self.loads]):
            return sign > 0 or size > 2 * KILO
        return sign > 0 or not np.any(self._moved(others, rows) < 0)

    def _keeps_scatter(self, key: str, rows: Ints) -> bool:
        """Whether the cells differ much as they usually do. A fault or a code tends to give all one value."""
        usual, values = self.usual[key], self.frame[key].gather(rows).to_numpy()
        levels = np.nan_to_num(usual.levels[self.frame["cell"].gather(rows).to_numpy()], nan=0)
        spread, usual_spread = np.log10(values).std(), np.hypot(levels.std(), usual.spread)
        return bool(
            spread >= 0.25 * usual_spread - 0.01
            or (usual.highest <= 105 and np.ptp(levels) < 0.05 and _is_full(values))
        )

    def _moved(self, keys: list[str], rows: Ints) -> Floats:
        """For each column, -1 or 1 if it has fallen or risen in most of some rows, and 0 if it is usual."""
        found = np.zeros(len(keys))
        for number, key in enumerate(keys):
            if key in self._shifts:
                shifts, usual = self._shifts[key][rows], self.usual[key]
                # Zero is a fall, except in a count of failures.
                is_lost = (self.frame[key].gather(rows).to_numpy() == 0) & (
                    key in self.loads or usual.lowest > 0
                )
                if len(shifts := np.where(is_lost, -9, shifts)[is_lost | ~np.isnan(shifts)]):
                    shift = np.median(shifts)
                    found[number] = np.sign(shift) * (abs(shift) > USUAL)
        return found

    def _may_be_share(self, key: str) -> bool:
        units = [ROLES[name].unit for name, rule in _roles(self.updates).items() if key in _keys(rule)]
        return key not in self.loads and (
            units == ["share"] or (not units and self.usual[key].highest <= 105)
        )

    def _is_impossible(self, key: str) -> Bools:
        """(rows,) where a KPI that uses a column is above what its role allows."""
        limits = [
            rule.expression > text.possible[1]
            for text, rule in self.updates.rules.rules.items()
            if text.possible and key in _keys(rule)
        ]
        found = self.frame.select(pl.any_horizontal(pl.col("cell") < 0, *limits).fill_null(False))
        return found.to_series().to_numpy()

    def is_better_higher(self, key: str) -> bool:
        """Whether a fault can only lower a column."""
        return key in self._shifts and self._fault_signs[key] == {-1}

    def _is_fault(self, key: str, sign: int) -> bool:
        """Whether a fault can move a column far up, or far down."""
        return sign < 0 if key in self.loads else sign in self._fault_signs[key]

    @cached_property
    def _fault_signs(self) -> dict[str, set[int]]:
        """For each column, the directions in which it worsens a state or a KPI. They are found by trying."""
        rules, kpis = self.updates.rules.rules, kpi_rules(self.updates)
        badness = [
            rule.expression.cast(pl.Float64) for text, rule in rules.items() if text.kind == "condition"
        ]
        clustered = (rule for text, rule in rules.items() if text.option == "cluster")
        worse = [(rule, ROLES[name].higher_is_worse) for name, rule in _roles(self.updates).items()]
        if self.classifier:
            worse += zip(clustered, (scale.higher_is_worse for scale in self.classifier.scales), strict=True)
        badness += [rule.expression * (1 if higher else -1) for rule, higher in worse]
        # A KPI of unknown meaning may worsen either way.
        either = {key for name in watched(kpis) if name not in ROLES for key in _keys(rules[kpis[name]])}
        sample = self.frame.gather_every(len(self.frame) // 200 + 1).with_columns(
            pl.lit(
                10 ** np.nanmedian(self.usual[key].levels) if key in self._shifts else 0.0, pl.Float64
            ).alias(key)
            for key in self.usual
            if not np.isnan(self.usual[key].levels).all()
        )

        def judged(rows: pl.DataFrame) -> Floats:
            return rows.select(each.alias(str(number)) for number, each in enumerate(badness)).to_numpy()

        before = judged(sample)
        return {
            key: {
                sign
                for sign in (1, -1)
                if key in either or np.any(judged(sample.with_columns(pl.col(key) * 1e6**sign)) > before)
            }
            for key in self._shifts
        }

    def _refuse(self, key: str, rows: Ints) -> NoReturn:
        value = float(np.median(self.frame[key].gather(rows).to_numpy()))
        usual = value / 10 ** float(np.median(self._shifts[key][rows]))
        refuse_unit(header_of(key), value, self.place(rows), f"the model learnt about {rounded(usual, 2)}")


def _is_full(values: Floats) -> bool:
    """Whether a share that is nearly always whole, such as availability, is so in either of its units."""
    return bool(np.median(values) in (1, 100))


def refuse_unit(header: str, value: float, place: str, learnt: str) -> NoReturn:
    """Say what a column holds, and what it should."""
    raise InputError(
        f'"{header}" is usually {rounded(value)} in {place}, but {learnt}. {TWO_UNITS} Export it in '
        "the unit of the history, or run `cellfield analyze` on a history in the new one."
    )


def code_notes(frame: pl.DataFrame, raw: pl.DataFrame, keys: list[str]) -> list[str]:
    """A sentence on each column that has NaN in `frame`, with the values that the same rows have in `raw`."""
    notes = []
    for key in keys:
        if len(codes := raw[key].filter(frame[key].is_nan()).drop_nans()):
            shown = examples(f"{code:.12g}" for code in codes.unique().sort())
            notes.append(
                f'"{header_of(key)}" holds {shown} in {counted(len(codes), "row")}. That is an error code or '
                "far from any value in the history, so it counts as unknown."
            )
    return notes
