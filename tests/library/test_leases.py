import random
import shutil
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest

import ray_reaper
from ray_reaper import LeaseError, lease
from ray_reaper.library import leases
from tests.support.logins import logins
from tests.support.stored import TIMEOUT, lease_state
from tests.support.wait import wait_for

LAUNCHER = """
import os, signal, sys, ray_reaper
with ray_reaper.lease(sys.argv[1], ttl=sys.argv[2], id=sys.argv[3], release=True) as held:
    print("holding", flush=True)
    for line in sys.stdin:
        exec(line)
        print("done", flush=True)
"""


@pytest.fixture
def launch():
    """Start a real launcher of the lease "run". `do` runs a line inside its block."""
    started = []

    def start(store, ttl="1s"):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [sys.executable, "-c", LAUNCHER, store.url, ttl, "run"], text=True, **pipes
        )
        started.append(process)
        assert process.stdout.readline() == "holding\n", process.stderr.read()

        def do(line):
            print(line, file=process.stdin, flush=True)
            return process.stdout.readline()

        process.do = do
        return process

    yield start
    for process in started:
        with process:
            process.kill()


def holders(store, lease_id="run"):
    return store.list_prefix(f"leases/{lease_id}/", 10, TIMEOUT)


def wait_for_renewal(store, lease_id="run"):
    before = holders(store, lease_id)
    wait_for(lambda: holders(store, lease_id) != before, "a renewal")


@pytest.mark.parametrize("killer", [signal.SIGKILL, signal.SIGTERM], ids=lambda killer: killer.name)
@pytest.mark.slow
def test_a_lease_is_renewed_until_its_launcher_is_killed_and_then_lapses(directory_store, launch, killer):
    launcher = launch(directory_store)
    wait_for_renewal(directory_store)
    launcher.send_signal(killer)
    assert launcher.wait() == -killer
    wait_for(lambda: lease_state(directory_store, "run") == "lapsed", "the lapse")


def test_an_exception_releases_the_lease_and_propagates(store, launch):
    launcher = launch(store, "10m")
    assert lease_state(store, "run") == "held"
    launcher.do("1 / 0")
    assert "ZeroDivisionError" in launcher.communicate()[1]
    assert lease_state(store, "run") == "released"


def test_a_launcher_that_turns_sigterm_into_an_exit_releases(directory_store, launch):
    launcher = launch(directory_store, "10m")
    launcher.do("signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))")
    launcher.terminate()
    assert (launcher.wait(), lease_state(directory_store, "run")) == (7, "released")


def test_a_forked_child_that_leaves_the_block_releases_nothing(store, launch):
    launcher = launch(store, "10m")
    assert launcher.do("print(os.wait()[1], flush=True) if os.fork() else sys.exit()") == "0\n"
    assert lease_state(store, "run") == "held"
    assert launcher.communicate()[1] == ""
    assert lease_state(store, "run") == "released"


def test_a_lease_is_held_until_its_last_holder_ends(directory_store, launch):
    first, second = launch(directory_store, "10m"), launch(directory_store, "10m")
    first.communicate()
    assert (len(holders(directory_store)), lease_state(directory_store, "run")) == (2, "held")
    second.communicate()
    assert lease_state(directory_store, "run") == "released"


def test_a_launcher_outlasts_a_store_that_goes_away_and_comes_back(directory_store, launch):
    launcher, root = launch(directory_store), Path(directory_store.url)
    away = root.rename(root.with_name("away"))
    root.mkdir()  # as an unmounted share leaves it
    while "is not a store" not in (line := launcher.stderr.readline()):
        assert "could not be renewed, and will be tried again" in line
    assert launcher.do("pass") == "done\n"
    shutil.rmtree(root)
    away.rename(root)
    wait_for_renewal(directory_store)
    launcher.communicate()
    assert (launcher.returncode, lease_state(directory_store, "run")) == (0, "released")


def test_a_launcher_loads_nothing_of_kubernetes_vertex_or_the_policy(bucket_store, launch):
    loaded = launch(bucket_store, "10m").do("print(*sys.modules, flush=True)").split()
    assert "google.cloud.storage" in loaded
    heavy = ("kubernetes", "kopf", "aiplatform", "vertex", "bigquery", "aiohttp", "pydantic")
    assert [name for name in loaded if any(word in name for word in heavy)] == []


def test_a_failed_renewal_in_a_bucket_is_logged_and_tried_again(bucket_store, storage, monkeypatch, caplog):
    monkeypatch.setattr(leases, "_LONGEST_INTERVAL", 0.05)
    with lease(bucket_store.url) as held:
        storage.fail(403, reason="forbidden", action="write")
        wait_for(lambda: caplog.text.count("could not be renewed") > 1, "two failures")
        storage.heal()
        wait_for_renewal(bucket_store, held.id)


@pytest.mark.slow
def test_a_block_that_ends_within_a_second_is_still_released_in_a_bucket(bucket_store, storage):
    storage.seconds_between_writes = 1
    with lease(bucket_store.url) as held:
        pass
    assert lease_state(bucket_store, held.id) == "released"


@pytest.mark.parametrize("fault", ["refuses", "hangs"])
def test_a_release_that_fails_is_only_logged(bucket_store, storage, monkeypatch, caplog, fault):
    with lease(bucket_store.url) as held:
        if fault == "hangs":
            monkeypatch.setattr(leases, "_PATIENCE", 0.1)
            storage.hang(action="write")
        else:
            storage.fail(403, reason="forbidden", action="write")
    assert "left to lapse" in caplog.text
    assert lease_state(bucket_store, held.id) == "held"


def test_the_block_does_not_start_in_a_place_that_is_no_store(store):
    with pytest.raises(LeaseError, match="is not a store"), lease(f"{store.url}-typo"):
        pytest.fail("the block started")


def test_the_block_does_not_start_if_the_lease_cannot_be_written(bucket_store, storage):
    storage.fail(403, reason="forbidden", action="write")
    with pytest.raises(LeaseError, match=r"403.*init-store"), lease(bucket_store.url):
        pytest.fail("the block started")


@pytest.mark.parametrize("reason", ["forbidden", "retentionPolicyNotMet"])
def test_the_block_does_not_start_if_the_lease_could_never_be_renewed(bucket_store, storage, reason):
    storage.fail(403, reason=reason, action="delete")
    with pytest.raises(LeaseError, match=r"not replaced.*403.*retention"), lease(bucket_store.url, id="run"):
        pytest.fail("the block started")
    assert holders(bucket_store) == []


def test_the_start_writes_no_object_twice_and_leaves_only_its_holder(bucket_store, storage):
    storage.seconds_between_writes = 3600
    with lease(bucket_store.url, id="run"):
        assert bucket_store.list_prefix("leases/", 10, TIMEOUT) == holders(bucket_store) != []
        storage.seconds_between_writes = 0


@pytest.mark.slow
def test_a_holder_renews_again_after_a_new_login(bucket_store, monkeypatch, tmp_path, caplog):
    with logins(tmp_path, monkeypatch) as login, lease(bucket_store.url, id="run", ttl="30s"):
        login.expire()
        wait_for(lambda: "could not get a Google token" in caplog.text, "a failed renewal")
        login.renew()
        wait_for_renewal(bucket_store)


def test_a_login_that_was_renewed_before_the_next_write_costs_no_write(bucket_store, monkeypatch, tmp_path):
    with logins(tmp_path, monkeypatch) as login, lease(bucket_store.url) as held:
        login.expire()
        login.renew()
    assert lease_state(bucket_store, held.id) == "released"


@pytest.mark.parametrize(
    ("arguments", "state"),
    [
        ({}, "released"),
        ({"release": False}, "held"),
        ({"id": "run"}, "held"),
        ({"id": "run", "release": True}, "released"),
    ],
)
def test_a_new_lease_is_released_by_default_and_a_joined_one_is_not(directory_store, arguments, state):
    with lease(Path(directory_store.url), **arguments) as held:
        assert held.labels == {"ray-reaper-lease": arguments.get("id", held.id)}
    assert lease_state(directory_store, held.id) == state


def test_a_task_that_does_not_release_leaves_the_next_a_whole_ttl(directory_store):
    with lease(directory_store.url, id="run"):
        [first] = holders(directory_store)
    assert holders(directory_store)[0].written > first.written


def test_a_notebook_starts_and_stops_it_by_hand(directory_store, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAY_REAPER_STORE", "store")
    held = lease()
    with pytest.raises(LeaseError, match=r"call its start\(\)"):
        held.labels  # noqa: B018
    assert held.start().labels == {"ray-reaper-lease": held.id}
    with pytest.raises(LeaseError, match="started already"), held:
        pass
    assert lease_state(directory_store, held.id) == "held"
    monkeypatch.chdir("/")
    held.stop()
    held.stop()
    assert lease_state(directory_store, held.id) == "released"


def test_seeding_random_does_not_repeat_an_id():
    state, ids = random.getstate(), set()
    for _ in range(2):
        random.setstate(state)
        ids.add(lease("/store").id)
    assert len(ids) == 2


@pytest.mark.parametrize(
    ("url", "arguments", "message"),
    [
        (None, {}, "no store is given"),
        ("", {}, "is not a store"),
        ("gs://acme", {"ttl": "29s"}, "in a bucket, a ttl is from 30s to 24h"),
        ("/store", {"ttl": timedelta(seconds=0.9)}, "in a directory, a ttl is from 1s to 24h"),
        ("/store", {"ttl": "24h1s"}, "to 24h"),
        ("/store", {"ttl": 600}, "is not a duration"),
        ("/store", {"id": ""}, "is not a lease id"),
        ("/store", {"id": "manual__2026-12-25T10:00"}, "is not a lease id"),
    ],
)
def test_a_bad_argument_is_refused_at_once(url, arguments, message):
    with pytest.raises(ValueError, match=message):
        lease(url, **arguments)


def test_every_public_name_can_be_imported_and_no_other():
    assert set(ray_reaper.__all__) <= set(dir(ray_reaper))
    assert all(hasattr(ray_reaper, name) for name in ray_reaper.__all__)
    assert not hasattr(ray_reaper, "leese")
