"""Which holds apply to which clusters, for the operator and for policy files alike."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from fnmatch import fnmatchcase
from typing import NamedTuple

from ray_reaper.api.hold import Hold
from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import StoredHold
from ray_reaper.api.values.durations import PATTERN as DURATION
from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.text import one_line
from ray_reaper.api.values.times import format_time, parse_until
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.evidence.store import Keep
from ray_reaper.core.lifetime import IDLE_LABEL, MAX_AGE_LABEL
from ray_reaper.core.scope.reach import EVERYWHERE, Places, Reach

KEEP_LABEL = "ray-reaper-keep"
_MOST_STORED = 300
_MOST_NAMES_STORED = 3
_ENDING = 4


class Origin(NamedTuple):
    """The policy that something comes from. Only a document in the store has a time and a URL."""

    policy: str
    written: datetime | None = None
    url: str = ""

    def describe(self, now: datetime) -> str:
        name = f"the policy {one_line(self.policy, 320)}"
        if self.written is None:
            return name
        age = format_duration(now - self.written)
        return f"{name} (as of {age} ago; if that policy is gone, delete {self.url})"


def without_age(sentence: str) -> str:
    """Cut a sentence before the age of its origin, so that it does not change as time passes."""
    return sentence.partition(" (as of ")[0]


@dataclass(frozen=True, slots=True)
class BindingHold:
    origin: Origin | None  # None for the policy that is being swept
    hold: Hold
    reach: Reach
    allowance: Reach = EVERYWHERE  # of the policy's namespace

    def may_bind(self, cluster: RayCluster, places: Places) -> bool:
        return self.reach.may_contain(cluster, places) and self.allowance.may_contain(cluster, places)


def binding_holds(
    policy: str, raw_spec: object, last_stored: Sequence[StoredHold], allowance: Reach
) -> list[BindingHold]:
    """Return a policy's holds, within the projects that its namespace may name.

    The spec need not be valid: a hold that was added along with a typing error was still meant.
    For a stalled policy, pass the holds in its status too, since the error may have hidden them.
    """
    spec = raw_spec if isinstance(raw_spec, dict) else {}
    reach = Reach.of_spec(spec)
    if allowance.names and not reach.names <= allowance.names:
        reach = EVERYWHERE  # it names a forbidden project, so its holds apply in every allowed one
    holds = restored_holds(Origin(policy), last_stored, EVERYWHERE, allowance)
    for raw in spec["holds"][:_MOST_STORED] if isinstance(spec.get("holds"), list) else ():
        with suppress(ValueError):
            hold = Hold.salvage(raw)
            holds.append(BindingHold(Origin(policy), hold, _only(hold.project) or reach, allowance))
    return holds[::-1]  # the latest first, since the first that fits gives the reason


def restored_holds(
    origin: Origin, stored: Sequence[StoredHold], reach: Reach, allowance: Reach
) -> list[BindingHold]:
    """`reach` is the policy's, which narrows a hold that was stored for any project or for a folder."""

    def restored(each: StoredHold) -> BindingHold:
        hold = Hold.model_construct(
            name=each.name, written_region=each.region, until=each.until, reason=each.reason
        )
        own = replace(reach, names=frozenset([each.project])) if "/" in each.project else _only(each.project)
        return BindingHold(origin, hold, own or reach, allowance)

    return [restored(each) for each in stored[:_MOST_STORED]]


def stored_holds(holds: Sequence[BindingHold]) -> list[StoredHold]:
    """Return the holds for a state, the oldest first. One that binds in many places is stored for all."""
    stored: dict[object, StoredHold] = {}
    for held in reversed(holds):
        names, hold = held.reach.names or held.allowance.names, held.hold
        # A command that reads the status does not know the allowance, so leave out holds beyond it.
        if _is_plainly_outside(names, held.allowance):
            continue
        for name in sorted(names) if 0 < len(names) <= _MOST_NAMES_STORED else [""]:
            stored[name, hold.name, hold.region, hold.until] = StoredHold(
                project=name, name=hold.name, region=hold.region, until=hold.until, reason=hold.reason
            )
    return list(stored.values())[:_MOST_STORED]


def _is_plainly_outside(names: frozenset[str], allowance: Reach) -> bool:
    # An id could be any number, and a project could be beneath any folder.
    one_kind = len({name.isdigit() for name in names | allowance.names}) == 1 and not allowance.containers
    return bool(allowance.names) and one_kind and names.isdisjoint(allowance.names)


def _only(name: str | None) -> Reach | None:
    return Reach(frozenset([name])) if name else None


class Holds:
    """Holds, indexed by name. `unread` says where there may be more, and why they were not read."""

    def __init__(self, holds: Iterable[BindingHold] = (), unread: Mapping[Reach, str] | None = None) -> None:
        self.unread = unread or {}
        # A name can match a glob only if it contains the glob's longest run of plain characters.
        self._by_fragment: dict[str, list[BindingHold]] = defaultdict(list)
        for held in holds:
            self._by_fragment[max(re.split(r"\[.*\]|[*?]", held.hold.name), key=len)].append(held)
        # By their last few characters, so that a name need not be cut up at every length that they have.
        self._lengths: dict[str, set[int]] = defaultdict(set)
        for fragment in self._by_fragment:
            self._lengths[fragment[-_ENDING:]].add(len(fragment))
        self._ending_sizes = {len(ending) for ending in self._lengths}

    def __bool__(self) -> bool:
        return bool(self._by_fragment or self.unread)

    def naming(self, cluster: RayCluster, now: datetime) -> list[BindingHold]:
        """Return the holds in force that cover the cluster's name and region, whatever their project."""
        if not self._by_fragment:
            return []
        return [
            held
            for fragment in self._fragments_in(cluster.name)
            for held in self._by_fragment[fragment]
            if (held.hold.until is None or now < held.hold.until)
            and held.hold.region in (None, cluster.region)
            and fnmatchcase(cluster.name, held.hold.name)
        ]

    def _fragments_in(self, name: str) -> list[str]:
        """Return the longest first, since the most exact hold should give the reason."""
        candidates = [
            name[end - length : end]
            for size in self._ending_sizes
            for end in range(size, len(name) + 1)
            if (ending := name[end - size : end]) in self._lengths
            for length in self._lengths[ending]
            if length <= end
        ]
        return sorted(
            dict.fromkeys(filter(self._by_fragment.__contains__, candidates)), key=len, reverse=True
        )


NO_HOLDS = Holds()


def own_holds(spec: PolicySpec) -> Holds:
    return Holds(BindingHold(None, hold, _only(hold.project) or EVERYWHERE) for hold in spec.holds)


def protection_of(
    cluster: RayCluster, holds: Sequence[BindingHold], keep: Keep | None, now: datetime
) -> str | None:
    """Return a sentence on what protects it: the first of these holds, this keep, or the keep label."""
    if holds:
        hold, origin = holds[0].hold, holds[0].origin
        until = f"until {format_time(hold.until)}" if hold.until else "for good"
        reason = f": {one_line(hold.reason, 256)}" if hold.reason else ""
        where = f" in {origin.describe(now)}" if origin else ""
        return f"a hold{where} ({one_line(hold.name, 256)}) keeps it {until}{reason}"
    if keep:
        reason = f": {one_line(keep.reason, 256)}" if keep.reason else ""
        return f"{one_line(keep.by, 100)} keeps it until {format_time(keep.until)}{reason}"
    if (value := cluster.labels.get(KEEP_LABEL, "false")) == "false":
        return None
    label = f"it has the label {KEEP_LABEL}={one_line(value, 63)}"
    try:
        return label if parse_until(value) > now else None
    except ValueError:
        hint = f"; {IDLE_LABEL} and {MAX_AGE_LABEL} take a duration" if re.match(DURATION, value) else ""
        return f"{label}, which is no date and so keeps it for good{hint}"
