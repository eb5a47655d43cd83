"""When so many clusters look orphaned at once that the evidence itself is in doubt."""

from collections.abc import Sequence
from typing import NamedTuple

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Reason
from ray_reaper.core.cluster import Identity
from ray_reaper.core.evidence.activity import Idle
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.runs import RegistryRows
from ray_reaper.core.rules import Ruling


class Doubts(NamedTuple):
    headerless: bool  # there are, or lately were, too many headerless clusters to trust the registry
    lapsed: frozenset[Identity]  # if there are so many that launchers may be unable to write

    def cover(self, ruling: Ruling) -> bool:
        if ruling.reason is Reason.NO_HEADER:
            return self.headerless
        return ruling.case.cluster.identity in self.lapsed


def doubts_about(condemned: Sequence[Ruling], spec: PolicySpec, facts: Facts, was_tripped: bool) -> Doubts:
    headerless = sum(ruling.reason is Reason.NO_HEADER for ruling in condemned)
    trusted = isinstance(facts.registry, RegistryRows) and not facts.registry.table_is_empty
    still_tripped = was_tripped and not (headerless == 0 and trusted and not facts.unread)
    lapsed = frozenset(ruling.case.cluster.identity for ruling in condemned if _may_be_alive(ruling))
    return Doubts(
        headerless=headerless > spec.limits.max_no_header or still_tripped,
        lapsed=lapsed if len(lapsed) > spec.limits.max_lapsed else frozenset(),
    )


def _may_be_alive(ruling: Ruling) -> bool:
    """Return whether it is a lapse that Ray does not bear out."""
    running = ruling.reason is Reason.LEASE_LAPSED and ruling.case.cluster.may_run_ray
    return running and not isinstance(ruling.case.activity, Idle)
