"""Bugs in Ray's veto. checks/harm.py must catch each by itself, without the checks that know the rules."""

from dataclasses import replace
from unittest.mock import patch

from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.evidence.activity import Idle
from ray_reaper.core.evidence.case import Case
from ray_reaper.sweep.gather import RaySource
from tests.simulation.bugs.planting import bug, wrapped
from tests.simulation.process import PROCESS


def _ray_is_taken_for_idle_unless(asked):
    async def ask(real, self, cases):
        evidence = await real(self, list(filter(asked, cases)))
        unasked = {case.cluster.identity: Idle() for case in cases if not asked(case)}
        return lambda facts: replace(facts, activity={**evidence(facts).activity, **unasked})

    return wrapped(RaySource, "ask", ask)


@bug("had work", episode="a_job_outlives_its_run_under_a_policy_with_no_idle_ttl")
def ray_is_asked_only_with_an_idle_ttl():
    return _ray_is_taken_for_idle_unless(lambda case: case.spec.idle_ttl)


@bug("had work", episode="a_job_outlives_its_run_and_the_library_sweeps")
def the_library_does_not_ask_ray():
    return _ray_is_taken_for_idle_unless(lambda _: PROCESS.get().desk)


@bug("had work", episode="a_finished_runs_cluster_autoscales")
def ray_is_asked_only_while_running():
    return patch.object(RayCluster, "may_run_ray", property(lambda self: self.state == "RUNNING"))


@bug("had work", episode="a_finished_runs_ray_is_silent_for_one_sweep")
def one_silence_is_enough():
    return patch.object(Case, "ray_may_yet_answer", False)


@bug("was used within its TTL", episode="an_actor_dies_before_anybody_looks")
def the_death_of_an_actor_is_no_sign_of_life():
    return _ray_is_taken_for_idle_unless(lambda _: False)


@bug("was used within its TTL", episode="a_cluster_serves_for_as_long_as_it_is_held")
def a_protected_cluster_is_not_watched():
    return _ray_is_taken_for_idle_unless(lambda case: not case.protection)
