"""A local BigQuery that runs real SQL: bqemulator, as a child process."""

import os
import sys
from contextlib import ExitStack
from functools import cached_property
from importlib import metadata, resources
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import requests
from google.api_core.client_options import ClientOptions
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery

from ray_reaper.sandbox.cache import cached
from ray_reaper.sandbox.process import Child, accepts_connections, free_ports
from ray_reaper.sandbox.registry import Registry, Run

__all__ = ["BigQueryEmulator", "Registry", "Run"]


class BigQueryEmulator:
    """Serves every project at `url`, from memory. It starts in the background, and `url` waits for it."""

    future_url: str
    """The same, for a caller that can get on with something else until it first needs an answer."""

    def __init__(self) -> None:
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            folder = Path(stack.enter_context(TemporaryDirectory(prefix="ray-reaper-bigquery-")))
            (self._port,) = free_ports(1)
            self.future_url = f"http://127.0.0.1:{self._port}"
            command = [sys.executable, "-m", "bqemulator", "start", "--ephemeral", "--log-level=warning"]
            command += ["--rest-host=127.0.0.1", f"--rest-port={self._port}"]
            command += ["--grpc-host=127.0.0.1", "--grpc-port=0"]
            env = {name: value for name, value in os.environ.items() if not name.startswith("BQEMU_")}
            env |= {
                "HOME": str(_home()),
                "TMPDIR": str(folder),
                # It would download DuckDB's Avro extension.
                "BQEMU_ENABLE_FORMAT_EXTENSIONS": "false",
                # A second look at the registry must see what changed since the first.
                "BQEMU_QUERY_CACHE_TTL_SECONDS": "0",
                "BQEMU_METRICS_ENABLED": "false",
            }
            child = Child("The BigQuery emulator", command, log=folder / "log", env=env, grace=0)
            self._child = stack.enter_context(child)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._stack.close()

    @cached_property
    def url(self) -> str:
        self._child.wait_until(lambda: accepts_connections(self._port))
        return self.future_url

    def client(self, project: str) -> bigquery.Client:
        """Google's own client, pointed here. It is closed with the emulator."""
        session = self._stack.enter_context(requests.Session())
        session.trust_env = False  # No proxy can reach our loopback.
        return bigquery.Client(
            project,
            credentials=AnonymousCredentials(),  # type: ignore[no-untyped-call]
            client_options=ClientOptions(api_endpoint=self.url),
            _http=session,
        )

    def registry(self, project: str, dataset: str, *, jobs: bool = True) -> Registry:
        """Create a dataset with an empty `run_registry` and, unless `jobs` is false, `run_jobs`."""
        if "ml.forecast" in f"{project}.{dataset}".lower():
            raise ValueError(
                f"The emulator takes {project}.{dataset} for a call of ML.FORECAST and refuses every "
                "query on it. Use another dataset name, such as scale_forecasting."
            )
        registry = Registry(self.client(project), dataset)
        registry.create_runs_table()
        if jobs:
            registry.create_jobs_table()
        return registry


def _home() -> Path:
    """A home folder that already has DuckDB's spatial extension, which the emulator would download."""
    version = metadata.version("duckdb")

    def install(home: Path) -> None:
        import duckdb

        wheel = resources.files("duckdb_extension_spatial")
        extension = wheel / "extensions" / f"v{version}" / "spatial.duckdb_extension"
        with duckdb.connect(config={"extension_directory": str(home / ".duckdb" / "extensions")}) as database:
            database.install_extension(str(extension))

    return cached(f"bigquery-home-{version}", install)
