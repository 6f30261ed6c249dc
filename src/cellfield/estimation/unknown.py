"""Unknown states are integrated over, by stochastic expectation-maximisation.

A cell is scored only where its own state and load are known. A neighbour's unknown state is drawn from the
model, given all that is known, and redrawn as the fit improves. Leaving that neighbour out, or putting in its
usual state, would weaken the coupling.
"""

import math
from dataclasses import replace

import numpy as np

from cellfield.compute import map_threads
from cellfield.estimation.history import Block, History
from cellfield.estimation.pseudo import solve, step
from cellfield.estimation.solution import Solution
from cellfield.estimation.terms import Term
from cellfield.model.gibbs import LANES, Couplings, sweep_block

_SWEEPS = 3
_START_FORGOTTEN = 0.003
_SLOWEST_RATE = 0.95


def draw_first(history: History, seed: int) -> None:
    """Start each unknown state at a draw from its node's own shares of states."""
    if not history.unknown_neighbour_share:
        return
    bounds = np.cumsum(history.node_state_shares, axis=1)[:, :-1]
    for block in history.blocks:
        nodes, lanes = np.nonzero(~block.state_known)
        draws = np.random.default_rng((seed, block.rows.start)).random(len(nodes))
        block.labels[nodes, lanes] = np.sum(draws[:, None] > bounds[nodes], axis=1)


def redraw(solution: Solution, seed: tuple[int, ...], sweeps: int = _SWEEPS) -> None:
    """Move the unknown states of the solution's history by a few Gibbs sweeps, in place."""
    design, history = solution.design, solution.design.history
    couplings = Couplings(history.network, design.edge_couplings(solution.parameters))
    uncoupled = design.without_coupling(solution.coefficients)
    field_scatter = design.node_sensitivities(solution.coefficients)

    def of_block(block: Block) -> None:
        if block.state_known[:, : block.length].all():
            return
        rng = np.random.default_rng((*seed, block.rows.start))
        fields = np.diff(design.logits(block, uncoupled), axis=0) / 2
        fields += block.padded(solution.shocks.mean)
        nodes, lanes = np.nonzero(~(block.load_known | block.state_known)[:, : block.length])
        if len(nodes):
            scatter = field_scatter * history.node_load_scatter
            fields[:, nodes, lanes] += scatter[nodes] * rng.standard_normal(len(nodes))
        for first in range(0, block.width, LANES):
            part = np.s_[..., first : first + LANES]
            labels = np.ascontiguousarray(block.labels[part])
            part_fields = np.ascontiguousarray(fields[part].swapaxes(0, 1))
            sweep_block(
                couplings, part_fields, labels, sweeps, int(rng.integers(2**62)), ~block.state_known[part]
            )
            block.labels[part] = labels

    list(map_threads(of_block, history.blocks))


def solve_with_unknown(start: Solution, seed: int, *, average: bool = True) -> Solution:
    """`solve`, with the unknown states integrated over. Averaging takes out the noise of the draws."""
    solution = solve(start)
    share = start.design.history.unknown_neighbour_share
    if not share or Term.COUPLING not in start.design.terms:
        return solution
    # A round keeps at most about as much of the last one's error as the share of pairs with an unknown end.
    rate = min(1 - (1 - share) ** 2, _SLOWEST_RATE)
    settling = math.ceil(math.log(_START_FORGOTTEN) / math.log(rate))
    kept = 1 + math.ceil(50 * share) if average else 1
    total = np.zeros_like(solution.parameters)
    for count in range(settling + kept):
        redraw(solution, (seed, count))
        solution, _, _ = step(solution)
        if count >= settling:
            total += solution.parameters
    return replace(solution, parameters=total / kept)
