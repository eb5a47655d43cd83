"""Whether two policies would judge the same clusters differently, as far as their specs show."""

from operator import attrgetter

from ray_reaper.api.policy import PolicySpec
from ray_reaper.core.scope.reach import containers_of, is_excluded

_ttls_of = attrgetter("idle_ttl", "connected_idle_ttl", "max_age", "max_ttl", "overrides")


def overlap_with_other_ttls(one: PolicySpec, other: PolicySpec) -> bool:
    if one.suspended or other.suspended or _ttls_of(one) == _ttls_of(other):
        return False
    if one.registry and other.registry and one.registry.dataset != other.registry.dataset:
        return False
    first, second = one.selection, other.selection
    return (
        all(second.labels.get(key, value) == value for key, value in first.labels.items())
        and (
            first.name_prefix.startswith(second.name_prefix)
            or second.name_prefix.startswith(first.name_prefix)
        )
        and any(_sweeps(one, place) and _sweeps(other, place) for place in _places(one) | _places(other))
        and not set(one.regions).isdisjoint(other.regions)
    )


def _places(spec: PolicySpec) -> set[str]:
    if (scope := spec.scope) is None:
        return {spec.project or ""}
    return {*scope.projects, *containers_of(scope)}


def _sweeps(spec: PolicySpec, place: str) -> bool:
    """What is in a folder cannot be told offline. An organization is taken to hold everything."""
    scope = spec.scope
    if scope and is_excluded(scope.exclude, place, place.removeprefix("folders/")):
        return False
    holds_all = bool(scope and scope.organization and not scope.match_labels)
    return place in _places(spec) or (holds_all and not place.startswith("organizations/"))
