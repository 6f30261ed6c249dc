import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from made_up import NAMES, OPTIONS, export

import cellfield
from cellfield.workflows.stress import stress_findings
from cellfield.workflows.stress.growth_table import read_growths


@pytest.fixture(scope="module")
def analysis():
    kpis, neighbours, cells = export()
    return cellfield.analyze(kpis, neighbours=neighbours, cells=cells, **OPTIONS)


@pytest.fixture(scope="module")
def model(analysis, tmp_path_factory):
    return cellfield.write_outputs(analysis, tmp_path_factory.mktemp("analysis")).with_name("model.cellfield")


def stress_of(folder):
    return json.loads((folder / "summary.json").read_text())["stress"]


def test_the_model_file_alone_repeats_the_analysis(run, model, tmp_path):
    status, text = run("stress", model, "--out", tmp_path)
    assert status == 0 and "relieved first" in text and "load causes" in text
    assert stress_of(tmp_path) == stress_of(model.parent) and stress_of(tmp_path)["status"] == "done"
    page = (tmp_path / "report.html").read_text()
    assert "\\u003c/script>\\u003cb>" in page and "</script><b>" not in page
    assert "'=1+1" in pl.read_csv(tmp_path / "relief.csv")["cell"]


def test_a_scenario_from_a_file_an_event_and_held_cells(run, model, tmp_path):
    (tmp_path / "plan.csv").write_text("Cell;Growth\n007;12,5%\nC27;-10%\n")
    scenario = (
        "--growth",
        tmp_path / "plan.csv",
        "--event-at",
        "2500,2500",
        "--event-radius",
        500,
        "--hold",
        "7",
    )
    status, text = run("stress", model, "--out", tmp_path / "out", "--limit", "90%", "--hour", 17, *scenario)
    cells = pl.read_csv(tmp_path / "out/cells.csv").filter(pl.col("scenario_growth") != 0)
    assert status == 0 and "your scenario" in text and stress_of(tmp_path / "out")["limit"] == 0.9
    assert dict(cells.select("cell", "scenario_growth").rows()) == {
        "007": 0.125,
        "C21": 1,
        "C26": 1,
        "C27": 0.8,
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--relief", "30"], "percent sign"),
        (["--hour", "24"], "hour 24"),
        (["--event-at", "9000,9000"], "nearest is"),
        (["--event-growth", "50%"], "--event-at"),
        (["--growth", "absent.csv"], "absent.csv"),
    ],
)
def test_mistakes_leave_no_files(run, model, tmp_path, options, cause):
    status, text = run("stress", model, "--out", tmp_path / "out", *options)
    assert status == 2 and cause in text and not list(tmp_path.glob("out/*"))


def test_an_event_at_a_longitude_and_latitude(run, tmp_path):
    kpis, neighbours, cells = export()
    cells = cells.select("cell", lon=24 + pl.col("x") / 50_000, lat=60 + pl.col("y") / 100_000)
    cellfield.write_outputs(cellfield.analyze(kpis, neighbours=neighbours, cells=cells, **OPTIONS), tmp_path)
    command = "stress", tmp_path / "model.cellfield", "--out", tmp_path / "out", "--event-radius", 600
    assert "longitude,latitude" in run(*command, "--event-at", "60.025,24.05")[1]
    assert run(*command, "--event-at", "24.05,60.025")[0] == 0
    hit = pl.read_csv(tmp_path / "out/cells.csv").filter(pl.col("scenario_growth") > 0)
    assert set(hit["cell"]) == {"C21", "C26", "C27"}


def test_an_analysis_is_not_overwritten(run, model):
    before = (model.parent / "report.html").read_bytes()
    assert run("stress", model, "--out", model.parent)[0] == 2
    assert (model.parent / "report.html").read_bytes() == before


def test_a_stored_model_file_is_stressed_and_a_bare_one_says_why_not():
    folder = Path(__file__).parents[1] / "workflows"
    # One cell with a field of load - 2 and a load of 1: ln(0.2192 / 0.7808) / 2 + 1.
    assert cellfield.stress(folder / "model_1_stress.cellfield").headroom == pytest.approx(0.365, abs=1e-3)
    with pytest.raises(cellfield.InputError, match="analyze` again"):
        cellfield.stress(folder / "model_1_bare.cellfield")


def test_the_manuals_example_runs(capsys):
    page = (Path(__file__).parents[2] / "docs/reference/stress.md").read_text("utf-8")
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0], {})
    _, tips_at, recovers_at = map(float, capsys.readouterr().out.split()[:3])
    assert recovers_at < 0.2 < tips_at


def test_a_refusal_is_remembered(run, tmp_path):
    kpis, neighbours, _ = export(sensitivity=-0.8)
    cellfield.write_outputs(cellfield.analyze(kpis, neighbours=neighbours, **OPTIONS), tmp_path)
    status, text = run("stress", tmp_path / "model.cellfield", "--out", tmp_path / "out")
    assert status == 0 and "less often" in text
    assert stress_of(tmp_path / "out") == stress_of(tmp_path) and stress_of(tmp_path)["status"] == "refused"


def test_a_degraded_state_leaves_the_headroom_as_it_was(analysis, tmp_path):
    kpis, neighbours, _ = export()
    three = cellfield.analyze(kpis, neighbours=neighbours, degraded="prb > 0.42", **OPTIONS)
    saved = cellfield.write_outputs(three, tmp_path).with_name("model.cellfield")
    assert three.fit.model.n_states == 3
    assert cellfield.stress(saved).headroom == pytest.approx(analysis.stress.headroom, rel=0.02)


@pytest.mark.parametrize(
    "text",
    [
        "cell,growth\n007,0.2\nC1,-0.5\nC2,\n",
        "Plan for May\n\nGrowth (%)\tCell ID\n20\t007\n-50\tC1\n",
        "site;cell;Load factor\nS1;007;1,2\nS2;C1;0,5\nS2;C1;0,5\n",
        "cell,increase\n007,+20 %\n C1 ,-50 %\n",
    ],
)
def test_growths_as_people_write_them(tmp_path, text):
    (tmp_path / "plan.csv").write_text(text)
    assert read_growths(tmp_path / "plan.csv", NAMES) == pytest.approx({"007": 0.2, "C1": -0.5})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cell,growth\nC1,20\n", "could be"),
        ("cell,growth %\nC1,0.2\n", "could be"),
        ("cell,growth\nC1,1.2\nC2,0.9\n", "could be"),
        ("cell,growth\nC1,0.1\nC1,0.2\n", "two different"),
        ("cell,growth\nC1,0.1\nC2,lots\n", "lots"),
        ("cell,users\nC1,0.1\n", '"growth"'),
        ("cell,growth\nC1,0.1\nC99,0.2\n", "C99"),
    ],
)
def test_unclear_growths_are_refused(analysis, tmp_path, text, cause):
    (tmp_path / "plan.csv").write_text(text)
    with pytest.raises(cellfield.InputError, match=cause):
        cellfield.stress(analysis, growth=tmp_path / "plan.csv")


def test_a_frame_of_growths_is_read_by_name(analysis):
    stress = cellfield.stress(analysis, growth=pl.DataFrame({"cell": NAMES[::-1], "growth": [0.25] * 36}))
    assert stress.scenario.share == pytest.approx(np.interp(0.25, stress.curve.growth, stress.curve.expected))


def test_growths_leave_out_a_total(tmp_path):
    (tmp_path / "plan.csv").write_text("cell;growth\nA;20%\nB;\nTotal;20%\n")
    assert read_growths(tmp_path / "plan.csv", ["A", "B"]) == {"A": 0.2}


@pytest.mark.parametrize("form", ["0%", "0.0%"])
@pytest.mark.parametrize("growths", [(0.4, 0), (0.4, 2.5)])
def test_a_workbooks_percentages_are_read_as_it_shows_them(tmp_path, form, growths):
    table = pl.DataFrame({"Cell": ["A", "B"], "Growth %": growths}, strict=False)
    table.write_excel(tmp_path / "shown.xlsx", column_formats={"Growth %": form})
    assert read_growths(tmp_path / "shown.xlsx", ["A", "B"]) == dict(table.rows())
    table.with_columns(pl.col("Growth %") * 100).write_excel(
        tmp_path / "typed.xlsx", column_formats={"Growth %": '0"%"'}
    )
    assert read_growths(tmp_path / "typed.xlsx", ["A", "B"]) == pytest.approx(dict(table.rows()))


def test_bad_cells_are_counted_whole_unless_the_network_is_small(analysis):
    outcome = replace(cellfield.stress(analysis, growth=0.1).scenario, beyond_seen=False)
    for before, after, n_cells, answer in [
        (1e-5, 1e-4, 273, "Hardly any of the 273 cells are bad, as without it"),
        (0.127, 0.129, 273, "About 35 of the 273 cells are bad, as without it"),
        (0.001, 0.02, 58, "About 1 of the 58 cells is bad, against 0 without it"),
        (0.22, 0.32, 5, "About 32% of the 5 cells are bad, against 22% without it"),
        (0.01, 1e-4, 5, "Under 0.1% of the 5 cells are bad, against 1.0% without it"),
    ]:
        changed = replace(outcome, share_before=before, share=after)
        assert stress_findings._scenario(changed, n_cells).answer == answer
