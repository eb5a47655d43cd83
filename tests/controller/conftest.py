import json
import logging
import math

import looptime
import pytest

from ray_reaper.store.history.writer import HistoryWriter
from ray_reaper.sweep import large_fleets
from tests.support.operator_rig import Rig


@pytest.fixture(autouse=True)
def no_fleet_is_large(monkeypatch):
    """While a thread works, the virtual clock runs at the machine's speed, and a sleep is no longer exact."""
    monkeypatch.setattr(large_fleets, "LARGE", math.inf)


@pytest.fixture
async def rig(caplog):
    """A running operator with no policy yet. It must end with no bad status and no swallowed crash."""
    caplog.set_level(logging.INFO, "ray_reaper")
    # A fixture runs on the real clock unless it asks for the test's.
    with looptime.enabled(strict=True):
        rig = Rig()
        rig.start()
    yield rig
    with looptime.enabled(strict=True):
        await rig.kill()
    if rig.kube.violations:
        raise rig.kube.violations[0]
    crashes = [record for record in caplog.get_records("call") if record.exc_info]
    assert [record.exc_text for record in crashes if "on purpose" not in str(record.exc_info[1])] == []


@pytest.fixture
def history(rig, directory_store):
    """The store to which the rig's operator now writes its history."""

    async def at_once(call):
        return call()

    rig.world.cloud.history = HistoryWriter(directory_store, at_once)
    return directory_store


@pytest.fixture
def audit(caplog):
    """Call it for the audit lines so far."""
    return lambda: [
        json.loads(each.getMessage()) for each in caplog.records if each.name == "ray_reaper.audit"
    ]
