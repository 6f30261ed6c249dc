"""Cell lists and neighbour lists. Their id columns are recognised by holding the observed cells' ids."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from cellfield.arrays import Ints
from cellfield.errors import InputError
from cellfield.network import Network
from cellfield.tables.coordinates import COORDINATE_NAMES
from cellfield.tables.files import SAMPLE_ROWS, Opener, Table
from cellfield.tables.headers import bare, counted, examples, find, fold
from cellfield.tables.observations import Observations
from cellfield.tables.rows import as_text, cell_ids, trimmed

_ID_WORDS = (
    r"cell|sector|source|target|from|^to$|neighbo|nbr|adj|src|dst|^id$|name|node|[en]ci$|cgi|小区|邻区"
)
_NOT_IDS = (
    r"site|enodeb|enb|gnb|count|num|att|succ|weight|dist|rank|prio|pci|arfcn|tac$|^(index|no|column\d+)$"
)
_NUMBERED_NEIGHBOUR = r"(n|nb|nbr|neighbou?r|adj|target)\w*?\d+"


class Lists:
    """Reads the small tables that describe some observed cells."""

    def __init__(self, observations: Observations, scratch: ExitStack, notes: list[str]) -> None:
        self._cells, self._source = observations.cells, observations.source
        self._scratch, self._notes = scratch, notes
        self._exact = {name: node for node, name in enumerate(self._cells)}
        # The cells' other ids in the cells file, by which a neighbour list may know them.
        self._aliases: list[pl.Series] = []

    def cell_rows(self, file: Any) -> tuple[Table, pl.DataFrame]:
        """The cells file, and its row for each observed cell, which is all null if it has none."""
        table, frame = self._open(file)
        ids = _id_columns(table, frame)
        parts = [find(part, table.headers) for part in self._source.cell.split(",")]
        if len(parts) > 1 and all(parts):
            ids[self._source.cell] = frame.select(cell_ids(list(filter(None, parts)), table)).to_series()
        matches = self._matches(ids, self._cells, 1)
        if not matches:
            raise self._no_overlap("--cells", table, "none of the observed cells", self._ranked(ids)[:1])
        header, nodes = max(matches.items(), key=lambda match: len(np.unique(match[1][match[1] >= 0])))
        listed = np.flatnonzero(nodes >= 0)
        self._check_agreement(table, frame[listed], nodes[listed])
        row_of = np.full(len(self._cells), frame.height)
        row_of[nodes[listed]] = listed
        if absent := [self._cells[node] for node in np.flatnonzero(row_of == frame.height)]:
            self._notes.append(
                f'Column "{header}" of {table.name} lacks {counted(len(absent), "cell")}: {examples(absent)}.'
            )
        rows = pl.concat([frame, frame.clear(1)])[row_of]
        self._aliases = [
            column
            for name, column in _id_columns(table, rows).items()
            if self._likelihood(name) > 0 and ids[name].drop_nulls().is_unique().all()
        ]
        return table, rows

    def neighbours(self, file: Any) -> Ints:
        """(E, 2) the listed pairs of observed cells."""
        table, frame = self._open(file)
        ids = self._one_to_a_row(_id_columns(table, frame))
        if len(ids) < 2:
            raise InputError(f"--neighbours: {table.name} needs two columns, for a cell and its neighbour.")
        if sum(header in self._exact for header in table.headers) > max(2, len(ids) / 2):
            raise InputError(f"--neighbours: {table.name} is a matrix. List one pair of cells in each row.")
        for names in (pl.Series(self._cells), *self._aliases):
            if len(matches := self._matches(ids, names.to_list(), 2)) >= 2:
                break
        else:
            raise self._no_overlap("--neighbours", table, "no pair of observed cells", self._ranked(ids)[:2])
        if names.name:
            self._notes.append(
                f'Neighbours were matched through the column "{names.name}" of the cells file.'
            )
        first, *targets = list(matches)[:2]
        numbered = [name for name in matches if re.fullmatch(_NUMBERED_NEIGHBOUR, bare(name))]
        if 1 < len(numbered) < len(matches):
            first, targets = next(name for name in matches if name not in numbered), numbered
        if len(matches) > 2:
            self._notes.append(f"Neighbours were read from the columns {examples([first, *targets])}.")
        listed = np.concatenate(
            [
                np.column_stack([matches[first], matches[name]])[ids[name].is_not_null().to_numpy()]
                for name in targets
            ]
        )
        edges = self._proper_pairs(listed)
        if not len(edges):
            columns = [ids[first], ids[targets[0]]]
            raise self._no_overlap("--neighbours", table, "no pair of two observed cells", columns)
        return edges

    def _one_to_a_row(self, ids: dict[str, pl.Series]) -> dict[str, pl.Series]:
        """Spread a column that lists several neighbours in each field, such as `B;C;D`, over rows."""
        is_cell = pl.element().is_in(list(self._cells))
        for name, column in ids.items():
            parts = column.str.extract_all(r"[^;|,\s\[\]'\"]+")
            is_list = (parts.list.eval(is_cell).list.sum() > 1) & ~column.is_in(list(self._cells))
            if is_list.any() and self._likelihood(name) > 0:
                return pl.DataFrame(ids).with_columns(parts).explode(name).to_dict()
        return ids

    def _proper_pairs(self, listed: Ints) -> Ints:
        known = listed[(listed >= 0).all(axis=1)]
        proper = known[known[:, 0] != known[:, 1]]
        edges = Network.from_edges(proper, len(self._cells)).edges
        n_directed = len(np.unique(proper[:, 0] * len(self._cells) + proper[:, 1]))
        dropped = {
            "with a cell that has no counters": len(listed) - len(known),
            "from a cell to itself": len(known) - len(proper),
            "repeated": len(proper) - n_directed,
        }
        if reasons := [f"{count:,} {reason}" for reason, count in dropped.items() if count]:
            total = counted(len(listed), "neighbour relation")
            self._notes.append(f"Of {total}, these were dropped: {', '.join(reasons)}.")
        if 0 < (one_way := 2 * len(edges) - n_directed) < len(edges):
            self._notes.append(f"Made {counted(one_way, 'one-way neighbour relation')} go both ways.")
        return edges

    def _check_agreement(self, table: Table, rows: pl.DataFrame, nodes: Ints) -> None:
        site = find(self._source.site or "", table.headers)
        used = [rows[name] for name in table.headers if bare(name) in COORDINATE_NAMES or name == site]
        facts = pl.DataFrame([pl.Series(" node", nodes), *used]).unique(maintain_order=True)
        clashes = facts.filter(pl.first().is_duplicated()).sort(pl.first(), maintain_order=True)
        if clashes.height:
            raise InputError(
                f'--cells: {table.name} has two different rows for cell "{self._cells[clashes[0, 0]]}": '
                f"{clashes.row(0)[1:]} and {clashes.row(1)[1:]}."
            )

    def _header_score(self, row: list[str]) -> int:
        """How many of a row's values, up to two, are usual headers. A row that holds a cell is no header."""
        names = [bare(value) for value in row if not re.search(r"\d\d|^\W*$", value)]
        if len(names) < 2 or any(value.strip() in self._exact for value in row):
            return 0
        return min(2, sum(name in COORDINATE_NAMES or self._likelihood(name) > 0 for name in names))

    def _open(self, file: Any) -> tuple[Table, pl.DataFrame]:
        table, *others = Opener(self._scratch, self._header_score, self._notes, self._source.encoding).open(
            file
        )
        frames = [table.sample.clear()]
        for part in (table, *others):
            if list(map(fold, part.headers)) == list(map(fold, table.headers)):
                frames += part.batches([pl.nth(n).alias(name) for n, name in enumerate(table.headers)])
            else:
                self._notes.append(f"Left out {part.name}, whose columns differ from those of {table.name}.")
        frame = pl.concat(frames, how="vertical_relaxed")
        if frame.width <= 3 and set(table.headers) & set(self._exact) and self._is_bare_list(table):
            frame = frame.select(as_text(name, table) for name in table.headers)
            frame = pl.concat([pl.DataFrame({name: [name] for name in table.headers}), frame])
        if frame.is_empty():
            raise InputError(f"There are no rows below the header of {table.name}.")
        return replace(table, sample=frame.head(SAMPLE_ROWS)), frame

    def _is_bare_list(self, table: Table) -> bool:
        """Whether what looked like the header is the first pair. pandas numbers unnamed columns 0 and 1."""
        return table.separator is not None or table.headers[:2] != ["0", "1"]

    def _likelihood(self, header: str) -> int:
        """How strongly a header suggests cell ids, from -1 to 2."""
        if bare(header) == bare(self._source.cell):
            return 2
        return -1 if re.search(_NOT_IDS, bare(header)) else int(bool(re.search(_ID_WORDS, bare(header))))

    def _ranked(self, ids: dict[str, pl.Series]) -> list[pl.Series]:
        return sorted(ids.values(), key=lambda column: -self._likelihood(column.name))

    def _matches(
        self, ids: dict[str, pl.Series], names: Sequence[str | None], needed: int
    ) -> dict[str, Ints]:
        """For each column that holds some of the nodes' `names`, its nodes or -1; the likeliest first."""
        exact = {name: node for node, name in enumerate(names) if name is not None}
        loose: dict[str, int] = {}
        for spelling, node in zip(map(_loosely, exact), exact.values(), strict=True):
            loose[spelling] = -1 if spelling in loose else node
        headers = list(ids)
        # Counts and row numbers can equal numeric ids by chance, so they never stand in for named ids.
        if all(map(str.isdigit, exact)):
            for least in (0, 1):
                likely = [header for header in headers if self._likelihood(header) >= least]
                headers = likely if len(likely) >= needed else headers
        nodes, counts = {}, {}
        for header in headers:
            texts = ids[header].drop_nulls().unique().to_list()
            found = [exact[text] if text in exact else loose.get(_loosely(text), -1) for text in texts]
            counts[header] = len(set(found) - {-1})
            if counts[header]:
                nodes[header] = ids[header].replace_strict(texts, found, default=-1).to_numpy()
        # A sector number matches a few ids, and a column of ids matches many.
        few = max(counts.values(), default=0) / 4
        order = sorted(nodes, key=lambda header: (counts[header] < few, -self._likelihood(header)))
        return {header: nodes[header] for header in order}

    def _no_overlap(self, option: str, table: Table, fault: str, columns: list[pl.Series]) -> InputError:
        held = [f'"{c.name}" holds {examples(c.drop_nulls().unique(maintain_order=True))}' for c in columns]
        bridge = ", or give a --cells file that has both kinds" if option == "--neighbours" else ""
        return InputError(
            f"{option}: {table.name} has {fault}. The export's cells are {examples(self._cells)}, "
            f"but {' and '.join(held) or 'it has no ids'}. Use the same ids in both{bridge}."
        )


def _id_columns(table: Table, frame: pl.DataFrame) -> dict[str, pl.Series]:
    """Every column that could hold ids, as text."""
    plain = [c.name for c in frame if not c.dtype.is_nested() and bare(c.name) not in COORDINATE_NAMES]
    return frame.select(trimmed(as_text(name, table)) for name in plain).to_dict()


def _loosely(name: str) -> str:
    """An id without the differences that saving it in another program makes. Leading zeros stay."""
    name = unicodedata.normalize("NFKC", name).casefold()
    if re.fullmatch(r"\d{1,3}([, ]\d{3})+|\d{1,3}(\.\d{3}){2,}", name):
        return re.sub(r"\D", "", name)
    if re.fullmatch(r"\d\.\d+e\+\d\d", name) and Decimal(name).as_tuple().exponent == 0:
        return f"{Decimal(name):f}"
    return re.sub(r"(?<=\d)[.,]0$", "", name)
