"""Planning 1,500 clusters under 50 policies of 100 holds, and under none, when every call takes 200 ms."""

import asyncio
import gc
import time
from collections.abc import Iterator
from statistics import median

from benchmarks.report import Finding, at_most, expect, seconds
from benchmarks.rig import fleet
from benchmarks.rig.stage import Stage
from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Reason
from ray_reaper.backends.none import preview
from ray_reaper.core.holds import NO_HOLDS, BindingHold, Holds, binding_holds
from ray_reaper.core.scope.reach import EVERYWHERE
from ray_reaper.sweep.services import connect

_POLICIES = 50
_HOLDS_EACH = 100
_CLUSTERS = 1500
_LATENCY = 0.2
_ROUNDS = 3


def measure(stage: Stage) -> Iterator[Finding]:
    launches = fleet.launches(_CLUSTERS, regions=3)
    project = stage.new_project(launches)
    regions = sorted({launch.region for launch in launches})
    spec: dict[str, object] = {
        "project": project,
        "regions": regions,
        "selector": fleet.SELECTOR,
        "maxAge": "1d",
    }
    # The first hold of each policy protects one cluster. The rest are for clusters that have gone.
    held = [launch.name for launch in launches[:_POLICIES]]
    started = time.process_time()
    holds = Holds(each for number, name in enumerate(held) for each in _holds_of(number, spec, name))
    reading = time.process_time() - started
    stage.start_afresh(_LATENCY)
    rounds = asyncio.run(_take_turns(stage, PolicySpec.parse(spec), holds, set(held)))
    among, cpu_among, without, cpu_without = map(median, zip(*rounds, strict=True))
    yield at_most(1.1, "1,500 clusters and 5,000 holds", among, without)
    yield f"CPU time: {seconds(cpu_among)} against {seconds(cpu_without)}"
    yield f"reading and indexing the holds took {seconds(reading)}; the operator does so only after an edit"


def _holds_of(policy: int, spec: dict[str, object], first: str) -> list[BindingHold]:
    names = [first]
    for number in range(1, _HOLDS_EACH):
        gone = fleet.Launch(fleet.run_id(_CLUSTERS + policy * _HOLDS_EACH + number), "", finished=True)
        end = gone.run_id[-12:]
        names.append((gone.name, f"{gone.name[:-1]}*", f"*-{end}", f"sf-ray-*{end[:8]}????")[number % 4])
    holds = [{"name": name, "reason": "in use"} for name in names]
    return binding_holds(f"team-{policy}/holds", spec | {"holds": holds}, (), EVERYWHERE)


async def _take_turns(stage: Stage, spec: PolicySpec, holds: Holds, held: set[str]) -> list[list[float]]:
    async with connect(stage.endpoints) as cloud:

        async def timed(binding: Holds, protected: set[str]) -> tuple[float, float]:
            gc.collect()
            started, cpu_before = time.perf_counter(), time.process_time()
            plan = await preview(cloud, spec, binding)
            took = time.perf_counter() - started, time.process_time() - cpu_before
            expect("the clusters planned", len(plan.decisions), _CLUSTERS)
            found = {each.cluster.name for each in plan.decisions if each.reason is Reason.PROTECTED}
            expect("the protected clusters", found, protected)
            return took

        return [[*await timed(holds, held), *await timed(NO_HOLDS, set())] for _ in range(_ROUNDS)]
