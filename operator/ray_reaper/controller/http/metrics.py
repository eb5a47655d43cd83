"""Prometheus metrics: the operator's own, each policy's counters, and the gauges of its latest result."""

from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Gauge, Histogram, Metric, ProcessCollector

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import Outcome, Reason
from ray_reaper.backends.kube.backend import KubernetesBackend
from ray_reaper.views.metrics import Sample

_BUCKETS = (0.25, 1, 2.5, 5, 10, 30, 60, 180)
_INTERVAL_WHILE_STALLED = 300.0  # so that a stalled policy shows up as stale
# Those of each policy. A name that ends in _total is a counter's.
_MEANINGS = {
    "clusters": "Selected Ray clusters.",
    "still_billing": "Clusters whose delete failed or is overdue.",
    "not_started": "Clusters that have been due for deleteTimeout with no delete sent.",
    "wasted_dollars_per_hour": "Estimated cost of all that the rules would reap.",
    "unused_clusters": "Selected clusters that are idle or connected.",
    "unused_dollars_per_hour": "Estimated cost of the unused clusters.",
    "unjudged_clusters": "Clusters kept only because something could not be read.",
    "unjudged_dollars_per_hour": "Estimated cost of the unjudged clusters.",
    "condition_failing": "1 for each condition that is False.",
    "projects": "Projects in the policy's scope.",
    "projects_denied": "Projects that were found, and that deny us.",
    "trial_would_have_reaped": "Clusters that the dry run would have deleted.",
    "trial_used_again": "Those of them that were then used again.",
    "trial_unobserved": "Those of them whose Ray never answered.",
    "trial_avoidable_dollars": "Estimated cost of those not used again, since they would have gone.",
    "unmanaged_clusters": "Ray clusters that the selector leaves out.",
    "unmanaged_dollars_per_hour": "Estimated cost of the unmanaged clusters.",
    "sweep_interval_seconds": "spec.interval; absent while suspended.",
    "last_success_timestamp_seconds": "End of the last good sweep, or 0.",
    "reaped_total": "Verified deletes, other than of superseded clusters.",
    "superseded_total": "Verified deletes of superseded clusters.",
    "delete_failures_total": "Deletes that ended as StillBilling.",
    "sweeps_total": "Sweeps, by result.",
}


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.policies: dict[tuple[str, str], PolicyMetrics] = {}
        ProcessCollector(registry=registry)
        registry.register(self)

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"ray_reaper_{name}", meaning, labels, registry=registry)

        self.leader = gauge("leader", "1 while this replica holds the Lease.")
        self.paused = gauge("paused", "1 while paused, or the ConfigMap cannot be read. Set by the leader.")
        self.namespace_unreadable = gauge("namespace_unreadable", "1 while it cannot be read.", "namespace")
        self.history_pending_lines = gauge("history_pending_lines", "Lines that wait for the store.")
        name, meaning = "ray_reaper_sweep_duration_seconds", "From a sweep's start until its plan is written."
        self.duration = Histogram(name, meaning, ("namespace", "policy"), buckets=_BUCKETS, registry=registry)

    def collect(self) -> Iterator[Metric]:
        families = {}
        for name, meaning in _MEANINGS.items():
            kind = "counter" if name.endswith("_total") else "gauge"
            families[name] = Metric(f"ray_reaper_{name.removesuffix('_total')}", meaning, kind)
        for (namespace, policy), metrics in self.policies.items():
            for name, labels, value in metrics.samples():
                if value is not None:
                    labels = labels | {"namespace": namespace, "policy": policy}
                    families[name].add_sample(f"ray_reaper_{name}", labels, value)
        yield from families.values()


class PolicyMetrics:
    """One policy's series, which are read from here at each scrape until it is closed."""

    def __init__(self, metrics: Metrics, backend: KubernetesBackend) -> None:
        self._metrics, self._backend, self._key = metrics, backend, (backend.ref.namespace, backend.ref.name)
        metrics.policies[self._key] = self
        self._duration = metrics.duration.labels(*self._key)
        self._sweeps = Counter[bool]()
        self._last_success = 0.0

    def count_sweep(self, succeeded: bool, seconds: float) -> None:
        self._sweeps[succeeded] += 1
        self._duration.observe(seconds)
        if succeeded:
            self._last_success = self._backend.ledger.cloud.now().timestamp()

    def close(self) -> None:
        del self._metrics.policies[self._key]
        self._metrics.duration.remove(*self._key)

    def samples(self) -> Iterator[Sample]:
        # Counters are there from the start, at 0, so that increase() sees their first step.
        ended, spec = self._backend.ledger.ended, self._backend.policy.spec
        outcomes, superseded = Counter[Outcome](), ended[Reason.SUPERSEDED, Outcome.REAPED]
        for (_, outcome), count in ended.items():
            outcomes[outcome] += count
        yield "reaped_total", {}, outcomes[Outcome.REAPED] - superseded
        yield "superseded_total", {}, superseded
        yield "delete_failures_total", {}, outcomes[Outcome.STILL_BILLING]
        yield "sweeps_total", {"result": "success"}, self._sweeps[True]
        yield "sweeps_total", {"result": "failure"}, self._sweeps[False]
        yield "last_success_timestamp_seconds", {}, self._last_success
        if isinstance(spec, PolicySpec):
            yield "sweep_interval_seconds", {}, spec.interval.total_seconds()
        elif spec.stalled:
            yield "sweep_interval_seconds", {}, _INTERVAL_WHILE_STALLED
        yield from self._backend.gauges
