import numpy as np
import pytest
from made_up import daily_loads
from scipy.special import expit, logit
from scipy.stats import binom, norm

from cellfield import InputError, Model, Monitor, Network
from cellfield.monitoring.counts import CountScatter

MODEL = Model(Network.square(10, 10), coupling=0.15, sensitivity=0.6, threshold=2.0, shock_sd=0.1)


def healthy(hours, seed):
    loads = daily_loads(hours, 100, seed)
    return MODEL.sample(loads, seed=seed).astype(float), loads


@pytest.fixture(scope="module")
def monitor():
    return Monitor(MODEL, 0.02).calibrate(*healthy(600, 0))


@pytest.mark.parametrize("known", [22, 500, 100_000])
@pytest.mark.parametrize(("share", "spread"), [(0.02, 0.01), (0.05, 1.0), (0.4, 0.3), (0.9, 0.5)])
def test_tails_match_numerical_integration(known, share, spread):
    scatter, shocks = CountScatter(0.0, 1.0, np.log(spread), 0.0), np.linspace(-8, 8, 8001)
    given = np.array([known]), np.array([share])
    for chance in (0.5, 0.01, 1e-4):
        count = scatter.highest_count(*given, chance)
        tails = binom.sf(count[0] - 1, known, expit(logit(share) + spread * shocks))
        truth = np.average(tails, weights=norm.pdf(shocks))
        assert scatter.chance_of_at_least(count, *given)[0] == pytest.approx(truth, rel=0.3)
        assert truth > 0.75 * chance


@pytest.mark.parametrize("known", [300, 100_000])
def test_strong_shocks_keep_the_rate(known):
    rng, centres = np.random.default_rng(0), -3 + 1.3 * np.cos(np.arange(6000) * np.pi / 12)
    history = rng.binomial(known, expit(rng.normal(centres, 1))), np.full(6000, known), expit(centres + 0.4)
    assert 0.005 < np.mean(CountScatter.fit(*history).chance_of_at_least(*history) <= 0.01) < 0.015


def test_healthy_hours_alarm_at_about_the_rate_busy_or_not(monitor):
    scores = monitor.score(*healthy(2400, 1))
    alarms, busy = scores["alarm"].to_numpy(), np.abs(np.arange(2400) % 24 - 18) <= 3
    assert 0.005 < alarms.mean() < 0.03
    assert alarms[busy].mean() < 0.04
    assert (scores["alarm"] == (scores["observed_share"] > scores["high_share"])).all()


def test_incidents_in_the_history_are_found_although_they_exceed_the_rate():
    states, loads = healthy(480, 2)
    unspoilt = Monitor(MODEL, 0.01).calibrate(states, loads)
    states[::20, :45] = 1
    scores = Monitor(MODEL, 0.01).calibrate(states, loads).score(states, loads)
    findable = unspoilt.score(states, loads)["alarm"][::20].sum()
    assert findable >= 20 and scores["alarm"][::20].sum() >= findable - 2
    assert np.mean(scores["cells"][::20].explode().drop_nulls().to_numpy() < 45) > 0.9


def test_a_mostly_blank_hour_is_not_judged(monitor):
    states, loads = healthy(2, 3)
    states[:] = 1
    states[1, 20:] = np.nan
    scores = monitor.score(states, loads)
    assert scores["alarm"].to_list() == [True, False]
    assert scores["expected_share"][1] is None


def test_scoring_one_hour_at_a_time_changes_nothing(monitor):
    states, loads = healthy(5, 4)
    singly = [monitor.score(states[[row]], loads[[row]])["p_value"][0] for row in range(5)]
    np.testing.assert_allclose(singly, monitor.score(states, loads)["p_value"], rtol=0.01)


def test_misuse_is_explained(monitor):
    states, loads = healthy(3, 5)
    with pytest.raises(InputError, match="calibrate"):
        Monitor(MODEL).score(states, loads)
    with pytest.raises(InputError, match="needs the loads"):
        monitor.score(states)
    with pytest.raises(InputError, match="at least 12"):
        Monitor(MODEL).calibrate(states, loads)
