"""Commands, `sweep` and the library share holds and signs of life through the store."""

import json
import subprocess
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from ray_reaper import Settings, sweep_on_launch
from ray_reaper.core.state.document import PolicyState
from ray_reaper.sandbox.vertex import Sticks
from tests.support.dashboard import job
from tests.support.history import stored_lines
from tests.support.launches import ago
from tests.support.state_files import backdate, document_paths, put_state, state_in
from tests.support.stored import put_holder
from tests.support.wait import wait_for
from tests.support.wording import Naming

EVERY = {"registry": None, "selector": {"matchAll": True}, "confirmations": 1, "interval": "1s"}
IDLE, OLD = EVERY | {"idleTTL": "20m"}, EVERY | {"maxAge": "30m"}
LEASED = EVERY | {"leases": True, "dryRun": False, "interval": "5m"}


@pytest.fixture(autouse=True)
def _store_is_set(vertex, directory_store, monkeypatch):
    monkeypatch.setenv("RAY_REAPER_STORE", directory_store.url)


@pytest.fixture
def run(cli, policy):
    """Run a command under a policy with these fields. The result also has the `entries`, by name."""

    def command(words, fields, name="test"):
        result = cli(*words.split(), "--policy", policy(name, **fields), "-o", "json")
        found = result.json
        entries = found["policies"][0]["status"].get("plan") if "policies" in found else found.get("clusters")
        result.entries = {entry["name"]: entry for entry in entries or ()}
        return result

    return command


@pytest.fixture
def seen_at_work(run, vertex, dashboard):
    """Call it for a cluster whose work a sweep saw, and which has since ended without a trace."""

    def add(fields=IDLE):
        ray = dashboard(jobs=[job()])
        vertex.add("serving", dashboard=ray.url)
        assert run("sweep", fields, "watcher").exit_code == 0
        ray.jobs.clear()

    return add


@pytest.fixture
def holder(run, vertex, directory_store):
    """The document of a policy that holds the cluster "held"."""
    vertex.add("held")
    assert run("sweep", OLD | {"holds": [{"name": "held", "reason": "demo day"}]}, "holder").exit_code == 0
    return document_paths(directory_store)[0]


def test_a_project_that_is_added_to_a_scope_loses_no_sign_of_life(run, seen_at_work, vertex, directory_store):
    def over(*projects):
        return IDLE | {"project": None, "scope": {"projects": list(projects)}, "dryRun": False}

    seen_at_work(over("acme-ml"))
    for _ in range(2):
        result = run("sweep", over("acme-ml", "acme-dev"), "watcher")
        assert (result.exit_code, vertex.deletes) == (0, [])
    assert len(document_paths(directory_store)) == 1


def test_a_command_counts_idle_time_from_work_that_a_sweep_saw(run, seen_at_work, vertex, directory_store):
    seen_at_work()
    (path,) = document_paths(directory_store)
    kept = run("reap-clusters --yes", IDLE).entries["serving"]
    assert (kept["reason"], vertex.deletes) == ("WithinTTL", [])
    assert kept["message"] == Naming("default/watcher", " ago", str(path))

    state, then = state_in(path), ago(minutes=21)
    ((identity, record),) = state.records.items()
    record = record._replace(seen=record.seen._replace(last_used=then, answered_at=then))
    put_state(path, replace(state, records={identity: record}))
    assert (run("reap-clusters --yes", IDLE).exit_code, vertex.names()) == (0, [])


def test_a_policys_hold_binds_sweep_on_launch(run, launches):
    held, free = launches.finished("held"), launches.finished("free")
    assert run("sweep", {"holds": [{"name": held}]}).exit_code == 0
    assert sweep_on_launch(Settings("acme-ml", launches.registry.dataset), None) == (free,)
    assert launches.vertex.names() == [held]


@pytest.mark.parametrize("words", ["reap-clusters --yes", "remove old --yes --force", "sweep"])
def test_the_operators_stop_binds_every_command(run, vertex, directory_store, words):
    path = Path(directory_store.url, "state/documents/team/a/uid.json")
    put_state(path, PolicyState("team/a", stop="incident 7"))
    vertex.add("old")
    result = run(words, OLD | {"dryRun": False})
    assert (vertex.deletes, result.stdout + result.stderr) == ([], Naming("incident 7", "team/a", str(path)))
    put_state(path, PolicyState("team/a"))
    assert (run(words, OLD | {"dryRun": False}).exit_code, vertex.names()) == (0, [])


def test_two_cron_lines_of_one_name_fail_and_name_the_clash(run):
    lines = [OLD | {"selector": {"matchLabels": {"team": team}}} for team in "ab"]
    results = [run("sweep", fields) for fields in lines * 3]
    assert [result.exit_code for result in results] == [0, 0, 0, 1, 1, 1]
    assert results[-1].stderr == Naming("share the name default/test", "rename one", "sweep failed")


@pytest.mark.parametrize(
    "damage",
    [lambda text: text[:-20], lambda text: text.replace('"version": 1', '"version": 2'), lambda _: "[]"],
    ids=["cut", "newer", "a list"],
)
def test_a_document_that_cannot_be_read_keeps_every_cluster_and_is_named(run, holder, vertex, damage):
    vertex.add("free")
    holder.write_text(damage(holder.read_text()))
    for words in ("reap-clusters --yes", "sweep"):
        result = run(words, OLD | {"dryRun": False})
        assert (result.exit_code, vertex.deletes, str(holder) in result.stderr) == (1, [], True)
    doctor = run("doctor", OLD)
    (check,) = [check for check in doctor.json["checks"] if check["name"] == "store"]
    assert (doctor.exit_code, check["status"], check["message"]) == (1, "fail", Naming(str(holder)))


def test_a_stray_file_among_the_documents_stops_nothing(run, holder, vertex):
    vertex.add("free")
    holder.with_suffix(".json.bak").write_text("")
    assert (run("reap-clusters --yes", OLD).exit_code, vertex.names()) == (0, ["held"])


@pytest.mark.parametrize(("days", "left"), [(29, ["held"]), (31, [])])
def test_a_document_counts_for_30_days_after_its_last_write(run, holder, vertex, days, left):
    backdate(holder, timedelta(days=days))
    assert (run("reap-clusters --yes", OLD).exit_code, vertex.names()) == (0, left)


def test_doctor_counts_the_holds_of_other_policies(run, holder, vertex):
    vertex.add("free")
    checks = {check["name"]: check["message"] for check in run("doctor", OLD).json["checks"]}
    assert checks["policies"] == Naming("default/holder", "1 selected cluster")


def test_keep_warns_only_if_no_policy_uses_the_store(cli, run, vertex, directory_store):
    vertex.add("mine")
    words = "keep", "mine", "--project", "acme-ml", "--region", "us-central1", "--for", "1d"
    alone = cli(*words)
    assert (alone.exit_code, alone.stderr) == (0, Naming("warning", directory_store.url, "status.store"))
    run("sweep", OLD)
    assert "warning" not in cli(*words).stderr


def test_why_names_the_document_that_a_hold_comes_from(run, holder):
    entry = run("why held", OLD).entries["held"]
    assert entry["reason"] == "Protected"
    assert entry["message"] == Naming("default/holder", "demo day", str(holder))


def test_why_shows_what_another_policy_saw_even_if_the_verdict_does_not_rest_on_it(
    cli, run, policy, seen_at_work, directory_store
):
    seen_at_work()
    seen = Naming("in use at", "default/watcher", str(document_paths(directory_store)[0]))
    assert run("why serving", OLD).entries["serving"]["seen"] == seen
    assert cli("why", "serving", "--policy", policy(**OLD)).stdout == seen


def test_a_command_that_is_killed_after_its_delete_has_left_it_in_the_history(
    cli, run, executable, policy, vertex, directory_store
):
    vertex.add("old", on_delete=Sticks())
    file = policy(**OLD)
    words = [executable, "reap-clusters", "--yes", "--policy", file]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as command:
        try:
            wait_for(lambda: vertex.deletes, "the delete")
            wait_for(lambda: stored_lines(directory_store), "its line, while the delete is not yet verified")
        finally:
            command.kill()
    (line,) = stored_lines(directory_store)
    assert run("why old", OLD).entries["old"]["lastDelete"] == {
        key: line[key] for key in ("time", "policy", "reason", "message")
    }
    assert cli("why", "old", "--policy", file).stdout == Naming("STOPPING", "no outcome", line["time"])
    vertex.remove("old")
    assert cli("why", "old", "--policy", file).stdout == Naming("GONE", "a delete was sent")
    assert cli("report").stdout == Naming("1 delete sent, not verified")


def test_a_delete_that_ends_after_its_timeout_is_counted_once_by_a_later_run(cli, run, vertex):
    fields = OLD | {"dryRun": False, "deleteTimeout": "1s"}
    vertex.add("old", on_delete=Sticks())
    assert run("sweep", fields).exit_code == 1
    assert run("why old", fields).entries["old"]["lastDelete"]["outcome"] == "StillBilling"
    vertex.remove("old")
    for later in (run("sweep", fields), run("sweep", fields)):
        assert (later.exit_code, later.json["policies"][0]["status"]["summary"]["reapedTotal"]) == (0, 1)
    assert run("why old", fields).entries["old"]["outcome"] == "Reaped"
    assert cli("report", "-o", "json").json["total"]["reaped"] == 1
    assert "not verified" not in cli("report").stdout


def test_why_does_not_show_the_delete_of_an_earlier_cluster_of_the_same_name(run, vertex):
    vertex.add("old")
    run("reap-clusters --yes", OLD)
    vertex.add("old", created=ago(minutes=1))
    assert "lastDelete" not in run("why old", OLD).entries["old"]


@pytest.mark.slow
@pytest.mark.parametrize("words", ["sweep", "reap-clusters --yes"])
def test_no_lease_has_lapsed_while_the_bucket_refuses_writes(
    run, vertex, storage, bucket_store, monkeypatch, words
):
    monkeypatch.setenv("RAY_REAPER_STORE", bucket_store.url)
    vertex.add("leased", labels={"ray-reaper-lease": "abc"})
    put_holder(bucket_store, "abc")
    storage.clock_ahead = timedelta(minutes=20)
    storage.fail(503, action="write")
    assert (run(words, LEASED).exit_code, vertex.deletes) == (1, [])
    storage.heal()
    assert (run(words, LEASED).exit_code, vertex.deletes) == (0, ["leased"])


@pytest.mark.parametrize(
    ("gaps", "silent_for", "deletes"),
    [
        ((5, 5), 20, ["leased"]),
        ((60, 60), 20, ["leased"]),
        ((5, 60), 20, []),
        ((5, 16 * 60), 10 * 24 * 60, ["leased"]),
    ],
    ids=["on time", "always late", "runs were missed", "office hours, and dead for ten days"],
)
def test_only_a_lease_that_was_held_when_runs_were_missed_gets_a_fresh_ttl(
    run, vertex, directory_store, gaps, silent_for, deletes
):
    run("sweep", LEASED)
    (path,), last = document_paths(directory_store), ago(minutes=gaps[1])
    put_state(path, replace(state_in(path), last_sweep=last, sweep_before=last - timedelta(minutes=gaps[0])))
    backdate(path, timedelta(minutes=gaps[1]))
    vertex.add("leased", labels={"ray-reaper-lease": "abc"}, created=ago(days=11))
    put_holder(directory_store, "abc")
    backdate(Path(directory_store.url, "leases/abc/a.json"), timedelta(minutes=silent_for))
    assert (run("sweep", LEASED).exit_code, vertex.deletes) == (0, deletes)


@pytest.mark.parametrize("words", ["sweep", "reap-clusters --yes"])
def test_no_delete_is_sent_if_its_audit_line_cannot_be_written(executable, policy, vertex, words):
    vertex.add("old")
    command = [executable, *words.split(), "--policy", policy(**OLD, dryRun=False), "-o", "json"]
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=full, text=True)
    assert (done.returncode, vertex.deletes, done.stdout) == (1, [], Naming("audit line"))


def test_with_json_logs_every_line_of_a_sweep_has_a_severity(run, vertex):
    vertex.add("old"), vertex.add("stuck", on_delete=Sticks())
    result = run("sweep --log-format json --log-level info", OLD | {"dryRun": False, "deleteTimeout": "2s"})
    lines = [json.loads(line) for line in result.stderr.splitlines()]
    assert {(line.get("event"), line.get("outcome"), line["severity"]) for line in lines} == {
        ("sweep.completed", None, "INFO"),
        ("delete.started", None, "INFO"),
        ("delete.ended", "Reaped", "INFO"),
        ("delete.ended", "StillBilling", "WARNING"),
        (None, None, "ERROR"),
    }


def test_a_notice_that_was_not_delivered_is_sent_by_the_next_run_and_then_no_more(
    run, vertex, webhook, monkeypatch
):
    monkeypatch.setenv("RAY_REAPER_WEBHOOK", webhook.url)
    notify = {"secretRef": {"name": "unused"}, "format": "json"}
    vertex.add("first")
    webhook.status = 400
    assert run("sweep", OLD | {"dryRun": False, "notify": notify}).exit_code == 1
    vertex.add("second")
    warning = OLD | {"dryRun": False, "notify": notify, "warnBefore": "1h"}
    assert run("sweep", warning).exit_code == 1
    webhook.status, webhook.requests = 200, []
    assert [run("sweep", warning).exit_code for _ in range(2)] == [0, 0]
    (post,) = webhook.posts
    assert [entry["name"] for entry in post["reaped"]] == ["first"]
    assert [entry["name"] for entry in post["planned"]] == ["second"]
