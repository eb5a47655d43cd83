"""What reaches standard error, in a process of its own since logging is set up for the whole process."""

import json
import subprocess
import sys

import pytest

PRELUDE = """
import logging, sys
from ray_reaper.cli.output import terminal
from ray_reaper.cli.output.logs import configure_logs
configure_logs(sys.argv[1], "warning")
log, audit = logging.getLogger("ray_reaper.x"), logging.getLogger("ray_reaper.audit")
"""
AUDITED = """
try:
    audit.info("{}")
except OSError:
    terminal.complain("no delete was sent")
    sys.exit(7)
"""


def run(code, log_format="text", redirect=""):
    command = ["sh", "-c", f'"$@" {redirect}', "sh", sys.executable, "-c", PRELUDE + code, log_format]
    return subprocess.run(command, capture_output=True, text=True)


def test_json_has_the_keys_that_cloud_logging_reads():
    code = """
log.warning("a\\n%s", "b" * 5000, extra={"fields": {"event": "sweep.ended"}})
log.error("failed", exc_info=ValueError("why"))
"""
    first, second = map(json.loads, run(code, "json").stderr.splitlines())
    assert first.pop("time").endswith("Z")
    assert first == {
        "severity": "WARNING",
        "message": "a\n" + "b" * 3998,
        "logger": "ray_reaper.x",
        "event": "sweep.ended",
    }
    assert (second["severity"], second["stack_trace"]) == ("ERROR", "ValueError: why")


def test_text_has_one_line_for_a_message():
    time, rest = run('log.warning("a\\nb")').stderr.split(" ", 1)
    assert time.endswith("Z") and rest == "WARNING a b\n"


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_an_audit_line_is_bare_at_any_level(log_format):
    result = run(AUDITED, log_format)
    assert (result.returncode, result.stderr) == (0, "{}\n")


@pytest.mark.parametrize("redirect", ["2>/dev/full", "2>&-", "2</dev/null"])
@pytest.mark.parametrize("before", ["", "log.error('lost'); terminal.warn('lost')"])
def test_only_an_audit_line_raises_when_it_cannot_be_written(redirect, before):
    assert run(before + AUDITED, redirect=redirect).returncode == 7
