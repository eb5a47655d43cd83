"""A policy's state, which is all that one sweep hands to the next. Its status is only a view of this."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from hashlib import blake2b

from pydantic import AwareDatetime

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Entry, StoredHold
from ray_reaper.core.cluster import Identity, RayCluster
from ray_reaper.core.evidence.lease import Outage
from ray_reaper.core.scope.reach import EVERYWHERE, Places, Reach
from ray_reaper.core.state.record import Record, Seen, merged

MOST_RECORDS = 10_000
# For a record whose cluster is not seen, and for a document that is not written.
REMEMBERED_FOR = timedelta(days=30)
_NOTHING_SEEN = Seen()


class Kind(StrEnum):
    PLANNED = "Planned"
    SAVED = "Saved"
    REAPED = "Reaped"
    STILL_BILLING = "StillBilling"
    USED_AGAIN = "UsedAgain"
    BREAKER_TRIPPED = "TooManyUnknown"


@dataclass(frozen=True, slots=True)
class Change:
    """Something for an event and a notice to tell."""

    kind: Kind
    entry: Entry | None = None  # of the cluster concerned; the breaker has none
    labels: Mapping[str, str] = field(default_factory=dict)  # the cluster's, which say whose it is


@dataclass(frozen=True, slots=True)
class TrialTotals:
    since: AwareDatetime
    digest: str  # of what the spec reaps; empty once dryRun is off and the trial has ended
    would_have_reaped: int = 0
    used_again: int = 0
    used_again_clusters: tuple[Entry, ...] = ()
    uncounted: int = 0  # at the last sweep, for want of a record
    # These three count only the clusters that are no longer watched.
    past_unobserved: int = 0
    past_unpriced: int = 0
    past_dollars: float = 0.0


@dataclass(frozen=True, slots=True)
class PolicyState:
    """It is stored, so a new field needs a default."""

    policy: str = ""  # namespace/name
    records: Mapping[Identity, Record] = field(default_factory=dict)
    left_out: int = 0  # selected clusters that got no record at the last sweep
    # Records were lost or left out until then, so a cluster without one may have been in use.
    forgotten_at: AwareDatetime | None = None
    last_full: AwareDatetime | None = None  # the last sweep at which some record found no room
    last_sweep: AwareDatetime | None = None
    sweep_before: AwareDatetime | None = None
    departed: tuple[tuple[Identity, Record], ...] = ()  # ended records, until their usage is written
    project_labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by `Record.project`

    reaped_total: int = 0
    recent_deletes: tuple[Entry, ...] = ()
    trial: TrialTotals | None = None
    news: tuple[Change, ...] = ()  # that no delivered notice has told. Planned clusters are in the records
    no_notice_before: AwareDatetime | None = None  # as the webhook asked

    # How things stood at the last sweep, to tell what has changed since.
    selection_digest: str = ""
    dry_run: bool = True
    paused: bool = False  # by a person
    breaker_generation: int | None = None  # under which maxNoHeader tripped, while it holds
    leases_doubted: bool = False  # by maxLapsed
    last_served: str = ""  # the project at which maxDeletes ran out

    store: str | None = None  # the one that it has had, or "" if its URL is not known
    last_good_write: AwareDatetime | None = None  # by the store's clock
    outage: Outage | None = None  # the store's latest

    # What binds everyone who reads the document.
    holds: tuple[StoredHold, ...] = ()
    reach: Reach = EVERYWHERE  # the policy's projects
    allowance: Reach = EVERYWHERE  # of its namespace
    stop: str | None = None  # the operator's emergency stop, in words
    operator: str = ""  # tells one operator's copies in a store from another's

    # Only `sweep` needs these, since it has no API server to number a policy's edits.
    generation: int = 0
    spec_digest: str = ""
    earlier_specs: tuple[str, ...] = ()


def last_swept(state: PolicyState, record: Record) -> datetime | None:
    """Return when a sweep last selected the cluster. A second look after that sweep does not count."""
    return min(filter(None, (record.seen.listed_at, state.last_sweep)), default=None)


def may_have_seen(state: PolicyState, cluster: RayCluster) -> Seen:
    """Return what must be assumed of a cluster that the policy has no record of."""
    if not (state.last_full or state.forgotten_at):
        return _NOTHING_SEEN
    created = cluster.create_time
    was_left_out = state.last_full is not None and (created is None or created <= state.last_full)
    return Seen(activity="busy" if was_left_out else None, last_used=state.forgotten_at)


def forgotten_by(states: Iterable[PolicyState], clusters: Sequence[RayCluster]) -> dict[Identity, Seen]:
    """Return what these policies may have seen of each cluster, and not kept."""
    found, unknown = dict[Identity, Seen](), Places()
    for state in (each for each in states if each.forgotten_at or each.last_full):
        for cluster in (each for each in clusters if each.identity not in state.records):
            if state.reach.may_contain(cluster, unknown) and state.allowance.may_contain(cluster, unknown):
                found[cluster.identity] = merged(
                    may_have_seen(state, cluster), found.get(cluster.identity, Seen())
                )
    return found


def digest(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)
    return blake2b(text.encode(), digest_size=8).hexdigest()


def selection_digest(spec: PolicySpec) -> str:
    """Return a digest of what the verdicts are about. Defaults are left out, so a new field changes none."""
    fields = {"project", "scope", "registry", "selector"}
    return digest(spec.model_dump(include=fields, by_alias=True, exclude_defaults=True))


def rules_digest(spec: PolicySpec) -> str:
    """Return a digest of all that decides what the policy reaps."""
    unrelated = {"dry_run", "interval", "suspend", "notify", "prices", "quota", "delete_timeout"}
    given = spec.model_dump(exclude=unrelated, exclude_defaults=True)
    given.get("limits", {}).pop("concurrency", None)
    return digest(given)
