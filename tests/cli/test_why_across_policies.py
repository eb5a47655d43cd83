"""`why`, given several policies."""

from datetime import UTC, datetime, timedelta

import pytest
import yaml
from grpc import StatusCode

from ray_reaper.api.values.times import format_time
from tests.support.dashboard import job
from tests.support.launches import ago

STALLED = {"conditions": [{"type": "Stalled", "status": "True", "reason": "ProjectNotAllowed"}]}


def item(name, status=None, **fields):
    spec = {"project": "acme-ml", "regions": ["us-central1"], "selector": {"matchAll": True}, "dryRun": False}
    head = {"apiVersion": "rayreaper.dev/v1alpha1", "kind": "RayReapPolicy"}
    return head | {
        "metadata": {"name": name, "namespace": "ml"},
        "spec": spec | fields,
        "status": status or {},
    }


PATIENT, STRICT = item("patient", idleTTL="16h"), item("strict", idleTTL="130m")


@pytest.fixture
def ray(vertex, dashboard):
    """The Ray of the cluster `notebook`, which has been idle for two hours."""
    ray = dashboard(jobs=[job("SUCCEEDED", started=ago(hours=3), ended=ago(hours=2))])
    vertex.add("notebook", dashboard=ray.url, created=ago(days=1))
    return ray


@pytest.fixture
def why(cli, ray):
    """Pipe these policies in, as `kubectl get -A -o yaml` gives them."""

    def run(items, *flags, name="notebook"):
        given = yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": items})
        result = cli("why", name, "--policy", "-", *flags, stdin=given)
        result.entry = result.json and next(iter(result.json["clusters"]), None)
        return result

    return run


def test_it_judges_by_all_and_explains_the_one_that_acts_first(why):
    text, result = why([PATIENT, STRICT]).stdout, why([PATIENT, STRICT], "-o", "json")

    entry = result.entry
    assert (result.exit_code, entry["policy"], entry["firstToAct"]) == (0, "ml/strict", "ml/strict")
    assert {"verdict", "reason", "message", "rules", "outlook"} <= entry.keys()
    strict, patient = (
        datetime.fromisoformat(each["actsAt"]) - datetime.now(UTC) for each in entry["policies"]
    )
    assert timedelta(minutes=15) < strict < timedelta(minutes=21) and patient > timedelta(hours=14)
    assert "first to act: ml/strict, at about" in text and "ml/patient" in text


@pytest.mark.parametrize(
    ("other", "mode", "words"),
    [
        (item("other", idleTTL="1h", suspend=True), "Suspended", "idle"),
        (item("other", STALLED, idleTTL="1h"), "Stalled", "idle"),
        (item("other", idleTTL="soon"), "Stalled", "not a duration"),
        (item("other", idleTTL="1h", dryRun=True), "DryRun", "idle"),
        (item("other", idleTTL="1h", warnBefore="1d"), "Enforce", "idle"),
        (item("other", idleTTL="1h", project="acme-dev"), "Enforce", "does not sweep acme-ml"),
        (item("other", idleTTL="1h", regions=["us-east4"]), "Enforce", "does not sweep acme-ml"),
        (item("other", idleTTL="1h", selector={"matchLabels": {"a": "b"}}), "Enforce", "not selected"),
    ],
)
@pytest.mark.parametrize("flags", [(), ("--project", "acme-ml", "--region", "us-central1")])
def test_a_policy_that_will_not_act_sooner_is_shown_but_is_not_first(why, other, mode, words, flags):
    result = why([other, PATIENT], *flags, "-o", "json")
    assert (result.exit_code, result.entry["firstToAct"], result.entry["verdict"]) == (
        0,
        "ml/patient",
        "Keep",
    )
    shown = result.entry["policies"][1]
    assert (shown["policy"], shown["mode"]) == ("ml/other", mode) and words in shown["message"]


def test_confirmations_that_the_status_shows_are_not_counted_again(why):
    warned = item("warned", idleTTL="1h", warnBefore="1d")
    due = format_time(datetime.now(UTC) + timedelta(minutes=5))
    planned = why([warned], "-o", "json").entry | {"verdict": "Keep", "reason": "Confirming", "reapAt": due}
    entry = why([STRICT, warned | {"status": {"plan": [planned]}}], "-o", "json").entry
    assert (entry["firstToAct"], entry["policies"][0]["actsAt"]) == ("ml/warned", due)


@pytest.mark.parametrize("busy", [False, True])
def test_with_a_name_it_promises_no_more_time_than_another_policy_gives(why, ray, busy):
    ray.jobs += [job()] * busy
    entry = why([PATIENT, STRICT], "--name", "patient", "-o", "json").entry
    assert (entry["policy"], entry["firstToAct"]) == ("ml/patient", "ml/strict")
    (promise,) = entry["outlook"]
    assert promise.startswith("under the policy ml/strict")
    assert entry.get("reapAt") == entry["policies"][0].get("actsAt")


def test_policies_in_several_files_all_judge(cli, ray, tmp_path):
    flags = []
    for each in (STRICT, PATIENT):
        (path := tmp_path / each["metadata"]["name"]).write_text(yaml.safe_dump(each))
        flags += ["--policy", path]
    assert "first to act: ml/strict" in cli("why", "notebook", *flags).stdout


def test_a_policy_that_could_not_look_is_an_error(why, vertex):
    vertex.fail("list", StatusCode.PERMISSION_DENIED, times=1)
    result = why([STRICT, PATIENT], "-o", "json")
    assert result.exit_code == 1 and result.json["errors"]
    assert "could not read" in result.entry["policies"][1]["message"]


def test_a_cluster_that_is_gone_is_found_in_whichever_policy_deleted_it(why):
    went = {
        "name": "old",
        "project": "acme-dev",
        "region": "us-central1",
        "reason": "Idle",
        "message": "idle",
    }
    status = {"recentDeletes": [went | {"outcome": "Reaped", "endTime": format_time(ago(hours=1))}]}
    result = why([PATIENT, item("dev", status, idleTTL="1h", project="acme-dev")], "-o", "json", name="old")
    assert (result.exit_code, result.entry["state"], result.entry["policy"]) == (0, "GONE", "ml/dev")
    assert why([PATIENT, STRICT], name="notebok").exit_code == 1


def test_if_no_policy_can_be_used_each_says_why(why):
    result = why([item("a", idleTTL="soon"), item("b", maxAge="later")])
    assert result.exit_code == 2 and all(word in result.stderr for word in ("ml/a", "soon", "ml/b", "later"))
