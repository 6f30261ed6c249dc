"""The result of `inspect_exports`, and its wording."""

import math
import os
import re
import shlex
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from cellfield.core.arrays import Floats
from cellfield.core.database_url import DatabaseUrl
from cellfield.core.errors import InputError, as_flag, spelt
from cellfield.core.output_files import OutputFiles
from cellfield.core.results import Finding, Result
from cellfield.tables.checks.quantities import time_label
from cellfield.tables.observations import UNKNOWN, Observations

_COLUMNS_SHOWN = 200
_ITEMS_SHOWN = 3
_QUESTIONS = {
    "Cells": "How many cells are there?",
    "Times": "How many times are there?",
    "Period": "How long is a period?",
    "Coverage": "How complete is the export?",
    "Gaps": "How many gaps are there?",
}


class NothingToFit(InputError):
    """The files are no export of counters, or too short a one. That is a finding, and no failure."""


@dataclass(repr=False)
class Inspection(Result):
    """What some files hold. Every guess was tried on the whole of the files.

    Attributes:
        columns: for each kind of table, its name, and a value from each of its columns.
        kpis: the inputs that are exports of counters.
        options: for `cellfield.analyze`. They are complete unless there is a `problem`.
        observations: the exports as read with those options, or as far as they could be.
        notes: sentences on what was dropped or assumed.
        error: why the files cannot be analysed as they are.
    """

    columns: dict[str, dict[str, str]] = field(default_factory=dict)
    kpis: list[Any] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    observations: Observations | None = None
    notes: list[str] = field(default_factory=list)
    error: InputError | None = None
    files = OutputFiles(
        "inspection", summary="inspection.json", workbook="inspection.xlsx", page="inspection.html"
    )

    def __repr__(self) -> str:
        shown = self.problem or ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        return f"Inspection({shown})"

    @property
    def problem(self) -> str | None:
        """The message of `error`."""
        return None if self.error is None else str(self.error)

    @property
    def coverage(self) -> Floats:
        """(N,) the share of the snapshots in which each cell's state is known."""
        return np.mean(self.observations.labels != UNKNOWN, axis=0) if self.observations else np.empty(0)

    @property
    def gaps(self) -> list[tuple[Any, int]]:
        """The first absent time of each gap and its length in periods, the longest first."""
        if self.observations is None or (period := self.observations.period) is None:
            return []
        times = self.observations.times
        lengths = np.diff(times) // period - 1
        order = np.argsort(-lengths, kind="stable")
        return [(times[at] + period, int(lengths[at])) for at in order if lengths[at] > 0]

    @property
    def findings(self) -> tuple[Finding, ...]:
        """Whether the files can be analysed, and their size and completeness."""
        question = "Can the files be analysed?"
        if self.error:
            first = Finding(question, "No", spelt(self.error.template), "attention")
        else:
            first = Finding(question, "Yes", " ".join(self._advice()))
        return (first, *(Finding(_QUESTIONS[label], text, "") for label, text in self._overview().items()))

    @property
    def tables(self) -> dict[str, pl.DataFrame]:
        """`columns` has an example from each column of each table, and `cells` each cell's coverage."""
        rows = [(name, *column) for name, columns in self.columns.items() for column in columns.items()]
        cells = pl.Series(self.observations.cells if self.observations else (), dtype=pl.String)
        columns = pl.DataFrame(rows, dict.fromkeys(("table", "column", "example"), pl.String), orient="row")
        return {"columns": columns, "cells": pl.DataFrame({"cell": cells, "coverage": self.coverage})}

    def lines(self) -> Iterator[tuple[str, str]]:
        """What the command prints: each line's text, and its label or "". A failure is left out."""
        for name, columns in self.columns.items():
            yield f"{name} has {len(columns):,}", "Columns:"
            shown = list(columns)[:_COLUMNS_SHOWN]
            width = min(60, max(map(len, shown)))
            for header in shown:
                # A distinguished name ends with the cell's own.
                example = re.sub(r"^(.{15}).{2,}(.{30})$", r"\1…\2", " ".join(columns[header].split()))
                yield f"  {header:{width}}  {example}".rstrip(), ""
        yield from ((text, f"{label}:") for label, text in self._overview().items())
        yield from ((note, "Note:") for note in self.notes)
        if self.error is None:
            yield from ((text, "") for text in self._advice())
        elif isinstance(self.error, NothingToFit):
            yield spelt(self.error.template), ""

    def _facts(self) -> dict[str, Any]:
        options = {
            name: list(map(_as_text, value)) if isinstance(value, list | tuple) else value
            for name, value in self.options.items()
        }
        return {"columns": self.columns, "options": options, "notes": self.notes}

    def _overview(self) -> dict[str, str]:
        """The exports' size and completeness in words, by the labels of `_QUESTIONS`."""
        if (read := self.observations) is None:
            return {}
        period, coverage, gaps = read.period, self.coverage, self.gaps
        step = (
            f"{period / np.timedelta64(1, 'm'):g} minutes" if isinstance(period, np.timedelta64) else period
        )
        thinnest = [cell for cell in coverage.argsort(kind="stable")[:_ITEMS_SHOWN] if coverage[cell] < 0.99]
        least = ", ".join(f"{read.cells[cell]} {coverage[cell]:.0%}" for cell in thinnest)
        # Rounded down, so that 100% means all.
        known = math.floor(1000 * coverage.mean()) / 1000
        longest = ", ".join(f"{length:,} from {time_label(start)}" for start, length in gaps[:_ITEMS_SHOWN])
        return {
            "Cells": f"{len(read.cells):,}, such as {read.cells[0]}",
            "Times": f"{len(read.times):,}, from {time_label(read.times[0])} to {time_label(read.times[-1])}",
            "Period": str(step or "unknown"),
            "Coverage": f"{known:.1%} of the states are known" + (least and f". Least: {least}"),
            "Gaps": f"{len(gaps):,}. The longest, in periods: {longest}" if gaps else "none",
        }

    def _advice(self) -> tuple[str, str]:
        """A sentence, and the `cellfield analyze` command that it introduces."""
        from cellfield.estimation.cross_validation import MIN_SNAPSHOTS  # Slow to import.

        sentence = "Try:"
        if self.observations and (n_times := len(self.observations.times)) < MIN_SNAPSHOTS:
            sentence = (
                f"Incidents and a headroom take at least {MIN_SNAPSHOTS} times, not {n_times}. "
                "For the worst cells alone, try:"
            )
        arguments = ["cellfield", "analyze", *map(_as_text, self.kpis)]
        for name, value in self.options.items():
            for item in value if isinstance(value, list | tuple) else [value]:
                is_switch = isinstance(item, bool)
                arguments += [as_flag(name, item)] if is_switch else [as_flag(name, None), _as_text(item)]
        arguments += ["--out", "results"]
        return sentence, subprocess.list2cmdline(arguments) if os.name == "nt" else shlex.join(arguments)


def _as_text(value: Any) -> str:
    """An option's value or an input. A frame has no name that a command could take."""
    return str(value) if isinstance(value, str | int | os.PathLike | DatabaseUrl) else "FILE"
