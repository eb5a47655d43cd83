"""A store in Cloud Storage."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import requests
import urllib3
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError
from google.cloud.storage import Client

from ray_reaper.cloud.credentials import auth_error, authorized_session, default_credentials
from ray_reaper.cloud.errors import CloudError, NotFoundError, TransientError
from ray_reaper.cloud.refusals import refusal
from ray_reaper.cloud.tls import connection_error
from ray_reaper.store.interface import MARKER, Deadline, ObjectChangedError, ObjectInfo, check_key, check_size

_FIELDS = "nextPageToken,items(name,size,timeCreated,generation,md5Hash)"
_PAGE = 1000
_LONGEST_GLOB = 1024  # Google's limit, in bytes


class BucketStore:
    def __init__(self, url: str, name: str, root: str, emulator: str) -> None:
        self.url = url
        self._name, self._root = name, root
        self._emulator = emulator
        self._connecting = threading.Lock()
        self._connected: Any = None
        self._last_reply = threading.local()

    def now(self, timeout: float) -> datetime:
        self._last_reply.date = None
        self.stat(MARKER, timeout)
        try:
            return parsedate_to_datetime(self._last_reply.date or "").astimezone(UTC)
        except ValueError:
            raise CloudError("Cloud Storage's reply has no Date header", "check the proxy") from None

    def stat(self, key: str, timeout: float) -> ObjectInfo | None:
        with self._calling(key) as bucket:
            blob = bucket.get_blob(self._object_name(key), timeout=timeout, retry=None)
            return None if blob is None else self._info(blob)

    def read(self, info: ObjectInfo, most_bytes: int, timeout: float) -> bytes:
        check_size(info, most_bytes)
        try:
            with self._calling(info.key) as bucket:
                # Download it raw: a small object that is marked as gzip could unpack to any size.
                data: bytes = bucket.blob(self._object_name(info.key)).download_as_bytes(
                    if_generation_match=int(info.generation),
                    raw_download=True,
                    checksum=None,
                    timeout=timeout,
                    retry=None,
                )
        except NotFoundError:
            raise ObjectChangedError(info.key) from None
        if len(data) != info.size:
            raise TransientError(f"Cloud Storage sent {len(data):,} of the {info.size:,} bytes of {info.key}")
        return data

    def write(self, key: str, data: bytes, timeout: float, if_generation: str | None = None) -> ObjectInfo:
        with self._calling(key) as bucket:
            blob = bucket.blob(self._object_name(key))
            blob.upload_from_string(
                data,
                content_type="application/json",
                if_generation_match=None if if_generation is None else int(if_generation),
                checksum=None,
                timeout=timeout,
                retry=None,
            )
            return self._info(blob)

    def delete(self, key: str, timeout: float, if_generation: str | None = None) -> None:
        generation = None if if_generation is None else int(if_generation)
        try:
            with self._calling(key) as bucket:
                name = self._object_name(key)
                bucket.delete_blob(name, if_generation_match=generation, timeout=timeout, retry=None)
        except NotFoundError:
            if if_generation is not None:
                raise ObjectChangedError(key) from None

    def list_prefix(self, prefix: str, limit: int, timeout: float, after: str = "") -> list[ObjectInfo]:
        # `start_offset` is inclusive. Adding a space, the lowest printable character, leaves `after` out.
        start = {"start_offset": f"{self._root}{after} "} if after else {}
        return self._list(prefix, limit, Deadline(timeout), **start)

    def list_folders(
        self, parent: str, names: Sequence[str], limit: int, timeout: float
    ) -> dict[str, list[ObjectInfo]]:
        """Ask for many folders in one request, by a glob that Google matches."""
        deadline, found = Deadline(timeout), {}
        waiting = [sorted(set(names), key=lambda name: f"{name}/")] if names else []
        while waiting:
            batch = waiting.pop()
            if len(batch) == 1:
                found[batch[0]] = self._list(f"{parent}/{batch[0]}/", limit, deadline)
            elif (together := self._list_together(parent, batch, deadline)) is not None:
                found |= {name: objects[:limit] for name, objects in together.items()}
            else:
                waiting += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
        return found

    def close(self) -> None:
        bucket, self._connected = self._connected, None
        if bucket is not None:
            bucket.client.close()

    def _list_together(
        self, parent: str, names: Sequence[str], deadline: Deadline
    ) -> dict[str, list[ObjectInfo]] | None:
        """Return None if the names do not fit in one glob, or their objects in one page."""
        folder = self._object_name(parent)
        glob = f"{folder}/{{{','.join(names)}}}/**"
        if len(glob.encode()) > _LONGEST_GLOB:
            return None
        # The offsets keep Google from scanning the whole parent. "0" is the character after "/".
        first, end = f"{folder}/{names[0]}/", f"{folder}/{names[-1]}0"
        objects = self._list(
            f"{parent}/", _PAGE, deadline, match_glob=glob, start_offset=first, end_offset=end
        )
        if len(objects) == _PAGE:
            return None
        found: dict[str, list[ObjectInfo]] = {name: [] for name in names}
        for info in objects:
            name, slash, _ = info.key.removeprefix(f"{parent}/").partition("/")
            if slash and name in found:
                found[name].append(info)
        return found

    def _list(self, prefix: str, limit: int, deadline: Deadline, **filters: str) -> list[ObjectInfo]:
        found: list[ObjectInfo] = []
        token = None
        while len(found) < limit:
            with self._calling(prefix) as bucket:
                pages = bucket.list_blobs(
                    prefix=self._root + prefix,
                    page_token=token,
                    page_size=min(limit - len(found), _PAGE),
                    fields=_FIELDS,
                    timeout=deadline.left(),
                    retry=None,
                    **filters,
                )
                # The console makes a folder by writing an empty object whose name ends with a slash.
                found += [self._info(blob) for blob in next(pages.pages) if not blob.name.endswith("/")]
            if not (token := pages.next_page_token):
                break
        return found[:limit]

    def _object_name(self, key: str) -> str:
        check_key(key)
        return self._root + key

    def _info(self, blob: Any) -> ObjectInfo:
        # An overwrite resets `time_created`. `updated` would also change with metadata or storage class.
        key, written = blob.name.removeprefix(self._root), blob.time_created
        if written is None or blob.size is None or blob.generation is None:
            raise CloudError(f"Cloud Storage did not say when {key} was written", "check the proxy")
        return ObjectInfo(key, blob.size, written, str(blob.generation), blob.md5_hash or "")

    def _bucket(self) -> Any:
        with self._connecting:
            if (bucket := self._connected) is None:
                anonymous = AnonymousCredentials()  # type: ignore[no-untyped-call]
                credentials = anonymous if self._emulator else default_credentials()
                session = authorized_session(credentials)
                # The client has no way to ask for the time, but every reply carries it.
                session.hooks["response"].append(self._note_date)
                # Always set the endpoint, or the client would parse the emulator variable more strictly.
                options = {"api_endpoint": self._emulator or "https://storage.googleapis.com"}
                client = Client(project=None, credentials=credentials, _http=session, client_options=options)
                # With this cache, newer clients fetch the bucket's metadata on a thread that retries.
                client._bucket_metadata_cache = None
                bucket = self._connected = client.bucket(self._name)
            return bucket

    def _note_date(self, reply: requests.Response, **_: object) -> None:
        self._last_reply.date = reply.headers.get("Date")

    @contextmanager
    def _calling(self, key: str) -> Iterator[Any]:
        try:
            yield self._bucket()
        except exceptions.PreconditionFailed as error:
            # A bucket's or an organisation's policy can answer 412 too.
            if _detail(error, "reason") in ("conditionNotMet", ""):
                raise ObjectChangedError(key) from None
            raise self._translated(error) from None
        except exceptions.GoogleAPICallError as error:
            if error.code == 401:
                self.close()
            raise self._translated(error) from None
        except GoogleAuthError as error:
            self.close()  # so that the next call looks the credentials up again, and finds a new login
            raise auth_error(error) from None
        except (requests.RequestException, urllib3.exceptions.HTTPError, OSError) as error:
            raise connection_error(error, "Cloud Storage") from None

    def _translated(self, error: exceptions.GoogleAPICallError) -> CloudError:
        code = int(error.code or 0)
        cause = f"Cloud Storage answered {code}: {_detail(error, 'message') or 'no reason was given'}"
        if code in (408, 429) or code >= 500:
            return TransientError(cause)
        if code == 404:
            return NotFoundError(cause, f"check the URL {self.url}")
        grant = f"make the grants that `ray-reaper init-store {self.url}` prints"
        return refusal(error, cause, service="storage.googleapis.com", grant=grant) or CloudError(cause)


def _detail(error: exceptions.GoogleAPICallError, field: str) -> str:
    """Return a field of Google's own error. The exception's message is mostly the request's URL."""
    try:
        return str(error.response.json()["error"]["errors"][0][field])
    except (AttributeError, LookupError, TypeError, ValueError):
        # A download is refused in plain text.
        return getattr(error.response, "text", "")[:300] if field == "message" else ""
