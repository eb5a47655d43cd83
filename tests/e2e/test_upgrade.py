"""From 0.2.0 on a real API server: policies that were written under its CRD, which is then upgraded."""

import json
from datetime import datetime
from pathlib import Path

from ray_reaper.sandbox.control_plane import ControlPlane
from tests.support.operator_checks import condition, reaped_total
from tests.support.operator_cluster import Namespace, install_crd
from tests.support.operator_process import Operator

RELEASE = Path(__file__).parents[1] / "release/0.2.0"
SCENES = json.loads((RELEASE / "operator.json").read_text())
POLICIES = {
    scene.replace("_", "-"): SCENES[scene]["stored"]["ray-reaper/forecasting"]
    for scene in ("trial", "enforcing_after_a_trial", "unverified_delete")
}


def swept_at(home, name, request):
    return home.until(name, lambda p: p["status"].get("lastHandledSweepRequest") == request, "a sweep")


def test_memory_moves_whole_from_the_status_to_the_state(vertex, registry, dashboard):
    before = {name: policy["status"] for name, policy in POLICIES.items()}
    for entry in before["trial"]["plan"]:
        vertex.add(
            entry["name"], created=datetime.fromisoformat(entry["createTime"]), dashboard=dashboard().url
        )
    with ControlPlane() as plane:
        install_crd(plane, RELEASE / "crd.yaml")
        with Namespace(plane) as home:
            for name, policy in POLICIES.items():
                home.create(name, policy["spec"])
                home.damage_status(name, policy["status"])

            install_crd(plane)
            # The second process has only what the first one wrote.
            for request in ("first", "second"):
                with Operator(home.kubeconfig, home.name) as operator:
                    operator.wait_leading()
                    home.kubectl(
                        "annotate",
                        "rrp",
                        "--all",
                        "--overwrite",
                        f"rayreaper.dev/sweep-requested-at={request}",
                    )
                    after = {name: swept_at(home, name, request) for name in POLICIES}
                    deleting = home.until("unverified-delete", reaped_total, "the delete to be verified")
                    assert "cannot be used" not in operator.log

                assert [condition(policy, "Ready") for policy in after.values()] == ["True Swept"] * 3
                assert ["memory" in policy["status"] for policy in after.values()] == [False] * 3
                trial, was = after["trial"]["status"]["trial"], before["trial"]["trial"]
                for key in ("since", "wouldHaveReaped", "usedAgain", "usedAgainClusters"):
                    assert trial[key] == was[key]
                watched_since = {
                    f"{record.watch.since:%FT%TZ}" for record in home.state("trial").records.values()
                }
                assert watched_since == {was["since"]}
                enforcing, was = after["enforcing-after-a-trial"]["status"], before["enforcing-after-a-trial"]
                assert (enforcing["summary"]["reapedTotal"], enforcing["recentDeletes"]) == (
                    2,
                    was["recentDeletes"],
                )
                assert (reaped_total(deleting), vertex.deletes) == (1, [])
