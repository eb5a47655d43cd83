"""A policy's spec as its author wrote it, with the blanks that `kubectl apply` drops.

Client-side apply removes each null before the API server can refuse it, so a blank `namePrefix` would
select every name. The null survives only in the copy of the manifest that kubectl keeps in an annotation.
"""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

from ray_reaper.api.crd import schema_of
from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.section import PolicyError
from ray_reaper.api.values.schema import Schema

LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_WHERE = f"the blank is in the annotation {LAST_APPLIED}, so correct the manifest and apply it again"


def spec_of(body: dict[str, Any], edit: Callable[[Any], object] = lambda raw: raw) -> PolicySpec:
    """Return the spec of a RayReapPolicy object, or raise PolicyError. `edit` applies a command's flags."""
    raw = body.get("spec")
    spec = PolicySpec.parse(edit(raw))
    if applied := _applied_with_blanks(body):
        try:
            PolicySpec.parse(edit(_with_blanks(raw, applied, _spec_schema())))
        except PolicyError as error:
            raise PolicyError(*error.problems[:-1], f"{error.problems[-1]} ({_WHERE})") from None
    return spec


def _applied_with_blanks(body: dict[str, Any]) -> object:
    try:
        text = body["metadata"]["annotations"][LAST_APPLIED]
        return json.loads(text)["spec"] if "null" in text else None
    except (LookupError, TypeError, ValueError, RecursionError):
        return None


@cache
def _spec_schema() -> Schema:
    return schema_of(PolicySpec)


def _with_blanks(stored: Any, applied: object, schema: Schema) -> Any:
    """Put back each null of `applied`, unless someone has given that field a value since."""
    if isinstance(stored, list) and isinstance(applied, list):
        pairs = zip(stored, applied, strict=False)
        return [_with_blanks(*pair, schema.get("items", {})) for pair in pairs] + stored[len(applied) :]
    if not (isinstance(stored, dict) and isinstance(applied, dict)):
        return stored
    restored = dict(stored)
    for key, written in applied.items():
        field = schema.get("properties", {}).get(key, {})
        if written is None and stored.get(key) in (None, _default_of(field)):
            restored[key] = None
        elif key in stored:
            restored[key] = _with_blanks(stored[key], written, field)
    return restored


def _default_of(field: Schema) -> object:
    """Return what the API server puts in a field that it was not sent."""
    if not isinstance(default := field.get("default"), dict):
        return default
    return {key: _default_of(child) for key, child in field["properties"].items() if "default" in child}
