"""Runs a stand-in's HTTP server on a thread."""

import selectors
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class LoopbackServer(ThreadingHTTPServer):
    """Listens on a free port of 127.0.0.1."""

    request_queue_size = 512  # Calls arrive side by side, and the default of 5 would stall them.

    def __init__(self, handler: type[BaseHTTPRequestHandler], tls: ssl.SSLContext | None = None) -> None:
        super().__init__(("127.0.0.1", 0), handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"

    @contextmanager
    def running(self) -> Iterator[str]:
        """Serve, and yield the URL. It stops at once, whereas `serve_forever` would finish its nap."""
        stop, stopped = socket.socketpair()
        thread = threading.Thread(target=self._serve_until, args=(stopped,), daemon=True)
        with self, stopped:
            thread.start()
            try:
                yield self.url
            finally:
                stop.close()
                thread.join()

    def _serve_until(self, stopped: socket.socket) -> None:
        with selectors.DefaultSelector() as selector:
            for source in (self, stopped):
                selector.register(source, selectors.EVENT_READ)
            while all(key.fileobj is self for key, _ in selector.select()):
                self.handle_request()
