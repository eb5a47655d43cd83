"""What templates do to a policy, in every field: blanks from unset variables, and outer white space."""

import copy

import pytest

from ray_reaper.api.crd import schema_of
from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.section import PolicyError

EVERY_FIELD = {
    "project": "acme-ml",
    "regions": ["us-central1"],
    "dryRun": True,
    "interval": "5m",
    "suspend": False,
    "minAge": "30m",
    "maxTTL": "1h",
    "idleTTL": "2h",
    "connectedIdleTTL": "8h",
    "maxAge": "48h",
    "overrides": [
        {
            "name": "big",
            "match": {
                "labels": {"team": "vision"},
                "minHourlyCost": 20,
                "accelerators": ["NVIDIA_H100*"],
                "projects": ["ml-*"],
            },
            "idleTTL": "30m",
            "connectedIdleTTL": "2h",
            "maxAge": "never",
            "warnBefore": "15m",
        }
    ],
    "leases": True,
    "confirmations": 3,
    "warnBefore": "1h",
    "deleteTimeout": "5m",
    "registry": {
        "dataset": "runs",
        "project": "acme-data",
        "table": "runs",
        "jobsTable": "jobs",
        "columns": {"runId": "id", "status": "state", "createdAt": "began", "runtimeSeconds": "took"},
        "liveStatuses": ["RUNNING"],
        "terminalStatuses": ["DONE"],
        "ignoredJobStatuses": ["EMITTED"],
    },
    "selector": {
        "matchLabels": {"team": "vision", "env": "dev"},
        "matchAll": False,
        "namePrefix": "ray-",
        "ownerLabel": "owner",
        "runIdLabel": "run",
    },
    "holds": [
        {"name": "a-*", "project": "acme-ml", "region": "us-east4", "until": "2027-01-15", "reason": "a demo"}
    ],
    "limits": {"maxDeletes": 5, "maxNoHeader": 1, "maxLapsed": 1, "concurrency": "2..4"},
    "windows": [{"days": ["Wednesday"], "from": "22:00", "to": "06:00", "timeZone": "Europe/Oslo"}],
    "notify": {
        "secretRef": {"name": "slack", "key": "hook"},
        "format": "json",
        "required": True,
        "owners": {"label": "owner", "mentions": {"alice": "U024BE7LH"}},
    },
    "prices": {"n1-standard-4": 0.2},
    "quota": {"us-central1": {"cpus": 96}},
}
SCOPED = {name: value for name, value in EVERY_FIELD.items() if name not in ("project", "registry", "quota")}
SCOPED["scope"] = {
    "projects": ["ml-prod"],
    "folders": ["412398765"],
    "organization": "88123",
    "matchLabels": {"env": "dev"},
    "exclude": ["sandbox-*"],
}
# Leaving one of these out deletes no more than any value would.
HARMLESS = {
    *("dryRun", "maxAge", "deleteTimeout", "limits.concurrency", "selector.matchAll", "prices", "quota"),
    *("connectedIdleTTL", "registry.liveStatuses", "notify.secretRef.key", "notify.format"),
    *("holds.0.region", "holds.0.until", "holds.0.reason"),
}
MEANINGFUL_WHEN_EMPTY = {
    *("selector.namePrefix", "selector.ownerLabel"),
    *("selector.matchLabels.team", "selector.matchLabels.env", "scope.matchLabels.env"),
    "overrides.0.match.labels.team",
}
LEFT_OUT = object()


def paths_in(value, prefix=""):
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield f"{prefix}{key}"
            yield from paths_in(child, f"{prefix}{key}.")


def edited(path, value):
    spec = part = copy.deepcopy(SCOPED if path.startswith("scope") else EVERY_FIELD)
    *parents, last = (int(step) if step.isdigit() else step for step in path.split("."))
    for step in parents:
        part = part[step]
    if value is LEFT_OUT:
        del part[last]
    else:
        part[last] = value
    return spec


PATHS = list(paths_in(EVERY_FIELD | SCOPED))
# The API server may drop a null price, quota or mention.
DROPPED = ("prices.", "quota.", "notify.owners.mentions.")
GUARDED = [p for p in PATHS if p not in HARMLESS and not p.startswith(DROPPED)]


def test_the_sample_has_every_field():
    def fields(schema, prefix=""):
        for name, field in schema.get("properties", {}).items():
            yield prefix + name
            yield from fields(field.get("items", field), prefix + name + (".0." if "items" in field else "."))

    found = set(fields(schema_of(PolicySpec)))
    assert "holds.0.name" in found and found - set(PATHS) == set()


@pytest.mark.parametrize("path", GUARDED)
def test_a_blank_is_refused_where_leaving_the_field_out_could_delete_more(submit, path):
    for blank in (None, " ", "\n") if path in MEANINGFUL_WHEN_EMPTY else (None, "", " ", "\n"):
        with pytest.raises(PolicyError) as refusal:
            PolicySpec.parse(edited(path, blank))
        (problem,) = refusal.value.problems
        assert problem.replace("[", ".").replace("]", "").startswith(f"spec.{path}: ")
        assert submit(edited(path, blank)) is None, repr(blank)


@pytest.mark.parametrize("path", sorted(HARMLESS))
def test_elsewhere_a_null_is_the_same_as_leaving_the_field_out(submit, path):
    expected = dict(PolicySpec.parse(edited(path, LEFT_OUT)))
    assert dict(PolicySpec.parse(edited(path, None))) == expected
    assert dict(PolicySpec.parse(submit(edited(path, None)))) == expected


@pytest.mark.parametrize("path", sorted(MEANINGFUL_WHEN_EMPTY))
def test_empty_text_that_has_a_meaning_is_not_taken_for_a_blank(submit, path):
    spec = PolicySpec.parse(submit(edited(path, "")))
    value = spec.model_dump(by_alias=True, include={"scope", "selector", "overrides"})
    for step in path.split("."):
        value = value[int(step) if step.isdigit() else step]
    assert value == ""


@pytest.mark.parametrize("padding", ["{}\n", "  {} ", "\t{}\r\n", "\u00a0{}"])
@pytest.mark.parametrize("sample", [EVERY_FIELD, SCOPED])
def test_outer_white_space_changes_nothing(submit, sample, padding):
    def padded(value, keys=False):
        if isinstance(value, dict):
            return {
                padding.format(key) if keys else key: padded(
                    child, key in ("matchLabels", "labels", "prices", "quota")
                )
                for key, child in value.items()
            }
        if isinstance(value, list):
            return [padded(child) for child in value]
        return padding.format(value) if isinstance(value, str) else value

    spec, expected = padded(sample), dict(PolicySpec.parse(sample))
    assert dict(PolicySpec.parse(spec)) == expected
    spec["notify"]["format"] = "json\n"  # the only padding that the CRD's enum lists
    assert dict(PolicySpec.parse(submit(spec))) == expected
