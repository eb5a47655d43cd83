"""Bugs in the rules and the limits."""

from dataclasses import replace
from unittest.mock import patch

from ray_reaper.api.status import Reason
from ray_reaper.core import checks, limits, rules
from ray_reaper.core.evidence import case
from ray_reaper.core.evidence.activity import Silent, Unclear
from ray_reaper.core.evidence.case import Case
from tests.simulation.bugs.planting import bug, wrapped


@bug("too young", "in use", episode="a_header_is_late")
def min_age_is_ignored():
    return patch.object(Case, "old_enough", True)


@bug("in use", episode="a_busy_ray_goes_silent")
def silence_takes_back_a_busy_answer():
    return patch.object(Case, "may_still_be_busy", False)


@bug("in use", episode="a_repair_rests_between_jobs")
def a_repair_is_not_recognised():
    def runs_of(real, cluster, run_id, rows, *more):
        return real(cluster, run_id, replace(rows, jobs=[j for j in rows.jobs if not j.ended_at]), *more)

    return wrapped(case, "runs_of", runs_of)


@bug("Ray unheeded", episode="a_finished_runs_ray_is_unclear")
def an_unclear_answer_counts_as_silence():
    def observe(real, *arguments):
        answer, *rest = real(*arguments)
        return Silent(answer.cause) if isinstance(answer, Unclear) else answer, *rest

    return wrapped(case, "_observe", observe)


@bug("not idle for long enough", episode="a_jobs_record_is_deleted")
def idle_time_moves_back_when_a_jobs_record_is_deleted():
    return wrapped(case, "observed", lambda real, last, *more: real(last._replace(last_used=None), *more))


@bug("not idle for long enough", episode="a_new_row_lands_beside_an_idle_cluster")
def a_new_row_is_no_sign_of_life():
    return wrapped(case, "runs_of", lambda real, *given: real(*given)._replace(signs=()))


@bug("in use", episode="a_name_cannot_spell_its_run")
def a_row_that_a_name_cannot_spell_is_passed_over():
    def runs_of(real, cluster, run_id, rows, *more):
        return real(
            cluster, run_id, replace(rows, headers=[r for r in rows.headers if r.run_id.islower()]), *more
        )

    return wrapped(case, "runs_of", runs_of)


@bug("in use", episode="a_header_waits_for_slow_provisioning")
def no_header_counts_from_creation():
    def rules_for(real, **has):
        return [rule for rule in real(**has) if rule.check is not checks.header_may_yet_come]

    return wrapped(rules, "_rules_for", rules_for)


@bug("orphan kept", episode="a_job_is_never_launched")
def a_job_that_never_launched_keeps_its_cluster():
    def runs_of(real, cluster, run_id, rows, spec, now):
        registry = spec.registry.model_copy(update={"ignored_job_statuses": ()})
        return real(cluster, run_id, rows, spec.model_copy(update={"registry": registry}), now)

    return wrapped(case, "runs_of", runs_of)


@bug("within maxTTL", episode="a_header_ends_before_its_last_job")
def max_ttl_runs_from_the_headers_end():
    def runs_of(real, *given):
        runs = real(*given)
        return runs._replace(ended_at=runs.headers[0].ended_at) if runs.headers else runs

    return wrapped(case, "runs_of", runs_of)


@bug("unconfirmed", episode="a_verdict_is_inferred")
def there_are_no_confirmations():
    return patch.object(limits, "await_confirmation", lambda decision, *_: decision)


@bug("orphan kept", episode="a_verdict_is_inferred")
def confirmations_never_end():
    def never_due(decision, *_):
        inferred = decision.reap and decision.ruling.inferred
        return decision.held_back(Reason.CONFIRMING, "for ever") if inferred else decision

    return patch.object(limits, "await_confirmation", never_due)


@bug("over budget", episode="one_project_has_many_orphans_and_another_has_one")
def there_is_no_budget():
    return patch.object(limits, "keep_to_budget", lambda decisions, *_: (list(decisions), None))


@bug("starved", episode="a_dear_cluster_refuses_to_go")
def the_budget_always_takes_the_dearest():
    return patch.object(limits, "_turn", lambda decision: -decision.hourly_cost)
