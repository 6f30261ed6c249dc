"""Slow, plain twins of the model's algorithms."""

import itertools

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import chi2

from cellfield import Network


def clique(n_nodes):
    return Network.from_edges(list(itertools.combinations(range(n_nodes), 2)), n_nodes)


def random_case(seed, n_states, n_nodes=7, scale=0.7):
    """A network, couplings of both signs and (N, q - 1) step fields."""
    rng = np.random.default_rng(seed)
    network = Network.from_edges(rng.integers(n_nodes, size=(2 * n_nodes, 2)), n_nodes)
    return network, rng.normal(0, scale, network.n_edges), rng.normal(0, scale, (n_nodes, n_states - 1))


class Enumeration:
    """Every joint state with its probability."""

    def __init__(self, network, coupling, fields, held=None):
        n_nodes, self.n_states = len(fields), fields.shape[1] + 1
        self.labels = np.array(list(itertools.product(range(self.n_states), repeat=n_nodes)))
        agree = self.labels[:, network.edges[:, 0]] == self.labels[:, network.edges[:, 1]]
        scores = 2 * (agree * coupling).sum(axis=1).astype(float)
        for step in range(self.n_states - 1):
            scores += 2 * (self.labels > step) @ fields[:, step]
        for node, label in (held or {}).items():
            scores[self.labels[:, node] != label] = -np.inf
        self.log_z, self.joint = logsumexp(scores), softmax(scores)
        self.marginals = np.stack([self.joint @ (self.labels == k) for k in range(self.n_states)], axis=1)
        self.agreement = self.joint @ agree

    def p_value(self, labels):
        """Pearson's test of (T, N) draws against the joint distribution."""
        return p_value(np.ravel_multi_index(labels.T, [self.n_states] * labels.shape[1]), self.joint)


def p_value(outcomes, probabilities):
    counts, expected = np.bincount(outcomes, minlength=len(probabilities)), probabilities * len(outcomes)
    assert not counts[probabilities < 1e-12].any()
    rare = expected < 5
    excess = (counts[~rare] - expected[~rare]) ** 2 / expected[~rare]
    pooled = (counts[rare].sum() - expected[rare].sum()) ** 2 / max(expected[rare].sum(), 5)
    return chi2.sf(excess.sum() + pooled, (~rare).sum())


def clique_counts(coupling, fields):
    """The distribution of the number of bad nodes in a two-state clique, by its symmetry."""
    n_nodes = len(fields)
    log_sums = np.concatenate([[0], np.full(n_nodes, -np.inf)])
    for field in fields:
        log_sums[1:] = np.logaddexp(log_sums[1:], log_sums[:-1] + 2 * field)
    bad = np.arange(n_nodes + 1)
    return softmax(log_sums - 2 * coupling * bad * (n_nodes - bad))


def slow_gibbs(network, coupling, fields, labels, order, rng):
    """Update the nodes of (chains, N) labels in `order`, in place."""
    for node in order:
        scores = np.tile(np.concatenate([[0], 2 * np.cumsum(fields[node])]), (len(labels), 1))
        for (first, second), value in zip(network.edges, coupling, strict=True):
            if node in (first, second):
                scores[np.arange(len(labels)), labels[:, first + second - node]] += 2 * value
        labels[:, node] = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
