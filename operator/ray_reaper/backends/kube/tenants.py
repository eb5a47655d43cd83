"""The namespaces that the operator serves, and the Google projects that each may name."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.values.places import parse_project
from ray_reaper.api.values.text import quoted, some_of
from ray_reaper.core.scope.reach import EVERYWHERE, Reach, containers_of
from ray_reaper.policyfile.manifests import NAMESPACE

_FORMS = "write team-a, or team-a=project-a,folders/412398765"


@dataclass(frozen=True, slots=True)
class Tenants:
    allowances: Mapping[str, Reach]  # by namespace

    @classmethod
    def parse(cls, arguments: Iterable[str]) -> Self:
        """Read each `NS` or `NS=projects`, or raise ValueError."""
        projects: dict[str, Reach] = {}
        for argument in arguments:
            namespace, limited, listed = (part.strip() for part in argument.partition("="))
            if not NAMESPACE.fullmatch(namespace):
                raise ValueError(f"{quoted(namespace)} is not the name of one namespace: {_FORMS}")
            if namespace in projects:
                raise ValueError(f"{namespace} is given twice: give it once, with all of its projects")
            if limited and not listed:
                raise ValueError(f"{quoted(argument)} names no project: {_FORMS}")
            names = (_parse_place(name.strip()) for name in listed.split(","))
            projects[namespace] = Reach(frozenset(names)) if limited else EVERYWHERE
        return cls(projects)

    @property
    def namespaces(self) -> list[str]:
        return list(self.allowances)

    @property
    def home(self) -> str:
        """The first namespace, which holds the Lease and the pause."""
        return self.namespaces[0]

    def why_refused(self, namespace: str, spec: PolicySpec) -> str | None:
        """A policy may name just what the allowance lists: not even a project beneath a listed folder."""
        allowed, scope = self.allowances[namespace].names, spec.scope
        named = [("scope", name) for name in (*scope.projects, *containers_of(scope))] if scope else []
        named += (
            [("project", spec.project), ("registry.project", spec.registry_project)] if spec.project else []
        )
        for field, name in named if allowed else ():
            if name not in allowed:
                listed = some_of(sorted(allowed), 10)
                return (
                    f"spec.{field}: policies in {namespace} may name {listed}, not {name}: "
                    f"name one of those, or have it added to the operator's --namespace {namespace}=…"
                )
        return None


def _parse_place(name: str) -> str:
    if "/" not in name:
        return parse_project(name)
    if not re.fullmatch("(folders|organizations)/[1-9][0-9]{0,18}", name):
        raise ValueError(
            f"{quoted(name)} is not a folder or an organization: write folders/N or organizations/N"
        )
    return name
