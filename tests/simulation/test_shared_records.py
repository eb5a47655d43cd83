"""What is known of a cluster outlasts every edit, and is known to every way in."""

import asyncio
import math
from dataclasses import replace

import pytest

from tests.simulation.cron import Cron
from tests.simulation.simulation import Simulation
from tests.simulation.situations import (
    BY_IDLENESS,
    DAY,
    POLICY,
    WAYS_IN,
    finished,
    sweep_by,
    up,
)
from tests.simulation.steps.policies import TYPOS
from tests.simulation.world.orders import Orders
from tests.simulation.world.projects import DEV, HOME, LAB, ML, RESEARCH, SALES, TEAM_LAB, Scope
from tests.simulation.world.truth import Record

OTHER = f"{HOME}/other"
HOLDS_ALL = Orders(holds=(("*", math.inf),))


def serving(sim, seconds, project=ML):
    """Return a cluster with an application that will leave no trace."""
    cluster = up(sim, project)
    sim.do(sim.world.start_work, cluster, "Serve application", seconds)
    return cluster


@pytest.mark.parametrize("typo", TYPOS)
def test_a_typing_error_that_lasts_one_sweep_loses_no_sign_of_life(sim, typo):
    cluster = serving(sim, 1020)
    sim.do(sim.apply, POLICY, BY_IDLENESS)
    sim.wait(1000)
    sim.do(sim.apply, POLICY, TYPOS[typo](BY_IDLENESS))
    sim.wait(30)
    sim.do(sim.apply, POLICY, BY_IDLENESS)
    sim.wait(200)
    assert cluster.is_up


def test_adding_a_project_to_the_scope_of_sweep_loses_no_sign_of_life(sim):
    cluster = serving(sim, 900)
    with Cron(sim, replace(BY_IDLENESS, scope=Scope((ML,)))) as cron:
        cron.run_for(960)
        cron.apply(replace(BY_IDLENESS, scope=Scope((ML, LAB))))
        cron.run_for(180)
    assert cluster.is_up


@pytest.mark.parametrize("way_in", ["reap-clusters", "the operator"])
def test_work_that_sweep_saw_a_moment_ago_is_known_to_others_with_its_store(sim, way_in):
    cluster = serving(sim, 900)
    with Cron(sim, BY_IDLENESS) as cron:
        cron.run_for(900)
        sim.wait(5)
        sweep_by(sim, way_in, BY_IDLENESS)
    assert cluster.is_up


def test_work_that_one_policy_saw_is_known_to_a_new_one(sim):
    cluster = serving(sim, 900)
    sim.do(sim.apply, OTHER, BY_IDLENESS)
    sim.wait(905)
    sweep_by(sim, "the operator", BY_IDLENESS)
    assert cluster.is_up


@pytest.mark.parametrize("way_in", WAYS_IN[1:])
def test_a_cluster_that_the_operator_last_saw_busy_outlasts_a_silence_that_others_meet(sim, way_in):
    cluster = finished(sim)
    sim.do(sim.world.start_work, cluster, "Serve application", DAY)
    sim.do(sim.apply, OTHER, Orders(idle_ttl=500))
    sim.wait(600)
    sim.trouble("ray", "unavailable", 600)
    sweep_by(sim, way_in, Orders(idle_ttl=500))
    assert cluster.is_up


@pytest.mark.parametrize("way_in", ["sweep", *WAYS_IN[3:]])
@pytest.mark.parametrize("brake", ["a hold", "the emergency stop"])
def test_the_operators_brakes_bind_all_who_share_its_store(sim, brake, way_in):
    sim.do(sim.set_pause, brake == "the emergency stop")
    sim.do(sim.apply, OTHER, HOLDS_ALL if brake == "a hold" else Orders())
    cluster = finished(sim)
    sim.wait(300)
    sweep_by(sim, way_in, Orders())
    assert cluster.is_up


@pytest.mark.parametrize("way_in", ["the operator", *WAYS_IN[2:]])
def test_a_hold_in_the_file_of_sweep_binds_all_who_share_its_store(sim, way_in):
    cluster = finished(sim)
    with Cron(sim, HOLDS_ALL) as cron:
        cron.run_for(300)
        sweep_by(sim, way_in, Orders())
    assert cluster.is_up


def test_a_trial_follows_a_cluster_whose_project_leaves_the_scope_and_comes_back(sim):
    up(sim, DEV, nodes=8)
    orders = Orders(scope=Scope((RESEARCH,)), registry=False, max_age=300, dry_run=True, confirmations=3)
    sim.do(sim.apply, POLICY, orders)
    sim.wait(600)
    sim.do(sim.change_project, DEV, parent=SALES)
    sim.wait(1000)
    sim.do(sim.change_project, DEV, parent=RESEARCH)
    sim.wait(1200)
    assert sim.status_of(POLICY)["trial"]["wouldHaveReaped"] == 1


def test_a_trial_sees_the_use_of_a_cluster_that_was_over_budget(sim):
    cheapest, *_ = up(sim), up(sim, nodes=8), up(sim, nodes=8)
    sim.do(sim.apply, POLICY, replace(BY_IDLENESS, dry_run=True, max_deletes=2))
    sim.wait(700)
    sim.do(sim.world.start_work, cheapest, "job", 300)
    sim.wait(200)
    trial = sim.status_of(POLICY)["trial"]
    assert (trial["usedAgain"], trial["wouldHaveReaped"]) == (1, 3)


@pytest.mark.slow
def test_one_sweep_of_silence_takes_none_of_1010_busy_clusters(sim):
    # A status shows 200 entries, too few for the checks that read plans. Those of deletes still apply.
    sim.panel.on_sweep = lambda *_, **__: None
    clusters = [serving(sim, DAY) for _ in range(1010)]
    for cluster in clusters:
        sim.do(sim.world.write, ML, Record(cluster.name.removeprefix("sf-ray-"), "COMPLETED", 0, 90))
    sim.do(asyncio.sleep, 100)
    sim.do(sim.apply, POLICY, Orders(idle_ttl=500))
    sim.do(asyncio.sleep, 200)
    sim.trouble("ray", "unavailable", 60)
    sim.do(asyncio.sleep, 120)
    assert all(cluster.is_up for cluster in clusters)


def test_a_stop_that_has_ended_does_not_live_on_in_the_copy_of_a_policy_that_cannot_be_read():
    with Simulation(namespaces=(HOME, TEAM_LAB), has_store=True) as sim:
        sim.do(sim.apply, f"{TEAM_LAB}/theirs", Orders(LAB))
        sim.do(sim.apply, POLICY, Orders())
        sim.do(sim.set_pause, True)
        cluster = finished(sim)
        sim.do(sim.set_forbidden, TEAM_LAB, True)
        sim.do(sim.restart, orderly=True, down_for=5)
        sim.do(sim.set_pause, False)
        sim.wait(400)
        assert cluster.gone
