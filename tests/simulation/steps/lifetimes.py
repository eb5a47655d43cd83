"""Notebooks, owners' labels and overrides."""

from tests.simulation import commands
from tests.simulation.steps.choices import PICKS, picked, step
from tests.simulation.steps.episodes import episode, launch, policy
from tests.simulation.world.launchers import Habits
from tests.simulation.world.orders import BIG, VISION
from tests.simulation.world.projects import DEV
from tests.simulation.world.truth import IDLE_LABEL, MAX_AGE_LABEL

_BY_IDLENESS = {"registry": False, "idle_ttl": 200}


@step(pick=PICKS, seconds=(100, 900, 2400))
def open_a_notebook(sim, pick, seconds):
    if cluster := picked((each for each in sim.world.clusters.values() if each.is_up), pick):
        sim.do(sim.world.open_notebook, cluster, seconds)


@step(seconds=(1, 1, 200))
def run_a_cell_in_every_notebook(sim, seconds):
    for cluster in list(sim.world.clusters.values()):
        sim.do(sim.world.run_a_cell, cluster, seconds)


def _with_a_notebook(sim, **habits):
    _, cluster = launch(sim, Habits(steps=(10,), **habits))
    sim.wait(65)
    sim.do(sim.world.open_notebook, cluster, 1700)
    return cluster


@episode
def one_notebook_is_left_open_and_others_run_short_cells(sim):
    with policy(sim, **_BY_IDLENESS, connected_ttl=500):
        _, *working = (_with_a_notebook(sim, times_tasks=each) for each in (True, True, False))
        for _ in range(3):
            sim.wait(250)
            for cluster in working:
                sim.do(sim.world.run_a_cell, cluster, 1)
        sim.wait(700)


@episode
def a_notebook_is_open_on_a_finished_runs_cluster(sim):
    with policy(sim, idle_ttl=200) as name:
        cluster = _with_a_notebook(sim)
        sim.wait(500)
        commands.call_the_library(sim, "reap_clusters", DEV)
        commands.remove(sim, name, cluster, "--drain")


@episode
def owners_label_their_clusters(sim):
    with policy(sim, **_BY_IDLENESS):
        for value in ("15m", "never", "soon"):
            launch(sim, Habits(steps=(10,), labels=((IDLE_LABEL, value),)))
        launch(sim, Habits(steps=(1500,), labels=((MAX_AGE_LABEL, "15m"),)))
        sim.wait(1300)


@episode
def an_owner_asks_for_more_than_max_age(sim):
    with policy(sim, registry=False, max_age=400):
        launch(sim, Habits(labels=((MAX_AGE_LABEL, "never"),)))
        sim.wait(700)


@episode
def two_overrides_match_one_cluster(sim):
    with policy(sim, registry=False, idle_ttl=500, overrides=(VISION, BIG)):
        launch(sim, Habits(steps=(10,), nodes=8, labels=(("team", "vision"),)))
        launch(sim, Habits(steps=(10,), nodes=8))
        sim.wait(1200)
