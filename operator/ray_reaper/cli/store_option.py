"""The `--store` option, which commands share."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

import click

from ray_reaper.cli.exits import CommandError, Exit
from ray_reaper.cloud.errors import CloudError
from ray_reaper.store.interface import Store
from ray_reaper.store.urls import NO_STORE, STORE_ENV, open_store, store_url

STORE_TIMEOUT = 20.0
STORE_IS_OFF = "ray_reaper.store_is_off"  # a key of click's meta: whether the store was set to `none`


def _checked(context: click.Context, _parameter: click.Parameter, value: str | None) -> str | None:
    context.meta[STORE_IS_OFF] = (value or os.environ.get(STORE_ENV, "")).strip() == NO_STORE
    try:
        return store_url(value)
    except ValueError as error:
        if value is None:
            raise click.UsageError(str(error), context) from None
        raise click.BadParameter(str(error)) from None


# Passes `store`: a checked URL, or None if there is no store.
store_option = click.option(
    "--store",
    metavar="URL",
    callback=_checked,
    help=f"Where leases and keeps are: gs://BUCKET[/PREFIX], or a directory. Default: ${STORE_ENV}.",
)


def required(store: str | None) -> str:
    if store is None:
        raise CommandError(
            Exit.USAGE,
            f"no store is given: pass --store gs://BUCKET, or set {STORE_ENV}, to the reaper's store",
        )
    return store


@contextmanager
def opened(url: str) -> Iterator[Store]:
    """Yield the store. An error of the store's ends the command."""
    try:
        with closing(open_store(url)) as store:
            yield store
    except CloudError as error:
        raise CommandError(Exit.UNREAD, str(error)) from None
