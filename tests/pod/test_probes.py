"""What the kubelet does about each probe, at the chart's own periods and thresholds."""

from tests.support.operator_checks import reaped_total


def test_pod_that_cannot_reach_the_api_server_is_unready_and_not_restarted(node, release, current, vertex):
    release.install(current)
    release.apply("old", maxAge="30m", confirmations=1)
    release.swept("old")

    with node.api_cut_off_from_pods():
        vertex.add("cluster")
        pod = release.pod_when(lambda pod: not pod.ready, "the readiness probe to fail")
        assert (pod.get("/readyz")[0], pod.get("/healthz")[0], vertex.deletes) == (503, 200, [])

    release.until("old", reaped_total, "the delete")
    assert release.pod_when(lambda pod: pod.ready, "the pod to be ready again").restarts == 0


def test_pod_that_has_lost_a_right_is_restarted_and_says_which(release, current, vertex):
    release.install(current)
    release.apply("old", maxAge="30m", confirmations=1)
    release.swept("old")

    release.kubectl("delete", "rolebinding", "ray-reaper")

    pod = release.pod_when(lambda pod: pod.restarts, "the liveness probe to fail")
    assert any("failed liveness probe" in message for message in release.events("Killing"))
    assert pod.container["lastState"]["terminated"]["exitCode"] == 0
    assert f"may not list rayreappolicies in {release.namespace}" in pod.log and not pod.ready

    vertex.add("cluster")
    release.upgrade(current)
    release.until("old", reaped_total, "the delete")
