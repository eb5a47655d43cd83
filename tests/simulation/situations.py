"""What the written histories of wrong deletes have in common."""

from dataclasses import replace

from tests.simulation import commands
from tests.simulation.cron import Cron
from tests.simulation.world.launchers import Habits
from tests.simulation.world.orders import Orders
from tests.simulation.world.projects import HOME, ML
from tests.simulation.world.truth import REGIONS, name_of

POLICY, DAY = f"{HOME}/first", 86400
WAYS_IN = ("the operator", "sweep", "reap-clusters", "ray_reaper.reap_clusters", "ray_reaper.sweep_on_launch")
BY_IDLENESS = Orders(registry=False, idle_ttl=500)
BY_LEASE = Orders(registry=False, leases=True)


def up(sim, project=ML, **traits):
    """Return a RUNNING cluster that has no launcher, and no row in the registry."""
    cluster = sim.do(
        sim.world.create, project, REGIONS[0], f"sf-ray-by-hand-{next(sim.numbers):04}", **traits
    )
    sim.do(sim.world.boot, cluster)
    return cluster


def launched(sim, habits, run_id="run-0001"):
    sim.do(sim.launchers[ML].launch, run_id, habits)
    sim.wait(1)
    return sim.world.clusters[ML, REGIONS[0], name_of(run_id)]


def finished(sim, **habits):
    """Return the cluster that a run has just left behind."""
    cluster = launched(sim, Habits(**habits))
    sim.wait(190)
    return cluster


def sweep_by(sim, way_in, orders):
    """Run that way in: one call, or five minutes of sweeps. The library ignores `orders`."""
    if way_in == "the operator":
        sim.do(sim.apply, POLICY, orders)
        sim.wait(300)
    elif way_in == "sweep":
        with Cron(sim, orders) as cron:
            cron.run_for(300)
            cron.finish()
    elif way_in == "reap-clusters":
        sim.silence_watch()  # or the operator would sweep the policy first
        sim.do(sim.apply, POLICY, replace(orders, dry_run=True))
        commands.reap_clusters(sim, POLICY)
    else:
        commands.call_the_library(sim, way_in.removeprefix("ray_reaper."), orders.project)
