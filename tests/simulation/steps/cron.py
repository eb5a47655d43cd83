"""What happens to a team that has no Kubernetes."""

from tests.simulation.clock import later
from tests.simulation.cron import Cron
from tests.simulation.steps.choices import HABITS, ORDERS, several, step
from tests.simulation.steps.episodes import episode, launch
from tests.simulation.world.launchers import Habits
from tests.simulation.world.orders import Orders
from tests.simulation.world.projects import DEV, id_of
from tests.simulation.world.weather import FAULTS

_MISHAPS = (None, "overlap", "kill", "damage", "unlock", *FAULTS)


@step(orders=ORDERS, fleet=several(HABITS, 1, 3), mishaps=lambda dice: dice.sample(_MISHAPS, 2))
def sweep_from_cron(sim, orders, fleet, mishaps):
    if not (sim.world.has_store and orders.is_well_formed):
        return
    for habits in fleet:
        launch(sim, habits, id_of(orders.project))
    with Cron(sim, orders) as cron:
        for mishap in mishaps:
            cron.run_for(240)
            if mishap == "overlap":
                cron.start_a_run()
            elif mishap == "kill":
                cron.on_due = lambda: later(0.5, cron.kill)
            elif mishap == "unlock":
                cron.on_due = cron.remove_the_lock
            elif mishap == "damage":
                cron.finish()
                sim.do(cron.damage_the_state)
            elif mishap:
                sim.trouble("store", mishap, 150, 0.5)
        cron.run_for(360)
        cron.finish()


def _with_an_orphan(play):
    def story(sim):
        if sim.world.has_store:
            launch(sim, Habits(on_delete=100.0))
            with Cron(sim, Orders(DEV)) as cron:
                cron.run_for(180)
                sim.wait(10)
                play(sim, cron)
                cron.finish()

    story.__name__ = play.__name__
    return episode(story)


@_with_an_orphan
def two_runs_overlap(sim, cron):
    cron.start_a_run()
    cron.run_for(240)


@_with_an_orphan
def a_run_is_killed_among_its_deletes(sim, cron):
    cron.on_due = lambda: later(5, cron.kill)
    cron.run_for(1320)


@_with_an_orphan
def a_run_loses_its_lock_between_plan_and_delete(sim, cron):
    cron.on_due = cron.remove_the_lock
    cron.run_for(240)


@_with_an_orphan
def a_runs_state_is_damaged(sim, cron):
    cron.finish()
    sim.do(cron.damage_the_state)
    cron.run_for(240)
