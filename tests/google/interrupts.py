"""Ctrl-C, a kill and a closed terminal each end the run, but none of them ends its cleaning up."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def say(text: str) -> None:
    """Unlike `print`, this is safe in a signal handler, and after the terminal or the pipe has closed."""
    with suppress(OSError):
        os.write(sys.stderr.fileno(), f"{text}\n".encode())


def interrupt_once() -> None:
    """Make the first signal raise KeyboardInterrupt, and later ones do nothing."""

    def interrupt(*_):
        _handle_with(_carry_on)
        raise KeyboardInterrupt

    _handle_with(interrupt)


@contextmanager
def uninterrupted() -> Iterator[None]:
    before = _handle_with(_carry_on)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _carry_on(*_) -> None:
    say("Still cleaning up: please wait.")


def _handle_with(handler) -> dict:
    return {number: signal.signal(number, handler) for number in _SIGNALS}
