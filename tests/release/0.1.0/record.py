"""Writes surface.json and policies.json by running 0.1.0, commit 55cfc56.

The two files say what users have, so record them again only to add to them:

    git worktree add ../release 55cfc56 && cd ../release
    PYTHONPATH=operator:.:../THIS_CHECKOUT/tests/release python ../THIS_CHECKOUT/tests/release/0.1.0/record.py

Everything imported here but `surface` is the release's own, its test rig included.
"""

import asyncio
import json
import os
from pathlib import Path

import looptime
import surface

from ray_reaper.sandbox.bigquery import BigQueryEmulator
from ray_reaper.sandbox.control_plane import ControlPlane
from ray_reaper.sandbox.vertex import VertexServer
from tests.support.operator_rig import Rig
from tests.support.scene import NO_REGISTRY

HERE = Path(__file__).parent


async def confirming(rig):
    rig.headerless()
    rig.apply()
    await asyncio.sleep(61)


async def busy(rig):
    from ray_reaper.core.facts import Busy

    rig.world.ray[rig.headerless().name] = Busy(("a job",))
    rig.apply(**NO_REGISTRY, idleTTL="30m", confirmations=1)
    await asyncio.sleep(61)


async def breaker(rig):
    for number in range(6):
        rig.headerless(f"run-{number}")
    rig.apply()
    await asyncio.sleep(1)


async def accepted(rig):
    rig.orphan()
    rig.world.delete_takes = 90
    rig.apply()
    await asyncio.sleep(5)


async def holds(rig):
    rig.apply("keeper", suspend=True, holds=[{"name": "sf-ray-do*", "until": "2027-01-15"}])
    await asyncio.sleep(1)
    rig.apply("keeper", suspend=True, hodls=[])
    rig.orphan()
    rig.apply()
    await asyncio.sleep(1)


async def killed_in(scene):
    rig = Rig()
    rig.start()
    await scene(rig)
    await rig.kill()
    return {"elapsed": round(rig.world.elapsed), "policies": rig.kube.policies}


def on_virtual_clock(coroutine):
    with asyncio.Runner(loop_factory=looptime.new_event_loop) as runner:
        return runner.run(coroutine)


def write(name, content):
    (HERE / name).write_text(json.dumps(content, indent=1) + "\n")


def main():
    assert surface.ROOT.resolve() == Path.cwd() != HERE.parents[2], "run this in a checkout of the release"
    scenes = (confirming, busy, breaker, accepted, holds)
    write("policies.json", {scene.__name__: on_virtual_clock(killed_in(scene)) for scene in scenes})
    facts = {
        "library": surface.library(),
        "flags": surface.flags(),
        "crd": surface.crd(),
        "chart_values": surface.chart_values(),
        "notices_and_metrics": on_virtual_clock(surface.notices_and_metrics()),
    }
    with VertexServer() as vertex, BigQueryEmulator() as bigquery, ControlPlane() as plane:
        os.environ.update(VERTEX_EMULATOR_HOST=vertex.address, BIGQUERY_EMULATOR_HOST=bigquery.url)
        facts["commands"] = list(surface.commands(vertex, bigquery.registry("acme-ml", "runs")))
        facts["routes"] = surface.routes(plane, vertex)
    write("surface.json", {part: sorted(set(lines)) for part, lines in facts.items()})


if __name__ == "__main__":
    main()
