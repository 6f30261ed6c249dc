"""One KPI in each cell, regressed on the cell's load, the PRB use around it and the hour.

Unlike the expectation, which describes all hours alike, this is made to reach past the loads seen. Busy hours
weigh most, more load never helps a busy cell, and a full cell counts as needing at least what it has. The
neighbours' use is instrumented by what their loads predict (two-stage least squares), since a cause that
cells share would otherwise pass for interference. Arrays are (n, T), for n cells and T snapshots.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr

from cellfield.capacity.cell_statistics import (
    cell_blocks,
    cell_means,
)
from cellfield.core.arrays import Floats, Ints
from cellfield.core.compiling import kernel
from cellfield.parallel.threads import map_threads

# The terms: a level, five slopes, the waves of the day, and any sharp hours.
_LEVEL, OWN, QUIET, NEAR, WIDE, DEMAND, _FIRST_WAVE = range(7)
_HARMONICS = np.repeat([1, 2, 3], 2)
_FIRST_SHARP, _MOST_SHARP = _FIRST_WAVE + len(_HARMONICS), 4
_NEVER_NEGATIVE = [OWN, NEAR, WIDE, DEMAND]
# Priors, in the KPI's unit of change: how far the network's mean may be from the guess, and a cell from it.
_NETWORK_SD = np.array([30, 0.1, 0.3, 0.3, 0.15, 1, *(0.1 / _HARMONICS), *[1] * _MOST_SHARP])
_CELL_SD = np.array([30, 0.12, 0.3, 0.1, 0.05, 0.3, *(0.12 / _HARMONICS), *[0.1] * _MOST_SHARP])
_UNKNOWN_SLOPE_SD, _UNKNOWN_CELL_SD = 0.5, 0.3
# Below this log load, about half of the cell's peak, a KPI has a slope of its own.
_QUIET_BELOW = -0.7
_USUAL_USE, _MOST_DEMAND = 0.4, 3
# Smaller effects of the hour only patch a misfit at the loads seen, and mislead at others.
_LEAST_HOUR_EFFECT = 0.03
_HOUR_SD = 0.05
# An hour is sharp if the waves miss all cells by this much in it, on three quarters of at least so many days.
_LEAST_SHARP_EFFECT, _LEAST_DAYS = 0.1, 4
_PASSES, _TAIL_DEGREES, _PRIOR_SNAPSHOTS, _LEAST_SPREAD = 4, 6, 10, 0.01
_POOLED_CELLS = 800


class Drivers(NamedTuple):
    """What moves a KPI. Each is (n, T), or 0 if it is not known."""

    log_load: Floats  # less that of the cell's peak
    near: Floats | float = 0.0  # the neighbours' mean PRB use
    wide: Floats | float = 0.0  # their neighbours', which stands for the cells that no list names
    demand: Floats | float = 0.0  # the share of its PRBs that the cell needs

    def terms(self, noise_as_use: float) -> list[Floats | float]:
        """What the five slopes multiply."""
        quiet = np.minimum(self.log_load - np.float32(_QUIET_BELOW), 0)
        around = (interference(use, noise_as_use) for use in (self.near, self.wide))
        # Quality falls ever faster as a cell fills.
        demand = np.minimum(self.demand, _MOST_DEMAND, dtype=np.float32)
        return [self.log_load, quiet, *around, demand * demand * demand]

    def of(self, cells: Ints | slice) -> "Drivers":
        return Drivers(*(each[cells] if isinstance(each, np.ndarray) else each for each in self))  # type: ignore[arg-type]


def interference(use: Floats | float, noise_as_use: float) -> Floats:
    """The log of noise and interference over noise alone, with neighbours at this PRB use.

    `noise_as_use` is the use at which they disturb as much as thermal noise does. The result is scaled to
    have the same slope at a usual use, whatever that is.
    """
    rise = np.log(use * np.float32(1 / noise_as_use) + np.float32(1), dtype=np.float32)
    return np.asarray(rise * interference_scale(noise_as_use))


def interference_scale(noise_as_use: float) -> np.float32:
    return np.float32((noise_as_use + _USUAL_USE) / (2 * _USUAL_USE))


class KpiRegression(NamedTuple):
    """The fit to n cells, on a scale on which the KPI rises as a cell gets worse.

    Attributes:
        levels: (n, 25) by hour of the day, with the last for no particular hour; or (n, 1).
        slopes: (n, 5) of the `Drivers.terms`.
        spread: (n, 1) the standard deviation of the noise at the cell's peak load.
        spread_slope: of its logarithm on the log load, up to that peak.
    """

    levels: Floats
    slopes: Floats
    spread: Floats
    spread_slope: float
    noise_as_use: float

    def level(self, drivers: Drivers, hours: Ints) -> Floats:
        """`hours` is (1, T) or (n, 1), and -1 for no particular hour."""
        level = np.take_along_axis(self.levels, hours % self.levels.shape[1], axis=1)
        for slope, term in zip(self.slopes.T, drivers.terms(self.noise_as_use), strict=True):
            if np.ndim(term):
                level = level + slope[:, None] * term
        return level

    def slope(self, term: int) -> Floats:
        """(n, 1) that of `OWN`, `NEAR`, `WIDE` or `DEMAND`."""
        return self.slopes[:, term - 1 : term]

    def spread_at(self, log_load: Floats) -> Floats:
        return np.asarray(self.spread * np.exp(self.spread_slope * log_load.clip(-3, 0)))

    def of(self, cells: Ints | slice) -> "KpiRegression":
        return self._replace(levels=self.levels[cells], slopes=self.slopes[cells], spread=self.spread[cells])


class RegressionData(NamedTuple):
    """What a KPI is fitted to.

    Attributes:
        values, weights: a value with a weight of zero is ignored, and must be finite.
        predicted: the drivers as the loads predict them. They are the instruments for the `observed`.
        hours: (T,) of the day, or all -1.
        ceiling: a value from here up says only that the KPI was at least this.
        sharp_hours: hours of the day that have a term of their own.
    """

    values: Floats
    weights: Floats
    predicted: Drivers
    observed: Drivers | None
    hours: Ints
    ceiling: float
    noise_as_use: float
    sharp_hours: tuple[int, ...] = ()

    def of(self, cells: Ints | slice) -> "RegressionData":
        return self._replace(
            values=self.values[cells],
            weights=self.weights[cells],
            predicted=self.predicted.of(cells),
            observed=self.observed and self.observed.of(cells),
        )


class _Population(NamedTuple):
    """What the cells have in common: normal priors on the coefficients, and a typical variance of noise."""

    mean: Floats
    sd: Floats
    variance: float


def fit_regression(data: RegressionData, unit: float = 1, own_slope: float | None = None) -> KpiRegression:
    """Each cell's coefficients are shrunk toward the network's, which a sample of the cells gives.

    Args:
        unit: about how far the KPI would move with a unit of log load, if load explained it.
        own_slope: the slope on the cell's log load that theory expects, if there is one.
    """
    n_cells, n_snapshots = data.values.shape
    of_hours = _hour_terms(np.arange(24), data.sharp_hours)
    n_terms = _FIRST_WAVE + len(of_hours)
    guess, network_sd, cell_sd = np.zeros(n_terms), unit * _NETWORK_SD[:n_terms], unit * _CELL_SD[:n_terms]
    if own_slope is None:
        network_sd[OWN], cell_sd[OWN] = unit * _UNKNOWN_SLOPE_SD, unit * _UNKNOWN_CELL_SD
    else:
        guess[OWN] = own_slope
    prior = _Population(guess, cell_sd, (0.2 * unit) ** 2)
    sample = data.of(slice(None, None, -(-n_cells // _POOLED_CELLS)))
    coefficients, population = _fit_cells(sample, prior, unit, network_sd)
    if n_cells > _POOLED_CELLS:
        blocks = cell_blocks(n_cells, n_snapshots)
        fits = map_threads(lambda cells: _fit_cells(data.of(cells), population, unit)[0], blocks)
        coefficients = np.concatenate(list(fits))
    levels = coefficients[:, :1]
    if population.sd[_FIRST_WAVE] > 1e-3 * unit or data.sharp_hours:
        daily = coefficients[:, _FIRST_WAVE:] @ of_hours
        by_hour = data.weights @ np.eye(24, dtype=np.float32)[data.hours]
        usual = cell_means(daily, by_hour)
        levels = levels + np.hstack([daily, usual])
    slopes = coefficients[:, OWN:_FIRST_WAVE].astype(np.float32)
    spread = np.full((n_cells, 1), np.sqrt(population.variance), np.float32)
    return KpiRegression(levels.astype(np.float32), slopes, spread, 0.0, data.noise_as_use)


def fit_with_sharp_hours(
    data: RegressionData, unit: float = 1, own_slope: float | None = None
) -> tuple[KpiRegression, RegressionData]:
    """`fit_regression`, with a term for each hour that the waves cannot follow, and the data that name them.

    Such an hour cannot be mended after the fit: all cells share it, so it would pass for interference.
    """
    fit = fit_regression(data, unit, own_slope)
    cells = slice(None, None, -(-len(data.values) // _POOLED_CELLS))
    sample = data.of(cells)
    level = fit.of(cells).level(sample.predicted, data.hours[None])
    errors = np.minimum(sample.values, data.ceiling) - np.minimum(level, data.ceiling)
    totals, misses = sample.weights.sum(axis=0), np.zeros(24)
    shared = (sample.weights * errors).sum(axis=0) / np.maximum(totals, 1e-12)
    for hour in range(24):
        days = shared[(data.hours == hour) & (totals > 0)]
        if len(days) >= _LEAST_DAYS:
            low, high = np.quantile(days, [0.25, 0.75])
            misses[hour] = max(low, -high)
    worst = np.argsort(-misses)[:_MOST_SHARP]
    data = data._replace(sharp_hours=tuple(worst[misses[worst] > _LEAST_SHARP_EFFECT * unit].tolist()))
    return (fit_regression(data, unit, own_slope) if data.sharp_hours else fit), data


def with_noise(fit: KpiRegression, data: RegressionData, unit: float = 1) -> KpiRegression:
    """The fit with the spread of its errors at the predicted drivers, and with each hour's mean error."""
    n_cells, n_snapshots = data.values.shape
    hours, log_load = data.hours[None], data.predicted.log_load
    sample = slice(None, None, -(-n_cells // _POOLED_CELLS))

    def errors(cells: slice) -> tuple[Floats, Floats]:
        """What a value at the ceiling hides is left out, and its like below the level too."""
        level, values = fit.of(cells).level(data.predicted.of(cells), hours), data.values[cells]
        is_clear = level < data.ceiling - 0.1 * unit
        return np.minimum(values, data.ceiling) - level, data.weights[cells] * is_clear

    error, weights = errors(sample)
    sizes, known = np.log(np.abs(error) + _LEAST_SPREAD * unit), np.sqrt(weights)
    loads = log_load[sample].clip(-3, 0)
    loads = loads - cell_means(loads, known)
    slope = np.clip((known * loads * sizes).sum() / ((known * loads**2).sum() + 3), -1, 0.5)
    fit = fit._replace(spread_slope=float(slope))

    def of_block(cells: slice) -> tuple[Floats, Floats, Floats]:
        (error, weights), levels = errors(cells), fit.levels[cells].copy()
        if levels.shape[1] > 1:
            noise = cell_means(error**2, weights) + 1e-12
            in_hour, limit = np.eye(24, dtype=np.float32)[data.hours], 2.5 * np.sqrt(noise)
            counts = weights @ in_hour + noise / (_HOUR_SD * unit) ** 2
            levels[:, :24] += (weights * error.clip(-limit, limit)) @ in_hour / counts
        # The mean absolute error is steadier than the variance under heavy tails.
        sizes = 1.25 * np.abs(error) * np.exp(-fit.spread_slope * log_load[cells].clip(-3, 0))
        return levels, cell_means(sizes, weights), weights.sum(axis=1, keepdims=True)

    found = map_threads(of_block, cell_blocks(n_cells, n_snapshots))
    levels, spread, counts = map(np.concatenate, zip(*found, strict=True))
    spread = np.maximum(spread, _LEAST_SPREAD * unit)
    spread = _shrunk(spread, counts, _typical(spread, counts, float(fit.spread[0, 0])))
    return fit._replace(levels=levels, spread=spread.astype(np.float32))


def _fit_cells(
    data: RegressionData, population: _Population, unit: float, network_sd: Floats | None = None
) -> tuple[Floats, _Population]:
    """(n, P) coefficients, by iteratively reweighted least squares under Student-t noise.

    With `network_sd`, the population is a first guess, and is learnt from these cells.
    """
    instruments = _design(data.predicted, data)
    regressors = _design(data.observed, data) if data.observed else instruments
    guess, given = population, data.weights
    values, weights = np.minimum(data.values, data.ceiling), np.ascontiguousarray(given, np.float32)
    is_full, counts = data.values >= data.ceiling, given.sum(axis=1, keepdims=True)
    variance = np.full((len(values), 1), population.variance)
    for _ in range(_PASSES):
        information = _weighted_products(instruments, regressors, weights)
        score = (instruments @ (weights * values).astype(np.float32)[:, :, None]).astype(float)
        if data.observed:
            gram = _weighted_products(instruments, instruments, weights) + 1e-4 * np.eye(len(guess.sd))
            projection = np.linalg.solve(gram, information).mT
            information, score = projection @ information, projection @ score
        information, score = information / variance[:, :, None], score / variance[:, :, None]
        if network_sd is not None:
            population = _learnt(information, score, guess, network_sd, counts / variance, unit)
        coefficients = _solve(information, score, population)
        level = (coefficients[:, None].astype(np.float32) @ regressors)[:, 0]
        squares = np.where(is_full, variance.astype(np.float32), (values - level) ** 2)
        trust = (_TAIL_DEGREES + 1) / (_TAIL_DEGREES + squares / variance.astype(np.float32))
        variance = cell_means(squares * trust, given) + (_LEAST_SPREAD * unit) ** 2
        if network_sd is not None:
            population = population._replace(variance=_typical(variance, counts, guess.variance))
        variance = _shrunk(variance, counts, population.variance)
        weights = np.ascontiguousarray(given * trust, np.float32)
        # Tobit regression: a value at the ceiling is replaced by its mean above it.
        spread = np.broadcast_to(np.sqrt(variance), level.shape)[is_full]
        gap = (data.ceiling - level[is_full]) / spread
        values[is_full] = level[is_full] + spread * np.exp(-(gap**2) / 2 - log_ndtr(-gap)) / np.sqrt(
            2 * np.pi
        )
    return coefficients, population


@kernel
def _weighted_products(left: Floats, right: Floats, weights: Floats) -> Floats:
    """(n, P, P) from (n, P, T) terms. Four sums at a time share what is read from memory."""
    n_cells, n_terms, n_snapshots = left.shape
    assert n_terms % 4 == 0
    products, weighted = np.empty((n_cells, n_terms, n_terms)), np.empty(n_snapshots, np.float32)
    for cell in range(n_cells):
        for row in range(n_terms):
            for time in range(n_snapshots):
                weighted[time] = weights[cell, time] * left[cell, row, time]
            for column in range(0, n_terms, 4):
                terms = right[cell, column : column + 4]
                first = second = third = fourth = np.float32(0)
                for time in range(n_snapshots):
                    first += weighted[time] * terms[0, time]
                    second += weighted[time] * terms[1, time]
                    third += weighted[time] * terms[2, time]
                    fourth += weighted[time] * terms[3, time]
                for offset, summed in enumerate((first, second, third, fourth)):
                    products[cell, row, column + offset] = summed
    return products


def _learnt(
    information: Floats, score: Floats, guess: _Population, network_sd: Floats, precision: Floats, unit: float
) -> _Population:
    """The population's mean, with the waves of the day if they explain enough, and else without."""

    def fitted(scale: Floats) -> tuple[_Population, Floats]:
        cell_precision = np.diag((guess.sd * scale) ** -2.0)
        shares = cell_precision @ np.linalg.inv(information + cell_precision)
        pooled = (
            (shares @ information).sum(axis=0, keepdims=True),
            (shares @ score).sum(axis=0, keepdims=True),
        )
        mean = _solve(*pooled, guess._replace(sd=network_sd * scale))[0]
        population = _Population(mean, guess.sd * scale, guess.variance)
        found = _solve(information, score, population)[:, :, None]
        return population, (found.mT @ (2 * score - information @ found))[:, 0]

    is_wave = np.isin(np.arange(len(network_sd)), range(_FIRST_WAVE, _FIRST_SHARP))
    (with_hours, more), (without, less) = fitted(np.ones(len(is_wave))), fitted(np.where(is_wave, 1e-4, 1))
    known = precision > 0
    explained = np.mean((more - less)[known] / precision[known]) if known.any() else 0
    return with_hours if explained > (_LEAST_HOUR_EFFECT * unit) ** 2 else without


def _solve(information: Floats, score: Floats, population: _Population) -> Floats:
    """(n, P) posterior means. A slope that would be negative is held at zero, and the rest fitted again."""
    precision = population.sd**-2.0
    information, score = information + np.diag(precision), score + (precision * population.mean)[:, None]
    found = np.linalg.solve(information, score)[:, :, 0]
    for _ in range(2):
        cells, terms = np.nonzero(found[:, _NEVER_NEGATIVE] < -1e-6)
        terms, again = np.array(_NEVER_NEGATIVE)[terms], np.unique(cells)
        information[cells, terms, terms] *= 1e9
        found[again] = np.linalg.solve(information[again], score[again])[:, :, 0]
    found[:, _NEVER_NEGATIVE] = found[:, _NEVER_NEGATIVE].clip(0)
    return found


def _design(drivers: Drivers, data: RegressionData) -> Floats:
    """(n, P, T) the terms."""
    terms = [1, *drivers.terms(data.noise_as_use), *_hour_terms(data.hours, data.sharp_hours)]
    design = np.empty((len(drivers.log_load), len(terms), len(data.hours)), np.float32)
    for number, term in enumerate(terms):
        design[:, number] = term
    return design


def _hour_terms(hours: Ints, sharp_hours: tuple[int, ...]) -> Floats:
    """(6 or 10, T) cosines and sines of the hour, and indicators of any sharp ones. Zeros where it is -1."""
    phases = np.arange(len(_HARMONICS)) % 2 * np.pi / 2
    waves = np.cos(2 * np.pi / 24 * np.outer(_HARMONICS, hours) - phases[:, None]) * (hours >= 0)
    # `_weighted_products` takes the terms in fours.
    padding = np.zeros((-len(sharp_hours) % 4, len(hours)))
    return np.vstack([waves, np.equal.outer(sharp_hours, hours), padding])


def _typical(values: Floats, counts: Floats, default: float) -> float:
    return float(np.median(values[counts > 1])) if np.any(counts > 1) else default


def _shrunk(values: Floats, counts: Floats, typical: float) -> Floats:
    """Positive values that rest on `counts` snapshots, drawn toward a typical one on the log scale."""
    return np.asarray(typical * (values / typical) ** (counts / (counts + _PRIOR_SNAPSHOTS)))
