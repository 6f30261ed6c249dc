import numpy as np
import polars as pl
import pydantic
import pytest

from cellfield.errors import CellfieldWarning, InputError
from cellfield.radio import preset, simulate
from cellfield.scenarios import open_scenario, parse_setting, read_scenario

TWO_SERVICES = {"services": [{"name": "speech"}, {"name": "data"}]}


def test_overrides_make_a_changed_copy():
    first = preset("umts-macro")
    texts = ["ul_sir_target_db=-20", "umts.orthogonality = .5", "model=cost-231", "cell_scale.S01A=0.7"]
    changed = first.with_settings(dict(map(parse_setting, texts)), cell_power_dbm=44, traffic={"scale": 2})
    assert (changed.services[0].ul_sir_target_db, changed.umts.orthogonality) == (-20, 0.5)
    assert (changed.propagation.model, changed.propagation.shadowing_sd_db) == ("cost-231", 8)
    assert (changed.traffic.cell_scale, changed.traffic.scale) == ({"S01A": 0.7}, 2)
    assert (changed.umts.cell_power_dbm, changed.lte.cell_power_dbm) == (44, 46)
    assert first == preset("umts-macro")
    with pytest.raises(pydantic.ValidationError):
        first.umts.orthogonality = 0
    services = first.with_settings(
        TWO_SERVICES | {"services.data.activity": 0.5, "services.0.weight": 3}
    ).services
    assert [(service.weight, service.activity) for service in services] == [(3, 1), (1, 0.5)]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ul_sir_target": -20}, 'no setting "ul_sir_target". The nearest is "ul_sir_target_db"'),
        ({"umts.ortogonality": 1}, 'The nearest is "umts.orthogonality"'),
        ({"antenna": {"tilt": 1}}, 'The nearest is "antenna.tilt_deg"'),
        ({"antenna.orthogonality": 1}, 'The nearest is "umts.orthogonality"'),
        ({"orthogonality": 1.5}, "umts.orthogonality cannot be 1.5"),
        ({"users_per_cell": float("nan")}, "traffic.users_per_cell cannot be nan"),
        ({"users_per_cell": True}, "traffic.users_per_cell cannot be True"),
        ({"model": "hata"}, "propagation.model cannot be 'hata'.*okumura-hata"),
        ({"daily_profile": [1, 2]}, "24 numbers"),
        ({"daily_profile": "home"}, "daily_profile cannot be 'home'.*residential"),
        ({"mode": "mean"}, 'mode cannot be "mean" for umts'),
        ({"mode": "dynamic", "step_s": 60}, "step_s must be at most"),
        ({"common_power_dbm": 43}, "common_power_dbm leaves none"),
        ({"rings.size": 1}, "rings has no parts"),
        ({"start_h": 1}, "could be|no outages"),
        ({"bit_rate_mbps": 2}, "bit_rate_mbps has no effect"),
        ({"lte.bandwidth_mhz": 10}, "lte.bandwidth_mhz has no effect"),
        (TWO_SERVICES | {"activity": 0.5}, "services.speech.activity or services.data.activity"),
        ({"outages": {"cells": ["S01A"]}}, "should be a list"),
        ({"outages": [{"cells": ["S01A"], "start_h": 5, "end_h": 2}]}, "end_h must be after"),
        ({"outages": [{"cells": ["s01a"]}]}, 'outages: there is no cell "s01a". The nearest is "S01A"'),
        ({"hot_spots": [{"x_m": 500_000, "users": 5}]}, "km from the nearest site"),
        ({"hot_spots": [{"service": "video", "users": 5}]}, 'service "video"'),
        ({"users_per_cell": 1e7}, "Lower traffic.users_per_cell"),
    ],
)
def test_mistakes_are_refused_by_name(changes, message):
    with pytest.raises(InputError, match=message):
        simulate(preset("umts-macro").with_settings(changes), 1)


def test_a_file_starts_from_a_preset_and_finds_its_sites_beside_it(tmp_path):
    (tmp_path / "sites.csv").write_text("cell,x_m,y_m,azimuth,height,tilt\n007,500000,6700000,90,30,4\n")
    text = 'preset = "lte-macro"\n[layout]\nsites_file = "sites.csv"\n[traffic]\nscale = 2\n'
    (tmp_path / "plan.toml").write_text(text, encoding="utf-8-sig")
    scenario = read_scenario(tmp_path / "plan.toml", {"tilt_deg": 3})
    assert (scenario.traffic.scale, scenario.antenna.tilt_deg, scenario.mode) == (2, 3, "mean")
    assert [(cell.name, cell.y_m, cell.tilt_deg) for cell in scenario.layout.cells] == [("007", 6_700_000, 4)]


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
