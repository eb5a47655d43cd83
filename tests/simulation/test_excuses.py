"""Each excuse for a harmful delete has a history in which the product needs it."""

import math
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation import commands
from tests.simulation.checks.excuses import EXCUSES
from tests.simulation.clock import later
from tests.simulation.situations import BY_IDLENESS, BY_LEASE, DAY, POLICY, finished, launched, up
from tests.simulation.world.launchers import Habits
from tests.simulation.world.orders import Orders
from tests.simulation.world.projects import ML


def it_was_past_max_age(sim):
    sim.do(sim.world.start_work, up(sim), "job", DAY)
    sim.do(sim.apply, POLICY, Orders(registry=False, max_age=600))


def it_was_forced(sim):
    sim.do(sim.world.start_work, cluster := up(sim), "job", DAY)
    sim.do(sim.apply, POLICY, BY_IDLENESS)
    sim.wait(100)
    commands.remove(sim, POLICY, cluster, "--force")


def it_began_after_the_last_look(sim):
    finished(sim)
    sim.weather.latency["registry"] = 5  # so Ray has long answered when the second look ends
    sim.ambushes.append(lambda _, cluster: later(3, sim.world.start_work, cluster, "job", DAY))
    sim.do(sim.apply, POLICY, Orders())


def ray_never_showed_the_work(sim):
    sim.do(sim.world.start_work, finished(sim, dashboard="hangs"), "job", DAY)
    sim.do(sim.apply, POLICY, Orders(confirmations=2))


def the_use_left_no_trace(sim):
    cluster = up(sim)
    sim.do(sim.apply, POLICY, BY_IDLENESS)
    sim.wait(430)
    sim.do(sim.world.start_work, cluster, "Serve application", 20)


def the_holder_could_not_renew(sim):
    launched(sim, Habits(lease_ttl=300, steps=(10, 10), gap=DAY))
    sim.do(sim.apply, POLICY, BY_LEASE)
    sim.wait(150)
    sim.trouble("renewals", "unavailable", DAY)


def the_caller_knew_of_no_store(sim):
    sim.do(sim.world.keep, finished(sim), DAY)
    sim.wait(100)
    commands.call_the_library(sim, "sweep_on_launch", ML, given_the_store=False)


def word_had_not_reached_the_caller(sim):
    sim.do(sim.apply, POLICY, Orders(holds=(("*", math.inf),)))
    finished(sim)
    commands.call_the_library(sim, "sweep_on_launch", ML, given_the_store=False)


@pytest.mark.parametrize("excuse", [each.__name__ for each in EXCUSES])
def test_an_excuse_is_needed(sim, excuse):
    globals()[excuse](sim)
    sim.wait(900)
    assert [event for event in sim.tally if event.startswith("excused")] == [f"excused: {excuse}"]


def test_the_check_of_harm_imports_nothing_of_the_product():
    code = "import sys, tests.simulation.checks.harm; sys.exit('ray_reaper' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)
