"""The model and the CRD, held to the same tables."""

import string
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ray_reaper.api.crd import build_crds
from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.section import PolicyError
from ray_reaper.api.selector import Selection
from tests.support.scene import NO_REGISTRY, policy, raw_spec


def registry(**fields):
    return {"registry": raw_spec()["registry"] | fields}


def window(**fields):
    return {"windows": [{"from": "22:00", "to": "06:00"} | fields]}


def scope(**fields):
    return NO_REGISTRY | {"project": None, "scope": fields, "idleTTL": "1h"}


ACCEPTED = [
    scope(projects=["ml-prod", 42], folders=[412398765, "folders/7"], exclude=["Sandbox-*", 9]),
    scope(folders=[1], exclude=["*", "*-prod", "ml-[!a-c]?", "[ab]*", "acme.com:*", "*.com:ml", "3m.com:ml"]),
    scope(organization=88123, matchLabels={"env": "dev"}, projects=[]),
    scope(projects=[f"project-{number}" for number in range(1000)]),
    {"regions": [" All"]},
    NO_REGISTRY | {"leases": True, "limits": {"maxLapsed": 0}},
    {"holds": [{"name": "a", "project": 42}], "notify": {"secretRef": {"name": "a"}, "required": True}},
    {},
    {"project": 123456789012},
    {"project": "example.com:acme"},
    {"regions": [" US-Central1 ", "us-central1", "northamerica-northeast2"]},
    {"interval": 0, "minAge": "0", "warnBefore": "0s"},
    {"interval": "1s", "minAge": "1.5h", "maxTTL": "1w2d", "maxAge": "90m"},
    {"holds": [{"name": "a", "region": blank, "until": blank, "reason": blank} for blank in (None, "", " ")]},
    registry(ignoredJobStatuses=["emitted", "STAGED"]),
    {"holds": [{"name": "a" * 200, "region": "us-centrall1", "until": "2027-01-15T00:00:00Z"}]},
    {"selector": {"matchAll": False}},
    {"selector": {"matchLabels": {"équipe": ""}, "ownerLabel": "", "namePrefix": ""}},
    NO_REGISTRY | {"idleTTL": "1h"},
    registry(dataset="Scale_Forecasting", project=42, liveStatuses=[" queued "]),
    {"holds": [{"name": "sf-ray-[ab]*", "until": "2027-01-15T10:00:00+05:30", "region": "us-east4"}]},
    window(days=["mon", "Tuesday"], timeZone="europe/oslo", to="24:00"),
    {"limits": {"maxDeletes": 0, "concurrency": "auto..16"}},
    {"notify": {"secretRef": {"name": "slack"}}, "prices": {"n1-standard-4": 1, "NVIDIA_L4": 0.5}},
    {"quota": {"us-central1": {"cpus": 96, "NVIDIA_TESLA_T4": 12}}},
]
REFUSED_BY_BOTH = [
    (scope(), "spec.scope: must name something"),
    (scope(projects=[], exclude=["a"]), "spec.scope: must name something"),
    (scope(projects=[f"project-{number}" for number in range(1001)]), "at most 1000"),
    (scope(projects=["ml-*"]), "is not a Google Cloud project"),
    (scope(folders=["research"]), "is not a folder: write its number"),
    (scope(folders=[0]), "is not a folder"),
    (scope(organization="folders/1"), "is not an organization"),
    (scope(folders=[1], exclude=["projects/a"]), "a glob such as sandbox-*"),
    *(
        (scope(folders=[1], exclude=[never]), "a glob such as sandbox-*")
        for never in ("prod-.*", ".*prod", "1234*", "012345", "prod-[ab", "!dev", "prod-")
    ),
    (scope(folders=[1], matchLabels={}), "must not be empty"),
    (scope(folders=[1]) | {"project": "acme-ml"}, "exclude each other"),
    (scope(folders=[1]) | registry(), "registry belongs to one project"),
    (scope(folders=[1]) | {"quota": {}}, "quota belongs to one project"),
    ({"regions": ["all", "us-east4"]}, "spec.regions: all stands for every region"),
    ({"holds": [{"name": "a", "region": "all"}]}, "is not a region"),
    ({"holds": [{"name": "a", "project": "ml-*"}]}, "is not a Google Cloud project"),
    (NO_REGISTRY | {"leases": False}, "or leases: true"),
    ({"limits": {"maxLapsed": -1}}, "greater than or equal to 0"),
    ({"project": None}, "set project, such as project: acme-ml, or scope"),
    ({"project": "acme`; DROP"}, "such as acme-ml"),
    ({"regions": []}, "spec.regions: must not be empty"),
    ({"regions": "us-central1"}, "must be a list"),
    ({"regions": ["us-east1"] * 65}, "at most 64"),
    (
        {"regions": ["us-central1-a"]},
        'spec.regions[0]: "us-central1-a" is a zone: write its region, us-central1',
    ),
    ({"regions": ["evil.example/us-east1"]}, "is not a region"),
    ({"dryRun": "false"}, "true or false"),
    ({"minAge": 30}, "spec.minAge: 30 is not a duration: write a number with its unit, such as 90s, 30m"),
    ({"minAge": "30"}, "is not a duration"),
    ({"minAge": "-5m"}, "is not a duration"),
    ({"minAge": False}, "is not a duration"),
    ({"maxTTL": "0s"}, "spec.maxTTL: must be more than zero"),
    ({"idleTTL": 0}, "must be more than zero"),
    ({"deleteTimeout": "0.0h"}, "must be more than zero"),
    ({"interval": "500ms"}, "at least 1s"),
    ({"maxAge": "1m"}, "m is minutes"),
    ({"confirmations": 0}, "greater than or equal to 1"),
    ({"confirmations": 101}, "less than or equal to 100"),
    ({"selector": {}}, "spec.selector: must not be empty"),
    ({"selector": {"matchLabels": {}}}, "spec.selector.matchLabels: must not be empty"),
    ({"selector": {"matchLabels": {"team": 42}}}, "put it in quotes"),
    ({"selector": {"matchLabels": {"team": "Vision"}}}, "lower-case"),
    ({"selector": {"matchAll": True, "matchLabels": {"a": "b"}}}, "exclude each other"),
    ({"selector": {"namePrefix": "sf-*"}}, "no wildcard"),
    ({"registry": None, "idleTTL": "1h"}, "set selector.matchLabels or matchAll"),
    ({"registry": None, "idleTTL": "1h", "selector": {"matchAll": False}}, "set selector.matchLabels"),
    (NO_REGISTRY, "set idleTTL or maxAge"),
    (registry(dataset="a`b"), 'spec.registry.dataset: "a`b" is not a dataset name'),
    (registry(dataset="runs\nx"), "is not a dataset name"),
    (registry(columns={"status": "x" * 301}), "at most 300 characters"),
    (registry(ignoredJobStatuses=["failed "]), "FAILED is in terminalStatuses and in ignoredJobStatuses"),
    (registry(ignoredJobStatuses=["RUNNING"]), "RUNNING is in liveStatuses and in ignoredJobStatuses"),
    ({"maxAge": " 1m\n"}, "m is minutes"),
    ({"interval": "500ms\n"}, "at least 1s"),
    (NO_REGISTRY | {"maxAge": "1d", "selector": {"matchAll": True, "namePrefix": ""}}, "namePrefix is blank"),
    (registry(table="a.b"), "is not a table name"),
    (registry(columns={"status": "x; --"}), "is not a column name"),
    (registry(terminalStatuses=[" "]), "is not a status"),
    ({"holds": [{"name": "projects/1/x"}]}, "write the short name"),
    ({"holds": [{"name": "a", "until": "15/01/2027"}]}, "write 2027-01-15"),
    ({"holds": [{"name": "a", "until": "2027-01-15T10:00:00"}]}, "with its offset"),
    ({"windows": []}, "spec.windows: must not be empty"),
    (window(days=[]), "must not be empty"),
    (window(days=["Mon-Fri"]), "is not a day"),
    (window(to="25:00"), "is not a time of day"),
    (window(to=360), "in quotes"),
    ({"limits": {"maxDeletes": -1}}, "greater than or equal to 0"),
    ({"limits": {"concurrency": 0}}, "is not an amount"),
    ({"notify": {"secretRef": {"name": "a"}, "format": "teams"}}, "write slack or json"),
    ({"prices": {"n1-standard-4": "$1"}}, "is not a price"),
]
# What a schema cannot say. These reach the operator, which stalls the policy.
REFUSED_BY_THE_MODEL = [
    ({"hold": [{"name": "a"}]}, 'spec: unknown field "hold": did you mean holds?'),
    ({"dry_run": False}, "did you mean dryRun?"),
    ({"idleTtl": "1h"}, "did you mean idleTTL?"),
    ({"limits": {"maxDelete": 1}}, 'spec.limits: unknown field "maxDelete": did you mean maxDeletes?'),
    ({"holds": [{"name": "a", "untill": "2027-01-15"}]}, "spec.holds[0]: unknown field"),
    ({"limits": {"zzz": 1}}, "the fields here are maxDeletes"),
    ({"minAge": "2d", "maxAge": "1d"}, "less than minAge"),
    ({"minAge": "9999w"}, "over 100 years"),
    (registry(liveStatuses=["failed"]), "FAILED is in liveStatuses and in terminalStatuses"),
    ({"holds": [{"name": "a", "until": "2027-02-30"}]}, "not on the calendar"),
    (window(timeZone="Europe/Olso"), "such as Europe/Oslo"),
    (window(timeZone="localtime"), "is not a time zone"),
    (window(to="22:00"), "from and to are the same"),
    (window(**{"from": "24:00"}), "cannot open at 24:00"),
    ({"limits": {"concurrency": "16..2"}}, "write 2..16"),
    ({"quota": {"us-central1": {"gpus": 1}}}, "write cpus"),
    ({"selector": {"matchLabels": {"team": "a", "team ": "b"}}}, "given twice"),
    ({"prices": {"t4": 1}}, "NVIDIA_TESLA_T4"),
]


@pytest.mark.parametrize(("fields", "expected"), REFUSED_BY_BOTH + REFUSED_BY_THE_MODEL)
def test_a_refusal_names_the_cause_and_the_fix(fields, expected):
    with pytest.raises(PolicyError) as refusal:
        policy(**fields)
    (problem,) = refusal.value.problems
    assert expected in problem


@pytest.mark.parametrize("fields", ACCEPTED)
def test_a_policy_means_the_same_from_a_file_and_from_the_api_server(submit, fields):
    assert dict(PolicySpec.parse(submit(raw_spec(**fields)))) == dict(policy(**fields))


@pytest.mark.parametrize("fields", [fields for fields, _ in REFUSED_BY_BOTH])
def test_the_api_server_refuses_what_it_can(submit, fields):
    assert submit(raw_spec(**fields)) is None


@pytest.mark.parametrize(("fields", "expected"), REFUSED_BY_THE_MODEL)
def test_what_gets_past_the_api_server_is_stored_whole_and_then_refused(submit, fields, expected):
    with pytest.raises(PolicyError) as refusal:
        PolicySpec.parse(submit(raw_spec(**fields)))
    assert expected in str(refusal.value)


def _spelled(*pieces, most=5):
    return st.lists(st.sampled_from(pieces), max_size=most).map("".join) | st.integers(-1, 3)


_DURATIONS = _spelled(
    "0", "1", "30", ".", "1.5", "s", "m", "h", "ms", "µs", "d", "w", " ", "M", "-", "\n", "٣"
)
_FIELDS = st.one_of(
    st.builds(lambda key, value: {key: value}, st.sampled_from(["minAge", "maxTTL", "interval"]), _DURATIONS),
    _spelled("auto", "..", ".", "0", "2", "16", " ").map(lambda value: {"limits": {"concurrency": value}}),
    _spelled("0", "2", "24", "9", ":", "00", "60", "30").map(lambda value: window(to=value)),
    _spelled("Mon", "day", "tue", "s", "ſun", " ", most=2).map(lambda value: window(days=[value])),
    _spelled("2027-01-15", "T", " ", "10:00", ":00", "Z", "+05:30", ".5").map(
        lambda value: {"holds": [{"name": "a", "until": value}]}
    ),
    _spelled("us-", "Central", "1", "-a", " ", ".", "\t").map(lambda value: {"regions": [value]}),
)
_BEYOND_CEL = ("runs backwards", "over 100 years")


@settings(max_examples=400)
@given(fields=_FIELDS)
def test_the_crd_and_the_model_accept_the_same_values(submit, fields):
    try:
        policy(**fields)
        accepted = True
    except PolicyError as error:
        accepted = any(cause in str(error) for cause in _BEYOND_CEL)
    assert (submit(raw_spec(**fields)) is not None) == accepted


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(string.printable + "\x1b\ud800"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=8) | st.integers(), inner),
    max_leaves=5,
)


@settings(max_examples=300)
@given(st.sampled_from([field.alias for field in PolicySpec.model_fields.values()]), _JSON)
def test_any_value_in_any_field_gives_a_policy_or_a_printable_refusal(name, value):
    try:
        assert PolicySpec.parse(raw_spec() | {name: value}).regions
    except PolicyError as error:
        assert str(error).startswith("spec") and str(error).isprintable()


def test_the_defaults_are_a_dry_run_that_fits_scale_forecasting():
    spec = policy()
    assert (spec.dry_run, spec.suspended, spec.confirmations) == (True, False, 3)
    assert (spec.interval, spec.min_age) == (timedelta(minutes=5), timedelta(minutes=30))
    assert (spec.limits.max_deletes, spec.limits.max_no_header) == (50, 5)
    assert spec.selection == Selection({"app": "scale-forecasting"}, "sf-ray-", "registry", "")


def test_without_a_registry_the_selector_has_no_defaults():
    assert policy(**NO_REGISTRY, maxAge="1d").selection == Selection({}, "", "", "")


def test_case_spaces_and_repeats_in_regions_are_ignored():
    assert policy(regions=[" US-East4", "us-central1", "us-east4"]).regions == ("us-east4", "us-central1")


def test_all_stands_for_every_region():
    spec = policy(regions=["all"])
    assert spec.all_regions and {"us-central1", "europe-west4"} < set(spec.regions)
    assert "all" not in spec.regions and not policy().all_regions


def test_a_scopes_numbers_are_text_however_they_were_written():
    read = policy(**scope(folders=[7, "7", "folders/8"], organization=9, exclude=[10, "Tmp-*"])).scope
    assert (read.folders, read.organization, read.exclude) == (("7", "8"), "9", ("10", "tmp-*"))


def test_an_interval_of_zero_turns_the_policy_off():
    assert policy(interval=0).suspended


def test_every_field_is_explained():
    def unexplained(schema):
        for name, field in schema.get("properties", {}).items():
            yield from [] if field.get("description") else [name]
            yield from unexplained(field.get("items", field))

    root = build_crds()[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    assert root["spec"]["properties"] and root["status"]["properties"]
    assert [*unexplained(root["spec"]), *unexplained(root["status"])] == []


@pytest.mark.parametrize(
    ("lists", "status", "live"),
    [
        ({}, " running", True),
        ({}, "STAGED", True),
        ({"liveStatuses": ["queued"]}, "staged", True),
        ({"terminalStatuses": ["staged"]}, "STAGED", False),
        ({}, "EMITTED", False),
        ({}, None, False),
    ],
)
def test_staged_is_live_unless_it_is_listed_as_terminal(lists, status, live):
    assert policy(**registry(**lists)).registry.is_live(status) is live
