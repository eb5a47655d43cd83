"""Which clusters a policy's owner would by now expect to be gone. Where that is arguable, they would not."""

import math

from tests.simulation.checks.court import FOUND_FOR
from tests.simulation.process import PROCESS
from tests.simulation.world.launchers import ROW_AFTER_LAST_RENEWAL
from tests.simulation.world.orders import Hold
from tests.simulation.world.projects import ALLOWANCES, Scope
from tests.simulation.world.truth import TERMINAL

SLACK = 60  # for the launchers' clocks, and the length of a sweep


def orphans_of(court, sweep):
    orders, moment = sweep.orders, sweep.started
    holds = set().union(*(desk.possible_holds() for desk in court.world.desks))
    # Nobody can tell what a namespace that cannot be listed holds, in the projects that it may name.
    forbidden = (namespace for desk in court.world.desks for namespace in desk.forbidden)
    holds |= {Hold(Scope(ALLOWANCES[namespace]), "*", math.inf) for namespace in forbidden}

    def is_orphan(cluster):
        held = (h for h in holds if h.fits(cluster, 0) and _may_bind(court, h, orders, cluster, moment))
        freed = max((each.until for each in (*held, *cluster.keeps[-1:])), default=0)
        # Some waits run from a sweep, and none is owed while it is protected or before the weather clears.
        watched = max(court.weather.calm_since, freed, cluster.site.standing.since) + orders.interval
        return freed < moment and _is_due(court, orders.for_cluster(cluster), cluster, moment, watched)

    return [
        cluster
        for cluster in court.world.clusters.values()
        if cluster.created < moment - SLACK
        and not (cluster.stranger or cluster.state == "STOPPING")
        and all(orders.reaches(cluster, since=moment - SLACK))
        and all(each.access == "open" for each in cluster.site.standings_since(moment - SLACK))
        and is_orphan(cluster)
    ]


def _may_bind(court, hold, orders, cluster, moment):
    if any(hold.scope.has(cluster.site, since=moment - FOUND_FOR)):
        return True
    if court.weather.last_fault.get("projects", -math.inf) < moment - FOUND_FOR:
        return False
    if hold.scope.searches or hold.scope.exclude:
        return True
    # An id cannot be told from a number until an answer has shown either with the other.
    by_number = cluster.project not in orders.scope_or_project.names
    unknown = [
        name for name in hold.scope.names if not name.isdigit() and not PROCESS.get().knew(name, moment)
    ]
    return by_number and bool(unknown) and not PROCESS.get().knew(cluster.project, moment)


def _is_due(court, orders, cluster, moment, watched):
    age = moment - cluster.created - SLACK
    if orders.max_age and age > orders.max_age:
        return True
    # These signs of life count from the sweep that finds them.
    changed = max((each.ends for each in cluster.changes), default=-math.inf) + orders.interval
    misdated = max((each.ends for each in cluster.work if each.is_misdated), default=0) + orders.interval
    if cluster.state in ("UPDATING", "REBOOTING") or moment < cluster.steady_since + SLACK:
        return False
    running, lease = cluster.state == "RUNNING", cluster.lease
    worked = max((work.ends for work in cluster.work), default=0) if running else 0
    if running and (moment < worked + SLACK or cluster.dashboard == "is unclear"):
        return False
    rows = court.world.latest_records(cluster.project, cluster.name) if orders.registry else []
    if lease:
        ended = lease.written if lease.released else max(lease.written, watched) + lease.ttl
        if lease.has_holder or not court.world.has_store or moment < ended + SLACK:
            return False
        if lease.ended < cluster.created:
            return False  # its holder could not write, and nobody can tell that the lease is this cluster's
        if orders.leases and not cluster.notebook:
            stirred = court.world.stirred[cluster.project, cluster.name] > lease.holder_left
            # Such a row may be another launcher's, and a status that nobody knows may mean anything.
            newer = lease.written + (0 if lease.released else ROW_AFTER_LAST_RENEWAL)
            doubtful = any(
                row.status not in (*TERMINAL, "RUNNING")
                or (row.created >= newer and (row.job_id or row.status == "RUNNING"))
                for row in rows
            )
            waited = moment > ended + SLACK + (orders.max_ttl or 0) and (
                lease.released or age > orders.min_age
            )
            return waited and not (doubtful or (stirred and orders.registry))
    # A row is a sign of life under every policy, since those that read the registry share what they see.
    # A runtime can put its end after its last write.
    signs = (max(row.written, row.ended or 0) + SLACK for row in court.world.records_of(cluster))
    life = max(worked, cluster.started or 0, watched, changed, misdated, *signs)
    idle = bool(orders.idle_ttl and running and cluster.dashboard == "answers")
    if running and cluster.notebook:
        # A cell whose end Ray does not give counts from the sweep that finds it.
        unused = moment - life - orders.interval > orders.connected_ttl + SLACK
        return idle and unused and age > orders.min_age and not orders.max_ttl
    idle = idle and moment - life > orders.idle_ttl + SLACK
    if not orders.registry:
        return idle and age > orders.min_age
    return _is_due_by_the_registry(court.world, orders, cluster, moment, rows, idle, watched)


def _is_due_by_the_registry(world, orders, cluster, moment, rows, idle, watched):
    age = moment - cluster.created - SLACK
    if orders.ignores_emitted is not False:
        rows = [
            row for row in rows if row.status != "EMITTED" or moment < row.created + orders.min_age + SLACK
        ]
    if any(row.status not in TERMINAL for row in rows):
        return age > orders.min_age and (idle or _is_superseded(world, orders, cluster, moment))
    quiet = moment - world.stirred.get((cluster.project, cluster.name), 0) - SLACK
    if any(row.job_id for row in rows) and quiet < orders.min_age:
        return False
    if orders.max_ttl and min(quiet, moment - watched) < orders.max_ttl + 2 * orders.min_age:
        return False
    own = [row for row in rows if f"sf-ray-{row.run_id}" == cluster.name and row.job_id is None]
    if cluster.signed_off and quiet > 0 and own and own[0].ended and own[0].ended > cluster.created + SLACK:
        return True
    heard = idle or not (orders.idle_ttl and cluster.state == "RUNNING")
    # With no header to go by, it may be a launch that writes its header once the cluster is up.
    up_for = moment - (cluster.started or cluster.created) - SLACK if cluster.state != "PROVISIONING" else 0
    # A query cannot see a row that lands after it has begun.
    in_use = any(row.landed < moment for rows in world.records[cluster.project].values() for row in rows)
    return in_use and quiet > 0 and up_for > orders.min_age and heard


def _is_superseded(world, orders, cluster, moment):
    keys = ((cluster.project, region, cluster.name) for region in orders.regions)
    # A sweep knows the successor's state only as it was when the sweep listed it.
    return cluster.state == "ERROR" and any(
        other.state == "RUNNING"
        and other.created > cluster.created
        and max(other.started, other.steady_since) < moment - SLACK
        for other in filter(None, map(world.clusters.get, keys))
    )
