"""All that may excuse a delete that does harm: `maxAge`, `--force`, and what no caller could have known.

Each gives its physical reason. That the product's rules allow a delete is never one.
"""

import math

from tests.simulation.clock import now
from tests.simulation.world.spells import CHANGE

LAST_LOOK = 45  # a dashboard may take 30 s to answer, and the delete is sent within 15 s more
_SAVING = 60  # from a look until the sweep that it belongs to has been written down
_LONGEST_INTERVAL = 120
_FINDING = 16 * 60  # until a search of a folder shows that a project has moved
_OF_SAVING = (CHANGE, "kubernetes", "status", "store", "store writes")
_OF_USE = ("had work", "had a living holder", "was used within its TTL")


def it_was_past_max_age(deletion, harm):
    """The policy or a label says that the cluster goes at this age, in use or not. Protections still bind."""
    max_age = deletion.orders.max_age
    return harm.kind in _OF_USE and max_age and now() - deletion.cluster.created > max_age


def it_was_forced(deletion, harm):
    """A person has named the cluster, and said that it goes, in use or not. Protections still bind."""
    return harm.kind in _OF_USE and "--force" in deletion.flags


def it_began_after_the_last_look(deletion, harm):
    """Vertex AI has no conditional delete, so the world can change between the last answer and the delete."""
    return harm.since > now() - LAST_LOOK


def ray_never_showed_the_work(deletion, harm):
    """A dashboard that is down looks like one that is dead, and Ray can be seen in no other way.

    Asking again can tell them apart, so the caller must have asked as often as its owner told it to,
    unless it was turned away for good. Nor may anybody whose records it can read have seen the work.
    """
    cluster, caller = deletion.cluster, deletion.caller
    # An open notebook's earlier cells count only because it is open.
    work = {"had work": harm.cause, "was used within its TTL": cluster.notebook}.get(harm.kind)
    if work is None or _last_known(deletion, work) > -math.inf:
        return False
    asked = [look for look in cluster.looks if look.answer != "listed" and _is_own(look, caller)]
    last = {look.answer for look in asked if look.at >= now() - LAST_LOOK}
    left = min((claim.until for claim in cluster.claims if claim.until <= now()), default=0)
    unwanted = [look for look in asked if look.at >= left]
    times = deletion.orders.confirmations + 1 if caller.desk else 2
    silences = sum(look.answer in ("silent", "refused") for look in unwanted)
    return "refused" in last or ("silent" in last and silences >= 2 and len(unwanted) >= times)


def the_use_left_no_trace(deletion, harm):
    """Ray keeps no record of an application that had no replica, and its other records can be deleted.

    Vertex AI shows only a cluster's present state and size. So such a use is known only as far as somebody
    was there to see it, and could write that down where the caller can read it.
    """
    is_use = harm.kind == "was used within its TTL"
    return is_use and now() - _last_known(deletion, harm.cause) >= harm.ttl - 0.01


def the_holder_could_not_renew(deletion, harm):
    """A holder that is cut off from the store for a whole ttl leaves the same objects as one that died.

    But whoever sweeps again and again writes there too, and so can tell when the store refuses everyone.
    """
    if harm.kind != "had a living holder" or (lease := harm.cause).is_held:
        return False
    noticed_in = deletion.orders.interval + _SAVING
    return not deletion.caller.desk or not any(
        spell.cause == "store writes"
        and spell.is_total
        and spell.since < lease.ended
        and spell.until > now() - lease.ttl
        and min(spell.until, now() - LAST_LOOK) - spell.since > noticed_in
        for spell in deletion.world.spells
    )


def the_caller_knew_of_no_store(deletion, harm):
    """A keep or a pause that is in a store cannot be found by a caller that was never told of that store."""
    return harm.written_in == "the store" and not _knows_of_the_store(deletion)


def word_had_not_reached_the_caller(deletion, harm):
    """A hold or an emergency stop lies with one sweeper's policies.

    Anyone else learns of it by being handed them, or once that sweeper has been able to copy it to a store.
    """
    desk, caller = harm.written_in, deletion.caller
    if desk in (None, "the store", caller.desk):
        return False

    def was_written_down_by(moment):
        calm = deletion.world.spells.longest_calm(_OF_SAVING, harm.since, moment)
        return calm > _LONGEST_INTERVAL + _SAVING

    # A hold is in a policy's spec, but an emergency stop is only in the status that the operator writes.
    is_hold = harm.kind == "was protected"
    was_in_the_file = harm.since <= caller.started if is_hold else was_written_down_by(caller.started)
    was_handed_over = caller.errand and caller.errand.handed is desk and was_in_the_file
    return not (was_handed_over or (_knows_of_the_store(deletion) and was_written_down_by(now() - LAST_LOOK)))


EXCUSES = (
    it_was_past_max_age,
    it_was_forced,
    it_began_after_the_last_look,
    ray_never_showed_the_work,
    the_use_left_no_trace,
    the_holder_could_not_renew,
    the_caller_knew_of_no_store,
    word_had_not_reached_the_caller,
)


def _knows_of_the_store(deletion):
    """A sweeper that has lost its setting has had it, and the operator can name its store in a status."""
    caller = deletion.caller
    return caller.has_store or (deletion.world.has_store and bool(caller.desk or caller.errand.has_status))


def _is_own(look, caller):
    return look.by is caller or (caller.desk is not None and look.by.desk is caller.desk)


def _last_known(deletion, use):
    """Return the latest moment at which the caller could know the use to have been going on."""
    if use.has_record and use.ends <= now():
        return use.ends
    looks = (look for look in deletion.cluster.looks if _could_show(deletion, look, use))
    return max(
        (
            min(look.at, use.ends) if use.kind != "growth" else use.ends
            for look in looks
            if _is_on_record(deletion, look)
        ),
        default=-math.inf,
    )


def _could_show(deletion, look, use):
    if use.kind == "growth":  # the old size is enough, since the caller sees the new one itself
        return look.answer == "listed" and look.at < use.began
    if use.kind == "reboot":
        return look.answer == "listed" and use.began < look.at < use.ends
    if look.answer == "listed":
        # Not having asked is no excuse: whoever listed the cluster could have, and Ray would have answered.
        return (
            use.began < look.at < use.ends - _SAVING
            and deletion.cluster.dashboard == "answers"
            and deletion.world.spells.none_between(("ray", "list", "projects"), look.at, look.at + _SAVING)
        )
    if look.answer == "busy" or (look.answer, use.kind) == ("connected", "notebook"):
        return use.began < look.at < use.ends
    return look.answer in ("idle", "connected") and use.ends <= look.at < use.erased


def _is_on_record(deletion, look):
    """Return whether the caller can have learnt of what was seen then.

    A command may have no right to write, and so leaves no record. A sweeper's record needs a place that both
    can reach, and a moment without a crash or an outage. It is lost if it is damaged, or its policy deleted.
    """
    witness, caller, cluster = look.by, deletion.caller, deletion.cluster
    if not witness.desk:
        return witness is caller and look.answer != "listed"
    saved = min(look.at + _SAVING, witness.exited)
    policies = witness.desk.sweeping(cluster, look.at, _FINDING)
    return (
        (witness.desk is caller.desk or (witness.has_store and _knows_of_the_store(deletion)))
        and saved <= now()
        and deletion.world.spells.none_between(_OF_SAVING, look.at - _SAVING, saved)
        # A listing does not name its policy, so every policy that may have made it must have kept the record.
        and bool(policies)
        and all(
            selects and witness.desk.has_kept_records(name, look.at) for name, selects in policies.items()
        )
    )
