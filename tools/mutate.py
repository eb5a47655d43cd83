"""`make mutate`: break the deciding and deleting code in each small way, and see whether a test notices.

It fails on a surviving mutant that tools/harmless_mutants.toml does not explain, and on an entry there
that no longer survives. The source on disk is never changed.
"""

import argparse
import multiprocessing
import sys
import tomllib
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import pytest

from tools.forked_tests import OPTIONS, Suite
from tools.mutants import Mutant, mutants_of

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "operator" / "ray_reaper"
_GATE, _RULES, _LIMITS = "core/test_gate.py", "core/test_rules.py", "core/test_limits.py"
_LEASES, _EVIDENCE, _HOLDS = "core/test_leases.py", "core/test_evidence.py", "core/test_holds.py"
_DELETE, _SCOPE, _REACH = "sweep/test_delete.py", "sweep/test_scope.py", "core/test_scope.py"
_SENTENCES, _STATE, _PLAN = "core/test_sentences.py", "core/test_state.py", "core/test_plan.py"
_PLACES, _SECOND_LOOK = "sweep/test_places.py", "sweep/test_second_look.py"
_TRIAL, _VETO = "core/test_trial.py", "core/test_rays_veto.py"
_OFF_THE_LOOP = "sweep/test_planning_off_the_loop.py"
_VERDICTS = (_RULES, _LEASES, _EVIDENCE, _SENTENCES, _VETO)
_OVER_SWEEPS = (_STATE, _LEASES, _EVIDENCE, _LIMITS, _PLAN)
# Each module with the tests that should notice. The rest of core/ words, prices or reports a verdict.
TESTS = {
    "core/gate": (_GATE, _LEASES, _EVIDENCE, _VETO, _DELETE),
    "sweep/delete": (_DELETE, _SECOND_LOOK, _LEASES),
    "core/checks": (*_VERDICTS, _STATE),
    "core/evidence/lease": (_LEASES,),
    "core/holds": (_HOLDS, *_VERDICTS),
    "core/scope/reach": (_REACH, _HOLDS, _GATE),
    "core/evidence/runs": (_RULES, _EVIDENCE, _SENTENCES),
    "core/evidence/case": (*_VERDICTS, _STATE, _HOLDS),
    "core/lifetime": ("core/test_lifetimes.py",),
    "core/limits": (*_OVER_SWEEPS, _SENTENCES),
    "core/plan": (*_OVER_SWEEPS, _RULES, _HOLDS),
    "core/state/codec": (_STATE,),
    "core/state/document": (*_OVER_SWEEPS, _TRIAL),
    "core/state/record": (*_OVER_SWEEPS, _VETO),
    "core/state/transitions": (*_OVER_SWEEPS, _DELETE, _SECOND_LOOK),
    "core/state/trial": (_TRIAL,),
    "core/rules": (*_VERDICTS, _GATE),
    "core/cluster": (_RULES, _REACH, _DELETE),
    "core/decision": (_LIMITS,),
    "core/windows": ("core/test_windows.py",),
    "core/admission/grants": ("core/test_admission.py",),
    "sweep/reconcile": (_DELETE, _OFF_THE_LOOP),
    "sweep/follow_up": (_DELETE, "controller/test_restarts.py"),
    "sweep/gather": (_DELETE, _LEASES, _SCOPE, _PLACES, "sweep/test_gather.py"),
    "sweep/places": (_PLACES, _SCOPE),
    "sweep/large_fleets": (_OFF_THE_LOOP,),
}

_suite: Suite  # the workers inherit it


def harmless_mutants() -> Counter[str]:
    """Two mutants in one function can have the same name, so each entry excuses one."""
    listed = tomllib.loads((ROOT / "tools" / "harmless_mutants.toml").read_text(encoding="utf-8"))
    return Counter(name for group in listed["harmless"] for name in group["mutants"])


def _source(module: str) -> str:
    return str(PACKAGE / f"{module}.py")


def _test_files(module: str) -> list[str]:
    return [str(ROOT / "tests" / name) for name in TESTS[module]]


@cache
def _mutants(module: str) -> list[Mutant]:
    return list(mutants_of(Path(_source(module)).read_text(encoding="utf-8")))


def _survives(module: str, index: int) -> bool:
    return _suite.survives(_source(module), _mutants(module)[index], _test_files(module))


class _Plugin:
    """Takes the place of pytest's own loop over the tests."""

    def __init__(self, modules: Sequence[str], workers: int | None) -> None:
        self._modules, self._workers = modules, workers
        self.counts: Counter[str] = Counter()

    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        global _suite
        if session.testsfailed:
            return None  # pytest says what it could not collect
        _suite = Suite(session, set(map(_source, self._modules)))
        if not _suite.passes_afresh(_test_files(self._modules[0])):
            pytest.exit("the tests fail with no mutant when they are imported again", returncode=1)
        for module in self._modules:
            jobs = [(module, index) for index in range(len(_mutants(module)))]
            with multiprocessing.get_context("fork").Pool(self._workers) as pool:
                self._report(module, pool.starmap(_survives, jobs, chunksize=4))
        return True

    def _report(self, module: str, survived: Sequence[bool]) -> None:
        excuses = Counter(name for name in harmless_mutants().elements() if name.split()[0] == module)
        for mutant, alive in zip(_mutants(module), survived, strict=True):
            name = f"{module} {mutant.name}"
            fate = "killed" if not alive else "harmless" if excuses[name] > 0 else "unexplained"
            self.counts[fate] += 1
            excuses[name] -= alive
            if fate == "unexplained":
                print(f"  survived, line {mutant.lines.start}: {name}")
        for name in excuses.elements():
            self.counts["out of date"] += 1
            print(f"  listed as harmless, but killed or gone: {name}")
        print(f"{module}: {survived.count(False)} of {len(survived)} killed", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", help="such as core/gate; by default, all")
    parser.add_argument("--workers", type=int, help="by default, one for each core")
    arguments = parser.parse_args()
    if unknown := set(arguments.modules) - set(TESTS):
        parser.error(f"no such module: {', '.join(unknown)}. Choose from {', '.join(TESTS)}")
    modules = arguments.modules or list(TESTS)
    plugin = _Plugin(modules, arguments.workers)
    files = dict.fromkeys(file for module in modules for file in _test_files(module))
    if status := pytest.main([*OPTIONS, *files], plugins=[plugin]):
        return status
    counts = plugin.counts
    print(
        ", ".join(f"{counts[fate]} {fate}" for fate in ("killed", "harmless", "unexplained", "out of date"))
    )
    return 1 if counts["unexplained"] or counts["out of date"] else 0


if __name__ == "__main__":
    sys.exit(main())
