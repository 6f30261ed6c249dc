from unittest import mock

import pytest

import cellfield


@pytest.fixture(scope="session")
def small_grid():
    """A context in which the reproduction has 9 pairs of parameters, not 100."""
    return lambda grid=(0.1, 0.6, 1.0): mock.patch("cellfield.reproduce.ising.GRID", grid)


@pytest.fixture(scope="session")
def reproduction(small_grid):
    with small_grid():
        return cellfield.reproduce_ising(seed=1)
