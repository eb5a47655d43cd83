"""What survives a kill, a handover or damage to the status, and that nothing is counted twice."""

import json
import random
from asyncio import sleep
from copy import deepcopy

import pytest

from ray_reaper.backends.kube.api import KubeError
from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.evidence.activity import Busy
from tests.support.fake_kube import HOME
from tests.support.operator_checks import condition, reaped_total, reasons
from tests.support.operator_rig import POLICY, Rig
from tests.support.scene import LABELS

pytestmark = pytest.mark.looptime


async def test_confirmations_survive_a_restart_and_restarts_do_not_hurry_them(rig):
    lost = rig.headerless()
    rig.apply()
    await sleep(61)
    for _ in range(5):
        await rig.restart()
        await sleep(1)
    assert "2 of 3" in rig.status["plan"][0]["message"]
    await sleep(61)
    assert rig.world.deletes == [lost.name]


async def test_tripped_breaker_survives_a_restart(rig):
    lost = [rig.headerless(f"run-{number}") for number in range(6)]
    rig.apply()
    await sleep(1)
    rig.world.remove(lost[0])
    await rig.restart()
    await sleep(600)
    assert set(reasons(rig.policy).values()) == {"TooManyUnknown"}
    assert rig.events == ["TooManyUnknown"]


@pytest.mark.parametrize("end", [Rig.kill, Rig.stop])
@pytest.mark.parametrize("down_for", [0, 200])
async def test_successor_verifies_an_accepted_delete_and_counts_it_once(rig, audit, end, down_for):
    orphan = rig.orphan()
    rig.world.delete_takes = 90
    rig.apply()
    await sleep(5)
    await end(rig)
    await sleep(down_for)
    rig.start()
    await sleep(120)
    await rig.restart()
    await sleep(120)
    assert (rig.world.deletes, reaped_total(rig.policy)) == ([orphan.name], 1)
    started, ended = audit()
    assert (ended["event"], ended["outcome"], ended["reason"]) == ("delete.ended", "Reaped", "RunFinished")
    assert ended.keys() == started.keys()
    assert (ended["resourceName"], ended["createTime"]) == (started["resourceName"], started["createTime"])


async def test_successor_does_not_count_or_repeat_a_delete_that_never_completes(rig):
    rig.orphan()
    rig.world.delete_takes = None
    rig.apply()
    await sleep(5)
    await rig.restart()
    await sleep(290)
    assert len(rig.world.deletes) == 1
    await sleep(30)
    assert (condition(rig.policy, "DeletesVerified"), reaped_total(rig.policy)) == ("False StillBilling", 0)


async def test_orderly_stop_waits_for_the_answer_to_a_delete_that_is_in_the_air(rig):
    rig.orphan()
    rig.world.delete_takes = 30
    rig.world.before_call = lambda call: sleep(0.8 if call.method == "delete" else 0)
    rig.apply()
    await sleep(0.3)
    assert rig.world.deletes
    await rig.stop()
    rig.start()
    await sleep(60)
    assert reaped_total(rig.policy) == 1


async def test_write_whose_answer_was_lost_counts_nothing_twice(rig):
    def lose_answer(call):
        landed.append(reaped_total(rig.policy))
        raise KubeError("no answer")

    landed = []
    rig.orphan()
    rig.before_second_look(lambda: setattr(rig.kube, "after_call", lose_answer))
    rig.apply()
    await sleep(30)
    rig.kube.heal()
    await sleep(60)
    assert 1 in landed and reaped_total(rig.policy) == 1


async def test_outcome_during_an_outage_is_written_after_it(rig):
    rig.orphan()
    rig.world.delete_takes = 20
    rig.apply(interval="1h")
    await sleep(5)
    rig.kube.fail()
    await sleep(100)
    assert (rig.world.clusters, reaped_total(rig.policy)) == ({}, 0)
    rig.kube.heal()
    await sleep(15)
    assert (reaped_total(rig.policy), rig.events) == (1, ["Planned", "Reaped"])


async def test_old_policys_delete_never_lands_on_its_namesake(rig, audit):
    rig.orphan()
    rig.world.delete_takes = 2
    rig.apply()
    await sleep(1)
    rig.kube.watchers.clear()
    rig.kube.delete(POLICY)
    rig.apply()
    await sleep(100)
    assert (reaped_total(rig.policy), rig.status["recentDeletes"]) == (0, [])
    assert [line["outcome"] for line in audit()] == [None, "Reaped"]


async def test_ex_leaders_late_write_does_not_overwrite_its_successors(rig):
    held_up = []

    async def freeze_first_write(call):
        if call.method == "put_status" and not held_up:
            held_up.append(call)
            rig.leading = False
            await sleep(30)

    rig.orphan()
    rig.kube.before_call = freeze_first_write
    rig.apply()
    await sleep(1)
    successor = Rig(rig.world, rig.kube)
    successor.start()
    await sleep(40)
    await successor.kill()
    assert held_up and reaped_total(rig.policy) == 1


@pytest.mark.parametrize(
    "damage",
    [
        {"plan": [{"name": "x"}, 7, None]},
        {"plan": "gone"},
        {"mode": "Sideways", "conditions": [{"type": "Ready", "status": "Maybe"}]},
        {
            "recentDeletes": [{"name": "x", "region": "y", "state": "z", "verdict": "Burn", "reason": "?"}]
            * 30
        },
        {"memory": {"clusters": {"us-central1": ["nonsense", 5]}, "holds": [{}], "version": "one"}},
        {
            "memory": {
                "accepted": [{"resourceName": "a/b/c/host.example/e/f", "reason": "Idle", "generation": 1}]
            }
        },
        {"memory": []},
        {"summary": {"reapedTotal": 1, "clusters": "many", "wastedPerHour": "lots"}},
    ],
)
async def test_damage_to_one_part_of_the_status_loses_nothing_else(rig, damage):
    rig.orphan()
    rig.apply()
    await sleep(5)
    await rig.kill()
    rig.kube.overwrite_status(POLICY, deepcopy(rig.status) | damage)
    rig.start()
    await sleep(5)
    assert (condition(rig.policy, "Ready"), reaped_total(rig.policy)) == ("True Swept", 1)


async def test_object_stays_under_256_kib_and_its_state_loses_nothing(rig):
    def refuse(call):
        if call.method == "delete" or call.subject == "us-east4":
            raise CloudError("<é>" * 35_000)

    rig.world.before_call = refuse
    for number in range(1100):
        run = f"{number:04}".ljust(56, "x")
        if number <= 40:
            rig.orphan(run)
        else:
            rig.world.ray[rig.headerless(run).name] = Busy(("a job",))
    holds = [{"name": f"{number}".ljust(100, "h"), "reason": "r" * 256} for number in range(100)]
    rig.apply(regions=["us-central1", "us-east4"], idleTTL="1m", confirmations=1, holds=holds, interval="1h")
    rig.policy["metadata"]["annotations"] = {"last-applied": str(holds)}
    await sleep(90)

    # The object's size has been checked at every write.
    assert (rig.status["summary"]["clusters"], rig.status["summary"]["stillBilling"]) == (1100, 41)
    assert (len(rig.state.holds), len(rig.state.records), rig.state.forgotten_at) == (100, 1100, None)
    assert "memory" not in rig.status


async def test_resumed_delete_does_not_make_a_slow_first_sweep_look_finished(rig):
    rig.orphan()
    rig.world.delete_takes = 10.2
    rig.apply()
    await sleep(2)
    rig.world.before_call = lambda call: sleep(9) if call.method == "list" else None
    rig.edit(minAge="31m")
    await sleep(8)
    await rig.restart()
    await sleep(0.9)
    assert (reaped_total(rig.policy), condition(rig.policy, "Reconciling")) == (1, "True Progressing")


async def test_labels_give_way_before_any_record_when_the_state_is_too_large(rig):
    noise = random.Random(1)
    for number in range(480):
        labels = {f"key-{key}": noise.randbytes(31).hex() for key in range(62)}
        rig.orphan(f"run-{number}", labels=LABELS | labels)
    rig.apply(dryRun=True)
    await sleep(5)
    assert len(json.dumps(rig.kube.states[f"{HOME}/{POLICY}"])) < 1 << 20
    assert [bool(record.planned) for record in rig.state.records.values()] == [True] * 480
    assert not any(record.labels for record in rig.state.records.values())
