"""What a sweep asks to learn whether another team's hold reaches a cluster, and what it does not ask."""

from asyncio import sleep

import pytest

from ray_reaper.api.status import Mode
from ray_reaper.backends.none import SingleSweep, preview
from ray_reaper.cloud.errors import DeniedError
from ray_reaper.core.holds import NO_HOLDS, Holds, binding_holds
from ray_reaper.sweep.places import why_may_be_excluded
from tests.support.memory_cloud import MemoryCloud
from tests.support.scene import NO_REGISTRY, cluster, held, policy, reach
from tests.support.wording import Naming

pytestmark = pytest.mark.looptime

FOLDER_9 = Holds(binding_holds("team/b", {"scope": {"folders": [9]}, "holds": [{"name": "*"}]}, (), reach()))
ONE_PROJECT = {"project": "dev"}
NAMED = {"project": None, "scope": {"projects": ["dev"]}}
SEARCHED = {"project": None, "scope": {"folders": [1]}}


def company():
    world = MemoryCloud()
    world.put(cluster(**world.add_project("dev", "folders/1")))
    return world


def spec(**fields):
    return policy(**NO_REGISTRY, maxAge="1h", **fields)


def calls(world, method, subject):
    return sum((call.method, call.subject) == (method, subject) for call in world.calls)


@pytest.mark.parametrize(
    ("where", "holds", "readings"),
    [
        (ONE_PROJECT, NO_HOLDS, 0),
        (ONE_PROJECT, held(project="other"), 0),
        (ONE_PROJECT, FOLDER_9, 2),
        (NAMED, NO_HOLDS, 0),
        (SEARCHED, FOLDER_9, 1),
    ],
    ids=[
        "no hold",
        "a project's hold",
        "for the plan and the second look",
        "named",
        "the search told the plan",
    ],
)
async def test_a_project_is_read_only_where_a_folder_could_matter(where, holds, readings):
    world = company()
    await SingleSweep("test", Mode.ENFORCE, lambda plan: sleep(0, plan.due), holds).run(
        world.cloud, spec(**where)
    )
    assert (len(world.deletes), calls(world, "describe", "dev")) == (1, readings)


async def test_sweeps_share_the_search_of_a_holds_folder():
    world = company()
    assert (await preview(world.cloud, spec(**ONE_PROJECT), FOLDER_9)).due
    searches = len(world.times("search"))
    assert (await preview(world.cloud, spec(**ONE_PROJECT), FOLDER_9)).due
    assert len(world.times("search")) == searches > 0


async def test_a_slow_search_of_a_holds_folder_is_not_waited_for_and_the_hold_binds():
    world = company()
    world.parents = {"folders/10": "folders/9", "folders/11": "folders/10"}
    world.before_call = lambda call: sleep(9 if call.method == "search" else 0)
    plan = await preview(world.cloud, spec(**ONE_PROJECT), FOLDER_9)
    assert [decision.reason for decision in plan.decisions] == ["Protected"] and world.elapsed < 25.5


@pytest.mark.parametrize(("project", "listings"), [("acme-ml", 1), (1234, 2)])
@pytest.mark.parametrize("own", [False, True], ids=["another policy's hold", "its own hold"])
async def test_a_held_project_is_listed_only_to_tell_its_id_from_a_number(project, listings, own):
    world = MemoryCloud([cluster()])
    fields = {"holds": [{"name": "*", "project": "other"}]} if own else {}
    plan = await preview(
        world.cloud, spec(project=project, **fields), NO_HOLDS if own else held(project="other")
    )
    assert (len(plan.due), len(world.times("list"))) == (1, listings)


@pytest.mark.parametrize(
    ("excluded", "doubt"),
    [
        ("folders/7", "folders/7 in"),
        ("7", " 7 in"),
        ("folders/8", None),
        ("1001", None),
        ("folders/1001", "1001"),
    ],
    ids=["above", "above, by number", "elsewhere", "a project", "a folder with a project's number"],
)
async def test_an_excluded_folder_is_searched_when_what_is_above_a_project_cannot_be_read(excluded, doubt):
    def deny(call):
        if (call.method, call.subject) == ("search", "folders/1001"):
            raise DeniedError("403")

    world = company()
    world.add_project("elsewhere", "folders/8")
    world.parents, world.before_call = {"folders/1": "folders/7"}, deny
    scope = spec(project=None, scope={"projects": ["dev"], "exclude": [excluded]}).scope
    found = await why_may_be_excluded(world.cloud.finder, scope, ("folders/1",))
    assert (found and found.cause) == (doubt and Naming(doubt, "may cover"))


async def test_a_folder_beneath_another_of_the_scopes_may_still_be_above_the_project():
    world = company()
    world.parents = {"folders/1": "folders/7", "folders/7": "folders/5"}
    scope = spec(project=None, scope={"folders": [1, 5], "exclude": ["folders/7"]}).scope
    assert await why_may_be_excluded(world.cloud.finder, scope, ("folders/1",))
