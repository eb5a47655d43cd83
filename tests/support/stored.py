"""Putting objects into either kind of store, and reading it as a sweep does."""

import asyncio
from datetime import UTC, datetime, timedelta

from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.evidence.store import LEASE_LABEL, Keep
from ray_reaper.store import objects
from ray_reaper.store.reader import StoreReader

TIMEOUT = 30
CREATED = datetime(2026, 1, 1, tzinfo=UTC)


def cluster(name="one", lease=None, *, number="123", region="us-central1", created=CREATED):
    labels = {} if lease is None else {LEASE_LABEL: lease}
    path = f"projects/{number}/locations/{region}/persistentResources/{name}"
    return RayCluster(name, region, path, "RUNNING", labels, created)


def put_holder(store, lease, holder="a", *, ttl=timedelta(minutes=10), released=False):
    data = objects.encode_holder(ttl, released=released)
    return store.write(f"leases/{lease}/{holder}.json", data, TIMEOUT)


def put_keep(store, kept, length=timedelta(days=3), reason="a long job"):
    keep = Keep(store.now(TIMEOUT) + length, "ada", reason)
    store.write(objects.keep_key(kept), objects.encode_keep(keep), TIMEOUT)
    return keep


def lease_state(store, lease):
    """Return held, released or lapsed, or the Failure."""
    evidence = asyncio.run(StoreReader(store).read([cluster(lease=lease)], TIMEOUT))
    if not isinstance(holders := evidence.leases[lease], tuple):
        return holders
    if any(not each.released and evidence.now <= each.written + each.ttl for each in holders):
        return "held"
    return "released" if max(holders, key=lambda each: each.written).released else "lapsed"
