"""The scan statistic's windows: nested neighbourhoods of every size, built from the graph alone.

A chain lists nodes from a centre outward, and a window is the start of a chain. So one running sum along a
chain serves all of its windows. In the kernels, window w adds `members[firsts[w] : ends[w]]` to the window
before it, if it `extends` that one, and else to nothing.
"""

import numpy as np

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.compiling import kernel
from cellfield.core.simd import WIDTH, convert, load, square_root, store, total, where
from cellfield.core.simd_math import log, maximum, transpose
from cellfield.model.sampling.gibbs import gather_slots
from cellfield.model.sampling.lanes import empty_vectors, padded_lanes
from cellfield.model.subgraphs import band_order
from cellfield.network.graph import Adjacency, Network

# Every node is the centre of windows of these sizes.
_SMALL_SIZES = (2, 3, 5, 8, 12, 16, 20, 25, 32)
# Larger windows grow fourfold from level to level. Their centres are spread out, so a level costs O(N).
_LARGE_SIZES = (45, 64, 90, 128)
_DIFFUSION_STEPS = 6
# A fault on more of the nodes than this is network-wide.
_MOST_OF_NETWORK = 0.6
# Extra log-odds at which each window's cumulant function is taken. It is interpolated between them.
_TILTS = (0.6, 1.4, 2.5, 4.0, 7.0, 12.0)
# A node's row of the table is one SIMD vector: its excess and variance, then the excess and divergence that
# each tilt gives, and last how many steps it is above. Here are each column's number, tilt, and e^tilt - 1.
_COLUMN_TILTS = np.pad(np.repeat(_TILTS, 2), 2)
_COLUMNS = np.array([np.arange(WIDTH), _COLUMN_TILTS, np.expm1(_COLUMN_TILTS)], np.float32)
# The greatest divergence of a window with one bad cell, which is no region however seldom it is bad.
_MOST_FOR_ONE_CELL = 1.0


class ScanWindows:
    """W windows on a network of N nodes.

    Attributes:
        sizes: (W,) numbers of nodes.
        log_prior: (W,) the log of the chance that a fault is on this window.
    """

    def __init__(self, network: Network) -> None:
        # The kernels number the nodes in an order that keeps a window close together in memory.
        self._network, self._order, n_nodes = network, band_order(network), network.n_nodes
        starts, neighbours, _ = self._reordered_adjacency()
        graph = starts, neighbours, np.argsort(self._order)
        largest = max(int(_MOST_OF_NETWORK * n_nodes), 1)
        # Each level has its windows' sizes, the spacing of its centres, and its steps of diffusion.
        levels = [(np.array(_SMALL_SIZES), 1, _DIFFUSION_STEPS)]
        while levels[-1][0][-1] < largest:
            wanted = np.array(_LARGE_SIZES) * 4 ** (len(levels) - 1)
            levels.append((wanted, int(wanted[0]) // (4 if len(levels) == 1 else 2), 0))
        members, firsts, sizes, weights, offset = [], [], [], [], 0
        for wanted, spacing, steps in levels:
            chains, lengths = _grow_chains(*graph, min(int(wanted[-1]), largest), spacing, steps)
            ends = np.minimum(wanted, lengths[:, None])
            below = _SMALL_SIZES[-1] if spacing > 1 else 0
            chain, column = np.nonzero(np.diff(np.maximum(ends, below), axis=1, prepend=below))
            members.append(chains.ravel())
            firsts.append(offset + chain * chains.shape[1])
            sizes.append(ends[chain, column])
            # Most of the prior goes to windows of 12 to 32 cells.
            weight = np.minimum(sizes[-1] / 12, 1.0) ** 1.5 * np.minimum(32 / sizes[-1], 1.0) ** 1.2
            weights.append(weight / len(chains))
            offset += chains.size
        self.sizes: Ints = np.concatenate(sizes)
        self._members, heads = np.concatenate(members), np.concatenate(firsts)
        stops, extends = heads + self.sizes, np.diff(heads, prepend=-1) == 0
        added = np.where(extends, np.roll(stops, 1), heads)
        self._steps = added.astype(np.uint32), stops.astype(np.uint32), extends
        self._chain_starts = np.flatnonzero(np.append(~extends, True))
        self._centres = self._order[self._members[heads[~extends]]]
        prior = np.concatenate(weights)
        self.log_prior: Floats = np.log(prior / prior.sum()).astype(np.float32)

    def __len__(self) -> int:
        return len(self.sizes)

    def cells(self, window: int) -> Ints:
        """The nodes of one window, from its centre outward."""
        end = int(self._steps[1][window])
        return np.asarray(self._order[self._members[end - self.sizes[window] : end]], np.int64)

    def around(self, centres: Bools) -> Ints:
        """The windows whose centre is one of some (N,) nodes."""
        return gather_slots(self._chain_starts, np.flatnonzero(centres[self._centres]))[1]

    def sums(self, values: Floats | Bools, windows: Ints | slice = slice(None)) -> Floats:
        """Each window's sum of (N,) values, for all or for those that `around` gave."""
        firsts, ends, extends = self._steps
        firsts, ends, extends = firsts[windows], ends[windows], extends[windows]
        sums, ordered = np.empty(len(ends), np.float32), np.asarray(values, np.float32)[self._order]
        _sum_chains(self._members, firsts, ends, extends, ordered, sums)
        return sums

    def products(self, series: Floats) -> Floats:
        """(3, W) from three (WIDTH, N) series: over time, the first's sum in a window times each one's."""
        table, products = empty_vectors(len(self._order), 3), np.empty((3, len(self)), np.float32)
        table[:] = series.take(self._order, axis=2).transpose(2, 0, 1)
        _multiply_sums(self._members, *self._steps, table, products)
        return products

    def edge_sums(self, values: Floats) -> Floats:
        """(W,) each window's sum of (E,) values over the edges inside it."""
        sums, (starts, neighbours, edges) = np.empty(len(self), np.float32), self._reordered_adjacency()
        _sum_edges(self._members, *self._steps, starts, neighbours, values[edges].astype(float), sums)
        return sums

    def divergences(self, above: Floats, chances: Floats) -> tuple[Floats, Floats]:
        """(W,) each: a window's excess of bad cells, and how unlikely that is for independent cells.

        The second is the large-deviation rate: the greatest log likelihood ratio that a common shift (tilt)
        of the log-odds gives. For a shortfall it is the normal approximation. The arguments are (q - 1, N),
        as in `NullPrediction`.
        """
        above, chances = (np.ascontiguousarray(each, np.float32) for each in (above, chances))
        table = empty_vectors(len(self._order))
        _fill_table(above, chances, self._order, table)
        excess, divergence = np.empty((2, padded_lanes(len(self))), np.float32)
        _fill_divergences(self._members, *self._steps, table, excess, divergence)
        return excess[: len(self)], divergence[: len(self)]

    def _reordered_adjacency(self) -> Adjacency:
        starts, neighbours, edges = self._network.adjacency
        new_starts, slots = gather_slots(starts, self._order)
        renumbered = np.argsort(self._order).astype(np.uint32)
        return Adjacency(new_starts, renumbered[neighbours[slots]], edges[slots])


@kernel
def _sum_chains(
    members: Ints, firsts: Ints, ends: Ints, extends: Bools, values: Floats, sums: Floats
) -> None:
    running = zero = np.float32(0)
    for window in range(len(sums)):
        running = running if extends[window] else zero
        for member in range(np.uint64(firsts[window]), np.uint64(ends[window])):
            running += values[members[member]]
        sums[window] = running


@kernel
def _multiply_sums(
    members: Ints, firsts: Ints, ends: Ints, extends: Bools, table: Floats, products: Floats
) -> None:
    first = second = third = zero = convert(0, np.float32)
    for window in range(len(ends)):
        if not extends[window]:
            first = second = third = zero
        for member in range(np.uint64(firsts[window]), np.uint64(ends[window])):
            first += load(table, (members[member], 0, 0))
            second += load(table, (members[member], 1, 0))
            third += load(table, (members[member], 2, 0))
        products[0, window], products[1, window] = total(first * first), total(first * second)
        products[2, window] = total(first * third)


@kernel
def _sum_edges(
    members: Ints,
    firsts: Ints,
    ends: Ints,
    extends: Bools,
    starts: Ints,
    neighbours: Ints,
    values: Floats,
    sums: Floats,
) -> None:
    chain_of, chain, running = np.full(len(starts), -1), 0, 0.0
    for window in range(len(sums)):
        if not extends[window]:
            chain, running = window, 0.0
        for node in members[firsts[window] : ends[window]]:
            chain_of[node] = chain
            for slot in range(starts[node], starts[node + 1]):
                running += values[slot] * (chain_of[neighbours[slot]] == chain)
        sums[window] = running


@kernel
def _fill_table(above: Floats, chances: Floats, order: Ints, table: Floats) -> None:
    """Write each node's row, as `_COLUMNS` describes it. A window's row is the sum of its nodes'."""
    column, tilt, growth = load(_COLUMNS, (0, 0)), load(_COLUMNS, (1, 0)), load(_COLUMNS, (2, 0))
    is_even = (convert(column, np.int32) & 1) == 0
    for place in range(len(table)):
        node, row = np.uint32(order[place]), convert(0, np.float32)
        for step in range(len(above)):
            is_above, chance = above[step, node], chances[step, node]
            norm = 1 + chance * growth
            tilted = chance * (1 + growth) / norm
            terms = where(is_even, tilted - chance, tilt * tilted - log(norm))
            terms = where(column == 0, is_above - chance, where(column == 1, chance * (1 - chance), terms))
            row += where(column == WIDTH - 1, is_above, terms)
        store(table, (place, 0), row)


@kernel
def _fill_divergences(
    members: Ints, firsts: Ints, ends: Ints, extends: Bools, table: Floats, excess: Floats, divergence: Floats
) -> None:
    """Sum the table over each window, and interpolate between the tilts that bracket its excess."""
    rows, zero = np.zeros((2, WIDTH, WIDTH), np.float32), convert(0, np.float32)
    running, one = zero, np.uint64(1)
    for start in range(0, len(ends), WIDTH):
        for window in range(np.uint64(start), np.uint64(min(start + WIDTH, len(ends)))):
            # Most windows add a few members. The compiler unrolls a plain loop for many, which is slower.
            member, end, even, odd = np.uint64(firsts[window]), np.uint64(ends[window]), zero, zero
            while member + one < end:
                even += load(table, (members[member], 0))
                odd += load(table, (members[member + one], 0))
                member += one + one
            if member < end:
                even += load(table, (members[member], 0))
            running = running * np.float32(extends[window]) + (even + odd)
            store(rows, (0, window - np.uint64(start), 0), running)
        transpose(rows)  # Each window is now one lane.
        seen, below, low, above, high = (
            load(rows, (0, 0, 0)),
            zero,
            zero,
            load(rows, (0, 2, 0)),
            load(rows, (0, 3, 0)),
        )
        for column in range(4, 2 * len(_TILTS) + 2, 2):
            passed = above < seen
            below, above = where(passed, above, below), where(passed, load(rows, (0, column, 0)), above)
            low, high = where(passed, high, low), where(passed, load(rows, (0, column + 1, 0)), high)
        # The divergence's root is nearly linear in the excess.
        low, high = square_root(maximum(low, zero)), square_root(maximum(high, zero))
        fraction = (seen - below) / maximum(above - below, zero + 1e-9)
        root = low + (high - low) * where(fraction < 1, fraction, 1)
        lone = where(root * root < _MOST_FOR_ONE_CELL, root * root, _MOST_FOR_ONE_CELL)
        rising = where(load(rows, (0, WIDTH - 1, 0)) < 2, lone, root * root)
        store(excess, (start,), seen)
        store(divergence, (start,), where(seen > 0, rising, seen * seen / (2 * load(rows, (0, 1, 0)) + 1e-6)))


@kernel
def _grow_chains(
    starts: Ints, neighbours: Ints, centres: Ints, length: int, spacing: int, steps: int
) -> tuple[Ints, Ints]:
    """(centres, length) chains by breadth-first search, and their true lengths.

    A node among the first `spacing` of an earlier chain is no centre. Hops alone order nodes coarsely, so
    they are sorted by the density of a lazy random walk of `steps` from the centre, which follows distance
    on the ground more closely.
    """
    n_nodes, reach = len(starts) - 1, 2 * length if steps else length
    place, queue = np.full(n_nodes, -1, np.int64), np.empty(reach, np.int64)
    covered = np.zeros(n_nodes, np.bool_)
    chains, lengths, count = np.zeros(64 * length, np.uint32), np.zeros(n_nodes, np.int64), 0
    for centre in centres:
        if covered[centre]:
            continue
        queue[0], place[centre], found, head = centre, 0, 1, 0
        while head < found < reach:
            for node in neighbours[starts[queue[head]] : starts[queue[head] + 1]]:
                if place[node] < 0 and found < reach:
                    queue[found], place[node] = node, found
                    found += 1
            head += 1
        density, later = np.zeros(found), np.zeros(found)
        density[0] = 1.0
        for _ in range(steps):
            for index in range(found):
                around = neighbours[starts[queue[index]] : starts[queue[index] + 1]]
                inflow = density[index]
                for node in around:
                    inflow += density[place[node]] if place[node] >= 0 else 0.0
                later[index] = inflow / (len(around) + 1)
            density, later = later, density
        for index in range(found):
            place[queue[index]] = -1
        # An insertion sort: the order by hops is nearly right already. The centre stays first.
        for index in range(2, found if steps else 0):
            while index > 1 and density[index] > density[index - 1]:
                density[index], density[index - 1] = density[index - 1], density[index]
                queue[index], queue[index - 1] = queue[index - 1], queue[index]
                index -= 1
        for index in range(min(spacing, found)):
            covered[queue[index]] = True
        if not steps and found <= _SMALL_SIZES[-1]:
            continue
        if (count + 1) * length > len(chains):
            chains = np.concatenate((chains, chains))
        lengths[count] = min(found, length)
        for index in range(lengths[count]):
            chains[count * length + index] = queue[index]
        count += 1
    return chains[: count * length].reshape(count, length), lengths[:count]
