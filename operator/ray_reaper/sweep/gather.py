"""Gathering evidence on clusters. The plan and the second look both do it here."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from ray_reaper.api.policy import PolicySpec
from ray_reaper.cloud.calls.shared import SharedCall
from ray_reaper.core.cluster import Identity, RayCluster
from ray_reaper.core.evidence.activity import Activity
from ray_reaper.core.evidence.case import Case
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.lease import Standing
from ray_reaper.core.rules import needs_registry
from ray_reaper.sweep.ledger import Ledger
from ray_reaper.sweep.places import PlaceSource, ProjectLabelSource
from ray_reaper.sweep.services import Cloud

# Adds a source's answer to the facts.
Evidence = Callable[[Facts], Facts]


class Source(Protocol):
    async def ask(self, cases: Sequence[Case]) -> Evidence:
        """Ask about the clusters whose verdict it could change. A failure is returned, not raised."""


async def gather_evidence(sources: Sequence[Source], cases: Sequence[Case], facts: Facts) -> Facts:
    """Ask the sources side by side, so that a slow one does not make another's answer old."""
    for evidence in await asyncio.gather(*(source.ask(cases) for source in sources)):
        facts = evidence(facts)
    return facts


def sources_before_ray(spec: PolicySpec, ledger: Ledger, remembers: bool) -> list[Source]:
    cloud = ledger.cloud
    return [
        StoreSource(cloud, ledger.key, ledger.inventory.listed_since),
        PlaceSource.for_plan(cloud),
        *([ProjectLabelSource(cloud.finder)] if remembers and cloud.history and cloud.finder else []),
        *([RegistrySource(cloud, spec)] if spec.registry else []),
    ]


def ray_for_plan(ledger: Ledger) -> "RaySource":
    # If there is no time to ask every dashboard, those of the clusters that are about to go come first.
    due = {key for key, record in ledger.state.records.items() if record.planned}
    return RaySource(ledger.cloud, partial(ledger.cloud.ask_rays, due=due, asker=ledger.key))


def sources_for_second_look(spec: PolicySpec, ledger: Ledger) -> list[Source]:
    cloud = ledger.cloud

    async def at_once(clusters: Sequence[RayCluster]) -> dict[Identity, Activity]:
        # Not through the sweeps' queue, where hung dashboards would hold up every delete.
        return {cluster.identity: await cloud.ask_ray(cluster) for cluster in clusters}

    return [
        StoreSource(cloud, ledger.key),
        WriteProbe(cloud),
        PlaceSource.for_second_look(cloud),
        *([RegistrySource(cloud, spec)] if spec.registry else []),
        RaySource(cloud, at_once),
    ]


@dataclass(frozen=True, slots=True)
class StoreSource:
    """The store, and other policies' documents. It is asked even with no cluster, since a pause must show."""

    cloud: Cloud
    own_key: str = ""  # of the document of the policy that asks
    since: float | None = None  # a reading of the documents that began after this time may be reused

    async def ask(self, cases: Sequence[Case]) -> Evidence:
        cloud, clusters = self.cloud, [case.cluster for case in cases]
        store, unread = await asyncio.gather(cloud.read_store(clusters), cloud.documents.refresh(self.since))
        store = store if isinstance(store, Failure) else unread or store
        peers = cloud.documents.peers_of(self.own_key, clusters)
        return lambda facts: replace(facts, store=store or facts.store, peers=peers)


@dataclass(frozen=True, slots=True)
class WriteProbe:
    """Tests that the store takes writes. If it does not, a living launcher could not renew its lease."""

    cloud: Cloud

    async def ask(self, cases: Sequence[Case]) -> Evidence:
        lapsed = any(case.lease and case.lease.standing is Standing.LAPSED for case in cases)
        return partial(replace, unwritable=await self.cloud.documents.try_writing() if lapsed else None)


class RegistrySource:
    """Second looks that begin together share one query."""

    def __init__(self, cloud: Cloud, spec: PolicySpec) -> None:
        self._run_ids: set[str] = set()
        self._query = SharedCall(lambda: cloud.read_registry(spec, frozenset(self._run_ids)))

    async def ask(self, cases: Sequence[Case]) -> Evidence:
        if not (run_ids := {case.run_id for case in cases if case.run_id and needs_registry(case)}):
            return lambda facts: facts
        self._run_ids |= run_ids
        return partial(replace, registry=await self._query.fresh_answer())


@dataclass(frozen=True, slots=True)
class RaySource:
    cloud: Cloud
    probe: Callable[[Sequence[RayCluster]], Awaitable[dict[Identity, Activity]]]

    async def ask(self, cases: Sequence[Case]) -> Evidence:
        began, clusters = self.cloud.now(), [case.cluster for case in cases if case.cluster.may_run_ray]
        return partial(replace, activity=await self.probe(clusters), probed_at=began)
