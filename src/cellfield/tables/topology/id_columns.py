"""Opening the lists that describe some observed cells, and finding their columns of ids."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import polars as pl

from cellfield.core.arrays import Ints
from cellfield.core.errors import InputError, option
from cellfield.core.wording import examples
from cellfield.tables.formats.opener import Opener
from cellfield.tables.headers import bare
from cellfield.tables.observations import Observations
from cellfield.tables.parsing.ids import as_text, trimmed
from cellfield.tables.table import Table, read_whole
from cellfield.tables.table_reader import TableReader
from cellfield.tables.vocabulary import COORDINATES, means

SIDE = r"(?i)target|neighbou?r|目标|邻区|local|source|serving|本地|源"


class NoOverlap(InputError):
    """A list has none of the observed cells. Among several lists, it may just be for another region."""


class Matcher:
    """Finds a list's id columns: those whose values are ids of observed cells."""

    def __init__(self, observations: Observations, scratch: ExitStack, notes: list[str]) -> None:
        self.cells, self.source, self.notes = observations.cells, observations.source, notes
        self.known, self.headers = frozenset(self.cells), observations.columns
        # The cells' other ids in the cells file, by which a neighbour list may know them.
        self.aliases: list[pl.Series] = []
        self._scratch, self._exports = scratch, observations.inputs
        self._opened: dict[Any, tuple[Any, list[tuple[Table, pl.DataFrame]]]] = {}

    def is_in_order_of_rows(self) -> bool:
        """Whether the export first has its cells in the order of their names. That reads it again."""
        reader = TableReader.of(replace(self.source, kpi={}))
        tables = reader.as_long(reader.open(self._exports, self._scratch))
        codes = pl.concat(
            batch["cell"].unique(maintain_order=True) for t in tables for batch in reader.rows(t)
        )
        names = pl.Series(reader.codes["cell"].texts()).gather(codes).unique(maintain_order=True)
        return tuple(name for name in names if name in self.known) == self.cells

    def open(self, files: tuple[Any, ...], ragged: bool = False) -> list[tuple[Table, pl.DataFrame]]:
        """The files' tables with their rows, read once. Tables that have the same headers become one."""
        # A frame has no hash, so it is known by its identity, which is its own while the frame is kept.
        key = ragged, *(each if isinstance(each, Path) else id(each) for each in files)
        if key not in self._opened:
            opener = Opener(
                self._scratch, self._header_score, self.notes, self.source.encoding, ragged=ragged
            )
            self._opened[key] = files, read_whole(opener.open(files))
        return self._opened[key][1]

    def likelihood(self, header: str) -> int:
        """How strongly a header suggests cell ids, from -1 to 2."""
        if bare(header) == bare(self.source.cell) or " + " in header:
            return 2
        return -1 if means(header, "list.not_an_id") else int(means(header, "list.id", "cell"))

    def id_parts(self, ids: dict[str, pl.Series], names: Sequence[str | None]) -> list[list[str]]:
        """Sets of columns, such as a site and a local number, that together make the cells' `names`."""
        given = self.source.cell.split(",")
        known = pl.Series(names, dtype=pl.String).drop_nulls()
        if len(given) < 2 and not known.str.contains(r"^\d+[-_:]\d+$").all():
            return []
        pattern = "^(.+)" + "[-_:](.+)" * max(1, len(given) - 1) + "$"
        first, *later = known.str.extract_groups(pattern).struct.unnest().drop_nulls()
        free = list(ids)
        found = []
        for head in ids:
            is_site = means(head, "possible_site") or bare(given[0]) in bare(head)
            if head not in free or not is_site or not ids[head].is_in(first.implode()).any():
                continue
            parts = [head]
            for values, name in zip(later, given[1:] or [""], strict=False):
                # The nearest to the right is the same side's, whether the sides are interleaved or not.
                after = free[free.index(head) :] + free[: free.index(head)]
                fits = [h for h in after if h not in parts and ids[h].is_in(values.implode()).any()]
                fits.sort(key=lambda h: side_of(h) != side_of(head))
                fits.sort(key=lambda h: self.likelihood(h) < 1 and bare(name or "?") not in bare(h))
                parts += fits[:1]
            if len(parts) > len(later):
                found.append(parts)
                free = [header for header in free if header not in parts]
        return found

    def matches(self, ids: dict[str, pl.Series], names: Sequence[str | None], needed: int) -> dict[str, Ints]:
        """For each column that holds some of the cells' `names`, each row's index among them, or -1.

        The likeliest columns come first. `needed` is how many id columns the caller expects.
        """
        exact = {name: node for node, name in enumerate(names) if name is not None}
        loose: dict[str, int] = {}
        for spelling, node in zip(map(normalise_id, exact), exact.values(), strict=True):
            loose[spelling] = -1 if spelling in loose else node
        headers = list(ids)
        # Counts and row numbers can equal numeric ids by chance, so they never stand in for named ids.
        if all(map(str.isdigit, exact)):
            for least in (0, 1):
                likely = [header for header in headers if self.likelihood(header) >= least]
                headers = likely if len(likely) >= needed else headers
        nodes, counts = {}, {}
        for header in headers:
            texts = ids[header].drop_nulls().unique().to_list()
            found = [exact[text] if text in exact else loose.get(normalise_id(text), -1) for text in texts]
            counts[header] = len(set(found) - {-1})
            if counts[header]:
                nodes[header] = ids[header].replace_strict(texts, found, default=-1).to_numpy()
        # A sector number matches a few ids, and a column of ids matches many.
        few = max(counts.values(), default=0) / 4
        order = sorted(nodes, key=lambda header: (counts[header] < few, -self.likelihood(header)))
        return {header: nodes[header] for header in order}

    def no_overlap(
        self, option_name: str, table: Table, fault: str, columns: Sequence[pl.Series]
    ) -> NoOverlap:
        """The error for a list that has other ids than the export. It shows the likeliest `columns`."""
        is_list = option_name == "neighbours"
        shown = sorted(columns, key=lambda column: -self.likelihood(column.name))[: 1 + is_list]
        held = [f'"{c.name}" holds {examples(c.drop_nulls().unique(maintain_order=True))}' for c in shown]
        advice = (
            f"give a {option('cells')} file that has both kinds, "
            f"or name the list's id columns with {option('pair')}"
            if is_list
            else f"or, if it has a row for each site, name the export's site column as {option('site')}"
        )
        return NoOverlap(
            f"{option(option_name)}: {table.name} has {fault}. The export's cells are "
            f"{examples(self.cells)}, but {' and '.join(held) or 'it has no ids'}. "
            f"Use the same ids in both, {advice}."
        )

    def _header_score(self, row: list[str]) -> int:
        """How many of a row's values, up to two, are usual headers. A row that holds a cell is no header."""
        names = [bare(value) for value in row if not re.search(r"\d\d|^\W*$", value)]
        if len(names) < 2 or any(value.strip() in self.known or "=" in value for value in row):
            return 0
        return min(2, sum(means(name, *COORDINATES) or self.likelihood(name) > 0 for name in names))


def side_of(header: str) -> str:
    """The word by which a header names one end of a relation, or nothing."""
    return found[0].lower() if (found := re.search(SIDE, header)) else ""


def id_columns(table: Table, frame: pl.DataFrame) -> dict[str, pl.Series]:
    """Every column that could hold ids, as text."""
    plain = [c.name for c in frame if not c.dtype.is_nested() and not means(c.name, *COORDINATES)]
    return frame.select(trimmed(as_text(name, table)) for name in plain).to_dict()


def joined_ids(ids: dict[str, pl.Series], parts: Sequence[str]) -> pl.Series:
    """The ids that several columns make together, as the option `cell` makes them."""
    joined = pl.concat_str([ids[part] for part in parts], separator="-")
    return pl.select(joined.alias(" + ".join(parts))).to_series()


def normalise_id(name: str) -> str:
    """An id without the differences that saving it in another program makes. Leading zeros stay."""
    name = unicodedata.normalize("NFKC", name).casefold().removeprefix("'")
    if not (name[:1].isdigit() or "=" in name or name.endswith((".0", ",0"))):
        return name  # As most are. No rule below would change it.
    if re.fullmatch(r"\d+([-_:]\d+)+", name):
        # A global id is the operator's codes, the site and the cell: 460:11:479626:1.
        parts = re.split("[-_:]", name)
        return "-".join(parts[-2:] if len(parts) > 3 else parts)
    # A distinguished name such as MeContext=A,EUtranCellFDD=A_L1 may be known by its cell's own name.
    own = re.search(r"(?:cell ?name|label|小区名称)=([^,]+)", name) or re.search(r"=([^,=]+)$", name)
    if own and re.search(r"[^\W\d]", own[1]) and len(own[1]) > 3:
        return own[1].strip()
    if re.fullmatch(r"\d{1,3}([, ]\d{3})+|\d{1,3}(\.\d{3}){2,}", name):
        return re.sub(r"\D", "", name)
    if re.fullmatch(r"\d\.\d+e\+\d\d", name) and Decimal(name).as_tuple().exponent == 0:
        return f"{Decimal(name):f}"
    return re.sub(r"(?<=\d)[.,]0$", "", name)
