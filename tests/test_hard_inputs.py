"""Awkward cases that cross packages. Each package's own are among its tests."""

import numpy as np
import pytest
from estimation.synthetic import draw

from cellfield import Model, Network, fit

NETWORKS = {
    "narrow": (Network.square(4, 4), 0.3),
    "wide and weak": (Network.square(24, 24), 0.1),
    "wide and strong": (Network.square(24, 24), 0.8),
    "one site": (Network.from_sites([0] * 30), 0.05),
}


@pytest.mark.parametrize("kind", NETWORKS)
def test_every_sampler_keeps_held_cells_against_their_field(kind):
    network, coupling = NETWORKS[kind]
    model, loads = Model(network, coupling, 1, held={0: 1, 5: -1}), np.full((4, network.n_nodes), 0.2)
    loads[:, [0, 5]] = -9, 9
    chains = [model.run_chains(loads[0], 8, 5, order=order) for order in ("fixed", "random")]
    for states in (model.sample(loads), *chains):
        assert (states[:, [0, 5]] == [1, -1]).all()


def test_resampled_models_stay_finite_with_cells_that_are_never_always_or_once_bad():
    network, states, loads = draw(nodes=30, snapshots=1000)
    states[:, :3] = -1, 1, -1
    states[7, 2] = 1
    for model in fit(network, states, loads, structure="node").plausible_models(20):
        assert np.isfinite(model.coupling).all() and np.isfinite(model.fields(loads[:5])).all()
