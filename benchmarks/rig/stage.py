"""The servers that the benchmarks share. Each starts when it is first wanted."""

import itertools
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from functools import cached_property
from typing import Self

from benchmarks.rig.company import Company
from benchmarks.rig.fleet import DATASET, SLUGS, Launch
from benchmarks.rig.operator import NAMESPACE, Operator
from benchmarks.rig.stand_ins import StandIns, serving_stand_ins
from ray_reaper.sandbox.bigquery import BigQueryEmulator, Registry, Run
from ray_reaper.sandbox.chart import chart_path
from ray_reaper.sandbox.control_plane import ControlPlane
from ray_reaper.sandbox.pod import loopback_values, running_pod
from ray_reaper.sweep.endpoints import BIGQUERY_EMULATOR, VERTEX_EMULATOR, Endpoints

_NOWHERE = "127.0.0.1:0"


class Stage:
    def __init__(self) -> None:
        self._stack = ExitStack()
        self._numbers = itertools.count(1)

    def __enter__(self) -> Self:
        # So that nothing here, and no child, can reach Google or look for its credentials.
        os.environ.update({VERTEX_EMULATOR: _NOWHERE, BIGQUERY_EMULATOR: f"http://{_NOWHERE}"})
        os.environ["no_proxy"] = "127.0.0.1"
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    @cached_property
    def stand_ins(self) -> StandIns:
        return self._stack.enter_context(serving_stand_ins(self._bigquery.url))

    @property
    def endpoints(self) -> Endpoints:
        return Endpoints(self.stand_ins.vertex_address, self.stand_ins.bigquery_url)

    def new_project(self, fleet: Sequence[Launch], *, rows: int = 0, going_takes: float = 0) -> str:
        """Return a project with the fleet in it, and a registry that old runs fill up to `rows`."""
        project, now = f"bench-{next(self._numbers)}", datetime.now(UTC)
        registry = self._bigquery.registry(project, DATASET)
        registry.add_runs(Run(run.run_id, run.status, run.began(now), run.runtime_seconds) for run in fleet)
        if rows > len(fleet):
            _add_old_runs(registry, rows - len(fleet))
        self.stand_ins.add(project, fleet, now, going_takes)
        return project

    def add_company(self, company: Company) -> None:
        self.stand_ins.add_hierarchy(company.parents)
        for project, fleet in company.fleets.items():
            self.stand_ins.add(project, fleet, datetime.now(UTC), 0)

    def rows_in(self, project: str) -> int:
        registry = Registry(self._bigquery.client(project), DATASET)
        (row,) = registry.client.query(f"SELECT COUNT(*) FROM `{registry.runs_table}`").result()
        return int(row[0])

    def start_afresh(self, latency: float = 0) -> None:
        """Forget the calls so far, and delay each one to come by `latency` seconds."""
        self.stand_ins.set_latency(latency)
        self.stand_ins.take_traffic()

    @contextmanager
    def operator(self, **variables: str) -> Iterator[Operator]:
        """Run a new operator process as the chart would, and yield it once it leads."""
        endpoints = self.endpoints
        variables |= {
            VERTEX_EMULATOR: endpoints.vertex_emulator,
            BIGQUERY_EMULATOR: endpoints.bigquery_emulator,
        }
        with running_pod(self._plane, NAMESPACE, variables) as pod, Operator(self._plane, pod) as operator:
            yield operator

    @cached_property
    def _bigquery(self) -> BigQueryEmulator:
        return self._stack.enter_context(BigQueryEmulator())

    @cached_property
    def _plane(self) -> ControlPlane:
        plane = self._stack.enter_context(ControlPlane())
        where = (f"--namespace={NAMESPACE}", "--create-namespace")
        plane.helm("install", "ray-reaper", chart_path(), *where, *loopback_values())
        plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
        return plane


def _add_old_runs(registry: Registry, count: int) -> None:
    # Made inside the emulator: a million rows would take minutes to upload.
    slug = f"{list(SLUGS)}[OFFSET(MOD(n, {len(SLUGS)}))]"
    registry.client.query(
        f"INSERT INTO `{registry.runs_table}` (run_id, status, created_at, runtime_seconds) "
        f"SELECT CONCAT({slug}, '-', SUBSTR(TO_HEX(MD5(CAST(n AS STRING))), 1, 12)), 'COMPLETED', "
        "TIMESTAMP_SUB(CURRENT_TIMESTAMP(), INTERVAL 30 DAY), 600.0 "
        f"FROM UNNEST(GENERATE_ARRAY(1, {count})) AS n"
    ).result()
