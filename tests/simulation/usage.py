"""Histories for the usage that is recorded: some hours around a midnight, with one mishap after another."""

import asyncio
import random
from contextlib import ExitStack
from dataclasses import replace

from tests.simulation.checks.usage import Meter
from tests.simulation.clock import later
from tests.simulation.cron import Cron
from tests.simulation.simulation import BrokenInvariantError, Simulation
from tests.simulation.world.orders import Orders
from tests.simulation.world.projects import HOME, ML
from tests.simulation.world.truth import REGIONS
from tests.simulation.world.weather import Trouble

_INTERVAL, _SWEEPS = 120, 80
_UNTIL_EVENING = 13.5 * 3600  # the clock starts at 09:00
_LOCK_LASTS = 15 * 60  # after a run of `sweep` is killed
_WATCH = Orders(registry=False, regions=REGIONS[:1], idle_ttl=86400, interval=_INTERVAL, dry_run=True)
_REAP = replace(_WATCH, idle_ttl=1500, interval=90, dry_run=False)
# The operator's policies, and that of `sweep`.
SWEEPERS = (
    ((_WATCH,), None),
    ((_WATCH, _REAP), None),
    ((_REAP,), _WATCH),
    ((), replace(_REAP, interval=_INTERVAL)),
)


def breaks(seed, tally=None):
    """Return the error, if the seed's history breaks a guarantee."""
    try:
        play(seed, tally)
    except BrokenInvariantError as error:
        return error
    return None


def play(seed, tally=None):
    dice, (policies, from_cron) = random.Random(seed), SWEEPERS[seed % len(SWEEPERS)]
    with Simulation(seed, tally, has_store=True, writes_history=True) as sim, ExitStack() as stack:
        sim.do(sim.restart, orderly=True, down_for=_UNTIL_EVENING)
        meter = Meter(sim)
        _in_the_background(sim, meter.run())
        for number, orders in enumerate(policies):
            sim.do(sim.apply, f"{HOME}/policy-{number}", orders)
        cron = from_cron and stack.enter_context(Cron(sim, from_cron))
        for number in range(6):
            _in_the_background(sim, _live(sim.world, f"sf-ray-{number}", random.Random(dice.random())))

        mishaps = [_store_outage, *[_restart, _crash_in_an_outage] * bool(policies), *[_kill] * bool(cron)]
        for left in reversed(range(_SWEEPS)):
            if cron:
                cron.start_a_run()
            if 15 < left < _SWEEPS - 1 and dice.random() < 0.12:
                # A sweep's lines are written a second after it, and its state before that.
                delay = dice.choice([0.05, 0.15, 0.5, 1.5, dice.uniform(0, _INTERVAL)])
                _in_the_background(sim, _after(delay, dice.choice(mishaps), sim, cron, meter, dice))
            sim.wait(_INTERVAL)
        sim.do(meter.check, _INTERVAL)


def _in_the_background(sim, coroutine):
    def report(task):
        if not task.cancelled():
            task.result()

    sim.do(lambda: asyncio.create_task(coroutine).add_done_callback(report))


async def _after(delay, mishap, *given):
    await asyncio.sleep(delay)
    await mishap(*given)


async def _live(world, name, dice):
    await asyncio.sleep(dice.uniform(5, 3600))
    cluster = world.create(ML, REGIONS[0], name, nodes=dice.randint(1, 4))
    later(dice.uniform(30, 600), world.boot, cluster)
    doings = (
        lambda: world.start_work(cluster, "job", dice.choice([10, 400, 1200])),
        lambda: world.start_work(cluster, "Serve application", 900),
        lambda: world.open_notebook(cluster, dice.uniform(600, 3000)),
        lambda: world.run_a_cell(cluster, dice.choice([5, 500])),
        lambda: world.resize(cluster, 30, more_nodes=2),
        lambda: world.delete(cluster),
    )
    while not cluster.gone:
        await asyncio.sleep(dice.uniform(200, 2000))
        dice.choices(doings, [8, 2, 4, 6, 2, 1])[0]()


async def _restart(sim, cron, meter, dice):
    """A crash or a rollout. A standby takes over in seconds, and a new pod can take much longer."""
    down_for = dice.choice([2, 17, 17, 600])
    meter.note_break(down_for)
    await sim.restart(orderly=dice.random() < 0.3, down_for=down_for)


async def _store_outage(sim, cron, meter, dice):
    service, fault = dice.choice(["store", "store writes"]), dice.choice(["unavailable", "denied", "any"])
    sim.weather.add(trouble := Trouble(service, fault, dice.uniform(60, 1200)))
    if cron:
        meter.note_break(trouble.seconds)  # its state is in the store
    return trouble.seconds


async def _crash_in_an_outage(sim, cron, meter, dice):
    await asyncio.sleep(0.9 * await _store_outage(sim, cron, meter, dice))
    await _restart(sim, cron, meter, dice)


async def _kill(sim, cron, meter, dice):
    meter.note_break(_LOCK_LASTS)
    cron.kill()
