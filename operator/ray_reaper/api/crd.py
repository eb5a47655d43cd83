"""The CustomResourceDefinition, made from the models."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from ray_reaper.api.policy import GROUP, KIND, PLURAL, VERSION, PolicySpec
from ray_reaper.api.status import PolicyStatus
from ray_reaper.api.values.schema import Schema

_COLUMNS = (
    ("Ready", "string", '.status.conditions[?(@.type=="Ready")].status'),
    ("Mode", "string", ".status.mode"),
    ("Clusters", "integer", ".status.summary.clusters"),
    ("Reapable", "integer", ".status.summary.reapable"),
    ("Kept", "integer", ".status.summary.kept"),
    ("Reaped", "integer", ".status.summary.reapedTotal"),
    ("Waste/h", "string", ".status.summary.wastedPerHour"),
    ("Last-Sweep", "date", ".status.lastSweepTime"),
    ("Plan", "string", ".status.summary.plan"),
)
_WIDE_COLUMNS = (
    ("Would-Reap", "integer", ".status.trial.wouldHaveReaped"),
    ("Used-Again", "integer", ".status.trial.usedAgain"),
    ("Unobserved", "integer", ".status.trial.unobserved"),
    ("Avoidable", "string", ".status.trial.avoidableDollars"),
)
_CONSTRAINTS = ("default", "enum", "pattern")


def build_crd() -> Schema:
    status = _without_constraints(schema_of(PolicyStatus))
    # kstatus takes -1 to mean "not looked at yet", so a rollout waits for the first sweep.
    status["default"] = {"observedGeneration": -1}
    root = {
        "type": "object",
        "description": "Finds orphaned Ray clusters on Vertex AI and, once dryRun is off, deletes them.",
        "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string"},
            "kind": {"type": "string"},
            "metadata": {"type": "object"},
            "spec": schema_of(PolicySpec),
            "status": status,
        },
    }
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            *({"name": name, "type": kind, "jsonPath": path} for name, kind, path in _COLUMNS),
            *(
                {"name": name, "type": kind, "jsonPath": path, "priority": 1}
                for name, kind, path in _WIDE_COLUMNS
            ),
        ],
        "schema": {"openAPIV3Schema": root},
    }
    names = {
        "kind": KIND,
        "listKind": f"{KIND}List",
        "plural": PLURAL,
        "singular": KIND.lower(),
        "shortNames": ["rrp"],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURAL}.{GROUP}"},
        "spec": {"group": GROUP, "scope": "Namespaced", "names": names, "versions": [version]},
    }


def schema_of(model: type[BaseModel]) -> Schema:
    schema = model.model_json_schema()
    return _structural(schema, schema.pop("$defs", {}))


def _structural(node: Mapping[str, Any], definitions: Mapping[str, Schema]) -> Schema:
    """Rewrite JSON Schema as Kubernetes wants it: no references, and no unions with null."""
    schema = dict(node)
    if "anyOf" in schema:
        (given,) = (option for option in schema.pop("anyOf") if option.get("type") != "null")
        schema = {**given, **schema}
    if "$ref" in schema:
        schema = {**definitions[schema.pop("$ref").rpartition("/")[2]], **schema}
    for unsupported in ("title", "propertyNames"):
        schema.pop(unsupported, None)
    # An empty list stays, so that a patch can append to spec.holds whether or not it was given.
    if schema.get("default") is None:
        schema.pop("default", None)
    if "properties" in schema:
        schema.pop("additionalProperties", None)
        schema["properties"] = {
            name: _structural(child, definitions) for name, child in schema["properties"].items()
        }
    for key in ("items", "additionalProperties"):
        if key in schema:
            schema[key] = _structural(schema[key], definitions)
    return dict(sorted(schema.items(), key=lambda item: (item[0] != "description", item[0] == "properties")))


def _without_constraints(node: Any) -> Any:
    """Loosen a status's schema: a newer operator must be able to write under an older CRD."""
    if not isinstance(node, dict):
        return node
    return {key: _without_constraints(value) for key, value in node.items() if key not in _CONSTRAINTS}
