from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from radio.by_hand import links_of

from cellfield.core.errors import CellfieldWarning
from cellfield.radio.presets import preset
from cellfield.radio.scenario import Scenario
from cellfield.radio.simulator import simulate
from cellfield.radio.solvers import umts, umts_state
from cellfield.radio.units import watts

NO_CONTROL = {f"{way}_{limit}_load": 1 for way in ("ul", "dl") for limit in ("admission", "congestion")}
SPEECH_GAIN_DB = 10 * np.log10(3840 / 12.2)
SEVEN_CELLS = preset("umts-macro").with_settings(rings=1, sectors=1, site_spacing_m=1500, users_per_cell=22)


def solved(gains, window_db=0, fate=umts_state.NEW, service=None, **settings):
    scenario, n_users = Scenario().with_settings(NO_CONTROL | settings), len(gains)
    power_w = np.full((1, gains.shape[1]), watts(scenario.umts.cell_power_dbm))
    calls, service = np.arange(n_users), np.zeros(n_users, dtype=int) if service is None else service
    fate = np.broadcast_to(fate, n_users).astype(np.int8)
    result = umts.solve(scenario, links_of(gains, window_db), power_w, calls, service, calls / n_users, fate)
    assert result.converged.all()
    return result, result.cells[0], result.state[:n_users]


def twin_cells(n_users, other_share):
    """Two cells with `n_users` each at 130 dB, who reach the other cell with this share of that."""
    return 1e-13 * np.repeat([[1, other_share], [other_share, 1]], n_users, axis=0)


def test_uplink_closed_forms():
    speech = {"ul_sir_target_db": 5 - SPEECH_GAIN_DB, "dl_sir_target_db": -30}
    _, cells, _ = solved(twin_cells(50, 0.65), activity=0.67, **speech)
    rise = cells[umts_state.RECEIVED] / watts(-103)
    assert 1 - 1 / rise == pytest.approx(0.55162, abs=2e-5)
    assert 10 * np.log10(rise) == pytest.approx(3.4836, abs=2e-4)

    result, cells, _ = solved(np.full((50, 1), 1e-13), **speech)
    assert 10 * np.log10(cells[umts_state.RECEIVED] / watts(-103)) == pytest.approx(2.9873, abs=2e-4)
    assert 10 * np.log10(result.ul_power_w[:50]) + 30 - 130 == pytest.approx(-120.036, abs=1e-3)


@pytest.mark.parametrize(("other_share", "activity", "pole"), [(0.65, 0.67, 90.64), (0, 1, 100.53)])
def test_a_cell_holds_no_more_than_its_pole_capacity(other_share, activity, pole):
    settings = {"ul_sir_target_db": 5 - SPEECH_GAIN_DB, "dl_sir_target_db": -40, "activity": activity}
    below, above = (
        solved(twin_cells(count, other_share), max_user_power_dbm=60, ul_control_range_db=100, **settings)[2]
        for count in (int(pole), int(pole) + 1)
    )
    assert (below == umts_state.SERVED).all() and (above != umts_state.SERVED).any()


@pytest.mark.parametrize(("own_signal_interferes", "total_w"), [(True, 7.1551), (False, 7.0517)])
def test_downlink_closed_form(own_signal_interferes, total_w):
    """The simulator solves the first form. The second is the first with a lower target."""
    sir = 10 ** ((7.9 - SPEECH_GAIN_DB) / 10)
    sir /= 1 if own_signal_interferes else 1 + 0.4 * sir
    settings = {"dl_sir_target_db": 10 * np.log10(sir), "common_power_dbm": 10 * np.log10(2000)}
    _, cells, _ = solved(twin_cells(30, 0.65), orthogonality=0.6, **settings)
    assert cells[umts_state.SENT] == pytest.approx(total_w, abs=3e-4)


def slow_power_control(gains, window_db, ul_sir, dl_sir, activity):
    """Each user scales its power by its target over its SIR, until nothing moves. Powers are means."""
    legs = [
        [c for c in np.argsort(-row)[:2] if row[c] >= row.max() * 10 ** (-window_db / 10)] for row in gains
    ]
    up, down = np.full(len(gains), 1e-6), np.full(len(gains), 1e-3)
    for _ in range(120):
        received = watts(-103) + up @ gains
        sent = watts(36) + np.array(
            [sum(p for p, on in zip(down, legs, strict=True) if c in on) for c in range(4)]
        )
        for user, row in enumerate(gains):
            busy = activity[user]
            sir = max(up[user] * row[c] / busy / (received[c] - up[user] * row[c]) for c in legs[user])
            up[user] = np.clip(up[user] * ul_sir[user] / sir, busy * watts(-50), busy * watts(21))
            heard = watts(-99) + sent @ row
            sir = sum(down[user] * row[c] / busy / (heard - 0.6 * sent[c] * row[c]) for c in legs[user])
            down[user] = np.clip(down[user] * dl_sir[user] / sir, busy * watts(8), busy * watts(33))
    return received, sent, up, down


@pytest.mark.parametrize("seed", range(3))
def test_power_control_agrees_with_a_slow_twin(seed):
    rng = np.random.default_rng(seed)
    gains = 10 ** (-(rng.uniform(72, 135, (60, 1)) + rng.uniform(0, 18, (60, 4))) / 10)
    service = (rng.random(60) < 0.15).astype(int)
    services = [
        {"name": "speech", "activity": 0.6},
        {"name": "data", "ul_sir_target_db": -12, "dl_sir_target_db": -12},
    ]
    result, cells, state = solved(gains, 3, service=service, services=services)
    kept = state == umts_state.SERVED
    assert kept.sum() > 50 and cells[umts_state.HANDOVER].sum() > 10
    targets = (
        np.array(pair)[service[kept]] for pair in ([10**-1.8, 10**-1.2], [10**-1.7, 10**-1.2], [0.6, 1])
    )
    found = (
        cells[umts_state.RECEIVED],
        cells[umts_state.SENT],
        result.ul_power_w[:60][kept],
        result.dl_power_w[:60][kept],
    )
    for ours, slow in zip(found, slow_power_control(gains[kept], 3, *targets), strict=True):
        np.testing.assert_allclose(ours, slow, rtol=1e-4)


def test_admission_blocks_the_latest_new_calls_and_spares_those_going_on():
    fate = np.where(np.arange(60) >= 50, umts_state.SERVED, umts_state.NEW)
    *_, state = solved(np.full((60, 1), 1e-12), fate=fate, ul_admission_load=0.5)
    # Each takes 0.0156 of the uplink, so 32 fit.
    assert np.flatnonzero(state == umts_state.BLOCKED).tolist() == list(range(22, 50))


def test_load_control_drops_the_costliest_calls():
    gains = np.geomspace(1e-11, 1e-13, 40)[:, None]
    *_, state = solved(gains, fate=umts_state.SERVED, ul_admission_load=0.3, ul_congestion_load=0.5)
    assert state.tolist() == [umts_state.SERVED] * 32 + [umts_state.DROPPED] * 8


def test_users_out_of_power_are_lost():
    # 21 dBm reaches an empty cell over 142.07 dB, and one at half load over 139.
    losses_db = np.array([120] * 32 + [138, 141, 143])
    *_, state = solved(10 ** (-losses_db[:, None] / 10))
    assert state[-3:].tolist() == [umts_state.SERVED, umts_state.DROPPED, umts_state.UNCOVERED]


def test_two_db_on_the_uplink_target_scale_a_light_load_by_1_58():
    light = preset("umts-macro").with_settings(users_per_cell=5)
    high, low = (
        simulate(light.with_settings(ul_sir_target_db=db), 50)["ul_load"].mean() for db in (-18, -20)
    )
    assert high / low == pytest.approx(1.58, abs=0.02)


def test_the_preset_runs_at_about_half_load():
    result = simulate("umts-macro", 100)
    assert 0.45 < result["ul_load"].mean() < 0.55 and np.percentile(result["ul_load"], 99.9) < 0.8
    assert result["users"].sum() > 0.999 * result["attempts"].sum()


@pytest.mark.parametrize(
    "settings", [{"scale": 4}, {"scale": 2, "dl_sir_target_db": -11}, NO_CONTROL | {"scale": 4}]
)
def test_overload_keeps_the_limits_and_accounts_for_every_call(settings):
    scenario = SEVEN_CELLS.with_settings(settings)
    result = simulate(scenario, 30)
    assert result["converged"].all() and result["users"].sum() < 0.9 * result["attempts"].sum()
    assert result["ul_load"].max() < scenario.umts.ul_admission_load + 1e-4
    assert result["dl_load"].max() < scenario.umts.dl_admission_load + 1e-4
    assert (
        result["attempts"] == sum(result[name] for name in ("users", "blocked", "dropped", "uncovered"))
    ).all()


def erlang_b(erlangs, channels):
    blocking = 1.0
    for n in range(1, channels + 1):
        blocking = erlangs * blocking / (n + erlangs * blocking)
    return blocking


@pytest.mark.parametrize(
    ("erlangs", "channels", "blocking"),
    [
        *[(1, 1, 0.5), (2, 2, 0.4), (5, 10, 0.0183846), (10, 10, 0.2145823), (20, 30, 0.0084575)],
        *[(100, 100, 0.0757005), (5.084, 10, 0.02), (21.932, 30, 0.02), (87.972, 100, 0.02)],
    ],
)
def test_dynamic_blocking_is_erlang_b(erlangs, channels, blocking):
    """A lone cell whose admission limit lies between `channels` users and one more."""
    assert erlang_b(erlangs, channels) == pytest.approx(blocking, rel=1e-3)
    share, holding_s = 0.5 / (channels + 0.5), 100
    scenario = Scenario().with_settings(
        {"mode": "dynamic", "rings": 0, "sectors": 1, "site_spacing_m": 300, "shadowing_sd_db": 0},
        users_per_cell=erlangs,
        holding_time_s=holding_s,
        step_s=holding_s / 10,
        period_s=200 * holding_s,
        ul_sir_target_db=10 * np.log10(share / (1 - share)),
        ul_admission_load=0.5,
        ul_control_range_db=100,
        dl_sir_target_db=-40,
    )
    result = simulate(scenario, 12 if channels == 100 else 30)
    shares = result["blocked"] / result["attempts"]
    # With steps this long, arrivals that saw all their step's departures would be blocked up to 20% less.
    assert abs(shares.mean() - blocking) < 3 * shares.std(ddof=1) / len(shares) ** 0.5
    assert result["offered_users"].mean() == pytest.approx(erlangs, rel=0.04) and not result["dropped"].any()


def test_dynamic_snapshots_are_correlated_also_across_blocks_and_users_move():
    scenario = SEVEN_CELLS.with_settings(mode="dynamic", holding_time_s=10, speed_kmh=36)
    result = simulate(scenario, 2000, mobiles=True)
    users = result["users"] - result["users"].mean(axis=0)
    assert (users[10:] * users[:-10]).mean() / users.var() > 0.2
    assert abs((users[80:] * users[:-80]).mean() / users.var()) < 0.1
    assert result["users"].mean() == pytest.approx(22, rel=0.03)
    track = pl.col("snapshot", "x_m", "y_m").diff().over("mobile")
    steps = result.mobiles.select(
        track, changed=pl.col("cell").ne(pl.col("cell").shift()).over("mobile")
    ).drop_nulls()
    assert (steps["snapshot"] == 1).all() and steps["changed"].any()
    assert np.hypot(steps["x_m"], steps["y_m"]).to_numpy() == pytest.approx(10, abs=0.01)
    present = result.mobiles.group_by("snapshot").agg("mobile").sort("snapshot")["mobile"].to_list()
    assert min(len(set(now) & set(later)) / len(now) for now, later in pairwise(present)) > 0.75


def test_an_iteration_that_does_not_settle_gives_no_number():
    with pytest.warns(CellfieldWarning, match="3 of 3 snapshots did not converge"):
        result = simulate(SEVEN_CELLS.with_settings(max_iterations=2), 3)
    assert not result["converged"].any() and result.table()["ul_load"].null_count() == 21
