import numpy as np
import polars as pl
import pytest

from cellfield.core.errors import CellfieldWarning, InputError
from cellfield.radio.files.scenario_file import open_scenario, read_scenario
from cellfield.radio.simulator import Simulator, simulate


def cells_of(table):
    given = open_scenario(None, {"sites_file": table}, "lte-macro")
    return given.scenario.layout.cells, " ".join(given.notes)


def test_a_site_table_as_a_planning_tool_saves_it(tmp_path):
    rows = [
        "Site export;;;;;;;;",
        "Cell ID;Cell Name;Longitude;Latitude;Azimuth (°);Height (ft);E-Tilt;M-Tilt;Power (W)",
        "1;Töölö A;24,92;60,18;120;100;4;2;40",
        "1;Kallio A;24,95;60,18;;;;;20",
        "1;Kallio A;24,95;60,18;;;;;20",
        "   ",
        "2;Mall;24,93;60,17;0;0;0;0;1",
        "3;Planned;;;0;50;2;0;40",
    ]
    (tmp_path / "sites.csv").write_text("\r\n".join(rows), encoding="cp1252")
    (first, second, indoor), notes = cells_of(tmp_path / "sites.csv")
    assert (first.name, first.azimuth_deg, first.tilt_deg) == ("Töölö A", 120, 6)
    assert (first.height_m, first.power_dbm) == pytest.approx((30.48, 46.02), abs=0.01)
    assert second.x_m - first.x_m == pytest.approx(1665, abs=5)
    assert (second.azimuth_deg, second.height_m, second.tilt_deg) == (None, None, None)
    assert (indoor.azimuth_deg, indoor.height_m) == (None, 3) and '"Planned"' in notes and "indoor" in notes


@pytest.mark.parametrize(
    "footer", ["Total,,,,,,90", "Total,,,,,360,90", ",Grand Total,,74.8,180.5,360,90", "合计,,,,,360,90"]
)
def test_a_row_of_totals_is_no_cell(tmp_path, footer):
    rows = ["Region,Cell,Site,Longitude,Latitude,Azimuth,Height"]
    rows += [f"South,{cell},Total,24.9{cell},60.1{cell},{120 * cell},30" for cell in range(3)]
    (tmp_path / "clean.csv").write_text("\n".join(rows), encoding="utf-8")
    (tmp_path / "summed.csv").write_text("\n".join([*rows, footer]), encoding="utf-8")
    cells, notes = cells_of(tmp_path / "summed.csv")
    assert cells == cells_of(tmp_path / "clean.csv")[0] and len(cells) == 3 and "totals" in notes


def test_a_tables_users_stay_within_their_cells_radius():
    table = pl.DataFrame(
        {"cell": ["mall", "mast"], "x_m": [0, 9000], "y_m": [0, 0], "height": [0, 30], "users": [5, 2]}
    )
    scenario = open_scenario(None, {"sites_file": table, "shadowing_sd_db": 0}, "umts-macro").scenario
    with pytest.warns(CellfieldWarning, match="meant for masts"):
        result = simulate(scenario, 1000, mobiles=True)
    assert result["offered_users"].mean(axis=0) == pytest.approx([5, 2], rel=0.06)
    spread_m = [result.mobiles.filter(cell=name)["y_m"].max() for name in ("mall", "mast")]
    assert spread_m == pytest.approx([60, 1500], rel=0.05)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"cell": ["a"], "height": [30]}, "no coordinates"),
        ({"x": [1], "y": [2]}, "column of ids"),
        ({"cell": ["a", "a"], "x": [1, 5], "y": [2, 2]}, 'different rows for the cell "a"'),
        ({"cell": ["a"], "x": [1], "y": [2], "height": [-5]}, 'cell "a": height_m cannot be -5'),
        ({"cell": ["a"], "x": [1], "y": [2], "power": [40]}, "has no unit"),
        ({"cell": ["a"], "lon": [34], "lat": [111]}, "sites_file: .* swapped"),
    ],
)
def test_bad_site_tables_are_refused(columns, message):
    with pytest.raises(InputError, match=message):
        cells_of(pl.DataFrame(columns))


def test_a_real_citys_table_works_as_it_is(real_data):
    changes = {"sites_file": real_data / "sanmenxia/tbCell.xlsx", "mode": "static", "daily_profile": "flat"}
    with pytest.warns(CellfieldWarning):
        scenario = read_scenario(changes=changes | {"users_per_cell": 9.1}, preset="lte-macro")
        result = simulate(scenario, 1)
    first = scenario.layout.cells[0]
    assert (first.name, first.azimuth_deg, first.height_m, first.tilt_deg) == ("124672-0", 30, 43, 8)
    assert len(result.cells) == 5504 and result["users"].sum() == pytest.approx(50_000, rel=0.1)
    assert (
        np.isfinite(result["load"]).all() and result["served_mbps"].sum() > 0.9 * result["offered_mbps"].sum()
    )


@pytest.mark.parametrize(
    ("azimuth", "height"),
    [("Antenna Direction", "Ant Ht"), ("ANT_AZIMUTH_DEG", "Antenna Height (m)"), ("天线方位角", "天线高度")],
)
def test_headers_may_name_the_antenna_and_unused_columns_are_named(azimuth, height):
    columns = {"Cell": "a", "x_m": 0, "y_m": 0, azimuth: 120, height: 45, "RS Power": 15.2, "Pointing": 7}
    (cell,), notes = cells_of(pl.DataFrame([columns]))
    assert (cell.azimuth_deg, cell.height_m, cell.power_dbm) == (120, 45, None)
    assert 'not used: "RS Power", "Pointing".' in notes and "of a reference signal" in notes


def test_a_tables_site_ids_are_kept():
    table = pl.DataFrame(
        {"cell": list("abcd"), "Site ID": ["007", None, "S3", None], "x_m": [0, 0, 500, 900], "y_m": [0] * 4}
    )
    scenario = open_scenario(None, {"sites_file": table}, "lte-macro").scenario
    assert Simulator(scenario).cell_table()["site"].to_list() == ["007", "007", "S3", "d"]


def sectors_with(columns):
    table = pl.DataFrame(columns).with_row_index("cell")
    return cells_of(table.with_columns(x=pl.col("cell") * 500, y=0, azimuth=120))


@pytest.mark.parametrize(
    ("columns", "tilts", "is_noted"),
    [
        ({"Tilt(0.1degree)": [5, 60]}, [0.5, 6], False),
        ({"Tilt [0,1°]": [5, 60]}, [0.5, 6], False),
        ({"tilt_tenths": [5, 60]}, [0.5, 6], False),
        ({"Downtilt 1/10 deg": [5, 60]}, [0.5, 6], False),
        ({"下倾角（0.1度）": [5, 60]}, [0.5, 6], False),
        ({"Tilt (0.01 deg)": [50, 600]}, [0.5, 6], False),
        ({"E-Tilt (0.1°)": [40, 65], "M-Tilt": [2, 0]}, [6, 6.5], False),
        ({"electricalAntennaTilt": [40, 65], "mechanicalAntennaTilt": [20, -10]}, [6, 5.5], True),
        ({"tilt": [40, 0, 120]}, [4, 0, 12], True),
        ({"tilt": [20, 40, 60, 35, 80, 60]}, [2, 4, 6, 3.5, 8, 6], True),
        ({"tilt (deg)": [40, 60]}, [40, 60], False),
        ({"tilt": [4, 6, 45]}, [4, 6, 45], False),
        ({"tilt": [10, 10, 12, 15, 22]}, [10, 10, 12, 15, 22], False),
        ({"tilt": [22.5, 30]}, [22.5, 30], False),
        ({"Total tilt": [7, None, None], "etilt": [4, 3, None], "mtilt": [2, 1, None]}, [7, 4, None], False),
    ],
)
def test_tilts_are_read_in_the_unit_that_the_header_or_values_settle(columns, tilts, is_noted):
    cells, notes = sectors_with(columns)
    assert [cell.tilt_deg for cell in cells] == pytest.approx(tilts)
    assert ("tenths of a degree" in notes) == is_noted


@pytest.mark.parametrize("tilts", [[40, 60], [0, 10, 10, 10, 10, 20]])
def test_tilts_that_fit_both_units_are_refused(tilts):
    with pytest.raises(InputError, match=r'degrees or tenths of a degree. Name it "tilt \(deg\)"'):
        sectors_with({"tilt": tilts})


@pytest.mark.parametrize(
    ("header", "given", "name", "value"),
    [
        ("Height (0.1m)", 305, "height_m", 30.5),
        ("height_cm", 900, "height_m", 9),
        ("Gain (dBd)", 15, "gain_dbi", 17.15),
        ("Max Power(0.1dBm)", 430, "power_dbm", 43),
    ],
)
def test_other_units_in_headers_are_converted(header, given, name, value):
    assert getattr(sectors_with({header: [given]})[0][0], name) == pytest.approx(value)
