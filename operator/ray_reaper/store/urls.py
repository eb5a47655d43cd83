"""Parsing a store's URL, and opening the store."""

import os
import re

from ray_reaper.api.values.text import quoted
from ray_reaper.store.interface import Store

STORE_ENV = "RAY_REAPER_STORE"
NO_STORE = "none"
STORAGE_EMULATOR = "STORAGE_EMULATOR_HOST"

_FORMS = "write gs://BUCKET, gs://BUCKET/PREFIX or the path of a directory"
# The prefix ends up in globs and in IAM conditions, so it has no character that is special in either.
_BUCKET_URL = r"gs://[a-z0-9][a-z0-9._-]{1,220}[a-z0-9](/[A-Za-z0-9_][A-Za-z0-9._=-]*)*"
_LONGEST_BUCKET_URL = 300
_MEANT_AS_URL = r"(?i)[a-z][a-z0-9+.-]*:/|gc?s(:|;|//)"


def parse_store_url(text: str) -> str:
    """Return a `gs://` URL with no slash at its end, or an absolute path. Raise ValueError for the rest."""
    url = text.strip()
    if url.startswith("gs://"):
        if len(url) > _LONGEST_BUCKET_URL or not re.fullmatch(_BUCKET_URL, url.rstrip("/")):
            raise ValueError(
                f"{quoted(text)} is not a store: write gs://BUCKET or gs://BUCKET/PREFIX, with a bucket "
                f"in lower case, a prefix of letters, digits and ._-=/, and at most {_LONGEST_BUCKET_URL} "
                "characters"
            )
        return url.rstrip("/")
    if not url or not url.isprintable() or re.match(_MEANT_AS_URL, url):
        raise ValueError(f"{quoted(text)} is not a store: {_FORMS}")
    # Absolute, because a launcher may change its directory while it holds a lease.
    return os.path.abspath(os.path.expanduser(url))


def store_url(given: str | None = None) -> str | None:
    """Return the store that was given, or else the environment's, or None. Raise ValueError."""
    if given is not None:
        return None if given.strip() == NO_STORE else parse_store_url(given)
    if os.environ.get(STORE_ENV, "").strip() in ("", NO_STORE):
        return None
    try:
        return parse_store_url(os.environ[STORE_ENV])
    except ValueError as error:
        raise ValueError(f"{STORE_ENV}: {error}") from None


def is_bucket(url: str) -> bool:
    return url.startswith("gs://")


def split_bucket_url(url: str) -> tuple[str, str]:
    """Return the bucket, and a prefix that is empty or ends with a slash."""
    bucket, _, prefix = f"{url}/".removeprefix("gs://").partition("/")
    return bucket, prefix


def open_store(url: str) -> Store:
    """Return the store at `url`. Nothing is read, and no credential looked up, until it is used."""
    url = parse_store_url(url)
    # Here and not at the top: Google's client is slow to import, and Windows has no fcntl.
    if is_bucket(url):
        from ray_reaper.store.bucket import BucketStore

        return BucketStore(url, *split_bucket_url(url), emulator_url(STORAGE_EMULATOR))
    from ray_reaper.store.directory import DirectoryStore

    return DirectoryStore(url)


def emulator_url(variable: str) -> str:
    """Return the address in the variable, or "" if it is not set."""
    host = os.environ.get(variable, "").strip().rstrip("/")
    return f"http://{host}" if host and "://" not in host else host
