"""States and loads, cut into blocks of snapshots in the form that the kernels take."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cellfield.arrays import Bools, Floats, Ints
from cellfield.compute import kernel, map_threads
from cellfield.model import LoadTransform
from cellfield.model.gibbs import LANES
from cellfield.network import Network
from cellfield.wild_loads import sample_of

_MAX_WIDTH = 4 * LANES
_MAX_BLOCK_VALUES = 2**22
_LOG_OFFSET_SHARE = 0.05  # of the typical load


@dataclass(frozen=True)
class Block:
    """Consecutive snapshots. Arrays are (N, width), padded with unscored columns to a multiple of LANES."""

    rows: slice
    copies: tuple[Ints, ...]  # of the labels; two if some are unknown, each holding its own draws of those
    state_known: Bools
    scored: Bools  # state and load are both known
    loads: Floats  # standardised; an unknown load holds its expected value
    load_known: Bools
    load_sums: Floats  # (2, N) the count and the sum of the known loads

    @property
    def labels(self) -> Ints:
        return self.copies[0]

    @property
    def length(self) -> int:
        return int(self.rows.stop - self.rows.start)

    @property
    def width(self) -> int:
        return int(self.labels.shape[1])

    def padded(self, per_snapshot: Floats | Bools) -> Floats:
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
        scale = _load_scale(values, LoadTransform())

        def build_block(rows: slice) -> Block:
            length = rows.stop - rows.start
            stored = np.full((network.n_nodes, -(-length // LANES) * LANES), -1, dtype=np.int8)
            stored[:, :length] = labels[rows].T
            known = stored >= 0
            stored *= known
            complete = np.count_nonzero(known) == length * network.n_nodes
            return _with_loads(rows, (stored,) if complete else (stored, stored.copy()), known, values, scale)

        blocks = tuple(map_threads(build_block, _block_rows(*labels.shape)))
        return cls(network, n_states, blocks, scale)._filled()

    def with_loads(self, loads: Floats, transform: LoadTransform) -> "History":
        """The same states, draws of unknown ones included, beside loads on another scale."""
        scale = _load_scale(loads, transform)
        blocks = map_threads(
            lambda old: _with_loads(old.rows, old.copies, old.state_known, loads, scale), self.blocks
        )
        return replace(self, blocks=tuple(blocks), scale=scale)._filled()

    def _filled(self) -> "History":
        for block in self.blocks:
            if block.load_sums[0].min() < block.length:
                np.copyto(block.loads, self.expected_loads(block), where=~block.load_known)
        return self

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
        counts, sums = np.sum([block.load_sums for block in self.blocks], axis=0)
        return np.asarray(sums / np.maximum(counts, 1))

    def expected_loads(self, block: Block) -> Floats:
        """(N, width) a node's mean load, moved by as much as the snapshot's known loads are."""
        means = self.node_mean_loads[:, None]
        excess = np.sum(block.loads - means, axis=0, where=block.load_known)
        return np.asarray(means + excess / np.maximum(block.load_known.sum(axis=0), 1), dtype=np.float32)

    @cached_property
    def node_load_scatter(self) -> Floats:
        """(N,) the standard deviation of each node's load around `expected_loads`."""
        counts = squares = np.zeros(self.network.n_nodes)
        for block in self.blocks:
            counts = counts + block.load_sums[0]
            squares = squares + np.square(block.loads - self.expected_loads(block)).sum(
                1, where=block.load_known
            )
        return np.asarray(np.sqrt(squares / np.maximum(counts, 1)))

    @cached_property
    def unknown_neighbour_share(self) -> float:
        """Among the neighbours of scored cell-snapshots, the share whose state is unknown."""
        unknown = total = 0.0
        for block in self.blocks:
            if len(block.copies) > 1:
                unknown += float(np.sum(self.network.matrix @ ~block.state_known, where=block.scored))
        if unknown:
            total = sum(float(self.network.degrees @ block.scored.sum(axis=1)) for block in self.blocks)
        return unknown / max(total, 1.0)

    def per_snapshot(self, work: Callable[[Block], Floats]) -> Floats:
        """(..., T) from each block's (..., width or length), worked out on threads."""
        return np.concatenate(list(map_threads(work, self.blocks)), axis=-1)[..., : self.n_snapshots]

    def scored_sums(self, values: Callable[[Block], Any]) -> Floats:
        """(T,) each snapshot's sum over its scored cells of a block's (N, width) values."""
        return self.per_snapshot(lambda block: np.sum(values(block) * block.scored, axis=0, dtype=float))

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


def log_transform(loads: Floats) -> LoadTransform | None:
    """log(load + c), with c a small share of the typical load; None if any load is negative."""
    sample = sample_of(loads)
    positive = sample[sample > 0]
    if np.nanmin(loads) < 0 or not positive.size:
        return None
    return LoadTransform(log_offset=_LOG_OFFSET_SHARE * float(np.median(positive)))


def _block_rows(n_snapshots: int, n_nodes: int) -> list[slice]:
    """Wide blocks spend least on loop overhead. The cut never depends on the number of threads."""
    widest = min(_MAX_WIDTH, _MAX_BLOCK_VALUES // n_nodes, n_snapshots // 2 + LANES - 1)
    width = max(widest // LANES, 1) * LANES
    return [slice(start, min(start + width, n_snapshots)) for start in range(0, n_snapshots, width)]


def _with_loads(
    rows: slice, copies: tuple[Ints, ...], state_known: Bools, loads: Floats, scale: LoadScale
) -> Block:
    stored, known = np.zeros(state_known.shape, dtype=np.float32), np.zeros(state_known.shape, dtype=bool)
    sums, transformed = np.empty((2, len(stored))), np.ascontiguousarray(scale.transform(loads[rows]))
    _store_loads(transformed, scale.centre, 1 / scale.spread, stored, known, sums)
    return Block(rows, copies, state_known, known & state_known, stored, known, sums)


@kernel
def _store_loads(
    loads: Floats, centre: float, factor: float, stored: Floats, known: Bools, sums: Floats
) -> None:
    """Standardise and transpose (length, N) loads into a block."""
    for node in range(len(stored)):
        for lane in range(len(loads)):
            stored[node, lane] = (loads[lane, node] - centre) * factor
        count, total = 0, 0.0
        for lane in range(len(loads)):
            is_known = stored[node, lane] == stored[node, lane]
            value = stored[node, lane] if is_known else np.float32(0)
            known[node, lane], stored[node, lane] = is_known, value
            count += is_known
            total += float(value)
        sums[0, node], sums[1, node] = count, total


def _load_scale(loads: Floats, transform: LoadTransform) -> LoadScale:
    # The scale only conditions the arithmetic, so a sample serves unless it happens to be constant.
    for values in (sample_of(loads), loads):
        known = np.asarray(transform(values[~np.isnan(values)]), dtype=float)
        if known.size and known.min() < known.max():
            return LoadScale(transform, float(known.mean()), float(known.std()), True)
    return LoadScale(transform, float(known[0]) if known.size else 0.0, 1.0, False)
