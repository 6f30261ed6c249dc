import numpy as np
import polars as pl
import pytest

from cellfield import InputError, compare
from cellfield.parallel.slabs import Slabs
from cellfield.tables.checks.wild_loads import drop_wild_loads
from cellfield.tables.parsing.error_codes import codes_among
from cellfield.workflows.stress.growth_table import read_growths


def users(seed=0):
    rng = np.random.default_rng(seed)
    return rng.poisson(rng.lognormal(2, 0.8, 90) * rng.random((336, 1))).astype(float)


@pytest.mark.parametrize("code", [65535, 9999, 2**32 - 1, -1, -999])
@pytest.mark.parametrize("share", [1e-4, 0.002, 0.05])
def test_codes_become_unknown_and_nothing_else_does(code, share):
    clean = users()
    spoilt = np.random.default_rng(1).random(clean.shape) < share
    given = np.where(spoilt, code, clean)
    cleaned, note = drop_wild_loads(Slabs.of(given))
    np.testing.assert_array_equal(cleaned.whole(), np.where(spoilt, np.nan, clean))
    assert f"{spoilt.sum():,} of the loads ({code})" in note and not np.isnan(given).any()


def test_real_extremes_are_kept():
    rng = np.random.default_rng(2)
    giant, event = users(), users()
    giant[:, 0] = rng.uniform(5000, 9000, 336)
    event[100:106, 3] = [80, 300, 900, 1500, 700, 150]
    for loads in (users(), giant, event, rng.normal(2.5, 1, (300, 90)), -users() - 60, np.zeros((5, 5))):
        cleaned, note = drop_wild_loads(Slabs.of(loads))
        assert cleaned.whole() is loads and not note


def long_table(**columns):
    ids = {"time": np.repeat(np.arange(336), 90), "cell": np.tile(np.arange(90), 336)}
    return pl.DataFrame(ids | {name: values.ravel() for name, values in columns.items()})


@pytest.mark.parametrize("code", [-1, -2, -999, 9999, 32767, 65534, 65535, 2**32 - 1, 4.29497e9, 2.0**64])
@pytest.mark.parametrize("where", ["common", "one cell"])
def test_codes_are_unknown_in_every_column_however_common(read, code, where):
    clean = users()
    spoilt = np.random.default_rng(1).random(clean.shape) < 0.4
    spoilt = spoilt if where == "common" else np.broadcast_to(np.arange(90) == 7, clean.shape)
    given = np.where(spoilt, code, clean)
    found = read(long_table(x=given, n=given, k=given), load="n", kpi={"k": "k"})
    np.testing.assert_array_equal(found.labels, np.where(spoilt, -1, clean > 5))
    for values in (found.loads, found.kpis["k"]):
        np.testing.assert_array_equal(values, np.where(spoilt, np.nan, clean))
    assert f'"x" holds the error code {code:.12g},' in " ".join(found.notes)


def test_a_code_is_told_from_values_of_its_size():
    random = np.random.default_rng(0)
    counts, sinr_db = random.integers(0, 80_000, 200_000) * 1.0, random.normal(5, 6, 5000).round()
    downtime_s = np.repeat([0.0, 30, 86400], [900, 20, 5])
    counts[:3], sinr_db[0] = (255, 9999, 65535), -1
    for sound in (counts, sinr_db, downtime_s, np.full(50, 255.0), np.array([-1.0, 1, 1, -1])):
        assert not len(codes_among(sound))
    assert codes_among(np.append(counts, [65535] * 200)).tolist() == [65535]
    assert codes_among(np.append(sinr_db - 110, [-1, -99])).tolist() == [-1]


@pytest.mark.parametrize("form", ["long", "columns", "array"])
def test_calibration_does_not_learn_a_code(form):
    clean = long_table(x=users() + 0.5).filter(pl.col("cell") < 2)
    spoilt, blank = (
        clean.with_columns(x=pl.when(pl.col("time") % 5 > 0).then("x").otherwise(code))
        for code in (65535, None)
    )
    shape = {"long": lambda t: t, "columns": lambda t: t.select("x"), "array": lambda t: t["x"].to_numpy()}[
        form
    ]
    found, expected = (compare(shape(clean), shape(each)) for each in (spoilt, blank))
    assert found.distances.equals(expected.distances) and "65535" in " ".join(found.notes)


@pytest.mark.parametrize("code", [-9, -9999.9, 255, 999.9, 99999.99, 888888, 1e30])
@pytest.mark.parametrize("share", [0.002, 0.6])
def test_a_code_of_no_known_spelling_is_told_by_the_values(code, share):
    random = np.random.default_rng(0)
    rates, drops = random.uniform(0, 240, 20_000).round(2), random.geometric(0.55, 20_000) - 1.0
    for values in (rates, drops):
        assert codes_among(np.where(random.random(20_000) < share, code, values)).tolist() == [code]


def test_low_levels_settings_and_downtime_are_no_codes():
    random = np.random.default_rng(0)
    sinr_db = random.normal(8, 6, 5000).round().clip(-6)
    channels = random.choice([1300.0, 1850, 38400], 500)
    downtime_s = np.concatenate([np.zeros(900), np.arange(40), [3600] * 5])
    for sound in (sinr_db, sinr_db.clip(0) - 120, np.append(sinr_db.clip(0), -4), channels, downtime_s):
        assert not len(codes_among(sound))
    assert codes_among(np.repeat([50.0, 100, 888888], 20)).tolist() == [888888]


def test_a_code_is_no_growth():
    with pytest.raises(InputError, match="error code 65535"):
        read_growths(pl.DataFrame({"cell": ["A", "B"], "growth %": [20, 65535]}), ["A", "B"])
