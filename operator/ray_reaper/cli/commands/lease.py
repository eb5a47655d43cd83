"""`ray-reaper lease`: hold a lease for as long as a command runs."""

import errno
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import click

from ray_reaper.api.values.durations import parse_duration
from ray_reaper.api.values.text import quoted
from ray_reaper.cli.exits import CommandError, Exit
from ray_reaper.cli.options import parsed_by
from ray_reaper.cli.output import terminal
from ray_reaper.cli.output.logs import configure_logs
from ray_reaper.cli.store_option import required, store_option
from ray_reaper.library.leases import Lease, LeaseError, lease
from ray_reaper.store.objects import parse_lease_id

_LEASE_ENV = "RAY_REAPER_LEASE"
_CANNOT_RUN, _NOT_FOUND = 126, 127  # as a shell reports them


@click.command(
    "lease",
    short_help="Run a launcher whose clusters go when it ends or dies.",
    context_settings={"allow_interspersed_args": False},
)
@store_option
@click.option(
    "--ttl",
    metavar="DURATION",
    default="10m",
    callback=parsed_by(parse_duration),
    help="How long the lease outlives its last renewal. Default: 10m.",
)
@click.option(
    "--id",
    "lease_id",
    metavar="ID",
    callback=parsed_by(parse_lease_id),
    help="Join this lease, as the next task of a pipeline does. Default: a new one.",
)
@click.option(
    "--release/--no-release",
    default=None,
    help="Release at the end, or let the lease lapse. Default: release, unless --id is given.",
)
@click.argument("words", metavar="-- COMMAND [ARGS]...", nargs=-1, required=True, type=click.UNPROCESSED)
def command(
    store: str | None, ttl: timedelta, lease_id: str | None, release: bool | None, words: tuple[str, ...]
) -> None:
    """Run COMMAND, and hold a lease until it and the processes that it started have ended.

    COMMAND must create its clusters with the label ray-reaper-lease=$RAY_REAPER_LEASE. It gets signals and
    ends just as it does alone. If the lease cannot be written, it is not run.

    \b
    Examples:
      ray-reaper lease --store gs://acme-ray-reaper -- ./train.sh
      ray-reaper lease --id run-4711 --ttl 1h -- python evaluate.py
    """
    if not words[0]:
        raise click.UsageError("COMMAND is empty: name a program, as in `ray-reaper lease -- ./train.sh`")
    try:
        held = lease(required(store), ttl=ttl, id=lease_id, release=release)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="'--ttl'") from None
    configure_logs(level="warning")
    try:
        code = _run(held, words)
    except (LeaseError, OSError) as error:
        raise CommandError(Exit.UNREAD, str(error)) from None
    raise click.exceptions.Exit(code)


def _run(held: Lease, words: Sequence[str]) -> int:
    environment = _callers_environment() | {_LEASE_ENV: held.id}
    if sys.platform == "win32":  # it can neither fork nor exec
        with held:
            return _run_on_windows(words, environment)
    from ray_reaper.cli.wrapper import container, holder

    if os.getpid() == 1:
        return container.run_as_init(held, lambda: _become(words, environment))
    holder.start_holder(held)
    return _become(words, environment)


def _callers_environment() -> dict[str, str]:
    """Where no locale is set, Python sets LC_CTYPE as it starts, which would change how tools read bytes."""
    environment = dict(os.environ)
    with suppress(OSError):
        if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
            environment.pop("LC_CTYPE", None)
    return environment


def _become(words: Sequence[str], environment: Mapping[str, str]) -> int:
    """Replace this process, so that the command's signals and status are its own. Return only on failure."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and the command would too
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(words[0], list(words), environment)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # a script with no #! line, which a shell runs itself
            os.execve("/bin/sh", ["sh", "-c", 'exec "$@"', "sh", *words], environment)
        return _cannot_run(words[0], error)


def _run_on_windows(words: Sequence[str], environment: Mapping[str, str]) -> int:
    signal.signal(signal.SIGINT, lambda *_: None)  # the console sends Ctrl-C to the command too
    try:
        return subprocess.call(words, env=environment)
    except OSError as error:
        return _cannot_run(words[0], error)


def _cannot_run(program: str, error: OSError) -> int:
    terminal.complain(f"{quoted(program)} cannot be run ({error.strerror}): check its path and its mode")
    return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
