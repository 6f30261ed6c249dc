import numpy as np
import pytest
from made_up import daily_loads
from scipy.optimize import brentq
from scipy.special import expit

from cellfield import Model, Network, fit
from cellfield.whatif import Refusal, busy_hour, stress_curve

LOADS = daily_loads(720, 64)
TIMES = np.datetime64("2026-03-02T00:00:00") + np.arange(720) * np.timedelta64(1, "h")


def stressed(model, loads=LOADS):
    reference = busy_hour(loads, TIMES)
    fitted = fit(model.network, model.sample(loads, seed=0), loads, structure="uniform", method="pseudo")
    return stress_curve(fitted, reference), reference


def test_the_busy_hour_ignores_blanks_and_keeps_a_cells_own_level():
    loads = LOADS.copy()
    loads[3, 0], loads[3, 1:] = 1e6, np.nan
    loads[:, 5] *= 0.1
    loads[18, 5] = np.nan
    reference = busy_hour(loads, TIMES)
    assert reference.hour == 18
    np.testing.assert_allclose(reference.loads[1:], loads[42::24], rtol=1e-6)
    assert reference.loads[0, 5] == pytest.approx(loads[42::24, 5].mean())
    assert 0 < reference.growth_seen < 0.15


def test_headroom_of_independent_cells_matches_the_closed_form():
    stress, reference = stressed(Model(Network.from_edges([], 64), 0, 1.0, 2.6))

    def share(growth):
        return expit(2 * (reference.loads * (1 + growth) - 2.6)).mean()

    truth = brentq(lambda growth: share(growth) - share(0) - 0.1, 0, 1)
    assert stress.headroom == pytest.approx(truth, rel=0.1)
    assert stress.headroom_range[0] < stress.headroom < stress.headroom_range[1]
    assert stress.uncoupled is None


def test_the_coupled_curve_follows_the_truth_and_leaves_the_uncoupled_one():
    model = Model(Network.square(8, 8), 0.2, 0.6, 2.2)
    stress, reference = stressed(model)
    truth = [model.bad_probability(reference.loads * (1 + growth)).mean() for growth in stress.growth[::5]]
    np.testing.assert_allclose(stress.expected[::5], truth, atol=0.03)
    assert (stress.low < stress.expected).all() and (stress.expected < stress.high).all()
    assert stress.uncoupled[0] == pytest.approx(stress.expected[0], abs=0.01)
    assert stress.uncoupled[-1] < stress.expected[-1] - 0.05


def test_sites_alone_get_headroom_but_no_knock_on():
    stress, _ = stressed(Model(Network.from_sites(np.arange(64) // 4), 0.2, 0.6, 2.2))
    assert stress.headroom > 0
    assert stress.uncoupled is None


@pytest.mark.parametrize(
    ("sensitivity", "shift", "cause"), [(-0.6, 0, "less often"), (0, 0, "not clearly"), (0.6, -5, "negative")]
)
def test_refusals_name_their_cause(sensitivity, shift, cause):
    stress, _ = stressed(Model(Network.square(8, 8), 0.1, sensitivity, 1 + shift), LOADS + shift)
    assert isinstance(stress, Refusal)
    assert cause in stress.reason
