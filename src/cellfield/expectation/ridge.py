"""A weighted ridge regression for each cell, toward what all cells have in common (empirical Bayes).

Regressors are (P, T, n or 1), values and weights (T, n), and coefficients (1 + folds, P, n). Each snapshot is
in a fold, numbered from 1. Row 0 of the coefficients is fitted to all snapshots, and row f without fold f.
"""

from typing import NamedTuple

import numpy as np

from cellfield.core.arrays import Floats, Ints
from cellfield.core.compiling import kernel
from cellfield.core.simd import WIDTH, convert, load, store, where
from cellfield.model.sampling.lanes import in_whole_vectors

N_FOLDS = 4
_FEWEST_TO_POOL = 6
_RUN = 24  # snapshots that are summed in single precision, in cache


class Prior(NamedTuple):
    """Independent normal priors on P coefficients."""

    mean: Floats
    sd: Floats

    def pooled(self, coefficients: Floats) -> "Prior":
        """The cells' centre, and their spread less what the jackknife over folds puts down to noise.

        The first coefficient is each cell's own level, and is not pooled.
        """
        if coefficients.shape[2] < _FEWEST_TO_POOL:
            return self
        centre = np.median(coefficients[0], axis=1)
        variance = (np.quantile(np.abs(coefficients[0] - centre[:, None]), 0.8, axis=1) / 1.28) ** 2
        noise = np.median((N_FOLDS - 1) * coefficients[1:].var(axis=0), axis=1)
        sd = np.sqrt(np.maximum(variance - noise, variance / 5)).clip(self.sd / 100, self.sd)
        return Prior(centre, np.append(self.sd[0], sd[1:]))


def fit_ridge(regressors: Floats, values: Floats, weights: Floats, folds: Ints, prior: Prior) -> Floats:
    """Values with a weight of zero are ignored, and may be NaN."""
    terms = regressors if regressors.shape[2] == 1 else in_whole_vectors(regressors)
    sums = _normal_equations(terms, in_whole_vectors(values), in_whole_vectors(weights), folds)
    precision = 1 / prior.sd.astype(float) ** 2
    return np.ascontiguousarray(_solve(sums, precision, precision * prior.mean)[..., : values.shape[1]])


@kernel
def combine(regressors: Floats, coefficients: Floats, folds: Ints) -> Floats:
    """(T, n) fitted values, each snapshot's from the row of coefficients that `folds` names."""
    fitted = np.zeros((len(folds), coefficients.shape[2]), np.float32)
    for row, fold in enumerate(folds):
        for term in range(len(regressors)):
            total, regressor, coefficient = fitted[row], regressors[term, row], coefficients[fold, term]
            shared = regressor[0]
            for cell in range(len(total)):
                total[cell] += (shared if len(regressor) == 1 else regressor[cell]) * coefficient[cell]
    return fitted


@kernel
def _normal_equations(regressors: Floats, values: Floats, weights: Floats, folds: Ints) -> Floats:
    """(1 + folds, P, P + 1, n) each fold's upper triangle of X'WX, beside X'Wy."""
    (n_rows, n_cells), n_terms, row = values.shape, len(regressors), 0
    sums = np.zeros((1 + N_FOLDS, n_terms, n_terms + 1, n_cells))
    columns, weighted = np.empty((n_terms + 2, _RUN, WIDTH), np.float32), np.empty((_RUN, WIDTH), np.float32)
    while row < n_rows:
        fold, length = folds[row], 1
        while row + length < n_rows and folds[row + length] == fold and length < _RUN:
            length += 1
        for cell in range(0, n_cells, WIDTH):
            for at in range(length):
                weight = load(weights, (row + at, cell))
                for term in range(n_terms):
                    if regressors.shape[2] == 1:
                        store(columns, (term, at, 0), regressors[term, row + at, 0])
                    else:
                        store(columns, (term, at, 0), load(regressors, (term, row + at, cell)))
                store(columns, (n_terms, at, 0), where(weight > 0, load(values, (row + at, cell)), 0))
                store(columns, (n_terms + 1, at, 0), weight)
            for first in range(n_terms):
                for at in range(length):
                    store(
                        weighted, (at, 0), load(columns, (n_terms + 1, at, 0)) * load(columns, (first, at, 0))
                    )
                for second in range(first, n_terms + 1):
                    summed, place = convert(0, np.float32), (fold, first, second, cell)
                    for at in range(length):
                        summed += load(weighted, (at, 0)) * load(columns, (second, at, 0))
                    store(sums, place, load(sums, place) + convert(summed, np.float64))
        row += length
    return sums


@kernel
def _solve(sums: Floats, precision: Floats, pull: Floats) -> Floats:
    """(1 + folds, P, n) from all folds, and then from all but each one, with the prior's terms added.

    This is Gaussian elimination on the upper triangles, for many cells at once, which LAPACK cannot do.
    """
    n_fits, n_terms, _, n_cells = sums.shape
    solution, own = np.empty((n_fits, n_terms, n_cells), np.float32), np.empty((n_terms, n_terms + 1, WIDTH))
    for cell in range(0, n_cells, WIDTH):
        for fit in range(n_fits):
            for row in range(n_terms):
                for column in range(row, n_terms + 1):
                    prior = pull[row] if column == n_terms else precision[row] * (column == row)
                    summed = convert(prior, np.float64)
                    for fold in range(1, n_fits):
                        if fold != fit:
                            summed += load(sums, (fold, row, column, cell))
                    store(own, (row, column, 0), summed)
            for pivot in range(n_terms):
                diagonal = load(own, (pivot, pivot, 0))
                inverse = convert(1, np.float64) / where(diagonal > 1e-12, diagonal, 1e-12)
                store(own, (pivot, pivot, 0), inverse)
                for row in range(pivot + 1, n_terms):
                    factor = load(own, (pivot, row, 0)) * inverse
                    for column in range(row, n_terms + 1):
                        place = row, column, 0
                        store(own, place, load(own, place) - factor * load(own, (pivot, column, 0)))
            for row in range(n_terms - 1, -1, -1):
                rest = load(own, (row, n_terms, 0))
                for column in range(row + 1, n_terms):
                    rest -= load(own, (row, column, 0)) * load(own, (column, n_terms, 0))
                store(own, (row, n_terms, 0), rest := rest * load(own, (row, row, 0)))
                store(solution, (fit, row, cell), convert(rest, np.float32))
    return solution
