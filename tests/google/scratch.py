"""The one cluster and the one bucket that the suite makes, and their removal.

These use Google's clients directly, so that a fault in ray-reaper cannot leave anything behind.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property

from google.api_core import exceptions
from google.cloud import aiplatform_v1beta1, storage

from ray_reaper.cloud.credentials import authorized_session, default_credentials
from ray_reaper.core.cluster import Pool
from tests.google.interrupts import say, uninterrupted

# A smaller head has been reported to leave its dashboard unanswered.
HEAD, WORKER = "n1-standard-8", "n1-standard-4"
FEWEST_WORKERS, MOST_WORKERS = 1, 2
LARGEST = (Pool(HEAD, 1), Pool(WORKER, MOST_WORKERS))
# If this program is killed outright, a ray-reaper that watches the project deletes the cluster.
LABELS = {"ray-reaper-idle-ttl": "3h", "ray-reaper-max-age": "3h"}

_IMAGE = "us-docker.pkg.dev/vertex-ai/training/ray-cpu.2-47.py311:latest"
_ONCE = {"retry": None, "timeout": 60}
_State = aiplatform_v1beta1.PersistentResource.State

own_credentials = cache(default_credentials)


class ScratchError(Exception):
    """Something could not be made or removed. The message is for a person."""


class Cluster:
    """Made over v1beta1, with the fields that the vertex_ray SDK sends."""

    def __init__(self, project: str, region: str, name: str):
        self.project, self.region, self.name = project, region, name
        self._parent = f"projects/{project}/locations/{region}"
        self.resource_name = f"{self._parent}/persistentResources/{name}"
        self.by_hand = f"gcloud ai persistent-resources delete {name} --project {project} --region {region}"

    def __str__(self):
        return f"the cluster {self.name}"

    def create(self) -> None:
        sizes = {"min_replica_count": FEWEST_WORKERS, "max_replica_count": MOST_WORKERS}
        disk = {"disk_spec": {"boot_disk_type": "pd-ssd", "boot_disk_size_gb": 100}}
        pools = [
            {"id": "head-node", "machine_spec": {"machine_type": HEAD}, "replica_count": 1, **disk},
            {
                "id": "worker-pool1",
                "machine_spec": {"machine_type": WORKER},
                "autoscaling_spec": sizes,
                **disk,
            },
        ]
        ray = {"ray_spec": {"resource_pool_images": {pool["id"]: _IMAGE for pool in pools}}}
        resource = {"resource_pools": pools, "labels": LABELS, "resource_runtime_spec": ray}
        self._client.create_persistent_resource(
            parent=self._parent, persistent_resource_id=self.name, persistent_resource=resource, **_ONCE
        )

    def wait_until_running(self, patience: float = 30 * 60) -> None:
        for _ in polls(patience):
            # Just after a create, Google may not find it yet.
            with suppress(exceptions.NotFound, exceptions.ServerError):
                found = self._get()
                if found.state == _State.RUNNING:
                    return
                if found.state in (_State.ERROR, _State.STOPPING):
                    why = found.error.message or "Google gave no reason"
                    raise ScratchError(f"{self} is {found.state.name} ({why}): try another REGION")
        raise ScratchError(f"{self} was not RUNNING after {patience / 60:g} minutes: try another REGION")

    def delete(self) -> None:
        """Raise NotFound once it is gone."""
        if self._get().state != _State.STOPPING:
            with suppress(exceptions.NotFound):
                self._client.delete_persistent_resource(name=self.resource_name, **_ONCE)

    def _get(self):
        return self._client.get_persistent_resource(name=self.resource_name, **_ONCE)

    @cached_property
    def _client(self):
        return aiplatform_v1beta1.PersistentResourceServiceClient(
            credentials=own_credentials(),
            client_options={"api_endpoint": f"{self.region}-aiplatform.googleapis.com"},
        )


class Bucket:
    def __init__(self, project: str, region: str, name: str):
        self._project, self._region, self.name = project, region, name
        self.url = f"gs://{name}"
        self.by_hand = f"gcloud storage rm --recursive {self.url}"

    def __str__(self):
        return f"the bucket {self.url}"

    def create(self) -> None:
        bucket = self._client.bucket(self.name)
        bucket.iam_configuration.uniform_bucket_level_access_enabled = True
        bucket.iam_configuration.public_access_prevention = "enforced"
        self._client.create_bucket(bucket, location=self._region, **_ONCE)

    def change_metadata(self, key: str) -> None:
        blob = self._client.bucket(self.name).blob(key)
        blob.metadata = {"changed": "yes"}
        blob.patch()

    def delete(self) -> None:
        """Raise NotFound once it is gone."""
        bucket = self._client.bucket(self.name)
        blobs = list(bucket.list_blobs(**_ONCE))
        with suppress(exceptions.NotFound):
            bucket.delete_blobs(blobs, **_ONCE)
            bucket.delete(**_ONCE)

    @cached_property
    def _client(self):
        credentials = own_credentials()
        return storage.Client(self._project, credentials, _http=authorized_session(credentials))


@contextmanager
def temporary(resource: Cluster | Bucket, patience: float = 45 * 60, late: float = 60) -> Iterator[None]:
    """Create it, and however the block ends, delete it until Google says that it is gone.

    A create that got no answer may still take effect, so the resource is then looked for over `late` seconds.
    """
    answered = refused = False
    try:
        say(f"Creating {resource}.")
        try:
            resource.create()
        except exceptions.ClientError as error:
            # Then nothing was made, and whatever has the name is not ours.
            refused = not isinstance(error, exceptions.Cancelled)
            raise ScratchError(f"{resource} could not be created: {error.message}") from None
        answered = True
        yield
    finally:
        if not refused:
            with uninterrupted():
                _remove(resource, patience, 0 if answered else late)


def _remove(resource: Cluster | Bucket, patience: float, late: float) -> None:
    say(f"Removing {resource}.")
    last_problem = ""
    for waited in polls(patience):
        try:
            resource.delete()
        except exceptions.NotFound:
            if waited >= late:
                return say(f"Verified that {resource} is gone.")
        except Exception as error:  # whatever it is, giving up would leave a cluster billing
            if (problem := str(error)) != last_problem:
                say(f"Not removed yet, so trying again: {problem}")
            last_problem = problem
    raise ScratchError(f"{resource} IS STILL THERE, and may be billed. Remove it with: {resource.by_hand}")


def polls(patience: float) -> Iterator[float]:
    """Yield the seconds waited so far, ever less often, until `patience` has passed."""
    start = time.monotonic()
    while (waited := time.monotonic() - start) <= patience:
        yield waited
        time.sleep(min(0.05 + waited / 5, 15))
