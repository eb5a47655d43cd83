import fcntl
import os
import shutil
import time
from pathlib import Path

import pytest

from ray_reaper.cloud.errors import NotFoundError, UnansweredError
from ray_reaper.store.reader import StoreReader
from tests.support.stored import TIMEOUT as T
from tests.support.stored import cluster, lease_state, put_holder, put_keep
from tests.support.wording import Naming


def test_a_write_does_not_bring_back_a_store_that_has_gone(directory_store):
    shutil.rmtree(directory_store.url)
    with pytest.raises(NotFoundError, match="mounted"):
        put_holder(directory_store, "run")
    assert not Path(directory_store.url).exists()


def test_a_writer_that_is_stuck_holds_up_another_only_until_its_timeout(directory_store):
    stuck = os.open(directory_store.url, os.O_RDONLY)
    fcntl.flock(stuck, fcntl.LOCK_EX)
    with pytest.raises(UnansweredError):
        directory_store.write("a", b"1", 0.05)
    os.close(stuck)
    assert directory_store.write("a", b"1", T).size == 1


def test_a_killed_writers_temporary_file_is_not_read_as_a_holder(directory_store):
    put_holder(directory_store, "run")
    Path(directory_store.url, "leases/run/.0123.tmp").write_text('{"vers')
    assert lease_state(directory_store, "run") == "held"


@pytest.mark.parametrize("make", [os.mkfifo, lambda path: path.symlink_to("a.json")], ids=["pipe", "link"])
def test_what_is_not_a_plain_file_is_not_read(directory_store, make):
    put_holder(directory_store, "run")
    make(Path(directory_store.url, "leases/run/odd.json"))
    assert lease_state(directory_store, "run").cause == Naming("leases/run/odd.json", "unreadable")


def test_a_file_with_an_impossible_date_is_still_read(directory_store):
    put_holder(directory_store, "run")
    os.utime(Path(directory_store.url, "leases/run/a.json"), (0, 10**12))
    assert lease_state(directory_store, "run") == "held"


async def test_a_folder_that_we_may_not_open_keeps_only_its_own_clusters(directory_store, monkeypatch):
    clusters = [cluster("private", "private"), cluster("open", "open")]
    put_holder(directory_store, "open")
    kept = put_keep(directory_store, clusters[1])
    scandir = os.scandir

    def refusing(path):  # file modes would not stop root, who may be running the tests
        if path.endswith("/private/"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    evidence = await StoreReader(directory_store).read(clusters, T)
    monkeypatch.undo()

    assert "Permission denied" in evidence.leases["private"].cause
    assert "Permission denied" in evidence.keeps[clusters[0].identity].reason
    assert (len(evidence.leases["open"]), evidence.keeps[clusters[1].identity]) == (1, kept)


async def test_a_store_that_goes_during_a_reading_is_not_read_as_empty(directory_store, monkeypatch):
    put_keep(directory_store, cluster())
    list_folders = directory_store.list_folders

    def after_it_has_gone(*arguments):
        shutil.rmtree(directory_store.url)
        return list_folders(*arguments)

    monkeypatch.setattr(directory_store, "list_folders", after_it_has_gone)
    with pytest.raises(NotFoundError, match="is not a store"):
        await StoreReader(directory_store).read([cluster()], T)


def test_a_write_waits_for_a_coarse_clock_to_pass_the_one_before(directory_store):
    directory_store.write("a", b"1", T)
    os.utime(Path(directory_store.url, "a"), (0, time.time() + 0.2))
    old = directory_store.stat("a", T)
    assert directory_store.write("a", b"1", T).written > old.written
