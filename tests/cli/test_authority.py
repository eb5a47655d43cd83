"""What in the policy files keeps a command from deleting: their holds, their statuses, and later edits."""

import os

import pytest
import yaml

from tests.support.dashboard import job

DELETING = [("reap-clusters",), ("remove", "sf-ray-done"), ("remove", "sf-ray-done", "--force")]
HOLD = [{"name": "sf-ray-done"}]
each_command = pytest.mark.parametrize("command", DELETING, ids=" ".join)


@pytest.fixture(autouse=True)
def _orphan(launches, dashboard):
    launches.finished(dashboard=dashboard().url)


@pytest.fixture
def piped(cli, policy):
    """Run a command on what kubectl prints for policies with these statuses. The first one judges."""

    def run(command, *statuses, **metadata):
        items = [
            yaml.safe_load(policy(f"policy-{number}").read_text()) | {"status": status}
            for number, status in enumerate(statuses)
        ]
        items[-1]["metadata"] |= metadata
        listing = yaml.safe_dump({"kind": "List", "items": items})
        return cli(*command, "--policy", "-", "--name", "policy-0", stdin=listing)

    return run


def condition(kind, status="True"):
    return {"conditions": [{"type": kind, "status": status, "message": "an incident"}]}


@each_command
def test_a_keep_in_the_store_that_the_status_names_protects_the_cluster(cli, piped, vertex, store, command):
    assert cli("keep", "sf-ray-done", "--region", "us-central1", "--for", "1d", "--store", store.url).stdout
    result = piped([*command, "--yes"], {"store": store.url})
    assert vertex.deletes == [] and "Protected" in result.output


@pytest.mark.parametrize("given", [False, True], ids=["from the status alone", "given too"])
def test_an_orphan_with_no_keep_in_the_operators_store_is_deleted(piped, vertex, directory_store, given):
    flags = ["--store", f"{directory_store.url}/"] if given else []
    status = {"store": directory_store.url, "mode": "DryRun"} | condition("StoreReadable")
    assert piped(["reap-clusters", "--yes", *flags], status, condition("Paused", "False")).exit_code == 0
    assert vertex.names() == [] and directory_store.list_prefix("history/", 10, 30)


@each_command
@pytest.mark.parametrize(
    ("statuses", "cause"),
    [
        ([{"mode": "Paused"}], "policy-0 says Paused"),
        ([{}, condition("Paused")], "policy-1 says Paused: an incident"),
        ([{}, condition("StoreReadable")], "pass it with --store"),
        ([{"store": "/srv/ours"}, {"store": "/srv/theirs"}], "names the store /srv/theirs"),
    ],
)
def test_yes_is_refused_if_the_policys_status_forbids_deletes(piped, vertex, command, statuses, cause):
    result = piped([*command, "--yes"], *statuses)
    assert (result.exit_code, vertex.deletes, cause in result.stderr) == (3, [], True)


@each_command
def test_yes_is_refused_while_a_status_is_behind_its_spec(piped, vertex, command):
    result = piped([*command, "--yes"], {}, {"observedGeneration": 1}, generation=2)
    assert (result.exit_code, vertex.deletes) == (3, [])
    assert "has not yet handled the last edit of policy-1" in result.stderr
    # The rest of the status must stay, since it names the store whose keeps protect clusters.
    assert "leave out status.observedGeneration" in result.stderr


@pytest.mark.parametrize("observed", [2, -1, None, "1"], ids=["current", "new", "absent", "not a number"])
def test_a_status_that_is_not_behind_its_spec_forbids_nothing(piped, vertex, observed):
    assert piped(["reap-clusters", "--yes"], {"observedGeneration": observed}, generation=2).exit_code == 0
    assert vertex.names() == []


@pytest.mark.parametrize("command", [("reap-clusters",), ("why", "sf-ray-done")], ids=" ".join)
def test_another_store_refuses_yes_and_only_warns_a_preview(piped, vertex, directory_store, command):
    flags, status = ("--store", directory_store.url), {"store": "gs://acme-ray-reaper"}
    assert (piped(["reap-clusters", *flags, "--yes"], status).exit_code, vertex.deletes) == (3, [])
    preview = piped([*command, *flags], status)
    assert preview.exit_code == 0 and "names the store gs://acme-ray-reaper" in preview.stderr


@each_command
def test_a_directory_on_another_machine_keeps_every_cluster(piped, vertex, tmp_path, command):
    result = piped([*command, "--yes"], {"store": str(tmp_path / "elsewhere")})
    assert (result.exit_code, vertex.deletes) == (1, []) and "StoreUnavailable" in result.output
    assert not (tmp_path / "elsewhere").exists()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        *((url, "status.store: ") for url in ("gs://A\x1b[2J", "https://store.invalid", "store", "", 7)),
        ("gs://acme-ray-reaper", "would mix an emulator"),
    ],
)
def test_a_store_in_the_status_is_checked_like_any_other(piped, vertex, url, cause):
    result = piped(["reap-clusters", "--yes"], {"store": url})
    assert (result.exit_code, vertex.calls) == (2, [])
    assert cause in result.stderr and "\x1b" not in result.stderr


@pytest.mark.parametrize("put", [lambda holds: {"holds": holds}, lambda holds: {"memory": {"holds": holds}}])
def test_the_holds_in_a_stalled_policys_status_bind(piped, vertex, put):
    stalled = put([{"project": "acme-ml", "name": "sf-ray-*"}]) | {
        "mode": "Suspended",
        "observedGeneration": 1,
    }
    result = piped(["reap-clusters", "--yes"], {}, stalled)
    assert vertex.deletes == [] and "Protected" in result.stdout


@each_command
def test_the_holds_of_an_earlier_file_bind(cli, policy, vertex, command):
    result = cli(*command, "--policy", policy("holds", holds=HOLD), "--policy", policy(), "--yes")
    assert vertex.deletes == [] and "a hold in the policy holds" in result.output


@pytest.mark.parametrize(("flags", "judge"), [((), "last"), (("--name", "first"), "first")])
def test_the_last_file_judges_unless_a_name_picks_another(cli, policy, flags, judge):
    result = cli("reap-clusters", "--policy", policy("first"), "--policy", policy("last"), *flags)
    assert result.stdout.startswith(f"policy: {judge}\n")


@pytest.mark.parametrize(("text", "cause"), [(None, "cannot be read"), (f"holds: {HOLD}", "go under spec")])
def test_an_earlier_file_whose_holds_cannot_be_found_is_refused(cli, policy, vertex, text, cause):
    path = policy("holds")
    path.write_text(path.read_text() + text) if text else path.unlink()
    result = cli("reap-clusters", "--policy", path, "--policy", policy(), "--yes")
    assert (result.exit_code, vertex.calls) == (2, []) and f"{path}: " in result.stderr
    assert cause in result.stderr


def test_a_hold_that_is_added_during_a_drain_binds(cli, launches, dashboard, policy, monkeypatch):
    ray = dashboard(jobs=[job()])
    name = launches.live(dashboard=ray.url)

    def while_waiting(*_):
        policy(holds=[{"name": name}])
        ray.jobs.clear()

    monkeypatch.setattr("ray_reaper.cli.output.terminal.remark", while_waiting)
    result = cli("remove", name, "--policy", policy(), "--drain", "--force", "--yes")
    assert (result.exit_code, launches.vertex.deletes) == (3, []) and "Protected" in result.stdout


def append(path, text):
    path.write_text(path.read_text() + text)


@pytest.mark.parametrize("command", DELETING[::2], ids=" ".join)
@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda write: write("other").unlink(), "other.yaml: it cannot be read"),
        (lambda write: write().write_text(""), "holds no RayReapPolicy"),
        (lambda write: write("other", hodls=HOLD), "did you mean holds?"),
        (lambda write: write(suspend=True), "is suspended"),
        (lambda write: write(maxTTL="9d"), "maxTTL has changed"),
        (lambda write: append(write("other"), "status: {mode: Paused}"), "says Paused"),
        (lambda write: append(write(), "status: {store: /srv/store}"), "names the store"),
    ],
)
def test_an_edit_after_the_plan_stops_the_delete(cli, policy, vertex, after_plan, command, edit, cause):
    after_plan(lambda: edit(policy))
    result = cli(*command, "--policy", policy("other"), "--policy", policy(), "--yes")
    assert (result.exit_code, vertex.deletes) == (3, []) and cause in result.stdout


def test_a_hold_that_is_added_after_the_plan_stops_only_its_own_delete(cli, launches, policy, after_plan):
    launches.finished("other")
    after_plan(lambda: policy(holds=HOLD))
    result = cli("reap-clusters", "--policy", policy(), "--yes")
    assert (result.exit_code, launches.vertex.names()) == (0, ["sf-ray-done"])


def test_a_pipe_is_read_only_once(cli, policy, vertex):
    reader, writer = os.pipe()
    os.write(writer, policy().read_bytes())
    os.close(writer)
    result = cli("reap-clusters", "--policy", f"/dev/fd/{reader}", "--yes")
    os.close(reader)
    assert (result.exit_code, vertex.names()) == (0, [])
