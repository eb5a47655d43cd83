"""A Ray driver for `RayHead`. Its standard input is a socket.

It reads an action and its arguments, does it, answers "done", and exits when the socket is shut.
"""

import socket
import sys
import threading
from contextlib import suppress

import ray


@ray.remote(num_cpus=0)
class Counter:
    def ping(self):
        pass

    def block(self):
        threading.Event().wait()


def connect():
    pass


def create_actor(name):
    counter = Counter.options(name=name, lifetime="detached").remote()
    ray.get(counter.ping.remote())


def own_actor(name):
    ray.init(namespace="user")
    counter = Counter.options(name=name).remote()
    ray.get(counter.block.remote())


def leave_dead_actors(count):
    # No node has this resource, so they die without ever costing a process.
    for _ in range(int(count)):
        ray.kill(Counter.options(resources={"nowhere": 1}).remote())


def kill_actor(name):
    ray.kill(ray.get_actor(name))


def deploy_app(name):
    from ray import serve

    @serve.deployment(ray_actor_options={"num_cpus": 0}, graceful_shutdown_wait_loop_s=0.1)
    class Model:
        def __call__(self, request):
            return "ok"

    serve.run(Model.bind(), name=name, route_prefix=f"/{name}")


def deploy_app_scaled_to_zero(name):
    from ray import serve

    @serve.deployment(autoscaling_config={"min_replicas": 0, "initial_replicas": 0, "max_replicas": 1})
    class Model:
        pass

    serve.run(Model.bind(), name=name, route_prefix=f"/{name}")


def deploy_app_that_fails(name):
    from ray import serve

    @serve.deployment(ray_actor_options={"num_cpus": 0})
    class Model:
        def __init__(self):
            raise FileNotFoundError("weights.pt")

    with suppress(RuntimeError):
        serve.run(Model.bind(), name=name, route_prefix=f"/{name}")


def delete_app(name):
    from ray import serve

    serve.delete(name)


def shut_down_serve():
    from ray import serve

    serve.shutdown()


def main(address):
    with socket.socket(fileno=sys.stdin.fileno()) as connection, connection.makefile() as lines:
        action, *arguments = lines.readline().split()
        ray.init(address, namespace="user")
        globals()[action](*arguments)
        connection.sendall(b"done\n")
        lines.read()
        ray.shutdown()


if __name__ == "__main__":
    main(sys.argv[1])
