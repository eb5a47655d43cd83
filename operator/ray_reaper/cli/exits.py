"""Exit codes, and the errors that end a command with one."""

import signal
from dataclasses import dataclass
from enum import IntEnum
from typing import NoReturn

import click


class Exit(IntEnum):
    DONE = 0
    UNREAD = 1  # something could not be read, or a cluster is still billing
    USAGE = 2
    REFUSED = 3
    INTERRUPTED = 130


class CommandError(Exception):
    """Ends a command before it has a result. Each problem is one line that names its fix."""

    def __init__(self, code: Exit, *problems: str) -> None:
        super().__init__(*problems)
        self.code = code
        self.problems = problems


@dataclass(slots=True)
class Interruption:
    """The signal that interrupted the command, if one did. It is click's context object."""

    by: signal.Signals | None = None


def note_interruption(by: signal.Signals) -> None:
    """Record the signal, unless one came before it."""
    interruption = click.get_current_context().ensure_object(Interruption)
    interruption.by = interruption.by or by


def leave(*codes: Exit) -> NoReturn:
    """Exit with 130 if the command was interrupted, and otherwise with the lowest code other than 0."""
    code = Exit.INTERRUPTED if Exit.INTERRUPTED in codes else min(filter(None, codes), default=Exit.DONE)
    if code is Exit.INTERRUPTED:
        note_interruption(signal.SIGINT)
    raise click.exceptions.Exit(int(code))
