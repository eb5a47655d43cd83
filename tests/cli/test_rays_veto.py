"""No command deletes a cluster without asking Ray, whatever the policy sets."""

from datetime import timedelta

import pytest

from tests.support.dashboard import ACTORS, JOBS, job
from tests.support.history import stored_lines
from tests.support.launches import ago
from tests.support.stored import put_holder

NAME = "sf-ray-done"
LEASE = {"ray-reaper-lease": "abc"}
NO_REGISTRY = {"registry": None, "selector": {"matchAll": True}}


@pytest.fixture(params=["reap-clusters", "remove"])
def command(request):
    return request.param


@pytest.fixture
def delete(command, cli, policy):
    """Try to delete the one cluster, under a policy with these fields. The result also has its `entry`."""

    def run(*flags, **fields):
        names = [NAME] if command == "remove" else []
        result = cli(command, *names, "--policy", policy(**fields), *flags, "--yes", "-o", "json")
        (result.entry,) = result.json["clusters"]
        return result

    return run


@pytest.fixture
def kept(command):
    """The exit code for a cluster that was judged and kept: only `remove` was asked to delete it."""
    return 3 if command == "remove" else 0


@pytest.mark.parametrize("state", ["RUNNING", "UPDATING"])
@pytest.mark.parametrize("reason", ["RunFinished", "NoHeader", "LeaseReleased"])
def test_a_running_job_keeps_an_orphan_until_it_ends(
    delete, kept, launches, dashboard, directory_store, reason, state
):
    work = job()
    ray = dashboard(jobs=[work])
    launches.registry.add_run("done" if reason == "RunFinished" else "other", "COMPLETED", ago(hours=1), 1800)
    labels = LEASE if reason == "LeaseReleased" else {}
    launches.headerless("done", state=state, dashboard=ray.url, labels=labels)
    put_holder(directory_store, "abc", released=True)

    result = delete("--store", directory_store.url, leases=bool(labels))
    assert (result.exit_code, result.entry["reason"], launches.vertex.deletes) == (kept, "Busy", [])
    assert work["submission_id"] in result.entry["message"]

    ray.jobs[:] = [job("SUCCEEDED", ended=ago(seconds=1))]
    result = delete("--store", directory_store.url, leases=bool(labels))
    assert (result.exit_code, result.entry["reason"], launches.vertex.names()) == (0, reason, [])


def test_a_cluster_that_is_autoscaling_is_busy_under_idle_ttl_too(delete, kept, launches, dashboard):
    launches.finished(state="UPDATING", dashboard=dashboard(jobs=[job()]).url)
    result = delete(idleTTL="1m")
    assert (result.exit_code, result.entry["reason"], launches.vertex.deletes) == (kept, "Busy", [])


def test_idleness_alone_does_not_end_a_cluster_that_is_being_updated(delete, kept, launches, dashboard):
    launches.headerless("done", state="UPDATING", dashboard=dashboard().url)
    result = delete(**NO_REGISTRY, idleTTL="1m")
    assert (result.exit_code, result.entry["reason"], launches.vertex.deletes) == (kept, "WithinTTL", [])

    launches.vertex.set_state(NAME, "RUNNING")
    assert (delete(**NO_REGISTRY, idleTTL="1m").entry["reason"], launches.vertex.names()) == ("Idle", [])


def test_a_job_that_starts_after_the_plan_spares_it(delete, kept, launches, dashboard, after_plan):
    ray = dashboard()
    launches.finished(dashboard=ray.url)
    after_plan(lambda: ray.jobs.append(job()))
    result = delete()
    assert (result.exit_code, result.entry["outcome"], launches.vertex.deletes) == (kept, "Spared", [])


def test_a_partial_answer_keeps_it_and_fails_the_command(delete, launches, dashboard):
    ray = dashboard()
    ray.override(ACTORS, status=503)
    launches.finished(dashboard=ray.url)
    result = delete()
    assert (result.exit_code, result.entry["reason"], launches.vertex.deletes) == (1, "RayUnreachable", [])


def test_if_ray_is_silent_twice_it_is_deleted_and_audited_as_inferred(
    delete, launches, dashboard, after_plan
):
    ray = dashboard()
    ray.override(status=503)
    launches.finished(dashboard=ray.url)
    asked_by_the_plan = []
    after_plan(lambda: asked_by_the_plan.extend(ray.requests))

    result = delete()

    assert (result.exit_code, launches.vertex.names()) == (0, [])
    assert 0 < len(asked_by_the_plan) < len(ray.requests)
    evidence = result.audit[0]["evidence"]
    assert evidence["inferred"] is True and "503" in evidence["ray"]["error"]


def test_it_is_kept_if_ray_is_silent_only_at_the_second_look(delete, launches, dashboard, after_plan):
    ray = dashboard()
    launches.finished(dashboard=ray.url)
    after_plan(lambda: ray.override(status=503))
    result = delete()
    assert (result.exit_code, result.entry["outcome"], launches.vertex.deletes) == (1, "Spared", [])


def test_a_job_is_found_at_the_second_look_if_ray_was_silent_in_the_plan(
    delete, kept, launches, dashboard, after_plan
):
    ray = dashboard(jobs=[job()])
    ray.override(status=503)
    launches.finished(dashboard=ray.url)
    after_plan(ray.heal)
    result = delete()
    assert (result.exit_code, result.entry["outcome"], launches.vertex.deletes) == (kept, "Spared", [])


@pytest.mark.parametrize("status", [None, 401, 403], ids=["no address", "401", "403"])
def test_a_finished_run_is_still_proof_if_ray_can_never_answer(delete, launches, dashboard, status):
    ray = dashboard()
    ray.override(status=status)
    launches.finished(dashboard=status and ray.url)
    result = delete()
    assert (result.exit_code, launches.vertex.names()) == (0, [])
    assert result.audit[0]["evidence"]["inferred"] is False


@pytest.mark.parametrize("path", [None, JOBS], ids=["silent", "unclear"])
@pytest.mark.parametrize(
    ("reason", "labels", "fields"),
    [
        ("RunLive", {}, {}),
        ("Protected", {"ray-reaper-keep": "true"}, {"idleTTL": "1m"}),
        ("WithinTTL", {}, NO_REGISTRY | {"maxAge": "7d"}),
    ],
)
def test_an_answer_that_could_change_no_verdict_is_no_error(
    delete, kept, cli, policy, launches, dashboard, path, reason, labels, fields
):
    ray = dashboard()
    ray.override(path, status=503)
    launches.live("done", labels=labels, dashboard=ray.url)

    result = delete(**fields)
    assert (result.exit_code, result.entry["reason"], launches.vertex.deletes) == (kept, reason, [])
    assert (result.json["summary"]["unjudged"], result.json["errors"]) == (0, [])

    explained = cli("why", NAME, "--policy", policy(**fields))
    assert explained.exit_code == 0 and "503" in explained.stdout


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({}, "RunFinished"),
        ({"jobsTable": "run_jobs"}, "RunFinished"),
        ({"ignoredJobStatuses": []}, "UnknownStatus"),
        ({"jobsTable": "our_jobs"}, "UnknownStatus"),
        ({"liveStatuses": ["RUNNING", "EMITTED"]}, "RunLive"),
    ],
    ids=str,
)
def test_an_old_emitted_job_is_ignored_unless_the_policy_says_otherwise(
    delete, launches, dashboard, fields, reason
):
    registry = launches.registry
    if fields.get("jobsTable") == "our_jobs":
        registry.jobs_table = registry.jobs_table.replace("run_jobs", "our_jobs")
        registry.create_jobs_table()
    launches.finished(dashboard=dashboard().url)
    registry.add_job("fit", "done", "EMITTED", ago(minutes=50))
    result = delete(registry={"dataset": registry.dataset} | fields)
    assert result.entry["reason"] == reason
    assert launches.vertex.names() == ([] if reason == "RunFinished" else [NAME])


def test_an_old_emitted_job_is_ignored_with_no_policy_file(cli, launches, dashboard):
    launches.finished(dashboard=dashboard().url)
    launches.registry.add_job("fit", "done", "EMITTED", ago(minutes=50))
    assert (cli("reap-clusters", "--yes").exit_code, launches.vertex.names()) == (0, [])


def test_max_age_names_the_work_that_it_ends(cli, policy, vertex, dashboard, directory_store):
    work = job(started=ago(days=8))
    vertex.add("old", created=ago(days=9), dashboard=dashboard(jobs=[work]).url)
    arguments = ["--policy", policy(**NO_REGISTRY, maxAge="7d"), "--store", directory_store.url]

    preview = cli("reap-clusters", *arguments)
    result = cli("reap-clusters", *arguments, "--yes", "-o", "json")

    assert (result.exit_code, vertex.names()) == (0, [])
    (entry,), (started, ended) = result.json["clusters"], result.audit
    (line,) = (line for line in stored_lines(directory_store) if line["outcome"])
    records = [each["message"] for each in (entry, started, ended, line)]
    for said in (" ".join(preview.stdout.split()), *records):
        assert "ends running work" in said and work["submission_id"] in said


def test_max_age_records_work_that_began_after_the_plan(
    cli, policy, vertex, dashboard, directory_store, after_plan
):
    ray, work = dashboard(), job()
    vertex.add("old", created=ago(days=9), dashboard=ray.url)
    arguments = ["--policy", policy(**NO_REGISTRY, maxAge="7d"), "--store", directory_store.url]
    assert "running work" not in " ".join(cli("reap-clusters", *arguments).stdout.split())

    after_plan(lambda: ray.jobs.append(work))
    result = cli("reap-clusters", *arguments, "--yes")

    for record in (result.audit[0], *stored_lines(directory_store)):
        assert work["submission_id"] in record["message"]


def test_remove_does_not_end_work_past_max_age_without_force(cli, policy, vertex, dashboard):
    vertex.add("old", created=ago(days=9), dashboard=dashboard(jobs=[job()]).url)
    arguments = ["remove", "old", "--policy", policy(**NO_REGISTRY, maxAge="7d"), "--yes"]
    assert (cli(*arguments).exit_code, vertex.deletes) == (3, [])
    assert (cli(*arguments, "--force").exit_code, vertex.names()) == (0, [])


@pytest.mark.parametrize(("seconds", "reason"), [(18, "LeaseLapsed"), (180, "RunLive")])
def test_a_row_overrides_a_lapsed_lease_only_if_it_is_minutes_newer(
    delete, launches, dashboard, storage, bucket_store, seconds, reason
):
    storage.clock_ahead = -timedelta(minutes=40)
    put_holder(bucket_store, "abc")
    storage.clock_ahead = timedelta(0)
    launches.registry.add_run("done", "RUNNING", ago(minutes=40) + timedelta(seconds=seconds))
    launches.headerless("done", labels=LEASE, dashboard=dashboard().url)

    result = delete("--store", bucket_store.url, leases=True)

    assert result.entry["reason"] == reason
    assert launches.vertex.names() == ([] if reason == "LeaseLapsed" else [NAME])


def test_drain_waits_for_a_cluster_that_is_autoscaling(cli, launches, dashboard):
    ray = dashboard(jobs=[job()])
    name = launches.live(state="UPDATING", dashboard=ray.url)
    arguments = ["remove", name, "--drain", "--drain-timeout", "100ms", "--yes"]

    result = cli(*arguments)
    assert (result.exit_code, launches.vertex.deletes) == (3, []) and "not drained" in result.stdout

    ray.jobs.clear()
    assert (cli(*arguments).exit_code, launches.vertex.names()) == (0, [])
