"""The network of the observed cells, from sites, a cells file and a neighbour list."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import polars as pl

from cellfield.arrays import Floats, Ints
from cellfield.errors import InputError, nearest_choice
from cellfield.network import Network, pairs
from cellfield.network.graph import DEFAULT_NEAREST
from cellfield.tables.coordinates import read_positions
from cellfield.tables.files import Table
from cellfield.tables.headers import counted, examples, find
from cellfield.tables.lists import Lists
from cellfield.tables.observations import Observations
from cellfield.tables.rows import as_text, is_placeholder, trimmed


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
    sites, positions, headers = observations.sites, None, list(observations.columns)
    edges: list[Ints] = [np.empty((0, 2), dtype=np.int64)]
    with ExitStack() as scratch:
        lists = Lists(observations, scratch, notes)
        if cells_file is not None:
            table, rows = lists.cell_rows(cells_file)
            positions = read_positions(table, rows, source.decimal, notes)
            sites = sites or _listed_sites(table, rows, source.site)
            headers += table.headers
            if positions is None and (by_distance or (not source.site and neighbours_file is None)):
                raise InputError(
                    f"--cells: {table.name} has no coordinates among {examples(table.headers, 12)}. Name "
                    "them longitude and latitude, or x and y in metres, or give its site column as --site."
                )
        if source.site and sites is None:
            hint = nearest_choice(source.site, headers)
            raise InputError(f'--site: there is no column "{source.site}". {hint}')
        if neighbours_file is not None:
            edges.append(lists.neighbours(neighbours_file))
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


def _listed_sites(table: Table, rows: pl.DataFrame, site: str | None) -> tuple[str | None, ...] | None:
    header = site and find(site, table.headers)
    if not header:
        return None
    names = rows.select(trimmed(as_text(header, table)).fill_null("")).to_series()
    return tuple(None if is_placeholder(name) else name for name in names)


def _by_distance(positions: Floats, radius_m: float | None, nearest: int | None, notes: list[str]) -> Ints:
    if radius_m is None and nearest is None:
        notes.append(
            f"Each cell was joined to those at its own position and to the {DEFAULT_NEAREST} nearest "
            "elsewhere. --nearest and --radius change this."
        )
    return Network.from_coordinates(positions, radius_m=radius_m, nearest=nearest).edges
