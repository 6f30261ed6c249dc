from dataclasses import replace

import kpi_world
import numpy as np
import polars as pl
import pytest

import cellfield
from cellfield.core.wording import listed
from cellfield.monitoring.kinds import KINDS
from cellfield.workflows.alarm_log import AlarmLog
from cellfield.workflows.analyze.analysis_findings import first_fix_finding, health_finding

WORST = pl.DataFrame(
    {"cell": ["C", "A"], "cause": ["demand", "coverage"], "evidence": "Seen.", "next_step": "Do."}
).with_columns(bad_hours=pl.lit("18:00 to 22:00"))


def log_with(
    kind="regional", rows=(), p_value=1e-9, cells="BC", bad=2, severity="major", scores=(), period=1
):
    """A fault is open for three snapshots."""
    counts = dict.fromkeys(["bad", "impaired"], bad) | dict.fromkeys(["expected", "expected_impaired"], 0.1)
    event = {
        "kind": kind,
        "cells": list(map("ABC".index, cells)),
        "traffic": 1.0,
        "p_value": p_value,
    } | counts
    event |= {"cause": KINDS[kind].cause, "severity": severity, "evidence": [], "age": 0.0}
    events = [[event] * (row in rows) for row in range(100)]
    still_open = [
        {"cause": event["cause"], "cell": event["cells"][0], "age": 99 - row} for row in rows if row > 96
    ]
    shares = {f"{name}_share": 0.0 for name in ("observed", "expected", "low", "high")}
    table = {"time": np.arange(100), "known": 3, "bad": 0, "p_value": 1.0} | shares | dict(scores)
    scores = pl.DataFrame(
        table | {"alarm": list(map(bool, events)), "events": events, "open": [still_open] * 100}
    )
    return AlarmLog.of(scores.cast({"known": pl.Int64, "bad": pl.Int64}), "ABC", period, 0.01)


def cells_with(*bad):
    return pl.DataFrame({"cell": list("ABC"), "observed": 100, "bad": bad, "bad_share": np.divide(bad, 100)})


@pytest.mark.parametrize(
    ("log", "bad", "answer"),
    [
        (log_with(), (1, 2, 3), "Yes"),
        (log_with(rows=[50], p_value=0.005), (1, 2, 3), "Yes"),
        (log_with(), (10, 10, 10), "Steady, but cells are bad 10% of the time"),
        (log_with(), (90, 0, 0), "No: cells are bad 30% of the time"),
        (log_with(rows=range(0, 90, 5), p_value=0.005), (1, 2, 3), "Mostly, but small alarms"),
        (log_with(rows=[10, 11, 50]), (1, 2, 3), "Mostly, but it had 2 clear incidents"),
        (log_with("sleeping", [97, 98]), (1, 2, 3), "Not fully: 1 incident still open"),
        (log_with("network", [99]), (1, 2, 3), "No: a network-wide incident"),
        (log_with(rows=range(0, 100, 3), severity="info"), (1, 2, 3), "Yes"),
        (log_with("missing", [99]), (1, 2, 3), "Mostly"),
    ],
)
def test_health_weighs_the_level_and_the_incidents(log, bad, answer):
    assert health_finding(log, cells_with(*bad)).answer.startswith(answer)


@pytest.mark.parametrize(
    ("bad", "answer"), [(16, "Not all day: 16% of cells are bad at 20:00"), (9, "Mostly")]
)
def test_quiet_nights_do_not_hide_a_bad_hour_of_every_day(bad, answer):
    hour = np.timedelta64(1, "h")
    times = np.datetime64("2026-03-02T05:00") + hour * np.arange(100)
    counts = np.where(["T20" in str(time) for time in times], bad, 0)
    log = log_with(
        rows=[50], scores={"time": times.astype("M8[us]"), "known": 100, "bad": counts}, period=hour
    )
    assert health_finding(log, cells_with(1, 1, 1)).answer.startswith(answer)


def test_the_size_of_the_worst_cluster_is_no_verdict():
    cells = cells_with(30, 30, 30)
    assert health_finding(log_with(), cells, clustered=True).answer == "Steady: no clear incident"
    assert health_finding(log_with("network", [99]), cells, clustered=True).answer.startswith("No:")


def test_cells_that_are_mostly_bad_are_named():
    assert "C, A are bad more often than not" in health_finding(log_with(), cells_with(60, 50, 90)).detail


@pytest.mark.parametrize(
    ("kind", "cells", "words"),
    [
        ("regional", "B", "B was bad,"),
        ("regional", "BC", "1 of 2 cells around B was"),
        ("network", "B", "1 cell was"),
    ],
)
def test_the_monitor_tells_when_one_cell_was_bad(kind, cells, words):
    log = log_with(kind, [50], cells=cells, bad=1)
    assert log.describe_first(log.incidents).startswith(f"Snapshot 50. {words}")


def test_the_card_on_health_dates_its_incident_and_counts_the_others():
    cells = cells_with(1, 2, 3)
    assert (
        "The largest of 2 clear incidents: Snapshot 10 to 11."
        in health_finding(log_with(rows=[10, 11, 50]), cells).detail
    )
    detail = health_finding(log_with(rows=[10, 98, 99]), cells).detail
    assert "Open since snapshot 98" in detail and detail.endswith("Another 1 has ended.")


def test_a_past_gap_in_the_counters_does_not_head_the_card_on_health():
    cells, gaps = cells_with(1, 2, 3), log_with("missing", [10, 11, 50])
    assert "All 2 clear incidents were gaps in the counters" in health_finding(gaps, cells).detail
    fault = log_with(rows=[70]).register.with_columns(pl.col("incident") + 2)
    both = replace(gaps, register=pl.concat([gaps.register, fault]))
    assert "missing counters aside: Snapshot 70." in health_finding(both, cells).detail


def test_an_open_incident_comes_before_the_worst_cells():
    over, going_on = log_with(rows=[50]), log_with(rows=[99])
    first = first_fix_finding(going_on, WORST)
    assert first.answer == "Fault of unknown cause at B, C" and "After that: C (demand)" in first.detail
    first = first_fix_finding(over, WORST)
    assert first.answer == "C (demand), then A (coverage)"
    assert (
        first.detail
        == "The first is poor from 18:00 to 22:00. Of 2 poor cells, it affects the most load. Do."
    )
    assert first_fix_finding(log_with(rows=[99], severity="info"), WORST) == first
    assert first_fix_finding(None, WORST.clear()).answer == "Nothing"


def test_a_long_list_gives_a_short_answer():
    worst = pl.concat([WORST] * 47)
    first = first_fix_finding(None, worst)
    assert first.answer == "C (demand), then A (coverage)" and "Of 94 poor cells" in first.detail
    long_names = first_fix_finding(None, worst.with_columns(pl.col("cell") + 30 * "x"))
    assert long_names.answer == f"C{30 * 'x'} (demand)"


def test_too_few_bad_cells_cast_no_doubt_on_what_the_kpis_show():
    values = kpi_world.counters(range(100, 103), [12, 13, 14], speed=0.45)
    options = kpi_world.OPTIONS | {"bad": "prb > 0.75"}
    result = cellfield.analyze(kpi_world.table(values, range(120)), **options)
    assert "too_few_data" in [note.code for note in result.fit.notes]
    health, _, _, trust, coupling = result.findings[:5]
    assert health.answer == "Mostly, but it had 1 clear incident"
    assert trust.answer == "Well, up to the loads seen" and result.stress.basis.uses_kpis
    assert trust.detail.endswith("to be trusted in part: too few data for a model of the states.")
    assert coupling.tone == "unanswered" or "too few data" in coupling.answer


def test_long_names_and_names_with_commas_can_be_told_apart():
    assert listed(["Label=A, ID=1", "Label=B, ID=2", "Label=C, ID=3"], width=30) == (
        "Label=A, ID=1; Label=B, ID=2 and 1 more"
    )
