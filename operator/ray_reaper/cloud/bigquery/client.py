"""The registry in BigQuery, one attempt at a time. The caller does the retries."""

import asyncio
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import requests
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError
from google.cloud import bigquery

from ray_reaper.api.policy import PolicySpec
from ray_reaper.cloud.bigquery.query import Query, Table, build_query, read_answer
from ray_reaper.cloud.calls.threads import in_thread
from ray_reaper.cloud.credentials import GoogleIdentity, auth_error, authorized_session
from ray_reaper.cloud.errors import CloudError, NotFoundError, TransientError
from ray_reaper.cloud.refusals import refusal
from ray_reaper.cloud.tls import connection_error
from ray_reaper.core.evidence.runs import RegistryRows

_T = TypeVar("_T")
_Tables = tuple[Table, Table | None]  # of runs, and of jobs

MOST_ROWS = 500_000
_SERVICE = "bigquery.googleapis.com"
_ENDPOINT = f"https://{_SERVICE}"
_GRANT = "grant roles/bigquery.jobUser on the project and roles/bigquery.dataViewer on the dataset"
# The client's own retries go on for ten minutes and more. Its types do not say that None turns them off.
_NO_RETRY: Any = None
_TRANSIENT = {"backendError", "internalError", "rateLimitExceeded", "jobRateLimitExceeded"}


class RegistryClient:
    def __init__(self, identity: GoogleIdentity, emulator: str) -> None:
        self._identity = identity
        self._emulator = emulator
        self._clients: dict[str, bigquery.Client] = {}
        self._last_tables: dict[tuple[str | None, ...], _Tables] = {}

    async def read(self, spec: PolicySpec, run_ids: Collection[str], timeout: float) -> RegistryRows:
        registry = spec.registry
        assert registry is not None
        client = await self.client_for(spec.registry_project)

        async def describe(name: str, *, required: bool) -> Table | None:
            path = f"{spec.registry_project}.{registry.dataset}.{name}"
            try:
                return await _call(lambda: _describe(client, path, timeout), client.project)
            except NotFoundError:
                if required:
                    raise
                return None

        async def describe_both() -> _Tables:
            runs, jobs = await asyncio.gather(
                describe(registry.table, required=True),
                describe(registry.jobs_table or "run_jobs", required=registry.jobs_table is not None),
            )
            assert runs is not None
            return runs, jobs

        async def query(tables: _Tables) -> RegistryRows:
            def run() -> RegistryRows:
                return read_answer(run_ids, _run(client, build_query(spec, run_ids, *tables), timeout))

            return await _call(run, client.project)

        # The tables are described every time: a jobs table that appears later can hold the only live row.
        # To save a round trip, the query starts with the last schemas, and is repeated if they changed.
        key = spec.registry_project, registry.dataset, registry.table, registry.jobs_table
        last = self._last_tables.get(key)
        early = asyncio.ensure_future(query(last)) if last else None
        try:
            tables = self._last_tables[key] = await describe_both()
            return await (early if early and tables == last else query(tables))
        except CloudError:
            self._last_tables.pop(key, None)
            raise
        finally:
            if early and not early.cancel() and not early.cancelled():
                early.exception()  # or asyncio would log it as never retrieved

    async def client_for(self, project: str) -> bigquery.Client:
        credentials = (
            AnonymousCredentials()  # type: ignore[no-untyped-call]
            if self._emulator
            else await self._identity.credentials()
        )
        if project not in self._clients:
            # Always set the endpoint, or the client would parse the emulator variable more strictly.
            endpoint = self._emulator or _ENDPOINT
            self._clients[project] = bigquery.Client(
                project,
                credentials,
                authorized_session(credentials),
                client_options={"api_endpoint": endpoint},
            )
        return self._clients[project]

    async def close(self) -> None:
        while self._clients:
            self._clients.popitem()[1].close()  # type: ignore[no-untyped-call]


def _describe(client: bigquery.Client, path: str, timeout: float) -> Table:
    schema = client.get_table(path, retry=_NO_RETRY, timeout=timeout).schema
    types = {c.name.lower(): "ARRAY" if c.mode == "REPEATED" else c.field_type for c in schema}
    return Table(path, types)


def _run(client: bigquery.Client, query: Query, timeout: float) -> list[list[str | None]]:
    config = bigquery.QueryJobConfig(
        query_parameters=[
            bigquery.ArrayQueryParameter(name, "STRING", ids) for name, ids in query.arrays.items()
        ],
        labels={"app": "ray-reaper"},
        job_timeout_ms=int(timeout * 1000),
        use_query_cache=False,
    )
    # Not query_and_wait, which on the emulator returns no rows and no error for a failed query.
    job = client.query(query.sql, config, retry=_NO_RETRY, job_retry=_NO_RETRY, timeout=timeout)
    rows = job.result(retry=_NO_RETRY, job_retry=_NO_RETRY, timeout=timeout, max_results=MOST_ROWS + 1)
    # Read the raw pages, since the client takes ten times as long to turn each cell into a value.
    records = [
        [cell["v"] for cell in row["f"]] for page in rows.pages for row in page.raw_page.get("rows", ())
    ]
    # The job's result is the job itself. That cycle would keep its rows until a full garbage collection.
    job.set_result(None)  # type: ignore[no-untyped-call]
    if len(records) > MOST_ROWS:
        raise CloudError(
            f"the clusters' run ids match over {MOST_ROWS:,} rows",
            "check selector.namePrefix, or match exactly with selector.runIdLabel",
        )
    return records


async def _call(call: Callable[[], _T], project: str) -> _T:
    try:
        return await in_thread(call)
    except exceptions.GoogleAPICallError as error:
        raise _translated(error, project) from None
    except GoogleAuthError as error:
        raise auth_error(error) from None
    except (requests.RequestException, exceptions.RetryError, OSError) as error:
        raise connection_error(error, "BigQuery") from None


def _translated(error: exceptions.GoogleAPICallError, project: str) -> CloudError:
    details = [detail for detail in error.errors if isinstance(detail, dict)]
    reasons = {detail.get("reason") for detail in details}
    # The error's own message starts with the request's URL, and ends with the whole query.
    text = str(details[0].get("message", error.message)) if details else error.message
    cause = f"BigQuery answered {int(error.code or 0)}: {text}"
    if isinstance(error, exceptions.ServerError | exceptions.TooManyRequests) or reasons & _TRANSIENT:
        return TransientError(cause)
    if refused := refusal(error, cause, _SERVICE, _GRANT, [project]):
        return refused
    if isinstance(error, exceptions.NotFound):
        return NotFoundError(cause, "check the registry's project, dataset and table names")
    return CloudError(cause)
