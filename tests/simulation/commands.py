"""The real command line and library, run on the simulation's clock while the operator goes on."""

import asyncio
import json
import os
from contextlib import nullcontext, suppress
from functools import partial
from unittest.mock import patch

from click.testing import CliRunner

import ray_reaper
from ray_reaper.cli import session, store_option
from ray_reaper.cli.main import main
from ray_reaper.library import sweeps
from tests.simulation import wiring
from tests.simulation.process import PROCESS, Errand, Process
from tests.simulation.world.orders import Orders
from tests.simulation.world.truth import DATASET, REGIONS

# Were a command ever to get past the patch, it would find no credentials and look nowhere else.
_NO_GOOGLE = {"GOOGLE_APPLICATION_CREDENTIALS": os.devnull, "NO_GCE_CHECK": "true"}
_KIND = {"apiVersion": "rayreaper.dev/v1alpha1", "kind": "RayReapPolicy"}


def remove(sim, policy, cluster, *flags):
    """Pipe `kubectl get -A` to `ray-reaper remove --yes`, and return its exit code."""
    patience = ["--drain-timeout", "3m"] if "--drain" in flags else []
    arguments = ["remove", cluster.name, "--region", cluster.region, *flags, *patience]
    return _piped(sim, policy, arguments, True, cluster=cluster, flags=flags)


def reap_clusters(sim, policy, given_the_store=True):
    return _piped(sim, policy, ["reap-clusters"], given_the_store)


def with_files(sim, arguments, errand):
    """Run a command whose arguments name its policies' files."""
    return invoke(sim, [*arguments, "--yes"], partial(_work_as, sim, errand))


def keep(sim, cluster, seconds):
    """Its owner runs `ray-reaper keep`, and means to lose nothing by it."""
    place = ["--project", cluster.project, "--region", cluster.region]
    sim.do(sim.world.ask_to_keep, cluster, seconds)
    return invoke(sim, ["keep", cluster.name, "--for", f"{seconds}s", *place], partial(_work_as, sim, None))


def call_the_library(sim, function, project, given_the_store=True):
    """Call `sweep_on_launch`, or `reap_clusters` with an age floor of five minutes."""
    settings = ray_reaper.Settings(project, DATASET)
    orders = Orders(
        project,
        ignores_emitted=None,
        obeys_labels=False,
        min_age=1800 if function == "sweep_on_launch" else 300,
    )
    store = _store_url(sim, given_the_store)

    def run(work, timeout=None):
        async def in_a_process():
            PROCESS.set(Process(sim.panel, bool(store), errand=Errand(orders)))
            return await asyncio.wait_for(work(), timeout)

        return sim.do(in_a_process)

    with (
        patch.dict(os.environ, _NO_GOOGLE | {"RAY_REAPER_STORE": store or ""}),
        patch.multiple(sweeps, run_in_background=run, connect=lambda _: nullcontext(wiring.connect(sim))),
        suppress(ray_reaper.UnreadableError),
    ):
        if function == "sweep_on_launch":
            ray_reaper.sweep_on_launch(settings, REGIONS)
        else:
            ray_reaper.reap_clusters(settings=settings, regions=REGIONS, min_age_seconds=300, yes=True)
    sim.wait(0)  # raises a broken invariant, which sweep_on_launch would only log


def listing_of(policies):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": [_KIND | each for each in policies]})


def invoke(sim, arguments, run, stdin=None, given_the_store=True):
    """Return the exit code. `run` is given the endpoints and the command's work, and has to do it."""
    runner = CliRunner(env=_NO_GOOGLE | {"RAY_REAPER_STORE": _store_url(sim, given_the_store)})
    with (
        patch.object(session, "run", run),
        patch.object(store_option, "open_store", lambda _: _FromAnywhere(sim)),
    ):
        return runner.invoke(main, arguments, stdin, catch_exceptions=False).exit_code


def _piped(sim, policy, arguments, given_the_store, **more):
    desk = sim.desk
    errand = Errand(desk.current(policy), desk.binding_holds(), desk, policy in desk.acknowledged, **more)
    given = [*arguments, "--name", policy, "--yes", "--policy", "-"]
    listing = listing_of(sim.kube.policies.values())
    code = invoke(sim, given, partial(_work_as, sim, errand), listing, given_the_store)
    sim.tally[f"{arguments[0]}: exit code {code}"] += 1
    return code


def _work_as(sim, errand, endpoints, work):
    async def in_a_process():
        PROCESS.set(Process(sim.panel, bool(endpoints.store), errand=errand))
        return await work(wiring.connect(sim))

    return sim.do(in_a_process)


def _store_url(sim, is_given):
    return sim.bucket.url if is_given and sim.world.has_store else None


class _FromAnywhere:
    """The store, for a command that also calls it before or after its event loop runs."""

    def __init__(self, sim):
        self._sim, self.url = sim, sim.bucket.url

    def __getattr__(self, name):
        method = getattr(self._sim.bucket, name)

        def in_a_process(*arguments, **keywords):
            PROCESS.set(Process(self._sim.panel, has_store=True))
            return method(*arguments, **keywords)

        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return method if name == "close" else partial(self._sim.do, in_a_process)
        return method
