"""The null distribution of the number of bad cells: a binomial, overdispersed by a shared shock."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.optimize import minimize
from scipy.special import expit, gammaln, log_expit, logit, ndtr, xlogy

from cellfield.core.arrays import Floats, Ints

# Up to this share of a history is taken to be incidents, which must not widen the scatter.
_MOST_INCIDENTS = 0.12
_NEAR_ZERO = 1e-6
_NEWTON_STEPS = 12
_QUADRATURE = hermegauss(31)
_SETTLED = 1e-11  # a step of the log-odds


@dataclass(frozen=True)
class CountScatter:
    """A binomial count whose field is normal, as a shock shared by all cells makes it.

    The field that gives a share p is logit(p) - `feedback` × (2p - 1), as in mean-field theory: coupling
    amplifies a shock most where half the cells are bad. The field's centre is `offset + slope` × that of the
    model's share, and its standard deviation is exp(`log_spread`).

    Methods take (T,) counts of bad and known cells, and the shares that the model expects.
    """

    offset: float
    slope: float
    log_spread: float
    feedback: float

    @classmethod
    def fit(cls, bad: Ints, known: Ints, modelled: Floats) -> "CountScatter":
        """By maximum likelihood, for a mixture of this distribution and a uniform one for incidents."""
        orderings = gammaln(known + 1) - gammaln(bad + 1) - gammaln(known - bad + 1)

        def loss(values: Floats) -> float:
            peak, curvature = cls(*values[:4])._laplace(bad, known, modelled)
            incidents = _MOST_INCIDENTS * np.exp(values[4])
            healthy = np.log1p(-incidents) + orderings + peak - np.log(curvature) / 2
            # A slight pull toward the model settles what a short or constant history leaves open.
            pull = values[0] ** 2 + (values[1] - 1) ** 2
            return float(pull - np.logaddexp(healthy, np.log(incidents / (known + 1))).sum())

        start = np.array([0.0, 1.0, -1.0, 0.5, -1.5])
        bounds = [(-5.0, 5.0), (0.0, 3.0), (-6.0, 1.5), (0.0, 1.8), (-5.0, 0.0)]
        return cls(*minimize(loss, start, bounds=bounds).x[:4].tolist())

    def mean(self, modelled: Floats) -> Floats:
        """The expected shares of bad cells, by Gauss-Hermite quadrature over the field."""
        nodes, weights = _QUADRATURE
        fields = self._centre(modelled)[:, None] + np.exp(self.log_spread) * nodes
        return np.asarray(expit(self._log_odds(fields)) @ weights / weights.sum())

    def z_score(self, bad: Ints, known: Ints, modelled: Floats) -> Floats:
        """The z-score of this count or more: the deviance's signed root, with Peizer and Pratt's shift."""
        edge = np.maximum(bad - 0.5 + (1 - 2 * bad / known) / 6, _NEAR_ZERO)
        best = xlogy(edge, edge / known) + xlogy(known - edge, 1 - edge / known)
        root = np.sqrt(2 * np.maximum(best - self._laplace(edge, known, modelled)[0], 0))
        return np.asarray(np.copysign(root, self._field(logit(edge / known)) - self._centre(modelled)))

    def chance_of_at_least(self, bad: Ints, known: Ints, modelled: Floats) -> Floats:
        return np.where(bad == 0, 1.0, ndtr(-self.z_score(bad, known, modelled)))

    def highest_count(self, known: Ints, modelled: Floats, chance: float) -> Ints:
        """The highest count that is reached with more than this chance, found by bisection."""
        low, high = np.zeros_like(known), known
        while np.any(low < high):
            middle = (low + high + 1) // 2
            reached = self.chance_of_at_least(middle, known, modelled) > chance
            low, high = np.where(reached, middle, low), np.where(reached, high, middle - 1)
        return low

    def _centre(self, modelled: Floats) -> Floats:
        log_odds: Floats = logit(modelled.clip(_NEAR_ZERO, 1 - _NEAR_ZERO))
        return np.asarray(self.offset + self.slope * self._field(log_odds))

    def _field(self, log_odds: Floats) -> Floats:
        return np.asarray(log_odds - self.feedback * np.tanh(log_odds / 2))

    def _log_odds(self, fields: Floats) -> Floats:
        """The inverse of `_field`, by Newton's method. It starts on the side where it cannot overshoot."""
        odds = fields + self.feedback * np.sign(fields)
        for _ in range(_NEWTON_STEPS // 2):
            spin = np.tanh(odds / 2)
            odds -= (step := (odds - self.feedback * spin - fields) / (1 - self.feedback * (1 - spin**2) / 2))
            if np.abs(step).max(initial=0) < _SETTLED:
                break
        return np.asarray(odds)

    def _laplace(self, bad: Ints | Floats, known: Ints, modelled: Floats) -> tuple[Floats, Floats]:
        """For Laplace's method: the peak log-density of count and field, and its relative curvature."""
        centre, variance = self._centre(modelled), np.exp(2 * self.log_spread)
        share = (bad + 0.5) / (known + 1)
        data_weight = 1 - 1 / (1 + variance * known * share * (1 - share))
        odds = self._log_odds(centre + (self._field(logit(share)) - centre) * data_weight)
        for _ in range(_NEWTON_STEPS):
            share = expit(odds)
            gain, gap = 1 - 2 * self.feedback * share * (1 - share), self._field(odds) - centre
            curvature = 1 + variance * known * share * (1 - share) / gain**2
            odds += (
                step := ((variance * (bad - known * share) - gap * gain) / (curvature * gain**2)).clip(-1, 1)
            )
            if np.abs(step).max(initial=0) < _SETTLED:
                break
        binomial = bad * log_expit(odds) + (known - bad) * log_expit(-odds)
        return binomial - (self._field(odds) - centre) ** 2 / (2 * variance), curvature
