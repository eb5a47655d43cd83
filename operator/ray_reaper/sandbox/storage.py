"""A stand-in for Cloud Storage's JSON API, for the real client: set STORAGE_EMULATOR_HOST to its `url`."""

import json
import re
import socket
import ssl
import threading
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler
from typing import Any, Literal, Self
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from ray_reaper.sandbox.http_thread import LoopbackServer
from ray_reaper.sandbox.storage_objects import Bucket, StorageApiError, StoredObject

Action = Literal["stat", "read", "list", "write", "patch", "delete"]

_ROUTE = re.compile(r"(/upload|/download)?/storage/v1/b/([^/]+)/o(?:/(.+))?")
_BUCKET_ROUTE = re.compile(r"/storage/v1/b(?:/([^/]+))?")


@dataclass
class _Outage:
    error: StorageApiError | None  # None hangs
    action: Action | None
    prefix: str
    times: int | None


class StorageServer:
    """`with StorageServer("a-bucket") as server:`. Its methods are safe to call from any thread."""

    def __init__(self, *buckets: str, tls: ssl.SSLContext | None = None) -> None:
        self.calls: list[tuple[Action, str]] = []  # with the object's name, or the prefix that was listed
        self.clock_ahead = timedelta(0)
        self.page_size = 1000
        self.seconds_between_writes = 0.0  # to one object; Google's is 1
        self._buckets = {name: Bucket() for name in buckets}
        self._tls = tls
        self._stack = ExitStack()
        self._changed = threading.Condition()
        self._outages: list[_Outage] = []

    def __enter__(self) -> Self:
        self.url = self._stack.enter_context(_HttpServer(self, self._tls).running())
        return self

    def __exit__(self, *_: object) -> None:
        self.heal()
        self._stack.close()

    def now(self) -> datetime:
        return datetime.now(UTC) + self.clock_ahead

    def put(self, bucket: str, name: str, data: bytes, age: timedelta = timedelta(0)) -> None:
        with self._changed:
            self._buckets[bucket].put(name, data, self.now() - age)

    def buckets(self) -> list[str]:
        with self._changed:
            return sorted(self._buckets)

    def objects(self, bucket: str) -> dict[str, StoredObject]:
        with self._changed:
            return dict(self._buckets[bucket].objects)

    def fail(
        self,
        status: int = 503,
        message: str = "The service is unavailable.",
        *,
        reason: str = "backendError",
        action: Action | None = None,
        prefix: str = "",
        times: int | None = None,
    ) -> None:
        """Refuse the calls that match, until `heal`."""
        with self._changed:
            self._outages.append(_Outage(StorageApiError(status, reason, message), action, prefix, times))

    def hang(self, *, action: Action | None = None, prefix: str = "", times: int | None = None) -> None:
        """Hold the calls that match until `heal`. They then take effect, as a late request does."""
        with self._changed:
            self._outages.append(_Outage(None, action, prefix, times))

    def heal(self) -> None:
        with self._changed:
            self._outages.clear()
            self._changed.notify_all()

    def answer(self, method: str, target: str, body: bytes) -> StoredObject | dict[str, Any] | None:
        """Return an object to download, a JSON reply, or None for no content."""
        url = urlsplit(target)
        query = dict(parse_qsl(url.query))
        if route := _BUCKET_ROUTE.fullmatch(url.path):
            if method == "POST" and not route[1]:
                return self._create_bucket(json.loads(body))
            if method == "DELETE" and route[1]:
                self._delete_bucket(route[1])
                return None
        if (route := _ROUTE.fullmatch(url.path)) is None:
            raise StorageApiError(404, "notFound", "This call is not served.")
        name, generation = unquote(route[3] or ""), query.get("ifGenerationMatch")
        action = _action_of(method, name, query)
        if action == "write":
            name, body = (query["name"], body) if "name" in query else _multipart_of(body)
        with self._changed:
            self._suffer(action, name or query.get("prefix", ""))
            bucket = self._bucket(route[2])
            if action == "list":
                return bucket.page(query, self.page_size)
            if action == "write":
                return bucket.put(name, body, self.now(), generation, self.seconds_between_writes).resource()
            if action == "patch":
                return bucket.patch(name, self.now(), generation).resource()
            if action == "delete":
                bucket.delete(name, generation)
                return None
            found = bucket.get(name, generation)
            return found if action == "read" else found.resource()

    def _bucket(self, name: str) -> Bucket:
        if name not in self._buckets:
            raise StorageApiError(404, "notFound", "The specified bucket does not exist.")
        return self._buckets[name]

    def _create_bucket(self, resource: dict[str, Any]) -> dict[str, Any]:
        with self._changed:
            if resource["name"] in self._buckets:
                raise StorageApiError(409, "conflict", "The bucket's name is taken.")
            self._buckets[resource["name"]] = Bucket()
            return resource

    def _delete_bucket(self, name: str) -> None:
        with self._changed:
            if self._bucket(name).objects:
                raise StorageApiError(409, "conflict", "The bucket is not empty.")
            del self._buckets[name]

    def _suffer(self, action: Action, name: str) -> None:
        self.calls.append((action, name))
        for outage in self._outages:
            if outage.times != 0 and outage.action in (None, action) and name.startswith(outage.prefix):
                if outage.times:
                    outage.times -= 1
                if outage.error:
                    raise outage.error.with_traceback(None)
                while outage in self._outages:
                    self._changed.wait()
                return


def _action_of(method: str, name: str, query: dict[str, str]) -> Action:
    if method in ("POST", "PUT") and (query.get("uploadType") == "multipart" or "name" in query):
        return "write"
    if method in ("PATCH", "DELETE") and name:
        return "patch" if method == "PATCH" else "delete"
    if method == "GET" and "delimiter" not in query:
        return "list" if not name else "read" if query.get("alt") == "media" else "stat"
    raise StorageApiError(400, "invalid", "This call is not served.")


def _multipart_of(body: bytes) -> tuple[str, bytes]:
    boundary = body.partition(b"\r\n")[0]
    described, content = (part.partition(b"\r\n\r\n")[2] for part in body.split(b"\r\n" + boundary)[:2])
    return json.loads(described)["name"], content


class _HttpServer(LoopbackServer):
    def __init__(self, storage: StorageServer, tls: ssl.SSLContext | None) -> None:
        super().__init__(_StorageHandler, tls)
        self.storage = storage
        self.connections: set[socket.socket] = set()

    def server_close(self) -> None:
        # Or a client's open connection would go on being served.
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        super().server_close()


class _StorageHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _HttpServer

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(OSError):  # the client has given up
            super().handle()
        self.server.connections.discard(self.connection)

    def do_GET(self) -> None:
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.command == "POST" and "uploadType=resumable" in self.path:
            # Over 8 MiB, the client asks where to send the object, and then sends up to 100 MiB at once.
            self.send_response(200)
            name = quote(json.loads(sent)["name"])
            self.send_header("Location", f"{self.server.storage.url}{self.path}&name={name}")
            self.send_header("Content-Length", "0")
            self.end_headers()
            return
        try:
            answer = self.server.storage.answer(self.command, self.path, sent)
            status = 204 if answer is None else 200
        except StorageApiError as error:
            status, details = error.status, [{"reason": error.reason, "message": str(error)}]
            answer = {"error": {"code": status, "message": str(error), "errors": details}}
        self.send_response(status)
        if isinstance(answer, StoredObject):
            self.send_header("X-Goog-Generation", str(answer.generation))
            body = answer.data
        else:
            body = b"" if answer is None else json.dumps(answer).encode()
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def date_time_string(self, timestamp: float | None = None) -> str:
        return format_datetime(self.server.storage.now(), usegmt=True)

    def log_message(self, format: str, *args: object) -> None:
        pass
