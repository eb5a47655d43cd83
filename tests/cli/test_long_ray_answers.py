"""A finished run's cluster, whose Ray gives a very long answer, or one that is cut short."""

import pytest

from tests.support.dashboard import ACTORS, JOBS, job
from tests.support.launches import ago


@pytest.fixture(params=["reap-clusters", "remove"])
def delete(request, cli, policy):
    """Try to delete the named cluster by one of the two commands."""

    def run(name):
        names = [name] if request.param == "remove" else []
        return cli(request.param, *names, "--policy", policy(idleTTL="1h"), "--yes")

    return run


def failed_jobs():
    return [job("FAILED", ended=ago(hours=3), message="Traceback " * 2000)] * 430


def test_one_running_job_among_430_long_failures_keeps_the_cluster(delete, launches, dashboard):
    running = job()
    result = delete(launches.finished(dashboard=dashboard(jobs=[*failed_jobs(), running]).url))
    assert launches.vertex.deletes == []
    assert f"Ray is busy: job {running['submission_id']}" in " ".join(result.output.split())


def test_the_long_failures_alone_do_not_keep_it(delete, launches, dashboard):
    result = delete(launches.finished(dashboard=dashboard(jobs=failed_jobs()).url))
    assert (result.exit_code, launches.vertex.names()) == (0, [])


@pytest.mark.parametrize(
    ("path", "reply", "cause"),
    [(JOBS, {"cut_at": 100_000}, "cut off"), (ACTORS, {"status": 524}, "answered 524")],
)
def test_an_answer_that_cannot_be_read_to_its_end_keeps_the_cluster(
    delete, launches, dashboard, path, reply, cause
):
    ray = dashboard(jobs=failed_jobs())
    ray.override(path, **reply)
    result = delete(launches.finished(dashboard=ray.url))
    assert (result.exit_code, launches.vertex.deletes) == (1, [])
    assert cause in " ".join(result.output.split())


def test_remove_heeds_an_unclear_answer_without_idle_ttl_until_it_is_forced(cli, launches, dashboard):
    ray = dashboard(jobs=failed_jobs())
    ray.override(JOBS, cut_at=100_000)
    name = launches.finished(dashboard=ray.url)

    refused = cli("remove", name, "--yes")
    assert (refused.exit_code, launches.vertex.deletes) == (1, [])
    assert "--force" in refused.stderr

    assert (cli("remove", name, "--force", "--yes").exit_code, launches.vertex.names()) == (0, [])
