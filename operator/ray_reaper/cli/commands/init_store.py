"""`ray-reaper init-store`: make a store, and say who needs which rights in it."""

import shlex

import click

from ray_reaper.cli.options import parsed_by
from ray_reaper.cli.output import terminal
from ray_reaper.cli.store_option import STORE_TIMEOUT, opened
from ray_reaper.store.marker import create_store
from ray_reaper.store.objects import KEEPS, LEASES, MARKER
from ray_reaper.store.urls import STORE_ENV, is_bucket, parse_store_url, split_bucket_url


@click.command("init-store", short_help="Make a store for leases, keeps and history.")
@click.argument("url", callback=parsed_by(parse_store_url))
def command(url: str) -> None:
    """Make a store in a bucket that exists, or in a directory, and print the grants that it needs.

    It writes one object, store.json, and grants nothing itself. Run on a store, it changes nothing.

    \b
    Examples:
      ray-reaper init-store gs://acme-ray-reaper
      ray-reaper init-store /var/lib/ray-reaper
    """
    with opened(url) as store:
        created = create_store(store, STORE_TIMEOUT)
    terminal.say(f"{url} is now a store." if created else f"{url} is a store already.")
    terminal.say(f"\nGive it to the reaper and to every launcher:\n  export {STORE_ENV}={shlex.quote(url)}\n")
    terminal.say(_bucket_grants(url) if is_bucket(url) else _directory_grants(url))


def _bucket_grants(url: str) -> str:
    bucket, prefix = split_bucket_url(url)
    root = f"projects/_/buckets/{bucket}/objects/{prefix}"

    def grant(member: str, role: str, title: str = "", *starts: str) -> str:
        tests = " || ".join(f'resource.name.startsWith("{root}{start}")' for start in starts)
        condition = shlex.quote(f"title={title},expression={tests}") if starts else "None"
        return (
            f"  gcloud storage buckets add-iam-policy-binding gs://{bucket} \\\n"
            f"    --member={member} --role=roles/storage.{role} \\\n"
            f"    --condition={condition}"
        )

    owners, reaper = "group:OWNERS", "serviceAccount:REAPER"
    lines = [
        "Let those who create clusters write leases and keeps (the bucket needs uniform access):",
        grant(owners, "objectUser", "ray-reaper-owners", f"{LEASES}/", f"{KEEPS}/"),
        f"\nLet them read {MARKER}, and the history that says why a cluster went:",
        grant(owners, "objectViewer"),
        "\nLet the reaper read everything, and write its history and state:",
        grant(reaper, "objectViewer"),
        grant(reaper, "objectUser", "ray-reaper", "history/", "state/"),
    ]
    return "\n".join(lines)


def _directory_grants(url: str) -> str:
    shared = " ".join(shlex.quote(f"{url}/{folder}") for folder in (LEASES, KEEPS))
    return (
        "If other users create clusters, let their group write leases and keeps, and the reaper read them:\n"
        f"  mkdir -p {shared}\n"
        f"  setfacl -m g:OWNERS:rwx,d:g:OWNERS:rwx,u:REAPER:rx,d:u:REAPER:rx {shared}"
    )
