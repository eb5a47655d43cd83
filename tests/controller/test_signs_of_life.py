"""What the operator has seen of a cluster keeps it, whatever happens to the policy or to Ray in between."""

from asyncio import sleep
from dataclasses import replace
from datetime import timedelta

import pytest

from ray_reaper.core.cluster import Pool
from ray_reaper.core.evidence.activity import Busy, Idle, Silent
from ray_reaper.core.evidence.store import Keep, StoreEvidence
from tests.controller.test_notices import notifying
from tests.support.operator_checks import condition, conditions_of, reasons
from tests.support.scene import NO_REGISTRY, NOW, ago, cluster
from tests.support.wording import Naming

pytestmark = pytest.mark.looptime

SERVING = Busy(("the Serve application api is RUNNING",))
IDLE_FOR_AN_HOUR = NO_REGISTRY | {"idleTTL": "1h"}
HOUR = 3600


def old(rig, run="old", ray=None, **more):
    """Add a cluster whose last job ended days ago."""
    rig.world.put(added := cluster(run, age="9d", **more))
    rig.world.ray[added.name] = ray or Idle(ago("8d"))
    return added


async def assert_goes_after_a_fresh_hour(rig, subject):
    await sleep(HOUR - 120)
    assert rig.world.deletes == []
    await sleep(420)
    assert rig.world.deletes == [subject.name]


@pytest.mark.parametrize("state", ["RUNNING", "UPDATING"])
async def test_work_keeps_a_finished_runs_cluster_with_no_idle_ttl(rig, state):
    busy = rig.orphan(state=state)
    rig.world.ray[busy.name] = SERVING
    rig.apply()
    await sleep(600)
    assert (reasons(rig.policy), rig.world.deletes) == ({busy.name: "Busy"}, [])


@pytest.mark.parametrize(("then", "deleted_at"), [(SERVING, []), (Idle(), [60]), (Silent("503"), [120])])
async def test_finished_run_whose_dashboard_answers_503_waits_for_confirmations(rig, then, deleted_at):
    orphan = rig.orphan()
    rig.world.ray[orphan.name] = Silent("503")
    rig.apply()
    await sleep(30)
    assert reasons(rig.policy) == {orphan.name: "Confirming"}
    rig.world.ray[orphan.name] = then
    await sleep(300)
    assert rig.world.times("delete") == pytest.approx(deleted_at, abs=2)


async def test_cluster_that_serves_through_a_keep_is_not_idle_when_the_keep_ends(rig):
    keep = Keep(NOW + timedelta(minutes=30), "ana", "")
    await rig.use_store(StoreEvidence(NOW, None, {}, {cluster("old", age="9d").identity: keep}))
    subject = old(rig, ray=SERVING)
    rig.apply(**IDLE_FOR_AN_HOUR)
    await sleep(1790)
    assert reasons(rig.policy) == {subject.name: "Protected"}
    rig.world.ray[subject.name] = Idle(ago("8d"))  # it is being redeployed
    await assert_goes_after_a_fresh_hour(rig, subject)


@pytest.mark.parametrize(
    "change", [{"pools": (Pool("n1-standard-4", 8),)}, {"state": "REBOOTING"}], ids=["grows", "reboots"]
)
async def test_pool_that_grows_or_a_reboot_gives_a_fresh_idle_ttl(rig, change):
    subject = old(rig)
    rig.apply(**IDLE_FOR_AN_HOUR)
    await sleep(90)
    assert reasons(rig.policy) == {subject.name: "Confirming"}
    rig.world.put(changed := replace(subject, **change))
    await sleep(60)
    rig.world.put(replace(changed, state="RUNNING"))
    await rig.restart()
    await assert_goes_after_a_fresh_hour(rig, subject)


async def test_end_in_the_future_counts_from_when_it_was_first_seen(rig):
    subject = old(rig, ray=Idle(future_end=ago("-365d")))
    rig.apply(**IDLE_FOR_AN_HOUR)
    await assert_goes_after_a_fresh_hour(rig, subject)


async def test_plan_notice_and_audit_log_name_the_work_that_max_age_ends(rig, audit):
    old(rig, ray=Busy(("job train-7 is RUNNING",)))
    notifying(rig, **NO_REGISTRY, maxAge="8d", warnBefore="5m")
    await sleep(30)
    planned = rig.status["plan"][0]["message"]
    await sleep(400)
    warning, ending = rig.posts
    told = planned, warning["planned"][0]["message"], ending["reaped"][0]["message"], audit()[0]["message"]
    assert told == (Naming("maxAge", "train-7"),) * 4


@pytest.mark.parametrize(
    "slip",
    [
        {"selector": {"namePrefix": "sf-rya-"}},
        {"regions": ["us-east4"]},
        {"project": "acme-lm"},
        {"minAge": 3},
    ],
    ids=["selector", "regions", "project", "invalid"],
)
async def test_typing_error_that_lasts_a_sweep_loses_no_sign_of_life(rig, slip):
    subject = old(rig, ray=SERVING)
    rig.apply(**IDLE_FOR_AN_HOUR)
    await sleep(10)
    rig.edit(**slip)
    await sleep(10)
    await rig.restart()
    await sleep(10)
    rig.world.ray[subject.name] = Idle(ago("8d"))
    rig.apply(**IDLE_FOR_AN_HOUR)
    await assert_goes_after_a_fresh_hour(rig, subject)


async def test_one_policy_knows_what_another_has_seen(rig):
    subject = old(rig, ray=SERVING)
    rig.apply("watcher", **IDLE_FOR_AN_HOUR, dryRun=True, interval="1d")
    await sleep(10)
    rig.world.ray[subject.name] = Silent("502")
    rig.apply(**IDLE_FOR_AN_HOUR)
    await sleep(10)
    rig.world.ray[subject.name] = Idle(ago("8d"))
    await assert_goes_after_a_fresh_hour(rig, subject)


async def test_sweep_of_502s_deletes_none_of_1010_busy_clusters(rig):
    fleet = [rig.orphan(f"run-{number}").name for number in range(1010)]
    rig.world.ray = dict.fromkeys(fleet, SERVING)
    rig.apply(confirmations=1)
    await sleep(30)
    rig.world.ray = dict.fromkeys(fleet, Silent("502"))
    await rig.restart()
    await sleep(30)
    assert (rig.world.deletes, rig.status["summary"]["unjudged"]) == ([], 1010)


async def test_idle_cluster_goes_beside_1001_busy_ones(rig):
    for number in range(1001):
        old(rig, f"busy-{number}", SERVING)
    idle = old(rig)
    rig.apply(**IDLE_FOR_AN_HOUR, confirmations=2)
    await sleep(90)
    assert (rig.world.deletes, condition(rig.policy, "Remembered")) == ([idle.name], None)


@pytest.mark.slow
async def test_past_10000_clusters_the_policy_says_so_and_inferred_verdicts_wait(rig):
    for number in range(10_000):
        old(rig, f"busy-{number}", SERVING)
    idle = old(rig, "a-idle")
    rig.apply(**IDLE_FOR_AN_HOUR, confirmations=1, interval="10m")
    await sleep(60)
    assert condition(rig.policy, "Remembered") == condition(rig.policy, "Ready") == "False MemoryFull"
    assert "10,000" in conditions_of(rig.policy)["Remembered"]["message"]
    (entry,) = (entry for entry in rig.status["plan"] if entry["name"] == idle.name)
    assert "10,000" in entry["message"]
    assert (rig.world.deletes, len(rig.state.records)) == ([], 10_000)
