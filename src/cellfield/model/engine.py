"""Inference on step fields."""

import numpy as np
from cellfield.model.gibbs import *
from cellfield.model.vector_math import new_streams


class Engine:
    def __init__(self, network, coupling, n_states=2, held=None):
        self.couplings, self.n_states, self.held = Couplings(network, coupling), n_states, held or {}

    def run_chains(self, fields, chains, sweeps, seed, start="random", order="fixed"):
        rng, n = generator(*seed_words(seed), 1), self.couplings.network.n_nodes
        if isinstance(start, str):
            start = {
                "good": 0,
                "bad": self.n_states - 1,
                "random": rng.integers(self.n_states, size=(chains, n)),
            }[start]
        labels = as_lanes(np.broadcast_to(start, (chains, n)), np.int8).copy()
        free = np.ones(labels.shape, bool)
        for node, label in self.held.items():
            labels[node], free[node] = label, False
        block = as_lanes(np.broadcast_to(fields[:], (chains, n, self.n_states - 1)))
        sweep_block(self.couplings, block, labels, sweeps, rng, free)
        return labels.T[:chains].copy()

    def draw(self, fields, seed=0):
        return self.run_chains(fields, len(fields), 200, seed)

    def marginals(self, fields, shock_sd=0.0, method="auto", states=slice(None)):
        from scipy.special import ndtri

        fields = fields[:]
        sums = 0
        shocks = ndtri((np.arange(32) + 0.5) / 32) * shock_sd
        for number, shock in enumerate(shocks):
            labels = as_lanes(self.run_chains(fields + shock, len(fields), 30, number), np.int8)
            part = np.zeros((len(labels), self.n_states, labels.shape[1]), np.float32)
            add_conditionals(self.couplings.schedule, as_lanes(fields + shock), labels, part)
            sums = sums + part / 32
        return np.moveaxis(sums, -1, 0)[: len(fields), :, states].astype(float)
