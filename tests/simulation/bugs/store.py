"""Bugs in leases and keeps."""

from dataclasses import replace
from unittest.mock import patch

from ray_reaper.core.evidence import case
from ray_reaper.core.evidence.case import Case
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.store import StoreEvidence
from ray_reaper.sweep.gather import StoreSource
from ray_reaper.sweep.services import Cloud
from tests.simulation.bugs.deletes import gate_sees
from tests.simulation.bugs.planting import bug, wrapped


def _store_says(change):
    async def read(real, self, clusters):
        answer = await real(self, clusters)
        return answer and change(answer, self.now())

    return wrapped(Cloud, "read_store", read)


@bug("leased", episode="a_launcher_renews_while_its_ray_is_idle")
def idle_ttl_overrides_a_lease():
    return patch.object(case, "read_lease", lambda *_: None)


@bug("leased", episode="the_store_is_away_for_longer_than_a_ttl")
def a_lease_gets_no_fresh_ttl_after_an_outage():
    return wrapped(case, "read_lease", lambda real, cluster, store, _: real(cluster, store, None))


@bug("orphan kept", episode="a_launcher_is_killed")
def a_live_row_outlasts_its_lease():
    ended = Case.lease_ended.fget
    return patch.object(
        Case, "lease_ended", property(lambda self: ended(self) and not (self.runs and self.runs.live))
    )


@bug("kept", episode="ambush: keep")
def a_keep_is_read_only_for_the_plan():
    return gate_sees(lambda snapshot: replace(snapshot, fresh=snapshot.planned))


@bug("store unread", episode="ambush: take_the_store_away")
def a_store_that_cannot_be_read_is_empty():
    async def ask(real, self, cases):
        evidence = await real(self, cases)

        def emptied(facts):
            facts = evidence(facts)
            is_unread = isinstance(facts.store, Failure)
            return replace(facts, store=StoreEvidence(facts.now, None, {}, {})) if is_unread else facts

        return emptied

    return wrapped(StoreSource, "ask", ask)


@bug("paused", episode="ambush: pause_in_the_store")
def the_stores_pause_is_ignored():
    return _store_says(
        lambda answer, _: replace(answer, paused=None) if isinstance(answer, StoreEvidence) else answer
    )
