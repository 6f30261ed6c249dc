"""Counts that were made independently of these readers."""

from datetime import datetime

import pytest

from cellfield.tables import read_network, suggest_congestion_rule

LTE = {"cell": "cell_id", "site": "base_id", "load": "users_avg"}
PRB = "dl_prb_used_avg / dl_prb_avail"
MBPS = "(dl_pdcp_bits - dl_last_tti_bits) / dl_time_excl_last_tti_ms / 1000"


@pytest.mark.parametrize(
    ("rule", "counts"), [(f"{PRB} > 0.5", (40_360, 2_537)), (f"{MBPS} < 10", (39_266, 3_945))]
)
def test_lte_counters(read, real_data, rule, counts):
    found = read(real_data / "lte58/kpis.csv", **LTE, bad=rule)
    assert (found.labels.shape, (found.observed, found.bad)) == ((696, 58), counts)
    assert read_network(found)[0].n_edges == 332


def test_lte_clusters_and_suggestion(read, real_data):
    found = read(real_data / "lte58/kpis.csv", **LTE, cluster=(f"{PRB} as prb", f"{MBPS} as mbps"))
    good, _, bad = found.state_descriptions
    assert "low prb" in good and "high mbps" in good and "high prb" in bad
    assert suggest_congestion_rule(found) == f"{PRB} > 0.5"


def test_freeway(read, real_data):
    found = read(real_data / "pems-i405/kpis.csv", cell="vds", load="flow", bad="speed < 35")
    assert (found.labels.shape, found.observed, found.bad) == ((2904, 22), 63_885, 14_443)
    assert read_network(found, neighbours_file=real_data / "pems-i405/edges.csv")[0].n_edges == 21


def test_vendor_exports(read, real_data):
    folder = real_data / "exports"
    zte = read(
        folder / "zte_lte_hourly.xlsx",
        time="Begin Time",
        cell="Cell Name",
        site="Managed Element",
        load="Ave RRC Connected Ue",
        bad='"DL User throughput (Mbps)" < 10',
    )
    assert (zte.labels.shape, zte.observed, zte.bad) == ((168, 24), 3_680, 1_291)
    rule = '"Radio_PS Call Drop Rate (%)" > 5'
    huawei = read(folder / "huawei_3g_hourly.xlsx", time="Start Time", cell="BSC6910UCell", bad=rule)
    assert (huawei.labels.shape, huawei.cells[0][:24]) == ((8, 6), "Label=A_1, CellID=45041,")
    five = read(
        folder / "lte_5cells_semicolon.csv", time="index", cell="cell_id", bad="DL_THROUGHPUT_RATIO < 30"
    )
    assert (five.labels.shape, five.times[0].item()) == ((1656, 5), datetime(2021, 5, 9))
    gbk = read(folder / "zte_neighbours_gbk.csv", time="开始时间", cell="网元,小区,邻区关系", bad="序号 <= 5")
    assert (gbk.bad, gbk.cells[0][:9]) == (5, "501470-0-")


def test_city_topology(read, real_data):
    folder = real_data / "sanmenxia"
    rule = '"切换成功率 (%)" < 0.99'
    found = read(folder / "tbKPI.xlsx", time="起始时间", cell="小区_2", site="ENODEBID", bad=rule)
    assert found.labels.shape == (3, 323)
    for listed in ("tbAdjCell.xlsx", "tbHandOver.xlsx"):
        network, notes = read_network(
            found, cells_file=folder / "tbCell.xlsx", neighbours_file=folder / listed
        )
        assert 'through the column "SECTOR_ID"' in notes[0]
        assert 0 < network.within_site.sum() < network.n_edges
