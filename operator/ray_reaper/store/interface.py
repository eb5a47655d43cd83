"""The interface that a bucket and a directory both implement.

Every call blocks, may be made from any thread, is not retried, and raises only `CloudError`s.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from ray_reaper.cloud.errors import CloudError, UnansweredError

MARKER = "store.json"  # the object that marks a bucket or a directory as a store
# Pass this as `if_generation` to write only if the object does not exist yet.
ABSENT = "0"


class ObjectChangedError(CloudError):
    """The object is not at the generation that the call named. Nothing was changed."""

    def __init__(self, key: str) -> None:
        super().__init__(f"{key} was changed by someone else", "try again")


class DamagedError(CloudError):
    """An object exists, but is too large or cannot be decoded."""


@dataclass(frozen=True, slots=True)
class ObjectInfo:
    key: str
    size: int
    written: datetime  # when its content was last written, by the store's clock
    generation: str  # changes with every write
    digest: str = ""  # of the content, if the store knows it without reading


class Store(Protocol):
    """Keys are names joined by `/`, none of which is empty or starts with a dot."""

    url: str

    def now(self, timeout: float) -> datetime:
        """Return the store's clock. It may be up to a second behind, and is never ahead."""

    def stat(self, key: str, timeout: float) -> ObjectInfo | None: ...

    def read(self, info: ObjectInfo, most_bytes: int, timeout: float) -> bytes:
        """Raise ObjectChangedError if it changed since `info`, and DamagedError if it is too large."""

    def write(self, key: str, data: bytes, timeout: float, if_generation: str | None = None) -> ObjectInfo:
        """Replace the object whole, or raise ObjectChangedError if it is not at `if_generation`."""

    def delete(self, key: str, timeout: float, if_generation: str | None = None) -> None:
        """Without `if_generation`, an object that is not there is no error."""

    def list_prefix(self, prefix: str, limit: int, timeout: float, after: str = "") -> list[ObjectInfo]:
        """Return the first `limit` objects whose keys start with `prefix` and sort after `after`."""

    def list_folders(
        self, parent: str, names: Sequence[str], limit: int, timeout: float
    ) -> Mapping[str, list[ObjectInfo] | CloudError]:
        """Return up to `limit` objects under each `parent/name/`, without listing all of `parent`.

        If only one folder cannot be listed, its error is returned as its value and not raised.
        """

    def close(self) -> None:
        """Drop the connections and the credentials. A later call connects again."""


class Deadline:
    """One timeout, shared among several calls."""

    def __init__(self, timeout: float) -> None:
        self._end = time.monotonic() + timeout

    def left(self) -> float:
        if (seconds := self._end - time.monotonic()) <= 0:
            raise out_of_time()
        return seconds


def out_of_time() -> UnansweredError:
    return UnansweredError("the store gave no answer before the deadline", "check the path to it")


def check_key(key: str) -> None:
    """Raise ValueError for a key that could leave the store, or be taken for a temporary file."""
    if any(not name or name.startswith(".") for name in key.split("/")):
        raise ValueError(f"{key!r} is not a key")


def check_size(info: ObjectInfo, most_bytes: int) -> None:
    if info.size > most_bytes:
        raise DamagedError(f"it is too large: {info.size:,} bytes, and the limit is {most_bytes:,}")


def fetch(store: Store, key: str, most_bytes: int, timeout: float) -> tuple[ObjectInfo, bytes] | None:
    """Return an object as it is now, or None if there is none."""
    deadline = Deadline(timeout)
    while info := store.stat(key, deadline.left()):
        try:
            return info, store.read(info, most_bytes, deadline.left())
        except ObjectChangedError:
            continue  # it was written again between the two calls
    return None
