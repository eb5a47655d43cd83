"""`ray-reaper sweep`: the operator's sweep, for cron or a Cloud Run job."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Callable, Sequence

import click

from ray_reaper.api.section import PolicyError
from ray_reaper.cli import session
from ray_reaper.cli.exits import CommandError, Exit, leave
from ray_reaper.cli.options import output_option
from ray_reaper.cli.output import terminal
from ray_reaper.cli.output.logs import log_options
from ray_reaper.cli.store_option import required, store_option
from ray_reaper.cli.target import can_be_read_again, errors_from, file_label, read_policy_file
from ray_reaper.cloud.errors import CloudError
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
@log_options("warning")
@output_option()
def command(paths: tuple[str, ...], store: str | None, log_format: str, log_level: str, output: str) -> None:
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
    # Imported here, so that `--help` does not wait for them.
    from ray_reaper.backends.store.backend import WEBHOOK_ENV
    from ray_reaper.cli.output.statuses import findings_of, lines_of
    from ray_reaper.cloud.webhook import Webhooks
    from ray_reaper.controller.cron import CronRun

    manifests, changed_file = _read(paths)
    endpoints, webhook = Endpoints.from_environment(required(store)), os.environ.get(WEBHOOK_ENV, "").strip()
    endpoints.check_store()
    if not webhook and any("notify" in manifest.raw_spec() for manifest in manifests):
        terminal.warn(f"a policy has notify, and {WEBHOOK_ENV} is not set")
    run = CronRun(manifests, changed_file, endpoints, webhook)

    async def work(cloud: Cloud) -> tuple[Cloud, Exit]:
        try:
            await run.run(cloud, Webhooks(emulated=bool(endpoints.vertex_emulator)).post)
        except asyncio.CancelledError:
            terminal.remark("interrupted", "the next run verifies the deletes that were under way")
            return cloud, Exit.INTERRUPTED
        except CloudError as error:
            raise CommandError(Exit.UNREAD, str(error)) from None
        return cloud, Exit.DONE

    cloud, ending = session.run(endpoints, work, log_format, log_level)
    reports = run.reports
    if output == "json":
        terminal.say_json({"policies": [{"name": r.name, "status": r.status.to_json()} for r in reports]})
    else:
        terminal.say("\n".join(line for report in reports for line in lines_of(report)))
    # Closing the Cloud made the last try to write the history, and logged any error.
    exits = [ending, Exit.UNREAD if cloud.history and cloud.history.unwritten else Exit.DONE]
    for report in reports:
        for code, text in findings_of(report):
            label = "error" if code in (Exit.UNREAD, Exit.USAGE) else "warning"
            if log_format == "json":
                getattr(logging.getLogger(__name__), label)("%s: %s", report.name, text)
            else:
                terminal.remark(label, f"{report.name}: {text}")
            exits.append(code)
    leave(*exits)


def _read(paths: Sequence[str]) -> tuple[list[Manifest], Callable[[], str | None]]:
    """Return the policies, and a function that names a file that has changed since.

    A file that kubectl would refuse is refused, since holds in it might be missed.
    """
    read = {path: _manifests_in(path) for path in dict.fromkeys(paths)}
    manifests = [manifest for found in read.values() for manifest in found]
    for key, uses in Counter(manifest.key for manifest in manifests).items():
        if uses > 1:
            raise CommandError(Exit.USAGE, f"{uses} policies are named {key}: rename all but one")
    rereadable = list(filter(can_be_read_again, read))

    def changed() -> str | None:
        for path in rereadable:
            try:
                if read_policy_file(path) != read[path]:
                    return path
            except PolicyError:
                return path
        return None

    return manifests, changed


def _manifests_in(path: str) -> list[Manifest]:
    with errors_from(file_label(path)):
        manifests = read_policy_file(path)
        for manifest in manifests:
            with errors_from(manifest.full_name):
                manifest.raw_spec()
                manifest.check_name()
                manifest.check_namespace()
    return manifests
