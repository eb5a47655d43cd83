"""Whether a command may delete, by what its policy files say now."""

from dataclasses import replace

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.section import PolicyError
from ray_reaper.api.status import Mode
from ray_reaper.backends.none import Choose, SingleSweep
from ray_reaper.cli.exits import CommandError, Exit
from ray_reaper.cli.output import terminal
from ray_reaper.cli.target import Target, store_of
from ray_reaper.core.gate import Authority, Intent
from ray_reaper.sweep.backend import Order


def check_authority(target: Target, mode: Mode) -> None:
    """Refuse --yes if the files forbid it. A preview goes on, with a warning."""
    for problem in target.other_policies_errors:
        terminal.warn(f"{problem}; its holds apply only as far as they can be read")
    if (why := _why_forbidden(target)) and mode is Mode.ENFORCE:
        raise CommandError(Exit.REFUSED, f"--yes is refused, since {why}")
    if why:
        terminal.warn(f"no command may delete, since {why}")


class CommandSweep(SingleSweep):
    """Reads the policy files again before each delete."""

    def __init__(self, target: Target, command: str, mode: Mode, choose: Choose, intent: Intent) -> None:
        policy = f" (policy {target.policy_name})" if target.policy_name else ""
        super().__init__(f"ray-reaper {command}{policy}", mode, choose, target.holds, intent)
        self._first = self._latest = target
        self.was_stopped = False  # by a change to the files

    async def authority(self, order: Order) -> Authority:
        try:
            self._latest = self._latest.read_again()
            why = _why_forbidden(self._latest) or _why_plan_is_stale(self._first, self._latest)
        except PolicyError as error:
            why = f"a policy file can no longer be used: {error}"
        self.was_stopped |= why is not None
        return replace(await super().authority(order), forbidden=why, holds=self._latest.holds)


def _why_forbidden(target: Target) -> str | None:
    if target.spec.suspended:
        fix = "set suspend: false" if target.spec.suspend else "give it an interval other than 0"
        return f"the policy {target.policy_name} is suspended: {fix}"
    for manifest in target.manifests:
        status = f"the status of {manifest.full_name}"
        if pause := manifest.pause():
            return f"{status} says Paused: {pause}"
        if (store := store_of(manifest)) and store != target.store:
            fix = "use that store alone, or leave that policy out"
            return f"{status} names the store {store}, whose keeps are not in {target.store}: {fix}"
        if manifest.has_condition("StoreReadable") and not target.store:
            return f"{status} shows that its operator has a store, which may have keeps: pass it with --store"
        # If the edit stalls the policy, its earlier holds still bind, and no status shows them yet.
        if manifest.has_unhandled_edit():
            edit = f"the last edit of {manifest.full_name}, which may hide its holds"
            fix = "get it again shortly or, if the operator is down, leave out status.observedGeneration"
            return f"the operator has not yet handled {edit}: {fix}"
    return None


def _why_plan_is_stale(first: Target, latest: Target) -> str | None:
    """Return why the plan no longer stands. A new hold needs no new plan, since the gate applies it."""
    for problem in latest.other_policies_errors:
        if problem not in first.other_policies_errors:
            return f"a policy file can no longer be used: {problem}"
    for name, field in PolicySpec.model_fields.items():
        if name != "holds" and getattr(first.spec, name) != getattr(latest.spec, name):
            return f"the policy's {field.alias} has changed since the plan: run the command again"
    return None
