"""The results as tables: of cells, of alarms, and of the episodes that alarms form."""

import numpy as np
import polars as pl

from cellfield.analysis.clock import Clock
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


def alarm_table(scores: pl.DataFrame, network: Network, clock: Clock) -> pl.DataFrame:
    """A row for each snapshot with an alarm, with its episode's number, and its cells by name."""
    follows = pl.col("alarm").shift(fill_value=False) & ~pl.int_range(pl.len()).is_in(clock.gaps.tolist())
    alarms = scores.with_columns(
        time=pl.Series(clock.labels), episode=(pl.col("alarm") & ~follows).cum_sum()
    ).filter("alarm")
    names = [" | ".join(network.names[node] for node in nodes) for nodes in alarms["cells"].to_list()]
    return alarms.select(
        "time",
        "episode",
        pl.exclude("time", "episode", "alarm", "cells"),
        cells=pl.Series(names, dtype=pl.String),
    )


def episode_table(alarms: pl.DataFrame) -> pl.DataFrame:
    """A row for each run of alarms, the most surprising first, with the figures of its worst snapshot."""
    return (
        alarms.group_by("episode")
        .agg(
            pl.col("time").first().alias("start"),
            pl.col("time").last().alias("end"),
            pl.len().alias("snapshots"),
            pl.col("observed_share", "expected_share", "p_value", "cells").get(pl.col("p_value").arg_min()),
        )
        .sort("p_value", "episode")
    )
