"""The one query that reads a registry, and how its rows are understood."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.registry import Columns
from ray_reaper.api.values.text import some_of
from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.evidence.runs import UNSPELLABLE, RegistryRows, Row, fold

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_SECOND, _MICROSECOND = timedelta(seconds=1), timedelta(microseconds=1)
_TEXT = ("STRING", "INTEGER", "INT64")
_TIME = ("TIMESTAMP",)
_NUMBER = ("FLOAT", "FLOAT64", "INTEGER", "INT64", "NUMERIC", "BIGNUMERIC")


@dataclass(frozen=True, slots=True)
class Table:
    """A table and its schema."""

    path: str  # safe to put into SQL, since the policy's model has checked its parts
    types: Mapping[str, str]  # by the column's name in lower case

    def has(self, column: str) -> bool:
        return column.lower() in self.types

    def column(self, name: str, types: Sequence[str], fix: str) -> str:
        found = self.types.get(name.lower())
        if found is None:
            raise CloudError(f"{self.path} has no column {name}, only {some_of(list(self.types), 8)}", fix)
        if found not in types:
            raise CloudError(
                f"{self.path}.{name} is {found}, not {types[0]}", "read it through a view that casts"
            )
        # The alias keeps a column from being taken for a table of the same name.
        return f"t.`{name}`" if found == "STRING" or types is not _TEXT else f"CAST(t.`{name}` AS STRING)"


@dataclass(frozen=True, slots=True)
class Query:
    sql: str
    arrays: Mapping[str, Sequence[str]]  # its parameters


def build_query(spec: PolicySpec, run_ids: Collection[str], runs: Table, jobs: Table | None) -> Query:
    """Return a query for the latest rows of these runs, and for whether the table has any row at all.

    Ids are compared after `fold`, which spells them as in a cluster's name, and are returned as stored.
    """
    assert spec.registry is not None
    names = spec.registry.columns or Columns.model_construct()
    # One set look-up for each length of prefix; a join on STARTS_WITH would compare every pair.
    by_length: dict[int | None, list[str]] = defaultdict(list)
    for run_id in sorted({fold(run_id) for run_id in run_ids}):
        by_length[None if spec.selection.run_id_label else len(run_id)].append(run_id)
    wanted = " OR ".join(
        f"{'folded' if length is None else f'SUBSTR(folded, 1, {length})'} IN UNNEST(@ids_{length or 0})"
        for length in by_length
    )

    def latest(kind: str, table: Table, run: str, job: str, status: str, created: str, end: str) -> str:
        # Ties and rows that cannot be ordered all come back: the rules choose among them.
        unordered = "began IS NULL" + ("" if job == "NULL" else " OR job IS NULL OR job = ''")
        return (
            f"SELECT '{kind}', run, job, state, began, amount FROM (\n"
            f"SELECT {run} AS run, CAST({job} AS STRING) AS job, {status} AS state,"
            f" UNIX_MICROS({created}) AS began, CAST({end} AS FLOAT64) AS amount,"
            f" REGEXP_REPLACE(LOWER({run}), '{UNSPELLABLE}', '-') AS folded FROM `{table.path}` AS t\n"
            f") WHERE {wanted or 'FALSE'}\n"
            # Partition by the stored id, because two different runs can have the same folded id.
            f"QUALIFY {unordered} OR began = MAX(began) OVER (PARTITION BY run, job)"
        )

    fix = "name the right one under registry.columns"
    runtime = names.runtime_seconds or "runtime_seconds"
    selects = [
        "SELECT 'table' AS kind, CAST(NULL AS STRING) AS run, CAST(NULL AS STRING) AS job,"
        " CAST(NULL AS STRING) AS state, CAST(NULL AS INT64) AS began, CAST(COUNT(*) AS FLOAT64) AS amount\n"
        f"FROM (SELECT 1 AS one FROM `{runs.path}` LIMIT 1)",
        latest(
            "run",
            runs,
            run=runs.column(names.run_id or "run_id", _TEXT, fix),
            job="NULL",
            status=runs.column(names.status or "status", _TEXT, fix),
            created=runs.column(names.created_at or "created_at", _TIME, fix),
            end=runs.column(runtime, _NUMBER, fix) if names.runtime_seconds or runs.has(runtime) else "NULL",
        ),
    ]
    if jobs:
        fix = "add it, or point registry.jobsTable at a view that has it"

        def shared(renamed: str | None, usual: str, types: Sequence[str]) -> str:
            return jobs.column(renamed if renamed and jobs.has(renamed) else usual, types, fix)

        selects.append(
            latest(
                "job",
                jobs,
                run=shared(names.run_id, "run_id", _TEXT),
                job=jobs.column("job_id", _TEXT, fix),
                status=shared(names.status, "status", _TEXT),
                created=shared(names.created_at, "created_at", _TIME),
                end=f"UNIX_MICROS({jobs.column('ended_at', _TIME, fix)})" if jobs.has("ended_at") else "NULL",
            )
        )
    arrays = {f"ids_{length or 0}": ids for length, ids in by_length.items()}
    return Query("\nUNION ALL\n".join(selects), arrays)


def read_answer(run_ids: Collection[str], records: Iterable[Sequence[Any]]) -> RegistryRows:
    """Each record's cells are as BigQuery sends them: text, or None."""
    headers, jobs, table_is_empty = [], [], None
    for kind, run_id, job_id, status, began, amount in records:
        created_at = _after(_EPOCH, began, _MICROSECOND)
        if kind == "run":
            headers.append(Row(run_id, status, created_at, _after(created_at, amount, _SECOND)))
        elif kind == "job":
            jobs.append(Row(run_id, status, created_at, _after(_EPOCH, amount, _MICROSECOND), job_id or ""))
        else:
            table_is_empty = not float(amount)
    # The query always returns this row, so an answer without it is a failure and not "no headers".
    if table_is_empty is None:
        raise CloudError("the registry query came back incomplete")
    return RegistryRows(frozenset(run_ids), headers, jobs, table_is_empty)


def _after(start: datetime | None, cell: str | None, unit: timedelta) -> datetime | None:
    """Return None for anything that cannot be a real time: null, negative, NaN or out of range."""
    if start is None or cell is None:
        return None
    try:
        amount = int(cell) if cell.isdigit() else float(cell)
        return start + unit * amount if amount > 0 or (amount == 0 and start is not _EPOCH) else None
    except OverflowError:
        return None
