"""Guessing the options that would analyse some files, and trying each guess on them."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import polars as pl

from cellfield.core.errors import InputError, option, spelt
from cellfield.core.options import takes
from cellfield.core.wording import counted
from cellfield.tables import guesses
from cellfield.tables.formats.database import Selection
from cellfield.tables.formats.excel import sheets_kept
from cellfield.tables.formats.opener import Opener, as_tuple
from cellfield.tables.headers import in_rule
from cellfield.tables.observations import Observations
from cellfield.tables.parsing.time_columns import time_columns, time_text
from cellfield.tables.recognition.recognise import Recognition, recognise
from cellfield.tables.recognition.roles import is_near_ceiling
from cellfield.tables.recognition.times_and_cells import has_cells_without_times, has_one_row_at_a_time
from cellfield.tables.reshape.wide import date_headers
from cellfield.tables.source import ColumnOptions, FileOptions
from cellfield.tables.states.suggested_rules import threshold_rule
from cellfield.tables.table import SAMPLE_ROWS, Table
from cellfield.tables.topology.read_network import read_network
from cellfield.tables.vocabulary import CELL_IDS, COORDINATES, means
from cellfield.workflows.inspect.inspect_options import InspectOptions
from cellfield.workflows.inspect.inspection import Inspection, NothingToFit

# Files past these are taken to be further exports like the first.
FILES_LOOKED_INTO = 12
GUESSES_TRIED = 4
# The options that the command takes, in the order in which it prints them back.
_LEADING_OPTIONS = ("time", "cell", "day_first", "decimal", "timezone", "encoding", "sheet")
_GUESSED = ("time", "wide", "site", "cell", "load", "bad", "mean")


@takes(InspectOptions)
def inspect_exports(given: InspectOptions) -> Inspection:
    """Look into exports, cell lists and neighbour lists, and find options that analyse them.

    `inputs` are paths or frames, as for `read_observations`. An option that is given is not guessed.

    Raises:
        InputError: if a file cannot be opened.
    """
    inputs = as_tuple(given.inputs)
    if not inputs:
        raise InputError("There is no table to inspect. Give paths or frames.")
    values = given.values(ColumnOptions) | given.values(FileOptions)
    names = [name for name in (*_LEADING_OPTIONS, *values) if name in given.given]
    found = Inspection(options={name: values[name] for name in names})
    lists: dict[str, list[Any]] = {"cells": [], "neighbours": []}
    use = ""
    with ExitStack() as scratch, sheets_kept():
        opener = Opener(scratch, guesses.header_score, [], given.encoding, given.sheet, is_preview=True)
        opener.selection = Selection(given.table, given.query)
        for item in inputs[:FILES_LOOKED_INTO]:
            tables = opener.open(item)
            for table in tables:
                if table.headers not in map(list, found.columns.values()):
                    found.columns[table.name] = {column.name: _example(column) for column in table.sample}
            if "cell" not in found.options and _is_drive_test(tables[0]):
                use = "It looks like a drive test, which may serve as a sample for `cellfield calibrate`."
            elif role := _role(tables[0], "time" in found.options, "wide" in found.options):
                lists[role].append(item)
                use = _use_of(tables[0], role)
            else:
                found.kpis.append(item)
        found.kpis += inputs[FILES_LOOKED_INTO:]
        if not found.kpis:
            found.error = NothingToFit(f"This is no export of counters by cell and time. {use}")
            return found
        try:
            _find_topology(found, _find_options(found), lists)
        except InputError as error:
            found.error = error
    return found


def _example(column: pl.Series) -> str:
    return next(map(str, column.drop_nulls().head(1).to_list()), "")


def _role(table: Table, has_time: bool, is_wide: bool) -> str | None:
    """What a table is: a list of "cells" or of "neighbours", or None for an export of counters."""
    times = guesses.times(table)
    if (
        (has_time and times)
        or date_headers(table)
        or has_cells_without_times(table, is_wide and len(table.headers) > 3)
    ):
        return None
    numbers = set(guesses.numeric(table))
    ids = [h for h in table.headers if table.sample[h].count() and (h not in numbers or guesses.is_id(h))]
    if any(means(header, "neighbour") for header in ids) and len(ids) > 1 + bool(times):
        return "neighbours"
    if times and _has_two_times(table, guesses.time(table)):
        return None
    if sum(means(header, *COORDINATES) for header in table.headers) > 1:
        return "cells"
    return None if times or has_time else "neighbours"


def _is_drive_test(table: Table) -> bool:
    """Whether the rows follow one another in time, at a position that moves."""
    axes = [header for header in table.headers if means(header, *COORDINATES)]
    if len(axes) < 2 or not guesses.times(table) or not has_one_row_at_a_time(table, guesses.time(table)):
        return False
    # A list of cells may have a date on which each was built, but it names each cell once.
    names = [header for header in table.headers if means(header, *CELL_IDS, "possible_cell", "site")]
    is_list = any(2 * table.sample[name].n_unique() > table.sample.height for name in names)
    return not is_list and table.sample.select(axes).n_unique() > 2


def _has_two_times(table: Table, time: str) -> bool:
    """Whether a table has two times. The first rows of a large network have only one."""
    seen: set[str] = set()
    for batch in table.batches([time_text(time_columns(time, table), table).cast(pl.String)]):
        seen.update(filter(None, batch.to_series().unique().head(9)))
        if len(seen) > 1:
            return True
    return False


def _use_of(table: Table, role: str) -> str:
    """What a table that is no export could be for."""
    if role == "cells":
        return f"It may serve as a list for {option('cells')}."
    if len(guesses.numeric(table)) == len(table.headers) and all(map(guesses.has_fractions, table.sample)):
        return "It has no times and no ids, so it may serve as a sample for `cellfield calibrate`."
    return (
        f"If it has pairs of cells, it may serve as a list for {option('neighbours')}. "
        f"If it has times, give {option('time')}."
    )


def _find_options(found: Inspection) -> Observations:
    """Complete `found.options` as `analyze` would, and return the exports as read with them."""
    # A rule that is given does not stop the search for the site and the load here.
    rule = {name: found.options[name] for name in ("bad", "degraded", "cluster") if name in found.options}
    guess = recognise(found.kpis, found.options | dict.fromkeys(rule))
    if rule:
        guess.options |= {"bad": None} | rule
    try:
        read = guess.read(found.kpis) if rule or guess.options.get("bad") else None
        if read is None or (not rule and read.bad in (0, read.observed)):
            # The command states its rule, and so is refused unless both states occur.
            usual, guess.options["bad"] = guess.options.get("bad"), _rule_with_both_states(guess)
            why = "No KPI with a usual limit was recognised"
            if read is not None:
                why = f"{'Every' if read.bad else 'No'} known row is bad by the usual rule, `{usual}`"
            found.notes.append(f"{why}. The command's rule only marks the worst values of a counter.")
            read = guess.read(found.kpis)
    finally:
        found.options |= {name: value for name in _GUESSED if (value := guess.options.get(name))}
    found.observations = read
    found.notes += read.notes
    _check_size(*read.label_slabs.shape)
    return read


def _check_size(n_times: int, n_cells: int) -> None:
    if min(n_times, n_cells) < 2:
        raise NothingToFit(f"{counted(n_cells, 'cell')} at {counted(n_times, 'time')}: too little to fit.")


def _rule_with_both_states(guess: Recognition) -> str:
    """A rule on the first measure that has some bad states in the first rows."""
    preview = guess.preview
    assert preview is not None
    numbers = set(guesses.numeric(preview.table)) - {*guesses.times(preview.table), "period_s"}
    measures = guesses.measures_in(
        preview.table, [name for name in preview.counters if name in numbers and not guesses.is_id(name)]
    )
    for measure, is_worse, is_share in measures[:GUESSES_TRIED]:
        values = preview.values(measure)
        if not np.isfinite(values).any():
            continue
        if is_worse is None:  # The bad end is the long tail, which for a success rate is the low one.
            is_worse = not is_near_ceiling(values[np.isfinite(values)])
        if rule := threshold_rule(measure, values, is_worse, is_share):
            if "load" in guess.assumed and in_rule(guess.options["load"]) == measure:
                guess.options["load"] = None
            return rule
    if preview.counters and preview.table.sample.height < SAMPLE_ROWS:
        _check_size(*preview.shape_of(measures[0].expression if measures else preview.counters[-1]))
    raise InputError("None of the likeliest counters varies enough to tell bad states from good ones.")


def _find_topology(found: Inspection, observations: Observations, lists: dict[str, list[Any]]) -> None:
    """Add the lists that fit the exports."""
    for role, items in lists.items():
        for item in items:
            tried = {name: found.options.get(name, []) + [item] * (name == role) for name in lists}
            try:
                neighbours = [item] if role == "neighbours" else []
                read_network(observations, cells_file=tried["cells"], neighbours_file=neighbours)
                found.options[role] = tried[role]
            except InputError as error:
                found.notes.append(f"Left out of the command. {spelt(error.template)}")
