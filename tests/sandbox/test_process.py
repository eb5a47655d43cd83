import os
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ray_reaper.sandbox.process import Child, SandboxError, free_ports

PARENT = """
import pathlib, signal, sys
from ray_reaper.sandbox.process import Child

signal.signal(signal.SIGINT, signal.default_int_handler)
with Child("family", sys.argv[2:], log=pathlib.Path(sys.argv[1]), grace=0.1):
    signal.pause()
"""


class Family:
    """A child and a grandchild that ignore SIGTERM, and hold a pipe open for as long as either lives."""

    def __init__(self, folder):
        pipe = folder / "pipe"
        os.mkfifo(pipe)
        self.reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
        self.command = ["sh", "-c", 'trap "" TERM; exec >"$0"; sleep 60 & echo up; wait', str(pipe)]

    def read(self):
        assert select.select([self.reader], [], [], 30)[0], "the pipe is still held open"
        return os.read(self.reader, 100)


@pytest.fixture
def family(tmp_path):
    family = Family(tmp_path)
    yield family
    os.close(family.reader)


def test_nothing_outlives_the_context(family, tmp_path):
    with Child("family", family.command, log=tmp_path / "log", grace=0.1) as child:
        assert family.read() == b"up\n"

    assert not child.running
    assert family.read() == b""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_parent(family, tmp_path, ending):
    with subprocess.Popen([sys.executable, "-c", PARENT, tmp_path / "log", *family.command]) as parent:
        try:
            assert family.read() == b"up\n"
        finally:
            parent.send_signal(ending)

    assert family.read() == b""


def test_early_exit_is_reported_with_the_end_of_the_log(tmp_path):
    with (
        Child("server", ["sh", "-c", "echo port taken >&2; exit 3"], log=tmp_path / "log") as child,
        pytest.raises(SandboxError, match=r"(?s)server exited with status 3.*port taken"),
    ):
        child.wait_until(lambda: False)


def test_a_free_port_is_none_that_the_kernel_could_give_to_a_connection_meanwhile():
    first_given = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    ports = free_ports(50)
    assert len(set(ports)) == 50 and max(ports) < first_given
