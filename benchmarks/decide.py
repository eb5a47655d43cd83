"""Deciding on 1,000 clusters against 100,000 runs, with no I/O."""

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from statistics import median

from benchmarks.report import Figure, Finding, at_most, expect, seconds
from benchmarks.rig import fleet
from benchmarks.rig.stage import Stage
from ray_reaper.api.policy import PolicySpec
from ray_reaper.core.cluster import Pool, RayCluster
from ray_reaper.core.cost.prices import built_in_prices
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.runs import RegistryRows, Row
from ray_reaper.core.plan import Plan, make_plan

_CLUSTERS = 1_000
_RUNS = 100_000
_ROUNDS = 5
_NOW = datetime(2027, 1, 1, tzinfo=UTC)
_POOLS = (Pool("n1-standard-4", 1), Pool("n1-standard-8", 2, "NVIDIA_TESLA_T4", 1))


@dataclass(frozen=True)
class _Scene:
    launches: list[fleet.Launch]
    spec: PolicySpec
    clusters: list[RayCluster]
    run_ids: frozenset[str]
    rows: list[Row]


def measure(_stage: Stage) -> Iterator[Finding]:
    small, large = _scene(_CLUSTERS, _RUNS), _scene(10 * _CLUSTERS, 10 * _RUNS)
    scan = _timed(small, _by_scanning)
    rounds = [(_timed(small, _by_index), _timed(large, _by_index)) for _ in range(_ROUNDS)]
    ours, tenfold = map(median, zip(*rounds, strict=True))
    yield Figure(
        measure="1,000 clusters against 100,000 runs",
        measured=seconds(ours),
        baseline=seconds(scan),
        ratio=f"1/{scan / ours:.0f}",
        target="≤ 1/100",
        holds=ours * 100 <= scan,
    )
    yield at_most(15, "ten times both sizes", tenfold, ours)


def _by_index(scene: _Scene) -> Plan:
    return _plan(scene, scene.rows)


def _by_scanning(scene: _Scene) -> Plan:
    ids = [row.run_id for row in scene.rows]
    found = {run_id for prefix in scene.run_ids for run_id in ids if run_id.startswith(prefix)}
    return _plan(scene, [row for row in scene.rows if row.run_id in found])


def _plan(scene: _Scene, rows: Sequence[Row]) -> Plan:
    # A new answer each time, so that its index is built inside the timing.
    facts = Facts(_NOW, scene.clusters, registry=RegistryRows(scene.run_ids, rows))
    return make_plan(scene.spec, facts, built_in_prices())


def _timed(scene: _Scene, decide: Callable[[_Scene], Plan]) -> float:
    gc.collect()
    started = time.process_time()
    plan = decide(scene)
    took = time.process_time() - started
    expect("reasons", {d.cluster.name: d.reason for d in plan.decisions}, fleet.right_reasons(scene.launches))
    return took


def _scene(clusters: int, runs: int) -> _Scene:
    launches = fleet.launches(clusters, regions=20)
    last_month = _NOW - timedelta(days=30)
    old = (Row(fleet.run_id(number), "COMPLETED", last_month, last_month) for number in range(clusters, runs))
    return _Scene(
        launches,
        PolicySpec.parse(fleet.spec_for("bench-0", launches)),
        [_cluster(launch) for launch in launches],
        frozenset(launch.name.removeprefix("sf-ray-") for launch in launches),
        [*old, *map(_header, launches)],
    )


def _cluster(launch: fleet.Launch) -> RayCluster:
    path = f"projects/1/locations/{launch.region}/persistentResources/{launch.name}"
    return RayCluster(
        launch.name, launch.region, path, "RUNNING", launch.labels, launch.began(_NOW), pools=_POOLS
    )


def _header(launch: fleet.Launch) -> Row:
    began, runtime = launch.began(_NOW), launch.runtime_seconds
    return Row(launch.run_id, launch.status, began, began + timedelta(seconds=runtime) if runtime else None)
