"""Reading one partition of the input into a few bytes a row."""

from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from cellfield.core.arrays import Bools, Ints
from cellfield.core.errors import InputError
from cellfield.parallel.threads import made_ahead
from cellfield.tables.headers import fold
from cellfield.tables.observations import is_known
from cellfield.tables.parsing.numbers import NumberReader
from cellfield.tables.parsing.sql_to_polars import Need
from cellfield.tables.pivot.splitting import PartitionInput
from cellfield.tables.profile import ColumnSums
from cellfield.tables.rows import Rows
from cellfield.tables.rules import RuleText, evaluate
from cellfield.tables.source import Source
from cellfield.tables.table import SAMPLE_ROWS, Table
from cellfield.tables.table_reader import TableReader

# Texts and times are compared by a hash below this, which float32 holds exactly.
_HASH_RANGE = 100_000


class Origin(NamedTuple):
    """The table that some rows came from."""

    key: tuple[int, int]  # tells it from other tables of its name
    name: str
    inputs: list[Need]  # its `Rows.state_inputs`
    text_positions: list[int]  # which of a batch's arrays hold codes of texts, as negative indices
    saved_s: float | None  # these two as in `Table`
    is_merged: bool


class Batch(NamedTuple):
    """Some rows of one table.

    Attributes:
        time, cell: their codes in this partition.
        state_values: the arrays that states and loads come from. There are none for blank rows, which show
            that their cell and time exist but contradict no other row.
        kpi_values: the arrays that only named KPIs come from; none if those are blank too.
    """

    origin: Origin
    time: Ints
    cell: Ints
    state_values: Sequence[NDArray[Any]]
    kpi_values: Sequence[NDArray[Any]]

    def take(self, rows: Ints | Bools) -> "Batch":
        states, kpis = ([values[rows] for values in each] for each in (self.state_values, self.kpi_values))
        return Batch(self.origin, self.time[rows], self.cell[rows], states, kpis)


@dataclass
class ReadSummary:
    """What reading a partition showed, apart from its rows.

    Attributes:
        first_table: with only its sample of rows; and with none, after the first partition.
        columns_used: for each table, the folded headers that the rules use.
        stored_as: for each rule, the one whose output stands for it. A batch's arrays are those outputs, in
            order; or, if the source resamples, the `Rows.inputs`.
        n_read, n_kept: the rows before and after `Source.where`.
    """

    first_table: Table
    headers: list[str]
    columns_used: set[frozenset[str]]
    stored_as: dict[RuleText, RuleText]
    notes: list[str]
    n_read: int = 0
    n_kept: int = 0
    day_first: bool | None = None
    readers: list[NumberReader] = field(default_factory=list)


@dataclass
class PartitionRows:
    """A partition's rows. Their codes differ each time that it is read."""

    summary: ReadSummary
    batches: deque[Batch]
    texts: dict[str, list[str]]  # what the codes of "time", "cell" and "text" stand for
    sites: set[tuple[str, str]]  # the distinct pairs of a cell's and a site's name
    sums: dict[str, ColumnSums]  # by folded header, if the source is watched

    def shared_codes(self, kind: str, all_texts: dict[str, list[str]]) -> Ints:
        """For each of its codes of one kind, the text's index among the sorted texts of all partitions."""
        return pl.Series(all_texts[kind]).search_sorted(pl.Series(self.texts[kind])).to_numpy()


def read_partition(
    given: PartitionInput, source: Source, is_alone: bool, keep_inputs: bool = False, as_updates: bool = False
) -> PartitionRows | None:
    """A partition's rows; or None if it is not alone and cannot be opened, as when others have its columns.

    With `keep_inputs`, the batches' only values are the `Origin.inputs`, to compare repeated rows by.
    With `as_updates`, they are the `Rows.inputs`, as when the source resamples.
    """
    with ExitStack() as scratch:
        try:
            reader = _PartitionReader(given, source, scratch, as_updates)
        except InputError:
            if is_alone:
                raise
            return None
        return reader.read(keep_inputs)


class _PartitionReader:
    """Making one opens the tables and checks every column and rule."""

    def __init__(self, given: PartitionInput, source: Source, scratch: ExitStack, as_updates: bool) -> None:
        for item in given.inputs if given.is_remote else ():
            if isinstance(item, Path) and not item.exists():
                raise InputError(f"A worker cannot see {item}. Keep the exports on a drive that all share.")
        self._given, self._reader = given, TableReader.of(source, as_updates)
        self._runs_rules = not (source.resample or as_updates)
        opened = self._reader.open(given.inputs, scratch)
        long = self._reader.as_long(opened)
        self._tables = list(map(self._reader.rows, long))
        if given.n_partitions > 1:
            self._tables = [self._own_rows(whole) for whole in self._tables]
        headers = (header for table in (*(long if source.wide else ()), *opened) for header in table.headers)
        self._summary = ReadSummary(
            _detached(long[0], long[0].sample.head(0 if given.group or given.position else SAMPLE_ROWS)),
            list(dict.fromkeys(headers)),
            {frozenset(fold(need.header) for need in rows.needs) for rows in self._tables},
            {text: self._first_equal(text) for text in self._reader.rule_texts},
            self._reader.notes,
        )

    def read(self, keep_inputs: bool) -> PartitionRows:
        summary, codes, batches, sites = self._summary, self._reader.codes, deque[Batch](), _SitePairs()
        sums: dict[str, ColumnSums] = defaultdict(ColumnSums)
        is_profiled = self._reader.source.watch and not (keep_inputs or self._reader.as_updates)
        for number, rows in enumerate(self._tables):
            coded = [] if self._runs_rules or keep_inputs else rows.inputs
            text_positions = [at - len(coded) for at, need in enumerate(coded) if need.kind == "text"]
            key, table = (self._given.group, number), rows.table
            origin = Origin(
                key, table.name, rows.state_inputs, text_positions, table.saved_s, table.is_merged
            )
            for frame in made_ahead(iter(rows)):
                time, cell = (_narrowed(frame[name].to_numpy()) for name in ("time", "cell"))
                if "site" in frame.columns:
                    sites.add(cell, frame["site"].to_numpy())
                for need in rows.inputs if is_profiled else ():
                    if need.kind == "number":
                        sums[fold(need.header)].add(frame[need.key].to_numpy(), time, cell)
                batch = Batch(origin, time, cell, *self._values(rows, frame))
                is_filled = _is_filled(frame, batch)
                if keep_inputs:
                    inputs = [_comparable(frame[need.key]) for need in origin.inputs]
                    batch = batch._replace(state_values=inputs, kpi_values=())
                batches += [batch] if is_filled is None else _split_blanks(batch, is_filled, frame, rows)
                summary.n_kept += frame.height
            summary.n_read += rows.n_read
            if not rows.n_read and not self._given.position:
                summary.notes.append(f"There are no rows below the header of {table.name}.")
            for header, n_coded in rows.n_coded.items() if is_profiled else ():
                sums[fold(header)].n_coded += n_coded
            for reader in map(copy, rows.readers):
                reader.table = _detached(reader.table, pl.DataFrame())
                summary.readers.append(reader)
        summary.day_first = self._tables[0].day_first
        texts = {name: codes[name].texts() for name in ("time", "cell", "text")}
        site_names = codes["site"].texts()
        pairs = {(texts["cell"][cell], site_names[site]) for cell, site in sites.pairs}
        return PartitionRows(summary, batches, texts, pairs, dict(sums))

    def _values(self, rows: Rows, frame: pl.DataFrame) -> tuple[list[NDArray[Any]], list[NDArray[Any]]]:
        """A batch's `state_values` and `kpi_values`: the rules' outputs, or else their inputs."""
        if not self._runs_rules:
            values = [self._as_floats(frame[need.key], need) for need in rows.inputs]
            n_for_states = len(rows.state_inputs)
        else:
            stored = dict.fromkeys(self._summary.stored_as.values())
            values = evaluate(frame, map(rows.output, stored))
            n_for_states = sum(not text.is_named_kpi for text in stored)
        return values[:n_for_states], values[n_for_states:]

    def _as_floats(self, column: pl.Series, need: Need) -> NDArray[Any]:
        """An input as floats: a text as its code, and a time in microseconds."""
        if column.dtype == pl.Float32 and not self._reader.source.resample:
            return column.to_numpy()  # Widened, a float32 0.1 would exceed the 0.1 of a rule.
        if need.kind == "text":
            column = self._reader.codes["text"](column).replace(0, None)
        return column.to_physical().cast(pl.Float64).to_numpy()

    def _first_equal(self, text: RuleText) -> RuleText:
        """The first rule whose output is this one's in every table, however the two are spelt."""
        return next(
            other
            for other in self._reader.rule_texts
            if other is text or all(rows.output(other).meta.eq(rows.output(text)) for rows in self._tables)
        )

    def _own_rows(self, whole: Rows) -> Rows:
        """This partition's run of a cut file's rows."""
        table, position = whole.table, self._given.position
        if any(need.kind != "text" and table.sample[need.header].dtype == pl.String for need in whole.needs):
            # Numbers or times that are kept as text are judged by their whole column, so the first takes all.
            frame = table.frame.head(0) if position else table.frame
        else:
            length = -(-table.frame.select(pl.len()).collect().item() // self._given.n_partitions)
            frame = table.frame.slice(position * length, length)
        return self._reader.rows(replace(table, frame=frame))


def _detached(table: Table, rows: pl.DataFrame) -> Table:
    """A table that outlives its files, with only these rows."""
    return Table(table.name, table.headers, rows.lazy(), rows, table.separator)


def _is_filled(frame: pl.DataFrame, batch: Batch) -> Bools | None:
    """Which rows tell something of a state or a load; None if one input has no blanks, so that all do."""
    if not all(frame[need.key].has_nulls() for need in batch.origin.inputs):
        return None
    # A rule such as `x is null` makes a state even of blanks.
    known = [_has_input(frame, batch.origin.inputs), *map(is_known, batch.state_values)]
    return np.asarray(np.logical_or.reduce(known))


def _split_blanks(batch: Batch, is_filled: Bools, frame: pl.DataFrame, rows: Rows) -> Iterator[Batch]:
    """The filled rows, the blank ones that still have a named KPI, and the wholly blank ones."""
    yield batch.take(is_filled)
    has_kpi = ~is_filled & _has_input(frame, rows.inputs)
    if has_kpi.any():
        yield batch._replace(state_values=()).take(has_kpi)
    yield batch._replace(state_values=(), kpi_values=()).take(~is_filled & ~has_kpi)


def _has_input(frame: pl.DataFrame, inputs: list[Need]) -> Bools:
    return frame.select(pl.any_horizontal(pl.col(n.key).is_not_null() for n in inputs)).to_series().to_numpy()


def _narrowed(codes: Ints) -> Ints:
    """Codes in the smallest type that holds them."""
    return codes.astype(np.min_scalar_type(codes.max(initial=0)), copy=False)


def _comparable(column: pl.Series) -> NDArray[Any]:
    """An input as float32, which is enough to tell whether two rows differ."""
    return (column if column.dtype.is_numeric() else column.hash() % _HASH_RANGE).cast(pl.Float32).to_numpy()


class _SitePairs:
    """The distinct pairs of cell and site codes, gathered batch by batch."""

    def __init__(self) -> None:
        self._latest_site = np.empty(0, dtype=np.int64)
        self.pairs: set[tuple[int, int]] = set()

    def add(self, cell: Ints, site: Ints) -> None:
        n_new_cells = max(0, int(cell.max(initial=0)) + 1 - len(self._latest_site))
        self._latest_site = np.append(self._latest_site, np.full(n_new_cells, -1))
        new = self._latest_site.take(cell) != site
        self.pairs.update(zip(cell[new].tolist(), site[new].tolist(), strict=True))
        self._latest_site[cell[new]] = site[new]
