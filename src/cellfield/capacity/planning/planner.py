"""The month in which each cell is exhausted, and a schedule of actions within a budget."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from cellfield.capacity.planning.growth import Z_90
from cellfield.capacity.planning.outlook import EXHAUSTED, NEVER, Outlook, PlanInputs, monthly_outlook
from cellfield.capacity.planning.quarters import schedule_actions
from cellfield.capacity.planning.remedies import MOST_MOVED_SHARE, Remedies, choose_remedies
from cellfield.core.arrays import Bools, Floats, Ints
from cellfield.core.progress import Progress

# From the cells that each new site is for, to (N,) the share of its load that each then keeps, or NaN.
SiteTrials: TypeAlias = Callable[[list[Ints]], Floats]

# An action must leave a cell this far under the load that exhausts it.
_MARGIN = 0.95
_SEARCH_ROUNDS, _FIRST_LOG_STEP = 16, 0.4
# The most that moves may multiply a nearly idle carrier's load by. The search reaches no further.
_MOST_GAIN = 50


@dataclass(frozen=True, eq=False)
class PlanAnswers:
    """The outlook with and without the plan, and the plan.

    Attributes:
        early, late: the outlook without the plan at the ends of the 90% range of growth and prediction.
        relieved: (N,) the load that each action keeps out of bad cells, as a mean over the months.
        quarters: (N,) when each action is done, from 1; 0 if it is not. It serves from the quarter's start.
        is_unfunded: (N,) the actions that are needed, and that the budget does not reach.
    """

    inputs: PlanInputs
    without_plan: Outlook
    early: Outlook
    late: Outlook
    with_plan: Outlook
    remedies: Remedies
    relieved: Floats
    quarters: Ints
    is_unfunded: Bools

    @property
    def start_months(self) -> Ints:
        """(N,) the first month in which each action serves; 0 without one."""
        return _start_months(self.quarters)


def make_plan(inputs: PlanInputs, progress: Progress, site_trials: SiteTrials | None = None) -> PlanAnswers:
    """Follow the growth month by month, choose each exhausted cell's action, and schedule the actions."""
    growth = inputs.growth

    def without_actions(errors: float) -> Outlook:
        def factors(month: int) -> Floats:
            log_sd = np.hypot(growth.log_sd(month), inputs.load_errors)
            return np.asarray(growth.factors(month) * np.exp(errors * log_sd))

        return monthly_outlook(inputs, factors)

    outlooks = []
    for errors in (0.0, Z_90, -Z_90):
        outlooks.append(without_actions(errors))
        progress(0.2 * len(outlooks))
    without_plan, early, late = outlooks
    remedies = _remedies(inputs, without_plan.first_months() != NEVER, site_trials)
    remedies, relieved, quarters, is_unfunded = schedule_actions(inputs, remedies, without_plan)
    progress(0.8)
    starts = np.where(quarters > 0, _start_months(quarters), inputs.months + 1)
    with_plan = monthly_outlook(
        inputs,
        lambda month: remedies.applied(growth.factors(month), starts <= month, inputs.loads),
        by_actions=True,
    )
    progress(1.0)
    return PlanAnswers(
        inputs, without_plan, early, late, with_plan, remedies, relieved, quarters, is_unfunded
    )


def _start_months(quarters: Ints) -> Ints:
    return np.maximum(3 * quarters - 2, 0)


def _remedies(inputs: PlanInputs, is_exhausted: Bools, site_trials: SiteTrials | None) -> Remedies:
    """The actions that last to the end, for the cells that would be short of capacity by then."""
    sectors, peak = inputs.sectors, inputs.peak_factors(0, inputs.months)
    is_short = is_exhausted & inputs.needs_capacity
    offered = MOST_MOVED_SHARE * np.bincount(sectors, is_short * peak * inputs.loads)[sectors]
    can_receive = inputs.is_sound & ~is_exhausted & (offered > 0)
    loads = np.where(is_short | can_receive, inputs.loads, 1.0)
    highest = np.minimum(inputs.as_felt(peak, peak + can_receive * offered / loads), _MOST_GAIN * peak)
    felt = _exhausting_factors(inputs, highest, is_short | can_receive)
    # The inverse of `as_felt`.
    limits = _MARGIN * peak * (felt / peak) ** inputs.elasticities
    choose = partial(
        choose_remedies,
        peak * loads,
        limits * loads,
        is_short,
        can_receive,
        sectors,
        inputs.costs,
        inputs.max_carriers,
    )
    remedies = choose(np.full(len(peak), np.nan))
    cells = np.flatnonzero(np.array(remedies.kinds) == "add_site")
    if site_trials is None or not len(cells):
        return remedies
    by_site = defaultdict(list)
    for cell in cells[np.argsort(limits[cells] / peak[cells], kind="stable")]:
        by_site[remedies.payers[cell]].append(cell)
    return choose(site_trials([np.array(each) for each in by_site.values()]))


def _exhausting_factors(inputs: PlanInputs, highest: Floats, is_sought: Bools) -> Floats:
    """(N,) factors up to `highest` at which the cells that are sought are all just exhausted, together.

    No cell can then be exhausted at lower factors. A bisection would fail, since each cell's answer moves
    with its neighbours' load. So each takes steps, which it halves whenever it turns.
    """
    cuts, directions = np.zeros((2, len(highest)))
    steps = np.full(len(highest), _FIRST_LOG_STEP)
    for _ in range(_SEARCH_ROUNDS if is_sought.any() else 0):
        is_over = is_sought & (inputs.chances(highest * np.exp(-cuts)) > EXHAUSTED)
        turned = np.where(is_over, 1.0, -1.0 * (cuts > 0))
        steps[turned * directions < 0] /= 2
        cuts, directions = np.maximum(cuts + turned * steps, 0), turned
    return np.asarray(highest * np.exp(-cuts))
