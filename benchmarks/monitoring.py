"""What the monitor finds and how often it is wrong, beside the usual detectors.

Usage: python benchmarks/monitoring.py [power | false-alarms | history | slow | real]... [SEED]...

`real` reads the folder that CELLFIELD_DATA names.
"""

import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy import sparse
from scipy.spatial import KDTree
from scipy.special import expit, xlogy
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from timing import heading, row

import cellfield

NODES, COUPLING, FAULT_CELLS, HISTORY, RATE = 400, 0.18, 20, 1000, 0.01
# The monitor's constants were chosen on lower seeds.
FIRST_SEED = 200
WORLDS = {
    "Geometric": ("geometric", 0.9),
    "Nearest, busy": ("nearest", 0.9),
    "Nearest": ("nearest", 1.0),
    "Nearest, quiet": ("nearest", 1.1),
    "Lattice": ("lattice", 0.9),
}


class World:
    """A network, its loads with a daily cycle, and the true model. The monitor is given the edges alone."""

    def __init__(self, seed, graph="geometric", shock=0.0, threshold=0.9, nodes=NODES):
        self.rng = np.random.default_rng(seed)
        placed = cellfield.Network.random(nodes, 6, seed=self.rng)
        if graph == "nearest":
            placed = cellfield.Network.from_coordinates(placed.positions_m, nearest=6)
        elif graph == "lattice":
            placed = cellfield.Network.square(20, 20)
        self.tree, self.network = (
            KDTree(placed.positions_m),
            cellfield.Network.from_edges(placed.edges, nodes),
        )
        self.model = cellfield.Model(self.network, COUPLING, 1.0, threshold, shock_sd=shock)
        self.size = self.rng.lognormal(0, 0.3, nodes)

    def loads(self, hours):
        cycle = 0.55 + 0.35 * np.sin(2 * np.pi * np.arange(hours) / 24)
        return cycle[:, None] * self.size * self.rng.lognormal(0, 0.25, (hours, len(self.size)))

    def draw(self, hours, field=0.0, every=4, lasting=1, hidden=0.0):
        """States and loads, and {row: nodes} of faults that start `every` so many rows."""
        loads, faults = self.loads(hours), {}
        felt = loads + hidden
        for earliest in range(0, hours, every) if field else ():
            start = earliest + int(self.rng.integers(every - lasting + 1))
            nodes = self.tree.query(self.tree.data[self.rng.integers(len(self.size))], FAULT_CELLS)[1]
            felt[start : start + lasting, nodes] += field
            faults |= dict.fromkeys(range(start, start + lasting), nodes)
        return self.model.sample(felt, seed=self.rng) > 0, loads, faults

    def drifting(self, hours, memory, spread, shared):
        """A hidden field that is autocorrelated, for each cell or shared by all."""
        noise = self.rng.normal(0, spread, (hours, 1 if shared else len(self.size)))
        for hour in range(1, hours):
            noise[hour] = memory * noise[hour - 1] + np.sqrt(1 - memory**2) * noise[hour]
        return noise

    def daily(self, hours, spread):
        """A hidden field that each cell draws afresh each midnight."""
        return self.rng.normal(0, spread, (hours // 24 + 1, len(self.size)))[np.arange(hours) // 24]

    def dropouts(self, hours, blocks=20, chance=0.01):
        """(hours, nodes) which counters are lost, as each of some blocks of five cells is now and then."""
        lost = np.zeros((hours, len(self.size)), bool)
        for block in self.tree.query(self.tree.data[:blocks], 5)[1]:
            lost[np.ix_(self.rng.random(hours) < chance, block)] = True
        return lost

    def monitor(self, states, loads, times=None):
        model = cellfield.fit(self.network, states, loads, times=times).model
        return cellfield.Monitor(model, RATE).calibrate(states, loads, times)


def rivals(world, states, loads):
    """{name: a function from states and loads to a statistic}. The scan is given the true positions."""
    features, weights = np.stack([np.ones_like(loads), loads]), np.zeros((NODES, 2))
    for _ in range(10):
        chances = expit(np.einsum("atn,na->tn", features, weights))
        curvature = np.einsum("atn,btn,tn->nab", features, features, chances * (1 - chances)) + 0.1 * np.eye(
            2
        )
        gradient = np.einsum("atn,tn->na", features, states - chances) - 0.1 * weights
        weights += np.linalg.solve(curvature, gradient[..., None])[..., 0]
    balls = [row[:size] for row in world.tree.query(world.tree.data, 40)[1] for size in (5, 10, 20, 40)]
    sizes = np.array([len(ball) for ball in balls])
    members = sparse.csr_array((np.ones(sizes.sum()), np.concatenate(balls), np.append(0, sizes.cumsum())))

    def scan(states, chances):
        seen, mean = states @ members.T, chances @ members.T
        ratio = xlogy(seen, seen / mean) + xlogy(sizes - seen, (sizes - seen) / (sizes - mean))
        return (ratio * (seen > mean)).max(axis=1)

    pca, forest = PCA(10, random_state=0).fit(states), IsolationForest(random_state=0).fit(states)
    return {
        "Scan against per-cell regression": lambda s, x: scan(s, expit(weights[:, 0] + weights[:, 1] * x)),
        "Scan against the true mean field": lambda s, x: scan(
            s, world.model.bad_probability(x, "mean_field")
        ),
        "PCA T²": lambda s, _: (pca.transform(s) ** 2 / pca.explained_variance_).sum(axis=1),
        "PCA Q": lambda s, _: ((s - pca.inverse_transform(pca.transform(s))) ** 2).sum(axis=1),
        "IsolationForest": lambda s, _: -forest.score_samples(s),
        "Number of bad cells": lambda s, _: s.sum(axis=1),
    }


def oracle(world, states, loads, faults, draws=200):
    """The share found by the best test that is told the true model, the hour and the cells."""
    rows = list(faults)[:150]
    regions = np.array([faults[row] for row in rows])
    healthy = [
        np.take_along_axis(world.model.sample(loads[rows], seed=seed) > 0, regions, 1).sum(axis=1)
        for seed in range(draws - 1)
    ]
    seen = np.take_along_axis(states[rows], regions, 1).sum(axis=1)
    above, tied = (healthy > seen).sum(axis=0), (healthy == seen).sum(axis=0)
    return np.clip((RATE * draws - above) / (tied + 1), 0, 1).mean()


def jaccard(named, true):
    return len(set(named) & set(true)) / len(set(named) | set(true))


def power_run(seed, graph, threshold):
    world = World(seed, graph, threshold=threshold)
    history, healthy = world.draw(HISTORY)[:2], world.draw(2000)[:2]
    monitor, others, results = world.monitor(*history), rivals(world, *history), {}
    for field in (0.75, 1.25):
        states, loads, faults = world.draw(1200, field)
        scores, rows = monitor.score(states, loads), list(faults)
        alarms = scores["alarm"].to_numpy()
        overlaps = [jaccard(scores["cells"][int(row)], faults[row]) for row in rows if alarms[row]]
        found = {"cellfield": alarms[rows].mean(), "cellfield, false alarms": np.delete(alarms, rows).mean()}
        found["cellfield, median Jaccard index"] = np.median(overlaps)
        for name, statistic in others.items():
            # Each rival's threshold is set on fresh healthy data, which favours it.
            found[name] = np.mean(
                statistic(states[rows], loads[rows]) > np.quantile(statistic(*healthy), 1 - RATE)
            )
        found["Oracle that knows the fault's cells"] = oracle(world, states, loads, faults)
        results |= {(name, field): value for name, value in found.items()}
    return results


def power(seeds):
    runs = {title: [power_run(seed, *world) for seed in seeds] for title, world in WORLDS.items()}
    heading("Faults of 0.75 / 1.25", *WORLDS)
    for name in dict.fromkeys(name for name, _ in runs["Lattice"][0]):
        means = [
            [np.mean([run[name, field] for run in each]) for field in (0.75, 1.25)] for each in runs.values()
        ]
        row(name, *(f"{100 * weak:.1f} / {100 * strong:.1f}" for weak, strong in means))


def healthy_rate(seed, hours, drift=None, daily=0.0, dropouts=False, **options):
    world, total = World(seed, **options), hours + 2000
    hidden = world.drifting(total, *drift) if drift else world.daily(total, daily) if daily else 0.0
    states, loads, _ = world.draw(total, hidden=hidden)
    states = np.where(world.dropouts(total), np.nan, states) if dropouts else states
    series = states, loads, np.datetime64("2026-03-02T00") + np.arange(total)
    monitor = world.monitor(*(each[:hours] for each in series))
    return monitor.score(*(each[hours:] for each in series))["alarm"].mean()


def false_alarms(seeds):
    cases = {
        "independent hours": {},
        "rarely bad": {"threshold": 1.4},
        "shared shocks, sd 0.3": {"shock": 0.3},
        "autocorrelated shock": {"drift": (0.9, 0.2, True)},
        "autocorrelated cells": {"drift": (0.9, 0.4, False)},
        "a level for each cell and day": {"daily": 0.4},
        "blocks of counters drop out": {"dropouts": True},
    }
    histories = (168, 336, HISTORY)
    heading("Healthy data", *(f"History of {hours:,}" for hours in histories))
    for name, options in cases.items():
        rates = [[100 * healthy_rate(seed, hours, **options) for seed in seeds] for hours in histories]
        row(name, *(f"{np.mean(each):.1f} ({min(each):.1f} to {max(each):.1f})" for each in rates))


def analysed(world, states, loads):
    hours, cells = np.indices(states.shape).reshape(2, -1)
    kpis = pl.DataFrame({"hour": hours, "cell": cells, "load": loads.ravel(), "bad": states.ravel() * 1})
    pairs = pl.DataFrame(world.network.edges, schema=["cell", "neighbour"])
    return cellfield.analyze(kpis, time="hour", cell="cell", load="load", bad="bad > 0", neighbours=pairs)


def history(seeds):
    heading(
        "Faults of 1.25 in a tenth of the hours", "Found", "False alarms", "J at first", "J after the refit"
    )
    for title, (graph, threshold) in WORLDS.items():
        results = []
        for seed in seeds:
            world = World(seed, graph, threshold=threshold)
            states, loads, faults = world.draw(HISTORY, 1.25, every=10)
            analysis, rows = analysed(world, states, loads), list(faults)
            alarms = analysis.scores["alarm"].to_numpy()
            couplings = (
                np.mean(fit.model.coupling)
                for fit in (cellfield.fit(world.network, states, loads), analysis.fit)
            )
            results.append([alarms[rows].mean(), np.delete(alarms, rows).mean(), *couplings])
        found, false, first, second = np.mean(results, axis=0)
        row(title, f"{found:.0%}", f"{false:.1%}", f"{first:.3f}", f"{second:.3f}")


def slow(seeds):
    heading("Faults of 0.35 that last 12 hours", "Found", "False alarms")
    results = {"With the slow alarm": [], "Without it": []}
    for seed in seeds:
        world = World(seed)
        states, loads, faults = world.draw(2400, 0.35, every=48, lasting=12)
        scores, rows = world.monitor(*world.draw(HISTORY)[:2]).score(states, loads), list(faults)
        for values, kinds in zip(results.values(), (["slow", "regional"], ["regional"]), strict=True):
            alarms = scores["kind"].is_in(kinds).fill_null(False).to_numpy()
            there = [alarms[at] and jaccard(scores["cells"][at], faults[at]) > 0 for at in rows]
            values.append([np.reshape(there, (-1, 12)).any(axis=1).mean(), np.delete(alarms, rows).mean()])
    for name, values in results.items():
        row(name, *(f"{value:.1%}" for value in np.mean(values, axis=0)))


def real_sets():
    folder = Path(os.environ["CELLFIELD_DATA"])
    lte = partial(cellfield.Source, time="time", cell="cell_id", site="base_id", load="users_avg")
    throughput = "(dl_pdcp_bits - dl_last_tti_bits) / dl_time_excl_last_tti_ms / 1000 < 10"
    road = cellfield.Source(time="time", cell="vds", load="flow", bad="speed < 35")
    for name, source, edges in (
        ("lte58, PRB rule", lte(bad="dl_prb_used_avg / dl_prb_avail > 0.5"), None),
        ("lte58, throughput rule", lte(bad=throughput), None),
        ("pems-i405", road, folder / "pems-i405/edges.csv"),
    ):
        data = cellfield.read_observations(folder / name.split(",")[0] / "kpis.csv", source)
        yield name, cellfield.read_network(data, neighbours_file=edges)[0], data


def real(seeds):
    """The first 60% is the history, then the last. A planted fault turns 80% of a neighbourhood bad."""
    heading("Data", "History", "Held-out alarms", "Without times", "Planted faults found")
    for name, network, data in real_sets():
        rng, cut = np.random.default_rng(seeds[0]), int(0.6 * len(data.times))
        series = data.states(), data.loads, data.times
        for history, old, new in (
            ("first", slice(cut), slice(cut, None)),
            ("last", slice(-cut, None), slice(-cut)),
        ):
            past, (states, loads, times) = ([each[rows] for each in series] for rows in (old, new))
            model = cellfield.fit(network, *past[:2], times=past[2]).model
            monitor = cellfield.Monitor(model, RATE).calibrate(*past)
            timeless = cellfield.Monitor(model, RATE).calibrate(*past[:2]).score(states, loads)
            planted, rows = states.copy(), np.arange(0, len(states), 5)
            for at, centre in zip(rows, rng.integers(network.n_nodes, size=len(rows)), strict=True):
                region = np.array([centre])
                while len(region) < 6 and len(
                    wider := np.unique(network.edges[np.isin(network.edges, region).any(1)])
                ) > len(region):
                    region = wider
                planted[at, region[rng.random(len(region)) < 0.8]] = 1
            scores = monitor.score(states, loads, times), timeless, monitor.score(planted, loads, times)[rows]
            row(name, history, *(f"{each['alarm'].mean():.1%}" for each in scores))


if __name__ == "__main__":
    studies = {
        "power": power,
        "false-alarms": false_alarms,
        "history": history,
        "slow": slow,
        "real": real,
    }
    seeds = [int(word) for word in sys.argv[1:] if word.isdigit()] or range(FIRST_SEED, FIRST_SEED + 3)
    for name in [word for word in sys.argv[1:] if not word.isdigit()] or studies:
        studies[name](seeds)
