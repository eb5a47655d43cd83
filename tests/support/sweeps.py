"""One policy's plans in a row, with no cloud."""

import json
from datetime import timedelta

from ray_reaper.core.memory.codec import load, store

from ray_reaper.api.status import Mode, StoredMemory
from ray_reaper.api.values.durations import parse_duration
from ray_reaper.core.plan import History
from tests.support.scene import NOW, cluster, plan_of, policy


class Sweeps:
    """Sweeps one policy, with the memory passing through its stored form each time, as over a restart."""

    def __init__(self, **fields):
        self.fields = {"dryRun": False} | fields
        self.generation, self.stored, self.elapsed = 1, None, timedelta(0)

    def edit(self, **fields):
        self.fields |= fields
        self.generation += 1

    def sweep(self, clusters=None, rows=(), *, later="5m", paused=False, under_way=(), **facts):
        self.elapsed += parse_duration(later)
        clusters = [cluster()] if clusters is None else clusters
        spec = policy(**self.fields)
        mode = Mode.PAUSED if paused else Mode.DRY_RUN if spec.dry_run else Mode.ENFORCE
        history = History(load(self.stored, NOW + self.elapsed), self.generation, mode, under_way)
        self.plan = plan_of(clusters, rows, spec=spec, after=self.elapsed, history=history, **facts)
        self.stored = StoredMemory.model_validate_json(json.dumps(store(self.plan.memory).to_json()))
        return [decision.reason for decision in self.plan.decisions]


def headerless(count):
    return [cluster(f"run-{number:04}") for number in range(count)]
