"""What runs inside `LocalGoogle`'s namespaces: a command, and the proxy's port, which is its only way out."""

import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.support.ray_namespace import bring_up_loopback_alone
from tests.support.socket_bridge import bridging, unix_connection

PROXY_PORT = 3128  # The namespace is ours alone, so a fixed port is free.


def main(proxy: str, folder: str, *command: str) -> int:
    bring_up_loopback_alone()
    # The command may need the proxy after Ctrl-C. Unlike SIG_IGN, a handler is not inherited.
    signal.signal(signal.SIGINT, lambda *_: None)
    with bridging(socket.create_server(("127.0.0.1", PROXY_PORT)), lambda: unix_connection(Path(proxy))):
        return subprocess.run(command, cwd=folder).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
