"""A notebook for `RayHead`, connected through Ray Client. Its standard input is a socket.

For each line it runs the cell of that name and answers "done". It exits when the socket is shut.
"""

import runpy
import socket
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from unittest.mock import MagicMock, patch

import ray
from ray.util import placement_group, remove_placement_group

_held = ExitStack()  # ends what the cells have left running
_variables = []


def train():
    while True:
        time.sleep(0.1)


def add():
    return 1 + 1


class Model:
    def ping(self):
        pass


def _start(**options):
    task = ray.remote(train).options(max_retries=0, **options).remote()
    _held.callback(ray.cancel, task)


def start_task():
    _start()


def start_task_without_cpu():
    _start(num_cpus=0)


def start_task_without_events():
    _start(enable_task_events=False)


def start_task_that_waits_for_a_node():
    _start(num_gpus=1)


def reserve_placement_group():
    _held.callback(remove_placement_group, placement_group([{"CPU": 1}]))


def start_actor():
    model = ray.remote(Model).remote()
    ray.get(model.ping.remote())
    _held.callback(ray.kill, model)


def run_tasks(count):
    quick = ray.remote(add)
    ray.get([quick.remote() for _ in range(int(count))])


def keep_an_object():
    _variables.append(ray.put(bytes(1 << 20)))


def start_ray_data_housekeeping():
    """Start Ray Data's own actor from its source, but purging five times a second, not every two minutes.

    Ray Data itself cannot be imported without pandas.
    """
    source = Path(ray.__file__).with_name("data") / "_internal/execution/autoscaling_requester.py"
    with patch.dict(sys.modules, {"ray.data.context": MagicMock()}):
        start = runpy.run_path(str(source))["get_or_create_autoscaling_requester_actor"]
    start.__globals__["PURGE_INTERVAL"] = 0.2
    _variables.append(requester := start())
    ray.get(requester.request_resources.remote({}, "dataset-1"))
    _held.callback(ray.kill, requester)


def interrupt():
    _held.close()


def connect(address):
    # About one connection in fourteen fails at its start, by a fault in Ray.
    for _ in range(3):
        with suppress(ConnectionError):
            return ray.init(address, namespace="user")
        ray.shutdown()
    return ray.init(address, namespace="user")


def main():
    with socket.socket(fileno=sys.stdin.fileno()) as connection, connection.makefile() as lines:
        for line in lines:
            cell, *arguments = line.split()
            globals()[cell](*arguments)
            connection.sendall(b"done\n")
        interrupt()
        ray.shutdown()


if __name__ == "__main__":
    main()
