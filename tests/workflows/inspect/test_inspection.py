import json
import shlex
import sys

import numpy as np
import pandas as pd
import pytest

from cellfield import InputError, analyze
from cellfield.cli import main
from cellfield.workflows.inspect.guess_options import inspect_exports

TIMES = pd.date_range("2026-04-13", periods=100, freq="h").delete(slice(30, 34))
USERS = np.random.default_rng(0).uniform(1, 40, (96, 6))
EXPORT = pd.DataFrame(
    {
        "End Time": TIMES.repeat(6) + pd.Timedelta("1h"),
        "Start Time": TIMES.repeat(6),
        "eNodeB": np.tile([501, 501, 502, 502, 503, 503], 96),
        "Local Cell": np.tile([0, 1], 288),
        "Avg Users": USERS.ravel().round(1),
        "DL PRB Util (%)": (USERS.ravel() * 2 + np.random.default_rng(1).uniform(0, 20, 576)).round(1),
    }
)


@pytest.fixture
def write(tmp_path):
    def save(text, name="kpis.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    def command(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["cellfield", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, "".join(capsys.readouterr())

    return command


def test_the_command_that_is_printed_works(run, write, tmp_path):
    export = write("KPI report\n\n" + EXPORT[12:].to_csv(index=False, sep=";", decimal=","), "my export.csv")
    lists = [write(f"source,target\n501-0,{other}\n", f"{other}.csv") for other in ("502-1", "503-0")]
    status, printed = run("inspect", export, *lists)
    assert status == 0
    for fact in (
        "Cells: 6",
        "Period: 60 minutes",
        "4 from 2026-04-14 06:00",
        "100.0%",
        "--time 'Start Time'",
    ):
        assert fact in printed
    assert "--cell 'eNodeB,Local Cell' --load 'Avg Users' --bad '\"DL PRB Util (%)\" > 80'" in printed
    status, printed = run(*shlex.split(printed.splitlines()[-1])[1:])
    assert status == 0 and "5 pairs of neighbours" in printed
    assert run("analyze", "--settings", tmp_path / "results/settings.toml")[0] == 0


def test_neighbours_can_be_learnt_among_coordinates(write):
    cells = write("eNodeB,x_m,y_m\n501,0,0\n502,900,0\n503,0,900\n", "sites.csv")
    options = {"time": "Start Time", "cell": "eNodeB,Local Cell", "site": "eNodeB", "bad": '"Avg Users" > 30'}
    found = analyze(EXPORT, cells=cells, learn=True, **options)
    network = found.fit.model.network
    assert found.summary["edges_learnt"] and network.positions_m[2].tolist() == [900, 0]
    assert network.edges.tolist() == [[0, 1], [2, 3], [4, 5]]


def test_an_export_that_is_too_short_is_called_so(run, write):
    assert "at least 12 times, not 8" in run("inspect", write(EXPORT[:48].to_csv(index=False)))[1]


def test_wide_tables(write):
    paths = [write(pd.DataFrame(USERS, TIMES).to_csv(), f"{kpi} 2026.csv") for kpi in ("flow", "speed")]
    found = inspect_exports(paths)
    assert (found.options["wide"], found.options["load"]) == (["flow", "speed"], "flow")
    assert found.options["bad"].startswith("speed < ") and found.observations.labels.shape == (96, 6)


def test_a_doubt_is_shown_with_the_columns(run, write):
    export = write(EXPORT[:144].to_csv(index=False, date_format="01/%m/%Y %H:%M"))
    status, printed = run("inspect", export)
    assert status == 2 and "Avg Users" in printed and "--day-first" in printed
    assert "--month-first" in run("inspect", export, "--month-first")[1].splitlines()[-1]


@pytest.mark.parametrize(
    "arguments",
    [
        ["analyze", "k.csv", "--where", "a > 1", "--where=b > 1"],
        ["analyze", "k.csv", "--radius", "1", "--radius-m", "2"],
        ["inspect", "k.csv", "--day-first", "--month-first"],
        ["reproduce", "ising", "--seed", "1", "--seed", "2"],
    ],
)
def test_an_option_given_twice_is_refused_by_name(run, arguments):
    status, printed = run(*arguments)
    assert status == 2 and printed.startswith(f"Error: {arguments[2]}") and "given 2 times" in printed


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("lte58/kpis.csv", ("time", "cell_id", "base_id", "users_avg")),
        ("pems-i405/kpis.csv", ("time", "vds", None, "flow")),
        (
            "exports/zte_lte_hourly.xlsx",
            ("Begin Time", "Cell Name", "ManagedElement ID", "Ave RRC Connected Ue"),
        ),
    ],
)
def test_real_exports(real_data, path, expected):
    options = inspect_exports(real_data / path).options
    assert tuple(map(options.get, ("time", "cell", "site", "load"))) == expected


def test_an_inspection_is_a_result():
    found = inspect_exports(EXPORT)
    assert [each.answer for each in found.findings[:2]] == ["Yes", "6, such as 501-0"]
    assert found.tables["columns"]["column"].to_list() == list(EXPORT)
    assert found.tables["cells"]["coverage"].to_list() == [1] * 6
    assert json.loads(json.dumps(found.summary))["options"]["load"] == "Avg Users"
    refused = inspect_exports(EXPORT, cell="sector")
    assert refused.problem.startswith("cell=") and refused.findings[0].answer == "No"
    assert refused.tables["cells"].is_empty()


@pytest.mark.parametrize(
    ("inputs", "options"),
    [
        (None, {}),
        (3, {}),
        ([], {}),
        (EXPORT, {"tiem": "x"}),
        (EXPORT, {"decimal": ";"}),
        (EXPORT, {"time": 3}),
    ],
)
def test_mistaken_arguments(inputs, options):
    with pytest.raises(InputError):
        inspect_exports(inputs, **options)


def test_a_large_export_with_a_counter_of_neighbours_is_still_an_export():
    rows = {"time": np.repeat(TIMES[:3], 1100), "cell": [f"C{n}" for n in range(1100)] * 3}
    found = inspect_exports(
        pd.DataFrame(rows | {"HO to neighbours": np.arange(3300) % 50, "lat": 1, "lon": 2})
    )
    assert found.observations.labels.shape == (3, 1100) and "time='time'" in repr(found)


@pytest.mark.parametrize(
    "columns",
    [
        {"UL PRB mean": USERS[:, 0] / 100, "DL PRB mean": USERS[:, 1] / 100, "users": USERS[:, 2]},
        {"Auslastung": USERS[:, 0] / 100, "Nutzer": USERS[:, 1], "Menge": (USERS[:, 2] * 1e4).round()},
        {"alarms": np.arange(96) % 3, "PRB util": USERS[:, 0], "users": USERS[:, 1]},
        {"mode": ["idle", "busy"] * 48, "PRB util": USERS[:, 0], "users": USERS[:, 1]},
    ],
)
def test_one_cells_series_gets_no_command(columns):
    found = inspect_exports(pd.DataFrame({"time": TIMES, **columns}))
    assert "one cell's series" in found.problem and "cell" not in found.options


def test_cells_that_are_named_in_words_are_still_columns():
    towns = pd.DataFrame(USERS, columns=["Aalen", "Bonn", "Celle", "Dessau", "Emden", "Fulda"])
    assert inspect_exports(
        towns.assign(time=TIMES).iloc[:, ::-1].set_index("time")
    ).observations.labels.shape == (96, 6)


def test_a_drive_test_is_no_export():
    route = {
        "lat": 50 + np.arange(96) / 1e4,
        "lon": 8.1,
        "PCI": np.arange(96) // 50,
        "RSRP": USERS[:, 0] - 110,
    }
    found = inspect_exports(pd.DataFrame({"time": TIMES, **route}))
    assert "no export" in found.problem and "calibrate" in found.problem


@pytest.mark.parametrize(
    "ids",
    [
        {"BS": list("AABBCC"), "CellName": ["Cell1", "Cell2"] * 3},
        {"Cell_ID": list("AABBCC"), "Layer": ["L700", "L1800"] * 3},
        {"Cell": list("AABBCC"), "MHz": [700, 1800] * 3},
        {"Standort": [11, 11, 12, 12, 13, 13], "Sektor": [1, 2] * 3},
    ],
)
@pytest.mark.parametrize("order", [["Start Time"], ["eNodeB", "Local Cell"]])
def test_an_id_of_two_columns_is_found_by_its_values(ids, order):
    rows = EXPORT.assign(**{name: values * 96 for name, values in ids.items()}).sort_values(order)
    found = inspect_exports(rows[["Start Time", *ids, "Avg Users", "DL PRB Util (%)"]])
    assert found.options["cell"] == ",".join(ids) and found.observations.labels.shape == (96, 6)


def test_a_success_rate_is_no_load():
    rows = EXPORT.rename(columns={"Avg Users": "Mean RRC conn UE"})
    rows.insert(4, "All RRC conn setup SR", 100 - USERS.ravel() / 20)
    assert inspect_exports(rows).options["load"] == "Mean RRC conn UE"
    assert "load" not in inspect_exports(rows.drop(columns="Mean RRC conn UE")).options


def test_a_success_rate_of_unknown_name_is_bad_when_low(write):
    rates = 100 - np.random.default_rng(0).exponential(1, len(EXPORT))
    rows = pd.DataFrame({"time": np.arange(len(rates)) // 6, "cell": list("ABCDEF") * (len(rates) // 6)})
    assert inspect_exports(rows.assign(Onnistuminen=rates)).options["bad"].startswith("Onnistuminen < 9")


@pytest.mark.parametrize(
    ("column", "lowest", "reason"),
    [
        ("prb_use", 0.0, "No known row is bad by the usual rule, `prb_use > 0.8`"),
        ("prb_use", 0.85, "Every known row is bad by the usual rule, `prb_use > 0.8`"),
        ("occupancy", 0.0, "No KPI with a usual limit"),
    ],
)
def test_a_rule_that_is_not_the_usual_one_comes_with_its_reason(column, lowest, reason):
    rows = pd.DataFrame({"time": np.arange(120) // 6, "cell": list("ABCDEF") * 20})
    found = inspect_exports(rows.assign(**{column: lowest + np.random.default_rng(0).uniform(0, 0.1, 120)}))
    assert found.notes[0].startswith(reason) and 0 < found.observations.bad < 120


def test_one_period_is_shown_and_is_no_failure(run, write):
    name = "MeContext=RNC01,ManagedElement=1,RncFunction=1,UtranCell=A"
    status, printed = run("inspect", write(f'time,cell,x\n0,"{name}",10\n', "one.csv"))
    assert status == 0 and "UtranCell=A" in printed and "too little" in printed
