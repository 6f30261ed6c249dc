"""Compiled sums of the pseudo-likelihood over one block of snapshots.

Given its neighbours, a node's state follows a multinomial logistic regression. The kernels build that
regression's few columns ("slots") for one node at a time, in cache, and never a design matrix. A row of a
node's design holds state 1's value for each snapshot, then state 2's and so on, all relative to state 0.
"""

import math
from typing import NamedTuple

import numpy as np

from cellfield.arrays import Bools, Floats, Ints
from cellfield.compute import inline_kernel, kernel

MAX_LOGIT = 256.0


class Slots(NamedTuple):
    """Node i owns slots `starts[i]:starts[i + 1]`: intercepts, own load, neighbours' load, couplings."""

    n_steps: int  # states - 1
    n_loads: int  # 0, 1 (own) or 2 (own and neighbours')
    starts: Ints
    hessian_starts: Ints  # of each node's square Hessian, in one flat array
    shared: Ints  # per slot, the network-wide parameter that feeds it
    neighbour_starts: Ints
    neighbours: Ints
    columns: Ints  # per neighbour, which of the node's coupling slots it adds to; -1 for none


@inline_kernel
def vector_exp(value: float) -> float:
    """exp, in a form that vectorises. Relative error: under 1e-12 within ±20, and 1e-6 within ±MAX_LOGIT."""
    x = min(max(value, -MAX_LOGIT), MAX_LOGIT) * (1 / 1024)
    power = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x / 5040))))))
    for _ in range(10):
        power *= power
    return power


@kernel
def _node_logits(
    slots: Slots, node: int, labels: Ints, loads: Floats, coefficients: Floats, design: Floats, logits: Floats
) -> None:
    """Fill a node's `design` (slots, steps, width), bar its constant intercept rows, and its `logits`."""
    steps, width = slots.n_steps, labels.shape[1]
    first, last = slots.neighbour_starts[node], slots.neighbour_starts[node + 1]
    start, count = slots.starts[node], slots.starts[node + 1] - slots.starts[node]
    intercept = 0.0
    for step in range(steps):
        weight = 2.0 * (step + 1)
        for slot in range(steps + min(slots.n_loads, 1), count):
            for lane in range(width):
                design[slot, step, lane] = 0.0
        if slots.n_loads >= 1:
            for lane in range(width):
                design[steps, step, lane] = weight * loads[node, lane]
        if slots.n_loads == 2:
            # A node with no neighbours stands in for them itself.
            for entry in range(first, max(last, first + 1)):
                other = slots.neighbours[entry] if last > first else node
                share = weight / max(last - first, 1)
                for lane in range(width):
                    design[steps + 1, step, lane] += share * loads[other, lane]
        for entry in range(first, last):
            if slots.columns[entry] >= 0:
                other, slot = slots.neighbours[entry], steps + slots.n_loads + slots.columns[entry]
                state = np.int8(step + 1)
                for lane in range(width):
                    label = labels[other, lane]
                    design[slot, step, lane] += 2.0 if label == state else (-2.0 if label == 0 else 0.0)
        intercept += 2 * coefficients[start + step]
        for lane in range(width):
            logits[step, lane] = intercept
        for slot in range(steps, count):
            coefficient = coefficients[start + slot]
            for lane in range(width):
                logits[step, lane] += coefficient * design[slot, step, lane]


@kernel
def fill_logits(
    slots: Slots, labels: Ints, loads: Floats, coefficients: Floats, design: Floats, out: Floats
) -> None:
    """Write to `out` (steps, N, width) each state's log-odds against state 0, given the neighbours."""
    logits = np.empty((slots.n_steps, labels.shape[1]))
    for node in range(len(labels)):
        _node_logits(slots, node, labels, loads, coefficients, design, logits)
        for step in range(slots.n_steps):
            for lane in range(labels.shape[1]):
                out[step, node, lane] = logits[step, lane]


@kernel
def add_sums(
    slots: Slots,
    labels: Ints,
    loads: Floats,
    scored: Bools,
    coefficients: Floats,
    shock_factors: Floats,
    design: Floats,
    score: Floats,
    hessian: Floats,
    shock_sums: Floats,
) -> float:
    """Return the loss, and add its negative gradient to `score` and its curvature to `hessian`, per slot.

    `shock_factors` (points, steps, width) multiplies the odds at each quadrature point of the shock. Unless
    it has no rows, `shock_sums` (2 + shared, width) gets each shock's score, its curvature, and its mixed
    derivative with each network-wide parameter.
    """
    steps, width, points = slots.n_steps, labels.shape[1], len(shock_factors)
    odds, chance = np.empty((steps, width)), np.empty((steps, width))
    residual, weighted = np.empty((steps, width)), np.empty((steps, width))
    share, seen, mean = np.empty(width), np.empty(width), np.empty(width)
    loss = 0.0
    for node in range(len(labels)):
        _node_logits(slots, node, labels, loads, coefficients, design, odds)
        for step in range(steps):
            for lane in range(width):
                odds[step, lane] = vector_exp(odds[step, lane])
                chance[step, lane] = 0.0

        for point in range(points):
            for lane in range(width):
                share[lane] = 1.0
                seen[lane] = 1.0
            for step in range(steps):
                state = np.int8(step + 1)
                for lane in range(width):
                    shocked = odds[step, lane] * shock_factors[point, step, lane]
                    share[lane] += shocked
                    seen[lane] = shocked if labels[node, lane] == state else seen[lane]
            likelihood = 1.0
            for lane in range(width):
                inverse = 1.0 / share[lane]
                share[lane] = inverse if scored[node, lane] else 0.0
                seen[lane] = seen[lane] * inverse if scored[node, lane] else 1.0
                likelihood *= seen[lane]
            # One logarithm per row of snapshots, unless the product has underflowed.
            if likelihood > 1e-290:
                loss -= math.log(likelihood) / points
            else:
                for lane in range(width):
                    loss -= math.log(seen[lane]) / points
            for step in range(steps):
                for lane in range(width):
                    chance[step, lane] += (
                        odds[step, lane] * shock_factors[point, step, lane] * share[lane] * (1 / points)
                    )

        for step in range(steps):
            state = np.int8(step + 1)
            for lane in range(width):
                hit = 1.0 if (labels[node, lane] == state) & scored[node, lane] else 0.0
                residual[step, lane] = hit - chance[step, lane]

        start, count = slots.starts[node], slots.starts[node + 1] - slots.starts[node]
        corner = slots.hessian_starts[node]
        for slot in range(count):
            total = 0.0
            if steps == 1:
                for lane in range(width):
                    value = design[slot, 0, lane]
                    total += value * residual[0, lane]
                    weighted[0, lane] = value * chance[0, lane] * (1 - chance[0, lane])
            else:
                for lane in range(width):
                    mean[lane] = 0.0
                for step in range(steps):
                    for lane in range(width):
                        total += design[slot, step, lane] * residual[step, lane]
                        mean[lane] += design[slot, step, lane] * chance[step, lane]
                for step in range(steps):
                    for lane in range(width):
                        weighted[step, lane] = chance[step, lane] * (design[slot, step, lane] - mean[lane])
            score[start + slot] += total
            for other in range(slot + 1):
                total = 0.0
                for step in range(steps):
                    for lane in range(width):
                        total += weighted[step, lane] * design[other, step, lane]
                hessian[corner + slot * count + other] += total
                if other != slot:
                    hessian[corner + other * count + slot] += total
            if len(shock_sums):
                row = 2 + slots.shared[start + slot]
                for step in range(steps):
                    for lane in range(width):
                        shock_sums[row, lane] += 2.0 * (step + 1) * weighted[step, lane]
        if len(shock_sums):
            for step in range(steps):
                for lane in range(width):
                    shock_sums[0, lane] += 2.0 * (step + 1) * residual[step, lane]
    if len(shock_sums):
        # A shock moves every intercept alike.
        for step in range(steps):
            for lane in range(width):
                shock_sums[1, lane] += shock_sums[2 + step, lane]
    return loss


@kernel
def add_score_moments(
    edges: Ints, couplings: Floats, labels: Ints, scored: Bools, chance: Floats, out: Floats
) -> None:
    """Add to `out` (2, 2, width) the variance of the shock's score, given `chance` (q, N, width).

    `out[0]` gets the nodes' own variances and `out[1]` the covariances of neighbours, each over all nodes
    and then over the scored ones. A covariance averages, over one end's states, the change in the other
    end's expected state, which is far less noisy than the product of the two residuals.
    """
    n_states, width = len(chance), labels.shape[1]
    own_mean, other_mean, lost = np.empty(width), np.empty(width), np.empty(width)
    for node in range(len(labels)):
        for lane in range(width):
            own_mean[lane] = 0.0
        for state in range(n_states):
            for lane in range(width):
                own_mean[lane] += state * chance[state, node, lane]
        for state in range(n_states):
            for lane in range(width):
                term = 4 * chance[state, node, lane] * (state - own_mean[lane]) ** 2
                out[0, 0, lane] += term
                out[0, 1, lane] += term if scored[node, lane] else 0.0
    for edge in range(len(edges)):
        if couplings[edge] == 0:
            continue
        own, other = edges[edge, 0], edges[edge, 1]
        bond = min(max(2 * couplings[edge], -8.0), 8.0)
        gain, drop = math.exp(bond) - 1, math.exp(-bond) - 1
        for lane in range(width):
            own_mean[lane] = other_mean[lane] = lost[lane] = 0.0
        for state in range(n_states):
            for lane in range(width):
                own_mean[lane] += state * chance[state, own, lane]
                other_mean[lane] += state * chance[state, other, lane]
                lost[lane] += drop * chance[state, other, lane] * (labels[own, lane] == state)
        for state in range(n_states):
            for lane in range(width):
                label, gained = labels[own, lane], gain * chance[state, other, lane]
                shift = lost[lane] * (label - other_mean[lane]) + gained * (state - other_mean[lane])
                term = chance[state, own, lane] * (state - own_mean[lane]) * shift / (1 + lost[lane] + gained)
                # 2 for the two directions of the edge, and 2 × 2 for the shock's weight on a state.
                term = 8 * term if label != state else 0.0
                out[1, 0, lane] -= term
                out[1, 1, lane] -= term if scored[own, lane] & scored[other, lane] else 0.0
