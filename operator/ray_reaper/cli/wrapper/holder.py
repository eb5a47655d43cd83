"""The process that holds the lease, so that the wrapper is free to become the command."""

import logging
import os
import signal
import threading
from contextlib import suppress

from ray_reaper.cli.wrapper.family import Family, new_family, wait_for_descendants, wait_for_end
from ray_reaper.library.leases import Lease, LeaseError

_log = logging.getLogger("ray_reaper.lease")

_HELD = b"held"
# Seconds to keep standard error open after the command: enough to report a failed release, and no more,
# since a caller that reads it to its end is waiting.
_STDERR_OUTLASTS_COMMAND = 1.0


def start_holder(held: Lease) -> None:
    """Have the lease held until this process and its descendants have ended, or raise LeaseError."""
    command, family = os.getpid(), new_family()
    sessions = {os.getsid(0), command}  # the second is the command's if it starts a session
    # If a standard stream is closed, the pipe must not take its number. These are closed by `exec`.
    while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    answers, answer = os.pipe()
    # Fork twice, so that the command does not find a child that it never started, and wait for it.
    if (middle := os.fork()) == 0:
        try:
            if os.fork() == 0:
                _detach(family, null, answer)
                _hold(held, family, command, sessions, answer)
        finally:
            os._exit(0)
    os.close(answer)
    with suppress(ChildProcessError):  # SIGCHLD is ignored
        os.waitpid(middle, 0)
    with open(answers, "rb") as pipe:
        if (said := pipe.read()) != _HELD:
            raise LeaseError(said.decode() or "the process that was to hold the lease ended: try again")
    family.mark()


def _detach(family: Family, null: int, answer: int) -> None:
    family.detach()
    # A service manager or a batch scheduler signals every process of a job, and the command may outlive that.
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # a credential helper's exit status must reach us
    # A pipe or a lock that the command closes must not stay open here.
    os.dup2(null, 0)
    os.dup2(null, 1)
    for descriptor in set(map(int, os.listdir("/dev/fd"))) - {0, 1, 2, answer}:
        with suppress(OSError):
            os.close(descriptor)


def _hold(held: Lease, family: Family, command: int, sessions: set[int], answer: int) -> None:
    try:
        held.start()
    except Exception as error:
        _say(answer, str(error).encode(errors="replace"))
        return
    _say(answer, _HELD)
    try:
        wait_for_end(command)
        threading.Timer(_STDERR_OUTLASTS_COMMAND, os.dup2, (1, 2)).start()
        wait_for_descendants(family, sessions)
    except Exception as error:  # descendants may still be running, so do not release
        _log.warning("the ray-reaper lease %s lost track of its command, and will lapse: %s", held.id, error)
    else:
        held.stop()


def _say(answer: int, text: bytes) -> None:
    with suppress(BrokenPipeError):  # the wrapper was killed meanwhile
        os.write(answer, text)
    os.close(answer)
