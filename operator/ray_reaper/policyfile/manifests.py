"""Finding the policies in a file, among whatever else it holds."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from ray_reaper.api.policy import API_VERSION, GROUP, KIND, PolicySpec
from ray_reaper.api.section import PolicyError
from ray_reaper.api.status import Mode, StoredHold
from ray_reaper.api.values.text import one_line, quoted, some_of
from ray_reaper.core.holds import BindingHold, binding_holds
from ray_reaper.core.scope.reach import EVERYWHERE
from ray_reaper.policyfile.applied import spec_of
from ray_reaper.policyfile.documents import read_documents

_HEAD = f"start it with apiVersion: {API_VERSION} and kind: {KIND}, and put the fields under spec"
_TOP_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status")
_METADATA_FIELDS = (
    *("name", "namespace", "labels", "annotations", "generateName", "finalizers", "ownerReferences"),
    *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"),
    *("deletionTimestamp", "deletionGracePeriodSeconds"),
)
_PAUSED = "wait until the pause is removed"
NAMESPACE = re.compile("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_OBJECT_NAME = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"


@dataclass(frozen=True, slots=True)
class Manifest:
    """A RayReapPolicy as it was written, not yet checked."""

    body: dict[str, Any]

    @property
    def name(self) -> str:
        return one_line(self._part("metadata").get("name") or "unnamed", 253)

    @property
    def full_name(self) -> str:
        namespace = self._part("metadata").get("namespace")
        return f"{one_line(namespace, 63)}/{self.name}" if namespace else self.name

    def is_named(self, name: str) -> bool:
        return name in (self.name, self.full_name)

    @property
    def key(self) -> str:
        """namespace/name, as Kubernetes would have it."""
        return self.full_name if "/" in self.full_name else f"default/{self.name}"

    def raw_spec(self) -> dict[str, Any]:
        """Return the unparsed spec, or raise PolicyError if the rest of the manifest is wrong."""
        if (version := self.body.get("apiVersion")) != API_VERSION:
            found = "is required" if version is None else f"{quoted(version)} is not known"
            raise PolicyError(f"apiVersion: {found}: write {API_VERSION}")
        # A wrongly indented `holds` must be an error, or its clusters would lose their protection.
        strays = [key for key in self.body if key not in _TOP_FIELDS]
        strays += [f"metadata.{key}" for key in self._part("metadata") if key not in _METADATA_FIELDS]
        if strays:
            raise PolicyError(
                f"unknown field {quoted(strays[0])}: the policy's fields go under spec, indented"
            )
        if not isinstance(self.body.get("spec"), dict):
            raise PolicyError("spec: is required, as a mapping with at least project and regions")
        return self._part("spec")

    def spec(self, edit: Callable[[Any], object] = lambda raw: raw) -> PolicySpec:
        """Return the spec as the operator would take it, or raise PolicyError."""
        self.raw_spec()
        return spec_of(self.body, edit)

    def check_name(self) -> None:
        """Raise PolicyError unless Kubernetes would take the name."""
        name = self._part("metadata").get("name")
        if not (isinstance(name, str) and len(name) <= 253 and re.fullmatch(_OBJECT_NAME, name)):
            found = "is required" if name is None else f"{quoted(name)} is not a Kubernetes name"
            raise PolicyError(f"metadata.name: {found}: use a-z, digits and -, such as forecasting")

    def check_namespace(self) -> None:
        given = self._part("metadata").get("namespace") or "default"
        if not (isinstance(given, str) and NAMESPACE.fullmatch(given)):
            raise PolicyError(
                f"metadata.namespace: {quoted(given)} is not a namespace: use a-z, digits and -"
            )

    def holds(self) -> list[BindingHold]:
        """Return its holds as the operator would have them, even if the rest of it cannot be read."""
        stored = []
        for raw in self.status_entries("holds"):
            with suppress(ValueError):
                stored.append(StoredHold.model_validate(raw))
        return binding_holds(self.full_name, self.body.get("spec"), stored, EVERYWHERE)

    def raw_store(self) -> object:
        return self._part("status").get("store")

    def pause(self) -> str | None:
        """Return why the status says that deletes are paused, if it does."""
        for condition in self.status_entries("conditions"):
            if condition.get("type") == Mode.PAUSED and condition.get("status") not in ("False", False):
                return one_line(condition.get("message") or _PAUSED, 400)
        return _PAUSED if self._part("status").get("mode") == Mode.PAUSED else None

    def has_unhandled_edit(self) -> bool:
        """Return whether the status describes an earlier spec."""
        observed = self._part("status").get("observedGeneration")
        current = self._part("metadata").get("generation")
        return isinstance(observed, int) and isinstance(current, int) and 0 < observed < current

    def is_stalled(self) -> bool:
        conditions = self.status_entries("conditions")
        return any(each.get("type") == "Stalled" and each.get("status") == "True" for each in conditions)

    def has_condition(self, kind: str) -> bool:
        return any(condition.get("type") == kind for condition in self.status_entries("conditions"))

    def status_entries(self, key: str) -> list[dict[str, Any]]:
        """Return the mappings in one of the status's lists. Anyone may have edited it."""
        return _mappings(self._part("status").get(key))

    def _part(self, key: str) -> dict[str, Any]:
        return part if isinstance(part := self.body.get(key), dict) else {}


def _mappings(items: object) -> list[dict[str, Any]]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def read_manifests(data: bytes) -> list[Manifest]:
    """Return the file's policies, of which there is at least one, or raise PolicyError."""
    objects = list(_objects(read_documents(data)))
    if manifests := [Manifest(body) for body in objects if _is_policy(body)]:
        return manifests
    kinds = sorted({one_line(body["kind"], 63) for body in objects})
    raise PolicyError(f"it holds no {KIND}" + (f", only {some_of(kinds)}" if kinds else "") + f": {_HEAD}")


def pick(manifests: Sequence[Manifest], name: str | None) -> Manifest:
    """Return the one that `name` or NAMESPACE/NAME means; with no name, the only one."""
    found = [manifest for manifest in manifests if name is None or manifest.is_named(name)]
    if len(found) == 1:
        return found[0]
    names = [manifest.full_name for manifest in found or manifests]
    if not found:
        raise PolicyError(f"it holds no policy named {quoted(name)}, only {some_of(names, 10)}")
    if len(set(names)) == 1:
        raise PolicyError(f"it holds {len(found)} policies named {names[0]}: remove or rename all but one")
    raise PolicyError(f"it holds {len(found)} policies ({some_of(names, 10)}): pick one with --name")


def _objects(documents: list[object]) -> Iterator[dict[str, Any]]:
    waiting: list[Any] = documents[::-1]
    while waiting:
        match waiting.pop():
            case list(items):
                waiting += items[::-1]
            case {"kind": str(kind), "items": list(items)} if kind.endswith("List"):
                waiting += items[::-1]
            case {"kind": str()} as body:
                yield body
            case dict(body):
                # It could be the end of a policy, cut off by a stray `---`.
                keys = some_of([one_line(key, 40) for key in body]) or "no fields"
                raise PolicyError(f"a document (with {keys}) has no kind: if it is a policy, {_HEAD}")
            case other:
                raise PolicyError(f"{quoted(other)} is not a manifest: {_HEAD}")


def _is_policy(body: dict[str, Any]) -> bool:
    kind, version = body["kind"], body.get("apiVersion")
    ours = isinstance(version, str) and version.startswith(GROUP)
    if kind != KIND and (ours or get_close_matches(kind[:64].lower(), [KIND.lower()], cutoff=0.85)):
        raise PolicyError(f"kind: {quoted(kind)} is not known: write {KIND}")
    return bool(kind == KIND)
