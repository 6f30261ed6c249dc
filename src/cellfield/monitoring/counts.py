"""How the number of bad cells scatters around the share that a model expects."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit
from scipy.stats import betabinom

from cellfield.arrays import Floats, Ints

# The share of a history that is taken to be incidents, which must not widen the scatter.
_INCIDENT_SHARE = 0.01
_NEAR_ZERO = 1e-6
# A higher concentration changes nothing but the rounding error.
_BINOMIAL = 1e6


@dataclass(frozen=True)
class CountScatter:
    """A beta-binomial count. Its mean's log-odds are `offset + slope` × the model's.

    The lower the `concentration`, the more cells turn bad together. It is given for a mean of one half, and
    grows toward the ends by the power `tightening`, because a shared cause moves few cells there.
    """

    offset: float
    slope: float
    concentration: float
    tightening: float

    @classmethod
    def fit(cls, bad: Ints, known: Ints, modelled: Floats) -> "CountScatter":
        """The likeliest scatter for (T,) counts of bad and known cells, and the model's expected shares."""

        def scatter_of(values: Floats) -> "CountScatter":
            return cls(values[0], values[1], np.exp(values[2]), values[3])

        def loss(values: Floats) -> float:
            scatter = scatter_of(values)
            healthy = np.log1p(-_INCIDENT_SHARE) + betabinom.logpmf(bad, known, *scatter._shapes(modelled))
            # A slight pull toward the model settles what a short or constant history leaves open.
            pull = values[0] ** 2 + (values[1] - 1) ** 2
            return float(pull - np.logaddexp(healthy, np.log(_INCIDENT_SHARE / (known + 1))).sum())

        start = np.array([0.0, 1.0, 3.0, 1.0])
        options = {"initial_simplex": np.vstack([start, start + np.eye(4) / 2]), "xatol": 1e-3, "fatol": 1e-3}
        bounds = [(-5.0, 5.0), (0.0, 3.0), (-3.0, 12.0), (0.0, 3.0)]
        return scatter_of(minimize(loss, start, bounds=bounds, method="Nelder-Mead", options=options).x)

    def mean(self, modelled: Floats) -> Floats:
        """The expected shares of bad cells."""
        return np.asarray(expit(self.offset + self.slope * logit(modelled.clip(_NEAR_ZERO, 1 - _NEAR_ZERO))))

    def tails(self, bad: Ints, known: Ints, modelled: Floats, rate: float) -> Floats:
        """(3, T) the chance of `bad` or more, and the band that leaves out `rate` on each side."""
        result = np.empty((3, len(bad)))
        for row, (count, total, a, b) in enumerate(zip(bad, known, *self._shapes(modelled), strict=True)):
            # SciPy's quantiles sum the distribution anew at each step of a search; this sums it once.
            steps = np.arange(total)
            ratios = (total - steps) * (steps + a) / ((steps + 1) * (total - steps - 1 + b))
            log_weights = np.concatenate([[0], np.cumsum(np.log(ratios))])
            at_least = np.cumsum(np.exp(log_weights - log_weights.max())[::-1])[::-1]
            at_least /= at_least[0]
            low, high = np.count_nonzero(at_least > 1 - rate) - 1, np.count_nonzero(at_least > rate) - 1
            result[:, row] = at_least[count], low / total, high / total
        return result

    def _shapes(self, modelled: Floats) -> tuple[Floats, Floats]:
        mean = self.mean(modelled).clip(_NEAR_ZERO, 1 - _NEAR_ZERO)
        concentration = np.minimum(self.concentration / (4 * mean * (1 - mean)) ** self.tightening, _BINOMIAL)
        return concentration * mean, concentration * (1 - mean)
