"""`Fit`: the fitted model with its intervals, checks and notes."""

import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from cellfield.core.arrays import Floats, Ints
from cellfield.core.errors import InputError
from cellfield.core.seeds import generator, seed_words
from cellfield.estimation.cross_validation import MIN_SNAPSHOTS, CrossFit
from cellfield.estimation.full.maximum_likelihood import full_uncertainty, maximise
from cellfield.estimation.history import Block
from cellfield.estimation.identification import Estimate, Note, separation, too_few_data, too_few_events
from cellfield.estimation.intervals import Uncertainty, pseudo_uncertainty
from cellfield.estimation.predictive_checks import FitCheck, check_fit
from cellfield.estimation.renumbering import Numbering
from cellfield.estimation.selection import Trial
from cellfield.estimation.solution import Solution
from cellfield.estimation.terms import Term
from cellfield.model.model import Model
from cellfield.parallel.threads import one_blas_thread

if TYPE_CHECKING:
    import polars as pl

# An interval wider than this, either side, and than half its estimate, says nothing useful. Sensitivity is
# per standard deviation of load here.
_VAGUE_HALF_WIDTH = 0.25
# A cause that a site's cells share is only roughly a coupling, and the misfit leaks into the coupling between
# sites. In uncoupled simulations the leak was up to a tenth of the coupling within sites.
_LEAK_SHARE = 0.15
# With less coupling than this, a bad neighbour raises the odds by under a tenth.
_LEAST_KNOCK_ON = math.log(1.1) / 4


@dataclass(eq=False, repr=False)
class Fit:
    """What `cellfield.fit` returns. All but `model`, `method` and `trials` is computed when first asked for.

    Attributes:
        model: the fitted `Model`. Its numbers are raw, whether or not the data identify them.
        method: "pseudo" or "full", whichever gave the model.
        trials: each optional term's test on held-out time; empty for a named structure.
    """

    _solution: Solution
    method: str
    trials: tuple[Trial, ...]
    _order: Ints  # the user's row for each snapshot
    _numbering: Numbering
    _seed: int

    def __post_init__(self) -> None:
        self.model: Model = self._numbering.restored(self._solution.model())
        self._design = self._solution.design

    @cached_property
    def coupling(self) -> Estimate:
        """The mean coupling over edges."""
        design = self._design
        if Term.COUPLING not in design.terms:
            return _not_estimable("The network has no edges, so coupling is not estimable.")
        weights = np.zeros(design.n_shared)
        weights[design.couplings] = np.bincount(design.edge_classes) / len(design.edge_classes)
        return self._estimate(weights, "coupling")

    @cached_property
    def coupling_between_sites(self) -> Estimate:
        """The mean coupling over edges that join different sites: `coupling`, unless held-out time favours
        another value within sites."""
        design, network = self._design, self.model.network
        if network.n_edges and network.within_site.all():
            return _not_estimable("Only cells of one site are joined.")
        if Term.SITE_COUPLING not in design.terms:
            return self.coupling
        return self._estimate(np.eye(design.n_shared)[design.couplings.start], "coupling between sites")

    @cached_property
    def coupling_within_sites(self) -> Estimate:
        """The mean coupling over edges inside a site: `coupling`, unless held-out time favours its own."""
        design = self._design
        if not self.model.network.within_site.any():
            return _not_estimable("No two cells of one site are joined.")
        if Term.SITE_COUPLING not in design.terms:
            return self.coupling
        return self._estimate(np.eye(design.n_shared)[design.couplings.start + 1], "coupling within sites")

    @property
    def spreads(self) -> bool:
        """Whether the data show that a bad cell makes neighbours at other sites worse.

        The coupling between sites must be large enough to matter, and exceed what misfit explains by three
        standard errors. Significance alone would not do, since in a large network every misfit has it.
        """
        between = self.coupling_between_sites
        if not between.identified or between.estimate < _LEAST_KNOCK_ON:
            return False
        within = self.coupling_within_sites.estimate if Term.SITE_COUPLING in self._design.terms else 0.0
        return between.estimate - 1.5 * (between.estimate - between.low) > _LEAK_SHARE * max(within, 0.0)

    @cached_property
    def sensitivity(self) -> Estimate:
        """The field's common response when a cell's load and its neighbours' rise together.

        It is per unit of load, or of its logarithm if the model's `load_transform` takes one.
        """
        design = self._design
        if Term.LOAD not in design.terms:
            reason = "There is no load, or it never varies, so the sensitivity is not estimable."
            return _not_estimable(reason)
        weights = np.zeros(design.n_shared)
        weights[design.loads] = 1
        return self._estimate(weights, "sensitivity", 1 / design.history.scale.spread)

    @cached_property
    def threshold(self) -> Estimate:
        """The common load from which the field favours the worst state, with Fieller's interval."""
        design, scale, sensitivity = self._design, self._design.history.scale, self.sensitivity
        if Term.LOAD not in design.terms:
            return sensitivity
        intercept, slope = np.zeros((2, design.n_shared))
        intercept[design.intercepts.stop - 1], slope[design.loads] = 1, 1
        shared = self._solution.parameters[: design.n_shared]
        # The threshold is -a / b. By polarisation, aa, bb and ab are the variances and the covariance of
        # a and b, times the squared critical value.
        a, b = float(intercept @ shared), float(slope @ shared)
        half_width = self._uncertainty.half_width
        aa, bb, plus = (half_width(each) ** 2 for each in (intercept, slope, intercept + slope))
        ab = float(np.clip((plus - aa - bb) / 2, -math.sqrt(aa * bb), math.sqrt(aa * bb)))
        with np.errstate(all="ignore"):
            estimate = float(scale.restore(-np.array(a) / b))
            if not sensitivity.identified or b * b <= bb:
                vague = "The sensitivity may be zero, and then a threshold means nothing."
                return Estimate(estimate, -math.inf, math.inf, False, sensitivity.reason or vague)
            ends = np.sort(np.roots([b * b - bb, 2 * (a * b - ab), a * a - aa]).real)
            return Estimate(estimate, *scale.restore(ends).tolist())

    @cached_property
    def ratio_r(self) -> float:
        """Rajala and Ritala's R, as published: Σ|Σ neighbours' states| / Σ|load - threshold|.

        It leaves out the coupling and the sensitivity and depends on the load's unit: prefer intervals.
        It is NaN without a threshold, and for more than two states.
        """
        history, threshold = self._design.history, np.reshape(self._solution.model().threshold, (-1, 1))
        if history.n_states > 2 or Term.LOAD not in self._design.terms:
            return math.nan

        def sums(block: Block) -> tuple[float, float]:
            spins = np.where(block.state_known, 2 * block.labels - 1, 0).astype(np.float32)
            of_neighbours = np.sum(np.abs(history.network.matrix @ spins), where=block.scored, dtype=float)
            gaps = history.scale.restore(block.loads) - threshold
            return of_neighbours, np.sum(np.abs(gaps), where=block.scored)

        above, below = history.total(sums)
        return float(above / below)

    @cached_property
    @one_blas_thread()
    def check(self) -> FitCheck | None:
        """The check of fit on held-out time, or None if there are too few snapshots to hold any out."""
        if self._design.history.n_snapshots < MIN_SNAPSHOTS:
            return None
        crossfit = CrossFit(self._solution)
        if self.method == "full":
            crossfit = replace(crossfit, refit=lambda whole, rows: maximise(whole, self._seed, rows=rows))
        return check_fit(crossfit, self._order, self._seed)

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        """What a reader must know before relying on the numbers."""
        network, coupling, check = self.model.network, self.coupling, self.check
        texts = {"too_few_data": too_few_data(self._solution), "separated": self._separation}
        if not network.n_edges:
            texts["no_edges"] = coupling.reason
        elif not coupling.identified:
            texts["coupling_unidentified"] = "" if self._unidentified_reason else coupling.reason
        elif coupling.low <= 0 <= coupling.high:
            texts["coupling_zero"] = (
                "Coupling is indistinguishable from zero: once load and shared causes are allowed for, "
                "a cell's state says nothing measurable about its neighbours'."
            )
        elif network.within_site.all():
            texts["sites_only"] = (
                "Only cells of one site are joined, so coupling cannot be told from a fault of the site. "
                "No claim is made of knock-on effects or tipping."
            )
        elif coupling.low > 0 and not self.spreads and not network.within_site.any():
            texts["coupling_slight"] = (
                "Coupling is too slight or too uncertain for any claim of knock-on effects or tipping."
            )
        elif coupling.low > 0 and not self.spreads:
            texts["sites_only"] = (
                "The cells of a site move together, but there is no clear coupling between sites. "
                "Faults of single sites look the same, so no claim is made of knock-on effects or tipping."
            )
        if check and check.fits_badly:
            texts["bad_fit"] = (
                f"The model fits badly: on held-out time its {check.nominal_coverage:.0%} band holds the "
                f"observed share of bad cells only {check.coverage:.0%} of the time. Something that the load "
                "does not capture moves the network, so treat predictions from load alone as rough."
            )
        return tuple(Note(code, text) for code, text in texts.items() if text)

    def plausible_models(self, count: int, seed: int = 0) -> list[Model]:
        """Models whose parameters are drawn from the fit's uncertainty."""
        if not isinstance(count, int | np.integer) or count < 0:
            raise InputError(f"The number of models must be a whole number from 0 up, not {count!r}.")
        rng, solution = generator(*seed_words(seed)), self._solution
        errors = (self._uncertainty.draw(rng) for _ in range(count))
        models = (replace(solution, parameters=solution.parameters + error).model() for error in errors)
        return [self._numbering.restored(model) for model in models]

    def table(self) -> "pl.DataFrame":
        """A row for each network-wide `parameter`, with the fields of its `Estimate`."""
        import polars as pl  # Slow to import, and a fit to arrays does not need it.

        names = "coupling", "coupling_between_sites", "sensitivity", "threshold", "coupling_within_sites"
        return pl.DataFrame([{"parameter": name} | asdict(getattr(self, name)) for name in names])

    def _repr_html_(self) -> str:
        notes = "".join(f"<p>{escape(note.text)}</p>" for note in self.notes)
        return f"<p><code>{escape(repr(self))}</code></p>{self.table()._repr_html_()}{notes}"

    def __repr__(self) -> str:
        return f"Fit({self.model!r}, method={self.method!r})"

    @cached_property
    @one_blas_thread()
    def _uncertainty(self) -> Uncertainty:
        return (full_uncertainty if self.method == "full" else pseudo_uncertainty)(self._solution, self._seed)

    @cached_property
    def _separation(self) -> str:
        return separation(self._solution)

    @cached_property
    def _unidentified_reason(self) -> str:
        """Why the data identify no parameter at all, or ""."""
        return self._separation or too_few_events(self._solution)

    def _estimate(self, weights: Floats, name: str, unit: float = 1.0) -> Estimate:
        """The estimate of a weighted sum of the network-wide parameters, multiplied by `unit`."""
        estimate = float(weights @ self._solution.parameters[: len(weights)])
        half_width, reason = self._uncertainty.half_width(weights), self._unidentified_reason
        if Term.NODE_INTERCEPT in self._design.terms:
            # A threshold for each cell biases the rest by up to two parts in T, however many cells there are
            # (Neyman and Scott, 1948). In a large network that is as much as their sampling error.
            half_width += 2 * abs(estimate) / self._design.history.n_snapshots
        if not reason and not half_width <= max(_VAGUE_HALF_WIDTH, abs(estimate) / 2):
            reason = f"The data do not identify the {name}: its interval is too wide to say anything."
        low, high = estimate - half_width, estimate + half_width
        return Estimate(estimate * unit, low * unit, high * unit, not reason, reason)


def _not_estimable(reason: str) -> Estimate:
    return Estimate(math.nan, math.nan, math.nan, False, reason)
