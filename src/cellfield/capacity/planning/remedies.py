"""The cheapest action that keeps each cell from being exhausted.

An action takes a share of a cell's load away. A new carrier is like the cell, and they share its load
equally. A new site takes what the simulator says of the sector's exhausted cells, or else half their load.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cellfield.core.arrays import Bools, Floats, Ints

# No more of a cell's load is moved, since carriers differ in reach and in the phones that support them.
MOST_MOVED_SHARE = 0.5
_KEPT_BESIDE_SITE = 0.5


class Costs(NamedTuple):
    """The cost of each kind of action, in any one unit. The defaults are only relative."""

    move_load: float = 1.0
    add_carrier: float = 10.0
    add_site: float = 100.0


class Remedy(NamedTuple):
    """One cell's action.

    Attributes:
        kind: a field of `Costs`.
        kept: the share of its load that the cell keeps.
        payer: the cell whose row holds the cost: itself, or the first of those that share a new site.
        carriers: how many are added.
        target: the cell that the load moves to, or -1.
    """

    cell: int
    kind: str
    cost: float
    kept: float
    payer: int
    carriers: int = 0
    target: int = -1


@dataclass(frozen=True, eq=False)
class Remedies:
    """The fields of `Remedy` for all N cells. `kinds` is empty for a cell with none."""

    kinds: list[str]
    costs: Floats
    kept: Floats
    payers: Ints
    carriers: Ints
    targets: Ints

    @classmethod
    def of(cls, remedies: list[Remedy], n_cells: int) -> "Remedies":
        rows = [Remedy(cell, "", 0.0, 1.0, cell) for cell in range(n_cells)]
        for remedy in remedies:
            rows[remedy.cell] = remedy
        _, kinds, costs, kept, payers, carriers, targets = zip(*rows, strict=True)
        return cls(list(kinds), *map(np.array, (costs, kept, payers, carriers, targets)))

    def cut_to_one_carrier(self, is_cut: Bools, carrier_cost: float) -> "Remedies":
        """With a single carrier in place of some cells' actions."""
        return replace(
            self,
            kinds=np.where(is_cut, "add_carrier", self.kinds).tolist(),
            costs=np.where(is_cut, carrier_cost, self.costs),
            kept=np.where(is_cut, 0.5, self.kept),
            carriers=np.where(is_cut, 1, self.carriers),
        )

    def applied(self, factors: Floats, is_done: Bools, loads: Floats) -> Floats:
        """(N,) the factors on today's busy-hour `loads`, once some of the actions are done.

        Moved load arrives as if both cells had the same busy hour, which is the worst case.
        """
        left = np.where(is_done, factors * self.kept, factors)
        moves = np.flatnonzero(is_done & (self.targets >= 0))
        targets = self.targets[moves]
        gains = (factors - left)[moves] * loads[moves] / loads[targets]
        return np.asarray(left + np.bincount(targets, gains, len(left)))


def choose_remedies(
    loads: Floats,
    limits: Floats,
    is_short: Bools,
    can_receive: Bools,
    sectors: Ints,
    costs: Costs,
    max_carriers: int,
    beside_site: Floats,
) -> Remedies:
    """An action for each cell that `is_short`, from (N,) `loads` at their peak and the `limits` on them.

    `beside_site` (N,) is the share that a cell keeps beside a new site, or NaN.
    """
    beside_site = np.nan_to_num(beside_site, nan=_KEPT_BESIDE_SITE)
    members: dict[int, list[int]] = defaultdict(list)
    affected = np.flatnonzero(np.isin(sectors, sectors[is_short]))
    for cell in affected[np.argsort(-loads[affected] / limits[affected], kind="stable")].tolist():
        members[sectors[cell]].append(cell)
    remedies = []
    for cells in members.values():
        short = {cell: (float(loads[cell]), float(limits[cell])) for cell in cells if is_short[cell]}
        others = {cell: (float(loads[cell]), float(limits[cell])) for cell in cells if can_receive[cell]}
        free = max(max_carriers - len(cells), 0)
        with_site = _with_site(short, free, costs, beside_site)
        without = _without_site(short, others, free, costs)
        is_cheaper = without and sum(each.cost for each in without) <= with_site[0].cost
        remedies += without if is_cheaper else with_site
    return Remedies.of(remedies, len(loads))


# {cell: (its load, its limit)}, with the fullest first.
_LoadsAndLimits = dict[int, tuple[float, float]]


def _without_site(
    short: _LoadsAndLimits, others: _LoadsAndLimits, free_carriers: int, costs: Costs
) -> list[Remedy]:
    """A move or carriers for each short cell of a sector; or nothing, if one of them can have neither."""
    rooms = {cell: limit - load for cell, (load, limit) in others.items()}
    remedies, moves = [], {}
    for cell, (load, limit) in short.items():
        count, target = max(math.ceil(load / limit) - 1, 1), max(rooms, key=rooms.__getitem__, default=-1)
        carriers_cost = count * costs.add_carrier if count <= free_carriers else math.inf
        can_move = target >= 0 and load - limit <= min(rooms[target], MOST_MOVED_SHARE * load)
        if can_move and costs.move_load <= carriers_cost:
            moves[cell] = target
            rooms[target] -= load - limit
        elif count <= free_carriers:
            remedies.append(Remedy(cell, "add_carrier", carriers_cost, 1 / (1 + count), cell, count))
            free_carriers -= count
        else:
            return []
    for cell, target in moves.items():
        # The room that is left is shared between the target and its senders, as a margin for all.
        (load, limit), margin = short[cell], rooms[target] / (1 + list(moves.values()).count(target))
        kept = max((limit - margin) / load, 1 - MOST_MOVED_SHARE)
        remedies.append(Remedy(cell, "move_load", costs.move_load, kept, cell, 0, target))
    return remedies


def _with_site(short: _LoadsAndLimits, free_carriers: int, costs: Costs, kept: Floats) -> list[Remedy]:
    """One site for all short cells of a sector, and as many carriers as they still need and can have."""
    counts = {}
    for cell, (load, limit) in short.items():
        counts[cell] = min(math.ceil(kept[cell] * load / limit) - 1, free_carriers)
        free_carriers -= counts[cell]
    payer, cost = next(iter(short)), costs.add_site + costs.add_carrier * sum(counts.values())
    return [
        Remedy(cell, "add_site", cost * (cell == payer), float(kept[cell]) / (1 + count), payer, count)
        for cell, count in counts.items()
    ]
