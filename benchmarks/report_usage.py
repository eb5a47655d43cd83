"""`report --usage --what-if` over a year of 1,000 clusters, against just parsing it; and its memory."""

import io
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, redirect_stdout
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

from benchmarks.report import Figure, Finding, at_most, expect
from benchmarks.report_history import PEAK
from benchmarks.rig.stage import Stage
from ray_reaper.cli.commands.report import command
from ray_reaper.core.history.lines import UsageLine, encode_usage
from ray_reaper.core.state.record import Doing
from ray_reaper.store.history import layout
from ray_reaper.store.marker import create_store
from ray_reaper.store.urls import open_store

_CLUSTERS = 1000
_OBJECTS_A_DAY = 24
_ROUNDS = 3
_UNUSED: tuple[Doing, ...] = ("idle", "idle", "connected")
_ARGUMENTS = ["--usage", "--what-if", "30m,2h,8h", "--since", "400d", "--by", "label:team", "-o", "json"]


def measure(_stage: Stage | None, days: int = 365) -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as root:
        small, large = f"{root}/small", f"{root}/large"
        _fill(small, days // 2)
        _fill(large, days)
        rounds = [(_cpu_time(_report, large, days), _cpu_time(_parse, large, days)) for _ in range(_ROUNDS)]
        ours, bare = map(min, zip(*rounds, strict=True))
        yield at_most(3, f"usage and what-if on {3 * _CLUSTERS * days:,} lines", ours, bare)
        most, least = _peak_mib(large), _peak_mib(small)
        yield Figure(
            measure="its memory, against half the lines",
            measured=f"{most:.0f} MiB",
            baseline=f"{least:.0f} MiB",
            ratio=f"{most / least:.2f}×",
            target="≤ 1.1×",
            holds=most <= 1.1 * least,
        )


def _fill(url: str, days: int) -> None:
    first = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=days)
    dice = random.Random(0)
    with closing(open_store(url)) as store:
        create_store(store, 30)
        for midnight in (first + timedelta(days=day) for day in range(days)):
            lines = (line for number in range(_CLUSTERS) for line in _day_of(number, first, midnight, dice))
            encoded = [encode_usage(line) for line in sorted(lines, key=lambda line: line.time)]
            size = len(encoded) // _OBJECTS_A_DAY
            for at in range(0, len(encoded), size):
                store.write(layout.new_usage_key(midnight), b"".join(encoded[at : at + size]), 30)


def _day_of(number: int, created: datetime, midnight: datetime, dice: random.Random) -> Iterator[UsageLine]:
    """Unused, then busy for six hours, then unused."""
    work = dice.randrange(1, 18 * 3600)
    edges = (midnight + timedelta(seconds=second) for second in (0, work, work + 6 * 3600, 86400))
    doings: tuple[Doing, ...] = dice.choice(_UNUSED), "busy", dice.choice(_UNUSED)
    for doing, (start, end) in zip(doings, pairwise(edges), strict=True):
        yield UsageLine(
            version=1,
            event="usage",
            start=start,
            time=end,
            activity=doing,
            project=f"acme-ml-{number % 40}",
            region="us-central1",
            name=f"ray-cluster-{number * 2654435761 % 16**12:012x}",
            create_time=created,
            labels={"team": f"team-{number % 25}", "owner": f"user-{number % 300}"},
            project_labels={"env": "dev"},
            hourly_cost="2.00",
        )


def _cpu_time(work: Callable[[str, int], None], url: str, days: int) -> float:
    started = time.process_time()
    work(url, days)
    return time.process_time() - started


def _report(url: str, days: int) -> None:
    with redirect_stdout(io.StringIO()) as printed:
        command.main([*_ARGUMENTS, "--store", url], standalone_mode=False)
    total = json.loads(printed.getvalue())["total"]
    expected = [f"{2 * hours * days * _CLUSTERS}.00" for hours in (24, 18)]
    expect("spent and unused", [total["spentDollars"], total["unusedDollars"]], expected)


def _parse(url: str, days: int) -> None:
    objects = Path(url).glob("history/*/*")
    parsed = sum(bool(json.loads(line)) for path in objects for line in path.read_bytes().splitlines())
    expect("lines parsed", parsed, 3 * _CLUSTERS * days)


def _peak_mib(url: str) -> float:
    printed = subprocess.check_output([sys.executable, "-c", PEAK, *_ARGUMENTS, "--store", url], text=True)
    return int(printed.split()[-1]) / 1024
