"""States and loads, cut into blocks of snapshots in the form that the kernels take."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cellfield.arrays import Bools, Floats, Ints
from cellfield.compute import map_threads
from cellfield.model import LoadTransform
from cellfield.model.gibbs import LANES
from cellfield.network import Network

_MAX_WIDTH = 4 * LANES
_MAX_BLOCK_VALUES = 2**22
_LOG_OFFSET_SHARE = 0.05  # of the typical load
_TYPICAL_LOAD_SAMPLE = 50_000


@dataclass(frozen=True)
class Block:
    """Consecutive snapshots. Arrays are (N, width), padded with unscored columns to a multiple of LANES."""

    rows: slice
    copies: tuple[Ints, ...]  # of the labels; two if some are unknown, each holding its own draws of those
    state_known: Bools
    scored: Bools  # state and load are both known
    loads: Floats  # standardised; an unknown load holds its expected value
    load_known: Bools

    @property
    def labels(self) -> Ints:
        return self.copies[0]

    @property
    def length(self) -> int:
        return int(self.rows.stop - self.rows.start)

    @property
    def width(self) -> int:
        return int(self.labels.shape[1])

    def padded(self, per_snapshot: Floats) -> Floats:
        """This block's part of a (T,) series, as (width,)."""
        part = np.zeros(self.width)
        part[: self.length] = per_snapshot[self.rows]
        return part


@dataclass(frozen=True)
class LoadScale:
    """standardised = (transform(load) - centre) / spread. It makes the fit blind to the load's unit."""

    transform: LoadTransform
    centre: float
    spread: float
    varies: bool

    def standardise(self, loads: Floats) -> Floats:
        shifted = np.subtract(self.transform(loads), self.centre, dtype=np.float64)
        shifted *= 1 / self.spread
        return shifted.astype(np.float32)

    def restore(self, standardised: Floats) -> Floats:
        return np.asarray(self.transform.inverse(standardised.astype(float) * self.spread + self.centre))


@dataclass(frozen=True)
class History:
    """Everything that a fit reads."""

    network: Network
    n_states: int
    blocks: tuple[Block, ...]
    scale: LoadScale

    @classmethod
    def build(cls, network: Network, labels: Ints, n_states: int, loads: Floats | None) -> "History":
        """From (T, N) labels with -1 unknown, and (T, N) loads with NaN unknown."""
        values = np.broadcast_to(np.float32(0), labels.shape) if loads is None else loads

        def state_block(rows: slice) -> Block:
            stored = _node_major(labels[rows], -1)
            known = stored >= 0
            np.maximum(stored, 0, out=stored)
            copies = (stored,) if known[:, : rows.stop - rows.start].all() else (stored, stored.copy())
            return Block(rows, copies, known, known, np.empty(0), known)

        blocks = tuple(map_threads(state_block, _block_rows(*labels.shape)))
        return cls(network, n_states, blocks, LoadScale(LoadTransform(), 0, 1, False)).with_loads(values)

    def with_loads(self, loads: Floats, transform: LoadTransform | None = None) -> "History":
        """The same states, draws of unknown ones included, beside loads on another scale."""
        scale = _load_scale(loads, transform or LoadTransform())

        def load_block(block: Block) -> Block:
            stored = _node_major(scale.standardise(loads[block.rows]), np.nan)
            known = stored == stored
            stored[~known] = 0
            return replace(block, loads=stored, load_known=known, scored=known & block.state_known)

        history = replace(self, blocks=tuple(map_threads(load_block, self.blocks)), scale=scale)
        for block in history.blocks:
            if not block.load_known[:, : block.length].all():
                np.copyto(block.loads, history.expected_loads(block), where=~block.load_known)
        return history

    @property
    def n_snapshots(self) -> int:
        return int(self.blocks[-1].rows.stop)

    @cached_property
    def n_scored(self) -> int:
        return sum(int(np.count_nonzero(block.scored)) for block in self.blocks)

    @cached_property
    def state_counts(self) -> Ints:
        """(q,) how many scored cell-snapshots are in each state."""
        return np.array(
            [
                sum(np.count_nonzero((block.labels == state) & block.scored) for block in self.blocks)
                for state in range(self.n_states)
            ]
        )

    @cached_property
    def node_state_shares(self) -> Floats:
        """(N, q) each node's share of time in each state, drawn toward the network's if it is little seen."""
        counts = np.tile(self.state_counts / self.n_scored, (self.network.n_nodes, 1))
        for block in self.blocks:
            for state in range(self.n_states):
                counts[:, state] += np.count_nonzero((block.labels == state) & block.state_known, axis=1)
        return np.asarray(counts / counts.sum(axis=1, keepdims=True))

    @cached_property
    def node_mean_loads(self) -> Floats:
        """(N,) each node's mean standardised load."""
        return self._node_means([block.loads for block in self.blocks])

    def expected_loads(self, block: Block) -> Floats:
        """(N, width) a node's mean load, moved by as much as the snapshot's known loads are."""
        means = self.node_mean_loads[:, None]
        excess = np.sum(block.loads - means, axis=0, where=block.load_known)
        return np.asarray(means + excess / np.maximum(block.load_known.sum(axis=0), 1), dtype=np.float32)

    @cached_property
    def node_load_scatter(self) -> Floats:
        """(N,) the standard deviation of each node's load around `expected_loads`."""
        squares = [np.square(block.loads - self.expected_loads(block)) for block in self.blocks]
        return np.sqrt(self._node_means(squares))

    @cached_property
    def unknown_neighbour_share(self) -> float:
        """Among the neighbours of scored cell-snapshots, the share whose state is unknown."""
        unknown = total = 0.0
        for block in self.blocks:
            if len(block.copies) > 1:
                unknown += float(np.sum(self.neighbour_matrix @ ~block.state_known, where=block.scored))
        if unknown:
            total = sum(float(self.network.degrees @ block.scored.sum(axis=1)) for block in self.blocks)
        return unknown / max(total, 1.0)

    @cached_property
    def neighbour_matrix(self) -> sparse.csr_array:
        starts, nodes, _ = self.network.adjacency
        return sparse.csr_array(
            (np.ones(len(nodes), np.float32), nodes, starts), shape=(len(starts) - 1,) * 2
        )

    def scored_sums(self, values: Callable[[Block], Any]) -> Floats:
        """(T,) each snapshot's sum over its scored cells of a block's (N, width) values."""
        sums = [np.sum(values(block) * block.scored, axis=0, dtype=float) for block in self.blocks]
        return np.concatenate(sums)[: self.n_snapshots]

    def snapshots(self, rows: Ints) -> tuple[Floats, Bools]:
        """For R ascending rows, (R, N) loads in the user's units and (R, N) which cells are scored."""
        loads, scored = [], []
        for block in self.blocks:
            lanes = rows[(block.rows.start <= rows) & (rows < block.rows.stop)] - block.rows.start
            loads.append(self.scale.restore(block.loads[:, lanes].T))
            scored.append(block.scored[:, lanes].T)
        return np.concatenate(loads), np.concatenate(scored)

    @contextmanager
    def trial_draws(self) -> Iterator[None]:
        """Put the unknown states back afterwards, so that no result depends on what was asked for first."""
        kept = [(labels, labels.copy()) for block in self.blocks for labels in block.copies]
        try:
            yield
        finally:
            for labels, before in kept:
                labels[:] = before

    def _node_means(self, per_block: list[Floats]) -> Floats:
        sums = counts = np.zeros(self.network.n_nodes)
        for block, values in zip(self.blocks, per_block, strict=True):
            sums = sums + np.einsum("nl,nl->n", values, block.load_known, dtype=float)
            counts = counts + np.count_nonzero(block.load_known, axis=1)
        return np.asarray(sums / np.maximum(counts, 1))


def log_transform(loads: Floats) -> LoadTransform | None:
    """log(load + c), with c a small share of the typical load; None if any load is negative."""
    sample = _spread_sample(loads)
    positive = sample[sample > 0]
    if np.nanmin(loads) < 0 or not positive.size:
        return None
    return LoadTransform(log_offset=_LOG_OFFSET_SHARE * float(np.median(positive)))


def _spread_sample(loads: Floats) -> Floats:
    if loads.size <= _TYPICAL_LOAD_SAMPLE:
        return loads.ravel()
    return np.asarray(loads.flat[np.random.default_rng(0).integers(loads.size, size=_TYPICAL_LOAD_SAMPLE)])


def _block_rows(n_snapshots: int, n_nodes: int) -> list[slice]:
    """Wide blocks spend least on loop overhead. The cut never depends on the number of threads."""
    widest = min(_MAX_WIDTH, _MAX_BLOCK_VALUES // n_nodes, n_snapshots // 2 + LANES - 1)
    width = max(widest // LANES, 1) * LANES
    return [slice(start, min(start + width, n_snapshots)) for start in range(0, n_snapshots, width)]


def _node_major(values: Floats | Ints, padding: float) -> np.ndarray:
    stored = np.empty((values.shape[1], -(-len(values) // LANES) * LANES), dtype=values.dtype)
    stored[:, : len(values)] = values.T
    stored[:, len(values) :] = padding
    return stored


def _load_scale(loads: Floats, transform: LoadTransform) -> LoadScale:
    # The scale only conditions the arithmetic, so a sample serves unless it happens to be constant.
    for values in (_spread_sample(loads), loads):
        known = np.asarray(transform(values[~np.isnan(values)]), dtype=float)
        if known.size and known.min() < known.max():
            return LoadScale(transform, float(known.mean()), float(known.std()), True)
    return LoadScale(transform, float(known[0]) if known.size else 0.0, 1.0, False)
