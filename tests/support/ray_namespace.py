"""What runs inside `RayHead`'s namespaces: Ray itself, and the Unix sockets that lead in from outside."""

import fcntl
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

from tests.support.socket_bridge import accepting, bridging, unix_listener

# The namespace is ours alone, so fixed ports are free.
GCS_PORT = 6379
DASHBOARD_PORT = 8265
CLIENT_PORT = 10001

_SIOCGIFFLAGS, _SIOCSIFFLAGS, _IFF_UP = 0x8913, 0x8914, 0x1
_IFREQ = struct.Struct("16sH22x")


def bring_up_loopback_alone() -> None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as control:

        def flags(name):
            return _IFREQ.unpack(fcntl.ioctl(control, _SIOCGIFFLAGS, _IFREQ.pack(name.encode(), 0)))[1]

        if others := [name for _, name in socket.if_nameindex() if name != "lo" and flags(name) & _IFF_UP]:
            sys.exit(f"Ray must have loopback only, but {', '.join(others)} is up too.")
        if not flags("lo") & _IFF_UP:
            fcntl.ioctl(control, _SIOCSIFFLAGS, _IFREQ.pack(b"lo", flags("lo") | _IFF_UP))


def run_driver(connection: socket.socket) -> None:
    driver = [sys.executable, "-m", "tests.support.ray_driver", f"127.0.0.1:{GCS_PORT}"]
    subprocess.run(driver, stdin=connection, stdout=sys.stderr)


def run_notebook(connection: socket.socket) -> None:
    subprocess.run([sys.executable, "-m", "tests.support.ray_notebook"], stdin=connection, stdout=sys.stderr)


def main(folder: Path) -> None:
    bring_up_loopback_alone()
    # Without --include-dashboard it starts too. With it, Ray gives up if that takes a busy machine 20 s.
    options = {
        "node-ip-address": "127.0.0.1",
        "port": GCS_PORT,
        "dashboard-host": "127.0.0.1",
        "dashboard-port": DASHBOARD_PORT,
        "ray-client-server-port": CLIENT_PORT,
        "num-cpus": 1,
        "num-gpus": 0,
        "object-store-memory": 80 * 2**20,
        "temp-dir": folder,
    }
    start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--disable-usage-stats"]
    subprocess.run([*start, *(f"--{name}={value}" for name, value in options.items())], check=True)

    def dashboard():
        return socket.create_connection(("127.0.0.1", DASHBOARD_PORT))

    with (
        accepting(unix_listener(folder / "driver.sock"), run_driver),
        accepting(unix_listener(folder / "notebook.sock"), run_notebook),
        bridging(unix_listener(folder / "dashboard.sock"), dashboard),
    ):
        while not (folder / "stop").exists():
            time.sleep(0.05)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
