"""A store in a directory. A file's modification time is the time of its write."""

import errno
import fcntl
import os
import secrets
import stat
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from itertools import islice

from ray_reaper.cloud.errors import CloudError, NotFoundError, TransientError
from ray_reaper.store.interface import (
    ABSENT,
    DamagedError,
    Deadline,
    ObjectChangedError,
    ObjectInfo,
    check_key,
    check_size,
)

_EPOCH = datetime.fromtimestamp(0, UTC)
_LATEST_NS = 10**20  # a file can be dated past the end of the calendar
_COARSEST_TICK_NS = 2 * 10**9
_POLL_EVERY = 0.002
_MISSING = (FileNotFoundError, NotADirectoryError)


class DirectoryStore:
    def __init__(self, url: str) -> None:
        self.url = url

    def now(self, timeout: float) -> datetime:
        return _moment(_clock_ns(self.url))

    def stat(self, key: str, timeout: float) -> ObjectInfo | None:
        with _translated():
            status = _status(self._path(key))
        return _info(key, status) if status else None

    def read(self, info: ObjectInfo, most_bytes: int, timeout: float) -> bytes:
        check_size(info, most_bytes)
        with _translated():
            try:
                # A pipe must not hang the reader, and a link must not lead it out of the store.
                descriptor = os.open(self._path(info.key), os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            except _MISSING:
                raise ObjectChangedError(info.key) from None
            with open(descriptor, "rb", buffering=0) as file:
                status = os.fstat(descriptor)
                if _generation(status) != info.generation:
                    raise ObjectChangedError(info.key)
                if not stat.S_ISREG(status.st_mode):
                    raise DamagedError("it is not a plain file")
                return file.read(info.size)

    def write(self, key: str, data: bytes, timeout: float, if_generation: str | None = None) -> ObjectInfo:
        path = self._path(key)
        draft = f"{os.path.dirname(path)}/.{secrets.token_hex(8)}.tmp"
        with _translated():
            self._make_folders(key)
            with self._changing(key, if_generation, Deadline(timeout)):
                try:
                    with open(draft, "xb") as file:
                        file.write(data)
                        file.flush()
                        os.fsync(file.fileno())
                    os.replace(draft, path)
                finally:
                    with suppress(OSError):
                        os.unlink(draft)
                return _info(key, os.lstat(path))

    def delete(self, key: str, timeout: float, if_generation: str | None = None) -> None:
        if self.stat(key, timeout):
            with _translated(), self._changing(key, if_generation, Deadline(timeout)), suppress(*_MISSING):
                os.unlink(self._path(key))
        elif if_generation is not None:
            raise ObjectChangedError(key)

    def list_prefix(self, prefix: str, limit: int, timeout: float, after: str = "") -> list[ObjectInfo]:
        check_key(f"{prefix}x")
        folder = prefix[: prefix.rfind("/") + 1]
        with _translated():
            return list(islice(self._walk(folder, prefix, after, Deadline(timeout)), limit))

    def list_folders(
        self, parent: str, names: Sequence[str], limit: int, timeout: float
    ) -> dict[str, list[ObjectInfo] | CloudError]:
        deadline = Deadline(timeout)
        with _translated():
            _status(f"{self._path(parent)}/.")  # raises if the parent cannot be opened, which fails them all
        found: dict[str, list[ObjectInfo] | CloudError] = {}
        for name in names:
            try:
                found[name] = self.list_prefix(f"{parent}/{name}/", limit, deadline.left())
            except TransientError:
                raise
            except CloudError as error:
                found[name] = error
        return found

    def close(self) -> None:
        pass

    def _path(self, key: str) -> str:
        check_key(key)
        return f"{self.url}/{key}"

    def _make_folders(self, key: str) -> None:
        # Never make the store's own directory: if it was unmounted, it must not reappear empty.
        folder = self.url
        for name in key.split("/")[:-1]:
            folder = f"{folder}/{name}"
            with suppress(FileExistsError):
                os.mkdir(folder)

    @contextmanager
    def _changing(self, key: str, if_generation: str | None, deadline: Deadline) -> Iterator[None]:
        folder = os.path.dirname(self._path(key))
        with _locked(folder, deadline):
            old = _status(self._path(key))
            if if_generation not in (None, _generation(old) if old else ABSENT):
                raise ObjectChangedError(key)
            # Wait for the file system's clock to advance. Inodes are reused, so two writes with one
            # modification time could otherwise get the same generation.
            while old and 0 <= old.st_mtime_ns - _clock_ns(folder) < _COARSEST_TICK_NS:
                time.sleep(min(_POLL_EVERY, deadline.left()))
            yield

    def _walk(self, folder: str, prefix: str, after: str, deadline: Deadline) -> Iterator[ObjectInfo]:
        """Yield in key order, as a bucket does. Not recursive, since folders can nest too deep for that."""
        waiting = [folder]
        while waiting:
            deadline.left()
            key = waiting.pop()
            if key and not key.endswith("/"):
                if key > after and (status := _status(f"{self.url}/{key}")):
                    yield _info(key, status)
            elif key >= after[: len(key)]:
                with suppress(*_MISSING), os.scandir(f"{self.url}/{key}") as entries:
                    inside = (
                        f"{key}{entry.name}{'/' if entry.is_dir(follow_symlinks=False) else ''}"
                        for entry in entries
                        if not entry.name.startswith(".")
                    )
                    waiting += sorted((each for each in inside if each.startswith(prefix)), reverse=True)


def _status(path: str) -> os.stat_result | None:
    try:
        status = os.lstat(path)
    except _MISSING:
        return None
    return None if stat.S_ISDIR(status.st_mode) else status


def _info(key: str, status: os.stat_result) -> ObjectInfo:
    return ObjectInfo(key, status.st_size, _moment(status.st_mtime_ns), _generation(status))


def _generation(status: os.stat_result) -> str:
    return f"{status.st_ino}-{status.st_mtime_ns}-{status.st_size}"


def _moment(nanoseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=min(max(nanoseconds, 0), _LATEST_NS) // 1000)


def _clock_ns(folder: str) -> int:
    """Return the time that a new file gets, which on a network share is the server's and not ours."""
    try:
        with tempfile.TemporaryFile(dir=folder, prefix=".") as file:
            return os.fstat(file.fileno()).st_mtime_ns
    except OSError:
        return time.time_ns()  # without the right to write, use this machine's clock


@contextmanager
def _locked(folder: str, deadline: Deadline) -> Iterator[None]:
    """Lock the folder against other threads and processes. A killed process loses its lock."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(min(_POLL_EVERY, deadline.left()))
        try:
            yield
        finally:
            # Closing is not enough: a child forked meanwhile shares the lock.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        os.close(descriptor)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{error.strerror}: {error.filename}" if error.filename else f"{error.strerror}"
        if isinstance(error, FileNotFoundError):
            raise NotFoundError(cause, "check the store's path, and that it is mounted") from None
        if error.errno in (errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE, errno.ETIMEDOUT):
            raise TransientError(cause, "check the store's file system") from None
        raise CloudError(cause, "check the store's files, their permissions and the free space") from None
