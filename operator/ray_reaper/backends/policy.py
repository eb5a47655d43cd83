"""What a policy means: a spec to sweep by or the reason for none, and its holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.section import PolicyError
from ray_reaper.api.status import StoredHold
from ray_reaper.api.values.fields import parse_positive
from ray_reaper.core.holds import BindingHold, binding_holds, stored_holds
from ray_reaper.core.scope.reach import EVERYWHERE, Reach
from ray_reaper.core.state.document import PolicyState
from ray_reaper.policyfile.applied import spec_of
from ray_reaper.sweep.endpoints import Endpoints, NoStoreError
from ray_reaper.sweep.result import SUSPENDED, Halt


@dataclass(frozen=True, slots=True)
class Policy:
    key: str  # namespace/name
    generation: int
    spec: PolicySpec | Halt
    holds: Sequence[BindingHold]
    delete_timeout: timedelta
    reach: Reach
    allowance: Reach = EVERYWHERE
    request: str | None = None  # its sweep-requested-at

    def written_into(self, state: PolicyState) -> PolicyState:
        """Return the state with all that must bind its other readers."""
        holds = tuple(stored_holds(self.holds))
        return replace(state, policy=self.key, holds=holds, reach=self.reach, allowance=self.allowance)


def read_policy(
    key: str,
    generation: int,
    raw: dict[str, Any],
    earlier_holds: Sequence[StoredHold],
    endpoints: Endpoints,
    allowance: Reach = EVERYWHERE,
    why_refused: Callable[[PolicySpec], str | None] = lambda _: None,
) -> Policy:
    """While a policy is stalled, its earlier holds bind too, since the error may have hidden them."""
    spec = _spec_or_halt(raw, endpoints, why_refused)
    stalled = isinstance(spec, Halt) and spec.stalled
    holds = binding_holds(key, raw.get("spec"), earlier_holds if stalled else (), allowance)
    reach = EVERYWHERE if stalled else Reach.of_spec(raw["spec"])
    return Policy(key, generation, spec, holds, _delete_timeout(raw), reach, allowance)


def _delete_timeout(raw: dict[str, Any]) -> timedelta:
    """Read it apart from the spec, since a suspended or stalled policy still follows up its deletes."""
    try:
        return parse_positive(raw["spec"]["deleteTimeout"])
    except (LookupError, TypeError, ValueError):
        return parse_positive(PolicySpec.model_fields["delete_timeout"].default)


def _spec_or_halt(
    raw: dict[str, Any], endpoints: Endpoints, why_refused: Callable[[PolicySpec], str | None]
) -> PolicySpec | Halt:
    try:
        spec = spec_of(raw)
        if refusal := why_refused(spec):
            return Halt("ProjectNotAllowed", refusal)
        endpoints.check(spec)
    except NoStoreError as error:
        return Halt("NoStore", str(error))
    except PolicyError as error:
        return Halt("InvalidSpec", str(error))
    if raw["metadata"].get("deletionTimestamp"):
        return Halt(SUSPENDED, "no sweeps: the policy is being deleted, and waits for someone's finalizer")
    if spec.suspended:
        return Halt(SUSPENDED, f"no sweeps while {'suspend is true' if spec.suspend else 'interval is 0'}")
    return spec
