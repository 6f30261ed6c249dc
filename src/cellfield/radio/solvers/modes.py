"""The static, mean and dynamic modes. Each places users over a run of instants, and calls a solver."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.radio.channel.links import X, Y
from cellfield.radio.deployment import Attached, Deployment
from cellfield.radio.draws import Keys, branch, ranks_within, uniform
from cellfield.radio.mobiles import mobile_table
from cellfield.radio.scenario import Scenario
from cellfield.radio.solvers import lte, umts
from cellfield.radio.solvers.admission_control import order_events
from cellfield.radio.solvers.umts_state import NEW, UmtsSolution
from cellfield.radio.traffic.spans import Spans, cut_instants

# As many links as stay in a core's cache while it works on them.
LINKS_AT_ONCE = 1_500_000
# A block replays this many holding times before its start, which misses e^-8 of the calls in progress.
_WARM_UP_HOLDING_TIMES = 8
# Users move on circles, which keeps the traffic where the scenario put it.
_TURNING_RADIUS_M = 250
# The labels of a call's random numbers.
_ARRIVAL, _LENGTH, _HEADING, _DEPARTURE = range(4)


@dataclass(frozen=True)
class SolvedSpans:
    """T solved spans: the solver's (T, rows, N) `cells`, each cell's full power, and perhaps the users."""

    spans: Spans
    cells: Floats
    converged: Bools
    power_w: Floats
    mobiles: pl.DataFrame | None = None


class _Calls(NamedTuple):
    """The dynamic mode's calls: each one's first and last step, user point, service, random key and state."""

    starts: Ints
    ends: Ints
    point: Ints
    service: Ints
    keys: Keys
    state: Ints


def warm_up_steps(scenario: Scenario) -> int:
    """How many steps of the dynamic mode are replayed before a block."""
    longest_s = max(service.holding_time_s for service in scenario.services)
    return math.ceil(_WARM_UP_HOLDING_TIMES * longest_s * scenario.instants / scenario.period_s)


def solve_instants(
    deployment: Deployment, seed: int, start: int, stop: int, mobiles: bool
) -> Iterator[SolvedSpans]:
    """The instants from `start` up to `stop`, a few at a time."""
    if deployment.scenario.mode == "dynamic":
        yield from _solve_dynamic(deployment, seed, start, stop, mobiles)
        return
    spans = cut_instants(deployment.scenario, start, stop)
    for first, last in _solver_ranges(deployment, 0, len(spans)):
        if deployment.scenario.mode == "mean":
            yield _solve_mean(deployment, seed, spans[first:last])
        else:
            yield _solve_static(deployment, seed, spans[first:last], mobiles)


def _solver_ranges(deployment: Deployment, start: int, stop: int) -> Iterator[tuple[int, int]]:
    """The (first, stop) of each call to a solver. The mean mode reuses its links, so it takes more."""
    size = max(1, int(LINKS_AT_ONCE / deployment.links_per_instant))
    size *= 4 if deployment.scenario.mode == "mean" else 1
    return ((first, min(first + size, stop)) for first in range(start, stop, size))


def _solve_static(deployment: Deployment, seed: int, spans: Spans, mobiles: bool) -> SolvedSpans:
    """Monte Carlo drops: each instant has its own Poisson users and shadowing."""
    scenario, points, power_w = deployment.scenario, deployment.points, deployment.power_w(spans)
    users = deployment.demand.draw(seed, spans.instant, deployment.demand.mean_users(seed, spans))
    places, site = points.places.take(users.point, axis=1), deployment.draw_sites(users.point, users.keys)
    demand_factor = deployment.demand.demand_factor[users.point]
    window_db = scenario.umts.soft_handover_window_db if scenario.technology == "umts" else 0
    maps, service = deployment.radio.shadowing_maps(seed, spans.instant), users.service
    links = deployment.channel.link(places, site, users.instant, power_w, maps, window_db)
    solution: UmtsSolution | lte.LteSolution
    if scenario.technology == "umts":
        call_state, arrival = np.full(len(site), NEW, dtype=np.int8), uniform(branch(users.keys, _ARRIVAL))
        solution = umts.solve(scenario, links, power_w, np.arange(len(site)), service, arrival, call_state)
    else:
        vectors = np.column_stack([links.first_vector[:-1], links.first_vector[1:]])
        demand_mbps = lte.service_demand_mbps(scenario)[service[links.user]] * demand_factor[links.user]
        each = np.ones((1, len(links.user)))
        solution = lte.solve(scenario, links, power_w, vectors, each, demand_mbps, deployment.lte_cells)
    table = None
    if mobiles:
        table = mobile_table(deployment, spans, links, solution, places, service, users.keys, demand_factor)
    return SolvedSpans(spans, solution.cells, solution.converged, power_w, table)


def _solve_mean(deployment: Deployment, seed: int, spans: Spans) -> SolvedSpans:
    """No users are drawn: every user point carries its expected number."""
    power_w, means = deployment.power_w(spans), deployment.demand.mean_users(seed, spans)
    solutions = []
    changes = np.flatnonzero((power_w[1:] != power_w[:-1]).any(axis=1)) + 1
    for steady in np.split(np.arange(len(spans)), changes):  # Spans in which no cell's power changes.
        solutions.append(solve_expected(deployment, deployment.attached(power_w[steady[0]]), means[steady]))
    cells = np.concatenate([solution.cells for solution in solutions])
    return SolvedSpans(spans, cells, np.concatenate([solution.converged for solution in solutions]), power_w)


def solve_expected(deployment: Deployment, attached: Attached, mean_users: Floats) -> lte.LteSolution:
    """The loads for (T, sources) expected numbers of users."""
    scenario, demand, links, point = deployment.scenario, deployment.demand, attached.links, attached.point
    shares = (demand.share[point] * attached.share).astype(np.float32)
    users = mean_users.astype(np.float32).take(demand.source[point], axis=1) * shares
    usual_mbps = demand.service_shares @ lte.service_demand_mbps(scenario)
    demand_mbps = usual_mbps[demand.source[point]] * demand.demand_factor[point]
    power_w = np.tile(attached.power_w, (len(users), 1))
    vectors = np.tile(links.first_vector, (len(users), 1))
    return lte.solve(scenario, links, power_w, vectors, users, demand_mbps, deployment.lte_cells)


def _solve_dynamic(
    deployment: Deployment, seed: int, start: int, stop: int, mobiles: bool
) -> Iterator[SolvedSpans]:
    """Calls arrive, move and end. They depend only on the seed and their step, so a warm-up replays them."""
    scenario, points, demand = deployment.scenario, deployment.points, deployment.demand
    step_s = scenario.period_s / scenario.instants
    end_chance = step_s / np.array([service.holding_time_s for service in scenario.services])
    speed_kmh = np.array([service.speed_kmh for service in scenario.services])
    turn_per_step = speed_kmh / 3.6 * step_s / _TURNING_RADIUS_M
    calls = _Calls._make([*np.empty((4, 0), np.int64), np.empty(0, np.uint64), np.empty(0, np.int8)])
    warm_up = _solver_ranges(deployment, start - warm_up_steps(scenario), start)
    for first, last in (*warm_up, *_solver_ranges(deployment, start, stop)):
        spans = cut_instants(scenario, first, last)
        first_span = np.searchsorted(spans.instant, np.arange(first, last + 1))
        means = np.add.reduceat(demand.mean_users(seed, spans) * spans.share[:, None], first_span[:-1])
        new = demand.draw(seed, np.arange(first, last), means, end_chance)
        # Geometric lengths are the exponential ones of stepped time, and have exactly the mean asked for.
        lengths = np.log(uniform(branch(new.keys, _LENGTH))) / np.log1p(-end_chance[new.service])
        new_starts, new_states = first + new.instant, np.full(len(lengths), NEW, np.int8)
        new_ends = new_starts + np.ceil(lengths).astype(np.int64)
        added = _Calls(new_starts, new_ends, new.point, new.service, new.keys, new_states)
        continuing = calls.ends >= first
        calls = _Calls._make(np.append(old[continuing], more) for old, more in zip(calls, added, strict=True))
        starts, ends, point, service, keys, call_state = calls

        # A user for each call and span. A call is there in the step in which it ends, and may block another.
        since = first_span[np.maximum(starts, first) - first]
        call, step = ranks_within(first_span[np.minimum(ends + 1, last) - first] - since)
        span = since[call] + step
        now = spans.instant[span]
        heading = (2 * np.pi * uniform(branch(keys, _HEADING))).astype(np.float32)
        turned = heading[call] + (turn_per_step[service[call]] * (now - starts[call])).astype(np.float32)
        places = points.places.take(point[call], axis=1)
        places[X] += _TURNING_RADIUS_M * (np.cos(turned) - np.cos(heading)[call])
        places[Y] += _TURNING_RADIUS_M * (np.sin(turned) - np.sin(heading)[call])

        power_w, maps = deployment.power_w(spans), deployment.radio.shadowing_maps(seed, spans.instant)
        window_db = scenario.umts.soft_handover_window_db
        site = deployment.draw_sites(point, keys)
        links = deployment.channel.link(places, site[call], span, power_w, maps, window_db)
        arrival, is_leaving = uniform(branch(keys, _ARRIVAL)), now == ends[call]
        moment = np.where(now == starts[call], arrival[call], np.nan)
        moment[is_leaving] = uniform(branch(keys[call[is_leaving]], _DEPARTURE))
        events = order_events(links, moment, is_leaving)
        solution = umts.solve(scenario, links, power_w, call, service, arrival, call_state, events)
        if first >= start:
            table = None
            if mobiles:
                own = service[call], keys[call], demand.demand_factor[point[call]]
                table = mobile_table(deployment, spans, links, solution, places, *own)
            yield SolvedSpans(spans, solution.cells, solution.converged, power_w, table)
