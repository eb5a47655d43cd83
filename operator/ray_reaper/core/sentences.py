"""Phrases about rows and ages that the rules build their sentences from."""

from datetime import datetime

from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.text import one_line, quoted
from ray_reaper.core.evidence.case import Case
from ray_reaper.core.evidence.runs import Row


def ago(moment: datetime, case: Case) -> str:
    return f"{format_duration(case.now - moment)} ago"


def seen_by(case: Case) -> str:
    return f", as seen by {case.seen_by.describe(case.now)}" if case.seen_by else ""


def row_name(row: Row) -> str:
    run = f"run {one_line(row.run_id, 100)}"
    return run if row.job_id is None else f"job {one_line(row.job_id, 100) or 'with no id'} of {run}"


def row_status(row: Row) -> str:
    status = (row.status or "").strip()
    if not status:
        return f"{row_name(row)} has no status"
    return f"{row_name(row)} is {one_line(status, 64) if status.isidentifier() else quoted(status)}"


def finished_run(case: Case) -> str:
    assert case.runs is not None
    runs = case.runs
    others = len(runs.headers) - 1
    also = f", and so ended {others} more that its name could mean" if others else ""
    when = f" (ended {ago(runs.ended_at, case)})" if runs.ended_at else ""
    return f"{row_status(runs.own_header or runs.headers[0])}{when}{also}"


def age_against_floor(case: Case) -> str:
    floor = f"minAge {format_duration(case.spec.min_age)}"
    if case.age is None:
        cause = "its create time is in the future" if case.cluster.create_time else "it has no create time"
        return f"{cause}, so it is not known to be past {floor}"
    return f"it is {format_duration(case.age)} old, {'past' if case.old_enough else 'under'} {floor}"


def missing_header(case: Case) -> str:
    assert case.runs is not None
    earlier = any(row.run_id == case.run_id for row in case.runs.set_aside)
    aside = " (the one there ended before this cluster was created)" if earlier else ""
    return f"run {one_line(case.run_id, 100)} has no header{aside}"
