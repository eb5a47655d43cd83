"""Asking Ray: 10,000 dashboards in one sweep, dashboards with long job lists, and open notebooks."""

import asyncio
import json
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import aiohttp

from benchmarks.report import Figure, Finding, at_most, expect, mebibytes, peak_figure, seconds, within
from benchmarks.rig import fleet
from benchmarks.rig.dashboards import Dashboards, serving_dashboards
from benchmarks.rig.operator import Operator
from benchmarks.rig.stage import Stage
from ray_reaper.api.status import Reason
from ray_reaper.cloud.credentials import GoogleIdentity
from ray_reaper.cloud.ray.dashboard import DashboardClient
from ray_reaper.cloud.ray.pool import AT_ONCE
from ray_reaper.cloud.ray.routes import JOBS, SERVE, Route, actor_deaths, actors_in
from ray_reaper.cloud.ray.session_routes import MOST_DETAILED
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.evidence.activity import Connected
from ray_reaper.sandbox.demo import dashboard
from ray_reaper.sandbox.demo.dashboard import RayState

_LATENCY = 0.2
_INTERVAL = 300
_POLICIES = 2
_CLUSTERS_EACH = 40
_JOBS = 12_000
_TASKS = 10_000


def measure(stage: Stage) -> Iterator[Finding]:
    yield from _open_notebooks()
    if sys.platform != "linux":
        yield "the rest is not measured: it reads /proc"
        return
    yield from _long_job_lists(stage)


def measure_one_sweep(stage: Stage, clusters: int = 10_000) -> Iterator[Finding]:
    """Every dashboard is idle, which takes more requests than a busy one."""
    if sys.platform != "linux":
        yield "not measured: it reads /proc"
        return
    stage.start_afresh(_LATENCY)
    with serving_dashboards(RayState(_old_jobs(3)), _LATENCY) as rays:
        launches = [replace(each, dashboard=rays.url) for each in fleet.launches(clusters, regions=20)]
        project = stage.new_project(launches)
        spec = {"project": project, "regions": list(fleet.REGIONS[:20]), "selector": fleet.SELECTOR}
        with stage.operator() as operator:
            applied = operator.apply("large", spec | {"idleTTL": "1d"})
            wait = _longest_wait_until_planned(operator, ["large"])
            first, peak = operator.first("large"), operator.megabytes("VmHWM")
            ours, cpu, state = rays.take_served(), operator.cpu_seconds(), operator.stored_state("large")
        asyncio.run(_ask_barely(rays.url, clusters))
        bare = rays.take_served()
    summary = first.status["summary"]
    expect("the clusters, and those unjudged", (summary["clusters"], summary["unjudged"]), (clusters, 0))
    expect("the clusters remembered", json.loads(state)["clusters"], clusters)
    expect("the requests", ours.requests, bare.requests)
    yield at_most(1.25, f"{clusters:,} dashboards at 200 ms a call", ours.seconds, bare.seconds)
    yield f"{ours.requests.total():,} requests, to {AT_ONCE} dashboards at once, without TLS"
    yield within(_INTERVAL, "  the whole sweep", first.at - applied)
    yield f"the operator used {seconds(cpu)} of CPU, its start included"
    yield peak_figure("  the operator's peak", peak)
    yield within(0.1, "  the longest wait for /healthz", wait)
    size = len(state) / 1024
    yield Figure(measure="  its state", measured=f"{size:.0f} KiB", target="< 1024 KiB", holds=size < 1024)


def _longest_wait_until_planned(operator: Operator, names: Sequence[str]) -> float:
    def in_a_minute() -> float:
        end = time.monotonic() + 60
        return operator.longest_wait_until(lambda: planned() or time.monotonic() > end)

    def planned() -> bool:
        return all(name in operator.seen for name in names)

    # In parts, because the rig takes three minutes without a plan for a stopped operator.
    return max(in_a_minute() for _ in range(2 * _INTERVAL // 60))


async def _ask_barely(url: str, clusters: int) -> None:
    """Send the same requests in the same order, with a session for each cluster, and read nothing."""
    rounds = [
        [SERVE, actors_in("ALIVE"), actors_in("DEPENDENCIES_UNREADY")],
        [actors_in("PENDING_CREATION"), actors_in("RESTARTING")],
        [actors_in("ALIVE")],
        [JOBS],
        [actor_deaths()],
    ]
    waiting = iter(range(clusters))

    async def get(session: aiohttp.ClientSession, route: Route) -> None:
        async with session.get(url + route.path + route.query, raise_for_status=True) as response:
            await response.read()

    async def work() -> None:
        for _ in waiting:
            async with aiohttp.ClientSession() as session:
                for routes in rounds:
                    await asyncio.gather(*(get(session, route) for route in routes))

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))


def _long_job_lists(stage: Stage) -> Iterator[Finding]:
    names = [f"team-{team}" for team in range(_POLICIES)]
    stage.start_afresh()
    with serving_dashboards(RayState(_old_jobs(_JOBS))) as rays, stage.operator() as operator:
        launches = fleet.launches(_POLICIES * _CLUSTERS_EACH, teams=_POLICIES)
        project = stage.new_project([replace(launch, dashboard=rays.url) for launch in launches])
        before, cpu_before = operator.megabytes(), operator.cpu_seconds()
        for team, name in enumerate(names):
            spec = fleet.team_spec(project, team, "10m", with_registry=False)
            operator.apply(name, spec | {"idleTTL": "30m", "confirmations": 1})
        wait = _longest_wait_until_planned(operator, names)
        plans = [operator.first(name).status["plan"] for name in names]
        peak, cpu = operator.megabytes("VmHWM"), operator.cpu_seconds() - cpu_before
    # Only a list that was read to its end makes a cluster idle.
    reasons = Counter(entry["reason"] for plan in plans for entry in plan)
    expect("the reasons", dict(reasons), {Reason.IDLE: len(launches)})
    yield peak_figure(f"peak, {len(launches)} clusters of {_JOBS:,} jobs each", peak)
    each = seconds(cpu / len(launches))
    yield f"with no policy it had {mebibytes(before):.0f} MiB; each cluster cost {each} of CPU"
    yield within(0.1, "  the longest wait for /healthz", wait)


def _open_notebooks() -> Iterator[Finding]:
    """Compare the bytes of a sweep with those of the detailed list of 10,000 tasks."""
    with serving_dashboards(_notebook(_TASKS)) as rays:
        long_first, long_next = asyncio.run(_sizes_of_two_sweeps(rays, _TASKS))
        whole = asyncio.run(_size_of_detailed_list(rays))
    with serving_dashboards(_notebook(MOST_DETAILED)) as rays:
        short_first, short_next = asyncio.run(_sizes_of_two_sweeps(rays, MOST_DETAILED))
    for name, size, most in [
        (f"an open notebook of {_TASKS:,} tasks", max(long_first, long_next), 0.001),
        (f"one of {MOST_DETAILED:,}, in a new process", short_first, 0.11),
        ("  and at the next sweep", short_next, 0.001),
    ]:
        yield Figure(
            measure=name,
            measured=f"{size / 1000:,.0f} KB",
            baseline=f"{whole / 1000:,.0f} KB",
            ratio=f"{size / whole:.4f}×",
            target=f"≤ {most:g}×",
            holds=size <= most * whole,
        )
    yield f"bytes downloaded, against the detailed list of {_TASKS:,} tasks"


def _notebook(tasks: int) -> RayState:
    """The details are padded to the 2 KB of a real task's."""
    ended = datetime.now(UTC) - timedelta(hours=1)
    task = dashboard.task(ended) | {"runtime_env_info": {"serialized_runtime_env": "x" * 1800}}
    return RayState([dashboard.session(ended - timedelta(hours=1))], tasks=[task] * tasks)


async def _sizes_of_two_sweeps(rays: Dashboards, tasks: int) -> list[int]:
    client, sizes = DashboardClient(GoogleIdentity(), emulated=True), []
    cluster = RayCluster("notebook", "us-central1", "notebook", "RUNNING", {}, None, dashboard=rays.url)
    for _ in range(2):
        answer = await client.ask(cluster, 30)
        found = (answer.task_count, answer.last_task_end_known) if isinstance(answer, Connected) else answer
        expect("the tasks, and whether their end is known", found, (tasks, tasks <= MOST_DETAILED))
        sizes.append(rays.take_served().size)
    return sizes


async def _size_of_detailed_list(rays: Dashboards) -> int:
    async with aiohttp.request("GET", f"{rays.url}/api/v0/tasks?detail=1&limit={_TASKS}") as response:
        return len(await response.read())


def _old_jobs(count: int) -> list[dict[str, object]]:
    """Return jobs with all the fields of a real one, some 650 bytes each."""
    ended = datetime.now(UTC) - timedelta(hours=1)
    job = dashboard.job(ended - timedelta(minutes=1), ended) | {
        "job_id": "02000000",
        "driver_info": {"id": "02000000", "node_ip_address": "10.128.0.7", "pid": "4211"},
        "entrypoint": "python -m forecasting.train --config configs/retail-demand-daily.yaml",
        "message": "Job finished successfully.",
        "error_type": None,
        "metadata": {},
        "runtime_env": {"working_dir": "gcs://_ray_pkg_5f2c1a9e7b3d4c60.zip"},
        "driver_agent_http_address": "http://10.128.0.7:52365",
        "driver_node_id": "7c" * 28,
        "driver_exit_code": 0,
    }
    return [job | {"submission_id": f"raysubmit_{number:016d}"} for number in range(count)]
