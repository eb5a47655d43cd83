"""One replica: it stands for election, runs a Manager for each term that it leads, and hands over."""

import asyncio
import secrets
import socket
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from ray_reaper.backends.kube.api import Kube, LeaderLock
from ray_reaper.cloud.webhook import Webhooks
from ray_reaper.controller.http.metrics import Metrics
from ray_reaper.controller.kube.leader import Elector
from ray_reaper.controller.manager import Manager, OperatorConfig
from ray_reaper.sweep.services import Cloud

_RELEASE_TIMEOUT = 2.0


class Replica:
    def __init__(
        self, config: OperatorConfig, kube: Kube, leases: LeaderLock, cloud: Cloud, metrics: Metrics
    ) -> None:
        identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._elector = Elector(leases, config.tenants.home, identity, cloud.now)
        post = Webhooks(emulated=bool(config.endpoints.vertex_emulator)).post
        self._new_manager = partial(Manager, config, kube, cloud, self._elector.leading, metrics, post)
        self._metrics = metrics
        metrics.leader.set_function(self._elector.leading)
        self.manager: Manager | None = None  # None while it stands by

    async def run(self, stop: asyncio.Event, *alongside: Coroutine[Any, Any, None]) -> None:
        """Run until `stop` is set, then drain and release the Lease. `alongside` runs for as long."""
        try:
            await _first_of(self._lead(), self._drain_after(stop), *alongside)
        finally:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._elector.release(), _RELEASE_TIMEOUT)

    async def _lead(self) -> None:
        while True:
            await self._elector.acquire()
            # Each term starts from what is stored, since another leader may have moved them on.
            self.manager = self._new_manager(self._elector.lease_uid)
            try:
                await _first_of(self._elector.hold(), self.manager.run())
            finally:
                self.manager = None
                self._metrics.paused.set(False)

    async def _drain_after(self, stop: asyncio.Event) -> None:
        await stop.wait()
        if self.manager:
            await self.manager.drain()


async def _first_of(*work: Coroutine[Any, Any, None]) -> None:
    """Run until one ends. Then cancel the rest, wait for them, and raise what any of them raised."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in work]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
