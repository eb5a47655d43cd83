"""`ray-reaper init-store`: make a store, and say who needs which rights in it."""

import shlex
from typing import NamedTuple

import click

from ray_reaper.cli.options import parsed_by
from ray_reaper.cli.output import terminal
from ray_reaper.cli.store_option import STORE_TIMEOUT, opened
from ray_reaper.store.marker import create_store
from ray_reaper.store.objects import KEEPS, LEASES
from ray_reaper.store.urls import STORE_ENV, is_bucket, parse_store_url, split_bucket_url

_OWNERS, _REAPER = "group:OWNERS", "serviceAccount:REAPER"
_READ, _WRITE = "roles/storage.objectViewer", "roles/storage.objectUser"
_OWNERS_FOLDERS, _REAPERS_FOLDERS = (LEASES, KEEPS), ("history", "state")


class Grant(NamedTuple):
    purpose: str
    member: str
    role: str
    folders: tuple[str, ...] = ()  # in the store. With none, the grant covers the whole store
    title: str = ""  # of the condition that names the folders


GRANTS = (
    Grant("Let those who create clusters read the store, with its history and state", _OWNERS, _READ),
    Grant("Let them write leases and keeps", _OWNERS, _WRITE, _OWNERS_FOLDERS, "ray-reaper-owners"),
    Grant("Let the reaper, and anyone who deletes with a command, read the store", _REAPER, _READ),
    Grant("Let them write history and state", _REAPER, _WRITE, _REAPERS_FOLDERS, "ray-reaper"),
)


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
    terminal.say(_bucket_commands(url) if is_bucket(url) else _directory_commands(url))


def _bucket_commands(url: str) -> str:
    bucket, prefix = split_bucket_url(url)
    lines = ["The grants need a bucket with uniform access."]
    if prefix:
        lines += [
            "\nMake the store a managed folder, so that nobody need list the rest of the bucket:",
            f"  gcloud storage managed-folders create {url}/",
        ]
    for grant in GRANTS:
        kind, place, condition = "buckets", f"gs://{bucket}", "None"
        if grant.folders:
            root = f"projects/_/buckets/{bucket}/objects/{prefix}"
            tests = " || ".join(f'resource.name.startsWith("{root}{folder}/")' for folder in grant.folders)
            condition = shlex.quote(f"title={grant.title},expression={tests}")
        elif prefix:
            # A condition cannot limit a listing, which is a call on the bucket.
            kind, place = "managed-folders", f"{url}/"
        lines += [
            f"\n{grant.purpose}:",
            f"  gcloud storage {kind} add-iam-policy-binding {place} \\",
            f"    --member={grant.member} --role={grant.role} \\",
            f"    --condition={condition}",
        ]
    return "\n".join(lines)


def _directory_commands(url: str) -> str:
    owners, reapers = (
        " ".join(shlex.quote(f"{url}/{folder}") for folder in folders)
        for folders in (_OWNERS_FOLDERS, _REAPERS_FOLDERS)
    )
    return (
        "If other users create clusters, let their group write leases and keeps, and read the rest:\n"
        f"  mkdir -p {owners} {reapers}\n"
        f"  setfacl -m g:OWNERS:rwx,d:g:OWNERS:rwx,u:REAPER:rx,d:u:REAPER:rx {owners}\n"
        f"  setfacl -m g:OWNERS:rx,d:g:OWNERS:rx,u:REAPER:rwx,d:u:REAPER:rwx {reapers}"
    )
