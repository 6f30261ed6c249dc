"""Blocked cross-validation: a fit's log-loss on stretches of time that it did not see."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.estimation.history import Block
from cellfield.estimation.pseudo.newton import solve
from cellfield.estimation.solution import Solution, shocked_chances
from cellfield.estimation.terms import Term

N_FOLDS = 4
COMPARISON_TOLERANCE = 0.2  # of fits that are only compared, in squared standard errors
MIN_SNAPSHOTS = 12  # also the number of stretches that time is cut into
# In a large network, leaving one neighbourhood out barely moves the shock, and fewer points follow it.
_LARGE_NETWORK, _SHOCK_POINTS_LARGE, _SHOCK_POINTS_SMALL = 150, 3, 9


def pseudo_refit(whole: Solution, rows: Bools, tolerance: float = 1.0) -> Solution:
    """The pseudo-likelihood fit to the snapshots that `rows` (T,) marks, started from the fit to all."""
    start = replace(whole, constraint_force=whole.constraint_force * rows.mean())
    return solve(start, rows=rows, tolerance=tolerance)


@dataclass(frozen=True)
class CrossFit:
    """A fit to all snapshots, and its refits that each leave one fold out."""

    whole: Solution
    refit: Callable[[Solution, Bools], Solution] = pseudo_refit

    @cached_property
    def folds(self) -> Ints:
        """(T,) each snapshot's fold. A fold is a few long stretches, so little leaks across their ends."""
        n_snapshots = self.whole.design.history.n_snapshots
        return np.arange(n_snapshots) * MIN_SNAPSHOTS // n_snapshots % N_FOLDS

    @cached_property
    def refits(self) -> list[Solution]:
        return [self.refit(self.whole, self.folds != fold) for fold in range(N_FOLDS)]

    @cached_property
    def losses(self) -> Floats:
        """(T,) held-out log-loss of each snapshot's scored cells, given the others' states as now drawn."""
        _ = self.refits  # computed here once, and not by each worker
        history = self.whole.design.history
        return history.per_snapshot(lambda block: -np.log(self.chances(block)).sum(axis=0))

    def chances(self, block: Block) -> Floats:
        """(N, length) the held-out probability of each scored state given all other cells; 1 if unscored."""
        folds, design = np.resize(self.folds[block.rows], block.width), self.whole.design
        logits = design.logits(block, block.labels, self.refits[folds[0]].coefficients)
        for fold in set(folds.tolist()) - {folds[0]}:
            own = design.logits(block, block.labels, self.refits[fold].coefficients)
            np.copyto(logits[1:], own[1:], where=folds == fold)
        return self._observed_chances(logits, block)[:, : block.length]

    def _observed_chances(self, logits: Floats, block: Block) -> Floats:
        """(N, width) the probability of each observed state, by Gauss-Hermite quadrature over the shock.

        Each cell's posterior for the shock leaves out the terms that hold its own state, or that would leak
        into its prediction. Those are its own term and its neighbours'.
        """
        whole, history = self.whole, self.whole.design.history
        hits = block.one_hot(block.labels, len(logits))

        def given_shock(shock: Floats) -> Floats:
            chances = shocked_chances(logits, shock[None])
            return np.asarray(np.einsum("knl,knl->nl", chances, hits) + ~block.scored)

        if not whole.has_shock:
            return given_shock(np.zeros(block.width))
        large = history.network.n_nodes >= _LARGE_NETWORK
        points, weights = special.roots_hermitenorm(_SHOCK_POINTS_LARGE if large else _SHOCK_POINTS_SMALL)
        mean, variance = block.padded(whole.shocks.mean), block.padded(whole.shocks.variance)
        shocks = mean + points[:, None] * np.sqrt(variance)
        chances = np.stack([given_shock(shock) for shock in shocks])
        logs = np.log(chances)
        power = block.padded(whole.shocks.power)
        posterior = power * logs.sum(axis=1, dtype=float) - (shocks / whole.prior_sds[Term.SHOCK]) ** 2 / 2
        posterior += (np.log(weights) + points**2 / 2)[:, None]
        # In place, `logs` becomes each cell's weights for the points.
        if Term.COUPLING in whole.design.terms:
            for log in logs:
                log += history.network.matrix @ log
        logs *= -power.astype(np.float32)
        logs += (posterior - posterior.max(axis=0)).astype(np.float32)[:, None]
        logs -= logs.max(axis=0)
        np.exp(logs, out=logs)
        return np.asarray(np.einsum("pnl,pnl->nl", logs, chances) / logs.sum(axis=0))
