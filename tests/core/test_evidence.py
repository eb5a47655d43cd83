"""Untidy evidence from Ray and the registry never condemns a cluster that is in use."""

from datetime import timedelta

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ray_reaper.core.evidence.activity import Busy, Idle, Silent, Unclear
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.runs import fold
from ray_reaper.core.gate import Intent, why_not_remove
from tests.support.scene import (
    LABELS,
    RUN,
    ago,
    answer,
    cluster,
    decide,
    finished,
    header,
    job,
    plan_of,
    policy,
)
from tests.support.sweeps import Sweeps

IDLE_TTL = policy(idleTTL="1h")
OTHER = finished("another-run")
A1 = cluster("demand-a1", age="5h")


def with_registry(**fields):
    return policy(registry={"dataset": "scale_forecasting", **fields})


EMITTING = with_registry(ignoredJobStatuses=["EMITTED"])


@pytest.mark.parametrize(
    ("ray", "spec", "reason"),
    [
        (Silent("403"), IDLE_TTL, "RunFinished"),
        (Unclear("cut short"), IDLE_TTL, "RayUnreachable"),
        (Unclear("cut short"), policy(), "RayUnreachable"),
        (Unclear("cut short"), policy(idleTTL="1h", maxAge="1h"), "MaxAgeExceeded"),
    ],
)
def test_an_unclear_answer_keeps_a_finished_runs_cluster_short_of_max_age(ray, spec, reason):
    assert decide(rows=[finished()], spec=spec, ray=ray).reason == reason


def test_remove_takes_an_unclear_answer_only_by_force():
    refusals = [
        why_not_remove(i, decide(rows=[finished()]), Unclear("cut")) for i in (Intent.REMOVE, Intent.FORCE)
    ]
    assert "--force" in refusals[0] and refusals[1] is None


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ([header("RUNNING", "demand-a1", began="4h")], "Idle"),
        ([header("RUNNING", "demand-a1", began="12s")], "RunLive"),
        ([header("RUNNING", "Demand_A1", began="12s")], "RunLive"),
        ([header("RUNNING", "demand-a1", began="-9h")], "RunLive"),
        (
            [header("RUNNING", "demand-a1", began="4h"), job("FAILED", "demand-a1", began="4h", ended="1m")],
            "RunLive",
        ),
    ],
)
def test_idle_time_starts_again_at_any_row(rows, reason):
    assert decide(A1, rows, spec=IDLE_TTL, ray=Idle(ago("200m"))).reason == reason


@pytest.mark.parametrize("sign", [{"ray": Idle(ago("1m"))}, {"rows": [job("FAILED", ended="1m")]}])
def test_idle_time_does_not_move_back_when_its_record_is_deleted(sign):
    sweeps = Sweeps(idleTTL="1h", confirmations=1)
    sweeps.sweep(later="0s", **{"rows": [OTHER]} | sign)
    assert sweeps.sweep(rows=[OTHER], ray=Idle(), later="58m") == ["WithinTTL"]
    assert sweeps.sweep(rows=[OTHER], ray=Idle(), later="1m") == ["Idle"]


@pytest.mark.parametrize(
    ("rows", "fields", "reason"),
    [
        ([header("RUNNING", "Demand_A1")], {}, "RunLive"),
        ([header("ODD", "demand.a1")], {}, "UnknownStatus"),
        ([finished("demand-a1"), job("RUNNING", "Demand_A1")], {}, "RunLive"),
        ([finished("Demand_A1")], {}, "NoHeader"),
        ([finished("Demand_A1")], {"maxTTL": "4h"}, "WithinTTL"),
        ([finished("Demand_A1")], {"maxTTL": "1h"}, "NoHeader"),
        (
            [finished("Demand_A1"), finished("DEMAND_A1", "3h"), header("FAILED", "demand_a1")],
            {"maxTTL": "2h"},
            "WithinTTL",
        ),
        ([finished("demand-a1", "4h"), finished("Demand_A1")], {"maxTTL": "2h"}, "WithinTTL"),
    ],
)
def test_a_row_that_matches_only_once_folded_keeps_but_never_condemns(rows, fields, reason):
    assert decide(A1, rows, spec=policy(**fields)).reason == reason


@pytest.mark.parametrize("others", [999, 1000, 2500])
def test_one_id_that_needs_folding_is_found_among_thousands(others):
    assert decide(A1, [*[OTHER] * others, header("RUNNING", "Demand_A1")]).reason == "RunLive"


@given(st.sets(st.text("aB-_", min_size=1, max_size=4)), st.lists(st.text("ab-_", max_size=5)))
@example({"a", "abb", "bb", "bba"}, ["a", "ab", "abb", "abab", "bb", "bbb"])
def test_the_index_finds_each_row_that_a_scan_would_once(asked, run_ids):
    rows = [header("RUNNING", run_id) for run_id in run_ids]
    scanned = {each: [row for row in rows if fold(row.run_id).startswith(fold(each))] for each in asked}
    assert answer(asked, rows).by_run_id == scanned


@pytest.mark.parametrize(("run", "reason"), [("Demand.A1", "RunLive"), ("Demand.A1-2", "NoHeader")])
def test_a_run_id_label_is_folded_too_and_still_matched_whole(run, reason):
    subject = cluster(labels=LABELS | {"run": "demand_a1"})
    assert (
        decide(subject, [header("RUNNING", run)], spec=policy(selector={"runIdLabel": "run"})).reason
        == reason
    )


@pytest.mark.parametrize(("job_end", "reason"), [("44m", "WithinTTL"), ("58m", "NoHeader")])
def test_a_header_stays_if_one_of_its_jobs_ended_on_the_cluster(job_end, reason):
    rows = [header("COMPLETED", began="60m", ended="58m"), job("COMPLETED", began="59m", ended=job_end)]
    assert decide(cluster(age="56m"), rows, spec=policy(maxTTL="4h")).reason == reason


def test_another_runs_job_does_not_bring_an_earlier_runs_header_back():
    rows = [header("COMPLETED", began="7d", ended="6d"), job("COMPLETED", f"{RUN}-2", ended="1h")]
    assert decide(rows=rows).reason == "NoHeader"


@pytest.mark.parametrize("status", ["RUNNING", "MISSPELT"])
def test_a_header_is_named_before_its_jobs_as_what_keeps_the_cluster(status):
    assert decide(rows=[job(status), header(status)]).message.startswith(f"run {RUN} is {status}")


def test_the_evidence_has_the_jobs_that_counted_and_the_headers_that_did_not():
    earlier, live = header("COMPLETED", began="7d", ended="6d"), job("RUNNING")
    runs = decide(rows=[earlier, live, job("FAILED", began="7d", ended="6d", job_id="old")]).ruling.case.runs
    assert (runs.headers, runs.jobs, runs.set_aside) == ((), (live,), (earlier,))


@pytest.mark.parametrize(
    ("subject", "reason"),
    [
        (cluster(age="35m", state="PROVISIONING"), "TooYoung"),
        (cluster(age="119m", state="PROVISIONING"), "TooYoung"),
        (cluster(age="2h", state="PROVISIONING"), "NoHeader"),
        (cluster(age="50m", start_time=ago("29m")), "TooYoung"),
        (cluster(age="50m", start_time=ago("30m")), "NoHeader"),
    ],
)
def test_a_header_has_min_age_from_the_clusters_start_to_appear(subject, reason):
    assert decide(subject, [OTHER]).reason == reason


@pytest.mark.parametrize(
    ("jobs", "spec", "reason"),
    [
        ([job("EMITTED")], policy(), "RunFinished"),
        ([job("EMITTED", began="29m")], policy(), "UnknownStatus"),
        ([job("EMITTED")], with_registry(jobsTable="run_jobs"), "RunFinished"),
        ([job("EMITTED")], with_registry(jobsTable="our_jobs"), "UnknownStatus"),
        ([job("EMITTED")], with_registry(ignoredJobStatuses=[]), "UnknownStatus"),
        ([job("EMITTED")], with_registry(ignoredJobStatuses=["DRAFT"]), "UnknownStatus"),
        ([job("EMITTED")], with_registry(liveStatuses=["emitted"]), "RunLive"),
        ([job("EMITTED", began="50m")], with_registry(terminalStatuses=["COMPLETED", "EMITTED"]), "RunLive"),
        ([job("EMITTED")], EMITTING, "RunFinished"),
        ([job("EMITTED", began="30m")], EMITTING, "RunFinished"),
        ([job("EMITTED", began="29m")], EMITTING, "UnknownStatus"),
        ([job("EMITTED", began=None)], EMITTING, "UnknownStatus"),
        ([job("EMITTED"), job("RUNNING")], EMITTING, "RunLive"),
        ([header("EMITTED", began="100m")], EMITTING, "UnknownStatus"),
        ([header("STAGED", began="100m")], policy(), "RunLive"),
    ],
)
def test_only_an_old_job_that_never_launched_is_ignored(jobs, spec, reason):
    assert decide(rows=[finished(), *jobs], spec=spec).reason == reason


@pytest.mark.parametrize(
    ("subject", "facts", "unjudged"),
    [
        (cluster(), {"rows": [OTHER], "ray": Silent("403")}, 1),
        (cluster(), {"rows": [header("RUNNING")], "ray": Silent("403")}, 1),
        (cluster(), {"registry": Failure("403")}, 1),
        (cluster(), {"rows": [header("RUNNING", began="1m")], "ray": Silent("403")}, 0),
        (cluster(age="1m"), {"rows": [OTHER], "ray": Silent("403")}, 0),
        (cluster(), {"rows": [finished()], "ray": Silent("403")}, 0),
        (cluster(), {"rows": [OTHER], "ray": Busy(("a job",))}, 0),
    ],
)
def test_unjudged_are_those_that_an_answer_could_have_reaped(subject, facts, unjudged):
    assert len(plan_of([subject], spec=IDLE_TTL, **facts).unjudged) == unjudged


def test_a_keep_label_that_is_no_date_says_that_it_holds_for_good():
    kept = decide(cluster(labels=LABELS | {"ray-reaper-keep": "2027-1-5"}), after=timedelta(days=999))
    assert kept.reason == "Protected" and "for good" in kept.message
