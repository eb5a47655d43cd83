"""What a plan reads from a registry of 1,000,000 rows, counted on the wire."""

import asyncio
from collections.abc import Iterator

from benchmarks.report import Figure, Finding, expect
from benchmarks.rig import fleet
from benchmarks.rig.stage import Stage
from ray_reaper.api.policy import PolicySpec
from ray_reaper.backends.none import preview
from ray_reaper.core.plan import Plan
from ray_reaper.sweep.services import connect


def measure(stage: Stage) -> Iterator[Finding]:
    launches = fleet.launches(100, regions=4)
    project = stage.new_project(launches, rows=1_000_000)
    in_table = stage.rows_in(project)
    stage.start_afresh()

    plan = asyncio.run(_plan(stage, fleet.spec_for(project, launches)))
    expect("reasons", {d.cluster.name: d.reason for d in plan.decisions}, fleet.right_reasons(launches))
    traffic = stage.stand_ins.take_traffic()
    rows = [row for call in traffic.bigquery for row in call.rows]
    read = sorted(run_id for kind, run_id, *_ in rows if kind != "table")
    yield Figure(
        measure="rows read for 100 clusters",
        measured=f"{len(read):,}",
        baseline=f"{in_table:,}",
        ratio=f"1/{in_table // len(read):,}",
        target="only theirs",
        holds=read == sorted(launch.run_id for launch in launches),
    )
    yield f"and {len(rows) - len(read)} that says whether the table is empty"
    yield Figure(
        measure="queries for the plan", measured=str(traffic.queries), target="1", holds=traffic.queries == 1
    )
    yield f"in {len(traffic.bigquery)} calls to BigQuery, with those for the tables' columns"

    plan = asyncio.run(_plan(stage, fleet.spec_for(project, launches, regions=[fleet.REGIONS[-1]])))
    expect("the plan of an empty region", [*plan.decisions, *plan.failures], [])
    calls = len(stage.stand_ins.take_traffic().bigquery)
    yield Figure(
        measure="BigQuery calls for an empty fleet", measured=str(calls), target="0", holds=not calls
    )


async def _plan(stage: Stage, spec: object) -> Plan:
    async with connect(stage.endpoints) as cloud:
        return await preview(cloud, PolicySpec.parse(spec))
