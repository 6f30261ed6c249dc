"""Choosing the order in which exact inference sums the nodes out."""

import heapq
import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from cellfield.model.subgraphs import band_order, components
from cellfield.network.graph import Network

# A component with more independent cycles is taken to be too wide, since the search would take seconds.
_MAX_CYCLES = 5000

_Graph: TypeAlias = dict[int, set[int]]


class Bucket(NamedTuple):
    """A node, and its scope: the later nodes that are its neighbours by the time that it is summed out."""

    node: int
    scope: set[int]


def count_entries(buckets: list[Bucket], n_states: int) -> int:
    """The size of all the tables, to which time and memory are proportional."""
    return sum(n_states ** (len(bucket.scope) + 1) for bucket in buckets)


@lru_cache(maxsize=4)  # A stress test asks about one network for each of its models.
def find_order(network: Network, n_states: int, entries_per_node: float, pooled: bool) -> list[Bucket]:
    """Buckets in the order of elimination, for the components that fit the budget of table entries.

    If `pooled`, the components share one budget, and all must fit. Otherwise each has its own, by its size.
    """
    starts, neighbours = network.adjacency.starts.tolist(), network.adjacency.nodes.tolist()
    band = np.argsort(band_order(network)).tolist()
    budget = entries_per_node * network.n_nodes
    buckets: list[Bucket] = []
    for component in components(network):
        nodes = component.tolist()
        limit = budget if pooled else entries_per_node * len(nodes)
        cycles = sum(starts[node + 1] - starts[node] for node in nodes) // 2 - len(nodes) + 1
        best: list[Bucket] = []
        # The min-fill heuristic suits irregular graphs, and a sweep along the band suits lattices.
        for priority in (_fill_in, lambda _, node: band[node]) if cycles <= _MAX_CYCLES else ():
            graph = {node: set(neighbours[starts[node] : starts[node + 1]]) for node in nodes}
            if found := _greedy_order(graph, priority, n_states, limit):
                best, limit = found, count_entries(found, n_states)
                if cycles < 10:
                    break
        if pooled and not best:
            return []
        budget -= limit
        buckets += best
    return buckets


def _fill_in(graph: _Graph, node: int) -> int:
    """Twice the number of edges that summing `node` out would add."""
    scope = graph[node]
    return len(scope) * (len(scope) - 1) - sum(len(scope & graph[other]) for other in scope)


def _greedy_order(
    graph: _Graph, priority: Callable[[_Graph, int], int], n_states: int, budget: float
) -> list[Bucket]:
    """Take the node of least priority until `graph` is used up. Empty if that passes the budget."""
    widest = math.log(max(budget, 1), n_states)

    def rank(node: int) -> tuple[float, int, int]:
        degree = len(graph[node])
        return priority(graph, node) if degree < widest else math.inf, degree, node

    ranks = {node: rank(node) for node in graph}
    queue = sorted(ranks.values())
    buckets = []
    while graph:
        entry = heapq.heappop(queue)
        node = entry[2]
        if node not in graph or ranks[node] != entry:
            continue
        scope = graph.pop(node)
        if entry[0] == math.inf or (budget := budget - n_states ** (len(scope) + 1)) < 0:
            return []
        buckets.append(Bucket(node, scope))
        for other in scope:
            graph[other] |= scope
            graph[other] -= {node, other}
        for other in scope:
            ranks[other] = rank(other)
            heapq.heappush(queue, ranks[other])
    return buckets
