"""One policy, tenant or slow service neither harms another nor fails in silence."""

from asyncio import sleep

import pytest

from ray_reaper.backends.kube.api import KubeError
from ray_reaper.cloud.errors import CloudError
from tests.support.operator_checks import condition, conditions_of, reaped_total, reasons

pytestmark = pytest.mark.looptime

TENANTS = ["ray-reaper", "team-a=acme-ml", "team-b=project-b"]
ANY_CLUSTER = {"selector": {"matchAll": True}, "project": "acme-ml", "regions": ["us-central1"]}
NOTIFY = {"secretRef": {"name": "hook"}, "format": "json"}


@pytest.mark.parametrize("edit", [{"project": "theirs"}, {"project": "theirs", "holds": []}])
async def test_hold_binds_after_an_edit_to_a_project_that_is_not_allowed(rig, edit):
    await rig.restart(namespaces=TENANTS)
    orphan = rig.orphan()
    rig.apply("keeper", "team-a", holds=[{"name": orphan.name}])
    await sleep(1)
    rig.kube.edit("keeper", "team-a", **edit)
    rig.apply()
    for _ in range(2):
        await sleep(100)
        assert (reasons(rig.policy), rig.world.deletes) == ({orphan.name: "Protected"}, [])
        await rig.restart(namespaces=TENANTS)


@pytest.mark.parametrize(("held_in", "deletes"), [("project-b", 1), ("acme-ml", 0)])
async def test_hold_by_id_binds_a_policy_by_number_only_in_its_own_project(rig, held_in, deletes):
    rig.orphan()
    rig.apply("keeper", project=held_in, suspend=True, holds=[{"name": "*"}])
    await sleep(1)
    rig.apply(project=1234)
    await sleep(5)
    assert len(rig.world.deletes) == deletes
    assert list(reasons(rig.policy).values()) == ([] if deletes else ["Protected"])


async def test_unreadable_namespace_stops_deletes_only_in_its_own_projects(rig):
    def deny(call):
        if call.subject == "team-b":
            raise KubeError("403 forbidden", 403)

    rig.kube.before_call = deny
    await rig.restart(namespaces=TENANTS)
    orphan = rig.orphan()
    rig.apply()
    await sleep(5)
    assert rig.world.deletes == [orphan.name]
    assert [rig.metric("namespace_unreadable", None, namespace=f"team-{x}") for x in "ab"] == [0, 1]


async def test_dry_run_that_lists_without_pause_starves_no_delete(rig):
    rig.world.page_size = 2
    for number in range(20):
        rig.headerless(f"other-{number}", labels={})
    rig.apply("hog", interval="1s", dryRun=True)
    await sleep(100)
    rig.orphan()
    rig.apply()
    await sleep(150)
    assert len(rig.world.times("list")) > 300
    assert reaped_total(rig.policy) == 1


@pytest.mark.parametrize("interval", ["1m", "1d"])
async def test_due_delete_that_cannot_start_is_reported_with_its_cause(rig, interval):
    def deny(call):
        if call.method == "get":
            raise CloudError("403 no permission to get")

    rig.orphan()
    rig.world.before_call = deny
    rig.apply(interval=interval)
    await sleep(200)
    assert condition(rig.policy, "DeletesVerified") == "True Verified"
    await rig.restart()
    await sleep(110)
    assert (condition(rig.policy, "DeletesVerified"), rig.metric("not_started")) == ("False NotStarted", 1)
    assert "403 no permission to get" in conditions_of(rig.policy)["DeletesVerified"]["message"]
    assert "NotStarted" in rig.events

    rig.world.before_call = lambda call: None
    rig.kube.request_sweep("forecasting", "now")
    await sleep(5)
    assert (condition(rig.policy, "DeletesVerified"), reaped_total(rig.policy)) == ("True Verified", 1)


@pytest.mark.parametrize("fields", [{"dryRun": True}, {"limits": {"maxDeletes": 0}}])
async def test_the_mode_or_a_limit_is_not_being_stuck(rig, fields):
    rig.orphan()
    rig.apply(**fields)
    await sleep(900)
    assert (list(reasons(rig.policy)), rig.world.deletes) == (["sf-ray-done"], [])
    assert condition(rig.policy, "DeletesVerified") == "True Verified"


async def test_failed_sweeps_back_off(rig):
    def crash(call):
        raise RuntimeError("on purpose")

    rig.world.before_call = crash
    rig.apply(interval="1s")
    await sleep(600)
    assert 5 < len(rig.world.times("list")) < 15


@pytest.mark.parametrize("count", [230, 1100])
async def test_every_newly_planned_cluster_is_named(rig, count):
    for number in range(count):
        rig.orphan(f"run-{number}")
    rig.kube.secrets["ray-reaper/hook"] = {"url": b"https://hooks.invalid/"}
    rig.apply(dryRun=True, notify=NOTIFY)
    await sleep(70)
    assert len({each["name"] for notice in rig.posts for each in notice["planned"]}) == count


@pytest.mark.parametrize("offset", [0, 7, 30])
async def test_overlapping_policies_do_not_put_off_each_others_not_started(rig, offset):
    async def deny_slowly(call):
        if call.method == "get":
            await sleep(9)
            raise CloudError("403 no permission to get")

    rig.orphan()
    rig.world.before_call = deny_slowly
    rig.apply()
    await sleep(offset)
    rig.apply("twin", interval="10s")
    await sleep(305)
    shown = [condition(policy, "DeletesVerified") for policy in rig.kube.policies.values()]
    assert shown == ["False NotStarted"] * 2
