"""Pseudo-likelihood on 2 million cell-snapshots, beside scikit-learn's logistic regression.

scikit-learn is handed its design matrix ready-made; cellfield's time starts from the states and loads.
Usage: python benchmarks/fitting.py [NODES] [SNAPSHOTS] [SEED]
"""

import sys
import warnings

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from timing import best_of

import cellfield


def fastest_solver(design, bad, solvers, **options):
    runs = {}
    for solver in solvers:
        runs[solver] = best_of(lambda s=solver: LogisticRegression(solver=s, **options).fit(design, bad))
        print(f"  scikit-learn {solver}: {runs[solver][0]:.3f} s")
    return min(runs.values(), key=lambda run: run[0])


def ours(network, states, loads, structure):
    seconds, fit = best_of(
        lambda: cellfield.fit(network, states, loads, structure=structure, method="pseudo"), 7
    )
    print(f"  cellfield: {seconds:.3f} s")
    return seconds, fit.model


def uniform(network, loads, seed):
    print("uniform")
    states = cellfield.Model(network, 0.15, 1.0, 0.3).sample(loads, seed=seed)
    first, second = network.edges.T
    joined = sparse.csr_array((np.ones(len(first)), (first, second)), shape=(network.n_nodes,) * 2)
    design = np.stack([(states @ (joined + joined.T)).ravel(), loads.ravel()], axis=1)
    bad = states.ravel() > 0
    theirs, _ = fastest_solver(design, bad, ("newton-cholesky", "lbfgs", "newton-cg"), C=np.inf)
    seconds, model = ours(network, states, loads, "uniform")
    tight = LogisticRegression(solver="newton-cholesky", C=np.inf, tol=1e-10).fit(design, bad)
    gap = np.r_[tight.coef_[0], tight.intercept_] / 2 - [model.coupling, model.sensitivity, model.intercept]
    print(f"  {theirs / seconds:.1f} times faster; the estimates differ by at most {np.abs(gap).max():.1e}")


def per_edge(network, loads, seed):
    print("edge")
    rng, (snapshots, nodes) = np.random.default_rng(seed), loads.shape
    truth = rng.uniform(0, 0.3, network.n_edges)
    states = cellfield.Model(network, truth, 1.0, rng.normal(0.5, 0.2, nodes)).sample(loads, seed=seed)
    rows = np.arange(loads.size).reshape(loads.shape)
    columns = np.tile(np.repeat(np.arange(network.n_edges), 2), snapshots)
    values = states[:, network.edges[:, ::-1].ravel()].ravel().astype(float)
    bonds = sparse.csr_matrix(
        (values, (rows[:, network.edges.ravel()].ravel(), columns)), (loads.size, len(truth))
    )
    intercepts = sparse.csr_matrix((np.ones(loads.size), (rows.ravel(), rows.ravel() % nodes)))
    design = sparse.hstack([bonds, intercepts, loads.reshape(-1, 1)], format="csr")
    theirs, peer = fastest_solver(design, states.ravel() > 0, ("newton-cg", "lbfgs"), fit_intercept=False)
    seconds, model = ours(network, states, loads, "edge")
    own, other = (
        np.sqrt(np.mean((j - truth) ** 2)) for j in (model.coupling, peer.coef_[0, : len(truth)] / 2)
    )
    print(f"  {theirs / seconds:.1f} times faster; RMS error of the couplings {own:.4f} against {other:.4f}")


def main(nodes="1000", snapshots="2000", seed="0"):
    warnings.simplefilter("ignore")
    network = cellfield.Network.random(int(nodes), 6, seed=int(seed))
    loads = np.random.default_rng(int(seed)).random((int(snapshots), int(nodes)))
    uniform(network, loads, int(seed))
    per_edge(network, loads, int(seed))


if __name__ == "__main__":
    main(*sys.argv[1:])
