"""A status on its way in from the API server, perhaps damaged, and on its way out, perhaps too large."""

import json
from datetime import datetime
from itertools import islice
from typing import Any

from pydantic import ValidationError

from ray_reaper.api.status import PolicyStatus, StoredMemory
from ray_reaper.api.values.text import one_line
from ray_reaper.controller.kube.api import Json
from ray_reaper.controller.status.entries import MOST_ENTRIES, digest_of, is_planned
from ray_reaper.core.scope.fairness import in_turns

# 256 KiB, less what the API server adds for managedFields.
_MOST_BYTES = 250 * 1024
_LONGEST_MESSAGE = 700
_MOST_ACCEPTED = 200
_MOST_ANNOUNCED = 2000

_Path = tuple[int | str, ...]


def read_status(policy: Json) -> PolicyStatus:
    """Return all of the status that can be read: a bad part is dropped, and takes nothing else with it."""
    status, spec = _readable(policy.get("status")), policy.get("spec")
    # The first release wrote no project, since a policy had only the one.
    own = {"project": str(spec.get("project", "")) if isinstance(spec, dict) else ""}
    lists: list[list[Any]] = [status.plan, status.recent_deletes, (status.memory or StoredMemory()).accepted]
    for records in lists:
        records[:] = [each if each.project else each.model_copy(update=own) for each in records]
    return status


def _readable(raw: object) -> PolicyStatus:
    while isinstance(raw, dict):
        try:
            return PolicyStatus.model_validate(raw)
        except ValidationError as error:
            # For a missing field, it is the record that lacks it that goes.
            bad = {each["loc"][:-1] if each["type"] == "missing" else each["loc"] for each in error.errors()}
        rest = _without(raw, bad, ())
        raw = None if rest == raw else rest
    return PolicyStatus()


def _without(node: Any, bad: set[_Path], at: _Path) -> Any:
    if isinstance(node, dict):
        return {key: _without(v, bad, (*at, key)) for key, v in node.items() if (*at, key) not in bad}
    if isinstance(node, list):
        return [_without(v, bad, (*at, index)) for index, v in enumerate(node) if (*at, index) not in bad]
    return node


def room_for_status(raw: Json) -> int:
    return _MOST_BYTES - _size({key: value for key, value in raw.items() if key != "status"})


def write_status(status: PolicyStatus, room: int, now: datetime) -> Json:
    """Return the status in at most `room` bytes. What is only for show gives way first."""
    # Projects take turns, so that what is cut from the end is cut from those that have the most.
    places = in_turns(range(len(status.plan)), lambda place: status.plan[place].project)[:MOST_ENTRIES]
    body = status.model_copy(update={"plan": [status.plan[place] for place in places]}).to_json()
    used_again = body.get("trial", {}).get("usedAgainClusters", [])
    for entry in (*body["plan"], *body["recentDeletes"], *used_again):
        entry["message"] = one_line(entry["message"], _LONGEST_MESSAGE)
    memory = body.get("memory", {})
    del memory.get("accepted", [])[_MOST_ACCEPTED:]

    excess = _size(body) + len(',"planOmitted":1000000') - room
    for accepted in memory.get("accepted", ()):
        if excess > 0 and "labels" in accepted:
            excess -= _size(accepted.pop("labels"))
    if memory and (excess > 0 or len(status.plan) > MOST_ENTRIES):
        # Or the next process, and so every run of `sweep`, would announce those that are left out again.
        planned = map(digest_of, filter(is_planned, status.plan))
        memory["announced"] = list(islice(planned, _MOST_ANNOUNCED))
        excess += _size({"announced": memory["announced"]})
    for items in (
        body["plan"],
        memory.get("announced", []),
        body.get("quota", []),
        body["recentDeletes"],
        used_again,
    ):
        excess = _shorten(items, excess)
    if excess > 0 and memory.get("trial", {}).get("clusters"):
        # All of it, so that a successor starts the trial again rather than count a cluster twice.
        excess -= _size(memory.pop("trial"))
    if excess > 0 and memory:
        # A successor that lacks a line counts again, and takes any cluster to have been busy until now.
        memory["crowdedAt"] = int(now.timestamp() * 1000)
        excess += len(',"crowdedAt":1000000000000') - _size(memory.pop("crowdedProjects", 0))
        for lines in memory["clusters"].values():
            excess = _shorten(lines, excess)
    body["plan"] = [entry for _, entry in sorted(zip(places, body["plan"], strict=False))]
    if omitted := (status.plan_omitted or 0) + len(status.plan) - len(body["plan"]):
        body["planOmitted"] = omitted
    return body


def _shorten(items: list[Any], excess: int) -> int:
    while excess > 0 and items:
        excess -= _size(items.pop())
    return excess


def _size(value: object) -> int:
    """Return no fewer bytes than the API server's JSON takes, which escapes <, > and &."""
    text = json.dumps(value, separators=(",", ":"))
    return len(text) + 5 * sum(map(text.count, "<>&"))
