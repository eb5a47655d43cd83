"""The cluster that a person named."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.section import PolicyError
from ray_reaper.api.values.places import parse_project, parse_region
from ray_reaper.api.values.text import quoted
from ray_reaper.core.cluster import Location, RayCluster
from ray_reaper.core.evidence.facts import Facts

_FULL_NAME = "(?:.*/)?projects/([^/]+)/locations/([^/]+)/persistentresources/([^/]+)/?"


@dataclass(frozen=True, slots=True)
class Wanted:
    """A cluster's name. Only a full resource name has the location."""

    name: str
    location: Location | None = None

    @classmethod
    def parse(cls, text: str) -> "Wanted":
        name = text.strip().lower()
        full = re.fullmatch(_FULL_NAME, name)
        if not re.fullmatch("[a-z0-9_-]{1,200}", full[3] if full else name):
            raise ValueError(
                f"{quoted(text)} is not one cluster's name: write its short name, "
                "or projects/PROJECT/locations/REGION/persistentResources/NAME"
            )
        return cls(full[3], Location(parse_project(full[1]), parse_region(full[2]))) if full else cls(name)

    def check_region(self, spec: PolicySpec) -> None:
        if self.location and (region := self.location.region) not in spec.regions:
            regions = ", ".join(spec.written_regions)
            raise PolicyError(f"{self.name} is in {region}, not in {regions}: pass --region {region}")

    def among(self, facts: Facts) -> list[RayCluster]:
        return [
            cluster
            for cluster in facts.resources
            if cluster.name == self.name
            and self.location in (None, cluster.location, (cluster.project_number, cluster.region))
        ]

    def near_names(self, clusters: Iterable[RayCluster]) -> list[str]:
        names = sorted({cluster.name for cluster in clusters} - {self.name})
        # People paste a run id, or the start of a name, at least as often as they mistype one.
        overlapping = [other for other in names if self.name in other or other in self.name]
        return (overlapping or get_close_matches(self.name, names, cutoff=0.75))[:3]

    def hint(self, facts: Facts) -> str:
        """Return what to try if no Ray cluster has the name."""
        near = self.near_names(cluster for cluster in facts.resources if cluster.is_ray)
        return f"did you mean {' or '.join(near)}?" if near else "see `ray-reaper list`"
