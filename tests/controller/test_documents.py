"""The operator's copies of its policies' state in the store, and what it learns from other documents."""

from asyncio import sleep
from dataclasses import replace
from datetime import timedelta

import looptime
import pytest

from ray_reaper.api.status import StoredHold
from ray_reaper.backends.kube.api import KubeError
from ray_reaper.cloud.errors import DeniedError, TransientError
from ray_reaper.core.evidence.activity import Idle
from ray_reaper.core.evidence.store import Holder, StoreEvidence
from ray_reaper.core.state.document import PolicyState
from ray_reaper.core.state.record import Record, Seen
from tests.controller.test_signs_of_life import IDLE_FOR_AN_HOUR, assert_goes_after_a_fresh_hour, old
from tests.controller.test_store import LEASES
from tests.support.fake_kube import HOME
from tests.support.memory_cloud import STORE
from tests.support.operator_checks import condition, conditions_of, reasons
from tests.support.operator_rig import PAUSE, POLICY
from tests.support.scene import NOW, ago, cluster
from tests.support.wording import Naming

pytestmark = pytest.mark.looptime

KEY = f"{HOME}/{POLICY}"
HOLDS = [{"name": "sf-ray-done"}]
THEIRS = PolicyState("cron/nightly", holds=(StoredHold(project="acme-ml", name="sf-ray-done"),))


@pytest.fixture
async def bucket(rig):
    rig.world.store = StoreEvidence(NOW, None, {}, {})
    rig.world.cloud = rig.world.connect(with_store=True)
    with looptime.enabled(strict=True):
        await rig.restart()
    return rig.world.bucket


async def test_copy_is_the_state_and_the_status_names_the_store(rig, bucket):
    orphan = rig.orphan()
    rig.apply(dryRun=True)
    await sleep(5)
    assert bucket.documents == {KEY: rig.state} and list(rig.state.records) == [orphan.identity]
    assert rig.status["store"] == STORE


@pytest.mark.parametrize("halt", [{"suspend": True}, {"minAge": 30}], ids=["suspended", "stalled"])
async def test_halted_policys_holds_are_copied_and_the_copy_never_expires(rig, bucket, halt):
    rig.apply(holds=HOLDS, **halt)
    await sleep(5)
    assert [hold.name for hold in bucket.documents[KEY].holds] == ["sf-ray-done"]
    await sleep(3600)
    assert max(info.written for info, _ in bucket.objects.values()) > NOW + timedelta(minutes=45)


async def test_new_hold_is_copied_although_its_sweep_hangs(rig, bucket):
    rig.apply()
    await sleep(5)
    rig.world.before_call = lambda call: sleep(1000) if call.method == "list" else None
    rig.edit(holds=HOLDS)
    await sleep(0.9)
    assert len(bucket.documents[KEY].holds) == 1


@pytest.mark.parametrize("fields", [{"interval": "1d"}, {"suspend": True}])
async def test_emergency_stop_is_in_the_copy_for_as_long_as_it_lasts(rig, bucket, fields):
    rig.apply(**fields)
    await sleep(5)
    rig.kube.config_maps.add(PAUSE)
    await sleep(10)
    rig.kube.fail("get_config_map")
    await rig.restart_afresh()
    await sleep(30)
    assert bucket.documents[KEY].stop == Naming(PAUSE)
    rig.kube.heal()
    rig.kube.config_maps.clear()
    await sleep(13)
    assert (bucket.documents[KEY].stop, rig.metric("paused", None)) == (None, 0)


async def test_deleted_policys_copy_is_withdrawn_at_once(rig, bucket):
    rig.apply(), rig.apply("other")
    await sleep(3)
    rig.kube.delete("other")
    await sleep(1)
    assert list(bucket.documents) == [KEY]


async def test_copy_of_a_policy_deleted_while_the_operator_was_down_is_withdrawn_and_no_other(rig, bucket):
    orphan = rig.orphan()
    bucket.put_document(PolicyState(f"{HOME}/gone", operator="another operator"))
    bucket.put_document(PolicyState("cron/nightly"))
    rig.apply("keeper", suspend=True, holds=HOLDS)
    rig.apply()
    await sleep(5)
    await rig.kill()
    rig.kube.delete("keeper")
    await rig.restart_afresh()
    await sleep(65)
    assert (set(bucket.documents), rig.world.deletes) == (
        {KEY, f"{HOME}/gone", "cron/nightly"},
        [orphan.name],
    )


async def test_withdrawal_that_is_refused_is_tried_again_and_logged_once(rig, bucket, caplog):
    rig.apply(suspend=True, holds=HOLDS)
    await sleep(5)
    bucket.write_error = DeniedError("403")
    rig.kube.delete(POLICY)
    await sleep(300)
    assert (list(bucket.documents), caplog.text.count("could not be deleted")) == ([KEY], 1)
    bucket.write_error = None
    await sleep(11)
    assert bucket.documents == {}


@pytest.mark.parametrize("refused", ["list_policies", "get_state"])
async def test_copy_of_a_policy_that_cannot_be_read_is_not_withdrawn(rig, bucket, refused):
    def deny(call):
        if call.method == refused:
            raise KubeError("403", 403)

    rig.apply(suspend=True, holds=HOLDS)
    await sleep(5)
    rig.kube.before_call = deny
    await rig.restart_afresh()
    await sleep(60)
    assert list(bucket.documents) == [KEY]


async def test_another_documents_hold_binds_and_the_sentence_says_how_to_end_it(rig, bucket):
    orphan, key = rig.orphan(), bucket.put_document(THEIRS, ago("3d"))
    rig.apply()
    await sleep(5)
    assert rig.status["plan"][0]["message"] == Naming("cron/nightly", "3d", f"{STORE}/{key}")
    assert (reasons(rig.policy), rig.world.deletes) == ({orphan.name: "Protected"}, [])
    del bucket.objects[key]
    await sleep(60)
    assert rig.world.deletes == [orphan.name]


async def test_document_counts_for_30_days_after_its_last_write(rig, bucket):
    rig.orphan()
    bucket.put_document(THEIRS, ago("30d") + timedelta(seconds=90))
    rig.apply()
    await sleep(130)
    assert rig.world.times("delete") == pytest.approx([120], abs=2)


@pytest.mark.parametrize("theirs", [THEIRS, PolicyState("ops/p", stop="paused")], ids=["hold", "stop"])
async def test_document_written_after_the_plan_stops_the_delete(rig, bucket, theirs):
    rig.orphan()
    rig.before_second_look(lambda: bucket.put_document(theirs))
    rig.apply()
    await sleep(200)
    assert rig.world.times("get") and rig.world.deletes == []


async def test_another_operators_stop_pauses_this_one_and_is_not_passed_on(rig, bucket):
    rig.apply(interval="1h")
    await sleep(5)
    orphan = rig.orphan()
    key = bucket.put_document(PolicyState("ops/theirs", stop="incident 7", operator="another"), ago("2h"))
    await sleep(600)
    message = conditions_of(rig.policy)["Paused"]["message"]
    assert message == Naming("incident 7", "ops/theirs", "2h", f"{STORE}/{key}")
    assert (rig.world.deletes, bucket.documents[KEY].stop, len(rig.world.times("list"))) == ([], None, 2)
    del bucket.objects[key]
    await sleep(15)
    assert (rig.world.deletes, rig.events.count("Paused")) == ([orphan.name], 1)


async def test_work_that_another_document_saw_gives_a_fresh_idle_ttl(rig, bucket):
    subject = old(rig, ray=Idle(ago("8d")))
    seen = Seen(NOW, activity="busy", answered_at=ago("1s"), last_used=ago("1s"))
    bucket.put_document(PolicyState("cron/nightly", {subject.identity: Record("acme-ml", seen)}))
    rig.apply(**IDLE_FOR_AN_HOUR)
    await assert_goes_after_a_fresh_hour(rig, subject)


async def test_records_that_another_policy_lost_give_a_fresh_idle_ttl(rig, bucket):
    subject = old(rig, ray=Idle(ago("8d")))
    bucket.put_document(PolicyState("cron/nightly", forgotten_at=ago("1s")))
    rig.apply(**IDLE_FOR_AN_HOUR)
    await assert_goes_after_a_fresh_hour(rig, subject)


async def test_damaged_document_keeps_every_cluster_and_is_named(rig, bucket):
    orphan, key = rig.orphan(), bucket.put_document(THEIRS)
    bucket.put(key, b'{"version": 1, "da')
    rig.apply()
    await sleep(5)
    assert reasons(rig.policy) == {orphan.name: "StoreUnavailable"}
    assert conditions_of(rig.policy)["Ready"]["message"] == Naming(f"{STORE}/{key}", "delete it")


@pytest.mark.parametrize("error", [TransientError("503"), DeniedError("403")], ids=str)
async def test_no_lease_lapses_while_the_store_refuses_writes(rig, bucket, error):
    def renew():
        holder = Holder(rig.world.now(), timedelta(minutes=10), released=False)
        rig.world.store = replace(rig.world.store, leases={**rig.world.store.leases, "alive": (holder,)})

    for name in ("alive", "dead"):
        rig.world.put(cluster(name, labels={"ray-reaper-lease": name}))
    renew()
    rig.world.store.leases["dead"] = rig.world.store.leases["alive"]
    rig.apply(**LEASES)
    await sleep(5)
    bucket.write_error = error
    await sleep(900)
    await rig.restart_afresh()
    await sleep(300)
    assert (set(reasons(rig.policy).values()), rig.world.deletes) == ({"LeaseUnknown"}, [])
    assert {condition(rig.policy, kind) for kind in ("Ready", "StoreReadable")} == {"False StoreUnavailable"}
    assert conditions_of(rig.policy)["StoreReadable"]["message"] == Naming("writes", str(error))

    bucket.write_error = None
    await sleep(300)
    assert (condition(rig.policy, "Ready"), rig.world.deletes) == ("True Swept", [])
    for _ in range(4):
        renew()
        await sleep(240)
    assert rig.world.deletes == ["sf-ray-dead"]


async def test_a_new_policy_knows_at_once_that_the_store_refuses_writes(rig, bucket):
    bucket.write_error = TransientError("503")
    rig.apply(**LEASES)
    await sleep(60)
    rig.apply("newer", **LEASES)
    await sleep(2)
    assert condition(rig.kube.get("newer"), "StoreReadable") == "False StoreUnavailable"


async def test_quiet_sweep_writes_its_state_its_copy_and_its_status_once_each(rig, bucket):
    rig.orphan()
    rig.apply(dryRun=True)
    await sleep(30)
    rig.kube.calls.clear(), bucket.calls.clear()
    await sleep(300)
    calls = [call.method for call in rig.kube.calls]
    assert (calls.count("put_state"), calls.count("put_status"), bucket.calls["write"]) == (5, 5, 5)


async def test_policies_share_listings_and_download_each_document_once(rig, bucket):
    for number in range(40):
        bucket.put_document(PolicyState(f"cron/p{number}"))
        rig.apply(f"p{number}", dryRun=True)
    await sleep(130)
    assert len(bucket.documents) == 80 and bucket.calls["write"] >= 3 * 40
    assert bucket.calls["read"] == 40
    assert bucket.calls["list"] <= 130 / 5


async def test_suspended_policy_whose_holds_cannot_be_copied_is_not_ready(rig, bucket):
    bucket.write_error = DeniedError("403")
    rig.apply(suspend=True, holds=HOLDS)
    await sleep(5)
    assert {condition(rig.policy, kind) for kind in ("Ready", "StoreReadable")} == {"False StoreUnavailable"}
    bucket.write_error = None
    await sleep(15)
    assert (condition(rig.policy, "Ready"), list(bucket.documents)) == ("True Suspended", [KEY])


async def test_stop_that_has_ended_is_taken_out_of_the_copy_of_a_policy_that_cannot_be_read(rig, bucket):
    rig.kube.config_maps.add(PAUSE)
    rig.apply(suspend=True, holds=HOLDS)
    await sleep(15)
    assert bucket.documents[KEY].stop
    rig.kube.fail("list_policies")
    rig.kube.config_maps.clear()
    await rig.restart_afresh()
    await sleep(25)
    copy = bucket.documents[KEY]
    assert (copy.stop, len(copy.holds), rig.metric("paused", None)) == (None, 1, 0)
