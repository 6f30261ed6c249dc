"""How far samples lie from the measurements, beside how far two true samples lie from each other."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import gammaincc
from scipy.stats import rankdata, wasserstein_distance

from cellfield.calibration.distances import Distance, energy_distance, ks1d_distance, ks2d
from cellfield.calibration.sample_arrays import complete_rows
from cellfield.calibration.samples import Columns
from cellfield.core.arrays import Bools, Floats

KS_2D, KS_1D, ENERGY = "2-D KS", "KS", "energy"
_STRETCHES, _SPLITS = 40, 4
# A day has one of these numbers of rows if the correlation at that lag passes both 0 and that of half a day.
_DAY_ROWS, _FEWEST_DAYS, _REPEATS = (24, 48, 96, 288), 4, 0.35
_CYCLE_ROWS, _CYCLE_COLUMNS = 5000, 60
# The energy distance is quadratic in the rows, and p-values take hundreds of distances each.
_ENERGY_ROWS, _TESTED_VALUES, _PERMUTATIONS = 1500, 400_000, 199
# Where nearly all rows tie, the shuffles may not vary at all. This is their least relative variance.
_LEAST_SCALE = 0.1
_ALL_PAIRS_UP_TO = 3


class Group(NamedTuple):
    """Columns that are compared together, by the distance named."""

    measure: str
    label: str
    places: list[int]


def groups(columns: Columns) -> Iterator[Group]:
    """Pairs of KPIs within each cell, then all columns together, then each alone."""
    labels, kpis, n_kpis = columns.labels, columns.kpi_labels, columns.n_kpis
    pairs = list(combinations(range(n_kpis), 2))
    if n_kpis > _ALL_PAIRS_UP_TO:
        pairs = [(first, first + 1) for first in range(0, n_kpis - 1, 2)]
    for start in range(0, len(labels), n_kpis):
        for a, b in pairs:
            yield Group(KS_2D, f"{labels[start + a]}, {kpis[b]}", [start + a, start + b])
    if len(labels) > 2:
        yield Group(ENERGY, "all", list(range(len(labels))))
    yield from (Group(KS_1D, label, [place]) for place, label in enumerate(labels))


def random_half(values: Floats, random: np.random.Generator) -> Bools:
    """A mask of half the (n, D) rows, in stretches: consecutive hours are alike, and would flatter a test."""
    n_rows = len(values)
    n_stretches = min(_STRETCHES, n_rows)
    stretch = np.arange(n_rows) * n_stretches // n_rows
    if day := _rows_in_a_day(values):  # Parts of days would give one half the nights, and the other the days.
        stretch = np.arange(n_rows) // (day * max(1, round(n_rows / _STRETCHES / day)))
    is_first = random.random(stretch[-1] // 2 + 1) < 0.5
    # One of each two neighbouring stretches, so that both halves span the whole period.
    return np.asarray(np.column_stack([is_first, ~is_first]).ravel()[stretch])


def _rows_in_a_day(values: Floats) -> int:
    """The period with which some of the first columns clearly repeat, or 0."""
    ranks = rankdata(values[:_CYCLE_ROWS, :_CYCLE_COLUMNS], axis=0, nan_policy="omit")
    centred = np.nan_to_num(ranks - (np.isfinite(ranks).sum(axis=0) + 1) / 2)
    variances = np.maximum((centred**2).mean(axis=0), 1e-9)
    for day in (each for each in _DAY_ROWS if len(ranks) >= _FEWEST_DAYS * each):
        whole, half = ((centred[lag:] * centred[:-lag]).mean(axis=0) / variances for lag in (day, day // 2))
        if np.quantile(np.minimum(whole, whole - half), 0.75) > _REPEATS:
            return day
    return 0


def distance_table(
    compared: Mapping[str, Floats],
    measured: Floats,
    learnt: Floats | None,
    columns: Columns,
    random: np.random.Generator,
) -> pl.DataFrame:
    """A row for each group: the distances of the `compared` samples, by name, from `measured`.

    `floor` is the distance between two true samples: that between halves of `measured`, scaled to the sizes
    compared. If other measurements were `learnt` from, it is at least the distance to those, as a
    calibration is nearer only by luck. `p_value` tests the last compared sample, and allows for the number
    of groups. It is given for as many as can be tested quickly, the farthest first. A single column also
    has its errors in its own unit.
    """
    rows: list[dict[str, Any]] = []
    kept: list[Group] = []
    splits = [random_half(measured, random) for _ in range(_SPLITS)]
    true_pairs = [(measured[first], measured[~first]) for first in splits]
    for group in groups(columns):
        target = _group_rows(measured, group, random)
        samples = {name: _group_rows(values, group, random) for name, values in compared.items()}
        halves = [(_group_rows(a, group, random), _group_rows(b, group, random)) for a, b in true_pairs]
        halves = [pair for pair in halves if all(map(len, pair))]
        if not halves or not all(map(len, (target, *samples.values()))):
            continue
        test, power = _TESTS[group.measure], 1 if group.measure == ENERGY else 0.5
        n_simulated = len(list(samples.values())[-1])
        noise = 1 / n_simulated + 1 / len(target)
        floors = [test(a, b).statistic * (noise / (1 / len(a) + 1 / len(b))) ** power for a, b in halves]
        floor = float(np.mean(floors))
        if learnt is not None and len(seen := _group_rows(learnt, group, random)):
            scale = max(1, noise / (1 / len(seen) + 1 / len(target)))
            floor = max(floor, test(seen, target).statistic * scale**power)
        row: dict[str, Any] = {name: test(values, target).statistic for name, values in samples.items()}
        row |= {"measure": group.measure, "columns": group.label, "floor": floor}
        row |= {"simulated_rows": n_simulated, "measured_rows": len(target)}
        if group.measure == KS_1D:
            row |= {f"error_{name}": _quantile_error(values, target) for name, values in samples.items()}
            row["measured_mean"] = target.mean()
        rows.append(row)
        kept.append(group)
    name, last = list(compared.items())[-1]
    # Noise in a floor must not bring a group to the front, so none counts as below the usual for its sizes.
    excess = [row[name] / max(row["floor"], _usual_distance(row)) for row in rows]
    n_tested = max(1, _TESTED_VALUES // (len(last) + len(measured)))
    for place in np.argsort(excess)[::-1][:n_tested].tolist():
        row, group = rows[place], kept[place]
        distance = _TESTS[group.measure](*(_group_rows(each, group, random) for each in (last, measured)))
        p_value = _p_value(row[name], distance.shuffled(), row["floor"], group.measure, len(compared) > 1)
        row["p_value"] = min(1.0, len(rows) * p_value)
    schema: dict[str, Any] = dict.fromkeys(["measure", "columns"], pl.String)
    schema |= dict.fromkeys([*compared, "floor", "p_value"], pl.Float64)
    schema |= dict.fromkeys(["simulated_rows", "measured_rows"], pl.Int64)
    schema |= dict.fromkeys([*(f"error_{name}" for name in compared), "measured_mean"], pl.Float64)
    return pl.DataFrame(rows, schema=schema)


def _usual_distance(row: Mapping[str, Any]) -> float:
    noise = 1 / row["simulated_rows"] + 1 / row["measured_rows"]
    return float(noise if row["measure"] == ENERGY else math.sqrt(noise))


def _p_value(found: float, shuffled: Floats, floor: float, measure: str, is_calibrated: bool) -> float:
    """The chance that a faultless sample lies as far as `found`, given the distances of `shuffled` rows.

    Shuffling treats rows as independent, and the `floor` shows how much more noise they have. That excess
    counts twice, since the floor is noisy itself and misses what outlasts a stretch. A calibrator adds the
    noise of the rows that it learnt from.
    A gamma distribution, fitted to the squared distances, reaches farther into the tail than the shuffles.
    """
    power = 1 if measure == ENERGY else 2  # The energy distance is a square already.
    squares = shuffled**power
    if not (usual := shuffled.mean()):
        return 1.0
    inflation = 1 + 2 * max(0, (floor / usual) ** power - 1) + is_calibrated
    scale = max(squares.var() / squares.mean(), _LEAST_SCALE * squares.mean())
    return float(gammaincc(squares.mean() / scale, found**power / inflation / scale))


def _quantile_error(a: Floats, b: Floats) -> float:
    """The mean gap between two columns' quantiles, which is their Wasserstein distance."""
    return float(wasserstein_distance(a.ravel(), b.ravel()))


def _group_rows(values: Floats, group: Group, random: np.random.Generator) -> Floats:
    """The complete rows of a group's columns. For the energy distance, a random sample of them."""
    chosen = complete_rows(values[:, group.places])
    return random.permutation(chosen)[:_ENERGY_ROWS] if group.measure == ENERGY else chosen


_TESTS: dict[str, Callable[[Floats, Floats], Distance]] = {
    KS_2D: lambda a, b: ks2d(a, b, permutations=_PERMUTATIONS),
    ENERGY: lambda a, b: energy_distance(a, b, permutations=_PERMUTATIONS),
    KS_1D: lambda a, b: ks1d_distance(a[:, 0], b[:, 0], _PERMUTATIONS),
}
