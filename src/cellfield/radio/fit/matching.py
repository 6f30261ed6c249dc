"""Making a first guess agree with the counters: where users are, and what they cost in PRBs."""

from typing import Any

import numpy as np

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.radio.deployment import Deployment
from cellfield.radio.fit.first_guess import SAME_PLACE_M, users_per_load
from cellfield.radio.fit.measured import MeasuredNetwork, known_means, ratio_of_sums
from cellfield.radio.layout import carrier_medians
from cellfield.radio.scenario import Scenario
from cellfield.radio.solvers import lte
from cellfield.radio.solvers.modes import solve_expected
from cellfield.radio.traffic.traffic_map import TrafficMap

# The median cell's PRB use, if neither that nor a volume was measured.
ASSUMED_PRB = 0.3
_SATURATED_PRB = 0.95
# How far a mean distance (as a share) and a mean CQI are trusted, and how large a bias is expected.
_DISTANCE_SD, _CQI_SD, _BIAS_SD = 0.1, 0.5, 1.5
_NEWTON_STEPS = 3
# Shadowing is sought between these, if so many cells have handovers. Farther neighbours count as this far.
_SHADOWINGS_DB, _FEWEST_SOURCES, _FARTHEST_RADII = (7.0, 16.0), 12, 4
# What a user costs beyond its carrier's usual is its own appetite to this power, and else the cell's doing.
_APPETITE_POWER = 0.75
_MOST_FACTOR = 1000


def with_shadowing(guess: Scenario, measured: MeasuredNetwork) -> Scenario:
    """With the shadowing under which borders lie between masts as far apart as those of the handovers.

    The more shadowing, the more a cell's area is broken up, and the farther away an outage sends its users.
    """
    cells, (source, target) = measured.cells, measured.handovers[:, :2].astype(int).T
    carrier, radius_m = cells["carrier"].fill_null("").to_numpy(), cells["radius_m"].to_numpy()
    has_counts = np.isin(np.arange(len(cells)), source)
    is_counted = np.arange(len(cells)) < measured.n_counted

    def reach(source: Ints, target: Ints, weight: Floats) -> float:
        """The mean distance between the two masts, in radii, with each source counting alike."""
        away_m = np.hypot(*(measured.positions_m[source] - measured.positions_m[target]).T)
        weight = weight * has_counts[source] * is_counted[target] * (carrier[source] == carrier[target])
        weight = weight * (away_m > SAME_PLACE_M)
        totals = np.bincount(source, weight, len(cells))
        if np.count_nonzero(totals) < _FEWEST_SOURCES:
            return np.nan
        radii = np.minimum(away_m / radius_m[source], _FARTHEST_RADII)
        return float(np.average(radii, weights=weight / np.maximum(totals[source], 1e-30)))

    if np.isnan(seen := reach(source, target, measured.handovers[:, 2])):
        return guess
    simulated = []
    for sd_db in _SHADOWINGS_DB:
        base_map = TrafficMap(with_section(guess, "propagation", shadowing_sd_db=sd_db))
        borders = base_map.borders(base_map.area).tocoo()
        simulated.append(reach(borders.row, borders.col, borders.data))
    if not (np.diff(simulated) > 0).all():
        return guess
    sd_db = round(float(np.interp(seen, simulated, _SHADOWINGS_DB)), 1)
    return with_section(guess, "propagation", shadowing_sd_db=sd_db)


def matched(guess: Scenario, measured: MeasuredNetwork) -> Deployment:
    """The deployment of a `first_guess`, or of a variant of it, with every cell's factors fitted.

    The neighbours interfere as the counters say, so each cell is fitted alone and nothing is iterated.
    """
    # One pass of the solver, from the measured PRB use as background.
    deployment = Deployment(guess.model_copy(update={"max_iterations": 1}))
    loads, prb = (padded(each[~measured.is_held_out], measured) for each in (measured.loads, measured.prb))
    usual_prb = float(np.nanmedian(known_means(prb))) if measured.has_prb else ASSUMED_PRB
    network_prb = np.nan_to_num(known_means(prb.T), nan=usual_prb)
    sending = np.where(np.isnan(prb), network_prb[:, None], prb).clip(0, 1)
    users = np.nan_to_num(loads).clip(0) * users_per_load(measured)
    if biases := _biases(deployment, measured, users, sending):
        deployment = Deployment(_with_cells(deployment.scenario, biases), deployment.traffic_map)
    needed = _one_pass(deployment, users, sending).cells[:, lte.LOAD] - sending
    is_volume, factors = not np.isnan(measured.mbps_per_load), {}
    needs = needed.mean(axis=0)
    busy_need = float(np.median(needs[needs > 1e-9])) if (needs > 1e-9).any() else 1.0
    if measured.has_prb:
        cost = _costs(needed, prb, users > 0)
        level = float(np.nanmedian(cost)) if np.isfinite(cost).any() else 1.0
        factors = _cell_factors(deployment, cost / level, 0 if is_volume else _APPETITE_POWER)
    elif is_volume:
        level, usual_prb = 1.0, min(busy_need, 1)
    else:
        level = ASSUMED_PRB / busy_need
    factors["background_load"] = deployment.cells.given("background_load", np.nan) + usual_prb
    scenario = _with_level(_with_cells(deployment.scenario, factors), level, is_volume)
    scenario = scenario.model_copy(update={"max_iterations": guess.max_iterations})
    return Deployment(scenario, deployment.traffic_map)


def padded(values: Floats, measured: MeasuredNetwork) -> Floats:
    """(T, cells) from (T, N), with NaN for the cells that have no counters."""
    return np.pad(
        values.astype(float), ((0, 0), (0, len(measured.cells) - values.shape[1])), constant_values=np.nan
    )


def solved(deployment: Deployment, users: Floats, power_w: Floats | None = None) -> lte.LteSolution:
    """The solution for (T, cells of the base network) users."""
    attached = deployment.attached(deployment.cells.power_w if power_w is None else power_w)
    return solve_expected(deployment, attached, users[:, deployment.demand.home])


def _one_pass(deployment: Deployment, users: Floats, sending: Floats) -> lte.LteSolution:
    deployment.lte_cells = deployment.lte_cells._replace(background_load=sending)
    return solved(deployment, users)


def _costs(needed: Floats, prb: Floats, has_users: Bools) -> Floats:
    """(cells,) measured over simulated PRB use; NaN if unknown. A full cell shows only a lower bound."""
    is_known = has_users & ~np.isnan(prb) & (needed > 1e-9)
    ratios = np.array([ratio_of_sums(prb, needed, is_known & rows) for rows in (prb < _SATURATED_PRB, True)])
    free, bound = np.where(ratios > 0, ratios, np.nan)
    usual = np.nanmedian(free) if np.isfinite(free).any() else 0
    return np.asarray(np.where(np.isnan(free), np.maximum(bound, usual), np.fmax(free, bound)))


def _cell_factors(deployment: Deployment, cost: Floats, appetite_power: float) -> dict[str, Floats]:
    """A carrier's usual cost, as of an unstated bandwidth, stays with its cells when users move."""
    cost = cost.clip(1 / _MOST_FACTOR, _MOST_FACTOR)
    usual = carrier_medians(cost, deployment.cells.carrier, 1)
    own = np.nan_to_num(cost / usual, nan=1)
    factors = {"rate_factor": 1 / (usual * own ** (1 - appetite_power))}
    return factors | ({"demand_factor": own**appetite_power} if appetite_power else {})


def _biases(
    deployment: Deployment, measured: MeasuredNetwork, users: Floats, sending: Floats
) -> dict[str, Floats]:
    """The biases that bring each cell's mean distance and CQI toward the measured, by Gauss-Newton steps."""
    seen = measured.cells.select("distance_m", "cqi").to_numpy()
    if np.isnan(seen).all():
        return {}
    base_map, n_cells = deployment.traffic_map, len(seen)
    busy = np.average(sending, axis=0, weights=users.sum(axis=1) + 1e-12)[None]
    links = deployment.attached(deployment.cells.power_w).links
    sinr_db, taken = np.zeros(len(base_map.edge)), links.user >= 0
    sinr_db[links.user[taken]] = _one_pass(deployment, users[:1], busy).sinr_db[taken]
    values = np.stack([base_map.servers.distance_m, np.searchsorted(lte.CQI_FROM_DB, sinr_db)])
    features, home = np.stack([base_map.relative_distance, base_map.edge]), base_map.servers.best
    noise = np.column_stack([_DISTANCE_SD * np.fmax(seen[:, 0], 50), np.full(n_cells, _CQI_SD)])
    start, biases = base_map.following_handovers(deployment.cells), np.zeros((n_cells, 2))
    for _ in range(_NEWTON_STEPS):
        weight = base_map.biased(start, *biases.T)
        total = np.bincount(home, weight, n_cells)

        def mean(terms: Floats, share: Floats = weight / total[home]) -> Floats:
            return np.column_stack([np.bincount(home, share * each, n_cells) for each in terms])

        means, centred = mean(values), features - mean(features).T[:, home]
        errors = np.where(total[:, None] > 0, seen - means, np.nan)
        if np.isfinite(errors[:, 1]).any():
            errors[:, 1] -= np.nanmedian(errors[:, 1])  # Phones and vendors differ in the CQI's level.
        slopes = np.stack([mean(each * centred) for each in values], axis=1)
        slopes *= (~np.isnan(errors) / noise)[:, :, None]
        pull = np.einsum("nij,ni->nj", slopes, np.nan_to_num(errors) / noise) - biases / _BIAS_SD**2
        curvature = np.einsum("nij,nik->njk", slopes, slopes) + np.eye(2) / _BIAS_SD**2
        biases += np.linalg.solve(curvature, pull[..., None])[..., 0].clip(-_BIAS_SD, _BIAS_SD)
    return {"distance_bias": biases[:, 0], "edge_bias": biases[:, 1]}


def _with_cells(scenario: Scenario, columns: dict[str, Floats]) -> Scenario:
    """With (cells,) values for some attributes of `Cell`. NaN is a blank."""
    cells = tuple(
        cell.model_copy(
            update={
                name: None if np.isnan(each[at]) else float(f"{each[at]:.4g}")
                for name, each in columns.items()
            }
        )
        for at, cell in enumerate(scenario.layout.cells)
    )
    return with_section(scenario, "layout", cells=cells)


def _with_level(scenario: Scenario, cost: float, is_volume: bool) -> Scenario:
    """With the whole network's cost: in the users' bit rate or, if that was measured, in the efficiency."""
    if not is_volume:
        service = scenario.services[0].model_copy(update={"bit_rate_mbps": min(cost, 10_000)})
        return scenario.model_copy(update={"services": (service,)})
    radio = scenario.lte
    speed = min(1 / cost, 100 / radio.max_bits_per_hz)
    return with_section(
        scenario, "lte", efficiency=radio.efficiency * speed, max_bits_per_hz=radio.max_bits_per_hz * speed
    )


def with_section(scenario: Scenario, section: str, **values: Any) -> Scenario:
    """A copy with some values of one section replaced. Unlike `with_settings`, it checks nothing."""
    return scenario.model_copy(update={section: getattr(scenario, section).model_copy(update=values)})
