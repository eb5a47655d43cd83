"""`ray-reaper sweep`: the operator's sweep, for cron or a Cloud Run job."""

import asyncio
import os
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

import click

from ray_reaper.api.section import PolicyError
from ray_reaper.api.values.times import format_time
from ray_reaper.cli import session
from ray_reaper.cli.exits import CommandError, Exit, leave
from ray_reaper.cli.options import output_option
from ray_reaper.cli.output import terminal
from ray_reaper.cli.store_option import opened, required, store_option
from ray_reaper.cli.target import errors_from, file_label, read_policy_file
from ray_reaper.controller.standalone.policies import WEBHOOK_ENV, PolicyFiles, check_namespace, key_in_run
from ray_reaper.policyfile.manifests import Manifest
from ray_reaper.sweep.endpoints import Endpoints
from ray_reaper.sweep.services import Cloud


@click.command("sweep", short_help="Sweep as the operator does, without Kubernetes: for cron or a job.")
@click.option(
    "--policy",
    "paths",
    metavar="FILE",
    multiple=True,
    required=True,
    type=click.Path(allow_dash=True, readable=False),
    help="A file of RayReapPolicy manifests, or - for standard input. Repeat it for more.",
)
@store_option
@output_option()
def command(paths: tuple[str, ...], store: str | None, output: str) -> None:
    """Sweep every policy in the files once, and keep each one's status in the store.

    A policy with dryRun: false DELETES, after its confirmations and warnBefore. Run this once in each
    of the policy's intervals. Notices go to $RAY_REAPER_WEBHOOK.

    \b
    Examples:
      ray-reaper sweep --policy policy.yaml --store gs://acme-ray-reaper
      ray-reaper sweep --policy team-a.yaml --policy team-b.yaml --store /var/lib/ray-reaper -o json

    \b
    Exit codes:
      1  something could not be read or written, or is still billing
      2  wrong usage, or a policy is invalid
      3  another run has a policy's lock, or TooManyUnknown holds
    """
    files, url, endpoints = _read(paths), required(store), Endpoints.from_environment(store)
    endpoints.check_store()
    webhook, started = os.environ.get(WEBHOOK_ENV, "").strip(), format_time(datetime.now(UTC))
    if not webhook and any("notify" in manifest.raw_spec() for manifest in files.manifests):
        terminal.warn(f"a policy has notify, and {WEBHOOK_ENV} is not set")

    # Here and not at the top, where every `--help` would wait for them.
    from ray_reaper.cli.output.statuses import findings_of, lines_of
    from ray_reaper.controller.standalone.run import SweepRun

    run = SweepRun(files, endpoints, webhook)

    async def work(cloud: Cloud) -> Exit:
        try:
            await run.run(cloud, opened_store)
        except asyncio.CancelledError:
            terminal.remark("interrupted", "the next run verifies the deletes that were under way")
            return Exit.INTERRUPTED
        return Exit.DONE

    with opened(url) as opened_store:
        ending = session.run(endpoints, work)
    results = run.results
    if output == "json":
        terminal.say_json({"policies": [{"name": r.name, "status": r.status.to_json()} for r in results]})
    else:
        terminal.say("\n".join(line for result in results for line in lines_of(result, started)))
    exits = [ending, Exit.UNREAD if run.unwritten_history else Exit.DONE]  # the history logs its own error
    for result in results:
        for code, text in findings_of(result):
            label = "error" if code in (Exit.UNREAD, Exit.USAGE) else "warning"
            terminal.remark(label, f"{result.name}: {text}")
            exits.append(code)
    leave(*exits)


def _read(paths: Sequence[str]) -> PolicyFiles:
    """Refuse what kubectl would, since such a file may have holds that cannot be found."""
    read = {path: _manifests_in(path) for path in dict.fromkeys(paths)}
    manifests = [manifest for found in read.values() for manifest in found]
    for key, uses in Counter(map(key_in_run, manifests)).items():
        if uses > 1:
            raise CommandError(Exit.USAGE, f"{uses} policies are named {key}: rename all but one")
    rereadable = [path for path in read if path != "-" and os.path.isfile(path)]  # a pipe is not

    def changed() -> str | None:
        for path in rereadable:
            try:
                if read_policy_file(path) != read[path]:
                    return path
            except PolicyError:
                return path
        return None

    return PolicyFiles(manifests, changed)


def _manifests_in(path: str) -> list[Manifest]:
    with errors_from(file_label(path)):
        manifests = read_policy_file(path)
        for manifest in manifests:
            with errors_from(manifest.full_name):
                manifest.raw_spec()
                manifest.check_name()
                check_namespace(manifest)
    return manifests
