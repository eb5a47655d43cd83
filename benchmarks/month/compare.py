"""What the reaper is for: the unused dollars that it recovers in a month, and whom it hurts."""

import multiprocessing
from collections.abc import Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from statistics import median

from benchmarks.month import reapers, workload
from benchmarks.month.workload import HOUR, MINUTE
from benchmarks.month.world import Account
from benchmarks.report import Figure, Finding, expect
from ray_reaper.sweep.large_fleets import tune_interpreter

_NONE, _OURS, _IDEAL = "no reaper", "ray-reaper", "its TTLs, all known"
_LEAST_SHARE = 0.9


def measure(_stage: object) -> Iterator[Finding]:
    policy = reapers.rollout_policy()
    # Spawned, because the other benchmarks leave threads in this process.
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), tune_interpreter) as pool:
        by_policy, by_registry = pool.map(reapers.under_the_operator, [policy, reapers.REGISTRY_ALONE])
    accounts = {
        _NONE: reapers.with_no_reaper(),
        "the registry alone": by_registry,
        f"no driver for {workload.NO_DRIVER_FOR // HOUR} h": reapers.with_no_driver_rule(),
        f"a maximum age of {workload.MAXIMUM_AGE // HOUR} h": reapers.with_maximum_age(),
        _OURS: by_policy,
        _IDEAL: reapers.with_everything_known(policy),
    }
    expect("deletes before their TTL had ended", [d for d in accounts[_OURS].delays if d < 0], [])

    unused, killed = _unused(accounts[_NONE]), accounts[_OURS].killed.total()
    ours, ideal = (unused - _unused(accounts[name]) for name in (_OURS, _IDEAL))
    yield Figure(measure="running jobs killed in a month", measured=str(killed), target="0", holds=not killed)
    yield Figure(
        measure="recovered, against all known at once",
        measured=f"${ours:,.0f}",
        baseline=f"${ideal:,.0f}",
        ratio=f"{ours / ideal:.1%}",
        target=f"≥ {_LEAST_SHARE:.0%}",
        holds=ours >= _LEAST_SHARE * ideal,
    )
    yield f"The company and its {len(workload.stories())} clusters are invented: benchmarks/month/workload.py"
    yield from ("", *_by_reaper(accounts), "", *_by_kind(accounts))


def _by_reaper(accounts: Mapping[str, Account]) -> Iterator[str]:
    row = "{:<24}{:>10}{:>11}{:>8}{:>13}{:>9}  {}".format
    yield row("", "unused $", "recovered", "killed", "interrupted", "deletes", "after the TTL: median, most")
    for name, account in accounts.items():
        unused, late = _unused(account), [seconds / MINUTE for seconds in account.delays]
        share = f"{1 - unused / _unused(accounts[_NONE]):.1%}"
        harm = account.killed.total(), account.interrupted.total()
        delays = f"{median(late):.0f} min, {max(late):.0f} min" if late else ""
        yield row(name, f"{unused:,.0f}", share, *harm, len(late), delays)


def _by_kind(accounts: Mapping[str, Account]) -> Iterator[str]:
    def cell(account: Account, kind: str, unused: float) -> str:
        share = 1 - account.unused_dollars[kind] / unused
        return f"{share:.0%} / {account.killed[kind]} / {account.interrupted[kind]}"

    others = {name: account for name, account in accounts.items() if name != _NONE}
    row = ("{:<20}{:>9}" + "".join(f"{{:>{max(len(name), 13) + 2}}}" for name in others)).format
    yield "By kind of cluster: recovered / killed / interrupted"
    yield row("", "unused $", *others)
    for kind, unused in sorted(accounts[_NONE].unused_dollars.items(), key=lambda each: -each[1]):
        yield row(kind, f"{unused:,.0f}", *(cell(account, kind, unused) for account in others.values()))


def _unused(account: Account) -> float:
    return sum(account.unused_dollars.values())
