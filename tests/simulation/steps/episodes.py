"""Scripted situations that need too many conditions for random steps to reach them often.

Each has a policy of its own while it lasts, and runs amid whatever else is going on in its history.
"""

from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from tests.simulation import commands
from tests.simulation.clock import later
from tests.simulation.steps.ambushes import AMBUSHES
from tests.simulation.steps.choices import step
from tests.simulation.world.launchers import Habits
from tests.simulation.world.orders import Orders
from tests.simulation.world.projects import DEV, HOME
from tests.simulation.world.truth import REGIONS, name_of

EPISODES = {}
_LONGEST_LIFE = 1800  # of an episode's cluster, which would slow the rest of its history
KILLED = Habits(killed_after=100)


def episode(function):
    EPISODES[function.__name__] = function
    return function


@step(name=lambda dice: dice.choice(sorted(EPISODES)))
def play_an_episode(sim, name):
    EPISODES[name](sim)


@contextmanager
def policy(sim, namespace=HOME, **orders):
    name = f"{namespace}/episode-{next(sim.numbers)}"
    sim.do(sim.apply, name, replace(Orders(DEV), **orders))
    yield name
    sim.do(sim.delete_policy, name)


def launch(sim, habits, project=DEV, run_id=None):
    """Launch a run, and return its id and its cluster, if it has one by then."""
    run_id = run_id or f"run-{next(sim.numbers):04}"
    sim.do(sim.launchers[project].launch, run_id, habits)
    sim.wait(1)
    if cluster := sim.world.clusters.get((project, REGIONS[0], name_of(run_id))):
        sim.do(later, _LONGEST_LIFE, sim.world.remove, cluster)
    return run_id, cluster


@episode
def a_dry_run_eats_the_rate_limit(sim):
    sim.world.other_pages[DEV, REGIONS[0]] = 9
    with policy(sim, regions=REGIONS[:1], dry_run=True, interval=1), policy(sim):
        launch(sim, Habits())
        sim.wait(700)
    sim.world.other_pages.clear()


@episode
def a_finished_runs_ray_is_unclear(sim):
    with policy(sim, idle_ttl=200) as name:
        _, cluster = launch(sim, Habits(dashboard="is unclear"))
        sim.wait(300)
        commands.remove(sim, name, cluster)


@episode
def a_finished_runs_ray_is_busy(sim):
    with policy(sim, dry_run=True) as name:
        _, cluster = launch(sim, Habits())
        sim.wait(200)
        sim.do(sim.world.start_work, cluster, "actor", 250)
        commands.remove(sim, name, cluster)
        commands.remove(sim, name, cluster, "--drain")  # which runs out of time
        commands.remove(sim, name, cluster, "--drain")


@episode
def a_jobs_record_is_deleted(sim):
    with policy(sim, idle_ttl=500):
        _, cluster = launch(sim, KILLED)
        sim.wait(500)
        sim.do(sim.world.start_work, cluster, "job", 1)
        sim.wait(130)
        sim.do(sim.world.forget_finished_jobs)
        sim.wait(600)


@episode
def a_new_row_lands_beside_an_idle_cluster(sim):
    with policy(sim, idle_ttl=500):
        run_id, _ = launch(sim, KILLED)
        sim.wait(500)
        launch(sim, KILLED, run_id=run_id)
        sim.wait(700)


@episode
def a_name_cannot_spell_its_run(sim):
    with policy(sim):
        launch(sim, Habits(steps=(10, 10), gap=380), run_id=f"Run_{next(sim.numbers):04}")
        sim.wait(600)


@episode
def a_job_is_never_launched(sim):
    with policy(sim, ignores_emitted=True):
        launch(sim, Habits(job_rows=True, emits=True))
        sim.wait(700)


@episode
def a_header_ends_before_its_last_job(sim):
    with policy(sim, max_ttl=600):
        launch(sim, Habits(runtime="of its slowest job", job_rows=True, queues=240))
        sim.wait(1200)


@episode
def a_header_waits_for_slow_provisioning(sim):
    with policy(sim):
        launch(sim, Habits(cleans_up=True))  # or the registry would be empty
        habits = Habits(provisioning=600, lag=200, steps=(300,))
        sim.do(sim.launchers[DEV].launch_standalone, f"alone-{next(sim.numbers):04}", habits)
        sim.wait(1000)


@episode
def the_registry_is_slow_and_a_dashboard_hangs(sim):
    usual = dict(sim.weather.latency)
    sim.weather.latency["registry"] = 15
    with policy(sim, idle_ttl=200):
        launch(sim, Habits(dashboard="hangs"))
        sim.wait(800)
    sim.weather.latency = usual


@episode
def a_launcher_deletes_its_cluster_as_ours_is_turned_away(sim):
    with policy(sim):
        launch(sim, Habits(on_delete="loses a race"))
        sim.wait(300)


@episode
def a_repair_rests_between_jobs(sim):
    with policy(sim):
        repair = Habits(reuses=True, steps=(100, 100), gap=200)
        sim.do(sim.launchers[DEV].launch, f"run-{next(sim.numbers):04}", Habits(), repair)
        sim.wait(700)


@episode
def a_busy_ray_goes_silent(sim):
    with policy(sim, idle_ttl=200):
        _, cluster = launch(sim, Habits())
        sim.wait(70)
        sim.do(sim.world.start_work, cluster, "Serve application", 600)
        sim.wait(200)
        sim.trouble("ray", "unavailable", 200)
        sim.wait(200)


@episode
def a_dear_cluster_refuses_to_go(sim):
    with policy(sim, max_deletes=1):
        launch(sim, Habits(on_delete="refuses", nodes=8))
        launch(sim, Habits())
        sim.wait(700)


@episode
def a_header_is_late(sim):
    with policy(sim):
        run_id, _ = launch(sim, Habits(runtime=None, cleans_up=True))
        sim.wait(400)
        launch(sim, Habits(lag=299, steps=(400,)), run_id=run_id)
        sim.wait(300)


@episode
def a_verdict_is_inferred(sim):
    with policy(sim, idle_ttl=200, confirmations=3):
        launch(sim, KILLED)
        sim.wait(1000)


def _ambushed(ambush):
    def play(sim):
        with policy(sim, idle_ttl=200), policy(sim, suspend=True):
            launch(sim, Habits())
            sim.ambushes.appendleft(partial(ambush, sim))
            sim.wait(400)

    return play


EPISODES |= {f"ambush: {name}": _ambushed(ambush) for name, ambush in AMBUSHES.items()}
