"""Carries connections from one socket to another. A Unix socket crosses network namespaces."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def unix_listener(path: Path) -> socket.socket:
    return socket.create_server(str(path), family=socket.AF_UNIX)


def unix_connection(path: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.connect(str(path))
    except OSError:
        connection.close()
        raise
    return connection


@contextmanager
def accepting(listener: socket.socket, handle: Callable[[socket.socket], object]) -> Iterator[None]:
    """Hand each connection to `handle` on a thread of its own. Closes the listener."""

    def serve(connection):
        with connection, suppress(OSError):
            handle(connection)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    with listener:
        thread = threading.Thread(target=accept, daemon=True)
        thread.start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)  # Closing alone would not wake accept().
            thread.join()


def bridging(listener: socket.socket, connect: Callable[[], socket.socket]):
    """Join each connection to a new one from `connect`."""

    def bridge(near):
        with connect() as far:
            join(near, far)

    return accepting(listener, bridge)


def join(near: socket.socket, far: socket.socket) -> None:
    """Copy in both directions until both have ended."""
    outward = threading.Thread(target=_copy, args=(near, far), daemon=True)
    outward.start()
    _copy(far, near)
    outward.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
