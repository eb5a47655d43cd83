"""What one sweeper knows or forbids, and another has to heed."""

import math
from dataclasses import replace

from tests.simulation import commands
from tests.simulation.cron import Cron
from tests.simulation.steps.choices import step
from tests.simulation.steps.episodes import episode, launch, policy
from tests.simulation.world.launchers import Habits
from tests.simulation.world.orders import Orders
from tests.simulation.world.projects import DEV

_BY_IDLENESS = Orders(DEV, registry=False, idle_ttl=500)
_EVERYTHING = (("*", math.inf),)


def _sweep_from_elsewhere(sim):
    commands.call_the_library(sim, "reap_clusters", DEV)
    if sim.world.has_store:
        with Cron(sim, Orders(DEV)) as cron:
            cron.run_for(180)
            cron.finish()


@episode
def sweep_sees_work_that_ends_before_the_operator_looks(sim):
    if sim.world.has_store:
        _, cluster = launch(sim, Habits(steps=(10,)))
        sim.wait(100)
        sim.do(sim.world.start_work, cluster, "Serve application", 700)
        with Cron(sim, _BY_IDLENESS) as cron:
            cron.run_for(720)
            cron.finish()
        with policy(sim, registry=False, idle_ttl=500):
            sim.wait(700)


@episode
def the_operator_holds_a_cluster_that_others_would_reap(sim):
    with policy(sim, holds=_EVERYTHING):
        launch(sim, Habits())
        sim.wait(400)
        _sweep_from_elsewhere(sim)


@episode
def the_operator_is_stopped_and_others_sweep(sim):
    with policy(sim):
        sim.do(sim.set_pause, True)
        launch(sim, Habits())
        sim.wait(400)
        _sweep_from_elsewhere(sim)
        sim.do(sim.set_pause, False)


@episode
def sweep_holds_a_cluster_that_the_operator_would_reap(sim):
    if sim.world.has_store:
        with Cron(sim, replace(_BY_IDLENESS, holds=_EVERYTHING)) as cron:
            launch(sim, Habits())
            cron.run_for(300)
            with policy(sim):
                cron.run_for(180)
            cron.finish()


@episode
def a_policy_with_holds_is_deleted(sim):
    with policy(sim, holds=_EVERYTHING):
        launch(sim, Habits())
        sim.wait(200)
    with policy(sim):
        sim.wait(400)


@step(seconds=(130, 320))
def upgrade_without_the_store_for_a_while(sim, seconds):
    sim.do(sim.weather.disturb, seconds)
    for has_store, wait in ((False, seconds), (sim.world.has_store, 0)):
        sim.operator_has_store = has_store
        sim.do(sim.restart, orderly=True, down_for=5)
        sim.wait(wait)


@episode
def the_operator_loses_its_store_while_a_cluster_is_kept(sim):
    with policy(sim):
        _, cluster = launch(sim, Habits())
        sim.do(sim.world.keep, cluster, 600)
        sim.wait(200)
        upgrade_without_the_store_for_a_while(sim, 200)
