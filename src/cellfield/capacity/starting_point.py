"""From a fit and its history to a predictor and a base case, or to the reason why there is no headroom."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cellfield.capacity.back_test import UNTESTED_GROWTH_ERROR, BackTest, Method, run_back_test
from cellfield.capacity.base_case import BaseCase
from cellfield.capacity.busy_hour import busy_hour, hourly_means, outdated_cells
from cellfield.capacity.cell_busy_hours import find_cell_busy_hours
from cellfield.capacity.kpi_fitting import fit_kpi_model, likely_shapes
from cellfield.capacity.kpi_model import PRB, Shape, averaging_matrix
from cellfield.capacity.load_dependence import worsens_with_load
from cellfield.capacity.load_history import LoadHistory, WholeHistory
from cellfield.capacity.observed_shares import shift_to_observed, steepened
from cellfield.capacity.predictor import Predictor
from cellfield.capacity.refusal import Refusal
from cellfield.capacity.rule_terms import rule_terms
from cellfield.capacity.tightest_hour import at_tightest_hour
from cellfield.core.arrays import Floats
from cellfield.core.errors import InputError
from cellfield.core.limits import LimitRule
from cellfield.core.wording import percent
from cellfield.estimation.fit_result import Fit
from cellfield.model.model import Model
from cellfield.parallel.threads import one_blas_thread

# Large networks get fewer plausible models: their parameters are better known, and their draws cost more.
_MOST_MODELS, _FEWEST_MODELS, _NODES_TIMES_MODELS = 16, 4, 40_000
_DOUBTS = {"too_few_data": "too few data", "bad_fit": "the model fits badly"}
# The KPIs of fewer snapshots than this show too little of how days differ.
_FEW_SNAPSHOTS = 72

NO_LOAD = Refusal("There is no load. Name a measure of demand, such as connected users, with --load.")
_NEGATIVE_LOAD = Refusal("Some loads are negative, as in dBm, so growth has no meaning. Use a linear unit.")
_FALLING = Refusal(
    "Cells are bad less often as load rises, so here bad does not mean congested. Likely the rule "
    "catches idle cells, or the load counts served traffic, which falls in a jam.",
    rule_may_help=True,
)
_FLAT = Refusal(
    "Bad states do not clearly rise with load. Likely the rule measures something other than "
    "congestion, the load is not a measure of demand, or the data are too few.",
    rule_may_help=True,
)


class StartingPoint(NamedTuple):
    """The predictor answers even where there is no base case. It is None only if no load is known."""

    basis: BaseCase | Refusal
    predictor: Predictor | None


@one_blas_thread()
def find_starting_point(
    source: Fit | Model,
    history: WholeHistory,
    rule: LimitRule | None = None,
    full_prb: float = 1,
    seed: int = 0,
) -> StartingPoint:
    """Back-test the methods that these data allow, and start from the best.

    Args:
        source: of two states. A given model is taken as true, unless the KPIs of a `rule` can replace it.
        full_prb: as in `Predictor`.
    """
    model, loads = source.model if isinstance(source, Fit) else source, history.loads
    seen, worst = (
        loads.extremes().astype(np.float32),
        history.bad.extremes()[1] if history.bad else np.zeros(1),
    )
    if model.n_states > 2 or worst.max() > 1:
        raise InputError("Stress needs a model of two states. Fit the worst state against all the others.")
    if np.isnan(seen).all():
        return StartingPoint(NO_LOAD, None)
    refusal, recent = _find_refusal(source, seen), history.thinned()
    predictor = Predictor(
        model.network, find_cell_busy_hours(loads, history.times), None, model, None, full_prb
    )
    if np.nanmin(seen) < 0:
        return StartingPoint(refusal or _NEGATIVE_LOAD, predictor)
    terms = rule_terms(recent, rule)
    rule, recent = terms.rule, terms.applied(recent)
    predictor = replace(predictor, has_prb=PRB in history.kpis)
    by_kpis = rule is not None and worsens_with_load(recent, rule)
    if rule and not by_kpis and isinstance(source, Fit) and not refusal:
        # The KPIs show no rise, so the states must show one of over three standard errors.
        refusal = _FLAT if source.sensitivity.low < 0.4 * source.sensitivity.estimate else None
    by_states = isinstance(source, Fit) and history.bad is not None and not refusal
    if by_kpis or by_states or PRB in history.kpis:
        sample = terms.applied(history.sample(seed))
        predictor = _fitted(predictor, recent, sample, rule, by_kpis, by_states, seed)
    if refusal and not predictor.uses_kpis:
        return StartingPoint(refusal, predictor)
    if (test := predictor.back_test) and test.is_useless:
        return StartingPoint(_failed(test), predictor)

    reference, rows = busy_hour(loads, history.times)
    counted = np.asarray(~np.isnan(reference.loads).all(axis=0)) & (worst >= 0)
    counted &= ~outdated_cells(loads, history.bad, history.times)
    if not counted.any():
        return StartingPoint(
            Refusal("No cell has both a known state and a load in the busy hour."), predictor
        )
    basis = BaseCase(model, (), False, reference, counted, seen, hourly_means(loads, history.times))
    if not refusal:
        basis = _with_states(basis, source, not predictor.uses_kpis, seed)
    if by_states and not predictor.uses_kpis:
        basis = _moved_like(basis, steepened(model, recent))
        basis = replace(basis, far_slope=basis.model.neighbour_sensitivity - model.neighbour_sensitivity)
    if history.bad and (basis.spreads or not predictor.uses_kpis):
        states = history.bad.take(rows)
        bad = np.where(np.isnan(loads.take(rows)) | (states < 0), np.nan, states)
        shift = shift_to_observed(basis.simulated_hours(seed), bad)
        basis = _moved_like(basis, basis.model.replace(intercept=basis.model.intercept + shift))
    if predictor.uses_kpis:
        doubt = _DOUBTS["too_few_data"] * (len(recent.hours) < _FEW_SNAPSHOTS)
        basis = replace(basis, doubt=doubt, states_doubt=basis.doubt)
    else:
        predictor = replace(predictor, states=basis.model)
    error = test.growth_error if test else UNTESTED_GROWTH_ERROR * (by_kpis or by_states)
    basis = replace(
        basis, predictor=predictor, around_seen=_around_seen(predictor, recent), growth_error=error
    )
    return StartingPoint(at_tightest_hour(basis, None, seed), predictor)


def _fitted(
    predictor: Predictor,
    recent: LoadHistory,
    sample: LoadHistory,
    rule: LimitRule | None,
    by_kpis: bool,
    by_states: bool,
    seed: int,
) -> Predictor:
    """The predictor, with PRB use and the back-test of the methods that are allowed. The best predicts."""
    shapes = likely_shapes(sample)
    methods: list[Method] = [*shapes] if by_kpis else []
    methods += ["states"] if by_states else []
    method, test = run_back_test(sample, rule, methods, seed) if methods else ("states", None)
    if isinstance(method, Shape):
        return replace(predictor, kpis=fit_kpi_model(recent, rule, method), states=None, back_test=test)
    kpis = fit_kpi_model(recent, None, shapes[0]) if PRB in recent.kpis else None
    return replace(predictor, kpis=kpis, back_test=test)


def _failed(test: BackTest) -> Refusal:
    return Refusal(
        f"No model passed the back-test. Fitted to the quieter {test.quiet_share:.0%} of the history, the "
        f"best predicted {percent(test.predicted)} of cells bad at the busiest times, and "
        f"{percent(test.observed)} were. It missed a cell's share of bad time by {100 * test.error:.0f} "
        f"points on average, where assuming no change misses by {100 * test.unchanged_error:.0f}. So the "
        "history does not show what more load would do."
    )


def _with_states(basis: BaseCase, source: Fit | Model, predicts: bool, seed: int) -> BaseCase:
    """With what the model of the states says of knock-on and, if it `predicts`, of its own uncertainty."""
    if isinstance(source, Model):
        across = np.broadcast_to(source.coupling, source.network.n_edges)[~source.network.within_site]
        return replace(basis, spreads=bool(across.sum() > 0))
    count = int(np.clip(_NODES_TIMES_MODELS // len(basis.counted), _FEWEST_MODELS, _MOST_MODELS))
    plausible = tuple(source.plausible_models(count, seed)) if predicts else ()
    doubt = next((_DOUBTS[note.code] for note in source.notes if note.code in _DOUBTS), "")
    return replace(basis, plausible=plausible, spreads=source.spreads, doubt=doubt)


def _moved_like(basis: BaseCase, model: Model) -> BaseCase:
    """With a model of other intercepts and another neighbours' slope. The plausible ones move as far."""
    moves = {
        name: getattr(model, name) - getattr(basis.model, name)
        for name in ("intercept", "neighbour_sensitivity")
    }
    plausible = (
        each.replace(**{name: getattr(each, name) + move for name, move in moves.items()})
        for each in basis.plausible
    )
    return replace(basis, model=model, plausible=tuple(plausible))


def _around_seen(predictor: Predictor, recent: LoadHistory) -> Floats:
    """As in `BaseCase`."""
    around = averaging_matrix(recent.network) @ recent.filled_loads
    if predictor.states:
        is_driven = np.array(np.any(predictor.states.coupling) or predictor.states.neighbour_sensitivity > 0)
    else:
        assert predictor.kpis is not None
        is_driven = predictor.kpis.follows_neighbours
    return np.where(is_driven, np.stack([around.min(axis=1), around.max(axis=1)]), np.float32(np.nan))


def _find_refusal(source: Fit | Model, loads_seen: Floats) -> Refusal | None:
    """Why growth of these loads says nothing about congestion in this model; None if it does."""
    if isinstance(source, Fit):
        sensitivity = source.sensitivity
        if any(note.code == "separated" for note in source.notes) or np.isnan(sensitivity.estimate):
            return Refusal(sensitivity.reason)
        low, high = (sensitivity.low, sensitivity.high) if sensitivity.identified else (0, 0)
    else:
        low = high = float(np.mean(source.sensitivity)) + source.neighbour_sensitivity
    if low <= 0:
        return _FALLING if high < 0 else _FLAT
    return _NEGATIVE_LOAD if np.nanmin(loads_seen) < 0 else None
