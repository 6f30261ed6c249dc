"""The downlink of LTE and NR, as the load-coupling model of Siomina and Yuan.

A cell's load is the share of its resource blocks that its users' demand needs. It sends, and so interferes,
for that share of the time, which lowers its neighbours' rates and raises their loads:

    load = Σ over users of demand / (efficiency × bandwidth × log2(1 + SINR(all loads)))
"""

import math
from typing import NamedTuple

import numpy as np

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.compiling import kernel
from cellfield.core.simd import WIDTH, Vector, convert, load, store, where
from cellfield.core.simd_math import log
from cellfield.radio.channel.links import Links, interference_w
from cellfield.radio.channel.simd_geometry import lg, power_of_ten
from cellfield.radio.scenario import Scenario
from cellfield.radio.settings.sections import Lte
from cellfield.radio.units import watts

# The rows of a solution's `cells`. OFFERED is all demand in Mbit/s, and COVERED that of the users who have
# coverage. The sums are over those users: SINR_SUM is in dB, and DISTANCE_SUM in metres.
LOAD, USERS, OFFERED, COVERED_USERS, COVERED, SINR_SUM, CQI_SUM, INVERSE_SINR_SUM, DISTANCE_SUM = range(9)
# The bits per symbol of CQI 1 to 15, from table 7.2.3-1 of 3GPP TS 36.213.
_CQI_BITS = [0.1523, 0.2344, 0.3770, 0.6016, 0.8770, 1.1758, 1.4766, 1.9141,
             2.4063, 2.7305, 3.3223, 3.9023, 4.5234, 5.1152, 5.5547]  # fmt: skip
# A user reports the highest that 0.6 of Shannon's rate reaches. Unlike `efficiency`, that holds no MIMO.
CQI_FROM_DB = tuple(10 * math.log10(2 ** (bits / 0.6) - 1) for bits in _CQI_BITS)
_TOLERANCE = 1e-5
# Without saturation, a load this high is on its way to infinity.
_DIVERGED = 1e3
THERMAL_NOISE_DBM_PER_HZ = -174


class LteSolution(NamedTuple):
    """(T, 9, N) `cells`, (T,) `converged`, and each slot's SINR and rate at its last instant."""

    cells: Floats
    converged: Bools
    sinr_db: Floats
    rate_mbps: Floats


class LteCells(NamedTuple):
    """(N,) how cells differ from the scenario's `lte`. `background_load` may be (T, N).

    Attributes:
        relative_bandwidth: a factor on the noise and on the rates.
        rate_factor: one on the rates alone.
    """

    relative_bandwidth: Floats
    rate_factor: Floats
    background_load: Floats


class _LteParameters(NamedTuple):
    noise_factor: Floats
    rate_factor: Floats
    background_load: Floats
    noise_w: float
    min_signal_w: float
    mbps_per_nat: float
    max_mbps: float
    max_activity: float
    max_iterations: int


def noise_w(lte: Lte) -> float:
    """A user's thermal noise over the whole band."""
    band_dbm = THERMAL_NOISE_DBM_PER_HZ + 10 * math.log10(lte.bandwidth_mhz * 1e6)
    return float(watts(band_dbm + lte.noise_figure_db))


def service_demand_mbps(scenario: Scenario) -> Floats:
    """The mean bit rate that a user of each service asks for."""
    return np.array([service.bit_rate_mbps * service.activity for service in scenario.services], dtype=float)


def served_mbps(cells: Floats) -> Floats:
    """(T, N) what the radio carries, from a solution's `cells`. An overloaded cell serves all users less."""
    return np.asarray(cells[:, COVERED] / np.maximum(cells[:, LOAD], 1))


def solve(
    scenario: Scenario,
    links: Links,
    power_w: Floats,
    vectors: Ints,
    users: Floats,
    demand_mbps: Floats,
    own: LteCells,
) -> LteSolution:
    """Find each instant's loads by fixed-point iteration, starting from the background loads.

    Args:
        power_w: (T, N) each cell's power at full load.
        vectors: (T, 2) the first vector of each instant, and the one after its last.
        users: (T, slots) how many users each slot stands for, or (1, slots) for all instants.
        demand_mbps: (slots,) what each of them asks for.
    """
    lte, (n_instants, n_cells), n_slots = scenario.lte, power_w.shape, len(links.user)
    radio = _LteParameters(
        noise_factor=own.relative_bandwidth,
        rate_factor=own.relative_bandwidth * own.rate_factor,
        background_load=own.background_load * (power_w > 0),
        noise_w=noise_w(lte),
        min_signal_w=noise_w(lte) * lte.min_snr,
        mbps_per_nat=lte.efficiency * lte.bandwidth_mhz / math.log(2),
        max_mbps=float(lte.max_bits_per_hz * lte.bandwidth_mhz),
        max_activity=1.0 if lte.saturate else math.inf,
        max_iterations=scenario.max_iterations,
    )
    sinr_db, rate_mbps, *per_slot = np.zeros((7, n_slots), dtype=np.float32)
    cells = np.zeros((n_instants, DISTANCE_SUM + 1, n_cells))
    solution = LteSolution(cells, np.zeros(n_instants, dtype=bool), sinr_db, rate_mbps)
    lanes = np.zeros((2, WIDTH), dtype=np.float32)
    work: tuple[Floats, ...] = *per_slot, np.zeros(n_cells, dtype=np.float32), np.zeros(n_cells), lanes
    users = np.ascontiguousarray(users, dtype=np.float32)
    _solve(radio, links, power_w, vectors, users, demand_mbps, work, solution)
    return solution


@kernel
def _solve(
    radio: _LteParameters,
    links: Links,
    power_w: Floats,
    vectors: Ints,
    users: Floats,
    demand_mbps: Floats,
    work: tuple[Floats, ...],
    out: LteSolution,
) -> None:
    """The kernel of `solve`. For each instant: count the demand, iterate the loads, and count the covered."""
    signal_w, asked_mbps, needed, noise, scale, sent_w, update, lanes = work
    noise_factor, rate_factor, background_load = radio.noise_factor, radio.rate_factor, radio.background_load
    server, distance_m, cells = links.server, links.distance_m, out.cells
    for now in range(len(power_w)):
        first, stop, row = vectors[now, 0], vectors[now, 1], min(now, len(users) - 1)
        slots = range(first * WIDTH, stop * WIDTH)
        for slot in slots:
            signal_w[slot], asked_mbps[slot] = power_w[now, server[0, slot]] * links.server_gain[0, slot], 0
            noise[slot] = radio.noise_w * noise_factor[server[0, slot]]
            scale[slot] = rate_factor[server[0, slot]]
            if links.user[slot] >= 0:
                cell = server[0, slot]
                if cell < 0:  # Every cell in reach is off. The loss is counted at one of them.
                    cell = links.heard[links.zone[slot // WIDTH], 0]
                cells[now, USERS, cell] += users[row, slot]
                cells[now, OFFERED, cell] += users[row, slot] * demand_mbps[slot]
                if signal_w[slot] >= radio.min_signal_w * noise_factor[cell]:
                    asked_mbps[slot] = users[row, slot] * demand_mbps[slot]
        for cell in range(len(update)):
            cells[now, LOAD, cell] = background_load[now, cell]
        for _ in range(radio.max_iterations):
            for cell in range(len(update)):
                sent_w[cell] = power_w[now, cell] * min(cells[now, LOAD, cell], radio.max_activity)
                update[cell] = background_load[now, cell]
            for vector in range(first, stop):
                at = (vector * WIDTH,)
                sinr = load(signal_w, at) / (interference_w(links, vector, sent_w) + load(noise, at)) + 1e-9
                # In float32, 1 + sinr loses a small SINR, so there the logarithm's series is used.
                nats = where(sinr < 0.01, sinr * (1 - sinr * (0.5 - sinr * (1 / 3))), log(1 + sinr))
                rate_mbps = radio.mbps_per_nat * nats
                rate_mbps = where(rate_mbps < radio.max_mbps, rate_mbps, radio.max_mbps) * load(scale, at)
                store(out.sinr_db, at, 10 * lg(sinr))
                store(out.rate_mbps, at, rate_mbps)
                store(needed, at, load(asked_mbps, at) / rate_mbps)
            for slot in slots:
                update[max(server[0, slot], 0)] += needed[slot]
            settled, highest = True, 0.0
            for cell in range(len(update)):
                settled &= abs(update[cell] - cells[now, LOAD, cell]) <= _TOLERANCE * update[cell]
                cells[now, LOAD, cell], highest = update[cell], max(highest, update[cell])
            if settled or min(highest, radio.max_activity) > _DIVERGED:
                out.converged[now] = settled
                break
        for start in range(first * WIDTH, stop * WIDTH, WIDTH):
            sinr_db = load(out.sinr_db, (start,))
            store(lanes, (0, 0), _cqi(sinr_db))
            store(lanes, (1, 0), power_of_ten(-0.1 * sinr_db))
            for lane in range(WIDTH):
                slot = start + lane
                if asked_mbps[slot] > 0:
                    cell, count = server[0, slot], users[row, slot]
                    cells[now, COVERED_USERS, cell] += count
                    cells[now, COVERED, cell] += asked_mbps[slot]
                    cells[now, SINR_SUM, cell] += count * out.sinr_db[slot]
                    cells[now, CQI_SUM, cell] += count * lanes[0, lane]
                    cells[now, INVERSE_SINR_SUM, cell] += count * lanes[1, lane]
                    cells[now, DISTANCE_SUM, cell] += count * distance_m[slot]


@kernel
def _cqi(sinr_db: Vector) -> Vector:
    cqi = convert(0, np.float32)
    for least_db in CQI_FROM_DB:
        cqi = where(sinr_db < least_db, cqi, cqi + 1)
    return cqi
