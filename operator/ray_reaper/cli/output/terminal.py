"""Writing to whatever is there: a terminal, a file, a pipe that has closed, a console with only ASCII."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TextIO

import click

from ray_reaper.api.values.text import one_line
from ray_reaper.cli.exits import CommandError, Exit

_PLAIN = str.maketrans({"×": "x", "…": "..."})
_ERASE_LINE = "\x1b[K"
_LONGEST_LINE = 4000
_COLOURS = {"error": "red", "note": None, "waiting": None}  # any other label is yellow


def say(text: str = "") -> None:
    """Write a line of the result to standard output."""
    show_progress("")
    try:
        _write(sys.stdout, text + "\n")
    except BrokenPipeError:
        # A reader that has seen enough (`| head`) must not stop deletes half way.
        _discard(sys.stdout)
    except OSError as error:
        _discard(sys.stdout)
        raise CommandError(Exit.UNREAD, f"the output could not be written: {error.strerror}") from None


def say_json(document: object) -> None:
    say(json.dumps(document, indent=2))


def remark(label: str, text: str) -> None:
    """Write one line that is not part of the result to standard error."""
    show_progress("")
    _write_aside(bold(f"{label}: ", _COLOURS.get(label, "yellow")) + f"{safe(text)}\n")


def complain(text: str) -> None:
    remark("error", text)


def warn(text: str) -> None:
    remark("warning", text)


def shows_progress() -> bool:
    return _is_terminal(sys.stderr)


def show_progress(text: str) -> None:
    """Redraw one line, on a terminal only. The cursor goes back to its start, so a log line replaces it."""
    if shows_progress():
        _write_aside(f"{_ERASE_LINE}{one_line(text, 79)}\r", escapes=True)


def safe(text: object) -> str:
    """Return text from a file or the cloud with nothing in it that a terminal would obey."""
    return one_line(text, _LONGEST_LINE)


def bold(text: str, colour: str | None = None) -> str:
    return click.style(text, fg=colour, bold=True)


def plain(text: str) -> str:
    """Return the text with ASCII in place of our own symbols."""
    return text.translate(_PLAIN)


def columns(rows: Sequence[Sequence[str]], indent: str = "") -> Iterator[str]:
    """Yield the rows, aligned."""
    cells = [[safe(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield (
            indent + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        ).rstrip()


def _write_aside(text: str, *, escapes: bool = False) -> None:
    try:
        _write(sys.stderr, text, escapes=escapes)
    except OSError:
        # Not sent to the null device, where an audit line would seem to have been written.
        sys.stderr = None


def _write(stream: TextIO | None, text: str, *, escapes: bool = False) -> None:
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        text = plain(text).encode(encoding, "backslashreplace").decode(encoding)
    colour = _is_terminal(stream) and not os.environ.get("NO_COLOR")
    click.echo(text, stream, nl=False, color=colour or escapes)


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def _discard(stream: TextIO) -> None:
    # Python flushes the stream once more at exit, and would report the same error there.
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
