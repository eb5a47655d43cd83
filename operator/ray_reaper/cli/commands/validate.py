"""`ray-reaper validate`: check policy files offline."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import click

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.section import PolicyError
from ray_reaper.api.values.text import some_of
from ray_reaper.api.warnings import warnings_about
from ray_reaper.cli.exits import Exit, leave
from ray_reaper.cli.options import output_option
from ray_reaper.cli.output import terminal
from ray_reaper.cli.target import file_label, read_policy_file
from ray_reaper.core.scope.overlap import overlap_with_other_ttls
from ray_reaper.policyfile.manifests import Manifest


@dataclass(frozen=True, slots=True)
class _Finding:
    file: str
    name: str | None = None  # None if the file itself cannot be read
    problems: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    summary: str = ""
    spec: PolicySpec | None = None  # if it is valid


@click.command("validate", short_help="Check policy files offline, as for a pull request.")
@click.argument(
    "files", metavar="FILE...", nargs=-1, required=True, type=click.Path(allow_dash=True, readable=False)
)
@output_option()
def command(files: tuple[str, ...], output: str) -> None:
    """Check every policy in the files, as the operator would. Nothing is called.

    \b
    Examples:
      ray-reaper validate policy.yaml
      kubectl get rayreappolicy -o yaml | ray-reaper validate -
    """
    findings = [finding for file in dict.fromkeys(files) for finding in _check_file(file)]
    findings = [_with_overlaps(finding, findings[:place]) for place, finding in enumerate(findings)]
    if output == "json":
        policies = [
            {
                "file": f.file,
                "name": f.name,
                "valid": not f.problems,
                "problems": f.problems,
                "warnings": f.warnings,
            }
            for f in findings
        ]
        terminal.say_json({"policies": policies})
    for finding in findings:
        where = ": ".join(filter(None, (file_label(finding.file), finding.name)))
        for problem in finding.problems:
            terminal.complain(f"{where}: {problem}")
        for warning in finding.warnings:
            terminal.warn(f"{where}: {warning}")
        if output == "text" and not finding.problems:
            terminal.say(terminal.safe(f"{where} is valid: {finding.summary}"))
    leave(Exit.USAGE if any(finding.problems for finding in findings) else Exit.DONE)


def _check_file(file: str) -> Iterator[_Finding]:
    try:
        manifests = read_policy_file(file)
    except PolicyError as error:
        yield _Finding(file, problems=error.problems)
        return
    uses = Counter(manifest.full_name for manifest in manifests)
    for manifest in manifests:
        yield _check(file, manifest, uses[manifest.full_name])


def _check(file: str, manifest: Manifest, uses_of_name: int) -> _Finding:
    try:
        spec = manifest.spec()
        manifest.check_name()
        if uses_of_name > 1:
            raise PolicyError(
                "metadata.name: is used twice, and kubectl would keep only the last: rename one"
            )
    except PolicyError as error:
        return _Finding(file, manifest.full_name, error.problems)
    mode = "suspended" if spec.suspended else "a dry run" if spec.dry_run else "DELETES"
    regions = "every region" if spec.all_regions else ", ".join(spec.regions)
    summary = f"{mode} in {_describe_projects(spec)} ({regions})"
    return _Finding(
        file, manifest.full_name, warnings=tuple(warnings_about(spec)), summary=summary, spec=spec
    )


def _with_overlaps(finding: _Finding, earlier: Sequence[_Finding]) -> _Finding:
    names = [
        each.name
        for each in earlier
        if finding.spec and each.spec and each.name and each.name != finding.name
        if overlap_with_other_ttls(finding.spec, each.spec)
    ]
    if not names:
        return finding
    warning = (
        f"it may select the same clusters as {some_of(names)}, with different TTLs, and the shorter wins: "
        "to give some clusters longer, use one policy with overrides"
    )
    return replace(finding, warnings=(*finding.warnings, warning))


def _describe_projects(spec: PolicySpec) -> str:
    if (scope := spec.scope) is None:
        return spec.project or ""
    organization = [f"organization {scope.organization}"] if scope.organization else []
    return some_of([*organization, *(f"folder {number}" for number in scope.folders), *scope.projects])
