"""`ray-reaper report`: what was deleted, and what dry runs would have."""

import time
from datetime import timedelta

import click

from ray_reaper.api.values.durations import format_duration, parse_duration
from ray_reaper.api.values.text import counted
from ray_reaper.api.values.times import format_time
from ray_reaper.cli.exits import Exit, leave
from ray_reaper.cli.options import output_option, parsed_by
from ray_reaper.cli.output import terminal
from ray_reaper.cli.output.savings import report_csv, report_json, report_text
from ray_reaper.cli.store_option import STORE_TIMEOUT, opened, required, store_option
from ray_reaper.cloud.calls.retry import retry_blocking
from ray_reaper.core.history.query import Grouping, Period
from ray_reaper.store.history.reader import HistoryReader, tally_of

_DEFAULT_LENGTH = timedelta(days=30)
_MOST_WARNINGS = 20
_REDRAW_EVERY = 0.1


def _length(text: str) -> timedelta:
    if not (length := parse_duration(text)):
        raise ValueError("it must be more than 0: write 7d, say")
    return length


class _Commentary:
    """What goes to standard error while the history is read."""

    def __init__(self) -> None:
        self._warnings, self._drawn = 0, 0.0

    def warn(self, text: str) -> None:
        self._warnings += 1
        if self._warnings <= _MOST_WARNINGS:
            terminal.warn(text)

    def progress(self, key: str, lines: int) -> None:
        if (now := time.monotonic()) - self._drawn >= _REDRAW_EVERY:
            self._drawn = now
            terminal.show_progress(f"reading {key.rpartition('/')[0]}: {lines:,} lines so far")

    def end(self) -> None:
        terminal.show_progress("")
        if (more := self._warnings - _MOST_WARNINGS) > 0:
            terminal.warn(f"{more:,} more lines or objects were passed over")


@click.command("report", short_help="Add up what was deleted, and what dry runs would have.")
@click.option(
    "--since", metavar="DURATION", callback=parsed_by(_length), help="How far back to read. Default: 30d."
)
@click.option("--month", metavar="YYYY-MM", callback=parsed_by(Period.month), help="One month, in UTC.")
@click.option(
    "--by",
    metavar="KEY",
    default="project",
    callback=parsed_by(Grouping.parse),
    help="A row for each project, reason, policy or label:KEY. Default: project.",
)
@click.option(
    "--assume",
    metavar="DURATION",
    callback=parsed_by(_length),
    help="Estimate savings, as if each reaped cluster would have billed for this much longer.",
)
@store_option
@output_option("csv")
def command(
    since: timedelta | None,
    month: Period | None,
    by: Grouping,
    assume: timedelta | None,
    store: str | None,
    output: str,
) -> None:
    """Add up the store's history: what was deleted, and what dry runs would have deleted.

    It reads only the store, and changes nothing. Dollars are estimates at list prices.

    \b
    Examples:
      ray-reaper report --store gs://acme-ray-reaper --by label:team
      ray-reaper report --month 2026-12 --assume 7d -o csv
    """
    if since and month:
        raise click.UsageError("--since and --month exclude each other: leave one out")
    commentary, length = _Commentary(), since or _DEFAULT_LENGTH
    with opened(required(store)) as opened_store:
        terminal.show_progress(f"reading {opened_store.url}")
        period = month or Period.last(length, retry_blocking(lambda: opened_store.now(STORE_TIMEOUT)))
        reader = HistoryReader(opened_store, commentary.warn)
        tally = tally_of(reader, period, by, commentary.progress)
    commentary.end()

    incomplete = f"{counted(reader.unread, 'object')} could not be read, so the figures are incomplete"
    if output == "json":
        errors = {"errors": [{"source": "store", "message": incomplete}]} if reader.unread else {}
        terminal.say_json(report_json(tally, assume) | errors)
    elif output == "csv":
        terminal.say_csv(report_csv(tally, assume))
    else:
        recent = f"the last {format_duration(length)}, since {format_time(period.start)}"
        title = f"History of {period.start:%B %Y}, in UTC" if month else f"History of {recent}"
        terminal.say("\n".join([title, *report_text(tally, by.name, assume)]))
    if reader.unread:
        terminal.complain(incomplete)
    leave(Exit.UNREAD if reader.unread else Exit.DONE)
