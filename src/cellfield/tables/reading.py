"""From exports to observations."""

from collections import defaultdict
from contextlib import ExitStack
from typing import Any

import numpy as np

from cellfield.errors import InputError
from cellfield.tables.clusters import Classifier, fit_classifier
from cellfield.tables.files import Opener, as_tuple
from cellfield.tables.grid import Grid
from cellfield.tables.headers import counted, examples, fold
from cellfield.tables.layouts import as_long
from cellfield.tables.observations import UNKNOWN, Observations
from cellfield.tables.resampling import choose_methods, period_s, resample
from cellfield.tables.rows import Codes, Rows
from cellfield.tables.rules import names_in
from cellfield.tables.source import Settled, Source, check_states
from cellfield.tables.timeline import usual_step
from cellfield.wild_loads import drop_wild_loads


def read_observations(
    inputs: Any, source: Source, *, classifier: Classifier | None = None, allow_blank: bool = False
) -> Observations:
    """Read exports into states and loads.

    Args:
        inputs: a path (CSV, Excel, Parquet or PM XML; an archive or a folder of them), a Polars or pandas
            frame, or a list of those.
        source: the columns and rules.
        classifier: from earlier observations, to put clustered KPIs into the same states as theirs.
        allow_blank: whether an export with no values at all is read as unknown states, and not refused.

    Raises:
        InputError: if the input is wrong or ambiguous. The message names the option that settles it.
    """
    check_states(source)
    notes: list[str] = []
    inputs = as_tuple(inputs)
    texts = [
        source.time,
        source.cell,
        source.load,
        source.bad,
        source.degraded,
        source.where,
        *source.cluster,
    ]
    wanted = {fold(name) for text in [*texts, *source.wide] if text for name in names_in(text)}
    length_s = source.resample and period_s(source.resample)
    with ExitStack() as scratch:
        opener = Opener(
            scratch,
            lambda row: len(wanted & set(map(fold, row))),
            notes,
            source.encoding,
            source.sheet,
            wanted,
        )
        opened = opener.open(inputs)
        codes: dict[str, Codes] = defaultdict(Codes)
        long = as_long(opened, source, wanted, notes)
        tables = [Rows(table, source, codes, notes) for table in long]
        first = tables[0]
        methods = choose_methods(first, source, notes) if length_s else {}
        grid = Grid(tables, codes, source, notes)
    times, values = grid.times, grid.values
    if length_s:
        # Part of a period is no loss of counters.
        allow_blank = allow_blank and all(np.isnan(raw).all() for raw in values.values())
        times, values = resample(
            times, list(values.values()), first, methods, length_s, codes["text"].texts()
        )
    loads = values.get("load")
    if length_s and all(np.all(np.isnan(kept) | (kept == UNKNOWN)) for kept in values.values()):
        raise InputError(f"No state is known: no {source.resample} period has all of its rows and values.")
    if loads is not None and np.isnan(loads).all() and not allow_blank:
        raise InputError(f"--load: `{source.load}` is not a number in any row. {_first_values(first)}")
    if loads is not None:
        cleaned, note = drop_wild_loads(loads)
        loads = cleaned.astype(np.float32, copy=False)
        notes += filter(None, [note])
    if source.cluster:
        kpis = [values[f"kpi{number}"] for number in range(len(source.cluster))]
        classifier = classifier or fit_classifier(
            kpis, [kpi.name for kpi in first.kpis], loads, source, notes
        )
        labels, names, descriptions = (
            classifier.classify(kpis, loads),
            classifier.names,
            classifier.descriptions,
        )
    else:
        classifier, labels, (names, descriptions) = None, values["label"], _rule_states(source)
    n_unknown = int(np.count_nonzero(labels == UNKNOWN))
    if n_unknown == labels.size and not allow_blank:
        raise InputError(
            f"No state is known: every row has a blank, text or a division by zero. {_first_values(first)}"
        )
    if source.degraded and not (labels == 1).any():
        notes.insert(
            0,
            f"No row is degraded: `{source.degraded}` never holds without `{source.bad}`. "
            "Are the rules swapped? --degraded takes the milder limit.",
        )
    if n_unknown:
        notes.append(
            f"The state is unknown in {n_unknown:,} of {labels.size:,} cell-snapshots: the row is absent, "
            "or it has a blank, a marker or a division by zero."
        )
    if loads is not None and (n_unloaded := int(np.count_nonzero(np.isnan(loads) & (labels != UNKNOWN)))):
        notes.append(f"The load is unknown in {counted(n_unloaded, 'cell-snapshot')} with a known state.")
    marks: set[Any] = {reader.decimal for rows in tables for reader in rows.readers} - {None}
    settled = Settled(
        decimal=marks.pop() if len(marks) == 1 else None, utc_offset_s=grid.axes.timeline.utc_offset_s
    )
    return Observations(
        cells=grid.axes.cells,
        times=times,
        period=usual_step(times),
        labels=labels,
        state_names=names,
        state_descriptions=descriptions,
        loads=loads,
        sites=grid.sites,
        columns=tuple(dict.fromkeys(h for table in (long if source.wide else opened) for h in table.headers)),
        notes=tuple(dict.fromkeys(notes)),
        classifier=classifier,
        source=source.model_copy(update={"day_first": grid.axes.day_first, "settled": settled}),
        inputs=inputs,
    )


def _rule_states(source: Source) -> tuple[tuple[str, ...], tuple[str, ...]]:
    if source.degraded:
        return ("good", "degraded", "bad"), (
            "neither rule holds",
            f"{source.degraded}, but not bad",
            f"{source.bad}",
        )
    return ("good", "bad"), (f"not ({source.bad})", f"{source.bad}")


def _first_values(rows: Rows) -> str:
    columns = (rows.table.sample[need.header] for need in rows.inputs[:5])
    return " ".join(
        f'"{column.name}" holds {examples(map(str, column.drop_nulls())) or "blanks"}.' for column in columns
    )
