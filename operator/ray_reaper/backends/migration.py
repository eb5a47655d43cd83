"""What 0.1.0 and 0.2.0 stored: `status.memory`, version 1. No other module knows that format.

It named most clusters only by a digest, and their projects sometimes only by id. Such a record gets a
stand-in for a key, until a listing shows which cluster it is about.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import AwareDatetime, Field

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Entry, Mode, Outcome, PolicyStatus, Reason, StatusPart, Verdict
from ray_reaper.core.cluster import RESOURCE_NAME, Identity, RayCluster
from ray_reaper.core.evidence.lease import Outage
from ray_reaper.core.state.codec import decode_state, encode_state
from ray_reaper.core.state.document import PolicyState, TrialTotals, digest, rules_digest, selection_digest
from ray_reaper.core.state.record import Due, Planned, Record, Seen, SentDelete, StillBilling, Watch, latest

_EPOCH, _MILLISECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(milliseconds=1)
_STAND_IN = "projects/~"
_TIMES = ("first", "last", "used", "finished", "stopping", "tried")
_MOST_CONFIRMATIONS = 100
_NAMED_IN_A_NOTICE = 10  # a notice only counted the rest


class _Accepted(StatusPart):
    resource_name: str = Field(pattern=f"^{RESOURCE_NAME.pattern}$")
    project: str = ""
    create_time: AwareDatetime | None = None
    reason: Reason
    generation: int
    hourly_cost: float | None = None
    labels: dict[str, str] = Field(default_factory=dict)


class _OldTrial(StatusPart):
    digest: str
    unobserved: int
    unpriced: int
    dollars: float
    clusters: list[str]


class _Memory(StatusPart):
    version: int = Field(default=1, ge=1, le=1)
    scope: str = ""
    dry_run: bool = True
    breaker_generation: int | None = None
    crowded_at: int | None = None
    crowded_projects: dict[str, int] = Field(default_factory=dict)
    last_served: str = ""
    store_failing: bool = False
    store_recovered_at: int | None = None
    clusters: dict[str, list[str]] = Field(default_factory=dict)
    trial: _OldTrial | None = None
    accepted: list[_Accepted] = Field(default_factory=list)


def upgraded(policy: dict[str, Any]) -> dict[str, Any]:
    """Return a raw policy whose status has what this release shows outside `memory`."""
    status, spec, metadata = policy.get("status"), policy.get("spec"), policy.get("metadata")
    if not (isinstance(status, dict) and isinstance(memory := status.get("memory"), dict)):
        return policy
    # 0.1.0 wrote no project into an entry, since a policy had only the one.
    own = {"project": str(spec.get("project", "")) if isinstance(spec, dict) else ""}
    shown: dict[str, Any] = {
        key: [own | entry if isinstance(entry, dict) else entry for entry in status[key]]
        for key in ("plan", "recentDeletes")
        if isinstance(status.get(key), list)
    }
    # The stored holds bind until the operator has accepted the spec as it is now.
    generation = metadata.get("generation") if isinstance(metadata, dict) else None
    if not (status.get("mode") and status.get("observedGeneration") == generation and _is_valid(spec)):
        shown["holds"] = status.get("holds") or memory.get("holds")
    return policy | {"status": status | shown}


def _is_valid(spec: object) -> bool:
    with suppress(ValueError):
        return PolicySpec.parse(spec) is not None
    return False


def is_due(status: PolicyStatus, state: PolicyState | None) -> bool:
    """Return whether an earlier release was the last to sweep. After a rollback, there may be a state too."""
    if status.memory is None:
        return False
    ours = state and state.last_sweep
    return state is None or (status.last_sweep_time or "") > (
        f"{ours.astimezone(UTC):%FT%TZ}" if ours else ""
    )


def migrated(state: PolicyState, status: PolicyStatus, raw_spec: Any, now: datetime) -> PolicyState:
    """`state` has what the status shows openly. Raise ValueError if the memory cannot be read."""
    try:
        # Through the codec, which refuses whatever could not be stored and read again.
        return decode_state(encode_state(_migrated(state, status, raw_spec, now)))
    except (ValueError, TypeError, OverflowError, LookupError):
        raise ValueError("status.memory cannot be read") from None


def _migrated(state: PolicyState, status: PolicyStatus, raw_spec: Any, now: datetime) -> PolicyState:
    memory = _Memory.model_validate(status.memory)
    project = str(raw_spec.get("project", "")) if isinstance(raw_spec, dict) else ""
    parts = [*_watched(memory, project), *_lines(memory, project, now), *_entries(status, project)]
    parts += [_accepted(each, project) for each in memory.accepted]

    crowded = [memory.crowded_at, *memory.crowded_projects.values()]
    forgotten_at = latest(*(_moment(at, now) for at in crowded if at is not None))
    # If few enough were planned for one notice to name, and it was delivered, their owners were warned.
    planned = [record for _, record in parts if record.planned]
    delivered = any((each.type, each.status) == ("Notified", "True") for each in status.conditions)
    warned = delivered and len(planned) <= _NAMED_IN_A_NOTICE

    records: dict[Identity, Record] = {}
    for identity, record in parts:
        seen = record.seen._replace(last_used=latest(record.seen.last_used, forgotten_at))
        record = record._replace(seen=seen._replace(listed_at=seen.listed_at or state.last_sweep or now))
        if warned and record.planned and not record.planned.notified:
            record = record._replace(planned=record.planned._replace(notified=record.planned.since))
        records[identity] = _joined(records[identity], record) if identity in records else record

    selection, rules = _digests(memory, raw_spec)
    recovered = memory.store_recovered_at
    outage = None if recovered is None else Outage(None, _moment(recovered, now + timedelta(days=1)))
    return replace(
        state,
        records=records,
        forgotten_at=forgotten_at,
        trial=_totals(status, memory.trial, rules),
        selection_digest=selection,
        dry_run=memory.dry_run,
        paused=status.mode is Mode.PAUSED,
        breaker_generation=memory.breaker_generation,
        last_served=memory.last_served,
        # It had a store, but did not write down which.
        store="" if any(each.type == "StoreReadable" for each in status.conditions) else None,
        last_good_write=state.last_sweep,
        outage=Outage() if memory.store_failing else outage,
    )


def with_real_keys(state: PolicyState, clusters: Iterable[RayCluster]) -> PolicyState:
    """Return the state with these clusters' records under their own keys."""
    if not any(name.startswith(_STAND_IN) for name, _ in state.records):
        return state
    records = dict(state.records)
    for cluster in clusters:
        created = cluster.create_time
        millis = (created - _EPOCH) // _MILLISECOND if created else None
        names = (
            (cluster.name, None if millis is None else _EPOCH + millis * _MILLISECOND),
            (digest(f"{cluster.name} {millis}"), None),
            (cluster.name, created and created.replace(microsecond=0)),
        )
        projects = cluster.project, cluster.project_number, ""
        for key in (_stand_in(project, cluster.region, *name) for name in names for project in projects):
            if part := records.pop(key, None):
                known = records.get(cluster.identity)
                records[cluster.identity] = _joined(known, part) if known else part
    return replace(state, records=records)


def _stand_in(project: str, region: str, name: str, created: datetime | None) -> Identity:
    if not RESOURCE_NAME.fullmatch(
        key := f"{_STAND_IN}{project}/locations/{region}/persistentResources/{name}"
    ):
        raise ValueError(key)
    return key, created


def _lines(memory: _Memory, own_project: str, now: datetime) -> Iterator[tuple[Identity, Record]]:
    for place, lines in memory.clusters.items():
        number, _, region = place.rpartition("/")
        for name, reason, count, *words in map(str.split, lines):
            if not 0 <= int(count) <= _MOST_CONFIRMATIONS:
                raise ValueError(count)
            named = dict(word.partition("=")[::2] for word in words[len(_TIMES) :])
            every = dict(zip(_TIMES, words[: len(_TIMES)], strict=True)) | named
            at = {key: _moment(int(word), now) for key, word in every.items() if word not in ("-", "")}
            seen = Seen(last_used=at.get("used"))
            yield (
                _stand_in(number, region, name, None),
                Record(
                    number or own_project,
                    seen._replace(activity="busy", answered_at=seen.last_used) if "busy" in named else seen,
                    first_finished=at.get("finished"),
                    first_stopping=at.get("stopping"),
                    planned=None
                    if reason == "-"
                    else Planned(Reason(reason), at["first"], int(count), at["last"], at.get("notified")),
                    due=Due(at["due"]) if "due" in at else None,
                    last_tried=at.get("tried"),
                ),
            )


def _watched(memory: _Memory, own_project: str) -> Iterator[tuple[Identity, Record]]:
    for line in memory.trial.clusters if memory.trial else ():
        project, region, name, created, reason, since, last_seen, cost, billed, flags = line.split(" ")
        created_at = None if created == "-" else _EPOCH + int(created) * _MILLISECOND
        began, seen = (_EPOCH + int(millis) * _MILLISECOND for millis in (since, last_seen))
        watch = Watch(Reason(reason), began, float(billed), "l" in flags, "o" in flags, "u" in flags)
        record = Record(project, Seen(seen), hourly_cost=None if cost == "-" else float(cost), watch=watch)
        yield _stand_in("" if own_project else project, region, name, created_at), record


def _entries(status: PolicyStatus, own_project: str) -> Iterator[tuple[Identity, Record]]:
    """Yield what only the plan held: the deletes that had failed, and the proven verdicts that were told."""
    for entry in (
        each for each in status.plan if each.outcome is Outcome.STILL_BILLING or each.verdict is Verdict.REAP
    ):
        created = datetime.fromisoformat(entry.create_time) if entry.create_time else None
        when = datetime.fromisoformat(entry.end_time or status.last_sweep_time or "")
        cost = float(entry.hourly_cost) if entry.hourly_cost else None
        record = Record(
            entry.project, state=entry.state, hourly_cost=cost, planned=Planned(entry.reason, when, 0, when)
        )
        if entry.outcome is Outcome.STILL_BILLING:
            record = record._replace(
                planned=None, billing=StillBilling(entry.message, when), delete=_sent(entry)
            )
        yield _stand_in("" if own_project else entry.project, entry.region, entry.name, created), record


def _sent(entry: Entry) -> SentDelete | None:
    accepted = "the delete was accepted" in entry.message
    return SentDelete(entry.reason, entry.message, None, accepted) if entry.end_time else None


def _accepted(each: _Accepted, own_project: str) -> tuple[Identity, Record]:
    delete = SentDelete(
        each.reason, "its delete was accepted before an upgrade", each.generation, accepted=True
    )
    record = Record(
        each.project or own_project, Seen(), "STOPPING", each.labels, each.hourly_cost, delete=delete
    )
    return (each.resource_name, each.create_time), record


def _digests(memory: _Memory, raw_spec: object) -> tuple[str, str]:
    """Return today's digests of the selection and of the rules, if the stored ones are of this spec."""
    selection, rules = memory.scope, memory.trial.digest if memory.trial else ""
    with suppress(ValueError):
        spec = then = PolicySpec.parse(raw_spec)
        if spec.registry and spec.registry.ignored_job_statuses == ():
            # That was the default then, and a digest leaves defaults out.
            then = spec.model_copy(
                update={"registry": spec.registry.model_copy(update={"ignored_job_statuses": None})}
            )
        selection = selection_digest(spec) if selection == selection_digest(then) else selection
        rules = rules_digest(spec) if rules == rules_digest(then) else rules
    return selection, rules


def _totals(status: PolicyStatus, stored: _OldTrial | None, rules: str) -> TrialTotals | None:
    if not (stored and (shown := status.trial)):
        return None
    return TrialTotals(
        since=datetime.fromisoformat(shown.since),
        digest=rules,
        would_have_reaped=shown.would_have_reaped,
        used_again=shown.used_again,
        used_again_clusters=tuple(shown.used_again_clusters),
        uncounted=shown.uncounted or 0,
        past_unobserved=stored.unobserved,
        past_unpriced=stored.unpriced,
        past_dollars=stored.dollars,
    )


def _joined(first: Record, second: Record) -> Record:
    """Return the first, with what it lacks taken from the second."""

    def filled(one: Iterable[Any], other: Iterable[Any]) -> list[Any]:
        return [
            theirs if mine in (None, "", (), {}) else mine for mine, theirs in zip(one, other, strict=True)
        ]

    return Record(*filled(first, second))._replace(seen=Seen(*filled(first.seen, second.seen)))


def _moment(millis: int, now: datetime) -> datetime:
    # A time that cannot be right reads as now, which makes every wait start again.
    return _EPOCH + millis * _MILLISECOND if 0 < millis <= (now - _EPOCH) // _MILLISECOND else now
