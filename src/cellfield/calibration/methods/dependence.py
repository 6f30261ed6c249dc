"""Giving simulated normal scores the dependence of measured ones.

First comes the optimal transport between two Gaussians with correlations S and T, the linear map
S^-½ (S^½ T S^½)^½ S^-½. Then, as in projection pursuit, quantiles are matched along single directions
that still differ. Each such one-dimensional correction is called a bend.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from cellfield.calibration.distances import ks1d
from cellfield.calibration.methods.normal_scores import Marginal
from cellfield.calibration.methods.serialisation import Stored
from cellfield.calibration.sample_arrays import complete_rows
from cellfield.core.arrays import Bools, Floats

# A wild value must not decide a correlation.
_LARGEST_SCORE = 5.0
# A point mass above this share dilutes a column's correlations, which this many rounds make up for.
_HEAVY_MASS, _AIMING_ROUNDS = 0.1, 3
# Stretching a direction narrower than this would magnify rounding and outliers.
_LEAST_VARIANCE = 0.01
_MAX_BENT_COLUMNS, _MAX_BENDS, _DIRECTIONS = 12, 40, 48
_MIN_BENT_ROWS, _MAX_BENT_ROWS = 100, 10_000
# A bend must remove a KS distance that is beyond chance, even as the worst of all directions, and matters.
_CHANCE, _MATTERS = 1.7, 0.012
_GRID = np.linspace(-4, 4, 65)
_SHARES = ndtr(np.linspace(-2.7, 2.7, 55))
# A column gets its own distribution back if it was moved by a KS distance beyond chance that matters.
_DISTORTION_CHANCE, _DISTORTION_MATTERS = 0.8, 0.005
_MIN_RANKED_ROWS, _MAX_COMPARED_ROWS = 30, 50_000


@dataclass(frozen=True)
class Dependence:
    """A linear transport of D centred scores, followed by B bends."""

    simulated: Stored  # (D, D) the correlations that it leads from.
    measured: Stored  # (D, D) those that it leads to.
    matrix: Stored  # (D, D) the transport.
    noise: Stored  # (K, D) loadings of noise that fills the K directions in which the simulation is narrow.
    directions: Stored  # (B, D) each bend's direction.
    moves: Stored  # (B, grid) how far a bend moves a row at each point of `_GRID` along its direction.

    def __call__(self, scores: Floats, random: np.random.Generator) -> Floats:
        """(n, D) transported scores. A blank stays blank."""
        blank = np.isnan(scores)
        known = _impute_blanks(scores, blank, self.simulated, random) if blank.any() else scores
        # A wild value stays in its own column.
        clipped = np.clip(known, -2 * _LARGEST_SCORE, 2 * _LARGEST_SCORE)
        moved = clipped @ self.matrix
        if len(self.noise):
            moved += random.standard_normal((len(moved), len(self.noise))) @ self.noise
        for direction, moves in zip(self.directions, self.moves, strict=True):
            _bend(moved, direction, moves)
        return moved + (scores - clipped)


def restore_distribution(moved: Floats, original: Floats) -> None:
    """Give a column's (n,) `moved` scores the values of its `original` ones, in their new order, in place.

    A mix of normal columns is normal only if they depend on each other as Gaussians do, which counters that
    are zero together do not. Rows of a column that the transport left normal stay independent of each other.
    """
    rows = np.flatnonzero(~np.isnan(original))
    if len(rows) < _MIN_RANKED_ROWS:
        return
    compared = rows[:: 1 + len(rows) // _MAX_COMPARED_ROWS]
    limit = max(_DISTORTION_MATTERS, _DISTORTION_CHANCE / math.sqrt(len(compared)))
    if ks1d(moved[compared], original[compared]) > limit:
        moved[rows[moved[rows].argsort()]] = np.sort(original[rows])


def fit_dependence(
    simulated: Floats, measured: Floats, targets: Sequence[Marginal], random: np.random.Generator
) -> Dependence:
    """Learn from (n, D) and (m, D) scores. The measured ones come from the D `targets`."""
    (source, n_source), (wanted, n_wanted) = _correlations(simulated), _correlations(measured)
    variances = (1 - source**2) ** 2 / n_source + (1 - wanted**2) ** 2 / n_wanted
    # With few rows, a correlation matrix has directions that look far narrower than they are.
    floor = max(1e-6, min(0.3, (len(source) / len(simulated)) ** 2))
    target = source + _shrunk_change(wanted - source, variances)
    linear = _linear_transport(source, target, floor)
    has_mass = np.array([each.largest_mass > _HEAVY_MASS for each in targets])
    # Spreading a point mass dilutes its correlations. So aim higher, until the output is diluted to the same.
    for _ in range(_AIMING_ROUNDS if has_mass.any() else 0):
        got = linear(simulated, random)
        for column in np.flatnonzero(has_mass).tolist():
            got[:, column] = targets[column].scores(targets[column].values(got[:, column]), random)
        miss = (wanted - _correlations(got)[0]) * (has_mass | has_mass[:, None])
        target = np.clip(target + _shrunk_change(miss, variances), -1, 1)
        linear = _linear_transport(source, target, floor)
    moved = complete_rows(linear(simulated, random))
    directions, moves = _fit_bends(moved, complete_rows(measured), ~has_mass, random)
    return replace(linear, directions=directions, moves=moves)


def _linear_transport(source: Floats, target: Floats, floor: float) -> Dependence:
    """The optimal transport between two correlation matrices, whose eigenvalues are raised to `floor`."""
    source, target = _matrix_power(source, 1, floor), _matrix_power(target, 1, floor)
    widths, axes = np.linalg.eigh(source)
    filler = (axes * np.sqrt(np.maximum(_LEAST_VARIANCE - widths, 0))).T[widths < _LEAST_VARIANCE]
    root = _matrix_power(source, 0.5, _LEAST_VARIANCE)
    inverse_root = _matrix_power(source, -0.5, _LEAST_VARIANCE)
    matrix = inverse_root @ _matrix_power(root @ target @ root, 0.5) @ inverse_root
    matrix *= np.sqrt(np.diag(source) / np.diag(target))
    no_bends = np.empty((0, len(matrix))), np.empty((0, len(_GRID)))
    return Dependence(source, target, matrix, filler @ matrix, *no_bends)


def _correlations(scores: Floats) -> tuple[Floats, Floats]:
    """(D, D) correlations over the rows that have both values, and the numbers of those rows."""
    known = ~np.isnan(scores)
    clipped = np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)
    centred, weights = np.where(known, clipped - np.nanmean(clipped, axis=0), 0), known.astype(float)
    squares = (centred**2).T @ weights
    correlations = centred.T @ centred / np.sqrt(np.maximum(squares * squares.T, 1e-300))
    return correlations, np.maximum(weights.T @ weights, 1)


def _shrunk_change(change: Floats, variances: Floats) -> Floats:
    """A change of correlations, shrunk James-Stein fashion: as a whole or by entry, whichever keeps more."""
    pairs = ~np.eye(len(change), dtype=bool)
    squares = np.maximum(change**2, 1e-300)
    if not pairs.any():
        return np.zeros_like(change)
    overall = 1 - variances[pairs].sum() / squares[pairs].sum()
    each = 1 - 2 * math.log(pairs.sum()) * variances / squares
    return np.asarray(pairs * change * np.maximum(each, max(overall, 0)))


def _matrix_power(matrix: Floats, exponent: float, floor: float = 1e-14) -> Floats:
    values, vectors = np.linalg.eigh(matrix)
    return np.asarray((vectors * np.maximum(values, floor) ** exponent) @ vectors.T)


def _impute_blanks(scores: Floats, blank: Bools, correlations: Floats, random: np.random.Generator) -> Floats:
    """The scores with each blank drawn given the rest of its row, so that it does not distort them."""
    precision, filled = np.linalg.inv(correlations), np.where(blank, 0, scores)
    rows = np.flatnonzero(blank.any(axis=1))
    packed = np.ascontiguousarray(np.packbits(blank[rows], axis=1))
    kinds = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)[1]
    for alike in np.split(rows[np.argsort(kinds, kind="stable")], np.cumsum(np.bincount(kinds))[:-1]):
        gaps = np.flatnonzero(blank[alike[0]])
        covariance = np.linalg.inv(precision[np.ix_(gaps, gaps)])
        noise = random.standard_normal((len(alike), len(gaps))) @ _matrix_power(covariance, 0.5)
        filled[np.ix_(alike, gaps)] = noise - filled[alike] @ precision[:, gaps] @ covariance
    return filled


def _fit_bends(
    moved: Floats, measured: Floats, bendable: Bools, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Match the quantiles along the direction that differs most, for as long as one clearly differs."""
    size, n_bendable = len(bendable), int(bendable.sum())
    directions: list[Floats] = []
    moves: list[Floats] = []
    if 2 <= n_bendable <= _MAX_BENT_COLUMNS and min(len(moved), len(measured)) >= _MIN_BENT_ROWS:
        moved, measured = (random.permutation(rows)[:_MAX_BENT_ROWS] for rows in (moved, measured))
        chance = _CHANCE * math.sqrt(1 / len(moved) + 1 / len(measured))
        while len(moves) < _MAX_BENDS:
            oblique = random.normal(size=(_DIRECTIONS, size)) * bendable
            tried = np.concatenate([np.eye(size)[bendable], oblique])
            tried /= np.linalg.norm(tried, axis=1, keepdims=True)
            have, want = (np.sort(tried @ rows.T) for rows in (moved, measured))
            starts, ends = (rows[:, (_SHARES * rows.shape[1]).astype(int)] for rows in (have, want))
            reached = np.array([row.searchsorted(end) for row, end in zip(have, ends, strict=True)])
            gaps = np.abs(reached / len(moved) - _SHARES).max(axis=1)
            # Once the shapes are known to differ, smaller gaps are real too.
            if gaps.max() <= max(_MATTERS, chance / 2 if moves else chance):
                break
            worst = gaps.argmax()
            directions.append(tried[worst])
            moves.append(np.interp(_GRID, starts[worst], ends[worst] - starts[worst]))
            _bend(moved, directions[-1], moves[-1])
    return np.reshape(directions, (-1, size)), np.reshape(moves, (-1, len(_GRID)))


def _bend(scores: Floats, direction: Floats, moves: Floats) -> None:
    """Move (n, D) `scores` in place along `direction`, by `moves` interpolated on `_GRID`."""
    # The grid is even, so arithmetic finds the place several times faster than np.interp's search.
    places = np.clip((scores @ direction - _GRID[0]) / (_GRID[1] - _GRID[0]), 0, len(_GRID) - 1.000001)
    steps = places.astype(np.intp)
    lengths = moves[steps] + (places - steps) * np.diff(moves)[steps]
    for column in np.flatnonzero(direction):
        scores[:, column] += direction[column] * lengths
