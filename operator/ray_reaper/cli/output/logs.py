"""Logs on standard error, as text or JSON. Audit lines are bare JSON in both."""

import logging
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TextIO, TypeVar

import click
from pythonjsonlogger.json import JsonFormatter

from ray_reaper.api.values.text import one_line
from ray_reaper.api.values.times import format_time

_Command = TypeVar("_Command", bound=Callable[..., Any])

_AUDIT = "ray_reaper.audit"
_LONGEST_MESSAGE = 4000


class _Text(logging.Formatter):
    def formatTime(self, record: logging.LogRecord, datefmt: str | None = None) -> str:
        return format_time(datetime.fromtimestamp(record.created, UTC))

    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{self.formatTime(record)} {record.levelname} {one_line(record.message, _LONGEST_MESSAGE)}"


class _Json(JsonFormatter, _Text):
    """Cloud Logging reads `time`, `severity` and `message`. A record's `fields` extra adds keys."""

    def __init__(self) -> None:
        keys = {"asctime": "time", "levelname": "severity", "name": "logger", "exc_info": "stack_trace"}
        super().__init__("%(asctime)s %(levelname)s %(message)s %(name)s", rename_fields=keys)

    def process_log_record(self, line: dict[str, Any]) -> dict[str, Any]:
        fields = line.pop("fields", {})
        return {**line, "message": line["message"][:_LONGEST_MESSAGE], **fields}


class _StandardError(logging.StreamHandler[TextIO]):
    def format(self, record: logging.LogRecord) -> str:
        return record.getMessage() if record.name == _AUDIT else super().format(record)

    def handleError(self, record: logging.LogRecord) -> None:
        # logging swallows its errors, but a delete must not be sent without its audit line.
        if record.name == _AUDIT:
            error = sys.exception()
            raise error if isinstance(error, OSError) else OSError("standard error is closed")
        super().handleError(record)


_FORMATS = {"text": _Text, "json": _Json}


def log_options(default_level: str) -> Callable[[_Command], _Command]:
    """Pass the command `log_format` and `log_level`, which are for `configure_logs`."""
    log_format = click.option(
        "--log-format",
        type=click.Choice(list(_FORMATS), case_sensitive=False),
        default="text",
        show_default=True,
        help="For people, or JSON.",
    )
    log_level = click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default=default_level,
        show_default=True,
        help="Audit lines are logged at every level.",
    )
    return lambda command: log_format(log_level(command))


def configure_logs(log_format: str = "text", level: str = "info") -> None:
    """From now on, logging an audit line raises OSError if the line cannot be written."""
    handler = _StandardError(sys.stderr)
    handler.setFormatter(_FORMATS[log_format]())
    # Libraries stay at WARNING: below it they log URLs and bodies, which can hold secrets.
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    # urllib3 warns whenever over ten queries run at once, but only drops a spare connection.
    logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)
    logging.getLogger("ray_reaper").setLevel(level.upper())
    logging.getLogger(_AUDIT).setLevel(logging.INFO)
