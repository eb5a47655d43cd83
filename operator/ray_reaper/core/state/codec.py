"""A state's stored form: a few fields for people, and `data`, which is JSON in gzip in base64."""

import base64
import gzip
import io
import json
import zlib
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import AwareDatetime, TypeAdapter

from ray_reaper.api.values.text import quoted
from ray_reaper.api.values.times import format_time
from ray_reaper.core.cluster import RESOURCE_NAME
from ray_reaper.core.state.document import PolicyState
from ray_reaper.core.state.record import Record

VERSION = 1
MOST_BYTES = 1 << 20
_ROOM_FOR_DATA = MOST_BYTES - 4096  # the rest is for the other fields, and for Kubernetes' metadata
_MOST_UNPACKED = 64 << 20


@cache
def _adapters() -> tuple[TypeAdapter[PolicyState], TypeAdapter[list[Record]], TypeAdapter[Any]]:
    return TypeAdapter(PolicyState), TypeAdapter(list[Record]), TypeAdapter(list[AwareDatetime | None])


def encode_state(state: PolicyState) -> dict[str, Any]:
    """Labels are the one part that has no bound of its own, so they are left out if there is no room."""
    if len(data := _packed(state)) > _ROOM_FOR_DATA:
        records = {identity: record._replace(labels={}) for identity, record in state.records.items()}
        news = tuple(replace(change, labels={}) for change in state.news)
        data = _packed(replace(state, records=records, news=news))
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
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OSError,
        EOFError,
        zlib.error,
        RecursionError,
    ):
        raise ValueError("its data cannot be read") from None


def _packed(state: PolicyState) -> str:
    of_state, of_records, of_times = _adapters()
    identities = sorted(state.records, key=lambda identity: identity[0])
    rows = of_records.dump_python([state.records[identity] for identity in identities], mode="json")
    # One list for each field, and not one for each cluster: like values then lie together, and pack well.
    columns = {
        "resource_name": [name for name, _ in identities],
        "create_time": of_times.dump_python([created for _, created in identities], mode="json"),
        **dict(zip(Record._fields, zip(*rows, strict=True), strict=False)),
    }
    fields = of_state.dump_python(state, mode="json", exclude={"records"}) | {"records": columns}
    text = json.dumps(fields, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0)).decode()


def _unpacked(data: str) -> PolicyState:
    of_state, of_records, of_times = _adapters()
    with gzip.open(io.BytesIO(base64.b64decode(data, validate=True))) as unpacking:
        fields = json.loads(unpacking.read(_MOST_UNPACKED))
    columns = fields.pop("records")
    names, created = columns["resource_name"], of_times.validate_python(columns["create_time"])
    if not all(map(RESOURCE_NAME.fullmatch, names)):
        raise ValueError
    known = [name for name in Record._fields if name in columns]
    rows = [dict(zip(known, row, strict=True)) for row in zip(*map(columns.get, known), strict=True)]
    records = zip(zip(names, created, strict=True), of_records.validate_python(rows), strict=True)
    return replace(of_state.validate_python(fields), records=dict(records))
