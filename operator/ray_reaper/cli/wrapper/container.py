"""`lease` as a container's first process. It must not exit before the release, or all else is killed."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress

from ray_reaper.library.leases import Lease

_SIGNALLED = 128  # as a container reports it. The first process cannot kill itself with a signal


def run_as_init(held: Lease, become_command: Callable[[], int]) -> int:
    """Run the command as a child, pass each signal on to it, and return its exit code after the release."""
    signals = signal.valid_signals()
    # Block signals before the lease starts its thread, which would otherwise receive some of them.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with held:
        if (command := os.fork()) == 0:
            _lead_a_group()
            signal.signal(signal.SIGCHLD, on_child)
            if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os._exit(become_command())
        while True:
            if (number := signal.sigwait(signals)) != signal.SIGCHLD:
                os.kill(command, number)
            elif (code := _reap(command)) is not None:
                return code if code >= 0 else _SIGNALLED - code


def _lead_a_group() -> None:
    """In our process group, the command would get Ctrl-C twice: from the terminal, and from us."""
    group = os.getpgrp()
    os.setpgid(0, 0)
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        if os.tcgetpgrp(terminal.fileno()) == group:
            os.tcsetpgrp(terminal.fileno(), os.getpid())


def _reap(command: int) -> int | None:
    """Wait for the children that have ended, orphans too. Return the command's code if it is one."""
    while (changed := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
        pid, status = changed
        if pid == command and not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        if pid == command and os.WSTOPSIG(status) == signal.SIGTSTP:
            os.killpg(command, signal.SIGCONT)  # Ctrl-Z: no shell is there to continue it
    return None
