import pytest

from tests.simulation.simulation import Simulation


@pytest.fixture
def sim():
    with Simulation(has_store=True) as simulation:
        yield simulation
