"""The history's test for a unit as near as bits are to bytes, on each snapshot of new rows.

A history's step must last a day. One snapshot cannot show that, so it is refused only if no fault explains
it. Otherwise it is judged as a fault, with a note.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl

from cellfield.core.arrays import Floats, Ints
from cellfield.core.errors import InputError
from cellfield.core.kpi_roles import ROLES
from cellfield.tables.checks.new_rows import UnitCheck, kpi_rules, refuse_unit
from cellfield.tables.checks.unit_changes import (
    SMALL_FACTORS,
    SMALL_SHIFT,
    STILL,
    USUAL,
    WIDE_CELLS,
    WIDE_SHARE,
    is_round_step,
    rounded,
)
from cellfield.tables.rules import COMPARED, Rule

_NOISE = 0.1  # in decades: how far one snapshot's value typically is from its level
_QUARTERS = 4
_WITNESSES = ("load", "throughput", "prb")  # Were a step of one real, the others would move too.
_JUDGED_AS_REAL = "That is judged as real, but check for another unit, such as bytes for bits."
_OF_A_QUARTER = "PRB use and throughput are usual, so it seems to cover a quarter of the model's period."


class _RuleLevels(NamedTuple):
    """A rule's (rows,) values, and how many decades they are above the usual ones. Zero is far below."""

    name: str
    keys: set[str]
    values: Floats
    shifts: Floats

    def is_still(self, rows: Ints, within: float) -> bool:
        known = self.shifts[rows][~np.isnan(self.shifts[rows])]
        return bool(2 * len(known) > len(rows) and abs(np.median(known)) < within)


def small_step_notes(check: UnitCheck) -> list[str]:
    """Notes on steps of the load or the throughput that may be another unit, or a fault.

    Raises:
        InputError: if no fault explains such a step.
    """
    measures, notes = _measures(check), dict[str, str]()
    for role, own in measures.items():
        witnesses = {
            name: each for name, each in measures.items() if name in _WITNESSES and not each.keys & own.keys
        }
        for sign, rows in _wide_steps(check, own) if role != "prb" else ():
            if not all(
                each.is_still(rows, STILL if role == "load" else USUAL) for each in witnesses.values()
            ):
                continue
            if role != "load":
                is_no_fault = sign > 0 and (role == "throughput" or check.is_better_higher(role))
            elif sign > 0:
                is_no_fault = "prb" in witnesses
            else:  # Lost users free PRBs, and a worse signal slows those who stay.
                is_no_fault = len(witnesses) == 2 and _could_fall(check, witnesses["prb"], rows)
            steps, value, place = own.shifts[rows], float(np.median(own.values[rows])), check.place(rows)
            learnt = f"the model learnt about {rounded(value / 10 ** float(np.median(steps)), 2)}"
            found = f'"{own.name}" is usually {rounded(value)} in {place}, but {learnt}.'
            if is_round_step(
                steps, SMALL_FACTORS["traffic" if role == "load" and sign > 0 else "other"], _NOISE
            ):
                if is_no_fault:
                    refuse_unit(own.name, value, place, learnt)
                if role in _WITNESSES:
                    notes.setdefault(role, f"{found} {_JUDGED_AS_REAL}")
            elif (
                is_no_fault
                and sign < 0
                and not check.updates.source.resample
                and is_round_step(steps, [_QUARTERS], _NOISE)
            ):
                raise InputError(f"{found} {_OF_A_QUARTER}")
    return list(notes.values())


def _wide_steps(check: UnitCheck, own: _RuleLevels) -> Iterator[tuple[int, Ints]]:
    """Wherever many cells of one snapshot are well above or below their levels: the sign, and their rows."""
    fewest = max(WIDE_SHARE * len(check.usual[min(own.keys)].levels), WIDE_CELLS)
    for sign, snapshot in product((1, -1), check.snapshots):
        shifts = np.where(own.values[snapshot] > 0, sign * own.shifts[snapshot], np.nan)
        rows = snapshot.start + np.flatnonzero(shifts > SMALL_SHIFT)
        # Noise alone would move as many cells the other way.
        if len(rows) - 2 * np.count_nonzero(shifts < -SMALL_SHIFT) >= fewest:
            yield sign, rows


def _measures(check: UnitCheck) -> dict[str, _RuleLevels]:
    """The `_WITNESSES` by their roles, and by its key each column of no role that a state rests on."""
    rules, kpis = check.updates.rules.rules, kpi_rules(check.updates)
    found = {name: rules[text] for name, text in kpis.items() if name in ROLES}
    found |= {text.option: rule for text, rule in rules.items() if text.option == "load"}
    with_role = {need.key for rule in found.values() for need in rule.needs}
    found = {name: rule for name, rule in found.items() if name in _WITNESSES}
    for text, rule in rules.items():
        if (
            text.kind == "number"
            and text.option in ("bad", "cluster", COMPARED)
            and len(rule.needs) == 1
            and rule.needs[0].key not in with_role
        ):
            found[rule.needs[0].key] = rule
    cells, measures = check.frame["cell"].to_numpy(), {}
    for role, rule in found.items():
        if not _has_levels(check, rule):
            continue
        keys = {need.key for need in rule.needs}
        usual = pl.DataFrame({key: 10 ** check.usual[key].expected(check.hours, cells) for key in keys})
        values, levels = (
            each.select(rule.expression.cast(pl.Float32)).to_series().to_numpy()
            for each in (check.frame, usual)
        )
        with np.errstate(all="ignore"):
            measures[role] = _RuleLevels(rule.name, keys, values, np.log10(values / levels).clip(-9, 9))
    return measures


def _has_levels(check: UnitCheck, rule: Rule) -> bool:
    """A rule with CASE or IF is trusted to convert its columns, whose levels then mix two units."""
    return bool(rule.needs) and not rule.has_branches and all(need.key in check.usual for need in rule.needs)


def _could_fall(check: UnitCheck, prb: _RuleLevels, rows: Ints) -> bool:
    """Whether PRB use is usually well above its low of the day. Overheads keep it from falling below that."""
    by_hour = (check.usual[key].by_hour for key in prb.keys)
    return any(each[check.hours[rows[0]]] - each.min() > 2 * STILL for each in by_hour)
