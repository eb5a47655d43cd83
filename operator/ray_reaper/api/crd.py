"""The CustomResourceDefinitions, made from the models."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from ray_reaper.api.policy import GROUP, KIND, PLURAL, STATE_KIND, STATE_PLURAL, VERSION, PolicySpec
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
    ("Unused/h", "string", ".status.summary.unusedPerHour"),
    ("Next", "integer", ".status.summary.nextReapCount"),
    # A date column would print a time in the future as <invalid>.
    ("Next-At", "string", ".status.summary.nextReapAt"),
    ("Last-Sweep", "date", ".status.lastSweepTime"),
    ("Plan", "string", ".status.summary.plan"),
)
_WIDE_COLUMNS = (
    ("Would-Reap", "integer", ".status.trial.wouldHaveReaped"),
    ("Used-Again", "integer", ".status.trial.usedAgain"),
    ("Unobserved", "integer", ".status.trial.unobserved"),
    ("Avoidable", "string", ".status.trial.avoidableDollars"),
)
_STATE_FIELDS = (
    ("version", "integer", "The format of this document."),
    ("policy", "string", "The policy's namespace and name."),
    ("lastSweepTime", "string", "When its last plan was made."),
    ("clusters", "integer", "How many clusters it has a record of."),
    ("data", "string", "The totals, the holds and the records: JSON, in gzip, in base64."),
)
_CONSTRAINTS = ("default", "enum", "pattern")


def build_crds() -> list[Schema]:
    return [_policy_crd(), _state_crd()]


def _policy_crd() -> Schema:
    status = _without_constraints(schema_of(PolicyStatus))
    # Flux's and other health checks (kstatus) take -1 as "not reconciled yet", and wait for the first sweep.
    status["default"] = {"observedGeneration": -1}
    root = {
        "description": "Finds orphaned Ray clusters on Vertex AI and, once dryRun is off, deletes them.",
        "required": ["spec"],
        "properties": {"spec": schema_of(PolicySpec), "status": status},
    }
    columns = [*_columns(_COLUMNS), *(column | {"priority": 1} for column in _columns(_WIDE_COLUMNS))]
    version = {"subresources": {"status": {}}, "additionalPrinterColumns": columns}
    return _crd({"kind": KIND, "plural": PLURAL, "shortNames": ["rrp"]}, root, version)


def _state_crd() -> Schema:
    root = {
        "description": "What the operator remembers for the RayReapPolicy of the same name. Do not edit it.",
        "properties": {
            name: {"type": kind, "description": description} for name, kind, description in _STATE_FIELDS
        },
    }
    columns = _columns((("Clusters", "integer", ".clusters"), ("Last-Sweep", "date", ".lastSweepTime")))
    return _crd({"kind": STATE_KIND, "plural": STATE_PLURAL}, root, {"additionalPrinterColumns": columns})


def _columns(columns: Iterable[tuple[str, str, str]]) -> list[Schema]:
    return [{"name": name, "type": kind, "jsonPath": path} for name, kind, path in columns]


def _crd(names: Schema, root: Schema, version: Schema) -> Schema:
    usual = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    schema = {"type": "object", **root, "properties": usual | root["properties"]}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{names['plural']}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {**names, "listKind": f"{names['kind']}List", "singular": names["kind"].lower()},
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    **version,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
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
    if schema.get("additionalProperties") is True and "properties" not in schema:
        schema["x-kubernetes-preserve-unknown-fields"] = schema.pop("additionalProperties")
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
