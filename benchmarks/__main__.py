"""`python -m benchmarks [NAME...]`. Exits with 1 if a target is missed or a result is wrong."""

import time

import click

from benchmarks import (
    decide,
    documents,
    holds,
    latency,
    memory,
    plan,
    policies,
    probes,
    reap,
    report,
    report_history,
    report_usage,
    rows,
    scope,
    startup,
    store,
)
from benchmarks.month import compare
from benchmarks.rig.stage import Stage
from ray_reaper.sandbox.process import SandboxError
from ray_reaper.sweep.large_fleets import tune_interpreter

_BENCHMARKS = {
    "decide": decide.measure,
    "startup": startup.measure,
    "plan": plan.measure,
    "holds": holds.measure,
    "rows": rows.measure,
    "reap": reap.measure,
    "latency": latency.measure,
    "policies": policies.measure,
    "scope": scope.measure,
    "memory": memory.measure,
    "probes": probes.measure,
    "dashboards": probes.measure_one_sweep,
    "documents": documents.measure,
    "store": store.measure,
    "report": report_history.measure,
    "usage": report_usage.measure,
    "month": compare.measure,
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(_BENCHMARKS)))
def main(names: tuple[str, ...]) -> None:
    """Run the named benchmarks, or all of them, against servers on 127.0.0.1."""
    click.echo(f"{report.machine()}\n\n{report.HEADING}")
    tune_interpreter()  # as in the operator and the commands, and here for every baseline too
    started, failed = time.monotonic(), []
    with Stage() as stage:
        for name in names or _BENCHMARKS:
            click.echo(f"\n{name}, from {time.monotonic() - started:.0f} s")
            try:
                for found in _BENCHMARKS[name](stage):
                    click.echo(report.line(found))
                    if isinstance(found, report.Figure) and not found.holds:
                        failed.append(name)
            except (report.WrongResultError, SandboxError) as error:
                click.echo(f"  WRONG: {error}")
                failed.append(name)
    verdict = f"Missed or wrong: {', '.join(dict.fromkeys(failed))}" if failed else "Every target holds"
    click.echo(f"\n{verdict}. It took {time.monotonic() - started:.0f} s.")
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
