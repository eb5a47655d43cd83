"""The objects in the Cloud Storage stand-in, and Google's rules for changing them."""

import base64
import hashlib
import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import islice

import google_crc32c


class StorageApiError(Exception):
    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason


@dataclass(frozen=True, slots=True)
class StoredObject:
    name: str
    data: bytes
    generation: int
    created: datetime  # of this generation
    updated: datetime  # a change of metadata moves it too

    def resource(self) -> dict[str, str]:
        return {
            "name": self.name,
            "size": str(len(self.data)),
            "generation": str(self.generation),
            "timeCreated": _stamp(self.created),
            "updated": _stamp(self.updated),
            "md5Hash": base64.b64encode(hashlib.md5(self.data, usedforsecurity=False).digest()).decode(),
            "crc32c": base64.b64encode(google_crc32c.value(self.data).to_bytes(4)).decode(),
        }


class Bucket:
    """Not safe to use from two threads: the server holds a lock."""

    def __init__(self) -> None:
        self.objects: dict[str, StoredObject] = {}
        self._names: list[str] = []
        self._sorted = True
        self._generation = 0

    def get(self, name: str, if_generation: str | None = None) -> StoredObject:
        if name not in self.objects:
            raise StorageApiError(404, "notFound", f"No such object: {name}")
        self._check(name, if_generation)
        return self.objects[name]

    def put(
        self, name: str, data: bytes, now: datetime, if_generation: str | None = None, gap: float = 0
    ) -> StoredObject:
        self._check(name, if_generation)
        if (old := self.objects.get(name)) is None:
            self._names.append(name)
            self._sorted = False
        elif gap and now - old.updated < timedelta(seconds=gap):
            raise StorageApiError(429, "rateLimitExceeded", f"The object {name} is written too often.")
        self._generation = max(self._generation + 1, int(now.timestamp() * 1e6))
        self.objects[name] = StoredObject(name, data, self._generation, now, now)
        return self.objects[name]

    def patch(self, name: str, now: datetime, if_generation: str | None = None) -> StoredObject:
        """Note a change of metadata. The metadata itself is not kept."""
        self.objects[name] = replace(self.get(name, if_generation), updated=now)
        return self.objects[name]

    def delete(self, name: str, if_generation: str | None = None) -> None:
        del self.objects[self.get(name, if_generation).name]
        self._names.remove(name)

    def page(self, query: dict[str, str], largest: int) -> dict[str, object]:
        size = min(int(query.get("maxResults", largest)), largest)
        found = list(islice(self._matching(query), size + 1))
        items = [each.resource() for each in found[:size]]
        if asked := re.search(r"items\((.*)\)", query.get("fields", "")):
            items = [{field: item[field] for field in asked[1].split(",")} for item in items]
        reply: dict[str, object] = {"items": items} if found else {}
        return reply | ({"nextPageToken": found[size].name} if len(found) > size else {})

    def _matching(self, query: dict[str, str]) -> Iterator[StoredObject]:
        if not self._sorted:
            self._names.sort()
            self._sorted = True
        prefix, end = query.get("prefix", ""), query.get("endOffset")
        start = max(prefix, query.get("startOffset", ""), query.get("pageToken", ""))
        for folder in _folders_of(query["matchGlob"]) if "matchGlob" in query else [""]:
            for index in range(bisect_left(self._names, max(start, folder)), len(self._names)):
                name = self._names[index]
                if not (name.startswith(prefix) and name.startswith(folder)) or (end and name >= end):
                    break
                yield self.objects[name]

    def _check(self, name: str, if_generation: str | None) -> None:
        generation = self.objects[name].generation if name in self.objects else 0
        if if_generation not in (None, str(generation)):
            raise StorageApiError(412, "conditionNotMet", "A precondition did not hold.")


def _stamp(moment: datetime) -> str:
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _folders_of(glob: str) -> list[str]:
    """Of Google's globs, only `parent/{a,b}/**` is known here. Any other is refused, and not ignored."""
    form = re.fullmatch(r"([^][{}*?\\]*/)\{([^][{}*?\\/]+)\}/\*\*", glob)
    if form is None or len(glob.encode()) > 1024:
        raise StorageApiError(400, "invalid", "The glob is too long, or of a form that is not served.")
    return sorted({f"{form[1]}{name}/" for name in form[2].split(",")})
