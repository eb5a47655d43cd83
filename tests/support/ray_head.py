"""A real Ray head that can reach nothing but its own loopback.

At start Ray looks for a cloud's metadata service and for its own outside address, so it only ever
runs in a new network namespace. It has a PID namespace too, whose end is the end of all its processes.
"""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory

from ray_reaper.sandbox.process import Child, SandboxError
from tests.support.dashboard import ACTORS, JOBS, SERVE
from tests.support.ray_namespace import CLIENT_PORT
from tests.support.socket_bridge import bridging, unix_connection
from tests.support.wait import wait_for

LIVE_ACTORS = f"{ACTORS}?detail=1&filter_keys=state&filter_predicates=%3D&filter_values=ALIVE"

# Where this Ray cuts its lists of actors and of tasks. The usual 10,000 would take minutes to reach.
CUT_AT = 30

_TIMEOUT = 180
# Ray 2.47 answers 500 to a request that has no User-Agent.
_HEADERS = {"Content-Type": "application/json", "User-Agent": "ray-reaper-tests"}


class RayHead:
    """Its dashboard is at `url`. Each method returns once the dashboard shows what it did."""

    def __init__(self):
        self._drivers: list[socket.socket] = []

    def __enter__(self):
        confine = unshare_command()
        with ExitStack() as stack:
            # Not pytest's folder: Ray's socket paths under it would be too long.
            self._folder = Path(stack.enter_context(TemporaryDirectory(prefix="ray-")))
            # The shell is process 1 in there, and reaps orphans.
            init = ["/bin/sh", "-c", '"$@"; exit', "init"]
            command = [*confine, *init, sys.executable, "-m", "tests.support.ray_namespace", self._folder]
            self._child = Child("Ray", command, log=self._folder / "log", env=self._environment(), grace=0)
            stack.enter_context(self._child)
            entrance = self._folder / "dashboard.sock"
            self._child.wait_until(entrance.exists, _TIMEOUT)
            stack.callback(self._stop)

            listener = socket.create_server(("127.0.0.1", 0))
            self._port = listener.getsockname()[1]
            self.url = f"http://127.0.0.1:{self._port}"
            stack.enter_context(bridging(listener, lambda: unix_connection(entrance)))
            self._child.wait_until(lambda: self.jobs() == [], _TIMEOUT)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._stack.close()

    def get(self, path: str):
        """The dashboard's JSON."""
        return self._request("GET", path)

    def jobs(self) -> list[dict]:
        return self.get(JOBS)

    def applications(self) -> dict[str, dict]:
        return self.get(SERVE)["applications"]

    def actors(self) -> list[dict]:
        """The live ones."""
        return self.get(LIVE_ACTORS)["data"]["result"]["result"]

    def start_job(self, entrypoint: str = "sleep 3600") -> str:
        """Submit a job, and return its submission id once it has left PENDING."""
        job = self._request("POST", JOBS, {"entrypoint": entrypoint})["submission_id"]
        wait_for(lambda: self.get(JOBS + job)["status"] != "PENDING", "the job to start", _TIMEOUT)
        return job

    def stop_job(self, job: str) -> None:
        self._request("POST", f"{JOBS}{job}/stop")
        wait_for(lambda: self.get(JOBS + job)["end_time"], "the job to end", _TIMEOUT)
        self._wait_for_no_actor(lambda actor: actor["name"].endswith(job))

    def connect_driver(self) -> None:
        """Connect as a script on the head node does, and stay connected."""
        self._drivers.append(self._start_driver("connect"))
        self._wait_for_drivers()

    def disconnect_driver(self) -> None:
        self._end_driver(self._drivers.pop())

    def open_notebook(self) -> None:
        """Connect through Ray Client. `disconnect_driver` closes it."""
        self._drivers.append(unix_connection(self._folder / "notebook.sock"))
        self.run_cell(f"connect ray://127.0.0.1:{CLIENT_PORT}")
        self._wait_for_drivers()

    def run_cell(self, cell: str) -> None:
        """Call a function of ray_notebook.py in the notebook that was opened last."""
        self._tell(self._drivers[-1], cell)

    def deploy_app(self, name: str = "model", action: str = "deploy_app") -> None:
        """Deploy a Serve application from a driver that then exits."""
        self._drive(f"{action} {name}")
        wait_for(lambda: name in self.applications(), "the application to appear", _TIMEOUT)

    def delete_app(self, name: str = "model") -> None:
        """Delete it, and leave Serve's own actors running."""
        self._drive(f"delete_app {name}")
        wait_for(lambda: name not in self.applications(), "the application to go", _TIMEOUT)
        self._wait_for_no_actor(lambda actor: actor["class_name"].startswith(f"ServeReplica:{name}:"))

    def delete_apps_through_the_dashboard(self) -> None:
        """Shut Serve down with no driver, whose end would be a later sign of life."""
        self._request("DELETE", SERVE)
        self._wait_for_no_actor(lambda actor: actor["ray_namespace"] == "serve")

    def shut_down_serve(self) -> None:
        self._drive("shut_down_serve")
        self._wait_for_no_actor(lambda actor: actor["ray_namespace"] == "serve")

    def create_actor(self, name: str = "counter") -> None:
        """Create a detached Counter in the namespace `user`, from a driver that then exits."""
        self._drive(f"create_actor {name}")

    def kill_actor(self, name: str = "counter") -> None:
        self._drive(f"kill_actor {name}")
        self._wait_for_no_actor(lambda actor: actor["name"] == name)

    def leave_dead_actors(self, count: int) -> None:
        self._drive(f"leave_dead_actors {count}")

    def create_actor_in_background(self, name: str = "counter") -> None:
        """Submit a job that ends at once, and leaves a driver that owns an actor until that is killed."""
        script = f"from tests.support.ray_driver import own_actor; own_actor({name!r})"
        job = self.start_job(
            f"setsid --fork {shlex.join([sys.executable, '-c', script])} >/dev/null 2>&1; sleep 1"
        )
        wait_for(lambda: self.get(JOBS + job)["end_time"], "the job to end", _TIMEOUT)
        wait_for(lambda: any(actor["name"] == name for actor in self.actors()), "the actor", _TIMEOUT)

    def end_all_work(self) -> None:
        while self._drivers:
            self.disconnect_driver()
        for job in self.jobs():
            if job["type"] == "SUBMISSION" and not job["end_time"]:
                self.stop_job(job["submission_id"])
        actors = self.actors()
        for actor in actors:
            if actor["ray_namespace"] == "user":
                self.kill_actor(actor["name"])
        if any(actor["ray_namespace"] == "serve" for actor in actors):
            self.shut_down_serve()

    def _drive(self, action: str) -> None:
        self._end_driver(self._start_driver(action))

    def _start_driver(self, action: str) -> socket.socket:
        driver = unix_connection(self._folder / "driver.sock")
        try:
            self._tell(driver, action)
        except SandboxError:
            driver.close()
            raise
        return driver

    def _tell(self, driver: socket.socket, action: str) -> None:
        driver.settimeout(_TIMEOUT)
        driver.sendall(f"{action}\n".encode())
        with suppress(TimeoutError):
            if driver.recv(16):
                return
        raise self._child.error(f"could not {action}")

    def _end_driver(self, driver: socket.socket) -> None:
        with driver:
            driver.shutdown(socket.SHUT_WR)
            driver.recv(1)  # Returns when the driver has exited.
        self._wait_for_drivers()

    def _wait_for_drivers(self) -> None:
        def listed():
            return sum(job["type"] == "DRIVER" and job["status"] == "RUNNING" for job in self.jobs())

        wait_for(lambda: listed() == len(self._drivers), f"{len(self._drivers)} drivers", _TIMEOUT)

    def _wait_for_no_actor(self, matches) -> None:
        wait_for(lambda: not any(map(matches, self.actors())), "an actor to end", _TIMEOUT)

    def _request(self, method: str, path: str, body: object = None):
        with closing(HTTPConnection("127.0.0.1", self._port, timeout=_TIMEOUT)) as connection:
            connection.request(method, path, body and json.dumps(body), _HEADERS)
            reply = connection.getresponse()
            content = reply.read()
        if reply.status != 200:
            raise OSError(f"{method} {path} answered {reply.status}: {content[:1000]!r}")
        return json.loads(content or b"null")

    def _environment(self) -> dict[str, str]:
        inherited = ("PATH", "LD_LIBRARY_PATH", "GOOGLE_APPLICATION_CREDENTIALS", "NO_GCE_CHECK")
        return {name: os.environ[name] for name in inherited if name in os.environ} | {
            "HOME": str(self._folder),
            "TMPDIR": str(self._folder),
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "RAY_AUTH_MODE": "disabled",
            "RAY_MAX_LIMIT_FROM_DATA_SOURCE": str(CUT_AT),
            # So that the tests wait less: resources are reported every 5 s, and a replica gets three tries.
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "MAX_DEPLOYMENT_CONSTRUCTOR_RETRY_COUNT": "1",
            "RAY_USAGE_STATS_ENABLED": "0",
            # One machine only, which makes 127.0.0.1 the node's address on Linux too.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            # Otherwise Ray kills its workers when other programs fill the machine's memory.
            "RAY_memory_monitor_refresh_ms": "0",
            # Otherwise Ray gives up on parts of itself that a busy machine is slow to start.
            "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": str(_TIMEOUT),
            "RAY_raylet_start_wait_time_s": str(_TIMEOUT),
            "RAY_agent_register_timeout_ms": str(_TIMEOUT * 1000),
            "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": str(_TIMEOUT),
            "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": str(_TIMEOUT),
        }

    def _stop(self) -> None:
        for driver in self._drivers:
            driver.close()
        # When it ends by itself, unshare returns only after the last of Ray's processes has gone.
        (self._folder / "stop").touch()
        wait_for(lambda: not self._child.running, "Ray's namespace to end")


def unshare_command() -> list[str]:
    command = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if os.geteuid() != 0:
        command.append("--map-root-user")
    if shutil.which("unshare") is None:
        problem = "unshare (from util-linux) is not on PATH"
    elif (trial := subprocess.run([*command, "true"], capture_output=True, text=True)).returncode != 0:
        problem = trial.stderr.strip()
    else:
        return command
    raise SandboxError(
        f"The tests confine Ray and SDKs to new Linux namespaces, and could not make them: {problem}. "
        "They need root with CAP_SYS_ADMIN, or unprivileged user namespaces."
    )
