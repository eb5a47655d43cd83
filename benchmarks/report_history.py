"""`report` over 100,000 lines, against just reading and parsing them; and its memory as they grow."""

import asyncio
import io
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, redirect_stdout
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.report import Figure, Finding, at_most, expect
from benchmarks.rig.stage import Stage
from ray_reaper.api.status import Outcome
from ray_reaper.cli.commands.report import command
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.cost.estimate import Cost
from ray_reaper.core.decision import Result
from ray_reaper.core.history.lines import HistoryEvent, HistoryLine, deleted_line, event_line
from ray_reaper.core.history.marks import TrialMark
from ray_reaper.store.history.writer import HistoryWriter
from ray_reaper.store.marker import create_store
from ray_reaper.store.urls import open_store

_LINES = 100_000
_LINES_AN_OBJECT = 20
_ROUNDS = 5
_START = datetime(2026, 1, 1, tzinfo=UTC)
_POLICY = "ml-platform/orphans"
_MESSAGE = "run demand-3f2a9c81d0b4 is COMPLETED, and Ray has been idle for 3h"
_ARGUMENTS = ["--month", "2026-01", "--by", "label:team", "-o", "json", "--store"]
PEAK = """
import sys
from ray_reaper.cli.commands.report import command
command.main(sys.argv[1:], standalone_mode=False)
print(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
"""


def measure(_stage: Stage) -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as root:
        small, large = f"{root}/small", f"{root}/large"
        asyncio.run(_fill(small, _LINES // 5))
        asyncio.run(_fill(large, _LINES))
        rounds = [(_timed(_report, large), _timed(_parse, large)) for _ in range(_ROUNDS)]
        ours, bare = map(min, zip(*rounds, strict=True))
        yield at_most(3, f"report on {_LINES:,} lines", ours, bare)
        most, least = _peak_mib(large), _peak_mib(small)
        yield Figure(
            measure="its memory, against a fifth of the lines",
            measured=f"{most:.0f} MiB",
            baseline=f"{least:.0f} MiB",
            ratio=f"{most / least:.2f}×",
            target="≤ 1.1×",
            holds=most <= 1.1 * least,
        )


async def _fill(url: str, lines: int) -> None:
    with closing(open_store(url)) as store:
        create_store(store, 30)
        writer = HistoryWriter(store)
        writer.mark_trial(_POLICY, _START, TrialMark(_START + timedelta(days=31)))
        for number in range(lines // 2):
            for line in _life_of(number, _START + timedelta(days=30) * (2 * number / lines)):
                writer.add(line)
            if writer.pending >= _LINES_AN_OBJECT:
                expect("lines left unwritten", await writer.close(30), [])


def _life_of(number: int, moment: datetime) -> Iterator[HistoryLine]:
    """Two lines. Of ten clusters, one is used again, four go by other hands, and five are deleted."""
    name, labels = f"sf-ray-demand-{number * 2654435761 % 16**12:012x}", {"team": f"team-{number % 25}"}
    path = f"projects/123456789012/locations/us-central1/persistentResources/{name}"
    machines = {"machineSpec": {"machineType": "n1-standard-8"}, "replicaCount": "2"}
    pools = [{"id": pool, **machines, "diskSpec": {"bootDiskSizeGb": 100}} for pool in ("head", "workers")]
    resource = {"name": path, "state": "RUNNING", "labels": labels, "resourcePools": pools}
    cluster = RayCluster(
        name, "us-central1", path, "RUNNING", labels, moment, project="acme-ml", description=resource
    )
    grounds, later = (_POLICY, cluster, "RunFinished", _MESSAGE, Cost(2.0)), moment + timedelta(seconds=1)
    yield event_line(HistoryEvent.WOULD_REAP, *grounds, moment, _START)
    if number % 2:
        evidence = {
            "state": "RUNNING",
            "inferred": False,
            "headers": [{"runId": name, "status": "COMPLETED"}],
        }
        yield deleted_line(*grounds, Result(Outcome.REAPED, "deleted, and verified gone", later), evidence)
    else:
        yield event_line(
            HistoryEvent.GONE if number % 10 else HistoryEvent.USED_AGAIN, *grounds, later, _START
        )


def _timed(work: Callable[[str], None], url: str) -> float:
    started = time.perf_counter()
    work(url)
    return time.perf_counter() - started


def _report(url: str) -> None:
    with redirect_stdout(io.StringIO()) as printed:
        command.main([*_ARGUMENTS, url], standalone_mode=False)
    total = json.loads(printed.getvalue())["total"]
    found = [total[key] for key in ("wouldHaveReaped", "usedAgain", "reaped", "avoidableDollars")]
    expect("the total", found, [50_000, 5_000, 25_000, "25.00"])


def _parse(url: str) -> None:
    objects = Path(url).glob("history/*/*")
    parsed = sum(bool(json.loads(line)) for path in objects for line in path.read_bytes().splitlines())
    expect("lines parsed", parsed, _LINES)


def _peak_mib(url: str) -> float:
    # From /proc, because getrusage's peak is inherited from the process that started it.
    printed = subprocess.check_output([sys.executable, "-c", PEAK, *_ARGUMENTS, url], text=True)
    return int(printed.split()[-1]) / 1024
