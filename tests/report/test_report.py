import csv
import io
import json
import os
import re
import shutil
import subprocess
from html import unescape

import numpy as np
import polars as pl
import pytest
from made_up import AWKWARD, OPTIONS, export

import cellfield
from cellfield.report import charts
from cellfield.report.cell_map import cell_map
from cellfield.report.spreadsheet import csv_bytes


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    kpis, neighbours, cells = export()
    kpis = kpis.filter(~pl.col("time").str.starts_with("2026-03-05"))
    analysis = cellfield.analyze(kpis, neighbours=neighbours, cells=cells, **OPTIONS)
    return cellfield.write_outputs(analysis, tmp_path_factory.mktemp("report"))


def figures_in(page):
    return json.loads(re.search(r'id="figures">(.*?)</script>', page)[1])


def test_names_stay_text_in_the_table_and_the_map(report):
    page = report.read_text("utf-8")
    assert set(AWKWARD) <= {unescape(text) for text in re.findall(r"<tr><td>([^<]*)</td>", page)}
    hovers = [text for trace in figures_in(page)["map"]["data"] for text in trace.get("hovertext", [])]
    assert set(AWKWARD) <= {unescape(text.split("<")[0]) for text in hovers}


def test_a_missing_day_is_a_gap_in_the_timeline(report):
    band, *lines = figures_in(report.read_text("utf-8"))["timeline"]["data"][:3]
    assert band["x"].count(None) == 2
    for line in lines:
        assert line["x"][71:74] == ["2026-03-04 23:00", None, "2026-03-06 00:00"]


def test_a_browser_draws_every_figure_without_complaint(report, tmp_path):
    browser = shutil.which("chromium") or pytest.skip("chromium is not installed")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    flags += "--disable-component-update --disable-sync --enable-logging=stderr --dump-dom"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path}", report.as_uri()]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)
    # A request to anywhere would break the page's security policy, and be logged on the console.
    assert "CONSOLE" not in result.stderr
    assert result.stdout.count('class="plot js-plotly-plot"') == 5
    buttons = set(re.findall(r'class="modebar-btn[^>]*data-title="([^"]*)"', result.stdout))
    assert len(buttons) == 4 and not re.search("share|cloud", " ".join(buttons), re.IGNORECASE)


def test_a_point_between_gaps_gets_a_marker():
    trace = charts.line("", [0, 1, 2, 3, 4], [0.1, np.nan, 0.2, 0.3, 0.4], breaks=np.array([4]))
    assert trace["y"] == [0.1, None, 0.2, 0.3, None, 0.4, None]
    assert [size > 0 for size in trace["marker"]["size"]] == [True, False, False, False, False, True, False]


def test_a_national_map_is_averaged_and_small():
    positions = np.random.default_rng(0).uniform(0, 5e5, (100_000, 2))
    network = cellfield.Network.from_edges([], 100_000, positions_m=positions)
    figure = cell_map(network, (positions[:, 0] > 2.5e5).astype(float), "Time bad")
    assert len(json.dumps(figure, allow_nan=False)) < 100_000
    row = figure["data"][0]["z"][10]
    assert (row[5], row[70]) == (0, 1)


def test_csv_holds_no_formula_and_changes_no_id():
    formulas, ids = ["=1+1", "+A1", "-A1", "@A1", "\t=1", " =1"], ["007", "-5", "a,b", 'a"b', "小区"]
    content = csv_bytes(pl.DataFrame({"cell": formulas + ids}))
    assert content.startswith(b"\xef\xbb\xbf")
    read = [row["cell"] for row in csv.DictReader(io.StringIO(content.decode("utf-8-sig")))]
    assert read == [f"'{text}" for text in formulas] + ids
