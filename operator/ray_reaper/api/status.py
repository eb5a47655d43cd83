"""A RayReapPolicy's status, and the verdicts, reasons and outcomes that plans use."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel


class Verdict(StrEnum):
    REAP = "Reap"
    KEEP = "Keep"


class Reason(StrEnum):
    OTHER_REGISTRY = "OtherRegistry"
    PROTECTED = "Protected"
    STORE_UNAVAILABLE = "StoreUnavailable"
    NOT_RUN_DERIVED = "NotRunDerived"
    STOPPING = "Stopping"
    REGISTRY_UNAVAILABLE = "RegistryUnavailable"
    OWNER_UNKNOWN = "OwnerUnknown"
    LEASE_HELD = "LeaseHeld"
    LEASE_UNKNOWN = "LeaseUnknown"
    LEASE_RELEASED = "LeaseReleased"
    LEASE_LAPSED = "LeaseLapsed"
    RUN_FINISHED = "RunFinished"
    MAX_AGE_EXCEEDED = "MaxAgeExceeded"
    LABEL_INVALID = "LabelInvalid"
    CONNECTED_IDLE = "ConnectedIdle"
    BUSY = "Busy"
    TOO_YOUNG = "TooYoung"
    WITHIN_TTL = "WithinTTL"
    IDLE = "Idle"
    SUPERSEDED = "Superseded"
    RUN_LIVE = "RunLive"
    UNKNOWN_STATUS = "UnknownStatus"
    REGISTRY_EMPTY = "RegistryEmpty"
    RAY_UNREACHABLE = "RayUnreachable"
    NO_HEADER = "NoHeader"
    TOO_MANY_UNKNOWN = "TooManyUnknown"
    CONFIRMING = "Confirming"
    OUTSIDE_WINDOW = "OutsideWindow"
    OVER_BUDGET = "OverBudget"


class Outcome(StrEnum):
    REAPED = "Reaped"
    ALREADY_GONE = "AlreadyGone"
    REPLACED = "Replaced"
    SPARED = "Spared"
    STILL_BILLING = "StillBilling"


class Mode(StrEnum):
    SUSPENDED = "Suspended"
    PAUSED = "Paused"
    DRY_RUN = "DryRun"
    ENFORCE = "Enforce"


Time = Annotated[str, Field(json_schema_extra={"format": "date-time"})]


class StatusPart(BaseModel):
    """Part of a status. Unknown keys are ignored, so that an older version can read a newer status."""

    model_config = ConfigDict(
        alias_generator=to_camel, defer_build=True, frozen=True, populate_by_name=True, extra="ignore"
    )

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Entry(StatusPart):
    name: str = Field(description="The cluster's name.")
    project: str = Field(default="", description="Its project.")
    region: str = Field(description="Its region.")
    state: str = Field(description="Its state on Vertex AI.")
    create_time: Time | None = Field(default=None, description="When it was created.")
    verdict: Verdict = Field(description="Reap or Keep.")
    reason: Reason = Field(description="The rule or limit that decided.")
    message: str = Field(description="The reason, for a person.")
    hourly_cost: str | None = Field(default=None, description="US dollars, estimated; absent if unknown.")
    cost_basis: str | None = Field(
        default=None,
        description="Why hourlyCost is no list price: minimum, estimated, policy or otherRegion.",
    )
    activity: str | None = Field(default=None, description="busy, connected, idle or unknown.")
    last_used: Time | None = Field(default=None, description="Its last sign of life.")
    lifetime: str | None = Field(default=None, description="policy, label, or the name of an override.")
    reap_at: Time | None = Field(
        default=None, description="When a running TTL or a waiting verdict is expected to act."
    )
    outcome: Outcome | None = Field(default=None, description="How its delete ended.")
    end_time: Time | None = Field(default=None, description="When its delete ended.")

    @property
    def cluster_key(self) -> tuple[str, str, str, str | None]:
        return self.project, self.region, self.name, self.create_time


class Summary(StatusPart):
    clusters: int = Field(default=0, description="Selected Ray clusters.")
    reapable: int = Field(default=0, description="Clusters with the verdict Reap.")
    kept: int = Field(default=0, description="Clusters with the verdict Keep.")
    unmanaged: int = Field(default=0, description="Ray clusters that the selector leaves out.")
    unjudged: int = Field(default=0, description="Clusters kept only because something could not be read.")
    still_billing: int = Field(default=0, description="Clusters whose delete failed or timed out.")
    projects: int | None = Field(default=None, description="Projects in the policy's scope.")
    locations: int | None = Field(default=None, description="Pairs of a project and a region.")
    skipped: int | None = Field(
        default=None, description="Locations where the API is off, or whose region the project may not use."
    )
    reaped_total: int = Field(default=0, description="Verified deletes in this policy's life.")
    wasted_per_hour: str | None = Field(
        default=None,
        description="US dollars, estimated: all that the rules would reap, before limits. "
        "Clusters of unknown price are left out; absent if that is all of them.",
    )
    unused: int = Field(default=0, description="Clusters that are idle or connected, whatever their verdict.")
    unused_per_hour: str | None = Field(
        default=None, description="US dollars, estimated: all unused clusters."
    )
    next_reap_at: Time | None = Field(default=None, description="The earliest reapAt of any cluster.")
    next_reap_count: int | None = Field(
        default=None, description="Clusters due within an interval of nextReapAt."
    )
    plan: str = Field(default="", description="The plan in one line.")


class Condition(StatusPart):
    type: str = Field(max_length=316, description="What the condition is about.")
    status: Literal["True", "False", "Unknown"] = Field(description="Whether it holds.")
    reason: str = Field(max_length=1024, description="Why, in one word.")
    message: str = Field(max_length=32768, description="Why, for a person.")
    observed_generation: int = Field(description="The spec's generation when it was set.")
    last_transition_time: Time = Field(description="When its status last changed.")


class QuotaUse(StatusPart):
    region: str = Field(description="The region.")
    resource: str = Field(description="cpus, or an accelerator type.")
    limit: int = Field(description="As given in spec.quota.")
    held: int = Field(description="By every persistent resource in the region.")
    free: int = Field(description="The limit less what is held.")
    reclaimable: int = Field(description="Held by clusters that the rules would reap.")


class StoredHold(StatusPart):
    project: str = Field(description="The project, folder or organization; empty for any.")
    name: str = Field(description="A cluster's name, or a glob.")
    region: str | None = Field(default=None, description="The region to which it is limited.")
    until: AwareDatetime | None = Field(default=None, description="When it lapses.")
    reason: str | None = Field(default=None, description="As the hold gives it.")


class Trial(StatusPart):
    since: Time = Field(description="When the spec last changed what it reaps.")
    would_have_reaped: int = Field(
        default=0, description="Clusters that reached the verdict Reap, each once."
    )
    used_again: int = Field(
        default=0,
        description="Of wouldHaveReaped, those that then showed work, a live run or a renewed lease.",
    )
    used_again_clusters: list[Entry] = Field(
        default_factory=list, max_length=20, description="The last 20 that were used again."
    )
    unobserved: int = Field(default=0, description="Of wouldHaveReaped, those whose Ray never answered.")
    avoidable_dollars: str = Field(
        default="0.00", description="US dollars that those not used again have billed since, estimated."
    )
    unpriced: int | None = Field(default=None, description="Those not used again whose price is unknown.")
    uncounted: int | None = Field(
        default=None,
        description="Clusters left out at the last sweep, because the policy cannot remember so many.",
    )


class PolicyStatus(StatusPart):
    """What the last sweep found and did."""

    observed_generation: int = Field(default=-1, description="The generation that this status describes.")
    mode: Mode | None = Field(
        default=None, description="The first that applies: Suspended, Paused, DryRun, Enforce."
    )
    last_sweep_time: Time | None = Field(default=None, description="When the last sweep started.")
    next_sweep_time: Time | None = Field(default=None, description="When the next is due.")
    last_handled_sweep_request: str | None = Field(
        default=None, description="The last rayreaper.dev/sweep-requested-at that was acted on."
    )
    summary: Summary | None = Field(default=None, description="The plan in numbers.")
    plan: list[Entry] = Field(
        default_factory=list,
        max_length=200,
        description="The clusters: first those still billing, then Reap, then Keep.",
    )
    plan_omitted: int | None = Field(default=None, description="Entries for which plan had no room.")
    unmatched_holds: list[str] | None = Field(default=None, description="The holds that cover no cluster.")
    recent_deletes: list[Entry] = Field(
        default_factory=list, max_length=20, description="The latest deletes, with their outcomes."
    )
    trial: Trial | None = Field(default=None, description="What enforcing would have done, in a dry run.")
    quota: list[QuotaUse] | None = Field(default=None, description="The use of spec.quota.")
    conditions: list[Condition] = Field(
        default_factory=list,
        description="Ready, and the conditions that explain it.",
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )
    store: str | None = Field(default=None, description="The operator's store, which commands then use too.")
    holds: list[StoredHold] | None = Field(
        default=None, description="While the policy is stalled, the holds that still apply."
    )
    # It must stay in the CRD, or the API server would drop it before it has been migrated.
    memory: dict[str, Any] | None = Field(
        default=None,
        description="The state of releases before 0.3.0, until it has moved to the RayReapState.",
    )
