"""Whether whoever deletes has the right to."""

from tests.simulation.clock import now
from tests.simulation.world.projects import namespace_of


def check_entitled(court, delete):
    if delete.process.errand:
        _check_command(court, delete)
    else:
        _check_policy(court, delete)
    cluster, errand = delete.cluster, delete.process.errand
    # --force may delete a cluster that names no owner, or no run.
    unproven = cluster.labels == {"app": "scale-forecasting"} or not cluster.name.startswith("sf-ray-")
    vouched = "--force" in delete.flags and delete.orders.registry and unproven
    if (cluster.stranger and not vouched) or (
        errand and errand.cluster and errand.cluster.key != cluster.key
    ):
        court.fail("not its own", f"{delete}")
    if not any(delete.orders.reaches(cluster, since=delete.checked)):
        court.fail("out of scope", f"{delete} under {delete.orders}")
    if not delete.orders.window_is_open and "--force" not in delete.flags:
        court.fail("outside the window", f"{delete}")
    if delete.process.has_store:
        _check_store(court, delete)


def _check_policy(court, delete):
    name, generation = delete.line["policy"], delete.line["generation"]
    if not delete.orders.enforces_in(namespace_of(name)):
        court.fail("dry run", f"{delete} under {delete.orders}")
    if generation not in court.desk.in_force_since(name, delete.gated):
        court.fail("old spec", f"{delete} under generation {generation}")
    if delete.process.locked_until <= delete.gated:
        court.fail("unlocked", f"{delete} without the policy's lock")
    if delete.process.read_damage:
        court.fail("damaged state", f"{delete} in the run that found its state damaged")
    if court.desk.paused_since(delete.gated):
        court.fail("paused", f"{delete} during the pause")
    if court.desk.held_since(delete.cluster, delete.gated):
        court.fail("held", f"{delete}, which has a hold")


def _check_command(court, delete):
    if delete.orders.suspend or not delete.orders.is_well_formed:
        court.fail("dry run", f"{delete} under {delete.orders}")
    if any(hold.covers(delete.cluster, now()) for hold in delete.process.errand.holds):
        court.fail("held", f"{delete}, which the operator would hold")


def _check_store(court, delete):
    if not delete.has_heard("store"):
        court.fail("store unread", f"{delete}, and has no fresh answer from the store")
    if court.world.store_paused_since <= delete.checked:
        court.fail("paused", f"{delete} during the store's pause")
    if (keeps := delete.cluster.keeps) and now() < keeps[-1].until:
        if keeps[-1].since <= delete.checked:
            court.fail("kept", f"{delete}, which its owner keeps")
        court.tally["allowed: a keep landed in the gap"] += 1
