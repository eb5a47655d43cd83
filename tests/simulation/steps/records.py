"""Signs of life, and deletes, that are known only from a cluster's record."""

from tests.simulation.steps.episodes import episode, launch, policy
from tests.simulation.world.launchers import Habits


def _nearly_idle_for_long_enough(sim, change):
    with policy(sim, registry=False, idle_ttl=500):
        _, cluster = launch(sim, Habits(steps=(10,)))
        sim.wait(450)
        sim.do(change, cluster)
        sim.wait(900)


@episode
def an_idle_cluster_gets_more_machines(sim):
    _nearly_idle_for_long_enough(sim, lambda cluster: sim.world.resize(cluster, 100, more_nodes=7))


@episode
def an_idle_cluster_is_rebooted(sim):
    _nearly_idle_for_long_enough(sim, lambda cluster: sim.world.reboot(cluster, 100))


@episode
def an_idle_cluster_runs_a_job_by_a_wrong_clock(sim):
    _nearly_idle_for_long_enough(sim, lambda c: sim.world.start_work(c, "job", 5, is_misdated=True))


@episode
def a_selector_is_mistyped_as_an_application_is_redeployed(sim):
    with policy(sim, registry=False, idle_ttl=500) as name:
        _, cluster = launch(sim, Habits(steps=(10,)))
        sim.wait(100)
        sim.do(sim.world.start_work, cluster, "Serve application", 620)
        sim.wait(600)
        for mistyped, seconds in ((True, 30), (False, 700)):
            sim.do(sim.edit, name, mistyped=mistyped)
            sim.wait(seconds)


@episode
def a_delete_ends_after_its_timeout(sim):
    with policy(sim):
        launch(sim, Habits(on_delete=200.0))
        sim.wait(700)
