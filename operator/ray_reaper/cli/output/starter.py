"""A first plan in one line, fitted to the clusters that were found."""

import re
from collections import Counter
from collections.abc import Sequence

from ray_reaper.api.policy import PolicySpec
from ray_reaper.cli.target import STARTER_FLAG
from ray_reaper.core.cluster import RayCluster, why_unselected


def first_plan(searched: PolicySpec, rule: str = STARTER_FLAG) -> str:
    """Return a command that previews the same places. They came from flags, so nothing is excluded."""
    places = {"--project": searched.project}
    if scope := searched.scope:
        projects, folders = ",".join(scope.projects), ",".join(scope.folders)
        places = {"--project": projects, "--folder": folders, "--organization": scope.organization}
    where = " ".join(f"{flag} {value}" for flag, value in places.items() if value)
    regions = "--all-regions" if searched.all_regions else f"--region {','.join(searched.regions)}"
    return f"ray-reaper reap-clusters {where} {regions} {rule}"


def suggest_first_plan(clusters: Sequence[RayCluster], listed: PolicySpec) -> str:
    launched = [cluster for cluster in clusters if listed.registry and not why_unselected(cluster, listed)]
    command, judges = first_plan(listed), "each cluster by how long Ray has been idle"
    if len(launched) > len(clusters) / 2:
        command = first_plan(listed, f"--dataset {_likely_dataset(launched, listed)}")
        judges = (
            f"scale-forecasting's clusters ({len(launched)} of {len(clusters)}) by that launcher's registry"
        )
    intro = f"To see which of them are orphans, try this. It deletes nothing.\nIt judges {judges}."
    return f"\n{intro}\n\n{command}"


def _likely_dataset(clusters: Sequence[RayCluster], defaults: PolicySpec) -> str:
    assert defaults.registry is not None
    given = defaults.registry.dataset
    owners = Counter(cluster.labels.get(defaults.selection.owner_label, "") for cluster in clusters)
    named = [owner for owner, _ in owners.most_common() if re.fullmatch("[a-z0-9_]+", owner)]
    # A label is in lower case, so if it matches the dataset that was given, keep that one's spelling.
    return given if given.lower() in named or not named else named[0]
