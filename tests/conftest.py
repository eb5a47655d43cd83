"""Fixtures for every test. Each imports what it needs itself, so that pure tests start fast."""

import gc
import itertools
import os
import signal
from contextlib import ExitStack, closing

import pytest
from hypothesis import HealthCheck, settings

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "quick", max_examples=50, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.register_profile("fuzz", settings.get_profile("quick"), max_examples=10_000, derandomize=False)
settings.load_profile("quick")

_SETTINGS = (
    "SF_",
    "KUBECONFIG",
    "KUBERNETES_SERVICE_",
    *(f"RAY_REAPER_{name}" for name in ("STORE", "LEASE", "WEBHOOK", "CA_FILE")),
)
_dataset_numbers = itertools.count(1)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Spare the garbage collector all that is imported: walking it takes half a second each time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_itemcollected(item):
    # By default the virtual clock idles for 42 turns of the loop before each jump.
    if item.get_closest_marker("looptime"):
        item.add_marker(pytest.mark.looptime(noop_cycles=0))


@pytest.fixture(scope="session", autouse=True)
def _no_real_services(tmp_path_factory):
    """Keep tests and their children away from the developer's own Google project and Kubernetes."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(_SETTINGS) or "_EMULATOR_HOST" in name:
                patch.delenv(name)
        # google-auth tries this first and gives up if it is missing, before gcloud or the metadata server.
        missing = tmp_path_factory.getbasetemp() / "tests-have-no-google-credentials.json"
        patch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(missing))
        patch.setenv("NO_GCE_CHECK", "true")
        yield


@pytest.fixture(scope="session", autouse=True)
def _interruptible():
    """A shell's background job ignores SIGINT, and so would the children that tests send Ctrl-C to."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _no_exec():
    """`ray-reaper lease` becomes its command, which in this process would end the run as if it had passed."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "execvpe", lambda *_: pytest.fail("run `ray-reaper lease` as a subprocess"))
        yield


@pytest.fixture
def vertex(monkeypatch):
    """An empty Vertex AI, which the product finds through VERTEX_EMULATOR_HOST."""
    from ray_reaper.sandbox.vertex import VertexServer

    with VertexServer() as server:
        monkeypatch.setenv("VERTEX_EMULATOR_HOST", server.address)
        yield server


@pytest.fixture(scope="session")
def bigquery():
    from ray_reaper.sandbox.bigquery import BigQueryEmulator

    with BigQueryEmulator() as emulator:
        yield emulator


@pytest.fixture
def registry(bigquery, monkeypatch):
    """Empty tables in a new dataset of acme-ml, which the product finds through BIGQUERY_EMULATOR_HOST."""
    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", bigquery.url)
    return bigquery.registry("acme-ml", f"runs_{next(_dataset_numbers)}")


@pytest.fixture
def storage(monkeypatch):
    """Cloud Storage with the empty bucket acme-ray-reaper, found through STORAGE_EMULATOR_HOST."""
    from ray_reaper.sandbox.storage import StorageServer

    with StorageServer("acme-ray-reaper") as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        yield server


@pytest.fixture
def bucket_store(storage):
    """An empty store in that bucket. Give the product its `url`."""
    yield from _new_store("gs://acme-ray-reaper/team")


@pytest.fixture
def directory_store(tmp_path):
    yield from _new_store(str(tmp_path / "store"))


@pytest.fixture(params=["bucket", "directory"])
def store(request):
    """Each kind of store in turn."""
    return request.getfixturevalue(f"{request.param}_store")


def _new_store(url):
    from ray_reaper.store.marker import create_store
    from ray_reaper.store.urls import open_store

    with closing(open_store(url)) as store:
        create_store(store, 30)
        yield store


@pytest.fixture(scope="session")
def control_plane():
    """One Kubernetes API for all tests. A namespace cannot be deleted, so give each test a new one."""
    from ray_reaper.sandbox.control_plane import ControlPlane

    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def dashboard():
    """Call it for each stand-in for Ray's dashboard that the test needs."""
    from tests.support.dashboard import Dashboard

    with ExitStack() as stack:
        yield lambda **state: stack.enter_context(Dashboard(**state))


@pytest.fixture
def webhook():
    from tests.support.webhook import Webhook

    with Webhook() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def _running_ray_head():
    """Not for the whole session, since even an idle Ray keeps a core busy for part of the time."""
    from tests.support.ray_head import RayHead

    with RayHead() as head:
        yield head


@pytest.fixture
def ray_head(_running_ray_head):
    """A real Ray head with no work on it. It is shared, so earlier tests' ended jobs are still listed."""
    yield _running_ray_head
    _running_ray_head.end_all_work()
