"""Predictive checks of a fit on held-out time: its log-loss, and the coverage of its simulated band."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cellfield.core.arrays import Floats, Ints
from cellfield.core.seeds import generator
from cellfield.estimation.cross_validation import COMPARISON_TOLERANCE, CrossFit, pseudo_refit
from cellfield.estimation.design import Design
from cellfield.estimation.history import Block
from cellfield.estimation.long_run_variance import cosine_components
from cellfield.estimation.pseudo.newton import solve
from cellfield.estimation.pseudo.stochastic_em import gibbs_redrawer
from cellfield.estimation.terms import COUPLING_TERMS, Term
from cellfield.model.sampling.gibbs import Couplings

# The second lowest and second highest of 39 draws enclose a fortieth one 90% of the time.
_DRAWS, NOMINAL_COVERAGE = 39, 0.9
_POOR_COVERAGE = 0.8
_MAX_SIMULATED_STATES = 12_000_000
_MIN_SIMULATED_SNAPSHOTS = 12
_QUICK_SWEEPS = 24


@dataclass(frozen=True)
class FitCheck:
    """How well the model predicts snapshots that it was not fitted on.

    Attributes:
        log_loss: nats per cell-snapshot, predicting each state from its load and the other cells' states.
            In a large network, the three log-losses are those of a sample of its cells.
        uncoupled_log_loss: the same, for the model refitted with independent cells: no coupling, no shock.
        shock_only_log_loss: the same with the shock but no coupling, so that the other cells still reveal
            the shock; None for a model without one. The step from this to `log_loss` is coupling's own worth.
        coverage: how often the observed share of bad cells lies in the band simulated from loads alone.
        nominal_coverage: how often it should.
        fits_badly: whether the coverage is clearly too low.
        observed, expected, low, high: (T,) the share of bad cells among those scored, and the simulated mean
            and band. A long history is simulated at a sample of its snapshots, and the rest are NaN.
    """

    log_loss: float
    uncoupled_log_loss: float
    shock_only_log_loss: float | None
    coverage: float
    nominal_coverage: float
    fits_badly: bool
    observed: Floats
    expected: Floats
    low: Floats
    high: Floats


def check_fit(crossfit: CrossFit, order: Ints, seed: int) -> FitCheck:
    """The checks, with series in the user's order. `order` is the user's row for each snapshot."""
    whole, history = crossfit.whole, crossfit.whole.design.history.sample()

    def without(terms: Term) -> CrossFit:
        start = whole.as_start_for(Design(history, whole.design.terms & ~terms))
        return CrossFit(solve(start, tolerance=COMPARISON_TOLERANCE))

    def log_loss_without(terms: Term) -> float:
        return float(without(terms).losses.sum()) / history.n_scored

    if history is whole.design.history:
        for_loss = for_band = crossfit
    else:
        # The band is the whole network's. A mean over so many cells needs only the first step of a refit.
        for_loss, for_band = without(Term(0)), CrossFit(whole, partial(pseudo_refit, tolerance=np.inf))
    shares = _simulated_shares(for_band, seed)
    observed, _, low, high = shares[:, ~np.isnan(shares[1])]
    covered = ((low <= observed) & (observed <= high)).astype(float)
    coverage, error = float(covered.mean()), float(np.linalg.norm(cosine_components(covered))) / len(covered)
    return FitCheck(
        _log_loss(for_loss, seed) / history.n_scored,
        log_loss_without(COUPLING_TERMS | Term.SHOCK),
        log_loss_without(COUPLING_TERMS) if whole.has_shock else None,
        coverage,
        NOMINAL_COVERAGE,
        coverage < min(_POOR_COVERAGE, NOMINAL_COVERAGE - 2 * error),
        *shares[:, np.argsort(order)],
    )


def _log_loss(crossfit: CrossFit, seed: int) -> float:
    """The held-out loss given only what is known.

    A drawn neighbour has seen the state that it helps to predict. The harmonic mean over draws removes that.
    """
    history = crossfit.whole.design.history
    if not history.unknown_neighbour_share:
        return float(crossfit.losses.sum())
    _ = crossfit.refits
    draws, drawn = 2 + int(50 * history.unknown_neighbour_share), gibbs_redrawer(crossfit.whole)

    def of_block(block: Block) -> float:
        inverse = np.zeros((len(block.labels), block.length), dtype=np.float32)
        for draw in range(draws):
            block = replace(block, copies=drawn(block, (seed, draw, 1)))
            inverse += 1 / crossfit.chances(block)
        return float(np.log(inverse / draws).sum(dtype=float))

    return history.total(of_block)


def _simulated_shares(crossfit: CrossFit, seed: int) -> Floats:
    """(4, T) the observed share of bad cells, then the simulated mean, low end and high end."""
    history = crossfit.whole.design.history
    worst, rng = history.n_states - 1, generator(seed)
    scored, bad = history.scored_counts, history.scored_sums(lambda block: block.labels == worst)
    usable = np.flatnonzero(scored)
    shares = np.full((4, history.n_snapshots), np.nan)
    shares[0, usable] = bad[usable] / scored[usable]
    count = max(_MAX_SIMULATED_STATES // (_DRAWS * history.network.n_nodes), _MIN_SIMULATED_SNAPSHOTS)
    chosen = np.sort(rng.permutation(usable)[:count])
    for fold, refit in enumerate(crossfit.refits):
        rows = chosen[crossfit.folds[chosen] == fold]
        if not len(rows):
            continue
        loads, counted = history.snapshots(rows)
        model, loads, own_seed = refit.model(), np.repeat(loads, _DRAWS, axis=0), int(rng.integers(2**62))
        # Draws that are checked for equilibrium take several times as long, and weak coupling needs no check.
        if Couplings(model.network, model.coupling).mixes_quickly:
            states = model.run_chains(loads, sweeps=_QUICK_SWEEPS, seed=own_seed, start="good")
        else:
            states = model.sample(loads, seed=own_seed)
        counts = np.sum((states.reshape(len(rows), _DRAWS, -1) == worst) & counted[:, None], axis=2)
        draws = np.sort(counts, axis=1) / scored[rows, None]
        shares[1:, rows] = draws.mean(axis=1), draws[:, 1], draws[:, -2]
    return shares
