"""Faults that are planted in a small network's KPIs, from the export to the incident."""

import shutil
from pathlib import Path

import made_up
import numpy as np
import polars as pl
import pytest
from kpi_world import HISTORY, HOURS, LABELS, NAMES, NETWORK, NIGHT, OPTIONS, SAVER, analysis, counters, table
from polars.testing import assert_frame_equal

import cellfield

DAY = range(HISTORY, HISTORY + 24)
NOON, DAWN = range(HISTORY + 12, HISTORY + 15), range(HISTORY + 6, HISTORY + 9)
SITE = [12, 13, 14]
FAULTS = {
    "outage": {"cells": SITE, "kept": 0},
    "coverage": {"cells": [15], "kept": 0.5, "cqi": -3},
    "interference": {"cells": [14, 15, 20], "noise_db": 8, "speed": 0.85},
    "transport": {"cells": SITE, "speed": 0.45},
    "demand": {"cells": [14, 15, 21], "demand": 2.8},
    "mobility": {"cells": [20], "failures": 0.2},
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return cellfield.write_outputs(analysis(), tmp_path_factory.mktemp("model")).with_name("model.cellfield")


def watched(values, hours=DAY):
    return cellfield.watch(analysis().saved_model, table(values, hours)).log


def the_incident(values):
    """The only clear one."""
    (incident,) = watched(values).incidents.filter("clear").rows(named=True)
    return incident


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_gets_its_cause_and_its_cells_and_not_the_neighbours(cause):
    found = the_incident(counters(NOON, **FAULTS[cause]))
    assert (found["cause"], sorted(found["cells"])) == (
        cause,
        [NAMES[each] for each in FAULTS[cause]["cells"]],
    )
    assert (found["start"], found["end"]) == (LABELS[NOON[0]], LABELS[NOON[-1]])
    assert found["severity"] == ("critical" if cause == "outage" else "major")


def test_the_evidence_is_in_the_kpis_own_units():
    values, hour = counters(NOON[:1], **FAULTS["transport"]), NOON[0]
    log = watched(values)
    evidence = {each["kpi"]: each for each in log.events.filter(cause="transport")["evidence"][0]}
    assert evidence["throughput"]["value"] == pytest.approx(values["throughput"][hour, SITE].mean(), rel=1e-4)
    assert evidence["throughput"]["usual"] == pytest.approx(
        counters()["throughput"][hour, SITE].mean(), rel=0.1
    )
    assert [evidence[name]["is_unusual"] for name in ("throughput", "prb", "cqi")] == [True, False, False]
    assert "Mbit/s against a usual" in log.incidents.filter(cause="transport")["explanation"].item()


def test_a_healthy_week_has_few_alarms_and_none_for_the_carrier_that_is_off_at_night():
    log = watched(counters(), range(HISTORY, HOURS))
    assert log.scores["alarm"].sum() <= 6 and not log.incidents["clear"].any()
    at_night = pl.col("time").is_in(np.array(LABELS)[NIGHT].tolist())
    for each in (log, analysis().log):
        assert each.alarms.filter(at_night, pl.col("cells").list.contains(NAMES[SAVER])).is_empty()


@pytest.mark.parametrize(("rise_db", "causes"), [(3.5, ["outage"]), (9, ["interference", "outage"])])
def test_an_outage_explains_a_slight_rise_of_its_neighbours_interference(rise_db, causes):
    values = counters(NOON, **FAULTS["outage"])
    values["interference"][np.ix_(NOON, [7, 8])] += rise_db
    assert sorted(watched(values).incidents.filter("clear")["cause"]) == causes


@pytest.mark.parametrize(
    ("cells", "is_apart"), [([9, 16, 20, 21, 25, 26], False), ([25, 26, 27, 31, 32], True)]
)
def test_congestion_two_edges_from_an_outage_is_its_knock_on_if_it_touches_its_neighbours(cells, is_apart):
    values = counters(DAWN, **FAULTS["outage"])
    values["prb"][np.ix_(DAWN, cells)] = 0.75
    alarms = watched(values, DAWN[:1]).alarms
    assert set(alarms["cause"]) == ({"outage", "demand"} if is_apart else {"outage"})


def test_an_outage_on_two_nights_of_a_fortnight_is_no_habit():
    export = table(counters([74, 75, 194, 195], SITE, kept=0), range(HISTORY))
    outages = cellfield.analyze(export, **OPTIONS).incidents.filter(cause="outage")
    assert sorted(outages["start"]) == [LABELS[74], LABELS[194]]


def test_that_carriers_outage_by_day_is_found():
    found = the_incident(counters(NOON, [SAVER], kept=0))
    assert (found["cause"], found["cells"], found["start"]) == ("outage", [NAMES[SAVER]], LABELS[NOON[0]])


def test_a_silent_cell_that_claims_to_be_available_is_sleeping_from_its_first_hour():
    values = counters(NOON, [15], kept=0)
    values["availability"][NOON, 15] = 1
    alarms = watched(values).alarms.filter(cause="outage")
    assert alarms.select("time", "kind", "cells").rows() == [(LABELS[at], "sleeping", ["C15"]) for at in NOON]


def test_demand_that_harms_nobody_is_only_information():
    values = counters(DAWN, [14, 15, 21], demand=2.2)
    assert values["prb"][DAWN][:, [14, 15, 21]].max() < 0.7
    found = the_incident(values)
    assert (found["cause"], found["severity"]) == ("demand", "info")


@pytest.mark.parametrize("attempts", [3, 900])
def test_a_third_of_calls_dropped_counts_only_if_the_calls_are_many(attempts):
    values = counters()
    values["drops"][NOON, 15], values["drops_weight"][NOON, 15] = 1 / 3, attempts
    alarms = watched(values, NOON).alarms.filter(pl.col("cells").list.contains("C15"))
    assert len(alarms) == (0 if attempts == 3 else len(NOON))


@pytest.mark.parametrize("split", ["by time", "late hour", "by cell"])
def test_several_runs_with_a_saved_state_equal_one(tmp_path, model, split):
    export = table(counters(NOON, **FAULTS["coverage"]), DAY)
    is_first = {
        "by time": pl.col("time") <= LABELS[NOON[0]],
        "late hour": pl.col("time") != LABELS[NOON[1]],
        "by cell": pl.col("cell") < "C18",
    }[split]
    whole = cellfield.watch(analysis().saved_model, export)
    cellfield.write_outputs(cellfield.watch(model, export.filter(is_first)), tmp_path / "out")
    resumed = cellfield.watch(model, export.filter(~is_first), folder=tmp_path / "out")
    assert "coverage" in whole.log.incidents["cause"]
    assert_frame_equal(resumed.log.scores, whole.log.scores, rel_tol=1e-4)


def test_a_state_of_format_1_goes_on_under_a_model_with_kpis(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "workflows/state_1.cellfield", tmp_path / "state.cellfield")
    export = table(counters(NOON, **FAULTS["transport"]), NOON)
    incidents = cellfield.watch(analysis().saved_model, export, folder=tmp_path).log.incidents.sort("start")
    assert incidents.select("start", "kind", "cause", "severity").rows() == [
        ("2026-03-16 04:00", "regional", "unknown", "major"),
        ("2026-03-16 05:00", "missing", "counters", "critical"),
        (LABELS[NOON[0]], "kpi", "transport", "major"),
    ]


def test_the_zte_workbook_with_no_options(real_data):
    path = real_data / "exports/zte_lte_hourly.xlsx"
    result = cellfield.analyze(path)
    site = set(pl.read_excel(path).filter(pl.col("ManagedElement ID").cast(int) == 2915)["Cell Name"])
    outages = result.log.incidents.filter(cause="outage").sort("start")
    assert [(start[5:], end[5:]) for start, end in outages.select("start", "end").rows()] == [
        ("04-18 15:00", "04-18 15:00"),
        ("04-21 16:00", "04-21 17:00"),
    ]
    assert len(site) == 12 and [set(cells) for cells in outages["cells"]] == [site, site]
    causes = {cell[-5:]: cause for cell, cause in result.worst_cells.select("cell", "cause").rows()}
    assert (causes["RMD03"], causes["KRG12"]) == ("demand", "coverage")


def test_availability_may_be_the_only_kpi_and_a_gap_in_the_history_is_noted():
    values = counters(range(200, 202), SITE, kept=0)
    export = table(values, [*range(100), *range(106, HISTORY)]).select(
        "time", "cell", "site", "prb", "availability"
    )
    result = cellfield.analyze(
        export, time="time", cell="cell", site="site", bad="prb > 0.7", kpi={"prb": ""}
    )
    assert result.incidents.filter("clear").select("cause", "start").rows() == [("outage", LABELS[200])]
    assert any(f"between {LABELS[99]} and {LABELS[106]}" in note for note in result.input_notes)


def test_two_hours_down_are_an_outage_in_daily_rows_too():
    days = (
        table(counters(range(400, 402), SITE, kept=0), range(HOURS))
        .group_by(pl.col("time").str.slice(0, 10), "cell", "site")
        .agg(pl.mean("users", "prb", "availability"))
    )
    incidents = cellfield.analyze(
        days, time="time", cell="cell", site="site", load="users", bad="prb > 0.4"
    ).incidents
    assert incidents.filter(cause="outage").select("start", pl.col("cells").list.len()).rows() == [
        (LABELS[384], 3)
    ]


def test_in_daily_rows_a_cell_that_is_off_for_two_hours_by_habit_is_not_counted_as_bad():
    random, days = np.random.default_rng(0), np.arange("2026-03-02", "2026-03-30", dtype="datetime64[D]")
    loads, states = random.lognormal(3, 0.1, (28, 36)), np.zeros((28, 36), int)
    kpis = {"availability": np.ones((28, 36)), "cqi": random.normal(10, 0.3, (28, 36))}
    kpis["availability"][:, SAVER], states[:, SAVER] = 22 / 24, 1
    monitor = cellfield.Monitor(cellfield.Model(NETWORK, intercept=-2.0)).calibrate(
        states, loads, days, kpis=kpis
    )
    assert monitor.score(states, loads, days, kpis=kpis).select("known", "bad").unique().rows() == [(35, 0)]


def test_a_site_without_rows_is_found_among_rows_that_drop_out_at_random():
    export = table(counters(), range(HISTORY))
    is_lost = np.random.default_rng(0).random(len(export)) < 0.01
    export = export.filter(
        ~pl.Series(is_lost), ~(pl.col("time").is_in(LABELS[200:203]) & (pl.col("site") == "S4"))
    )
    missing = cellfield.analyze(export, **OPTIONS).incidents.filter(cause="counters")
    assert missing["end"].to_list() == [LABELS[202]]


@pytest.mark.parametrize("coupling", [0.1, 0.35])
def test_a_kpi_that_only_restates_the_state_changes_no_alarm(coupling):
    kpis, neighbours, _ = made_up.export(336, coupling, 0.8)
    kpis = kpis.with_columns(prb=pl.when(pl.col("prb") > 0.8).then(0.9).otherwise(0.2))
    told, plain = (
        cellfield.analyze(kpis, neighbours=neighbours, **made_up.OPTIONS, kpi=each)
        for each in ({}, {"prb": ""})
    )
    assert told.alarms.equals(plain.alarms) and "jump between levels: prb" in told.input_notes[-1]


@pytest.mark.parametrize("kept", [1.0, 0.5])
def test_with_sites_alone_a_worse_signal_during_an_outage_is_a_fault_only_if_users_leave(kept):
    options = {name: value for name, value in OPTIONS.items() if name != "neighbours"}
    saved = cellfield.analyze(table(counters(), range(HISTORY)), **options).saved_model
    values, far = counters(NOON, **FAULTS["outage"]), counters(NOON, [28], kept=kept, cqi=-3)
    for name in values:
        values[name][:, 28] = far[name][:, 28]
    incidents = cellfield.watch(saved, table(values, DAY)).log.incidents
    assert [sorted(each) for each in incidents.filter(cause="outage")["cells"]] == [["C12", "C13", "C14"]]
    named = incidents.filter(pl.col("cells").list.contains("C28"))
    assert named["cause"].to_list() == ([] if kept == 1 else ["coverage"])


def test_with_sites_alone_more_prb_use_during_an_outage_is_demand_only_at_the_usual_cqi():
    options = {name: value for name, value in OPTIONS.items() if name != "neighbours"}
    saved = cellfield.analyze(table(counters(), range(HISTORY)), **options).saved_model
    for cqi, causes in ((0, ["demand", "outage"]), (-0.6, ["outage"])):
        values = counters(NOON, **FAULTS["outage"])
        values["prb"][NOON, 28] *= 1.4
        values["throughput"][NOON, 28] *= 0.6
        values["cqi"][NOON, 28] += cqi
        assert sorted(cellfield.watch(saved, table(values, DAY)).log.incidents["cause"]) == causes
