"""Combining snapshots into longer ones. Columns are combined first, and rules then run on the results."""

import re
from collections.abc import Sequence
from functools import partial, reduce
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.errors import InputError, option
from cellfield.core.times import has_dates
from cellfield.core.wording import examples
from cellfield.parallel.pool import Partitions
from cellfield.parallel.slabs import SLAB_VALUES, Slabs, runs
from cellfield.tables.headers import require
from cellfield.tables.observations import unknown_value
from cellfield.tables.parsing.sql_to_polars import Need
from cellfield.tables.pivot.timeline import usual_step
from cellfield.tables.rows import Rows
from cellfield.tables.rules import Rule, RuleText, evaluate, needs_of
from cellfield.tables.source import Source
from cellfield.tables.vocabulary import classify

_UNITS_S = {
    r"s|secs?|seconds?": 1,
    r"m|mins?|minutes?": 60,
    r"h|hrs?|hours?|hourly": 3600,
    r"d|days?|daily": 86400,
}


def period_s(text: str) -> int:
    """The seconds in a period such as `30min`, `1h` or `day`."""
    for unit, seconds in _UNITS_S.items():
        if match := re.fullmatch(rf"([1-9]\d{{0,5}})? ?({unit})", text.strip().lower()):
            return int(match[1] or 1) * seconds
    raise InputError(f'{option("resample")}: "{text}" is not a period. Write it like 30min, 1h or 1d.')


class Resampled(NamedTuple):
    """P periods of N cells."""

    times: NDArray[Any]  # (P,) their starts
    values: list[Slabs]  # (P, N) each output
    rows_per_period: Ints  # (N,) how many rows make a cell's whole period
    is_finished: Bools  # (P,)


def usual_rows(n_rows: Partitions[Ints], n_steps: int) -> Ints:
    """(N,) how many rows make each cell's whole period, from the (periods, N) numbers that it has."""
    # Cells may report at different periods, and only in some hours of the day.
    most = reduce(np.maximum, n_rows.each(lambda counts: counts.max(axis=0))).clip(1)
    is_usual = n_rows.total(lambda counts: (counts == most).sum(axis=0)) > 1
    return np.where(is_usual, most, n_steps).astype(np.int32)


def finished_periods(n_expected: Ints, n_rows: Ints) -> Bools:
    """(periods,) whether any cell has all its rows. A few cells that report less often do not decide."""
    return np.asarray(((n_rows >= n_expected) & (n_expected >= np.median(n_expected))).any(axis=1))


class Resampler:
    """Combines a table's inputs into the periods of `source.resample`, and runs its rules on the results.

    A value is unknown if any of its rows is missing: a sum over three quarters would pass for a quiet hour.
    """

    def __init__(
        self, rows: Rows, source: Source, outputs: Sequence[RuleText], texts: list[str], notes: list[str]
    ) -> None:
        """`outputs` are the rules to run, with named KPIs last. An input of text holds indices in `texts`."""
        self._rows, self._source, self._texts = rows, source, texts
        self._state_outputs = [text for text in outputs if not text.is_named_kpi]
        self._kpi_outputs = [text for text in outputs if text.is_named_kpi]
        self._state_rules = [rule for text, rule in rows.rules.items() if not text.is_named_kpi]
        self._kpi_rules = [rows.rules[text] for text in self._kpi_outputs]

        methods = self._evident_methods(self._state_rules)
        # A limit depends on the choice. A load or a clustered KPI only changes its scale.
        limited = needs_of(rule for text, rule in rows.rules.items() if text.kind == "condition")
        headers = _number_headers(self._state_rules)
        if unclear := [h for h in headers if h not in methods and any(h == need.header for need in limited)]:
            raise InputError(
                f"{option('resample')}: nothing shows whether to add up or to average "
                f"{examples(unclear, 9)}. Name each counter in {option('sum')}, and each level or share in "
                f"{option('mean')}."
            )
        self._state_methods = {header: methods.get(header, "sum") for header in headers}
        methods = self._state_methods | self._evident_methods(self._kpi_rules)
        self._kpi_methods = {h: methods.get(h, "mean") for h in _number_headers(self._kpi_rules)}
        overrule = "--sum and --mean overrule this."
        notes.append(f"Each {source.resample} period has {_listed(self._state_methods)}. {overrule}")
        if source.kpi:
            notes.append(f"For the named KPIs, it has {_listed(self._kpi_methods)}.")

    @property
    def methods(self) -> dict[str, str]:
        """How each column of numbers is combined."""
        return self._kpi_methods | self._state_methods

    def resample(
        self, times: NDArray[Any], inputs: list[Slabs], length_s: int, n_expected: Ints | None = None
    ) -> Resampled:
        """Combine the (T, N) values of `Rows.inputs`.

        `n_expected` is (N,) how many rows make a cell's whole period. By default the rows themselves show it.
        """
        n_steps = steps_per_period(times, length_s) if n_expected is None else int(n_expected.max())
        n_cells = inputs[0].n_cells
        starts_s, first = np.unique(times.astype(np.int64) // length_s * length_s, return_index=True)
        # Each partition holds whole periods, and a quarter of a slab's values, since each input has one.
        at_once = max(1, SLAB_VALUES // 4 // n_cells // n_steps)
        starts = [group - group[0] for group in np.split(first, np.arange(at_once, len(first), at_once))]
        cuts = runs([*first[::at_once], len(times)])
        columns = {need: values.cut(cuts) for need, values in zip(self._rows.inputs, inputs, strict=True)}

        def count_rows(needs: list[Need]) -> Partitions[Ints]:
            leading, *others = (columns[need] for need in needs)
            return leading.map(_rows_in_periods, starts, *others)

        n_rows = count_rows(self._rows.state_inputs)
        needed = usual_rows(n_rows, n_steps) if n_expected is None else n_expected

        def run(
            rules: list[Rule], methods: dict[str, str], outputs: list[RuleText], counts: Partitions[Ints]
        ) -> list[Slabs]:
            expressions = list(map(self._rows.output, outputs))
            work = partial(_run_rules, rules, methods, expressions, self._texts, needed)
            results = counts.map(work, starts, *(columns[need] for need in needs_of(rules)))
            lengths = list(map(len, starts))
            return [Slabs.joined(results.map(itemgetter(n)), lengths, n_cells) for n in range(len(outputs))]

        values = run(self._state_rules, self._state_methods, self._state_outputs, n_rows)
        if self._kpi_rules:
            values += run(self._kpi_rules, self._kpi_methods, self._kpi_outputs, count_rows([*columns]))
        is_finished = np.concatenate(list(n_rows.each(partial(finished_periods, needed))))
        return Resampled(starts_s.astype("datetime64[s]"), values, needed, is_finished)

    def resample_apart(
        self, times: NDArray[Any], inputs: list[Slabs], length_s: int, stretches: Sequence[slice]
    ) -> Resampled:
        """The same, for `stretches` of rows with a period of their own. The last gives the usual rows."""
        if len(stretches) == 1:
            return self.resample(times, inputs, length_s)
        chosen = (np.arange(len(times))[stretch] for stretch in stretches)
        parts = [self.resample(times[at], [each.select(at) for each in inputs], length_s) for at in chosen]
        starts, outputs, n_rows, is_finished = zip(*parts, strict=True)
        values = list(map(_stacked, zip(*outputs, strict=True)))
        return Resampled(np.concatenate(starts), values, n_rows[-1], np.concatenate(is_finished))

    def _evident_methods(self, rules: list[Rule]) -> dict[str, str]:
        """How to combine some rules' numbers: as told, by their names, or like the rest of a ratio."""
        table, methods = self._rows.table, {}
        for header in _number_headers(rules):
            if method := classify(header.replace("%", " percent"), "resampling"):
                methods[header] = method
        for method, names in (("sum", self._source.sum), ("mean", self._source.mean)):
            methods |= {require(name, table.headers, method, table.name): method for name in names}
        ratios = [ratio for rule in rules for ratio in rule.ratios]
        for method in ("mean", "sum"):
            for ratio in ratios:
                if method == "sum" or any(methods.get(header, "sum") != "sum" for header in ratio):
                    methods = dict.fromkeys(ratio, method) | methods
        return methods


def _stacked(parts: Sequence[Slabs]) -> Slabs:
    handles = [handle for part in parts for handle in part.partitions.handles]
    lengths = [rows.stop - rows.start for part in parts for rows in part.rows]
    return Slabs.joined(Partitions(parts[0].partitions.pool, handles), lengths, parts[0].n_cells)


def _number_headers(rules: list[Rule]) -> list[str]:
    return [need.header for need in needs_of(rules) if need.kind == "number"]


def _listed(methods: dict[str, str]) -> str:
    return ", ".join(f'the {method} of "{header}"' for header, method in methods.items())


def steps_per_period(times: NDArray[Any], length_s: int) -> int:
    """How many of the data's usual steps make a period of `length_s`."""
    step = usual_step(times)
    if not has_dates(times) or step is None:
        raise InputError(
            f"{option('resample')} needs dates and hours, and at least two times to show the data's period."
        )
    step_s = int(np.asarray(step).astype(np.int64))
    if length_s % step_s:
        raise InputError(
            f"{option('resample')} must be a whole multiple of the data's period, {step_s / 60:g} minutes."
        )
    return length_s // step_s


def _rows_in_periods(leading: Floats, starts: Ints, *others: Floats) -> Ints:
    """(periods, N) how many rows have any of the inputs. `starts` has each period's first row."""
    present = np.any([~np.isnan(values) for values in (leading, *others)], axis=0)
    return np.add.reduceat(present, starts, dtype=np.int32)


def _run_rules(
    rules: list[Rule],
    methods: dict[str, str],
    outputs: list[pl.Expr],
    texts: list[str],
    n_expected: Ints,
    n_rows: Ints,
    starts: Ints,
    *inputs: Floats,
) -> list[NDArray[Any]]:
    """One partition's (periods, N) `outputs`, from the `inputs` that its `rules` need."""
    optional = {header for rule in rules for header in rule.optional}
    columns = []
    for need, values in zip(needs_of(rules), inputs, strict=True):
        method = methods[need.header] if need.kind == "number" else "minimum"
        combined = _combine(values, starts, method, 1 if need.header in optional else n_expected)
        column = pl.Series(need.key, combined.ravel(), nan_to_null=True)
        if need.kind == "text":
            column = pl.Series(need.key, texts).gather(column.cast(pl.UInt32))
        columns.append(column.cast(pl.Int64).cast(pl.Datetime) if need.kind == "time" else column)
    return [
        np.where(n_rows < n_expected, unknown_value(output.dtype), output.reshape(n_rows.shape))
        for output in evaluate(pl.DataFrame(columns), outputs)
    ]


def _combine(values: Floats, starts: Ints, method: str, n_needed: Ints | int) -> Floats:
    """(periods, N) the sum, mean, maximum or minimum of each; NaN where too few rows are known."""
    known = ~np.isnan(values)
    n_known = np.add.reduceat(known, starts, dtype=np.int32)
    if method in ("sum", "mean"):
        combined = np.add.reduceat(np.where(known, values, 0), starts)
        combined /= n_known.clip(1) if method == "mean" else 1
    else:
        combined = (np.fmax if method == "maximum" else np.fmin).reduceat(values, starts)
    return np.where(n_known < n_needed, np.nan, combined)
