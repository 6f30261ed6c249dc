"""Incidents over several runs: they stay open, keep their numbers, merge and are withdrawn."""

import shutil
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from kpi_world import HISTORY, HOURS, LABELS, NAMES, NETWORK, OPTIONS, analysis, counters, table
from made_up import daily_loads, export

import cellfield
from cellfield.workflows.monitor.older_states import log_and_checkpoints
from cellfield.workflows.monitor.watch_state import _FORMAT

SITE, REGION = [12, 13, 14], [0, 1, 2, 6, 7, 8, 12, 13, 14]
NOON, EVENING = HISTORY + 12, HISTORY + 19
NO_KPIS = {
    "time": "time",
    "cell": "cell",
    "load": "users",
    "bad": "bad > 0",
    "neighbours": OPTIONS["neighbours"],
}


def states(hours=(), field=0.0, seed=0):
    """Counters with a flag for the state. In those hours the region gets an extra field."""
    loads = daily_loads(HOURS, 36, seed)
    hidden = loads.copy()
    hidden[np.ix_(list(hours), REGION)] += field / 1.5
    return {
        "users": loads,
        "bad": 1 * (cellfield.Model(NETWORK, 0.05, 1.5, 2.1).sample(hidden, seed=seed) > 0),
    }


@cache
def of_states():
    return cellfield.analyze(table(states(), range(HISTORY)), **NO_KPIS)


@cache
def refitted():
    return cellfield.analyze(table(counters(), range(24, HISTORY)), **OPTIONS, false_alarm_rate=0.002)


@pytest.fixture
def run(tmp_path):
    """One run in a folder, of which only the state is written."""

    def watch(export, model=None, **options):
        result = cellfield.watch(model or analysis(), export, folder=tmp_path, **options)
        (tmp_path / "state.cellfield").write_bytes(result.state.to_bytes())
        return result

    return watch


def life(result):
    incidents = result.tables["incidents"].filter("clear").sort("incident")
    return incidents.select("incident", "cause", "status", "closed_as").rows()


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_six_day_fault_that_does_not_show_at_night_is_one_incident(seed):
    values = states(range(HISTORY + 10, HISTORY + 140), 1.1, seed)
    at_night = cellfield.watch(of_states(), table(values, range(HISTORY, HISTORY + 79)))
    assert (at_night.log.alarms["time"] < LABELS[HISTORY + 76]).any()
    assert at_night.open_incidents.filter("clear")["cause"].to_list() == ["unknown"]
    after = cellfield.watch(of_states(), table(values, range(HISTORY, HOURS))).tables["incidents"]
    (incident,) = after.filter(pl.col("snapshots") > 2).to_dicts()
    assert incident["start"] < LABELS[HISTORY + 18] and incident["end"] > LABELS[HISTORY + 132]
    assert (incident["status"], incident["closed_as"]) == ("closed", "recovered")


def test_a_quiet_night_does_not_close_an_incident_but_a_quiet_busy_hour_does(run):
    values = states(range(EVENING - 1, EVENING + 1), 3.0)
    assert run(table(values, range(EVENING - 3, EVENING + 1)), of_states()).alarm
    values["users"][EVENING + 1 : EVENING + 12] = (
        values["users"][3:14] * 0.4 / values["users"][3:14].mean(axis=1)[:, None]
    )
    values["bad"][EVENING + 1 : EVENING + 12] = 0
    night = run(table(values, range(EVENING + 1, EVENING + 12)), of_states())
    assert not night.alarm and "1 incident still open" in night.findings[0].answer
    day = run(table(values, range(EVENING + 12, EVENING + 24)), of_states())
    assert day.tables["incidents"]["status"].to_list() == ["closed"]


def test_an_outage_closes_when_its_cells_are_back_and_not_while_they_send_nothing(run):
    values = counters([NOON], SITE, kept=0)
    first = run(table(values, [NOON - 1, NOON]))
    assert first.open_incidents.select("cause", "severity").rows() == [("outage", "critical")]
    unheard = run(table(values, [NOON + 1]).filter(pl.col("site") != "S4"))
    assert life(unheard)[0] == (1, "outage", "open", None)
    assert life(run(table(values, [NOON + 2])))[0] == (1, "outage", "closed", "recovered")


@pytest.mark.parametrize("hour", [HISTORY + 6, EVENING])
@pytest.mark.parametrize("cells", [SITE, range(36)])
@pytest.mark.parametrize("has_kpis", [True, False])
def test_a_dead_site_or_network_is_critical_in_its_first_hour(hour, cells, has_kpis):
    values = counters() if has_kpis else states()
    for each in values.values():
        each[hour, cells] = 0
    result = cellfield.watch(analysis() if has_kpis else of_states(), table(values, [hour]))
    assert result.alarm and result.incidents.select("cause", "severity").rows() == [("outage", "critical")]
    assert set(result.incidents["cells"][0]) == {NAMES[cell] for cell in cells}


def test_an_hour_that_cannot_be_judged_is_an_alarm_however_long_that_lasts():
    export = table(states(), range(HISTORY, HISTORY + 60)).with_columns(bad=pl.lit(None, pl.Int64))
    result = cellfield.watch(of_states(), export)
    assert result.log.alarms["cause"].to_list() == ["counters"] * 60
    assert life(result) == [(1, "counters", "open", None)]


@pytest.mark.parametrize(("make", "model"), [(counters, analysis), (states, of_states)])
def test_values_that_stick_are_missing_counters(make, model):
    values = make()
    for each in values.values():
        each[NOON : NOON + 5] = each[NOON]
    stuck = cellfield.watch(model(), table(values, range(NOON, NOON + 5))).log.alarms.filter(cause="counters")
    assert stuck["time"].to_list() == LABELS[NOON + 2 : NOON + 5]


def test_a_backfill_renumbers_nothing_and_one_that_bridges_two_incidents_merges_them(run):
    fault, healthy = counters(range(NOON - 3, NOON + 9), SITE, speed=0.4), counters()
    run(table(fault, [NOON + 8]))
    between = range(NOON + 1, NOON + 8)
    both = run(pl.concat([table(fault, [NOON]), table(healthy, between)]))
    assert both.alarm and life(both) == [
        (1, "transport", "open", None),
        (2, "transport", "closed", "recovered"),
    ]
    merged = run(table(fault, between))
    assert life(merged) == [(1, "transport", "open", None), (2, "transport", "closed", "merged")]
    rows = merged.tables["incidents"].sort("incident").select("start", "merged_into").rows()
    assert rows == [(LABELS[NOON], None), (LABELS[NOON], 1)] and set(merged.log.alarms["incident"]) == {1}


def test_corrected_data_withdraw_an_incident_and_its_number_goes_to_no_other(run):
    assert run(table(counters([NOON], SITE, speed=0.4), [NOON])).alarm
    corrected = run(table(counters(), [NOON]))
    assert not corrected.alarm and life(corrected) == [(1, "transport", "closed", "withdrawn")]
    assert corrected.log.alarms.is_empty()
    assert life(run(table(counters([NOON + 1], [27, 28, 29], kept=0), [NOON + 1])))[1][:2] == (2, "outage")


def test_a_correction_that_leaves_the_verdict_raises_no_second_alarm(run):
    values = counters([NOON], SITE, speed=0.4)
    assert run(table(values, [NOON])).alarm
    values["users"][NOON, 30] *= 1.01
    again = run(table(values, [NOON]))
    assert (again.scored, again.alarm, len(again.incidents)) == (1, False, 1)
    assert not run(table(values, [NOON])).alarm


def test_a_refit_keeps_an_incident_open_and_takes_no_alarm_back(run):
    values = counters(range(NOON, NOON + 12), SITE, speed=0.4)
    run(table(values, [NOON]).filter(pl.col("cell") != "C30"))
    late = run(table(values, [NOON]).filter(cell="C30"), refitted())
    assert (late.scored, late.alarm, life(late)) == (1, False, [(1, "transport", "open", None)])
    after_gap = run(table(values, [NOON + 9]), refitted())
    assert life(after_gap) == [(1, "transport", "open", None), (2, "counters", "closed", "recovered")]


def test_a_new_model_that_would_miss_an_alarm_does_not_erase_it(run):
    values = counters([NOON], SITE, noise_db=8)
    run(table(values, [NOON]).filter(pl.col("cell") != "C30"))
    blind = cellfield.analyze(
        table(counters(), range(168, HISTORY)).drop("interference"), **OPTIONS | {"kpi": {}}
    )
    late = run(table(values, [NOON]).filter(cell="C30"), blind)
    assert late.scored == 1 and late.log.alarms["cause"].to_list() == ["interference"]


@pytest.mark.parametrize(
    ("fault", "days", "cause"),
    [({"speed": 0.6}, 5, "transport"), ({"noise_db": 5}, 8, "interference"), ({"kept": 0}, 4, "outage")],
)
def test_a_fault_that_fills_the_end_of_the_history_is_open_and_is_not_learnt(run, fault, days, cause):
    start = HISTORY - 24 * days + 5
    values = counters(range(start, HOURS), SITE, **fault)
    history = cellfield.analyze(table(values, range(HISTORY)), **OPTIONS)
    (incident,) = history.incidents.filter(status="open", clear=True).to_dicts()
    assert (incident["cause"], incident["start"]) == (cause, LABELS[start])
    assert set(incident["cells"]) == {NAMES[cell] for cell in SITE}
    first = run(table(values, [HISTORY]), history)
    assert first.alarm and first.open_incidents.select("cause", "start").rows() == [(cause, LABELS[start])]
    assert not run(table(counters(), range(HISTORY + 1, HISTORY + 24)), history).open_incidents["clear"].any()


def test_a_state_of_format_1_keeps_its_incident_open_and_its_number(run, tmp_path):
    stored = Path(__file__).parents[1]
    shutil.copy(stored / "state_1.cellfield", tmp_path / "state.cellfield")
    result = run(export(hours=420)[0][341 * 36 : 342 * 36], stored / "model_1.cellfield")
    assert not result.alarm
    assert result.open_incidents.select("incident", "start").rows() == [(1, "2026-03-16 04:00")]


def test_a_model_of_format_1_says_that_it_watches_no_kpis():
    model = Path(__file__).parents[1] / "model_1.cellfield"
    result = cellfield.watch(model, export(hours=420)[0][341 * 36 : 342 * 36])
    assert "watches no KPIs" in result.findings[0].detail
    assert not cellfield.watch(analysis(), table(counters(), [HISTORY])).notes


@pytest.mark.parametrize(("away", "status"), [(0, "closed"), (3, "closed"), (30, "open")])
def test_a_state_of_format_1_keeps_an_old_outage_open_while_its_cell_is_still_away(away, status):
    with _FORMAT.opened(Path(__file__).parents[1] / "state_1.cellfield") as (_, stored):
        members = dict(stored)
    # The cell's last alarm is five snapshots old, and its run of silence says whether it has been back since.
    last = members["scores"].tail(1)
    alarm = last["events"][0][0] | {"kind": "sleeping", "cells": [NAMES[7]]}
    members["scores"] = last[[0] * 5].with_columns(
        pl.col("time") + pl.duration(hours=pl.int_range(-4, 1)),
        pl.Series("events", [[alarm], [], [], [], []], last.schema["events"]),
    )
    members["memory_now/silent_for"] = np.where(np.arange(36) == 7, away, 30)
    log, _ = log_and_checkpoints(members, True, np.timedelta64(1, "h"), tuple(NAMES))
    assert log.incidents.select("cause", "status").rows() == [("outage", status)]


def test_a_fault_of_weeks_that_a_refit_takes_for_usual_is_closed_as_learnt(run):
    def weeks_later(count, values, hours):
        return table(values, hours).with_columns(pl.col("time").str.to_datetime() + pl.duration(weeks=count))

    slow = counters(range(HOURS), SITE, speed=0.4)
    fortnight = weeks_later(2, slow, range(HISTORY))
    assert life(run(fortnight))[0] == (1, "transport", "open", None)
    after = run(weeks_later(2, slow, range(HISTORY, HISTORY + 72)), cellfield.analyze(fortnight, **OPTIONS))
    assert life(after)[0] == (1, "transport", "closed", "learnt")
    assert "may not have ended" in after.sheets["incidents"].filter(incident=1)["next_step"].item()


def test_a_refit_on_another_offset_from_utc_leaves_no_gap_and_overwrites_no_hour(run):
    def at(offset, values, hours):
        return table(values, hours).with_columns(pl.col("time") + offset)

    winter, summer = (
        cellfield.analyze(at(offset, states(), range(168, HISTORY)), **NO_KPIS)
        for offset in ("+02:00", "+03:00")
    )
    values = states()
    values["users"][NOON, SITE] = 0
    run(at("+02:00", values, [NOON]), winter)
    result = run(at("+02:00", values, [NOON + 1]), summer)
    assert result.log.alarms.select("time", "cause").rows() == [(LABELS[NOON + 1], "outage")]
    assert result.log.clock.labels == LABELS[NOON + 1 : NOON + 3]


def test_after_a_clock_change_times_are_shown_as_the_export_has_them(tmp_path):
    model = cellfield.analyze(table(states(), range(HISTORY)), **NO_KPIS, timezone="Europe/Helsinki")
    values = states()
    values["users"][13, SITE] = 0
    for hour in (12, 13):
        april = table(values, [hour]).with_columns(pl.col("time").str.replace("-03-0", "-04-0"))
        result = cellfield.watch(model, april, folder=tmp_path)
        cellfield.write_outputs(result, tmp_path)
        assert result.findings[0].answer.endswith(time := april["time"][0])
    assert pl.read_csv(tmp_path / "alarms.csv").filter(cause="outage")["time"].to_list() == [time]
    assert result.incidents.filter(cause="outage").select("start", "end").rows() == [(time, time)]


def test_working_hours_follow_the_local_clock_and_are_no_gap_after_it_changes():
    options = NO_KPIS | {"timezone": "Europe/Helsinki", "where": "hour(time) between 8 and 19"}
    model = cellfield.analyze(table(states(), range(HISTORY)), **options)
    april = table(states(), range(72)).with_columns(pl.col("time").str.replace("-03-0", "-04-0"))
    assert "missing" not in cellfield.watch(model, april).log.alarms["kind"]


@pytest.mark.parametrize("cells", [SITE, range(36)])
def test_without_a_load_no_prb_use_is_an_outage(cells):
    values = {name: counters()[name] for name in ("prb", "throughput")}
    model = cellfield.analyze(table(values, range(HISTORY)), **NO_KPIS | {"load": None, "bad": "prb > 0.7"})
    for each in values.values():
        each[NOON, cells] = 0
    result = cellfield.watch(model, table(values, [NOON]))
    assert result.incidents.select("cause", "severity", "traffic").rows() == [
        ("outage", "critical", len(cells))
    ]


def test_a_network_with_a_hundredth_of_its_traffic_is_out():
    values = counters()
    values["users"][NOON] /= 100
    assert (
        cellfield.watch(analysis(), table(values, [NOON])).incidents.filter(cause="outage")["severity"][0]
        == "critical"
    )


def test_a_new_outage_is_no_part_of_an_old_one_that_goes_on_elsewhere():
    values = states()
    values["users"][NOON], values["users"][NOON:, 0], values["users"][NOON + 24 :, 33:] = 0, 0, 0
    result = cellfield.watch(of_states(), table(values, range(NOON, NOON + 26)))
    old, new = result.open_incidents.filter(cause="outage").sort("incident").to_dicts()
    assert old["explanation"].endswith("only C00.") and (new["start"], new["cells"]) == (
        LABELS[NOON + 24],
        NAMES[33:],
    )


def test_a_dead_site_stays_open_under_a_model_that_knows_it_only_dead(run):
    values = states()
    values["users"][:, SITE] = 0
    run(table(values, [NOON]), of_states())
    refit = cellfield.analyze(table(values, range(HISTORY)), **NO_KPIS)
    assert life(run(table(values, range(NOON + 1, NOON + 6)), refit)) == [(1, "outage", "open", None)]


@pytest.mark.parametrize(("n_hours_back", "closed_as"), [(0, "dropped"), (2, "recovered")])
def test_an_outage_has_not_recovered_because_a_new_model_lacks_its_cells(run, n_hours_back, closed_as):
    values, others = counters([NOON], SITE, kept=0), ~pl.col("cell").is_in([NAMES[cell] for cell in SITE])
    run(table(values, range(NOON, NOON + 1 + n_hours_back)))
    refit = cellfield.analyze(table(values, range(HISTORY)).filter(others), **OPTIONS)
    for hour in range(NOON + 1 + n_hours_back, NOON + 5):
        result = run(table(values, [hour]).filter(others), refit)
        assert life(result) == [(1, "outage", "closed", closed_as)]


def test_rows_from_the_future_close_nothing(run, monkeypatch):
    monkeypatch.setattr("time.time", lambda: float(np.datetime64(LABELS[NOON], "s").astype(int)))
    values = counters([NOON + 1], SITE, kept=0)
    run(table(values, [NOON, NOON + 24]))
    assert run(table(values, [NOON + 1])).open_incidents["cause"].to_list() == ["outage"]


@pytest.mark.parametrize("availability", [0.93, 0.85])
def test_in_daily_rows_hours_down_on_each_of_the_last_days_are_open_and_no_habit(availability):
    values = {name: each[12::24][np.arange(54) % 21] for name, each in counters().items()}
    values["availability"][13:, SITE] = availability
    days = np.repeat(np.datetime64("2026-03-02") + np.arange(54), len(NAMES))
    history = table(values, range(54)).with_columns(time=days)
    incidents = cellfield.analyze(history, **OPTIONS | {"bad": "prb > 0.4"}).incidents
    assert incidents.filter(status="open").select("cause", "start").rows() == [("outage", "2026-03-15 00:00")]


@pytest.mark.parametrize(("has_neighbours", "n_incidents"), [(False, 1), (True, 2)])
def test_interference_that_begins_at_two_sites_is_one_incident_unless_they_lie_apart(
    run, has_neighbours, n_incidents
):
    sites_alone = OPTIONS | {"neighbours": None}
    model = (
        analysis() if has_neighbours else cellfield.analyze(table(counters(), range(HISTORY)), **sites_alone)
    )
    hours = range(HISTORY + 10, HISTORY + 13)
    for hour in hours:
        result = run(table(counters(hours, [0, 28], noise_db=8), [hour]), model)
    assert life(result) == [(number + 1, "interference", "open", None) for number in range(n_incidents)]
    assert sorted(result.open_incidents["cells"].explode()) == [NAMES[0], NAMES[28]]


def test_with_sites_alone_an_analysis_joins_interference_that_begins_at_two_sites():
    values = counters(range(300, 304), [0, 28], noise_db=8)
    incidents = cellfield.analyze(table(values, range(HISTORY)), **OPTIONS | {"neighbours": None}).incidents
    assert incidents.filter("clear")["cells"].list.sort().to_list() == [[NAMES[0], NAMES[28]]]
