"""store.json marks a store. Without it, a mistyped URL would look like a store with no keeps."""

import os
import shlex
from contextlib import suppress

from ray_reaper.cloud.errors import CloudError, NotFoundError
from ray_reaper.store import objects
from ray_reaper.store.interface import ABSENT, DamagedError, Deadline, ObjectChangedError, Store, fetch
from ray_reaper.store.urls import is_bucket


def require_store(store: Store, timeout: float) -> None:
    """Raise CloudError unless the place is a store of a version that we know."""
    init = f"ray-reaper init-store {shlex.quote(store.url)}"
    try:
        if (found := fetch(store, objects.MARKER, objects.MOST_BYTES, timeout)) is None:
            raise NotFoundError(
                f"{store.url} is not a store: it has no {objects.MARKER}",
                f"check the spelling, or if it is new, run `{init}`",
            )
        objects.decode(found[1])
    except DamagedError as error:
        raise CloudError(
            f"{store.url}/{objects.MARKER} cannot be used: {error}",
            f"upgrade ray-reaper, or if the object is damaged, delete it and run `{init}`",
        ) from None


def create_store(store: Store, timeout: float) -> bool:
    """Make the place a store. Return False if it was one already."""
    deadline = Deadline(timeout)
    if not is_bucket(store.url):
        try:
            os.makedirs(store.url, exist_ok=True)
        except OSError as error:
            cause = f"the directory {store.url} cannot be made: {error.strerror}"
            raise CloudError(cause, "choose a path that you may write to") from None
    # Check before writing, so that someone with read access can run `init-store` to see the grants.
    if store.stat(objects.MARKER, deadline.left()) is None:
        with suppress(ObjectChangedError):
            store.write(objects.MARKER, objects.encode(), deadline.left(), if_generation=ABSENT)
            return True
    require_store(store, deadline.left())
    return False
