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

_CORE = tuple(
    f"core/test_{name}.py"
    for name in (
        *("rules", "gate", "leases", "evidence", "rays_veto", "lifetimes", "holds", "scope", "sentences"),
        *("state", "limits", "plan", "trial", "explain", "outages", "delete_records"),
    )
)
_DELETE, _SECOND_LOOK, _SCOPE = "sweep/test_delete.py", "sweep/test_second_look.py", "sweep/test_scope.py"
_PLACES, _OFF_THE_LOOP = "sweep/test_places.py", "sweep/test_planning_off_the_loop.py"
_CODEC, _GATHER, _OWNERS = "core/test_state_codec.py", "sweep/test_gather.py", "controller/test_owners.py"
_OPERATOR = tuple(
    f"controller/test_{name}.py"
    for name in ("restarts", "follow_up", "authority", "status", "owners", "store", "trial", "blindness")
)
# Each module with the tests that should notice. The rest of core/ words, prices or reports a verdict.
TESTS = {
    "core/gate": (*_CORE, _DELETE),
    "sweep/delete": (_DELETE, _SECOND_LOOK, "core/test_leases.py", "controller/test_status.py"),
    "core/checks": _CORE,
    "core/evidence/lease": _CORE,
    "core/holds": _CORE,
    "core/scope/reach": (*_CORE, _SCOPE, _PLACES),
    "core/evidence/runs": _CORE,
    "core/evidence/case": (*_CORE, _GATHER),
    "core/lifetime": _CORE,
    "core/limits": _CORE,
    "core/plan": (*_CORE, _OWNERS),
    "core/state/codec": (_CODEC,),
    "core/state/document": (_CODEC, *_CORE),
    "core/state/record": (*_CORE, _CODEC),
    "core/state/transitions": (*_CORE, _SECOND_LOOK, _OWNERS),
    "core/state/trial": _CORE,
    "core/rules": _CORE,
    "core/cluster": (*_CORE, "core/test_cost.py"),
    "core/decision": _CORE,
    "core/windows": ("core/test_windows.py", "core/test_lifetimes.py"),
    "core/admission/grants": ("core/test_admission.py",),
    "sweep/reconcile": (_OFF_THE_LOOP, _GATHER, _PLACES, *_OPERATOR),
    "sweep/follow_up": _OPERATOR,
    "sweep/gather": (_DELETE, _SECOND_LOOK, _PLACES, _GATHER, "controller/test_state_object.py"),
    "sweep/places": (_PLACES, _SCOPE, _GATHER),
    "sweep/large_fleets": (_OFF_THE_LOOP, "controller/test_schedule.py"),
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
