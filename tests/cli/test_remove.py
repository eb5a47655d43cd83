from datetime import UTC, datetime, timedelta

import pytest
from grpc import StatusCode

from ray_reaper.sandbox.vertex import Lingers
from tests.support.dashboard import job
from tests.support.launches import ago

EVERY_WAY = [[], ["--force"], ["--drain"], ["--drain", "--force"]]
NO_WAIT = ["--drain", "--drain-timeout", "0"]


def closed_window():
    opens = datetime.now(UTC) + timedelta(hours=3)
    return [{"from": f"{opens:%H}:00", "to": f"{opens:%H}:30"}]


def test_an_orphan_is_previewed_and_then_deleted_alone(cli, launches, dashboard):
    name = launches.finished(dashboard=dashboard().url)
    launches.finished("other")

    preview = cli("remove", name)
    assert (preview.exit_code, launches.vertex.deletes) == (0, [])
    assert "Dry run" in preview.stdout

    result = cli("remove", name, "--yes", "-o", "json")
    assert (result.exit_code, result.json["clusters"][0]["outcome"]) == (0, "Reaped")
    assert launches.vertex.names() == ["sf-ray-other"]
    assert result.audit[0]["policy"] == "ray-reaper remove"


def test_a_cluster_that_the_rules_keep_is_refused(cli, launches, dashboard):
    result = cli("remove", launches.live(dashboard=dashboard().url), "--yes")
    assert (result.exit_code, launches.vertex.deletes) == (3, [])
    assert "RunLive" in result.stderr and "--force" in result.stderr


def test_work_on_ray_refuses_although_the_policy_has_no_idle_ttl(cli, launches, dashboard):
    result = cli("remove", launches.finished(dashboard=dashboard(jobs=[job()]).url), "--yes")
    assert (result.exit_code, launches.vertex.deletes) == (3, [])
    assert "(Busy)" in result.stderr and "--drain" in result.stderr and "Ray is busy: job" in result.stdout


@pytest.mark.parametrize("flags", [[], ["--drain"], ["--drain", "--force"]])
def test_work_that_starts_before_the_delete_spares_it(cli, launches, dashboard, after_plan, flags):
    ray = dashboard()
    name = launches.finished(dashboard=ray.url)
    after_plan(lambda: ray.jobs.append(job()))
    result = cli("remove", name, *flags, "--yes")
    assert (result.exit_code, launches.vertex.deletes) == (3, [])
    assert ray.jobs[0]["submission_id"] in result.output


def test_a_silent_dashboard_does_not_outweigh_a_finished_run(cli, launches):
    result = cli("remove", launches.finished(), "--yes")
    assert (result.exit_code, launches.vertex.names()) == (0, [])
    assert "no usable answer" in result.stdout


def test_force_reports_what_it_ends_and_the_audit_says_so(cli, launches, dashboard, policy):
    work = job()
    name = launches.live(dashboard=dashboard(jobs=[work]).url)
    launches.registry.add_job("fit", "live", "PENDING", ago(minutes=5))

    result = cli("remove", name, "--policy", policy(), "--force", "--yes", "-o", "json")

    run, row, ray_job = result.json["clusters"][0]["ends"]
    assert {"live", "RUNNING"} <= set(run.split()) and {"fit", "PENDING"} <= set(row.split())
    assert work["submission_id"] in ray_job
    assert (result.exit_code, launches.vertex.names()) == (0, [])
    assert result.audit[0]["policy"] == "ray-reaper remove --force (policy test)"


@pytest.mark.parametrize("flags", EVERY_WAY)
@pytest.mark.parametrize("when", ["at the start", "at the second look"])
@pytest.mark.parametrize(
    "change",
    [
        {"labels": {"registry": "theirs"}},
        {"labels": {"ray-reaper-keep": "true"}},
        {"labels": {"app": "other"}},
        {"state": "STOPPING"},
    ],
    ids=["another registry's", "protected", "unselected", "stopping"],
)
def test_no_flag_deletes_a_cluster_that_is_off_limits(cli, launches, dashboard, flags, when, change):
    same = {"created": ago(hours=1), "dashboard": dashboard().url}
    name = launches.finished(**same)
    if when == "at the start":
        launches.headerless("done", **same, **change)
    else:
        launches.on_first_get(lambda: launches.headerless("done", **same, **change))
    result = cli("remove", name, *flags, "--yes", "-o", "json")
    assert (result.exit_code, launches.vertex.deletes) == (3, [])
    assert launches.vertex.before_call is None, "it never came to a second look"


def test_force_sends_no_second_delete_where_another_rule_hides_stopping(cli, launches):
    launches.vertex.add("standing", labels=launches.labels, state="STOPPING")
    assert (cli("remove", "standing", "--force", "--yes").exit_code, launches.vertex.deletes) == (3, [])
    launches.vertex.set_state("standing", "RUNNING")
    assert cli("remove", "standing", "--force", "--yes").exit_code == 0


def test_force_leaves_a_new_cluster_under_the_old_name_alone(cli, launches):
    name = launches.live()
    launches.on_first_get(lambda: launches.headerless("live", created=ago(seconds=1)))
    result = cli("remove", name, "--force", "--yes", "-o", "json")
    assert (result.exit_code, result.json["clusters"][0]["outcome"]) == (3, "Replaced")
    assert launches.vertex.deletes == []


@pytest.mark.parametrize(
    ("fields", "cause"), [({"holds": [{"name": "sf-ray-*"}]}, "Protected"), ({"suspend": True}, "suspended")]
)
def test_force_overrides_neither_a_hold_nor_suspension(cli, launches, policy, fields, cause):
    result = cli("remove", launches.finished(), "--policy", policy(**fields), "--force", "--yes")
    assert (result.exit_code, launches.vertex.deletes) == (3, []) and cause in result.stderr


def test_drain_waits_for_ray_and_then_ignores_the_header(cli, launches, dashboard, monkeypatch):
    ray = dashboard(jobs=[job()])
    name = launches.live(dashboard=ray.url)
    # The command says that it is waiting only after Ray has answered "busy".
    monkeypatch.setattr("ray_reaper.cli.output.terminal.remark", lambda *_: ray.jobs.clear())

    result = cli("remove", name, "--drain", "--yes")

    assert (result.exit_code, launches.vertex.names(), ray.jobs) == (0, [], [])
    assert result.audit[0]["policy"] == "ray-reaper remove --drain"


def test_drain_ends_when_someone_else_deletes_the_cluster(cli, launches, monkeypatch):
    name = launches.live()
    monkeypatch.setattr("ray_reaper.cli.output.terminal.remark", lambda *_: launches.vertex.remove(name))
    result = cli("remove", name, "--drain", "--yes", "-o", "json")
    assert (result.exit_code, result.json["clusters"][0]["outcome"]) == (0, "AlreadyGone")


@pytest.mark.parametrize("force", [[], ["--force"]])
def test_drain_keeps_a_cluster_that_is_still_busy_at_the_limit(cli, launches, dashboard, force):
    name = launches.live(dashboard=dashboard(jobs=[job()]).url)
    result = cli("remove", name, "--drain", "--drain-timeout", "100ms", *force, "--yes")
    assert (result.exit_code, launches.vertex.deletes) == (3, [])
    assert "not drained in 100ms" in result.stdout


@pytest.mark.parametrize("when", ["at the start", "at the second look"])
def test_drain_never_takes_an_unusable_answer_for_idle(cli, launches, dashboard, after_plan, when):
    ray = dashboard()
    name = launches.finished(dashboard=ray.url)
    if when == "at the start":
        ray.override(body="<html>Sign in</html>")
    else:
        after_plan(lambda: ray.override(status=524))
    result = cli("remove", name, *NO_WAIT, "--yes", "-o", "json")
    assert (result.exit_code, launches.vertex.deletes) == (1, [])
    assert result.json["errors"][0]["source"] == "us-central1"
    assert ray.requests and ("524" in result.stderr) == (when == "at the second look")


def test_drain_refuses_a_cluster_with_no_ray_to_ask(cli, launches):
    result = cli("remove", launches.live(state="ERROR"), "--drain", "--yes")
    assert (result.exit_code, launches.vertex.deletes) == (3, []) and "ERROR" in result.stderr


def test_drain_does_not_delete_a_cluster_whose_owner_is_unknown(cli, launches, dashboard):
    launches.live()
    name = launches.headerless(labels={"registry": ""}, dashboard=dashboard().url)
    assert (cli("remove", name, "--drain", "--yes").exit_code, launches.vertex.deletes) == (3, [])
    assert cli("remove", name, "--drain", "--force", "--yes").exit_code == 0


@pytest.mark.parametrize(
    "fields", [{"limits": {"maxNoHeader": 0}}, {"limits": {"maxDeletes": 0}}, {"windows": closed_window()}]
)
def test_a_limit_refuses_unless_forced(cli, launches, policy, fields):
    launches.live()
    arguments = ["remove", launches.headerless(), "--policy", policy(**fields), "--yes"]
    assert (cli(*arguments).exit_code, launches.vertex.deletes) == (3, [])
    assert cli(*arguments, "--force").exit_code == 0


def test_other_orphans_do_not_use_up_its_budget(cli, launches, policy):
    launches.finished("a")
    result = cli("remove", launches.finished("b"), "--policy", policy(limits={"maxDeletes": 1}), "--yes")
    assert (result.exit_code, launches.vertex.names()) == (0, ["sf-ray-a"])


def test_one_name_in_two_regions_needs_a_region(cli, launches, policy):
    name = launches.finished()
    full_name = launches.vertex.add(name, labels=launches.labels, region="us-east4")
    both = ["--policy", policy(regions=["us-central1", "us-east4"]), "--yes"]

    result = cli("remove", name, *both, "--force")
    assert (result.exit_code, launches.vertex.deletes) == (3, [])
    assert "us-central1 and us-east4: pick one with --region" in result.stderr

    assert cli("remove", full_name, *both).exit_code == 0
    assert launches.vertex.names(region="us-central1") == launches.vertex.names() == [name]


def test_an_unread_region_could_hold_a_namesake(cli, launches):
    launches.vertex.fail("list", StatusCode.PERMISSION_DENIED, region="us-east4")
    result = cli("remove", launches.finished(), "--region", "us-central1,us-east4", "--yes")
    assert (result.exit_code, launches.vertex.deletes) == (1, []) and "us-east4" in result.stderr


def test_a_full_name_in_another_project_does_not_match_a_namesake(cli, launches):
    name = launches.finished()
    result = cli("remove", f"projects/other/locations/us-central1/persistentResources/{name}", "--yes")
    assert (result.exit_code, launches.vertex.deletes) == (1, []) and launches.vertex.calls


def test_a_delete_that_is_not_verified_is_still_billing(cli, launches, policy):
    name = launches.finished(on_delete=Lingers())
    result = cli("remove", name, "--policy", policy(deleteTimeout="100ms"), "--yes")
    assert result.exit_code == 1 and "StillBilling" in result.stdout


@pytest.mark.parametrize(
    "arguments",
    [["sf-ray-*"], [""], ["a", "--drain-timeout", "1m"], ["a", "--drain", "--drain-timeout", "30"]],
)
def test_wrong_usage_calls_nothing(cli, launches, arguments):
    assert (cli("remove", *arguments, "--yes").exit_code, launches.vertex.calls) == (2, [])
