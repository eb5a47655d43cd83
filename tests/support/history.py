"""Lines of history, and putting them into a store and getting them out."""

import asyncio
import json
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from ray_reaper.api.status import Outcome
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.cost.estimate import Cost
from ray_reaper.core.decision import Result
from ray_reaper.core.history.lines import HistoryEvent, deleted_line, event_line
from ray_reaper.core.history.marks import TrialMark
from ray_reaper.store.history.writer import HistoryWriter

START = datetime(2025, 3, 1, tzinfo=UTC)
POLICY = "ml/reaper"


def at(hours):
    return START + timedelta(hours=hours)


def line(event, name="one", hours=0, *, cost=2.0, outcome=Outcome.REAPED, trial=0, **changes):
    """Return a line written `hours` into March 2025, by the trial that began `trial` hours into it."""
    path = f"projects/123/locations/us-central1/persistentResources/{name}"
    labels = {} if event == "gone" else {"team": "search"}
    cluster = RayCluster(
        name, "us-central1", path, "RUNNING", labels, at(-100), project="acme-ml", description={"name": path}
    )
    grounds = POLICY, cluster, "Idle", "idle for 3h", Cost(cost)
    if event == "deleted":
        evidence = {"state": "RUNNING", "ray": {"idleSince": "2025-02-28T21:00:00Z"}}
        result = outcome and Result(outcome, "it ended", at(hours))
        made = deleted_line(*grounds, result, evidence, sent_at=at(hours))
    else:
        made = event_line(HistoryEvent(event), *grounds, at(hours), at(trial))
    return replace(made, **changes)


def put_lines(store, *lines, marks=()):
    """Each mark is a policy, the start of its trial and its last sweep."""
    writer = HistoryWriter(store)
    for each in lines:
        writer.add(each)
    for policy, since, last_sweep in marks:
        writer.mark_trial(policy, since, TrialMark(last_sweep))
    assert asyncio.run(writer.close(30)) == [] and writer.failure is None


def stored_lines(store):
    """Return every line as JSON, read without the product's reader."""
    found = store.list_prefix("history/", 10_000, 30)
    return [json.loads(text) for info in found for text in store.read(info, 2**30, 30).splitlines()]
