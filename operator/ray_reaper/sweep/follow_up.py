"""Deletes that end after the sweep, or the process, that sent them."""

from contextlib import suppress
from datetime import timedelta

from ray_reaper.api.status import Outcome, Verdict
from ray_reaper.cloud.calls.rate_limit import Purpose
from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.cluster import Identity, RayCluster
from ray_reaper.core.decision import Result, entry_for
from ray_reaper.core.state.record import Record, cluster_of
from ray_reaper.sweep.audit import AuditTrail, Author
from ray_reaper.sweep.delete import verify_gone
from ray_reaper.sweep.ledger import Ledger


async def verify_accepted(ledger: Ledger, identity: Identity, record: Record, timeout: timedelta) -> None:
    cluster = cluster_of(identity, record)
    with suppress(CloudError):  # the history wants the resource too, which the record does not keep
        found = await ledger.cloud.get(cluster, purpose=Purpose.POLL)
        cluster = found if found and found.identity == identity else cluster
    _end(ledger, cluster, record, await verify_gone(ledger.cloud, cluster, timeout))


def end_late(ledger: Ledger, identity: Identity, record: Record) -> None:
    """A listing has shown that the cluster is gone, after its delete had failed or timed out."""
    # If another policy has just seen it go, that one has counted it.
    is_ours = record.delete and record.delete.accepted and identity not in ledger.shared.claims.gone
    outcome = Outcome.REAPED if is_ours else Outcome.ALREADY_GONE
    detail = (
        "deleted, and later verified gone" if is_ours else "it is gone, though not known to be by this delete"
    )
    _end(ledger, cluster_of(identity, record), record, Result(outcome, detail, ledger.cloud.now()))


def _end(ledger: Ledger, cluster: RayCluster, record: Record, result: Result) -> None:
    delete = record.delete
    assert delete is not None
    author, cost = Author(ledger.state.policy, delete.generation), record.cost
    labels = ledger.state.project_labels.get(cluster.project)
    trail = AuditTrail(author, cluster, delete.reason, delete.message, cost, {"resumed": True}, labels)
    trail.ended(result, ledger.cloud.history)
    entry = entry_for(cluster, Verdict.REAP, delete.reason, delete.message, cost)
    ledger.end(cluster.identity, entry, record, result)
