"""Stand-ins for what the owner's page imports, so that its use of our library is checked in every run.

A pipeline's steps run at once, as plain functions. `make launchers` runs the page in the real packages.
"""

from types import SimpleNamespace
from unittest.mock import MagicMock


def launcher_packages(storage):
    def create_ray_cluster(*, labels):
        if "ray-reaper-lease" in labels:
            lease = f"leases/{labels['ray-reaper-lease']}/"
            holders = [each for name, each in storage.objects("acme-ray-reaper").items() if lease in name]
            assert any(b'"released": false' in holder.data for holder in holders), "the lease is not held"
        return "projects/123/locations/us-central1/persistentResources/ray-cluster"

    def as_step(function):
        return lambda **inputs: MagicMock(output=function(**inputs))

    dsl = SimpleNamespace(
        component=lambda base_image: as_step,
        pipeline=lambda function: function(),
        PIPELINE_JOB_ID_PLACEHOLDER="5234592087154982912",
    )
    return {
        "vertex_ray": SimpleNamespace(create_ray_cluster=create_ray_cluster),
        "airflow.sdk": MagicMock(),
        "airflow.providers.google.cloud.operators.vertex_ai.ray": MagicMock(),
        "kfp": SimpleNamespace(dsl=dsl),
    }
