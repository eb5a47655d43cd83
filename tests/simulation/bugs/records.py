"""Bugs in what a record holds, and in how the ways in share what they know."""

from dataclasses import replace
from unittest.mock import patch

from ray_reaper.controller.manager import Manager
from ray_reaper.core.evidence import case
from ray_reaper.core.evidence.activity import Idle
from ray_reaper.core.holds import NO_HOLDS
from ray_reaper.core.state import transitions
from ray_reaper.store.documents import Documents
from ray_reaper.sweep import reconcile
from ray_reaper.views import conditions
from tests.simulation.bugs.planting import bug, wrapped

_USED = "was used within its TTL"


def _peers_with(**changes):
    return wrapped(Documents, "peers_of", lambda real, *given: replace(real(*given), **changes))


@bug(_USED, episode="sweep_sees_work_that_ends_before_the_operator_looks")
def what_another_sweeper_saw_is_ignored():
    return _peers_with(seen={})


@bug("was protected", episode="the_operator_holds_a_cluster_that_others_would_reap")
def the_operators_holds_bind_nobody_else():
    return _peers_with(holds=NO_HOLDS)


@bug("was protected", episode="sweep_holds_a_cluster_that_the_operator_would_reap")
def the_holds_of_sweep_bind_nobody_else():
    return _peers_with(holds=NO_HOLDS)


@bug("was paused", episode="the_operator_is_stopped_and_others_sweep")
def the_emergency_stop_binds_nobody_else():
    return _peers_with(stop=None)


@bug("orphan kept", episode="a_policy_with_holds_is_deleted")
def a_deleted_policys_copy_stays_in_the_store():
    async def nothing(*_):
        pass

    return patch.object(Manager, "_withdraw", nothing)


@bug("was protected", episode="the_operator_loses_its_store_while_a_cluster_is_kept")
def the_operator_forgets_that_it_had_a_store():
    def on_new(real, self, served, loaded, version):
        real(self, served, loaded._replace(state=replace(loaded.state, store=None)), version)

    return wrapped(Manager, "on_new", on_new)


@bug("had a living holder", episode="the_store_refuses_only_writes")
def a_lease_lapses_while_the_store_refuses_writes():
    return wrapped(case, "read_lease", lambda real, cluster, store, _: real(cluster, store, None))


@bug("blind but green", episode="the_store_refuses_only_writes")
def refused_writes_are_not_reported():
    return wrapped(
        conditions, "_store", lambda real, result, plan: real(replace(result, unwritable=None), plan)
    )


@bug(_USED, episode="an_idle_cluster_gets_more_machines")
def a_pool_that_grows_is_no_sign_of_life():
    return wrapped(case, "observed", lambda real, last, *more: real(last._replace(pool_sizes=()), *more))


@bug(_USED, episode="an_idle_cluster_is_rebooted")
def a_reboot_is_no_sign_of_life():
    def observed(real, last, cluster, *more):
        return real(last, replace(cluster, state="RUNNING"), *more)

    return wrapped(case, "observed", observed)


@bug(_USED, episode="an_idle_cluster_runs_a_job_by_a_wrong_clock")
def an_end_in_the_future_is_ignored():
    def observed(real, last, cluster, activity, *more):
        return real(last, cluster, Idle(activity.last_end) if isinstance(activity, Idle) else activity, *more)

    return wrapped(case, "observed", observed)


@bug(_USED, episode="a_selector_is_mistyped_as_an_application_is_redeployed")
def a_record_ends_when_its_cluster_is_not_selected():
    def after_judging(real, state, decisions, *more):
        return real(state if decisions else replace(state, records={}), decisions, *more)

    return wrapped(transitions, "after_judging", after_judging)


@bug("no outcome", episode="a_delete_ends_after_its_timeout")
def a_late_end_is_not_counted():
    return patch.object(reconcile, "end_late", lambda *_: None)


@bug("counted but not gone", episode="a_delete_ends_after_its_timeout")
def a_late_end_is_counted_at_every_sweep():
    def end_late(real, ledger, identity, record):
        real(ledger, identity, record)
        ledger.shared.claims.gone.clear()
        ledger.update(lambda state: transitions.with_records(state, {identity: record}))

    return wrapped(reconcile, "end_late", end_late)
