"""Gathering from an analysis what a fit of the simulator needs."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from cellfield.capacity.base_case import BaseCase
from cellfield.capacity.busy_hour import differing_hours, hourly_means, recent_rows
from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.errors import InputError, spelt
from cellfield.network.graph import Network
from cellfield.radio.files.site_table import INDOOR, id_header, read_equipment
from cellfield.radio.fit.azimuths import with_azimuths
from cellfield.radio.fit.measured import CELL_COLUMNS, MeasuredNetwork, ratio_of_sums
from cellfield.tables.formats.opener import as_tuple
from cellfield.tables.headers import find
from cellfield.tables.observations import Observations
from cellfield.tables.parsing.ids import text_column
from cellfield.tables.source import Source
from cellfield.tables.table import Table
from cellfield.tables.topology.cell_lists import rows_by_cell
from cellfield.tables.topology.coordinates import projected, read_positions, unprojected
from cellfield.tables.topology.id_columns import Matcher
from cellfield.tables.topology.neighbour_lists import read_handovers
from cellfield.tables.topology.topology_options import TopologyOptions

# So many snapshots are kept, within a limit on snapshots × cells. A third are from the last quarter.
_MOST_SNAPSHOTS, _FEWEST_SNAPSHOTS, _MOST_VALUES = 96, 12, 1_000_000
_VOLUME = re.compile(r"(?<![a-z])([kmgt]?)i?(bits?|bytes?|b)(ps|/s)?(?![a-z])|([千兆吉]?)(比特|字节)")
_PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "千": 1e3, "兆": 1e6, "吉": 1e9}
# Outside these, a value of a cells file is a placeholder or a slip, and counts as blank.
_POSSIBLE = {
    "azimuth_deg": (-360, 360),
    "height_m": (2, 1000),
    "tilt_deg": (-90, 90),
    "gain_dbi": (-50, 50),
    "power_dbm": (-60, 70),
    "frequency_mhz": (100, 100_000),
    "bandwidth_mhz": (0.1, 2000),
    "radius_m": (1, 100_000),
    "cqi": (1, 15),
    "distance_m": (1, 100_000),
}


def measure_network(
    read: Observations, network: Network, lists: TopologyOptions, matcher: Matcher
) -> MeasuredNetwork | None:
    """None without a load. An odd cells file gets only a note, since the analysis needs none of this.

    The `matcher` is the one that read the network, and so knows the cells' other ids.
    """
    if read.load_slabs is None:
        return None
    notes: list[str] = []
    cells = _known_cells(network, read.sites)
    handovers: Floats = np.empty((0, 3))
    if files := as_tuple(lists.cells):
        cells = _with_equipment(cells, files, matcher, read, network, notes)
    if files := as_tuple(lists.neighbours):
        handovers = read_handovers(files, matcher, lists.pair, lists.weight)
    rows, is_held_out = _sampled_rows(read, can_fit=network.positions_m is not None)
    loads = read.load_slabs.take(rows)
    kpis = {
        role: read.kpi_slabs[role].take(rows) if role in read.kpi_slabs else np.full_like(loads, np.nan)
        for role in ("prb", "cqi", "distance")
    }
    for role, name in (("cqi", "cqi"), ("distance", "distance_m")):
        means = _weighted_means(kpis[role][~is_held_out], loads[~is_held_out])
        cells = cells.with_columns(pl.Series(name, means).extend_constant(None, len(cells) - len(means)))
    usual = hourly_means(read.load_slabs, read.times)
    if not len(usual):
        usual = _weighted_means(loads, np.ones_like(loads))[None].astype(np.float32)
    period_s = read.period / np.timedelta64(1, "s") if isinstance(read.period, np.timedelta64) else np.nan
    measured = MeasuredNetwork(
        cells=cells.with_columns(
            pl.when(pl.col(n).is_between(*ends)).then(n) for n, ends in _POSSIBLE.items()
        ),
        origin_deg=np.empty(0) if network.origin_deg is None else network.origin_deg,
        usual_loads=usual,
        loads=loads,
        prb=kpis["prb"],
        is_held_out=is_held_out,
        handovers=handovers,
        mbps_per_load=_mbps_per_load(str(read.source.load), read.columns, float(period_s)),
        period_s=float(period_s),
        noise_sds=_noise_sds(loads, usual[differing_hours(read.times)[rows] % len(usual)]),
        notes=tuple(notes),
    )
    return with_azimuths(measured, network.edges)


def measured_by_reference(
    network: Network, sites: tuple[str | None, ...] | None, basis: BaseCase
) -> MeasuredNetwork:
    """What little is known of a model that was given without an export, or saved by an earlier release."""
    loads = basis.reference.loads
    measured = MeasuredNetwork(
        cells=_known_cells(network, sites),
        origin_deg=np.empty(0) if network.origin_deg is None else network.origin_deg,
        usual_loads=basis.hourly_loads if len(basis.hourly_loads) else loads.mean(axis=0)[None],
        loads=loads,
        prb=np.full_like(loads, np.nan),
        is_held_out=np.zeros(len(loads), bool),
        handovers=np.empty((0, 3)),
        mbps_per_load=np.nan,
        period_s=np.nan,
        noise_sds=_noise_sds(loads, np.broadcast_to(loads.mean(axis=0), loads.shape)),
        notes=(
            "This model holds no heights, tilts, carriers, PRB use or handover counts for the simulator. A "
            "new analysis keeps those that its files have.",
        ),
    )
    return with_azimuths(measured, network.edges)


def full_prb(source: Source) -> float:
    """What the export shows for a cell that uses all its PRBs."""
    return 100 if re.search(r"/ *100$", source.kpi.get("prb", "")) else 1


def _known_cells(network: Network, sites: tuple[str | None, ...] | None) -> pl.DataFrame:
    """The `CELL_COLUMNS`, with all that the network itself tells."""
    columns: dict[str, Any] = {"name": network.names, "site": sites, "azimuth_deg": network.azimuths_deg}
    if network.positions_m is not None:
        columns["x_m"], columns["y_m"] = network.positions_m.T
    return _complete(
        pl.DataFrame({n: each for n, each in columns.items() if each is not None}, nan_to_null=True)
    )


def _complete(cells: pl.DataFrame) -> pl.DataFrame:
    """With just the `CELL_COLUMNS`."""
    columns = (
        (pl.col(n) if n in cells else pl.lit(None)).cast(kind).alias(n) for n, kind in CELL_COLUMNS.items()
    )
    return cells.with_columns(columns).select(list(CELL_COLUMNS)).fill_nan(None)


def _with_equipment(
    cells: pl.DataFrame, files: Any, matcher: Matcher, read: Observations, network: Network, notes: list[str]
) -> pl.DataFrame:
    """The cells with what the cells files add, followed by the other cells that these list."""
    others = []
    for table, frame in matcher.open(files):
        listed, is_other = _listed(table, frame, network, notes), np.ones(len(frame), bool)
        if found := rows_by_cell(table, frame, matcher, read.sites):
            row_of = np.full(len(cells), len(frame))
            row_of[found[1]], is_other[found[0]] = found[0], False
            own = pl.concat([listed, listed.clear(1)])[row_of]
            cells = cells.with_columns(pl.col(name).fill_null(own[name]) for name in own.columns)
        others.append(listed.filter(is_other).drop_nulls(["alias", "x_m"]))
    unseen = (
        pl.concat(others)
        .with_columns(name="alias", site="site_alias")
        .unique("name", maintain_order=True, keep="first")
    )
    taken = pl.concat([cells["name"], cells["alias"]]).drop_nulls().implode()
    # A site has one name, which is the export's where it has any.
    renamed = dict(cells.select("site_alias", "site").drop_nulls().rows())
    unseen = unseen.filter(~pl.col("name").is_in(taken)).with_columns(pl.col("site").replace(renamed))
    cells = pl.concat([cells.with_columns(pl.col("site").fill_null(pl.col("site_alias"))), unseen])
    for axis in ("x_m", "y_m"):  # A cell with no position stands at its site.
        of_site = pl.when(pl.col("site").is_not_null()).then(pl.col(axis).drop_nulls().first().over("site"))
        cells = cells.with_columns(pl.col(axis).fill_null(of_site))
    is_indoor = pl.col("height_m").is_between(0, 2, closed="left")
    return cells.with_columns(
        pl.when(is_indoor).then(value).otherwise(name).alias(name) for name, value in INDOOR.items()
    )


def _listed(table: Table, frame: pl.DataFrame, network: Network, notes: list[str]) -> pl.DataFrame:
    """The `CELL_COLUMNS` of each row of a cells file, on the network's plane."""
    try:
        listed = read_equipment(table, frame, [], table.name)[1].rename({"site": "site_alias"})
    except InputError as error:
        notes.append(f"Heights, tilts, powers and carriers were not read from {spelt(error.template)}")
        listed = pl.DataFrame({"site_alias": [None] * len(frame)})
    if header := id_header(table, frame):
        listed = listed.with_columns(alias=text_column(header, table, frame))
    with suppress(InputError):  # The rows of other cells may hold anything.
        positions_m, origin_deg = read_positions(table, frame, None, [], "")
        if positions_m is not None and (origin_deg is None) == (network.origin_deg is None):
            if origin_deg is not None and network.origin_deg is not None:
                known = ~np.isnan(positions_m[:, 0])
                positions_m[known] = projected(
                    unprojected(positions_m[known], origin_deg), network.origin_deg
                )
            listed = listed.with_columns(x_m=positions_m[:, 0], y_m=positions_m[:, 1])
    return _complete(listed)


def _sampled_rows(read: Observations, can_fit: bool) -> tuple[Ints, Bools]:
    """Some recent snapshots, and which of them are held out. Without positions a few will do."""
    recent, rng = recent_rows(read.times), np.random.default_rng(0)
    count = int(np.clip(_MOST_VALUES * can_fit // len(read.cells), _FEWEST_SNAPSHOTS, _MOST_SNAPSHOTS))
    n_late = (len(recent) + 1) // 4
    early = np.sort(rng.permutation(recent[: len(recent) - n_late])[: count - count // 3])
    late = np.sort(rng.permutation(recent[len(recent) - n_late :])[: count // 3])
    return np.append(early, late), np.arange(len(early) + len(late)) >= len(early)


def _weighted_means(values: Floats, weights: Floats) -> Floats:
    return ratio_of_sums(values * weights, weights, ~np.isnan(values) & (weights > 0))


def _noise_sds(loads: Floats, usual: Floats) -> Floats:
    """The sd of the network's load around its usual, and that of a cell's around what is then expected."""
    is_known = ~np.isnan(loads) & (usual > 0)
    loads, usual = np.where(is_known, loads, 0).astype(float), np.where(is_known, usual, 0).astype(float)
    rows = (loads.sum(axis=1) > 0) & (usual.sum(axis=1) > 0)
    if not rows.any():
        return np.zeros(2)
    levels = loads[rows].sum(axis=1) / usual[rows].sum(axis=1)
    expected = usual[rows] * levels[:, None]
    errors = np.abs(loads[rows] - expected).sum() / expected.sum()
    return np.array([levels.std(), errors * np.sqrt(np.pi / 2)])


def _mbps_per_load(load: str, headers: tuple[str, ...], period_s: float) -> float:
    """The mean rate that a unit of load stands for, if it is a column with a unit of data in its header."""
    header = find(load.strip('"'), headers)
    if not header or not (units := _VOLUME.findall(header.lower())):
        return np.nan
    prefix, unit, per_second, chinese_prefix, chinese_unit = units[-1]
    if unit == "b" and not (prefix or per_second):
        return np.nan
    is_bytes = unit.startswith("byte") or chinese_unit == "字节" or (unit == "b" and not per_second)
    return float(
        _PREFIXES[prefix + chinese_prefix] * (8 if is_bytes else 1) / 1e6 / (1 if per_second else period_s)
    )
