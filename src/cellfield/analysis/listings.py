"""The table of cells."""

import numpy as np
import polars as pl

from cellfield.network import Network
from cellfield.tables import Observations


def cell_table(observations: Observations, network: Network, scores: pl.DataFrame) -> pl.DataFrame:
    """A row for each cell, in the network's order."""
    known, loads = observations.labels >= 0, observations.loads
    if loads is not None:
        known &= ~np.isnan(loads)
    observed = known.sum(axis=0)
    bad = np.sum(observations.labels == observations.n_states - 1, axis=0, where=known)
    blamed = np.array([node for nodes in scores["cells"].to_list() for node in nodes], dtype=int)
    divisor = np.where(observed, observed, np.nan)
    columns = {
        "cell": network.names,
        "site": None if observations.sites is None else pl.Series(observations.sites, dtype=pl.String),
        "neighbours": network.degrees,
        "observed": observed,
        "bad": bad,
        "bad_share": bad / divisor,
        "mean_load": None if loads is None else loads.sum(axis=0, where=known, dtype=float) / divisor,
        "alarms": np.bincount(blamed, minlength=network.n_nodes),
    }
    return pl.DataFrame({name: each for name, each in columns.items() if each is not None}, nan_to_null=True)
