"""The library deletes no cluster without asking Ray, although it has no idleTTL."""

import logging
from types import SimpleNamespace

import pytest

from ray_reaper import Settings, plan_reap_clusters, reap_clusters, sweep_on_launch
from tests.support.dashboard import ACTORS, job
from tests.support.launches import Launches, ago


@pytest.fixture
def launches(vertex, registry):
    return Launches(vertex, registry)


@pytest.fixture
def settings(registry):
    return Settings(registry.project, registry.dataset)


@pytest.fixture(params=["reap_clusters", "sweep_on_launch"])
def delete(request, settings):
    """Sweep by one of the two calls, and return the names that it says are gone."""

    def run():
        if request.param == "sweep_on_launch":
            return list(sweep_on_launch(settings, None))
        plan = reap_clusters(settings=settings, yes=True)
        return [each.cluster.name for each in plan.candidates if each.outcome == "Reaped"]

    return run


def reasons(settings):
    return [candidate.reason_code for candidate in plan_reap_clusters(settings=settings).candidates]


@pytest.mark.parametrize("state", ["RUNNING", "UPDATING"])
def test_a_running_job_keeps_an_orphan_until_it_ends(delete, settings, launches, dashboard, state):
    ray = dashboard(jobs=[job()])
    names = [add(state=state, dashboard=ray.url) for add in (launches.finished, launches.headerless)]

    assert (reasons(settings), delete(), launches.vertex.deletes) == (["Busy", "Busy"], [], [])

    ray.jobs.clear()
    assert (sorted(delete()), launches.vertex.names()) == (names, [])


def test_a_partial_answer_keeps_it_and_is_logged(delete, launches, dashboard, caplog):
    ray = dashboard()
    ray.override(ACTORS, status=503)
    name = launches.finished(dashboard=ray.url)
    assert (delete(), launches.vertex.deletes) == ([], [])
    assert f"{name} could not be judged" in caplog.text and "503" in caplog.text


def test_an_orphan_is_deleted_if_ray_is_silent_twice(delete, launches, dashboard):
    ray = dashboard()
    ray.override(status=503)
    name = launches.finished(dashboard=ray.url)
    assert (delete(), launches.vertex.names()) == ([name], [])


@pytest.mark.parametrize("change", ["falls silent", "gets a job"])
def test_a_ray_that_was_idle_in_the_plan_must_be_idle_still(delete, launches, dashboard, monkeypatch, change):
    ray = dashboard()
    launches.finished(dashboard=ray.url)

    def once_the_plan_is_logged(record):
        if "will DELETE (1)" not in record.getMessage():
            return True
        if change == "falls silent":
            ray.override(status=503)
        else:
            ray.jobs.append(job())
        return True

    monkeypatch.setattr(logging.getLogger("ray_reaper.library.sweeps"), "filters", [once_the_plan_is_logged])
    assert (delete(), launches.vertex.deletes) == ([], [])
    assert "get" in [call.method for call in launches.vertex.calls], "it never came to a second look"


def test_a_live_runs_dashboard_is_not_asked_and_so_cannot_delay_a_launch(delete, launches, dashboard, caplog):
    ray = dashboard()
    launches.live(dashboard=ray.url)
    assert (delete(), ray.requests) == ([], [])
    assert "could not be judged" not in caplog.text


def test_an_old_emitted_job_is_ignored_unless_the_settings_say_otherwise(settings, launches, dashboard):
    launches.finished(dashboard=dashboard().url)
    launches.registry.add_job("fit", "done", "EMITTED", ago(minutes=50))
    launchers_own = {
        "project_id": "acme-ml",
        "registry_dataset_id": settings.dataset_id,
        "region": "us-central1",
    }

    assert reasons(settings) == reasons(SimpleNamespace(**launchers_own)) == ["RunFinished"]
    for statuses in ((), "", "DRAFT"):
        assert reasons(SimpleNamespace(**launchers_own, ignored_job_statuses=statuses)) == ["UnknownStatus"]
