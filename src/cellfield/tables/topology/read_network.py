"""The network of the observed cells, from sites, a cells file and a neighbour list."""

from contextlib import ExitStack
from dataclasses import field, replace
from typing import Any

import numpy as np
import polars as pl

from cellfield.core.arrays import Floats, Ints
from cellfield.core.errors import InputError, nearest_choice, option, spelt
from cellfield.core.options import takes
from cellfield.core.wording import counted, examples
from cellfield.network import edges as pairs
from cellfield.network.graph import DEFAULT_NEAREST, Network
from cellfield.tables.formats.opener import as_tuple
from cellfield.tables.headers import find
from cellfield.tables.observations import Observations
from cellfield.tables.parsing.ids import is_placeholder, text_column, without_false_site
from cellfield.tables.table import Table
from cellfield.tables.topology.cell_lists import cell_rows
from cellfield.tables.topology.coordinates import read_azimuths, read_positions, read_sectors
from cellfield.tables.topology.id_columns import Matcher
from cellfield.tables.topology.neighbour_lists import read_neighbours
from cellfield.tables.topology.topology_options import TopologyOptions

_CELLS, _NEIGHBOURS, _SITE = map(option, ("cells", "neighbours", "site"))
_RADIUS, _NEAREST = map(option, ("radius_m", "nearest"))


class _NetworkArguments(TopologyOptions):
    observations: "Observations" = field(kw_only=False)
    cells_file: "Any" = None
    neighbours_file: "Any" = None


@takes(_NetworkArguments)
def read_network(given: _NetworkArguments) -> tuple[Network, tuple[str, ...]]:
    """The network of `observations.cells`, in that order, and sentences on what was dropped or assumed.

    Cells of one site are always joined. Other edges come from the neighbour list or, without one, from
    the coordinates in the cells file. With no topology at all, the network has no edges.

    Args:
        cells_file: or `cells`. Paths or frames with a row for each cell or site.
        neighbours_file: or `neighbours`. Paths or frames with a pair of cells in each row, or with a matrix.
        learn: make no edges from the coordinates, which are then only for `cellfield.learn_network`.
    """
    if not isinstance(observations := given.observations, Observations):
        raise InputError(f"Expected the result of read_observations, not {type(observations).__name__}.")
    cells = as_tuple(given.cells_file) + as_tuple(given.cells)
    neighbours = as_tuple(given.neighbours_file) + as_tuple(given.neighbours)
    with ExitStack() as scratch:
        lists = replace(given, cells=cells, neighbours=neighbours)
        return network_from_lists(observations, lists, Matcher(observations, scratch, []))


def network_from_lists(
    observations: Observations, given: TopologyOptions, matcher: Matcher
) -> tuple[Network, tuple[str, ...]]:
    """`read_network`, with a matcher that keeps the lists open for other uses."""
    radius_m, nearest = given.radius_m, given.nearest
    cells_files, neighbours_files = as_tuple(given.cells), as_tuple(given.neighbours)
    by_distance = radius_m is not None or nearest is not None
    if not neighbours_files and (given.pair or given.weight or given.strongest):
        raise InputError(
            f"{option('pair')}, {option('weight')} and {option('strongest')} need the list in {_NEIGHBOURS}."
        )
    if given.learn and (by_distance or neighbours_files):
        raise InputError(
            f"{option('learn')} finds the neighbours itself, so it takes no {_NEIGHBOURS}, {_RADIUS} or "
            f"{_NEAREST}."
        )
    if by_distance and (neighbours_files or not cells_files):
        raise InputError(f"{_RADIUS} and {_NEAREST} need the coordinates in {_CELLS}, and no {_NEIGHBOURS}.")
    cells, source, notes = observations.cells, observations.source, matcher.notes
    sites, headers = observations.sites, list(observations.columns)
    positions = origin_deg = azimuths = None
    edges: list[Ints] = [np.empty((0, 2), dtype=np.int64)]
    if cells_files:
        table, rows = cell_rows(cells_files, matcher, sites)
        positions, origin_deg = read_positions(table, rows, source.decimal, notes, _CELLS)
        try:
            azimuths = None if positions is None else read_azimuths(table, rows, source.decimal)
        except InputError as error:
            # Unreadable azimuths are an error only where they choose neighbours, in `read_sectors`.
            notes.append(f"The map shows no azimuths. {spelt(error.template)}")
        sites = sites or _sites_in_list(table, rows, source.site)
        headers += table.headers
        if positions is None and (by_distance or (not source.site and not neighbours_files)):
            raise InputError(
                f"{_CELLS}: {table.name} has no coordinates among {examples(table.headers, 12)}. Name "
                f"them longitude and latitude, or x and y in metres, or give its site column as {_SITE}."
            )
    if source.site and sites is None:
        hint = nearest_choice(source.site, headers)
        raise InputError(f'{_SITE}: there is no column "{source.site}". {hint}')
    if neighbours_files:
        listed = read_neighbours(neighbours_files, matcher, given.pair, given.weight, given.strongest)
        edges.append(listed)
    elif positions is not None and not given.learn:
        uses_sectors = nearest or not radius_m
        sectors = read_sectors(table, rows, source.decimal, notes) if uses_sectors else (None, None)
        edges.append(_edges_by_distance(positions, sectors, radius_m, nearest, notes))
    if sites is not None:
        sites = without_false_site(sites, notes)
        try:
            edges.append(Network.from_sites(sites).edges)
        except InputError as error:
            raise InputError(f"{option('site', source.site)}: {error.template}") from None
    joined = pairs.in_order(np.concatenate(edges))
    network = Network.from_edges(joined, len(cells), names=cells, positions_m=positions, sites=sites)
    alone = [cells[node] for node in np.flatnonzero(network.degrees == 0)]
    if alone and len(edges) > 1 and not given.learn:
        notes.append(f"No neighbour was found for {counted(len(alone), 'cell')}: {examples(alone)}.")
    return replace(network, origin_deg=origin_deg, azimuths_deg=azimuths), tuple(dict.fromkeys(notes))


def _sites_in_list(table: Table, rows: pl.DataFrame, site: str | None) -> tuple[str | None, ...] | None:
    header = site and find(site, table.headers)
    if not header:
        return None
    names = text_column(header, table, rows).fill_null("")
    return tuple(None if is_placeholder(name) else name for name in names)


def _edges_by_distance(
    positions: Floats, sectors: tuple[Any, Any], radius_m: float | None, nearest: int | None, notes: list[str]
) -> Ints:
    if radius_m is None and nearest is None:
        notes.append(
            f"Each cell was joined to those at its own position and to the {DEFAULT_NEAREST} nearest "
            "elsewhere. --nearest and --radius change this."
        )
    extent_m = np.hypot(*(np.nanmax(positions, axis=0) - np.nanmin(positions, axis=0)))
    joins_all = nearest is None and radius_m and 0 < 2 * extent_m < min(radius_m, 1000)
    if joins_all and len(positions) > 2 * DEFAULT_NEAREST:
        raise InputError(
            f"{_RADIUS} would join every pair: the cells lie within {extent_m:.3g} m of each other. If the "
            "coordinates are not metres, name them longitude and latitude, or x_km and y_km."
        )
    azimuths, carriers = sectors
    return Network.from_coordinates(
        positions, radius_m=radius_m, nearest=nearest, azimuths_deg=azimuths, carriers=carriers
    ).edges
