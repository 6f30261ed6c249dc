"""How the number of bad cells scatters around the share that a model expects."""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.optimize import minimize
from scipy.special import expit, gammaln, log_expit, logit, ndtr, xlogy

from cellfield.arrays import Floats, Ints

# Up to this share of a history is taken to be incidents, which must not widen the scatter.
_MOST_INCIDENTS = 0.12
_NEAR_ZERO = 1e-6
_NEWTON_STEPS = 8


@dataclass(frozen=True)
class CountScatter:
    """A binomial count whose log-odds are normal, as a shock shared by all cells makes them.

    Their centre is `offset + slope` × the model's log-odds. Their standard deviation is exp(`log_spread`)
    where the model expects half the cells bad, and falls toward the ends by the power `tightening`, because
    coupling amplifies a shock less there.

    Methods take (T,) counts of bad and known cells, and the shares that the model expects.
    """

    offset: float
    slope: float
    log_spread: float
    tightening: float

    @classmethod
    def fit(cls, bad: Ints, known: Ints, modelled: Floats) -> "CountScatter":
        """The likeliest scatter of a history."""
        orderings = gammaln(known + 1) - gammaln(bad + 1) - gammaln(known - bad + 1)

        def loss(values: Floats) -> float:
            peak, sharpness = cls(*values[:4])._peak(bad, known, modelled)
            incidents = _MOST_INCIDENTS * np.exp(values[4])
            healthy = np.log1p(-incidents) + orderings + peak - np.log(sharpness) / 2
            # A slight pull toward the model settles what a short or constant history leaves open.
            pull = values[0] ** 2 + (values[1] - 1) ** 2
            return float(pull - np.logaddexp(healthy, np.log(incidents / (known + 1))).sum())

        start = np.array([0.0, 1.0, -1.0, 0.0, -1.5])
        bounds = [(-5.0, 5.0), (0.0, 3.0), (-6.0, 1.5), (-0.5, 1.0), (-3.0, 0.0)]
        return cls(*minimize(loss, start, bounds=bounds).x[:4].tolist())

    def mean(self, modelled: Floats) -> Floats:
        """The expected shares of bad cells."""
        centre, spread = self._log_odds(modelled)
        nodes, weights = hermegauss(31)
        return np.asarray(expit(centre[:, None] + spread[:, None] * nodes) @ weights / weights.sum())

    def chance_of_at_least(self, bad: Ints, known: Ints, modelled: Floats) -> Floats:
        """The upper tail, from the signed root of the deviance, with Peizer and Pratt's continuity shift."""
        edge = np.maximum(bad - 0.5 + (1 - 2 * bad / known) / 6, _NEAR_ZERO)
        best = xlogy(edge, edge / known) + xlogy(known - edge, 1 - edge / known)
        root = np.sqrt(2 * np.maximum(best - self._peak(edge, known, modelled)[0], 0))
        above = logit(edge / known) > self._log_odds(modelled)[0]
        return np.where(bad == 0, 1.0, ndtr(np.where(above, -root, root)))

    def highest_count(self, known: Ints, modelled: Floats, chance: float) -> Ints:
        """The highest count that is reached with more than this chance."""
        low, high = np.zeros_like(known), known
        while np.any(low < high):
            middle = (low + high + 1) // 2
            reached = self.chance_of_at_least(middle, known, modelled) > chance
            low, high = np.where(reached, middle, low), np.where(reached, high, middle - 1)
        return low

    def _log_odds(self, modelled: Floats) -> tuple[Floats, Floats]:
        share = modelled.clip(_NEAR_ZERO, 1 - _NEAR_ZERO)
        spread = np.exp(self.log_spread) * (4 * share * (1 - share)) ** self.tightening
        return self.offset + self.slope * logit(share), spread

    def _peak(self, bad: Ints | Floats, known: Ints, modelled: Floats) -> tuple[Floats, Floats]:
        """The height and relative curvature of the joint log-density's peak, for Laplace's approximation."""
        centre, spread = self._log_odds(modelled)
        variance, share = spread**2, (bad + 0.5) / (known + 1)
        odds = centre + (logit(share) - centre) * (1 - 1 / (1 + variance * known * share * (1 - share)))
        for _ in range(_NEWTON_STEPS):
            share = expit(odds)
            sharpness = 1 + variance * known * share * (1 - share)
            odds += np.clip((variance * (bad - known * share) - odds + centre) / sharpness, -2, 2)
        binomial = bad * log_expit(odds) + (known - bad) * log_expit(-odds)
        return binomial - (odds - centre) ** 2 / (2 * variance), sharpness
