"""Holds that are easily lost, or taken too far."""

import math

from tests.simulation import commands
from tests.simulation.steps.episodes import episode, launch, policy
from tests.simulation.world.launchers import Habits
from tests.simulation.world.projects import DEV, LAB, ML, NUMBERS, TEAM_LAB

_EVERYTHING = (("*", math.inf),)


@episode
def a_tenant_with_holds_names_a_project_that_it_may_not(sim):
    if TEAM_LAB in sim.namespaces:
        with policy(sim, TEAM_LAB, project=LAB, holds=_EVERYTHING) as theirs, policy(sim, project=LAB):
            launch(sim, Habits(), LAB)
            sim.do(sim.edit, theirs, project=ML)
            sim.wait(300)


@episode
def a_policys_holds_are_misspelt(sim):
    sim.trouble("store writes", "denied", 400)  # so only its status has them
    with policy(sim, holds=_EVERYTHING) as holder, policy(sim) as other:
        launch(sim, Habits())
        sim.do(sim.edit, holder, misspelt=True, holds=())
        sim.wait(300)
        commands.reap_clusters(sim, other)


@episode
def one_project_is_held_and_another_is_named_by_number(sim):
    with policy(sim, project=LAB, holds=_EVERYTHING), policy(sim, project=NUMBERS[DEV]):
        launch(sim, Habits())
        sim.wait(400)


@episode
def a_namespace_with_holds_cannot_be_listed(sim):
    if TEAM_LAB in sim.namespaces and TEAM_LAB not in sim.desk.forbidden:
        sim.do(sim.set_forbidden, TEAM_LAB, True)
        with policy(sim, TEAM_LAB, project=LAB, holds=_EVERYTHING), policy(sim, project=LAB), policy(sim):
            launch(sim, Habits(), LAB)
            launch(sim, Habits())
            sim.wait(800)
        sim.do(sim.set_forbidden, TEAM_LAB, False)
