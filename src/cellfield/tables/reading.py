"""From exports to observations."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from cellfield.errors import InputError
from cellfield.tables.clusters import Classifier, fit_classifier
from cellfield.tables.files import Opener
from cellfield.tables.grid import Grid
from cellfield.tables.headers import counted, examples, fold
from cellfield.tables.observations import UNKNOWN, Observations
from cellfield.tables.rows import Codes, Rows
from cellfield.tables.rules import names_in
from cellfield.tables.source import Source, check_states
from cellfield.tables.timeline import usual_step


def read_observations(inputs: Any, source: Source, *, classifier: Classifier | None = None) -> Observations:
    """Read long tables, with a row for each cell and time, into states and loads.

    Args:
        inputs: a path (CSV, Excel or Parquet; gzip, zip or a folder of them), a Polars or pandas frame,
            or a list of those.
        source: the columns and rules.
        classifier: from earlier observations, to put clustered KPIs into the same states as theirs.

    Raises:
        InputError: if the input is wrong or ambiguous. The message names the option that settles it.
    """
    check_states(source)
    notes: list[str] = []
    texts = [source.time, source.cell, source.load, source.bad, source.degraded, *source.cluster]
    wanted = {fold(name) for text in texts if text for name in names_in(text)}
    with ExitStack() as scratch:
        opener = Opener(
            scratch, lambda row: len(wanted & set(map(fold, row))), notes, source.encoding, source.sheet
        )
        codes = {name: Codes() for name in ("time", "cell", "site")}
        tables = [Rows(table, source, codes, notes) for table in opener.open(inputs)]
        grid = Grid(tables, codes, source, notes)
    first, loads = tables[0], grid.values.get("load")
    if loads is not None and np.isnan(loads).all():
        raise InputError(f"--load: `{source.load}` is not a number in any row. {_first_values(first)}")
    if source.cluster:
        kpis = [grid.values[f"kpi{number}"] for number in range(len(source.cluster))]
        classifier = classifier or fit_classifier(
            kpis, [kpi.name for kpi in first.kpis], loads, source, notes
        )
        labels, names, descriptions = (
            classifier.classify(kpis, loads),
            classifier.names,
            classifier.descriptions,
        )
    else:
        classifier, labels, (names, descriptions) = None, grid.values["label"], _rule_states(source)
    n_unknown = int(np.count_nonzero(labels == UNKNOWN))
    if n_unknown == labels.size:
        raise InputError(
            f"No state is known: every row has a blank, text or a division by zero. {_first_values(first)}"
        )
    if n_unknown:
        notes.append(
            f"The state is unknown in {n_unknown:,} of {labels.size:,} cell-snapshots: the row is absent, "
            "or it has a blank, a marker or a division by zero."
        )
    if loads is not None and (n_unloaded := int(np.count_nonzero(np.isnan(loads) & (labels != UNKNOWN)))):
        notes.append(f"The load is unknown in {counted(n_unloaded, 'cell-snapshot')} with a known state.")
    return Observations(
        cells=grid.axes.cells,
        times=grid.times,
        period=usual_step(grid.times),
        labels=labels,
        state_names=names,
        state_descriptions=descriptions,
        loads=loads,
        sites=grid.sites,
        columns=tuple(first.table.headers),
        notes=tuple(dict.fromkeys(notes)),
        classifier=classifier,
        source=source.model_copy(update={"day_first": grid.axes.day_first}),
        sample=first.table.sample,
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
