"""`ray-reaper sweep`, run again and again over one policy. It shares only the store with the operator."""

import asyncio
import json
import math
from contextlib import ExitStack, suppress
from dataclasses import replace
from unittest.mock import patch

from ray_reaper.cli.exits import CommandError
from ray_reaper.cli.output import terminal
from tests.simulation import commands, wiring
from tests.simulation.checks.panel import Panel
from tests.simulation.clock import now
from tests.simulation.process import PROCESS, Process
from tests.simulation.world.desk import Desk
from tests.simulation.world.objects import DAMAGED
from tests.simulation.world.projects import HOME

_LONGEST_BLOCK = 15 * 60  # by a run that was killed
_DOCUMENTS, _STATUS, _LOCK = "state/documents/", "/status.json", "/lock.json"


class _DetachedError(Exception):
    """Leaves the command, whose work goes on as a task, so that another run can start beside it."""


class Cron(ExitStack):
    def __init__(self, sim, orders, name=None):
        super().__init__()
        self._sim, self._name = sim, f"{HOME}/{name or f'cron-{next(sim.numbers)}'}"
        self._desk = Desk({self._name: []})
        self._panel = Panel(replace(sim.court, desk=self._desk))
        self._runs = {}  # the process of each task that has not ended
        self._keys = set()  # that its runs have written
        self._lock_holder, self._lock_written = None, -math.inf
        self.status = None
        self.on_due = None  # is called once, when a stored plan first has a delete to make
        self.apply(orders)
        sim.world.desks.append(self._desk)
        self.callback(self._retire)
        self.enter_context(patch.object(terminal, "remark", lambda *_: None))
        self.callback(lambda: sim.cancel(self._runs))

    def apply(self, orders):
        """Edit the file. A run must follow before the next edit, since generations are counted by runs."""
        self.orders = orders
        self._desk.generations[self._name].append((self._sim.time(), orders))
        self._sim.do(self._sim.weather.disturb)

    def run_for(self, seconds):
        for _ in range(seconds // self.orders.interval):
            is_alone = not self._runs  # or it is passed over
            self.start_a_run()
            self._sim.wait(self.orders.interval)
            if is_alone:
                # Unlike the operator, a run keeps the next one out until its deletes have ended.
                self._sim.do(self._panel.progress.check_on_time, self._panel.last_delete_ended)

    def rest(self, seconds):
        """Start no run, as outside office hours."""
        self.finish()
        self._sim.do(self._sim.weather.disturb, seconds)
        self._sim.wait(seconds)

    def finish(self):
        while self._runs:
            self._sim.wait(10)

    def start_a_run(self):
        def detach(_endpoints, work, *_logging):
            self._sim.do(self._start, work)
            raise _DetachedError

        metadata = dict(zip(("namespace", "name"), self._name.split("/"), strict=True))
        listing = commands.listing_of([{"metadata": metadata, "spec": self.orders.spec(HOME)}])
        with suppress(_DetachedError):
            commands.invoke(self._sim, ["sweep", "--policy", "-"], detach, listing)

    def kill(self):
        for task, process in self._runs.items():
            self._sim.tally["sweep: killed"] += 1
            process.is_dead = True
            task.cancel()
        self._sim.weather.disturb(_LONGEST_BLOCK)
        self._panel.on_restart()

    def damage_the_state(self):
        for key in self._keys:
            if key.startswith(_DOCUMENTS):
                self._sim.world.objects.put(key, DAMAGED)
        self._sim.weather.disturb(self.orders.interval)
        self._desk.damaged[self._name] = now()
        self._panel.on_amnesia(self._name)

    def remove_the_lock(self):
        for key in self._keys:
            if key.endswith(_LOCK):
                self._sim.world.objects.pop(key, None)
        self._pass_the_lock(None)

    def _retire(self):
        """Its owner leaves its state in the store, unless that is damaged or has holds."""
        objects = self._sim.world.objects
        self._sim.world.desks.remove(self._desk)
        for key in self._keys & objects.keys():
            if self.orders.holds or objects[key].data == DAMAGED:
                del objects[key]
                self._desk.damaged[self._name] = self._sim.time()

    def _start(self, work):
        async def run():
            with suppress(CommandError):  # the store is away, and the command exits with 1
                await work(wiring.connect(self._sim))
            await wiring.disconnect(process)

        process = Process(self._panel, True, self._desk, locked_until=-1, on_store=self._on_store)
        PROCESS.set(process)
        self._runs[task := asyncio.create_task(run())] = process
        self._sim.tally["sweep: runs"] += 1
        self._sim.tally["sweep: runs that overlap"] += len(self._runs) > 1
        task.add_done_callback(self._on_exit)

    def _on_exit(self, task):
        self._runs.pop(task).exited = now()
        if not task.cancelled():
            task.result()

    def _on_store(self, verb, key, data):
        process = PROCESS.get()
        if verb == "read":
            process.read_damage |= key in self._keys and data == DAMAGED
            return
        self._keys.add(key)
        if verb == "write" and key.endswith(_STATUS):
            self._on_status(json.loads(data)["status"])
        elif verb == "write" and key.endswith(_LOCK):
            if self._lock_holder not in (None, process) and now() - self._lock_written < 60:
                self._sim.court.fail("two runs", "a run takes a lock that another has only just renewed")
            self._pass_the_lock(process)
        elif key.endswith(_LOCK):
            self._pass_the_lock(None)

    def _pass_the_lock(self, process):
        if self._lock_holder:
            self._lock_holder.locked_until = now()
        if process:
            process.locked_until = math.inf
        self._lock_holder, self._lock_written = process, now()

    def _on_status(self, status):
        self.status = status
        self._panel.on_status(self._name, status)
        due = any(entry["verdict"] == "Reap" for entry in status["plan"]) and status.get("mode") == "Enforce"
        if due and self.on_due:
            asyncio.get_running_loop().call_soon(self.on_due)
            self.on_due = None
