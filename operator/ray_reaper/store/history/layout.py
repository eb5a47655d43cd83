"""The keys of the history's objects, and the mark in which each trial records its last sweep.

Events are in `history/DAY/TIME-RANDOM-NAMES.jsonl`, and usage is in `history/DAY/usage-RANDOM.jsonl`.
"""

import hashlib
import re
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from ray_reaper.api.values.times import format_time
from ray_reaper.core.history.marks import Billed, TrialMark
from ray_reaper.core.history.tally import TrialId
from ray_reaper.store import objects
from ray_reaper.store.interface import DamagedError

HISTORY = "history/"
MARKS = "state/trials/"
LARGEST_MARK = 4 << 20  # room for all the clusters that a trial can watch
_IN_RANGE = Field(ge=0, lt=10**15)
_BILLED = TypeAdapter(dict[str, tuple[Annotated[float, _IN_RANGE], Annotated[int, _IN_RANGE]]])
_NAMES = re.compile(r"/[0-9]{6}-[0-9a-f]{16}-([0-9a-f]{32})\.jsonl$")
_USAGE = re.compile(r"/usage-[0-9a-f]{32}\.jsonl$")


def day_folder(moment: datetime) -> str:
    return f"{HISTORY}{moment.astimezone(UTC).date().isoformat()}/"


def new_key(moment: datetime, names: Iterable[str]) -> str:
    """The key ends with a Bloom filter of the clusters' names, so that a search reads few objects."""
    bits = 0
    for name in names:
        bits |= _bits_of(name)
    return f"{day_folder(moment)}{moment.astimezone(UTC):%H%M%S}-{secrets.token_hex(8)}-{bits:032x}.jsonl"


def new_usage_key(moment: datetime) -> str:
    return f"{day_folder(moment)}usage-{secrets.token_hex(16)}.jsonl"


def has_only_usage(key: str) -> bool:
    return _USAGE.search(key) is not None


def may_name(key: str, name: str) -> bool:
    """Return whether the object may have a line about the cluster. A key with no Bloom filter may."""
    found = _NAMES.search(key)
    return not found or not _bits_of(name) & ~int(found[1], 16)


def mark_key(policy: str, since: datetime) -> str:
    return f"{MARKS}{_digest(f'{policy} {format_time(since)}').hex()[:32]}.json"


def encode_mark(policy: str, since: datetime, mark: TrialMark) -> bytes:
    times = {"since": format_time(since), "lastSweep": format_time(mark.last_sweep)}
    return objects.encode(policy=policy, **times, billed=mark.billed)


def decode_mark(data: bytes) -> tuple[TrialId, TrialMark]:
    """Accept any bytes, and raise only DamagedError."""
    fields = objects.decode(data)
    try:
        billed = _BILLED.validate_python(fields.get("billed", {}))
    except ValidationError:
        raise DamagedError("its field billed does not have dollars and a time for each cluster") from None
    last_sweep = objects.decode_time(fields, "lastSweep")
    trial = str(fields.get("policy")), objects.decode_time(fields, "since")
    return trial, TrialMark(last_sweep, {key: Billed(*pair) for key, pair in billed.items()})


def _bits_of(name: str) -> int:
    first, second = _digest(name)[:2]
    return 1 << first % 128 | 1 << second % 128


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="replace")).digest()
