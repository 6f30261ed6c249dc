"""The share of bad cells as every cell's load grows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtri, softmax

from cellfield.arrays import Floats, Ints
from cellfield.compute import Progress
from cellfield.errors import ConvergenceError
from cellfield.estimation import Fit
from cellfield.model import Model
from cellfield.whatif.reference import Reference

_LIMIT_ABOVE_REFERENCE = 0.1
_TOP_GROWTHS = (0.25, 0.5, 1.0, 2.0)
_STEPS = 10
_DRAWS = 64
# Large networks get fewer plausible models: their parameters are better known, and their draws cost more.
_MOST_MODELS, _FEWEST_MODELS, _NODES_TIMES_MODELS = 16, 4, 20_000


@dataclass(frozen=True)
class Refusal:
    """Why there is no stress result. `rule_may_help` if another rule for bad cells could give one."""

    reason: str
    rule_may_help: bool = False


@dataclass(frozen=True, eq=False)
class StressCurve:
    """Shares of bad cells at G growths of the reference loads. A growth of 0.2 is 20% more load.

    Attributes:
        growth, expected: (G,).
        low, high: (G,) the band that holds 90% of busy hours, with the parameters' uncertainty and the shock.
        uncoupled: (G,) the expected share if each cell's neighbours stayed in their reference states. None
            unless the data show coupling between sites.
        limit: the reference share plus 10 points.
        headroom: the growth at which `expected` passes the limit; None if it does not within `growth`.
        headroom_range: the central 90% of that under the parameters' uncertainty; None past the curve's end.
        growth_seen: larger growths lie beyond the network loads of the history.
    """

    growth: Floats
    expected: Floats
    low: Floats
    high: Floats
    uncoupled: Floats | None
    limit: float
    headroom: float | None
    headroom_range: tuple[float | None, float | None]
    growth_seen: float


def stress_curve(
    fit: Fit, reference: Reference | None, seed: int = 0, progress: Progress | None = None
) -> StressCurve | Refusal:
    """The curve and the headroom; or a refusal, unless bad states clearly rise with load."""
    sensitivity = fit.sensitivity
    if reference is None:
        return Refusal("There is no load. Name a measure of demand, such as connected users, with --load.")
    if any(note.code == "separated" for note in fit.notes) or np.isnan(sensitivity.estimate):
        return Refusal(sensitivity.reason)
    if sensitivity.identified and sensitivity.high < 0:
        return Refusal(
            "Cells are bad less often as load rises, so here bad does not mean congested. Likely the rule "
            "catches idle cells, or the load counts served traffic, which falls in a jam.",
            rule_may_help=True,
        )
    if not sensitivity.identified or sensitivity.low <= 0:
        return Refusal(
            "Bad states do not clearly rise with load. Likely the rule measures something other than "
            "congestion, the load is not a measure of demand, or the data are too few.",
            rule_may_help=True,
        )
    if np.nanmin(reference.loads) < 0:
        return Refusal("Some loads are negative, as in dBm, so growth has no meaning. Use a linear unit.")
    try:
        return _curve(fit, reference, seed, progress or (lambda share: None))
    except ConvergenceError as error:
        return Refusal(f"The simulation did not settle. {error}")


def _curve(fit: Fit, reference: Reference, seed: int, progress: Progress) -> StressCurve:
    network = fit.model.network
    fitted = _BusyHours(fit.model, reference, seed, 4 * _DRAWS if network.n_nodes < 2000 else _DRAWS)
    limit = fitted.shares(0).mean() + _LIMIT_ABOVE_REFERENCE
    # End the curve well past the headroom, so that its range fits too.
    top = next((top for top in _TOP_GROWTHS if fitted.shares(top / 2).mean() > limit), _TOP_GROWTHS[-1])
    growth = np.linspace(0, top, _STEPS + 1)
    expected = np.array([fitted.shares(each).mean() for each in growth])

    count = int(np.clip(_NODES_TIMES_MODELS // network.n_nodes, _FEWEST_MODELS, _MOST_MODELS))
    shares = np.empty((count, len(growth), _DRAWS))
    for number, model in enumerate(fit.plausible_models(count, seed)):
        hours = _BusyHours(model, reference, seed + 1 + number, _DRAWS)
        shares[number] = [hours.shares(each) for each in growth]
        progress((number + 1) / count)
    low, high = np.quantile(shares, [0.05, 0.95], axis=(0, 2))
    rise, margin = expected - expected[0], ndtri(0.95) * _rise_spread(shares.mean(axis=2))

    spreads = fit.coupling.identified and fit.coupling.low > 0 and not network.within_site.all()
    return StressCurve(
        growth,
        expected,
        low,
        high,
        fitted.shares_without_knock_on(growth) if spreads else None,
        float(limit),
        _crossing(growth, rise),
        (_crossing(growth, rise + margin), _crossing(growth, rise - margin)),
        reference.growth_seen,
    )


def _rise_spread(curves: Floats) -> Floats:
    """(G,) how much (M, G) curves differ in their rise from the reference."""
    return np.asarray(np.std(curves - curves[:, :1], axis=0, ddof=1))


def _crossing(growth: Floats, rise: Floats) -> float | None:
    step = int(np.argmax(rise > _LIMIT_ABOVE_REFERENCE))
    around = slice(step - 1, step + 1)
    return float(np.interp(_LIMIT_ABOVE_REFERENCE, rise[around], growth[around])) if step else None


class _BusyHours:
    """Simulated busy hours. Each keeps its day and its shock as load grows, which keeps the curve smooth."""

    def __init__(self, model: Model, reference: Reference, seed: int, draws: int) -> None:
        self.model, self.seed = model, seed
        # Cells with no load in the busy hour are not counted.
        self.counted = ~np.isnan(reference.loads).all(axis=0)
        self.loads = reference.loads[np.arange(draws) % len(reference.loads)]
        self.shocks = model.shock_sd * ndtri((np.arange(draws) + 0.5) / draws)[:, None, None]

    def shares(self, growth: float) -> Floats:
        """(draws,) the share of bad cells in each."""
        return np.asarray(np.mean(self._labels(growth)[:, self.counted] == self.model.n_states - 1, axis=1))

    def shares_without_knock_on(self, growths: Floats) -> Floats:
        """(G,) the mean chance of being bad, given the grown loads and the neighbours' reference states."""
        network, labels = self.model.network, self._labels(0)
        starts, nodes, edges = network.adjacency
        weights = np.broadcast_to(self.model.coupling, network.n_edges)[edges]
        couplings = sparse.csr_array((weights, nodes, starts), shape=(network.n_nodes,) * 2)
        pull = np.stack([(labels == state) @ couplings for state in range(self.model.n_states)], axis=2)
        steps = (np.pad(self._fields(each).cumsum(axis=2), [(0, 0), (0, 0), (1, 0)]) for each in growths)
        return np.array([softmax(2 * (own + pull), axis=2)[:, self.counted, -1].mean() for own in steps])

    def _fields(self, growth: float) -> Floats:
        return np.asarray(self.model.fields(self.loads * (1 + growth)) + self.shocks)

    def _labels(self, growth: float) -> Ints:
        return self.model.engine.draw(self._fields(growth), self.seed)
