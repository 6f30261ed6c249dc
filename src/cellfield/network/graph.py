"""An undirected graph whose nodes keep their names."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cellfield.arrays import Bools, Floats, Ints
from cellfield.errors import InputError


class Adjacency(NamedTuple):
    """Node i's neighbours are `nodes[starts[i]:starts[i + 1]]`, joined by the same slice of `edges`."""

    starts: Ints
    nodes: Ints
    edges: Ints


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Which cells are neighbours. Build one with `from_edges` or another constructor.

    Attributes:
        edges: (E, 2) node numbers, each pair once. Values per edge follow this order.
        names: the N nodes' names. Columns of states and loads follow this order.
        positions_m: (N, 2) east and north in metres, NaN where unknown; or None.
        sites: (N,) site numbers, -1 where unknown; or None.
    """

    edges: Ints
    names: tuple[str, ...]
    positions_m: Floats | None = None
    sites: Ints | None = None

    @classmethod
    def from_edges(
        cls,
        edges: ArrayLike,
        n_nodes: int,
        *,
        names: Sequence[str] | None = None,
        positions_m: ArrayLike | None = None,
        sites: ArrayLike | None = None,
    ) -> "Network":
        """A network from (E, 2) node numbers. Loops and repeats are dropped; the rest keep their order."""
        pairs = np.asarray(edges).reshape(-1, 2).astype(np.int64)
        if pairs.size and (pairs.min() < 0 or pairs.max() >= n_nodes):
            raise InputError(f"Edges must join nodes 0 to {n_nodes - 1}.")
        pairs = pairs[pairs[:, 0] != pairs[:, 1]]
        _, first = np.unique(pairs.min(axis=1) * n_nodes + pairs.max(axis=1), return_index=True)
        return cls(
            pairs[np.sort(first)].astype(np.int32),
            tuple(map(str, range(n_nodes) if names is None else names)),
            None if positions_m is None else np.asarray(positions_m, dtype=float),
            None if sites is None else np.asarray(sites, dtype=np.int32),
        )

    @property
    def n_nodes(self) -> int:
        return len(self.names)

    @property
    def n_edges(self) -> int:
        return len(self.edges)

    @cached_property
    def degrees(self) -> Ints:
        """(N,) each node's number of neighbours."""
        return np.bincount(self.edges.ravel(), minlength=self.n_nodes)

    @cached_property
    def adjacency(self) -> Adjacency:
        """The neighbour lists, in the form that kernels take."""
        order = np.argsort(self.edges.ravel(), kind="stable")
        starts = np.concatenate([[0], np.cumsum(self.degrees)])
        return Adjacency(starts, self.edges[:, ::-1].ravel()[order], (order // 2).astype(np.int32))

    @cached_property
    def within_site(self) -> Bools:
        """(E,) whether an edge joins two cells of one site."""
        if self.sites is None:
            return np.zeros(self.n_edges, dtype=bool)
        first, second = self.sites[self.edges].T
        return np.asarray((first == second) & (first >= 0))

    def __repr__(self) -> str:
        return f"Network({self.n_nodes} nodes, {self.n_edges} edges)"


def as_network(graph: Any) -> Network:
    """A `Network` as it is, or a NetworkX graph with its nodes and edges in their own order."""
    if isinstance(graph, Network):
        return graph
    if not (hasattr(graph, "nodes") and hasattr(graph, "edges")):
        raise InputError(f"Expected a cellfield.Network or a NetworkX graph, not {type(graph).__name__}.")
    number = {node: index for index, node in enumerate(graph.nodes)}
    edges = [(number[first], number[second]) for first, second in graph.edges()]
    return Network.from_edges(edges, len(number), names=[str(node) for node in number])
