import numpy as np
import polars as pl
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from cellfield import InputError, energy_distance, ks2d
from cellfield.calibration import distances
from cellfield.calibration.distances import ks1d


def quadratic_ks(a, b):
    """The definition, in whole numbers until the last division."""

    def counts(sample, x, y):
        left, low = sample[:, 0] <= x, sample[:, 1] <= y
        return np.array([(h & v).sum() for h in (left, ~left) for v in (low, ~low)])

    gaps = [max(np.abs(counts(a, *p) * len(b) - counts(b, *p) * len(a)).max() for p in own) for own in (a, b)]
    return sum(gaps) / (2 * len(a) * len(b))


@pytest.mark.parametrize("levels", [1, 2, 5, 40, 10**9])
def test_ks2d_is_the_quadratic_definition_whatever_the_ties(levels):
    random = np.random.default_rng(levels)
    for n, m in [(1, 1), (1, 7), (30, 30), (150, 61)]:
        a, b = random.integers(levels, size=(n, 2)), random.integers(levels, size=(m, 2))
        assert ks2d(a, b).statistic == quadratic_ks(a, b) == ks2d(b, a).statistic
        assert ks2d(a, a[::-1]).statistic == 0


def test_energy_distance_is_its_definition_in_any_units(monkeypatch):
    monkeypatch.setattr(distances, "_DISTANCES_AT_ONCE", 3000)
    random = np.random.default_rng(0)
    a, b = random.normal(size=(90, 5)), random.normal(0.3, 2, size=(131, 5))
    x, y = (each / np.vstack([a, b]).std(axis=0) for each in (a, b))
    expected = 2 * cdist(x, y).mean() - cdist(x, x).mean() - cdist(y, y).mean()
    units = [1, 1e9, 1e-9, 1, 1]
    assert energy_distance(a * units, b * units).statistic == pytest.approx(expected)
    assert energy_distance(a, a).statistic == 0


def test_one_column_agrees_with_scipy():
    a, b = np.random.default_rng(0).poisson([[3], [4]], size=(2, 200)).astype(float)
    assert ks1d(a, b[:150]) == pytest.approx(stats.ks_2samp(a, b[:150]).statistic)
    spread = np.append(a, b).std()
    assert energy_distance(a, b).statistic == pytest.approx(stats.energy_distance(a, b) ** 2 / spread)


@pytest.mark.parametrize("distance", [ks2d, energy_distance])
def test_p_values_are_uniform_for_true_samples_and_small_otherwise(distance):
    random = np.random.default_rng(1)
    pairs = [(random.normal(size=(40, 2)), random.normal(size=(57, 2))) for _ in range(150)]
    values = [distance(a, b, permutations=99, seed=n).pvalue for n, (a, b) in enumerate(pairs)]
    assert stats.kstest(values, "uniform").pvalue > 0.01
    a, b = pairs[0]
    assert distance(a, b + 2, permutations=299).pvalue == 1 / 300
    assert distance(a, a).pvalue == 1


def test_frames_are_matched_by_name_and_blank_rows_left_out():
    a = pl.DataFrame({"ul": [1.0, 2, 3, None], "dl": [30.0, 10, 20, 5]})
    result = ks2d(a, a.select("dl", "ul").head(3))
    assert (result.statistic, result.sizes) == (0, (3, 3))


@pytest.mark.parametrize(
    ("a", "b", "words"),
    [
        (np.ones((5, 3)), np.ones((5, 3)), "two columns, not 3"),
        (np.ones((5, 2)), np.ones((5, 3)), "3 columns, but 2"),
        (np.ones((0, 2)), np.ones((5, 2)), "at least one row"),
        ([["a", "b"]], np.ones((5, 2)), "numbers"),
    ],
)
def test_bad_samples_are_refused(a, b, words):
    with pytest.raises(InputError, match=words):
        ks2d(a, b)


def test_any_kind_of_frame_is_a_sample():
    a, b = (pl.DataFrame(rows, schema=["x", "y"]) for rows in np.random.default_rng(0).random((2, 30, 2)))
    for other in (a.lazy(), a.to_arrow(), a.to_pandas().astype("Float64")):
        assert ks2d(other, b).statistic == ks2d(a, b).statistic


def test_named_columns_must_be_the_same_on_both_sides():
    frame = pl.DataFrame({"a": [1, 2], "b": [3, 4], "c": [5, 6]})
    with pytest.raises(InputError, match='has the column "b", which the other table lacks'):
        ks2d(frame.select("c", "a"), frame)
    with pytest.raises(InputError, match=r'has no column "b"\. The nearest is "c"'):
        ks2d(frame.select("a", "b"), frame.select("a", "c"))
