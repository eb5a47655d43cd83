"""The demo's story and its other endings. test_packaging.py runs it to its usual end, from a wheel."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

from tests.support import manual
from tests.support.demo_run import DemoRun

RAY_REAPER = Path(sys.executable).with_name("ray-reaper")


def demo_after(setup):
    return [sys.executable, "-c", f"{setup}\nfrom ray_reaper.cli.main import main; main(['demo'])"]


def assert_tells_the_whole_story(output):
    scenes = [
        r"acme-research, in the folder",
        r"ray-cluster-nightly +Keep +LeaseHeld",
        r"wouldHaveReaped 3, usedAgain 1\s+ray-cluster-tuning +UsedAgain",
        r'"dryRun":false',
        r"\$ kill -9 \d+",
        r"ray-cluster-nightly +Reaped +\(LeaseLapsed\)",
        r"\$ ray-reaper report",
        r"^ *acme-research +3 ",
        r"\$ ray-reaper report -o html > ray-reaper-demo.html",
    ]
    assert re.search(".*".join(scenes), output, re.DOTALL | re.MULTILINE)
    assert re.search(r"ray-cluster-prototype +Reaped +\(ConnectedIdle\)", output)
    assert re.search(r"ray-cluster-finetune +Keep +Busy", output)
    assert max(map(len, output.partition("file://")[0].splitlines())) <= 110


def assert_prints_what_the_readme_shows(output):
    (excerpt,) = (block for block in manual.blocks("text") if block.where.startswith("README"))
    assert set(map(manual.timeless, excerpt.text.splitlines())) <= set(
        map(manual.timeless, output.splitlines())
    )


def test_kept_demo_tells_its_story_and_then_serves_the_commands_that_it_suggests(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_REAPER_STORE", str(tmp_path / "the-users-own-store"))
    with DemoRun([RAY_REAPER, "demo", "--keep"], tmp_path) as demo:
        demo.wait_to_say("Ctrl-C stops everything")
        script = re.findall(r"^ +((?:export|kubectl describe|ray-reaper) .*)", demo.output, re.MULTILINE)

        shown = subprocess.check_output(["sh", "-ec", "\n".join(script)], text=True)
        os.killpg(demo.process.pid, signal.SIGINT)

        assert_tells_the_whole_story(demo.output)
        assert_prints_what_the_readme_shows(demo.output)
        assert "StillBilling" in shown
        assert "ray-cluster-notebook" in shown
        assert "LeaseLapsed" in shown
        assert demo.ends_cleanly() == 0


def test_sigterm_midway_leaves_nothing_behind(tmp_path):
    with DemoRun([RAY_REAPER, "demo"], tmp_path) as demo:
        demo.wait_to_say("Apply two policies")

        demo.process.terminate()

        assert demo.ends_cleanly() == 128 + signal.SIGTERM


def test_demo_fails_loudly_when_the_plan_is_not_the_one_in_its_story(tmp_path):
    setup = (
        "from ray_reaper.sandbox.demo import fleet, watching\n"
        "fleet.POLICY = fleet.POLICY.replace('sf-ray-debug-*', 'nothing')\n"
        "watching.PATIENCE = 2"
    )

    with DemoRun(demo_after(setup), tmp_path) as demo:
        assert demo.ends_cleanly() == 1
        assert re.search(r"did not do as expected: .*sf-ray-debug-\w+ is \w+, not Protected", demo.output)
        assert "dryRun" not in demo.output


def test_demo_without_the_extra_says_how_to_get_it():
    hide = "import sys; sys.modules['bqemulator'] = None"

    result = subprocess.run(demo_after(hide), capture_output=True, text=True)

    assert result.returncode == 1
    assert "pip install '.[sandbox]'" in result.stderr
