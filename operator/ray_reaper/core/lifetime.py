"""How long a cluster may live: by the policy, by the first override that matches, and by its own labels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from ray_reaper.api.override import Match, Override
from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.values.durations import NEVER, format_duration
from ray_reaper.api.values.fields import parse_ttl
from ray_reaper.api.values.text import one_line
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.cost.estimate import hourly_cost
from ray_reaper.core.cost.prices import built_in_prices

IDLE_LABEL = "ray-reaper-idle-ttl"
MAX_AGE_LABEL = "ray-reaper-max-age"

_FIELDS = ("idleTTL", "connectedIdleTTL", "maxAge", "warnBefore")
_durations_of = attrgetter("idle_ttl", "connected_idle_ttl", "max_age", "warn_before")
_Durations = tuple[timedelta | None, ...]


class Span(NamedTuple):
    """One duration of a lifetime, and what set it."""

    length: timedelta
    field: str
    origin: str = ""  # empty for the policy's top level

    @property
    def ends(self) -> bool:
        return self.length < NEVER

    def __str__(self) -> str:
        return f"{self.field} {format_duration(self.length)}" + (f" ({self.origin})" if self.origin else "")


@dataclass(frozen=True, slots=True)
class Lifetime:
    source: str  # "policy", "label" or an override's name
    idle: Span | None  # None if it is not set. Unlike `never`, that lets NoHeader take a running cluster
    connected: Span  # never shorter than `idle`
    max_age: Span
    warn_before: Span
    bad_labels: tuple[str, ...] = ()  # a phrase for each
    without_bad_label: "Lifetime | None" = None  # if the idle label is the bad one


def lifetime_of(cluster: RayCluster, spec: PolicySpec) -> Lifetime:
    if spec.overrides:
        lifetimes = [_under(override, spec) for override in _may_apply(cluster, spec)]
        lifetime = _longest(lifetimes) if len(lifetimes) > 1 else lifetimes[0]
    else:
        lifetime = _under(None, spec)
    return _with_labels(lifetime, cluster, spec) if spec.obeys_labels else lifetime


def _may_apply(cluster: RayCluster, spec: PolicySpec) -> Iterator[Override | None]:
    """Yield the overrides that may match, up to the first that surely does. None is the policy itself."""
    for override in spec.overrides or ():
        answers = set(_conditions(override.match, cluster, spec))
        if False not in answers:
            yield override
        if answers == {True}:
            return
    yield None


def _conditions(match: Match, cluster: RayCluster, spec: PolicySpec) -> Iterator[bool | None]:
    """Yield whether each condition holds, or None if that cannot be told."""
    if match.labels:
        yield match.labels.items() <= cluster.labels.items()
    if match.min_hourly_cost is not None:
        # Neither an autoscaler nor a state that is not billed may move a lifetime.
        pools = tuple(pool._replace(reported=0) for pool in cluster.pools)
        cost = hourly_cost(replace(cluster, state="RUNNING", pools=pools), built_in_prices(), spec.prices)
        yield None if cost is None else round(cost, 2) >= match.min_hourly_cost
    if match.accelerators:
        kinds = [pool.accelerator_type for pool in cluster.pools if pool.accelerator_type]
        # A type that is newer than Google's client has only a number.
        known = [kind for kind in kinds if not kind.startswith("ACCELERATOR_")]
        found = any(fnmatchcase(kind, glob) for kind in known for glob in match.accelerators)
        yield found if found or (cluster.pools and known == kinds) else None
    if match.projects:
        globs = [each for each in match.projects if not each.isdigit()]
        if cluster.project_number in match.projects:
            yield True
        elif globs and cluster.project.isdigit():
            yield None  # its id is not known
        else:
            yield any(fnmatchcase(cluster.project, glob) for glob in globs)


def _under(override: Override | None, spec: PolicySpec) -> Lifetime:
    if override is None:
        return _lifetime("policy", (None,) * len(_FIELDS), _durations_of(spec))
    return _lifetime(override.name, _durations_of(override), _durations_of(spec))


@lru_cache(maxsize=1024)
def _lifetime(source: str, overriding: _Durations, inherited: _Durations) -> Lifetime:
    def span(field: str, own: timedelta | None, policys: timedelta | None) -> Span:
        if own is not None:
            return Span(own, field, f"override {source}")
        return Span(NEVER if policys is None else policys, field)

    idle, connected, max_age, warn_before = map(span, _FIELDS, overriding, inherited)
    return Lifetime(
        source=source,
        idle=idle if inherited[0] or idle.origin else None,
        connected=max(connected, idle, key=lambda each: each.length),
        max_age=max_age,
        warn_before=warn_before,
    )


def _longest(lifetimes: list[Lifetime]) -> Lifetime:
    def longest(spans: Iterator[Span]) -> Span:
        return max(spans)._replace(origin=f"the longest of {', '.join(each.source for each in lifetimes)}")

    def idle(lifetime: Lifetime) -> Span:
        return lifetime.idle or Span(NEVER, "idleTTL")

    return Lifetime(
        source=max(lifetimes, key=lambda each: (idle(each).length, each.max_age.length)).source,
        idle=longest(map(idle, lifetimes)) if any(each.idle for each in lifetimes) else None,
        connected=longest(each.connected for each in lifetimes),
        max_age=longest(each.max_age for each in lifetimes),
        warn_before=longest(each.warn_before for each in lifetimes),
    )


def _with_labels(lifetime: Lifetime, cluster: RayCluster, spec: PolicySpec) -> Lifetime:
    if MAX_AGE_LABEL in cluster.labels:
        length, bad = _read_label(cluster, MAX_AGE_LABEL)
        lifetime = replace(lifetime, bad_labels=bad)
        if (floored := max(length, spec.min_age)) < lifetime.max_age.length:
            origin = f"label {MAX_AGE_LABEL}" + (", raised to minAge" if floored > length else "")
            lifetime = replace(lifetime, source="label", max_age=Span(floored, "maxAge", origin))
    if IDLE_LABEL in cluster.labels:
        length, bad = _read_label(cluster, IDLE_LABEL)
        span = Span(length, "idleTTL", f"label {IDLE_LABEL}")
        lifetime = replace(
            lifetime,
            source="label",
            idle=span,
            connected=span,
            bad_labels=bad + lifetime.bad_labels,
            without_bad_label=lifetime if bad else None,
        )
    return lifetime


def _read_label(cluster: RayCluster, label: str) -> tuple[timedelta, tuple[str, ...]]:
    try:
        return parse_ttl(cluster.labels[label]), ()
    except ValueError:
        problem = f"its label {label}={one_line(cluster.labels[label], 63)} counts as never"
        return NEVER, (f"{problem}, since it is no duration above zero, such as 90m, 2h or 3d",)
