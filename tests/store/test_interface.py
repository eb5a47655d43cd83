"""One set of tests for a bucket and a directory."""

import subprocess
import sys
from datetime import timedelta

import pytest

from ray_reaper.cloud.errors import CloudError, NotFoundError
from ray_reaper.store.interface import ABSENT, DamagedError, ObjectChangedError, fetch
from ray_reaper.store.marker import create_store, require_store
from ray_reaper.store.urls import open_store
from tests.support.stored import TIMEOUT as T

COUNTER = """
import sys
from ray_reaper.store.interface import ObjectChangedError, fetch
from ray_reaper.store.urls import open_store
store, done = open_store(sys.argv[1]), 0
print(flush=True), input()
while done < 20:
    info, data = fetch(store, "state/count", 100, 60)
    try:
        store.write("state/count", b"%03d" % (int(data) + 1), 60, if_generation=info.generation)
        done += 1
    except ObjectChangedError:
        pass
"""


def keys(listed):
    return [info.key for info in listed]


@pytest.mark.parametrize("data", [b"", b"{}\r\n--\r\n\r\n\xff", b"x" * 500_000], ids=len)
def test_what_was_written_is_read_back(store, data):
    written = store.write("state/a b/ü%2F.json", data, T)
    assert fetch(store, "state/a b/ü%2F.json", 500_000, T) == (written, data)
    assert store.list_prefix("state/", 10, T) == [written]


def test_neither_a_missing_object_nor_a_folder_is_found(store):
    store.write("a/b", b"1", T)
    assert [store.stat(key, T) for key in ("a", "a/c", "a/b/c")] == [None] * 3


def test_a_write_is_dated_between_two_readings_of_the_clock(store):
    before = store.now(T)
    written = store.write("a", b"1", T).written
    assert before <= written <= store.now(T) + timedelta(seconds=1)


def test_only_the_first_of_two_creations_succeeds(store):
    store.write("lock", b"1", T, if_generation=ABSENT)
    with pytest.raises(ObjectChangedError):
        store.write("lock", b"2", T, if_generation=ABSENT)
    assert fetch(store, "lock", 10, T)[1] == b"1"


@pytest.mark.parametrize("change", ["written", "deleted"])
def test_an_old_generation_is_not_read_replaced_or_deleted(store, change):
    old = store.write("lock", b"1", T)
    new = store.write("lock", b"1", T) if change == "written" else store.delete("lock", T)
    for call in (
        lambda: store.read(old, 10, T),
        lambda: store.write("lock", b"2", T, if_generation=old.generation),
        lambda: store.delete("lock", T, if_generation=old.generation),
    ):
        with pytest.raises(ObjectChangedError):
            call()
    assert store.stat("lock", T) == new


def test_no_generation_comes_twice_however_quick_the_writes(store):
    generations = set()
    for _ in range(15):
        generations.add(store.write("lock", b"1", T).generation)
        generations.add(last := store.write("lock", b"1", T).generation)
        store.delete("lock", T, if_generation=last)
    assert len(generations) == 30


@pytest.mark.slow
def test_conditional_writes_from_several_processes_lose_no_update(store):
    store.write("state/count", b"000", T)
    command = [sys.executable, "-c", COUNTER, store.url]
    writers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(3)]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()
    assert fetch(store, "state/count", 10, T)[1] == b"060"


def test_deleting_what_is_not_there_is_no_error(store):
    store.write("a/b", b"1", T)
    for key in ("a/b", "a/b", "c/d"):
        store.delete(key, T)
    assert keys(store.list_prefix("", 10, T)) == ["store.json"]


def test_an_object_over_the_limit_is_refused(store):
    with pytest.raises(DamagedError, match="11 bytes, and the limit is 10"):
        store.read(store.write("a", b"x" * 11, T), 10, T)


def test_a_listing_is_by_prefix_in_order_and_can_be_continued(store):
    wanted = ["h/2026-12-01/a", "h/2026-12-1.x", "h/2026-12-1/a", "h/2026-12-1/b/c", "h/2026-12-10"]
    for key in ("h/2026-11-30/a", "hh/2026-12", *reversed(wanted)):
        store.write(key, b"1", T)
    assert keys(store.list_prefix("h/2026-12", 100, T)) == wanted
    assert keys(store.list_prefix("h/2026-12", 3, T)) == wanted[:3]
    assert keys(store.list_prefix("h/2026-12", 100, T, after=wanted[2])) == wanted[3:]
    assert store.list_prefix("nothing/", 100, T) == []


@pytest.mark.parametrize(
    "names", [[], ["a"], ["a", "a-b", "none"], [f"name-{n:03}" for n in range(200)]], ids=len
)
def test_folders_are_listed_each_to_its_own_limit(store, names):
    for key in ("a/1", "a/2", "a/3", "a-b/1", "aa/1", "name-000/1", "name-199/x/1", "none"):
        store.write(f"p/{key}", b"1", T)
    inside = {"a": ["a/1", "a/2"], "a-b": ["a-b/1"], "name-000": ["name-000/1"], "name-199": ["name-199/x/1"]}
    found = {name: keys(listed) for name, listed in store.list_folders("p", names, 2, T).items()}
    assert found == {name: [f"p/{key}" for key in inside.get(name, [])] for name in names}


@pytest.mark.parametrize("key", ["../outside", "/absolute", "a//b", "a/.hidden", ""])
def test_a_key_cannot_leave_the_store(store, key):
    with pytest.raises(ValueError, match="is not a key"):
        store.write(key, b"1", T)


def test_a_place_without_the_marker_is_no_store_until_it_is_made_one(store):
    mistyped = open_store(f"{store.url}x")
    with pytest.raises(NotFoundError, match=r"is not a store: it has no store\.json.*init-store"):
        require_store(mistyped, T)
    assert [create_store(mistyped, T), create_store(mistyped, T)] == [True, False]
    require_store(mistyped, T)


@pytest.mark.parametrize(("data", "cause"), [(b"", "not JSON"), (b'{"version": 2}', "has version 2")])
def test_a_marker_that_is_damaged_or_newer_is_refused_and_left_alone(store, data, cause):
    store.write("store.json", data, T)
    for call in (require_store, create_store):
        with pytest.raises(CloudError, match=cause):
            call(store, T)
    assert fetch(store, "store.json", 100, T)[1] == data
