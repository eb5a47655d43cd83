"""Trying mutants quickly: collect the tests once, then fork for each and run those that reach its line."""

import functools
import gc
import importlib.machinery
import os
import pickle
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from types import CodeType, FrameType, FunctionType
from typing import Any, TypeVar

import pytest

from tools.mutants import Mutant

_T = TypeVar("_T")

OPTIONS = ["-x", "--assert=plain", "--tb=no", "--timeout=0", "-p", "no:cacheprovider", "-qq", "--capture=no"]
# Limits are in CPU seconds, so that a busy machine kills no mutant.
_SLOWDOWN_ALLOWED, _SPARE_SECONDS, _SECONDS_FOR_A_FRESH_RUN = 10, 3, 120
_STILL_FOR = 20  # seconds by the clock with no work at all, which is a deadlock


class Suite:
    """Collected tests, and which lines of the given source files each of them reaches."""

    def __init__(self, session: pytest.Session, sources: Collection[str]) -> None:
        self._session, self._sources = session, sources
        gc.unfreeze()  # or what tests/conftest.py froze would not be listed
        everything = gc.get_objects()
        self._functions = [
            each for each in everything if type(each) is FunctionType and each.__code__.co_filename in sources
        ]
        if unfound := set(sources) - {each.__code__.co_filename for each in self._functions}:
            pytest.exit(f"no function of {min(unfound)} is loaded, so none could be changed", returncode=1)
        cached = type(functools.cache(len))
        self._caches = [e for e in everything if type(e) is cached and e.__wrapped__ in self._functions]
        gc.freeze()  # or each fork's first collection would copy the whole heap
        if not isinstance(survey := _in_fork(self._survey), tuple):
            pytest.exit(f"{survey or 'a test'} fails with no mutant", returncode=1)
        self._seconds, self._reaching = survey
        self._kills: Counter[tuple[str, str, int]] = Counter()

    def passes_afresh(self, files: Sequence[str]) -> bool:
        """If this is false, so it would be with any mutant, and all would seem to be killed."""
        return bool(_in_fork(lambda: _passes_afresh("", None, files)))

    def survives(self, source: str, mutant: Mutant, files: Sequence[str]) -> bool:
        items = self._session.items
        reaching = {test for line in mutant.lines for test in self._reaching[source, line]}
        tests = [test for test in reaching if str(items[test].path) in files]
        if not (tests and mutant.scope):  # it may take effect as the module is imported
            return bool(_in_fork(lambda: _passes_afresh(source, mutant, files)))
        tests.sort(key=lambda test: (-self._kills[source, mutant.scope, test], self._seconds[test]))
        failed = _in_fork(lambda: self._first_failure(source, mutant, tests))
        self._kills.update((source, mutant.scope, test) for test in failed or ())
        return failed == []

    def _survey(self) -> tuple[list[float], dict[tuple[str, int], set[int]]] | str:
        """Return what each test took, and the tests that reach each line; or the name of one that failed."""
        seconds: list[float] = []
        reaching: dict[tuple[str, int], set[int]] = defaultdict(set)

        def on_line(frame: FrameType, event: str, _: object) -> Any:
            reaching[frame.f_code.co_filename, frame.f_lineno].add(len(seconds))
            return on_line

        sources = self._sources
        for test in range(len(self._session.items)):
            began = time.process_time()
            sys.settrace(lambda frame, _event, _: on_line if frame.f_code.co_filename in sources else None)
            if not self._passes(test):
                return self._session.items[test].nodeid
            seconds.append(time.process_time() - began)
        return seconds, reaching

    def _first_failure(self, source: str, mutant: Mutant, tests: Sequence[int]) -> list[int]:
        changed = {_place(code): code for code in _code_within(mutant.apply(source))}
        for function in self._functions:
            if "<locals>" not in function.__code__.co_qualname:
                function.__code__ = changed.get(_place(function.__code__), function.__code__)
        for test in tests:
            signal.setitimer(signal.ITIMER_PROF, self._seconds[test] * _SLOWDOWN_ALLOWED + _SPARE_SECONDS)
            if not self._passes(test):
                return [test]
        return []

    def _passes(self, test: int) -> bool:
        for cache in self._caches:
            cache.cache_clear()
        # With the session as what comes next, its fixtures stay up and all others are torn down.
        item = self._session.items[test]
        item.ihook.pytest_runtest_protocol(item=item, nextitem=self._session)
        return not self._session.testsfailed


def _place(code: CodeType) -> tuple[str, str, int]:
    return code.co_filename, code.co_qualname, code.co_firstlineno


def _code_within(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _code_within(constant)


def _passes_afresh(source: str, mutant: Mutant | None, files: Sequence[str]) -> bool:
    for name in list(sys.modules):
        if name.startswith(("ray_reaper", "tests")) and not name.startswith("ray_reaper.api"):
            del sys.modules[name]
    loader, get_code = importlib.machinery.SourceFileLoader, importlib.machinery.SourceFileLoader.get_code

    def get_changed_code(self: importlib.machinery.SourceFileLoader, name: str) -> CodeType | None:
        return mutant.apply(source) if mutant and self.path == source else get_code(self, name)

    loader.get_code = get_changed_code  # type: ignore[method-assign, assignment]
    signal.setitimer(signal.ITIMER_PROF, _SECONDS_FOR_A_FRESH_RUN)
    return pytest.main([*OPTIONS, *files]) == pytest.ExitCode.OK


def _in_fork(work: Callable[[], _T]) -> _T | None:
    """Return what the work does, or None if it raised, ran out of CPU time or stood still."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as answer:
        if (child := os.fork()) == 0:
            try:
                os.environ["PYTEST_DEBUG_TEMPROOT"] = folder
                for stream in (1, 2):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
                _exit_on_deadlock()
                pickle.dump(work(), answer)
                answer.flush()
                os._exit(0)
            finally:
                os._exit(1)
        if os.waitpid(child, 0)[1]:
            return None
        answer.seek(0)
        result: _T = pickle.load(answer)
        return result


def _exit_on_deadlock() -> None:
    used = [time.process_time()]

    def look(*_: object) -> None:
        used.append(time.process_time())
        if used[-1] - used[-2] < 0.002:
            os._exit(1)

    signal.signal(signal.SIGALRM, look)
    signal.setitimer(signal.ITIMER_REAL, _STILL_FOR, _STILL_FOR)
