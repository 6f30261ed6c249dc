"""The KPIs of a snapshot. A new KPI is a term in `_span_values` and a column in `counters`.

Terms are summed over a snapshot's spans, so they are linear. Ratios and decibels are taken afterwards.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cellfield.core.arrays import Floats
from cellfield.radio.deployment import Deployment
from cellfield.radio.lte_quality import quality_terms
from cellfield.radio.scenario import Scenario
from cellfield.radio.solvers import lte, umts_state
from cellfield.radio.solvers.modes import SolvedSpans
from cellfield.radio.units import dbm, watts

NamedArrays: TypeAlias = dict[str, NDArray[Any]]

# Counters that add up over the cells of a network. The others are averaged.
ADDITIVE = frozenset(
    {"offered_users", "users", "soft_handover_users", "attempts", "blocked", "dropped", "uncovered"}
    | {"offered_mbps", "served_mbps", "unserved_mbps", "dl_power_w"}
)
_CALL_COUNTS = ("attempts", "blocked", "dropped", "uncovered")


def summands(deployment: Deployment, solved: SolvedSpans) -> NamedArrays:
    """(T, N) terms, weighted by their spans' lengths, to be summed over the spans of each snapshot."""
    values, share = _span_values(deployment, solved), solved.spans.share[:, None]
    if (share == 1).all():
        return values
    # A dynamic call is counted once, in the span where it arrives or is lost. Static users are new in each.
    once = _CALL_COUNTS if deployment.scenario.mode == "dynamic" else ()
    return {name: column if name in once else column * share for name, column in values.items()}


def _span_values(deployment: Deployment, solved: SolvedSpans) -> NamedArrays:
    """(T, N) the value of each term during each span."""
    scenario, cells, on = deployment.scenario, solved.cells, solved.power_w > 0
    common: NamedArrays = {
        "availability": on,
        "unsettled": np.broadcast_to(~solved.converged[:, None], on.shape),
    }
    if scenario.technology == "umts":
        return common | {
            "ul_load": on * (1 - watts(scenario.umts.cell_noise_dbm) / cells[:, umts_state.RECEIVED]),
            "dl_load": cells[:, umts_state.SENT] / np.where(on, solved.power_w, 1),
            "offered_users": cells[:, umts_state.OFFERED],
            "users": cells[:, umts_state.SERVED],
            "soft_handover_users": cells[:, umts_state.HANDOVER],
            "dl_power_w": cells[:, umts_state.SENT],
            "received_w": on * cells[:, umts_state.RECEIVED],
            "user_power_w": cells[:, umts_state.USER_POWER],
            "attempts": cells[:, umts_state.ATTEMPTS],
            "blocked": cells[:, umts_state.BLOCKED],
            "dropped": cells[:, umts_state.DROPPED],
            "uncovered": cells[:, umts_state.UNCOVERED],
        }
    load, covered_users = cells[:, lte.LOAD], cells[:, lte.COVERED_USERS]
    served_mbps = lte.served_mbps(cells)
    # A download gets what the others leave of the cell's capacity, and at least its share of what is served.
    spare_mbps = np.nan_to_num(_ratio(cells[:, lte.COVERED], load)) * (1 - load)
    carried, spare_backhaul_mbps = deployment.faults.backhaul(solved.spans, served_mbps)
    served_mbps, spare_mbps = served_mbps * carried, np.minimum(spare_mbps, spare_backhaul_mbps)
    common |= quality_terms(deployment, solved.spans, cells)
    return common | {
        "users": cells[:, lte.USERS],
        "offered_mbps": cells[:, lte.OFFERED],
        "load": load,
        "prb_use": np.minimum(load, 1),
        "served_mbps": served_mbps,
        "covered_users": covered_users,
        "sinr_db": cells[:, lte.SINR_SUM],
        "throughput_mbps": np.maximum(spare_mbps * covered_users, served_mbps),
        "cqi": cells[:, lte.CQI_SUM],
        "distance_m": cells[:, lte.DISTANCE_SUM],
    }


def counters(scenario: Scenario, sums: NamedArrays) -> NamedArrays:
    """(snapshots, N) KPIs from the sums of `summands`. A solver's results are NaN unless it converged."""
    means = {name: values / scenario.instants for name, values in sums.items()}
    received_w = _ratio(sums["received_w"], sums["availability"])
    if scenario.technology == "umts":
        plain = ("offered_users", "users", "soft_handover_users", "ul_load", "dl_load", "dl_power_w")
        columns = {name: means[name] for name in plain} | {
            "ul_interference_dbm": dbm(received_w),
            "noise_rise_db": 10 * np.log10(received_w / watts(scenario.umts.cell_noise_dbm)),
            "user_power_dbm": dbm(_ratio(sums["user_power_w"], sums["users"])),
        }
        columns |= {name: sums[name] for name in _CALL_COUNTS}
        inputs = {"offered_users", "attempts"}
    else:
        columns = {name: means[name] for name in ("users", "offered_mbps", "load", "prb_use", "served_mbps")}
        unserved_mbps = means["offered_mbps"] - means["served_mbps"]
        # Less than a millionth is the rounding of float32.
        columns["unserved_mbps"] = np.where(unserved_mbps > 1e-6 * means["offered_mbps"], unserved_mbps, 0)
        for name in ("sinr_db", "throughput_mbps", "cqi", "distance_m", "drop_rate", "handover_success_rate"):
            columns[name] = _ratio(sums[name], sums["covered_users"])
        columns["access_success_rate"] = _ratio(sums["access_success_rate"], sums["users"])
        columns["ul_interference_dbm"] = dbm(received_w)
        inputs = {"users", "offered_mbps"}
    converged = sums["unsettled"] == 0
    for name in columns.keys() - inputs:
        columns[name][~converged] = np.nan
    return columns | {"availability": means["availability"], "converged": converged}


def _ratio(top: Floats, bottom: Floats) -> Floats:
    return top / np.where(bottom > 0, bottom, np.nan)
