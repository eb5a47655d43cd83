"""The product's own SQL, run by the BigQuery emulator."""

import threading
from datetime import timedelta

import pytest
import requests
from google.cloud.bigquery import SchemaField, Table

from ray_reaper.cloud.bigquery.query import read_answer
from ray_reaper.cloud.calls import retry
from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.runs import Row, fold
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.services import connect
from tests.support.http_server import Reply, serving
from tests.support.scene import NOW, ago, policy


async def read(cloud, registry, *run_ids, selector=None, **fields):
    return await cloud.read_registry(
        policy(registry={"dataset": registry.dataset} | fields, selector=selector), run_ids
    )


def create_table(registry, name, rows=(), **types):
    table = Table(f"acme-ml.{registry.dataset}.{name}", [SchemaField(*column) for column in types.items()])
    registry.client.create_table(table)
    if rows:
        assert registry.client.insert_rows(table, rows) == []


async def test_only_the_latest_rows_of_the_runs_in_question_come_back(cloud, registry):
    registry.add_runs(
        [
            ("demand-1", "COMPLETED", ago("7d"), 60),
            ("demand-1", "FAILED", ago("1h"), 90.5),
            ("demand-12", None, ago("1h"), None),
            ("demand-2", "RUNNING", ago("1h"), None),
            ("x", "RUNNING", NOW, None),
        ]
    )
    registry.add_job("fit", "demand-1", "RUNNING", ago("1h"))
    registry.add_job("fit", "demand-1", "COMPLETED", ago("50m"), ago("40m"))
    registry.add_job("fit", "demand-2", "RUNNING", ago("1h"))
    rows = await read(cloud, registry, "demand-1", "x", "absent-run")
    assert set(rows.headers) == {
        Row("demand-1", "FAILED", ago("1h"), ago("1h") + timedelta(seconds=90.5)),
        Row("demand-12", None, ago("1h")),
        Row("x", "RUNNING", NOW),
    }
    assert rows.jobs == [Row("demand-1", "COMPLETED", ago("50m"), ago("40m"), "fit")]
    assert not rows.table_is_empty


@pytest.mark.parametrize(
    ("asked", "selector", "longer"),
    [("demand-a1--x", None, {"Demand_A1/Éx-2"}), ("demand_a1--x", {"runIdLabel": "run"}, set())],
)
async def test_ids_that_match_only_when_folded_come_back_as_stored(cloud, registry, asked, selector, longer):
    alike = {"demand-a1--x", "Demand_A1/Éx", "DEMAND.A1 \nX"}
    ids = [*sorted(alike), "Demand_A1/Éx-2", "demand-a1-x", "Demand_A2__x"]
    registry.add_runs((run_id, "RUNNING", ago(f"{hours}h")) for hours, run_id in enumerate(ids, 1))
    registry.add_job("fit", "Demand_A1/Éx", "RUNNING", NOW)
    rows = await read(cloud, registry, asked, selector=selector)
    assert {row.run_id for row in rows.headers} == alike | longer
    assert [row.run_id for row in rows.jobs] == ["Demand_A1/Éx"]
    assert {fold(run_id) for run_id in alike} == {fold(asked)}


async def test_tied_and_undated_rows_all_come_back(cloud, registry):
    rows = [
        ("a", "COMPLETED", NOW),
        ("a", "RUNNING", NOW),
        ("a", "PENDING", None),
        ("a", "FAILED", ago("1d")),
    ]
    create_table(registry, "own", rows, run_id="STRING", status="STRING", created_at="TIMESTAMP")
    found = await read(cloud, registry, "a", table="own")
    assert sorted(row.status for row in found.headers) == ["COMPLETED", "PENDING", "RUNNING"]


async def test_an_empty_table_is_told_from_one_without_these_runs(cloud, registry):
    assert (await read(cloud, registry, "a")).table_is_empty
    registry.add_run("other", "RUNNING", NOW)
    assert not (await read(cloud, registry, "a")).table_is_empty


async def test_a_run_id_is_a_value_and_never_sql_or_a_pattern(cloud, registry):
    registry.add_run("abc", "RUNNING", NOW)
    assert (await read(cloud, registry, "') OR TRUE --", "%", "a_c")).headers == []
    assert len((await read(cloud, registry, "abc")).headers) == 1


async def test_a_table_of_ones_own_is_matched_exactly_by_label(cloud, registry):
    rows = [(7, "done", NOW, 60), (77, "running", NOW, None)]
    create_table(registry, "runs", rows, ID="INT64", state="STRING", began="TIMESTAMP", took="INT64")
    columns = {"runId": "id", "status": "state", "createdAt": "began", "runtimeSeconds": "took"}
    found = await read(cloud, registry, "7", table="runs", columns=columns, selector={"runIdLabel": "run"})
    assert found.headers == [Row("7", "done", NOW, ago("-1m"))]


async def test_a_jobs_table_may_be_missing_and_is_noticed_when_it_appears(cloud, bigquery):
    registry = bigquery.registry("acme-ml", "jobs_come_later", jobs=False)
    assert (await read(cloud, registry, "a")).jobs == []
    registry.create_jobs_table()
    registry.add_job("fit", "a", "RUNNING", NOW)
    assert len((await read(cloud, registry, "a")).jobs) == 1


async def test_a_change_to_the_tables_between_two_readings_is_followed(cloud, bigquery):
    registry = bigquery.registry("acme-ml", "tables_go")
    registry.add_runs([("a", "RUNNING", NOW, None)])
    registry.add_job("fit", "a", "RUNNING", NOW)
    assert len((await read(cloud, registry, "a")).jobs) == 1
    registry.client.delete_table("acme-ml.tables_go.run_jobs")
    rows = await read(cloud, registry, "a")
    assert (rows.headers, rows.jobs) == ([Row("a", "RUNNING", NOW)], [])
    registry.client.delete_table(registry.runs_table)
    assert "dataset and table names" in str(await read(cloud, registry, "a"))


async def test_a_later_reading_sends_one_query_and_does_not_wait_for_the_columns(registry, bigquery):
    queries, asked, waited = [], threading.Event(), []

    def relay(request):
        if "/tables/" in request.path and queries:
            waited.append(asked.wait(5))
        elif request.method == "POST":
            queries.append(request)
            if len(queries) > 1:
                asked.set()
        answer = requests.request(
            request.method,
            bigquery.url + request.path,
            params=request.query,
            json=request.json if request.body else None,
        )
        return Reply(answer.status_code, answer.json())

    with serving(relay) as url:
        async with connect(Endpoints("127.0.0.1:1", url)) as cloud:
            answers = [await read(cloud, registry, "a") for _ in range(2)]
    assert [answer.asked for answer in answers] == [{"a"}, {"a"}]
    assert (len(queries), waited) == (2, [True, True])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"dataset": "absent"}, "dataset and table names"),
        ({"table": "absent"}, "dataset and table names"),
        ({"jobsTable": "absent"}, "dataset and table names"),
        ({"columns": {"status": "state"}}, "has no column state"),
        ({"columns": {"runtimeSeconds": "took"}}, "has no column took"),
        ({"columns": {"createdAt": "status"}}, "is STRING, not TIMESTAMP"),
        ({"jobsTable": "run_registry"}, "has no column job_id"),
    ],
)
async def test_a_registry_that_does_not_fit_is_a_failure_and_never_an_empty_answer(
    cloud, registry, fields, expected
):
    failure = await read(cloud, registry, "a", **fields)
    assert isinstance(failure, Failure) and expected in str(failure)


async def test_the_query_is_labelled_and_has_a_deadline(registry, bigquery):
    sent = []

    def relay(request):
        if request.method == "POST":
            sent.append(request.json["configuration"])
            return Reply(400, {"error": {"message": "enough"}})
        return Reply(
            body=registry.client.get_table(
                f"acme-ml.{registry.dataset}.{request.path.split('/')[-1]}"
            ).to_api_repr()
        )

    with serving(relay) as url:
        async with connect(Endpoints("127.0.0.1:1", url)) as cloud:
            assert isinstance(await read(cloud, registry, "a"), Failure)
    (job,) = sent
    assert job["labels"] == {"app": "ray-reaper"}
    assert 0 < int(job["jobTimeoutMs"]) <= 20_000


def _refusal(status, reason):
    return Reply(status, {"error": {"message": "no", "errors": [{"reason": reason, "message": "no"}]}})


@pytest.mark.parametrize(
    ("reply", "expected", "retried"),
    [
        (_refusal(403, "accessDenied"), "roles/bigquery.dataViewer", False),
        (_refusal(403, "accessNotConfigured"), "gcloud services enable", False),
        (_refusal(403, "rateLimitExceeded"), "403", True),
        (_refusal(503, "backendError"), "503", True),
        (Reply(200, "<html>Sign in</html>"), "did not answer", True),
    ],
)
async def test_only_transient_errors_are_retried(monkeypatch, reply, expected, retried):
    monkeypatch.setattr(retry, "pauses", lambda *_: iter([0, 0]))
    requests = []
    with serving(lambda request: requests.append(request) or reply) as url:
        async with connect(Endpoints("127.0.0.1:1", url)) as cloud:
            assert expected in str(await cloud.read_registry(policy(), ["a"]))
    assert requests and (len(requests) > 2) is retried


async def test_a_bigquery_that_hangs_is_given_up_on(monkeypatch):
    for limit in ("PATIENCE", "_SHORTEST_ATTEMPT"):
        monkeypatch.setattr(retry, limit, 0.2)
    with serving(lambda _: Reply(delay=60)) as url:
        async with connect(Endpoints("127.0.0.1:1", url)) as cloud:
            assert "network path" in str(await cloud.read_registry(policy(), ["a"]))


def test_an_answer_without_its_closing_row_is_a_failure():
    with pytest.raises(CloudError, match="incomplete"):
        read_answer(["a"], [])


@pytest.mark.parametrize("runtime", ["-1.0", "NaN", "Infinity", "1.0E18"])
def test_an_impossible_runtime_is_an_unknown_end(runtime):
    records = [("table", None, None, None, None, "1.0"), ("run", "a", None, "FAILED", str(10**15), runtime)]
    (header,) = read_answer(["a"], records).headers
    assert header.created_at is not None and header.ended_at is None
