import asyncio
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest
from grpc import StatusCode

from ray_reaper import (
    Settings,
    UnreadableError,
    format_reap_plan,
    plan_reap_clusters,
    reap_clusters,
    sweep_on_launch,
)
from ray_reaper.library.background import run_in_background
from ray_reaper.sandbox.vertex import Refuses, Sticks, Vanishes
from tests.support.launches import Launches

BOTH = ["us-central1", "us-east4"]


@pytest.fixture
def launches(vertex, registry):
    return Launches(vertex, registry)


@pytest.fixture
def settings(registry):
    return SimpleNamespace(project_id="acme-ml", registry_dataset_id=registry.dataset, region="us-central1")


def test_a_preview_logs_the_plan_and_that_it_is_a_dry_run(launches, settings, caplog):
    launches.finished()
    launches.live()
    plan = reap_clusters(settings=settings)
    assert (plan.registry, plan.regions) == (f"acme-ml.{settings.registry_dataset_id}", ("us-central1",))
    assert [(c.run_id_prefix, c.reap, c.outcome) for c in plan.candidates] == [
        ("done", True, None),
        ("live", False, None),
    ]
    assert "will DELETE (1)" in caplog.text and "DRY RUN" in caplog.text
    assert launches.vertex.deletes == []


async def test_yes_returns_each_outcome_even_inside_a_running_loop(launches, settings, caplog):
    launches.finished("goes")
    launches.finished("refuses", on_delete=Refuses())
    plan = reap_clusters(settings=settings, yes=True)
    assert [candidate.outcome for candidate in plan.reapable] == ["Reaped", "StillBilling"]
    assert "sf-ray-refuses in us-central1: still billing" in caplog.text
    assert "ray-reaper" not in [thread.name for thread in threading.enumerate()]


def test_yes_must_be_a_boolean(launches, settings):
    with pytest.raises(TypeError, match="True or False"):
        reap_clusters(settings=settings, yes="no")


@pytest.mark.parametrize("call", [plan_reap_clusters, lambda **given: reap_clusters(yes=True, **given)])
def test_an_unreadable_region_or_registry_raises_before_any_delete(launches, settings, call):
    launches.finished()
    launches.vertex.fail("list", StatusCode.PERMISSION_DENIED, region="us-east4")
    with pytest.raises(UnreadableError, match="us-east4"):
        call(settings=settings, regions=BOTH)
    launches.registry.client.delete_table(launches.registry.runs_table)
    with pytest.raises(UnreadableError, match="registry"):
        call(settings=settings)
    assert launches.vertex.deletes == []


def test_one_region_as_text_is_not_read_letter_by_letter(launches, settings):
    assert plan_reap_clusters(settings=settings, regions="us-east4").regions == ("us-east4",)


def test_one_emulator_and_one_real_service_is_refused(vertex):
    with pytest.raises(ValueError, match="set both or neither"):
        reap_clusters(settings=Settings("acme-ml"), yes=True)
    assert (sweep_on_launch(Settings("acme-ml"), BOTH), vertex.calls) == ((), [])


def test_a_launch_cleans_what_it_can_read_and_returns_only_verified_names(launches, settings, caplog):
    launches.finished("goes")
    launches.finished("refuses", on_delete=Refuses())
    launches.finished("vanishes", on_delete=Vanishes())
    launches.vertex.fail("list", StatusCode.PERMISSION_DENIED, region="us-east4")
    assert sweep_on_launch(settings, BOTH) == ("sf-ray-goes",)
    assert "us-east4 could not be read" in caplog.text


@pytest.mark.parametrize("value", ["0", "false", " No ", "OFF"])
def test_the_launch_sweep_can_be_turned_off(launches, settings, monkeypatch, value):
    monkeypatch.setenv("SF_REAP_ON_LAUNCH", value)
    assert (sweep_on_launch(settings, BOTH), launches.vertex.calls) == ((), [])
    monkeypatch.setenv("SF_REAP_ON_LAUNCH", "1")
    assert sweep_on_launch(settings, BOTH) == () and launches.vertex.calls


@pytest.mark.parametrize(
    ("given", "regions"),
    [(None, BOTH), (object(), BOTH), (Settings("acme-ml"), 7), (Settings("acme-ml"), BOTH)],
)
def test_a_launch_survives_bad_settings_and_no_credentials(given, regions, caplog):
    assert sweep_on_launch(given, regions) == ()
    assert caplog.records


def test_a_launch_that_times_out_returns_the_names_so_far_and_the_process_can_exit(launches, settings):
    launches.finished("goes")
    launches.finished("sticks", on_delete=Sticks())
    launches.vertex.hang("get", name=launches.finished("hangs"))
    code = f"""
import ray_reaper
settings = ray_reaper.Settings("acme-ml", "{settings.registry_dataset_id}")
ray_reaper.plan_reap_clusters(settings=settings)  # so that the imports are not what takes the time
ray_reaper.library.sweeps.LAUNCH_TIMEOUT = 12
print(ray_reaper.sweep_on_launch(settings, None))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout) == (0, "('sf-ray-goes',)\n")
    assert "may still be billing" in result.stderr and "Traceback" not in result.stderr


def test_work_that_blocks_its_loop_is_abandoned_and_goes_no_further(monkeypatch):
    monkeypatch.setattr("ray_reaper.library.background.GRACE", 0)
    release, ended, went_on = threading.Event(), threading.Event(), []

    async def work():
        try:
            release.wait()
            await asyncio.sleep(0)
            went_on.append(True)
        finally:
            ended.set()

    with pytest.raises(TimeoutError):
        run_in_background(work, timeout=1)
    release.set()
    assert ended.wait(30) and not went_on


def test_clusters_of_other_launchers_are_counted_and_not_called_absent(launches, settings):
    launches.vertex.add("notebook")
    plan = plan_reap_clusters(settings=settings)
    assert plan.unmanaged == 1 and "no Ray clusters found" not in format_reap_plan(plan)


def test_a_bad_ca_file_is_a_wrong_setting(launches, settings, monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_REAPER_CA_FILE", str(tmp_path / "absent.pem"))
    with pytest.raises(ValueError, match="RAY_REAPER_CA_FILE"):
        plan_reap_clusters(settings=settings)


def test_the_stores_pause_stops_every_call_and_is_logged(
    launches, settings, directory_store, monkeypatch, caplog
):
    launches.finished()
    monkeypatch.setenv("RAY_REAPER_STORE", directory_store.url)
    directory_store.write("pause", b"incident 7", 30)
    assert sweep_on_launch(settings, None) == () and "incident 7" in caplog.text
    (candidate,) = reap_clusters(settings=settings, yes=True).reapable
    assert (candidate.outcome, launches.vertex.deletes) == ("Spared", [])
    assert "incident 7" in candidate.outcome_detail


def test_a_store_that_cannot_be_read_deletes_nothing(launches, settings, monkeypatch, tmp_path):
    launches.finished()
    monkeypatch.setenv("RAY_REAPER_STORE", str(tmp_path / "typo"))
    with pytest.raises(UnreadableError, match="store"):
        reap_clusters(settings=settings, yes=True)
    assert (sweep_on_launch(settings, None), launches.vertex.deletes) == ((), [])


def test_a_launch_says_which_clusters_it_could_not_judge(launches, settings, caplog):
    name = launches.finished(labels={"ray-reaper-lease": "abc"})
    assert sweep_on_launch(settings, None) == () and f"{name} could not be judged" in caplog.text
