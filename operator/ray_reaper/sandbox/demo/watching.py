"""Waiting for the operator, and failing loudly if it does not do what the story says."""

import time
from collections.abc import Callable

from ray_reaper.api.policy import API_VERSION
from ray_reaper.api.status import PolicyStatus
from ray_reaper.sandbox.demo.stage import Stage
from ray_reaper.sandbox.pod import Pod
from ray_reaper.sandbox.process import SandboxError

PATIENCE = 60

Statuses = dict[str, PolicyStatus]  # by the policy's name


def statuses(stage: Stage) -> Statuses:
    policies = stage.plane.get(f"/apis/{API_VERSION}/rayreappolicies")["items"]
    return {policy["metadata"]["name"]: PolicyStatus.model_validate(policy["status"]) for policy in policies}


def until_no_faults(pod: Pod, faults: Callable[[], list[str]]) -> None:
    deadline = time.monotonic() + PATIENCE
    while found := faults():
        if not pod.process.running:
            raise pod.process.error("ended")
        if time.monotonic() > deadline:
            raise pod.process.error(f"did not do as expected: {'; '.join(found)}")
        time.sleep(0.2)


def watch(stage: Stage, pod: Pod, faults_in: Callable[[Statuses], list[str]]) -> Statuses:
    """Return the first statuses that have no faults."""
    latest: Statuses = {}

    def faults() -> list[str]:
        latest.update(statuses(stage))
        return faults_in(latest)

    until_no_faults(pod, faults)
    return latest


def expect(what: str, found: list[str], wanted: list[str]) -> None:
    if found != wanted:
        raise SandboxError(f"The demo went wrong. Expected {what}: {wanted}\nFound: {found}")
