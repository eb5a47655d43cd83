"""One policy's status: the latest is held here, and written to the API server as soon as it can be."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ray_reaper.api.status import Mode, PolicyStatus
from ray_reaper.cloud.calls.retry import pauses
from ray_reaper.controller.context import Context
from ray_reaper.controller.http.metrics import PolicyMetrics
from ray_reaper.controller.kube.api import ConflictError, Event, Json, KubeError, PolicyRef
from ray_reaper.controller.status import transitions as statuses
from ray_reaper.controller.status.changes import changes_between, events_of, policy_events
from ray_reaper.controller.status.codec import read_status, room_for_status, write_status
from ray_reaper.controller.status.conditions import Observations
from ray_reaper.controller.status.entries import key_of
from ray_reaper.views.notices import Change

_BETWEEN_WRITES = 0.2
_LONGEST_PAUSE = 10.0
_WRITES = 3
logger = logging.getLogger(__name__)


class StatusWriter:
    def __init__(
        self, context: Context, raw: Json, metrics: PolicyMetrics, on_written: Callable[[], None]
    ) -> None:
        self.ref = PolicyRef.of(raw)
        self.status = read_status(raw)
        self.news: list[Change] = []  # for the next notice
        self.labels: dict[tuple[str, str, str], Mapping[str, str]] = {}  # by project, region and name
        self._context = context
        self._metrics = metrics
        self._on_written = on_written
        self._written = self.status
        self._stored_deletes: set[str] = set()
        self._changes: list[Change] = []  # events wait until the status says so too
        self._behind = asyncio.Event()
        self._writing = asyncio.Lock()
        self._gone = False
        self.rebase(raw)

    @property
    def is_written(self) -> bool:
        return self._written is self.status

    @property
    def body(self) -> Json:
        """The status as it is written, cut to its limits."""
        return write_status(self.status, self._room, self._context.cloud.now())

    def has_stored_delete(self, resource_name: str) -> bool:
        """Return whether a successor would find this delete in the status, and see it through."""
        return not self._gone and resource_name in self._stored_deletes

    def rebase(self, raw: Json) -> None:
        self._resource_version: str = raw["metadata"]["resourceVersion"]
        self._room = room_for_status(raw)

    def close(self) -> None:
        self._gone = True

    def update(self, status: PolicyStatus, changes: Sequence[Change] = ()) -> None:
        changes = [*changes_between(self.status, status), *changes]
        self._changes.extend(changes)
        self.news.extend(map(self._labelled, changes))
        self.status = status
        self._metrics.status = status
        self._behind.set()

    def find(self, observed: Observations, generation: int) -> None:
        status = statuses.with_conditions(self.status, observed, generation, self._context.cloud.now())
        if status.conditions != self.status.conditions:
            self.update(status)

    def emit(self, events: Sequence[Event]) -> None:
        if events:
            self._context.tasks.start(self._create(events), f"the events of {self.ref.key}")

    async def keep_written(self) -> None:
        waits = pauses(_BETWEEN_WRITES, _LONGEST_PAUSE, growth=4)
        while True:
            await self._behind.wait()
            self._behind.clear()
            if await self.write():
                waits = pauses(_BETWEEN_WRITES, _LONGEST_PAUSE, growth=4)
            else:
                self._behind.set()
            await asyncio.sleep(next(waits))

    async def write(self) -> bool:
        """Return whether the API server now has all that was known at the time of the call."""
        async with self._writing:
            if self.is_written:
                return True
            status, changes = self.status, list(self._changes)
            self._changes.clear()
            try:
                await self._put(self.body)
            except KubeError as error:
                self._changes[:0] = changes
                if not self._gone:
                    logger.warning("%s: the status could not be written: %s", self.ref.key, error)
                return False
            of_clusters = events_of(changes, dry_run=status.mode is Mode.DRY_RUN)
            self.emit([*policy_events(self._written, status), *of_clusters])
            self._written = status
            self._on_written()
            return True

    def _labelled(self, change: Change) -> Change:
        labels = self.labels.get(key_of(change.entry)[:3]) if change.entry else None
        return replace(change, labels=labels) if labels and not change.labels else change

    async def _put(self, body: Json) -> None:
        api, ref = self._context.platform.api, self.ref
        for _ in range(_WRITES):
            # The resource version was read while we still led. If a new leader writes first, our
            # write conflicts, however late it arrives.
            if self._gone or not self._context.platform.leads(ref):
                raise KubeError("this process is not sure that it is still the leader")
            try:
                self._resource_version = await api.put_status(ref, self._resource_version, body)
            except ConflictError:
                raw = await api.get_policy(ref.namespace, ref.name)
                if raw is None or PolicyRef.of(raw).uid != ref.uid:
                    self.close()
                else:
                    self.rebase(raw)
            else:
                accepted = body.get("memory", {}).get("accepted", ())
                self._stored_deletes = {delete["resourceName"] for delete in accepted}
                return
        raise KubeError("something else keeps changing the policy")

    async def _create(self, events: Sequence[Event]) -> None:
        try:
            for event in events:
                await self._context.platform.api.create_event(self.ref, event)
        except KubeError as error:
            logger.warning("%s: an event could not be created: %s", self.ref.key, error)
