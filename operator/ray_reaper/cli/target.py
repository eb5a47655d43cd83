"""What a command works on: policy files or the environment, with the flags over either."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.section import PolicyError
from ray_reaper.api.values.places import ALL_REGIONS
from ray_reaper.api.values.text import quoted
from ray_reaper.backends.migration import upgraded
from ray_reaper.cli.target_options import Flags, Where
from ray_reaper.core.holds import Holds
from ray_reaper.library.settings import PROJECT_ENV, endpoints_for, read_environment
from ray_reaper.policyfile.documents import LARGEST_FILE
from ray_reaper.policyfile.manifests import Manifest, pick, read_manifests
from ray_reaper.store.urls import parse_store_url
from ray_reaper.sweep.endpoints import Endpoints

# The rules that we suggest for a first plan. They need no label, lease or registry.
STARTER_RULES = {"selector": {"matchAll": True}, "idleTTL": "4h"}
STARTER_FLAG = f"--idle-ttl {STARTER_RULES['idleTTL']}"
DEFAULTS_IN_USE = "no --policy is given, so scale-forecasting's defaults are in use"
PASS_A_POLICY = f"add {STARTER_FLAG} to judge every Ray cluster by idle time, or pass --policy FILE"

_ONE_PROJECT_FIELDS = ("registry", "quota")
_SCOPE_FLAGS = "--folder, --organization or several projects"

Files = Mapping[str, Sequence[Manifest]]  # by path


@dataclass(frozen=True)
class Target:
    spec: PolicySpec
    store: str | None
    policy: Manifest | None = None  # the one to judge by; None if no file was given
    files: Files = field(default_factory=dict)
    rereadable: Sequence[str] = ()
    rebuild: Callable[[Files], "Target"] | None = None

    @property
    def policy_name(self) -> str | None:
        return self.policy.full_name if self.policy else None

    @property
    def why_no_policy(self) -> str:
        """A sentence that says how clusters are judged when no policy file is given."""
        return (
            DEFAULTS_IN_USE if self.spec.registry else "no --policy is given, so every Ray cluster is judged"
        )

    @property
    def manifests(self) -> list[Manifest]:
        return [manifest for found in self.files.values() for manifest in found]

    @cached_property
    def holds(self) -> Holds:
        return Holds(held for manifest in self.manifests for held in manifest.holds())

    @cached_property
    def other_policies_errors(self) -> list[str]:
        """The errors of the other policies in the files. An invalid one may have a hold that is not read."""
        problems = []
        for manifest in (each for each in self.manifests if each is not self.policy):
            try:
                manifest.spec()
            except PolicyError as error:
                problems.append(f"the policy {manifest.full_name} is invalid ({error})")
        return problems

    def endpoints(self) -> Endpoints:
        return endpoints_for(self.spec, self.store)

    def read_again(self) -> "Target":
        """Return the target as its files are now, or raise PolicyError. The store stays the same."""
        files = {**self.files, **read_files(self.rereadable)}
        if self.rebuild is None or files == self.files:
            return self
        return replace(self.rebuild(files), store=self.store, rereadable=self.rereadable)


def load_target(
    flags: Flags, overrides: Mapping[str, Any] | None = None, files: Files | None = None
) -> Target:
    """Raise PolicyError if it cannot be used. In `overrides`, part of a spec, None means "not given"."""
    where = flags.where
    if where.is_scope and flags.dataset:
        raise PolicyError(f"--dataset names one project's registry, so it cannot go with {_SCOPE_FLAGS}")
    changes = {"registry": {"dataset": flags.dataset}, **flags.lifetime, **(overrides or {})}
    if flags.policies:
        target = _target_in(flags, changes, files or read_files(flags.policies))
        return replace(target, rereadable=list(filter(can_be_read_again, target.files)))
    _refuse_name_without_file(flags)
    if flags.lifetime:
        if flags.dataset:
            raise PolicyError(
                "--dataset names a registry, but with --idle-ttl, --connected-idle-ttl or --max-age none is "
                "read: leave it out, or put both in a file and pass --policy FILE"
            )
        if "connectedIdleTTL" in flags.lifetime and "idleTTL" not in flags.lifetime:
            raise PolicyError(f"--connected-idle-ttl needs --idle-ttl: add it, such as {STARTER_FLAG}")
        rules = _overlaid({"selector": STARTER_RULES["selector"]}, changes)
        return Target(_spec_from_flags(where, rules), flags.store)
    if where.is_scope:
        raise PolicyError(
            f"{DEFAULTS_IN_USE}, and their registry belongs to one project: "
            f"with {_SCOPE_FLAGS}, {PASS_A_POLICY}"
        )
    defaults = {"registry": {"dataset": read_environment().dataset_id}}
    return Target(_spec_from_flags(where, _overlaid(defaults, changes)), flags.store)


def _target_in(flags: Flags, changes: Mapping[str, Any], files: Files) -> Target:
    where, path = flags.where, _file_to_judge_by(flags, files)
    with errors_from(file_label(path)):
        chosen = pick(files[path], flags.policy_name)
        if where.is_scope and (name := next(filter(chosen.raw_spec().get, _ONE_PROJECT_FIELDS), None)):
            raise PolicyError(
                f"its {name} belongs to one project, so it cannot go with {_SCOPE_FLAGS}: "
                "run the command once for each project"
            )
        spec = chosen.spec(lambda raw: _overlaid(_with_places(raw, where), changes))
    stores = []
    for path, found in files.items():
        for manifest in found:
            with errors_from(f"{file_label(path)}: {manifest.full_name}"):
                manifest.raw_spec()  # raises if it is malformed, since its holds might then be missed
                stores.append(store_of(manifest))
    store = next(filter(None, (flags.store, store_of(chosen), *stores)), None)
    rebuild = partial(_target_in, replace(flags, policy_name=chosen.full_name), changes)
    return Target(spec, store, chosen, files, rebuild=rebuild)


def _file_to_judge_by(flags: Flags, files: Files) -> str:
    """Return the last file that has the policy that --name picks, or else the last of all."""
    name = flags.policy_name or ""
    having = [path for path in flags.policies if any(manifest.is_named(name) for manifest in files[path])]
    return (having or flags.policies)[-1]


def store_of(manifest: Manifest) -> str | None:
    """Return the operator's store, if the status names one. Raise PolicyError if that is no store's URL."""
    if (url := manifest.raw_store()) is None:
        return None
    # The operator writes no relative path, which would mean another place here.
    if isinstance(url, str) and url.startswith(("gs://", "/")):
        with suppress(ValueError):
            return parse_store_url(url)
    raise PolicyError(f"status.store: {quoted(url)} is not a store: get the policy from kubectl again")


def load_listing_spec(flags: Flags) -> PolicySpec:
    """Return a spec only for listing. It judges nothing, so a scope may go with a file's registry."""
    if not flags.where.is_scope:
        if ALL_REGIONS not in flags.where.regions:
            return load_target(flags).spec
        # The file or the environment may name a region that is newer than our list.
        spec = load_target(replace(flags, where=replace(flags.where, regions=()))).spec
        return spec.model_copy(update={"written_regions": (ALL_REGIONS, *spec.written_regions)})
    if not flags.policies:
        _refuse_name_without_file(flags)
        return starter_spec(flags.where)
    files = read_files(flags.policies)
    with errors_from(file_label(path := _file_to_judge_by(flags, files))):
        raw = pick(files[path], flags.policy_name).raw_spec()
        kept = {name: raw[name] for name in ("scope", "regions", "prices") if name in raw}
        return PolicySpec.parse(_with_places(kept | STARTER_RULES, flags.where))


def starter_spec(where: Where) -> PolicySpec:
    return _spec_from_flags(where, STARTER_RULES)


# Files are read before each delete, and a large one takes a second to parse.
@lru_cache(maxsize=64)
def _parse(data: bytes) -> list[Manifest]:
    return [Manifest(upgraded(manifest.body)) for manifest in read_manifests(data)]


def read_policy_file(path: str) -> list[Manifest]:
    try:
        if path != "-":
            with open(path, "rb") as file:
                return _parse(file.read(LARGEST_FILE + 1))
        if sys.stdin is None:
            raise PolicyError("it is closed: pipe the policy in, or name its file")
        return _parse(sys.stdin.buffer.read(LARGEST_FILE + 1))
    except OSError as error:
        raise PolicyError(f"it cannot be read ({error.strerror}): give the path of a policy file") from None


def can_be_read_again(path: str) -> bool:
    return os.path.isfile(path) and path != "-" and not path.startswith(("/dev/stdin", "/dev/fd/"))


def read_files(paths: Sequence[str]) -> Files:
    files = {}
    for path in dict.fromkeys(paths):
        with errors_from(file_label(path)):
            files[path] = read_policy_file(path)
    return files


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
        return raw  # PolicySpec refuses a scope that is not a mapping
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
        return base  # PolicySpec refuses it
    result = base
    for key, change in changes.items():
        if isinstance(change, dict) and base and base.get(key, {}) is None:
            continue  # leave a blank section blank, so that PolicySpec still refuses it
        value = _overlaid((base or {}).get(key), change) if isinstance(change, dict) else change
        if value is not None:
            result = {**(result or {}), key: value}
    return result
