"""An HTTP server on loopback that records each request and answers as the test says."""

import json
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qs, urlsplit

from ray_reaper.sandbox.http_thread import LoopbackServer


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, list[str]]
    headers: Message
    """Looked up without case; a missing one is None."""
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass(frozen=True)
class Reply:
    status: int = 200
    body: object = b""
    """Bytes and text go as they are, anything else as JSON."""
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0
    cut_at: int | None = None
    """The connection is closed after this much of the body. Below 0, it counts from the end."""
    stall: float = 0
    """How long the connection stays open after the last byte."""


@contextmanager
def serving(answer: Callable[[Request], Reply], tls: ssl.SSLContext | None = None) -> Iterator[str]:
    """Serve on a thread, and yield the URL."""
    closing = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            url = urlsplit(self.path)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = answer(Request(self.command, url.path, parse_qs(url.query), self.headers, body))
            if closing.wait(reply.delay):
                return
            content_type, content = _encode(reply.body)
            headers = {"Content-Type": content_type, "Content-Length": str(len(content)), **reply.headers}
            if "Transfer-Encoding" in headers:
                del headers["Content-Length"]
            with suppress(ConnectionError):  # The client may have given up, as the test hoped.
                self.send_response(reply.status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(memoryview(content)[: reply.cut_at])
                closing.wait(reply.stall)

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = respond

        def log_message(self, *args):
            pass

    with LoopbackServer(Handler, tls).running() as url:
        try:
            yield url
        finally:
            closing.set()


def _encode(body: object) -> tuple[str, bytes]:
    if isinstance(body, bytes):
        return "application/octet-stream", body
    if isinstance(body, str):
        return "text/plain; charset=utf-8", body.encode()
    return "application/json", json.dumps(body).encode()
