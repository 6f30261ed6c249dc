"""A made-up network, written as the exports that an operator would have."""

from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from cellfield.analysis.settings import Settings
from cellfield.arrays import Floats
from cellfield.files import write_files
from cellfield.model import LoadTransform, Model
from cellfield.network import Network

COUPLING = 0.13
START = datetime(2026, 3, 2)
INCIDENT_HOURS = range(9 * 24 + 11, 9 * 24 + 17)
_HOURS = 14 * 24
_RINGS = 5
_SITE_SPACING_M = 800
_BAD_BELOW_MBPS = 5
_INCIDENT_CELLS = 60


def write_demo_inputs(folder: Path) -> Settings:
    """Write two weeks of counters, a cell list and a neighbour list. Returns the settings that analyse them.

    The states are drawn from a model with `COUPLING`. In `INCIDENT_HOURS`, the cells of one district
    behave as if they carried four times their load.
    """
    rng = np.random.default_rng(0)
    site_positions_m, network = _layout(rng)
    users = _users(site_positions_m, rng)
    district = np.argsort(np.linalg.norm(site_positions_m - [1700, 1200], axis=1))[:_INCIDENT_CELLS]
    felt = users.copy()
    felt[INCIDENT_HOURS.start : INCIDENT_HOURS.stop, district] *= 4
    capacity = 70 * users.mean(axis=0) ** 0.6 / users.mean() ** 0.6 * rng.lognormal(0, 0.12, network.n_nodes)
    model = Model(network, COUPLING, 1.1, capacity, shock_sd=0.08, load_transform=LoadTransform(1.0))
    bad = model.sample(felt, seed=rng) > 0
    distance = 0.02 + np.abs(rng.normal(0, 0.4, bad.shape))
    throughput = _BAD_BELOW_MBPS * np.exp(np.where(bad, -distance, 3 * distance))
    throughput[rng.random(bad.shape) < 0.003] = np.nan

    names = np.array(network.names)
    times = [f"{START + timedelta(hours=hour):%Y-%m-%d %H:%M}" for hour in range(_HOURS)]
    tables = {
        "synthetic_kpis.csv": {
            "time": np.repeat(times, network.n_nodes),
            "cell": np.tile(names, _HOURS),
            "site": np.tile([name[:-1] for name in names], _HOURS),
            "users": users.ravel().round(1),
            "throughput_mbps": throughput.ravel().round(2),
        },
        "synthetic_cells.csv": {"cell": names, "x": site_positions_m[:, 0], "y": site_positions_m[:, 1]},
        "synthetic_neighbours.csv": dict(zip(("cell", "neighbour"), names[network.edges.T], strict=True)),
    }
    texts = {name: pl.DataFrame(table, nan_to_null=True).write_csv() for name, table in tables.items()}
    write_files(folder, {name: text.encode() for name, text in texts.items()})
    kpis, cells, neighbours = (folder / name for name in tables)
    return Settings(
        kpis=(kpis,),
        cells=cells,
        neighbours=neighbours,
        time="time",
        cell="cell",
        site="site",
        load="users",
        bad=f"throughput_mbps < {_BAD_BELOW_MBPS}",
        synthetic=True,
    )


def _layout(rng: np.random.Generator) -> tuple[Floats, Network]:
    """(N, 2) where each cell's site stands, and the network of three sectors a site on a rough hexagon."""
    span = range(-_RINGS, _RINGS + 1)
    grid = np.array([(a + b / 2, b * np.sqrt(3) / 2) for b in span for a in span if abs(a + b) <= _RINGS])
    sites_m = np.repeat((_SITE_SPACING_M * (grid + rng.normal(0, 0.05, grid.shape))).round(), 3, axis=0)
    azimuths = np.radians(np.tile([90, 210, 330], len(grid)))
    centres_m = sites_m + _SITE_SPACING_M / 3 * np.column_stack([np.sin(azimuths), np.cos(azimuths)])
    names = [f"SYN{site + 1:03d}{sector}" for site in range(len(grid)) for sector in "ABC"]
    return sites_m, Network.from_coordinates(centres_m, radius_m=0.68 * _SITE_SPACING_M, names=names)


def _users(positions_m: Floats, rng: np.random.Generator) -> Floats:
    """(T, N) more in the centre, with a daily cycle, and busier and quieter days."""
    hour = np.arange(_HOURS) % 24
    daily = 0.15 + 0.55 * np.exp(-(((hour - 12.5) / 4.5) ** 2)) + 0.8 * np.exp(-(((hour - 19.5) / 3) ** 2))
    days = np.repeat(rng.lognormal(0, 0.1, _HOURS // 24), 24)
    centrality = np.exp(-((np.linalg.norm(positions_m, axis=1) / 2000) ** 2))
    size = (28 + 36 * centrality) * rng.lognormal(0, 0.2, len(positions_m))
    return np.asarray(np.outer(daily * days, size) * rng.lognormal(0, 0.18, (_HOURS, len(size))))
