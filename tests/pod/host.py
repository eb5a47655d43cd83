"""What a kubelet would change on this machine if its isolation failed."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from tests.pod.isolation import HOST_IDS, own_cgroup

# The kernel moves these by itself.
_COUNTERS = {"/proc/sys/kernel/ns_last_pid", "/proc/sys/kernel/perf_event_max_sample_rate"}
_KUBERNETES_FOLDERS = (
    "/etc/cni",
    "/opt/containerd",
    "/run/containerd",
    "/run/netns",
    "/var/lib/cni",
    "/var/lib/containerd",
    "/var/lib/containers",
    "/var/lib/kubelet",
    "/var/log/pods",
)


def snapshot():
    """A line for each fact. Other programs' processes and cgroups come and go, and are left out."""
    return {
        *(f"mount {line}" for line in Path("/proc/self/mountinfo").read_text().splitlines()),
        *(f"link {name}" for _, name in socket.if_nameindex()),
        *(f"cgroup {path}" for path in own_cgroup().glob("*/") if _owner(path) in HOST_IDS),
        *(f"process {path.name}" for path in Path("/proc").glob("[0-9]*") if _owner(path) in HOST_IDS),
        *(f"folder {path}" for path in _KUBERNETES_FOLDERS if os.path.exists(path)),
        *_sysctls(),
    }


def _owner(path):
    with suppress(FileNotFoundError, ProcessLookupError):
        return path.stat().st_uid
    return None


def _sysctls():
    for path in Path("/proc/sys").rglob("*"):
        with suppress(OSError):  # Some cannot be read until they are set.
            if path.is_file() and path.stat().st_mode & 0o600 == 0o600 and str(path) not in _COUNTERS:
                yield f"sysctl {path} = {path.read_text().strip()}"
