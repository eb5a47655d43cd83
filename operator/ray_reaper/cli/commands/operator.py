"""`ray-reaper operator`."""

from dataclasses import replace

import click

from ray_reaper.cli.output.logs import configure_logs, log_options
from ray_reaper.cli.store_option import STORE_IS_OFF, store_option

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
@log_options("info")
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
    from ray_reaper.backends.kube.tenants import Tenants

    try:
        tenants = Tenants.parse(namespaces)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--namespace") from None
    configure_logs(log_format, log_level)

    try:
        from ray_reaper.controller.handlers import Operator
    except ModuleNotFoundError as error:
        fix = "use its image, or run pip install '.[operator]' in a clone"
        raise click.ClickException(
            f"the operator needs {error.name}, which is not installed: {fix}"
        ) from None
    from ray_reaper.controller.kube.login import OperatorError
    from ray_reaper.controller.manager import OperatorConfig
    from ray_reaper.sweep.admission import cgroup
    from ray_reaper.sweep.endpoints import Endpoints

    store_is_off = click.get_current_context().meta[STORE_IS_OFF]
    endpoints = replace(Endpoints.from_environment(store), store=store)
    endpoints.check_store()
    settings = OperatorConfig(tenants, endpoints, delete_slots or cgroup.delete_slots(), store_is_off)
    try:
        Operator(settings, http_host, http_port).run()
    except OperatorError as error:
        raise click.ClickException(str(error)) from None
