"""`make test-google` itself, with the stand-ins under Google's host names and no way out to the real ones."""

import os
import signal
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from click.testing import CliRunner
from google.api_core import exceptions

from ray_reaper.sandbox.vertex import Goes, Refuses
from tests.google.__main__ import main
from tests.google.assumptions import NO_SUCH_PROJECT
from tests.google.scratch import FEWEST_WORKERS, MOST_WORKERS, ScratchError, temporary
from tests.support.dashboard import JOBS, Dashboard, job
from tests.support.http_server import Reply
from tests.support.local_google import LocalGoogle
from tests.support.manual import ROOT
from tests.support.wait import wait_for

MAKE = ["make", "-sC", ROOT, "--assume-old=setup", f"BIN={Path(sys.executable).parent}", "test-google"]
GO = ["PROJECT=acme-ml", "YES=1"]


class AutoscaledRay(Dashboard):
    """It takes jobs, and has every worker while one runs."""

    def answer(self, request):
        match request.method, request.path.strip("/").split("/"):
            case "POST", ["api", "jobs"]:
                self.jobs.append(job(started=datetime.now(UTC)))
                return Reply(body={"submission_id": self.jobs[-1]["submission_id"]})
            case "POST", ["api", "jobs", name, "stop"]:
                self._job(name).update(status="STOPPED", end_time=int(datetime.now(UTC).timestamp() * 1000))
                return Reply(body={"stopped": True})
            case "GET", ["api", "jobs", name]:
                return Reply(body=self._job(name))
            case "GET", ["api", "v0", "nodes"]:
                workers = FEWEST_WORKERS if all(each["end_time"] for each in self.jobs) else MOST_WORKERS
                nodes = [{"state": "ALIVE", "is_head_node": number == 0} for number in range(1 + workers)]
                return Reply(body={"result": True, "data": {"result": {"result": nodes}}})
        return super().answer(request)

    def _job(self, name):
        return next(each for each in self.jobs if each["submission_id"] == name)


@pytest.fixture
def google():
    """With a cluster and a bucket of someone else's, which alone must be left, as they were."""
    with LocalGoogle("theirs", ray=AutoscaledRay()) as google:
        google.vertex.add("theirs", labels={"ray-reaper-max-age": "1m"})
        yield google
        assert (google.vertex.names(), google.storage.buckets()) == (["theirs"], ["theirs"])
        assert "theirs" not in google.vertex.deletes and not google.storage.objects("theirs")
        assert google.refused == []


def test_stand_ins_meet_every_assumption(google):
    google.provision(after=0.5, on_delete=Goes(after=0.2))
    google.storage.seconds_between_writes = 0.2
    google.vertex.hierarchy.deny(NO_SUCH_PROJECT)
    google.vertex.hierarchy.disable_api("acme-web")
    google.vertex.hierarchy.forbid_region("me-central2")
    optional = ["READER=ray-reaper@acme-ml.iam.gserviceaccount.com", "API_OFF=acme-web"]

    output = google.run(*MAKE, *GO, *optional, RAY_REAPER_STORE="gs://theirs")

    assert " passed" in output and "skipped" not in output
    assert 0 < output.index("/h, for about half an hour") < output.index("Creating")
    assert [call.method for call in google.vertex.calls].count("create") == 1


def test_failed_assumption_fails_the_run_and_leaves_nothing(google):
    google.ray.override(JOBS, status=403)

    output = google.run(*MAKE, *GO, exit_code=2, PYTEST_ADDOPTS="-k 'fresh or creators'")

    assert "1 failed, 1 passed" in output


def test_ctrl_c_however_often_leaves_nothing(google):
    google.provision(after=3600, on_delete=Refuses())
    run = google.start(*MAKE, *GO)
    group = os.getpgid(run.pid)

    def interrupt_after(text):
        run.wait_until(lambda: text in run.log.read_text(), 300)
        os.killpg(group, signal.SIGINT)

    interrupt_after("Waiting for it to run")
    interrupt_after("Not removed yet")
    run.wait_until(lambda: "Still cleaning up" in run.log.read_text())
    google.vertex.add(google.vertex.deletes[0])  # Now it can be deleted.
    wait_for(lambda: not run.running, "the run to end", 300)

    assert run.returncode != 0
    assert "Traceback" not in run.log.read_text()


def test_nothing_is_made_by_someone_who_could_not_remove_it(google):
    google.vertex.hierarchy.deny("acme-ml", "aiplatform.persistentResources.delete")

    output = google.run(*MAKE, *GO, exit_code=2)

    assert "you lack aiplatform.persistentResources.delete in acme-ml" in output
    assert "Creating" not in output


def test_project_in_the_environment_is_not_taken_for_consent(google):
    output = google.run(*MAKE, exit_code=2, PROJECT="acme-ml", YES="1")

    assert "make test-google PROJECT=" in output
    assert google.vertex.calls == google.vertex.resource_manager.calls == []


@pytest.mark.parametrize(
    ("arguments", "variables", "expected"),
    [
        (["--project=Acme ML"], {}, "is not a Google Cloud project"),
        (["--project=acme-ml", "--region=us-central1-a"], {}, "zone"),
        (["--project=acme-ml"], {"STORAGE_EMULATOR_HOST": "127.0.0.1:1"}, "unset STORAGE_EMULATOR_HOST"),
        (["--project=acme-ml"], {}, "Go on? [y/N]: \nAborted!"),
    ],
)
def test_it_does_not_start(arguments, variables, expected):
    result = CliRunner().invoke(main, arguments, input="\n", env=variables, catch_exceptions=False)

    assert result.exit_code == 1
    assert expected in result.output


class Resource:
    """Its create raises `error`, and it appears only after it has been looked for `unseen` times."""

    by_hand = "gcloud delete"

    def __init__(self, error=None, unseen=0, deletable=True):
        self._error, self._unseen, self._deletable = error, unseen, deletable
        self.exists = True

    def create(self):
        if self._error:
            raise self._error

    def delete(self):
        self._unseen -= 1
        if self._unseen >= 0 or not self.exists:
            raise exceptions.NotFound("")
        self.exists = not self._deletable


@pytest.mark.parametrize("error", [exceptions.DeadlineExceeded(""), KeyboardInterrupt()])
def test_create_that_takes_effect_after_it_got_no_answer_is_removed(error):
    resource = Resource(error, unseen=1)

    with pytest.raises(type(error)), temporary(resource, late=0.5):
        pass

    assert not resource.exists


def test_what_has_the_name_already_is_left_alone():
    resource = Resource(exceptions.AlreadyExists("taken"))

    with pytest.raises(ScratchError, match="could not be created: taken"), temporary(resource):
        pass

    assert resource.exists


def test_what_cannot_be_removed_fails_the_run_with_the_command_that_removes_it():
    stubborn = temporary(Resource(deletable=False), patience=0.1)

    with pytest.raises(ScratchError, match=r"STILL THERE.*gcloud delete"), stubborn:
        pass
