import re
from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

import ray_reaper
from ray_reaper import RayCluster, ReapCandidate, ReapPlan, Settings, classify_clusters, format_reap_plan

NOW = datetime(2027, 1, 15, 12, tzinfo=UTC)
OLD = RayCluster(
    "sf-ray-a", "us-central1", "r/sf-ray-a", "RUNNING", {"registry": "runs"}, NOW - timedelta(hours=2)
)
YOUNG = replace(OLD, create_time=NOW - timedelta(minutes=1))


def classify(cluster, statuses, now=NOW, dataset="runs", **options):
    (candidate,) = classify_clusters([cluster], statuses, registry_dataset_id=dataset, now=now, **options)
    return candidate


def test_the_public_names_are_exported():
    assert set(ray_reaper.__all__) == {
        *("classify_clusters", "format_reap_plan", "plan_reap_clusters", "reap_clusters", "sweep_on_launch"),
        *("RayCluster", "ReapCandidate", "ReapPlan", "Settings", "UnreadableError"),
        *("keep", "lease", "Lease", "LeaseError"),
        *("DEFAULT_MIN_AGE_SECONDS", "SWEEP_ON_LAUNCH_ENV", "__version__"),
    }


@pytest.mark.parametrize(
    ("cluster", "statuses", "reap", "code"),
    [
        (YOUNG, {"a": "COMPLETED"}, True, "RunFinished"),
        (OLD, {}, True, "NoHeader"),
        (YOUNG, {}, False, "TooYoung"),
        (replace(OLD, create_time=None), {}, False, "TooYoung"),
        (OLD, {"a": " running "}, False, "RunLive"),
        (OLD, {"a": "COMPLETED", "ab": "RUNNING"}, False, "RunLive"),
        (OLD, {"a": None}, False, "UnknownStatus"),
        (OLD, {"a": float("nan")}, False, "UnknownStatus"),
        (OLD, {"a": "PAUSED"}, False, "UnknownStatus"),
        (replace(OLD, labels=None), {}, False, "OwnerUnknown"),
        (replace(OLD, labels={"registry": "theirs"}), {"a": "FAILED"}, False, "OtherRegistry"),
        (replace(OLD, labels={"ray-reaper-keep": None}), {"a": "FAILED"}, False, "Protected"),
        (replace(OLD, name="standing"), {}, False, "NotRunDerived"),
        (replace(OLD, state="STOPPING"), {"a": "FAILED"}, False, "Stopping"),
    ],
)
def test_each_status_and_age_gets_its_verdict(cluster, statuses, reap, code):
    candidate = classify(cluster, statuses)
    assert (candidate.reap, candidate.reason_code) == (reap, code)
    assert candidate.cluster is cluster


def test_no_limit_applies_and_the_order_is_kept():
    clusters = [replace(OLD, name=f"sf-ray-{number}") for number in range(99, 0, -1)]
    candidates = classify_clusters(iter(clusters), {}, registry_dataset_id="runs", now=NOW)
    assert [candidate.cluster for candidate in candidates if candidate.reap] == clusters


def test_matched_runs_are_all_with_the_prefix():
    candidate = classify(OLD, {"ac": "FAILED", "b": "FAILED", "ab": None, "a": "FAILED"})
    assert (candidate.run_id_prefix, candidate.matched_runs) == ("a", ("a", "ab", "ac"))


def test_the_dataset_is_compared_as_a_launcher_writes_it_in_a_label():
    assert classify(replace(OLD, labels={"registry": "my-runs"}), {}, dataset="My.Runs").reap


def test_a_create_time_with_no_zone_gives_an_age_only_if_now_has_none():
    naive = replace(OLD, create_time=OLD.create_time.replace(tzinfo=None))
    assert classify(naive, {}, now=NOW.replace(tzinfo=None)).reap
    assert not classify(naive, {}).reap
    assert not classify(OLD, {}, now=NOW.replace(tzinfo=None)).reap


def test_a_callers_own_cluster_class_is_accepted():
    own = SimpleNamespace(**dict(list(asdict(OLD).items())[:6]))
    assert "sf-ray-a" in format_reap_plan(ReapPlan("p.runs", candidates=(classify(own, {}),)))


def test_min_age_can_be_changed_but_must_be_a_valid_number_of_seconds():
    assert classify(YOUNG, {}, min_age_seconds=30).reap
    for floor in (-1, float("nan"), float("inf")):
        with pytest.raises(ValueError, match="such as 1800"):
            classify(OLD, {}, min_age_seconds=floor)


def test_the_text_names_the_registry_the_regions_the_floor_and_both_lists():
    kept = ReapCandidate(replace(OLD, name="sf-ray-b"), "b", (), False, "because")
    plan = ReapPlan("acme-ml.runs", ("us-central1", "us-east4"), (classify(OLD, {"a": "FAILED"}), kept))
    facts = ["acme-ml.runs", "us-central1, us-east4", "1800s"]
    facts += ["DELETE (1)", "sf-ray-a", "RunFinished", "alone (1)", "sf-ray-b", "because"]
    assert re.search(".*".join(map(re.escape, facts)), format_reap_plan(plan), re.DOTALL)
    assert not plan.is_empty and replace(plan, candidates=(kept,)).is_empty
    assert "no Ray clusters" in format_reap_plan(ReapPlan("acme-ml.runs"))


def test_settings_come_from_the_environment(monkeypatch):
    with pytest.raises(ValueError, match="SF_PROJECT_ID"):
        Settings.resolve()
    monkeypatch.setenv("SF_PROJECT_ID", "acme-ml")
    monkeypatch.setenv("SF_REGION", "")
    assert Settings.resolve() == Settings("acme-ml", "scale_forecasting", "us-central1")
    monkeypatch.setenv("SF_DATASET_ID", "data")
    assert Settings.resolve().registry_dataset_id == "data"
    monkeypatch.setenv("SF_REGISTRY_DATASET_ID", "runs")
    assert Settings.resolve().registry_dataset_id == "runs"
