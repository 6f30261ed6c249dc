"""The null model: each cell's chance of being bad in a healthy snapshot, and how much that scatters.

The Ising model's marginals, given the loads, are corrected by a `Baseline`. They are then shifted to match
the count that `CountScatter` expects, and again by the shock that the snapshot shows in all its cells.
"""

from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass, field, fields
from functools import partial
from itertools import compress, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_ndtr, ndtri_exp

from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.compiling import kernel
from cellfield.core.simd import WIDTH
from cellfield.expectation.habits import by_day
from cellfield.model.subgraphs import band_order
from cellfield.monitoring.absences import AbsenceRates
from cellfield.monitoring.bad_counts import CountScatter
from cellfield.monitoring.baseline import Baseline, TrainingSlab
from cellfield.monitoring.scan_statistic import ScanStatistic
from cellfield.monitoring.schedule import Schedule
from cellfield.monitoring.snapshots import Snapshots, SnapshotSlabs
from cellfield.monitoring.thresholds import Tail
from cellfield.network.graph import Network
from cellfield.parallel.pool import Partitions

# Between these z-scores, a count's excess goes from being partly put down to the shock to nearly all of it.
_FAR_OUT = (3.5, 5.0)
# So much correlation between two halves of a network may be chance, or come from the edges between them.
_BORDER_CORRELATION = 0.08
_PLAIN_FIELDS = ("inflation", "novelty", "known_share", "freedom", "shock")  # saved as they are
_MOST_LOG_ODDS = 12
_LAG_DECAY = 0.93  # the weight of each further lag, in the sum of a series' autocorrelations


class NullPrediction(NamedTuple):
    """One snapshot beside the null model. Step k is the one from state k to the next worse state."""

    above: Floats  # (q - 1, N) 1 where a cell is above the step; 0 where it is not, or is unknown
    chances: Floats  # (q - 1, N) the chances of that, given the loads; 0 where unknown
    given_shock: Floats  # the same, given also the shock that the whole network shows
    modelled: Floats  # the same before `CountScatter` corrects their total
    z_score: float  # of the number of cells above a step, for the step at which it is greatest


@dataclass(eq=False)
class NullModel:
    """All that a monitor learns from a history, for N cells and W scan windows.

    Attributes:
        baselines, scatters: one for each step from a state to the next worse.
        inflation: (W,) each window's variance, as a multiple of what independent cells would give.
        novelty: (W + 1,) the effective sample size per snapshot, for each window and the whole network.
        known_share: the usual share of cells with a known state and load.
        freedom: the degrees of freedom of the scatters' fit.
        shock: the strength of the shared shock. If independent cells would give the count of bad cells the
            variance v, the shock multiplies that by 1 + shock × v.
        tails: for each kind of alarm.
    """

    baselines: list[Baseline]
    scatters: list[CountScatter]
    absence_rates: AbsenceRates
    inflation: Floats
    novelty: Floats
    known_share: float
    freedom: float
    shock: float
    schedule: Schedule
    tails: dict[str, Tail] = field(default_factory=dict)

    @classmethod
    def fit(
        cls,
        scan: ScanStatistic,
        history: SnapshotSlabs,
        log_odds: Partitions[Floats],
        absence_rates: AbsenceRates,
        ordinary: Bools,
    ) -> tuple["NullModel", Partitions[Floats]]:
        """Learn all but the tails, from the snapshots that `ordinary` (T,) marks.

        `log_odds` holds the model's, as (q - 1, rows, N) for each slab. They are returned too, corrected by
        baselines that did not see them.
        """
        counts = history.per_snapshot(lambda slab: slab.known.sum(axis=1))
        usual = float(np.median(counts[counts > 0]))
        used, schedule = ordinary & (counts >= usual / 2), Schedule.fit(history.timeline)
        empty = np.empty(0, np.float32)
        fitted = cls([], [], absence_rates, empty, empty, usual / history.n_nodes, 1.0, 0.0, schedule)
        by_step = []
        for step in range(scan.n_steps):
            training = history.slabs.map(partial(_training_slab, step), log_odds, history.split(ordinary))
            baseline, corrected = Baseline.fit(training)
            totals = training.each(
                lambda slab, own: _count_arguments(slab.above, slab.known, _chances(own)), corrected
            )
            fitted.baselines.append(baseline)
            fitted.scatters.append(CountScatter.fit(*np.concatenate(list(totals), axis=1)[:, used]))
            by_step.append(corrected)
        held_out = by_step[0].map(_stacked, *by_step[1:])
        del training, corrected, by_step
        fitted.shock = _shock_variance(scan.network, history, held_out, used)

        def add_moments(moments: _ExcessMoments, slab: Snapshots, own: Floats, uses: Bools) -> list[float]:
            z_scores, predictions = [], compress(fitted.predictions(slab, own), uses)
            while batch := list(islice(predictions, WIDTH)):
                series = np.zeros((3, WIDTH, history.n_nodes), np.float32)
                for row, each in enumerate(batch):
                    variance = (each.given_shock * (1 - each.given_shock)).sum(axis=0)
                    series[:, row] = moments.add((each.above - each.given_shock).sum(axis=0), variance)
                    z_scores.append(each.z_score)
                moments.products += scan.windows.products(series)
            return z_scores

        z_scores, windows = history.slabs.scan(add_moments, _ExcessMoments(), held_out, history.split(used))
        whole = _ExcessMoments()
        for z_score in np.concatenate(z_scores).clip(-3, 3)[:, None]:
            whole.products += z_score * np.array(whole.add(z_score, 1))
        variances = scan.windows.sums(windows.variances)
        fitted.inflation = np.maximum((windows.products[0] + 3) / (variances + 3), 0.5)
        fitted.novelty = np.append(windows.novelty, whole.novelty).astype(np.float32)
        fitted.freedom = max(float(used.sum() * whole.novelty[0]) / 2, 4)
        return fitted, held_out

    def network_statistic(self, z_score: float) -> float:
        """Minus the log of the chance of a count's z-score, with Bonferroni's correction for the steps.

        The scatters are estimated, so the z-score is taken to follow Student's t.
        """
        score = np.sign(z_score) * np.sqrt(self.freedom * np.log1p(z_score**2 / self.freedom))
        return float(-log_ndtr(-score) - np.log(len(self.scatters)))

    def network_z_score(self, statistic: float) -> float:
        """The inverse of `network_statistic`, above zero."""
        score = ndtri_exp(-statistic - np.log(len(self.scatters)))
        return float(np.sqrt(self.freedom * np.expm1(min(score**2 / self.freedom, 50))))

    def corrected(self, log_odds: Floats, slab: Snapshots) -> Floats:
        """(q - 1, T, N) log-odds after the baselines' corrections."""
        pairs = zip(self.baselines, log_odds, strict=True)
        return _stacked(
            *(by_day(partial(each.apply, own), slab.week_hours, slab.on_holiday) for each, own in pairs)
        )

    def predictions(self, snapshots: Snapshots, log_odds: Floats) -> Iterator[NullPrediction]:
        """For each snapshot of a slab, from its (q - 1, T, N) corrected log-odds."""
        for rows in snapshots.batch_rows():
            yield from self._predictions(snapshots.labels[rows], snapshots.known[rows], log_odds[:, rows])

    def _predictions(self, labels: Ints, known: Bools, log_odds: Floats) -> Iterator[NullPrediction]:
        odds, known = np.exp(log_odds.clip(-30, 30)), np.ascontiguousarray(known)
        above = ((labels > np.arange(len(log_odds))[:, None, None]) & known).astype(np.float32)
        modelled, chances, given_shock = _chances(log_odds) * known, *np.empty((2, *above.shape), np.float32)
        z_scores = np.empty(log_odds.shape[:2])
        for step, scatter in enumerate(self.scatters):
            totals = _count_arguments(above[step], known, modelled[step])
            z_scores[step] = scatter.z_score(*totals)
            mean = scatter.mean(totals[2]) * totals[1]
            chances[step] = _chances_with_total(odds[step], known, mean)
            # The shock explains this share of the excess, which no window is then blamed for.
            ratio = self.shock * (chances[step] * (1 - chances[step])).sum(axis=1, dtype=float)
            share = np.maximum(ratio / (1 + ratio), np.interp(np.abs(z_scores[step]), _FAR_OUT, (0, 0.98)))
            given_shock[step] = _chances_with_total(odds[step], known, mean + share * (totals[0] - mean))
        by_snapshot = (values.swapaxes(0, 1) for values in (above, chances, given_shock, modelled))
        return map(NullPrediction, *by_snapshot, z_scores.max(axis=0).tolist())

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Named arrays for a model file. A monitor state's fingerprint depends on their order."""
        values: dict[str, Any] = {name: getattr(self, name) for name in _PLAIN_FIELDS}
        for prefix, record in (("habits", self.absence_rates), ("schedule", self.schedule)):
            values |= {f"{prefix}.{each.name}": getattr(record, each.name) for each in fields(record)}
        values |= {f"tail.{kind}": astuple(tail) for kind, tail in self.tails.items()}
        values["scatters"] = [astuple(scatter) for scatter in self.scatters]
        for step, baseline in enumerate(self.baselines):
            values[f"pivot{step}"] = baseline.pivot
            values |= {f"effect{step}.{name}": table for name, table in baseline.effects.items()}
        return {name: np.asarray(value) for name, value in values.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "NullModel":
        def group(name: str) -> dict[str, Any]:
            return {key.partition(".")[2]: arrays[key][()] for key in arrays if key.startswith(f"{name}.")}

        plain: dict[str, Any] = {name: arrays[name][()] for name in _PLAIN_FIELDS}
        scatters = [CountScatter(*values) for values in arrays["scatters"].tolist()]
        return cls(
            [Baseline(arrays[f"pivot{step}"], group(f"effect{step}")) for step in range(len(scatters))],
            scatters,
            AbsenceRates(**group("habits")),
            schedule=Schedule(**group("schedule")),
            tails={kind: Tail(*values.tolist()) for kind, values in group("tail").items()},
            **plain,
        )


@dataclass
class _ExcessMoments:
    """Running sums for the variance and the autocorrelation of excesses. Each starts as a plain zero."""

    variances: Any = 0  # that independent cells would give
    products: Any = 0  # (3, W) of each window's excess with the three series that `add` returns
    last: Any = 0
    past: Any = 0

    def add(self, excess: Floats, variance: Floats | float) -> list[Floats]:
        """Add a snapshot. Returns its excess, the one before it, and a decaying sum of all before it."""
        series = np.broadcast_arrays(excess, self.last, self.past)
        self.variances += variance
        self.last, self.past = excess, excess + _LAG_DECAY * self.past
        return list(series)

    @property
    def novelty(self) -> Floats:
        """The effective sample size per snapshot: one over the integrated autocorrelation time."""
        with_last, with_past = self.products[1:] / (self.products[0] + 3)
        correlation = with_last.clip(0, 0.95)
        # A level that lasts a day hardly shows at lag one. Longer lags are noisy, so all series are pooled.
        lasting = max(float(np.median(with_past)), 0)
        return np.asarray(np.minimum((1 - correlation) / (1 + correlation), 1 / (1 + 2 * lasting)))


def _stacked(*steps: Floats) -> Floats:
    """`np.stack`, without its copy where there are two states and so one step."""
    return steps[0][None] if len(steps) == 1 else np.stack(steps)


def _training_slab(step: int, slab: Snapshots, log_odds: Floats, ordinary: Bools) -> TrainingSlab:
    above, known = map(np.ascontiguousarray, (slab.labels > step, slab.known & ordinary[:, None]))
    return TrainingSlab(log_odds[step], above, known, slab.week_hours)


def _shock_variance(
    network: Network, history: SnapshotSlabs, log_odds: Partitions[Floats], used: Bools
) -> float:
    """`NullModel.shock`, from the correlation of the network's two halves, which coupling hardly causes."""
    sides = np.eye(2, dtype=np.float32)[np.argsort(band_order(network)) * 2 // network.n_nodes]

    def by_side(slab: Snapshots, own: Floats) -> Floats:
        chances = _chances(own[0])
        terms = (slab.labels > 0) - chances, chances * (1 - chances)
        return np.array([((values * slab.known) @ sides).T for values in terms], float)

    excess, variance = history.per_snapshot(by_side, log_odds).swapaxes(1, 2)
    scores = (excess / np.sqrt(variance + 1))[used]
    # Clipping keeps incidents from deciding it.
    limit = 3 * np.quantile(np.abs(scores), 0.7)
    scores = (scores - np.median(scores, axis=0)).clip(-limit, limit)
    correlation = 2 * scores.prod(axis=1).sum() / (np.sum(scores**2) + 1e-9) - _BORDER_CORRELATION
    correlation = np.clip(correlation / (1 - _BORDER_CORRELATION), 0, 0.999)
    return float(2 * correlation / (1 - correlation) / (variance[used].sum(axis=1).mean() + 1e-9))


def _chances(log_odds: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-log_odds.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS))))


def _count_arguments(above: Bools | Floats, known: Bools, chances: Floats) -> NDArray[Any]:
    """(3, T) what `CountScatter` takes: the numbers of cells above and known, and the modelled share."""
    counts = np.maximum(known.sum(axis=1), 1)
    seen, expected = ((values * known).sum(axis=1, dtype=float) for values in (above, chances))
    return np.array([seen, counts, expected / counts])


@kernel
def _chances_with_total(odds: Floats, known: Bools, totals: Floats) -> Floats:
    """(T, N) chances, with each row's odds scaled together until they add up to its total."""
    chances, one, most = np.empty_like(odds), np.float32(1), np.float32(np.exp(_MOST_LOG_ODDS))
    for row in range(len(odds)):
        factor = one
        for _ in range(4):
            count = summed = slope = np.float32(0)
            for node in range(odds.shape[1]):
                scaled = np.minimum(np.maximum(odds[row, node] * factor, one / most), most)
                weight = np.float32(known[row, node])
                chances[row, node] = chance = weight * scaled / (one + scaled)
                count, summed, slope = count + weight, summed + chance, slope + chance * (one - chance)
            # Newton's method on the logit of the mean, which is nearly linear in the log of the factor.
            now = min(max(np.float64(summed) / np.maximum(count, 1.0), 1e-7), 1 - 1e-7)
            wanted = min(max(totals[row] / np.maximum(count, 1.0), 1e-7), 1 - 1e-7)
            gap = np.log(wanted / (1 - wanted) * (1 - now) / now) * count * now * (1 - now)
            factor = np.float32(factor * np.exp(min(max(gap / np.maximum(slope, 1e-9), -4.0), 4.0)))
    return chances
