"""The rules, in order, with their traits. The first that fits a cluster gives its verdict."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache
from itertools import takewhile
from typing import Any, NamedTuple

from ray_reaper.api.status import Reason, Verdict
from ray_reaper.core import checks as fits
from ray_reaper.core.cluster import Identity
from ray_reaper.core.evidence.activity import Connected, Idle
from ray_reaper.core.evidence.case import Case
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure

Check = Callable[[Case], str | None]


class LiftedBy(Enum):
    """The mildest flag with which `remove` deletes a cluster that the rule keeps."""

    DRAIN = auto()
    FORCE = auto()  # an idle Ray does not tell whose cluster it is, or whether they still need it
    NOTHING = auto()


@dataclass(frozen=True, slots=True)
class Rule:
    verdict: Verdict
    reason: Reason
    check: Check
    when: str
    needs: str = ""  # "registry", "store", "lease", "label" or "session", if it can fit only with one
    lifted_by: LiftedBy = LiftedBy.DRAIN
    unread: str = ""  # the source that gave no answer, if that is why the rule keeps the cluster
    needs_ray: bool = True  # if not, a command need not ask Ray about a cluster that it fits


def _keep(reason: Reason, check: Check, when: str, needs: str = "", **traits: Any) -> Rule:
    return Rule(Verdict.KEEP, reason, check, when, needs, **traits)


def _reap(reason: Reason, check: Check, when: str, needs: str = "") -> Rule:
    return Rule(Verdict.REAP, reason, check, when, needs)


def _label_invalid(case: Case) -> str | None:
    """Fits only if the cluster would be reaped without the label, and is not with it."""
    if (without := case.lifetime.without_bad_label) is None:
        return None
    otherwise = judge(replace(case, lifetime=without))
    as_never = judge(replace(case, lifetime=replace(case.lifetime, without_bad_label=None)))
    if as_never.reap or not otherwise.reap:
        return None
    return f"it would be reaped ({otherwise.reason}), but for a label"


# Nothing that Ray could say changes a rule with these traits.
_ABSOLUTE: dict[str, Any] = {"lifted_by": LiftedBy.NOTHING, "needs_ray": False}
_NOT_OURS: dict[str, Any] = {"lifted_by": LiftedBy.FORCE, "needs_ray": False}

# fmt: off
RULES = (
    _keep(Reason.OTHER_REGISTRY, fits.other_registry, "its owner label names another dataset", "registry",
          **_ABSOLUTE),
    _keep(Reason.PROTECTED, fits.protected, "a hold, a keep or the keep label covers it", **_ABSOLUTE),
    _keep(Reason.STORE_UNAVAILABLE, fits.store_unavailable, "the store could not be read", "store",
          unread="store", **_ABSOLUTE),
    _keep(Reason.NOT_RUN_DERIVED, fits.not_run_derived, "no run id can be read from it", "registry",
          **_NOT_OURS),
    _keep(Reason.STOPPING, fits.stopping, "it is STOPPING", **_ABSOLUTE),
    _keep(Reason.REGISTRY_UNAVAILABLE, fits.registry_unavailable, "the registry could not be read",
          "registry", unread="registry", **_NOT_OURS),
    _keep(Reason.OWNER_UNKNOWN, fits.owner_unknown, "no owner label, and no header of its own", "registry",
          **_NOT_OURS),
    _keep(Reason.LEASE_HELD, fits.lease_held, "its lease is held", "lease", lifted_by=LiftedBy.FORCE),
    _keep(Reason.LEASE_UNKNOWN, fits.lease_unknown, "its lease cannot be told", "lease",
          lifted_by=LiftedBy.FORCE, unread="store"),
    _reap(Reason.LEASE_RELEASED, fits.lease_released, "its lease was released; nothing holds it", "lease"),
    _reap(Reason.LEASE_LAPSED, fits.lease_lapsed, "its lease has lapsed, and nothing holds it", "lease"),
    _reap(Reason.RUN_FINISHED, fits.run_finished, "finished, and no age, TTL or work holds it", "registry"),
    _reap(Reason.MAX_AGE_EXCEEDED, fits.max_age_exceeded, "it is older than maxAge"),
    _keep(Reason.LABEL_INVALID, _label_invalid, "only a ray-reaper-idle-ttl that is no duration keeps it",
          "label", unread="label"),
    _reap(Reason.CONNECTED_IDLE, fits.connected_idle, "a notebook has run nothing for connectedIdleTTL",
          "session"),
    _keep(Reason.BUSY, fits.busy, "Ray is busy"),
    _keep(Reason.TOO_YOUNG, fits.finished_too_young, "finished, but unproven and under minAge", "registry"),
    _keep(Reason.WITHIN_TTL, fits.finished_within_ttl, "finished, but maxTTL has not passed", "registry"),
    _keep(Reason.WITHIN_TTL, fits.lease_within_ttl, "its lease ended, but maxTTL has not passed", "lease"),
    _reap(Reason.IDLE, fits.idle, "Ray has been idle for idleTTL"),
    _reap(Reason.SUPERSEDED, fits.superseded, "in ERROR, with a newer namesake RUNNING elsewhere"),
    _keep(Reason.RUN_LIVE, fits.run_live, "a header or job row is live", "registry"),
    _keep(Reason.UNKNOWN_STATUS, fits.unknown_status, "a row's status is empty or unknown", "registry"),
    _keep(Reason.REGISTRY_EMPTY, fits.registry_empty, "the registry has no rows at all", "registry"),
    _keep(Reason.TOO_YOUNG, fits.too_young, "it is under minAge"),
    _keep(Reason.RAY_UNREACHABLE, fits.ray_unreachable, "Ray gave no usable answer"),
    _keep(Reason.WITHIN_TTL, fits.within_ttl, "idleTTL or maxAge has not passed"),
    _keep(Reason.TOO_YOUNG, fits.header_may_yet_come, "no header, but it has only just started", "registry"),
    _reap(Reason.NO_HEADER, fits.no_header, "it has no header", "registry"),
)
# fmt: on
RULE_REASONS = frozenset(rule.reason for rule in RULES)  # any other is a limit's
_BEFORE_REGISTRY = tuple(takewhile(lambda rule: rule.unread != "registry", RULES))


class Ruling(NamedTuple):
    """What the rules say of a cluster, before any limit."""

    case: Case
    rule: Rule
    message: str

    @property
    def reason(self) -> Reason:
        return self.rule.reason

    @property
    def reap(self) -> bool:
        return self.rule.verdict is Verdict.REAP

    @property
    def inferred(self) -> bool:
        """Whether this is a Reap with no proof that the launcher has finished, which needs confirmations."""
        runs = self.case.runs
        run_ended = self.reason is Reason.RUN_FINISHED and runs is not None and runs.proven
        launcher_is_done = run_ended or self.reason is Reason.LEASE_RELEASED
        return self.reap and (not launcher_is_done or self.case.ray_may_yet_answer)


@cache
def _rules_for(**has: bool) -> tuple[Rule, ...]:
    return tuple(rule for rule in RULES if not rule.needs or has[rule.needs])


def _rules_of(case: Case, has_store: bool) -> tuple[Rule, ...]:
    return _rules_for(
        registry=case.spec.registry is not None,
        store=has_store,
        lease=case.lease is not None,
        label=case.lifetime.without_bad_label is not None,
        session=isinstance(case.activity, Connected),
    )


def rules_tried(ruling: Ruling, facts: Facts) -> list[Rule]:
    """Return the rules that were tried, in order, ending with the one that fits."""
    rules = _rules_of(ruling.case, has_store=bool(facts.store))
    return list(rules[: rules.index(ruling.rule) + 1])


def judge(case: Case) -> Ruling:
    for rule in _rules_of(case, has_store=case.store_failure is not None):
        if (message := rule.check(case)) is not None:
            matters = rule.verdict is Verdict.REAP or (case.lifetime.idle and rule.needs_ray)
            if matters and isinstance(case.activity, Failure) and rule.reason is not Reason.RAY_UNREACHABLE:
                message += "; Ray gave no usable answer"
            return Ruling(case, rule, "; ".join([message, *case.lifetime.bad_labels]))
    raise AssertionError(f"no rule fits {case.cluster.name}")


def unread_source(ruling: Ruling) -> str:
    """Return the source whose missing answer is all that keeps the cluster, or "" if there is none."""
    case = ruling.case
    if ruling.rule.unread or ruling.reap or not isinstance(case.activity, Failure):
        return ruling.rule.unread
    # Silence counts only where an answer could have changed the verdict, or where it stops idle time.
    has_clock = case.lifetime.idle is None or case.lifetime.idle.ends
    stops_the_clock = has_clock and ruling.reason is Reason.RAY_UNREACHABLE and case.may_still_be_busy
    return "ray" if stops_the_clock or judge(replace(case, activity=Idle())).reap else ""


def needs_registry(case: Case) -> bool:
    return not any(rule.check(case) for rule in _BEFORE_REGISTRY)


def needs_ray(ruling: Ruling) -> bool:
    """Return whether Ray's answer could matter to a ruling that was made without one."""
    case = ruling.case
    if not (case.cluster.may_run_ray and ruling.rule.needs_ray):
        return False
    if ruling.reap or case.lifetime.idle:
        return True
    # Without idleTTL, an idle Ray can only show that work which was seen earlier has ended.
    return case.ray_objects and judge(replace(case, activity=Idle())).reap


def kept_without_ray(cases: Iterable[Case]) -> dict[Identity, Ruling]:
    """Return the rulings that keep their cluster whatever Ray would say."""
    rulings = map(judge, cases)
    return {each.case.cluster.identity: each for each in rulings if not (each.reap or needs_ray(each))}
