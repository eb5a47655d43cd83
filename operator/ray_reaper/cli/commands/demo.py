"""`ray-reaper demo`: the operator at work on a local fleet."""

import sys
from importlib.util import find_spec

import click

# Some of these only a child process imports, where the error would be harder to read.
_EXTRA = ("ray_reaper.sandbox", "bqemulator", "duckdb_extension_spatial", "rattler")


@click.command("demo")
@click.option(
    "--keep", is_flag=True, help="Stay up afterwards, and print the variables for your own kubectl."
)
def command(keep: bool) -> None:
    """Watch the operator reap a local fleet.

    Starts a Kubernetes API server, a Vertex AI and a BigQuery on 127.0.0.1, installs the Helm chart,
    and takes two policies from a trial to verified deletes and a report, which it leaves in the current
    folder as ray-reaper-demo.html. It uses neither your Google credentials, your store nor your
    kubeconfig. The first run downloads etcd, kube-apiserver, kubectl and helm from conda-forge, which
    take about 650 MB in ~/.cache/ray-reaper (or in $RAY_REAPER_CACHE).

    \b
    Examples:
      ray-reaper demo
      ray-reaper demo --keep
    """
    if sys.platform == "win32":
        raise click.ClickException("the demo needs Linux or macOS. On Windows, run it in WSL.")
    if not all(find_spec(module) for module in _EXTRA):
        raise click.ClickException(
            "the demo needs the sandbox extra. In a clone, run `make demo`, or `pip install '.[sandbox]'`."
        )

    from ray_reaper.sandbox.demo.opening import opened
    from ray_reaper.sandbox.process import SandboxError

    try:
        with opened():
            from ray_reaper.sandbox.demo import story  # takes seconds, in which the download goes on

            if keep:
                story.tell_and_stay()
            else:
                story.tell()
    except SandboxError as error:
        raise click.ClickException(str(error)) from None
