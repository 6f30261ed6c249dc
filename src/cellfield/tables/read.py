"""From exports to observations."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from cellfield.core.arrays import Floats, Ints
from cellfield.core.errors import InputError, option, spelt
from cellfield.core.kpi_roles import watched
from cellfield.core.wording import counted, examples
from cellfield.parallel.scheduler import pool_at
from cellfield.parallel.slabs import Slabs, partitions_or_none
from cellfield.tables.checks.period_changes import check_periods_of_cells, stretches
from cellfield.tables.checks.rule_outputs import OutputCheck
from cellfield.tables.checks.wild_loads import drop_wild_loads
from cellfield.tables.formats.connections import DatabaseFailure
from cellfield.tables.formats.opener import as_tuple
from cellfield.tables.headers import fold
from cellfield.tables.observations import UNKNOWN, Observations, is_known
from cellfield.tables.pivot.grid import read_grid
from cellfield.tables.pivot.refusals import NoRows
from cellfield.tables.pivot.timeline import usual_step
from cellfield.tables.profile import ExportProfile
from cellfield.tables.reshape.resample import Resampler, period_s, steps_per_period
from cellfield.tables.rows import Rows
from cellfield.tables.rule_limits import limited_expressions
from cellfield.tables.rules import RuleText, possible_values, rule_texts_of
from cellfield.tables.source import Conventions, Source, check_states
from cellfield.tables.states.clustering import Classifier, fit_classifier
from cellfield.tables.table_reader import TableReader, folded_names

_Read = TypeVar("_Read")


def read_observations(
    inputs: Any,
    source: Source,
    *,
    classifier: Classifier | None = None,
    allow_blank: bool = False,
    scheduler: Any = None,
) -> Observations:
    """Read exports into states, loads and named KPIs.

    Args:
        inputs: a path (CSV, Excel, Parquet or PM XML; an archive or a folder of them), a Polars, pandas
            or PyArrow frame, or a list of those.
        source: the columns and rules.
        classifier: from earlier observations, to put clustered KPIs into the same states as theirs.
        allow_blank: whether an export with no values at all is read as unknown states, and not refused.
        scheduler: a Dask scheduler's address, or a client. Its workers read the files and keep the result.

    Raises:
        InputError: if the input is wrong or ambiguous. The message names the option that settles it.
    """
    _check_arguments(source, classifier, allow_blank)
    inputs = as_tuple(inputs)
    read, notes = with_readable_kpis(
        lambda kept: _read(inputs, kept, classifier, allow_blank, scheduler), source
    )
    if not notes:
        return read
    blank = read.label_slabs.map(_blank)
    return replace(
        read,
        kpi_slabs={name: read.kpi_slabs.get(name, blank) for name in source.kpi},
        notes=(*notes, *read.notes),
        source=replace(read.source, kpi=source.kpi),
    )


def with_readable_kpis(read: Callable[[Source], _Read], source: Source) -> tuple[_Read, list[str]]:
    """What `read` gives for a source without those watched KPIs that it fails on, and a note on each."""
    kept, notes = source, list[str]()
    while True:
        try:
            return read(kept), notes
        except InputError as error:
            if not (lost := _kpis_at_fault(error, kept) if source.watch else []):
                raise
            kept = replace(kept, kpi={name: text for name, text in kept.kpi.items() if name not in lost})
            reason = spelt(error.template.removeprefix(f"{option('kpi')}: "))
            notes.append(
                f"Could not read {examples(watched(lost) or lost, len(lost))}, left unknown: {reason}"
            )


def _kpis_at_fault(error: InputError, source: Source) -> list[str]:
    """The KPIs that use the first of their columns that an error quotes; or all, if it blames no option."""
    if isinstance(error, NoRows | DatabaseFailure) or {
        "bad",
        "degraded",
        "cluster",
        "load",
        "where",
    }.intersection(error.options[:1]):
        return []
    for quoted in re.findall(r'"([^"]+)"', error.template):
        if names := [name for name, text in source.kpi.items() if fold(quoted) in folded_names([text])]:
            return names
    return [] if set(error.options) - {"kpi"} else list(source.kpi)


def _read(
    inputs: tuple[Any, ...], source: Source, classifier: Classifier | None, allow_blank: bool, scheduler: Any
) -> Observations:
    length_s = period_s(source.resample) if source.resample else 0
    grid = read_grid(inputs, source, pool_at(scheduler))
    times, arrays, notes, stored_as = grid.times, grid.values, grid.notes, grid.summaries[0].stored_as
    rule_texts, outputs = rule_texts_of(source), list(dict.fromkeys(stored_as.values()))
    # The first table's sample tells the columns' names, and gives examples for errors.
    first = TableReader.of(source).rows(grid.summaries[0].first_table)
    profile = ExportProfile(grid.usual)
    check = OutputCheck(first, source, grid.axes.cells)
    # A table that may be blank adds to a history, and may have any of its times.
    parts = [slice(0, len(times))] if allow_blank else stretches(times, length_s)
    if not (length_s or allow_blank):
        check_periods_of_cells(arrays, grid.axes.cells, times)
    if length_s:
        check.check_inputs(arrays, times)
        # If there are values but no whole period, the export is too short, and not blank.
        allow_blank = allow_blank and not any_known(arrays[: len(first.state_inputs)])
        resampler = Resampler(first, source, outputs, grid.axes.texts["text"], notes)
        times, arrays, rows_per_period, is_finished = resampler.resample_apart(times, arrays, length_s, parts)
        profile = ExportProfile(
            grid.usual, length_s // steps_per_period(grid.times[parts[-1]], length_s), rows_per_period
        )
        if not any_known(each for text, each in zip(outputs, arrays, strict=True) if not text.is_named_kpi):
            raise InputError(
                f"No state is known: no {source.resample} period has all of its rows and values."
            )
        # An export may start and end within a period, which a monitor would take for missing counters.
        if source.watch and is_finished.any() and not is_finished[[0, -1]].all():
            rows = np.arange(is_finished.argmax(), len(times) - is_finished[::-1].argmax())
            notes.append(
                f"Left out {counted(len(times) - len(rows), 'unfinished period')} at the export's ends."
            )
            times, arrays = times[rows], [values.select(rows) for values in arrays]

    results = {text: arrays[outputs.index(stored_as[text])] for text in rule_texts}
    check.check_outputs(results, times)

    def values_of(option_name: str) -> list[Slabs]:
        return [_possible(text, results[text]) for text in rule_texts if text.option == option_name]

    loads = None
    if source.load:
        if not any_known(values_of("load")) and not allow_blank:
            raise InputError(
                f"{option('load')}: `{source.load}` is not a number in any row. {_first_values(first)}"
            )
        loads, note = drop_wild_loads(*values_of("load"))
        notes += filter(None, [note])
    limited: list[Slabs] = []
    if source.cluster:
        kpi_names = [first.rules[text].name for text in rule_texts if text.option == "cluster"]
        classifier = classifier or fit_classifier(values_of("cluster"), kpi_names, loads, source, notes)
        labels = classifier.classify_slabs(values_of("cluster"), loads)
        names, descriptions = classifier.names, classifier.descriptions
    else:
        classifier, (labels, *limited), (names, descriptions) = None, values_of("bad"), _rule_states(source)
    if not _note_unknown_states(labels, loads, source, notes) and not allow_blank:
        raise InputError(
            f"No state is known: every row has a blank, text or a division by zero. {_first_values(first)}"
        )
    kpis = dict(zip(source.kpi, values_of("kpi"), strict=True))
    if blank := [name for name, values in kpis.items() if not any_known([values])]:
        notes.append(f"No row has a number for {counted(len(blank), 'KPI')}: {examples(blank)}.")
    kpis |= {name: labels.map(_blank) for name in check.lost}
    notes[:0] = check.lost.values()
    marks: set[Any] = {reader.decimal for summary in grid.summaries for reader in summary.readers} - {None}
    settled = Conventions(marks.pop() if len(marks) == 1 else None, grid.axes.timeline.utc_offset_s)
    return Observations(
        cells=grid.axes.cells,
        times=times,
        period=usual_step(times),
        label_slabs=labels,
        load_slabs=loads,
        kpi_slabs=kpis,
        state_names=names,
        state_descriptions=descriptions,
        sites=grid.sites,
        columns=tuple(dict.fromkeys(header for summary in grid.summaries for header in summary.headers)),
        notes=tuple(dict.fromkeys(notes)),
        classifier=classifier,
        source=replace(source, day_first=grid.axes.day_first, settled=settled),
        inputs=inputs,
        limited_slabs=dict(zip(limited_expressions(source), limited, strict=True)),
        profile=profile if source.watch else None,
    )


def _blank(slab: Ints) -> Floats:
    return np.full(slab.shape, np.nan, np.float32)


def _possible(text: RuleText, values: Slabs) -> Slabs:
    """A rule's output within its possible range. It is copied only if some of it lies outside."""
    if not text.possible:
        return values
    ends = values.extremes()
    is_within = np.array_equal(possible_values(text, ends), ends, equal_nan=True)
    return values if is_within else values.map(partial(possible_values, text))


def _check_arguments(source: Any, classifier: Any, allow_blank: Any) -> None:
    for name, value, kinds, expected in (
        ("source", source, Source, "a cellfield.Source, such as Source(time=..., cell=..., bad=...)"),
        ("classifier", classifier, Classifier | None, "the `classifier` of earlier observations"),
        ("allow_blank", allow_blank, bool | np.bool_, "True or False"),
    ):
        if not isinstance(value, kinds):
            raise InputError(f"{option(name)} must be {expected}, not {type(value).__name__}.")
    check_states(source)


def any_known(arrays: Iterable[Slabs]) -> bool:
    """Whether any of some arrays has a value."""
    return any(values.partitions.total(lambda slab: int(is_known(slab).any())) for values in arrays)


def _note_unknown_states(labels: Slabs, loads: Slabs | None, source: Source, notes: list[str]) -> int:
    """Note what is unknown, and a degraded state that never occurs. Returns how many states are known."""
    size = len(labels) * labels.n_cells
    n_unknown, n_degraded, n_unloaded = labels.partitions.total(
        _count_labels, partitions_or_none(loads, labels)
    )
    if source.degraded and not n_degraded:
        finding = f"No row is degraded: `{source.degraded}` never holds without `{source.bad}`."
        notes.insert(0, f"{finding} Are the rules swapped? --degraded takes the milder limit.")
    if n_unknown:
        notes.append(
            f"The state is unknown in {n_unknown:,} of {size:,} cell-snapshots: the row is absent, "
            "or it has a blank, a marker or a division by zero."
        )
    if n_unloaded:
        notes.append(f"The load is unknown in {counted(n_unloaded, 'cell-snapshot')} with a known state.")
    return size - n_unknown


def _count_labels(labels: Ints, loads: Floats | None) -> tuple[int, ...]:
    """How many states are unknown, how many are the second best, and how many known ones lack a load."""
    unloaded = loads is not None and np.isnan(loads) & (labels != UNKNOWN)
    return tuple(int(np.count_nonzero(each)) for each in (labels == UNKNOWN, labels == 1, unloaded))


def _rule_states(source: Source) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The names and the descriptions of the states that rules define."""
    if source.degraded:
        descriptions = ("neither rule holds", f"{source.degraded}, but not bad", f"{source.bad}")
        return ("good", "degraded", "bad"), descriptions
    return ("good", "bad"), (f"not ({source.bad})", f"{source.bad}")


def _first_values(rows: Rows) -> str:
    """Sentences that show what the rules' first columns hold."""
    columns = (rows.table.sample[need.header] for need in rows.state_inputs[:5])
    return " ".join(
        f'"{column.name}" holds {examples(map(str, column.drop_nulls())) or "blanks"}.' for column in columns
    )
