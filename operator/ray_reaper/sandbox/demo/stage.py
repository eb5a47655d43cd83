"""The demo's servers, and how they are all stopped however the demo ends."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from types import FrameType

from ray_reaper.core.evidence.store import LEASE_LABEL
from ray_reaper.sandbox.bigquery import BigQueryEmulator, Run
from ray_reaper.sandbox.control_plane import ControlPlane
from ray_reaper.sandbox.demo import fleet, launcher, research
from ray_reaper.sandbox.process import Child
from ray_reaper.sandbox.vertex import VertexServer
from ray_reaper.store.marker import create_store
from ray_reaper.store.urls import STORE_ENV, open_store
from ray_reaper.sweep.endpoints import BIGQUERY_EMULATOR, VERTEX_EMULATOR

_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(SystemExit):
    """A signal asked the demo to end. The exit status is the shell's for that signal."""


@dataclass(frozen=True)
class Stage:
    plane: ControlPlane
    vertex: VertexServer
    bigquery: BigQueryEmulator
    runs: list[Run]
    research: research.Research
    launcher: Child
    store: Path
    variables: dict[str, str]
    """The variables that lead ray-reaper here instead of to Google."""

    def fill_registry(self) -> None:
        """This waits for BigQuery, which is slow to start, so it is left until a policy needs it."""
        self.bigquery.registry(fleet.PROJECT, fleet.DATASET).add_runs(self.runs)


@contextmanager
def set_stage() -> Iterator[Stage]:
    for ending in _ENDINGS:
        signal.signal(ending, _interrupt)
    with ExitStack() as stack:
        try:
            # First, since it goes on starting while the API server and the operator do.
            bigquery = stack.enter_context(BigQueryEmulator())
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="ray-reaper-demo-")))
            store = folder / "store"
            with closing(open_store(str(store))) as opened:
                create_store(opened, timeout=30)
            holder = stack.enter_context(_launcher(store, log=folder / "launcher.log"))
            plane = stack.enter_context(ControlPlane())
            vertex = stack.enter_context(VertexServer())
            runs = stack.enter_context(fleet.launched(vertex))
            project = stack.enter_context(research.launched(vertex))
            project.add(research.LEASED, timedelta(minutes=5), {LEASE_LABEL: _lease_of(holder, store)})
            emulators = {VERTEX_EMULATOR: vertex.address, BIGQUERY_EMULATOR: bigquery.future_url}
            variables = emulators | {STORE_ENV: str(store)}
            yield Stage(plane, vertex, bigquery, runs, project, holder, store, variables)
        finally:
            _ignore_signals()


def _launcher(store: Path, log: Path) -> Child:
    command = [sys.executable, "-P", "-m", launcher.__name__]
    return Child("The launcher", command, log=log, env=os.environ | {STORE_ENV: str(store)})


def _lease_of(holder: Child, store: Path) -> str:
    holder.wait_until(lambda: any(store.glob("leases/*/*.json")))
    return next(store.glob("leases/*/*.json")).parent.name


def _interrupt(number: int, frame: FrameType | None) -> None:
    _ignore_signals()
    raise Interrupted(128 + number)


def _ignore_signals() -> None:
    """A second Ctrl-C must not cut the clearing up short."""
    for ending in _ENDINGS:
        signal.signal(ending, signal.SIG_IGN)
