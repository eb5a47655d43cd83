"""What `why` and `remove` say of a name that no cluster has."""

from ray_reaper.cli.named.lookup import Wanted
from ray_reaper.cli.output import document, problems, terminal
from ray_reaper.cli.output.describe import describe_search
from ray_reaper.cli.output.outcomes import Outcomes
from ray_reaper.cli.output.problems import Problem
from ray_reaper.core.plan import Plan


def report_absent(wanted: Wanted, plan: Plan, errors: list[Problem], output: str) -> None:
    """Say where the cluster was looked for, what is near its name, and where its audit line would be."""
    spec, facts = plan.spec, plan.facts
    of_project = f" of project {wanted.location.project}" if wanted.location else ""
    absent = f"no cluster {wanted.name}{of_project} in {describe_search(spec, facts)}"
    near = wanted.near_names(facts.resources)
    message = absent + (f"; did you mean {' or '.join(near)}?" if near else "")
    problems.complain_of(errors)
    # If nothing could be read, nothing is known to be absent.
    if not errors or problems.any_was_read(facts):
        terminal.complain(message)
        terminal.remark(
            "note",
            "if ray-reaper deleted it, the audit line is in the log of the operator or command that did; "
            f'in Cloud Logging: jsonPayload.event="delete.ended" jsonPayload.resourceName:"{wanted.name}"',
        )
        sources = ["projects"] if spec.scope else plan.regions_read
        errors = errors + [Problem(source, spec.project or "", message) for source in sources]
    if output == "json":
        document.say_document(document.summary_of(plan, [], Outcomes(), plan=absent), [], errors)
