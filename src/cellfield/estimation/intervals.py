"""Intervals that allow for dependence between cells and between snapshots.

Each snapshot's pull on an estimate is summed over its cells, which covers any dependence between them. The
variance of the pulls' sum then comes from their slow components in time.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from cellfield.arrays import Floats
from cellfield.compute import map_threads
from cellfield.estimation.history import Block
from cellfield.estimation.pseudo import curvature_at, total_sums
from cellfield.estimation.series import slow_components
from cellfield.estimation.solution import Solution
from cellfield.estimation.terms import Term
from cellfield.estimation.unknown import redraw

_NUDGE_ERRORS = 3.0
_MIN_KNOWN_INFORMATION = 0.02


@dataclass(frozen=True)
class Uncertainty:
    """How uncertain a solution's network-wide parameters are."""

    pulls: Floats  # (shared, T) each snapshot's first-order effect on each of them
    prior_covariance: Floats  # (shared, shared) the part that comes from shrinking
    directions: Floats  # (shared, P) the inverse Hessian's rows: how all parameters follow each of them
    own_errors: Floats  # (P,) each parameter's standard error when all others are held

    def half_width(self, weights: Floats, level: float = 0.95) -> float:
        """Half the interval of a weighted sum of the network-wide parameters."""
        components = slow_components(weights @ self.pulls)
        sampled, prior = float(components @ components), float(weights @ self.prior_covariance @ weights)
        if not len(components):
            # One snapshot has no spread to measure, so the cells are taken as independent.
            sampled = float(weights @ self.directions[:, : len(weights)] @ weights)
        freedom = max(len(components), 1) * (1 + prior / max(sampled, 1e-300)) ** 2
        return float(special.stdtrit(min(freedom, 1e6), (1 + level) / 2) * np.sqrt(sampled + prior))

    def draw(self, rng: np.random.Generator) -> Floats:
        """(P,) one plausible error of the parameters."""
        shared = len(self.pulls)
        components = slow_components(self.pulls)
        covariance = components @ components.T + self.prior_covariance
        error = rng.multivariate_normal(np.zeros(shared), covariance, check_valid="ignore")
        followed = np.linalg.lstsq(self.directions[:, :shared], error)[0] @ self.directions
        followed[shared:] += (self.own_errors * rng.standard_normal(len(followed)))[shared:]
        return np.asarray(followed)


def pseudo_uncertainty(solution: Solution, seed: int) -> Uncertainty:
    design = solution.design
    curvature = curvature_at(solution, total_sums(solution))
    directions = np.stack(
        [curvature.solve(unit, 1e-6) for unit in np.eye(design.n_shared, design.n_parameters)]
    )
    prior = (directions * solution.penalties) @ directions.T
    if design.history.unknown_neighbour_share and Term.COUPLING in design.terms:
        pulls, feedback = _pulls_with_unknown(solution, directions, seed)
        pulls, prior = feedback @ pulls, feedback @ prior @ feedback.T
    else:
        pulls = _pulls(solution, directions)
    return Uncertainty(pulls, prior, directions, (curvature.information + solution.penalties) ** -0.5)


def _pulls(solution: Solution, directions: Floats) -> Floats:
    design = solution.design
    coefficients = [design.matrix @ direction for direction in directions]
    states = np.arange(design.history.n_states, dtype=np.int8)[:, None, None]

    def of_block(block: Block) -> Floats:
        residuals = ((block.labels == states) - solution.chances(block)) * block.scored
        pulls = [np.einsum("knl,knl->l", residuals, design.logits(block, each)) for each in coefficients]
        return np.array(pulls, dtype=float)[:, : block.length]

    return np.concatenate(list(map_threads(of_block, design.history.blocks)), axis=1)


def _pulls_with_unknown(solution: Solution, directions: Floats, seed: int) -> tuple[Floats, Floats]:
    """The pulls averaged over draws of the unknown states, and the matrix that amplifies them.

    Drawn states echo the parameters that they were drawn with, so an error partly confirms itself. The echo
    is measured by drawing from nudged parameters, with the same random numbers on both sides.
    """
    history, shared = solution.design.history, len(directions)
    covariance = directions[:, :shared]
    variances, axes = np.linalg.eigh((covariance + covariance.T) / 2)
    nudges = _NUDGE_ERRORS * (axes / np.sqrt(np.abs(variances))).T @ directions
    nudges /= np.maximum(np.abs(nudges).max(axis=1, keepdims=True), 1)
    repeats = 1 + int(8 * history.unknown_neighbour_share)
    total, echoes = np.zeros((shared, history.n_snapshots)), np.zeros((shared, shared))
    for repeat in range(repeats):
        for index, nudge in enumerate(nudges):
            for sign in (-1, 1):
                nudged = replace(solution, parameters=solution.parameters + sign * nudge)
                with history.trial_draws():
                    redraw(nudged, (seed, repeat, index), sweeps=10)
                    pulls = _pulls(solution, directions)
                total += pulls / (2 * repeats * shared)
                echoes[index] += sign * pulls.sum(axis=1) / (2 * repeats)
    # In the nudges' own basis the echo is near symmetric, and the share of information that is known is
    # one less its eigenvalues.
    basis = nudges[:, :shared].T
    echo = np.linalg.solve(basis, echoes.T)
    rates, modes = np.linalg.eigh((echo + echo.T) / 2)
    amplified = (modes / np.clip(1 - rates, _MIN_KNOWN_INFORMATION, None)) @ modes.T
    return total, basis @ amplified @ np.linalg.inv(basis)
