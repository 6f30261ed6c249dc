"""The first rows of a few exports, on which guesses are tried at little cost."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cellfield.core.arrays import Floats
from cellfield.core.errors import InputError
from cellfield.tables import guesses
from cellfield.tables.formats.folders import files_at
from cellfield.tables.headers import find, fold, require_parts
from cellfield.tables.parsing.ids import Codes, cell_ids
from cellfield.tables.parsing.time_columns import time_stamps
from cellfield.tables.parsing.timestamps import parse_stamps
from cellfield.tables.pivot.timeline import usual_step
from cellfield.tables.reshape.wide import unpivoted
from cellfield.tables.rows import Rows
from cellfield.tables.rules import RuleText, evaluate, kpi_rule_text, possible_values
from cellfield.tables.source import Source
from cellfield.tables.table import SAMPLE_ROWS, Table
from cellfield.tables.table_reader import TableReader, fill_merged_ids, with_named_place

# All tables together give about this many rows or values, whichever is less.
PREVIEW_ROWS, PREVIEW_VALUES = 50_000, 3_000_000
MOST_FILES = 12
# Tidy headers never start with a space.
_TIME, _CELL = " time", " cell"


def open_some(inputs: Sequence[Any], given: Source, guess_ids: bool, scratch: ExitStack) -> list[Table]:
    """The tables of the first two files and the last, and of one of each other kind of name."""
    files: list[Any] = []
    for item in inputs:
        files += files_at(Path(item)) if isinstance(item, str | os.PathLike) else [item]
    if len(files) > MOST_FILES or len(given.wide) < 2:  # Wide tables may take their KPIs' names by order.
        kinds = [
            re.sub(r"\d", "", str(item)) if isinstance(item, Path) else n for n, item in enumerate(files)
        ]
        firsts = list(dict.fromkeys(kinds))[:MOST_FILES]
        chosen = {0, 1, len(files) - 1, *map(kinds.index, firsts)}
        files = [item for number, item in enumerate(files) if number in chosen]
    opener = TableReader.of(given).opener(scratch, guesses.header_score if guess_ids else None)
    tables = replace(opener, is_preview=True).open(files)
    if not (filled := [table for table in tables if table.sample.height]):
        raise tables[0].no_rows()
    return filled


def first_rows(table: Table, n_tables: int, kpi_column: str | None = None) -> Table:
    """A table cut to its first rows, all in its `sample`. With a row for each KPI, to each KPI's first."""
    n_rows = max(min(PREVIEW_ROWS, PREVIEW_VALUES // len(table.headers)) // n_tables, 1)
    rows = table.sample
    if kpi_column:
        batches = table.batches([pl.col(table.sample.columns)])
        is_early = pl.int_range(pl.len()).over(kpi_column) < SAMPLE_ROWS
        rows = rows.clear()
        for batch in batches:
            rows = pl.concat([rows, batch], how="vertical_relaxed").filter(is_early)
    elif n_rows > rows.height >= SAMPLE_ROWS:
        # A damaged row is for the reader to report.
        with suppress(pl.exceptions.PolarsError):
            rows = table.frame.head(n_rows).select(pl.selectors.by_name(rows.columns)).collect()
    return replace(table, frame=rows.lazy(), sample=rows, scan=None, lines=None)


class Preview:
    """Some rows in long format, with the columns of all tables side by side."""

    def __init__(self, tables: Sequence[Table], cut: Sequence[Table], source: Source) -> None:
        """`cut` has the `first_rows` of the `tables`."""
        self._source = source
        cut = [fill_merged_ids(with_named_place(table, source), source, []) for table in cut]
        if source.wide:
            names = guesses.kpis_of_wide(cut, source.wide[0])
            tables = cut = unpivoted(cut, source, set(map(fold, names)), [])
        self._tables = tables
        spelling: dict[str, str] = {}
        frames = []
        for table in cut:
            time = time_stamps(source.time, table)
            cell = cell_ids(require_parts(source.cell, table.headers, "cell", table.name), table)
            own = {spelling.setdefault(fold(h), h): h for h in reversed(table.headers)}
            columns = [pl.col(header).alias(name) for name, header in reversed(own.items())]
            rows = table.frame.head(PREVIEW_ROWS).select(*columns, time.alias(_TIME), cell.alias(_CELL))
            frames.append(rows.select(~pl.selectors.nested()).collect())
        kinds = {frozenset(c.name for c in frame if c.count()) for frame in frames}
        if len({(c.name, c.dtype) for frame in frames for c in frame}) > len(spelling) + 2:
            frames = [f.with_columns(pl.exclude(pl.Duration, pl.Binary).cast(pl.String)) for f in frames]
        rows = pl.concat(frames, how="diagonal_relaxed").lazy().drop_nulls([_TIME, _CELL])
        if len(kinds) > 1:
            rows = rows.group_by(_TIME, _CELL, maintain_order=True).agg(pl.all().drop_nulls().first())
        frame = rows.collect()
        headers = [name for name in frame.columns if name not in (_TIME, _CELL)]
        self.table = Table(cut[0].name, headers, frame.lazy(), frame, cut[0].separator)
        self._values: dict[str, Floats] = {}

    @cached_property
    def counters(self) -> list[str]:
        """The headers that may hold numbers, but for those of times, cells and sites."""
        ids = {*self._source.time.split(","), *self._source.cell.split(","), *guesses.sites(self.table)}
        ids.update(self.table.sample.select(pl.selectors.temporal() | pl.selectors.binary()).columns)
        return [header for header in self.table.headers if header not in ids]

    def shape_of(self, text: str) -> tuple[int, int]:
        """The numbers of times and of cells in the rows that have a column; for an expression, in all."""
        rows = self.table.sample.drop_nulls(self.header(text) or _TIME)
        return rows[_TIME].n_unique(), rows[_CELL].n_unique()

    def values(self, text: str) -> Floats:
        """A column or an expression in the rows that `Source.where` keeps, with NaN where unknown."""
        if text not in self._values:
            rule = RuleText(text, "number", "kpi")
            self._values[text] = self._evaluated(rule, lambda rows: rows.rules[rule].expression.cast(float))
        return self._values[text]

    def count_impossible(self, role: str, text: str) -> int:
        """How many of a KPI's values lie outside its role's range."""
        rule = kpi_rule_text(role, text, is_watched=True)
        kept = possible_values(rule, self._evaluated(rule, lambda rows: rows.output(rule)))
        return int(np.count_nonzero(np.isnan(kept) & ~np.isnan(self.values(text))))

    def _evaluated(self, rule: RuleText, expression_of: Callable[[Rows], pl.Expr]) -> Floats:
        table = replace(self.table, sample=self.table.sample.head(SAMPLE_ROWS))
        rows = Rows(table, self._source_of_rows, [rule], defaultdict(Codes), [])
        return np.concatenate([[], *(evaluate(batch, [expression_of(rows)])[0] for batch in rows)])

    def is_in_percent(self, header: str) -> bool:
        """Whether a column's values are written with a percent sign."""
        texts = self.table.sample[header].drop_nulls().head(SAMPLE_ROWS).cast(pl.String)
        return bool(texts.str.contains("%", literal=True).any())

    def site_sizes(self, header: str) -> pl.Series:
        """The number of cells at each value of a column. Empty if the cells' values change."""
        pairs = self.table.sample.select(_CELL, header).drop_nulls().unique()
        is_fixed = pairs[_CELL].n_unique() > 0.9 * pairs.height
        return pairs[header].head(pairs.height * is_fixed).unique_counts()

    @cached_property
    def period_s(self) -> int | None:
        """The usual step of the times. A large network's first rows have only one time, so this reads on."""
        texts: set[str] = set()
        for table in self._tables[:2]:
            with closing(table.batches([time_stamps(self._source.time, table)])) as batches:
                for batch in batches:
                    texts.update(batch.to_series().drop_nulls().unique())
                    if len(texts) > 2:
                        break
        # Of the two orders of day and month, the right one never gives the longer step.
        steps = []
        for day_first in (True, False):
            with suppress(InputError):
                stamps, _ = parse_stamps(sorted(texts), day_first, [])
                times = [stamp.replace(tzinfo=None) for stamp in stamps if isinstance(stamp, datetime)]
                if (step := usual_step(np.unique(np.array(times, "datetime64[m]")))) is not None:
                    steps.append(60 * int(np.asarray(step).astype(np.int64)))
        return min(steps, default=None)

    @cached_property
    def _source_of_rows(self) -> Source:
        """The source to read the rows with: without its `where`, if that keeps none of these."""
        source = replace(self._source, site=None)
        with suppress(InputError):
            if source.where and any(map(len, Rows(self.table, source, [], defaultdict(Codes), []))):
                return source
        return replace(source, where=None)

    def header(self, text: str) -> str | None:
        """The column that a text names, unless it is an expression."""
        return find(text, self.table.headers)
