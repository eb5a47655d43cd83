"""One pod of the chart, with its default values."""

import json

from tests.pod.isolation import ROOT
from tests.pod.release import PATIENCE
from tests.support.history import stored_lines
from tests.support.operator_checks import check_status, condition, reaped_total, reasons
from tests.support.stored import put_holder
from tests.support.wait import wait_for


def test_restricted_pod_reaps_by_the_leases_in_its_store(release, current, vertex, bucket_store):
    for name in ("held", "released"):
        vertex.add(name, labels={"ray-reaper-lease": name})
        put_holder(bucket_store, name, released=name == "released")
    release.install(current, store=bucket_store.url)
    pod = release.only_pod()

    release.apply("leases", leases=True)

    policy = release.until("leases", reaped_total, "the delete")
    check_status(policy)
    assert (vertex.names(), vertex.deletes) == (["held"], ["released"])
    assert (condition(policy, "Ready"), condition(policy, "StoreReadable")) == ("True Swept", "True Read")
    assert reasons(release.swept("leases")) == {"held": "LeaseHeld"}
    line = wait_for(
        lambda: next((each for each in stored_lines(bucket_store) if each.get("outcome")), None),
        "the outcome in the history",
        PATIENCE,
    )
    assert (line["name"], line["reason"], line["outcome"]) == ("released", "LeaseReleased", "Reaped")
    assert [line["event"] for line in pod.audit()] == ["delete.started", "delete.ended"]
    assert (pod.metric("reaped_total"), release.only_pod().restarts) == (1, 0)
    assert "released" in wait_for(lambda: release.events("Reaped"), "the event")[0]
    logged = [json.loads(line) for line in release.kubectl("logs", pod.name).splitlines()]
    assert not [line for line in logged if line.get("severity") == "ERROR"]

    assert list(release.states()) == ["leases"]
    release.kubectl("delete", "rrp", "leases")
    wait_for(lambda: not release.states(), "Kubernetes to remove the policy's state", PATIENCE)


def test_image_is_whole_and_its_process_is_confined(node, release, current):
    release.install(current)
    pod = release.only_pod()

    checks = (ROOT / "tools/inside_image.py").read_text()
    printed = release.kubectl("exec", "--stdin", pod.name, "--", "python", "-", stdin=checks)

    assert printed.split()[-1] == current.version
    status = dict(line.partition(":")[::2] for line in (pod.process / "status").read_text().splitlines())
    assert {*status["Uid"].split(), *status["Gid"].split()} == {"65532"}
    assert (int(status["CapBnd"], 16), status["Seccomp"].strip()) == (0, "2")
    mounts = [line.split() for line in (pod.process / "mounts").read_text().splitlines()]
    writable = [path for _, path, _, options, *_ in mounts if options.startswith("rw")]
    assert [path for path in writable if not path.startswith(("/dev", "/proc", "/etc/hosts"))] == ["/tmp"]
    plain = node.plane.kubectl("-n", release.namespace, "run", "plain", f"--image={pod.image}", check=False)
    assert 'violates PodSecurity "restricted' in plain.stderr
