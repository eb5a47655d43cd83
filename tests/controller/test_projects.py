"""What the operator says of a policy over many projects."""

import json
import shlex
from asyncio import sleep

import pytest

from ray_reaper.cloud.errors import ApiDisabledError, CloudError, DeniedError
from ray_reaper.core.cluster import Location
from ray_reaper.core.evidence.facts import Coverage, Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.sweep.locations import Inventory
from tests.support.operator_checks import condition, conditions_of, reaped_total
from tests.support.scene import NOW, cluster
from tests.support.wording import Naming

SCOPED = {
    "project": None,
    "registry": None,
    "scope": {"folders": ["1"]},
    "selector": {"matchAll": True},
    "maxAge": "1h",
}
looptime = pytest.mark.looptime


def add(rig, project, *runs, parent="folders/1"):
    place = rig.world.add_project(project, parent)
    for run in runs:
        rig.world.put(cluster(run, **place))


@looptime
async def test_events_notices_and_hold_commands_tell_one_name_in_two_projects_apart(rig):
    add(rig, "dev", "same")
    add(rig, "prod", "same")
    rig.kube.secrets["ray-reaper/hook"] = {"url": b"https://hooks.invalid/"}
    rig.apply(**SCOPED, warnBefore="10m", notify={"secretRef": {"name": "hook"}})
    await sleep(1)
    text, events = rig.posts[0]["text"], " ".join(event.message for _, event in rig.kube.events)
    assert all(
        f"sf-ray-same ({name}, us-central1" in said for name in ("dev", "prod") for said in (text, events)
    )
    rig.edit(holds=[json.loads(shlex.split(text.split("`")[1])[-1])[0]["value"]])
    await sleep(900)
    assert [each.project for each in rig.world.clusters.values()] == ["dev"]


@looptime
async def test_project_that_denies_us_is_named_and_counted_but_fails_nothing(rig, caplog):
    add(rig, "dev", "old")
    add(rig, "secret")
    add(rig, "no-api")
    rig.world.refusals = {"secret": DeniedError("PERMISSION_DENIED"), "no-api": ApiDisabledError("off")}
    rig.apply(**SCOPED, regions=["us-central1", "us-east4"], dryRun=True, confirmations=1)
    await sleep(1)
    summary = rig.status["summary"]
    assert (summary["projects"], summary["locations"], summary["skipped"]) == (3, 6, 2)
    assert summary["plan"] == Naming("dev/sf-ray-old", "2 sources")
    assert condition(rig.policy, "Ready") == "True Swept"
    assert "secret (us-central1, us-east4)" in conditions_of(rig.policy)["RegionsReadable"]["message"]
    assert (rig.metric("projects"), rig.metric("projects_denied")) == (3, 1)
    assert rig.metric("sweeps_total", result="success") == 1


@looptime
@pytest.mark.parametrize(
    ("other", "ready"), [(ApiDisabledError("off"), "ProjectDenied"), (CloudError("no"), "RegionUnreadable")]
)
async def test_policy_that_reads_no_location_is_not_ready(rig, other, ready):
    add(rig, "secret")
    add(rig, "other")
    rig.world.refusals = {"secret": DeniedError("PERMISSION_DENIED"), "other": other}
    rig.apply(**SCOPED)
    await sleep(1)
    assert condition(rig.policy, "Ready") == f"False {ready}"
    assert rig.metric("sweeps_total", result="failure") == 1


@looptime
async def test_failed_search_is_not_ready_and_named_projects_go_on(rig):
    def hook(call):
        if call.method == "search":
            raise DeniedError("PERMISSION_DENIED", "grant roles/browser")

    add(rig, "found", "a")
    add(rig, "named", "b", parent="folders/9")
    rig.world.before_call = hook
    rig.apply(**SCOPED | {"scope": {"folders": ["1"], "projects": ["named"]}}, confirmations=1)
    await sleep(10)
    assert condition(rig.policy, "Ready") == "False ProjectsUnreadable"
    message = conditions_of(rig.policy)["Ready"]["message"]
    assert message == Naming("folders/1", "PERMISSION_DENIED", "grant roles/browser")
    assert rig.world.deletes == ["sf-ray-b"]


@looptime
async def test_one_projects_fleet_crowds_no_other_out_and_is_announced_once(rig):
    add(rig, "big", *(f"a{n}" for n in range(300)))
    add(rig, "small", "z-old")
    rig.world.put(cluster("z-young", age="1m", **rig.world.add_project("quiet")))
    rig.apply(**SCOPED, dryRun=True, interval="10m")
    await sleep(5)
    assert {entry["project"] for entry in rig.status["plan"]} == {"big", "small", "quiet"}
    assert (len(rig.status["plan"]), rig.status["planOmitted"]) == (200, 102)
    assert any("sf-ray-z-old" in event.message for _, event in rig.kube.events)
    told = len(rig.kube.events)
    await rig.restart()
    await sleep(5)
    assert (rig.metric("sweeps_total", result="success"), len(rig.kube.events)) == (1, told)


@looptime
async def test_status_that_is_short_of_room_is_cut_from_the_largest_project(rig):
    add(rig, "big", *(f"a{n}" for n in range(150)))
    add(rig, "small", "z")
    rig.apply(**SCOPED, holds=[{"name": "*", "reason": "<" * 256}])
    await sleep(5)
    assert rig.status["planOmitted"] > 0 and rig.status["plan"][-1]["name"] == "sf-ray-z"


@looptime
async def test_mistyped_match_labels_is_not_ready_and_a_failed_sweep(rig):
    rig.world.add_project("dev", env="dev")
    rig.apply(**SCOPED | {"scope": {"folders": ["1"], "matchLabels": {"env": "dve"}}})
    await sleep(1)
    assert condition(rig.policy, "Ready") == "False NoProjects"
    assert "matchLabels" in conditions_of(rig.policy)["Ready"]["message"]
    assert rig.status["summary"]["plan"] == Naming("projects", without=["clusters"])
    assert rig.metric("sweeps_total", result="failure") == 1


@looptime
async def test_status_says_how_many_locations_went_unlisted_and_for_how_long(rig):
    add(rig, "busy", "a")
    add(rig, "empty"), add(rig, "vacant")
    rig.apply(**SCOPED, dryRun=True)
    await sleep(1)
    assert conditions_of(rig.policy)["RegionsReadable"]["message"] == "every region was listed"
    await sleep(300)
    message = conditions_of(rig.policy)["RegionsReadable"]["message"]
    assert message == Naming("2 locations", "up to 4m59s", without=["every"])


@looptime
async def test_status_and_log_stay_short_with_thirty_thousand_unread_locations(rig, caplog, monkeypatch):
    failures = {
        f"project-{n}": Failure(f"cause {n % 40} on project-{n}: {'x' * 400}", "a fix") for n in range(1000)
    }
    unread = {Location(name, f"region{n}"): why for name, why in failures.items() for n in range(30)}

    async def list_clusters(*_):
        return Facts(NOW, [], unread, coverage=Coverage(1000, len(unread)))

    monkeypatch.setattr(Inventory, "list_clusters", list_clusters)
    rig.apply(**SCOPED, interval="1h")
    await sleep(5)
    assert rig.status["summary"]["plan"] == Naming("30,000")
    assert len(json.dumps(rig.policy)) < 30_000 and "more causes" in json.dumps(rig.status)
    assert 0 < max(len(line) for line in caplog.messages if "sweep failed" in line) < 1500


@looptime
async def test_tenant_may_name_just_the_folder_that_it_is_allowed(rig):
    await rig.restart(namespaces=["ray-reaper", "team=folders/1"])
    add(rig, "dev", "a")
    add(rig, "theirs", "b", parent="folders/9")
    rig.apply("mine", "team", **SCOPED, confirmations=1)
    rig.apply("greedy", "team", **SCOPED | {"scope": {"folders": ["1", "9"]}}, confirmations=1)
    await sleep(10)
    assert condition(rig.kube.get("greedy", "team"), "Stalled") == "True ProjectNotAllowed"
    assert (rig.world.deletes, reaped_total(rig.kube.get("mine", "team"))) == (["sf-ray-a"], 1)


@looptime
async def test_policy_whose_every_location_is_skipped_is_not_ready(rig):
    add(rig, "no-api")
    rig.world.refusals = {"no-api": ApiDisabledError("off")}
    rig.apply(**SCOPED)
    await sleep(1)
    assert condition(rig.policy, "Ready") == "False RegionUnreadable"
    assert rig.metric("sweeps_total", result="failure") == 1
