"""Following a command and its descendants from a process that is not their parent."""

import os
import re
import resource
import secrets
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Protocol

_POLL_EVERY = 0.05
_RLIMIT_LOCKS = 10  # Python has no name for it


class Family(Protocol):
    """A command and its descendants. It is made in the process that is about to become the command."""

    def detach(self) -> None:
        """In the holder: get out of the way of signals that are meant for the command."""

    def mark(self) -> None:
        """In the command, once the holder has been forked."""

    def descendant(self, sessions: set[int]) -> int | None:
        """Return a living descendant that is in one of the sessions. The command has ended."""


class MarkedFamily:
    """On Linux, descendants are known by a number that they inherit as their limit on file locks.

    Linux does not enforce that limit. A variable or an open file would not do: `env -i`, a change of the
    process's title and Python's `subprocess` each lose one. Nor would parent ids, which an orphan loses.
    """

    def __init__(self) -> None:
        self._hard = resource.getrlimit(_RLIMIT_LOCKS)[1]
        self._mark = secrets.randbelow(2**62 if self._hard == resource.RLIM_INFINITY else self._hard + 1)

    def detach(self) -> None:
        # It stays in the session, and keeps any outer lease's mark, so that an outer lease lasts as long.
        os.setpgid(0, 0)

    def mark(self) -> None:
        resource.setrlimit(_RLIMIT_LOCKS, (self._mark, self._hard))

    def descendant(self, sessions: set[int]) -> int | None:
        seen: set[int] = set()
        # Repeat until no process is new, since one may fork and end between the listing and our look at it.
        while new := {int(name) for name in os.listdir("/proc") if name.isdigit()} - seen:
            for pid in new:
                if session_of(pid) in sessions and self._is_marked(pid):
                    return pid
            seen |= new
        return None

    def _is_marked(self, pid: int) -> bool:
        return re.search(rb"Max file locks +%d " % self._mark, _about(pid, "limits")) is not None


class OrphanedFamily:
    """Without /proc, as on macOS, any process of the session orphaned later counts as a descendant."""

    def __init__(self) -> None:
        self._earlier = set(_parents())

    def detach(self) -> None:
        os.setsid()  # or other leases would take it for a descendant of theirs

    def mark(self) -> None:
        pass

    def descendant(self, sessions: set[int]) -> int | None:
        gone: set[int] = set()
        while orphans := {pid for pid, parent in _parents().items() if parent == 1} - self._earlier - gone:
            for pid in orphans:
                if session_of(pid) in sessions:
                    return pid
            gone |= orphans
        return None


def new_family() -> Family:
    return MarkedFamily() if Path(f"/proc/{os.getpid()}/limits").exists() else OrphanedFamily()


def session_of(pid: int) -> int | None:
    """Return None if the process has ended, even if its parent has not yet waited for it."""
    status = _about(pid, "status")
    # A process whose first thread has ended is shown as a zombie too, while its other threads run on.
    if b"\nState:\tZ" in status and b"\nThreads:\t1\n" in status:
        return None
    try:
        return os.getsid(pid)
    except ProcessLookupError:
        return None


def wait_for_end(pid: int) -> None:
    while session_of(pid) is not None:
        time.sleep(_POLL_EVERY)


def wait_for_descendants(family: Family, sessions: set[int]) -> None:
    while pid := family.descendant(sessions):
        while session_of(pid) in sessions:
            time.sleep(_POLL_EVERY)


def _about(pid: int, file: str) -> bytes:
    with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        return Path(f"/proc/{pid}/{file}").read_bytes()
    return b""


def _parents() -> dict[int, int]:
    lines = subprocess.check_output(["/bin/ps", "-A", "-o", "pid=", "-o", "ppid="]).splitlines()
    return {int(pid): int(parent) for pid, parent in map(bytes.split, lines)}
