"""How the demo looks on a terminal."""

import re
import shlex
import textwrap
from collections.abc import Iterable
from itertools import zip_longest

import click

from ray_reaper.api.status import Entry, Outcome, Trial, Verdict

_WIDTH = 110
_NAME_WIDTH = 29


def heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def say(text: str) -> None:
    click.echo(textwrap.fill(text, _WIDTH, initial_indent="   ", subsequent_indent="   "))


def command(*words: str, into: str = "") -> None:
    click.secho(f"\n   $ {shlex.join(words)}{into and f' > {into}'}", fg="cyan")


def output(text: str) -> None:
    click.echo(textwrap.indent(text.rstrip(), "   "))


def table(text: str) -> None:
    """Leave out kubectl's last columns if they do not fit, since a table that wraps cannot be read."""
    lines = text.splitlines()
    starts = [
        heading.start() for heading in re.finditer(r"(?<=   )\S", lines[0]) if heading.start() <= _WIDTH
    ]
    end = starts[-1] if len(lines[0]) > _WIDTH - 3 else None
    output("\n".join(line[:end].rstrip() for line in lines))


def side_by_side(left: str, right: str) -> None:
    rows = zip_longest(left.splitlines(), right.splitlines(), fillvalue="")
    output("".join(f"\n{one:<{_WIDTH // 2 - 5}}{other}".rstrip(" ") for one, other in rows))


def cluster(name: str, text: str) -> None:
    short = name if len(name) < _NAME_WIDTH else f"{name[: _NAME_WIDTH - 5]}..."
    click.echo(f"   {short:<{_NAME_WIDTH}}{text}")


def plan(entries: Iterable[Entry]) -> None:
    for entry in entries:
        verdict = click.style(entry.verdict, fg="red" if entry.verdict is Verdict.REAP else "green")
        cluster(entry.name, f"{verdict}  {entry.reason}")
        _detail(entry.message)


def trial(shown: Trial) -> None:
    output(f"\nstatus.trial: wouldHaveReaped {shown.would_have_reaped}, usedAgain {shown.used_again}\n")
    output("")
    for entry in shown.used_again_clusters:
        cluster(entry.name, click.style("UsedAgain", fg="yellow"))
        _detail(entry.message)


def delete(entry: Entry) -> None:
    if entry.outcome is Outcome.REAPED:
        cluster(entry.name, f"{click.style(entry.outcome, fg='green')}  ({entry.reason}) verified gone")
    else:
        cluster(entry.name, f"{click.style(entry.outcome, fg='yellow')}  ({entry.reason})")
        _detail(entry.message)


def _detail(text: str) -> None:
    lines = textwrap.wrap(text, _WIDTH - 7, break_on_hyphens=False)
    click.secho("\n".join(f"       {line}" for line in lines), dim=True)
