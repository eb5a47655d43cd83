"""The rules, for a caller that has fetched the clusters and the statuses itself."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.registry import Registry
from ray_reaper.core.cluster import RayCluster, run_id_of
from ray_reaper.core.cost.estimate import hourly_cost
from ray_reaper.core.cost.prices import built_in_prices
from ray_reaper.core.decision import Decision
from ray_reaper.core.evidence.case import open_cases
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.runs import RegistryRows, Row
from ray_reaper.core.rules import judge
from ray_reaper.library.plans import ReapCandidate, candidate_of
from ray_reaper.library.settings import DEFAULT_MIN_AGE_SECONDS, LibrarySpec, as_duration


def classify_clusters(
    clusters: Iterable[RayCluster],
    status_by_run: Mapping[str, str | None],
    *,
    registry_dataset_id: str,
    now: datetime,
    min_age_seconds: float = DEFAULT_MIN_AGE_SECONDS,
) -> tuple[ReapCandidate, ...]:
    """Return a verdict on each cluster, in the order given. No selector or limit applies; nothing is read.

    `status_by_run` has no times, so a terminal status under exactly a cluster's run id is taken as proof
    that its run has ended, and an empty map means that no run has a header.
    """
    spec = _spec(registry_dataset_id, min_age_seconds)
    given = [cluster for cluster in clusters if getattr(cluster, "is_ray", True)]
    normalised = [_normalised(cluster, now) for cluster in given]
    rows = RegistryRows(
        asked=frozenset(filter(None, (run_id_of(cluster, spec) for cluster in normalised))),
        # A status that is not text, such as pandas' NaN, is no status.
        headers=[
            Row(run_id, status if isinstance(status, str) else None)
            for run_id, status in status_by_run.items()
            if isinstance(run_id, str)
        ],
        statuses_are_proof=True,
    )
    cases = open_cases(spec, Facts(_in_utc(now), normalised, registry=rows))
    decisions = (Decision.of(judge(c), hourly_cost(c.cluster, built_in_prices(), None)) for c in cases)
    return tuple(
        replace(candidate_of(decision), cluster=cluster)
        for decision, cluster in zip(decisions, given, strict=True)
    )


def _spec(dataset: str, min_age_seconds: float) -> PolicySpec:
    if not isinstance(dataset, str) or not dataset.strip():
        raise ValueError("registry_dataset_id is empty: give the dataset's name, such as scale_forecasting")
    # Nothing is called, so the project and region are never used, and the dataset reaches no SQL.
    raw = {
        "project": "unused",
        "regions": ["us-central1"],
        "registry": Registry.parse({"dataset": "unused"}).model_copy(update={"dataset": dataset}),
        "selector": {"matchAll": True},
        "minAge": as_duration(min_age_seconds),
    }
    return LibrarySpec.parse(raw)


def _normalised(cluster: RayCluster, now: datetime) -> RayCluster:
    """Return the cluster as Vertex AI's adapter would have built it. The caller may use its own class."""
    created = cluster.create_time
    # Comparing a time that has no zone with one that has could be wrong by half a day.
    comparable = created is not None and (created.utcoffset() is None) == (now.utcoffset() is None)
    return RayCluster(
        name=cluster.name,
        region=cluster.region,
        resource_name=cluster.resource_name,
        state=str(getattr(cluster.state, "name", cluster.state)).upper(),
        labels={key: "" if value is None else str(value) for key, value in (cluster.labels or {}).items()},
        create_time=_in_utc(created) if created and comparable else None,
        pools=getattr(cluster, "pools", ()),
    )


def _in_utc(moment: datetime) -> datetime:
    return moment.replace(tzinfo=UTC) if moment.utcoffset() is None else moment.astimezone(UTC)
