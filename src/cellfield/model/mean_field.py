"""Approximate marginals by loopy belief propagation, which is exact on trees."""

import numpy as np
from scipy.special import softmax

from cellfield.arrays import Floats, Ints
from cellfield.compute import kernel
from cellfield.model.blocks import state_scores
from cellfield.model.gibbs import Couplings
from cellfield.vectors.simd import WIDTH, absolute, any_of, convert, load, store
from cellfield.vectors.vector_math import log_add_exp, maximum

_TOLERANCE = 1e-4  # In log-odds.
_MAX_PASSES = 1000


class BeliefPropagation:
    def __init__(self, couplings: Couplings) -> None:
        starts, _, edges = couplings.network.adjacency
        twins = np.argsort(edges, kind="stable").reshape(-1, 2)
        reverse = np.empty(len(edges), np.uint32)
        reverse[twins] = twins[:, ::-1]
        self._graph = starts.astype(np.uint32), reverse, (2 * couplings.values[edges]).astype(np.float32)
        # Repelling edges can make the messages swing.
        self._pace = 0.5 if (couplings.values < 0).any() else 1.0

    def marginals(self, fields: Floats, start: Floats | None = None) -> Floats:
        """(N, q, lanes) at the fixed point that is reached from `start`, probabilities of the same shape.

        With no start, the first messages carry no information.
        """
        scores = state_scores(fields)
        beliefs = np.zeros_like(scores) if start is None else np.log(np.maximum(start, 1e-30))
        messages = np.empty((len(self._graph[1]), fields.shape[1], WIDTH), np.float32)
        for lane in range(0, fields.shape[2], WIDTH):
            messages.fill(0)
            _propagate(*self._graph, scores, beliefs, messages, lane, start is not None, self._pace)
        return softmax(beliefs, axis=1)


@kernel
def _propagate(
    starts: Ints,
    reverse: Ints,
    weights: Floats,
    scores: Floats,
    beliefs: Floats,
    messages: Floats,
    lane: int,
    from_beliefs: bool,
    pace: float,
) -> None:
    """`messages[slot]` is what arrives along that slot, as the log-odds of states 1..q-1 against state 0."""
    n_nodes, n_states = scores.shape[:2]
    cavity = np.empty((n_states, WIDTH), np.float32)
    settled = np.zeros(n_nodes, np.bool_)
    for number in range(_MAX_PASSES):
        seeding = from_beliefs and number == 0
        quiet = True
        for node in range(n_nodes):
            slots = range(starts[node], starts[node + 1])
            if not seeding:
                change = convert(0, np.float32)
                for state in range(n_states):
                    belief = load(scores, (node, state, lane))
                    for slot in slots if state else range(starts[node], starts[node]):
                        belief += load(messages, (slot, state - 1, 0))
                    change = maximum(change, absolute(belief - load(beliefs, (node, state, lane))))
                    store(cavity, (state, 0), belief)
                if settled[node] and not any_of(change > _TOLERANCE):
                    continue
                for state in range(n_states):
                    store(beliefs, (node, state, lane), load(cavity, (state, 0)))
            quiet = False
            change = convert(0, np.float32)
            for slot in slots:
                for state in range(n_states):
                    belief = load(beliefs, (node, state, lane))
                    if state and not seeding:
                        belief -= load(messages, (slot, state - 1, 0))
                    store(cavity, (state, 0), belief)
                base = convert(0, np.float32)
                for state in range(n_states):
                    message = load(cavity, (state, 0)) + weights[slot]
                    for other in range(n_states):
                        if other != state:
                            message = log_add_exp(message, load(cavity, (other, 0)))
                    if state == 0:
                        base = message
                        continue
                    place = (reverse[slot], state - 1, 0)
                    step = message - base - load(messages, place)
                    store(messages, place, load(messages, place) + step * (1.0 if seeding else pace))
                    change = maximum(change, absolute(step))
            settled[node] = not seeding and (pace == 1 or not any_of(change > _TOLERANCE))
        if quiet:
            break
