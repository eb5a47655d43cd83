"""The ways to live the month: under the real operator with a policy, or by a rule alone."""

import asyncio
import logging
import math
import re
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any
from unittest.mock import patch

import yaml

from benchmarks.month import workload
from benchmarks.month.world import REGION, Account, Life, World, now, on_the_wall
from benchmarks.report import expect
from ray_reaper.api.policy import PolicySpec
from ray_reaper.backends.kube.tenants import Tenants
from ray_reaper.controller import manager
from ray_reaper.controller.http.metrics import Metrics
from ray_reaper.core.cluster import why_unselected
from ray_reaper.core.lifetime import lifetime_of
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.services import Cloud
from tests.simulation.clock import VirtualLoop
from tests.support.fake_kube import HOME, FakeKube

_ROLLOUT = Path(__file__).parents[2] / "docs/rollout.md"
_CRON_EVERY = 5 * workload.MINUTE
# The two simple reapers leave production alone, as the rollout page's policy does.
_ALL_BUT_PRODUCTION = {
    "scope": {"organization": "1", "exclude": [workload.PRODUCTION]},
    "regions": [REGION],
    "selector": {"matchAll": True},
}
REGISTRY_ALONE = {
    "project": workload.PIPELINES,
    "regions": [REGION],
    "registry": {"dataset": workload.DATASET},
}

Spec = dict[str, Any]


def rollout_policy() -> Spec:
    """Return the first policy that the rollout page shows."""
    page = _ROLLOUT.read_text(encoding="utf-8")
    return yaml.safe_load(re.findall(r"^```yaml\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[0])["spec"]


def with_no_driver_rule() -> Account:
    """An open notebook is a driver, and a Serve application has none."""
    spec = _ALL_BUT_PRODUCTION | {"idleTTL": f"{workload.NO_DRIVER_FOR}s"}
    return _by_the_rule(spec, _CRON_EVERY, hidden=("Serve application",))


def with_maximum_age() -> Account:
    return _by_the_rule(_ALL_BUT_PRODUCTION | {"maxAge": f"{workload.MAXIMUM_AGE}s"}, _CRON_EVERY)


def with_everything_known(spec: Spec) -> Account:
    return _by_the_rule(spec, looks_every=1)


def with_no_reaper() -> Account:
    return _run(World(lambda life, moment: math.inf).live_the_month)


def under_the_operator(written: Spec) -> Account:
    spec = PolicySpec.parse(written)
    world, kube = World(partial(_due, spec, ())), _Kube()

    async def post(url: str, body: object) -> None:
        """Every notice is delivered, and no owner acts on one."""

    async def month() -> Account:
        cloud = Cloud(world, world, world, lambda: on_the_wall(now()), world)
        settings = manager.OperatorConfig(Tenants.parse([HOME]), Endpoints())
        kube.apply("policy", written | {"dryRun": False})
        if secret := spec.notify and spec.notify.secret_ref:
            kube.secrets[f"{HOME}/{secret.name}"] = {secret.key: b"https://chat.invalid/"}
        operator = manager.Manager(settings, kube, cloud, lambda: True, Metrics(), post)
        running = asyncio.create_task(operator.run())
        account = await world.live_the_month()
        running.cancel()
        await asyncio.wait([running])
        return account

    # Nobody edits the policy, and reading it again every ten seconds would be most of the run.
    with patch.object(manager, "RESYNC_EVERY", workload.HOUR):
        return _run(month)


def _by_the_rule(spec: Spec, looks_every: float, hidden: Collection[str] = ()) -> Account:
    """Delete at the first look after a TTL ends. It gets every answer, and neither confirms nor warns."""
    world = World(due := partial(_due, PolicySpec.parse(spec), hidden))

    def plan_its_end(life: Life) -> None:
        changes = {life.started, *(edge for use in life.story.uses for edge in (use.start, use.end))}
        edges = sorted({now(), math.inf, *(edge for edge in changes if edge > now())})
        for edge, next_edge in pairwise(edges):
            ends = min(max(due(life, edge), edge), workload.MONTH)
            if (moment := math.ceil(ends / looks_every) * looks_every) < min(next_edge, workload.MONTH):
                asyncio.get_running_loop().call_at(moment, world.reap, life)
                return

    world.on_create = plan_its_end
    return _run(world.live_the_month)


def _due(spec: PolicySpec, hidden: Collection[str], life: Life, moment: float) -> float:
    """Return when the policy's TTL for the cluster ends, if it goes on as it is at that moment."""
    excluded = spec.scope and any(fnmatchcase(life.story.project, glob) for glob in spec.scope.exclude or ())
    if excluded or why_unselected(life.cluster, spec):
        return math.inf
    lifetime, uses = lifetime_of(life.cluster, spec), life.uses_by(moment, hidden)
    ends = [life.created + lifetime.max_age.length.total_seconds()]
    live = {use.kind for use in uses if use.end > moment}
    if lifetime.idle and life.started <= moment and live <= {"session"}:
        last_use = max([life.started, *(use.start if use.end > moment else use.end for use in uses)])
        ends.append(last_use + (lifetime.connected if live else lifetime.idle).length.total_seconds())
    if spec.registry:
        header = life.story.header
        ends.append(header.ends if header else life.started + spec.min_age.total_seconds())
    return min(ends)


def _run(month: Callable[[], Any]) -> Account:
    """Run it on the virtual clock. The operator survives its own errors, which here void the result."""
    errors: list[object] = []
    handler, logger = logging.Handler(logging.ERROR), logging.getLogger("ray_reaper")
    handler.emit = lambda record: errors.append(handler.format(record))
    with patch.multiple(logger, handlers=[handler], propagate=False):
        account = VirtualLoop(errors.append).run_until_complete(month())
    expect("errors in the month", errors[:1], [])
    return account


class _Kube(FakeKube):
    """It keeps no status and no state, since this operator never restarts."""

    async def put_status(self, ref: object, resource_version: str, status: object) -> str:
        return resource_version

    async def put_state(self, ref: object, resource_version: str | None, document: object) -> str:
        return "1"
