"""What shows only in a process of its own: signals, terminals, encodings and imports."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from ray_reaper import __version__
from ray_reaper.cli.main import main
from ray_reaper.sandbox.vertex import Goes, Sticks
from tests.support.launches import ago
from tests.support.wait import wait_for


def run(*command, **variables):
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | variables, timeout=120)


def on_a_terminal(*command, **variables):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
    with (
        subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment),
        open(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := screen.read(4096):
                shown += chunk
    return shown.decode()


def test_help_and_import_load_no_client():
    code = """
import sys
at_start = set(sys.modules)  # .pth files make empty namespace packages
import ray_reaper
from ray_reaper.cli.main import main
main(["--help"], standalone_mode=False)
heavy = ("google.", "grpc", "aiohttp", "kubernetes", "kopf", "requests", "rich")
sys.exit(", ".join(name for name in set(sys.modules) - at_start if name.startswith(heavy)) or 0)
"""
    result = run(sys.executable, "-c", code)
    assert (result.returncode, result.stderr) == (0, "") and "reap-clusters" in result.stdout


@pytest.mark.parametrize("command", [[], *([name] for name in main.list_commands(None))], ids=str)
def test_help_has_examples(cli, command):
    assert "Examples:" in cli(*command, "--help").stdout


def test_version_and_a_mistyped_command(cli):
    assert __version__ in cli("--version").stdout
    assert "Did you mean 'reap-clusters'?" in cli("reap-cluster").stderr


def test_shell_completion(executable):
    words = {"COMP_WORDS": "ray-reaper remove --dr", "COMP_CWORD": "2"}
    assert "--drain" in run(executable, _RAY_REAPER_COMPLETE="bash_complete", **words).stdout


def test_a_terminal_gets_colour_and_progress(executable, launches):
    launches.finished(on_delete=Goes(after=0.1))
    shown = on_a_terminal(executable, "reap-clusters", "--yes")
    assert "\x1b[32m" in shown and "deleting and verifying: 0 of 1 ended" in shown


def test_no_color_is_heeded(executable):
    assert "\x1b[31m" in on_a_terminal(executable, "list")
    assert "\x1b[31m" not in on_a_terminal(executable, "list", NO_COLOR="1")


def test_an_ascii_pipe_in_another_time_zone_gets_the_same_plan(executable, launches):
    launches.finished(labels={"team": "é"})
    launches.headerless(created=ago(minutes=5), labels={"ray-reaper-keep": "false"})
    launches.headerless("held", labels={"ray-reaper-keep": "für-immer"})
    for zone in ("Pacific/Kiritimati", "Etc/GMT+12"):
        result = run(executable, "reap-clusters", TZ=zone, PYTHONIOENCODING="ascii")
        assert (result.returncode, result.stderr) == (0, "")
        assert result.stdout.isascii() and "\x1b" not in result.stdout
        assert "1 x n1-standard-4" in result.stdout and "f\\xfcr-immer" in result.stdout
        assert "will DELETE (1)" in result.stdout and "TooYoung" in result.stdout


def test_a_closed_pipe_stops_no_delete(executable, launches):
    launches.finished()
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run(
        [executable, "reap-clusters", "--yes"], stdout=writer, stderr=subprocess.PIPE, text=True
    )
    os.close(writer)
    assert (result.returncode, launches.vertex.names()) == (0, [])
    assert all(line.startswith("{") for line in result.stderr.splitlines())


def interrupted(command, signal_number, once):
    # A child of a shell's background job would inherit an ignored SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        signal.signal(signal.SIGINT, before)
        try:
            wait_for(once, "the moment to interrupt", timeout=60)
        finally:
            child.send_signal(signal_number)
        stdout, stderr = child.communicate(timeout=60)
    assert child.returncode == (-signal.SIGINT if signal_number == signal.SIGINT else 130)
    assert "Traceback" not in stderr
    return stdout, stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_reports_the_deletes_under_way(executable, launches, signal_number):
    vertex = launches.vertex
    launches.finished("stuck", on_delete=Sticks())
    vertex.hang("delete", name=launches.finished("unanswered"))
    vertex.hang("get", name=launches.finished("unsent"))

    command = [executable, "reap-clusters", "--yes", "-o", "json"]
    stdout, stderr = interrupted(command, signal_number, once=lambda: len(vertex.deletes) == 2)

    outcomes = [entry["outcome"] for entry in json.loads(stdout)["clusters"]]
    assert outcomes == ["StillBilling", "StillBilling", "Spared"]
    assert "2 deletes under way, not verified: sf-ray-stuck (us-central1), sf-ray-unanswered" in stderr
    assert stderr.count("delete.started") == stderr.count("delete.ended") == 2


def test_an_interruption_before_the_plan_deletes_nothing(executable, launches):
    launches.finished()
    launches.vertex.hang("list")
    _, stderr = interrupted(
        [executable, "reap-clusters", "--yes"], signal.SIGINT, lambda: launches.vertex.calls
    )
    assert "interrupted" in stderr and launches.vertex.deletes == []


@pytest.mark.parametrize("waiting_for", ["list", "delete"])
def test_ctrl_c_stops_a_shells_loop(executable, vertex, policy, waiting_for):
    path = policy(registry=None, selector={"matchAll": True}, maxAge="1h")
    for project in ("acme-ml", "acme-dev"):
        vertex.add("old", project=project, created=ago(days=1))
    vertex.hang(waiting_for, project="acme-ml")
    loop = 'for each in acme-ml acme-dev; do "$0" reap-clusters --policy "$1" --project $each --yes; done'

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(["bash", "-c", loop, executable, path], start_new_session=True) as shell:
        signal.signal(signal.SIGINT, before)
        try:
            wait_for(lambda: waiting_for in (call.method for call in vertex.calls), "the call", timeout=60)
        finally:
            os.killpg(shell.pid, signal.SIGINT)  # as a terminal does

    assert (shell.returncode, vertex.names(project="acme-dev")) == (-signal.SIGINT, ["old"])


def test_list_shows_its_progress_on_a_terminal(executable, vertex):
    vertex.hang("list", region="us-east4")
    ours, theirs = pty.openpty()
    command = [executable, "list", "--project", "acme-ml", "--region", "us-central1,us-east4"]
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as child:
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", 0) as screen:
            while b"listing: 1 of 2 locations" not in shown and (chunk := screen.read(4096)):
                shown += chunk
        child.kill()
    assert b"listing: 1 of 2 locations" in shown


def test_lease_does_not_wait_for_the_policys_models():
    code = """
import sys
from ray_reaper.cli.main import main
main(["lease", "--help"], standalone_mode=False)
sys.exit("pydantic" in sys.modules)
"""
    result = run(sys.executable, "-c", code)
    assert result.returncode == 0 and "--ttl" in result.stdout
