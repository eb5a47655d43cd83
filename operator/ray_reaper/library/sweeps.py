"""The library's calls that reach Google Cloud."""

import logging
import os
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Mode, Outcome
from ray_reaper.api.values.text import one_line, some_of
from ray_reaper.backends.none import SingleSweep, preview
from ray_reaper.cloud.errors import CloudError
from ray_reaper.cloud.tls import check_ca_file
from ray_reaper.core.decision import Decision
from ray_reaper.core.plan import Plan
from ray_reaper.library.background import GRACE, run_in_background
from ray_reaper.library.plans import ReapPlan, format_reap_plan, reap_plan_of
from ray_reaper.library.settings import (
    DEFAULT_MIN_AGE_SECONDS,
    LibrarySpec,
    Settings,
    SettingsLike,
    as_duration,
    endpoints_for,
)
from ray_reaper.sweep.services import Cloud, connect

SWEEP_ON_LAUNCH_ENV = "SF_REAP_ON_LAUNCH"
# A delete takes one to two minutes, and the launcher wants the quota that it frees.
LAUNCH_TIMEOUT = 150.0

# What is deleted or left billing is logged at WARNING, which Python shows even with no logging set up.
logger = logging.getLogger(__name__)


class UnreadableError(RuntimeError):
    """A region, the registry or the store could not be read, so there is no plan and nothing was deleted."""


def plan_reap_clusters(
    *,
    settings: SettingsLike | None = None,
    regions: Sequence[str] | None = None,
    min_age_seconds: float = DEFAULT_MIN_AGE_SECONDS,
) -> ReapPlan:
    """Return what `reap_clusters` would delete. Raise UnreadableError rather than return half a plan."""
    spec = _spec(settings, regions, min_age_seconds)

    async def look() -> ReapPlan:
        async with _connected(spec) as cloud:
            return reap_plan_of(_require_complete(await preview(cloud, spec)), {})

    return run_in_background(look)


def reap_clusters(
    *,
    settings: SettingsLike | None = None,
    regions: Sequence[str] | None = None,
    min_age_seconds: float = DEFAULT_MIN_AGE_SECONDS,
    yes: bool = False,
) -> ReapPlan:
    """Log the plan and, with `yes=True`, carry it out. Return it, with the outcome of each delete."""
    if yes not in (True, False, None):
        raise TypeError(f"yes must be True or False, not {yes!r}")  # "no" is truthy
    spec = _spec(settings, regions, min_age_seconds)

    async def show(plan: Plan) -> Sequence[Decision]:
        logger.warning("%s", format_reap_plan(reap_plan_of(_require_complete(plan), {})))
        _log_pause_and_unjudged(plan)
        if not yes:
            logger.warning("DRY RUN: nothing was deleted; pass yes=True for that")
        return plan.due

    sweep = SingleSweep("ray_reaper.reap_clusters", Mode.ENFORCE if yes else Mode.DRY_RUN, show)
    return reap_plan_of(run_in_background(partial(_run, sweep, spec)), sweep.results)


def sweep_on_launch(settings: SettingsLike | None, regions: Sequence[str] | None) -> tuple[str, ...]:
    """Delete the orphans in the regions that can be read, and return the names that were verified gone.

    It returns within 150 seconds whatever hangs, and logs errors instead of raising them.
    SF_REAP_ON_LAUNCH=0 (or false, no, off) turns it off.
    """
    if os.environ.get(SWEEP_ON_LAUNCH_ENV, "").strip().lower() in ("0", "false", "no", "off"):
        return ()
    sweep = SingleSweep("ray_reaper.sweep_on_launch", Mode.ENFORCE, _log_and_choose)
    try:
        spec = _spec(settings, regions, DEFAULT_MIN_AGE_SECONDS)
        run_in_background(partial(_run, sweep, spec), LAUNCH_TIMEOUT - GRACE)
    except TimeoutError:
        logger.warning("the launch sweep stopped after %.0fs: orphans may still be billing", LAUNCH_TIMEOUT)
    except Exception as error:
        logger.warning("the launch sweep failed: %s", one_line(f"{type(error).__name__}: {error}"))
    gone = [identity for identity, result in sweep.results.items() if result.outcome is Outcome.REAPED]
    return tuple(sorted(sweep.chosen[identity].cluster.name for identity in gone))


async def _run(sweep: SingleSweep, spec: PolicySpec) -> Plan:
    async with _connected(spec) as cloud:
        try:
            return await sweep.run(cloud, spec)
        finally:
            for identity, result in sweep.results.items():
                cluster = sweep.chosen[identity].cluster
                what = "still billing" if result.outcome is Outcome.STILL_BILLING else result.outcome
                logger.warning("%s in %s: %s: %s", cluster.name, cluster.region, what, result.detail)


def _connected(spec: PolicySpec) -> AbstractAsyncContextManager[Cloud]:
    try:
        check_ca_file()
    except CloudError as error:
        raise ValueError(str(error)) from None
    return connect(endpoints_for(spec))


async def _log_and_choose(plan: Plan) -> Sequence[Decision]:
    for problem in _problems(plan):
        logger.warning("%s", problem)
    _log_pause_and_unjudged(plan)
    if plan.condemned:
        logger.warning("%s", format_reap_plan(reap_plan_of(plan, {})))
    return () if plan.facts.store_pause else plan.due


def _log_pause_and_unjudged(plan: Plan) -> None:
    if pause := plan.facts.store_pause:
        logger.warning("nothing is deleted, since %s", pause)
    if (unjudged := plan.unjudged) and not plan.failures:
        names, first = some_of([decision.cluster.name for decision in unjudged]), unjudged[0]
        logger.warning("%s could not be judged; %s: %s", names, first.cluster.name, first.message)


def _spec(settings: SettingsLike | None, regions: Sequence[str] | None, min_age_seconds: float) -> PolicySpec:
    settings = Settings.resolve() if settings is None else settings
    registry: dict[str, object] = {"dataset": settings.registry_dataset_id}
    # A launcher's own settings class need not have this field.
    if (ignored := getattr(settings, "ignored_job_statuses", None)) is not None:
        registry["ignoredJobStatuses"] = [ignored] if ignored and isinstance(ignored, str) else list(ignored)
    regions = regions or [settings.region]
    names = regions.split(",") if isinstance(regions, str) else list(regions)
    raw = {"project": settings.project_id, "regions": names, "registry": registry}
    return LibrarySpec.parse(raw | {"minAge": as_duration(min_age_seconds)}, path="settings")


def _require_complete(plan: Plan) -> Plan:
    if problems := _problems(plan):
        raise UnreadableError("; ".join(problems))
    return plan


def _problems(plan: Plan) -> list[str]:
    return [f"{unread.source} could not be read: {unread.failure}" for unread in plan.failures]
