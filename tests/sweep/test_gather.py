import asyncio
from unittest.mock import Mock

import pytest

from ray_reaper.backends.none import SingleSweep, preview
from ray_reaper.cloud.errors import UnansweredError
from ray_reaper.core.cluster import Location
from ray_reaper.core.evidence.activity import Idle
from ray_reaper.core.holds import NO_HOLDS
from ray_reaper.core.state.document import PolicyState
from ray_reaper.core.state.record import Planned, Record
from ray_reaper.sweep import services
from ray_reaper.sweep.gather import ray_for_plan
from ray_reaper.sweep.ledger import Ledger
from ray_reaper.sweep.shared import Shared
from tests.support.memory_cloud import MemoryCloud
from tests.support.scene import NO_REGISTRY, NOW, cluster, header, policy

pytestmark = pytest.mark.looptime

REGIONS = ["us-central1", "us-east4", "europe-west4"]
HERE = Location("acme-ml", "us-central1")


async def gather_facts(cloud, spec):
    return (await preview(cloud, spec)).facts


@pytest.mark.parametrize(
    "fleet", [[], [cluster(labels={}), cluster("a", state="STOPPING"), cluster(name="b")]]
)
async def test_nothing_but_vertex_is_asked_when_no_cluster_needs_it(fleet):
    world = MemoryCloud(fleet)
    await gather_facts(world.cloud, policy(idleTTL="1h"))
    assert [call.method for call in world.calls] == ["list"]


async def test_regions_are_listed_side_by_side_and_then_one_query_serves_all():
    world = MemoryCloud([cluster(region, region=region) for region in REGIONS])
    world.before_call = lambda call: asyncio.sleep(1)
    facts = await gather_facts(world.cloud, policy(regions=REGIONS))
    assert [(call.method, int(call.time)) for call in world.calls] == [*[("list", 0)] * 3, ("query", 1)]
    assert facts.registry.asked == set(REGIONS)


async def _fail(call):
    raise UnansweredError("503")


@pytest.mark.parametrize("trouble", [_fail, lambda call: asyncio.sleep(999)])
async def test_a_region_is_given_up_on_within_twenty_seconds(trouble):
    world = MemoryCloud()
    world.before_call = trouble
    assert list((await gather_facts(world.cloud, policy())).unread) == [HERE]
    assert len(world.calls) > 1 and world.elapsed <= 20.1


async def test_sweeps_share_a_listing_for_five_seconds_if_it_is_new_to_them():
    world = MemoryCloud()

    async def listings(asked_since=0.0):
        await world.cloud.list_location(HERE, asked_since)
        return len(world.calls)

    assert await asyncio.gather(listings(), listings()) == [1, 1]
    await asyncio.sleep(4.9)
    assert await listings() == 1
    await asyncio.sleep(0.2)
    assert await listings() == 2
    assert await listings(asyncio.get_running_loop().time()) == 3


async def test_one_sweep_giving_up_does_not_fail_another_that_shares_its_listing():
    world = MemoryCloud([cluster()])
    world.before_call = lambda call: asyncio.sleep(2)
    first, second = (asyncio.create_task(world.cloud.list_location(HERE, 0)) for _ in "12")
    await asyncio.sleep(1)
    first.cancel()
    assert await second == [cluster()]


async def test_a_region_past_the_stated_size_is_refused_whole(monkeypatch):
    assert services.MOST_RESOURCES == 20_000
    monkeypatch.setattr(services, "MOST_RESOURCES", 25)
    full, over = (MemoryCloud([cluster(f"c{number}") for number in range(count)]) for count in (25, 26))
    full.page_size = over.page_size = 10
    assert len((await gather_facts(full.cloud, policy())).resources) == 25
    facts = await gather_facts(over.cloud, policy())
    assert facts.resources == [] and "25" in facts.unread[HERE].cause


async def test_the_facts_say_when_probing_began():
    world = MemoryCloud([cluster()])
    world.before_call = lambda call: asyncio.sleep(3)
    facts = await gather_facts(world.cloud, policy(**NO_REGISTRY, idleTTL="1h"))
    assert round((facts.now - facts.probed_at).total_seconds()) == 3


async def test_dashboards_that_hang_do_not_keep_another_from_being_asked():
    world = MemoryCloud([*(cluster(f"hangs-{number}") for number in range(200)), well := cluster("well")])
    world.before_call = lambda call: asyncio.sleep(999 if "hangs" in call.subject else 0)
    spec = policy(**NO_REGISTRY, idleTTL="1h")
    answers = [(await gather_facts(world.cloud, spec)).activity[well.identity] for _ in range(4)]
    assert answers[1:] == [Idle()] * 3


@pytest.mark.parametrize(("remembers", "asked"), [(True, 1), (False, 0)])
async def test_only_a_sweep_that_remembers_asks_the_ray_of_a_protected_cluster(remembers, asked):
    world, sweep = MemoryCloud([cluster()]), SingleSweep.for_preview(NO_HOLDS)
    sweep.remembers = remembers
    await sweep.run(world.cloud, policy(holds=[{"name": "*"}]))
    assert len(world.times("ask")) == asked


@pytest.mark.parametrize(
    ("slow", "reason", "activity"), [("query", "MaxAgeExceeded", Idle()), ("ask", "RunLive", None)]
)
async def test_a_command_reaps_for_an_age_that_passes_as_it_runs_only_if_it_asked_ray(slow, reason, activity):
    nearly_old, old = cluster("nearly", age="59m57s"), cluster("old")
    world = MemoryCloud([nearly_old, old], [header("RUNNING", run) for run in ("nearly", "old")])
    world.before_call = lambda call: asyncio.sleep(5 if call.method == slow else 0)
    plan = await preview(world.cloud, policy(maxAge="1h"))
    assert sorted((d.cluster.name, d.reason, d.ruling.case.activity) for d in plan.decisions) == [
        (nearly_old.name, reason, activity),
        (old.name, "MaxAgeExceeded", Idle()),
    ]


async def test_the_dashboards_of_planned_clusters_are_asked_first():
    planned, kept = cluster("planned"), cluster("kept")
    records = {
        kept.identity: Record("p"),
        planned.identity: Record("p", planned=Planned("Idle", NOW, 1, NOW)),
    }
    ledger = Ledger(MemoryCloud().cloud, Shared(), "", PolicyState(records=records))
    assert ray_for_plan(ledger).probe.keywords["due"] == {planned.identity}


@pytest.mark.parametrize(
    ("remembers", "has_history", "is_known", "labels"),
    [
        (True, True, True, {"team": "a"}),
        (True, True, False, None),
        (False, True, True, None),
        (True, False, True, None),
    ],
)
async def test_a_projects_labels_are_read_only_for_a_history(remembers, has_history, is_known, labels):
    world, sweep = MemoryCloud([cluster()]), SingleSweep.for_preview(NO_HOLDS)
    sweep.remembers, world.cloud.history = remembers, Mock() if has_history else None
    if is_known:
        world.add_project("acme-ml", team="a")
    plan = await sweep.run(world.cloud, policy())
    assert plan.decisions[0].ruling.case.project_labels == labels
    assert list(plan.facts.places.projects) == ["acme-ml"] * bool(labels)
