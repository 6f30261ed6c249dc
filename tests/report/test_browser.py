"""The pages in a real browser. Every test also fails on a message in the console, or a request."""

import re
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

import cellfield
from cellfield.capacity.starting_point import NO_LOAD
from cellfield.report.figures import incident_timeline
from cellfield.workflows import cell_summaries, map_marks

COUNT_PIXELS = """(canvas, colour) => {
  const {data} = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.filter((_, at) => at % 4 === 0 && colour.every((part, n) => data[at + n] === part)).length;
}"""
GOOD, BAD, OUTLINE = [0xE3, 0xED, 0xF5], [0xB8, 0x42, 0x0A], [0x00, 0x57, 0xB8]


@pytest.fixture(scope="module")
def forwarded(report, tmp_path_factory):
    """The report with no file beside it. Its tests share one visit, since loading takes longest."""
    return Path(shutil.copy(report, tmp_path_factory.mktemp("forwarded")))


def cell_table(page):
    return page.locator(".listing", has=page.get_by_placeholder("Find a cell"))


def column(listing, number):
    return listing.locator(f"td:nth-child({number})").all_text_contents()


def pixels(page, colour):
    """Read from a copy, since the browser advises against reading one canvas again and again."""
    copy = page.evaluate_handle("""() => {
      const map = document.querySelector(".map-frame canvas");
      const copy = new OffscreenCanvas(map.width, map.height);
      copy.getContext("2d").drawImage(map, 0, 0);
      return copy;
    }""")
    return copy.evaluate(COUNT_PIXELS, colour)


def test_the_first_screen_has_four_answers_and_physics_stays_in_the_details(visit, forwarded):
    page = visit(forwarded)
    assert [
        re.search("healthy|more load|fixed first|trusted", text)[0]
        for text in page.locator(".card h2").all_inner_texts()
    ] == ["healthy", "more load", "fixed first", "trusted"]
    box = page.locator(".cards").bounding_box()
    assert box["y"] + box["height"] < 600
    jargon = re.compile("ising model|coupling|hysteresis|sweep|shock|log-loss|sensitivity|β", re.IGNORECASE)
    assert not jargon.search(page.inner_text("main")) and jargon.search(page.text_content("details"))
    tools = set(page.locator(".modebar-btn").evaluate_all("all => all.map((each) => each.dataset.title)"))
    assert len(tools) == 4 and not re.search("share|cloud", " ".join(tools), re.IGNORECASE)


def test_the_strip_shades_every_clear_incident_and_not_only_those_with_a_button(visit, analysis, tmp_path):
    with mock.patch.object(incident_timeline, "_MAX_FEATURED", 0):
        page = visit(cellfield.write_outputs(analysis, tmp_path))
    # The shading is narrower than a pixel in places, so any orange counts. The bars are blue-grey.
    assert page.locator(".track canvas").evaluate("""(strip) => {
      const {data} = strip.getContext("2d").getImageData(0, 0, strip.width, 1);
      return data.some((red, at) => at % 4 === 0 && red > data[at + 2] + 40);
    }""")


def test_the_table_sorts_and_pages_through_all_cells(visit, forwarded, analysis):
    table = cell_table(visit(forwarded))
    table.get_by_role("button", name="Hours bad").click()
    counts = column(table, 4)
    while table.get_by_text("Next").is_enabled():
        table.get_by_text("Next").click()
        counts += column(table, 4)
    assert list(map(int, counts)) == sorted(analysis.cells["bad"], reverse=True)
    table.get_by_role("button", name="Hours bad").click()
    assert list(map(int, column(table, 4))) == sorted(analysis.cells["bad"])[:15]
    table.get_by_role("button", name="Cell", exact=True).click()
    table.get_by_role("searchbox").fill("c")
    assert column(table, 1)[1:8] == [f"C{number}" for number in range(5, 12)]


def test_the_search_finds_names_as_they_were_typed(visit, forwarded):
    page = visit(forwarded)
    table = cell_table(page)
    for name in (
        "=1+1",
        "</script><b>",
        "007",
        "222653664831832061",
        "[red]x",
        r"a\x1b[2Jb\x07",
        r"a\u202eb",
    ):
        table.get_by_role("searchbox").fill(name.upper())
        assert column(table, 1) == [name]
        table.locator("td button").click()
        assert page.locator(".chosen b").first.text_content() == name
    table.get_by_role("searchbox").fill("no such cell")
    expect(table.locator("output")).to_have_text("Nothing matches")
    assert "<i>users</i>" in page.inner_text("header")


def test_the_slider_shows_each_cells_state(visit, forwarded, tables):
    page, kpis = visit(forwarded), tables[0].filter(cell="C20")
    cell_table(page).get_by_role("searchbox").fill("C20")
    cell_table(page).locator("td button").click()
    for row in (kpis["prb"].arg_max(), kpis["prb"].arg_min()):
        page.get_by_role("slider").fill(str(row))
        state = "bad" if kpis["prb"][row] > 0.8 else "good"
        expect(page.locator(".chosen")).to_contain_text(f"{kpis['time'][row]}: {state}")
    page.get_by_role("slider").fill("71")
    page.get_by_role("slider").press("ArrowRight")
    expect(page.locator(".player b")).to_have_text("2026-03-06 00:00")
    page.get_by_label("One step back").click()
    expect(page.locator(".player b")).to_have_text("2026-03-04 23:00")
    page.get_by_text("Play").click()
    expect(page.locator(".player b")).to_contain_text("2026-03-06")
    page.get_by_text("Pause").click()


def test_an_incident_is_shown_on_the_map_at_its_time(visit, forwarded, tables):
    page = visit(forwarded)
    page.locator(".incidents tbody tr").first.click()
    expect(page.locator(".player output")).to_contain_text("2026-03-07 04:00100.0% of cells bad")
    assert pixels(page, BAD) > 1000 and pixels(page, OUTLINE) > 100 and pixels(page, GOOD) == 0
    page.get_by_role("slider").fill("3")
    bad, good = pixels(page, BAD), pixels(page, GOOD)
    share = (tables[0].filter(time="2026-03-02 03:00")["prb"] > 0.8).mean()
    assert bad / (bad + good) == pytest.approx(share, abs=0.03) and pixels(page, OUTLINE) == 0


def test_a_click_on_the_timeline_moves_the_slider(visit, forwarded):
    page = visit(forwarded)
    page.locator("#timeline .nsewdrag").click(position={"x": 1, "y": 100}, delay=50)
    expect(page.locator(".player b")).to_have_text("2026-03-02 00:00")


def test_a_click_on_an_incident_stops_play_and_its_time_is_marked_on_the_timeline(visit, forwarded):
    page = visit(forwarded)
    page.get_by_role("slider").fill("0")
    page.get_by_text("Play").click()
    page.locator(".incidents tbody tr").first.click()
    assert page.locator(".play").inner_text() == "Play"
    page.wait_for_timeout(600)
    shape = page.locator("#timeline").evaluate("(plot) => plot.layout.shapes.at(-1)")
    assert shape["visible"] and shape["x0"] == page.inner_text(".player b") == "2026-03-07 04:00"
    page.evaluate("scrollTo(0, 0)")
    expect(page.locator(".player output")).to_be_in_viewport(ratio=1)


def test_a_share_reads_the_same_on_the_map_as_in_the_table(visit, forwarded):
    page = visit(forwarded)
    table = cell_table(page)
    table.get_by_role("searchbox").fill("C2")
    for row in table.locator("tbody tr").all()[:4]:
        row.dispatch_event("click")
        _, share, chance, *_ = row.locator("td").all_text_contents()
        assert f"period: {share}\nChance of being bad, own busy hour: {chance}" in page.text_content(
            ".chosen"
        )


def test_a_table_whose_rows_include_those_above_cannot_be_sorted(visit, forwarded):
    plan = visit(forwarded).locator("h3:has-text('fewest bad cells') + .listing")
    before = column(plan, 2)
    plan.get_by_text("Fewer bad cells").click()
    assert len(before) > 1 and column(plan, 2) == before == sorted(before, key=float)


def test_a_printed_page_holds_its_figures_within_the_paper(visit, forwarded):
    page = visit(forwarded)
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    widths = page.locator(".plot .main-svg").evaluate_all(
        "all => all.map((each) => each.width.baseVal.value)"
    )
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    assert 600 < min(widths) <= max(widths) <= 700


def test_the_report_fits_a_phone(visit, forwarded):
    page = visit(forwarded, width=390)
    page.wait_for_function("() => document.documentElement.scrollWidth === innerWidth")


def test_a_long_name_does_not_push_the_numbers_out_of_sight(visit, forwarded):
    for width, heading in ((1366, "Alarms"), (390, "Time bad")):
        table = cell_table(visit(forwarded, width))
        table.get_by_role("searchbox").fill("LongName")
        box = table.get_by_role("button", name=heading).bounding_box()
        assert len(column(table, 1)) == 1 and box["x"] + box["width"] < width


def test_a_forwarded_report_still_gives_its_files(visit, forwarded, report):
    page = visit(forwarded)
    for name in ("tables.xlsx", "map.geojson"):
        with page.expect_download() as download:
            page.get_by_role("link", name=name).click()
        assert download.value.suggested_filename == name
        assert download.value.path().read_bytes() == report.with_name(name).read_bytes()


def test_a_network_too_large_to_draw_has_squares_and_longer_steps(visit, analysis, tmp_path, monkeypatch):
    monkeypatch.setattr(map_marks, "MAX_DRAWN", 10)
    monkeypatch.setattr(map_marks, "_MAX_SQUARES", 9)
    monkeypatch.setattr(cell_summaries, "MAX_FRAME_VALUES", 4 * 108)
    monkeypatch.setattr("cellfield.report.figures.cell_map.MAX_DRAWN", 10)
    monkeypatch.setattr("cellfield.report.pages.rendering._PACKED_FROM_BYTES", 0)
    page = visit(cellfield.write_outputs(analysis, tmp_path))
    page.get_by_role("button", name="Incident").click()
    expect(page.locator(".player b")).to_have_text("2026-03-07 04:00 to 2026-03-07 05:00")
    page.locator(".map-frame canvas").hover(position={"x": 420, "y": 300})
    expect(page.locator(".tip")).to_have_text(re.compile("this square.*: 100%"))
    assert len(column(cell_table(page), 1)) == 15


def monitor(analysis, tables, folder):
    return cellfield.write_outputs(cellfield.watch(analysis.saved_model, tables[0].tail(36 * 130)), folder)


def stress(analysis, tables, folder):
    network = cellfield.Network.from_edges(cellfield.Network.square(5, 5, periodic=True).edges, 25)
    jammed = cellfield.stress(cellfield.Model(network, 0.8, 1.0, 1.2), np.ones(25), hold=["0"])
    assert jammed.tipping.kind == "hysteresis"
    return cellfield.write_outputs(jammed, folder)


def refusal(analysis, tables, folder):
    return cellfield.write_outputs(NO_LOAD, folder)


def simulation(analysis, tables, folder):
    scenario = cellfield.preset("lte-macro").with_settings(layout={"rings": 1})
    with mock.patch("cellfield.radio.coverage._PIXELS", 40):
        return cellfield.write_simulation(scenario, 2, folder / "run.csv").paths["report"]


def calibration(analysis, tables, folder):
    samples = np.random.default_rng(0).normal(size=(2, 200, 2))
    simulated, measured = (pl.DataFrame(each, ["=1+1", "</script><b>"]) for each in samples)
    return cellfield.write_calibration(cellfield.compare(simulated, measured), folder)


def ising_reproduction(analysis, tables, folder):
    with (
        mock.patch("cellfield.reproduce.ising.GRID", (0.1, 0.6)),
        mock.patch("cellfield.reproduce.ising_trials.SNAPSHOTS", 200),
    ):
        return cellfield.write_ising_reproduction(cellfield.reproduce_ising(), folder)


def calibration_reproduction(analysis, tables, folder):
    with mock.patch.dict("cellfield.reproduce.nour.METHODS") as methods:
        # The page is the same whatever the methods are, and the paper's take seconds to train.
        methods.update({name: {} for name in methods})
        return cellfield.write_calibration_reproduction(
            cellfield.reproduce_calibration(snapshots=100), folder
        )


@pytest.mark.parametrize(
    "write",
    [
        monitor,
        stress,
        refusal,
        simulation,
        calibration,
        ising_reproduction,
        calibration_reproduction,
    ],
)
def test_every_other_page_draws_itself_on_a_phone(visit, analysis, tables, tmp_path, write):
    page = visit(write(analysis, tables, tmp_path), width=390)
    assert (page.locator("table").count() > 0) == any(tmp_path.glob("*.xlsx"))
    assert page.locator(".plot").count() == page.locator(".plot.js-plotly-plot").count()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    if write in (monitor, stress):
        assert pixels(page, OUTLINE) > 0
    if write is simulation:
        assert page.get_by_role("link").get_attribute("download") == "run.tables.xlsx"
        assert "wraps around" in page.inner_text("main") and "S7" in page.text_content("#load")
        page.locator("#cells").get_by_role("button", name="S3B").click()
        expect(page.locator("#maps .annotation-text")).to_have_text(["S3B"] * 4)
        page.locator("#load .nsewdrag").click(delay=50, force=True)
        expect(page.locator("#cells tbody tr")).to_have_text([re.compile("^S[1-7][ABC]")])
    if write is calibration:
        assert "</script><b>" in page.locator(".plot .xtitle, .plot .ytitle").all_text_contents()
