"""From a real `sweep` to the report's dollars, with no line written by the test."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from ray_reaper.sandbox.vertex import Pool
from tests.support.dashboard import job

EVERYTHING = {"registry": None, "selector": {"matchAll": True}, "interval": "1s", "confirmations": 1}


def ago(**length):
    return datetime.now(UTC) - timedelta(**length)


@pytest.fixture
def run(cli, directory_store):
    return lambda *arguments: cli(*arguments, "--store", directory_store.url, "-o", "json").json


@pytest.fixture
def idle_for_12_days(vertex, dashboard):
    ray = dashboard(jobs=[job("SUCCEEDED", started=ago(days=13), ended=ago(days=12))])
    pools = [Pool("n1-standard-16"), Pool("n1-standard-8", 2)]
    vertex.add("forgotten", created=ago(days=20), pools=pools, dashboard=ray.url)


def test_the_first_sweep_shows_how_long_a_cluster_has_been_unused(
    run, policy, idle_for_12_days, cli, directory_store
):
    (swept,) = run("sweep", "--policy", policy(**EVERYTHING, idleTTL="2d"))["policies"]
    assert swept["status"]["plan"][0]["hourlyCost"] == "1.91"
    report = run("report", "--usage", "--what-if", "2d")
    assert float(report["total"]["unusedDollars"]) == pytest.approx(550, abs=0.5)
    assert float(report["whatIf"][0]["savedDollars"]) == pytest.approx(1.91 * 24 * 10, abs=0.5)
    assert report["shortestUninterrupted"]["idleTTL"] is None  # nobody has had time to come back
    assert report["beforeFirstSweep"] == {"hours": 8 * 24, "estimatedDollars": f"{1.91 * 24 * 8:.2f}"}
    for output in ("text", "html"):
        shown = cli("report", "--store", directory_store.url, "--usage", "-o", output).stdout
        assert re.findall(r"(\d+)%(?: of both|\s|</td)", shown)[-1] == "60"


def test_a_cluster_with_no_label_is_under_its_projects(run, policy, vertex, idle_for_12_days):
    vertex.hierarchy.add_project("acme-ml", labels={"team": "vision"})
    run("sweep", "--policy", policy(**EVERYTHING, idleTTL="2d"))
    for kind in ([], ["--usage"]):
        keys = {
            by: run("report", *kind, "--by", by)["rows"][0]["key"]
            for by in ("label:team", "project-label:team")
        }
        assert keys == {"label:team": "(none)", "project-label:team": "vision"}


def test_ending_a_running_job_saves_nothing(run, policy, vertex, dashboard, idle_for_12_days):
    training = dashboard(jobs=[job()])
    vertex.add("training", created=ago(days=20), pools=[Pool("a3-highgpu-8g")], dashboard=training.url)
    run("sweep", "--policy", policy(**EVERYTHING, maxAge="14d", dryRun=False))
    rows = run("report", "--assume", "7d", "--by", "cluster")["rows"]
    saved = {row["key"].rpartition("/")[2]: (row["reaped"], row["estimatedSavings"]) for row in rows}
    assert saved == {"training": (1, "0.00"), "forgotten": (1, f"{1.91 * 24 * 7:.2f}")}
