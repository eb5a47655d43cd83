"""One policy's plans in a row, with no cloud."""

import json
from datetime import timedelta

from ray_reaper.api.status import Mode
from ray_reaper.api.values.durations import parse_duration
from ray_reaper.core.plan import PlanContext
from ray_reaper.core.state.codec import decode_state, encode_state
from ray_reaper.core.state.document import PolicyState
from ray_reaper.core.state.transitions import after_notice
from tests.support.scene import cluster, plan_of, policy


class Sweeps:
    """Sweeps one policy, with the state passing through its stored form each time, as over a restart."""

    def __init__(self, **fields):
        self.fields = {"dryRun": False} | fields
        self.generation, self.state, self.elapsed = 1, PolicyState(), timedelta(0)

    def edit(self, **fields):
        self.fields |= fields
        self.generation += 1

    def sweep(self, clusters=None, rows=(), *, later="5m", paused=False, under_way=(), **facts):
        self.elapsed += parse_duration(later)
        clusters = [cluster()] if clusters is None else clusters
        spec = policy(**self.fields)
        mode = Mode.PAUSED if paused else Mode.DRY_RUN if spec.dry_run else Mode.ENFORCE
        context = PlanContext(self.state, self.generation, mode, paused, under_way)
        self.plan = plan_of(clusters, rows, spec=spec, after=self.elapsed, context=context, **facts)
        self.state = restored(self.plan.state)
        return [decision.reason for decision in self.plan.decisions]

    def record(self, subject=None):
        return self.state.records[(subject or cluster()).identity]

    def deliver_notice(self):
        """The webhook takes a notice that names all that the last sweep planned."""
        now = self.plan.facts.now
        self.state = after_notice(self.state, (), self.state.records, now, now)


def restored(state):
    return decode_state(json.loads(json.dumps(encode_state(state))))


def headerless(count):
    return [cluster(f"run-{number:04}") for number in range(count)]
