"""The operator's resident memory: at rest, over 1,000 sweeps, and with 10,000 clusters. Linux only."""

import ast
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import ray_reaper
from benchmarks.report import Figure, Finding, expect, within
from benchmarks.rig import fleet
from benchmarks.rig.operator import Operator, megabytes_in
from benchmarks.rig.stage import Stage

_POLICIES = 20
# The emulator cannot answer 20 queries a second.
_REGISTRY_EVERY = 5
_WARM_UP = 200
_SWEEPS = 1000
_FLAT = 5
_LARGE_SWEEPS = 6  # enough for a full garbage collection


def measure(stage: Stage) -> Iterator[Finding]:
    if sys.platform != "linux":
        yield "not measured: it reads /proc"
        return
    baseline = _of_dependencies()
    stage.start_afresh()
    with stage.operator() as operator:
        launches = fleet.launches(10)
        operator.apply("small", fleet.spec_for(stage.new_project(launches), launches))
        expect("clusters", operator.first("small").status["summary"]["clusters"], len(launches))
        yield _more(60, "at rest, after a sweep of 10 clusters", operator.megabytes(), baseline)
        yield from _over_many_sweeps(stage, operator)
    with stage.operator() as operator:
        yield from _with_a_large_fleet(stage, operator, baseline)


def _over_many_sweeps(stage: Stage, operator: Operator) -> Iterator[Finding]:
    project = stage.new_project(fleet.launches(5 * _POLICIES, teams=_POLICIES))
    for team in range(_POLICIES):
        spec = fleet.team_spec(project, team, "1s", with_registry=team % _REGISTRY_EVERY == 0)
        operator.apply(f"team-{team}", spec)

    def megabytes_after(sweeps: int) -> float:
        operator.wait_until(lambda: sum(len(operator.plans(name)) for name in list(operator.seen)) >= sweeps)
        samples = []
        for _ in range(9):
            samples.append(operator.megabytes())
            time.sleep(0.1)
        return median(samples)

    before, after = megabytes_after(_WARM_UP), megabytes_after(_WARM_UP + _SWEEPS)
    expect("how the sweeps ended", {sweep["event"] for sweep in operator.sweeps()}, {"sweep.completed"})
    yield _more(_FLAT, "after 1,000 more sweeps, against before", after, before)


def _with_a_large_fleet(stage: Stage, operator: Operator, baseline: float) -> Iterator[Finding]:
    launches = fleet.launches(10_000, regions=20)
    operator.apply("large", fleet.spec_for(stage.new_project(launches), launches, interval="10s"))
    wait = operator.longest_wait_until(lambda: len(operator.plans("large")) >= _LARGE_SWEEPS)
    outcomes = {(seen.ready, seen.status["summary"]["clusters"]) for seen in operator.seen["large"]}
    expect("whether each sweep was ready, and its clusters", outcomes, {(True, len(launches))})
    yield _more(200, "peak over 6 sweeps of 10,000 clusters", operator.megabytes("VmHWM"), baseline)
    yield within(0.1, "  and the longest wait for /healthz", wait)


def _more(most: int, measure: str, ours: float, baseline: float) -> Figure:
    return Figure(
        measure=measure,
        measured=f"{ours:.1f} MB",
        baseline=f"{baseline:.1f} MB",
        ratio=f"{ours - baseline:+.1f} MB",
        target=f"≤ +{most} MB",
        holds=ours - baseline <= most,
    )


def _of_dependencies() -> float:
    """Return the size of a process that runs the operator's own imports of other packages, and no more."""
    root = Path(ray_reaper.__file__).parent
    sources = [path for layer in ("api", "cloud", "controller") for path in (root / layer).rglob("*.py")]
    sources = [path for path in sources if path.name != "bucket.py"]  # which only a store would load
    imports = {
        ast.unparse(node)
        for path in (*sources, root / "cli" / "main.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.Import | ast.ImportFrom) and _is_a_dependency(node)
    }
    program = "\n".join([*sorted(imports), "print(open('/proc/self/status').read())"])
    return megabytes_in(subprocess.check_output([sys.executable, "-c", program], text=True))


def _is_a_dependency(node: ast.Import | ast.ImportFrom) -> bool:
    module = (node.module if isinstance(node, ast.ImportFrom) else node.names[0].name) or ""
    return module.partition(".")[0] not in (*sys.stdlib_module_names, "ray_reaper")
