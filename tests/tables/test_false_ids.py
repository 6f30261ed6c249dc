import polars as pl

from cellfield import Source, read_network, read_observations

SOURCE = Source(time="hour", cell="cell", site="site", bad="prb > 0.8")


def test_subtotals_are_no_cells():
    cells = ["L100_1", "L100_2", "L100 Total", "Gesamtergebnis"]
    rows = pl.DataFrame({"hour": [0] * 4 + [1] * 4, "cell": cells * 2, "site": "L100", "prb": 0.5})
    assert read_observations(rows, SOURCE).cells == ("L100_1", "L100_2")


def test_a_site_of_zero_among_real_ids_joins_nothing():
    sites = [45041, 45041, 0, 0, 0]
    read = read_observations(
        pl.DataFrame({"hour": 0, "cell": list("ABCDE"), "site": sites, "prb": 0.5}), SOURCE
    )
    assert read_network(read)[0].edges.tolist() == [[0, 1]]
