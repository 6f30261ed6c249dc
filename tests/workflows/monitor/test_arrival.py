import os
import tarfile
import zipfile
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest

import cellfield
from cellfield.core.errors import InputError
from cellfield.parallel.pool import HERE
from cellfield.workflows.model_file import SavedModel
from cellfield.workflows.monitor import held_rows
from cellfield.workflows.monitor.arrival import is_due, read_arrival
from cellfield.workflows.monitor.date_filters import without_dates
from cellfield.workflows.monitor.local_clock import local_times, unix_seconds

NAMES = [f"S{site}{sector}" for site in range(12) for sector in "ABC"]
SITE, HALF, ALL = (pl.col("cell").is_in(NAMES[:count]) for count in (3, 18, 36))
START, NOON = datetime(2026, 10, 12), datetime(2026, 10, 19, 12)
AUTUMN = datetime(2026, 10, 25, 3)
HOUR, QUARTER = timedelta(hours=1), timedelta(minutes=15)
KPIS = {"prb": "prb", "throughput": "mbps", "drops": "drops", "availability": "up / 100"}


def export(start, count=1, step=HOUR, seed=0):
    times = [start + number * step for number in range(count)]
    random, size = np.random.default_rng([seed, int(start.replace(tzinfo=UTC).timestamp())]), count * 36
    day = np.repeat([1.1 - np.cos((time.hour - 3) / 24 * 2 * np.pi) for time in times], 36)
    users = np.tile(np.linspace(8, 30, 36), count) * day * random.lognormal(0, 0.2, size)
    columns = {
        "time": np.repeat([f"{time:%Y-%m-%d %H:%M}" for time in times], 36),
        "cell": NAMES * count,
        "users": users,
        "prb": (users / 70).clip(max=1),
        "mbps": 60 * np.exp(-users / 22) * random.lognormal(0, 0.2, size),
        "drops": random.lognormal(-6, 0.5, size),
        "up": np.full(size, 100.0),
        "spin": np.where(users > 40, 1, -1),
    }
    return pl.DataFrame(columns)


@cache
def model(**options):
    """Of one week. The model itself plays no part in reading, so it is not fitted."""
    step = QUARTER if "resample" in options else HOUR
    given = {"time": "time", "cell": "cell", "load": "users", "bad": "mbps < 5"} | options
    source = cellfield.Source(**given, kpi=KPIS, watch=True)
    read = cellfield.read_observations(export(START, 7 * timedelta(1) // step, step), source)
    ising = cellfield.Model(cellfield.Network.from_edges([(0, 1)], len(read.cells), names=read.cells))
    monitor = cellfield.Monitor(ising).calibrate(read.labels, read.loads, read.times)
    return SavedModel(ising, read.source, read.classifier, None, monitor, profile=read.profile)


def older(saved):
    """As format 1 holds it."""
    return replace(saved, profile=None, source=replace(saved.source, kpi={}, watch=False))


def quarterly(**options):
    return model(resample="1h", mean=("mbps", "drops", "up", "prb"), sum=("users",), **options)


def arrive(saved, *items, held=None, recent=None, **changes):
    return read_arrival(items, saved, changes, HERE, held or {}, recent)


def merged(saved, exports, **changes):
    """The snapshots after one run for each export, where known new values win; and the last arrival."""
    found, arrival = {}, None
    for each in exports:
        arrival = arrive(saved, each, held=arrival and arrival.held, **changes)
        for time, values in zip(arrival.snapshots.times, stacked(arrival.snapshots), strict=True):
            found[time.item()] = np.where(np.isnan(values), found.get(time.item(), np.nan), values)
    return dict(sorted(found.items())), arrival


def stacked(read):
    labels = np.where(read.labels < 0, np.nan, read.labels)
    return np.stack([labels, read.loads, *read.kpis.values()], axis=1)


def assert_as_clean(found, table, saved):
    clean = cellfield.read_observations(table, replace(saved.source, where=None))
    assert list(found) == clean.times.tolist()
    np.testing.assert_allclose(list(found.values()), stacked(clean), rtol=1e-6)


def changed(table, where, **values):
    return table.with_columns(
        pl.when(where).then(value).otherwise(name).alias(name) for name, value in values.items()
    )


def times(name, factor):
    return {name: pl.col(name) * factor}


# ---- Quarters


def test_an_hour_waits_for_its_quarters():
    quarters, arrival = export(NOON, 4, QUARTER).partition_by("time"), None
    for number, quarter in enumerate(quarters[:3]):
        arrival = arrive(quarterly(), quarter, held=arrival and arrival.held)
        assert not len(arrival.snapshots) and f"waits for {3 - number} more" in arrival.notes[0]
        assert arrival.newest.tolist() == [NOON + number * QUARTER]
    last = arrive(quarterly(), quarters[3], held=arrival.held)
    assert last.snapshots.known.all() and not last.notes


@pytest.mark.parametrize(("seed", "age"), [(0, lambda saved: saved), (1, lambda saved: saved), (2, older)])
def test_quarters_in_any_order_with_repeats_and_corrections_give_one_clean_read(seed, age):
    random, truth, saved = np.random.default_rng(seed), export(NOON, 8, QUARTER), age(quarterly())
    wrong = changed(truth, ALL, mbps=1.0, **times("users", 2))
    pieces = truth.with_columns(part=random.integers(2, size=len(truth))).partition_by("time", "part")
    order = random.permutation([*range(len(pieces)), *random.integers(len(pieces), size=3)])
    early = [wrong.filter(pl.Series(random.random(len(truth)) < share)) for share in (0.3, 0.6)]
    assert_as_clean(merged(saved, early + [pieces[number] for number in order])[0], truth, saved)


def test_a_finished_hour_takes_the_correction_of_one_quarter_also_after_a_refit():
    hour = export(NOON, 4, QUARTER)
    fix = changed(hour[36:72], ALL, **times("users", 3))
    refitted = quarterly(where="cell <> 'S0A'")
    found = arrive(refitted, fix, held=arrive(quarterly(), hour).held).snapshots
    totals = hour["users"].to_numpy().reshape(4, 36).T @ [1, 3, 1, 1]
    np.testing.assert_allclose(found.loads[0], totals[1:], rtol=1e-6)
    assert not len(
        arrive(quarterly(load="users + up"), fix, held=arrive(older(quarterly()), hour).held).snapshots
    )


def test_held_rows_are_bounded_but_keep_what_still_waits(monkeypatch):
    rows = export(NOON, 4 * 60, QUARTER)
    late = (pl.col("time") == f"{NOON + 20 * HOUR:%Y-%m-%d %H:%M}") & SITE
    assert len(arrive(quarterly(), rows).held["rows"]) == 48 * 4 * 36
    monkeypatch.setattr(held_rows, "_MOST_VALUES", 1)
    found, last = merged(quarterly(), [rows.filter(~late), rows.filter(late)])
    assert_as_clean(found, rows, quarterly())
    assert len(last.held["rows"]) == 3 * 4 * 36 + 4 * 3
    again = arrive(quarterly(), rows[:36], held=last.held, recent=arrive(quarterly(), rows).snapshots)
    assert not len(again.snapshots) and "no longer kept" in again.notes[0]


def test_a_feed_that_never_finishes_an_hour_is_not_quiet():
    found = arrive(quarterly(), export(NOON, 20, QUARTER).filter(~pl.col("time").str.ends_with("45")))
    assert found.snapshots.times.tolist() == [NOON, NOON + HOUR] and not found.snapshots.known.any()


@pytest.mark.parametrize("step", [timedelta(minutes=5), HOUR])
def test_rows_of_another_step_are_resampled_too(step):
    rows = export(NOON, 3 * HOUR // step, step)
    assert_as_clean(merged(quarterly(), [rows])[0], rows, quarterly())


def test_quarters_wait_for_their_hour_though_the_history_had_whole_hours():
    hourly = cellfield.read_observations(export(START, 168), quarterly().source)
    saved, rows = replace(quarterly(), profile=hourly.profile), export(NOON, 8, QUARTER)
    found, _ = merged(saved, rows.partition_by("time")[:5])
    assert_as_clean(found, rows[: 4 * 36], saved)
    assert len(merged(saved, export(NOON, 2).partition_by("time"))[0]) == 2


def test_a_rule_on_text_and_time_runs_on_held_quarters():
    saved = quarterly(bad="mbps < case when cell like 'S1%' and hour(time) = 12 then 30 else 5 end")
    rows = export(NOON, 8, QUARTER)
    assert_as_clean(merged(saved, rows.partition_by("time"))[0], rows, saved)


# ---- Clock changes

ZONE = "Europe/Helsinki"


@pytest.mark.parametrize("step", [HOUR, QUARTER])
@pytest.mark.parametrize("window", [1, 2])
def test_both_autumn_hours_are_kept_from_separate_exports(step, window):
    saved = (model if step == HOUR else quarterly)(timezone=ZONE)
    hours = [
        export(start, HOUR // step, step, seed)
        for seed, start in enumerate([AUTUMN - HOUR, AUTUMN, AUTUMN, AUTUMN + HOUR])
    ]
    files = [each for hour in hours for each in hour.partition_by("time")]
    files = [pl.concat(files[number : number + window]) for number in range(len(files) - window + 1)]
    found, last = merged(saved, [each for file in files for each in (file, file)])
    assert_as_clean(found, pl.concat(hours), saved)
    assert list(found) == [AUTUMN + number * HOUR for number in range(-1, 3)]
    stamps = np.array(list(found), "datetime64[s]")
    assert [time.hour for time in local_times(stamps, last.held).tolist()] == [2, 3, 3, 4]
    assert unix_seconds(stamps, last.held)[1] == datetime(2026, 10, 25, tzinfo=UTC).timestamp()


def test_a_small_correction_goes_to_its_own_autumn_hour():
    saved, first, second = model(timezone=ZONE), export(AUTUMN), export(AUTUMN, seed=1)
    fixed = [changed(hour, SITE, mbps=1.0) for hour in (first, second)]
    assert (
        list(merged(saved, [first, fixed[0]])[0]) == list(merged(saved, [first, fixed[0][:3]])[0]) == [AUTUMN]
    )
    assert_as_clean(merged(saved, [first, second, *fixed])[0], pl.concat(fixed), saved)
    by_site = [*first.iter_slices(3), *second.iter_slices(3)]
    assert_as_clean(merged(saved, by_site)[0], pl.concat([first, second]), saved)
    assert len(arrive(saved, first, second).snapshots) == 2


def test_a_zone_given_to_the_monitor_holds_and_spring_has_no_gap():
    spring = datetime(2027, 3, 28, 2)
    before = arrive(model(), export(spring), timezone=ZONE)
    after = arrive(model(), export(spring + 2 * HOUR), held=before.held)
    assert after.snapshots.times - before.snapshots.times == np.timedelta64(1, "h")
    assert unix_seconds(after.newest, after.held) == datetime(2027, 3, 28, 1, tzinfo=UTC).timestamp()


def test_working_hours_are_due_by_the_local_time():
    saved = model(timezone=ZONE, where="hour(time) between 8 and 12")
    early = arrive(saved, export(datetime(2026, 10, 26, 7)))
    ticks = early.newest.astype(np.int64) + 3600.0 * np.arange(2)
    assert early.newest.tolist() == [datetime(2026, 10, 26, 8)] and not len(early.snapshots)
    assert is_due(ticks, saved.monitor.schedule, early.held).tolist() == [False, True]


def test_without_a_zone_the_repeated_hour_asks_for_one():
    first, second = changed(export(AUTUMN), HALF, mbps=1.0), export(AUTUMN, seed=1)
    with pytest.raises(InputError, match="daylight saving"):
        arrive(model(), pl.concat([first, second]))


# ---- Folders

TWO_HOURS = export(NOON, 2)
FIX = changed(TWO_HOURS[36:], HALF, mbps=1.0)
FIXED = pl.concat([TWO_HOURS[:36], FIX])


def save(folder, name, table, age_s=0):
    table.write_csv(folder / name)
    os.utime(folder / name, (1.8e9 - age_s,) * 2)
    return folder / name


@pytest.mark.parametrize("packing", [None, "zip", "tar"])
@pytest.mark.parametrize(
    ("early", "late", "age_s"), [("z.csv", "a.csv", 60), ("h9.csv", "h10.csv", 0), ("h.csv", "h-2.csv", 0)]
)
def test_the_export_that_was_saved_later_corrects_the_other(tmp_path, packing, early, late, age_s):
    paths, given = [save(tmp_path, late, FIX), save(tmp_path, early, TWO_HOURS, age_s)], tmp_path
    if packing:
        given = tmp_path / f"both.{packing}"
        with zipfile.ZipFile(given, "w") if packing == "zip" else tarfile.open(given, "w:gz") as archive:
            for path in paths:
                (archive.write if packing == "zip" else archive.add)(path, path.name)
    assert_as_clean(merged(model(), [given])[0], FIXED, model())


def test_rolling_exports_that_were_copied_together_go_by_their_times_and_a_list_by_its_order(tmp_path):
    later = pl.concat([FIX, export(NOON + 2 * HOUR)])
    paths = save(tmp_path, "01-11.csv", later), save(tmp_path, "31-10.csv", TWO_HOURS)
    assert_as_clean(merged(model(), [tmp_path])[0], pl.concat([TWO_HOURS[:36], later]), model())
    assert (arrive(model(), *paths).snapshots.kpis["throughput"] != 1).all()
    with pytest.raises(InputError, match="two different rows"):
        arrive(model(), pl.concat([TWO_HOURS, FIX]))


def test_blanks_and_codes_correct_nothing_and_columns_may_come_apart():
    found = arrive(model(), TWO_HOURS, changed(FIX, ALL, users=None, mbps=65535.0)).snapshots
    np.testing.assert_array_equal(stacked(found), stacked(arrive(model(), TWO_HOURS).snapshots))
    apart = TWO_HOURS.select("time", "cell", "users"), TWO_HOURS.drop("users"), FIX.drop("users")
    np.testing.assert_array_equal(
        stacked(arrive(model(), *apart).snapshots), stacked(arrive(model(), FIXED).snapshots)
    )


def test_a_later_xml_file_corrects_an_earlier_one(tmp_path):
    for number, mbps in enumerate([20, 1, 30, 1]):
        (tmp_path / f"{number}.xml").write_text(
            "<measCollecFile><measData><measInfo>"
            '<granPeriod duration="PT3600S" endTime="2026-10-19T13:00:00"/>'
            '<measTypes>users mbps</measTypes><measValue measObjLdn="S0A">'
            f"<measResults>9 {mbps}</measResults></measValue></measInfo></measData></measCollecFile>"
        )
    assert arrive(model(), tmp_path).snapshots.kpis["throughput"][0, 0] == 1


def test_a_float32_at_the_limit_is_not_past_it():
    hour = export(NOON).with_columns(prb=pl.lit(0.8, pl.Float32))
    assert not arrive(model(bad="prb > 0.8"), hour).snapshots.labels.any()


def test_a_folders_old_files_are_read_once(tmp_path):
    def hours(arrival):
        return [time.hour for time in arrival.snapshots.times.tolist()]

    save(tmp_path, "a.csv", TWO_HOURS, 600)
    first = arrive(model(), tmp_path)
    save(tmp_path, "b.csv", export(NOON + 2 * HOUR), 300)
    second = arrive(model(), tmp_path, held=first.held)
    rerun = arrive(model(), tmp_path, held=second.held)
    save(tmp_path, "a.csv", FIXED)
    assert [hours(each) for each in (first, second, rerun)] == [[12, 13], [14], [14]]
    replaced = arrive(model(), tmp_path, held=rerun.held)
    assert hours(replaced) == [12, 13] and (replaced.snapshots.kpis["throughput"][1, :18] == 1).all()


def test_a_header_alone_is_an_error_but_does_not_hold_up_a_folder(tmp_path):
    save(tmp_path, "a.csv", TWO_HOURS, 600)
    held = arrive(model(), tmp_path).held
    header = save(tmp_path, "b.csv", TWO_HOURS[:0], 300)
    for saved, given in [
        (model(), header),
        (quarterly(), header),
        (model(), TWO_HOURS[:0]),
        (model(), tmp_path),
    ]:
        with pytest.raises(InputError, match="no rows below the header"):
            arrive(saved, given, held=held)
    save(tmp_path, "c.csv", export(NOON + 2 * HOUR))
    (tmp_path / "d.csv").touch()
    found = arrive(model(), tmp_path, held=held)
    assert len(found.snapshots) == 1 and any("header of b.csv" in note for note in found.input_notes)


# ---- Filters


@pytest.mark.parametrize(
    "dates",
    [
        "time < '2026-10-18'",
        "'2026-10-18' > time",
        "time between '2026-10-12' and '2026-10-17 23:00'",
        "not (time >= '2026-10-18')",
        "date(time) <= '2026-10-17' and date(time) > '2026-10-01'",
        "date(time) not in ('2026-10-14', '2026-10-19')",
        "time not between '2026-10-18' and '2026-10-20'",
        "year(time) = 2026 and month(time) = 10 and day(time) < 18",
        "(time like '2026-10-12%' or time like '2026-10-13%')",
    ],
)
def test_the_historys_dates_drop_no_new_row_but_its_other_tests_apply(dates):
    saved = model(where="cell <> 'S0A' and hour(time) between 8 and 12")
    saved = replace(
        saved,
        source=replace(saved.source, where=f"cell <> 'S0A' and {dates} and hour(time) between 8 and 12"),
    )
    found = arrive(saved, TWO_HOURS)
    assert found.snapshots.times.tolist() == [NOON] and found.snapshots.known.all() and not found.new_cells
    assert found.newest.tolist() == [NOON + HOUR]


@pytest.mark.parametrize(
    ("where", "time", "expected"),
    [
        ("Year = 2026 and Month <= 3 and Day < 5 and Hour > 7", "Year,Month,Day,Hour", "Hour > 7"),
        ("Date <> '14.03.2026' and Time <> '03:00'", "Date,Time", "Time <> '03:00'"),
        ("ts < 2026031600 and week in (10, 11)", "ts", None),
        ("not (cell = 'A' and time > '2026-03-04')", "time", None),
        (
            "(a > 1 or b > 1) and time between '2026-03-02' and '2026-03-09'",
            "time",
            "(a > 1 OR b > 1) AND time >= '2026-03-02'",
        ),
        ("time >= '2026-03-02' and weekday <= 5 and day <= 5 and cell <> '2026-1'", "time", ...),
        ("time not like '% 03:00' and Hour between 800 and 1700", "time", ...),
        ("In service (y/n)", "time", ...),
    ],
)
def test_dates_are_told_from_other_tests(where, time, expected):
    assert without_dates(where, time, True) == (where if expected is ... else expected)


def test_a_counters_range_is_a_date_and_its_remainder_is_not():
    assert without_dates("step < 300 and step % 24 > 7", "step", False) == "step % 24 > 7"


@pytest.mark.parametrize("as_text", [True, False])
def test_a_run_outside_working_hours_is_no_error_but_a_filter_that_drops_a_due_hour_is(as_text):
    saved, night = model(where="cell <> 'S0A' and hour(time) between 8 and 12"), export(NOON + 11 * HOUR)
    found = arrive(saved, night if as_text else night.with_columns(pl.col("time").str.to_datetime()))
    assert found.snapshots.labels.shape == (0, 35) and "outside the hours" in found.notes[0]
    assert found.newest.tolist() == [NOON + 11 * HOUR]
    with pytest.raises(InputError, match="keeps none"):
        arrive(saved, export(NOON)[:1])


# ---- Units and error codes

DAY_AND_NIGHT = pytest.mark.parametrize(
    "hour", [export(NOON), export(NOON + 13 * HOUR)], ids=["day", "night"]
)


@DAY_AND_NIGHT
def test_another_unit_is_refused(hour):
    everywhere = [("mbps", 1e3), ("users", 1e6), ("users", 1e3), ("prb", 100), ("prb", 0.01)]
    widely = [("mbps", 1e-3), ("users", 1e-3), ("drops", 100), ("up", 0.01)]
    cases = [(*each, SITE) for each in everywhere] + [
        (*each, cells) for each in everywhere + widely for cells in (HALF, ALL)
    ]
    for name, factor, cells in cases:
        with pytest.raises(InputError, match=f'"{name}" is usually .* two units'):
            arrive(model(), changed(hour, cells, **times(name, factor)))
            print("Not refused:", name, factor, cells)
    with pytest.raises(InputError, match=r"is usually \d+,\d00 in"):
        arrive(model(), changed(hour, ALL, **times("mbps", 1e3)))


@pytest.mark.parametrize("factor", [8, 10])
@pytest.mark.parametrize("cells", [NAMES[::2], NAMES], ids=["half", "all"])
def test_bits_for_bytes_are_refused_unless_a_fault_explains_them(factor, cells):
    day, night, where = export(NOON), export(NOON + 15 * HOUR), pl.col("cell").is_in(cells)
    rises = [(hour, name, factor) for hour in (day, night) for name in ("mbps", "users")]
    for hour, name, by in [*rises, (day, "users", 1 / factor)]:
        with pytest.raises(InputError, match=f'"{name}" is usually .* two units'):
            arrive(model(), changed(hour, where, **times(name, by)))
    # At night PRB use may not be able to fall with the load.
    for hour, name in [(day, "mbps"), (night, "mbps"), (night, "users")]:
        table = changed(hour, where, **times(name, 1 / factor))
        found, arrival = merged(model(), [table])
        assert_as_clean(found, table, model())
        assert [note.startswith(f'"{name}"') and "bytes for bits" in note for note in arrival.notes] == [True]


@DAY_AND_NIGHT
def test_a_load_that_really_moves_eightfold_is_no_unit(hour):
    crowd = times("users", 8) | {"prb": (8 * pl.col("prb")).clip(0, 1)} | times("mbps", 0.5)
    for values in (crowd, times("users", 1 / 8) | times("prb", 1 / 8), times("users", 1 / 8) | {"prb": 0.0}):
        assert not arrive(model(), changed(hour, ALL, **values)).notes


def test_a_column_of_no_role_is_refused_only_if_it_is_eight_times_better():
    for bad, is_refused in [("x < 5", True), ("x > 60", False)]:
        source = cellfield.Source(time="time", cell="cell", load="users", bad=bad, watch=True)
        read = cellfield.read_observations(export(START, 168).with_columns(x="mbps"), source)
        saved = replace(model(), source=read.source, profile=read.profile)
        with pytest.raises(InputError, match="two units") if is_refused else nullcontext():
            assert arrive(saved, export(NOON).with_columns(x=8 * pl.col("mbps"))).snapshots.labels.any()


def test_a_quarter_of_an_hours_counts_is_no_hour():
    with pytest.raises(InputError, match="a quarter of the model's period"):
        arrive(model(), changed(export(NOON), ALL, **times("users", 0.25)))
    holiday = changed(export(NOON), ALL, **times("users", 0.25) | times("prb", 0.4))
    assert arrive(model(), holiday).snapshots.known.all()


def test_a_unit_is_checked_in_one_quarter_and_names_its_file(tmp_path):
    path = save(tmp_path, "kbps.csv", changed(export(NOON), ALL, **times("mbps", 1000)))
    with pytest.raises(InputError, match=r"kbps\.csv at 2026-10-19 12:00"):
        arrive(quarterly(), export(NOON - HOUR, 4, QUARTER), path)
    assert arrive(model(), path, export(NOON)).snapshots.known.all()


@DAY_AND_NIGHT
@pytest.mark.parametrize("age", [lambda saved: saved, older])
def test_a_fault_is_no_unit(hour, age):
    faults = [
        (ALL, dict.fromkeys(["users", "prb", "mbps", "up"], 0.0)),
        (ALL, times("users", 1e-3) | times("prb", 1e-3) | times("mbps", 1e-3)),
        (ALL, times("mbps", 0.5)),
        (ALL, times("mbps", 0.01)),
        (ALL, {"mbps": 0.03}),
        (ALL, {"drops": 0.25}),
        (ALL, times("users", 5) | {"prb": 1.0}),
        (ALL, times("users", 5) | times("prb", 5)),
        (SITE, times("mbps", 0.1)),
        (SITE, times("mbps", 0.001)),
        (SITE, times("drops", 100) | {"up": 1.0}),
        (SITE, times("users", 20) | {"prb": 1.0}),
    ]
    for cells, values in faults:
        table = changed(hour, cells, **values)
        assert_as_clean(merged(age(model()), [table])[0], table, age(model()))


@pytest.mark.parametrize("code", [-1, 65535, 4294967295, -2, 99999, 32767, 123456789])
@pytest.mark.parametrize("name", ["users", "mbps", "prb"])
def test_an_error_code_is_unknown_and_never_healthy(name, code):
    for count in (1, 36):
        found = arrive(
            model(), changed(export(NOON), pl.col("cell").is_in(NAMES[:count]), **{name: float(code)})
        )
        is_well = found.snapshots.known[0] & (found.snapshots.labels[0] == 0)
        assert not is_well[:count].any() and found.snapshots.known[0, count:].all()
        assert f'"{name}" holds "{code}" in {count} row' in found.notes[0]


def test_a_code_that_a_counter_can_reach_is_one_only_in_several_cells_at_once():
    saved = replace(model(), monitor=model(load="users * 300").monitor)
    users = saved.profile.columns["users"]
    large = users._replace(levels=users.levels + 2.5, highest=users.highest * 300)
    saved = replace(saved, profile=replace(saved.profile, columns=saved.profile.columns | {"users": large}))
    hour = changed(export(NOON), ALL, **times("users", 300))
    assert arrive(saved, changed(hour, pl.col("cell") == "S0A", users=9999.0)).snapshots.loads[0, 0] == 9999
    assert np.isnan(arrive(saved, changed(hour, SITE, users=9999.0)).snapshots.loads[0, :3]).all()


@pytest.mark.parametrize("age", [lambda saved: saved, older])
def test_a_spin_of_minus_one_is_no_code(age):
    found = arrive(age(model(bad="spin = 1")), export(NOON + 13 * HOUR))
    assert not found.snapshots.labels.any() and not found.notes


def test_a_code_is_no_blank_to_coalesce_and_spoils_its_whole_hour():
    coded = changed(export(NOON, 4, QUARTER), SITE & pl.col("time").str.ends_with("15"), drops=65535.0)
    labels = arrive(quarterly(bad="mbps < 5 or coalesce(drops, 0) > 0.02"), coded).snapshots.labels[0]
    assert (labels[:3] == -1).all() and (labels[3:] >= 0).all()


@pytest.mark.parametrize("age", [lambda saved: saved, older])
def test_a_bad_cell_whose_load_is_coded_is_still_judged(age):
    hour = export(NOON)
    found = arrive(age(model()), changed(hour, SITE, users=65535.0, mbps=1.0)).snapshots
    assert found.known.all() and (found.labels[0, :3] == 1).all()
    np.testing.assert_allclose(found.loads[0, :3], hour["users"][:3], rtol=0.6)


@pytest.mark.parametrize(
    ("bad", "name", "factor"),
    [
        ("mbps < 5", "mbps", 1e3),
        ("mbps < 5", "users", 1e3),
        ("80 < prb / up * 10000", "prb", 0.01),
        ("prb > 0.8", "prb", 100),
        ("mbps < 5", "users", 1e-6),
    ],
)
def test_a_model_without_a_profile_checks_its_load_and_its_limits(bad, name, factor):
    with pytest.raises(InputError, match=f'"{name}.*" is usually .* two units'):
        arrive(older(model(bad=bad)), changed(export(NOON), ALL, **times(name, factor)))


def test_a_model_without_a_profile_sees_one_site_in_kbps():
    with pytest.raises(InputError, match=r"3 cells .* two units"):
        arrive(older(model()), changed(export(NOON), SITE, **times("mbps", 1000)))


def test_a_slow_cell_whose_load_is_coded_is_judged_too():
    found = arrive(model(), changed(export(NOON + 13 * HOUR), SITE, users=-1.0, mbps=6.0)).snapshots
    assert found.known.all() and not found.labels[0, :3].any()


def test_a_load_that_accumulates_is_refused():
    day = export(NOON - 12 * HOUR, 24)
    total = pl.col("users").cum_sum().over("cell")
    with pytest.raises(InputError, match=r'accumulates in 3 cells \("S0A"'):
        arrive(model(), changed(day, SITE, users=total))
    with pytest.raises(InputError, match=r"At 2026-10-19 23:00 most cells .* accumulates"):
        arrive(model(), changed(day, ALL, users=total)[-36:])


def test_a_code_of_no_known_spelling_is_unknown_in_a_column_without_a_role():
    history = export(START, 168).with_columns(x="mbps")
    source = cellfield.Source(time="time", cell="cell", load="users", bad="x < 5", watch=True)
    read = cellfield.read_observations(history, source)
    saved = replace(model(), source=read.source, profile=read.profile)
    labels = arrive(saved, changed(export(NOON).with_columns(x="mbps"), SITE, x=-9.0)).snapshots.labels[0]
    assert (labels[:3] == -1).all() and (labels[3:] >= 0).all()
