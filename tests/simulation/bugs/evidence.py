"""Bugs in the trial, and in `ray-reaper sweep`."""

from dataclasses import replace
from unittest.mock import patch

from ray_reaper.backends.store import backend, lock
from ray_reaper.core.state import trial
from tests.simulation.bugs.planting import bug, wrapped


@bug("trial", episode="a_dry_run_is_left_alone")
def a_trial_counts_a_cluster_at_every_sweep():
    def after_dry_run(real, last, *given):
        state, *rest = real(last, *given)
        count = state.trial.would_have_reaped + last.trial.would_have_reaped
        return replace(state, trial=replace(state.trial, would_have_reaped=count)), *rest

    return wrapped(trial, "after_dry_run", after_dry_run)


@bug("trial", episode="a_dry_run_has_a_near_miss")
def a_trial_does_not_see_work():
    return patch.object(trial, "_use", lambda *_: None)


@bug("trial", episode="a_dry_run_has_a_near_miss")
def a_trial_takes_silence_for_an_answer():
    return wrapped(trial, "Watch", lambda real, *given, **named: real(*given, **named, observed=True))


@bug("trial", episode="a_dry_run_is_left_alone")
def a_trial_forgets_the_dollars_of_a_cluster_that_went():
    def after_dry_run(real, *given):
        state, *rest = real(*given)
        return replace(state, trial=replace(state.trial, past_dollars=0)), *rest

    return wrapped(trial, "after_dry_run", after_dry_run)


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

    return patch.object(backend.StoreBackend, "_confirm_lock", yes)


@bug("damaged state", episode="a_runs_state_is_damaged")
def damaged_state_is_no_state():
    return wrapped(backend, "load", lambda real, *given: real(*given)._replace(damage=""))
