"""What the operator records of each cluster, read back as a report does, against what really happened."""

import json
import random
from asyncio import sleep
from copy import copy
from dataclasses import replace
from datetime import timedelta

import pytest

from ray_reaper.cloud.errors import DeniedError, TransientError
from ray_reaper.controller import manager
from ray_reaper.core.evidence.activity import Busy, Connected, Idle, Silent
from ray_reaper.core.history.query import Grouping, Period
from ray_reaper.store.history.reader import HistoryReader, tally_of, usage_of
from ray_reaper.store.history.writer import HistoryWriter
from tests.support.operator_rig import POLICY
from tests.support.scene import NOW, cluster

pytestmark = pytest.mark.looptime

MINUTE, HOUR, DAY = 60, 3600, 86400
BUSY, SILENT = Busy(("job train is RUNNING",)), Silent("timed out")
# With these prices, dollars are minutes.
SPEC = {
    "registry": None,
    "selector": {"matchAll": True},
    "idleTTL": "1000d",
    "interval": "5m",
    "prices": {"n1-standard-4": 60, "pd-ssd": 0},
    "dryRun": True,
}


@pytest.fixture(autouse=True)
def few_resyncs(monkeypatch):
    """Or they would be nearly all the work of a long test."""
    monkeypatch.setattr(manager, "RESYNC_EVERY", HOUR)


class Site:
    """An operator with a store and a history, whose death loses what it had not written."""

    def __init__(self, rig):
        self.rig, self.world, self.bucket = rig, rig.world, rig.world.bucket
        self._write_with(rig.world.cloud)

    @classmethod
    async def of(cls, rig, **fields):
        await rig.use_store()
        rig.apply(**SPEC | fields)
        return cls(rig)

    def _write_with(self, cloud):
        async def run(call):
            await sleep(0.05)
            if self.world.cloud is not cloud:
                await sleep(float("inf"))
            return call()

        cloud.history = HistoryWriter(self.bucket, run)

    async def crash(self, down_for=0):
        await self.rig.kill()
        self.world.cloud = self.world.connect(with_store=True)
        self._write_with(self.world.cloud)
        await sleep(down_for)
        self.rig.start()

    def add(self, name="one", age="1s", **more):
        self.world.put(added := cluster(name=name, age=age, **more))
        return added

    def finish_job(self, name="one"):
        self.world.ray[name] = Idle(self.world.now())

    @property
    def lines(self):
        stored = (data for key, (_, data) in self.bucket.objects.items() if "/usage-" in key)
        return [json.loads(line) for data in stored for line in data.splitlines()]

    def report(self, *ttls, by="cluster", read=usage_of):
        period = Period.last(timedelta(days=200), self.world.now())
        asked = [[timedelta(seconds=ttl) for ttl in ttls]] if read is usage_of else []
        store = copy(self.bucket)
        store.url = "/memory"  # a bucket would be read in threads
        return read(HistoryReader(store, pytest.fail), period, Grouping.parse(by), *asked, lambda _: None)

    @property
    def minutes(self):
        total = self.report().total
        return {"used": total.used, "unused": total.unused, "unknown": total.unknown}


def about(used=0, unused=0, unknown=0, within=5.1):
    return pytest.approx({"used": used, "unused": unused, "unknown": unknown}, abs=within)


async def test_lines_are_written_when_a_stretch_ends_and_at_midnight_and_not_at_every_sweep(rig):
    site = await Site.of(rig)
    site.add(age="1h")
    await sleep(3 * HOUR + 1)
    assert (site.lines, site.minutes) == ([], about(unused=240))
    site.world.ray["one"] = BUSY
    await sleep(20 * HOUR)
    assert [(each["activity"], each["from"][8:15], each["time"][8:15]) for each in site.lines] == [
        ("idle", "25T08:0", "25T12:0"),
        ("busy", "25T12:0", "26T00:0"),
    ]
    assert all(key.startswith("history/2026-12-25/") for key in site.bucket.objects if "/usage-" in key)
    assert site.minutes == about(used=1200, unused=240)


@pytest.mark.parametrize(("idle_days", "written_days"), [(12, 12), (200, 90)])
async def test_unused_time_is_written_back_at_first_sight(rig, idle_days, written_days):
    site = await Site.of(rig)
    site.add(age="300d")
    site.world.ray["one"] = Idle(NOW - timedelta(days=idle_days))
    await sleep(MINUTE)
    assert (len(site.lines), site.minutes) == (written_days, about(unused=written_days * 1440, within=1))


async def test_a_job_between_two_sweeps_breaks_the_run(rig):
    site = await Site.of(rig)
    site.add()
    await sleep(HOUR + 3 * MINUTE)
    site.finish_job()
    await sleep(HOUR)
    row = site.report(30 * MINUTE).what_ifs[0]
    assert (row.reaped, row.interrupted, site.minutes) == (2, 1, about(used=3, unused=117, within=0.5))


async def test_a_notebook_that_runs_nothing_is_unused_but_not_idle(rig):
    site = await Site.of(rig)
    site.add()
    site.world.ray["one"] = Connected(("a session",), last_task_end_known=True)
    await sleep(2 * HOUR)
    assert [row.reaped for row in site.report(HOUR).what_ifs] == [0, 1] and site.minutes == about(unused=120)


@pytest.mark.parametrize(
    ("then", "expected"),
    [(Idle(), about(unused=26 * 60)), (BUSY, about(60, 60, 24 * 60)), (SILENT, about(0, 60, 25 * 60))],
)
async def test_silence_is_unknown_until_ray_shows_that_nothing_happened(rig, then, expected):
    site = await Site.of(rig)
    site.add()
    for answer, hours in ((Idle(), 1), (SILENT, 24), (then, 1)):
        site.world.ray["one"] = answer
        await sleep(hours * HOUR + 1)
    assert site.minutes == expected


async def test_time_is_counted_while_the_operator_is_down_or_the_region_unread(rig):
    site = await Site.of(rig)
    site.add()
    await sleep(HOUR)
    site.world.refusals["us-central1"] = DeniedError("no")
    await sleep(HOUR)
    assert len(site.lines) == 1
    site.world.refusals.clear()
    await rig.kill()
    site.add("new", age=site.world.now())
    site.world.ray["new"] = BUSY
    await site.crash(down_for=20 * HOUR)
    await sleep(HOUR)
    assert site.minutes == about(used=21 * 60, unused=23 * 60)


@pytest.mark.parametrize("end", ["stays", "goes", "is deleted"])
async def test_what_the_store_refused_outlives_a_crash(rig, end):
    site = await Site.of(rig)
    one = site.add()
    site.world.ray["one"] = BUSY
    await sleep(HOUR + 1)
    site.bucket.write_error = TransientError("503")
    site.finish_job()
    await sleep(HOUR)
    if end == "goes":
        site.world.remove(one)
    elif end == "is deleted":
        rig.edit(dryRun=False, maxAge="1h", confirmations=1)
    await sleep(10 * MINUTE)
    assert (site.lines, bool(site.world.clusters)) == ([], end == "stays")
    await site.crash()
    site.bucket.write_error = None
    await sleep(11 * MINUTE)
    assert site.minutes == about(used=60, unused=80 if end == "stays" else 60)
    assert len(site.lines) == (1 if end == "stays" else 2)
    assert not rig.state.departed and all(len(each.usage) == 1 for each in rig.state.records.values())


async def test_a_deleted_policys_open_stretches_are_written(rig):
    site = await Site.of(rig)
    site.add()
    await sleep(HOUR + 1)
    rig.kube.delete(POLICY)
    await sleep(MINUTE)
    assert (site.bucket.documents, site.minutes) == ({}, about(unused=60))


async def test_a_policy_that_was_suspended_does_not_overrule_one_that_watched(rig):
    site = await Site.of(rig)
    site.add()
    rig.apply("other", **SPEC)
    await sleep(HOUR)
    rig.edit(suspend=True)
    await sleep(10 * HOUR)
    site.world.ray["one"] = BUSY
    rig.edit(suspend=False)
    await sleep(HOUR)
    assert site.minutes == about(used=60, unused=11 * 60)


async def test_protected_time_is_spent_but_never_reaped_and_a_resize_changes_the_price(rig):
    site = await Site.of(rig, holds=[{"name": "one"}])
    one = site.add(pools=(cluster().pools[0]._replace(replicas=2),))
    await sleep(HOUR + 1)
    site.world.put(replace(one, pools=cluster().pools))
    await sleep(HOUR)
    assert site.minutes == about(unused=180) and site.report(MINUTE).what_ifs[0].reaped == 0


@pytest.mark.parametrize("where", [{"project": "acme-a"}, {"project": None, "scope": {"folders": ["1"]}}])
async def test_every_kind_of_line_has_its_projects_labels(rig, where):
    site = await Site.of(rig, idleTTL="10m", minAge="1m", **where)
    site.add(**site.world.add_project("acme-a", team="vision"))
    await sleep(HOUR)
    rig.edit(dryRun=False)
    await sleep(HOUR)
    events = site.report(by="project-label:team", read=tally_of).rows
    assert {key: (row.would_have_reaped, row.reaped) for key, row in events.items()} == {"vision": (1, 1)}
    assert list(site.report(by="project-label:team").rows) == ["vision"]


def sessions(seed, until):
    """Return the starts and ends of a cluster's jobs, in seconds."""
    dice, at, jobs = random.Random(seed), 0, []
    while (start := at + dice.choice([0.5, 1, 2, 5, 9, 30]) * HOUR * dice.uniform(0.7, 1.3)) < until:
        jobs.append((start, at := min(start + dice.uniform(1, 240) * MINUTE, until)))
    return jobs


def answer_by(site, jobs):
    """Make each dashboard answer as its jobs have gone."""

    def hook(call):
        if call.method == "ask":
            ends = [end for start, end in jobs[call.subject] if start <= call.time]
            last_end = NOW + timedelta(seconds=ends[-1]) if ends else None
            site.world.ray[call.subject] = BUSY if ends and ends[-1] > call.time else Idle(last_end)

    site.world.before_call = hook


@pytest.mark.slow
async def test_a_months_dry_run_predicts_what_enforcing_then_reaps(rig):
    ttl, interval, month = 8 * HOUR, HOUR, 30 * DAY
    spec = {"idleTTL": "8h", "interval": "1h", "confirmations": 2}
    jobs = {f"c{number}": sessions(number, month) for number in range(3)}
    site = await Site.of(rig, **spec)
    for name in jobs:
        site.add(name)
    answer_by(site, jobs)
    await sleep(month)
    dry_run = site.report(ttl, ttl + 2 * interval)
    exact, _, with_confirmations, _ = dry_run.what_ifs

    # The same month again, enforced. An owner whose cluster has gone makes a new one for the next job.
    rig.kube.delete(POLICY)
    site, interrupted = await Site.of(rig, **spec, dryRun=False), 0
    answer_by(site, jobs)
    for name in jobs:
        site.add(name)
    for start, name in sorted((start, name) for name, own in jobs.items() for start, _ in own):
        await sleep(start - site.world.elapsed)
        if not any(each.name == name for each in site.world.clusters.values()):
            interrupted += 1
            site.add(name, age=site.world.now())
    await sleep(month - site.world.elapsed)

    enforced = site.report(ttl, 2 * ttl)
    # Confirming takes up to two intervals. A dry run ends each run at the last sweep before its owner's
    # return, which is up to one interval early.
    assert 20 < with_confirmations.reaped <= len(site.world.deletes) <= exact.reaped
    assert with_confirmations.interrupted <= interrupted <= exact.interrupted
    assert (
        with_confirmations.saved
        <= dry_run.total.spent - enforced.total.spent
        <= exact.saved + 60 * exact.reaped
    )
    assert enforced.cut_short == len(site.world.deletes)
