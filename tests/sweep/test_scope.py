"""One policy over many projects: what it finds, how often it lists, and what it must not delete."""

import asyncio
from collections import Counter
from dataclasses import replace

import pytest

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Mode
from ray_reaper.backends.none import SingleSweep, preview
from ray_reaper.cloud.errors import (
    ApiDisabledError,
    BillingDisabledError,
    CloudError,
    DeniedError,
    LocationForbiddenError,
)
from ray_reaper.core.holds import Holds, binding_holds
from ray_reaper.sweep import search
from ray_reaper.sweep.locations import Inventory
from ray_reaper.sweep.search import find_projects
from ray_reaper.sweep.services import CALLS_A_MINUTE, Cloud
from tests.support.memory_cloud import MemoryCloud
from tests.support.reaping import reap
from tests.support.scene import cluster, plan_of, reach

pytestmark = pytest.mark.looptime

BASE = {"regions": ["us-central1"], "selector": {"matchAll": True}, "maxAge": "1h"}
FOLDER = {"folders": [1]}


def scoped(scope=FOLDER, **fields):
    return PolicySpec.parse(BASE | {"scope": scope} | fields)


@pytest.fixture
def company():
    """Call it for a world with a cluster of one name in each of four projects."""

    def build():
        world = MemoryCloud()
        world.parents = {"folders/2": "folders/1"}
        for name, parent in {"dev": 1, "deep": 2, "sandbox-a": 1, "outside": 9}.items():
            place = world.add_project(name, f"folders/{parent}", env="dev" if name != "deep" else "prod")
            world.put(cluster("same", **place))
        return world

    return build


def projects_of(decisions):
    return " ".join(sorted(decision.cluster.project for decision in decisions))


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        (FOLDER, "deep dev sandbox-a"),
        (FOLDER | {"exclude": ["sandbox-*", 1001]}, "dev"),
        (FOLDER | {"matchLabels": {"env": "prod"}, "projects": ["outside"]}, "deep outside"),
        ({"folders": [1, 2], "projects": [1000, "dev"]}, "deep dev sandbox-a"),
        ({"projects": ["dev", "deep", 1002], "exclude": ["sandbox-*", 1001]}, "dev"),
    ],
)
async def test_a_scope_covers_each_of_its_projects_once_and_by_its_id(company, scope, expected):
    assert projects_of((await preview(company().cloud, scoped(scope))).decisions) == expected


def _move_a_project(world):
    world.add_project("deep", "folders/3")


def _move_a_folder(world):
    world.parents["folders/4"] = "folders/3"


@pytest.mark.parametrize("move", [_move_a_project, _move_a_folder])
@pytest.mark.parametrize("found_by", ["a listing", "a second look"])
async def test_what_moves_within_a_scope_stays_in_it_though_listings_differ_in_age(company, move, found_by):
    world = company()
    world.parents |= {"folders/3": "folders/1", "folders/4": "folders/2"}
    world.add_project("deep", "folders/4")
    # Another policy has the old place, whose listings therefore expire before the new place's.
    await find_projects(world.cloud, scoped({"folders": [2]}))
    await asyncio.sleep(600)
    await find_projects(world.cloud, scoped())
    move(world)
    await (asyncio.sleep(400) if found_by == "a listing" else world.cloud.finder.afresh("deep"))

    found = await find_projects(world.cloud, scoped())

    assert (sorted(found.searched), found.failure) == (["deep", "dev", "sandbox-a"], None)


NAMED = {"projects": ["dev", "deep"]}


@pytest.mark.parametrize(
    "top", [{}, {"folders/1": "organizations/8"}], ids=["rights end at 1", "all readable"]
)
@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        (FOLDER | {"exclude": ["folders/2"]}, "dev sandbox-a"),
        (FOLDER | {"exclude": [2]}, "dev sandbox-a"),
        (FOLDER | {"exclude": [1]}, ""),
        (FOLDER | {"exclude": ["f*", "*2"]}, "deep dev sandbox-a"),
        (FOLDER | {"exclude": [1003]}, "deep dev sandbox-a"),
        (FOLDER | {"exclude": [2], "projects": ["deep"]}, "dev sandbox-a"),
        ({"folders": [2], "exclude": ["folders/1"]}, ""),
        (NAMED | {"exclude": ["folders/2"]}, "dev"),
        (NAMED | {"exclude": [1]}, ""),
    ],
)
async def test_nothing_beneath_an_excluded_folder_is_deleted(company, top, scope, expected):
    world = company()
    world.parents |= top
    plan = await preview(world.cloud, scoped(scope))
    assert (projects_of(plan.decisions), plan.failures) == (expected, [])
    await SingleSweep("test", Mode.ENFORCE, lambda plan: asyncio.sleep(0, plan.due)).run(
        world.cloud, plan.spec
    )
    assert len(world.deletes) == len(expected.split())


async def test_an_excluded_folder_is_not_walked_and_policies_share_the_rest(company):
    world = company()
    found = await find_projects(world.cloud, scoped(FOLDER | {"exclude": [2]}))
    assert [call.subject for call in world.calls if call.method == "search"] == ["folders/1"] * 2
    assert found.unmatched_exclusions == ()
    assert "deep" in (await find_projects(world.cloud, scoped())).searched
    assert len(world.times("search")) == 4


def hide_folder_7(call):
    if call.subject == "folders/7":
        raise DeniedError("403")


@pytest.mark.parametrize("scope", [FOLDER, NAMED, {"projects": ["unreadable"]}])
@pytest.mark.parametrize("excluded", [7, "folders/7"])
async def test_what_may_be_beneath_an_excluded_folder_is_not_swept_and_that_is_said(company, scope, excluded):
    world = company()
    world.put(cluster(project="unreadable"))
    world.before_call = hide_folder_7
    plan = await preview(world.cloud, scoped(scope | {"exclude": [excluded]}))
    (unread,) = plan.failures
    assert not plan.decisions and "scope.exclude may cover" in unread.failure.cause


@pytest.mark.parametrize("scope", [{"folders": [2]}, {"projects": ["deep"]}])
@pytest.mark.parametrize(("parent", "unread"), [("folders/7", ""), ("folders/6", "projects")])
async def test_a_folder_that_may_have_moved_beneath_an_excluded_one_is_spared(company, scope, parent, unread):
    world = company()
    world.parents["folders/1"], world.before_call = "organizations/8", hide_folder_7
    spec = scoped(scope | {"exclude": ["folders/7"]})
    (result,) = await reap(world, spec, meanwhile=lambda: world.parents.update({"folders/2": parent}))
    assert (result.outcome, result.unread, world.deletes) == ("Spared", unread, [])


@pytest.mark.parametrize("refusal", [ApiDisabledError("off"), BillingDisabledError("off")])
async def test_a_found_project_that_is_switched_off_is_asked_in_one_region_every_half_hour(refusal):
    world, inventory, spec = MemoryCloud(), Inventory(), scoped(regions=["all"])
    place = world.add_project("dev")
    world.refusals = {"dev": refusal}

    async def sweep():
        facts = await inventory.list_clusters(world.cloud, spec, await find_projects(world.cloud, spec))
        await asyncio.sleep(300)
        return facts

    for _ in range(19):
        facts = await sweep()
        assert (len(facts.coverage.skipped), facts.unread) == (len(spec.regions), {})
    assert len(world.times("list")) in (2, 3)
    world.refusals = {}
    world.put(cluster(**place))
    *_, facts = [await sweep() for _ in range(7)]
    assert (len(facts.resources), facts.coverage.skipped) == (1, frozenset())


@pytest.mark.parametrize(("quota_project", "paced"), [("", False), ("mine", True)])
async def test_with_a_quota_project_all_projects_share_each_regions_limit(quota_project, paced):
    world = MemoryCloud()
    for number in range(CALLS_A_MINUTE + 1):
        world.add_project(f"p{number}")
    await preview(Cloud(world, world, world, projects=world, quota_project=lambda: quota_project), scoped())
    times = world.times("list")
    assert (len(times), times[-1] - times[0] >= 60) == (CALLS_A_MINUTE + 1, paced)


async def test_a_number_whose_id_is_unknown_is_excluded_in_doubt():
    world = MemoryCloud([cluster()])
    plan = await preview(world.cloud, scoped({"projects": [1234], "exclude": ["sandbox-*"]}))
    assert (plan.decisions, [unread.source for unread in plan.failures]) == ([], ["projects"])


async def test_namesakes_are_deleted_one_by_one_and_never_supersede_each_other(company):
    world = company()
    assert [result.outcome for result in await reap(world, scoped())] == ["Reaped"] * 3
    assert [each.project for each in world.clusters.values()] == ["outside"]

    world.put(cluster("same", state="ERROR", **world.add_project("dev")))
    world.put(cluster("same", region="us-east4", age="1h", **world.add_project("deep")))
    plan = await preview(world.cloud, scoped(regions=["us-central1", "us-east4"], maxAge="9h"))
    assert (projects_of(plan.decisions), plan.due) == ("deep dev", [])


@pytest.mark.parametrize(
    ("change", "unread"),
    [
        (lambda world: world.add_project("dev", "folders/9", env="dev"), ""),
        (lambda world: world.add_project("dev"), ""),
        (lambda world: world.projects.update(dev=replace(world.projects["dev"], active=False)), ""),
        (lambda world: world.projects.pop("dev"), "projects"),
    ],
    ids=["moved", "label lost", "being deleted", "unreadable"],
)
async def test_a_project_that_leaves_the_scope_after_the_plan_is_spared(company, change, unread):
    world, spec = company(), scoped(FOLDER | {"matchLabels": {"env": "dev"}, "exclude": ["sandbox-*"]})
    (result,) = await reap(world, spec, meanwhile=lambda: change(world))
    assert (result.outcome, result.unread, world.deletes) == ("Spared", unread, [])
    assert bool((await preview(world.cloud, spec)).due) == bool(unread)


async def test_a_new_project_is_found_within_fifteen_minutes_and_a_failed_search_keeps_the_last(company):
    def deny(call):
        if call.method == "search":
            raise CloudError("503")

    async def found_after(seconds):
        await asyncio.sleep(seconds)
        found = await find_projects(world.cloud, scoped())
        return len(found.searched), found.failure is not None

    world = company()
    assert await found_after(0) == (3, False)
    world.add_project("new")
    assert [await found_after(890), await found_after(20)] == [(3, False), (4, False)]
    world.before_call = deny
    assert await found_after(901) == (4, True)
    world.before_call = lambda call: None
    assert await found_after(61) == (4, False)


async def test_a_scope_past_the_limit_is_refused_and_its_named_projects_go_on(company, monkeypatch):
    monkeypatch.setattr(search, "MOST_PROJECTS", 3)
    plan = await preview(company().cloud, scoped(FOLDER | {"projects": ["outside"]}))
    assert projects_of(plan.decisions) == "outside" and "the limit is 3" in plan.failures[0].failure.cause


@pytest.mark.parametrize(
    ("refusal", "fields", "expected"),
    [
        ({"dev": ApiDisabledError("off")}, {}, (1, 0, 0)),
        ({"dev": ApiDisabledError("off")}, {"scope": {"projects": ["dev"]}}, (0, 0, 1)),
        ({"dev": DeniedError("403")}, {}, (0, 1, 1)),
        ({"dev": DeniedError("403")}, {"scope": {"projects": ["dev"]}}, (0, 0, 1)),
        ({"us-central1": LocationForbiddenError("403")}, {"regions": ["all"]}, (3, 0, 0)),
        ({"us-central1": LocationForbiddenError("403")}, {}, (0, 0, 3)),
    ],
)
async def test_only_what_was_not_named_is_skipped_and_that_is_remembered(company, refusal, fields, expected):
    world, inventory, spec = company(), Inventory(), scoped(**fields)
    world.refusals = refusal
    for _ in range(2):
        facts = await inventory.list_clusters(world.cloud, spec, await find_projects(world.cloud, spec))
        assert (len(facts.coverage.skipped), len(facts.coverage.denied), len(facts.unread)) == expected


@pytest.mark.parametrize("refusal", [DeniedError("403"), ApiDisabledError("off")])
async def test_a_named_project_that_refused_us_is_read_at_the_first_sweep_after_the_grant(company, refusal):
    world, inventory, spec = company(), Inventory(), scoped({"projects": ["dev"]}, regions=["all"])
    found, world.refusals = await find_projects(world.cloud, spec), {"dev": refusal}
    assert (await inventory.list_clusters(world.cloud, spec, found)).unread
    world.refusals = {}
    facts = await inventory.list_clusters(world.cloud, spec, found)
    assert (len(facts.resources), facts.unread) == (1, {})


@pytest.mark.parametrize(
    ("error", "hold", "named"),
    [
        (DeniedError("403"), {"name": "smae"}, True),
        (DeniedError("403"), {"name": "smae", "project": "deep"}, False),
        (CloudError("400"), {"name": "smae"}, False),
        (CloudError("400"), {"name": "smae", "project": 1001}, False),
        (CloudError("400"), {"name": "smae", "project": "dev"}, True),
    ],
)
async def test_one_unread_project_does_not_hide_every_mistyped_hold(company, error, hold, named):
    world = company()
    world.refusals = {"deep": error}
    assert bool((await preview(world.cloud, scoped(holds=[hold]))).unmatched_holds) == named


async def test_empty_locations_are_listed_every_half_hour_spread_evenly_or_on_request(company):
    world, inventory, spec = company(), Inventory(), scoped(regions=["all"])
    for number in range(20):
        world.add_project(f"empty-{number}")

    async def calls():
        world.calls.clear()
        facts = await inventory.list_clusters(world.cloud, spec, await find_projects(world.cloud, spec))
        assert len(facts.resources) == 3
        await asyncio.sleep(300)
        return len(world.times("list"))

    first, *later = [await calls() for _ in range(20)]
    assert first == 23 * len(spec.regions) and later[:5] == [3] * 5
    assert all(first / 8 < count < first / 5 for count in later[6:])
    inventory.request()
    assert await calls() == first


async def test_a_sweep_says_which_empty_locations_it_left_and_for_how_long(company):
    world, inventory, spec = company(), Inventory(), scoped(regions=["us-central1", "us-east4"])
    world.refusals = {"deep": DeniedError("403")}
    found = await find_projects(world.cloud, spec)
    first = await inventory.list_clusters(world.cloud, spec, found)
    assert not first.coverage.unlisted and first.was_listed("1000", "", "us-east4")

    await asyncio.sleep(600)
    facts = await inventory.list_clusters(world.cloud, spec, found)
    assert facts.coverage.unlisted == {("dev", "us-east4"), ("sandbox-a", "us-east4")}
    assert round(facts.coverage.unlisted_for.total_seconds()) == 600
    assert not facts.was_listed("1000", "dev", "us-east4") and facts.was_listed("1000", "", "us-central1")


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        (("1000", "", "us-east4"), True),  # empty, but another region showed the number
        (("1004", "empty", "us-east4"), True),
        (("1004", "", "us-east4"), False),
        (("1000", "dev", "us-west1"), False),  # failed
        (("1001", "deep", "us-central1"), False),  # skipped
        (("1000", "dev", "asia-east1"), False),  # not the policy's region
        (("1003", "outside", "us-central1"), False),
        (("", "", "us-central1"), False),
    ],
)
async def test_a_location_counts_as_listed_only_if_its_listing_succeeded(company, asked, expected):
    world = company()
    world.add_project("empty", "folders/9")
    world.refusals = {"deep": ApiDisabledError("off"), "us-west1": CloudError("400")}
    scope = {"folders": [2], "projects": ["dev", "empty"]}
    plan = await preview(world.cloud, scoped(scope, regions=["us-central1", "us-east4", "us-west1"]))
    assert plan.facts.was_listed(*asked) is expected


async def test_a_scope_has_no_project_only_if_the_whole_search_found_none(company):
    def fail(call):
        raise CloudError("503")

    mistyped, blind = scoped(FOLDER | {"matchLabels": {"env": "dve"}}), company()
    blind.before_call = fail
    assert (await preview(company().cloud, mistyped)).facts.coverage.no_projects
    assert not (await preview(company().cloud, scoped())).facts.coverage.no_projects
    assert not (await preview(blind.cloud, scoped())).facts.coverage.no_projects


async def test_empty_locations_stay_spread_when_sweeps_start_a_little_early_or_late():
    world, inventory, spec = MemoryCloud(), Inventory(), scoped(regions=["all"])
    for number in range(30):
        world.add_project(f"empty-{number}")
    found, counts = await find_projects(world.cloud, spec), []
    for sweep in range(25):
        await asyncio.sleep(300 * sweep - sweep % 5 - world.elapsed)
        world.calls.clear()
        await inventory.list_clusters(world.cloud, spec, found)
        counts.append(len(world.times("list")))
    first, *later = counts
    assert first == 30 * len(spec.regions) and max(later) <= first / 5
    assert sum(later[-7:]) >= first


async def test_a_region_that_is_down_is_not_waited_for_once_in_each_project():
    world = MemoryCloud()
    for number in range(1000):
        world.add_project(f"p{number}")
    world.before_call = lambda call: asyncio.sleep(999 if call.method == "list" else 0)
    assert len((await preview(world.cloud, scoped())).facts.unread) == 1000 and world.elapsed < 60


@pytest.mark.parametrize(
    ("keeper", "allowance", "held"),
    [
        ({"scope": {"folders": [2]}}, [], "deep"),
        ({"scope": {"folders": [9]}}, [], ""),
        ({"scope": FOLDER | {"matchLabels": {"env": "dev"}, "exclude": ["sandbox-*"]}}, [], "dev"),
        ({"scope": FOLDER | {"exclude": [2]}}, [], "dev sandbox-a"),
        ({"scope": FOLDER | {"exclude": [404]}}, [], "deep dev sandbox-a"),
        ({"scope": {"folders": [404]}}, [], "deep dev sandbox-a"),
        ({"scope": {"fodlers": [9]}}, ["folders/2"], "deep"),
        ({"project": "outside", "holds": [{"name": "*", "project": "dev"}]}, [], "dev"),
        ({"project": "outside", "holds": [{"name": "*", "project": "dev"}]}, ["outside", "folders/2"], ""),
    ],
)
async def test_a_hold_binds_throughout_its_scope_and_wherever_that_cannot_be_told(
    company, keeper, allowance, held
):
    async def everything(plan):
        return plan.due

    def deny(call):
        if call.subject == "folders/404":
            raise DeniedError("403")

    world = company()
    world.before_call = deny
    holds = Holds(binding_holds("team/b", {"holds": [{"name": "*"}]} | keeper, (), reach(*allowance)))
    plan = await SingleSweep("test", Mode.ENFORCE, everything, holds).run(world.cloud, scoped())
    assert projects_of(plan.kept) == held
    assert len(world.deletes) == 3 - len(held.split())


async def test_one_projects_thousand_clusters_leave_another_its_share_of_deletes():
    fleet = [*(cluster(f"c{n}") for n in range(1000)), cluster("z", project="small", number=5, pools=())]
    due = plan_of(fleet, spec=scoped(limits={"maxDeletes": 10})).due
    assert Counter(decision.cluster.project for decision in due) == {"acme-ml": 9, "small": 1}
