"""What keeps the node from this machine, and the comparison that would tell if it did not."""

import os
import subprocess
from pathlib import Path

from tests.pod import host
from tests.pod.isolation import ROOT


def test_node_can_change_neither_the_kernel_nor_the_clone_and_has_no_way_out(node):
    set_by_a_kubelet = ("vm/overcommit_memory", "vm/panic_on_oom", "kernel/panic", "kernel/panic_on_oops")
    paths = [*(Path("/proc/sys", name) for name in set_by_a_kubelet), ROOT, Path("/etc"), Path("/usr")]
    routes = Path("/proc/net/route").read_text().splitlines()[1:]

    assert [path for path in paths if not path.exists() or os.access(path, os.W_OK)] == []
    assert [route.split()[0] for route in routes] == ["pods"]


def test_snapshot_shows_a_new_mount_and_a_changed_sysctl(node, tmp_path):
    before = host.snapshot()

    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", tmp_path], check=True)
    Path("/proc/sys/net/core/somaxconn").write_text("4097")  # It belongs to the node's own network.

    changes = host.snapshot() - before
    assert "sysctl /proc/sys/net/core/somaxconn = 4097" in changes
    assert any(line.startswith("mount") and f" {tmp_path} " in line for line in changes)
