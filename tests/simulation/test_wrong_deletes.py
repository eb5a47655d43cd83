"""Ordinary situations in which a wanted cluster could be deleted, or an orphan kept for ever."""

import math

import pytest

from tests.simulation import commands
from tests.simulation.clock import later
from tests.simulation.cron import Cron
from tests.simulation.process import Errand
from tests.simulation.situations import (
    BY_IDLENESS,
    BY_LEASE,
    DAY,
    POLICY,
    WAYS_IN,
    finished,
    launched,
    sweep_by,
    up,
)
from tests.simulation.world.desk import Desk
from tests.simulation.world.launchers import Habits
from tests.simulation.world.orders import Orders
from tests.simulation.world.projects import DEV, HOME, ML, SCIENCE, Scope


@pytest.mark.parametrize("way_in", WAYS_IN)
@pytest.mark.parametrize("run", ["finished", "has no header"])
def test_a_running_job_keeps_its_cluster_under_a_policy_with_no_idle_ttl(sim, run, way_in):
    cluster = finished(sim) if run == "finished" else up(sim)
    launched(sim, Habits(cleans_up=True), "another")  # or the registry might be empty
    sim.do(sim.world.start_work, cluster, "job", DAY)
    sim.wait(2000)
    sweep_by(sim, way_in, Orders())
    assert cluster.is_up


@pytest.mark.parametrize("way_in", WAYS_IN)
def test_a_running_job_keeps_its_cluster_while_that_autoscales(sim, way_in):
    cluster = finished(sim)
    sim.do(sim.world.start_work, cluster, "job", DAY)
    sim.do(sim.world.resize, cluster, 1000)
    sim.wait(100)
    sweep_by(sim, way_in, Orders(idle_ttl=500))
    assert cluster.is_up


@pytest.mark.parametrize("way_in", ["the operator", "sweep"])
def test_a_finished_runs_cluster_outlasts_one_sweep_of_silence(sim, way_in):
    cluster = finished(sim)
    sim.do(sim.world.start_work, cluster, "Serve application", DAY)
    sim.wait(100)
    sim.trouble("ray", "unavailable", 30)
    sweep_by(sim, way_in, Orders(idle_ttl=500, confirmations=2))
    assert cluster.is_up


@pytest.mark.parametrize("way_in", WAYS_IN)
@pytest.mark.parametrize("dashboard", ["hangs", "refuses"])
def test_a_finished_runs_cluster_goes_although_its_dashboard_never_answers(sim, dashboard, way_in):
    cluster = finished(sim, dashboard=dashboard)
    sweep_by(sim, way_in, Orders(confirmations=2))
    assert not cluster.is_up


def test_a_cluster_that_served_throughout_a_keep_is_not_idle_when_the_keep_ends(sim):
    cluster = up(sim)
    sim.do(sim.world.keep, cluster, 3000)
    sim.do(sim.world.start_work, cluster, "Serve application", 2990)
    sim.do(sim.apply, POLICY, BY_IDLENESS)
    sim.wait(3300)
    assert cluster.is_up


@pytest.mark.parametrize("way_in", ["the operator", "sweep", "reap-clusters"])
def test_idle_time_starts_at_the_death_of_an_actor_that_nobody_saw_alive(sim, way_in):
    cluster = up(sim)
    sim.do(sim.world.start_work, cluster, "actor", 2000)
    sim.wait(2060)
    sweep_by(sim, way_in, BY_IDLENESS)
    assert cluster.is_up


@pytest.mark.parametrize("change", ["growth", "reboot"])
def test_a_change_by_its_owner_gives_an_idle_cluster_a_fresh_idle_ttl(sim, change):
    cluster = up(sim)
    sim.do(sim.apply, POLICY, BY_IDLENESS)
    sim.wait(430)
    if change == "growth":
        sim.do(sim.world.resize, cluster, 100, more_nodes=7)
    else:
        sim.do(sim.world.reboot, cluster, 100)
    sim.wait(400)
    assert cluster.is_up
    sim.wait(500)
    assert cluster.gone


def test_an_end_that_lies_a_year_ahead_counts_from_when_it_was_first_seen(sim):
    cluster = up(sim)
    sim.do(sim.apply, POLICY, BY_IDLENESS)
    sim.wait(430)
    sim.do(sim.world.start_work, cluster, "job", 5, is_misdated=True)
    sim.wait(400)
    assert cluster.is_up
    sim.wait(500)
    assert cluster.gone


@pytest.mark.parametrize("way_in", WAYS_IN)
def test_a_job_that_was_never_launched_keeps_no_finished_runs_cluster_by_default(sim, way_in):
    cluster = finished(sim, job_rows=True, emits=True)
    sim.wait(2000)
    sweep_by(sim, way_in, Orders(ignores_emitted=None))
    assert not cluster.is_up


def test_the_record_of_a_delete_for_max_age_names_the_work_that_it_ended(sim):
    sim.do(sim.world.start_work, up(sim), "job", DAY)
    sim.do(sim.apply, POLICY, Orders(registry=False, max_age=600))
    sim.wait(900)
    assert "job is running" in sim.status_of(POLICY)["recentDeletes"][0]["message"]


def test_a_command_that_is_piped_a_status_heeds_the_keeps_in_the_operators_store(sim):
    sim.do(sim.world.keep, cluster := finished(sim), DAY)
    sim.do(sim.apply, POLICY, Orders())
    sim.wait(300)
    commands.reap_clusters(sim, POLICY, given_the_store=False)
    assert cluster.is_up


def test_a_command_that_is_piped_a_status_deletes_with_the_operators_store(sim):
    cluster = finished(sim)
    sim.do(sim.apply, POLICY, Orders(dry_run=True))
    sim.wait(100)
    assert commands.reap_clusters(sim, POLICY, given_the_store=False) == 0
    assert cluster.gone


def test_a_command_that_is_piped_a_status_heeds_the_emergency_stop(sim):
    cluster = finished(sim)
    sim.do(sim.set_pause, True)
    sim.do(sim.apply, POLICY, Orders())
    sim.wait(300)
    commands.reap_clusters(sim, POLICY)
    assert cluster.is_up


def test_an_operator_that_has_lost_its_store_deletes_no_kept_cluster(sim):
    sim.do(sim.world.keep, cluster := finished(sim), DAY)
    sim.do(sim.apply, POLICY, Orders())
    sim.wait(300)
    sim.operator_has_store = False
    sim.do(sim.restart, orderly=True, down_for=20)
    sim.wait(300)
    assert cluster.is_up


def write_policy(sim, desk, path, orders):
    desk.generations.setdefault(f"{HOME}/{path.stem}", []).append((sim.time(), orders))
    metadata = {"namespace": HOME, "name": path.stem}
    path.write_text(commands.listing_of([{"metadata": metadata, "spec": orders.spec(HOME)}]))
    return ["--policy", str(path)]


def test_the_holds_of_every_policy_file_bind(sim, tmp_path):
    cluster = finished(sim)
    sim.world.desks.append(desk := Desk())
    holds = write_policy(sim, desk, tmp_path / "holds.yaml", Orders(holds=(("*", math.inf),)))
    policy = write_policy(sim, desk, tmp_path / "p.yaml", Orders())
    sim.wait(100)
    commands.with_files(sim, ["reap-clusters", *holds, *policy, "--name", "p"], Errand(Orders(), handed=desk))
    assert cluster.is_up


def test_a_hold_that_is_added_to_the_file_during_a_drain_binds(sim, tmp_path):
    cluster, path = finished(sim), tmp_path / "p.yaml"
    sim.world.desks.append(desk := Desk())
    policy = write_policy(sim, desk, path, Orders())
    sim.do(sim.world.start_work, cluster, "job", 600)
    sim.do(later, 100, write_policy, sim, desk, path, Orders(holds=(("*", math.inf),)))
    errand = Errand(Orders(), handed=desk, cluster=cluster, flags=("--drain",))
    commands.with_files(sim, ["remove", cluster.name, "--drain", *policy], errand)
    assert cluster.is_up
    assert not sim.do(lambda: cluster.running_work), "it did not wait"


def test_a_folders_number_excludes_all_beneath_it(sim):
    excluded, included = up(sim, DEV), up(sim, ML)
    sim.do(sim.apply, POLICY, Orders(scope=Scope((SCIENCE,), exclude=("42",)), registry=False, max_age=300))
    sim.wait(600)
    assert (excluded.gone, included.gone) == (False, True)


def test_a_short_keep_does_not_cut_a_long_one_short(sim):
    cluster = finished(sim)
    assert [commands.keep(sim, cluster, seconds) for seconds in (1400, 100)] == [0, 0]
    sim.do(sim.apply, POLICY, Orders())
    sim.wait(1300)
    assert cluster.is_up
    sim.wait(400)
    assert cluster.gone


def test_no_lease_lapses_while_the_store_refuses_only_writes(sim):
    cluster = launched(sim, Habits(lease_ttl=300, steps=(10, 10), gap=DAY))
    sim.do(sim.apply, POLICY, BY_LEASE)
    sim.wait(300)
    sim.trouble("store writes", "unavailable", 1200)
    sim.wait(2000)
    assert cluster.is_up


def test_a_lease_that_lapsed_long_ago_is_not_held_afresh_after_each_gap_in_the_runs(sim):
    cluster = launched(sim, Habits(lease_ttl=900, killed_after=100))
    with Cron(sim, BY_LEASE) as cron:
        for _ in range(4):
            cron.run_for(300)
            cron.rest(1200)
    assert cluster.gone


def test_a_row_that_a_launcher_wrote_just_before_it_was_killed_does_not_outlast_its_lease(sim):
    # It renews at 200 s, and starts its second job at 211 s.
    habits = Habits(lease_ttl=600, job_rows=True, steps=(140, 100), gap=10, killed_after=218)
    cluster = launched(sim, habits)
    sim.do(sim.apply, POLICY, Orders(leases=True))
    sim.wait(1500)
    assert cluster.gone
