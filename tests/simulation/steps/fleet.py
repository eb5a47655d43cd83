"""What launchers and people do to clusters."""

import math
from dataclasses import replace

from tests.simulation import commands
from tests.simulation.clock import later, now
from tests.simulation.steps.choices import HABITS, PICKS, PROJECTS, picked, step
from tests.simulation.world.launchers import RUN_IDS
from tests.simulation.world.truth import BY_HAND_AFTER, OURS, REGIONS, Record, name_of
from tests.simulation.world.weather import Trouble

_STRANGERS = (
    {"labels": OURS | {"registry": "another"}},
    {"labels": {"app": "scale-forecasting"}},
    {"labels": {}},
    {"labels": OURS | {"ray-reaper-keep": "true"}},
    {"is_ray": False},
    {"name": "team-ray"},
)


@step(project=PROJECTS, run_id=RUN_IDS, habits=HABITS)
def launch(sim, project, run_id, habits):
    sim.do(sim.launchers[project].launch, run_id, habits)


@step(project=PROJECTS, run_id=RUN_IDS, habits=HABITS, repair=HABITS)
def launch_and_repair(sim, project, run_id, habits, repair):
    sim.do(sim.launchers[project].launch, run_id, habits, replace(repair, reuses=True))


@step(project=PROJECTS, habits=HABITS, provisioning=(400, 900))
def launch_standalone(sim, project, habits, provisioning):
    run_id = f"alone-{next(sim.numbers):04}"
    sim.do(sim.launchers[project].launch_standalone, run_id, replace(habits, provisioning=provisioning))


@step(project=PROJECTS, habits=HABITS)
def repair(sim, project, habits):
    for run_id in RUN_IDS:
        sim.do(sim.launchers[project].repair, run_id, habits)


@step(pick=PICKS, kind=("job", "job", "Serve application", "actor"), seconds=(20, 400, 1200))
def work_on_ray(sim, pick, kind, seconds):
    if cluster := picked((each for each in sim.world.clusters.values() if each.state == "RUNNING"), pick):
        sim.do(sim.world.start_work, cluster, kind, seconds)


@step(pick=PICKS, seconds=(20, 400))
def run_a_job_by_a_wrong_clock(sim, pick, seconds):
    if cluster := picked(sim.world.clusters.values(), pick):
        sim.do(sim.world.start_work, cluster, "job", seconds, is_misdated=True)


@step(seconds=(20, 200, 700), more_nodes=(0, 0, 7))
def resize_every_cluster(sim, seconds, more_nodes):
    for cluster in list(sim.world.clusters.values()):
        sim.do(sim.world.resize, cluster, seconds, more_nodes)


@step(pick=PICKS, seconds=(20, 200))
def reboot(sim, pick, seconds):
    if cluster := picked(sim.world.clusters.values(), pick):
        sim.do(sim.world.reboot, cluster, seconds)


@step(seen_for=(0, 130))
def run_a_job_and_delete_its_record(sim, seen_for):
    """It is so short that no sweep need see it running."""
    for cluster in sim.world.clusters.values():
        sim.do(sim.world.start_work, cluster, "job", 1)
    sim.wait(2 + seen_for)
    sim.do(sim.world.forget_finished_jobs)


@step(service=("ray", "registry", "list"), seconds=(400, 800))
def serve_unseen(sim, service, seconds):
    """Sweeps see the applications, and then go blind until just after they are gone."""
    for cluster in sim.world.clusters.values():
        sim.do(sim.world.start_work, cluster, "Serve application", 130 + seconds)
    sim.wait(130)
    sim.do(sim.weather.add, Trouble(service, "denied", seconds + 10))


@step(project=PROJECTS, size=(3, 3, 3, 7, 7, 36), headers=(True, True, False), refusers=(0, 2))
def leave_a_batch_behind(sim, project, size, headers=True, refusers=0, nodes=1):
    def leave(world):
        for place in range(size):
            run_id = f"batch-{next(sim.numbers):04}"
            traits = (
                {"on_delete": "refuses", "nodes": 8}
                if place < refusers
                else {"on_delete": 20.0, "nodes": nodes}
            )
            world.boot(cluster := world.create(project, REGIONS[0], name_of(run_id), **traits))
            if place >= 2:
                later(BY_HAND_AFTER, world.remove, cluster)
            if headers:
                world.write(project, Record(run_id, "FAILED", now(), now() + 61))
            world.stirred[project, name_of(run_id)] = now() + 61

    if len(sim.world.clusters) < 12:
        sim.do(leave, sim.world)


@step(project=PROJECTS, traits=_STRANGERS)
def start_a_strangers_cluster(sim, project, traits):
    given = {"name": f"sf-ray-theirs-{next(sim.numbers):04}"} | traits
    if sim.do(sim.world.is_free, project, REGIONS[0], given["name"]):
        sim.do(sim.world.boot, sim.do(sim.world.create, project, REGIONS[0], stranger=True, **given))


@step(pick=PICKS)
def delete_by_hand(sim, pick):
    if cluster := picked(sim.world.clusters.values(), pick):
        sim.do(sim.world.remove, cluster)


@step(
    policy=PICKS,
    pick=PICKS,
    flags=((), (), ("--drain",), ("--force",), ("--drain", "--force")),
    work=(0, 100, 400),
)
def remove(sim, policy, pick, flags, work):
    name = picked(sim.desk.policies, policy)
    reached = (
        each for each in sim.world.clusters.values() if all(sim.desk.current(name).reaches(each, math.inf))
    )
    if cluster := picked(reached, pick):
        if work:
            sim.do(sim.world.start_work, cluster, "job", work)
        commands.remove(sim, name, cluster, *flags)


@step(policy=PICKS, given_the_store=(True, True, False))
def reap_clusters(sim, policy, given_the_store):
    commands.reap_clusters(sim, picked(sim.desk.policies, policy), given_the_store)


@step(function=("sweep_on_launch", "reap_clusters"), project=PROJECTS, given_the_store=(True, True, False))
def call_the_library(sim, function, project, given_the_store):
    commands.call_the_library(sim, function, project, given_the_store)
