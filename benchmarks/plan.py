"""Planning 10,000 clusters in 20 regions, when every call takes 200 ms."""

import asyncio
import gc
import time
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from statistics import median
from typing import TypeVar

from benchmarks.bare_clients import bare_clients
from benchmarks.report import Finding, at_most, expect, seconds
from benchmarks.rig import fleet
from benchmarks.rig.relay import seconds_in_emulator
from benchmarks.rig.stage import Stage
from ray_reaper.api.policy import PolicySpec
from ray_reaper.backends.none import preview
from ray_reaper.sweep.services import connect

_T = TypeVar("_T")
_LATENCY = 0.2
_ROUNDS = 3


@dataclass(frozen=True)
class _Round:
    took: float
    cpu: float
    in_emulator: float  # for the query alone
    fetched: tuple[int, int]  # pages from Vertex AI, and rows from BigQuery


def measure(stage: Stage) -> Iterator[Finding]:
    launches = fleet.launches(10_000, regions=20)
    spec = PolicySpec.parse(fleet.spec_for(stage.new_project(launches, rows=100_000), launches))
    stage.start_afresh(_LATENCY)
    ours, bare = asyncio.run(_take_turns(stage, spec, launches))
    yield at_most(
        1.25, "10,000 clusters in 20 regions", median(r.took for r in ours), median(r.took for r in bare)
    )
    our_rest, bare_rest = (median(r.took - r.in_emulator for r in rounds) for rounds in (ours, bare))
    yield at_most(1.2, "  without the emulator's query time", our_rest, bare_rest)
    our_cpu, bare_cpu = (seconds(median(r.cpu for r in rounds)) for rounds in (ours, bare))
    yield f"CPU time: {our_cpu} against {bare_cpu}, for {ours[0].fetched[0]} pages"


async def _take_turns(
    stage: Stage, spec: PolicySpec, launches: list[fleet.Launch]
) -> tuple[list[_Round], list[_Round]]:
    ours, bare, right = [], [], fleet.right_reasons(launches)
    async with (
        connect(stage.endpoints) as cloud,
        bare_clients(stage.endpoints, spec.registry_project) as clients,
    ):
        gc.freeze()  # as the operator does once it has started, and here for both sides
        for _ in range(_ROUNDS):
            plan, our_round = await _timed(stage, preview(cloud, spec))
            expect("what could not be read", list(plan.failures), [])
            expect("reasons", {d.cluster.name: d.reason for d in plan.decisions}, right)
            del plan  # or the baseline's garbage collections would walk it
            (names, _rows), bare_round = await _timed(stage, clients.fetch(spec))
            expect("the baseline's clusters", sorted(names), sorted(right))
            expect("the baseline's pages and rows", bare_round.fetched, our_round.fetched)
            ours.append(our_round)
            bare.append(bare_round)
    return ours, bare


async def _timed(stage: Stage, work: Awaitable[_T]) -> tuple[_T, _Round]:
    started, cpu_before = time.perf_counter(), time.process_time()
    result = await work
    took, cpu = time.perf_counter() - started, time.process_time() - cpu_before
    traffic = stage.stand_ins.take_traffic()
    in_emulator = seconds_in_emulator(call for call in traffic.bigquery if "/tables/" not in call.path)
    rows = sum(len(call.rows) for call in traffic.bigquery)
    return result, _Round(took, cpu, in_emulator, (len(traffic.vertex), rows))
