"""`ray-reaper doctor`: check everything that a sweep needs."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace

import click

from ray_reaper.api.section import PolicyError
from ray_reaper.api.warnings import warnings_about
from ray_reaper.cli import diagnosis, session
from ray_reaper.cli.diagnosis import Check
from ray_reaper.cli.exits import CommandError, Exit, leave
from ray_reaper.cli.options import output_option
from ray_reaper.cli.output import terminal
from ray_reaper.cli.output.progress import ListingProgress, showing
from ray_reaper.cli.target import Target, load_listing_spec, load_target
from ray_reaper.cli.target_options import Flags, target_options
from ray_reaper.core.cost.prices import built_in_prices
from ray_reaper.core.evidence.case import open_cases
from ray_reaper.core.plan import make_plan
from ray_reaper.sweep.gather import StoreSource, gather_evidence
from ray_reaper.sweep.locations import Inventory
from ray_reaper.sweep.search import find_projects
from ray_reaper.sweep.services import Cloud

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red"}
# Asked about when there is no cluster, since only a query shows that the registry lacks a column.
_NO_SUCH_RUN = "ray-reaper-doctor"


@click.command("doctor", short_help="Check the policy, permissions, regions, evidence and store.")
@target_options
@output_option()
def command(flags: Flags, output: str) -> None:
    """Check all that a sweep needs, and name the fix for each failure. It only reads.

    \b
    Examples:
      ray-reaper doctor --policy policy.yaml
      ray-reaper doctor --folder 412398765 --all-regions
    """
    checks: list[Check] = []

    def record(*found: Check) -> None:
        checks.extend(found)
        for check in found if output == "text" else ():
            status = terminal.bold(f"{check.status:4}", _COLOURS[check.status])
            fix = f"\n      fix: {terminal.safe(check.fix)}" if check.fix else ""
            terminal.say(f"{status}  {check.name}: {terminal.safe(check.message)}{fix}")

    code, again = Exit.DONE, "correct that, and run doctor again for the other checks"
    try:
        # The default registry is one project's, so a scope is checked with the rule that `list` suggests.
        uses_starter = not (flags.policies or flags.lifetime) and flags.where.is_scope
        target = Target(load_listing_spec(flags), flags.store) if uses_starter else load_target(flags)
        endpoints = target.endpoints()
        record(*_check_policy(target))
        session.run(endpoints, lambda cloud: _examine(cloud, target, record))
    except PolicyError as error:
        code = Exit.USAGE
        record(*(Check("policy", "fail", problem, again) for problem in error.problems))
    except CommandError as error:
        code = error.code
        record(*(Check("settings", "fail", problem, again) for problem in error.problems))
    if output == "json":
        terminal.say_json({"checks": [asdict(check) for check in checks]})
    leave(code or (Exit.UNREAD if any(check.status == "fail" for check in checks) else Exit.DONE))


def _check_policy(target: Target) -> Iterator[Check]:
    spec = target.spec
    where = f"project {spec.project}" if spec.project else "a scope"
    if spec.suspended:
        yield Check("policy", "warn", "valid, but suspended", "set suspend: false, and an interval above 0")
    elif target.policy_name:
        yield Check("policy", "ok", f"valid, for {where}")
    else:
        yield Check("policy", "ok", f"{target.why_no_policy}, for {where}")
    for warning in warnings_about(spec):
        message, _, fix = warning.rpartition(": ")
        yield Check("policy", "warn", message, fix)


async def _examine(cloud: Cloud, target: Target, record: Callable[..., None]) -> None:
    spec, listing = target.spec, ListingProgress()
    record(credentials := await diagnosis.check_credentials(target.endpoints()))
    if credentials.status == "fail":
        return  # every other check would fail for the same reason
    with showing(listing.describe):
        found = await find_projects(cloud, spec)
        if spec.scope:
            record(*diagnosis.check_scope(found))
        facts = await Inventory(progress=listing).list_clusters(cloud, spec, found)
        record(*await diagnosis.check_locations(cloud, spec, facts))
        if cloud.finder:
            record(*await diagnosis.check_permissions(cloud.finder, spec, found, facts))
        if spec.registry:
            run_ids = {case.run_id for case in open_cases(spec, facts) if case.run_id} or {_NO_SUCH_RUN}
            facts = replace(facts, registry=await cloud.read_registry(spec, run_ids))
        facts = await gather_evidence([StoreSource(cloud)], list(open_cases(spec, facts)), facts)
        plan = make_plan(spec, facts, built_in_prices(), target.holds)
        record(diagnosis.check_selector(plan), *diagnosis.check_holds(plan), *diagnosis.check_registry(plan))
        record(*diagnosis.check_store(plan, target.store, cloud.documents.stored.values()))
        record(*await diagnosis.check_dashboards(cloud, plan))
