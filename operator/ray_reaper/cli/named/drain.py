"""Waiting for Ray to be idle, for `remove --drain`."""

import asyncio
from datetime import timedelta

from ray_reaper.api.status import Outcome
from ray_reaper.api.values.durations import format_duration
from ray_reaper.cli.output import terminal
from ray_reaper.cli.output.outcomes import Outcomes
from ray_reaper.cloud.calls.retry import pauses
from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.decision import Decision, Result
from ray_reaper.core.evidence.activity import Activity, Idle
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.gate import Intent, ray_objection
from ray_reaper.sweep.services import Cloud


async def drain(
    cloud: Cloud, decision: Decision, answer: Activity | None, patience: timedelta
) -> Outcomes | None:
    """Wait for Ray. Return the outcome if the time ran out, and None if the delete may go on to the gate."""
    cluster = decision.cluster
    answer = await _wait_for_idle(cloud, cluster, answer, patience)
    if answer is None or (why := ray_objection(Intent.DRAIN, answer)) is None:
        return None
    detail = f"not drained in {format_duration(patience)}: {why}"
    unread = "ray" if isinstance(answer, Failure) else ""
    return Outcomes([decision], {cluster.identity: Result(Outcome.SPARED, detail, cloud.now(), unread)})


async def _wait_for_idle(
    cloud: Cloud, cluster: RayCluster, answer: Activity | None, patience: timedelta
) -> Activity | None:
    """Return Ray's last answer, or None if the cluster has gone or is going: the delete then says so."""
    loop = asyncio.get_running_loop()
    deadline, waits = loop.time() + patience.total_seconds(), pauses(0.5, 10, growth=1.5)
    if not isinstance(answer, Idle):
        terminal.remark("waiting", f"for Ray on {cluster.name} to be idle, up to {format_duration(patience)}")
    while not isinstance(answer, Idle) and (left := deadline - loop.time()) > 0:
        terminal.show_progress(f"draining: {format_duration(timedelta(seconds=left))} left")
        await asyncio.sleep(min(next(waits), left))
        answer = await cloud.ask_ray(cluster)
        if isinstance(answer, Failure) and await _has_left(cloud, cluster):
            answer = None
            break
    terminal.show_progress("")
    return answer


async def _has_left(cloud: Cloud, cluster: RayCluster) -> bool:
    try:
        found = await cloud.get(cluster)
    except CloudError:
        return False
    return found is None or found.identity != cluster.identity or found.state == "STOPPING"
