"""The entry point. To add a command, put a module of its name in `commands/` that defines `command`."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from difflib import get_close_matches
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

import click

from ray_reaper._version import __version__
from ray_reaper.cli import commands
from ray_reaper.cli.exits import CommandError, Exit, Interruption, leave
from ray_reaper.cli.options import OUTPUT_KEY
from ray_reaper.cli.output import terminal

_MODULES = {module.name.replace("_", "-"): module.name for module in iter_modules(commands.__path__)}
# The help starts with what a newcomer needs, in the order that they need it. The rest follow by name.
_LISTED_FIRST = ("list", "reap-clusters", "why", "remove")


class _Commands(click.Group):
    """Imports a command only when it is wanted, and reports the errors that end one."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as a process. Click's test runner calls `main` instead, and so survives an interruption."""
        interruption = Interruption()
        try:
            return self.main(*args, obj=interruption, **kwargs)
        finally:
            # A shell goes on with its loop unless the command dies by SIGINT. After SIGTERM we exit with 130.
            if interruption.by is signal.SIGINT and os.name == "posix":
                signal.signal(signal.SIGINT, signal.SIG_DFL)
                signal.raise_signal(signal.SIGINT)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*_LISTED_FIRST, *sorted(_MODULES.keys() - _LISTED_FIRST)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = import_module(f"{commands.__name__}.{_MODULES[cmd_name]}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        # Click suggests only commands that have been imported, and its older versions suggest none.
        name = args[0]
        if name not in _MODULES and not ctx.resilient_parsing and (near := get_close_matches(name, _MODULES)):
            ctx.fail(f"No such command {name!r}. Did you mean {' or '.join(map(repr, near))}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        problems: Sequence[str]
        try:
            return super().invoke(ctx)
        except click.UsageError as error:
            _say_errors(ctx, [error.format_message()])
            raise
        except ValueError as error:
            # Imported here, since loading the policy's models would delay every launch under `lease`.
            from ray_reaper.api.section import PolicyError

            if not isinstance(error, PolicyError):
                raise
            code, problems = Exit.USAGE, error.problems
        except CommandError as error:
            code, problems = error.code, error.problems
        except KeyboardInterrupt:
            code, problems = Exit.INTERRUPTED, ["interrupted"]
        for problem in problems:
            terminal.complain(problem)
        _say_errors(ctx, problems)
        return leave(code)


def _say_errors(ctx: click.Context, problems: Sequence[str]) -> None:
    """With -o json, print the errors. There is no `clusters` key, so no script reads it as no clusters."""
    if ctx.meta.get(OUTPUT_KEY) == "json":
        with suppress(CommandError):
            terminal.say_json({"errors": [{"source": "command", "message": text} for text in problems]})


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="ray-reaper")
def main() -> None:
    """Find and delete orphaned Ray clusters on Vertex AI.

    In doubt, a cluster is kept. Only `operator` and `sweep` delete from Google Cloud without --yes.

    \b
    Examples:
      ray-reaper list --organization 88123 --all-regions --idle
      ray-reaper reap-clusters --project acme-ml --all-regions --idle-ttl 4h
      ray-reaper why ray-cluster-tuning --policy policy.yaml

    \b
    Exit codes:
      0  done
      1  something could not be read, or is still billing
      2  wrong usage or policy
      3  refused, held by TooManyUnknown, or does not fit

    \b
    Shell completion (or zsh_source, fish_source):
      eval "$(_RAY_REAPER_COMPLETE=bash_source ray-reaper)"
    """
