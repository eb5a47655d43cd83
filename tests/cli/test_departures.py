"""`why`, for a cluster that is gone."""

import re
from dataclasses import replace

import pytest
import yaml
from grpc import StatusCode

from ray_reaper.api.status import Outcome
from ray_reaper.sandbox.vertex import Pool
from tests.support.history import at, line, put_lines
from tests.support.launches import ago

PROJECT = ("--project", "acme-ml")


@pytest.fixture
def why(cli, vertex, directory_store, policy):
    path = policy(registry=None, selector={"matchAll": True}, maxAge="1d")
    return lambda *more: cli("why", "one", "--policy", path, "--store", directory_store.url, *more)


def test_an_owner_with_no_policy_learns_when_why_under_which_policy_and_what_it_was(
    cli, launches, policy, bucket_store
):
    pools = [Pool("n1-standard-8", 2, "NVIDIA_TESLA_T4", 1)]
    launches.vertex.add("one", region="us-east4", created=ago(days=2), labels={"team": "search"}, pools=pools)
    path = policy("nightly", registry=None, regions=["us-east4"], selector={"matchAll": True}, maxAge="1d")
    assert cli("reap-clusters", "--policy", path, "--store", bucket_store.url, "--yes").exit_code == 0

    result = cli("why", "one", *PROJECT, "--store", bucket_store.url)

    assert result.exit_code == 0 and result.stdout.startswith("one  acme-ml/us-east4  GONE")
    facts = "verified gone at", "policy nightly", "MaxAgeExceeded", "2 × n1-standard-8 with 1", "team=search"
    assert [fact for fact in facts if fact not in result.stdout] == []


def test_each_cluster_that_had_the_name_is_shown_once_with_its_final_outcome(why, directory_store):
    put_lines(
        directory_store,
        line("deleted", hours=1, outcome=Outcome.STILL_BILLING),
        line("deleted", hours=2),
        line("gone", hours=3),
        line("gone", hours=9, create_time=at(5)),
    )
    result = why("-o", "json")
    told = [(each["endTime"][11:13], each.get("outcome")) for each in result.json["clusters"]]
    assert (result.exit_code, told) == (0, [("09", None), ("02", "Reaped")])
    assert "not by ray-reaper" in why().stdout


@pytest.mark.parametrize(
    "other",
    [
        line("deleted", project="acme-dev"),
        line("deleted", "one-more"),
        line("deleted", outcome=Outcome.SPARED),
        line("wouldReap"),
        line("deleted", region="us-east4"),
    ],
    ids=["another project", "another name", "spared", "a dry run", "another region"],
)
def test_lines_that_do_not_record_this_clusters_end_are_ignored(why, directory_store, other):
    put_lines(directory_store, other)
    result = why("--region", "us-central1", "-o", "json")
    assert (result.exit_code, result.json["clusters"]) == (1, [])
    put_lines(directory_store, other, line("deleted"))
    assert len(why("--region", "us-central1", "-o", "json").json["clusters"]) == 1


def test_a_line_that_was_tampered_with_stays_text(why, directory_store):
    put_lines(directory_store, line("deleted", policy="x\x1b[2J\nforged", resource={"resourcePools": [7]}))
    shown = why().stdout
    assert "forged" in shown and "\x1b" not in shown and "\nforged" not in shown


def test_a_history_that_cannot_be_read_is_an_error_and_not_an_empty_one(why, directory_store, monkeypatch):
    put_lines(directory_store, line("deleted"))
    monkeypatch.setattr("ray_reaper.cli.named.departures._HISTORY_TIMEOUT", 0)
    result = why("-o", "json")
    assert (result.exit_code, result.json["errors"][0]["source"]) == (1, "store")


def test_with_no_store_it_reads_recent_deletes_from_the_status(cli, vertex, policy):
    manifest = yaml.safe_load(policy(registry=None, selector={"matchAll": True}, maxAge="1d").read_text())
    entry = {"name": "one", "region": "us-central1", "state": "RUNNING", "verdict": "Reap", "reason": "Idle"}
    entry |= {
        "message": "idle for 3h",
        "project": "acme-ml",
        "outcome": "Reaped",
        "endTime": "2026-12-01T09:00:00Z",
    }
    dump = yaml.safe_dump(manifest | {"status": {"recentDeletes": [7, {"name": "one"}, entry]}})

    (told,) = cli("why", "one", "--policy", "-", "-o", "json", stdin=dump).json["clusters"]

    assert (told["policy"], told["reason"], told["endTime"]) == ("test", "Idle", entry["endTime"])


def test_a_delete_with_no_outcome_is_shown_unless_it_was_spared(why, directory_store):
    sent = replace(line("deleted"), outcome=None)
    put_lines(directory_store, sent)
    assert re.search("a delete was sent at 2025-03-01T00:00:00Z .*; the cluster is gone now", why().stdout)
    put_lines(directory_store, line("deleted", outcome=Outcome.SPARED))
    assert why("-o", "json").json["clusters"] == []


@pytest.mark.parametrize("went_from", ["us-east4", "us-central1", "europe-west4", "not a/region"])
def test_a_live_cluster_of_the_same_name_in_another_region_is_shown(why, vertex, directory_store, went_from):
    put_lines(directory_store, line("deleted", region=went_from))
    vertex.add("one", region="us-east4")

    result = why("-o", "json")

    assert [(each["region"], each["state"]) for each in result.json["clusters"]] == [("us-east4", "RUNNING")]
    assert result.exit_code == 0 and "the policy does not sweep us-east4" in result.stderr


def test_it_is_not_called_gone_from_a_region_that_cannot_be_read(why, vertex, directory_store):
    put_lines(directory_store, line("deleted", region="us-east4"))
    vertex.fail("list", StatusCode.PERMISSION_DENIED, region="us-east4")
    result = why()
    assert (result.exit_code, result.stdout) == (1, "") and "us-east4: could not be read" in result.stderr
