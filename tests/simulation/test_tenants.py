"""Written histories with tenants, slow services and commands, under the same invariants."""

import math

import pytest

from tests.simulation import commands
from tests.simulation.simulation import Simulation
from tests.simulation.world.launchers import RUN_IDS, Habits
from tests.simulation.world.orders import Orders
from tests.simulation.world.projects import HOME, LAB, ML, NUMBERS, TEAM_LAB, TEAM_ML
from tests.simulation.world.truth import REGIONS, name_of

PLATFORM, ML_POLICY, LAB_POLICY = f"{HOME}/first", f"{TEAM_ML}/theirs", f"{TEAM_LAB}/theirs"
EVERYTHING = (("*", math.inf),)


@pytest.fixture
def sim():
    with Simulation(namespaces=(HOME, TEAM_ML, TEAM_LAB)) as simulation:
        yield simulation


def orphan(sim, project=ML, **habits):
    """Launch a run that leaves its cluster behind after three minutes, and return the cluster."""
    sim.do(sim.launchers[project].launch, RUN_IDS[0], Habits(**habits))
    sim.wait(2)
    return sim.world.clusters[project, REGIONS[0], name_of(RUN_IDS[0])]


def run_for(sim, seconds):
    sim.wait(seconds)
    sim.settle()


each_edit_that_stalls = pytest.mark.parametrize(
    "edit", [{"project": LAB}, {"misspelt": True, "holds": ()}], ids=str
)


@each_edit_that_stalls
def test_a_command_deletes_nothing_until_the_operator_has_read_an_edit_that_hides_a_hold(sim, edit):
    sim.do(sim.apply, ML_POLICY, Orders(holds=EVERYTHING))
    sim.do(sim.apply, PLATFORM, Orders())
    cluster = orphan(sim)
    sim.wait(300)
    sim.silence_watch()
    sim.do(sim.edit, ML_POLICY, **edit)
    assert commands.reap_clusters(sim, PLATFORM) == commands.remove(sim, PLATFORM, cluster, "--force") == 3


@each_edit_that_stalls
def test_a_hold_binds_the_operator_and_the_commands_whatever_stalls_its_policy(sim, edit):
    sim.do(sim.apply, ML_POLICY, Orders(holds=EVERYTHING))
    cluster = orphan(sim)
    sim.do(sim.edit, ML_POLICY, **edit)
    sim.do(sim.apply, PLATFORM, Orders())
    sim.wait(300)
    sim.do(sim.restart, orderly=False, down_for=1)
    run_for(sim, 100)
    assert commands.reap_clusters(sim, PLATFORM) == 0
    assert commands.remove(sim, PLATFORM, cluster, "--force") == 3
    assert cluster.state == "RUNNING"


def test_a_hold_in_one_project_keeps_nothing_in_another_that_is_named_by_number(sim):
    sim.do(sim.apply, LAB_POLICY, Orders(LAB, holds=EVERYTHING))
    sim.do(sim.apply, ML_POLICY, Orders(NUMBERS[ML]))
    held, unheld = orphan(sim, LAB), orphan(sim)
    run_for(sim, 400)
    assert (held.gone, unheld.gone) == (False, True)


@pytest.mark.parametrize(("seconds", "dashboard"), [(2, "hangs"), (10.5, "answers"), (15, "hangs")])
def test_slow_services_do_not_starve_a_delete(sim, seconds, dashboard):
    sim.weather.latency["registry"] = seconds
    sim.do(sim.apply, PLATFORM, Orders(idle_ttl=200))
    cluster = orphan(sim, dashboard=dashboard)
    run_for(sim, 600)
    assert cluster.gone


def test_a_dry_run_that_eats_the_rate_limit_starves_no_other_policy(sim):
    sim.world.other_pages[ML, REGIONS[0]] = 9
    sim.do(sim.apply, ML_POLICY, Orders(regions=REGIONS[:1], dry_run=True, interval=1))
    sim.do(sim.apply, PLATFORM, Orders())
    sim.do(sim.apply, LAB_POLICY, Orders(LAB))
    clusters = orphan(sim), orphan(sim, LAB)
    run_for(sim, 500)
    assert [cluster.gone for cluster in clusters] == [True, True]


def test_a_namespace_that_cannot_be_listed_stops_only_the_projects_that_it_may_name(sim):
    sim.do(sim.set_forbidden, TEAM_LAB, True)
    sim.do(sim.apply, LAB_POLICY, Orders(LAB, holds=EVERYTHING))
    sim.do(sim.apply, PLATFORM, Orders(LAB))
    sim.do(sim.apply, ML_POLICY, Orders())
    held, unheld = orphan(sim, LAB), orphan(sim)
    run_for(sim, 600)
    assert (held.gone, unheld.gone) == (False, True)


def test_a_cluster_that_its_launcher_deletes_after_our_delete_was_turned_away_is_not_counted(sim):
    sim.do(sim.apply, PLATFORM, Orders())
    orphan(sim, on_delete="loses a race")
    run_for(sim, 400)
    assert [entry["outcome"] for entry in sim.status_of(PLATFORM)["recentDeletes"]] == ["AlreadyGone"]


@pytest.mark.parametrize(("flags", "code"), [((), 3), (("--drain",), 0), (("--force",), 0)])
def test_remove_takes_a_live_runs_cluster_only_when_told_how(sim, flags, code):
    sim.do(sim.apply, PLATFORM, Orders())
    cluster = orphan(sim, killed_after=100)
    sim.wait(100)
    assert commands.remove(sim, PLATFORM, cluster, *flags) == code
    assert cluster.gone == (code == 0)
