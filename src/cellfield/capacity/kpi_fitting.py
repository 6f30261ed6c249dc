"""Fitting the KPIs that a rule limits, and their link to the states."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from cellfield.capacity.cell_statistics import (
    cell_blocks,
    cell_means,
    cell_quantiles,
    logistic_lines,
)
from cellfield.capacity.kpi_model import PRB, KpiModel, LimitFit, Shape, averaging_matrix
from cellfield.capacity.kpi_regression import (
    DEMAND,
    Drivers,
    KpiRegression,
    RegressionData,
    fit_regression,
    fit_with_sharp_hours,
    with_noise,
)
from cellfield.capacity.load_dependence import nears_with_load
from cellfield.capacity.load_history import LoadHistory
from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.kpi_roles import RATES
from cellfield.core.limits import Limit, LimitRule, limits_in
from cellfield.expectation.scales import LOAD, KpiScale
from cellfield.parallel.threads import map_threads

# A cell's peak is this quantile of its loads. A snapshot weighs as its share of that, to this power.
_PEAK_QUANTILE, _WEIGHT_POWER, _LEAST_WEIGHT = 0.9, 3, 0.01
# A scheduler starts to turn traffic away at about this PRB use.
_FULL_USE = 0.9
_OWN_OFFSET, _NETWORK_OFFSET = 0.03, 0.02
# The logistic curve with this slope is close to the normal one, with heavier tails.
_STEEPNESS, _STEEPNESS_SD, _SHIFT_SD, _COMMON_SHIFT_SD = 1.8, 0.2, 0.4, 0.3
_CERTAIN = 1e-5
_SAMPLED_CELLS, _ROWS_AT_ONCE = 1500, 16
# A KPI's scale is log(value + offset), with this many times the limit as the offset: how far a throughput
# falls once it is below its limit matters little. Without PRB use, a nearly linear scale extrapolates better.
_LIMIT_OFFSET, _LIMIT_OFFSET_WITHOUT_PRB = 0.5, 3
# Values this many units of change past the limit all count alike.
_WINDOW = 0.4
# A shape that is far from the default must lower the logarithm of the mean error by about this much.
_ODD_SHAPE_PENALTY = 0.004
# A use that reaches 100% this often is cut off there, and does not saturate gradually.
_AT_CAP, _CAPPED_SHARE = 0.98, 0.0005
_SHAPES = (Shape(0.15), Shape(0.25), Shape(), Shape(0.7), Shape(0.4, 0.4), Shape(0.7, 0.65))


def likely_shapes(history: LoadHistory) -> list[Shape]:
    """The shape with which the loads predict PRB use best, and then any best of the other kind."""
    if PRB not in history.kpis:
        return [Shape()]
    use, loads = history.kpis[PRB], history.filled_loads

    def cost(shape: Shape) -> float:
        model = fit_kpi_model(history, None, shape)
        drivers = _solved(model, loads, Drivers(model.log_load(loads)), history.hours)
        weights = _busy_weights(drivers.log_load, 0) * ((history.loads > 0) & (use > 0) & (history.bad >= 0))
        errors = np.log((np.minimum(drivers.demand, 1) + 0.01) / (np.nan_to_num(use).clip(0) + 0.01))
        oddness = np.log(shape.noise_as_use / Shape().noise_as_use) ** 2 + shape.saturation
        return float(np.log((weights * np.abs(errors)).sum() + 1e-9) + _ODD_SHAPE_PENALTY * oddness)

    is_capped = np.count_nonzero(use >= _AT_CAP) > _CAPPED_SHARE * use.size
    shapes = [shape for shape in _SHAPES if not (is_capped and shape.saturation)]
    best, *others = (shapes[number] for number in np.argsort(list(map_threads(cost, shapes)), kind="stable"))
    return [best, *[each for each in others if bool(each.saturation) != bool(best.saturation)][:1]]


def fit_kpi_model(history: LoadHistory, rule: LimitRule | None, shape: Shape) -> KpiModel:
    """Without a rule, the model gives only PRB use."""
    loads, hours, is_used = history.filled_loads, history.hours, history.loads > 0
    mean, (peak,) = loads.mean(axis=1, keepdims=True), cell_quantiles(loads, is_used, [_PEAK_QUANTILE])
    offset = _OWN_OFFSET * mean + _NETWORK_OFFSET * max(float(mean.mean()), 1e-30)
    model = KpiModel(averaging_matrix(history.network), peak, offset, saturation=shape.saturation)
    own = Drivers(model.log_load(loads))
    weights = _busy_weights(own.log_load, 0) * (is_used & (history.bad >= 0))
    limits = limits_in(rule) if rule else []
    if PRB in history.kpis:
        full = max([_FULL_USE, *(limit.value for limit in limits if limit.kpi == PRB and limit.is_upper)])
        model, drivers = _with_prb(model, history, loads, own, weights, min(full, 0.99), shape.noise_as_use)
    else:
        drivers = _solved(model, loads, own, hours)
    slope, sd = _daily_scatter(drivers, weights, hours)
    model = replace(model, around_slope=slope, around_sd=sd)
    if rule is None:
        return model
    values = [history.loads if limit.kpi == LOAD else history.kpis[limit.kpi] for limit in limits]
    common = RegressionData(loads, weights, drivers, None, hours, np.inf, shape.noise_as_use)
    fits = [_fit_limit(*each, common, model, history) for each in zip(limits, values, strict=True)]
    model = replace(model, rule=rule, limits=tuple(fits))
    return _calibrated(model, drivers, values, weights, history)


def _with_prb(
    model: KpiModel,
    history: LoadHistory,
    loads: Floats,
    own: Drivers,
    weights: Floats,
    full: float,
    noise: float,
) -> tuple[KpiModel, Drivers]:
    """The model with its PRB use, and the drivers that it predicts. Shifts `weights` to the fullest hours."""
    use, hours = history.kpis[PRB], history.hours
    values, is_used = model.prb_level(np.nan_to_num(use).clip(0, 1)), (weights > 0) & (use > 0)
    data = RegressionData(values, weights * is_used, own, None, hours, float(model.prb_level(full)), noise)
    alone, data = fit_with_sharp_hours(data, own_slope=1)
    level = alone.level(own, hours[None])
    # Weights may follow the loads and the hour, but not the noise.
    peak = np.minimum(cell_quantiles(level, is_used, [_PEAK_QUANTILE])[0], np.float32(data.ceiling))
    np.copyto(weights, _busy_weights(level, peak) * (weights > 0), where=is_used.any(axis=1, keepdims=True))
    data, demand = data._replace(weights=weights * is_used), model.prb_demand(level) * (loads > 0)
    del level  # In a national network, each of these arrays adds to the peak of memory.
    if history.network.n_edges:
        data = data._replace(predicted=Drivers(own.log_load, *model.around(demand)))
        np.copyto(demand, use, where=use >= 0)
        data = data._replace(observed=Drivers(own.log_load, *model.around(demand)))
    del demand
    model = replace(model, prb=(fit := fit_regression(data, own_slope=1)))
    data = data._replace(predicted=own, observed=None)
    drivers = _solved(model, loads, own, hours)
    return replace(model, prb=with_noise(fit, data._replace(predicted=drivers))), drivers


def _daily_scatter(drivers: Drivers, weights: Floats, hours: Ints) -> tuple[float, float]:
    """`KpiModel.around_slope` and `around_sd`, from the differences between days at the same hour."""
    sample = slice(None, None, -(-len(weights) // _SAMPLED_CELLS))
    near, in_hour = np.asarray(drivers.near)[sample], np.eye(24, dtype=np.float32)[hours]
    is_used = (weights[sample] > 0) & (near > 0)
    counts = np.maximum(is_used @ in_hour, 1)

    def by_hour(values: Floats) -> Floats:
        return np.asarray(((values * is_used) @ in_hour / counts)[:, hours])

    own, around = (
        each - by_hour(each) for each in (drivers.log_load[sample], np.log(np.maximum(near, 1e-9)))
    )
    known = by_hour(weights[sample]) * is_used
    slope = float(np.clip((known * own * around).sum() / max((known * own**2).sum(), 1e-9), 0, 2))
    degrees = (known * (1 - 1 / counts[:, hours])).sum()
    return slope, float(np.sqrt((known * (around - slope * own) ** 2).sum() / max(degrees, 1e-9)))


def _solved(model: KpiModel, loads: Floats, own: Drivers, hours: Ints) -> Drivers:
    """`own` with the rest of `KpiModel.drivers`, solved a few snapshots at a time."""
    size = max(_ROWS_AT_ONCE, 2**18 // len(loads))
    use = np.empty((3, *loads.shape), np.float32)

    def solve(start: int) -> None:
        run = slice(start, start + size)
        use[..., run] = model.drivers(np.ascontiguousarray(loads[:, run]), hours[None, run])[1:]

    list(map_threads(solve, range(0, len(hours), size)))
    return Drivers(own.log_load, *use)


def _fit_limit(
    limit: Limit, values: Floats, common: RegressionData, model: KpiModel, history: LoadHistory
) -> LimitFit:
    weights, shifts = common.weights, np.zeros((len(values), 1), np.float32)
    if limit in history.conditions:
        log_odds = logit(history.conditions[limit].clip(_CERTAIN, 1 - _CERTAIN))
        flat = KpiRegression(log_odds, np.zeros((len(values), DEMAND), np.float32), shifts + 1, 0.0, 1.0)
        return LimitFit(flat, 0, 1, 1, shifts)
    if limit.kpi == LOAD or (limit.kpi == PRB and limit.is_upper):
        return LimitFit(None, float(model.prb_level(np.clip(limit.value, 0, 1))), 1, _STEEPNESS, shifts)
    sample = slice(None, None, -(-len(values) // _SAMPLED_CELLS))
    scale = KpiScale.fit(limit.kpi, values[sample][weights[sample] > 0], None)
    offset = (_LIMIT_OFFSET if model.prb else _LIMIT_OFFSET_WITHOUT_PRB) * limit.value
    scale = scale._replace(offset=float(np.maximum(scale.offset, offset)))
    is_success = limit.kpi in RATES and limit.kpi != "drops"
    sign = np.float32(1 if limit.is_upper != is_success else -1)
    scaled = sign * scale.forward(values)
    threshold = float(np.nan_to_num(sign * scale.forward(np.array([limit.value], np.float32)))[0])
    weights, scaled = weights * np.isfinite(scaled), np.nan_to_num(scaled, posinf=0, neginf=0)
    threshold = _between_values(threshold, scaled[sample][weights[sample] > 0])
    unit = max(_typical_sd(scaled[sample], weights[sample]) / 0.25, scale.least_spread)
    # Centred, so that single precision is enough for a level such as -120 dBm.
    centre = np.float32(np.median(scaled[sample][weights[sample] > 0]) if weights[sample].any() else 0)
    ceiling = max(threshold - float(centre), 0) + _WINDOW * unit
    data = common._replace(values=scaled - centre, weights=weights, ceiling=float(ceiling))
    if nears_with_load(history, limit):
        regression = with_noise(*fit_with_sharp_hours(data, unit), unit)
    else:
        # Slopes that may not be negative would turn mere noise into a rise.
        level_only = data._replace(predicted=Drivers(np.zeros_like(scaled)))
        regression = with_noise(*fit_with_sharp_hours(level_only, unit), unit)
        regression = regression._replace(slopes=np.zeros_like(regression.slopes))
    return LimitFit(regression, float(threshold - centre), unit, _STEEPNESS, shifts)


def _between_values(threshold: float, values: Floats) -> float:
    """A limit that many values lie on, as in `failures > 0`, is moved halfway to the next value past it."""
    beyond = values[values > threshold]
    is_on_limit = len(beyond) and np.mean(values == np.float32(threshold)) > 0.2
    return (threshold + float(beyond.min())) / 2 if is_on_limit else threshold


def _calibrated(
    model: KpiModel, drivers: Drivers, values: list[Floats], weights: Floats, history: LoadHistory
) -> KpiModel:
    """The model with links that give each limit its observed frequency, whatever the shape of the noise."""
    assert model.rule is not None
    fits, chances, sample = [], [], slice(None, None, -(-len(weights) // _SAMPLED_CELLS))
    distances = model.distances(drivers, history.hours[None])
    for limit, fit, kpi, distance in zip(limits_in(model.rule), model.limits, values, distances, strict=True):
        if limit not in history.conditions:
            holds = history.bad > 0 if len(values) == 1 else limit.holds(kpi)
            fit = _linked(fit, distance, holds, weights * ~np.isnan(kpi), sample)
        fits.append(fit)
        chances.append(expit(fit.steepness * distance[sample] + fit.shifts[sample]))
    apart, together = model.joined(chances)
    gap, known = together - apart, weights[sample]
    overlap = (known * gap * (history.bad[sample] - apart)).sum() / ((known * gap**2).sum() + 0.1)
    overlap = float(np.clip(overlap, 0, 1))
    shock_sd = _shock_sd(apart + overlap * gap, history.bad[sample])
    return replace(model, limits=tuple(fits), overlap=overlap, shock_sd=shock_sd)


def _linked(fit: LimitFit, distance: Floats, holds: Bools, weights: Floats, sample: slice) -> LimitFit:
    # A fault makes a cell bad however far it was from the limit, and must not flatten the curve.
    near = (np.abs(distance[sample]) < 4) & (weights[sample] > 0)
    prior = np.array([0, _STEEPNESS]), np.array([_COMMON_SHIFT_SD, _STEEPNESS_SD])
    x, known = (each[sample][near][None] for each in (distance, weights))
    common, steepness = logistic_lines(x, holds[sample][near][None], known, *prior)[0]
    steepness = max(float(steepness), 0.3)
    log_odds = np.float32(steepness) * distance + np.float32(common)
    shifts = map_threads(
        lambda cells: _own_shifts(log_odds[cells], holds[cells], weights[cells]), cell_blocks(*weights.shape)
    )
    return fit._replace(steepness=steepness, shifts=np.concatenate(list(shifts)) + np.float32(common))


def _shock_sd(chances: Floats, bad: Ints) -> float:
    """From how much more the number of bad cells varies than independent cells would make it."""
    surplus = np.sum(bad - chances, axis=0, where=bad >= 0, dtype=float)
    # This is the variance of that number, and also its slope on a shift of all log-odds.
    variance = np.sum(chances * (1 - chances), axis=0, where=bad >= 0, dtype=float)
    # An incident is no shock of an ordinary hour.
    squares = np.minimum(surplus**2, 9 * (variance + variance**2))
    weights = variance / (variance + 1)
    return float(np.sqrt(max(weights @ (squares - variance), 0) / (weights @ variance**2 + 1)))


def _own_shifts(log_odds: Floats, holds: Bools, weights: Floats) -> Floats:
    """(n, 1) each cell's intercept in a logistic regression with these offsets, under a normal prior."""
    shifts, precision = np.zeros((len(holds), 1), np.float32), np.float32(_SHIFT_SD**-2)
    for _ in range(4):
        chances = expit(log_odds + shifts)
        slope = (weights * (holds - chances)).sum(axis=1, keepdims=True) - precision * shifts
        curvature = (weights * chances * (1 - chances)).sum(axis=1, keepdims=True) + precision
        shifts += (slope / curvature).clip(-1, 1)
    return shifts


def _busy_weights(log_values: Floats, peak: Floats | float) -> Floats:
    return np.asarray(np.maximum(np.exp(_WEIGHT_POWER * np.minimum(log_values - peak, 0)), _LEAST_WEIGHT))


def _typical_sd(values: Floats, weights: Floats) -> float:
    """The root mean square of the values about each cell's own mean."""
    return float(
        np.sqrt((weights * (values - cell_means(values, weights)) ** 2).sum() / max(weights.sum(), 1e-12))
    )
