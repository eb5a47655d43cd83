"""One generation of a policy, as its owner means it."""

import math
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from tests.simulation.clock import now, on_the_wall
from tests.simulation.world.launchers import SHORTEST_MIN_AGE
from tests.simulation.world.projects import ALLOWANCES, ML, Scope, id_of, may_name
from tests.simulation.world.truth import DATASET, IDLE_LABEL, MAX_AGE_LABEL, REGIONS

DELETE_TIMEOUT = 120
_DAY = 86400
# What an owner may write in a label, and what it has to mean.
LABEL_VALUES = {"5m": 300, "15m": 900, "never": math.inf, "soon": math.inf, "0s": math.inf, "": math.inf}


class Override(NamedTuple):
    name: str
    team: str | None = None
    is_for_big: bool = False  # it matches from $1.30 an hour, which is between five machines and eight
    idle_ttl: float | None = None
    connected_ttl: float | None = None
    max_age: float | None = None

    def matches(self, cluster):
        return cluster.nodes >= 8 if self.is_for_big else cluster.labels.get("team") == self.team

    def spec(self):
        match = {"minHourlyCost": 1.3} if self.is_for_big else {"labels": {"team": self.team}}
        durations = {"idleTTL": self.idle_ttl, "connectedIdleTTL": self.connected_ttl, "maxAge": self.max_age}
        return {"name": self.name, "match": match, **_durations(durations)}


VISION = Override("vision", team="vision", idle_ttl=900, max_age=math.inf)
BIG = Override("big", is_for_big=True, idle_ttl=200, connected_ttl=300)


class Hold(NamedTuple):
    scope: Scope
    glob: str
    until: float

    def fits(self, cluster, moment):
        """Return whether it covers the cluster, were the cluster in its project."""
        return moment < self.until and fnmatchcase(cluster.name, self.glob)

    def covers(self, cluster, moment):
        return self.fits(cluster, moment) and all(self.scope.has(cluster.site, since=moment - 60))


@dataclass(frozen=True)
class Orders:
    """Times are in seconds, and moments on the loop's clock."""

    project: str = ML
    regions: tuple[str, ...] = REGIONS
    scope: Scope | None = None  # in place of the project
    registry: bool = True
    ignores_emitted: bool | None = False  # None leaves it out
    leases: bool = False
    dry_run: bool = False
    suspend: bool = False
    misspelt: bool = False  # it has an unknown field
    mistyped: bool = False  # its selector, which then matches nothing
    interval: int = 60
    min_age: int = SHORTEST_MIN_AGE
    max_ttl: int | None = None
    idle_ttl: int | None = None
    max_age: int | None = None
    connected_ttl: int | None = None  # this and the overrides are left out if there is no idle_ttl
    overrides: tuple[Override, ...] = ()
    obeys_labels: bool = True  # the library does not
    confirmations: int = 1
    warn_before: int = 0
    max_deletes: int = 50
    max_no_header: int = 5
    max_lapsed: int = 5
    holds: tuple[tuple[str, float], ...] = ()  # a glob, and until when
    holds_project: str | None = None  # that its holds name
    window: tuple[int, int] | None = None  # from and to, on whole minutes

    @property
    def is_well_formed(self):
        has_grounds = self.registry or self.idle_ttl or self.max_age or self.leases
        return bool(has_grounds) and not (self.misspelt or (self.scope and self.registry))

    @property
    def scope_or_project(self):
        return self.scope or Scope((self.project,))

    @property
    def window_is_open(self):
        return self.window is None or (now() - self.window[0]) % _DAY < self.window[1] - self.window[0]

    def for_cluster(self, cluster):
        """Return the orders with the cluster's own lifetime in them. `never` is infinite."""
        idle, connected, max_age = self.idle_ttl, self.connected_ttl, self.max_age
        if idle and (first := next((each for each in self.overrides if each.matches(cluster)), None)):
            idle, connected, max_age = (
                first.idle_ttl,
                first.connected_ttl or connected,
                first.max_age or max_age,
            )
        connected = max(idle, connected) if idle and connected else math.inf
        labels = cluster.labels if self.obeys_labels else {}
        if IDLE_LABEL in labels:
            idle = connected = LABEL_VALUES[labels[IDLE_LABEL]]
        if MAX_AGE_LABEL in labels:
            max_age = min(max_age or math.inf, max(LABEL_VALUES[labels[MAX_AGE_LABEL]], self.min_age))
        return replace(self, idle_ttl=idle, connected_ttl=connected, max_age=max_age)

    def is_valid_in(self, namespace):
        return self.is_well_formed and self.is_allowed_in(namespace)

    def is_allowed_in(self, namespace):
        return all(may_name(namespace, name) for name in self.scope_or_project.names)

    def enforces_in(self, namespace):
        return self.is_valid_in(namespace) and not (self.dry_run or self.suspend)

    def holds_in(self, namespace):
        """If it names a project that it may not, its holds can be meant only for those that it may."""
        scope = self.scope_or_project if self.is_allowed_in(namespace) else Scope(ALLOWANCES[namespace])
        scope = Scope((self.holds_project,)) if self.holds_project else scope
        return frozenset(Hold(scope, *hold) for hold in self.holds)

    def reaches(self, cluster, since, until=math.inf):
        """Return whether it selects the cluster, for each state of its project since that moment."""
        if self.mistyped or cluster.region not in self.regions:
            return [False]
        return self.scope_or_project.has(cluster.site, since, until)

    def spec(self, namespace):
        secret = secret_of(self.project) if self.is_allowed_in(namespace) and not self.scope else "in use"
        hold = {"project": self.holds_project} if self.holds_project else {"reason": secret}
        durations = {
            "interval": self.interval,
            "minAge": self.min_age,
            "maxTTL": self.max_ttl if self.registry or self.leases else None,
            "idleTTL": self.idle_ttl,
            "connectedIdleTTL": self.idle_ttl and self.connected_ttl,
            "maxAge": self.max_age,
            "warnBefore": self.warn_before,
            "deleteTimeout": DELETE_TIMEOUT,
        }
        spec = {
            **({"scope": self.scope.spec()} if self.scope else {"project": self.project}),
            "regions": list(self.regions),
            "dryRun": self.dry_run,
            "leases": self.leases,
            "suspend": self.suspend,
            "confirmations": self.confirmations,
            "limits": {
                "maxDeletes": self.max_deletes,
                "maxNoHeader": self.max_no_header,
                "maxLapsed": self.max_lapsed,
            },
            "holds": [{"name": glob} | hold | _until(until) for glob, until in self.holds],
            **_durations(durations),
        }
        if self.idle_ttl and self.overrides:
            spec["overrides"] = [each.spec() for each in self.overrides]
        if self.registry:
            spec["registry"] = {"dataset": DATASET}
            if self.ignores_emitted is not None:
                spec["registry"]["ignoredJobStatuses"] = ["EMITTED"] * self.ignores_emitted
        if self.mistyped or not self.registry:
            labels = {
                "app": "scale-forcasting" if self.mistyped else "scale-forecasting",
                "registry": DATASET,
            }
            spec["selector"] = {"matchLabels": labels, "namePrefix": "sf-ray-"}
        if self.window:
            opens, closes = (f"{on_the_wall(moment):%H:%M}" for moment in self.window)
            spec["windows"] = [{"from": opens, "to": closes, "timeZone": "UTC"}]
        return spec | ({"hodls": []} if self.misspelt else {})


def secret_of(project):
    """Return the reason that a project's holds give. No other project's plan may show it."""
    return f"a secret of {id_of(project)}"


def _durations(seconds):
    return {name: "never" if each == math.inf else f"{each}s" for name, each in seconds.items() if each}


def _until(moment):
    return {} if moment == math.inf else {"until": on_the_wall(moment).isoformat()}
