"""How well `learn_network` recovers a network of 200 nodes and mean degree 6 from 3,000 snapshots.

Usage: python benchmarks/topology.py [RUNS] [FIRST_SEED]
"""

import sys
import time

import numpy as np

import cellfield

NODES, SNAPSHOTS = 200, 3000
CASES = {
    "geometric": {},
    "geometric, with coordinates": {"located": True},
    "geometric, a fifth unknown": {"unknown": 0.2},
    "random pairs": {"geometric": False},
    "uncoupled": {"coupling": 0.0},
    "uncoupled, autocorrelated": {"coupling": 0.0, "repeats": 4},
}


def one_run(seed, coupling=0.15, geometric=True, located=False, unknown=0.0, repeats=1):
    rng = np.random.default_rng(seed)
    network = cellfield.Network.random(NODES, 6, seed=rng)
    if not geometric:
        network = cellfield.Network.from_edges(rng.integers(NODES, size=(3 * NODES, 2)), NODES)
    loads = rng.random((SNAPSHOTS // repeats, NODES))
    states = cellfield.Model(network, coupling, 1.0, 0.5, shock_sd=0.5).sample(loads, seed=seed)
    states, loads = np.repeat(states, repeats, axis=0), np.repeat(loads, repeats, axis=0)
    states = np.where(rng.random(states.shape) < unknown, np.nan, states)
    started = time.perf_counter()
    learnt = cellfield.learn_network(states, loads, positions_m=network.positions_m if located else None)
    seconds = time.perf_counter() - started
    true = set(map(frozenset, network.edges.tolist())) if coupling else set()
    found = set(map(frozenset, learnt.edges.tolist()))
    return 2 * len(true & found) / max(len(true) + len(found), 1), len(found - true), seconds


def main(runs="10", first_seed="0"):
    print("| Case | Mean F1 | Worst F1 | False edges | Seconds |\n" + "|---" * 5 + "|")
    for name, options in CASES.items():
        seeds = range(int(first_seed), int(first_seed) + int(runs))
        f1, false, seconds = np.array([one_run(seed, **options) for seed in seeds]).T
        scores = f"{f1.mean():.3f} | {f1.min():.3f}" if options.get("coupling", 1) else " | "
        print(f"| {name} | {scores} | {false.mean():.1f} | {np.median(seconds):.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
