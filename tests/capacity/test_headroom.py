"""Headroom from the KPIs, against a world whose chances are known in closed form."""

from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
from scipy.optimize import brentq
from scipy.special import ndtr

import cellfield
from cellfield.capacity.cell_busy_hours import find_cell_busy_hours
from cellfield.capacity.refusal import Refusal
from cellfield.parallel.slabs import Slabs

NETWORK, NOISE_SD, SCATTER = cellfield.Network.square(6, 6), 0.08, 0.12
NAMES = [f"C{number}" for number in range(36)]
MEAN = NETWORK.matrix.toarray() / NETWORK.degrees[:, None]
PER_USER = np.random.default_rng(0).permutation(np.linspace(0.008, 0.034, 36))
NIGHT_CELL = int(PER_USER.argmax())
PEAK_HOURS = np.where(np.arange(36) == NIGHT_CELL, 2, 14)
NEIGHBOURS = pl.DataFrame(np.array(NAMES)[NETWORK.edges], ["cell", "neighbour"])
OPTIONS = {"time": "time", "cell": "cell", "load": "users", "neighbours": NEIGHBOURS}


def users(hours, seed=0):
    cycle = 1 + 0.7 * np.cos(2 * np.pi * (np.asarray(hours)[:, None] - PEAK_HOURS) / 24)
    return 16 * cycle * np.random.default_rng(seed).lognormal(0, SCATTER, cycle.shape)


def median_prb(loads):
    use = np.zeros_like(loads)
    for _ in range(30):
        use = PER_USER * loads * (0.45 + np.minimum(use, 1) @ MEAN.T) ** 0.8
    return use


def true_chances(loads):
    return ndtr(np.log(median_prb(loads) / 0.8) / NOISE_SD)


def export(loads, **columns):
    times = [datetime(2026, 3, 2) + timedelta(hours=hour) for hour in range(len(loads))]
    ids = {"time": pl.Series(times).gather(np.repeat(range(len(loads)), 36)), "cell": NAMES * len(loads)}
    return pl.DataFrame(ids | {name: each.ravel() for name, each in ({"users": loads} | columns).items()})


LOADS = users(np.arange(336))
PRB = (median_prb(LOADS) * np.random.default_rng(1).lognormal(0, NOISE_SD, LOADS.shape)).clip(0, 1)
BUSY = users(np.full(2000, 14), seed=2)


@pytest.fixture(scope="module")
def analysis():
    return cellfield.analyze(export(LOADS, prb_util=100 * PRB), bad="prb_util > 80", **OPTIONS)


def test_predictions_hold_at_loads_that_were_never_seen(analysis):
    loads = 1.4 * BUSY[:48]
    found = analysis.predict(export(loads))
    assert found.select("time", "cell").equals(export(loads).select("time", "cell"))
    errors = found["bad_chance"].to_numpy().reshape(48, 36) - true_chances(loads)
    assert true_chances(loads).mean() > 0.4 and np.abs(errors).mean() < 0.025


def test_the_headroom_and_a_scenario_match_the_truth(analysis, tmp_path):
    model = cellfield.write_outputs(analysis, tmp_path).with_name("model.cellfield")
    stress, today = cellfield.stress(model, growth=0.3), true_chances(BUSY).mean()
    headroom = brentq(lambda growth: true_chances(BUSY * (1 + growth)).mean() - today - 0.1, 0, 1)
    assert cellfield.stress(model, growth="30%").scenario.share == stress.scenario.share
    assert stress.headroom == analysis.stress.headroom == pytest.approx(headroom, abs=0.02)
    assert stress.curve.headroom_range[0] < headroom < stress.curve.headroom_range[1]
    shares = (np.random.default_rng(3).random(BUSY.shape) < true_chances(1.3 * BUSY)).mean(axis=1)
    assert 0.82 < np.mean((stress.scenario.low <= shares) & (shares <= stress.scenario.high)) < 0.99
    # In percent, as the export has it.
    for column, factor in (("prb", 1), ("scenario_prb", 1.3)):
        assert (
            np.abs(stress.cells[column] - 100 * median_prb(factor * BUSY).clip(0, 1).mean(axis=0)).mean()
            < 2.5
        )


def test_a_peak_of_one_hour_in_the_demand_of_each_user_is_predicted():
    loads, demand = 0.8 * LOADS, np.where(np.arange(336) % 24 == 20, 2.2, 1)[:, None]
    prb = median_prb(demand * loads) * np.random.default_rng(1).lognormal(0, NOISE_SD, loads.shape)
    found = cellfield.analyze(export(loads, prb_util=100 * prb.clip(0, 1)), bad="prb_util > 80", **OPTIONS)
    for factor in (1, 1.3):
        chances = found.predict(export(factor * loads))["bad_chance"].to_numpy().reshape(loads.shape)
        errors = np.abs(chances - true_chances(factor * demand * loads))
        assert errors[20::24].mean() < 0.04 and errors.mean() < 0.01
    peak = 2.2 * 0.8 * users(np.full(500, 20), seed=2)
    today = true_chances(peak).mean()
    headroom = brentq(lambda growth: true_chances(peak * (1 + growth)).mean() - today - 0.1, 0, 1)
    assert found.stress.headroom == pytest.approx(headroom, abs=0.02)


def test_a_cell_is_judged_in_its_own_busy_hour(analysis):
    cells = analysis.stress.cells
    night = cells.row(NIGHT_CELL, named=True)
    truth = true_chances(1.5 * users(np.full(2000, 2), seed=2))[:, NIGHT_CELL].mean()
    assert night["busy_hour"] in (1, 2, 3) and night["reference_bad_chance"] < 0.01 < 0.5 < truth
    grown, at_noon = (cellfield.stress(analysis, growth=0.5, hour=hour).cells for hour in (None, 14))
    assert grown["scenario_bad_chance"][NIGHT_CELL] == pytest.approx(truth, abs=0.12)
    assert at_noon["scenario_bad_chance"][NIGHT_CELL] < 0.01

    def exhausted_at(cell):
        loads = users(np.full(200, PEAK_HOURS[cell]))
        return brentq(
            lambda growth: true_chances(loads * (1 + growth))[:, cell].mean() - 0.5, -0.9, 5, xtol=0.01
        )

    some = [NIGHT_CELL, *range(0, 36, 4)]
    errors = np.log1p(cells["headroom"].to_numpy()[some]) - np.log1p(list(map(exhausted_at, some)))
    assert np.abs(errors).max() < 0.07


def test_relief_and_the_neighbours_part_in_it_are_predicted(analysis):
    best = analysis.stress.relief.sets.filter(goal="bad_cells")
    reference = LOADS[analysis.stress.basis.reference.hour :: 24]
    relieved = reference * np.where(np.isin(NAMES, best["cell"]), 0.7, 1)
    cured = (true_chances(reference) - true_chances(relieved)).mean(axis=0)
    claimed = cured if analysis.stress.basis.spreads else cured[np.isin(NAMES, best["cell"])]
    assert best["bad_cells"][-1] == pytest.approx(claimed.sum(), rel=0.15)


def test_a_cell_is_beyond_the_loads_seen_if_its_neighbours_are(analysis):
    basis, loads = analysis.stress.basis, LOADS[14::24].mean(axis=0)
    loads[[1, 6]] *= 2
    assert not basis.is_unseen(LOADS[14::24].mean(axis=0)).any()
    assert basis.is_unseen(loads)[0] and not basis.is_unseen(loads)[35]


def test_the_trust_card_reports_the_back_test(analysis):
    test, trust = analysis.summary["stress"]["back_test"], analysis.findings[3]
    busiest = np.argsort(LOADS.sum(axis=1))[-test["snapshots"] :]
    assert test["observed"] == pytest.approx((PRB[busiest] > 0.8).mean())
    assert test["error"] < test["line_error"]
    assert f"{100 * test['error']:.1f} points" in trust.detail and "plain line" in trust.detail


def test_predict_takes_part_of_the_cells_and_strangers(analysis):
    table = export(LOADS[:15]).filter(pl.col("cell") == "C3", pl.col("time").dt.hour() == 14)
    rows = pl.concat([table.with_columns(users=1e5), table.with_columns(cell=pl.lit("new"))])
    assert dict(analysis.predict(rows).drop("time").rows()) == {"C3": pytest.approx(1, abs=0.01), "new": None}
    in_ms = rows.cast({"time": pl.Datetime("ms")})
    assert len(in_ms.join(analysis.predict(in_ms), ["time", "cell"])) == 2
    with pytest.raises(cellfield.InputError, match="None of the table's cells"):
        analysis.predict(rows.tail(1))
    with pytest.raises(cellfield.InputError, match="users"):
        analysis.predict(rows.drop("users"))


def test_idle_hours_and_poor_coverage_do_not_hide_cells_that_are_limited_by_load():
    rng, has_coverage = np.random.default_rng(4), np.arange(36) % 3 > 0
    idle = (LOADS < 8) & (rng.random(LOADS.shape) < 0.7)
    rate = np.where(has_coverage & ~idle, 40 * (1.02 - PRB), 3) * rng.lognormal(0, 0.1, LOADS.shape)
    table = export(LOADS, prb_util=PRB, throughput_mbps=rate)
    stress = cellfield.analyze(table, bad="throughput_mbps < 8.8", **OPTIONS).stress
    assert stress.cells["limited_by_load"].to_list() == has_coverage.tolist()
    # That is the throughput at a PRB use of 0.8.
    shares = [np.where(has_coverage, true_chances(BUSY * (1 + g)), 1).mean() for g in (0, stress.headroom)]
    assert np.diff(shares)[0] == pytest.approx(0.1, abs=0.04)


def test_limits_that_are_joined_are_predicted_together():
    drops = np.random.default_rng(5).lognormal(0, 1, LOADS.shape)
    rule = "(prb_util > 0.8 and users > 30) or lost > 3"
    analysis = cellfield.analyze(export(LOADS, prb_util=PRB, lost=drops), bad=rule, **OPTIONS)
    loads = 1.2 * BUSY[:48]
    truth = 1 - (1 - true_chances(loads) * (loads > 30)) * ndtr(np.log(3))
    found = analysis.predict(export(loads))["bad_chance"].to_numpy()
    assert np.abs(found - truth.ravel()).mean() < 0.05


def test_a_kpi_that_ignores_load_gets_no_headroom_but_a_prediction():
    noise = np.random.default_rng(6).normal(0, 1, LOADS.shape)
    for hour in range(1, len(noise)):
        noise[hour] = 0.8 * noise[hour - 1] + 0.6 * noise[hour]
    analysis = cellfield.analyze(export(LOADS, lost=np.exp(noise)), bad="lost > 3", **OPTIONS)
    assert isinstance(analysis.stress, Refusal) and "load" in analysis.stress.reason
    assert analysis.predict(export(BUSY[:24]))["bad_chance"].mean() == pytest.approx(
        ndtr(-np.log(3)), abs=0.04
    )


def test_peaks_that_the_quieter_hours_cannot_foretell_get_no_headroom():
    is_peak = LOADS.sum(axis=1) > np.quantile(LOADS.sum(axis=1), 0.85)
    prb = np.where(is_peak[:, None] & (np.arange(36) % 2 > 0), 0.95, 0.4 * PRB)
    analysis = cellfield.analyze(export(LOADS, prb_util=prb), bad="prb_util > 0.8", **OPTIONS)
    assert isinstance(analysis.stress, Refusal) and "back-test" in analysis.stress.reason
    assert analysis.findings[3].answer.startswith("Little")


def test_too_short_a_history_still_predicts():
    analysis = cellfield.analyze(export(LOADS[10:18], prb_util=PRB[10:18]), bad="prb_util > 0.8", **OPTIONS)
    found = analysis.predict(export(LOADS[:1]))["bad_chance"].to_numpy()
    assert np.abs(found - (PRB[10:18] > 0.8).mean(axis=0)).max() < 0.12


def test_a_busy_load_is_that_of_the_median_day_and_no_lucky_maximum():
    times = np.datetime64("2026-03-02T00") + np.arange(672)
    flat = np.random.default_rng(7).lognormal(3, 0.3, (672, 200))
    assert np.log(find_cell_busy_hours(Slabs.of(flat), times).load).mean() == pytest.approx(3, abs=0.03)
    office = users(np.arange(672)) * np.where(np.arange(672) % 168 < 120, 1, 0.2)[:, None]
    busy = find_cell_busy_hours(Slabs.of(office), times)
    assert np.median(busy.load) == pytest.approx(np.median(office[14::24]), rel=0.12)


@pytest.mark.parametrize(
    ("rule", "columns"),
    [("spare < 0.2", {"prb_util": PRB, "spare": 1 - PRB}), ("k7 > 80", {"k7": 100 * PRB})],
)
def test_prb_use_under_another_name_is_predicted_as_such(analysis, rule, columns):
    other, later = cellfield.analyze(export(LOADS, **columns), bad=rule, **OPTIONS), export(1.4 * BUSY[:48])
    gaps = other.predict(later)["bad_chance"] - analysis.predict(later)["bad_chance"]
    assert gaps.abs().max() < 0.01
    assert other.stress.cells["prb"].is_null().all() == ("prb_util" not in columns)


def test_tests_of_a_text_and_the_time_leave_the_limits_to_the_kpis():
    is_low_band, hours = np.arange(36) % 3 == 0, np.arange(48) % 24
    table = export(LOADS, prb_util=PRB, band=np.tile(np.where(is_low_band, "L8", "L18"), len(LOADS)))
    rule = "prb_util > 0.8 and band != 'L8' and hour(time) between 12 and 15"
    analysis, loads = cellfield.analyze(table, bad=rule, **OPTIONS), 1.4 * users(hours, seed=3)
    truth = true_chances(loads) * ~is_low_band * ((hours >= 12) & (hours <= 15))[:, None]
    errors = np.abs(analysis.predict(export(loads))["bad_chance"].to_numpy().reshape(48, 36) - truth)
    assert errors[truth == 0].max() < 0.01 and errors[truth > 0].mean() < 0.04
    assert analysis.stress.headroom > 0


def test_a_column_of_states_is_not_taken_for_a_kpi():
    table = export(LOADS, state=(PRB > 0.8).astype(int))
    by_limit, by_value = (cellfield.analyze(table, bad=f"state {test}", **OPTIONS) for test in ("> 0", "= 1"))
    assert by_limit.stress.headroom == by_value.stress.headroom


def test_with_a_row_a_day_every_day_counts(analysis):
    prb = (median_prb(BUSY[:42]) * np.random.default_rng(8).lognormal(0, NOISE_SD, (42, 36))).clip(0, 1)
    days = pl.datetime(2026, 3, 2) + pl.duration(days=pl.int_range(pl.len()) // 36)
    daily = cellfield.analyze(
        export(BUSY[:42], prb_util=prb).with_columns(time=days), bad="prb_util > 0.8", **OPTIONS
    )
    assert daily.stress.cells["reference_load"].mean() == pytest.approx(BUSY.mean(), rel=0.01)
    assert daily.stress.cells["busy_load"].mean() == pytest.approx(np.median(BUSY, axis=0).mean(), rel=0.01)
    assert daily.stress.basis.reference.description == "a usual day"


def test_states_allow_for_the_load_of_cells_that_are_no_neighbours():
    rng = np.random.default_rng(9)

    def chances(loads):
        return ndtr((0.65 * loads + 0.35 * loads.mean(axis=1, keepdims=True) - 31) / 2)

    loads = users(np.arange(1008)) * rng.lognormal(0, 0.2, (1008, 36))
    bad, times = rng.random(loads.shape) < chances(loads), np.datetime64("2026-03-02T00") + np.arange(1008)
    fit = cellfield.fit(NETWORK, bad, loads)
    stress = cellfield.stress(fit, loads, states=bad, times=times, growth=0.2)
    assert stress.scenario.share == pytest.approx(chances(1.2 * loads[14::24]).mean(), abs=0.07)
    # What far cells add is no effect of one cell on its neighbours.
    assert stress.basis.far_slope > 0
    local = stress.basis.for_few_cells(stress.basis.hours(0))
    fitted = np.mean(fit.model.sensitivity) + fit.model.neighbour_sensitivity
    assert local.response.slopes.sum() / 36 == pytest.approx(fitted, rel=1e-4)


def test_relief_takes_its_share_of_prbs_where_their_use_rises_more_slowly_than_the_load():
    prb = 0.95 * np.sqrt(LOADS / 27) * np.random.default_rng(10).lognormal(0, 0.04, LOADS.shape)
    relief = cellfield.analyze(
        export(LOADS, prb_util=prb.clip(0, 1)), bad="prb_util > 0.8", **OPTIONS
    ).stress.relief
    # A use of 0.95 falls to 0.67, where the cell's own curve would leave it at 0.79.
    assert relief.cells["own"].median() > 0.9


def test_a_rule_without_a_load_names_the_column_that_would_give_a_headroom():
    table = export(LOADS[:8], prb_util=PRB[:8])
    analysis = cellfield.analyze(table, bad="prb_util > 0.3", neighbours=NEIGHBOURS)
    assert analysis.settings.load is None and any(
        "--load" in note and "users" in note for note in analysis.observations.notes
    )


def test_rows_that_are_missing_at_random_do_not_move_the_busy_hours_prb_use():
    rows = export(LOADS, prb_util=100 * PRB)
    rows = rows.filter(np.random.default_rng(5).random(len(rows)) > 0.3)
    found = cellfield.analyze(rows, bad="prb_util > 80", **OPTIONS).stress.cells["prb"]
    assert found.mean() == pytest.approx(100 * median_prb(BUSY).clip(0, 1).mean(), abs=1.2)


@pytest.mark.parametrize(("swing", "tightest"), [(0.05, [14]), (0.5, [17, 18, 19])])
def test_the_headroom_is_that_of_the_hour_with_the_least_room(swing, tightest, tmp_path):
    # Users are most at 14:00, but each asks for most at 22:00.
    demand = 0.85 * np.exp(swing * np.cos(2 * np.pi * (np.arange(336) - 22) / 24))[:, None]
    noise = np.random.default_rng(1).lognormal(0, NOISE_SD, LOADS.shape)
    table = export(LOADS, prb_util=100 * (median_prb(LOADS * demand) * noise).clip(0, 1))
    analysis = cellfield.analyze(table, bad="prb_util > 80", **OPTIONS)
    model = cellfield.write_outputs(analysis, tmp_path).with_name("model.cellfield")

    def truth(hour):
        loads = users(np.full(200, hour), seed=2) * demand[hour]
        level = true_chances(loads).mean() + 0.1
        return brentq(lambda growth: true_chances(loads * (1 + growth)).mean() - level, 0, 2, xtol=0.002)

    stress = cellfield.stress(model)
    hour, answer = stress.basis.reference.hour, stress.findings_by_topic["headroom"].answer
    assert hour in tightest and (f"at {hour}:00, the hour with the least room" in answer) == (hour != 14)
    assert stress.headroom == analysis.stress.headroom == pytest.approx(min(map(truth, tightest)), abs=0.03)
    limited, at_hour = (cellfield.stress(model, limit=0.3, hour=each).headroom for each in (None, hour))
    assert limited == pytest.approx(at_hour, abs=0.01)
    at_14 = cellfield.stress(model, hour=14)
    assert at_14.headroom == pytest.approx(truth(14), abs=0.03)
    assert at_14.basis.reference.description == "the busy hour (14:00)"
    assert stress.cells["busy_hour"].median() == 14


def test_two_caveats_share_their_brackets(analysis):
    doubted = replace(analysis.stress, basis=replace(analysis.stress.basis, doubt="too few data"))
    answer = doubted.findings_by_topic["weakest"].answer
    assert answer.endswith("(beyond the loads seen, and unreliable: too few data)")
