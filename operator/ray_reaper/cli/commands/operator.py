"""`ray-reaper operator`."""

import re
from importlib import metadata

import click

from ray_reaper.cli.output.logs import FORMATS, configure_logs
from ray_reaper.cli.store_option import store_option

# The package asks for less, so that it installs beside a launcher's old pins.
_NEEDS = {"kubernetes": (37, 0), "kopf": (1, 45)}
_EXAMPLES = """\b
Examples:
  ray-reaper operator --namespace ray-reaper
  ray-reaper operator --namespace ray-reaper --namespace team-a=project-a,folders/412398765
"""


@click.command("operator", epilog=_EXAMPLES)
@click.option(
    "--namespace",
    "namespaces",
    metavar="NS[=PROJECTS]",
    multiple=True,
    required=True,
    help="A namespace to serve, and the projects, folders/N and organizations/N that its policies may name "
    "(default: any). "
    "Repeat it for more. The first holds the Lease and the pause.",
)
@store_option
@click.option("--http-host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option(
    "--http-port",
    type=click.IntRange(0, 65535),
    default=8080,
    show_default=True,
    help="The port of /healthz, /readyz and /metrics; 0 turns it off.",
)
@click.option(
    "--delete-slots",
    type=click.IntRange(1),
    help="Deletes being checked and sent at once, over all policies. Default: 16 to 256, by cgroup limits.",
)
@click.option(
    "--log-format",
    type=click.Choice(list(FORMATS)),
    default="text",
    show_default=True,
    help="For people, or JSON.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    show_default=True,
    help="Audit lines are logged at every level.",
)
def command(
    namespaces: tuple[str, ...],
    store: str | None,
    http_host: str,
    http_port: int,
    delete_slots: int | None,
    log_format: str,
    log_level: str,
) -> None:
    """Run the Kubernetes operator.

    It sweeps each RayReapPolicy in the given namespaces, and signs in by KUBECONFIG or else as the
    pod's service account.
    """
    from ray_reaper.controller.tenants import Tenants

    try:
        tenants = Tenants.parse(namespaces)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--namespace") from None
    _check_versions()
    configure_logs(log_format, log_level)

    from ray_reaper.controller.handlers import Operator
    from ray_reaper.controller.kube.login import OperatorError
    from ray_reaper.controller.manager import OperatorConfig
    from ray_reaper.sweep.admission import cgroup
    from ray_reaper.sweep.endpoints import Endpoints

    endpoints = Endpoints.from_environment(store)
    endpoints.check_store()
    settings = OperatorConfig(tenants, endpoints, delete_slots or cgroup.delete_slots())
    try:
        Operator(settings, http_host, http_port).run()
    except OperatorError as error:
        raise click.ClickException(str(error)) from None


def _check_versions() -> None:
    for name, (major, minor) in _NEEDS.items():
        found = next((each.version for each in metadata.distributions(name=name)), "none")
        if [int(number) for number in re.findall(r"\d+", found)] < [major, minor]:
            fix = "use its image, or run pip install '.[operator]' in a clone, in an environment of its own"
            raise click.ClickException(f"the operator needs {name}>={major}.{minor}, and has {found}: {fix}")
