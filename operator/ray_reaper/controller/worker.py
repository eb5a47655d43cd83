"""One policy under the operator or `sweep`: its sweeps and halts, their log lines, and their notices."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Mode, Reason, Summary
from ray_reaper.api.values.text import one_line
from ray_reaper.backends.lasting import LastingBackend
from ray_reaper.controller.notifier import Notifier, Post
from ray_reaper.sweep.audit import Author
from ray_reaper.sweep.backend import Order
from ray_reaper.sweep.reconcile import reconcile, resume
from ray_reaper.sweep.result import PAUSED, SUSPENDED, SWEEP_FAILED, Halt
from ray_reaper.sweep.shared import Shared
from ray_reaper.views.conditions import faults_of

logger = logging.getLogger(__name__)


class Worker:
    def __init__(self, backend: LastingBackend, post: Post) -> None:
        self.backend, self.ledger, self.notifier = backend, backend.ledger, Notifier(backend, post)
        spec = backend.policy.spec
        self.ledger.keeps_news = isinstance(spec, PolicySpec) and spec.notify is not None
        resume(self.ledger, backend.policy.delete_timeout)
        if self.ledger.deletes:
            self.notifier.tell_after(self.ledger.deletes)

    async def sweep(self, spec: PolicySpec, next_sweep: datetime) -> bool:
        """Return whether the sweep succeeded, once its plan is saved. Deletes go on in the background."""
        policy, ledger, clock = self.backend.policy, self.ledger, asyncio.get_running_loop().time
        began, started, earlier = clock(), ledger.cloud.now(), set(ledger.deletes)
        self.backend.committed = False
        try:
            order = Order(spec, Author(policy.key, policy.generation), request=policy.request)
            result = await reconcile(order, self.backend, next_sweep)
        except Exception as error:
            logger.exception("%s: sweep failed unexpectedly", policy.key)
            why = f"an unexpected {type(error).__name__} ended the sweep; the log has the details"
            self.halt(Halt(SWEEP_FAILED, why))
            ledger.set(replace(ledger.result, started=started, next_sweep=next_sweep))
            return False

        assert result.plan is not None
        # A tripped breaker or a full memory shows in the conditions, but the sweep itself has succeeded.
        faults = faults_of(result, result.plan)
        problems = [
            one_line(f.message, 600)
            for f in faults
            if f.reason not in (Reason.TOO_MANY_UNKNOWN, "MemoryFull")
        ]
        if result.pause and result.pause.reason != PAUSED:  # no person asked for it
            problems.append(result.pause.why)
        if self.backend.committed:
            self.notifier.tell_after(ledger.deletes - earlier)
        else:
            problems.insert(0, "the plan could not be written, so no delete was started")
        self._log(problems, clock() - began)
        return not problems

    def halt(self, halt: Halt) -> None:
        """The policy has no plan, so nothing is due. A suspension is a pause that a person set."""
        policy, ledger, suspended = self.backend.policy, self.ledger, halt.reason == SUSPENDED
        records = {key: record._replace(due=None) for key, record in ledger.state.records.items()}
        ledger.set(
            replace(
                ledger.result,
                state=replace(ledger.state, records=records, paused=ledger.state.paused or suspended),
                plan=None,
                halt=halt,
                generation=policy.generation,
                request=policy.request,
                mode=Mode.SUSPENDED if suspended else None,
                next_sweep=None,
                starting=None,
            )
        )
        if halt.stalled:
            logger.warning("%s: stalled: %s", policy.key, halt.message)

    def _log(self, problems: Sequence[str], seconds: float) -> None:
        result, status = self.ledger.result, self.backend.status
        shown = {"clusters", "reapable", "kept", "unmanaged", "still_billing"}
        counts = {
            "mode": status.mode,
            **(status.summary or Summary()).model_dump(include=shown, by_alias=True),
        }
        ending, key = "failed" if problems else "completed", self.backend.policy.key
        words = " ".join(f"{name}={value}" for name, value in counts.items())
        pause = [result.pause.why] if result.pause and result.pause.reason == PAUSED else []
        remarks = "".join(f"; {remark}" for remark in (*problems, *pause))
        fields = {"event": f"sweep.{ending}", "policy": key, "generation": result.generation}
        logger.log(
            logging.WARNING if problems else logging.INFO,
            f"%s: sweep {ending} in %.2fs: %s%s",
            *(key, seconds, words, remarks),
            extra={"fields": {**fields, "seconds": round(seconds, 3), **counts}},
        )


async def wind_down(shared: Shared, backends: Sequence[LastingBackend], step: float) -> None:
    """Save all that a successor needs, in three steps of at most `step` seconds."""

    async def save_all() -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(step):
                await asyncio.gather(*(backend.save() for backend in backends))

    shared.stopping = True
    if sending := [answer for backend in backends for answer in backend.ledger.unanswered.values()]:
        await asyncio.wait(sending, timeout=step)
    await save_all()
    await shared.tasks.cancel()
    await save_all()  # for the deletes that ended during the first
