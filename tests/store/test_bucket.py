from datetime import UTC, datetime, timedelta

import pytest
import requests

from ray_reaper.cloud.errors import CloudError, DeniedError, NotFoundError, TransientError, UnansweredError
from ray_reaper.sandbox.storage import StorageServer
from ray_reaper.store.interface import ObjectInfo
from ray_reaper.store.marker import create_store
from ray_reaper.store.urls import open_store
from tests.support.logins import logins
from tests.support.private_ca import PrivateCA
from tests.support.stored import CREATED
from tests.support.stored import TIMEOUT as T

CALLS = {
    "now": lambda store, timeout: store.now(timeout),
    "read": lambda store, timeout: store.read(ObjectInfo("a", 1, CREATED, "1"), 10, timeout),
    "write": lambda store, timeout: store.write("a", b"1", timeout, if_generation="0"),
    "delete": lambda store, timeout: store.delete("a", timeout, if_generation="1"),
    "list": lambda store, timeout: store.list_prefix("a", 10, timeout),
    "folders": lambda store, timeout: store.list_folders("a", ["b", "c"], 10, timeout),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("status", "reason", "kind", "fix"),
    [
        (503, "backendError", TransientError, ""),
        (403, "forbidden", DeniedError, "init-store gs://acme-ray-reaper/team"),
    ],
)
def test_a_refusal_is_typed_and_not_retried(bucket_store, storage, call, status, reason, kind, fix):
    storage.calls.clear()
    storage.fail(status, "Google's words", reason=reason)
    with pytest.raises(kind, match=f"answered {status}: Google's words.*{fix}"):
        CALLS[call](bucket_store, T)
    assert len(storage.calls) == 1


@pytest.mark.parametrize("call", CALLS)
def test_a_call_that_hangs_ends_at_its_timeout(bucket_store, storage, call):
    storage.hang()
    with pytest.raises(UnansweredError):
        CALLS[call](bucket_store, 0.05)


def test_a_policy_that_answers_412_is_not_taken_for_a_conflict(bucket_store, storage):
    storage.fail(412, "Request violates a constraint", reason="orgPolicyConstraintFailed")
    with pytest.raises(CloudError, match="violates a constraint"):
        bucket_store.write("a", b"1", T)


def test_times_are_by_the_buckets_clock(bucket_store, storage):
    storage.clock_ahead = timedelta(days=-2)
    yesterday = datetime.now(UTC) - timedelta(days=1)
    assert bucket_store.now(T) < yesterday
    assert bucket_store.write("a", b"1", T).written < yesterday


def test_an_overwrite_changes_the_time_written_but_new_metadata_does_not(bucket_store, storage):
    written = bucket_store.write("a", b"1", T).written
    storage.clock_ahead = timedelta(days=1)
    patched = requests.patch(f"{storage.url}/storage/v1/b/acme-ray-reaper/o/team%2Fa", json={}).json()
    assert patched["updated"] > patched["timeCreated"]
    assert bucket_store.stat("a", T).written == bucket_store.list_prefix("a", 1, T)[0].written == written
    assert bucket_store.write("a", b"1", T).written >= written + timedelta(days=1)


def test_a_new_login_is_taken_up_once_the_old_one_has_failed(bucket_store, monkeypatch, tmp_path):
    with logins(tmp_path, monkeypatch) as login:
        bucket_store.close()
        bucket_store.now(T)
        login.expire()
        with pytest.raises(CloudError, match="could not get a Google token"):
            bucket_store.now(T)
        login.renew()
        assert bucket_store.stat("store.json", T)


def test_a_second_write_within_a_second_is_a_transient_error(bucket_store, storage):
    storage.seconds_between_writes = 3600
    bucket_store.write("a", b"1", T)
    with pytest.raises(TransientError, match="429"):
        bucket_store.write("a", b"2", T)


def test_every_page_is_read_and_a_folder_from_the_console_is_no_object(bucket_store, storage):
    storage.page_size = 2
    for name in ("p/a/", "p/a/1", "p/a/2", "p/b/1", "p/b/2", "p/b/3"):
        storage.put("acme-ray-reaper", f"team/{name}", b"")
    assert len(bucket_store.list_prefix("p/", 100, T)) == 5
    assert [len(each) for each in bucket_store.list_folders("p", ["a", "b"], 100, T).values()] == [2, 3]


def test_a_folder_with_very_many_objects_does_not_hide_the_next_folders(bucket_store, storage):
    for name in (*(f"a/{number}" for number in range(1500)), "b/1"):
        storage.put("acme-ray-reaper", f"team/p/{name}", b"")
    found = bucket_store.list_folders("p", ["a", "b"], 10, T)
    assert {name: len(each) for name, each in found.items()} == {"a": 10, "b": 1}


def test_a_store_is_not_made_in_a_bucket_that_does_not_exist(storage):
    with pytest.raises(NotFoundError, match=r"bucket does not exist.*check the URL gs://acme-typo"):
        create_store(open_store("gs://acme-typo"), T)


def test_a_server_that_has_gone_is_named(monkeypatch):
    with StorageServer("acme") as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url.removeprefix("http://") + "/")
        create_store(store := open_store("gs://acme"), T)
    with pytest.raises(UnansweredError, match="Cloud Storage did not answer"):
        store.now(T)


def test_a_private_ca_is_trusted_only_once_it_is_named(monkeypatch, tmp_path):
    authority = PrivateCA(tmp_path)
    with StorageServer("acme", tls=authority.server_context()) as server:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        with pytest.raises(CloudError, match=r"TLS.*RAY_REAPER_CA_FILE"):
            create_store(open_store("gs://acme"), T)
        monkeypatch.setenv("RAY_REAPER_CA_FILE", str(authority.file))
        assert create_store(open_store("gs://acme"), T)


def test_without_an_emulator_credentials_are_needed():
    # conftest.py points them at a file that does not exist, so nothing is looked up or called.
    with pytest.raises(CloudError, match="no Google credentials"):
        open_store("gs://acme").now(T)


def test_the_client_makes_no_calls_of_its_own(storage, monkeypatch):
    fetched = []
    monkeypatch.setattr("google.cloud.storage.Client.get_bucket", lambda *given, **_: fetched.append(given))
    create_store(open_store("gs://acme-ray-reaper"), T)
    assert ([action for action, _ in storage.calls], fetched) == (["stat", "write"], [])
