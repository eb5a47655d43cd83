"""The real operator in a simulated world. Its methods are what can happen to it."""

import asyncio
import itertools
import logging
import math
import random
from collections import Counter, deque
from dataclasses import replace
from unittest.mock import patch

from ray_reaper.backends.kube.api import PAUSE_CONFIG_MAP
from tests.simulation import wiring
from tests.simulation.checks.court import Court
from tests.simulation.checks.panel import Panel
from tests.simulation.clock import VirtualLoop, now
from tests.simulation.process import PROCESS, Process
from tests.simulation.world.bucket import Bucket
from tests.simulation.world.desk import Desk
from tests.simulation.world.kube import ApiServer
from tests.simulation.world.launchers import Launchers
from tests.simulation.world.projects import HOME, NUMBERS, namespace_of
from tests.simulation.world.spells import CHANGE, Spell
from tests.simulation.world.truth import World
from tests.simulation.world.weather import Trouble, Weather

_LONGEST_SETTLING = 100  # sweeps


class BrokenInvariantError(AssertionError):
    def __init__(self, invariant, detail):
        super().__init__(f"{invariant}: {detail}")
        self.invariant = invariant
        self.invariants = {invariant}  # with any others that broke at the same moment


class Simulation(logging.Handler):
    """Call whatever changes the world through `do`, and let time pass with `wait`."""

    def __init__(
        self, seed=0, tally=None, namespaces=(HOME,), has_store=False, writes_history=False, waived=()
    ):
        super().__init__()
        self.namespaces = namespaces
        self._waived = waived  # invariants that are not checked
        self.operator_has_store = has_store  # from its next start
        self.writes_history = writes_history
        self.numbers = itertools.count(1)  # for names that must differ
        self.tally = Counter() if tally is None else tally
        self.world, self.desk = World(has_store), Desk()
        self.world.desks.append(self.desk)
        self.weather = Weather(random.Random(seed), self.tally, self.world.spells)
        self.bucket = Bucket(self.world.objects, self.weather)
        self.kube = ApiServer(self.desk, self.weather, self._on_status, self._fail)
        self.launchers = {project: Launchers(self.world, self.weather, project) for project in NUMBERS}
        self.ambushes = deque()  # each is sprung on the first cluster that a written plan would delete
        self.log = deque(maxlen=40)
        self.court = Court(self.world, self.desk, self.weather, self.tally, self._fail)
        self.panel = Panel(self.court)
        self._broken, self._broken_at = None, None
        self._forbidden = {}  # by namespace, its spell
        self._process = None
        self._restarts = 0
        self._settling = False
        self._loop = VirtualLoop(lambda context: self._fail("crash", repr(context)))
        self.time = self._loop.time
        self._undo = wiring.without_threads(self)
        self._undo.callback(random.setstate, random.getstate())
        random.seed(seed)  # for the retries' jitter
        logger = logging.getLogger("ray_reaper")
        self._undo.enter_context(patch.multiple(logger, handlers=[self], propagate=False))
        self._undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.INFO)
        self.do(self.start)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end()

    def cancel(self, tasks):
        async def wait_for_them():
            for task in tasks:
                task.cancel()
            await asyncio.wait(list(tasks))

        if tasks:
            self._loop.run_until_complete(wait_for_them())

    def end(self):
        with self._undo:
            while tasks := asyncio.all_tasks(self._loop):
                self.cancel(tasks)
            self.tally["simulated: hours"] += self._loop.time() / 3600

    def do(self, action, *arguments, **keywords):
        async def step():
            result = action(*arguments, **keywords)
            return await result if asyncio.iscoroutine(result) else result

        result = self._loop.run_until_complete(step())
        if self._broken:
            raise self._broken
        return result

    def wait(self, seconds):
        self.do(asyncio.sleep, seconds)
        self.do(self.panel.progress.check_on_time)
        self.do(self._check_alive)

    def settle(self):
        """Stop the faults, and wait until every orphan has had its delete."""
        self._settling = True
        self.do(self.weather.clear)
        self.do(self.set_pause, False)
        self.do(self.set_store_pause, False)
        policies = [
            n for n in self.desk.policies if self.desk.is_swept(n) and not self.desk.current(n).dry_run
        ]
        interval = max((self.desk.current(name).interval for name in policies), default=60)
        self.wait(max(self.weather.calm_since - self._loop.time(), 0) + 2 * interval)
        for _ in range(_LONGEST_SETTLING):
            if not (left := [c for name in policies for c in self.do(self.panel.progress.unattended, name)]):
                self._settling = False
                return self.do(self._check_totals)
            self.wait(interval)
        return self.do(self._fail, "orphan kept", f"no delete was ever sent for {left}")

    def apply(self, name, orders):
        orders = replace(orders, leases=orders.leases and self.world.has_store)
        namespace, _, short_name = name.partition("/")
        if (spec := orders.spec(namespace)) != self.kube.policies.get(name, {}).get("spec"):
            self.desk.generations.setdefault(name, []).append((now(), orders))
            self.weather.disturb()
            self.kube.apply(short_name, spec, namespace)

    def edit(self, name, **changes):
        self.apply(name, replace(self.desk.current(name), **changes))

    def delete_policy(self, name):
        self.desk.deleted[name] = now()
        self.weather.disturb()
        self.kube.delete(*reversed(name.split("/")))

    def request_sweep(self, name, token):
        namespace, _, short_name = name.partition("/")
        self.kube.request_sweep(short_name, token, namespace)

    def set_forbidden(self, namespace, forbidden):
        """Take away the operator's RoleBinding in a tenant's namespace, or give it back."""
        (self.desk.forbidden.add if forbidden else self.desk.forbidden.discard)(namespace)
        if spell := self._forbidden.pop(namespace, None):
            spell.until = now()
        if forbidden:
            self._forbidden[namespace] = Spell(CHANGE, now(), math.inf)
            self.world.spells.append(self._forbidden[namespace])
        self.weather.disturb()

    def change_project(self, project, **changes):
        self.world.sites[project].change(**changes)
        self.weather.disturb()

    def trouble(self, *details):
        self.do(self.weather.add, Trouble(*details))

    def set_pause(self, paused):
        if paused != self.desk.paused_since(now()):
            self.desk.pauses.append((now(), paused))
            self.weather.disturb()
            self.kube.config_maps = {f"{HOME}/{PAUSE_CONFIG_MAP}"} if paused else set()

    def set_store_pause(self, paused):
        if self.world.has_store and paused != self.world.store_is_paused:
            self.world.set_store_pause(paused)
            self.weather.disturb()

    def silence_watch(self):
        self.kube.watchers = []

    def start(self):
        PROCESS.set(Process(self.panel, self.operator_has_store, self.desk))
        manager = wiring.operator(self)
        self.kube.watch(manager)
        self._process = manager, asyncio.create_task(manager.run()), PROCESS.get()

    async def restart(self, *, orderly, down_for):
        if self._process is None:
            return
        (manager, running, process), self._process = self._process, None
        PROCESS.set(process)
        self._restarts += 1
        self.tally[f"restart: {'orderly' if orderly else 'crash'}"] += 1
        self.weather.disturb(down_for)
        if orderly:
            await manager.drain()
        self.kube.watchers = []
        running.cancel()
        await asyncio.wait([running])
        if orderly:
            await wiring.disconnect(process)
        process.is_dead = True
        self.panel.on_restart()
        await asyncio.sleep(down_for)
        self.start()

    def status_of(self, name):
        return self.kube.policies[name]["status"]

    def emit(self, record):
        """Read the product's log."""
        message, process = record.getMessage(), PROCESS.get(None)
        if process is None or process.is_dead:  # the library also logs after its work has ended
            return
        self.log.append(f"{now():9.2f}s {message[:300]}")
        if record.exc_info:
            self._fail("crash", logging.Formatter().formatException(record.exc_info))
        elif record.name == "ray_reaper.audit":
            process.panel.on_audit(message)
        elif (fields := getattr(record, "fields", {})).get("event", "").startswith("sweep."):
            process.panel.on_sweep(fields, is_written="plan could not be written" not in message)

    async def _on_status(self, name, status):
        self.panel.on_status(name, status)
        if self.ambushes and not self._settling and status.get("mode") == "Enforce":
            due = (entry for entry in status["plan"] if entry["verdict"] == "Reap" and "outcome" not in entry)
            if entry := next(due, None):
                self.tally["reached: an ambush"] += 1
                self.ambushes.popleft()(name, self.world.cluster_of(entry))
                await asyncio.sleep(0.01)

    def _check_alive(self):
        if self._process and (problems := list(self._process[0].problems())):
            self._fail("asks for a restart", f"{problems}")

    def _check_totals(self):
        for name in self.desk.policies if not self._restarts else ():
            if namespace_of(name) in self.desk.forbidden:
                continue
            counted = self.status_of(name).get("summary", {}).get("reapedTotal", 0)
            if counted < self.panel.referee.verified_by(name, before=now() - 1):
                self._fail("miscounted", f"{name} counts {counted}, which is less than its audit lines")

    def _fail(self, invariant, detail):
        if invariant in self._waived:
            return
        # Not raised here: the operator would catch it.
        if self._broken is None:
            self._broken = BrokenInvariantError(invariant, f"at {self._loop.time():.2f}s, {detail}")
            self._broken.add_note("\n".join(self.log))
            self._broken_at = self.time()
        elif self._broken_at == self.time() and invariant not in self._broken.invariants:
            self._broken.invariants.add(invariant)
            self._broken.add_note(f"and {invariant}: {detail}")
