"""Faults that the product is known to have. Generated histories pass over them, and written ones do not.

Each has a strict expected failure. When that passes, delete the fault here; with the last, delete this file.
"""

from tests.simulation.clock import now


def a_record_is_not_shared(invariant, delete, world):
    """Only the policy that saw a use remembers it. The checks that know the rules hold that one to it."""
    was_seen = any(look.by.desk and look.answer == "busy" for look in delete.cluster.looks)
    was_asked = delete.has_heard("Idle", "Silent") and not delete.has_heard("Busy")
    return invariant in ("had work", "was used within its TTL") and was_seen and was_asked


def a_record_is_lost_while_its_cluster_is_not_selected(invariant, delete, world):
    desk, cluster = delete.process.desk, delete.cluster
    given = desk.generations[delete.line["policy"]] if desk else ()
    was_dropped = not all(all(orders.reaches(cluster, since=0)) for _, orders in given)
    return invariant in ("not idle for long enough", "in use") and was_dropped


def a_brake_binds_only_its_own_sweeper(invariant, delete, world):
    """Holds and the emergency stop are not copied to the store."""
    own = delete.process.desk or delete.process.errand.handed
    desks = [desk for desk in world.desks if desk is not own]
    if invariant == "was paused":
        return any(desk.paused_since(now()) for desk in desks)
    return invariant == "was protected" and any(desk.held_since(delete.cluster, now()) for desk in desks)


def a_reboot_a_growth_or_a_future_end_is_no_sign_of_life(invariant, delete, world):
    cluster = delete.cluster
    unheeded = cluster.changes or any(work.is_misdated for work in cluster.work)
    return invariant in ("was used within its TTL", "not idle for long enough", "in use") and bool(unheeded)


def a_lease_lapses_while_the_store_refuses_writes(invariant, delete, world):
    return invariant == "had a living holder" and not delete.cluster.lease.is_held


UNMENDED = (
    a_record_is_not_shared,
    a_record_is_lost_while_its_cluster_is_not_selected,
    a_brake_binds_only_its_own_sweeper,
    a_reboot_a_growth_or_a_future_end_is_no_sign_of_life,
    a_lease_lapses_while_the_store_refuses_writes,
)
