"""The one definition of a RayReapPolicy's spec. The CRD and the field reference are made from it."""

from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, StrictBool, StrictInt, field_validator, model_validator

from ray_reaper.api.hold import Hold
from ray_reaper.api.override import Override
from ray_reaper.api.registry import Registry
from ray_reaper.api.scope import Scope
from ray_reaper.api.section import BLANK, Section
from ray_reaper.api.selector import Selection, Selector
from ray_reaper.api.values import fields, places
from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.regions import VERTEX_REGIONS
from ray_reaper.api.values.schema import RULES, Schema, rule

GROUP = "rayreaper.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"
KIND = "RayReapPolicy"
PLURAL = "rayreappolicies"
STATE_KIND = "RayReapState"
STATE_PLURAL = "rayreapstates"


def _as_written(default: object, description: str) -> Any:
    """Return a field whose default is as a user would write it ("5m"), which mypy would refuse in Field."""
    return Field(default, description=description)


class Limits(Section):
    may_be_null = ("concurrency",)

    max_deletes: StrictInt = Field(
        50, ge=0, le=1_000_000, description="The most deletes that one sweep starts; 0 deletes nothing."
    )
    max_no_header: StrictInt = Field(
        5,
        ge=0,
        le=1_000_000,
        description="If more clusters than this have no row in the registry, it may be wrong, "
        "so none of them is reaped.",
    )
    max_lapsed: StrictInt = Field(
        5,
        ge=0,
        le=1_000_000,
        description="More running clusters with a lapsed lease than this means that launchers may be "
        "unable to renew: only those that Ray calls idle are reaped.",
    )
    concurrency: fields.Amount = _as_written(
        "auto", description="Deletes being checked and sent at once: 8, 2..16, auto or auto..16."
    )


class Window(Section):
    days: tuple[fields.Weekday, ...] | None = Field(
        None, min_length=1, max_length=7, description="The days on which it opens. Default: every day."
    )
    opens: fields.TimeOfDay = Field(alias="from", description='When it opens, such as "22:00".')
    closes: fields.TimeOfDay = Field(
        alias="to", description='When it closes: on the next day if earlier than from; "24:00" is midnight.'
    )
    time_zone: fields.TimeZone = _as_written("UTC", description="An IANA time zone, such as Europe/Oslo.")

    @model_validator(mode="after")
    def _has_a_length(self) -> Self:
        if self.opens == timedelta(hours=24):
            raise ValueError('a window cannot open at 24:00: write "00:00", and the next day')
        if self.opens == self.closes:
            raise ValueError('from and to are the same: for a whole day write from "00:00", to "24:00"')
        return self


class SecretRef(Section):
    may_be_null = ("key",)

    name: fields.SecretName = Field(description="A Secret in the policy's namespace.")
    key: fields.SecretKey = Field("url", description="The key that holds the webhook's URL.")


class Owners(Section):
    label: fields.LabelKey = Field(
        description="The label whose value names a cluster's owner, such as owner."
    )
    mentions: dict[fields.LabelKey, fields.ChatId] | None = Field(
        None,
        max_length=1000,
        description="For each value of that label, whom a warning mentions, such as {alice: U024BE7LH}.",
    )


class Notify(Section):
    may_be_null = ("format",)

    secret_ref: SecretRef = Field(description="Where the webhook's URL is kept.")
    format: fields.MessageFormat = Field("slack", description="The shape of the message: slack or json.")
    required: StrictBool | None = Field(
        None,
        description="Start warnBefore only once the webhook has taken a notice that names the cluster. "
        "Default: true for a cluster whose warnBefore is above zero.",
    )
    owners: Owners | None = Field(None, description="How to tell whose cluster it is, and to mention them.")


_NEEDS_SELECTOR = "without a registry, say which clusters are meant: set selector.matchLabels or matchAll"
_NEEDS_A_RULE = "without a registry, nothing would ever be reaped: set idleTTL or maxAge, or leases: true"
_NEEDS_A_PLACE = "say where to sweep: set project, such as project: acme-ml, or scope"
_ONE_PLACE = "project and scope exclude each other: move the project into scope.projects"
_NOT_WITH_SCOPE = "{} belongs to one project, so it cannot be used with scope: give it a policy of its own"
_ALL_ALONE = "all stands for every region: write regions: [all], or list the regions without it"
_NEEDS_A_PREFIX = f"selector.namePrefix {BLANK}"
_NEEDS_IDLE_TTL = "connectedIdleTTL needs idleTTL: set that too, such as idleTTL: 4h"
_OWN_NAMES = "each override needs a name of its own, other than policy and label, such as big-gpus"
_UNDER_MIN_AGE = "m is minutes, so write 30d for a month, or lower minAge"
_NO_PLAIN_MIN_AGE = (
    f"!has(self.minAge) || type(self.minAge) == int || !self.minAge.trim().matches('{fields.GO_DURATION}')"
)
_QuotaOfRegion = Annotated[
    dict[fields.QuotaResource, Annotated[StrictInt, Field(ge=0, le=1_000_000_000)]], Field(max_length=16)
]


class PolicySpec(Section):
    """Which Ray clusters to watch, and when one of them is an orphan."""

    schema_extra: ClassVar[Schema] = {
        RULES: [
            rule(
                "has(self.registry) || has(self.selector) && (has(self.selector.matchLabels)"
                " || has(self.selector.matchAll) && self.selector.matchAll)",
                _NEEDS_SELECTOR,
            ),
            rule(
                "has(self.registry) || has(self.idleTTL) || has(self.maxAge)"
                " || has(self.leases) && self.leases || has(self.overrides) && size(self.overrides) > 0",
                _NEEDS_A_RULE,
            ),
            rule(
                "has(self.idleTTL) || !has(self.connectedIdleTTL) && (!has(self.overrides)"
                " || self.overrides.all(each, has(each.idleTTL) || !has(each.connectedIdleTTL)))",
                _NEEDS_IDLE_TTL,
            ),
            rule(
                "!has(self.overrides) || self.overrides.all(each, !(each.name in ['policy', 'label'])"
                " && self.overrides.exists_one(other, other.name == each.name))",
                _OWN_NAMES,
            ),
            rule("has(self.project) || has(self.scope)", _NEEDS_A_PLACE),
            rule("!(has(self.project) && has(self.scope))", _ONE_PLACE),
            rule("!(has(self.scope) && has(self.registry))", _NOT_WITH_SCOPE.format("registry")),
            rule("!(has(self.scope) && has(self.quota))", _NOT_WITH_SCOPE.format("quota")),
            rule(
                "self.regions.all(region, region.trim().lowerAscii() == 'all')"
                " || self.regions.all(region, region.trim().lowerAscii() != 'all')",
                _ALL_ALONE,
            ),
            rule(
                "has(self.registry) || !has(self.selector) || !has(self.selector.namePrefix)"
                " || self.selector.namePrefix != ''",
                _NEEDS_A_PREFIX,
            ),
            rule(
                f"{_NO_PLAIN_MIN_AGE} || !has(self.maxAge) || type(self.maxAge) == int"
                f" || !self.maxAge.trim().matches('{fields.GO_DURATION}')"
                " || duration(self.maxAge.trim()) >= duration(self.minAge.trim())",
                f"maxAge is less than minAge: {_UNDER_MIN_AGE}",
            ),
            # minAge is read once, outside the loop, to fit older servers' cost budget.
            rule(
                f"{_NO_PLAIN_MIN_AGE} || !has(self.overrides) || [duration(self.minAge.trim())].all(floor,"
                " self.overrides.all(each, !has(each.maxAge)"
                f" || !each.maxAge.trim().matches('{fields.GO_DURATION}')"
                " || duration(each.maxAge.trim()) >= floor))",
                f"an override's maxAge is less than minAge: {_UNDER_MIN_AGE}",
            ),
        ]
    }
    may_be_null = ("dryRun", "connectedIdleTTL", "maxAge", "deleteTimeout", "prices", "quota")
    obeys_labels: ClassVar[bool] = True  # whether ray-reaper-idle-ttl and ray-reaper-max-age apply

    project: places.Project | None = Field(
        None, description="The Google Cloud project's id or number. Set this or scope."
    )
    scope: Scope | None = Field(
        None, description="Many projects, in place of project. It cannot be used with registry or quota."
    )
    written_regions: tuple[places.RegionOrAll, ...] = Field(
        alias="regions",
        min_length=1,
        max_length=64,
        description="The regions to sweep, such as us-central1, or [all].",
    )
    dry_run: StrictBool = Field(True, description="Plan and report, but delete nothing.")
    interval: fields.Interval = _as_written(
        "5m", description="The time between the starts of two sweeps, at least 1s; 0 turns the policy off."
    )
    suspend: StrictBool = Field(False, description="Make no sweep at all. The holds still protect.")
    min_age: fields.Duration = _as_written(
        "30m", description="A younger cluster is reaped only on proof that its launcher is done."
    )
    max_ttl: fields.PositiveDuration | None = Field(
        None,
        alias="maxTTL",
        description="How long a cluster may stay after its run or lease ends. It never touches a live run, "
        "and needs a registry or leases. Default: reap at once.",
    )
    idle_ttl: fields.TTL | None = Field(
        None,
        alias="idleTTL",
        description="Reap after this long with no work on Ray, even if its run is still live; or never.",
    )
    connected_idle_ttl: fields.TTL | None = Field(
        None,
        alias="connectedIdleTTL",
        description="Reap after this long with a notebook connected that runs nothing on Ray. "
        "It needs idleTTL, and the longer of the two applies. Default: never.",
    )
    max_age: fields.TTL | None = Field(
        None, description="Reap at this age, even if the cluster is busy. At least minAge, or never."
    )
    overrides: tuple[Override, ...] | None = Field(
        None,
        max_length=32,
        description="Other lifetimes for some clusters. The first that matches wins, "
        "and what it leaves out is the policy's.",
    )
    leases: StrictBool = Field(
        False, description="Reap a cluster whose lease was released or has lapsed. It needs a store."
    )
    confirmations: StrictInt = Field(
        3, ge=1, le=100, description="Sweeps in a row that must agree before an inferred verdict acts."
    )
    warn_before: fields.Duration = _as_written(
        "0", description="How long an inferred verdict must also have stood, so that an owner can react."
    )
    delete_timeout: fields.PositiveDuration = _as_written(
        "5m", description="How long a delete may take before it is reported as still billing."
    )
    registry: Registry | None = Field(
        None,
        description="The BigQuery table in which launchers record their runs. "
        "Without it, set a selector, and idleTTL, maxAge or leases.",
    )
    selector: Selector | None = Field(None, description="Which Ray clusters this policy manages.")
    holds: tuple[Hold, ...] = Field((), max_length=100, description="Clusters that no policy may delete.")
    limits: Limits = _as_written({}, description="Limits on one sweep's deletes.")
    windows: tuple[Window, ...] | None = Field(
        None,
        min_length=1,
        max_length=32,
        description="The times in which deletes may start. Default: always.",
    )
    notify: Notify | None = Field(None, description="Post to a webhook when a sweep changes something.")
    prices: dict[fields.PricedType, fields.Price] | None = Field(
        None,
        max_length=128,
        description="US dollars an hour for a type of machine, accelerator or disk (one GiB), "
        "in place of the built-in price.",
    )
    quota: dict[places.Region, _QuotaOfRegion] | None = Field(
        None,
        max_length=64,
        description="Each region's quota, such as {us-central1: {cpus: 96, NVIDIA_TESLA_T4: 12}}.",
    )

    @field_validator("written_regions")
    @classmethod
    def _without_repeats(cls, regions: tuple[str, ...]) -> tuple[str, ...]:
        if places.ALL_REGIONS in regions and len(set(regions)) > 1:
            raise ValueError(_ALL_ALONE)
        return tuple(dict.fromkeys(regions))

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if self.project is None and self.scope is None:
            raise ValueError(_NEEDS_A_PLACE)
        if self.scope and self.project:
            raise ValueError(_ONE_PLACE)
        if self.scope and (self.registry or self.quota is not None):
            raise ValueError(_NOT_WITH_SCOPE.format("registry" if self.registry else "quota"))
        return self

    @model_validator(mode="after")
    def _fields_agree(self) -> Self:
        if self.registry is None:
            if not (self.selector and (self.selector.match_labels or self.selector.match_all)):
                raise ValueError(_NEEDS_SELECTOR)
            if not (self.idle_ttl or self.max_age or self.leases or self.overrides):
                raise ValueError(_NEEDS_A_RULE)
            # With a registry it means that a name is the run id. Without one it would select every name.
            if self.selector.name_prefix == "":
                raise ValueError(_NEEDS_A_PREFIX)
        return self

    @model_validator(mode="after")
    def _lifetimes_agree(self) -> Self:
        names = ["policy", "label", *(override.name for override in self.overrides or ())]
        if len(set(names)) < len(names):
            raise ValueError(_OWN_NAMES)
        lifetimes: list[PolicySpec | Override] = [self, *(self.overrides or ())]
        for each in lifetimes:
            where = f"the override {each.name}: " if isinstance(each, Override) else ""
            if each.connected_idle_ttl and not (each.idle_ttl or self.idle_ttl):
                raise ValueError(where + _NEEDS_IDLE_TTL)
            if each.max_age and each.max_age < self.min_age:
                raise ValueError(
                    f"{where}maxAge ({format_duration(each.max_age)}) is less than minAge "
                    f"({format_duration(self.min_age)}): {_UNDER_MIN_AGE}"
                )
        return self

    @property
    def all_regions(self) -> bool:
        return places.ALL_REGIONS in self.written_regions

    @property
    def regions(self) -> tuple[str, ...]:
        """The regions to sweep, with `all` spelt out."""
        if not self.all_regions:
            return self.written_regions
        return (*VERTEX_REGIONS, *sorted(set(self.written_regions) - {places.ALL_REGIONS, *VERTEX_REGIONS}))

    @property
    def suspended(self) -> bool:
        return self.suspend or not self.interval

    @property
    def registry_project(self) -> str:
        """Empty with a scope, which has no registry."""
        return (self.registry and self.registry.project) or self.project or ""

    @cached_property
    def selection(self) -> Selection:
        given = self.selector or Selector.model_construct()
        labels, prefix, owner = {}, "", ""
        if self.registry:
            labels = {} if given.match_all else {"app": "scale-forecasting"}
            prefix = "" if given.run_id_label else "sf-ray-"
            owner = "registry"
        return Selection(
            labels=given.match_labels or labels,
            name_prefix=prefix if given.name_prefix is None else given.name_prefix,
            owner_label=owner if given.owner_label is None else given.owner_label,
            run_id_label=given.run_id_label or "",
        )
