"""Reading the store for a fleet: what strays cost, and what taking a lease adds to a launch."""

import asyncio
import os
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random
from statistics import median
from string import ascii_lowercase
from unittest.mock import patch

from benchmarks.report import Figure, Finding, at_most, expect, seconds
from benchmarks.rig.stage import Stage
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.evidence.store import LEASE_LABEL, Keep
from ray_reaper.sandbox.storage import StorageServer
from ray_reaper.store import objects
from ray_reaper.store.reader import StoreReader
from ray_reaper.store.urls import STORAGE_EMULATOR, STORE_ENV, open_store

_ROUNDS = 5
_STRAYS = 100_000
_HOLDER = objects.encode_holder(timedelta(minutes=10), released=False)
_LIBRARY = (sys.executable, "-c", "import ray_reaper\nwith ray_reaper.lease(): pass")
_COMMAND = (str(Path(sysconfig.get_path("scripts"), "ray-reaper")), "lease", "--", sys.executable, "-c", "")
_BARE = (sys.executable, "-c", "")

_Put = Callable[[str, bytes], None]


def measure(_stage: Stage) -> Iterator[Finding]:
    random = Random(0)
    ids = ["".join(random.choices(ascii_lowercase, k=16)) for _ in range(10_000 + _STRAYS)]
    fleet, strays = [_cluster(each) for each in ids[:10_000]], ids[10_000:]

    with StorageServer("acme") as server, patch.dict(os.environ, {STORAGE_EMULATOR: server.url}):
        yield from _strays(
            "bucket", "gs://acme", lambda key, data: server.put("acme", key, data), fleet, strays
        )
        for number in range(_STRAYS):
            server.put("acme", f"littered/keeps/123/us-central1/junk-{number}/x", b"")
        yield _requests("requests for 10,000 leased clusters", server, "gs://acme/clean", fleet, most=300)
        yield _requests("  and with 100,000 junk keeps too", server, "gs://acme/littered", fleet, most=1000)
        yield from _launches({**os.environ, STORE_ENV: "gs://acme/clean"})

    with tempfile.TemporaryDirectory() as root:

        def put(key: str, data: bytes) -> None:
            (path := Path(root, key)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)

        # A tenth of the size, since making and removing 100,000 folders takes minutes.
        yield from _strays("directory", root, put, fleet[:1000], strays[:10_000])


def _cluster(lease_id: str) -> RayCluster:
    name = f"ray-cluster-{lease_id}"
    path = f"projects/123/locations/us-central1/persistentResources/{name}"
    return RayCluster(name, "us-central1", path, "RUNNING", {LEASE_LABEL: lease_id}, datetime.now(UTC))


def _strays(
    kind: str, root: str, put: _Put, fleet: Sequence[RayCluster], strays: Sequence[str]
) -> Iterator[Finding]:
    keep = objects.encode_keep(Keep(datetime.now(UTC) + timedelta(days=1), "ada", ""))
    for store, others in (("clean", ()), ("littered", strays)):
        put(f"{store}/{objects.MARKER}", objects.encode())
        for lease_id in (*(cluster.labels[LEASE_LABEL] for cluster in fleet), *others):
            put(f"{store}/leases/{lease_id}/holder.json", _HOLDER)
        for cluster in fleet[::100]:
            put(f"{store}/{objects.keep_key(cluster)}", keep)
    with closing(open_store(f"{root}/clean")) as clean, closing(open_store(f"{root}/littered")) as littered:
        readers = StoreReader(clean), StoreReader(littered)
        rounds = [[_read(reader, fleet) for reader in readers] for _ in range(_ROUNDS)]
    without, among = map(min, zip(*rounds[1:], strict=True))
    yield at_most(1.1, f"{kind}: {len(fleet):,} among {len(strays):,} strays", among, without)
    yield f"the first reading, with nothing remembered, took {seconds(rounds[0][1])}"


def _read(reader: StoreReader, fleet: Sequence[RayCluster]) -> float:
    async def timed() -> float:
        started = time.perf_counter()
        evidence = await reader.read(fleet, 300)
        took = time.perf_counter() - started
        expect("leases read", sum(isinstance(each, tuple) for each in evidence.leases.values()), len(fleet))
        expect("keeps read", sum(keep.by == "ada" for keep in evidence.keeps.values()), len(fleet) // 100)
        return took

    return asyncio.run(timed())


def _requests(what: str, server: StorageServer, url: str, fleet: Sequence[RayCluster], most: int) -> Figure:
    with closing(open_store(url)) as store:
        server.calls.clear()
        _read(StoreReader(store), fleet)
    made = len(server.calls)
    return Figure(measure=what, measured=f"{made:,}", target=f"≤ {most}", holds=made <= most)


def _launches(environment: dict[str, str]) -> Iterator[Finding]:
    def timed(command: tuple[str, ...]) -> float:
        started = time.perf_counter()
        expect("the launcher's exit status", subprocess.run(command, env=environment).returncode, 0)
        return time.perf_counter() - started

    for name, command in (("ray_reaper.lease", _LIBRARY), ("ray-reaper lease", _COMMAND)):
        added = median(timed(command) - timed(_BARE) for _ in range(_ROUNDS))
        yield Figure(
            measure=f"added to a launch by {name}", measured=seconds(added), target="< 1 s", holds=added < 1
        )
