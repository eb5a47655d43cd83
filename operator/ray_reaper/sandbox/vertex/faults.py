"""Which calls to the stand-in fail or hang."""

import asyncio
import threading
from dataclasses import dataclass
from typing import Literal

from ray_reaper.sandbox.vertex.fleet import project_number
from ray_reaper.sandbox.vertex.wire import StatusError

Method = Literal[
    "create",
    "list",
    "get",
    "delete",
    "list_projects",
    "list_folders",
    "get_project",
    "get_folder",
    "test_permissions",
]


@dataclass(frozen=True, slots=True)
class Call:
    """A request as it arrived. A list has a page, counted from 1; Vertex AI's has no name."""

    method: Method
    project: str
    region: str
    name: str | None
    time: float
    page: int | None = None


@dataclass
class Fault:
    """An error, or with none a hang, for the calls that match. None matches anything."""

    error: StatusError | None
    method: Method | None
    project: str | None
    region: str | None
    name: str | None
    times: int | None
    from_page: int | None
    healed: bool = False

    def matches(self, call: Call) -> bool:
        return (
            self.times != 0
            and self.method in (None, call.method)
            and (self.project is None or project_number(self.project) == project_number(call.project))
            and self.region in (None, call.region)
            and self.name in (None, call.name)
            and (self.from_page is None or (call.page or 0) >= self.from_page)
        )


class Faults:
    """The faults in force; the oldest that matches a call applies. Safe to use from any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._faults: list[Fault] = []

    def add(self, fault: Fault) -> None:
        with self._lock:
            self._faults.append(fault)

    def heal(self) -> None:
        with self._lock:
            for fault in self._faults:
                fault.healed = True
            self._faults.clear()

    async def apply(self, call: Call) -> None:
        with self._lock:
            fault = next((fault for fault in self._faults if fault.matches(call)), None)
            if fault is None:
                return
            if fault.times is not None:
                fault.times -= 1
        if fault.error is not None:
            raise fault.error.with_traceback(None)
        while not fault.healed:  # noqa: ASYNC110 (healed from another thread, which cannot set an Event)
            await asyncio.sleep(0.02)
