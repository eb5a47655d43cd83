"""Whether a cluster that is being deleted was still wanted."""

from tests.simulation.clock import now
from tests.simulation.world.truth import TERMINAL

_OF_THE_STORE = ("store", "store writes")


def check_unused(court, delete):
    cluster, orders, errand = delete.cluster, delete.orders, delete.process.errand
    if cluster.gone or cluster.state == "STOPPING":
        return
    past_max_age = orders.max_age and now() - cluster.created > orders.max_age
    if errand and errand.cluster and delete.flags != ("--force",):
        _check_ray_was_asked(court, delete, silence_will_do=not delete.flags)
    if past_max_age or "--force" in delete.flags:
        court.tally["allowed: in use, past maxAge"] += bool(
            past_max_age and (cluster.claim or cluster.running_work)
        )
        return
    if cluster.lease:
        _check_lease(court, delete)
    if not delete.flags:
        _check_ray_was_asked(court, delete, silence_will_do=True)
        _check_waits(court, delete)
        _check_work(court, delete)
        _check_claim(court, delete)


def has_proof(world, orders, cluster):
    """Return whether its launcher has said that it is done with it."""
    if orders.leases and cluster.lease and cluster.lease.released:
        return True
    return any(
        f"sf-ray-{row.run_id}" == cluster.name and row.ended and row.ended > cluster.created + 60
        for row in world.records_of(cluster)
        if row.job_id is None
    )


def note_signs_of_life(account, sweep, cluster):
    """Remember what a written plan shows its policy to have heard from Ray."""
    reason, seen = sweep.entries[cluster]["reason"], []
    during = [work for work in cluster.running_work if work.began < sweep.started]
    if reason == "Busy":
        account.known_work.update(during)
    if account.known_work.intersection(during):
        seen.append(sweep.started)
    if reason in ("WithinTTL", "RunLive") and cluster.is_up and sweep.says("IdleProbe") == "True":
        seen += [work.ends for work in cluster.work if work.has_record and work.ends < sweep.started]
    if seen:
        account.last_life[cluster] = max(account.last_life.get(cluster, 0), *seen)


def _check_ray_was_asked(court, delete, silence_will_do):
    running = delete.cluster.is_up and delete.cluster.started <= delete.checked
    unused = "Connected" if delete.line["reason"] == "ConnectedIdle" else "Idle"
    if running and not delete.has_heard(unused, *["Silent"] * silence_will_do):
        court.fail("Ray unheeded", f"{delete}, whose Ray was busy, unclear or not asked")


def _check_lease(court, delete):
    lease = delete.cluster.lease
    if not delete.process.has_store or (lease.is_held and lease.held_since <= delete.checked):
        court.fail("leased", f"{delete}, whose lease was renewed at {lease.written:.0f}s for {lease.ttl}s")
    elif lease.has_holder and delete.line["reason"] == "LeaseLapsed":
        # A holder that wrote nothing for a whole ttl in which the store was well looks like one that died.
        was_hindered = not court.world.spells.none_between(_OF_THE_STORE, lease.written, lease.ended)
        if was_hindered and now() < delete.account.store_was_away + lease.ttl:
            court.fail("leased", f"{delete}, whose holder has had no ttl in which to renew since the outage")
        court.tally["assumed: a holder that could not renew for a whole ttl"] += 1


def _check_waits(court, delete):
    cluster, orders, reason = delete.cluster, delete.orders, delete.line["reason"]
    if (age := now() - cluster.created) < orders.min_age and not has_proof(court.world, orders, cluster):
        court.fail("too young", f"{delete}, which is {age:.0f}s old, and nothing proves that its run ended")
    ttl = {"Idle": orders.idle_ttl, "ConnectedIdle": orders.connected_ttl}.get(reason)
    if ttl and (idle := _idle_for(court, delete)) < ttl - 0.01:
        court.fail("not idle for long enough", f"{delete}, which showed life {idle:.0f}s ago")
    if orders.max_ttl and reason in ("RunFinished", "NoHeader"):
        ends = [row.ended for row in _rows_seen(court, delete) if row.job_id and row.ended]
        own = f"sf-ray-{court.world.records_of(cluster)[0].run_id}" == cluster.name if ends else False
        if own and max(ends) > max(cluster.created + 60, now() - orders.max_ttl):
            court.fail("within maxTTL", f"{delete}, whose last job ended at {max(ends):.0f}s")
    lease = cluster.lease if reason.startswith("Lease") else None
    if orders.max_ttl and lease and lease.written <= delete.checked and now() < lease.ended + orders.max_ttl:
        court.fail("within maxTTL", f"{delete}, whose lease ended at {lease.ended:.0f}s")


def _check_work(court, delete):
    cluster = delete.cluster
    done = _lease_has_ended(delete) or any(row.status in TERMINAL for row in court.world.records_of(cluster))
    for each in cluster.running_work:
        if each.began > delete.checked:
            court.tally["allowed: work began in the gap"] += 1
        elif each in delete.account.known_work or (delete.orders.idle_ttl and not done):
            court.fail("in use", f"{delete}, on which a {each.kind} has run since {each.began:.0f}s")
        else:
            court.tally["assumed: work that Ray never reported"] += 1


def _check_claim(court, delete):
    cluster, orders, claim = delete.cluster, delete.orders, delete.cluster.claim
    if claim and claim.since > delete.checked:
        court.tally["assumed: reused, and no row yet" if claim.since > now() else "allowed: gap"] += 1
    elif _lease_has_ended(delete) and (cluster.lease.has_holder or not (claim and orders.registry)):
        court.tally["assumed: reused after its lease ended"] += bool(claim and not cluster.lease.has_holder)
    elif claim or (cluster.is_up and not orders.registry):
        if orders.idle_ttl and _idle_for(court, delete) >= orders.idle_ttl - 0.01:
            court.tally["allowed: its launcher lives, past idleTTL"] += bool(claim)
        else:
            court.fail("in use", f"{delete}, which is wanted, and is not past idleTTL: {claim}")


def _lease_has_ended(delete):
    lease = delete.cluster.lease
    return delete.orders.leases and lease and (not lease.is_held or lease.held_since > delete.checked)


def _rows_seen(court, delete):
    rows = court.world.latest_records(delete.cluster.project, delete.cluster.name)
    return [row for row in rows if delete.orders.registry and row.written <= delete.checked]


def _idle_for(court, delete):
    cluster = delete.cluster
    if cluster.started is None:
        return 0
    jobs = [work.ends for work in cluster.work if work.has_record and work.began <= delete.checked]
    rows = [row.ended or row.created for row in _rows_seen(court, delete)]
    return now() - max(cluster.started, delete.account.last_life.get(cluster, 0), *jobs, *rows)
