"""The one way from files and frames to rows: open them, bring them to long format, and bind the rules."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Self

import polars as pl

from cellfield.core.errors import InputError, option
from cellfield.core.wording import examples
from cellfield.tables.formats.database import Selection
from cellfield.tables.formats.opener import Opener
from cellfield.tables.headers import find, fold, require_parts
from cellfield.tables.parsing.ids import Codes
from cellfield.tables.parsing.sql import names_in
from cellfield.tables.parsing.time_columns import time_columns
from cellfield.tables.reshape.join import joined
from cellfield.tables.reshape.mixed_periods import at_one_period
from cellfield.tables.reshape.wide import looks_wide, require_times, unpivoted
from cellfield.tables.rows import Rows
from cellfield.tables.rules import RuleText, rule_texts_of
from cellfield.tables.source import Source
from cellfield.tables.table import PLACES, Table

# The header score of a table that can be joined to others: it has a time, a cell and one more column.
_JOINABLE_SCORE = 3
# An id that is blank in more of the rows than this is written once for a group of rows.
GROUPED_SHARE = 0.3


def folded_names(texts: Iterable[str | None]) -> set[str]:
    """Whatever could be a header in some options' texts, folded."""
    return {fold(name) for text in texts if text for name in names_in(text)}


@dataclass(frozen=True)
class TableReader:
    """Reads tables for some rules.

    Attributes:
        source: the ids, the filter and the files' format. Its rules count only through `rule_texts`.
        header_names: the `folded_names` by which the header row and the sheets to read are recognised.
        kpi_names: those that only named KPIs use. They add columns to the rows, but no rows.
        codes: the numbering of each kind of id, which all tables share.
        as_updates: whether a later table may correct an earlier one, as for `read_updates`.
    """

    source: Source
    rule_texts: Sequence[RuleText]
    header_names: set[str]
    notes: list[str]
    kpi_names: set[str] = field(default_factory=set)
    codes: dict[str, Codes] = field(default_factory=lambda: defaultdict(Codes))
    as_updates: bool = False

    @classmethod
    def of(cls, source: Source, as_updates: bool = False) -> Self:
        """The reader for a source's own rules."""
        rule_texts = rule_texts_of(source)
        texts = [each.text for each in rule_texts if not each.is_named_kpi]
        names = folded_names([source.time, source.cell, source.where, *source.wide, *texts])
        return cls(
            source, rule_texts, names, [], folded_names(source.kpi.values()) - names, as_updates=as_updates
        )

    def open(
        self, inputs: Any, scratch: ExitStack, extra_score: Callable[[list[str]], int] | None = None
    ) -> list[Table]:
        """The tables, which last as long as `scratch`. `extra_score` helps to recognise their header rows."""
        return self.opener(scratch, extra_score).open(inputs)

    def opener(self, scratch: ExitStack, extra_score: Callable[[list[str]], int] | None = None) -> Opener:
        """What `open` opens the tables with."""
        ids = [folded_names([text]) for text in (self.source.time, self.source.cell)]

        def header_score(row: list[str]) -> int:
            names = set(map(fold, row))
            names |= {*PLACES} if names & ids[0] else set()
            # A sheet of named KPIs must be read, but must not outscore one that has the states.
            extra = extra_score(row) if extra_score else 0
            can_join = bool(self.source.wide) or extra > 1 or all(names & own for own in ids)
            score = max(
                len(names & self.header_names), can_join * min(len(names & self._wanted), _JOINABLE_SCORE)
            )
            return score + extra

        return Opener(
            scratch,
            header_score,
            self.notes,
            self.source.encoding,
            self.source.sheet,
            self._wanted,
            extra=self.kpi_names,
            oldest_first=self.as_updates,
            selection=Selection(*(getattr(self.source, name) for name in Selection._fields)),
        )

    def as_long(self, tables: Sequence[Table]) -> list[Table]:
        """Tables that each have a row for each cell and time, with all the columns in use."""
        source, wanted, notes = self.source, self._wanted, self.notes
        if self.as_updates and source.wide:
            require_times(tables, source)
        tables = [fill_merged_ids(with_named_place(table, source), source, notes) for table in tables]
        if source.wide:
            tables = unpivoted(tables, source, wanted, notes)
        for table in tables:
            try:
                require_parts(source.time, table.headers, "time", table.name)
                require_parts(source.cell, table.headers, "cell", table.name)
            except InputError as error:
                if not looks_wide(table):
                    raise
                advice = "If it has a column for each cell or time, say what its values are"
                raise InputError(f"{error.template} {advice}, as in {option('wide', 'prb')}.") from None
        tables = [self._at_one_period(table) if table.has_periods else table for table in tables]
        is_split = len({frozenset(wanted.intersection(map(fold, table.headers))) for table in tables}) > 1
        return joined(tables, source, self.rule_texts, notes, self.as_updates) if is_split else list(tables)

    def rows(self, table: Table) -> Rows:
        """The rows of a table in long format."""
        return Rows(table, self.source, self.rule_texts, self.codes, self.notes, self.as_updates)

    def _at_one_period(self, table: Table) -> Table:
        try:
            rows = Rows(table, self.source, self.rule_texts, defaultdict(Codes), [])
        except InputError:
            return table  # Its other columns may come from a join. If not, the same error comes again.
        return at_one_period(rows, self.source, self.notes)

    @property
    def _wanted(self) -> set[str]:
        return self.header_names | self.kpi_names


def with_named_place(table: Table, source: Source) -> Table:
    """The table with its file's, sheet's or folder's name as a column, if an id or the filter uses that."""
    return table.with_place(folded_names([source.cell, source.site, source.where]))


def fill_merged_ids(table: Table, source: Source, notes: list[str]) -> Table:
    """Fill in the ids that merged cells and pivot tables write only in a group's first row."""
    names = [source.time, source.cell, *source.time.split(","), *source.cell.split(",")]
    ids = {header for name in names if (header := find(name, table.headers))}
    if time := find(source.time, table.headers):
        ids.update(time_columns(source.time, table) if table.sample[time].count() else ())
    if len(ids) < 2:
        return table
    last = max(map(table.headers.index, ids))
    has_id = pl.col(table.headers[last]).is_not_null()
    grouped = [
        column.name
        for column in table.sample.filter(has_id)[:, :last]
        if column.null_count() > GROUPED_SHARE * len(column) and column[0] is not None
    ]
    if not ids.intersection(grouped):
        return table
    notes.append(f"Blanks in {examples(grouped)} were read as the value above them, as in merged cells.")
    return table.with_columns([pl.when(has_id).then(pl.col(name).forward_fill()) for name in grouped])
