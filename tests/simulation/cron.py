"""`ray-reaper sweep`, run again and again over one policy, beside the operator and unknown to it."""

import asyncio
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from unittest.mock import patch

from ray_reaper.cli.commands import sweep
from ray_reaper.cloud.errors import CloudError
from ray_reaper.controller.standalone import calls, policies
from tests.simulation import commands
from tests.simulation.checks.panel import Panel
from tests.simulation.process import PROCESS, Process
from tests.simulation.world.bucket import Bucket
from tests.simulation.world.desk import Desk
from tests.simulation.world.projects import HOME

_LONGEST_BLOCK = 15 * 60  # by a run that was killed


class _DetachedError(Exception):
    """Leaves the command, whose work goes on as a task, so that another run can start beside it."""


class Cron(ExitStack):
    def __init__(self, sim, orders):
        super().__init__()
        self._sim, self._orders = sim, orders
        self._name = f"{HOME}/cron-{next(sim.numbers)}"
        self._panel = Panel(replace(sim.court, desk=Desk({self._name: [(0, orders)]})))
        self._runs = {}  # the process of each task that has not ended
        self.bucket = sim.do(Bucket, sim.store_url, sim.weather, self._on_status, sim.court.fail)
        self.status = None
        self.on_due = None  # is called once, when a stored plan first has a delete to make
        sim.do(sim.weather.disturb)
        self.enter_context(patch.object(sweep, "opened", lambda _: nullcontext(self.bucket)))
        self.enter_context(patch.object(calls, "in_thread", self.bucket.in_thread))
        self.enter_context(patch.object(policies, "in_thread", _at_once))
        self.enter_context(patch.object(sweep.terminal, "remark", lambda *_: None))
        # While the patches stand, or a run that is left when a guarantee breaks would start real threads.
        self.callback(lambda: sim.cancel(self._runs))

    def run_for(self, seconds):
        for _ in range(seconds // self._orders.interval):
            is_alone = not self._runs  # or it is passed over
            self.start_a_run()
            self._sim.wait(self._orders.interval)
            if is_alone:
                # Unlike the operator, a run keeps the next one out until its deletes have ended.
                self._sim.do(self._panel.progress.check_on_time, self._panel.last_delete_ended)

    def finish(self):
        while self._runs:
            self._sim.wait(10)

    def start_a_run(self):
        def detach(_endpoints, work):
            self._sim.do(self._start, work)
            raise _DetachedError

        metadata = dict(zip(("namespace", "name"), self._name.split("/"), strict=True))
        with suppress(_DetachedError):
            commands.invoke(
                self._sim, ["sweep"], [{"metadata": metadata, "spec": self._orders.spec(HOME)}], detach
            )

    def kill(self):
        for task, process in self._runs.items():
            self._sim.tally["sweep: killed"] += 1
            process.is_dead = True
            task.cancel()
        self._sim.weather.disturb(_LONGEST_BLOCK)
        self._panel.on_restart()

    def damage_the_state(self):
        self.bucket.damage_the_status()
        self._sim.weather.disturb(self._orders.interval)
        self._panel.on_amnesia(self._name)

    def _start(self, work):
        async def run():
            with suppress(CloudError):  # the command reports it, and exits with 1
                await work(self._sim.connect(self._panel))

        PROCESS.set(process := Process(self._panel, locked_until=-1))
        self._runs[task := asyncio.create_task(run())] = process
        self._sim.tally["sweep: runs"] += 1
        self._sim.tally["sweep: runs that overlap"] += len(self._runs) > 1
        task.add_done_callback(self._on_exit)

    def _on_exit(self, task):
        del self._runs[task]
        if not task.cancelled():
            task.result()

    def _on_status(self, status):
        self.status = status
        self._panel.on_status(self._name, status)
        due = any(entry["verdict"] == "Reap" for entry in status["plan"]) and status.get("mode") == "Enforce"
        if due and self.on_due:
            asyncio.get_running_loop().call_soon(self.on_due)
            self.on_due = None


async def _at_once(call):
    return call()
