"""`ray_reaper.lease`, which shows that a launcher is alive. Launchers import it, so it must load fast."""

import logging
import os
import secrets
import string
import threading
from contextlib import closing
from datetime import timedelta
from typing import Self

from ray_reaper.api.values.durations import format_duration, parse_duration
from ray_reaper.cloud.calls.retry import retry_blocking
from ray_reaper.cloud.errors import CloudError, TransientError
from ray_reaper.core.evidence.store import LEASE_LABEL
from ray_reaper.store import objects
from ray_reaper.store.marker import require_store
from ray_reaper.store.urls import STORE_ENV, open_store, store_url

_log = logging.getLogger("ray_reaper.lease")

_CALL_TIMEOUT = 5.0
# How long a launcher may wait for its first write, and for its last.
_PATIENCE = 10.0
_LONGEST_INTERVAL = 60.0


class LeaseError(Exception):
    """A lease could not be taken. The message names the cause and the fix."""


class Lease:
    """One holder of a lease, made by `lease()`. Use it in a `with` block, or call `start` and `stop`."""

    def __init__(self, url: str, lease_id: str, ttl: timedelta, *, release: bool) -> None:
        self._url = url
        self._id = lease_id
        self._ttl = ttl
        self._release = release
        self._renewer: _Renewer | None = None

    @property
    def id(self) -> str:
        return self._id

    @property
    def labels(self) -> dict[str, str]:
        """The labels to create a cluster with."""
        if self._renewer is None:
            # A cluster whose lease was never written is kept for ever, as LeaseUnknown.
            raise LeaseError("the lease has not been started: use it in a `with` block, or call its start()")
        return {LEASE_LABEL: self._id}

    def start(self) -> Self:
        """Write the lease or raise LeaseError, and renew it until `stop` or the end of this process."""
        if self._renewer and self._renewer.holding:
            raise LeaseError(f"the lease {self._id} is started already: join it with lease(id=...)")
        renewer = _Renewer(self._url, self._id, self._ttl, release=self._release)
        try:
            renewer.start()
        except CloudError as error:
            raise LeaseError(f"the lease could not be written: {error}") from None
        self._renewer = renewer
        return self

    def stop(self) -> None:
        """Stop renewing, and release unless `release` is false. A failure is logged, and not raised."""
        if self._renewer and self._renewer.holding:
            self._renewer.stop()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Lease {self._id} in {self._url}, ttl {format_duration(self._ttl)}>"


def lease(
    store: str | os.PathLike[str] | None = None,
    *,
    ttl: str | timedelta = "10m",
    id: str | None = None,
    release: bool | None = None,
) -> Lease:
    """Keep the clusters that carry `labels` while this process lives, and let them go when it does not.

        with ray_reaper.lease("gs://acme-ray-reaper") as held:
            vertex_ray.create_ray_cluster(..., labels=held.labels)

    `store` defaults to RAY_REAPER_STORE. The lease lapses `ttl` after its last renewal. `id` joins a lease,
    as the next task of a pipeline does. `release` says that the work is over when the block ends; it
    defaults to true, but to false with `id`. A bad argument raises ValueError.
    """
    if (url := store_url(None if store is None else os.fspath(store))) is None:
        raise ValueError(f"no store is given: pass one, such as gs://acme-ray-reaper, or set {STORE_ENV}")
    length = ttl if isinstance(ttl, timedelta) else parse_duration(ttl)
    return Lease(
        url,
        _random_name() if id is None else objects.parse_lease_id(id),
        objects.check_ttl(length.total_seconds(), url),
        release=id is None if release is None else release,
    )


class _Renewer:
    """Writes one holder's object. One thread makes the renewals and the release, so they stay in order."""

    def __init__(self, url: str, lease_id: str, ttl: timedelta, *, release: bool) -> None:
        self._store = open_store(url)
        self._id = lease_id
        self._key = f"{objects.LEASES}/{lease_id}/{_random_name()}.json"
        self._ttl = ttl
        self._release = release
        self._process = os.getpid()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="ray-reaper-lease", daemon=True)

    @property
    def holding(self) -> bool:
        # A forked child leaves the block too, and must not release what its parent still holds.
        return self._process == os.getpid() and not self._stopping.is_set()

    def start(self) -> None:
        try:
            retry_blocking(self._begin, _PATIENCE - _CALL_TIMEOUT)
        except BaseException:
            self._store.close()
            raise
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(_PATIENCE)
        if self._thread.is_alive():
            self._warn("could not be written at its end in time, so it is left to lapse")

    def _run(self) -> None:
        with closing(self._store):
            interval = pause = min(self._ttl.total_seconds() / 4, _LONGEST_INTERVAL)
            while not self._stopping.wait(pause):
                try:
                    self._renew(released=False)
                    pause = interval
                except Exception as error:  # whatever it is, the renewals must go on
                    pause = interval / 4
                    self._warn(f"could not be renewed, and will be tried again: {error}")
            try:
                # Without a release this is a last renewal, which gives the next task a whole ttl to join.
                retry_blocking(lambda: self._renew(released=self._release), _PATIENCE - _CALL_TIMEOUT)
            except Exception as error:
                self._warn(f"could not be written at its end, so it is left to lapse: {error}")

    def _begin(self) -> None:
        require_store(self._store, _CALL_TIMEOUT)
        # A renewal overwrites, which takes the right to delete, and no retention policy. Deleting another
        # object proves both, without the second that a bucket wants between two writes to one object.
        probe = f"{objects.LEASES}/{self._id}.{_random_name()}.probe"
        self._store.write(probe, b"", _CALL_TIMEOUT)
        try:
            self._store.delete(probe, _CALL_TIMEOUT)
        except TransientError:
            raise
        except CloudError as error:
            cause = f"objects can be created but not replaced, as a renewal must: {error.failure.cause}"
            fix = error.failure.fix or "check the store's grants"
            raise CloudError(cause, f"{fix}, and use a bucket with no retention policy") from None
        self._store.write(self._key, objects.encode_holder(self._ttl, released=False), _CALL_TIMEOUT)

    def _renew(self, *, released: bool) -> None:
        try:
            self._write(released=released)
        except TransientError:
            raise
        except CloudError:
            self._store.close()  # to look up the credentials again: their owner may have logged in since
            self._write(released=released)

    def _write(self, *, released: bool) -> None:
        # Check before each write: if the store is unmounted, the write would succeed and protect nothing.
        require_store(self._store, _CALL_TIMEOUT)
        self._store.write(self._key, objects.encode_holder(self._ttl, released=released), _CALL_TIMEOUT)

    def _warn(self, text: str) -> None:
        _log.warning("the ray-reaper lease %s %s", self._id, text)


def _random_name() -> str:
    # Only letters, so that YAML never reads it as a number. Not from `random`, which callers may seed.
    return "".join(secrets.choice(string.ascii_lowercase) for _ in range(16))
