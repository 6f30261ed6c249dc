import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xlsxwriter
from polars.testing import assert_frame_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from cellfield import Calibrator, InputError, apply_calibrator, calibrate, compare, write_calibration
from cellfield.core.errors import CellfieldWarning

pytestmark = pytest.mark.filterwarnings("ignore::cellfield.core.errors.CellfieldWarning")
RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal([5, 50], 1, (600, 2)), RANDOM.normal([2, 80], [0.2, 3], (500, 2))
LOADS = ["ul_load", "dl_load"]


def test_scikit_learn_conventions():
    calibrator = Calibrator(bounds=(0, 100), seed=3)
    with pytest.raises(NotFittedError):
        calibrator.transform(A)
    got = make_pipeline(clone(calibrator)).fit(A, B).transform(A)
    assert (got == calibrator.fit_transform(A, B)).all()
    assert got.mean(axis=0) == pytest.approx([2, 80], rel=0.01)
    assert calibrator.n_features_in_ == 2
    assert calibrator.transform(A[:0]).shape == (0, 2)
    assert Calibrator().fit_transform(A[:, 0].tolist(), B[:, 0]).shape == (600,)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_keep_their_kind_and_names_in_any_order(frame):
    simulated = frame({"a": A[:, 0], "b": A[:, 1]})
    calibrator = Calibrator().fit(simulated, frame({"b": B[:, 1], "a": B[:, 0]}))
    got = calibrator.transform(frame({"b": A[:, 1], "extra": A[:, 0], "a": A[:, 0]}))
    assert isinstance(got, frame) and list(got.columns) == ["b", "extra", "a"]
    assert (got[["a", "b"]].to_numpy() == Calibrator().fit_transform(A, B)).all()
    assert (got["extra"].to_numpy() == A[:, 0]).all()
    assert list(calibrator.feature_names_in_) == list(calibrator.get_feature_names_out()) == ["a", "b"]
    with pytest.raises(InputError, match=r'no column "b"\. The nearest is "bb"'):
        calibrator.transform(frame({"a": A[:, 0], "bb": A[:, 1]}))


def test_bounds_for_each_column():
    for bounds in ({"x1": (None, 81)}, (None, [None, 81])):
        got = Calibrator(bounds).fit(A, B).transform([[-1e3, 1e3]])
        assert got.tolist() == [[0, 81]]


@pytest.mark.parametrize(
    ("options", "measured", "words"),
    [
        ({"bounds": (0, 1)}, B, "outside its bounds"),
        ({"bounds": 1}, B, "bounds cannot be"),
        ({"method": "ica"}, B, "method cannot be 'ica'"),
        ({"basis": "pca"}, B, 'go with the method "paper"'),
        ({}, B[:5], "too few values"),
        ({}, B[:, :1], "1 columns, but 2"),
        ({}, B * [1, np.nan], 'too few values of "x1"'),
        ({}, [B, B], "a pair for each scenario"),
    ],
)
def test_mistakes_are_named(options, measured, words):
    with pytest.raises(InputError, match=words):
        Calibrator(**options).fit(A, measured)


def test_a_long_table_is_its_wide_one(simulated, measured):
    def wide(table):
        return table.select(LOADS).to_numpy().reshape(-1, 14)

    got = Calibrator().fit(simulated, measured).transform(simulated)
    assert wide(got) == pytest.approx(Calibrator().fit_transform(wide(simulated), wide(measured)), abs=1e-4)
    assert_frame_equal(got.drop(LOADS), simulated.drop(LOADS))
    as_pandas = pd.DataFrame(simulated.to_dict(as_series=False)).set_index(["time", "cell"])
    again = Calibrator().fit(as_pandas, measured).transform(as_pandas)
    assert again.index.equals(as_pandas.index) and wide(got).ravel() == pytest.approx(
        again[LOADS].to_numpy().ravel()
    )


def test_a_vendors_export_gives_what_a_clean_table_does(simulated, measured, tmp_path):
    def percent(name):
        return (100 * pl.col(name).cast(pl.Float64)).cast(pl.String).str.replace(".", ",", literal=True)

    export = measured.sort("cell", descending=True, maintain_order=True).select(
        pl.col("time").dt.strftime("%d.%m.%Y %H:%M").alias("Begin Time"),
        pl.col("cell").alias("Zelle"),
        percent("dl_load").alias("DL (%)"),
        percent("ul_load").alias("UL (%)"),
    )
    text = "Täglicher Bericht\n\n" + pl.concat([export, export.head(30)]).write_csv(separator=";")
    (tmp_path / "export.csv").write_bytes(text.encode("cp1252"))
    columns = {"ul_load": '"UL (%)" / 100', "dl_load": '"DL (%)" / 100'}
    got = (
        Calibrator(columns=columns, cell="Zelle").fit(simulated, tmp_path / "export.csv").transform(simulated)
    )
    assert_frame_equal(got, Calibrator().fit(simulated, measured).transform(simulated), abs_tol=1e-4)


def test_cells_that_one_side_lacks(simulated, measured):
    with pytest.warns(CellfieldWarning, match='Left out 1 simulated cell .*"S3"'):
        calibrator = Calibrator().fit(simulated, measured.filter(pl.col("cell") != "S3"))
    with pytest.warns(CellfieldWarning, match='1 cell are blank.*"S3"'):
        got = calibrator.transform(simulated.filter(pl.col("cell") != "S1"))
    assert got.filter(pl.col("ul_load").is_null())["cell"].unique().to_list() == ["S3"]
    with pytest.raises(InputError, match="share no cell"):
        Calibrator().fit(simulated, measured.with_columns(pl.col("cell") + "x"))
    with pytest.raises(InputError, match="no known column of cell names"):
        Calibrator().fit(simulated, measured.drop("cell"))
    with pytest.raises(InputError, match="no column of cell names"):
        Calibrator().fit(simulated, measured.drop("cell", "time"))


def test_a_total_row_is_no_sample(tmp_path):
    lines = [f"{hour},{a},{b}" for hour, (a, b) in enumerate(B)]
    (tmp_path / "wide.csv").write_text("\n".join(["time,a,b", *lines, "Total,1e3,4e4", ""]))
    assert (compare(A, tmp_path / "wide.csv").shown["measured"] == B).all()


def test_an_hour_that_comes_twice_is_kept(simulated, measured):
    twice = measured.with_columns(pl.col("time").replace(measured["time"][7], measured["time"][0]))
    result = compare(simulated, twice)
    assert (result.shown["measured"] == compare(simulated, measured).shown["measured"]).all()
    assert any("daylight saving" in note for note in result.notes)


@pytest.mark.parametrize("method", ["transport", "paper"])
def test_a_saved_calibrator_gives_the_same_and_holds_no_pickle(method, tmp_path):
    calibrator = Calibrator({"x0": (0, 9)}, method=method).fit([A, A + 1], [B, np.maximum(B, 2) + 1])
    calibrator.save(tmp_path / "c")
    loaded = Calibrator.load(tmp_path / "c")
    assert (loaded.transform(A + 2) == calibrator.transform(A + 2)).all()
    assert loaded.to_bytes() == calibrator.to_bytes()
    assert zipfile.ZipFile(tmp_path / "c").namelist() == ["manifest.json", "numbers.npy"]
    (tmp_path / "cut").write_bytes(calibrator.to_bytes()[:-99])
    with pytest.raises(InputError, match="not a cellfield calibrator"):
        Calibrator.load(tmp_path / "cut")


def test_format_1_still_opens():
    """It was fitted on a = 5 ± 1 to 2a, and b = 50 ± 1 to max(b - 50, 0)."""
    calibrator = Calibrator.load(Path(__file__).with_name("format_1.cellfield"))
    got = calibrator.transform(pl.DataFrame({"a": [4.0, 6.0], "b": [49.0, 51.0]}))
    assert got.to_numpy() == pytest.approx(np.array([[8, 0], [12, 1]]), abs=0.1)


def test_held_out_scores_expose_what_training_rows_hide():
    """The measurements drift, in runs of hours that are nearly alike."""
    drifting = np.repeat(RANDOM.normal(size=(10, 2)), 50, axis=0) + RANDOM.normal(0, 0.01, (500, 2))
    steady, result = (
        calibrate(A, each).distances.filter(measure="2-D KS").row(0, named=True) for each in (B, drifting)
    )
    assert steady["before"] > 0.99 and steady["after"] < 1.6 * steady["floor"] < 0.2
    assert result["after"] > compare(A, drifting, Calibrator().fit(A, drifting)).distances["after"][0]


def test_each_scenario_is_predicted_from_the_others():
    result = calibrate([A, A + 2], [B, B[::-1] + 40])
    left_out = result.distances.filter(check="scenario left out", measure="2-D KS")
    assert left_out["scenario"].to_list() == [1, 2] and left_out["after"].min() > 0.9
    assert [finding.tone for finding in result.findings] == ["plain", "attention"]


def test_too_few_rows_get_no_held_out_score():
    result = calibrate(A, B[:25])
    assert result.distances is None and result.findings[0].tone == "unanswered"


def two_cells(name, cells, values):
    times = np.tile(pd.date_range("2026-01-01", periods=len(values), freq="h"), 2)
    return pd.DataFrame({"time": times, name: np.repeat(cells, len(values)), "load": values.T.ravel()})


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        *((name, ["A", "B"]) for name in ("EUtranCellFDD", "NRCellDU", "CGI", "Object", "Zelle")),
        *((name, [1001, 2002]) for name in ("ECI", "Object ID", "eNodeB")),
    ],
)
def test_cells_are_found_under_any_name(name, cells, tmp_path):
    simulated = two_cells(name, cells, A)
    two_cells(name, cells, B).to_csv(tmp_path / "measured.csv", index=False)
    got = Calibrator().fit(simulated, tmp_path / "measured.csv").transform(simulated)
    assert got[name].equals(simulated[name])
    assert got.groupby(name)["load"].mean().tolist() == pytest.approx([2, 80], rel=0.01)


def test_repeated_times_need_a_cell_unless_an_hour_tells_them_apart():
    simulated, measured = two_cells("k", [1, 2], A), two_cells("k", [1, 2], B)
    with pytest.raises(InputError, match=r"several rows for each time.*cell="):
        Calibrator().fit(simulated, measured)
    assert Calibrator(cell="k").fit(simulated, measured).columns_.cells == ("1", "2")
    times = simulated["time"][:600].dt
    hourly = pd.DataFrame({"date": times.strftime("%Y-%m-%d"), "hour": times.hour, "load": A[:, 0]})
    assert Calibrator().fit(hourly, hourly).columns_.labels == ["load"]


@pytest.mark.parametrize(("kind", "frame"), [("pandas", pd.DataFrame), ("polars", pl.DataFrame)])
def test_set_output_keeps_each_columns_name(kind, frame):
    wide, measured = pd.DataFrame(A, columns=["a", "b"]), pd.DataFrame(B, columns=["a", "b"])
    long = two_cells("cell", ["A", "B"], A), two_cells("cell", ["A", "B"], B)
    for options, sides, new in (
        ({}, (wide, measured), wide[["b", "a"]]),
        ({}, (wide, measured), pl.DataFrame({"b": A[:, 1], "a": A[:, 0]})),
        ({}, (wide, measured), wide.assign(snapshot=range(600))),
        ({"columns": ["b"]}, (wide, measured), wide),
        ({}, long, long[0]),
    ):
        expected = Calibrator(**options).fit(*sides).transform(new)
        got = (
            clone(make_pipeline(Calibrator(**options)).set_output(transform=kind)).fit(*sides).transform(new)
        )
        assert isinstance(got, frame) and list(got.columns) == list(new.columns)
        assert all((got[name].to_numpy() == expected[name].to_numpy()).all() for name in new.columns)
    got = Calibrator().set_output(transform=kind).fit_transform(A, B)
    assert isinstance(got, frame) and list(got.columns) == ["x0", "x1"]


def test_an_earlier_risk_does_not_stay_beside_newer_results(tmp_path):
    table = pl.DataFrame({"a": A[:, 0]})
    calibrator = Calibrator().fit(table, table)
    for rule in ("a > 5", None):
        write_calibration(apply_calibrator(calibrator, table, congested=rule), tmp_path)
        assert (tmp_path / "calibrated-risk.csv").exists() == bool(rule)


def test_a_workbooks_second_sheet_is_left_out_though_no_column_is_named(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "export.xlsx") as book:
        pl.DataFrame({"Counter": ["load"], "Formula": ["a / b"], "Version": [2]}).write_excel(book, "About")
        pl.DataFrame(two_cells("cell", ["A", "B"], A).to_dict("list")).write_excel(book, "KPIs")
    result = compare(tmp_path / "export.xlsx", two_cells("cell", ["A", "B"], B))
    assert result.shown["simulated"] == pytest.approx(A)


def test_times_under_any_name_keep_the_cells_in_step():
    table = two_cells("cell", ["A", "B"], A).rename(columns={"time": "Messung"}).drop(index=3)
    read = compare(table, table).shown["measured"]
    assert np.array_equal(read[~np.isnan(read).any(axis=1)], np.delete(A, 3, axis=0))


def test_the_decimal_mark_also_settles_a_simulated_table_that_asks_for_it(tmp_path):
    file, values = tmp_path / "both.csv", A.round(3) + 0.001
    file.write_text("a;b\n" + "".join(f"{a:.3f};{b:.3f}\n".replace(".", ",") for a, b in values))
    with pytest.raises(InputError, match="decimal="):
        compare(file, B)
    assert compare(file, B, reading={"decimal": ","}).shown["simulated"] == pytest.approx(values)


def test_a_column_that_many_cells_lack_does_not_take_those_cells_with_it(simulated, measured):
    def holed(cells):
        return measured.with_columns(pl.when(~pl.col("cell").is_in(cells)).then("dl_load"))

    many = holed(["S1", "S2", "S3", "S4", "S5"])
    with pytest.warns(CellfieldWarning, match='Left "dl_load" as simulated'):
        got = Calibrator().fit(simulated, many).transform(simulated)
    assert got["dl_load"].equals(simulated["dl_load"])
    assert got["ul_load"].mean() == pytest.approx(measured["ul_load"].mean(), rel=0.01)
    assert Calibrator(columns=LOADS).fit(simulated, many).columns_.cells == ("S6", "S7")
    assert Calibrator().fit(simulated, holed(["S1"])).n_features_in_ == 12


def test_wide_files_keep_double_precision(tmp_path):
    pl.DataFrame({"bits": 1e12 + B[:, 0]}).write_parquet(tmp_path / "a.parquet")
    assert (compare(A[:, :1], tmp_path / "a.parquet").shown["measured"][:, 0] == 1e12 + B[:, 0]).all()


def test_one_sparse_column_does_not_stop_the_check_of_the_others(tmp_path):
    result = calibrate(A, np.where((np.arange(500) % 20 > 0)[:, None] & [False, True], np.nan, B))
    assert result.distances["columns"].to_list() == ["x0"]
    assert result.distances["after"][0] == calibrate(A[:, 0], B[:, 0]).distances["after"][0]
    assert any('not checked: "x1"' in note for note in result.notes)
    assert "x0" in write_calibration(result, tmp_path).read_text("utf-8")


def test_results_give_tables_and_show_names_as_text():
    simulated, measured = (two_cells("cell", ["<b>A", "B"], values) for values in (A, B))
    fitted = calibrate(simulated, measured)
    assert list(fitted.tables) == ["distances"] and repr(fitted).startswith("Does it match measurements")
    simulated["remark"] = ["new", *[None] * 1199]
    applied = apply_calibrator(fitted.calibrator, simulated, "load > 50")
    table = applied.tables["calibrated"]
    assert table["load"].to_list() == applied.calibrated["load"].tolist() and table["remark"].count() == 1
    assert table.schema["time"].is_temporal() and table.schema["cell"] == pl.String
    assert applied.tables["risk"].select("cell", "risk").rows() == [("B", 1), ("<b>A", 0)]
    assert "&lt;b&gt;A" in applied._repr_html_() and "<b>A" not in applied._repr_html_()
    plain = apply_calibrator(Calibrator().fit(A, B), A)
    assert (plain.tables["calibrated"].to_numpy() == plain.calibrated).all()
    assert "extrapolated" in plain._repr_html_()


def test_a_right_calibration_of_one_column_is_seldom_called_worse_than_a_true_sample():
    random = np.random.default_rng(1)
    results = [calibrate(random.normal(0, 1, 600), random.normal(3, 1, 500)) for _ in range(100)]
    assert np.mean([result.findings[0].tone == "attention" for result in results]) < 0.13


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"bound": (0, 1)}, 'The nearest is "bounds"'),
        ({"columns": 3}, "columns= takes names"),
        ({"columns": {"x0": 1}}, "columns= takes names"),
        ({"cell": 3}, "cell= takes text"),
        ({"reading": "utf-8"}, "must be a mapping"),
        ({"reading": {"where": 1}}, "where= takes text"),
        ({"bounds": {0: (0, 1)}}, "no column"),
    ],
)
def test_an_option_of_the_wrong_type_is_an_input_error(options, words):
    values = np.arange(40.0).reshape(20, 2)
    with pytest.raises(InputError, match=words):
        Calibrator(**options).fit(values, values)


def test_a_number_is_no_path():
    for call in (Calibrator.load, Calibrator().save):
        with pytest.raises(InputError, match="path= must be a file's path, not 3"):
            call(3)


def test_a_flat_row_is_told_how_to_become_a_table():
    with pytest.raises(InputError, match=r"Give a single row as \[\[a, b"):
        Calibrator().fit(A, B).transform(A[0])
