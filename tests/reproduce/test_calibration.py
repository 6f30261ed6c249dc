import json

import pytest

from cellfield import reproduce_calibration, write_calibration_reproduction


@pytest.fixture(scope="module")
def nour():
    return reproduce_calibration(seed=1, snapshots=2000)


def test_the_papers_method_learns_but_does_not_follow_traffic(nour):
    rows = nour.distances.rows_by_key("method", named=True, unique=True)
    paper, ours = rows["With ICA"], rows["Our default"]
    assert rows["Simulation"]["training"] > 0.7 and paper["published"] == 0.069
    assert paper["training"] < 0.1 < rows["Without ICA"]["training"]
    assert ours["held_out"] < 1.5 * rows["Another true sample"]["held_out"]
    assert ours["more_traffic"] < 0.1 and paper["more_traffic"] > 0.4
    assert [verdict.outcome for verdict in nour.verdicts.values()][2:] == ["holds", "fails"]
    assert nour.order("training", ", ranks kept")[0] == "Without ICA"


def test_the_page_has_the_table_and_figures(nour, tmp_path):
    page = write_calibration_reproduction(nour, tmp_path).read_text("utf-8")
    assert all(text in page for text in ("Table I", "Figure 6", "Figure 7", "Figure 8", ">0.737<"))
    summary = json.loads((tmp_path / "calibration-summary.json").read_text())
    assert summary["distances"] == nour.distances.to_dicts()
