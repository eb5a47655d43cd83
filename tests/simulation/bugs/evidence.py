"""Bugs in the trial, and in `ray-reaper sweep`."""

from dataclasses import replace
from unittest.mock import patch

from ray_reaper.controller.standalone import lock, state
from ray_reaper.controller.standalone.policies import StoredPolicies
from ray_reaper.core.trial import progress

from tests.simulation.bugs.planting import bug, wrapped


@bug("trial", episode="a_dry_run_is_left_alone")
def a_trial_counts_a_cluster_at_every_sweep():
    def without(real, trial, keys):
        return replace(real(trial, keys), would_have_reaped=trial.would_have_reaped + len(trial.watched))

    return wrapped(progress, "_without", without)


@bug("trial", episode="a_dry_run_has_a_near_miss")
def a_trial_does_not_see_work():
    return patch.object(progress, "_work", lambda *_: None)


@bug("trial", episode="a_dry_run_has_a_near_miss")
def a_trial_takes_silence_for_an_answer():
    return patch.object(progress, "_heard", lambda watched, _: replace(watched, observed=True))


@bug("trial", episode="a_dry_run_is_left_alone")
def a_trial_forgets_the_dollars_of_a_cluster_that_went():
    return wrapped(progress, "_without", lambda real, *given: replace(real(*given), past_dollars=0))


@bug("two runs", episode="two_runs_overlap")
def a_run_takes_a_lock_that_is_held():
    return patch.object(lock, "LOCK_SECONDS", 0)


@bug("no sweep", episode="a_run_is_killed_among_its_deletes")
def a_killed_runs_lock_lasts_an_hour():
    return patch.object(lock, "LOCK_SECONDS", 3600)


@bug("unlocked", episode="a_run_loses_its_lock_between_plan_and_delete")
def the_gate_does_not_read_the_lock():
    async def yes(*_):
        return True

    return patch.object(StoredPolicies, "confirms_lead", yes)


@bug("damaged state", episode="a_runs_state_is_damaged")
def damaged_state_is_no_state():
    return wrapped(state, "after_damage", lambda real, *given: replace(real(*given), damage=""))
