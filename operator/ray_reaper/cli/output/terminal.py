"""Output that works on a terminal, a file, a pipe that has closed, and a console with only ASCII.

rich is imported where it is used, since `--help` and `lease` must start quickly.
"""

import csv
import io
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TextIO

import click

from ray_reaper.api.values.text import one_line
from ray_reaper.cli.exits import CommandError, Exit

_EIGHTHS = "▏▎▍▌▋▊▉█"
_ASCII = str.maketrans({"×": "x", "…": "...", **dict.fromkeys(_EIGHTHS, "#")})
_ERASE_LINE = "\x1b[K"
_LONGEST_LINE = 4000
_SHORTEST_BAR, _LONGEST_BAR = 5, 30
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


def say_csv(rows: Iterable[Iterable[object]]) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_spreadsheet_cell, row) for row in rows)
    say(text.getvalue().removesuffix("\n"))


def remark(label: str, text: str) -> None:
    """Write one line that is not part of the result to standard error."""
    show_progress("")
    _write_to_stderr(bold(f"{label}: ", _COLOURS.get(label, "yellow")) + f"{safe(text)}\n")


def complain(text: str) -> None:
    remark("error", text)


def warn(text: str) -> None:
    remark("warning", text)


def shows_progress() -> bool:
    return _is_terminal(sys.stderr)


def show_progress(text: str) -> None:
    """Redraw one line, on a terminal only. The cursor goes back to its start, so a log line replaces it."""
    if shows_progress():
        line = one_line(text, _width_of(sys.stderr) - 1) if text else ""
        _write_to_stderr(f"{_ERASE_LINE}{line}\r", escapes=True)


def safe(text: object) -> str:
    """Return text from a file or the cloud without control characters or escape sequences."""
    return one_line(text, _LONGEST_LINE)


def bold(text: str, colour: str | None = None) -> str:
    return click.style(text, fg=colour, bold=True)


def columns(rows: Sequence[Sequence[str]], indent: str = "", figures: int = 0) -> Iterator[str]:
    """Yield the rows, aligned, with the last `figures` columns to the right. No cell is wrapped or cut."""
    # Not rich's Table, which takes about 75 times as long: ten seconds for 10,000 clusters.
    from rich.cells import cell_len

    cells = [[safe(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        for index, cell in enumerate(row):
            gap = " " * (widths[index] - cell_len(cell))
            row[index] = cell + gap if index < len(row) - figures else gap + cell
        yield (indent + "  ".join(row)).rstrip()


def bars(amounts: Sequence[float], beside: str) -> list[str]:
    """Return a bar to put after each row of a table with this heading, or "" if there is no room."""
    room = min(_width_of(sys.stdout) - len(beside) - 3, _LONGEST_BAR) if _is_terminal(sys.stdout) else 0
    most = max(amounts, default=0)

    def bar(amount: float) -> str:
        whole, part = divmod(max(round(amount / most * room * 8), 1) - 1, 8)
        return click.style(f"  {_EIGHTHS[-1] * whole}{_EIGHTHS[part]}", fg="cyan")

    return [bar(amount) if amount and room >= _SHORTEST_BAR else "" for amount in amounts]


def _spreadsheet_cell(value: object) -> str:
    # ASCII symbols, because Excel does not take a CSV file for UTF-8.
    text = "" if value is None else safe(value).translate(_ASCII)
    # A spreadsheet runs a cell that starts with - = + or @. In many locales a semicolon starts a cell too.
    return re.sub(r"""(^|;)(?=[\s"]*[-=+@])""", r"\1'", text)


def _width_of(stream: TextIO) -> int:
    from rich.console import Console

    return Console(file=stream).width


def _write_to_stderr(text: str, *, escapes: bool = False) -> None:
    try:
        _write(sys.stderr, text, escapes=escapes)
    except OSError:
        # Not redirected to the null device as stdout is: an audit line would then seem to be written.
        sys.stderr = None


def _write(stream: TextIO | None, text: str, *, escapes: bool = False) -> None:
    if stream is None:
        return
    encoding = stream.encoding or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeEncodeError:
        text = text.translate(_ASCII).encode(encoding, "backslashreplace").decode(encoding)
    colour = _is_terminal(stream) and not os.environ.get("NO_COLOR")
    click.echo(text, stream, nl=False, color=colour or escapes)


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def _discard(stream: TextIO) -> None:
    # Python flushes the stream once more at exit, and would report the same error there.
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
