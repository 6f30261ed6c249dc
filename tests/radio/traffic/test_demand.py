import numpy as np
import pytest

from cellfield.radio.presets import preset
from cellfield.radio.scenario import Scenario
from cellfield.radio.simulator import Simulator, simulate

UMTS = preset("umts-macro").with_settings(rings=1, sectors=1, site_spacing_m=1500, users_per_cell=22)
LTE = preset("lte-macro").with_settings(rings=1)
STEADY = LTE.with_settings(daily_profile="flat", cell_noise_sd=0, network_noise_sd=0, unevenness_sd=0)


def test_users_are_poisson_with_the_noise_and_hot_spot_asked_for():
    spot = {"x_m": 600, "y_m": -300, "radius_m": 20, "share": 0.06}
    result = simulate(UMTS.with_settings(network_noise_sd=0.12, hot_spots=[spot]), 4000, mobiles=True)
    totals, users = result["offered_users"].sum(axis=1), result.mobiles
    assert totals.mean() == pytest.approx(154, rel=0.01)
    assert totals.var() == pytest.approx(154 + (0.12 * 154) ** 2, rel=0.07)
    assert (np.hypot(users["x_m"] - 600, users["y_m"] + 300) < 20.01).mean() == pytest.approx(0.06, abs=0.002)


def test_users_fill_the_hexagon_evenly():
    users = simulate(UMTS.with_settings(min_distance_m=0), 500, mobiles=True).mobiles
    sites_m = Simulator(UMTS).cell_table().select("x_m", "y_m").to_numpy()
    squares = ((users.select("x_m", "y_m").to_numpy()[:, None] - sites_m) ** 2).sum(axis=2).min(axis=1)
    assert squares.mean() == pytest.approx(5 / 36 * 1500**2, rel=0.01) and squares.max() < 1500**2 / 3 + 1


def test_the_daily_profile_follows_the_clock():
    scenario = STEADY.with_settings(daily_profile=list(range(1, 25)), start="2026-05-01 22:00", scale=0.01)
    result = simulate(scenario.with_settings(period_s=1800), 6)
    assert result["users"].mean(axis=1) == pytest.approx(0.15 * np.array([23, 23, 24, 24, 1, 1]), rel=1e-5)
    assert str(result.network()["time"][5]) == "2026-05-02 00:30:00"
    assert simulate(scenario.with_settings(period_s=86_400), 1)["users"].mean() == pytest.approx(0.15 * 12.5)


def test_traffic_per_cell_and_an_event_with_its_own_service():
    services = [{"name": "web", "bit_rate_mbps": 1}, {"name": "video", "bit_rate_mbps": 5, "weight": 0}]
    event = {"cell": "S2A", "users": 4, "service": "video", "start_h": 1, "end_h": 2}
    result = simulate(STEADY.with_settings(services=services, cell_users={"S1B": 3}, hot_spots=[event]), 3)
    assert result["users"][0, 1] == pytest.approx(3)
    assert np.diff(result["offered_mbps"].sum(axis=1)) == pytest.approx([20, -20], rel=1e-4)
    assert np.diff(result["users"][:2, 3:6].sum(axis=1)) > 2


def test_users_gather_toward_handovers_and_by_their_bias():
    def users_of_middle(**fitted):
        """The mean x and the mean distance of the users of the middle cell of three."""
        places = {"west": -1000, "middle": 0, "east": 1000}
        cells = [{"name": name, "x_m": x_m, "y_m": 0} for name, x_m in places.items()]
        cells[1] |= fitted
        layout, propagation = {"cells": cells}, {"shadowing_sd_db": 0}
        scenario = Scenario(technology="lte", mode="mean", layout=layout, propagation=propagation)
        deployment = Simulator(scenario).deployment
        servers = deployment.traffic_map.servers
        shares = deployment.demand.share * (servers.best == 1)
        return shares @ deployment.points.places[0], shares @ servers.distance_m

    x_m, distance_m = users_of_middle()
    assert users_of_middle(handovers={"east": 90, "west": 10})[0] > x_m + 100
    assert users_of_middle(handovers={"east": 10, "west": 90})[0] < x_m - 100
    assert users_of_middle(distance_bias=1)[1] > 1.1 * distance_m
