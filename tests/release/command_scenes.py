"""Upgrades of `sweep` and the other commands. Each scene is played by the release up to `stage.upgrade()`.

To replay one, its first half runs no command, and the recorded objects are then put in the bucket.
"""

import json
import logging
import os
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import time_machine
from click.testing import CliRunner

import ray_reaper
from ray_reaper.cli.main import main
from ray_reaper.sandbox.storage import StorageServer
from ray_reaper.sandbox.vertex import Sticks, VertexServer
from tests.release.answers import UpgradeReachedError, of_status, without_sentences
from tests.support.dashboard import Dashboard, application, job
from tests.support.webhook import Webhook

# In the future, because gRPC takes a deadline from this clock and then holds it to the real one.
START = datetime(2050, 6, 15, 9, tzinfo=UTC)
BUCKET = "acme-ray-reaper"
STORE = f"gs://{BUCKET}/team"
DATASET = "runs_of_the_release"
SPEC = {
    "project": "acme-ml",
    "regions": ["us-central1"],
    "selector": {"matchAll": True},
    "prices": {"n1-standard-4": 6, "pd-ssd": 0},
    "interval": "5m",
    "confirmations": 1,
    "dryRun": False,
}


def add_registry(bigquery):
    """Call it once. The registry has a run, so that it is not empty, and none of a scene's."""
    bigquery.registry("acme-ml", DATASET).add_run("another", "COMPLETED", START - timedelta(days=1), 60)


class CommandStage:
    """The real commands and clients, with a clock that moves only in `wait`."""

    def __init__(self, bigquery, recorded=None):
        """Without recorded objects, commands run from the start and the upgrade ends the scene."""
        self.answers, self._bigquery, self._recorded = {}, bigquery, recorded
        self.is_running = recorded is None

    def play(self, scene):
        with ExitStack() as self._stack:
            enter = self._stack.enter_context
            self._clock = enter(time_machine.travel(START, tick=False))
            self.vertex, self.storage = enter(VertexServer()), enter(StorageServer(BUCKET))
            self.webhook, self._folder = enter(Webhook()), Path(enter(TemporaryDirectory()))
            variables = {
                "VERTEX_EMULATOR_HOST": self.vertex.address,
                "STORAGE_EMULATOR_HOST": self.storage.url,
                "BIGQUERY_EMULATOR_HOST": self._bigquery.url,
                "RAY_REAPER_STORE": STORE,
                "RAY_REAPER_WEBHOOK": self.webhook.url,
            }
            enter(mock.patch.dict(os.environ, variables))
            self.run("init-store", STORE)
            scene(self)
        return self.answers

    def add(self, name, *, age=timedelta(hours=2), **more):
        """Add a cluster whose Ray is idle, and return its dashboard."""
        ray = self._stack.enter_context(Dashboard())
        self.vertex.add(name, created=START - age, dashboard=ray.url, **more)
        return ray

    def policy(self, name="nightly", **fields):
        spec = {field: value for field, value in (SPEC | fields).items() if value is not None}
        head = {"apiVersion": "rayreaper.dev/v1alpha1", "kind": "RayReapPolicy", "metadata": {"name": name}}
        (path := self._folder / f"{name}.yaml").write_text(json.dumps(head | {"spec": spec}))
        return f"--policy={path}"

    def wait(self, minutes):
        self._clock.shift(timedelta(minutes=minutes))

    def run(self, *words):
        if not self.is_running:
            return None
        root, ours = logging.getLogger(), logging.getLogger("ray_reaper")
        before = root.handlers[:], root.level, ours.level
        try:
            return CliRunner().invoke(main, words, catch_exceptions=False)
        finally:
            root.handlers, root.level = before[:2]
            ours.setLevel(before[2])

    def sweep(self, *policies, times=1):
        """Run it as cron would, and wait for the next run's time."""
        for _ in range(times):
            self.run("sweep", *policies)
            self.wait(5)

    def lease(self, id, **options):
        if self.is_running:
            with ray_reaper.lease(id=id, **options):
                pass

    def objects(self):
        return {
            name: {"written": each.updated.isoformat(), "text": each.data.decode()}
            for name, each in sorted(self.storage.objects(BUCKET).items())
        }

    def upgrade(self, left_by_a_kill=None):
        if self._recorded is None:
            raise UpgradeReachedError(left_by_a_kill or self.objects())
        for name, each in self._recorded.items():
            age = self.storage.now() - datetime.fromisoformat(each["written"])
            self.storage.put(BUCKET, name, each["text"].encode(), age)
        self.is_running = True

    def look(self, moment, *policies):
        """Run `sweep`, note its answer, and wait for the next run's time."""
        result = self.run("sweep", *policies, "-o", "json")
        self.answers[moment] = of_status(json.loads(result.stdout)["policies"][0]["status"]) | {
            "exitCode": result.exit_code,
            "deletesSent": sorted(set(self.vertex.deletes)),
            "warnedOf": [each["name"] for post in self.webhook.posts for each in post["planned"]],
        }
        self.wait(5)

    def ask(self, line, *policies):
        result = self.run(*line.split(), *policies, "-o", "json")
        self.answers[line] = without_sentences(json.loads(result.stdout)) | {"exitCode": result.exit_code}


def confirming(stage):
    stage.add("old")
    policy = stage.policy(maxAge="1h", confirmations=4)
    stage.sweep(policy, times=2)
    stage.upgrade()
    stage.look("the third run", policy)
    stage.look("the fourth", policy)


def warned(stage):
    stage.add("old")
    notify = {"secretRef": {"name": "hook"}, "format": "json", "required": True}
    policy = stage.policy(maxAge="1h", confirmations=3, warnBefore="18m", notify=notify)
    stage.sweep(policy, times=2)
    stage.upgrade()
    stage.look("after 10 minutes", policy)
    stage.look("after 15", policy)
    stage.look("after 20", policy)


def scoped(stage):
    """One name in two projects, with a different count in each."""
    stage.add("same", project="acme-dev")
    stage.add("same", project="acme-prod", age=timedelta(minutes=57))
    scope = {"projects": ["acme-dev", "acme-prod"]}
    policy = stage.policy(project=None, scope=scope, maxAge="1h", confirmations=4)
    stage.sweep(policy, times=2)
    stage.upgrade()
    stage.look("the third run", policy)
    stage.look("the fourth", policy)


def last_seen_busy(stage):
    """Ray gives no time for the end of this work, so only the state knows of it."""
    earlier, until_now = stage.add("earlier"), stage.add("until-now")
    earlier.applications, until_now.applications = [application()], [application()]
    policy = stage.policy(idleTTL="12m")
    stage.sweep(policy)
    earlier.applications = []
    stage.sweep(policy)
    until_now.applications = []
    stage.upgrade()
    for minutes in (10, 15, 20, 25):
        stage.look(f"after {minutes} minutes", policy)


def breaker(stage):
    for run in "abc":
        stage.add(f"sf-ray-{run}", labels={"app": "scale-forecasting", "registry": DATASET})
    policy = stage.policy(selector=None, registry={"dataset": DATASET}, limits={"maxNoHeader": 2})
    stage.sweep(policy)
    stage.vertex.remove("sf-ray-a")
    stage.upgrade()
    stage.look("with the count back under the limit", policy)


def stalled_holds(stage):
    stage.add("held")
    holds = [{"name": "held", "until": "2050-07-01"}]
    stage.sweep(stage.policy("keeper", maxAge="9h", dryRun=True, holds=holds))
    policies = stage.policy(maxAge="1h"), stage.policy("keeper", maxAge="9h", dryRun=True, hodls=holds)
    stage.sweep(*policies)
    stage.upgrade()
    stage.look("the next run", *policies)
    stage.look("the one after", *policies)


def trial(stage):
    names = ("stays", "back", "back-later", "gone", "mute")
    rays = {name: stage.add(name, labels={"team": name[:4]}) for name in names}
    rays["mute"].override(status=401)
    policy = stage.policy(maxAge="1h", dryRun=True)
    stage.sweep(policy, times=3)
    rays["back"].jobs.append(job(started=stage.storage.now()))
    stage.vertex.remove("gone")
    stage.sweep(policy, times=2)
    stage.upgrade()
    stage.ask("report --by label:team")
    stage.ask("why gone", policy)
    stage.look("the next run", policy)
    rays["back-later"].jobs.append(job(started=stage.storage.now()))
    stage.look("when one more is used", policy)
    stage.ask("report --by policy")


def unverified_delete(stage):
    """A kill leaves the lock too."""
    stage.add("old", labels={"team": "ads"}, on_delete=Sticks())
    policy, left = stage.policy(maxAge="1h"), {}

    def copy_the_bucket_once_the_delete_is_in_it(call):
        if not left and '"accepted": [{' in "".join(each["text"] for each in stage.objects().values()):
            left.update(stage.objects())
            stage.vertex.remove("old")

    stage.vertex.before_call = copy_the_bucket_once_the_delete_is_in_it
    stage.sweep(policy)
    stage.vertex.before_call = None
    stage.upgrade(left)
    stage.vertex.remove("old")
    stage.look("when it is gone", policy)
    stage.look("the run after", policy)
    stage.ask("report --by label:team")
    stage.ask("why old", policy)


def still_billing(stage):
    stage.add("stuck", on_delete=Sticks())
    policy = stage.policy(maxAge="1h", deleteTimeout="1s")
    stage.sweep(policy)
    stage.vertex.set_state("stuck", "STOPPING")
    stage.upgrade()
    stage.ask("report --by reason")
    stage.look("while it is stuck", policy)


def totals_and_history(stage):
    """Deletes by `sweep`, `reap-clusters` and `remove`."""
    policy = stage.policy(maxAge="1h")
    for name, team, words in (
        ("swept", "ads", ["sweep"]),
        ("reaped", "ads", ["reap-clusters", "--yes"]),
        ("removed", "search", ["remove", "removed", "--yes"]),
    ):
        stage.add(name, labels={"team": team})
        stage.run(*words, policy)
        if not stage.is_running:
            stage.vertex.remove(name)
    stage.wait(5)
    stage.upgrade()
    stage.ask("report --by label:team")
    stage.ask("report --month 2050-06 --by policy")
    for name in ("swept", "reaped", "removed"):
        stage.ask(f"why {name}", policy)
    stage.add("next")
    stage.look("after one more delete", policy)
    stage.ask("report --by reason")


def leases_and_keeps(stage):
    for lease, options in {
        "held": {"ttl": "1h"},
        "lapsed": {"ttl": "1m"},
        "released": {"release": True},
    }.items():
        stage.add(lease, labels={"ray-reaper-lease": lease})
        stage.lease(lease, **options)
    for name in ("kept", "let-go"):
        stage.add(name, labels={"ray-reaper-lease": "released"})
        stage.run("keep", name, "--project=acme-ml", "--region=us-central1", "--for=2h", "--reason=a demo")
    stage.run("keep", "let-go", "--project=acme-ml", "--region=us-central1", "--release")
    stage.wait(30)
    stage.upgrade()
    policy = stage.policy(leases=True)
    stage.ask("why kept", policy)
    stage.look("after half an hour", policy)
    stage.wait(90)
    stage.ask("reap-clusters", policy)


def paused(stage):
    stage.add("old")
    policy = stage.policy(maxAge="1h")
    if stage.is_running:
        stage.storage.put(BUCKET, "team/pause", b'{"version": 1, "reason": "incident 7"}')
    stage.sweep(policy)
    stage.upgrade()
    stage.look("the next run", policy)


def missed_runs(stage):
    """The store may have been away meanwhile, so a lease that was held at the last run gets a fresh ttl."""
    stage.add("leased", labels={"ray-reaper-lease": "abc"})
    policy = stage.policy(leases=True)
    stage.lease("abc", ttl="8m")
    stage.sweep(policy, times=2)
    stage.wait(60)
    stage.upgrade()
    for minutes in (0, 5, 10):
        stage.look(f"{minutes} minutes after the runs resume", policy)


def store_just_back(stage):
    stage.add("leased", labels={"ray-reaper-lease": "abc"})
    policy = stage.policy(leases=True)
    stage.lease("abc", ttl="8m")
    stage.sweep(policy, times=2)
    stage.wait(60)
    stage.sweep(policy)
    stage.upgrade()
    for minutes in (5, 10):
        stage.look(f"{minutes} minutes after the runs resume", policy)


SCENES = {
    scene.__name__: scene
    for scene in (
        confirming,
        warned,
        scoped,
        last_seen_busy,
        breaker,
        stalled_holds,
        trial,
        unverified_delete,
        still_billing,
        totals_and_history,
        leases_and_keeps,
        paused,
        missed_runs,
        store_just_back,
    )
}
