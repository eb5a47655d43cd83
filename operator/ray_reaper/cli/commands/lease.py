"""`ray-reaper lease`: hold a lease for as long as a command runs."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from datetime import timedelta

import click

from ray_reaper.api.values.durations import parse_duration
from ray_reaper.api.values.text import quoted
from ray_reaper.cli.exits import CommandError, Exit
from ray_reaper.cli.options import parsed_by
from ray_reaper.cli.output import terminal
from ray_reaper.cli.output.logs import configure_logs
from ray_reaper.cli.store_option import required, store_option
from ray_reaper.library.leases import LeaseError, lease
from ray_reaper.store.objects import parse_lease_id

_LEASE_ENV = "RAY_REAPER_LEASE"
_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_SENT_BY_KEYS = ("SIGINT", "SIGQUIT")
# As a shell reports them.
_CANNOT_RUN, _NOT_FOUND, _SIGNALLED = 126, 127, 128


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
    """Run COMMAND, and hold a lease until it ends.

    COMMAND must create its clusters with the label ray-reaper-lease=$RAY_REAPER_LEASE. Signals are passed
    on to it, and its exit code is passed back. If the lease cannot be written, it is not run.

    \b
    Examples:
      ray-reaper lease --store gs://acme-ray-reaper -- ./train.sh
      ray-reaper lease --id run-4711 --ttl 1h -- python evaluate.py
    """
    try:
        held = lease(required(store), ttl=ttl, id=lease_id, release=release)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="'--ttl'") from None
    configure_logs(level="warning")
    try:
        # The handlers outlast the lease, so that a second signal cannot cut the release short.
        with ExitStack() as handlers, held:
            code = _run(words, {**os.environ, _LEASE_ENV: held.id}, handlers)
    except LeaseError as error:
        raise CommandError(Exit.UNREAD, str(error)) from None
    raise click.exceptions.Exit(code)


def _run(words: Sequence[str], environment: Mapping[str, str], handlers: ExitStack) -> int:
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _frame: object) -> None:
        if child is None:
            early.append(number)
        # A terminal sends Ctrl-C to the child too, and a second one would interrupt its clean-up.
        elif not (signal.Signals(number).name in _SENT_BY_KEYS and _in_foreground()):
            child.send_signal(number)

    for number in (getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup, which the child must inherit
            handlers.callback(signal.signal, number, signal.signal(number, pass_on))
    try:
        child = subprocess.Popen(words, env=environment, close_fds=False)
    except OSError as error:
        terminal.complain(f"{quoted(words[0])} cannot be run ({error.strerror}): check its path and its mode")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
    for number in early:
        child.send_signal(number)
    while (code := child.poll()) is None:
        # Not one long wait: a signal that lands on the renewing thread would not wake this one to pass it on.
        with suppress(subprocess.TimeoutExpired):
            child.wait(timeout=1)
    return code if code >= 0 else _SIGNALLED - code


def _in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as tty:
        return os.tcgetpgrp(tty.fileno()) == os.getpgrp()
    return False
