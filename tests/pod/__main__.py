"""`make pod`: build the images, then run this folder's tests in isolation. Arguments go to pytest."""

import fcntl
import os
import re
import signal
import subprocess
import sys
from functools import partial

from ray_reaper.sandbox.cache import cache_dir, cached
from ray_reaper.sandbox.process import SandboxError
from ray_reaper.sandbox.tools import fetch_tools, tool
from tests.pod import host
from tests.pod.isolation import (
    ROOT,
    STOP_SIGNALS,
    SYSTEM_PATH,
    give_to_inner_root,
    remove_leftovers,
    run_offline,
    run_online,
)

_TOOLS = (
    "buildah",
    "runc",
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
    "kubectl",
    "helm",
)


def main(arguments):
    if sys.platform != "linux" or os.geteuid() != 0:
        sys.exit("make pod needs root on Linux, to give a kubelet ids and a cgroup of its own: sudo make pod")
    os.umask(0o022)  # The ids inside must be able to read the cache.
    for number in STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    cache_dir().mkdir(parents=True, exist_ok=True)
    with (cache_dir() / "pod.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            sys.exit("another make pod is running: wait for it to end")
        try:
            remove_leftovers()
        except (SandboxError, OSError) as error:
            sys.exit(f"make pod cannot start: {error}")
        before = host.snapshot()
        try:
            status = _build_and_test(arguments)
        except SandboxError as error:
            status = str(error)
        except KeyboardInterrupt:
            status = 130
        after = host.snapshot()
    if before != after:
        changes = [f"- {line}" for line in before - after] + [f"+ {line}" for line in after - before]
        sys.exit("\n".join(["This run, or another program, has changed the machine:", *sorted(changes)]))
    print("This machine's mounts, cgroups, sysctls, links and processes are as they were.")
    sys.exit(status)


def _build_and_test(arguments):
    fetch_tools("bwrap", *_TOOLS)
    commit = last_release()
    released = cached(f"release-{commit}", partial(_check_out, commit))
    own_cache = cache_dir() / "pod"
    own_cache.mkdir(exist_ok=True)
    give_to_inner_root(own_cache)

    folders = [str(tool(name).parent) for name in _TOOLS]
    readable = [cache_dir(), *folders]
    env = {"RAY_REAPER_CACHE": str(own_cache), "PATH": os.pathsep.join([*folders, SYSTEM_PATH])}

    build = [sys.executable, "-m", "tests.pod.images", ROOT, released]
    downloads = {name: value for name, value in os.environ.items() if _is_for_downloads(name)}
    if status := run_online(build, env | downloads, [*readable, "/var/lib/dpkg"], own_cache):
        return status
    pytest = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "--verbose", "tests/pod", *arguments]
    return run_offline(
        pytest,
        env | {"POD_RELEASED_SOURCE": str(released), "HYPOTHESIS_STORAGE_DIRECTORY": "/tmp/hypothesis"},
        readable,
    )


def _is_for_downloads(variable):
    return variable == "UV_DEFAULT_INDEX" or variable.lower().endswith("_proxy")


def last_release():
    """The commit that the newest folder of tests/release/ was recorded from."""
    scripts = ROOT.glob("tests/release/*/record.py")
    newest = max(scripts, key=lambda path: [int(part) for part in path.parent.name.split(".")])
    return re.search(r"commit ([0-9a-f]{7,40})\b", newest.read_text())[1]


def _check_out(commit, folder):
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode != 0:
        cause = archive.stderr.decode(errors="replace").strip()
        raise SandboxError(f"git cannot give the last release, {commit} ({cause}): use a full clone")
    subprocess.run(["tar", "--extract", "--directory", folder], input=archive.stdout, check=True)


if __name__ == "__main__":
    main(sys.argv[1:])
