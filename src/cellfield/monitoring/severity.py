"""How much an alarm matters: critical, major, or info if it is unusual but harms nobody."""

import numpy as np

from cellfield.core.kpi_roles import ROLES
from cellfield.expectation.scales import LOAD
from cellfield.monitoring.kinds import Detection, Evidence
from cellfield.network.graph import Network

# The least worsening that users notice: a fifth of the throughput, and otherwise in the KPI's own unit.
_HARMFUL_LOSS_OF_THROUGHPUT = 0.2
_HARMFUL_CHANGES = {"cqi": -1, "interference": 3, "drops": 0.01, "access": -0.02, "handover": -0.03}
_CELLS_OF_A_SITE, _WIDE_SHARE = 3, 0.25


def severity(detection: Detection, has_more_bad_cells: bool, network: Network) -> str:
    cells, sites = detection.cells, network.sites
    if detection.cause == "outage":
        is_whole_site = sites is not None and np.any(
            ~np.isin(own := sites[cells], np.delete(sites, cells)) & (own >= 0)
        )
        return "critical" if len(cells) >= _CELLS_OF_A_SITE or is_whole_site else "major"
    if detection.cause == "counters":
        # In a tiny network, most of the cells are no more than one site.
        return "critical" if len(cells) > max(network.n_nodes / 2, _CELLS_OF_A_SITE) else "major"
    # An alarm on states or counters is about harm already.
    is_on_kpis = detection.kind == "kpi" or (detection.kind == "network" and detection.cause != "unknown")
    if is_on_kpis and not (has_more_bad_cells or any(map(_harms, detection.evidence))):
        return "info"
    # Where only sites are known, no region holds a fault of a few of them, so its kind is "network".
    may_be_local = len(cells) < _WIDE_SHARE * network.n_nodes and network.within_site.all()
    return "critical" if detection.kind == "network" and not may_be_local else "major"


def _harms(evidence: Evidence) -> bool:
    kpi, value, usual, is_unusual = evidence
    if kpi == "throughput":
        return is_unusual and value < (1 - _HARMFUL_LOSS_OF_THROUGHPUT) * usual
    # Users who watch a KPI of their own have judged that it matters.
    return is_unusual and (
        kpi not in (LOAD, *ROLES) or (value - usual) / _HARMFUL_CHANGES.get(kpi, np.inf) >= 1
    )
