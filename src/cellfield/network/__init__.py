"""The graph of cells, and the ways to build one."""

from cellfield.network.graph import Network, as_network

__all__ = ["Network", "as_network"]
