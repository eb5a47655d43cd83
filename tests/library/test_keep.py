"""`ray_reaper.keep`, which does in a notebook what the command does."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from grpc import StatusCode

import ray_reaper
from ray_reaper.sandbox.vertex import project_number
from ray_reaper.store.reader import StoreReader
from tests.support.stored import CREATED, TIMEOUT, cluster

TUNING = cluster("tuning", number=project_number("acme-ml"), region="us-east4")
HERE = {"project": "acme-ml", "region": "us-east4"}


@pytest.fixture
def stored(vertex, bucket_store, monkeypatch):
    """Returns the keep of the project's one cluster, as a sweep reads it."""
    vertex.add("tuning", region="us-east4", created=CREATED)
    monkeypatch.setenv("RAY_REAPER_STORE", bucket_store.url)
    return lambda: asyncio.run(StoreReader(bucket_store).read([TUNING], TIMEOUT)).keeps.get(TUNING.identity)


def test_it_finds_the_region_and_works_inside_a_running_loop(stored, caplog):
    async def cell():
        return ray_reaper.keep("tuning", "3h", project="acme-ml", reason="one more run")

    until = asyncio.run(cell())

    assert abs(until - datetime.now(UTC) - timedelta(hours=3)) < timedelta(minutes=5)
    assert abs(stored().until - until) < timedelta(seconds=1) and stored().reason == "one more run"
    assert "no operator or `sweep` has its state" in caplog.text


def test_it_never_shortens_a_keep(stored, caplog):
    ray_reaper.keep(TUNING.resource_name, timedelta(days=2))
    longer = stored().until
    assert ray_reaper.keep("tuning", "1h", **HERE) == longer == stored().until
    assert "--release" in caplog.text


@pytest.mark.parametrize(
    ("name", "duration", "more", "error", "words"),
    [
        ("tunning", "3h", HERE, LookupError, "did you mean tuning"),
        ("tun ing", "3h", HERE, ValueError, "not one cluster's name"),
        ("tuning", "31d", HERE, ValueError, "at most 30d"),
        ("tuning", 3, HERE, ValueError, "duration"),
        ("tuning", timedelta(0), HERE, ValueError, "more than 0"),
        ("tuning", "3h", {}, ValueError, "pass project="),
        ("tuning", "3h", HERE | {"store": "none"}, ValueError, "pass store="),
        ("tuning", "3h", HERE | {"store": "gs://no-such-bucket"}, ray_reaper.UnreadableError, "not kept"),
    ],
)
def test_a_mistake_names_its_fix_and_keeps_nothing(stored, name, duration, more, error, words):
    with pytest.raises(error, match=words):
        ray_reaper.keep(name, duration, **more)
    assert stored() is None


def test_it_refuses_a_cluster_that_is_stopping_ambiguous_or_unreadable(stored, vertex):
    vertex.add("going", region="us-east4", state="STOPPING")
    with pytest.raises(RuntimeError, match="is being deleted"):
        ray_reaper.keep("going", "3h", **HERE)
    vertex.add("tuning", region="us-west1")
    with pytest.raises(ValueError, match="pass region="):
        ray_reaper.keep("tuning", "3h", project="acme-ml")
    vertex.fail("list", StatusCode.PERMISSION_DENIED)
    with pytest.raises(ray_reaper.UnreadableError, match="us-east4 could not be read"):
        ray_reaper.keep("tuning", "3h", **HERE)
    assert stored() is None
