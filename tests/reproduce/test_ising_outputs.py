import json
import re
from dataclasses import replace
from pathlib import Path

import polars as pl
from typer.testing import CliRunner

import cellfield
from cellfield.cli import app


def figures_of(page):
    return json.loads(re.search(r'id="figures">(.*?)</script>', page, re.DOTALL)[1])


def test_the_command_writes_what_python_does(reproduction, monkeypatch, tmp_path):
    def done_already(seed, progress):
        progress(1)
        return {reproduction.seed: reproduction}[seed]

    monkeypatch.setattr("cellfield.reproduce.ising.reproduce_ising", done_already)
    result = CliRunner().invoke(app, ["reproduce", "ising", "--seed", "1", "--out", str(tmp_path / "a")])
    assert result.exit_code == 0 and "claims" in result.output
    page = cellfield.write_ising_reproduction(reproduction, tmp_path / "b")
    written = [{path.name: path.read_bytes() for path in (tmp_path / name).iterdir()} for name in "ab"]
    assert written[0] == written[1] and len(written[0]) == 4
    assert pl.read_csv(page.with_name("ising-estimates.csv")).shape == reproduction.estimates.shape
    assert json.loads(written[0]["ising-summary.json"])["pairs"] == 9


def test_a_bad_folder_is_refused_before_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr("cellfield.reproduce.ising.reproduce_ising", lambda *_: 1 / 0)
    (tmp_path / "file").touch()
    result = CliRunner().invoke(app, ["reproduce", "ising", "--out", str(tmp_path / "file")])
    assert isinstance(result.exception, cellfield.InputError)


def test_the_page_has_figures_2_to_11(reproduction, tmp_path):
    page = cellfield.write_ising_reproduction(reproduction, tmp_path).read_text(encoding="utf-8")
    names = set(figures_of(page))
    assert names == set(re.findall(r'class="plot" id="([^"]+)"', page))
    assert {int(name.split("-")[1]) for name in names} == set(range(2, 12))


def test_wild_errors_are_drawn_on_the_edge_and_counted(reproduction, tmp_path):
    wild = (pl.col("way") == "ours") & (pl.col("case") == "ramp") & (pl.col("coupling") == 1)
    estimates = reproduction.estimates.with_columns(
        sensitivity_error=pl.when(wild).then(-8e5).otherwise("sensitivity_error")
    )
    path = cellfield.write_ising_reproduction(replace(reproduction, estimates=estimates), tmp_path)
    page = path.read_text(encoding="utf-8")
    for number in (5, 6, 7):
        assert re.search(rf'id="figure-{number}-ours"[^>]*Out of range: 3 of β\."', page)
        traces = figures_of(page)[f"figure-{number}-ours"]["data"]
        heights = [y for trace in traces if trace["name"] == "β" for y in trace["y"]]
        assert len(heights) == 9 and heights.count(-1) == 3


def test_the_manuals_example(reproduction, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/reference/reproduction.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("cellfield.reproduce_ising", lambda seed: reproduction)
    exec(page.split("```python\n")[1].split("```")[0], {})
    assert (tmp_path / "DIR" / "ising-reproduction.html").exists()
