"""The network of the observed cells, from sites, a cells file and a neighbour list."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import polars as pl

from cellfield.arrays import Floats, Ints
from cellfield.errors import InputError, nearest_choice
from cellfield.network import Network, pairs
from cellfield.network.graph import DEFAULT_NEAREST
from cellfield.tables.coordinates import COORDINATE_NAMES, read_positions
from cellfield.tables.files import Opener, Table
from cellfield.tables.grid import is_missing
from cellfield.tables.headers import bare, counted, examples, find, fold
from cellfield.tables.observations import Observations
from cellfield.tables.rows import as_text, cell_ids, trimmed

_ID_WORDS = r"cell|sector|source|target|from|^to$|neighbo|nbr|adj|src|dst|^id$|name|node|小区|邻区"
_NOT_IDS = (
    r"site|enodeb|enb|gnb|count|num|att|succ|weight|dist|rank|prio|pci|arfcn|tac$|^(index|no|column\d+)$"
)


def read_network(
    observations: Observations,
    *,
    cells_file: Any = None,
    neighbours_file: Any = None,
    radius_m: float | None = None,
    nearest: int | None = None,
) -> tuple[Network, tuple[str, ...]]:
    """The network of `observations.cells`, in that order, and sentences on what was dropped or assumed.

    Cells of one site are always joined. Other edges come from the neighbour list or, without one, from
    the coordinates in the cells file. With no topology at all, the network has no edges.

    Args:
        cells_file: a path or frame with a row for each cell, and its coordinates or its site.
        neighbours_file: a path or frame with a pair of cells in each row.
        radius_m, nearest: as for `Network.from_coordinates`.
    """
    cells, source = observations.cells, observations.source
    by_distance = radius_m is not None or nearest is not None
    if by_distance and (cells_file is None or neighbours_file is not None):
        raise InputError("--radius and --nearest need the coordinates in --cells, and no --neighbours.")
    notes: list[str] = []
    sites, positions = observations.sites, None
    site_choices = list(observations.columns)
    edges = [np.empty((0, 2), dtype=np.int64)]
    with ExitStack() as scratch:
        files = _Files(observations, scratch, notes)
        if cells_file is not None:
            table, rows = files.cell_rows(cells_file)
            positions = read_positions(table, rows, source.decimal, notes)
            site_choices += table.headers
            if sites is None and source.site and (site := find(source.site, table.headers)):
                named = rows.select(trimmed(as_text(site, table))).to_series()
                sites = tuple(None if name is None or is_missing(name) else name for name in named)
            if positions is None and (
                by_distance or (sites is None and not source.site and neighbours_file is None)
            ):
                raise InputError(
                    f"--cells: {table.name} has no coordinates among {examples(table.headers, 12)}. Name them "
                    "longitude and latitude, or x and y in metres, or give its site column as --site."
                )
        if source.site and sites is None:
            hint = nearest_choice(source.site, site_choices)
            raise InputError(f'--site: there is no column "{source.site}". {hint}')
        if neighbours_file is not None:
            edges.append(files.neighbours(neighbours_file))
        elif positions is not None:
            edges.append(_by_distance(positions, radius_m, nearest, notes))
    if sites is not None:
        try:
            edges.append(Network.from_sites(sites).edges)
        except InputError as error:
            raise InputError(f'--site "{source.site}": {error}') from None
    joined = pairs.in_order(np.concatenate(edges))
    network = Network.from_edges(joined, len(cells), names=cells, positions_m=positions, sites=sites)
    if len(edges) > 1 and (alone := [cells[node] for node in np.flatnonzero(network.degrees == 0)]):
        notes.append(f"No neighbour was found for {counted(len(alone), 'cell')}: {examples(alone)}.")
    return network, tuple(dict.fromkeys(notes))


def _by_distance(positions: Floats, radius_m: float | None, nearest: int | None, notes: list[str]) -> Ints:
    if radius_m is None and nearest is None:
        notes.append(
            f"Each cell was joined to those at its own position and to the {DEFAULT_NEAREST} nearest elsewhere. "
            "--nearest and --radius change this."
        )
    return Network.from_coordinates(positions, radius_m=radius_m, nearest=nearest).edges


class _Files:
    """Reads small tables whose id columns are recognised by holding the observed cells' ids."""

    def __init__(self, observations: Observations, scratch: ExitStack, notes: list[str]) -> None:
        self._cells, self._source, self._scratch, self._notes = (
            observations.cells,
            observations.source,
            scratch,
            notes,
        )
        self._exact = {name: node for node, name in enumerate(self._cells)}
        self._loose: dict[str, int] = {}
        for name, node in self._exact.items():
            self._loose[_loosely(name)] = -1 if _loosely(name) in self._loose else node

    def cell_rows(self, file: Any) -> tuple[Table, pl.DataFrame]:
        """The cells file, and its row for each observed cell, which is all null if it has none."""
        table, frame = self._open(file)
        parts = [find(part, table.headers) for part in self._source.cell.split(",")]
        ids = self._ids(table, frame)
        if len(parts) > 1 and all(parts):
            ids[self._source.cell] = frame.select(cell_ids(list(filter(None, parts)), table)).to_series()
        header, nodes = next(iter(self._matches(ids, table, "--cells", 1).items()))
        listed = np.flatnonzero(nodes >= 0)
        found, first = np.unique(nodes[listed], return_index=True)
        row_of = np.full(len(self._cells), frame.height)
        row_of[found] = listed[first]
        used = [
            h
            for h in table.headers
            if bare(h) in COORDINATE_NAMES or fold(h) == fold(self._source.site or "")
        ]
        facts = (
            frame[listed]
            .select(pl.Series(" node", nodes[listed]), *map(pl.col, used))
            .unique(maintain_order=True)
        )
        if (clashes := facts.filter(pl.first().is_duplicated()).sort(" node")).height:
            raise InputError(
                f'--cells: {table.name} has two different rows for cell "{self._cells[clashes[0, 0]]}": '
                f"{clashes.row(0)[1:]} and {clashes.row(1)[1:]}."
            )
        if absent := [self._cells[node] for node in np.flatnonzero(row_of == frame.height)]:
            self._notes.append(
                f'Column "{header}" of {table.name} lacks {counted(len(absent), "cell")}: {examples(absent)}.'
            )
        return table, pl.concat([frame, frame.clear(1)])[row_of]

    def neighbours(self, file: Any) -> Ints:
        """(E, 2) the listed pairs of observed cells."""
        table, frame = self._open(file)
        ids = self._ids(table, frame)
        if len(ids) < 2:
            raise InputError(f"--neighbours: {table.name} needs two columns, for a cell and its neighbour.")
        if (self._nodes(pl.Series(table.headers)) >= 0).sum() > max(2, len(ids) / 2):
            raise InputError(f"--neighbours: {table.name} is a matrix. List one pair of cells in each row.")
        matches = self._matches(ids, table, "--neighbours", 2)
        first, second, *others = matches
        # Neighbour 1, Neighbour 2 and so on, beside each cell.
        numbered = [
            name for name in matches if re.fullmatch(r"(n|nb|nbr|neighbou?r|adj|target)\w*?\d+", bare(name))
        ]
        if len(numbered) > 1 and len(numbered) < len(matches):
            first, targets = next(name for name in matches if name not in numbered), numbered
        else:
            targets = [second]
        if others:
            self._notes.append(f"Neighbours were read from the columns {examples([first, *targets])}.")
        given = np.concatenate(
            [(ids[first].is_not_null() & ids[name].is_not_null()).to_numpy() for name in targets]
        )
        listed = np.concatenate([np.column_stack([matches[first], matches[name]]) for name in targets])[given]
        known = listed[(listed >= 0).all(axis=1)]
        proper = known[known[:, 0] != known[:, 1]]
        if not len(proper):
            raise self._no_overlap(
                "--neighbours", table, "no pair of two observed cells", [ids[first], ids[second]]
            )
        edges = Network.from_edges(proper, len(self._cells)).edges
        n_directed = len(np.unique(proper[:, 0] * len(self._cells) + proper[:, 1]))
        dropped = {
            "with a cell that has no counters": len(listed) - len(known),
            "from a cell to itself": len(known) - len(proper),
            "repeated": len(proper) - n_directed,
        }
        if reasons := [f"{count:,} {reason}" for reason, count in dropped.items() if count]:
            self._notes.append(
                f"Of {counted(len(listed), 'neighbour relation')}, these were dropped: {', '.join(reasons)}."
            )
        if 0 < (one_way := 2 * len(edges) - n_directed) < len(edges):
            self._notes.append(
                f"{counted(one_way, 'neighbour relation')} listed one way only now go both ways."
            )
        return edges

    def _open(self, file: Any) -> tuple[Table, pl.DataFrame]:
        def score(row: list[str]) -> int:
            names = [
                bare(value)
                for value in row
                if not re.search(r"\d\d|^\W*$", value) and value.strip() not in self._exact
            ]
            own = {bare(self._source.cell), bare(self._source.site or "")}
            hits = sum(
                name in own or name in COORDINATE_NAMES or bool(re.search(_ID_WORDS, name)) for name in names
            )
            has_cell = any(value.strip() in self._exact for value in row)
            return min(hits, 2) if len(names) > 1 and not has_cell else 0

        tables = Opener(self._scratch, score, self._notes, self._source.encoding).open(file)
        table = tables[0]
        alike = [
            other for other in tables if list(map(fold, other.headers)) == list(map(fold, table.headers))
        ]
        self._notes += [
            f"Left out {t.name}, whose columns differ from the first."
            for t in tables
            if not any(t is a for a in alike)
        ]
        frames = [
            other.sample.clear().rename(dict(zip(other.headers, table.headers, strict=True)))
            for other in alike
        ]
        for other in alike:
            frames += other.batches([pl.nth(n).alias(name) for n, name in enumerate(table.headers)])
        frame = pl.concat(frames, how="vertical_relaxed")
        if (
            frame.width == 2
            and not score(table.headers)
            and (self._nodes(pl.Series(table.headers)) >= 0).any()
        ):
            # A bare list of pairs: what looked like the header is the first pair.
            frame = frame.select(as_text(name, table) for name in table.headers)
            frame = pl.concat([pl.DataFrame({name: [name] for name in table.headers}), frame])
        if frame.is_empty():
            raise InputError(f"There are no rows below the header of {table.name}.")
        return Table(
            table.name, table.headers, frame.lazy(), frame.head(1000)
        ) if table.separator is None else Table(
            table.name, table.headers, table.frame, frame.head(1000), table.separator
        ), frame

    def _ids(self, table: Table, frame: pl.DataFrame) -> dict[str, pl.Series]:
        plain = [
            name
            for name in table.headers
            if not frame[name].dtype.is_nested() and bare(name) not in COORDINATE_NAMES
        ]
        return frame.select(trimmed(as_text(name, table)) for name in plain).to_dict()

    def _nodes(self, ids: pl.Series) -> Ints:
        """The node of each id, or -1."""
        names = ids.drop_nulls().unique().to_list()
        nodes = [
            self._exact[name] if name in self._exact else self._loose.get(_loosely(name), -1)
            for name in names
        ]
        return ids.replace_strict(names, nodes, default=-1, return_dtype=pl.Int64).to_numpy()

    def _matches(self, ids: dict[str, pl.Series], table: Table, option: str, needed: int) -> dict[str, Ints]:
        """The nodes in each column that holds observed cells, the likeliest column first."""
        nodes = {name: self._nodes(column) for name, column in ids.items()}
        counts = {name: len(np.unique(found[found >= 0])) for name, found in nodes.items()}

        def likelihood(name: str) -> int:
            if fold(name) == fold(self._source.cell):
                return 2
            return -1 if re.search(_NOT_IDS, bare(name)) else int(bool(re.search(_ID_WORDS, bare(name))))

        ranked = sorted(ids, key=lambda name: (-likelihood(name), -counts[name]))
        # Counts and row numbers can equal short ids by chance, so they never stand in for a named id column.
        if sum(likelihood(name) > 0 for name in ranked) >= needed and all(map(str.isdigit, self._cells)):
            ranked = [name for name in ranked if likelihood(name) > 0]
        matched = [name for name in ranked if counts[name]]
        if len(matched) < needed:
            unmatched = [ids[name] for name in ranked if not counts[name]]
            raise self._no_overlap(
                option,
                table,
                "none of the observed cells" if not matched else "observed cells in only one column",
                unmatched[:2],
            )
        return {name: nodes[name] for name in matched}

    def _no_overlap(self, option: str, table: Table, fault: str, columns: Sequence[pl.Series]) -> InputError:
        held = [f'"{c.name}" holds {examples(c.drop_nulls().unique(maintain_order=True))}' for c in columns]
        return InputError(
            f"{option}: {table.name} has {fault}. The export's cells are {examples(self._cells)}, "
            f"but {' and '.join(held)}. Use the same ids in both."
        )


def _loosely(name: str) -> str:
    """An id without the differences that saving it in another program makes."""
    if re.fullmatch(r"\d{1,3}([, \xa0\u202f]\d{3})+|\d{1,3}(\.\d{3}){2,}", name):
        return re.sub(r"\D", "", name)
    return re.sub(r"(?<=\d)[.,]0$", "", name.casefold())
