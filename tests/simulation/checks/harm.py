"""The check that knows only the world, and none of the product's rules.

A delete does harm if the cluster had work, or a living holder, or was used within its TTL, or was protected
or paused anywhere. All that may excuse it is in excuses.py. Neither file imports the product.
"""

import math
from typing import NamedTuple

from tests.simulation.checks.excuses import EXCUSES
from tests.simulation.clock import now
from tests.simulation.world.truth import TERMINAL


class Deletion(NamedTuple):
    world: object
    cluster: object
    caller: object  # a process
    orders: object  # what the caller's owner asked of it, with the lifetime that the cluster's labels give it
    flags: tuple[str, ...]


class Harm(NamedTuple):
    kind: str
    since: float
    cause: object
    written_in: object = None  # of a protection or a pause: "the store", or a desk
    ttl: float = 0  # of a use


def harms_of(deletion):
    """Yield each harm that the delete does, with the name of what excuses it, or None."""
    if not (deletion.cluster.gone or deletion.cluster.state == "STOPPING"):
        for harm in _harms(deletion):
            yield harm, next((each.__name__ for each in EXCUSES if each(deletion, harm)), None)


def _harms(deletion):
    world, cluster, lease = deletion.world, deletion.cluster, deletion.cluster.lease
    for work in cluster.running_work:
        yield Harm("had work", work.began, work)
    if lease and lease.has_holder:
        yield Harm("had a living holder", lease.held_since if lease.is_held else -math.inf, lease)
    ttl, since = _ttl(deletion), -math.inf
    if notebook := cluster.notebook:
        # An open notebook is work, until it has run nothing for as long as its owner was promised.
        ttl, since = (
            math.inf if "--drain" in deletion.flags else deletion.orders.connected_ttl,
            notebook.began,
        )
        if now() - since < ttl - 0.01:
            yield Harm("had work", since, notebook)
    for use in (*cluster.work, *cluster.changes) if ttl else ():
        if now() - use.ends < ttl - 0.01 and use not in cluster.running_work:
            yield Harm("was used within its TTL", max(use.began, since), use, ttl=ttl)
    if "ray-reaper-keep" in cluster.labels:
        yield Harm("was protected", -math.inf, "its label")
    if cluster.keeps and now() < cluster.keeps[-1].until:
        yield Harm("was protected", cluster.keeps[-1].since, "a keep", "the store")
    if world.store_is_paused:
        yield Harm("was paused", world.store_paused_since, "the store's pause", "the store")
    for desk in world.desks:
        if (since := desk.hold_began(cluster)) is not None:
            yield Harm("was protected", since, "a hold", desk)
        if desk.paused_since(now()):
            yield Harm("was paused", desk.pauses[-1][0], "the emergency stop", desk)


def _ttl(deletion):
    """Return for how long after a use the cluster is promised to its users.

    That promise ends when its launcher gives it up, or when a person names it and asks for it to be drained.
    """
    cluster, orders, lease = deletion.cluster, deletion.orders, deletion.cluster.lease
    headers = (row for row in deletion.world.records_of(cluster) if row.job_id is None)
    run_ended = orders.registry and any(row.status in TERMINAL for row in headers)
    lease_ended = orders.leases and lease and not (lease.has_holder and lease.is_held)
    return None if run_ended or lease_ended or "--drain" in deletion.flags else orders.idle_ttl
