"""The keys and formats of the store's objects, which docs/store.md describes too.

The `decode` functions accept any bytes, and raise only DamagedError.
"""

import json
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.text import one_line, quoted
from ray_reaper.core.evidence.store import Keep
from ray_reaper.store.interface import MARKER as MARKER
from ray_reaper.store.interface import DamagedError
from ray_reaper.store.urls import is_bucket

if TYPE_CHECKING:
    from ray_reaper.core.cluster import RayCluster

VERSION = 1
PAUSE = "pause"
LEASES = "leases"
KEEPS = "keeps"

MOST_BYTES = 8192
MOST_HOLDERS = 500
_LONGEST_TTL = timedelta(hours=24)
LONGEST_KEEP = timedelta(days=30)
LONGEST_REASON = 300
_LONGEST_AUTHOR = 100


def encode(**fields: object) -> bytes:
    return json.dumps({"version": VERSION, **fields}).encode() + b"\n"


def decode(data: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(data)
    except (ValueError, RecursionError):
        raise DamagedError("it is not JSON") from None
    if not isinstance(fields, dict) or type(fields.get("version")) is not int:
        raise DamagedError("it has no version")
    if fields["version"] != VERSION:
        raise DamagedError(f"it has version {quoted(fields['version'])}, and this ray-reaper reads {VERSION}")
    return fields


def decode_time(fields: dict[str, Any], name: str) -> datetime:
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        if (moment := datetime.fromisoformat(fields[name])).tzinfo is not None:
            return moment.astimezone(UTC)
    raise DamagedError(f"its {name} is not a time with an offset")


def parse_lease_id(value: object) -> str:
    """The id must be valid both as a label's value and as a folder's name."""
    if not isinstance(value, str) or not re.fullmatch("[a-z0-9_-]{1,63}", value):
        raise ValueError(f"{quoted(value)} is not a lease id: write 1 to 63 of a-z, 0-9, - and _")
    return value


def check_ttl(seconds: float, url: str) -> timedelta:
    # A bucket allows one write a second to an object, and its clock shows only whole seconds.
    shortest, place = (30, "a bucket") if is_bucket(url) else (1, "a directory")
    if not shortest <= seconds <= _LONGEST_TTL.total_seconds():
        raise ValueError(f"in {place}, a ttl is from {shortest}s to 24h")
    return timedelta(seconds=seconds)


def encode_holder(ttl: timedelta, *, released: bool) -> bytes:
    """It holds no name or time, so a renewal keeps its digest and readers need not download it again."""
    return encode(ttlSeconds=ttl.total_seconds(), released=released)


def decode_holder(data: bytes, url: str) -> tuple[timedelta, bool]:
    """Return the ttl, and whether the holder has released."""
    from ray_reaper.store.models import StoredHolder

    holder = StoredHolder.of(decode(data))
    try:
        return check_ttl(holder.ttl_seconds, url), holder.released
    except ValueError as error:
        raise DamagedError(f"its ttlSeconds is out of range: {error}") from None


def keep_folder(cluster: "RayCluster") -> tuple[str, str]:
    """Return the folder of the cluster's location, and the name of the cluster's own folder in it."""
    return f"{KEEPS}/{_escaped(cluster.project_number)}/{_escaped(cluster.region)}", _escaped(cluster.name)


def keep_key(cluster: "RayCluster") -> str:
    """The create time is in the key, so a keep never applies to a later cluster of the same name."""
    created = cluster.create_time
    stamp = f"{created.astimezone(UTC):%Y%m%dT%H%M%S.%fZ}" if created else "unknown"
    return f"{'/'.join(keep_folder(cluster))}/{stamp}.json"


def encode_keep(keep: Keep) -> bytes:
    return encode(until=keep.until.astimezone(UTC).isoformat(), **_tidied(keep.by, keep.reason))


def decode_keep(data: bytes) -> Keep:
    """Return the keep as it was written. `capped` limits it to 30 days."""
    from ray_reaper.store.models import StoredKeep

    keep = StoredKeep.of(fields := decode(data))
    return Keep(decode_time(fields, "until"), **_tidied(keep.by, keep.reason))


def capped(keep: Keep, written: datetime) -> Keep:
    return Keep(min(keep.until, written + LONGEST_KEEP), keep.by, keep.reason)


def unreadable_keep(cause: str, written: datetime) -> Keep:
    reason = f"the keep is damaged or unreadable, so it lasts {format_duration(LONGEST_KEEP)}: {cause}"
    return Keep(written + LONGEST_KEEP, **_tidied("", reason))


def decode_pause(data: bytes) -> str:
    """Return the reason, or "". This never raises, since the object pauses deletes whatever it holds."""
    try:
        reason = decode(data).get("reason")
    except DamagedError:
        reason = data.decode(errors="replace")
    return one_line(reason.strip(), LONGEST_REASON) if isinstance(reason, str) else ""


def _tidied(by: str, reason: str) -> dict[str, str]:
    return {"by": one_line(by, _LONGEST_AUTHOR) or "someone", "reason": one_line(reason, LONGEST_REASON)}


def _escaped(name: str) -> str:
    return quote(name, safe="").replace(".", "%2E") or "%"
