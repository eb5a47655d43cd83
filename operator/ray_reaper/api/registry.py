"""A policy's registry: the BigQuery table in which launchers record their runs."""

from itertools import combinations
from typing import ClassVar, Self

from pydantic import Field, model_validator

from ray_reaper.api.section import Section
from ray_reaper.api.values import fields, places
from ray_reaper.api.values.schema import RULES, Schema, rule


class Columns(Section):
    run_id: fields.Column | None = Field(None, description="The run's id. Default: run_id.")
    status: fields.Column | None = Field(None, description="The run's status. Default: status.")
    created_at: fields.Column | None = Field(
        None, description="When the run began, a TIMESTAMP. Default: created_at."
    )
    runtime_seconds: fields.Column | None = Field(
        None,
        description="How long the run took. Default: runtime_seconds, which may be missing from the table.",
    )


def _not_ignored(statuses: str) -> dict[str, str]:
    return rule(
        "!has(self.ignoredJobStatuses) || !self.ignoredJobStatuses.exists(ignored,"
        f" has(self.{statuses}) && self.{statuses}.exists(other,"
        " other.trim().upperAscii() == ignored.trim().upperAscii()))",
        f"a status is in {statuses} and in ignoredJobStatuses: take it out of one",
    )


class Registry(Section):
    schema_extra: ClassVar[Schema] = {RULES: [_not_ignored("liveStatuses"), _not_ignored("terminalStatuses")]}
    may_be_null = ("liveStatuses",)

    dataset: fields.Dataset = Field(description="The BigQuery dataset.")
    project: places.Project | None = Field(
        None, description="The dataset's project, in which the queries also run. Default: spec.project."
    )
    table: fields.Table = Field("run_registry", description="The table of runs.")
    jobs_table: fields.Table | None = Field(
        None, description="The table of jobs. Default: run_jobs, which may be missing."
    )
    columns: Columns | None = Field(None, description="Column names, for a table of your own.")
    live_statuses: tuple[fields.RunStatus, ...] = Field(
        ("RUNNING", "PENDING", "AWAITING_CAPACITY"),
        max_length=32,
        description="Statuses of a run that needs its cluster. Case does not matter. "
        "STAGED is live too, unless it is listed as terminal.",
    )
    terminal_statuses: tuple[fields.RunStatus, ...] = Field(
        ("COMPLETED", "FAILED", "PARTIAL", "CANCELLED"),
        max_length=32,
        description="Statuses of a run that has ended. A status in neither list keeps the cluster.",
    )
    ignored_job_statuses: tuple[fields.RunStatus, ...] | None = Field(
        None,
        max_length=32,
        description="Statuses of a job that never launched. Its row is ignored once it is minAge old. "
        "Default: EMITTED if the jobs table is run_jobs, and otherwise none.",
    )

    @model_validator(mode="after")
    def _statuses_differ(self) -> Self:
        lists = {
            "liveStatuses": self.live_statuses,
            "terminalStatuses": self.terminal_statuses,
            "ignoredJobStatuses": self.ignored_job_statuses or (),
        }
        for one, other in combinations(lists, 2):
            if both := sorted(set(lists[one]) & set(lists[other])):
                raise ValueError(f"{both[0]} is in {one} and in {other}: take it out of one")
        return self

    @property
    def unlaunched_statuses(self) -> tuple[str, ...]:
        """ignoredJobStatuses, with its default filled in."""
        if self.ignored_job_statuses is not None:
            return self.ignored_job_statuses
        is_listed = "EMITTED" in self.live_statuses + self.terminal_statuses
        return ("EMITTED",) if self.jobs_table in (None, "run_jobs") and not is_listed else ()

    def is_live(self, status: str | None) -> bool:
        """Whether a row with this status needs its cluster. STAGED is a run that is yet to start."""
        status = (status or "").strip().upper()
        return status in self.live_statuses or (status == "STAGED" and status not in self.terminal_statuses)
