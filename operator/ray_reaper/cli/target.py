"""What a command works on: a policy file or the environment, with the flags over either."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.section import PolicyError
from ray_reaper.api.values.places import ALL_REGIONS
from ray_reaper.cli.exits import CommandError, Exit
from ray_reaper.cli.target_options import Flags, Where
from ray_reaper.core.holds import Holds
from ray_reaper.library.settings import PROJECT_ENV, endpoints_for, read_environment
from ray_reaper.policyfile.documents import LARGEST_FILE
from ray_reaper.policyfile.manifests import Manifest, pick, read_manifests
from ray_reaper.sweep.endpoints import Endpoints

# The rules of a first policy, which need nothing of a launcher.
STARTER_RULES = {"selector": {"matchAll": True}, "idleTTL": "2h"}
DEFAULTS_IN_USE = "no --policy is given, so scale-forecasting's defaults are in use"
PASS_A_POLICY = "pass --policy FILE (`ray-reaper list` prints a first one)"

_ONE_PROJECT_FIELDS = ("registry", "quota")
_SCOPE_FLAGS = "--folder, --organization or several projects"


@dataclass(frozen=True)
class Target:
    spec: PolicySpec
    store: str | None
    policy_name: str | None = None  # None: no file was given
    manifests: Sequence[Manifest] = ()  # every policy in the file

    @cached_property
    def holds(self) -> Holds:
        return Holds(held for manifest in self.manifests for held in manifest.holds())

    def endpoints(self) -> Endpoints:
        return endpoints_for(self.spec, self.store)

    def author(self, command: str) -> str:
        policy = f" (policy {self.policy_name})" if self.policy_name else ""
        return f"ray-reaper {command}{policy}"

    def refuse_if_suspended(self) -> None:
        if self.spec.suspended:
            fix = "set suspend: false" if self.spec.suspend else "give it an interval other than 0"
            raise CommandError(
                Exit.REFUSED, f"the policy {self.policy_name} is suspended, so --yes is refused: {fix}"
            )


def load_target(flags: Flags, overrides: Mapping[str, Any] | None = None) -> Target:
    """Raise PolicyError if it cannot be used. In `overrides`, part of a spec, None means "not given"."""
    where = flags.where
    if where.is_scope and flags.dataset:
        raise PolicyError(f"--dataset names one project's registry, so it cannot go with {_SCOPE_FLAGS}")
    changes = {"registry": {"dataset": flags.dataset}, **(overrides or {})}
    if flags.policy is None:
        _refuse_name_without_file(flags)
        if where.is_scope:
            raise PolicyError(
                f"{DEFAULTS_IN_USE}, and their registry belongs to one project: "
                f"with {_SCOPE_FLAGS}, {PASS_A_POLICY}"
            )
        defaults = {"registry": {"dataset": read_environment().dataset_id}}
        return Target(_spec_from_flags(where, _overlaid(defaults, changes)), flags.store)
    with errors_from(file_label(flags.policy)):
        manifests = read_policy_file(flags.policy)
        chosen = pick(manifests, flags.policy_name)
        raw = chosen.raw_spec()
        if where.is_scope and (field := next((f for f in _ONE_PROJECT_FIELDS if raw.get(f)), None)):
            raise PolicyError(
                f"its {field} belongs to one project, so it cannot go with {_SCOPE_FLAGS}: "
                "run the command once for each project"
            )
        spec = chosen.spec(lambda raw: _overlaid(_with_places(raw, where), changes))
    return Target(spec, flags.store, chosen.full_name, manifests)


def load_survey(flags: Flags) -> PolicySpec:
    """Return a spec for looking only. It judges nothing, so a registry does not rule out a scope."""
    if not flags.where.is_scope:
        if ALL_REGIONS not in flags.where.regions:
            return load_target(flags).spec
        # The file or the environment may name a region that is newer than our list.
        spec = load_target(replace(flags, where=replace(flags.where, regions=()))).spec
        return spec.model_copy(update={"written_regions": (ALL_REGIONS, *spec.written_regions)})
    if flags.policy is None:
        _refuse_name_without_file(flags)
        return starter_spec(flags.where)
    with errors_from(file_label(flags.policy)):
        raw = pick(read_policy_file(flags.policy), flags.policy_name).raw_spec()
        kept = {field: raw[field] for field in ("scope", "regions", "prices") if field in raw}
        return PolicySpec.parse(_with_places(kept | STARTER_RULES, flags.where))


def starter_spec(where: Where) -> PolicySpec:
    return _spec_from_flags(where, STARTER_RULES)


def read_policy_file(path: str) -> list[Manifest]:
    try:
        if path != "-":
            with open(path, "rb") as file:
                return read_manifests(file.read(LARGEST_FILE + 1))
        if sys.stdin is None:
            raise PolicyError("it is closed: pipe the policy in, or name its file")
        return read_manifests(sys.stdin.buffer.read(LARGEST_FILE + 1))
    except OSError as error:
        raise PolicyError(f"it cannot be read ({error.strerror}): give the path of a policy file") from None


def file_label(path: str) -> str:
    return "standard input" if path == "-" else path or '""'


@contextmanager
def errors_from(source: str) -> Iterator[None]:
    try:
        yield
    except PolicyError as error:
        raise PolicyError(*(f"{source}: {problem}" for problem in error.problems)) from None


def _refuse_name_without_file(flags: Flags) -> None:
    if flags.policy_name is not None:
        raise PolicyError("--name picks a policy from a file: add --policy FILE")


def _spec_from_flags(where: Where, rules: Mapping[str, Any]) -> PolicySpec:
    defaults = read_environment()
    if not (where.names_projects or defaults.project_id):
        raise PolicyError(
            f"no project is given: pass --project, or set {PROJECT_ENV} (--help has other ways)"
        )
    raw = {"project": defaults.project_id, "regions": defaults.region.split(","), **rules}
    with errors_from("the flags or the SF_* variables"):
        return PolicySpec.parse(_with_places(raw, where))


def _with_places(raw: dict[str, Any], where: Where) -> dict[str, Any]:
    """Return the spec with the flags' places instead of its own. Its matchLabels and exclude stay."""
    raw = raw | ({"regions": list(where.regions)} if where.regions else {})
    scope = raw.get("scope", {})
    if not where.names_projects or not isinstance(scope, dict):
        return raw  # a scope that is no mapping is for the model to refuse
    if "scope" not in raw and not where.is_scope:
        return raw | {"project": where.projects[0]}
    places = {
        "projects": list(where.projects),
        "folders": list(where.folders),
        "organization": where.organization,
    }
    scope = {key: value for key, value in (scope | places).items() if value or key not in places}
    return {key: value for key, value in raw.items() if key != "project"} | {"scope": scope}


def _overlaid(base: Any, changes: Mapping[str, Any]) -> Any:
    if not isinstance(base, dict | None):
        return base  # for the model to refuse
    result = base
    for key, change in changes.items():
        if isinstance(change, dict) and base and base.get(key, {}) is None:
            continue  # a flag fills in one field, and must not hide that the whole section is blank
        value = _overlaid((base or {}).get(key), change) if isinstance(change, dict) else change
        if value is not None:
            result = {**(result or {}), key: value}
    return result
