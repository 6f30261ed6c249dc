"""Which actions are done, and in which quarter."""

import math

import numpy as np

from cellfield.capacity.planning.outlook import EXHAUSTED, Outlook, PlanInputs
from cellfield.capacity.planning.remedies import Remedies
from cellfield.core.arrays import Bools, Floats, Ints


def schedule_actions(
    inputs: PlanInputs, remedies: Remedies, without_plan: Outlook
) -> tuple[Remedies, Floats, Ints, Bools]:
    """The actions as the budget allows them, and the last three fields of `PlanAnswers`."""
    relieved = _relieved_loads(inputs, remedies, without_plan)
    quarters, is_unfunded = _schedule(inputs, remedies, relieved, math.inf)
    if inputs.budget is not None and remedies.costs[quarters > 0].sum() > inputs.budget:
        remedies, relieved = _sized_to_budget(inputs, remedies, relieved, quarters > 0, without_plan)
        quarters, is_unfunded = _schedule(inputs, remedies, relieved, inputs.budget)
    return remedies, relieved, quarters, is_unfunded


def _chances_after(inputs: PlanInputs, remedies: Remedies, factors: Floats, is_done: Bools) -> Floats:
    return inputs.chances(inputs.as_felt(factors, remedies.applied(factors, is_done, inputs.loads)))


def _relieved_loads(inputs: PlanInputs, remedies: Remedies, without_plan: Outlook) -> Floats:
    """(N,) each cell's fall in bad load if every action is done when its cell runs out, by quarters."""
    months = np.minimum(np.arange(2, inputs.months + 2, 3), inputs.months).tolist()
    total = np.zeros(len(inputs.loads))
    for month in months:
        factors = inputs.growth.factors(month)
        is_done = (remedies.kept < 1) & without_plan.is_exhausted[: month + 2].any(axis=0)
        after = remedies.kept * _chances_after(inputs, remedies, factors, is_done)
        total += is_done * factors * inputs.loads * (without_plan.chances[month] - after)
    return total / len(months)


def _sized_to_budget(
    inputs: PlanInputs, remedies: Remedies, relieved: Floats, is_needed: Bools, without_plan: Outlook
) -> tuple[Remedies, Floats]:
    """The actions and their relief, with one carrier where the rest of an action is not worth the money.

    Otherwise the most overloaded cells, whose actions cost most, would be the first to get nothing.
    """
    assert inputs.budget is not None
    n_cells, carrier_cost = len(relieved), inputs.costs.add_carrier
    is_alone = np.bincount(remedies.payers, minlength=n_cells) == 1
    can_cut = is_alone & (remedies.carriers > 0) & (remedies.costs > carrier_cost)
    if not can_cut.any():
        return remedies, relieved
    of_one = _relieved_loads(inputs, remedies.cut_to_one_carrier(can_cut, carrier_cost), without_plan)
    can_cut &= of_one * remedies.costs > relieved * carrier_cost
    # An action that can be cut competes for the money in two parts: its first carrier, and the rest.
    costs = np.concatenate([can_cut * carrier_cost, remedies.costs - can_cut * carrier_cost])
    gains = np.concatenate(
        [can_cut * of_one, np.bincount(remedies.payers, relieved, n_cells) - can_cut * of_one]
    )
    ranking = _best_value_first(gains, costs)
    wanted = ranking[np.tile(is_needed, 2)[ranking]]
    has_first, has_rest = _affordable(wanted, costs, inputs.budget).reshape(2, -1)
    is_cut = can_cut & has_first & ~has_rest
    return remedies.cut_to_one_carrier(is_cut, carrier_cost), np.where(is_cut, of_one, relieved)


def _best_value_first(gains: Floats | Ints, costs: Floats) -> Ints:
    return np.argsort(-gains / np.maximum(costs, 1e-12), stable=True)


def _schedule(inputs: PlanInputs, remedies: Remedies, relieved: Floats, money: float) -> tuple[Ints, Bools]:
    """(N,) each action's quarter, and whether it is left out for lack of money.

    An action is done in the quarter in which its cell would run out, given the actions before it. Money is
    kept back for later actions that relieve more for their cost.
    """
    n_cells, payers = len(relieved), remedies.payers
    ranking = _best_value_first(np.bincount(payers, relieved, n_cells), remedies.costs)
    quarters = np.zeros(n_cells, int)

    def needed(first_month: int, last_month: int) -> Bools:
        """(N,) the payers of the actions that are still to do, and whose cells run out in these months."""
        chances = _chances_after(inputs, remedies, inputs.peak_factors(first_month, last_month), quarters > 0)
        runs_out = (chances > EXHAUSTED) & (remedies.kept < 1) & (quarters == 0)
        return np.bincount(payers, runs_out, n_cells) > 0

    is_unfunded = np.zeros(n_cells, bool)
    for quarter, month in enumerate(range(0, inputs.months, 3), 1):
        is_due = is_bought = needed(month, month + 3)
        if money < math.inf and is_due.any():
            wanted = ranking[needed(month, inputs.months)[ranking]]
            is_bought = is_due & _affordable(wanted, remedies.costs, money)
        quarters[is_bought[payers]] = quarter
        money -= remedies.costs[is_bought].sum()
        is_unfunded |= is_due[payers]
    return quarters, is_unfunded & (quarters == 0)


def _affordable(wanted: Ints, costs: Floats, money: float) -> Bools:
    """(N,) the actions that `money` buys in the order `wanted`, passing over those that cost too much."""
    is_bought = np.zeros(len(costs), bool)
    for cell, cost in zip(wanted.tolist(), costs[wanted].tolist(), strict=True):
        # Costs such as 0.1 do not add up exactly.
        if cost <= max(money, 0) + 1e-9 * cost:
            is_bought[cell], money = True, money - cost
    return is_bought
