"""Deletes that outlive their sweep or their process, and what a sweep leaves behind for the next."""

from asyncio import Event, sleep

import pytest

from ray_reaper.cloud.errors import DeniedError
from ray_reaper.store.history.reader import latest_lines
from tests.support.operator_checks import reaped_total
from tests.support.operator_rig import PAUSE
from tests.support.scene import cluster

pytestmark = pytest.mark.looptime


@pytest.fixture
def last_line(history):
    return lambda: latest_lines(history, "sf-ray-done", pytest.fail, 10)[0]


def refuse_deletes(call):
    if call.method == "delete":
        raise DeniedError("403")


@pytest.mark.parametrize("restart", [False, True])
async def test_a_cluster_that_goes_after_a_refused_delete_is_not_counted(rig, audit, restart):
    orphan, rig.world.before_call = rig.orphan(), refuse_deletes
    rig.apply()
    await sleep(5)
    rig.world.remove(orphan)
    if restart:
        await rig.restart()
    await sleep(70)
    assert ([line.get("outcome") for line in audit()][1:], reaped_total(rig.policy)) == (
        ["StillBilling", "AlreadyGone"],
        0,
    )
    assert "not known to be by this delete" in audit()[-1]["message"]


async def test_a_delete_that_got_no_answer_before_a_crash_is_not_counted(rig, audit):
    orphan = rig.orphan()
    rig.world.before_call = lambda call: sleep(999 if call.method == "delete" else 0)
    rig.apply()
    await sleep(5)
    await rig.kill()
    rig.world.remove(orphan)
    rig.start()
    await sleep(70)
    assert (audit()[-1]["outcome"], reaped_total(rig.policy)) == ("AlreadyGone", 0)


async def test_a_delete_that_timed_out_is_not_waited_for_again_after_a_restart(rig, audit):
    rig.orphan()
    rig.world.delete_takes = 2000
    rig.apply()
    await sleep(400)
    await rig.restart()
    await sleep(2000)
    assert [line.get("outcome") for line in audit()] == [None, "StillBilling", "Reaped"]
    assert "later verified gone" in audit()[-1]["message"]


async def test_a_late_end_that_two_policies_wait_for_is_counted_once(rig, audit):
    orphan = rig.orphan()
    rig.world.delete_takes = None
    rig.apply(interval="1h")
    await sleep(400)
    rig.apply("second", interval="1h")
    await sleep(400)
    assert len(rig.world.deletes) == 2
    rig.world.remove(orphan)
    await rig.restart()
    await sleep(60)
    assert sorted(line["outcome"] for line in audit()[-2:]) == ["AlreadyGone", "Reaped"]


@pytest.mark.parametrize("is_replaced", [False, True])
async def test_a_resumed_delete_records_the_resource_but_never_a_namesakes(rig, last_line, is_replaced):
    rig.orphan(description={"name": "ours"})
    rig.world.delete_takes = 90
    rig.apply()
    await sleep(5)
    await rig.kill()
    if is_replaced:
        rig.world.put(cluster("done", age="-5s", description={"name": "theirs"}))
    rig.start()
    await sleep(120)
    line = last_line()
    assert (line.outcome, line.evidence) == ("Reaped", {"resumed": True})
    assert line.resource == (None if is_replaced else {"name": "ours"})


@pytest.mark.parametrize(
    ("edit", "seconds"),
    [({"suspend": True}, 60), ({"minAge": "soon"}, 60), ({"deleteTimeout": "soon"}, 300)],
    ids=["suspended", "stalled", "the timeout itself is invalid"],
)
async def test_a_policy_that_is_not_swept_resumes_a_delete_with_its_own_timeout(rig, audit, edit, seconds):
    rig.orphan()
    rig.world.delete_takes = 9999
    rig.apply(deleteTimeout="1m")
    await sleep(5)
    await rig.kill()
    rig.edit(**edit)
    rig.start()
    await sleep(seconds - 5)
    assert audit()[-1]["event"] == "delete.started"
    await sleep(10)
    assert audit()[-1]["outcome"] == "StillBilling"


async def test_a_dry_run_does_not_stand_in_the_way_of_a_policy_that_enforces(rig):
    orphan = rig.orphan()
    rig.apply("trial", dryRun=True)
    await sleep(5)
    rig.apply()
    await sleep(5)
    assert rig.world.deletes == [orphan.name]


async def test_a_sweep_shows_no_outcome_of_an_earlier_sweeps_delete(rig):
    orphan = rig.orphan()
    rig.apply()
    rig.before_second_look(lambda: rig.kube.config_maps.add(PAUSE))
    await sleep(130)
    assert [(entry["name"], entry.get("outcome")) for entry in rig.status["plan"]] == [(orphan.name, None)]


async def test_a_policy_with_no_webhook_stores_no_news(rig):
    rig.orphan()
    rig.apply(notify={"secretRef": {"name": "missing"}})
    await sleep(5)
    assert rig.state.news
    rig.apply()
    await sleep(5)
    assert not rig.state.news
    rig.orphan("another")
    await sleep(65)
    assert (reaped_total(rig.policy), rig.state.news) == (2, ())


@pytest.mark.parametrize(
    ("pauses", "restarts"), [([None], False), ([True], True), ([True, None], True), ([None, None], False)]
)
async def test_warn_before_starts_again_after_a_persons_pause_and_not_after_one_that_was_unreadable(
    rig, pauses, restarts
):
    lost = rig.headerless()
    rig.apply(warnBefore="1h")
    await sleep(5)
    since = rig.state.records[lost.identity].planned.since
    for paused in [*pauses, False]:
        rig.kube.heal()
        if paused is None:
            rig.kube.fail("get_config_map")
        else:
            rig.kube.config_maps = {PAUSE} if paused else set()
        await sleep(130)
    assert (rig.state.records[lost.identity].planned.since > since) == restarts


async def test_failed_deletes_are_listed_before_clusters_that_someone_else_left_stopping(rig):
    rig.orphan("theirs", state="STOPPING", region="us-east4")
    rig.apply(regions=["us-central1", "us-east4"])
    await sleep(400)
    rig.orphan()
    rig.world.before_call = refuse_deletes
    await sleep(65)
    rig.world.refusals["us-east4"] = DeniedError("403")
    await sleep(65)
    assert [(entry["verdict"], entry["outcome"]) for entry in rig.status["plan"]] == [
        ("Reap", "StillBilling"),
        ("Keep", "StillBilling"),
    ]


async def test_a_pause_that_turns_unreadable_has_not_ended(rig):
    rig.kube.config_maps.add(PAUSE)
    rig.apply()
    await sleep(65)
    rig.kube.fail("get_config_map")
    await sleep(130)
    assert rig.state.paused


async def test_a_dry_run_holds_no_claim_while_its_plan_is_being_written(rig):
    rig.orphan()
    claimed, under_way = [], rig.manager._shared.claims.under_way
    rig.kube.before_call = lambda call: claimed.extend(under_way)
    rig.apply(dryRun=True)
    await sleep(5)
    assert (rig.status["summary"]["reapable"], claimed) == (1, [])


async def test_a_late_end_is_seen_although_the_sweep_that_first_missed_the_cluster_was_cut_short(rig, audit):
    orphan, other = rig.orphan(), rig.headerless(region="us-east4")
    rig.world.delete_takes = None
    fields = {"registry": None, "selector": {"matchAll": True}, "regions": ["all"], "confirmations": 1}
    rig.apply(**fields, maxAge="1h", holds=[{"name": other.name}])
    await sleep(5)
    rig.edit(dryRun=True)
    await sleep(400)
    rig.world.remove(orphan)
    is_asking = Event()
    rig.world.before_call = lambda call: (is_asking.set() or sleep(20)) if call.method == "ask" else None
    await is_asking.wait()
    rig.edit(maxAge="2h")
    await sleep(130)
    assert [line.get("outcome") for line in audit()] == [None, "StillBilling", "AlreadyGone"]
