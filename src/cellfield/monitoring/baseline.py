"""The baseline: a ridge logistic regression that corrects the model's log-odds, fitted by backfitting.

Belief propagation is biased on loops, a model may be too plain for some cells, and the load may say little or
be absent. So effects by cell, hour and day are added. Each is shrunk by how well the history's four folds
agree on it. The folds share no day, since one day's luck would otherwise pass for an effect of its weekday.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.compiling import kernel
from cellfield.core.simd import WIDTH, load, store
from cellfield.core.simd_math import logistic
from cellfield.parallel.pool import Partitions

_FOLDS = 4
_SWEEPS = 3
_LONGEST_STEP = 1.5


class _EffectLayout(NamedTuple):
    """The shape of one effect's table, by class of time and by cell. A `slope` multiplies the log-odds."""

    per_node: bool
    slope: bool = False
    classes: int = 1
    hours_per_class: int = 1

    def class_of(self, week_hours: Ints) -> Ints:
        return week_hours // self.hours_per_class % self.classes


_LAYOUTS = {
    "level": _EffectLayout(False),
    "slope": _EffectLayout(False, slope=True),
    "node_level": _EffectLayout(True),
    "node_slope": _EffectLayout(True, slope=True),
    "hour": _EffectLayout(False, classes=24),
    "day": _EffectLayout(False, classes=7, hours_per_class=24),
    "week_hour": _EffectLayout(False, classes=168),
    "node_hour": _EffectLayout(True, classes=24),
    "node_day": _EffectLayout(True, classes=7, hours_per_class=24),
}


class _Tables(NamedTuple):
    """All the effects as the kernels take them, with zeros for those that are not in use."""

    pivot: Floats
    by_hour: Floats  # (2, 168) the level and the slope that all nodes share
    node_level: Floats
    node_slope: Floats
    node_hour: Floats
    node_day: Floats


class TrainingSlab(NamedTuple):
    """A slab of the regression's data, with `above` as the response. All but the hours are (rows, N)."""

    log_odds: Floats
    above: Bools
    known: Bools
    week_hours: Ints


@dataclass(frozen=True, eq=False)
class Baseline:
    """The fitted corrections."""

    pivot: Floats  # (N,) the log-odds at which a slope has no effect
    effects: dict[str, Floats]  # a (classes, N or 1) table for each of the `_LAYOUTS` in use

    @classmethod
    def fit(cls, history: Partitions[TrainingSlab]) -> tuple["Baseline", Partitions[Floats]]:
        """The baseline, and the history's log-odds with each fold corrected by a fit to the others."""
        by_fold = _FoldSums(history)
        effects: dict[str, Floats] = {}
        penalties: dict[str, float] = {}
        # An effect is learnt only from a history that is longer than the cycle of its classes.
        cycles = {name: layout.classes * layout.hours_per_class // 24 for name, layout in _LAYOUTS.items()}
        names = [name for name, days in cycles.items() if by_fold.n_days > days]
        for _ in range(_SWEEPS):
            for name in names:
                scores, weights = by_fold.sums(name, effects)
                penalties[name] = _ridge_penalty(scores, weights)
                if np.isfinite(penalties[name]):
                    effects[name] = _newton_step(effects.get(name), scores, weights, penalties[name])
                else:
                    effects.pop(name, None)
            names = list(effects)
        refits = []
        for fold in range(_FOLDS):
            own, others = dict(effects), np.arange(_FOLDS) != fold
            for name in names:
                scores, weights = by_fold.sums(name, own)
                own[name] = _newton_step(own[name], scores[others], weights[others], penalties[name])
            refits.append(cls(by_fold.pivot, own))

        def held_out(slab: TrainingSlab, folds: Ints) -> Floats:
            result = np.empty_like(slab.log_odds)
            for fold in np.unique(folds):
                rows = folds == fold
                result[rows] = refits[fold].apply(slab.log_odds[rows], slab.week_hours[rows])
            return result

        return cls(by_fold.pivot, effects), history.map(held_out, by_fold.folds)

    def apply(self, log_odds: Floats, week_hours: Ints) -> Floats:
        """(T, N) corrected log-odds."""
        result = np.empty(log_odds.shape, np.float32)
        _correct(np.ascontiguousarray(log_odds), week_hours, self.tables, result)
        return result

    @cached_property
    def tables(self) -> _Tables:
        by_hour = np.zeros((2, 168), np.float32)
        per_node = {}
        for name, layout in _LAYOUTS.items():
            if layout.per_node:
                shape = layout.classes, len(self.pivot)
                per_node[name] = self.effects[name] if name in self.effects else np.zeros(shape, np.float32)
            elif name in self.effects:
                by_hour[int(layout.slope)] += self.effects[name][layout.class_of(np.arange(168)), 0]
        return _Tables(self.pivot, by_hour, **per_node)


class _FoldSums:
    """The regression's derivatives, fold by fold. `folds` holds the fold of each row of each slab."""

    def __init__(self, history: Partitions[TrainingSlab]) -> None:
        self._history, hours = history, list(history.each(lambda slab: slab.week_hours))
        days = np.concatenate(hours) // 24
        days = np.cumsum(np.diff(days, prepend=days[0]) != 0)
        self.n_days = int(days[-1]) + 1
        units = days if self.n_days >= _FOLDS else np.arange(len(days))
        ends = np.cumsum([len(each) for each in hours])
        self.folds = np.split(units * _FOLDS // (units[-1] + 1), ends[:-1])
        # About the information-weighted mean, a node's slope and level do not disturb each other.
        total, weight = history.total(_weighted_log_odds)
        self.pivot: Floats = (total / np.maximum(weight, 1e-12)).astype(np.float32)

    def sums(self, name: str, effects: dict[str, Floats]) -> tuple[Floats, Floats]:
        """(folds, classes, N or 1) each: an effect's score at zero effect, and its information."""
        layout, baseline = _LAYOUTS[name], Baseline(self.pivot, effects)
        width = len(self.pivot) if layout.per_node else 1

        def of_slab(slab: TrainingSlab, folds: Ints) -> dict[tuple[int, int], Floats]:
            """The sums by fold and class, in a dictionary since a slab reaches few of them."""
            keys, places = np.unique(
                folds * layout.classes + layout.class_of(slab.week_hours), return_inverse=True
            )
            sums = np.zeros((len(keys), 2, width), np.float32)
            _add_logistic_sums(*slab, baseline.tables, layout.slope, places, sums)
            return {divmod(key, layout.classes): own for key, own in zip(keys.tolist(), sums, strict=True)}

        scores, weights = np.zeros((2, _FOLDS, layout.classes, width))
        for place, sums in self._history.total(of_slab, self.folds).items():
            scores[place], weights[place] = sums
        return scores + weights * effects.get(name, 0), weights


def _weighted_log_odds(slab: TrainingSlab) -> tuple[Floats, Floats]:
    information = slab.known / (1 + np.cosh(slab.log_odds))
    return (information * slab.log_odds).sum(axis=0, dtype=float), information.sum(axis=0, dtype=float)


def _ridge_penalty(scores: Floats, weights: Floats) -> float:
    """The ratio of the noise's variance to the effect's, or infinity if the effect should be dropped.

    The effect's variance comes from products of different folds' scores, whose noise is independent.
    """
    score, weight = scores.sum(axis=0), weights.sum(axis=0) + 1e-9
    if score.size == 1:
        return 1.0
    agreement = np.sum(score**2) - np.sum(scores**2)
    overlap = np.sum(weight**2) - np.sum(weights**2)
    freedom = np.sum(weights * (1 - weights / weight))
    if agreement <= 0 or freedom < 1e-3:
        return np.inf
    noise = max(np.sum((scores - weights * score / weight) ** 2) / freedom, 1)
    penalty = max(noise * overlap / agreement, 0.1)
    # An effect that is shrunk to a twentieth is not worth its passes.
    return float(penalty) if penalty < 20 * np.sum(weight**2) / np.sum(weight) else np.inf


def _newton_step(effect: Floats | None, scores: Floats, weights: Floats, penalty: float) -> Floats:
    """An effect's table after one ridge Newton step of bounded length. None stands for zeros."""
    start = 0 if effect is None else effect
    step = scores.sum(axis=0) / (weights.sum(axis=0) + penalty) - start
    return np.asarray(start + step.clip(-_LONGEST_STEP, _LONGEST_STEP), np.float32)


@kernel
def _correct(log_odds: Floats, week_hours: Ints, tables: _Tables, out: Floats) -> None:
    pivot, by_hour, node_level, node_slope, node_hour, node_day = tables
    for row, hour in enumerate(week_hours):
        level, slope, of_hour, of_day = (
            by_hour[0, hour],
            by_hour[1, hour],
            node_hour[hour % 24],
            node_day[hour // 24],
        )
        for node in range(len(pivot)):
            own = log_odds[row, node]
            tilt = (slope + node_slope[0, node]) * (own - pivot[node])
            out[row, node] = own + level + node_level[0, node] + of_hour[node] + of_day[node] + tilt


@kernel
def _add_logistic_sums(
    log_odds: Floats,
    above: Bools,
    known: Bools,
    week_hours: Ints,
    tables: _Tables,
    is_slope: bool,
    places: Ints,
    sums: Floats,
) -> None:
    """Add each row's score and information for one effect to `sums[place]`, which is (2, N or 1)."""
    pivot, n_nodes, one = tables.pivot, len(tables.pivot), np.float32(1)
    chances = np.zeros((1, n_nodes + -n_nodes % WIDTH), np.float32)
    own = np.empty((2, n_nodes), np.float32)
    for row, place in enumerate(places):
        _correct(log_odds[row : row + 1], week_hours[row : row + 1], tables, chances)
        for node in range(0, n_nodes, WIDTH):
            store(chances, (0, node), logistic(load(chances, (0, node))))
        for node in range(n_nodes):
            chance = chances[0, node]
            feature = np.float32(known[row, node]) * (log_odds[row, node] - pivot[node] if is_slope else one)
            own[0, node] = feature * (np.float32(above[row, node]) - chance)
            own[1, node] = feature * feature * chance * (one - chance)
        for part in range(2):
            values, totals, summed = own[part], sums[place, part], np.float32(0)
            if len(totals) > 1:
                for node in range(n_nodes):
                    totals[node] += values[node]
            else:
                for node in range(n_nodes):
                    summed += values[node]
                totals[0] += summed
