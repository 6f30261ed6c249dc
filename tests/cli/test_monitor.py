import json
import shutil
from dataclasses import replace
from pathlib import Path

import filelock
import kpi_world
import polars as pl
import pytest
from made_up import NAMES, OPTIONS, export

import cellfield
from cellfield.report import outputs
from cellfield.workflows.monitor import rescoring, watch_state

KPIS, NEIGHBOURS, CELLS = export(hours=420)
TIMES = KPIS["time"].unique(maintain_order=True).to_list()
REGION = [NAMES[6 * row + column] for row in range(4) for column in range(3)]


def at(*hours):
    return pl.col("time").is_in([TIMES[hour] for hour in hours])


# After two weeks of history: a congested region at night, then a cell that sleeps through an evening.
ASLEEP = at(*range(352, 358)) & (pl.col("cell") == "C20")
NEW = KPIS[336 * 36 :].with_columns(
    prb=pl.when(at(340, 341, 342) & pl.col("cell").is_in(REGION))
    .then(1.0)
    .when(ASLEEP)
    .then(0.0)
    .otherwise("prb"),
    users=pl.when(ASLEEP).then(0.0).otherwise("users"),
)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Of states alone. This PRB use jumps at random between two levels, which would be KPI alarms."""
    options = OPTIONS | {"neighbours": NEIGHBOURS, "cells": CELLS, "kpi": {"prb": ""}}
    analysis = cellfield.analyze(KPIS[: 336 * 36], **options)
    assert analysis.monitor.expectation is None
    return cellfield.write_outputs(analysis, tmp_path_factory.mktemp("model")).with_name("model.cellfield")


@pytest.fixture
def monitor(run, model, tmp_path, monkeypatch):
    """Runs the command on a table, and gives its exit status and its JSON."""
    monkeypatch.chdir(tmp_path)

    def command(table, out="out", model=model):
        table.write_csv("new.csv")
        status, text = run("monitor", model, "new.csv", "--out", out, "--json")
        return status, json.JSONDecoder().raw_decode(text)[0]

    return command


def files_in(folder):
    """The incidents that stand, and the alarms, without the numbers, which depend on the order of arrival."""
    incidents, alarms = (pl.read_csv(Path(folder, name)) for name in ("incidents.csv", "alarms.csv"))
    return standing(incidents).drop("incident").rows(), alarms.drop("incident").rows()


def standing(incidents):
    return incidents.filter(pl.col("closed_as").cast(pl.String).fill_null("recovered") == "recovered")


def test_hour_by_hour_gives_the_incidents_of_all_at_once(monitor):
    status, summary = monitor(NEW.filter(at(*range(336, 368))), "whole")
    found = {each["kind"]: each for each in summary["incidents"] if each["clear"]}
    assert status == 1 and set(found) == {"regional", "sleeping"}
    assert (found["regional"]["start"], found["regional"]["end"]) == (TIMES[340], TIMES[342])
    assert len(set(found["regional"]["cells"]) ^ set(REGION)) <= 3
    assert (found["sleeping"]["cells"], found["sleeping"]["end"]) == (["C20"], TIMES[357])
    statuses = [monitor(NEW.filter(at(hour)), "hourly")[0] for hour in range(336, 368)]
    assert files_in("hourly") == files_in("whole")
    alarms = [TIMES[336 + index] for index, status in enumerate(statuses) if status]
    assert alarms == pl.read_csv("whole/alarms.csv")["time"].unique(maintain_order=True).to_list()


def test_reruns_overlaps_and_late_exports_change_nothing(monitor):
    monitor(NEW.filter(at(*range(336, 348))), "whole")
    assert monitor(NEW.filter(at(*range(336, 341))))[0] == 1
    status, again = monitor(NEW.filter(at(*range(336, 341))))
    assert (status, again["scored"]) == (1, 0)
    monitor(NEW.filter(at(342, 343)))
    half = pl.col("cell").is_in(NAMES[:12])
    assert [each["kind"] for each in monitor(NEW.filter(at(341), half))[1]["incidents"]] == ["missing"]
    monitor(NEW.filter(at(341), ~half))
    status, overlap = monitor(NEW.filter(at(*range(340, 348))))
    assert (status, overlap["scored"]) == (0, 4)
    assert files_in("out") == files_in("whole")


def test_an_hour_that_comes_days_late_is_still_judged(monitor):
    monitor(NEW.filter(at(*range(360, 400))))
    assert monitor(NEW.filter(at(341)))[0] == 1
    assert pl.read_csv("out/alarms.csv")["time"][0] == TIMES[341]


def spans(summary, kind):
    return [(each["start"], each["end"]) for each in summary["incidents"] if each["kind"] == kind]


def test_two_regional_files_of_two_days_are_merged(monitor):
    days, north = NEW.filter(at(*range(336, 384))), pl.col("cell").is_in(REGION)
    monitor(days, "whole")
    monitor(days.filter(~north))
    assert (TIMES[340], TIMES[342]) in spans(monitor(days.filter(north))[1], "regional")
    assert files_in("out") == files_in("whole")


def test_counters_too_old_to_merge_are_said_to_be_ignored(monitor, run, model, monkeypatch):
    monkeypatch.setattr(rescoring, "_MAX_RECENT", 48)
    monitor(KPIS.filter(at(*range(336, 400))))
    summary = monitor(NEW.filter(at(340, 341)))[1]
    assert (summary["scored"], summary["ignored"]) == (0, 2)
    text = run("monitor", model, "new.csv", "--out=out")[1]
    assert f"Ignored: {TIMES[340]} to 05:00" in text and "nothing in them" not in text


def test_absent_hours_are_missing_counters_until_they_come(monitor):
    before, after = NEW.filter(at(343, 344)), NEW.filter(at(349))
    assert spans(monitor(pl.concat([before, after]), "whole")[1], "missing") == [(TIMES[345], TIMES[348])]
    monitor(before)
    for _ in range(2):
        assert spans(monitor(after)[1], "missing") == [(TIMES[345], TIMES[348])]
    assert files_in("out") == files_in("whole")
    monitor(NEW.filter(at(*range(345, 349))))
    assert pl.read_csv("out/incidents.csv").filter(kind="missing")["closed_as"].to_list() == ["withdrawn"]


def test_nights_that_the_history_lacks_too_are_no_gap():
    by_day = pl.col("time").str.slice(11, 2).is_between(pl.lit("08"), pl.lit("19"))
    saved = cellfield.analyze(KPIS[: 336 * 36].filter(by_day), neighbours=NEIGHBOURS, **OPTIONS).saved_model
    alarms = cellfield.watch(saved, KPIS[336 * 36 :].filter(by_day, ~at(372))).log.alarms
    assert alarms.filter(kind="missing")["time"].to_list() == [TIMES[372]]


@pytest.mark.parametrize("blank", [["prb"], ["prb", "users"]])
def test_a_file_of_blanks_is_missing_counters(monitor, blank):
    status, summary = monitor(NEW.filter(at(346)).with_columns(pl.lit(None).alias(name) for name in blank))
    assert (status, spans(summary, "missing")) == (1, [(TIMES[346], TIMES[346])])


@pytest.mark.parametrize("year", ["2062", "2025"])
def test_a_misdated_export_leaves_later_hours_watched(monitor, monkeypatch, year):
    monkeypatch.setattr(rescoring, "_MAX_RECENT", 48)
    monitor(NEW.filter(at(350)))
    monitor(KPIS[: 60 * 36].with_columns(pl.col("time").str.replace("2026", year)))
    summaries = [monitor(NEW.filter(at(hour)))[1] for hour in range(351, 356)]
    assert spans(summaries[-1], "sleeping")[0][1] == TIMES[355]
    assert "missing" not in standing(pl.read_csv("out/incidents.csv"))["kind"]


def test_two_incidents_of_one_hour_each_have_a_row_and_a_marker(monitor, model):
    both = NEW.filter(at(352, 353, 354)).with_columns(
        prb=pl.when(at(354), pl.col("cell").is_in(NAMES[:6])).then(None).otherwise("prb")
    )
    monitor(both)
    rows = pl.read_csv("out/alarms.csv").filter(time=TIMES[354])
    named = {kind: set(cells.split(" | ")) for kind, cells in rows.select("kind", "cells").rows()}
    assert named == {"sleeping": {"C20"}, "missing": set(NAMES[:6])}
    assert rows["incident"].n_unique() == 2
    page = Path("out/report.html").read_text("utf-8").replace('": "', '":"')
    assert '"name":"Sleeping cell"' in page and '"name":"Missing counters"' in page


def test_the_headline_quotes_a_clear_incident_before_a_larger_doubtful_one(model):
    result = cellfield.watch(model, NEW.filter(at(*range(340, 358))))
    is_regional = pl.col("kind") == "regional"
    register = result.log.register.with_columns(clear=~is_regional, traffic=1e9 * is_regional)
    state = replace(result.state, log=replace(result.log, register=register))
    assert "C20 carried" in replace(result, state=state).findings[0].detail


def test_the_terminal_lists_only_the_incidents_that_its_verdict_counts(run, tmp_path):
    cellfield.write_outputs(kpi_world.analysis(), tmp_path)
    night = kpi_world.HISTORY + 3
    crowd = kpi_world.counters([night], [4], demand=2.5)
    kpi_world.table(crowd, [night]).write_csv(tmp_path / "new.csv")
    status, printed = run(
        "monitor", tmp_path / "model.cellfield", tmp_path / "new.csv", "--out", tmp_path / "w"
    )
    assert status == 0 and "No alarm" in printed and "Incident 1" not in printed
    assert "1 harmless incident" in printed


def test_the_historys_clock_and_decimal_mark_hold_for_each_hour(monitor):
    history = KPIS[: 336 * 36].with_columns(
        pl.col("time") + ":00+02:00", pl.col("users").cast(pl.String).str.replace(".", ",", literal=True)
    )
    cellfield.write_outputs(cellfield.analyze(history, neighbours=NEIGHBOURS, **OPTIONS), "summer")
    hour = KPIS.filter(at(338)).with_columns(users=pl.lit("1,250"), prb=pl.lit(0))
    for offset, shown in (("+02:00", "02:00"), ("+01:00", "03:00")):
        stamped = hour.with_columns(time=pl.lit(f"2026-10-25 02:00:00{offset}"))
        summary = monitor(stamped, model="summer/model.cellfield")[1]
        assert (summary["last_time"], summary["scored"]) == (f"2026-10-25 {shown}", 1)
    assert (watch_state.WatchState.load(Path("out/state.cellfield")).recent.loads == 1.25).all()


def test_new_and_retired_cells_are_reported_and_the_rest_scored(monitor):
    renamed = NEW.with_columns(pl.col("cell").replace("C27", "fresh"))
    status, summary = monitor(renamed.filter(at(337)))
    assert (status, summary["new_cells"], summary["retired_cells"]) == (0, ["fresh"], ["C27"])
    assert monitor(renamed.filter(at(340)))[0] == 1


def test_drift_is_told_from_an_incident(monitor):
    assert not monitor(NEW, "steady")[1]["refit"]["advised"]
    worse = NEW.with_columns(prb=pl.when(pl.int_range(pl.len()) % 7 == 0).then(1.0).otherwise("prb"))
    assert "where the model expects" in monitor(worse)[1]["refit"]["reasons"][-1]


def test_a_refit_keeps_the_earlier_incidents(monitor):
    monitor(NEW.filter(at(340)))
    cellfield.write_outputs(cellfield.analyze(KPIS[: 300 * 36], neighbours=NEIGHBOURS, **OPTIONS), "refit")
    monitor(NEW.filter(at(341)), model="refit/model.cellfield")
    assert pl.read_csv("out/incidents.csv").select("start", "end").rows() == [(TIMES[340], TIMES[341])]


def test_one_hour_is_read_as_the_history_was(monitor):
    def day_first(table):
        return table.with_columns(pl.col("time").str.to_datetime().dt.strftime("%d/%m/%Y %H:%M"))

    options = OPTIONS | {"load": None, "bad": None, "cluster": ["prb"], "states": 2}
    cellfield.write_outputs(cellfield.analyze(day_first(KPIS), neighbours=NEIGHBOURS, **options), "clustered")
    hour = KPIS.filter(at(29)).with_columns(prb=0.9)
    status, summary = monitor(day_first(hour), model="clustered/model.cellfield")
    assert (status, summary["last_time"], summary["incidents"][0]["bad"]) == (1, "2026-03-03 05:00", 36)


def test_errors_exit_with_2_and_leave_the_state_whole(monitor, model, monkeypatch):
    monitor(NEW.filter(at(340)))
    state, hour = Path("out/state.cellfield").read_bytes(), NEW.filter(at(341))
    shutil.copytree("out", "cut")
    Path("cut/state.cellfield").write_bytes(state[:-40])
    monkeypatch.setattr(outputs, "_LOCK_WAIT_S", 0)
    with filelock.FileLock("out/.lock"):
        results = {"Another run": monitor(hour)}
    results |= {
        '"prb"': monitor(hour.drop("prb")),
        "No cell of this export": monitor(hour.with_columns(pl.col("cell") + "x")),
        "every 15 minutes": monitor(
            pl.concat([hour, hour.with_columns(pl.col("time").str.replace(":00", ":15"))])
        ),
        "falls between": monitor(hour.with_columns(pl.col("time").str.replace(":00", ":15"))),
        "every 1440 minutes": monitor(NEW.filter(at(336, 360))),
        "every 120 minutes": monitor(NEW.filter(at(341, 343, 345))),
        "day's totals": monitor(
            NEW.filter(at(*range(360, 384)))
            .group_by(pl.col("time").str.slice(0, 10), "cell")
            .agg(pl.sum("users"), pl.mean("prb"))
        ),
        "cut short": monitor(hour, "cut"),
        "no earlier run": monitor(hour, model.parent),
        "not a cellfield model": monitor(hour, model="out/state.cellfield"),
        "no monitor": monitor(hour, model=Path(__file__).parents[1] / "workflows/model_1_bare.cellfield"),
    }
    monkeypatch.setattr("cellfield.report.pages.monitor_page.page", lambda *_: 1 / 0)
    results["division"] = monitor(hour)
    for words, (status, summary) in results.items():
        assert (status, summary["status"]) == (2, "error") and words in summary["error"]
    assert Path("out/state.cellfield").read_bytes() == state


def test_the_stored_formats_still_open_and_go_on(monitor, run):
    stored = Path(__file__).parents[1] / "workflows"
    Path("out").mkdir()
    shutil.copy(stored / "state_1.cellfield", "out/state.cellfield")
    NEW.filter(at(341, 342)).write_csv("new.csv")
    status, text = run("monitor", stored / "model_1.cellfield", "new.csv", "--out=out")
    assert status == 1 and f"regional: {TIMES[340]} to 06:00" in text
