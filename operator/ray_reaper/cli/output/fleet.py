"""The clusters that `list` found, as a table, JSON and CSV."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.values.durations import format_duration
from ray_reaper.api.values.text import counted
from ray_reaper.api.values.times import format_time
from ray_reaper.cli.output import terminal
from ray_reaper.cli.output.describe import age_of, cost_of, describe_labels, describe_search, plain_entry
from ray_reaper.cli.output.document import coverage_counts
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.cost.estimate import (
    cost_basis,
    describe_estimates,
    describe_machines,
    dollars,
    total_cost,
)
from ray_reaper.core.evidence.activity import Connected, Idle, word_for
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure

# New columns go at the end, since scripts read them by position.
_CSV_COLUMNS = ("name", "region", "state", "createTime", "age", "machines", "hourlyCost", "labels", "project")
_CSV_IDLE_COLUMNS = ("activity", "idleSince")


@dataclass(frozen=True)
class Fleet:
    spec: PolicySpec
    facts: Facts
    all_resources: bool = False  # whether those without Ray are listed, and not just counted

    @cached_property
    def clusters(self) -> list[RayCluster]:
        """The Ray clusters, dearest first."""
        return self._dearest_first(resource for resource in self.facts.resources if resource.is_ray)

    @cached_property
    def without_ray(self) -> list[RayCluster]:
        return self._dearest_first(resource for resource in self.facts.resources if not resource.is_ray)

    @property
    def listed(self) -> list[RayCluster]:
        return self.clusters + (self.without_ray if self.all_resources else [])

    def summary(self) -> dict[str, Any]:
        by_project = [{"project": name} | self._totals(some) for name, some in self._by_project()]
        others = {"resources": len(self.without_ray)} | self._priced(self.without_ray)
        more = {"byProject": by_project, "withoutRay": others}
        return self._totals(self.clusters) | coverage_counts(self.facts.coverage) | more

    def entry(self, cluster: RayCluster) -> dict[str, Any]:
        entry = plain_entry(cluster, self.spec)
        entry |= {"machines": describe_machines(cluster), "labels": dict(sorted(cluster.labels.items()))}
        if self.all_resources:
            entry["kind"] = "ray" if cluster.is_ray else "training"
        if self._ray_was_asked and cluster.is_ray:
            entry["activity"] = self._activity(cluster)
        return entry | ({"idleSince": format_time(since)} if (since := self._idle_since(cluster)) else {})

    def as_text(self) -> str:
        lines = [*self._table_of(self.clusters), ""]
        if self.spec.scope:
            unused = ("UNUSED", "UNUSED $/H") if self._ray_was_asked else ()
            heading = ("PROJECT", "CLUSTERS", "$/H", *unused)
            lines += [*_table([heading, *(self._project_row(*each) for each in self._by_project())]), ""]
        return "\n".join([*lines, *self._conclusion(), f"Searched {describe_search(self.spec, self.facts)}"])

    def text_without_ray(self) -> str:
        others = self.without_ray
        line = counted(len(others), "persistent resource") + " without Ray" + self._price_in_words(others)
        note = "  Those are Ray's prices; they bill at training prices. They are never deleted"
        if self.all_resources:
            return "\n".join(["", *self._table_of(others), "", line, f"{note}."])
        return f"{line}\n{note}; --all-resources lists them."

    def as_csv(self) -> list[Sequence[object]]:
        columns = _CSV_COLUMNS + (_CSV_IDLE_COLUMNS if self._ray_was_asked else ())
        columns += ("costBasis", "kind") if self.all_resources else ("costBasis",)
        rows = (
            self.entry(c) | {"age": age_of(c, self.facts.now), "labels": describe_labels(c.labels)}
            for c in self.listed
        )
        return [columns, *([row.get(column) for column in columns] for row in rows)]

    @property
    def _ray_was_asked(self) -> bool:
        return self.facts.probed_at is not None

    def _dearest_first(self, clusters: Iterable[RayCluster]) -> list[RayCluster]:
        return sorted(clusters, key=lambda c: (-(cost_of(c, self.spec) or 0), c.name, c.location))

    def _activity(self, cluster: RayCluster) -> str:
        answer = self.facts.activity.get(cluster.identity)
        # If Ray does not say when the last task ended, it may have been a moment ago.
        return (
            "busy" if isinstance(answer, Connected) and not answer.last_task_end_known else word_for(answer)
        )

    def _idle_since(self, cluster: RayCluster) -> datetime | None:
        match self.facts.activity.get(cluster.identity):
            case Idle(last_end=used) | Connected(last_use=used, last_task_end_known=True):
                return max(filter(None, (used, cluster.start_time, cluster.create_time)), default=None)
        return None

    def _that_are(self, activity: str, clusters: Sequence[RayCluster]) -> list[RayCluster]:
        return [cluster for cluster in clusters if self._activity(cluster) == activity]

    def _unused(self, clusters: Sequence[RayCluster]) -> list[RayCluster]:
        return self._that_are("idle", clusters) + self._that_are("connected", clusters)

    def _cost(self, clusters: Sequence[RayCluster]) -> float | None:
        return total_cost(cost_of(cluster, self.spec) for cluster in clusters)

    def _by_project(self) -> list[tuple[str, list[RayCluster]]]:
        projects: dict[str, list[RayCluster]] = defaultdict(list)
        for cluster in self.clusters:
            projects[cluster.project].append(cluster)
        return sorted(projects.items(), key=lambda item: (-(self._cost(item[1]) or 0), item[0]))

    def _priced(self, clusters: Sequence[RayCluster]) -> dict[str, str]:
        cost = {
            "hourlyCost": dollars(self._cost(clusters)),
            "costBasis": cost_basis(clusters, self.spec.prices),
        }
        return {key: value for key, value in cost.items() if value}

    def _totals(self, clusters: Sequence[RayCluster]) -> dict[str, Any]:
        totals = {"clusters": len(clusters), **self._priced(clusters)}
        if self._ray_was_asked:
            idle, unused = self._that_are("idle", clusters), self._unused(clusters)
            totals |= {"idle": len(idle), "idleHourlyCost": dollars(self._cost(idle))}
            totals |= {"unused": len(unused), "unusedPerHour": dollars(self._cost(unused))}
        return {key: value for key, value in totals.items() if value is not None}

    def _table_of(self, clusters: Sequence[RayCluster]) -> list[str]:
        idle = ("ACTIVITY", "IDLE FOR") if self._ray_was_asked else ()
        heading = ("NAME", "PROJECT", "REGION", "STATE", "AGE", *idle, "$/H", "MACHINES", "LABELS")
        return _table([heading, *map(self._row, clusters)])

    def _row(self, cluster: RayCluster) -> Sequence[str]:
        now, since = self.facts.now, self._idle_since(cluster)
        idle_for = format_duration(now - min(since, now)) if since else "-"
        return (
            *(cluster.name, cluster.project, cluster.region, cluster.state, age_of(cluster, now)),
            *((self._activity(cluster), idle_for) if self._ray_was_asked else ()),
            *(
                dollars(self._cost([cluster])) or "?",
                describe_machines(cluster),
                describe_labels(cluster.labels),
            ),
        )

    def _project_row(self, project: str, clusters: Sequence[RayCluster]) -> Sequence[str]:
        groups = [clusters, self._unused(clusters)] if self._ray_was_asked else [clusters]
        return [project, *(cell for g in groups for cell in (str(len(g)), dollars(self._cost(g)) or "?"))]

    def _price_in_words(self, clusters: Sequence[RayCluster]) -> str:
        words = _about(self._cost(clusters))
        if caveat := describe_estimates(clusters, self.spec.prices):
            words += f" ({caveat})"
        if unpriced := sum(cost_of(cluster, self.spec) is None for cluster in clusters):
            words += f"; no price is known for {unpriced}"
        return words

    def _conclusion(self) -> Iterator[str]:
        yield counted(len(self.clusters), "Ray cluster") + self._price_in_words(self.clusters)
        if self._ray_was_asked:
            idle = self._that_are("idle", self.clusters)
            silent = sum(isinstance(answer, Failure) for answer in self.facts.activity.values())
            doubt = f"; Ray gave no usable answer on {silent}" if silent else ""
            yield f"{len(idle)} idle{_about(self._cost(idle))}{doubt}"
            if connected := self._that_are("connected", self.clusters):
                cost = _about(self._cost(connected))
                yield f"{len(connected)} connected to a notebook that runs nothing{cost}"


def _about(hourly: float | None) -> str:
    return f", about ${dollars(hourly)}/h or ${hourly * 24:,.0f} a day" if hourly else ""


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    heading, *lines = terminal.columns(rows)
    return [terminal.bold(heading), *lines]
