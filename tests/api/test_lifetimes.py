"""The model and the real API server agree on lifetimes, and say what to write."""

import json

import pytest

from ray_reaper.api.crd import build_crds, schema_of
from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.section import PolicyError
from tests.support.scene import NO_REGISTRY, raw_spec


def override(**fields):
    return {"name": "big", "match": {"minHourlyCost": 20}, "idleTTL": "30m"} | fields


def matching(**match):
    return {"overrides": [override(match=match)]}


FULL = {
    "labels": {f"key-{n}": "v" * 63 for n in range(64)},
    "accelerators": ["NVIDIA_H100*", "*L4"] * 16,
    "projects": ["ml-dev-*", 1234] * 50,
    "minHourlyCost": 0.5,
}


@pytest.mark.parametrize(
    "fields",
    [
        {"idleTTL": "never", "connectedIdleTTL": "never\n", "maxAge": "never"},
        {"idleTTL": "8h", "connectedIdleTTL": "1d"},
        {"overrides": [override(connectedIdleTTL="2h", maxAge="never", warnBefore=0)]},
        {"idleTTL": "1h", "overrides": []},
        {"overrides": [override(name=f"o{n}", match=FULL, maxAge="9h", warnBefore="1h") for n in range(32)]},
    ],
)
def test_model_and_api_server_both_accept(submit, fields):
    raw = raw_spec(**NO_REGISTRY, **fields)
    assert PolicySpec.parse(submit(raw)) == PolicySpec.parse(raw)


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"idleTTL": "forever"}, "2d, or never"),
        ({"idleTTL": 0}, "such as 30m, or never"),
        ({"connectedIdleTTL": "2h"}, "such as idleTTL: 4h"),
        (
            {"overrides": [{"name": "a", "match": {"projects": ["a"]}, "connectedIdleTTL": "2h"}]},
            "idleTTL: 4h",
        ),
        ({"overrides": [override(maxAge="1m")]}, "30d for a month"),
        ({"overrides": [override(warnBefore="never")]}, "overrides[0].warnBefore"),
        ({"overrides": [override(warnBefore=15)]}, "overrides[0].warnBefore"),
        ({"overrides": [override(idleTTL="30")]}, "2d, or never"),
        ({"overrides": [override(idleTTL="0h")]}, "such as 30m, or never"),
        ({"overrides": [override(idleTTL=None)]}, "blank"),
        ({"overrides": [override(), override()]}, "a name of its own"),
        ({"overrides": [override(name="label")]}, "such as big-gpus"),
        ({"overrides": [override(name=f"o{n}") for n in range(33)]}, "at most 32"),
        (matching(), "{minHourlyCost: 20}"),
        (matching(accelerators=["H100"]), "NVIDIA_H100*"),
        (matching(labels={"team": "Vision"}), "lower-case"),
        (matching(labels=None, minHourlyCost=1), "blank"),
        (matching(projects=["ml-.*"]), "projects[0]"),
    ],
)
def test_model_and_api_server_both_refuse_and_show_a_valid_form(submit, control_plane, fields, advice):
    raw = raw_spec(**fields)
    with pytest.raises(PolicyError) as refusal:
        PolicySpec.parse(raw)
    assert advice in str(refusal.value)
    body = {"apiVersion": "schema.test/v1alpha1", "kind": "RayReapPolicy", "metadata": {"name": "a"}}
    manifest = json.dumps(body | {"spec": raw})
    assert (
        advice
        in control_plane.kubectl("create", "--dry-run=server", "-f", "-", stdin=manifest, check=False).stderr
    )


def test_no_column_shows_a_future_time_as_a_date():
    columns = build_crds()[0]["spec"]["versions"][0]["additionalPrinterColumns"]
    assert [column["name"] for column in columns if column["type"] == "date"] == ["Last-Sweep"]


def test_no_list_has_a_rule_on_an_int_or_string_which_kubernetes_1_29_cannot_afford():
    def costly(schema, in_list):
        if in_list and "x-kubernetes-int-or-string" in schema and "x-kubernetes-validations" in schema:
            yield schema
        for child in schema.get("properties", {}).values():
            yield from costly(child, in_list)
        if "items" in schema:
            yield from costly(schema["items"], True)

    spec = schema_of(PolicySpec)
    assert list(costly(spec, True)) and not list(costly(spec, False))
