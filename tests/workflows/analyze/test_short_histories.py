"""Exports of a few hours or days."""

import json

import polars as pl
import pytest
from made_up import OPTIONS, export

import cellfield
from cellfield.workflows.demo import write_demo_inputs


@pytest.mark.parametrize("hours", [1, 11])
def test_a_short_history_gives_the_list_and_refuses_the_rest(tmp_path, hours):
    kpis = export(hours=24)[0].tail(36 * hours)
    analysis = cellfield.analyze(kpis, **OPTIONS)
    cellfield.write_outputs(analysis, tmp_path)
    assert (analysis.fit, analysis.monitor, analysis.log) == (None, None, None)
    plain = (
        kpis.filter(pl.col("prb") > 0.8).group_by("cell").agg(pl.sum("users")).sort("users", descending=True)
    )
    assert analysis.worst_cells["cell"].to_list() == plain["cell"].to_list()
    summary, reason = (
        json.loads((tmp_path / "summary.json").read_text()),
        f"has {hours} {'hour' if hours > 1 else 'snapshot'}",
    )
    assert summary["worst_cells"][0]["users_affected"] == pytest.approx(plain["users"][0])
    assert summary["findings"][2]["answer"].startswith(plain["cell"][0])
    assert all(reason in summary["findings"][index]["detail"] for index in (0, 1, 3, 4))
    assert pl.read_excel(tmp_path / "tables.xlsx", sheet_name="worst_cells")["cell"].equals(plain["cell"])
    assert pl.read_csv(tmp_path / "incidents.csv")["start"].is_empty()
    model = tmp_path / "model.cellfield"
    assert reason in cellfield.load_model(model).no_fit and reason in cellfield.stress(model).reason
    with pytest.raises(cellfield.InputError, match=reason):
        cellfield.watch(model, kpis)


@pytest.mark.parametrize(
    ("prb", "problem"), [(0.3, "No cell is ever bad"), (0.9, "Every cell is always bad")]
)
def test_an_assumed_rule_may_never_change_but_a_given_one_may_not(tmp_path, prb, problem):
    kpis = export()[0].with_columns(prb=prb + pl.col("users") / 50).rename({"prb": "prb_util"})
    history, later = kpis.head(36 * 210), kpis.slice(36 * 210, 36)
    analysis = cellfield.analyze(history)
    cellfield.write_outputs(analysis, tmp_path)
    assert analysis.fit is None and problem in analysis.no_fit
    # A network that was never bad still has a distance to its limit.
    assert analysis.findings[1].answer == (
        "These data cannot say" if prb > 0.8 else "More than 200% (beyond the loads seen)"
    )
    assert len(analysis.worst_cells) == 36 * (prb > 0.8) and not analysis.incidents["clear"].any()
    silent = later.with_columns(pl.when(site="S5").then(0).otherwise("users").alias("users"))
    named = cellfield.watch(tmp_path / "model.cellfield", silent).log.alarms["cells"][0]
    assert set(named) == set(later.filter(site="S5")["cell"])
    with pytest.raises(cellfield.InputError, match=problem):
        cellfield.analyze(history, bad="prb_util > 0.8")


def test_a_kpi_does_not_replace_a_column_of_its_name():
    kpis = export(hours=2)[0]
    cells = cellfield.analyze(kpis, kpi={"rank": "users * 0 + 2", "bad": "users * 0 + 3"}, **OPTIONS).cells
    assert cells.select("rank_kpi", "bad_kpi").row(0) == pytest.approx((2, 3))
    assert cells["bad"].sum() == (kpis["prb"] > 0.8).sum()


def test_throughput_that_collapses_in_the_busy_hours_of_a_few_days_is_no_incident(tmp_path):
    settings = write_demo_inputs(tmp_path)
    kpis = pl.read_csv(settings.kpis[0], try_parse_dates=True)
    for days, causes in (((13, 15), []), ((19, 22), ["demand", "interference"])):
        part = kpis.filter(pl.col("time").dt.day().is_between(*days))
        incidents = cellfield.analyze(part, neighbours=settings.neighbours[0]).incidents
        assert sorted(incidents.filter("clear")["cause"]) == causes
