"""The UMTS solver: at each instant, power control and admission control alternate until no call is lost."""

import numpy as np

from cellfield.core.arrays import Floats, Ints
from cellfield.core.compiling import kernel
from cellfield.core.simd import WIDTH
from cellfield.radio.channel.links import Links
from cellfield.radio.scenario import Scenario
from cellfield.radio.solvers import umts_state
from cellfield.radio.solvers.admission_control import CallEvents, apply_events_to_peak, shed_calls
from cellfield.radio.solvers.power_control import control_downlink, control_uplink
from cellfield.radio.solvers.umts_state import ABSENT, DROPPED, LATE, NEW, SERVED, UNCOVERED
from cellfield.radio.units import watts

_TOLERANCE = 1e-5
# Enough to tell which cells are over a limit. The final powers are always found to `_TOLERANCE`.
_ROUGH_TOLERANCE = 3e-3


def solve(
    scenario: Scenario,
    links: Links,
    power_w: Floats,
    call: Ints,
    service: Ints,
    arrival: Floats,
    call_state: Ints,
    events: CallEvents | None = None,
) -> umts_state.UmtsSolution:
    """Settle each instant in turn.

    Args:
        power_w: (T, N) the most that each cell can send.
        call: (U,) the call of each user of the links. A call may be there at several instants.
        service, arrival: (C,) each call's service and moment of arrival. The latest is blocked first.
        call_state: (C,) int8, `NEW` at first. It is updated, and so carries calls on to later instants.
        events: if calls come and go within an instant. The solution is then that at its end.
    """
    umts, (n_instants, n_cells), n_slots = scenario.umts, power_w.shape, len(links.user)
    activity = np.array([each.activity for each in scenario.services], dtype=float)
    ul_sir = activity * [10 ** (each.ul_sir_target_db / 10) for each in scenario.services]
    radio = umts_state.UmtsParameters(
        ul_share=ul_sir / (1 + ul_sir),
        dl_sir=activity * [10 ** (each.dl_sir_target_db / 10) for each in scenario.services],
        activity=activity,
        min_user_w=watts(umts.max_user_power_dbm - umts.ul_control_range_db),
        max_user_w=watts(umts.max_user_power_dbm),
        min_link_w=watts(umts.max_link_power_dbm - umts.dl_control_range_db),
        max_link_w=watts(umts.max_link_power_dbm),
        cell_noise_w=watts(umts.cell_noise_dbm),
        user_noise_w=watts(umts.user_noise_dbm),
        common_share=watts(umts.common_power_dbm) / watts(umts.cell_power_dbm),
        non_orthogonal=1.0 - umts.orthogonality,
        ul_admission=float(umts.ul_admission_load),
        dl_admission=float(umts.dl_admission_load),
        ul_congestion=float(umts.ul_congestion_load),
        dl_congestion=float(umts.dl_congestion_load),
        max_iterations=scenario.max_iterations,
    )
    solution = umts_state.UmtsSolution(
        np.zeros((n_instants, umts_state.SENT + 1, n_cells)),
        np.ones(n_instants, dtype=bool),
        np.full(n_slots, ABSENT, dtype=np.int8),
        *np.zeros((3, n_slots), dtype=np.float32),
    )
    slot_call = call[links.user]
    per_slot = service[slot_call], arrival[slot_call], np.zeros(n_slots, dtype=bool)
    per_cell = *np.zeros((7, n_cells)), *np.zeros((2, n_cells), dtype=np.int64)
    work = umts_state.UmtsWorkspace._make([*per_slot, *per_cell])
    if events is None:
        first_event = np.zeros(n_instants + 1, np.int64)
        events = CallEvents(first_event, np.empty(0, np.int64), np.zeros(n_slots, bool))
    _solve(radio, links, power_w, slot_call, call_state, events, work, solution)
    return solution


@kernel
def _solve(
    radio: umts_state.UmtsParameters,
    links: Links,
    power_w: Floats,
    call: Ints,
    call_state: Ints,
    events: CallEvents,
    work: umts_state.UmtsWorkspace,
    out: umts_state.UmtsSolution,
) -> None:
    """The kernel of `solve`. At each instant it settles powers, sheds calls and counts the outcomes."""
    limit_w = work.limit_w
    for now in range(len(power_w)):
        slots = range(links.first_vector[now] * WIDTH, links.first_vector[now + 1] * WIDTH)
        for cell in range(len(limit_w)):
            limit_w[cell] = power_w[now, cell]
            work.received_w[cell], work.sent_w[cell] = radio.cell_noise_w, radio.common_share * limit_w[cell]
        for slot in slots:
            if links.user[slot] >= 0 and call_state[call[slot]] <= SERVED:
                out.state[slot], service = call_state[call[slot]], work.service[slot]
                # Uncovered: even at full power, the user would miss its target in an empty cell.
                best_w = radio.max_user_w * radio.activity[service] * links.server_gain[0, slot]
                if best_w < radio.ul_share[service] * radio.cell_noise_w:
                    out.state[slot] = UNCOVERED if out.state[slot] == NEW else DROPPED

        tolerance, event_slots = _ROUGH_TOLERANCE, events.slot[events.first[now] : events.first[now + 1]]
        is_midway = apply_events_to_peak(links, event_slots, events.is_leaving, work, out)
        while True:
            settled = control_uplink(radio, links, now, tolerance, work, out)
            settled &= control_downlink(radio, links, now, tolerance, work, out)
            if shed_calls(radio, links, now, work, out):
                continue
            if is_midway:  # The peak is settled, so go on to the end of the instant.
                for slot in event_slots:
                    if out.state[slot] == LATE:
                        out.state[slot] = NEW
                    elif out.state[slot] == SERVED and events.is_leaving[slot]:
                        out.state[slot] = ABSENT
                is_midway = False
                continue
            if tolerance > _TOLERANCE:
                tolerance = _TOLERANCE
                continue
            n_missing = 0
            for slot in slots:
                if out.state[slot] <= SERVED and work.misses_target[slot]:
                    out.state[slot] = DROPPED
                    n_missing += 1
            if n_missing == 0:
                break
        out.converged[now] = settled

        for cell in range(len(limit_w)):
            out.cells[now, umts_state.RECEIVED, cell] = work.received_w[cell]
            out.cells[now, umts_state.SENT, cell] = work.sent_w[cell]
        for slot in slots:
            if links.user[slot] >= 0:
                state, cell = max(out.state[slot], SERVED), links.server[0, slot]
                if cell < 0:  # Every cell in reach is off. The loss is counted at one of them.
                    cell = links.heard[links.zone[slot // WIDTH], 0]
                out.cells[now, umts_state.OFFERED, cell] += not events.is_leaving[slot]
                out.cells[now, umts_state.ATTEMPTS, cell] += call_state[call[slot]] == NEW
                out.state[slot] = call_state[call[slot]] = state
                if state != ABSENT:
                    out.cells[now, state, cell] += 1
                if state == SERVED:
                    out.cells[now, umts_state.HANDOVER, cell] += links.server[1, slot] >= 0
                    out.cells[now, umts_state.USER_POWER, cell] += out.ul_power_w[slot]
