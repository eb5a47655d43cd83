"""Written histories that random ones seldom reach, under the same invariants."""

import math
from collections import Counter
from functools import partial

import pytest

from tests.simulation.histories import History
from tests.simulation.simulation import BrokenInvariantError, Simulation
from tests.simulation.steps import ambushes
from tests.simulation.steps.episodes import EPISODES
from tests.simulation.world.launchers import RUN_IDS, Habits
from tests.simulation.world.orders import Orders
from tests.simulation.world.projects import HOME, ML
from tests.simulation.world.truth import REGIONS, name_of
from tests.simulation.world.weather import Trouble

RUN, POLICY, OTHER = RUN_IDS[0], f"{HOME}/first", f"{HOME}/other"
KILLED = Habits(killed_after=100)
TWO_JOBS = {"steps": (100, 100), "gap": 200}
RESTS = {"steps": (10, 10), "gap": 680}  # its Ray is idle, so only its rows keep it


@pytest.fixture
def sim():
    with Simulation() as simulation:
        yield simulation


def begin(sim, habits, then_repair=None, **orders):
    """Apply a policy, launch a run, and return its cluster once that is RUNNING."""
    sim.do(sim.apply, POLICY, Orders(**orders))
    sim.do(sim.launchers[ML].launch, RUN, habits, then_repair)
    sim.wait(habits.provisioning + 2)
    return sim.world.clusters[ML, REGIONS[0], name_of(RUN)]


def reason(sim):
    return sim.status_of(POLICY)["plan"][0]["reason"]


def goes_in_the_end(sim, cluster):
    sim.wait(2000)
    sim.settle()
    return cluster.gone


def test_a_repair_under_a_header_with_no_runtime_keeps_its_cluster_between_jobs(sim):
    cluster = begin(sim, Habits(runtime=None), then_repair=Habits(reuses=True, **TWO_JOBS))
    assert goes_in_the_end(sim, cluster)


def test_a_repair_whose_clock_is_behind_the_runs_keeps_its_cluster_between_jobs(sim):
    cluster = begin(sim, Habits(skew=25), then_repair=Habits(reuses=True, skew=-25, **TWO_JOBS))
    assert goes_in_the_end(sim, cluster)


def test_a_reruns_new_cluster_is_kept_until_its_late_header_lands(sim):
    begin(sim, Habits(runtime=None, cleans_up=True))
    sim.wait(600)
    assert goes_in_the_end(sim, begin(sim, Habits(lag=299, steps=(700,))))


def test_a_finished_runs_cluster_that_was_busy_is_kept_while_ray_is_silent(sim):
    cluster = begin(sim, Habits(), idle_ttl=200)
    sim.do(sim.world.start_work, cluster, "Serve application", 1200)
    sim.wait(140)
    sim.do(sim.weather.add, Trouble("ray", "unavailable", 600))
    sim.do(sim.restart, orderly=False, down_for=1)
    sim.wait(100)
    assert reason(sim) == "RayUnreachable"
    assert goes_in_the_end(sim, cluster)


@pytest.mark.parametrize("blindfold", ["ray", "registry", "list", "hold"])
def test_time_in_which_a_busy_cluster_could_not_be_seen_is_not_idle_time(sim, blindfold):
    cluster = begin(sim, KILLED, idle_ttl=500)
    sim.do(sim.world.start_work, cluster, "Serve application", 1000)
    sim.wait(200)
    if blindfold == "hold":
        sim.do(sim.edit, POLICY, holds=(("sf-ray-*", 1100),))
    else:
        sim.do(sim.weather.add, Trouble(blindfold, "denied", 830))
    sim.wait(1200)
    assert cluster.state == "RUNNING"
    assert goes_in_the_end(sim, cluster)


def test_work_that_only_the_second_look_saw_is_remembered(sim):
    sim.ambushes.append(partial(ambushes.serve_then_go_silent, sim))
    cluster = begin(sim, Habits(), idle_ttl=200)
    sim.wait(200)
    sim.do(sim.restart, orderly=False, down_for=1)
    sim.wait(200)
    assert cluster.state == "RUNNING"
    assert goes_in_the_end(sim, cluster)


def test_a_second_look_that_disagrees_starts_the_count_again(sim):
    sim.ambushes.append(lambda *_: sim.weather.add(Trouble("ray", "denied", 5)))
    cluster = begin(sim, KILLED, idle_ttl=200, confirmations=3)
    assert goes_in_the_end(sim, cluster)
    assert sim.tally["reached: a second look that disagrees"] == 1


def test_a_count_that_outlives_lost_status_writes_still_needs_a_fresh_verdict(sim):
    cluster = begin(sim, Habits(runtime=None), confirmations=3)
    sim.wait(320)
    assert reason(sim) == "Confirming"
    sim.do(sim.weather.add, Trouble("status", "unavailable", 200))
    sim.do(sim.launchers[ML].launch, RUN, Habits(reuses=True, **RESTS))
    sim.wait(190)
    sim.do(sim.restart, orderly=False, down_for=20)
    sim.wait(10)
    assert reason(sim) == "RunLive"
    assert goes_in_the_end(sim, cluster)


def test_a_dear_cluster_that_refuses_to_go_does_not_use_up_every_budget(sim):
    sim.do(sim.launchers[ML].launch, RUN_IDS[1], Habits(on_delete="refuses", nodes=8))
    assert goes_in_the_end(sim, begin(sim, Habits(), max_deletes=1))


@pytest.mark.slow
@pytest.mark.parametrize("name", EPISODES)
def test_no_invariant_breaks_in_an_episode(name):
    tally = Counter()
    assert History.of_episode(name).breaks(tally) is None
    assert tally["simulated: sweeps"]
    assert tally["reached: an ambush"] or not name.startswith("ambush")


def test_the_last_valid_holds_of_a_broken_policy_outlast_a_crash(sim):
    sim.do(sim.apply, OTHER, Orders(suspend=True, holds=(("sf-ray-*", math.inf),)))
    cluster = begin(sim, Habits())
    sim.do(sim.edit, OTHER, misspelt=True, holds=())
    sim.do(sim.restart, orderly=False, down_for=1)
    assert not goes_in_the_end(sim, cluster)


# Each of the next three breaks an assumption in docs/safety.md, and shows that it is needed.


def test_a_header_that_lands_after_min_age_is_too_late(sim):
    begin(sim, Habits(lag=500, **RESTS))
    sim.do(sim.launchers[ML].launch, RUN_IDS[1], Habits(region=1, steps=(700,)))
    with pytest.raises(BrokenInvariantError, match="in use"):
        sim.wait(600)


def test_two_launchers_at_once_under_one_run_id_look_like_one(sim):
    begin(sim, Habits())
    sim.do(sim.launchers[ML].launch_beside, RUN, Habits(region=1, lag=299, **RESTS))
    with pytest.raises(BrokenInvariantError, match=f"in use: .* in {REGIONS[1]}"):
        sim.wait(300)


def test_a_repair_that_rests_for_longer_than_min_age_looks_finished(sim):
    begin(sim, Habits(), then_repair=Habits(reuses=True, steps=(100, 100), gap=500))
    with pytest.raises(BrokenInvariantError, match="in use"):
        sim.wait(900)
