import pytest

from ray_reaper.cloud.calls import retry
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.services import connect


@pytest.fixture
async def cloud(vertex, bigquery):
    """The real clients, over the wire to the local servers."""
    async with connect(Endpoints(vertex.address, bigquery.url)) as connected:
        yield connected


@pytest.fixture
def impatient(monkeypatch):
    """Give up on a failing call after two seconds and not twenty."""
    monkeypatch.setattr(retry, "PATIENCE", 2.0)
