"""What a second look hears outlasts it."""

from asyncio import sleep
from functools import partial

import pytest

from ray_reaper.api.policy import PolicySpec
from ray_reaper.backends.none import preview
from ray_reaper.cloud.errors import CloudError, DeniedError, TransientError
from ray_reaper.core.evidence.activity import Busy, Idle, Silent
from ray_reaper.store.documents import FOLDER
from tests.support.leased import LEASED, LEASES, released, renewed, stored
from tests.support.memory_cloud import MemoryCloud
from tests.support.operator_checks import reasons
from tests.support.operator_rig import Rig
from tests.support.reaping import reap
from tests.support.scene import NO_REGISTRY, cluster, policy

pytestmark = pytest.mark.looptime


@pytest.mark.parametrize(
    ("before", "after", "fields", "can_be_read"),
    [
        (Silent("524"), Silent("524"), {"idleTTL": "1h"}, False),
        (Idle(), Silent("403", lasting=True), {}, False),
        (Idle(), Silent("403", lasting=True), {}, True),
    ],
)
async def test_work_that_a_second_look_finds_is_told_and_remembered(before, after, fields, can_be_read):
    rig = Rig()
    orphan, answers = rig.orphan(), iter([before, Busy(("a job",))])

    def react(call):
        if call.method == "ask":
            rig.world.ray[orphan.name] = next(answers, after)
        elif call.method == "get" and rig.world.elapsed < 30 and not can_be_read:
            raise CloudError("403")

    rig.world.before_call = react
    rig.start()
    rig.apply(**fields)
    await sleep(200)
    await rig.kill()
    assert (rig.world.deletes, reasons(rig.policy)) == ([], {orphan.name: "RayUnreachable"})
    if isinstance(before, Idle):  # after silence the plan waits, so there is no second look to tell of
        assert "found Busy" in rig.status["recentDeletes"][0]["message"]


async def test_a_keep_that_lands_while_the_cluster_is_read_spares_it():
    world = MemoryCloud([LEASED], store=stored(released("1m")))

    def keep(call):
        if call.method == "get":
            world.store = stored(released("1m"), keep="-1h")

    world.before_call = keep
    (result,) = await reap(world, policy(**LEASES))
    assert (result.outcome, world.deletes) == ("Spared", [])


async def test_a_slow_store_beside_a_dashboard_that_hangs_does_not_starve_a_delete():
    world = MemoryCloud([LEASED], store=stored(released("1m")))
    world.before_call = lambda call: sleep({"store": 18, "ask": 999}.get(call.method, 0))
    assert [result.outcome for result in await reap(world, policy(**LEASES))] == ["Reaped"]


async def test_a_project_stays_in_the_plan_when_its_folder_is_denied_in_a_second_look():
    def deny(call):
        if (call.method, call.subject) == ("describe", "folders/2"):
            raise DeniedError("403")

    world = MemoryCloud()
    world.parents, world.before_call = {"folders/2": "folders/1"}, deny
    world.put(cluster(**world.add_project("deep", "folders/2")))
    rules = {"selector": {"matchAll": True}, "maxAge": "1h"}
    spec = PolicySpec.parse({"scope": {"folders": [1]}, "regions": ["us-central1"], **rules})
    assert [result.outcome for result in await reap(world, spec)] == ["Spared"]
    assert len((await preview(world.cloud, spec)).due) == 1


async def test_a_command_does_not_forget_in_its_second_look_that_its_plan_found_work(caplog):
    caplog.set_level("INFO", "ray_reaper")
    world = MemoryCloud([cluster()])
    world.ray[cluster().name] = Busy(("a job",))
    silence = partial(world.ray.update, {cluster().name: Silent("524")})
    (result,) = await reap(world, policy(**NO_REGISTRY, maxAge="1h"), meanwhile=silence)
    assert result.outcome == "Reaped" and "may end running work" in caplog.text


@pytest.mark.parametrize(("holder", "outcome"), [(renewed("1h"), "Spared"), (released("1h"), "Reaped")])
async def test_only_a_lapsed_lease_waits_for_a_store_that_refuses_writes(holder, outcome):
    world = MemoryCloud([LEASED], store=stored(holder))
    world.bucket.write_error = TransientError("503")
    assert [result.outcome for result in await reap(world, policy(**LEASES))] == [outcome]


async def test_a_document_that_is_damaged_after_the_plan_spares_the_cluster():
    world = MemoryCloud([LEASED], store=stored(released("1m")))
    (result,) = await reap(
        world, policy(**LEASES), meanwhile=lambda: world.bucket.put(f"{FOLDER}a.json", b"?")
    )
    assert (result.outcome, result.unread) == ("Spared", "store")


async def test_a_released_lease_costs_no_test_of_writing():
    world = MemoryCloud([LEASED], store=stored(released("1m")))
    world.cloud.documents.try_writing = pytest.fail
    assert [result.outcome for result in await reap(world, policy(**LEASES))] == ["Reaped"]
