"""How unlikely each patch's excess of bad cells is under the coupled model, and which cells to name."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, logit

from cellfield.arrays import Bools, Floats, Ints
from cellfield.model import Model
from cellfield.monitoring.patches import Patches

# Coupling lowers a patch's divergence by a factor that varies with load. On average the factor is the patch's
# variance inflation, so the inflation seen in a history bounds it where the model is wrong.
_LEAST, _MOST = 0.5, 1.6
# Mean-field theory gives 4, and overstates order.
_COHESION = 3.6
# A fault worth an alarm is at least this many standard deviations.
_SMALLEST_FAULT = 3.0
_LIKELY_PATCHES = 200
_REFINEMENTS = 12
# The weight of each further lag in a series' long memory.
_FADING = 0.93


class Regions:
    """The patches of a model's network."""

    def __init__(self, model: Model) -> None:
        self.model, self.patches, self._neighbours = model, Patches(model.network), model.network.matrix

    @cached_property
    def _cohesion(self) -> Floats:
        """(P,) the energy that a patch's own edges gain per squared excess, in mean-field theory."""
        inside = self.patches.edge_sums(np.broadcast_to(self.model.coupling, self.model.network.n_edges))
        return np.asarray(_COHESION * inside / self.patches.sizes**2 / (self.model.n_states - 1), np.float32)

    def deviations(self, events: Floats, chances: Floats, inflation: Floats) -> Floats:
        """(P,) normal scores of the excess, from (q - 1, N) events and chances, zero where unknown."""
        excess, independent = self.patches.divergences(events, chances)
        coupled = independent - self._cohesion * excess**2
        independent /= inflation
        np.clip(coupled, _LEAST * independent, _MOST * independent, out=coupled)
        return np.asarray(np.copysign(np.sqrt(2 * coupled), excess))

    def evidence(self, deviations: Floats) -> Floats:
        """(P,) the log of each patch's prior times its likelihood ratio for a fault."""
        size = np.maximum(deviations, _SMALLEST_FAULT)
        return np.asarray(size * (deviations - size / 2) + self.patches.log_prior)

    def membership(self, evidence: Floats) -> Floats:
        """(N,) each node's chance of being in the fault, among the patches that overlap the likeliest."""
        likely = np.flatnonzero(evidence > evidence.max() - 7)
        likely = likely[np.argsort(-evidence[likely], kind="stable")[:_LIKELY_PATCHES]]
        best, chances = np.zeros((2, self.model.network.n_nodes))
        best[self.patches.nodes(likely[0])] = 1
        total = 0.0
        for patch, weight in zip(likely.tolist(), np.exp(evidence[likely] - evidence.max()), strict=True):
            if best[nodes := self.patches.nodes(patch)].any():
                chances[nodes] += weight
                total += weight
        return chances / total

    def place(self, evidence: Floats, events: Floats, chances: Floats, among: Bools) -> Ints:
        """The likeliest fault's nodes `among` some, the surest first. Its edge follows their states."""
        membership, events, chances = self.membership(evidence), events * among, chances * among
        inside = membership >= membership.max() / 2
        seen, expected = (
            (values[:, inside].sum() + 0.5) / (values[:, inside].size + 1) for values in (events, chances)
        )
        tilt = float(np.clip(logit(seen) - logit(expected), 0.5, 4))
        own = (tilt * events - np.log1p(chances * np.expm1(tilt))).mean(axis=0)
        belief, prior = membership, logit(membership.clip(0.12, 0.8))
        for _ in range(_REFINEMENTS):
            around = self._neighbours @ (2 * belief - 1) / np.maximum(self.model.network.degrees, 1)
            belief = expit(prior + 0.8 * own + 2.5 * around) * self.near(belief > 0.5, inside)
        nodes = np.flatnonzero(chosen if (chosen := among & (belief > 0.45)).any() else among & inside)
        return nodes[np.argsort(-(belief[nodes] + events[-1, nodes]).round(2), kind="stable")]

    def near(self, region: Bools, also: Bools | bool = False) -> Bools:
        """(N,) a region and its neighbours."""
        region = region | also
        return np.asarray(region | (self._neighbours @ region > 0))

    def groups(self, nodes: Ints) -> Ints:
        """A number for each of these nodes, shared by those that steps of one or two edges join."""
        rows = self._neighbours[nodes]
        return np.asarray(connected_components(rows[:, nodes] + rows @ rows.T, directed=False)[1])

    def suspects(self, events: Floats, chances: Floats) -> Ints:
        """The cells that are not good, by how much worse than expected they and their neighbours are."""
        surprise = (events - chances).sum(axis=0)
        suspicion = surprise + self._neighbours @ surprise / np.maximum(self.model.network.degrees, 1)
        nodes = np.flatnonzero(events[0])
        return nodes[np.argsort(-suspicion[nodes].round(2), kind="stable")]


@dataclass(eq=False)
class Moments:
    """Running sums over a history of each series' excess, for its variance inflation and its memory."""

    squares: Floats
    variances: Floats
    products: Floats
    last: Floats
    long_products: Floats
    past: Floats

    @classmethod
    def zero(cls, count: int) -> "Moments":
        return cls(*np.zeros((6, count), np.float32))

    def add(self, excess: Floats, variance: Floats) -> None:
        self.squares += excess * excess
        self.variances += variance
        self.products += excess * self.last
        self.long_products += excess * self.past
        self.last, self.past = excess, excess + _FADING * self.past

    @property
    def inflation(self) -> Floats:
        """The variance, as a multiple of what independent cells would give."""
        return np.maximum((self.squares + 3) / (self.variances + 3), 0.5)

    @property
    def novelty(self) -> Floats:
        """What one snapshot adds to the one before it, as a share of an independent one."""
        correlation = (self.products / (self.squares + 3)).clip(0, 0.95)
        # A level that lasts a day under hourly noise hardly shows at one lag. One series tells little of it.
        lasting = max(float(np.median(self.long_products / (self.squares + 3))), 0)
        return np.asarray(np.minimum((1 - correlation) / (1 + correlation), 1 / (1 + 2 * lasting)))


def log_total(evidence: Floats) -> float:
    """The log of the sum of the exponentials."""
    top = evidence.max()
    return float(top + np.log(np.exp(np.maximum(evidence - top, -60)).sum()))
