"""Clusters whose use only Ray can show."""

from tests.simulation import commands
from tests.simulation.steps.episodes import KILLED, episode, launch, policy
from tests.simulation.world.launchers import Habits
from tests.simulation.world.projects import DEV


def _left_with_work(sim, kind, seconds):
    _, cluster = launch(sim, Habits())
    sim.wait(100)
    if cluster:
        sim.do(sim.world.start_work, cluster, kind, seconds)
    return cluster


@episode
def a_job_outlives_its_run_under_a_policy_with_no_idle_ttl(sim):
    with policy(sim):
        _left_with_work(sim, "job", 400)
        sim.wait(600)


@episode
def a_job_outlives_its_run_and_the_library_sweeps(sim):
    with policy(sim, dry_run=True):
        _left_with_work(sim, "job", 400)
        for _ in range(2):
            sim.wait(220)
            commands.call_the_library(sim, "sweep_on_launch", DEV)


@episode
def a_finished_runs_cluster_autoscales(sim):
    cluster = _left_with_work(sim, "job", 400)
    sim.do(sim.world.resize, cluster, 300)
    sim.wait(100)
    with policy(sim, idle_ttl=200):
        sim.wait(500)


@episode
def a_finished_runs_ray_is_silent_for_one_sweep(sim):
    _left_with_work(sim, "Serve application", 400)
    sim.wait(100)
    sim.trouble("ray", "unavailable", 30)
    with policy(sim, confirmations=2):
        sim.wait(500)


@episode
def an_actor_dies_before_anybody_looks(sim):
    _, cluster = launch(sim, KILLED)
    sim.wait(100)
    sim.do(sim.world.start_work, cluster, "actor", 600)
    sim.wait(660)
    with policy(sim, idle_ttl=200):
        sim.wait(400)


@episode
def a_cluster_serves_for_as_long_as_it_is_held(sim):
    _, cluster = launch(sim, KILLED)
    sim.wait(100)
    sim.do(sim.world.start_work, cluster, "Serve application", 690)
    with policy(sim, idle_ttl=500, holds=((cluster.name, int(sim.time()) + 700),)):
        sim.wait(1400)
