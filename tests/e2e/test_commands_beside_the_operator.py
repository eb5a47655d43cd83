"""The manual's pipe from kubectl to `reap-clusters`, with policies that a real operator has swept."""

import os
import shlex
import subprocess

import pytest

from ray_reaper.sandbox.control_plane import ControlPlane
from ray_reaper.sandbox.pod import ENTRYPOINT
from ray_reaper.store.documents import read_document
from tests.support import manual
from tests.support.operator_checks import reasons
from tests.support.operator_cluster import Namespace, install_crd
from tests.support.operator_process import Operator
from tests.support.wait import wait_for

SPEC = {"project": "acme-ml", "regions": ["us-central1"], "selector": {"matchAll": True}, "maxAge": "30m"}


def ray_reaper(*arguments, stdin=""):
    # No store: the commands must find it in the policies' status.
    env = {name: value for name, value in os.environ.items() if name != "RAY_REAPER_STORE"}
    result = subprocess.run([*ENTRYPOINT, *arguments], input=stdin, env=env, capture_output=True, text=True)
    assert "Traceback" not in result.stderr
    return result


@pytest.fixture
def home():
    with ControlPlane() as plane:
        install_crd(plane)
        with Namespace(plane) as namespace:
            yield namespace


def test_pipe_heeds_a_keep_a_hold_and_the_operators_pause(home, vertex, directory_store):
    lines = (
        line.removeprefix("$ ")
        for block in manual.blocks("sh", "console")
        for line in block.text.splitlines()
    )
    pipe = next(
        line for line in lines if line.startswith("kubectl get") and "| ray-reaper reap-clusters" in line
    )
    get, reap = (shlex.split(side)[1:] for side in pipe.split("|"))

    def reap_clusters():
        result = ray_reaper(*reap, "--yes", stdin=home.plane.kubectl(*get).stdout)
        return result.stdout + result.stderr

    def stop_is_in_the_store():
        copies = directory_store.list_prefix("state/documents/", 10, timeout=30)
        stops = [read_document(directory_store, copy.key, 30).state.stop for copy in copies]
        return [stop is not None for stop in stops]

    for name in ("kept", "held", "orphan"):
        vertex.add(name)
    home.create("forecasting", SPEC)
    home.create("keeper", SPEC | {"suspend": True, "holds": [{"name": "held"}]})
    where = ("--project=acme-ml", "--region=us-central1", f"--store={directory_store.url}")
    assert ray_reaper("keep", "kept", "--for=1d", *where).returncode == 0
    home.kubectl("create", "configmap", "ray-reaper-pause", "--from-literal=reason=incident 7")

    with Operator(home.kubeconfig, home.name, env={"RAY_REAPER_STORE": directory_store.url}) as operator:
        operator.wait_leading()
        home.until("forecasting", lambda policy: len(reasons(policy)) == 3, "the plan")
        wait_for(lambda: stop_is_in_the_store() == [True, True], "the copies to show the pause")
        assert "paused" in reap_clusters().lower()
        assert vertex.deletes == []

        home.kubectl("delete", "configmap", "ray-reaper-pause")
        home.until("forecasting", lambda policy: policy["status"]["mode"] == "DryRun", "the pause to end")
        wait_for(lambda: stop_is_in_the_store() == [False, False], "the copies to show its end")
        said = reap_clusters()
        assert vertex.deletes == ["orphan"], said
