"""`make test-google`: make a cluster and a bucket, run assumptions.py on them, and remove them."""

import asyncio
import os
import secrets
import sys
from dataclasses import dataclass
from pathlib import Path

import click
import pytest
from google.api_core.exceptions import GoogleAPIError
from google.auth.exceptions import GoogleAuthError

from ray_reaper.api.values.places import parse_project, parse_region
from ray_reaper.cloud.credentials import GoogleIdentity
from ray_reaper.cloud.errors import CloudError
from ray_reaper.cloud.projects import ProjectsClient
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.cost.estimate import describe_cost, hourly_cost
from ray_reaper.core.cost.prices import built_in_prices
from tests.google.interrupts import interrupt_once, say
from tests.google.scratch import LARGEST, Bucket, Cluster, ScratchError, temporary

_PERMISSIONS = {
    *(f"aiplatform.persistentResources.{action}" for action in ("create", "list", "get", "delete")),
    *(f"storage.buckets.{action}" for action in ("create", "delete")),
}
_NO_PROJECT = """\
this makes a cluster that is billed, so name the project on the command line:
  make test-google PROJECT=acme-ml
You may add:
  REGION=us-central1   where to make it
  READER=EMAIL         a service account that has only the reader role, and that you may impersonate
  API_OFF=ID           a project of yours that has Vertex AI turned off, which is only listed
  YES=1                not to be asked before it starts"""
_NOTICE = """\
This makes two things in {cluster.project} ({cluster.region}), changes nothing else, and removes both:
  {cluster}: at most {cost}, for about half an hour
  {bucket}: a few small objects, under $0.01
It removes them after a failure or Ctrl-C too. Only if it is killed outright, run:
  {cluster.by_hand}
  {bucket.by_hand}"""


@dataclass(eq=False)
class Given:
    """What the suite has to work on. As a pytest plugin, it offers itself as the fixture `given`."""

    cluster: Cluster
    bucket: Bucket
    reader: str
    api_off: str

    @pytest.fixture(name="given")
    def _fixture(self):
        return self


@click.command()
@click.option("--project", default="")
@click.option("--region", default="")
@click.option("--reader", default="")
@click.option("--api-off", default="")
@click.option("--yes", is_flag=True)
def main(project, region, reader, api_off, yes):
    if not project:
        raise click.ClickException(_NO_PROJECT)
    if emulators := [name for name, value in os.environ.items() if name.endswith("_EMULATOR_HOST") and value]:
        raise click.ClickException(f"an emulator would confirm nothing: unset {' and '.join(emulators)}")
    try:
        place = parse_project(project), parse_region(region or "us-central1")
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    name = f"ray-reaper-test-{secrets.token_hex(6)}"
    given = Given(Cluster(*place, name), Bucket(*place, name), reader, api_off)

    say(_NOTICE.format(cluster=given.cluster, bucket=given.bucket, cost=_cost_in(given.cluster.region)))
    if not yes:
        click.confirm("Go on?", abort=True)
    try:
        asyncio.run(_check_permissions(given.cluster.project))
        interrupt_once()
        sys.exit(_run(given))
    except (ScratchError, CloudError, GoogleAPIError, GoogleAuthError, OSError) as error:
        raise click.ClickException(str(error)) from None


def _cost_in(region: str) -> str:
    largest = RayCluster("", region, "", "RUNNING", {}, None, pools=LARGEST)
    return describe_cost(largest, hourly_cost(largest, built_in_prices(), None))


async def _check_permissions(project: str) -> None:
    """Make nothing that could not be removed."""
    projects = ProjectsClient(GoogleIdentity(), emulator="")
    try:
        held = await projects.test_permissions(f"projects/{project}", _PERMISSIONS, 60)
    finally:
        await projects.close()
    if missing := sorted(_PERMISSIONS - held):
        raise ScratchError(
            f"nothing was made, since you lack {', '.join(missing)} in {project}: "
            "ask for roles/aiplatform.admin and roles/storage.admin there"
        )


def _run(given: Given) -> int:
    with temporary(given.bucket), temporary(given.cluster):
        say("Waiting for it to run, which takes 5 to 10 minutes.")
        given.cluster.wait_until_running()
        # No conftest.py, which hides Google's credentials from every other test.
        options = [
            "--noconftest",
            "-p",
            "no:cacheprovider",
            "--timeout=2400",
            "-v",
            "--capture=no",
            "--tb=short",
        ]
        return pytest.main([str(Path(__file__).with_name("assumptions.py")), *options], plugins=[given])


if __name__ == "__main__":
    main()
