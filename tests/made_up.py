"""Small exports with a known truth, for the tests of the analysis, the report and the command line."""

from datetime import datetime, timedelta

import numpy as np
import polars as pl

import cellfield

AWKWARD = ["=1+1", "</script><b>", "007", "7", "222653664831832061", "[/bold]", "小区 & <i>1</i>", "@SUM(A1)"]
NAMES = AWKWARD + [f"C{number}" for number in range(28)]
OPTIONS = {"time": "time", "cell": "cell", "load": "users", "bad": "prb > 0.8"}


def daily_loads(hours, n_cells, seed=0):
    """(T, N) around 1, peaking at 18:00."""
    cycle = 1 + 0.6 * np.cos(2 * np.pi * (np.arange(hours) - 18) / 24)
    return cycle[:, None] * np.random.default_rng(seed).lognormal(0, 0.2, (hours, n_cells))


def export(hours=240, coupling=0.2, sensitivity=0.8):
    """Counters, neighbours and positions of a 6 × 6 lattice."""
    network, loads = cellfield.Network.square(6, 6), daily_loads(hours, 36)
    bad = cellfield.Model(network, coupling, sensitivity, 1 + 0.5 / sensitivity).sample(loads, seed=1) > 0
    times = [datetime(2026, 3, 2) + timedelta(hours=hour) for hour in range(hours)]
    kpis = {
        "time": np.repeat([f"{time:%Y-%m-%d %H:%M}" for time in times], 36),
        "cell": NAMES * hours,
        "site": [f"S{node // 3}" for node in range(36)] * hours,
        "users": loads.ravel(),
        "prb": np.where(bad, 0.9, 0.4).ravel() + np.random.default_rng(2).uniform(-0.05, 0.05, bad.size),
    }
    first, second = np.array(NAMES)[network.edges.T]
    x, y = 500 * network.positions_m.T
    return (
        pl.DataFrame(kpis),
        pl.DataFrame({"cell": first, "neighbour": second}),
        pl.DataFrame({"cell": NAMES, "x": x, "y": y}),
    )


def write_export(folder, **truth):
    """The paths of kpis.csv, neighbours.csv and cells.csv."""
    paths = [folder / name for name in ("kpis.csv", "neighbours.csv", "cells.csv")]
    for table, path in zip(export(**truth), paths, strict=True):
        table.write_csv(path)
    return paths
