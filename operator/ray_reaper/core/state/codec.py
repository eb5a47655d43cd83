"""A state's stored form: a few fields for people, and `data`, which is JSON in gzip in base64."""

import base64
import gzip
import io
import json
import zlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from ray_reaper.api.values.text import quoted
from ray_reaper.api.values.times import format_time
from ray_reaper.core.cluster import RESOURCE_NAME, Identity
from ray_reaper.core.state.document import PolicyState
from ray_reaper.core.state.record import Record

VERSION = 1
MOST_BYTES = 1 << 20
ROOM_FOR_DATA = MOST_BYTES - 4096  # the rest is for the other fields, and for Kubernetes' metadata
_MOST_UNPACKED = 64 << 20
_EPOCH, _MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


@cache
def _adapters() -> tuple[TypeAdapter[PolicyState], TypeAdapter[dict[Identity, Record]]]:
    return TypeAdapter(PolicyState), TypeAdapter(dict[Identity, Record])


def encode_state(state: PolicyState) -> dict[str, Any]:
    """Labels and unwritten usage have no bound of their own, so they are left out if there is no room."""
    data = _packed(state)
    for lessened in (_without_labels, _without_ended_usage):
        if len(data) > ROOM_FOR_DATA:
            data = _packed(state := lessened(state))
    when = {"lastSweepTime": format_time(state.last_sweep)} if state.last_sweep else {}
    return {"version": VERSION, "policy": state.policy, **when, "clusters": len(state.records), "data": data}


def decode_state(stored: Any) -> PolicyState:
    """Take anything, and raise only ValueError."""
    if not isinstance(stored, dict) or "version" not in stored:
        raise ValueError("it has no version")
    if stored["version"] != VERSION:
        raise ValueError(f"it has version {quoted(stored['version'])}, and this ray-reaper reads {VERSION}")
    try:
        return _unpacked(stored["data"])
    except (*_MALFORMED, OSError, EOFError, zlib.error):
        raise ValueError("its data cannot be read") from None


def _without_labels(state: PolicyState) -> PolicyState:
    records = {identity: record._replace(labels={}) for identity, record in state.records.items()}
    news = tuple(replace(change, labels={}) for change in state.news)
    return replace(state, records=records, news=news, project_labels={})


def _without_ended_usage(state: PolicyState) -> PolicyState:
    records = {identity: each._replace(usage=each.usage[-1:]) for identity, each in state.records.items()}
    return replace(state, records=records, departed=())


def _packed(state: PolicyState) -> str:
    """Records are stored as one list for each field, so that like values lie together and pack well.

    Many share the time of a sweep, so each time is stored once, as a step from the one before it.
    """
    identities = sorted(state.records, key=lambda identity: identity[0])
    time_columns: list[list[Any]] = []
    records = {
        "names": [name for name, _ in identities],
        "created": _column([created for _, created in identities], time_columns),
        "records": _column([state.records[identity] for identity in identities], time_columns),
    }
    times = sorted({time for column in time_columns for time in column if time})
    index = {time: position for position, time in enumerate(times)}
    for column in time_columns:
        column[:] = map(index.get, column)
    records["steps"] = [(later - earlier) // _MICROSECOND for earlier, later in pairwise([_EPOCH, *times])]

    fields = _adapters()[0].dump_python(state, mode="json", exclude={"records"}) | {"records": records}
    text = json.dumps(fields, separators=(",", ":"), default=to_jsonable_python)
    # As gzip. Z_FILTERED passes over short repeats, which in random names cost more than they save.
    packer = zlib.compressobj(level=9, wbits=31, strategy=zlib.Z_FILTERED)
    return base64.b64encode(packer.compress(text.encode()) + packer.flush()).decode()


def _column(values: Sequence[Any], time_columns: list[list[Any]]) -> Any:
    given = [value for value in values if value is not None]
    if given and isinstance(given[0], datetime):
        time_columns.append(list(values))
        return {"times": time_columns[-1]}
    if given and (names := getattr(given[0], "_fields", None)):
        columns = (_column(column, time_columns) for column in zip(*given, strict=True))
        flags = [int(value is not None) for value in values]
        return {"given": flags, "fields": dict(zip(names, columns, strict=True))}
    return values


def _values(column: Any, times: Sequence[datetime]) -> list[Any]:
    if isinstance(column, list):
        return column
    if "times" in column:
        return [None if position is None else times[position] for position in column["times"]]
    columns = {name: _values(each, times) for name, each in column["fields"].items()}
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)][::-1]
    return [rows.pop() if given else None for given in column["given"]]


def _unpacked(data: str) -> PolicyState:
    of_state, of_records = _adapters()
    with gzip.open(io.BytesIO(base64.b64decode(data, validate=True))) as unpacking:
        fields = json.loads(unpacking.read(_MOST_UNPACKED))
    stored = fields.pop("records")
    if not all(map(RESOURCE_NAME.fullmatch, stored["names"])):
        raise ValueError
    times = [_EPOCH + micros * _MICROSECOND for micros in accumulate(stored["steps"])]
    identities = zip(stored["names"], _values(stored["created"], times), strict=True)
    # A later release may have added fields.
    rows = (
        {key: row[key] for key in Record._fields if key in row} for row in _values(stored["records"], times)
    )
    records = of_records.validate_python(dict(zip(identities, rows, strict=True)))
    return replace(of_state.validate_python(fields), records=records)
