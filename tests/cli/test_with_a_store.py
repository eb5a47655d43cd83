"""The commands that judge, with leases, keeps and the pause."""

import shlex
from datetime import timedelta

import pytest

from tests.support.history import stored_lines
from tests.support.launches import ago
from tests.support.stored import TIMEOUT, put_holder

DELETERS = [["reap-clusters", "--yes"], ["remove", "one", "--force", "--yes"]]
JUDGES = [*DELETERS, ["why", "one"], ["fits", "--need", "cpus=1"], ["doctor"]]
each_command = pytest.mark.parametrize("command", JUDGES, ids=lambda command: command[0])


@pytest.fixture
def run(cli, vertex, policy, bucket_store):
    """Run a command with the store, under a policy that reaps by age and by lease."""
    vertex.add("one", created=ago(days=2))
    rules = {"selector": {"matchAll": True}, "maxAge": "1d", "quota": {"us-central1": {"cpus": 999}}}

    def run_command(*arguments, store=bucket_store.url, **fields):
        path = policy(registry=None, leases=True, **rules | fields)
        return cli(*arguments, "--policy", path, *(["--store", store] if store else []))

    return run_command


def leased(vertex, name, lease):
    vertex.add(name, labels={"ray-reaper-lease": lease}, created=ago(hours=1))


@each_command
def test_leases_with_no_store_is_wrong_usage(run, vertex, command):
    result = run(*command, store=None)
    assert (result.exit_code, vertex.calls) == (2, []) and "pass --store" in result.output


@each_command
def test_a_mistyped_store_is_one_error_and_nothing_goes(run, vertex, command):
    result = run(*command, store="gs://acme-ray-reaper/typo")
    said = result.stdout if command == ["doctor"] else result.stderr
    (line,) = [line for line in said.splitlines() if line.startswith(("error", "fail"))]
    assert (result.exit_code, vertex.deletes) == (1, []) and " store: " in line


def test_the_store_may_come_from_the_environment_and_records_the_delete(run, bucket_store, monkeypatch):
    monkeypatch.setenv("RAY_REAPER_STORE", bucket_store.url)
    assert run("reap-clusters", "--yes", store=None).exit_code == 0
    lines = {(line["name"], line["outcome"]) for line in stored_lines(bucket_store)}
    assert lines == {("one", None), ("one", "Reaped")}  # when it was sent, and when it was verified


@pytest.mark.parametrize("command", DELETERS, ids=lambda command: command[0])
def test_the_pause_stops_yes_and_gives_its_reason(run, vertex, bucket_store, command):
    bucket_store.write("pause", b"incident 7", TIMEOUT)
    result = run(*command, "-o", "json")
    assert (result.exit_code, vertex.deletes) == (3, [])
    assert "incident 7" in result.stderr and "incident 7" in result.json["summary"]["paused"]


@pytest.mark.parametrize("command", [["reap-clusters"], ["why", "one"], ["doctor"]], ids=str)
def test_read_only_commands_mention_the_pause_and_succeed(run, bucket_store, command):
    bucket_store.write("pause", b"incident 7", TIMEOUT)
    result = run(*command)
    assert result.exit_code == 0 and "incident 7" in result.output and "Add --yes" not in result.output


def test_the_keep_that_why_suggests_protects_and_why_then_shows_it(run, cli, vertex):
    suggestion = run("why", "one").stdout.partition("for a while: ray-reaper ")[2]
    assert cli(*shlex.split(suggestion), "--reason", "a long job").exit_code == 0

    (entry,) = run("why", "one", "-o", "json").json["clusters"]
    assert (entry["reason"], entry["keep"]["reason"]) == ("Protected", "a long job")
    assert entry["outlook"][0].startswith(("reapable in 2d23h", "reapable in 3d"))
    assert (run("remove", "one", "--force", "--yes").exit_code, vertex.deletes) == (3, [])
    # An owner who has no policy still sees it.
    assert "a long job" in run("why", "one", selector={"matchLabels": {"app": "other"}}).stdout


def test_why_shows_the_lease_and_when_it_would_lapse(run, vertex, bucket_store, dashboard):
    vertex.add("held", labels={"ray-reaper-lease": "abc"}, created=ago(hours=1), dashboard=dashboard().url)
    put_holder(bucket_store, "abc")
    (entry,) = run("why", "held", "-o", "json").json["clusters"]
    assert (entry["reason"], entry["lease"]["id"], entry["lease"]["state"]) == ("LeaseHeld", "abc", "held")
    assert "if its lease is not renewed (LeaseLapsed" in entry["outlook"][0]
    assert "held: its lease abc was renewed" in run("why", "held").stdout


def test_leases_that_are_missing_are_one_error(run, vertex):
    for name in ("first", "second"):
        leased(vertex, name, f"lease-of-{name}")
    result = run("reap-clusters", "-o", "json")
    (error,) = result.json["errors"]
    assert (result.exit_code, error["source"], result.json["summary"]["unjudged"]) == (1, "store", 2)
    assert "first, second" in error["message"] and "is missing" in error["message"]
    assert "fail  leases: first, second" in run("doctor").stdout


def test_a_lease_with_no_store_to_read_says_what_to_pass(cli, vertex, policy):
    leased(vertex, "first", "abc")
    result = cli("reap-clusters", "--policy", policy(registry=None, selector={"matchAll": True}, maxAge="1d"))
    assert result.exit_code == 1 and "pass --store" in result.stderr


def test_too_many_lapsed_leases_are_held_with_exit_3(run, vertex, bucket_store, storage):
    leased(vertex, "one", "abc")
    put_holder(bucket_store, "abc")
    storage.clock_ahead = timedelta(hours=1)
    result = run("reap-clusters", "--yes", limits={"maxLapsed": 0})
    assert (result.exit_code, vertex.deletes) == (3, []) and "limits.maxLapsed" in result.stderr


def test_a_history_that_cannot_be_written_is_reported_and_stops_no_delete(run, vertex, storage, monkeypatch):
    monkeypatch.setattr("ray_reaper.sweep.services._LAST_WRITE_OF_HISTORY", 1.0)
    storage.fail(403, reason="forbidden", action="write")
    result = run("reap-clusters", "--yes")
    assert vertex.names() == [] and "history" in result.stderr
