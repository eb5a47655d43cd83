"""The lines of history: events and usage. It is a stored format, which docs/reports.md describes."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AwareDatetime, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

from ray_reaper.api.values.text import one_line, quoted
from ray_reaper.api.values.times import format_time
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.cost.estimate import Cost
from ray_reaper.core.decision import Result
from ray_reaper.core.state.record import Doing

LONGEST_LINE = 256 * 1024  # in bytes
_LONGEST_MESSAGE = 4000
_LONGEST_STRETCH = timedelta(days=1)
_NULL_IF_UNKNOWN = ("createTime", "hourlyCost")

_Text = Annotated[str, Field(max_length=1024)]
_Dollars = Annotated[str, Field(pattern=r"^[0-9]{1,15}(\.[0-9]{1,9})?$")]
_Line = TypeVar("_Line")


class HistoryEvent(StrEnum):
    WOULD_REAP = "wouldReap"
    USED_AGAIN = "usedAgain"
    GONE = "gone"
    DELETED = "deleted"


@dataclass(frozen=True, kw_only=True)
class HistoryLine:
    """`reason` and `outcome` are plain text, so that a later release's new ones can be read."""

    __pydantic_config__ = ConfigDict(alias_generator=to_camel, strict=True)

    version: Literal[1]
    event: HistoryEvent
    time: AwareDatetime
    policy: _Text
    project: _Text
    region: _Text
    name: _Text
    create_time: AwareDatetime | None = None
    labels: dict[str, _Text] = field(default_factory=dict)
    project_labels: dict[str, _Text] | None = None
    reason: _Text
    message: str = ""
    hourly_cost: _Dollars | None = None
    cost_basis: _Text | None = None
    trial_since: AwareDatetime | None = None
    last_seen: AwareDatetime | None = None  # of a cluster that is gone; `time` is when that was noticed
    avoidable_dollars: _Dollars | None = None  # what it had billed by then, since its wouldReap
    outcome: _Text | None = None  # a delete has none in the line that is written before it is sent
    evidence: dict[str, Any] | None = None
    resource: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class UsageLine:
    """A stretch of one activity and price, within one day in UTC. It ends at `time`."""

    __pydantic_config__ = ConfigDict(alias_generator=to_camel, strict=True)

    version: Literal[1]
    event: Literal["usage"]
    start: Annotated[AwareDatetime, Field(alias="from")]
    time: AwareDatetime
    activity: Doing
    protected: bool = False
    project: _Text
    region: _Text
    name: _Text
    create_time: AwareDatetime | None = None
    labels: dict[str, _Text] = field(default_factory=dict)
    project_labels: dict[str, _Text] = field(default_factory=dict)
    hourly_cost: _Dollars | None = None
    cost_basis: _Text | None = None


_KEYS = {name: to_camel(name) for name in HistoryLine.__annotations__}
_USAGE_KEYS = {name: to_camel(name) for name in UsageLine.__annotations__} | {"start": "from"}
_validate_event = TypeAdapter(HistoryLine).validator.validate_json
_validate_usage = TypeAdapter(UsageLine).validator.validate_json


def event_line(
    event: HistoryEvent,
    policy: str,
    cluster: RayCluster,
    reason: str,
    message: str,
    cost: Cost,
    time: datetime,
    trial_since: datetime | None,
) -> HistoryLine:
    return HistoryLine(
        version=1,
        event=event,
        time=time,
        policy=policy,
        project=cluster.project,
        region=cluster.region,
        name=cluster.name,
        create_time=cluster.create_time,
        labels=dict(cluster.labels),
        reason=reason,
        message=one_line(message, _LONGEST_MESSAGE),
        trial_since=trial_since,
        **cost.fields(),
    )


def deleted_line(
    policy: str,
    cluster: RayCluster,
    reason: str,
    message: str,
    cost: Cost,
    result: Result | None,
    evidence: Mapping[str, Any],
    sent_at: datetime | None = None,
) -> HistoryLine:
    """Return the line of a delete's outcome or, with no result, of one that is to be sent at `sent_at`."""
    told, time = (f"{message}; {result.detail}", result.ended_at) if result else (message, sent_at)
    assert time is not None
    line = event_line(HistoryEvent.DELETED, policy, cluster, reason, told, cost, time, None)
    resource = None if cluster.description is None else dict(cluster.description)
    outcome = result.outcome if result else None
    return replace(line, outcome=outcome, evidence=dict(evidence), resource=resource)


def with_project_labels(line: HistoryLine, labels: Mapping[str, str] | None) -> HistoryLine:
    return replace(line, project_labels=dict(labels)) if labels else line


def encode_line(line: HistoryLine) -> bytes:
    """Rather than write a line too long to be read, leave out the resource, and then the evidence."""
    every = {key: getattr(line, name) for name, key in _KEYS.items()}
    nulls = (*_NULL_IF_UNKNOWN, "outcome") if line.event is HistoryEvent.DELETED else _NULL_IF_UNKNOWN
    fields = {key: value for key, value in every.items() if value is not None or key in nulls}
    for name in ("resource", "evidence"):
        if len(data := _encoded(fields)) <= LONGEST_LINE:
            return data
        fields.pop(name, None)
    return _encoded(fields)


def encode_usage(line: UsageLine) -> bytes:
    fields = {key: getattr(line, name) for name, key in _USAGE_KEYS.items()}
    return _encoded({key: value for key, value in fields.items() if value or key != "costBasis"})


def decode_line(data: bytes) -> HistoryLine:
    """Take any bytes, and raise only ValueError."""
    line: HistoryLine = _validated(_validate_event, data)
    # At either end of the calendar, a time with an offset has no equal in UTC.
    for moment in (line.time, line.create_time, line.trial_since, line.last_seen):
        if moment and not 1 < moment.year < 9999:
            raise ValueError(f"it has a time in the year {moment.year}")
    return line


def decode_any(data: bytes) -> HistoryLine | UsageLine:
    """Take any bytes, and raise only ValueError."""
    if b'"usage"' not in data:
        return decode_line(data)
    try:
        line: UsageLine = _validated(_validate_usage, data)
    except _OtherEventError:
        return decode_line(data)  # the word was a label, or a name
    if line.time < line.start:
        raise ValueError("its from is later than its time")
    if line.time - line.start > _LONGEST_STRETCH:
        raise ValueError("its from is over a day before its time")
    return line


class _OtherEventError(ValueError):
    pass


def _validated(validate: Callable[[bytes], _Line], data: bytes) -> _Line:
    if len(data) > LONGEST_LINE:
        raise ValueError(f"it is over {LONGEST_LINE:,} bytes long")
    try:
        return validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise ValueError("it is not a JSON object") from None
        if first["type"] == "missing":
            raise ValueError(f"it has no {first['loc'][0]}") from None
        if first["loc"] == ("version",):
            raise ValueError(
                f"it has version {quoted(first['input'])}, and this ray-reaper reads 1"
            ) from None
        kind = _OtherEventError if first["loc"] == ("event",) else ValueError
        raise kind(f"its {first['loc'][0]} cannot be {quoted(first['input'])}") from None


def _encoded(fields: Mapping[str, Any]) -> bytes:
    return json.dumps(fields, separators=(",", ":"), default=format_time).encode() + b"\n"
