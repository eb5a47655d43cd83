"""`ray-reaper sweep`, with the real clients: one run after another, and runs that overlap or are killed."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml
from grpc import StatusCode

from ray_reaper.sandbox.vertex import Lingers
from tests.support.dashboard import job
from tests.support.history import stored_lines
from tests.support.state_files import document_paths, state_in
from tests.support.wait import wait_for

# With no interval to speak of, each run counts as a confirmation.
BY_AGE = {
    "registry": None,
    "selector": {"matchAll": True},
    "maxAge": "30m",
    "interval": "1s",
    "dryRun": False,
}


@pytest.fixture
def aged(policy):
    return lambda name="test", **fields: policy(name, **BY_AGE | {"confirmations": 1} | fields)


@pytest.fixture
def sweep(cli, vertex, directory_store):
    """Run it on these files. The result also has `status`, the first policy's."""

    def run(*files, store=directory_store, **more):
        policies = (word for file in files for word in ("--policy", file))
        result = cli("sweep", *policies, "--store", store.url, "-o", "json", **more)
        result.status = result.json["policies"][0]["status"] if "policies" in result.json else None
        return result

    return run


@pytest.fixture
def start(executable, vertex, directory_store):
    """Start a run in a process of its own."""

    def run(file):
        command = [executable, "sweep", "--policy", file, "--store", directory_store.url, "-o", "json"]
        child = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE))
        stack.callback(child.kill)
        return child

    with ExitStack() as stack:
        yield run


def stored(store, name="status.json"):
    return sorted(Path(store.url, "state/policies").rglob(name))


def accepted(store):
    records = (record for path in document_paths(store) for record in state_in(path).records.values())
    return [record for record in records if record.delete and record.delete.accepted]


def deletes_in(store):
    lines = (line for line in stored_lines(store) if line["event"] == "deleted")
    return sorted(lines, key=lambda line: line.get("outcome") or "")


def half_an_interval_later():
    time.sleep(0.5)


def on_second_look(vertex, action):
    def hook(call):
        if call.method == "get":
            vertex.before_call = None
            action()

    vertex.before_call = hook


def test_confirmations_add_up_over_runs_and_the_delete_is_verified(sweep, aged, vertex, store):
    vertex.add("old")
    file = aged(confirmations=2)
    first = sweep(file, store=store)
    assert (first.exit_code, first.status["plan"][0]["reason"], vertex.deletes) == (0, "Confirming", [])
    half_an_interval_later()
    second = sweep(file, store=store)
    assert (second.exit_code, second.json["policies"][0]["name"], vertex.names()) == (0, "test", [])
    assert second.status["summary"]["reapedTotal"] == 1
    lines = [(line["policy"], line.get("outcome")) for line in deletes_in(store)]
    assert lines == [("default/test", None), ("default/test", "Reaped")]
    assert [info.key.split("/")[1] for info in store.list_prefix("state/", 10, 10)] == [
        "documents",
        "policies",
    ]


def test_runs_that_come_too_often_add_no_confirmation(sweep, aged, vertex):
    vertex.add("old")
    results = [sweep(aged(confirmations=2, interval="5m")) for _ in range(3)]
    assert "confirmed by 1 of 2" in results[-1].status["plan"][0]["message"] and vertex.deletes == []
    assert ["within half" in result.stderr for result in results] == [False, True, True]


def test_dry_run_keeps_a_trial_over_runs_and_shows_it(cli, sweep, aged, vertex, dashboard, directory_store):
    ray = dashboard()
    vertex.add("old", dashboard=ray.url)
    assert sweep(aged(dryRun=True)).status["trial"]["unobserved"] == 0
    ray.jobs.append(job())
    shown = cli("sweep", "--policy", aged(dryRun=True), "--store", directory_store.url)
    assert "test (DryRun): would delete old" in shown.stdout and "1 used again" in shown.stdout
    # The idle stretch gets a line of usage only if the two runs fell in different seconds.
    events = [line["event"] for line in stored_lines(directory_store) if line["event"] != "usage"]
    assert sorted(events) == ["usedAgain", "wouldReap"]
    assert (shown.exit_code, vertex.deletes) == (0, [])


def test_only_a_changed_spec_raises_the_generation(sweep, aged):
    file = aged()
    generations = [sweep(file).status["observedGeneration"]]
    file.write_text(f"# a comment\n{file.read_text()}")
    generations += [
        sweep(file).status["observedGeneration"],
        sweep(aged(maxAge="9h")).status["observedGeneration"],
    ]
    assert generations == [1, 1, 2]


def test_one_name_in_two_projects_has_two_states(sweep, aged, vertex, directory_store):
    vertex.add("old")
    sweep(aged(confirmations=2))
    half_an_interval_later()
    sweep(aged(confirmations=2, project="other-project"))
    sweep(aged(confirmations=2))
    assert (len(stored(directory_store)), vertex.deletes) == (2, ["old"])


def test_holds_of_every_file_bind_even_after_an_edit_misspells_them(sweep, aged, vertex):
    vertex.add("held"), vertex.add("free")
    holds = [{"name": "held"}]
    assert sweep(aged("holder", dryRun=True, holds=holds)).exit_code == 0
    result = sweep(aged(), aged("holder", dryRun=True, hodls=holds))
    assert (result.exit_code, vertex.names()) == (2, ["held"])
    assert "error: holder: " in result.stderr and "hodls" in result.stderr


def test_hold_that_is_added_to_the_file_during_a_run_stops_the_delete(sweep, aged, vertex):
    vertex.add("old")
    on_second_look(vertex, lambda: aged(holds=[{"name": "old"}]))
    result = sweep(aged())
    assert vertex.deletes == [] and "has changed" in result.status["recentDeletes"][0]["message"]


def test_notice_goes_to_the_webhook_of_the_environment_with_a_keep_that_works(
    cli, sweep, aged, vertex, webhook, monkeypatch
):
    vertex.add("old", labels={"team": "search"})
    file = aged(notify={"secretRef": {"name": "unused"}, "format": "json", "required": True})
    unset = sweep(file)
    assert unset.exit_code == 1 and "RAY_REAPER_WEBHOOK is not set" in unset.stderr
    monkeypatch.setenv("RAY_REAPER_WEBHOOK", webhook.url)
    assert sweep(file).exit_code == 0
    (planned,) = webhook.posts[0]["planned"]
    assert planned["labels"] == {"team": "search"} and "holdCommand" not in planned
    assert cli(*shlex.split(planned["keepCommand"])[1:]).exit_code == 0
    assert (sweep(file).status["plan"][0]["reason"], vertex.deletes) == ("Protected", [])


def test_stores_pause_stops_deletes_and_is_no_error(sweep, aged, vertex, directory_store):
    vertex.add("old")
    directory_store.write("pause", b"incident 7", 10)
    result = sweep(aged())
    assert (result.exit_code, result.status["mode"], vertex.deletes) == (0, "Paused", [])
    assert "incident 7" in result.stderr


@pytest.mark.parametrize("method", ["list", "delete"])
def test_what_cannot_be_read_or_deleted_exits_with_1(sweep, aged, vertex, method):
    vertex.add("old")
    vertex.fail(method, StatusCode.PERMISSION_DENIED)
    result = sweep(aged())
    assert result.exit_code == 1 and result.stderr.count("error: test: ") == 1


def test_cluster_that_cannot_be_judged_exits_with_1(sweep, aged, vertex):
    vertex.add("old")
    result = sweep(aged(maxAge=None, idleTTL="5m"))
    assert result.exit_code == 1 and "1 cluster could not be judged" in result.stderr


def test_lease_that_cannot_be_read_is_not_blamed_on_ray(sweep, aged, vertex):
    vertex.add("leased", labels={"ray-reaper-lease": "abc"})
    result = sweep(aged(maxAge=None, leases=True))
    assert result.exit_code == 1 and "the lease abc is missing" in result.stderr
    assert "dashboard" not in result.stderr


@pytest.mark.parametrize(
    ("metadata", "said"),
    [
        ({"name": "test"}, "2 policies are named default/test"),
        ({"name": "../up"}, "is not a Kubernetes name"),
        ({"name": "other", "namespace": "../up"}, "is not a namespace"),
        ({"name": "other", "holds": []}, "unknown field"),
    ],
)
def test_file_that_kubectl_would_refuse_stops_the_whole_run(sweep, aged, vertex, metadata, said):
    other = yaml.safe_dump(yaml.safe_load(aged().read_text()) | {"metadata": metadata})
    result = sweep(aged(), "-", stdin=other)
    assert (result.exit_code, vertex.calls) == (2, []) and said in result.stderr


def test_store_must_be_given_and_initialised(cli, aged, vertex, tmp_path):
    assert cli("sweep", "--policy", aged()).exit_code == 2
    mistyped = cli("sweep", "--policy", aged(), "--store", tmp_path)
    assert (mistyped.exit_code, vertex.calls) == (1, []) and "init-store" in mistyped.stderr
    assert not (tmp_path / "state").exists()


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:50],
        lambda text: text + " " * 2**21,
        lambda text: text.replace('{"version": 1,', '{"version": 2,', 1),
        lambda text: text.replace('"data": "H4', '"data": "h4'),
        lambda text: text[:-30] + "A" * 28 + '"}',
    ],
    ids=["cut", "huge", "newer", "start", "end"],
)
def test_damaged_state_deletes_nothing_in_that_run_and_the_next_goes_on(
    sweep, aged, vertex, directory_store, damage
):
    vertex.add("old")
    sweep(aged(dryRun=True))
    (path,) = document_paths(directory_store)
    path.write_text(damage(path.read_text()))
    vertex.add("elsewhere", project="other-project")
    files = aged(), aged("other", project="other-project")
    damaged = sweep(*files)
    assert (damaged.exit_code, vertex.deletes) == (1, []) and f"{path} is damaged" in damaged.stderr
    assert damaged.stderr.count("sweep failed") == 2
    assert (sweep(*files).exit_code, vertex.names()) == (0, [])


def test_idle_time_starts_again_after_damage(sweep, aged, vertex, dashboard, directory_store):
    vertex.add("idle", dashboard=dashboard().url)
    sweep(aged(maxAge=None, idleTTL="5m", dryRun=True))
    document_paths(directory_store)[0].write_text("")
    results = [sweep(aged(maxAge=None, idleTTL="5m")) for _ in range(2)]
    assert (results[1].exit_code, results[1].status["plan"][0]["reason"]) == (0, "WithinTTL")


@pytest.mark.parametrize("damage", ["", "[1]", '{"status": 7, "generation": 1e999}'])
def test_damaged_status_loses_nothing_since_it_is_only_a_view(sweep, aged, vertex, directory_store, damage):
    vertex.add("old")
    sweep(aged(confirmations=2))
    stored(directory_store)[0].write_text(damage)
    half_an_interval_later()
    assert (sweep(aged(confirmations=2)).exit_code, vertex.names()) == (0, [])


@pytest.mark.slow
def test_plan_that_is_written_late_deletes_nothing_and_is_still_reported(
    sweep, aged, vertex, storage, bucket_store, webhook, monkeypatch
):
    def refuse_one_write(call):
        vertex.before_call = None
        storage.fail(403, reason="forbidden", action="write", prefix="team/state/", times=1)

    monkeypatch.setenv("RAY_REAPER_WEBHOOK", webhook.url)
    vertex.add("old")
    vertex.before_call = refuse_one_write
    result = sweep(aged(notify={"secretRef": {"name": "unused"}}), store=bucket_store)
    assert (result.exit_code, vertex.deletes, len(webhook.posts)) == (1, [], 1)


@pytest.mark.slow
def test_lock_that_the_gate_cannot_read_stops_the_delete(sweep, aged, vertex, storage, bucket_store):
    vertex.add("old")
    on_second_look(vertex, lambda: storage.fail(403, reason="forbidden", action="read", prefix="team/state/"))
    result = sweep(aged(), store=bucket_store)
    assert (result.exit_code, vertex.deletes) == (1, []) and "the lock could not be read" in result.stderr


def test_gate_reads_the_lock_and_a_run_that_lost_it_leaves_it_alone(sweep, aged, vertex, directory_store):
    vertex.add("old")
    on_second_look(vertex, lambda: stored(directory_store, "lock.json")[0].write_text("another run's"))
    result = sweep(aged())
    assert (result.exit_code, vertex.deletes) == (1, [])
    assert stored(directory_store, "lock.json")[0].read_text() == "another run's"


@pytest.mark.slow
def test_bucket_is_not_written_more_often_than_it_allows(sweep, aged, vertex, storage, bucket_store):
    storage.seconds_between_writes = 1
    for n in range(10):
        vertex.add(f"old-{n}")
    result = sweep(aged(), store=bucket_store)
    assert (result.exit_code, result.status["summary"]["reapedTotal"]) == (0, 10)
    assert [line for line in result.stderr.splitlines() if not line.startswith("{")] == []
    assert storage.calls.count(("write", next(n for _, n in storage.calls if n.endswith("status.json")))) <= 4


@pytest.mark.parametrize(("refused", "deletes"), [("state/", []), ("history/", ["old"])])
def test_store_that_refuses_writes_exits_with_1(sweep, aged, vertex, storage, bucket_store, refused, deletes):
    vertex.add("old")
    storage.fail(403, reason="forbidden", action="write", prefix=f"team/{refused}")
    result = sweep(aged(), store=bucket_store)
    assert (result.exit_code, vertex.deletes) == (1, deletes) and "403" in result.stderr


def test_second_of_two_runs_passes_over_the_locked_policy_and_sweeps_the_rest(start, sweep, aged, vertex):
    vertex.add("old", on_delete=Lingers())
    vertex.add("elsewhere", project="other-project")
    first = start(aged())
    wait_for(lambda: vertex.deletes, "the first run's delete")
    second = sweep(aged(), aged("other", project="other-project"))
    assert (second.exit_code, vertex.deletes) == (3, ["old", "elsewhere"])
    assert "test: passed over" in second.stderr
    vertex.remove("old")
    assert first.wait(60) == 0
    assert json.load(first.stdout)["policies"][0]["status"]["summary"]["reapedTotal"] == 1


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_run_that_is_stopped_while_deleting_is_finished_by_a_later_one(
    start, sweep, aged, vertex, directory_store, ending
):
    for name in "ab":
        vertex.add(name, labels={"team": "ads"}, on_delete=Lingers())
    file = aged()
    first = start(file)
    wait_for(lambda: len(accepted(directory_store)) == 2, "both deletes to be written down")
    first.send_signal(ending)
    assert first.wait(60) == (130 if ending == signal.SIGTERM else -ending)
    if ending == signal.SIGKILL:
        assert sweep(file).exit_code == 3
        os.utime(stored(directory_store, "lock.json")[0], (time.time() - 121,) * 2)
    vertex.remove("a"), vertex.remove("b")
    later = sweep(file)
    assert (later.exit_code, later.status["summary"]["reapedTotal"], sorted(vertex.deletes)) == (
        0,
        2,
        ["a", "b"],
    )
    lines = [(line["outcome"], line["labels"]) for line in deletes_in(directory_store) if line["outcome"]]
    assert lines == [("Reaped", {"team": "ads"})] * 2


def test_it_loads_neither_kopf_nor_kubernetes(executable, aged, vertex, directory_store):
    vertex.add("old")
    command = [sys.executable, "-X", "importtime", executable, "sweep", "--policy", aged()]
    done = subprocess.run(
        [*command, "--store", directory_store.url], capture_output=True, text=True, check=True
    )
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert vertex.deletes == ["old"] and "pydantic" in loaded and not loaded & {"kopf", "kubernetes"}
