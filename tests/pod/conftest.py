import itertools
import os
from pathlib import Path

import pytest

from tests.pod.isolation import ROOT, is_isolated
from tests.pod.node import Node
from tests.pod.release import Build, Release

_numbers = itertools.count(1)


@pytest.fixture(scope="session")
def node():
    if not is_isolated():
        pytest.exit("a kubelet would change this machine: run these tests with make pod", returncode=2)
    with Node() as node:
        yield node


@pytest.fixture(scope="session")
def current(node):
    return Build.load(node, ROOT, "localhost/current/ray-reaper")


@pytest.fixture(scope="session")
def released(node):
    return Build.load(node, Path(os.environ["POD_RELEASED_SOURCE"]), "localhost/released/ray-reaper")


@pytest.fixture
def release(node, vertex, storage):
    """Not yet installed. Its pods find the stand-ins, and no line of their logs may be a traceback."""
    with node.forwarding(vertex.address) as vertex_address, node.forwarding(storage.url) as storage_address:
        variables = {
            "VERTEX_EMULATOR_HOST": vertex_address,
            "STORAGE_EMULATOR_HOST": f"http://{storage_address}",
            # google-auth tries this first and gives up if it is missing, before the metadata server.
            "GOOGLE_APPLICATION_CREDENTIALS": "/no-google-credentials.json",
        }
        release = Release(node.plane, f"release-{next(_numbers)}", variables)
        yield release
        # pytest shows this if the test has failed.
        print(release.kubectl("get", "events", "--sort-by=.lastTimestamp"))
        print(node.plane.kubectl("get", "rrp", "--all-namespaces", "--output=yaml", check=False).stdout)
        release.uninstall()
    node.plane.kubectl("delete", "crd", "--all")
    for name, log in release.logs().items():
        print(f"--- {name}\n{log[-6000:]}")
    assert not [name for name, log in release.logs().items() if "Traceback" in log]
