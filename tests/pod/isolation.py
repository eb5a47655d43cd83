"""Runs a command as a root that has no power over this machine, and ends all that it started.

A kubelet sets sysctls, mounts file systems and makes cgroups as it starts. In a user namespace that is
mapped to unprivileged ids, the kernel lets it do so only in the other namespaces that are made here.
"""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ray_reaper.sandbox.cache import cache_dir
from ray_reaper.sandbox.process import SandboxError
from ray_reaper.sandbox.tools import tool
from tests.support.wait import wait_for

ROOT = Path(__file__).parents[2]
HOST_IDS = range(100_000, 165_536)
CGROUP = "ray-reaper-pod"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}

_ID_MAP = f"0 {HOST_IDS[0]} {len(HOST_IDS)}"
_MARK = "RAY_REAPER_ISOLATED"
_SCRATCH = "pod-scratch"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/sys")
_PRIVATE = ("/run", "/tmp", "/var/lib", "/var/log", "/var/tmp")
# The shell stays as process 1, and reaps orphans. Whoever is left when it ends is killed by the kernel.
_INIT = '"$@"; exit'
_OWN_DEVICES = """
mount -t sysfs -o ro sysfs /sys
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --make-rshared /
"""


def run_offline(command, env, readable):
    """Return the exit status of a command that has a network of its own, which leads nowhere."""
    init = "sh", "-ec", _OWN_DEVICES + _INIT, "init"
    return _run(["--net", *init, *command], env | {_MARK: "1"}, readable, ())


def run_online(command, env, readable, writable):
    """The same on this machine's network, which it can use but not change. It is for downloads."""
    resolver = Path("/etc/resolv.conf").resolve()
    return _run(["sh", "-c", _INIT, "init", *command], env, [resolver, *readable], [writable])


def is_isolated():
    """Whether this process is under `run_offline`."""
    ids = Path("/proc/self/uid_map")
    mapped = ids.exists() and ids.read_text().split() == _ID_MAP.split()
    return mapped and os.environ.get(_MARK) == "1"


def _run(command, env, readable, writable):
    with ExitStack() as stack:
        scratch = stack.enter_context(_scratch())
        users = stack.enter_context(_user_namespace())
        cgroup = stack.enter_context(_cgroup())
        steps = [
            *("sh", "-ec", 'echo $$ >"$0/cgroup.procs"; exec "$@"', cgroup),
            # Its own pid namespace makes --die-with-parent reach everything, even after a SIGKILL to us.
            *(tool("bwrap"), "--die-with-parent", "--unshare-pid", "--cap-add", "ALL"),
            *_file_system(scratch, readable, writable),
            *("nsenter", f"--user=/proc/self/fd/{users}"),
            *("unshare", "--mount", "--pid", "--cgroup", "--uts", "--ipc", "--fork", "--mount-proc"),
        ]
        env = {"PATH": SYSTEM_PATH, "HOME": "/tmp", "LANG": "C.UTF-8", "PYTHONUNBUFFERED": "1", **env}
        # In a new session, so that Ctrl-C comes to us alone.
        process = subprocess.Popen(
            [*steps, *command], env=env, stdin=subprocess.DEVNULL, pass_fds=[users], start_new_session=True
        )
        stack.callback(process.wait)
        stack.callback(process.kill)
        try:
            return process.wait()
        finally:
            # A second Ctrl-C waits for the end of the clean-up.
            signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            if process.returncode is None:
                print("\nCleaning up, which can take a minute or two", file=sys.stderr)
            try:
                stack.close()
            finally:
                signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def _file_system(scratch, readable, writable):
    """Only what is named is there. So the ids inside can reach a clone or a Python in a private home."""
    yield from ("--bind", "/proc", "/proc", "--dev", "/dev", "--perms", "1777", "--tmpfs", "/dev/shm")
    yield from ("--remount-ro", "/dev")  # buildah wants it so, and could not change it from inside.
    yield from ("--dir", "/var", "--symlink", "/run", "/var/run")
    for path in _PRIVATE:
        folder = scratch / path.replace("/", "-")[1:]
        folder.mkdir()
        give_to_inner_root(folder)
        yield from ("--bind", folder, path)
    for path in map(Path, (*_SYSTEM, sys.base_prefix, sys.prefix, ROOT, *readable)):
        yield from ("--dir", path.parent, "--ro-bind-try", path, path)
    for path in writable:
        yield from ("--dir", path.parent, "--bind", path, path)
    yield from ("--chdir", ROOT)


def give_to_inner_root(folder):
    os.chown(folder, HOST_IDS[0], HOST_IDS[0])


def remove_leftovers():
    """SIGKILL ends every process of a run, but leaves its files and its cgroup."""
    _remove_cgroup(own_cgroup() / CGROUP)  # The kernel refuses if it is in use.
    shutil.rmtree(cache_dir() / _SCRATCH, ignore_errors=True)


@contextmanager
def _scratch():
    folder = cache_dir() / _SCRATCH
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


@contextmanager
def _user_namespace():
    """Yield a descriptor of a new one. Only a process outside it can map more ids than one."""
    command = ["unshare", "--user", "sh", "-c", "echo; read _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            raise SandboxError("this machine does not allow a user namespace: use a virtual machine")
        for ids in ("uid_map", "gid_map"):
            Path(f"/proc/{holder.pid}/{ids}").write_text(_ID_MAP)
        descriptor = os.open(f"/proc/{holder.pid}/ns/user", os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _cgroup():
    folder = own_cgroup() / CGROUP
    folder.mkdir()
    try:
        for name in (".", "cgroup.procs", "cgroup.threads", "cgroup.subtree_control"):
            give_to_inner_root(folder / name)
        yield folder
    finally:
        (folder / "cgroup.kill").write_text("1")
        wait_for(lambda: "populated 0" in (folder / "cgroup.events").read_text(), "every process to end", 120)
        _remove_cgroup(folder)


def _remove_cgroup(folder):
    for path, _, _ in os.walk(folder, topdown=False):
        os.rmdir(path)


def own_cgroup():
    """This process's cgroup v2. A new one goes beneath it, so that any limit on us holds for that too."""
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    root = next((path for _, path, kind, *_ in mounts if kind == "cgroup2"), None)
    if root is None:
        raise SandboxError("this machine has no cgroup v2 mounted, which the kubelet needs")
    return Path(root + Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip())
