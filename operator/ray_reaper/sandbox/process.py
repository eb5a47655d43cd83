"""Child processes that never outlive their parent, however it ends."""

import random
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import Self

# Waits for its standard input to close, then kills its own process group.
_WATCHDOG = ["/bin/sh", "-c", "read _; kill -s KILL 0"]
# Below the ports that the kernel hands out, so that no connection takes one before its server starts.
_PORTS = range(10_000, 32_768)


class SandboxError(Exception):
    """A part of the sandbox could not be installed, started or used. The message is for a person."""


class Child:
    """A program in a process group of its own, with its output in a log file.

    The group's leader is a watchdog that holds a pipe from this process. The kernel closes that pipe
    when we end, even by SIGKILL, so no signal handler is needed and none of the caller's is replaced.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        log: Path,
        env: Mapping[str, str] | None = None,
        grace: float = 5,
    ) -> None:
        self.name = name
        self.log = log
        self._command = command
        self._env = env
        self._grace = grace
        self._stack = ExitStack()
        self._started = False

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return self._started and self.returncode is None

    @property
    def returncode(self) -> int | None:
        """None while it runs."""
        return self._process.poll()

    def start(self) -> None:
        with ExitStack() as stack, self.log.open("ab") as log:
            # Leaving a Popen closes its standard input and waits for it.
            watchdog = stack.enter_context(
                subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, stdout=log, stderr=log, process_group=0)
            )
            try:
                self._process = subprocess.Popen(
                    self._command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=self._env,
                    process_group=watchdog.pid,
                )
            except OSError as error:
                raise SandboxError(f"{self.name} could not be started: {error}") from error
            stack.callback(self._end)
            self._started = True
            self._stack.push(stack.pop_all())

    def stop(self) -> None:
        """Send SIGTERM, and after the grace period kill what is left of the group. Safe to repeat."""
        self._stack.close()

    def wait_until(self, ready: Callable[[], object], timeout: float = 120) -> None:
        """Poll until `ready` is true. An OSError, such as a refused connection, means not yet."""
        deadline = time.monotonic() + timeout
        while True:
            with suppress(OSError):
                if ready():
                    return
            if self.returncode is not None:
                raise self.error(f"exited with status {self.returncode} before it was ready")
            if time.monotonic() > deadline:
                raise self.error(f"was not ready in {timeout:g} s")
            time.sleep(0.05)

    def error(self, what: str) -> SandboxError:
        """An error that ends with the tail of the log."""
        tail = self.log.read_text(errors="replace").splitlines()[-20:]
        return SandboxError("\n  ".join([f"{self.name} {what}. Its log ends:", *tail]))

    def _end(self) -> None:
        try:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(self._grace)
        finally:
            self._process.kill()
            self._process.wait()


def free_ports(count: int) -> list[int]:
    """Distinct loopback ports that are free now."""
    candidates = random.SystemRandom().sample(_PORTS, len(_PORTS))
    return list(islice(filter(_is_free, candidates), count))


def _is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def accepts_connections(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
