"""Leases, keeps, and a store that goes away."""

from dataclasses import replace

from tests.simulation import commands
from tests.simulation.steps.choices import PAUSES, PICKS, picked, step
from tests.simulation.steps.episodes import episode, launch, policy
from tests.simulation.world.launchers import Habits

_IDLER = Habits(lease_ttl=300, steps=(10, 10), gap=1200)  # its Ray is idle, and only its lease keeps it
_BY_LEASE = {"registry": False, "leases": True}


@step(pick=PICKS, seconds=(0, 400, 400, 3000))
def keep(sim, pick, seconds):
    """A keep of zero seconds ends the one before it."""
    if cluster := picked(sim.world.clusters.values(), pick):
        sim.do(sim.world.keep, cluster, seconds)


@step(seconds=(45, 200, 700), fault=("unavailable", "hangs"))
def take_the_store_away(sim, seconds, fault="unavailable"):
    sim.trouble("store", fault, seconds)
    sim.trouble("store writes", fault, seconds)


@step(seconds=(200, 700, 1200), whose=("store writes", "store writes", "renewals"))
def refuse_only_writes(sim, seconds, whose):
    sim.trouble(whose, "unavailable", seconds)


@step(seconds=PAUSES)
def pause_in_the_store(sim, seconds):
    sim.do(sim.set_store_pause, True)
    sim.wait(seconds)
    sim.do(sim.set_store_pause, False)


@episode
def a_launcher_renews_while_its_ray_is_idle(sim):
    with policy(sim, idle_ttl=200) as name:
        _, cluster = launch(sim, _IDLER)
        sim.wait(600)
        commands.remove(sim, name, cluster, "--drain")


@episode
def a_launcher_is_killed(sim):
    with policy(sim, leases=True, idle_ttl=3000, max_ttl=200):
        launch(sim, replace(_IDLER, killed_after=250))
        sim.wait(1100)


@episode
def a_launcher_releases_its_lease(sim):
    with policy(sim, idle_ttl=3000, **_BY_LEASE):
        launch(sim, Habits(lease_ttl=600))
        sim.wait(400)


@episode
def the_store_is_away_for_longer_than_a_ttl(sim):
    with policy(sim, idle_ttl=3000, **_BY_LEASE):
        launch(sim, _IDLER)
        sim.wait(310)
        take_the_store_away(sim, 400)
        sim.wait(800)


@episode
def the_store_refuses_only_writes(sim):
    with policy(sim, idle_ttl=3000, **_BY_LEASE) as name:
        launch(sim, _IDLER)
        sim.wait(310)
        refuse_only_writes(sim, 600, "store writes")
        sim.wait(500)
        commands.reap_clusters(sim, name)
        sim.wait(600)
