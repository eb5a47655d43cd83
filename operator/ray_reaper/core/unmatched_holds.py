"""Holds that protect nothing, which usually means a typing error."""

from ray_reaper.api.hold import Hold
from ray_reaper.api.policy import PolicySpec
from ray_reaper.core.cluster import Location
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.holds import own_holds
from ray_reaper.core.scope.projects import Project


def unmatched_holds(spec: PolicySpec, facts: Facts) -> list[Hold]:
    """Return the policy's holds that protect nothing, unless that could be because a listing failed."""
    own, named, matched = own_holds(spec), set(), set()
    for cluster in facts.resources:
        for held in own.naming(cluster, facts.now):
            named.add(id(held.hold))
            if held.may_bind(cluster, facts.places):
                matched.add(id(held.hold))
    doubted = [hold for hold in spec.holds if id(hold) not in matched]
    if not doubted or facts.coverage.unfound:
        return []
    listed_as = _swept_projects(spec, facts)
    # A found project can deny us for good, which must not hide every typing error in the others.
    regions = {place.region for place in facts.unread if place not in facts.coverage.denied}

    def could_be_unseen(hold: Hold) -> bool:
        if hold.project is None:
            return bool(regions) and hold.region in (None, *regions)
        if (project := listed_as.get(hold.project)) is None:
            # It may be for another policy's project, but if its name fits here, the project may be mistyped.
            return id(hold) not in named
        return any(Location(project, r) in facts.unread for r in spec.regions if hold.region in (None, r))

    return [hold for hold in doubted if not could_be_unseen(hold)]


def _swept_projects(spec: PolicySpec, facts: Facts) -> dict[str, str]:
    """Return the name under which each project was listed, by its id and by its number."""
    written = spec.scope.projects if spec.scope else filter(None, [spec.project])
    known = (project for project in facts.places.projects.values() if isinstance(project, Project))
    pairs = {(p.id, p.number) for p in known} | {(c.project, c.project_number) for c in facts.resources}
    return {name: name for name in written} | {name: pair[0] for pair in pairs for name in pair}
