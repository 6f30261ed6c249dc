from itertools import product

import numba
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

import cellfield
from cellfield.reproduce import ising_trials as trials
from cellfield.reproduce.claims import Claim
from cellfield.reproduce.ising_claims import CLAIMS


def test_the_design_is_the_papers():
    assert np.allclose(trials.GRID, np.linspace(0.1, 1, 10))
    assert (trials.LATTICE.n_nodes, trials.LATTICE.n_edges) == (36, 60)
    ramp, random = (trials.case_loads(case, np.random.default_rng(0)) for case in trials.CASES)
    assert ramp.shape == random.shape == (2000, 36)
    assert np.allclose(np.diff(ramp, axis=0), 1 / 2000) and (ramp[-1] == 1).all()
    assert stats.kstest(random.ravel(), "uniform").pvalue > 0.01


def test_a_frozen_lattice_has_the_closed_form_ratio_and_variance(reproduction):
    frozen = reproduction.estimates.filter(case="ramp", coupling=1.0, sensitivity=0.1)
    # All neighbours agree: the mean degree over the mean |h - 0.3|.
    assert frozen["ratio_r"].to_numpy() == pytest.approx((120 / 36) / 0.29, rel=0.02)
    ours, paper = (frozen.filter(way=way).row(0, named=True) for way in ("ours", "paper"))
    # Two phases, with log odds 2 β N (h - h0).
    upper = np.mean(1 / (1 + np.exp(-7.2 * (np.linspace(0, 1, 2000) - 0.3))))
    assert ours["expected_bad_share"] == pytest.approx(upper, abs=0.01)
    assert ours["bad_share"] == pytest.approx(upper, abs=0.03)
    assert ours["state_variance"] == pytest.approx(4 * upper * (1 - upper), abs=0.06)
    assert paper["bad_share"] < 0.02


def test_the_two_estimators_see_the_same_draws(reproduction):
    ours, between = (reproduction.estimates.filter(way=way) for way in ("ours", "equilibrium_pseudo"))
    assert ours["state_variance"].equals(between["state_variance"])
    assert (set(ours["method"]), set(between["method"])) == ({"full"}, {"pseudo"})
    assert np.allclose(ours["threshold_error"], 1 - ours["threshold_estimate"] / 0.3)


def test_accuracy_matches_a_plain_calculation(reproduction):
    rows = reproduction.estimates.filter(pl.col("coupling") > 0.5, case="ramp", way="paper").to_dicts()
    found = reproduction.accuracy.filter(case="ramp", strong=True, way="paper").row(0, named=True)
    errors = np.array([row["sensitivity_estimate"] / row["sensitivity"] - 1 for row in rows])
    assert found["fits"] == 6
    assert found["sensitivity_rms_error"] == pytest.approx(np.sqrt(np.mean(errors**2)))
    assert found["sensitivity_median_error"] == pytest.approx(np.median(np.abs(errors)))
    covered = [row["threshold_low"] <= 0.3 <= row["threshold_high"] for row in rows]
    assert found["threshold_coverage"] == pytest.approx(np.mean(covered))


def test_only_equilibrium_draws_pass_for_draws_from_the_model(reproduction):
    verdicts = reproduction.verdicts[CLAIMS[-1]]
    assert (verdicts["paper"].outcome, verdicts["ours"].outcome) == ("fails", "holds")


def test_threads_do_not_change_the_result(reproduction, small_grid):
    threads, shares = numba.get_num_threads(), []
    numba.set_num_threads(1)
    try:
        with small_grid((0.6,)):
            alone, other = (cellfield.reproduce_ising(seed, shares.append).estimates for seed in (1, 2))
    finally:
        numba.set_num_threads(threads)
    assert_frame_equal(alone, reproduction.estimates.filter(coupling=0.6, sensitivity=0.6), check_exact=True)
    assert not (alone["coupling_estimate"] == other["coupling_estimate"]).any()
    assert shares == [0.5, 1, 0.5, 1]


@pytest.mark.parametrize("seed", [-1, 0.5, None])
def test_a_bad_seed_is_refused(seed):
    with pytest.raises(cellfield.InputError, match="seed"):
        cellfield.reproduce_ising(seed)


@pytest.mark.parametrize(("values", "outcome"), [((1, 2), "holds"), ((0, 2), "partly"), ((0, 0.9), "fails")])
def test_a_verdict_follows_the_numbers(values, outcome):
    claim = Claim("", "", "Each", lambda table: table.row(0, named=True), 1)
    assert claim.judge(pl.DataFrame({"a": values[0], "b": values[1]})).outcome == outcome


def made_up_results(agree):
    """A table that bears out every claim, or one that contradicts them all."""
    table = pl.DataFrame(
        list(product(trials.CASES, trials.GRID, trials.GRID)),
        ["case", "coupling", "sensitivity"],
        orient="row",
    )
    j, beta, ramp = pl.col("coupling"), pl.col("sensitivity"), pl.col("case") == "ramp"
    if agree:
        load_error = (1 + j - beta) / 50 * (1 + ramp)
        coupling_error = (j + 4 * (beta - 0.55).abs() + beta / 3) / 100
    else:
        load_error, coupling_error = (3 - j + beta) * (2 - ramp), 2 + beta - j
    return table.with_columns(
        ratio_r=(20 if agree else 1) + j - beta,
        state_variance=j - beta if agree else (j - 0.55).abs(),
        coupling_error=coupling_error,
        sensitivity_error=-load_error,
        threshold_error=load_error,
        bad_share=0.05 if agree else 0.5,
        expected_bad_share=0.05,
    )


@pytest.mark.parametrize("claim", CLAIMS, ids=lambda claim: claim.statement)
def test_each_claim_can_hold_and_can_fail(claim):
    assert claim.judge(made_up_results(True)).outcome == "holds"
    assert claim.judge(made_up_results(False)).outcome == "fails"


def test_the_result_shows_its_verdicts_and_gives_tables(reproduction):
    assert repr(reproduction).endswith("The simulated data are draws from the model. It fails.")
    rows = reproduction.tables["claims"].filter(claim=CLAIMS[-1].statement, way="ours")
    assert dict(rows.select("measured", "value").rows()) == reproduction.verdicts[CLAIMS[-1]]["ours"].measured
    assert "threshold_rms_error" in reproduction._repr_html_()
