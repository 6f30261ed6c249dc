import json

import polars as pl
import pytest
from kpi_world import HISTORY, counters, table
from kpi_world import OPTIONS as KPI_OPTIONS
from made_up import NAMES, OPTIONS, export
from polars.testing import assert_frame_equal

import cellfield
from cellfield.parallel.threads import one_thread


def summary_of(kpis, folder, **options):
    cellfield.write_outputs(cellfield.analyze(kpis, **OPTIONS | options), folder)
    return json.loads((folder / "summary.json").read_text(), parse_constant=pytest.fail)


def test_the_historys_scores_are_those_that_its_monitor_gives():
    analysis = cellfield.analyze(table(counters(), range(HISTORY)), **KPI_OPTIONS)
    read = analysis.observations
    again = analysis.monitor.score(read.label_slabs, read.load_slabs, read.times, kpis=read.kpi_slabs)
    assert again["p_value"].n_unique() > 10
    assert_frame_equal(analysis.scores, again)


def test_one_thread_gives_the_same_summary_as_several(tmp_path):
    kpis, neighbours, _ = export()
    with one_thread():
        alone = summary_of(kpis, tmp_path / "one", neighbours=neighbours)
    assert alone["stress"]["status"] == "done"
    assert summary_of(kpis, tmp_path / "several", neighbours=neighbours) == alone


def test_frames_give_the_true_counts_and_coupling(tmp_path):
    kpis, neighbours, _ = export()
    kpis = kpis.with_columns(users=pl.when(pl.int_range(pl.len()) % 50 > 0).then("users"))
    summary = summary_of(kpis, tmp_path, neighbours=neighbours)
    known = kpis.drop_nulls()
    assert [summary[key] for key in ("cells", "snapshots", "edges")] == [36, 240, 60]
    assert (summary["observed"], summary["bad"]) == (len(known), (known["prb"] > 0.8).sum())
    assert summary["coupling"]["low"] < 0.2 < summary["coupling"]["high"]
    assert summary["stress"]["status"] == "done"
    cells = pl.read_csv(tmp_path / "cells.csv", schema_overrides={"cell": pl.String})
    assert (cells["observed"].sum(), cells["bad"].sum()) == (summary["observed"], summary["bad"])
    assert set(cells["cell"]) == {f"'{name}" if name[0] in "=@" else name for name in NAMES}
    with pytest.raises(cellfield.InputError, match="neighbours="):
        cellfield.analyze(kpis, settings=tmp_path / "settings.toml")


def test_no_edges_and_no_load_still_run(tmp_path):
    summary = summary_of(export()[0], tmp_path, load=None, site="cell")
    assert summary["coupling"]["estimate"] is None
    assert summary["findings"][4]["answer"] == "Not estimable"
    assert summary["stress"]["status"] == "refused"
    assert "--load" in summary["stress"]["reason"]


def test_with_no_topology_the_neighbours_are_learnt_and_no_strength_is_claimed():
    kpis, neighbours, _ = export(hours=720, coupling=0.3)
    analysis = cellfield.analyze(kpis, **OPTIONS)
    network = analysis.fit.model.network
    learnt = {frozenset(network.names[node] for node in edge) for edge in network.edges}
    assert len(learnt & set(map(frozenset, neighbours.rows()))) > 0.8 * max(len(learnt), len(neighbours))
    assert analysis.summary["edges_learnt"] and "overstates" in analysis.findings[4].detail


def test_sites_alone_claim_no_knock_on(tmp_path):
    summary = summary_of(export()[0], tmp_path, site="site")
    assert "cells of a site move together" in summary["findings"][4]["answer"]
    assert summary["stress"]["headroom"] > 0
    assert "knock-on" not in (tmp_path / "report.html").read_text("utf-8").split("<h2>Checks")[0]


def test_a_rule_on_the_load_column_gives_no_finding(tmp_path):
    kpis, neighbours, _ = export()
    with pytest.warns(UserWarning, match="separates"):
        summary = summary_of(kpis, tmp_path, neighbours=neighbours, bad="users > 1.5")
    assert isinstance(summary["coupling"]["estimate"], float)
    assert [summary["findings"][index]["tone"] for index in (1, 4)] == ["unanswered"] * 2
    assert "separates" in summary["stress"]["reason"]


def test_three_clustered_states_are_saved_with_their_classifier(tmp_path):
    kpis, neighbours, _ = export()
    summary_of(kpis, tmp_path, neighbours=neighbours, bad=None, cluster=["prb", "users"], states=3)
    saved = cellfield.load_model(tmp_path / "model.cellfield")
    assert saved.model.n_states == len(saved.classifier.centres) == 3


@pytest.mark.parametrize("kpi", [{"prb": ""}, {}], ids=["states", "kpis"])
def test_incidents_are_ranked_by_traffic_and_left_out_of_the_fit(kpi):
    kpis, neighbours, _ = export()
    night, morning = (
        [f"2026-03-0{day} 0{hour}:00" for hour in hours] for day, hours in ((4, "45"), (7, "56789"))
    )
    kpis = kpis.with_columns(prb=pl.when(pl.col("time").is_in(night + morning)).then(1.0).otherwise("prb"))
    with_gap = kpis.filter(pl.col("time") != morning[2])
    analysis = cellfield.analyze(with_gap, neighbours=neighbours, kpi=kpi, **OPTIONS)
    assert analysis.incidents.filter("clear")["kind"].to_list() == ["network", "network"]
    spans = analysis.incidents.filter("clear").select("start", "end", "bad").rows()
    assert spans == [(morning[0], morning[-1], 36), (night[0], night[1], 36)]
    assert analysis.incidents["traffic"][1] == pytest.approx(
        kpis.filter(pl.col("time").is_in(night))["users"].sum(), rel=0.05
    )
    assert analysis.left_out in (6, 7) and analysis.fit.coupling.low < 0.2 < analysis.fit.coupling.high


def test_one_day_of_data_gives_no_bare_answer():
    kpis, neighbours, _ = export(hours=26)
    health, headroom, first_fix, trust, coupling, *_ = cellfield.analyze(
        kpis, neighbours=neighbours, **OPTIONS
    ).findings
    assert "too few data" in trust.answer
    for finding in (health, headroom, first_fix, coupling):
        assert finding.tone == "unanswered" or "too few data" in finding.answer


def test_a_misspelt_option_is_explained():
    with pytest.raises(cellfield.InputError, match='nearest is "neighbours"'):
        cellfield.analyze("kpis.csv", neighbors="pairs.csv", **OPTIONS)
