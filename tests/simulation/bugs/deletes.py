"""Bugs on the way from a plan to a verified delete."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

from ray_reaper.api.status import Outcome
from ray_reaper.backends.kube.backend import KubernetesBackend, Term
from ray_reaper.backends.lasting import LastingBackend
from ray_reaper.cli.named import drain
from ray_reaper.cloud.calls.rate_limit import Purpose, RateLimit
from ray_reaper.core import gate, windows
from ray_reaper.core.decision import Result
from ray_reaper.sweep import delete
from ray_reaper.sweep.ledger import Ledger
from ray_reaper.views import conditions
from tests.simulation.bugs.planting import bug, wrapped


def gate_sees(change):
    return wrapped(delete, "why_not_delete", lambda real, snapshot: real(change(snapshot)))


@bug("in use", "held", "outside the window", episode="ambush: hold")
def the_gate_trusts_the_plan():
    return gate_sees(lambda snapshot: replace(snapshot, fresh=snapshot.planned))


@bug("paused", episode="ambush: pause")
def the_gate_ignores_the_pause():
    async def read(real, self):
        return None, (await real(self))[1]

    return wrapped(Term, "_read", read)


@bug("old spec", episode="ambush: edit")
def the_gate_ignores_an_edit():
    async def authority(real, self, order):
        found = await real(self, order)
        return replace(found, forbidden=None) if found.forbidden == "the policy was changed" else found

    return wrapped(KubernetesBackend, "authority", authority)


@bug("dry run", "unplanned", episode="a_dry_run_is_left_alone")
def a_dry_run_deletes():
    async def commit(real, self, plan):
        await real(self, plan)
        return plan.due

    return wrapped(LastingBackend, "commit", commit)


@bug("outside the window", episode="ambush: close_the_window")
def windows_are_ignored():
    return patch.object(windows, "is_open", lambda *_: True)


@bug("Ray unheeded", episode="a_finished_runs_ray_is_busy")
@contextmanager
def a_drain_does_not_wait_for_ray():
    with (
        patch.object(gate, "ray_objection", lambda *_: None),
        patch.object(drain, "ray_objection", lambda *_: None),
    ):
        yield


@bug("in use", "unconfirmed", episode="ambush: serve_then_go_silent")
def a_second_look_is_forgotten():
    return patch.object(Ledger, "refused", lambda *_: None)


@bug("counted but not gone", episode="ambush: crash")
def an_unverified_delete_counts():
    async def trust_the_call(cloud, cluster, timeout):
        return Result(Outcome.REAPED, "accepted", cloud.now())

    return patch.object(delete, "verify_gone", trust_the_call)


@bug("counted but not ours", episode="a_launcher_deletes_its_cluster_as_ours_is_turned_away")
def a_delete_that_was_not_accepted_counts():
    def verify(self, cluster):
        return delete.verify_gone(self._cloud, cluster, self._spec.delete_timeout)

    return patch.object(delete.Deleter, "_after_stopping", verify)


@bug("never started", "orphan kept", episode="the_registry_is_slow_and_a_dashboard_hangs")
def a_slow_answer_is_always_too_old():
    return patch.object(gate, "ANY_ANSWER_FRESH_FOR", 10.0)


@bug("silently stuck", episode="a_namespace_with_holds_cannot_be_listed")
def a_delete_that_does_not_start_is_not_reported():
    return patch.object(conditions, "not_started", lambda *_: [])


@bug("rate limit", episode="a_dry_run_eats_the_rate_limit")
def there_is_no_rate_limit():
    return patch.object(RateLimit, "_fits", lambda *_: True)


@bug("never started", episode="a_dry_run_eats_the_rate_limit")
def listings_can_use_up_the_rate_limit():
    def fits(self, purpose):
        return sum(self._taken.values()) + 20 * (purpose in (Purpose.LOOK, Purpose.POLL)) < self._calls

    return patch.object(RateLimit, "_fits", fits)
