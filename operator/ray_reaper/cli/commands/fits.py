"""`ray-reaper fits`: whether a new cluster fits in the quota."""

import click

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.section import PolicyError
from ray_reaper.api.values.fields import parse_resource
from ray_reaper.api.values.ranges import Request, parse_request
from ray_reaper.api.values.text import quoted
from ray_reaper.cli import session
from ray_reaper.cli.exits import Exit, leave
from ray_reaper.cli.options import output_option, parsed_by
from ray_reaper.cli.output import problems, terminal
from ray_reaper.cli.output.outcomes import watch_preview
from ray_reaper.cli.target import load_target
from ray_reaper.cli.target_options import Flags, target_options
from ray_reaper.core.admission.fits import blind_spots, usual_holding, weigh
from ray_reaper.core.admission.grants import Admission
from ray_reaper.core.cost.prices import built_in_prices
from ray_reaper.views.causes import locations_read


def _requests(values: tuple[str, ...]) -> dict[str, Request]:
    requests = {}
    for value in ",".join(values).split(","):
        name, equals, amount = (part.strip() for part in value.partition("="))
        if not equals:
            raise ValueError(f"{quoted(value)} has no amount: write cpus=16 or NVIDIA_TESLA_T4=2..8")
        # gcloud spells an accelerator nvidia-tesla-t4.
        resource = parse_resource("cpus" if name.lower() == "cpus" else name.upper().replace("-", "_"))
        if resource in requests:
            raise ValueError(f"{resource} is given twice: give it once, with the total")
        requests[resource] = parse_request(amount)
    return requests


@click.command("fits", short_help="Check whether a new cluster fits in the quota.")
@click.option(
    "--need",
    "requests",
    metavar="RESOURCE=AMOUNT",
    multiple=True,
    required=True,
    callback=parsed_by(_requests),
    help="cpus or an accelerator type, and N, MIN..MAX, auto or auto..MAX. Repeat it for each resource.",
)
@target_options
@output_option()
def command(requests: dict[str, Request], flags: Flags, output: str) -> None:
    """Compare a new cluster with the policy's quota, less what persistent resources hold.

    It exits with 0 if the cluster fits in any region, and with 3 if in none. `auto` is the median of
    what the selected clusters hold. Other uses of the quota are not seen, and nothing is reserved.

    \b
    Examples:
      ray-reaper fits --policy policy.yaml --need NVIDIA_TESLA_T4=2..8 --need cpus=16
      ray-reaper fits --policy policy.yaml --need cpus=auto -o json
    """
    target, prices = load_target(flags), built_in_prices()
    spec = target.spec
    _check_quota(spec, requests)
    plan = session.run(target.endpoints(), lambda cloud: watch_preview(cloud, spec, target.holds))
    answers, errors = weigh(plan, prices, requests), problems.of_plan(plan, plan.decisions)
    if output == "json":
        regions = [
            {"region": region, "fits": answer.admitted, "grant": answer.grant, "reason": answer.reason}
            for region, answer in answers.items()
        ]
        terminal.say_json({"regions": regions, "errors": [error.to_json() for error in errors]})
    else:
        terminal.say("\n".join(terminal.columns([(region, _words(a)) for region, a in answers.items()])))
    for resource in (resource for resource, request in requests.items() if request.minimum is None):
        usual = usual_holding(plan, prices, resource)
        source = "the median of the selected clusters" if usual else "since no selected cluster holds any"
        terminal.remark("note", f"auto is {usual or 1} {resource}, {source}")
    for spot in blind_spots(plan, prices):
        terminal.remark("note", spot)
    problems.warn_of(spec, plan.facts)
    problems.complain_of(errors)
    fits = any(answer.admitted for answer in answers.values())
    # Free quota does not depend on Ray or on leases, so a failure to read those does not stop a launcher.
    leave(
        Exit.UNREAD if plan.failures or not locations_read(plan.facts) else Exit.DONE,
        Exit.DONE if fits else Exit.REFUSED,
    )


def _check_quota(spec: PolicySpec, requests: dict[str, Request]) -> None:
    if spec.scope:
        raise PolicyError("a quota belongs to one project: pass a --policy with project and quota, not scope")
    quotas = [(spec.quota or {}).get(region, {}) for region in spec.regions]
    for resource in requests:
        if not any(resource in quota for quota in quotas):
            regions = ", ".join(spec.written_regions)
            known = ", ".join(sorted({name for quota in quotas for name in quota}))
            raise PolicyError(
                f"spec.quota: has no {resource} in {regions}{known and f', only {known}'}: "
                f"pass a --policy with quota: {{{spec.regions[0]}: {{{resource}: 12}}}}"
            )


def _words(answer: Admission) -> str:
    grant = ", ".join(f"{amount} {resource}" for resource, amount in answer.grant.items())
    return answer.reason or f"fits: {grant}"
