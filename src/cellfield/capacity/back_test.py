"""The back-test of a headroom: fit to the quieter snapshots, and predict the busiest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy.special import expit, logit, logsumexp

from cellfield.capacity.cell_lines import line_chances
from cellfield.capacity.cell_statistics import (
    cell_means,
)
from cellfield.capacity.kpi_fitting import fit_kpi_model
from cellfield.capacity.kpi_model import Shape
from cellfield.capacity.load_history import LoadHistory
from cellfield.capacity.simulated_hours import state_chances
from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.errors import InputError
from cellfield.core.limits import Limit, LimitRule, limits_in
from cellfield.estimation.cross_validation import MIN_SNAPSHOTS
from cellfield.estimation.fitting import fit_checked
from cellfield.expectation.scales import LOAD

# The KPIs, with PRB use of some shape; or the Ising model of the states.
Method: TypeAlias = Shape | Literal["states"]
_Chances: TypeAlias = Callable[[Floats], Floats]

# What is assumed without a back-test: `BackTest.load_error` and `growth_error`.
UNTESTED_LOAD_ERROR, UNTESTED_GROWTH_ERROR = 0.2, 0.5
# States are fitted to more of the snapshots if the quieter ones hold too few bad cells. So are KPIs that
# stay at zero until a cell is in trouble.
_QUIET_SHARES, _FEWEST_BAD = (0.7, 0.8, 0.9), 30
_BUSY_SHARE, _FEWEST_BUSY = 0.1, 4
# Another shape replaces the preferred one if its Brier score is lower by this share, and standard errors.
_CLEAR_GAIN, _CLEAR_ERRORS = 0.05, 2
# States must lower the cells' error by more, since they err ever more beyond the loads that a test reaches.
_CLEAR_GAIN_OF_STATES = 0.3
# A model is of no use if its error exceeds chance by the first, and is over this share of assuming no change.
_LARGE_ERROR, _NO_GAIN = 0.1, 0.9
# An error is sought as the shift of all log loads that would mend it, among these.
_SHIFTS, _FINE_SHIFTS = np.array([-0.5, -0.2, -0.07, 0, 0.07, 0.2, 0.5]), np.linspace(-0.5, 0.5, 101)
_USUAL_SHIFT, _LEAST_REACH, _GROWTH_ERRORS = 0.08, 0.3, (0.05, 0.6)
# A stress test on states starts from the observed share of bad cells, which leaves about this of their error.
_LEFT_BY_STATES = 0.7
# The loads seen say little of how a use saturates above them, so its growth error is at least this.
_SATURATING_ERROR = 0.14


@dataclass(frozen=True)
class BackTest:
    """How a method did in the busiest snapshots, when fitted to the `quiet_share` with the least load.

    The errors are means over cells, of the absolute error in a cell's share of bad snapshots.

    Attributes:
        cells, snapshots: how many were predicted. A large network is sampled.
        predicted, observed: the share of bad cells in them.
        share_noise: the standard error of the difference of those two.
        error: the method's.
        line_error: that of a line through each cell's own history.
        unchanged_error: that of assuming that cells are as often bad as in the quieter snapshots.
        chance_error: what the true chances would get, from so few snapshots.
        load_error: the standard deviation of the error in the log load at which one cell turns bad.
        growth_error: that of the relative error in the log growth at which the network reaches a share.
    """

    method: Literal["kpis", "states"]
    quiet_share: float
    cells: int
    snapshots: int
    predicted: float
    observed: float
    share_noise: float
    error: float
    line_error: float
    unchanged_error: float
    chance_error: float
    load_error: float
    growth_error: float

    @property
    def is_useless(self) -> bool:
        """Whether the method erred widely, and hardly less than assuming that load changes nothing."""
        return self.error > max(self.chance_error + _LARGE_ERROR, _NO_GAIN * self.unchanged_error)


def run_back_test(
    history: LoadHistory, rule: LimitRule | None, methods: Sequence[Method], seed: int
) -> tuple[Method, BackTest | None]:
    """The best of the `methods`, of which the first is preferred, and its test, unless none is possible."""
    loads = history.filled_loads
    levels = loads.mean(axis=0)
    order, n_busy = np.argsort(levels, kind="stable"), max(round(_BUSY_SHARE * len(levels)), _FEWEST_BUSY)
    needs_bad = methods[0] == "states" or (rule is not None and _is_mostly_zero(history, rule))
    for share in _QUIET_SHARES:
        rows = order[: max(min(round(share * len(order)), len(order) - n_busy), 0)]
        if not needs_bad or np.count_nonzero(history.bad[:, rows] > 0) >= _FEWEST_BAD:
            break
    quiet, busy = history.at(np.sort(rows)), history.at(np.sort(order[-n_busy:]))
    known = (busy.bad >= 0) & (quiet.bad >= 0).any(axis=1, keepdims=True)
    if len(rows) < MIN_SNAPSHOTS or not known.any():
        return methods[0], None
    fits = {method: _fitted(method, quiet, busy.hours, rule, seed) for method in methods}
    loads, is_tested = loads[:, np.sort(order[-n_busy:])], known.any(axis=1)
    chances = {method: each(loads) for method, each in fits.items() if each}
    if not chances:
        return methods[0], None

    def tested_means(values: Floats | Ints, where: Bools = known) -> Floats:
        return cell_means(values.astype(float), where)[is_tested, 0]

    observed, counts = tested_means(busy.bad), known.sum(axis=1)[is_tested]
    scores = {
        name: tested_means((each - busy.bad) ** 2) for name, each in chances.items() if name != "states"
    }
    finalists = [_best(scores, _CLEAR_GAIN)] if scores else []
    finalists += ["states"] if "states" in chances else []
    errors = {name: np.abs(tested_means(chances[name]) - observed) for name in finalists}
    predict = fits[method := _best(errors, _CLEAR_GAIN_OF_STATES)]
    assert predict is not None
    shifted = [predict(loads * np.float32(np.exp(shift))) if shift else chances[method] for shift in _SHIFTS]
    curves = _interpolated(np.array([tested_means(each) for each in shifted]))
    surplus = ((busy.bad - chances[method]) * known).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    # The busiest snapshots come in runs, so they count as half as many.
    noise = float(np.sqrt(2 * max(surplus.var(ddof=1) / n_busy, 1 / known.sum() ** 2)))
    reach = np.log(max(levels[order[-n_busy:]].mean(), 1e-30) / max(levels[rows[-n_busy:]].mean(), 1e-30))
    shift = _network_shift(curves.mean(axis=1), float(observed.mean()), noise)
    shift *= _LEFT_BY_STATES if method == "states" else 1
    least = _SATURATING_ERROR if isinstance(method, Shape) and method.saturation else 0
    others = chances[method], line_chances(quiet, rule, loads, busy.hours)
    predicted, line, unchanged = *map(tested_means, others), tested_means(quiet.bad, quiet.bad >= 0)
    return method, BackTest(
        method="states" if method == "states" else "kpis",
        quiet_share=share,
        cells=len(counts),
        snapshots=n_busy,
        predicted=float(predicted.mean()),
        observed=float(observed.mean()),
        share_noise=noise,
        error=float(np.abs(predicted - observed).mean()),
        line_error=float(np.abs(line - observed).mean()),
        unchanged_error=float(np.abs(unchanged - observed).mean()),
        chance_error=float(np.sqrt(2 / np.pi * observed * (1 - observed) / counts).mean()),
        load_error=_cell_shift(curves, observed, counts / 2),
        growth_error=float(np.clip(max(shift / max(reach, _LEAST_REACH), least), *_GROWTH_ERRORS)),
    )


def _is_mostly_zero(history: LoadHistory, rule: LimitRule) -> bool:
    """Whether every limited KPI is mostly at its best value, as a count of blocked calls is."""

    def is_at_best(limit: Limit) -> bool:
        values = history.kpis[limit.kpi]
        best = (np.fmin if limit.is_upper else np.fmax).reduce(values, axis=None)
        return bool(2 * np.count_nonzero(values == best) > np.count_nonzero(~np.isnan(values)))

    return all(
        is_at_best(each) for each in limits_in(rule) if each.kpi != LOAD and each not in history.conditions
    )


def _fitted(
    method: Method, quiet: LoadHistory, hours: Ints, rule: LimitRule | None, seed: int
) -> _Chances | None:
    """What gives (N, T) chances from (N, T) loads at these hours; None if the method cannot be fitted."""
    if method != "states":
        kpis = fit_kpi_model(quiet, rule, method)
        return lambda loads: kpis.chances(kpis.drivers(loads, hours[None]), hours[None])
    states, ignored = np.where(quiet.bad < 0, np.float32(np.nan), quiet.bad).T, lambda _: None
    try:
        model = fit_checked(
            quiet.network, states, quiet.loads.T, None, "auto", "pseudo", seed, ignored, ignored
        ).model
    except InputError:
        return None
    return lambda loads: state_chances(model, loads)


def _best(losses: Mapping[Any, Floats], share: float) -> Method:
    """The first method, unless another's (N,) losses are clearly lower, and by this `share`."""
    first = next(iter(losses))

    def gain(method: Method) -> float:
        gains = losses[first] - losses[method]
        needed = max(share * losses[first].sum(), _CLEAR_ERRORS * gains.std() * np.sqrt(len(gains)))
        return float(gains.sum()) if gains.sum() > needed else 0.0

    best: Method = max(losses, key=gain)
    return best


def _interpolated(chances: Floats) -> Floats:
    """(F, n) at the `_FINE_SHIFTS`, from (S, n) at the `_SHIFTS`."""
    weights = np.transpose([np.interp(_FINE_SHIFTS, _SHIFTS, each) for each in np.eye(len(_SHIFTS))])
    return np.asarray(expit(weights @ logit(chances.clip(1e-4, 1 - 1e-4))))


def _network_shift(shares: Floats, observed: float, noise: float) -> float:
    """The root mean square of the shift that gives the observed share, under a prior with heavy tails."""
    log_weights = -(((shares - observed) / noise) ** 2) / 2 - 2.5 * np.log1p(
        (_FINE_SHIFTS / _USUAL_SHIFT) ** 2 / 4
    )
    return float(np.sqrt(np.exp(log_weights - logsumexp(log_weights)) @ _FINE_SHIFTS**2))


def _cell_shift(chances: Floats, observed: Floats, counts: Floats) -> float:
    """The posterior mean of the standard deviation of the cells' own shifts."""
    fits = counts * (observed * np.log(chances) + (1 - observed) * np.log1p(-chances))
    sds = np.geomspace(0.02, 0.5, 30)
    priors = -((_FINE_SHIFTS / sds[:, None]) ** 2) / 2
    priors -= logsumexp(priors, axis=1, keepdims=True)
    evidence = np.array([logsumexp(fits + prior[:, None], axis=0).sum() for prior in priors])
    evidence -= np.log(sds / _USUAL_SHIFT) ** 2
    return float(np.exp(evidence - logsumexp(evidence)) @ sds)
