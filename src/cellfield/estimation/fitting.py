"""`fit`: from a network, states and loads to a model."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from cellfield.core.arrays import Ints
from cellfield.core.errors import InputError, check_choice, warn_user
from cellfield.core.options import checks_arguments
from cellfield.core.progress import Progress, checked_progress
from cellfield.estimation.cross_validation import MIN_SNAPSHOTS
from cellfield.estimation.design import Design
from cellfield.estimation.fit_result import Fit
from cellfield.estimation.full.maximum_likelihood import full_if_worthwhile, maximise
from cellfield.estimation.history import History
from cellfield.estimation.identification import separation, too_few_events
from cellfield.estimation.inputs import checked_seed, in_time_order
from cellfield.estimation.pseudo.estimator import fit_pseudo
from cellfield.estimation.pseudo.stochastic_em import draw_initial_states
from cellfield.estimation.renumbering import Numbering
from cellfield.estimation.selection import Trial, choose_terms, possible_terms
from cellfield.estimation.solution import Solution
from cellfield.estimation.terms import STRUCTURES
from cellfield.network.graph import Network, as_network
from cellfield.parallel.slabs import Slabs
from cellfield.parallel.threads import one_blas_thread
from cellfield.tables.checks.wild_loads import drop_wild_loads

_SHOCK_KEEPS_PSEUDO = (
    "These data have a shared shock, which the full likelihood would mistake for coupling. "
    'The fit is by pseudo-likelihood. To ignore the shock, name a structure, such as structure="node".'
)


@checks_arguments
@one_blas_thread()
def fit(
    network: Network | Any,
    states: ArrayLike | Slabs,
    loads: ArrayLike | Slabs | None = None,
    *,
    times: ArrayLike | None = None,
    structure: Literal["auto", "uniform", "node", "edge"] = "auto",
    method: Literal["auto", "pseudo", "full"] = "auto",
    seed: int = 0,
    progress: Progress | None = None,
) -> Fit:
    """Fit an Ising model, or a Potts model if there are more than two states.

    Args:
        network: a `Network` of N nodes, or a NetworkX graph.
        states: (T, N) bool, 0/1 or -1/+1, where the higher is bad; or 0 (good) to q - 1. NaN is unknown.
        loads: (T, N) in any unit, NaN where unknown; or None for a model without load.
        times: (T,) anything that sorts the rows in time. Without it they are consecutive.
        structure: "auto" keeps the terms that held-out time favours. The others add none: "uniform" is one
            coupling, sensitivity and threshold, unpenalised; "node" has a threshold and a sensitivity per
            node; "edge" has a coupling per edge and a threshold per node.
        method: "pseudo" for pseudo-likelihood, "full" for likelihood, or "auto" for "full" where it helps.
        seed: for the draws of unknown states, Monte Carlo likelihood and the check of fit.
        progress: called with the share of the work that is done.
    """
    check_choice("structure", structure, "auto", *STRUCTURES)
    check_choice("method", method, "auto", "pseudo", "full")
    choices = structure, method, checked_seed(seed), checked_progress(progress)
    return fit_checked(as_network(network), states, loads, times, *choices, warn_user)


def fit_checked(
    network: Network,
    states: ArrayLike | Slabs,
    loads: ArrayLike | Slabs | None,
    times: ArrayLike | None,
    structure: str,
    method: str,
    seed: int,
    progress: Progress,
    warn: Callable[[str], None],
) -> Fit:
    """`fit`, with its choices checked. It tells `warn` its doubts, which a thread cannot filter."""
    numbering = Numbering.of(network)
    history, values, order = checked_history(numbering, states, loads, times, structure == "auto", warn)
    draw_initial_states(history, seed)

    trials: tuple[Trial, ...] = ()
    if structure == "auto":
        solution, trials = choose_terms(history, values, seed, progress)
    else:
        solution = fit_pseudo(
            Solution.initial(Design(history, STRUCTURES[structure] & possible_terms(history))), seed
        )
    full = None
    if cause := separation(solution):
        warn(cause)
    elif method != "pseudo" and (cause := too_few_events(solution)):
        if method == "full":
            warn(f"{cause} The fit is by pseudo-likelihood.")
    elif method == "auto":
        full = full_if_worthwhile(solution, seed)
    elif method == "full" and solution.has_shock:
        warn(_SHOCK_KEEPS_PSEUDO)
    elif method == "full":
        full = maximise(solution, seed)
    progress(1.0)
    return Fit(full or solution, "full" if full else "pseudo", trials, order, numbering, seed)


def checked_history(
    numbering: Numbering,
    states: ArrayLike | Slabs,
    loads: ArrayLike | Slabs | None,
    times: ArrayLike | None,
    holds_out: bool,
    warn: Callable[[str], None] = warn_user,
) -> tuple[History, Slabs | None, Ints]:
    """The history in order of time, its (T, N) loads, and the user's row for each of its snapshots.

    With `holds_out`, it must be long enough for cross-validation.
    """
    labels, values, order = in_time_order(numbering.given, states, loads, times)
    if values is not None:
        values, dropped = drop_wild_loads(values)
        if dropped:
            warn(dropped)
    history = History.build(numbering.network, labels, values, numbering.nodes)
    if not history.n_scored:
        raise InputError("No cell has both a known state and a known load in any snapshot.")
    if not history.state_counts[1:].any():
        raise InputError("No cell is ever bad, so there is nothing to fit.")
    if not history.state_counts[0]:
        raise InputError(
            "No cell is ever good, which is coded False, 0 or -1. States coded 1, 2, ... need 1 taken off."
        )
    if holds_out and (usable := np.count_nonzero(history.scored_counts)) < MIN_SNAPSHOTS:
        raise InputError(
            f"Too few data: {usable} snapshots, where choosing and checking a model takes at least "
            f"{MIN_SNAPSHOTS}. A week of hours or more is better."
        )
    return history, values, order
