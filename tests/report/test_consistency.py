"""A page's words, map, tables and workbook tell the same."""

import json
import re
from dataclasses import replace

import polars as pl
import pytest
from lxml import html

import cellfield
from cellfield.cli.terminal import print_findings
from cellfield.core.results import Finding
from cellfield.report.figures.incident_timeline import incident_marks
from cellfield.workflows.alarm_log import AlarmLog

# Columns that only put others into words.
IN_WORDS = {"when", "names", "range", "what"}


@pytest.fixture(scope="module")
def pages(analysis, tables, report, tmp_path_factory):
    """Each command's page, from a model file of synthetic data."""
    model = tmp_path_factory.mktemp("model") / "model.cellfield"
    marked = replace(analysis, settings=replace(analysis.settings, synthetic=True))
    model.write_bytes(marked.saved_model.to_bytes())
    results = {
        "monitor": cellfield.watch(model, tables[0].tail(36 * 130)),
        "stress": cellfield.stress(model, growth=0.1),
        "plan": cellfield.plan(model, growth=0.4, months=6),
    }
    written = {
        name: cellfield.write_outputs(each, tmp_path_factory.mktemp(name)) for name, each in results.items()
    }
    return written | {"analyze": report}


@pytest.mark.parametrize("command", ["analyze", "monitor", "stress", "plan"])
def test_a_page_has_its_badge_and_its_workbook_has_its_tables(pages, command):
    page = html.parse(pages[command])
    assert ("Synthetic data" in page.find(".//h1").text_content()) == (command != "analyze")
    sheets = pl.read_excel(pages[command].with_name("tables.xlsx"), sheet_id=0, raise_if_empty=False).values()
    listings = page.xpath("//*[@class='listing']")
    assert len(listings) == len(page.findall(".//table")) > 0
    for listing in listings:
        names = listing.xpath(".//th/@data-name")
        keys = json.loads(listing.find("script").text)[0]
        alike = [sheet for sheet in sheets if set(names) - IN_WORDS <= set(sheet.columns)]
        assert any(len(sheet) >= len(keys) for sheet in alike), names
    if plans := page.xpath("//h3[contains(., 'fewest bad cells')]/following-sibling::div[1]/script"):
        shown = json.loads(plans[0].text)[1]
        assert any(
            shown == [f"{each:.2f}" for each in sheet["bad_cells"][: len(shown)]]
            for sheet in sheets
            if "size" in sheet
        )


def test_the_map_shows_the_time_and_the_cells_that_an_incidents_text_counts():
    """The most cells are bad in the last snapshot, but the middle one is the most unusual."""
    events = [
        {"kind": "regional", "cells": cells, "bad": bad, "impaired": bad, "p_value": p_value, "age": 0.0}
        | {
            "expected": 0.1,
            "expected_impaired": 0.1,
            "traffic": 1.0,
            "cause": "unknown",
            "severity": "major",
            "evidence": [],
        }
        for cells, bad, p_value in [([0, 1], 2, 1e-3), ([0, 1, 2], 3, 1e-5), ([0, 1, 2, 3], 4, 1e-4)]
    ]
    columns = {f"{name}_share": 0.0 for name in ("observed", "expected", "low", "high")}
    columns |= {"time": [7, 8, 9], "known": 4, "bad": 0, "p_value": 1.0, "alarm": True, "open": [[]] * 3}
    scores = pl.DataFrame(columns | {"events": [[each] for each in events]})
    log = AlarmLog.of(scores.cast({"known": pl.Int64, "bad": pl.Int64}), "ABCD", 1, 0.01)
    (mark,) = incident_marks(log, log.incidents)
    assert "worst at 8. At its worst, 3 of 3 cells" in mark.text
    assert (mark.worst, mark.worst_cells) == ("8", ["A", "B", "C"])


def test_answers_count_whole_cells_and_agree_with_the_curve(analysis):
    told, curve = analysis.stress.findings_by_topic, analysis.stress.curve
    assert not re.search(
        r"\d\.\d+ (more cell|cell|of the)|the limit", " ".join(each.detail for each in told.values())
    )
    now, then = (round(36 * share) for share in (curve.reference_share, curve.limit))
    assert re.search(f"about {now} of the 36 cells are bad.* makes that {then},", told["headroom"].detail)
    assert f"the network has about {now} bad cells." in told["relief"].detail


def test_the_terminal_gives_a_reason_once(capsys):
    print_findings(
        Finding(question, "Unknown", "Too short.", "unanswered") for question in ("Is it?", "Why?")
    )
    assert capsys.readouterr().out == "Is it? Unknown. Too short.\nWhy? Unknown.\n"
