"""Writes this folder by running 0.2.0, commit 5c24bc7.

The files say what users have, so record them again only to add to them:

    git worktree add ../release 5c24bc7 && cd ../release && make setup
    .venv/bin/uv pip install --python .venv/bin/python time-machine
    export PYTHONPATH=.:../THIS_CHECKOUT:../THIS_CHECKOUT/tests/release
    .venv/bin/python ../THIS_CHECKOUT/tests/release/0.2.0/record.py [surface] [operator] [commands]

The product and tests/support are the release's own. Each scene's `stored` is what the release left, and its
`answers` are what the release said when it was started again on that.
"""

import asyncio
import json
import os
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import looptime
import surface

from ray_reaper.sandbox.bigquery import BigQueryEmulator
from ray_reaper.sandbox.control_plane import ControlPlane
from ray_reaper.sandbox.vertex import VertexServer
from tests.release import command_scenes, operator_scenes
from tests.release.answers import UpgradeReachedError

HERE = Path(__file__).parent


def on_virtual_clock(coroutine):
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(noop_cycles=0)) as runner:
        return runner.run(coroutine)


def play_operator(scene, stored):
    async def play():
        return await operator_scenes.OperatorStage(stored).play(scene)

    return on_virtual_clock(play())


def play_commands(bigquery, scene, stored):
    # Keeps and locks name their writer.
    with mock.patch("socket.gethostname", lambda: "laptop"), mock.patch.dict(os.environ, LOGNAME="owner"):
        return command_scenes.CommandStage(bigquery, stored).play(scene)


def without_status(policies):
    return {key: policy | {"status": {"observedGeneration": -1}} for key, policy in policies.items()}


def only_the_marker(objects):
    return {name: each for name, each in objects.items() if name.endswith("/store.json")}


def record(name, scenes, play, forget):
    lines = []
    for scene in scenes.values():
        try:
            play(scene, None)
        except UpgradeReachedError as reached:
            (stored,) = reached.args
        else:
            raise AssertionError(f"{scene.__name__} has no upgrade")
        answers = play(scene, stored)
        assert answers != play(scene, forget(stored)), f"{scene.__name__} would pass with its state lost"
        parts = f'  "stored": {one_to_a_line(stored)},\n  "answers": {one_to_a_line(answers)}'
        lines.append(f' "{scene.__name__}": {{\n{parts}\n }}')
    (HERE / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")


def one_to_a_line(mapping):
    lines = (f"   {json.dumps(key)}: {json.dumps(value)}" for key, value in mapping.items())
    return "{\n" + ",\n".join(lines) + "\n  }"


def record_surface():
    facts = {
        "library": surface.library(),
        "flags": surface.flags(),
        "crd": surface.crd(),
        "chart_values": surface.chart_values(),
        "notices_and_metrics": on_virtual_clock(surface.notices_and_metrics()),
    }
    with VertexServer() as vertex, BigQueryEmulator() as bigquery, ControlPlane() as plane:
        with mock.patch.dict(
            os.environ, VERTEX_EMULATOR_HOST=vertex.address, BIGQUERY_EMULATOR_HOST=bigquery.url
        ):
            facts["commands"] = list(surface.commands(vertex, bigquery.registry("acme-ml", "runs")))
        facts["routes"] = surface.routes(plane, vertex)
    content = {part: sorted(set(lines)) for part, lines in facts.items()}
    (HERE / "surface.json").write_text(json.dumps(content, indent=1) + "\n")


def main(parts):
    assert surface.ROOT.resolve() == Path.cwd() != HERE.parents[2], "run this in a checkout of the release"
    # google-auth gives up when this file is missing, before it tries gcloud or the metadata server.
    os.environ.update(GOOGLE_APPLICATION_CREDENTIALS=str(HERE / "no-credentials.json"), NO_GCE_CHECK="true")
    if "operator" in parts:
        record("operator.json", operator_scenes.SCENES, play_operator, without_status)
    if "commands" in parts:
        with BigQueryEmulator() as bigquery:
            command_scenes.add_registry(bigquery)
            record("commands.json", command_scenes.SCENES, partial(play_commands, bigquery), only_the_marker)
    if "surface" in parts:
        record_surface()


if __name__ == "__main__":
    main(sys.argv[1:] or ["surface", "operator", "commands"])
