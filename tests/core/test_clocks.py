"""A wrong clock delays a verdict only while its record lasts."""

from ray_reaper.core.memory.state import Memory

from ray_reaper.api.status import Mode
from ray_reaper.core.evidence.activity import Idle
from ray_reaper.core.plan import History
from tests.support.scene import NOW, ago, cluster, plan_of, policy


def test_a_jobs_end_in_the_future_is_remembered_as_now():
    history = History(Memory(), 1, Mode.DRY_RUN)
    plan = plan_of([cluster()], spec=policy(idleTTL="1h"), ray=Idle(ago("-900d")), history=history)
    assert (plan.condemned, plan.memory.state_of(cluster()).last_busy) == ([], NOW)
