"""The demo's first lines. It imports no Google client, so that the download need not wait for them."""

from collections.abc import Iterator
from contextlib import contextmanager

from ray_reaper.sandbox.demo.narration import heading, say
from ray_reaper.sandbox.tools import prefetching


@contextmanager
def opened() -> Iterator[None]:
    with prefetching("etcd", "kube-apiserver", "kubectl", "helm"):
        heading("1. Start Kubernetes, Vertex AI and BigQuery, all on 127.0.0.1")
        say("The API server is real (the first run downloads it). The other two are stand-ins.")
        yield
