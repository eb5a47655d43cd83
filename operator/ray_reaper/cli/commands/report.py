"""`ray-reaper report`: what was deleted, where the money went, and what each TTL would have done."""

import time
from collections.abc import Iterable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import click

from ray_reaper.api.values.durations import format_duration, parse_duration
from ray_reaper.api.values.text import counted
from ray_reaper.api.values.times import format_time
from ray_reaper.cli.exits import Exit, leave
from ray_reaper.cli.options import output_option, parsed_by
from ray_reaper.cli.output import terminal
from ray_reaper.cli.output.page import page_html
from ray_reaper.cli.output.savings import report_json, report_text
from ray_reaper.cli.output.usage import (
    NO_USAGE,
    Durations,
    usage_json,
    usage_notes,
    usage_text,
    what_if_json,
    what_if_text,
)
from ray_reaper.cli.store_option import STORE_TIMEOUT, opened, required, store_option
from ray_reaper.cloud.calls.retry import retry_blocking
from ray_reaper.core.history.query import Grouping, Period
from ray_reaper.core.history.usage import Usage
from ray_reaper.store.history.reader import HistoryReader, tally_of, usage_of

_DEFAULT_LENGTH = timedelta(days=30)
_PAGE_DURATIONS = "30m,1h,2h,4h,8h,1d,3d"
_MOST_DURATIONS = 20
_MOST_WARNINGS = 20
_REDRAW_EVERY = 0.1


def _length(text: str) -> timedelta:
    if not (length := parse_duration(text)):
        raise ValueError("it must be more than 0: write 7d, say")
    return length


def _durations(texts: Iterable[str]) -> Durations:
    typed = [each.strip() for text in texts for each in text.split(",")]
    if len(typed) > _MOST_DURATIONS:
        raise ValueError(f"it has {len(typed):,} durations: give at most {_MOST_DURATIONS}")
    return {_length(each): each for each in typed}


class _Shown(NamedTuple):
    document: dict[str, Any]
    lines: Iterable[str]
    notes: Sequence[str] = ()  # what the figures cannot show, for which a CSV file has no place


def _usage_shown(usage: Usage, spend: bool, typed: Durations) -> _Shown:
    document = (usage_json(usage) if spend else {}) | (what_if_json(usage, typed) if typed else {})
    if not usage.seen_seconds + usage.unseen_seconds:
        return _Shown(document, ["", NO_USAGE], [NO_USAGE])
    tables = [*(usage_text(usage) if spend else ()), *(what_if_text(usage, typed) if typed else ())]
    notes = list(usage_notes(usage))
    return _Shown(document, [*tables, "", *notes] if notes else tables, notes)


def _csv_of(document: dict[str, Any]) -> list[Iterable[object]]:
    """There is no row for the total, which a spreadsheet's own sum would count again."""
    rows = document.get("whatIf") or document["rows"]
    return [document.get("total") or rows[0], *(row.values() for row in rows)]


class _Commentary:
    """What goes to standard error while the history is read."""

    def __init__(self) -> None:
        self.warnings, self._drawn = 0, 0.0
        self._shown: set[str] = set()

    def warn(self, text: str) -> None:
        if text in self._shown:  # the page reads some objects twice
            return
        self.warnings += 1
        if self.warnings <= _MOST_WARNINGS:
            self._shown.add(text)
            terminal.warn(text)

    def progress(self, text: str) -> None:
        if (now := time.monotonic()) - self._drawn >= _REDRAW_EVERY:
            self._drawn = now
            terminal.show_progress(text)

    def end(self) -> None:
        terminal.show_progress("")
        if (more := self.warnings - _MOST_WARNINGS) > 0:
            terminal.warn(f"{more:,} more lines or objects were passed over")


@click.command("report", short_help="Add up deletes, spending, and what each TTL would have saved.")
@click.option("--usage", "spend", is_flag=True, help="Show what was spent, and how much of it was unused.")
@click.option(
    "--what-if",
    metavar="DURATIONS",
    multiple=True,
    callback=parsed_by(_durations),
    help="Show what each TTL, such as 30m,2h,8h, would have saved, and whom it would have interrupted.",
)
@click.option(
    "--since", metavar="DURATION", callback=parsed_by(_length), help="How far back to read. Default: 30d."
)
@click.option("--month", metavar="YYYY-MM", callback=parsed_by(Period.month), help="One month, in UTC.")
@click.option(
    "--by",
    metavar="KEY",
    default="project",
    help="A row for each project, cluster, reason, policy, label:KEY or project-label:KEY. Default: project.",
)
@click.option(
    "--assume",
    metavar="DURATION",
    callback=parsed_by(_length),
    help="Estimate savings, as if each cluster reaped unused would have billed for this much longer.",
)
@store_option
@output_option("csv", "html")
def command(
    spend: bool,
    what_if: Durations,
    since: timedelta | None,
    month: Period | None,
    by: str,
    assume: timedelta | None,
    store: str | None,
    output: str,
) -> None:
    """Add up the store's history: what was deleted, and what dry runs would have deleted.

    With --usage or --what-if, it adds up each cluster's busy and unused time instead.
    With -o html, it writes all three as one page, with charts, that opens with no network.
    It reads only the store, and changes nothing. Dollars are estimates at list prices.

    \b
    Examples:
      ray-reaper report --store gs://acme-ray-reaper --by label:team
      ray-reaper report --month 2026-12 --assume 7d -o csv
      ray-reaper report --usage --by project-label:team
      ray-reaper report --what-if 30m,2h,8h
      ray-reaper report --by label:team -o html > report.html
    """
    if since and month:
        raise click.UsageError("--since and --month exclude each other: leave one out")
    if is_page := output == "html":
        what_if = what_if or _durations([_PAGE_DURATIONS])
    of_usage = spend or bool(what_if)
    if assume and of_usage and not is_page:
        raise click.UsageError(
            "--assume is for the report of deletes: leave it out, or --usage and --what-if"
        )
    if spend and what_if and output == "csv":
        raise click.UsageError("a CSV file has one table: ask for --usage and --what-if one at a time")
    if what_if and by != "project" and not (spend or is_page):
        raise click.UsageError("--what-if has a row for each duration: leave out --by, or add --usage")
    try:
        grouping = Grouping.of_clusters(by) if of_usage else Grouping.parse(by)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="'--by'") from None

    commentary, length = _Commentary(), since or _DEFAULT_LENGTH
    with opened(required(store)) as opened_store:
        terminal.show_progress(f"reading {opened_store.url}")
        now = retry_blocking(lambda: opened_store.now(STORE_TIMEOUT))
        period = month or Period.last(length, now)
        reader, of_deletes = (HistoryReader(opened_store, commentary.warn) for _ in range(2))
        if of_usage:
            usage = usage_of(reader, period, grouping, list(what_if), commentary.progress, now)
            shown = _usage_shown(usage, spend, what_if)
        if is_page or not of_usage:
            tally = tally_of(of_deletes, period, grouping, commentary.progress)
            shown = _Shown(report_json(tally, assume), report_text(tally, grouping.name, assume))
    commentary.end()

    unread = max(reader.unread, of_deletes.unread)  # not the sum, since both read the events
    incomplete = f"{counted(unread, 'object')} could not be read, so the figures are incomplete"
    if output == "json":
        errors = {"errors": [{"source": "store", "message": incomplete}]} if unread else {}
        terminal.say_json(shown.document | errors)
    elif is_page:
        terminal.say(page_html(usage, tally, what_if, assume, now, is_complete=not commentary.warnings))
    elif output == "csv":
        terminal.say_csv(_csv_of(shown.document))
        for note in shown.notes:
            terminal.remark("note", note)
    else:
        recent = f"the last {format_duration(length)}, since {format_time(period.start)}"
        title = f"History of {period.start:%B %Y}, in UTC" if month else f"History of {recent}"
        terminal.say("\n".join([title, *shown.lines]))
    if unread:
        terminal.complain(incomplete)
    leave(Exit.UNREAD if unread else Exit.DONE)
