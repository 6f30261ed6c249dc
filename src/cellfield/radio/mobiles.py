"""The table of single users that `mobiles=True` asks for."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from cellfield.core.arrays import Floats, Ints
from cellfield.radio.channel.links import Links, X, Y
from cellfield.radio.deployment import Deployment
from cellfield.radio.solvers import lte
from cellfield.radio.solvers.umts_state import ABSENT, SERVED, STATES, UNCOVERED, UmtsSolution
from cellfield.radio.traffic.spans import Spans


def mobile_table(
    deployment: Deployment,
    spans: Spans,
    links: Links,
    solution: UmtsSolution | lte.LteSolution,
    places: Floats,
    service: Ints,
    keys: Ints,
    demand_factor: Floats,
) -> pl.DataFrame:
    """A row for each user in the middle of each instant. The last four arguments are for each user."""
    scenario, cells = deployment.scenario, deployment.cells
    slot = np.flatnonzero(solution.state != ABSENT if isinstance(solution, UmtsSolution) else links.user >= 0)
    now = links.instant_of(slot)
    slot, now = slot[spans.is_middle[now]], now[spans.is_middle[now]]
    user, cell = links.user[slot], links.server[0, slot]

    def decibels(values: Floats) -> Floats:
        return 10 * np.log10(np.where(values[slot] > 0, values[slot], np.nan), dtype=float)

    snapshot, instant = np.divmod(spans.instant[now], scenario.instants)
    columns = {
        "snapshot": snapshot,
        "instant": instant,
        "mobile": (keys[user] >> 16).astype(np.int64),
        "service": _names_of(service[user], [each.name for each in scenario.services]),
        "x_m": places[X, user] + cells.origin_m[0],
        "y_m": places[Y, user] + cells.origin_m[1],
        "cell": _names_of(cell, cells.names),
        "coupling_loss_db": -decibels(links.server_gain[0]),
    }
    if isinstance(solution, UmtsSolution):
        to_dbm = np.where(solution.state[slot] == SERVED, 30, np.nan)  # Only served users have powers.
        columns |= {
            "second_cell": _names_of(links.server[1, slot], cells.names),
            "state": _names_of(solution.state[slot], STATES),
            "ul_power_dbm": decibels(solution.ul_power_w) + to_dbm,
            "dl_power_dbm": decibels(solution.dl_power_w) + to_dbm,
            "dl_interference_dbm": decibels(solution.dl_interference_w) + to_dbm,
        }
    else:
        snr = deployment.power_w(spans)[now, cell] * links.server_gain[0, slot] / deployment.noise_w[cell]
        covered = snr >= scenario.lte.min_snr
        demand_mbps = lte.service_demand_mbps(scenario)[service[user]] * demand_factor[user]
        overload = np.maximum(solution.cells[:, lte.LOAD], 1)
        carried, _ = deployment.faults.backhaul(spans, lte.served_mbps(solution.cells))
        columns |= {
            "state": _names_of(np.where(covered, SERVED, UNCOVERED), STATES),
            "sinr_db": solution.sinr_db[slot].astype(float),
            "peak_rate_mbps": solution.rate_mbps[slot].astype(float) * covered,
            "offered_mbps": demand_mbps,
            "served_mbps": demand_mbps / overload[now, cell] * covered * carried[now, cell],
        }
    return pl.DataFrame(columns, nan_to_null=True)


def _names_of(numbers: Ints, names: Sequence[str]) -> pl.Series:
    """The name that each number stands for, or null for -1."""
    return pl.Series([None, *names], dtype=pl.String).gather(numbers + 1)
