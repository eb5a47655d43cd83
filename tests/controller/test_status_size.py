"""What gives way when a status is too large."""

import json

from ray_reaper.controller.status.codec import write_status

from ray_reaper.api.status import PolicyStatus
from tests.support.scene import NOW


def test_labels_of_accepted_deletes_give_way_before_any_memory():
    accepted = {
        "resourceName": "projects/1/locations/us-central1/persistentResources/a",
        "reason": "Idle",
        "generation": 1,
        "labels": {f"key-{number}": "x" * 63 for number in range(64)},
    }
    clusters = {"us-central1": ["a line"]}
    status = PolicyStatus.model_validate({"memory": {"accepted": [accepted] * 100, "clusters": clusters}})
    body = write_status(status, 50_000, NOW)
    assert len(json.dumps(body, separators=(",", ":"))) <= 50_000
    assert body["memory"]["clusters"] == clusters and len(body["memory"]["accepted"]) == 100
    assert 0 < sum("labels" in each for each in body["memory"]["accepted"]) < 100
