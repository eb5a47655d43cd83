"""The company's projects and folders, and the namespaces that may name them."""

import math
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from tests.simulation.clock import now

ML, LAB, DEV = "acme-ml", "acme-lab", "acme-dev"
NUMBERS = {ML: "1234", LAB: "5678", DEV: "9012"}
_IDS = {number: project for project, number in NUMBERS.items()}

ORGANIZATION, SCIENCE, RESEARCH, SALES = "organizations/88", "folders/41", "folders/42", "folders/50"
PARENTS = {SCIENCE: ORGANIZATION, RESEARCH: SCIENCE, SALES: ORGANIZATION}
FIRST_PARENTS = {ML: SCIENCE, LAB: RESEARCH, DEV: RESEARCH}
LABELS = {"env": "dev"}

HOME, TEAM_ML, TEAM_LAB, TEAM_RESEARCH = "ray-reaper", "team-ml", "team-lab", "team-research"
# What each namespace's policies may name. The first may name anything.
ALLOWANCES = {HOME: None, TEAM_ML: (ML, NUMBERS[ML]), TEAM_LAB: (LAB,), TEAM_RESEARCH: (RESEARCH,)}


def id_of(project):
    """Return the id of a project that is named by its id or by its number."""
    return _IDS.get(project, project)


def namespace_of(policy):
    return policy.partition("/")[0]


def may_name(namespace, name):
    return ALLOWANCES[namespace] is None or name in ALLOWANCES[namespace]


@dataclass(frozen=True)
class Standing:
    """How a project stands from some moment on."""

    parent: str
    labelled: bool = True
    access: str = "open"  # or "denied", or "API off"
    since: float = 0

    @property
    def ancestors(self):
        ancestors = [self.parent]
        while ancestors[-1] in PARENTS:
            ancestors.append(PARENTS[ancestors[-1]])
        return ancestors


@dataclass(eq=False)
class Site:
    """One project through time."""

    id: str
    standings: list[Standing] = field(default_factory=list)

    @property
    def standing(self):
        return self.standings[-1]

    def change(self, **changes):
        self.standings.append(replace(self.standing, since=now(), **changes))

    def standings_since(self, moment, until=math.inf):
        first = max(sum(each.since <= moment for each in self.standings) - 1, 0)
        return [each for each in self.standings[first:] if each.since <= until]


class Scope(NamedTuple):
    names: tuple[str, ...]  # of projects, folders and the organisation
    labelled: bool = False  # a project that is found must have LABELS
    exclude: tuple[str, ...] = ()

    @property
    def searches(self):
        return any("/" in name for name in self.names)

    def is_named(self, site):
        return site.id in self.names or NUMBERS[site.id] in self.names

    def has(self, site, since, until=math.inf):
        """Return whether the project is in it, for each state that it has had since that moment."""
        if any(fnmatchcase(site.id, each) or each == NUMBERS[site.id] for each in self.exclude):
            return [False]
        if self.is_named(site) or not self.searches:
            return [self.is_named(site)]
        return [
            (standing.labelled or not self.labelled)
            and not set(self.names).isdisjoint(standing.ancestors)
            and not any(f"folders/{each}" in standing.ancestors for each in self.exclude)
            for standing in site.standings_since(since, until)
        ]

    def spec(self):
        def numbers(kind):
            return [name.partition("/")[2] for name in self.names if name.startswith(f"{kind}/")]

        fields = {
            "projects": [name for name in self.names if "/" not in name],
            "folders": numbers("folders"),
            "organization": "".join(numbers("organizations")),
            "matchLabels": self.labelled and LABELS,
            "exclude": list(self.exclude),
        }
        return {name: value for name, value in fields.items() if value}
