"""500 policies, in a store with 500 documents of another operator, against a tenth of each."""

import json
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from benchmarks.report import Figure, Finding, at_most, expect
from benchmarks.rig import fleet
from benchmarks.rig.operator import NAMESPACE
from benchmarks.rig.stage import Stage
from ray_reaper.api.status import Reason
from ray_reaper.core.holds import binding_holds, stored_holds
from ray_reaper.core.scope.reach import EVERYWHERE
from ray_reaper.core.state.codec import encode_state
from ray_reaper.core.state.document import PolicyState
from ray_reaper.sandbox.storage import StorageServer
from ray_reaper.store import objects
from ray_reaper.store.documents import FOLDER, document_key
from ray_reaper.store.urls import STORAGE_EMULATOR, STORE_ENV

_BUCKET = "acme"
_SHARED_FOR = 5
_MOST = 15  # for ten times the policies; the square would be 100


@dataclass(frozen=True)
class _Work:
    cpu: float
    requests: int


def measure(stage: Stage, policies: int = 500) -> Iterator[Finding]:
    # One fleet for both sizes, so that only the number of policies and documents differs.
    launches = fleet.launches(policies, teams=policies)
    project = stage.new_project(launches)
    stage.start_afresh()
    few, many = (_two_sweeps(stage, project, launches[:count]) for count in (policies // 10, policies))
    yield at_most(_MOST, f"CPU time of {policies} policies, against {policies // 10}", many.cpu, few.cpu)
    yield Figure(
        measure="  and requests to the store",
        measured=f"{many.requests:,}",
        baseline=f"{few.requests:,}",
        ratio=f"{many.requests / few.requests:.2f}×",
        target=f"≤ {_MOST}×",
        holds=many.requests <= _MOST * few.requests,
    )


def _two_sweeps(stage: Stage, project: str, launches: list[fleet.Launch]) -> _Work:
    """Each launch has a policy that selects it, and a document of the other operator's that holds it."""
    names = [f"team-{launch.team}" for launch in launches]
    with StorageServer(_BUCKET) as bucket:
        bucket.put(_BUCKET, objects.MARKER, objects.encode())
        with stage.operator(**{STORAGE_EMULATOR: bucket.url, STORE_ENV: f"gs://{_BUCKET}"}) as operator:

            def have_planned(generation: int) -> bool:
                seen = operator.seen
                return all(name in seen and seen[name][-1].generation == generation for name in names)

            def copies() -> int:
                return sum(key.startswith(f"{FOLDER}{NAMESPACE}/") for key in bucket.objects(_BUCKET))

            cpu_before = operator.cpu_seconds()
            bucket.calls.clear()
            for name, launch in zip(names, launches, strict=True):
                bucket.put(_BUCKET, document_key(f"other/{name}", "uid"), _holding(name, project, launch))
            # Until then, a sweep may be served by the operator's last reading of the documents.
            time.sleep(_SHARED_FOR)
            for name, launch in zip(names, launches, strict=True):
                operator.apply(name, fleet.team_spec(project, launch.team, "1h", with_registry=False))
            operator.wait_until(lambda: have_planned(1) and copies() == len(names))
            for name in names:
                operator.edit(name, {"maxAge": "1h"})
            operator.wait_until(lambda: have_planned(2))
            work = _Work(operator.cpu_seconds() - cpu_before, len(bucket.calls))
    reasons = [entry["reason"] for name in names for entry in operator.seen[name][-1].status["plan"]]
    expect("the reasons", reasons, [Reason.PROTECTED] * len(names))
    return work


def _holding(name: str, project: str, launch: fleet.Launch) -> bytes:
    spec = {"project": project, "holds": [{"name": launch.name}]}
    holds = tuple(stored_holds(binding_holds(f"other/{name}", spec, (), EVERYWHERE)))
    state = PolicyState(policy=f"other/{name}", last_sweep=datetime.now(UTC), holds=holds)
    return json.dumps(encode_state(state)).encode()
