"""LTE's uplink interference and failure rates. They follow from the solved downlink, and do not act on it."""

import numpy as np

from cellfield.core.arrays import Floats
from cellfield.radio.deployment import Deployment
from cellfield.radio.solvers import lte
from cellfield.radio.traffic.spans import Spans
from cellfield.radio.units import watts

_PRB_MHZ = 0.18
# Thermal noise over one resource block, with a noise figure of 3 dB.
_NOISE_W = watts(lte.THERMAL_NOISE_DBM_PER_HZ + 10 * np.log10(_PRB_MHZ * 1e6) + 3)
# The next three are assumed, to give the figures of an ordinary network.
_TARGET_SNR = 10 ** (8 / 10)  # Power control makes every user arrive this far above the noise.
_FAILING_SINR = 10 ** (-23 / 10)  # A link fails when Rayleigh fading takes it below this.
_DROPS_PER_FAILED_HANDOVER = 0.1  # Half of the connections hand over, and a fifth of the failures drop.


def quality_terms(deployment: Deployment, spans: Spans, cells: Floats) -> dict[str, Floats]:
    """(T, N) terms from a solution's `cells`: watts while a cell is on, and rates × covered users."""
    faults, covered = deployment.faults, cells[:, lte.COVERED_USERS]
    antenna_gain, prb_use = faults.antenna_gain(spans), np.minimum(cells[:, lte.LOAD], 1)
    outside_w = faults.outside_w(spans) * np.minimum(_PRB_MHZ / deployment.cells.bandwidth_mhz, 1)
    others = _TARGET_SNR * (deployment.uplink_coupling @ prb_use.T).T + outside_w / _NOISE_W
    rise = 1 + antenna_gain * others
    inverse_sinr = cells[:, lte.INVERSE_SINR_SUM] / np.where(covered > 0, covered, 1) + rise / _TARGET_SNR
    holds = np.exp(-_FAILING_SINR * inverse_sinr)
    # A handover needs the old link and the new, and the new is taken to be as good.
    handover = holds**2 * faults.handover_success(spans)
    return {
        "received_w": (antenna_gain > 0) * rise * _NOISE_W,
        "drop_rate": covered * (1 - holds * (1 - _DROPS_PER_FAILED_HANDOVER * (1 - handover))),
        "handover_success_rate": covered * handover,
        "access_success_rate": covered * holds,
    }
