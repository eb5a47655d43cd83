"""One pod takes over from another: in a rollout, between two replicas, and in an upgrade."""

import os
import signal
from datetime import timedelta

from ray_reaper.sandbox.vertex.fleet import Sticks
from tests.pod.release import PATIENCE
from tests.support.history import stored_lines
from tests.support.operator_checks import check_status, condition, reaped_total, reasons
from tests.support.stored import put_holder
from tests.support.wait import wait_for

# The default for a delete is shorter than a rollout may take on a busy machine.
OLD = {"maxAge": "30m", "confirmations": 1, "deleteTimeout": "30m"}


def test_delete_in_flight_during_a_rollout_is_sent_once_and_verified_by_the_new_pod(
    release, current, vertex, bucket_store
):
    vertex.add("slow", on_delete=Sticks())
    release.install(current, store=bucket_store.url)
    release.apply("old", **OLD)
    wait_for(lambda: vertex.deletes, "the delete to be sent", PATIENCE)
    first = release.only_pod()

    release.upgrade(current, "--set=podAnnotations.rollout=second")

    second = release.only_pod()
    assert second is not first and second is release.leader()
    assert '"stopped"' in first.log.splitlines()[-1]
    assert reaped_total(release.swept("old")) == 0
    vertex.remove("slow")
    policy = release.until("old", reaped_total, "the delete to be verified")
    assert [(each["name"], each["outcome"]) for each in policy["status"]["recentDeletes"]] == [
        ("slow", "Reaped")
    ]
    assert (reaped_total(policy), vertex.deletes) == (1, ["slow"])
    assert [line["event"] for line in first.audit()] == ["delete.started"]
    assert [(line["event"], line["outcome"]) for line in second.audit()] == [("delete.ended", "Reaped")]
    outcomes = wait_for(
        lambda: [line["outcome"] for line in stored_lines(bucket_store) if line.get("outcome")],
        "the outcome in the history",
        PATIENCE,
    )
    assert outcomes == ["Reaped"]


def test_one_of_two_replicas_deletes_and_the_other_takes_over(release, current, vertex):
    def reap(name):
        count = len(vertex.deletes) + 1
        vertex.add(name)
        release.until("old", lambda policy: reaped_total(policy) == count, f"{name} to be reaped")

    def deleted_by(pod):
        sent = (line for line in pod.audit() if line["event"] == "delete.started")
        return [line["resourceName"].rpartition("/")[2] for line in sent]

    release.install(current, replicaCount=2)
    release.apply("old", **OLD)
    leader = release.leader()
    (standby,) = set(release.pods()) - {leader}
    assert (standby.ready, leader.metric("leader"), standby.metric("leader")) == (True, 1, 0)
    reap("first")

    # As a drain does it, which the disruption budget must allow for one pod and refuse for both.
    wait_for(lambda: release.evict(leader), "the eviction to be allowed", PATIENCE)
    assert not release.evict(standby)
    wait_for(lambda: leader not in release.pods(), "the leader to go", PATIENCE)
    assert release.leader() is standby
    reap("second")

    # Frozen, it cannot give up the Lease, and does not know that it has lost it.
    third = release.pod_when(lambda pod: pod.ready and pod is not standby, "a new standby")
    frozen = int(standby.process.name)
    os.kill(frozen, signal.SIGSTOP)
    try:
        reap("third")
    finally:
        os.kill(frozen, signal.SIGCONT)
    wait_for(lambda: "no longer leading" in standby.log, "the old leader to stand down", PATIENCE)
    reap("fourth")

    assert [deleted_by(pod) for pod in (leader, standby, third)] == [
        ["first"],
        ["second"],
        ["third", "fourth"],
    ]
    assert vertex.deletes == ["first", "second", "third", "fourth"]


def test_upgrade_from_the_last_release_keeps_its_state(release, released, current, vertex, bucket_store):
    vertex.add("done")
    vertex.add("slow", on_delete=Sticks())
    vertex.add("held")
    vertex.add("leased", region="us-east1", labels={"ray-reaper-lease": "job"})
    vertex.add("tried", region="us-west1")
    put_holder(bucket_store, "job", ttl=timedelta(hours=1))
    release.install(released, store=bucket_store.url)
    release.apply("old", **OLD, holds=[{"name": "held"}])
    release.apply("leases", regions=["us-east1"], leases=True)
    release.apply("trial", **OLD, regions=["us-west1"], dryRun=True)
    release.until("old", lambda policy: reaped_total(policy) and "slow" in vertex.deletes, "both deletes")
    release.until(
        "trial", lambda policy: policy["status"].get("trial", {}).get("wouldHaveReaped"), "the trial"
    )
    before = {name: release.swept(name)["status"] for name in ("old", "leases", "trial")}
    assert release.only_pod().image == released.image

    release.upgrade(current)

    assert release.only_pod().image == current.image
    after = {name: release.swept(name) for name in before}
    for policy in after.values():
        check_status(policy)
        assert (condition(policy, "Ready"), condition(policy, "StoreReadable")) == ("True Swept", "True Read")
    assert after["old"]["status"]["recentDeletes"] == before["old"]["recentDeletes"]
    assert (reaped_total(after["old"]), reasons(after["old"])["held"]) == (1, "Protected")
    assert reasons(after["leases"]) == {"leased": "LeaseHeld"}
    for key in ("since", "wouldHaveReaped"):
        assert after["trial"]["status"]["trial"][key] == before["trial"]["trial"][key]
    assert set(release.states()) == set(before)

    vertex.remove("slow")
    release.until("old", lambda policy: reaped_total(policy) == 2, "the release's delete to be verified")
    assert (sorted(vertex.deletes), vertex.names()) == (["done", "slow"], ["held", "leased", "tried"])
