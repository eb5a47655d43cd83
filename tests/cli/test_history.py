"""Every way in leaves its deletes in the history, and BigQuery can read that as the manual says."""

import io
import re
from decimal import Decimal
from types import SimpleNamespace

import pytest
from google.cloud.bigquery import LoadJobConfig

from ray_reaper import reap_clusters, sweep_on_launch
from ray_reaper.sandbox.vertex import Refuses
from tests.support import manual
from tests.support.history import at, line, put_lines, stored_lines
from tests.support.operator_checks import reaped_total
from tests.support.operator_cluster import Namespace, install_crd
from tests.support.operator_process import Operator
from tests.support.usage import put_usage, used
from tests.support.wait import wait_for

WAYS = ["reap-clusters", "remove", "reap_clusters", "sweep_on_launch"]


@pytest.fixture(autouse=True)
def _store_is_set(bucket_store, monkeypatch):
    monkeypatch.setenv("RAY_REAPER_STORE", bucket_store.url)


@pytest.fixture
def delete(cli, launches, caplog):
    """Delete sf-ray-done by one way in, and return what was said on the side."""
    settings = SimpleNamespace(
        project_id="acme-ml", registry_dataset_id=launches.registry.dataset, region="us-central1"
    )
    return {
        "reap-clusters": lambda: cli("reap-clusters", "--yes").stderr,
        "remove": lambda: cli("remove", "sf-ray-done", "--yes").stderr,
        "reap_clusters": lambda: (reap_clusters(settings=settings, yes=True), caplog.text)[1],
        "sweep_on_launch": lambda: (sweep_on_launch(settings, ["us-central1"]), caplog.text)[1],
    }


def total(cli):
    return cli("report", "-o", "json").json["total"]


@pytest.mark.parametrize("way", WAYS)
def test_a_delete_is_in_the_history_when_the_call_returns(way, delete, launches, bucket_store, cli):
    launches.finished(labels={"team": "ads"})
    delete[way]()
    sent, found = sorted(stored_lines(bucket_store), key=lambda line: bool(line["outcome"]))
    assert (sent["name"], sent.get("outcome")) == ("sf-ray-done", None)
    assert way in found["policy"]
    assert [found[key] for key in ("event", "outcome", "project", "name", "reason")] == [
        *("deleted", "Reaped", "acme-ml", "sf-ray-done", "RunFinished")
    ]
    assert found["labels"]["team"] == "ads" and found["evidence"]["runId"] == "done"
    assert found["resource"]["resourcePools"]
    assert (total(cli)["reaped"], total(cli)["hourlyCost"]) == (1, found["hourlyCost"])


@pytest.mark.parametrize("way", WAYS)
def test_a_refused_write_is_reported_and_stops_no_delete(way, delete, launches, storage):
    launches.finished()
    storage.fail(403, "no", reason="forbidden", action="write")
    assert "2 lines of history could not be written" in delete[way]()
    assert launches.vertex.names() == []


@pytest.mark.parametrize("words", [["reap-clusters"], ["remove", "sf-ray-done"]])
def test_history_that_is_lost_is_an_error_of_the_command(words, cli, launches, storage):
    launches.finished()
    storage.fail(403, "no", reason="forbidden", action="write")
    result = cli(*words, "--yes", "-o", "json")
    assert (result.exit_code, [error["source"] for error in result.json["errors"]]) == (1, ["store"])
    assert result.json["clusters"][0]["outcome"] == "Reaped"


def test_a_preview_leaves_no_line_and_a_failed_delete_is_not_reaped(cli, launches, bucket_store):
    launches.finished(on_delete=Refuses())
    cli("reap-clusters")
    assert stored_lines(bucket_store) == []
    cli("reap-clusters", "--yes")
    assert {each.get("outcome") for each in stored_lines(bucket_store)} == {None, "StillBilling"}
    assert total(cli)["reaped"] == 0


def test_the_operator_deletes_while_writes_fail_and_catches_up(
    control_plane, launches, storage, bucket_store, cli
):
    install_crd(control_plane)
    launches.finished()
    spec = {
        "project": "acme-ml",
        "regions": ["us-central1"],
        "registry": {"dataset": launches.registry.dataset},
    }
    with Namespace(control_plane) as home, Operator(home.kubeconfig, home.name) as operator:
        operator.wait_leading()
        storage.fail(action="write")
        home.create("orphans", spec | {"dryRun": False})
        home.until("orphans", lambda policy: reaped_total(policy) == 1, "the delete")
        wait_for(lambda: "history could not be written" in operator.log, "the warning")
        storage.heal()
        (found,) = wait_for(lambda: [e for e in stored_lines(bucket_store) if e.get("outcome")], "the line")
    assert (found["policy"], found["outcome"], total(cli)["reaped"]) == (f"{home.name}/orphans", "Reaped", 1)


def test_the_manuals_columns_take_every_line_and_its_query_counts_each_cluster_once(bigquery, bucket_store):
    """The emulator has no external tables, so the same columns are loaded with the same bytes."""
    table, query = (block.text for block in manual.blocks("sql") if block.where.startswith("reports.md"))
    put_lines(
        bucket_store,
        *(line("deleted", "a", hours) for hours in (1, 2)),
        line("deleted", "b", cost=0.5, labels={"team": "search", "cost-centre": "7", "größe": "x"}),
        line("deleted", "c", cost=None, labels={}, create_time=None),
        line("deleted", "d", outcome="StillBilling"),
        *(line(event, "e") for event in ("wouldReap", "usedAgain")),
        line("gone", "f", last_seen=at(0), avoidable_dollars="1.50"),
        line("deleted", "g", outcome=None, project_labels={"team": "x"}, cost_basis="otherRegion"),
    )
    put_usage(bucket_store, used("idle", 0, 1, "a"))
    client = bigquery.client("acme-ml")
    client.create_dataset("reaper")
    client.query(re.sub(r"EXTERNAL | OPTIONS .*", "", table)).result()
    schema = client.get_table("reaper.history").schema
    assert {key for each in stored_lines(bucket_store) for key in each} == {column.name for column in schema}

    data = b"".join(
        bucket_store.read(info, 2**20, 30) for info in bucket_store.list_prefix("history/", 9, 30)
    )
    config = LoadJobConfig(source_format="NEWLINE_DELIMITED_JSON", schema=schema)
    client.load_table_from_file(io.BytesIO(data), "reaper.history", job_config=config).result()
    rows = {row.team: tuple(row.values()[1:]) for row in client.query(query).result()}
    assert rows == {"search": (2, Decimal("2.5"), 0), None: (1, None, 1)}
