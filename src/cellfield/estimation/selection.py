"""Choosing the terms by backward elimination, on the log-loss of blocked cross-validation."""

from dataclasses import dataclass

import numpy as np

from cellfield.core.progress import Progress
from cellfield.estimation.cross_validation import COMPARISON_TOLERANCE, CrossFit
from cellfield.estimation.design import Design
from cellfield.estimation.history import History
from cellfield.estimation.load_scale import log_transform
from cellfield.estimation.long_run_variance import cosine_components
from cellfield.estimation.pseudo.estimator import fit_pseudo
from cellfield.estimation.pseudo.newton import solve
from cellfield.estimation.solution import Solution
from cellfield.estimation.terms import COUPLING_TERMS, DESCRIPTIONS, LOAD_TERMS, Term
from cellfield.parallel.slabs import Slabs

# The shock goes last: it is judged against the best model that has none.
_REMOVAL_ORDER = (
    Term.SITE_COUPLING,
    Term.NODE_SENSITIVITY,
    Term.NEIGHBOUR_LOAD,
    Term.NODE_INTERCEPT,
    Term.SHOCK,
)
_MIN_GAIN_NATS = 1.0  # over all the data; less is a tie, and ties go to the smaller model
_SURE_GAIN_NATS = 10.0
_MAX_EDGE_HESSIAN_VALUES = 1e7


@dataclass(frozen=True)
class Trial:
    """One optional term's test. `gain` is the fall in held-out log-loss per observation that it brings,
    in nats, and `error` the standard error of that."""

    term: str
    description: str
    gain: float
    error: float
    kept: bool


def choose_terms(
    whole: History, loads: Slabs | None, seed: int, progress: Progress
) -> tuple[Solution, tuple[Trial, ...]]:
    """The fit with the terms that held-out time favours, and the test of each optional one.

    It starts from all that are possible, since a term left out too early would bias the tests of the
    others, as a missing shock inflates the coupling. A large network's terms are tested on its sample.
    """
    trials: list[Trial] = []
    possible, history = possible_terms(whole), whole.sample()
    history = history if possible_terms(history) == possible else whole
    is_sampled = history is not whole

    def fitted(terms: Term, on: History) -> CrossFit:
        return CrossFit(solve(best.whole.as_start_for(Design(on, terms)), tolerance=COMPARISON_TOLERANCE))

    def better(term: Term, having: CrossFit, lacking: CrossFit) -> CrossFit:
        """Record the trial of a term, and return the fit that wins it."""
        gains = lacking.losses - having.losses
        gain, error = float(gains.sum()), float(np.linalg.norm(cosine_components(gains)))
        # A shrunk term's prior is estimated on all the data, which flatters it, so it must gain more.
        needed = max(error, _MIN_GAIN_NATS) * (2 if term in having.whole.design.deviations else 1)
        # The logarithm adds no parameter, and a gain that rests on a few huge loads is a reason to take it.
        kept = gain > (min(needed, _SURE_GAIN_NATS) if term is Term.LOG_LOAD else needed)
        count = history.n_scored
        trials.append(Trial(str(term.name).lower(), DESCRIPTIONS[term], gain / count, error / count, kept))
        progress((1 + len(trials)) / (1 + len(DESCRIPTIONS)))
        return having if kept else lacking

    terms = possible & ~(Term.LOG_LOAD | Term.EDGE_COUPLING)
    best = CrossFit(fit_pseudo(Solution.initial(Design(history, terms)), seed, rough=True))
    if Term.LOG_LOAD in possible and loads is not None and (transform := log_transform(loads)):
        logarithmic = fitted(terms | Term.LOG_LOAD, history.with_loads(loads, transform))
        best = better(Term.LOG_LOAD, logarithmic, best)
        history = best.whole.design.history
    for term in _REMOVAL_ORDER:
        if term in terms:
            best = better(term, best, fitted(best.whole.design.terms & ~term, history))
    hessian_values = np.square(whole.network.degrees + best.whole.design.n_shared, dtype=float).sum()
    if Term.EDGE_COUPLING in possible and hessian_values <= _MAX_EDGE_HESSIAN_VALUES:
        terms = best.whole.design.terms | Term.EDGE_COUPLING | Term.NODE_INTERCEPT
        best = better(Term.EDGE_COUPLING, fitted(terms, history), best)
    start = best.whole
    if is_sampled:
        if Term.LOG_LOAD in start.design.terms:
            whole = whole.with_loads(loads, history.scale.transform)
        start = start.as_start_for(Design(whole, start.design.terms))
    return fit_pseudo(start, seed), tuple(trials)


def possible_terms(history: History) -> Term:
    """The terms that these loads and this network can inform."""
    network, possible = history.network, ~Term(0)
    if not history.scale.varies:
        possible &= ~LOAD_TERMS
    if not network.n_edges:
        possible &= ~(COUPLING_TERMS | Term.NEIGHBOUR_LOAD)
    if network.within_site.all() or not network.within_site.any():
        possible &= ~Term.SITE_COUPLING
    return possible
