"""Whether a new cluster fits in each region's quota."""

import math
from collections.abc import Mapping
from statistics import median

from ray_reaper.api.values.ranges import Request
from ray_reaper.api.values.text import some_of
from ray_reaper.core.admission.grants import Admission, Need, admit, resolve
from ray_reaper.core.admission.quota import quota_use
from ray_reaper.core.cost.estimate import cpus_of, holdings
from ray_reaper.core.cost.prices import PriceList
from ray_reaper.core.plan import Plan


def usual_holding(plan: Plan, prices: PriceList, resource: str) -> int | None:
    """Return what `auto` stands for: the median among the selected clusters that hold any of it."""
    held = [count for d in plan.decisions if (count := holdings(d.cluster, prices)[resource])]
    return math.ceil(median(held)) if held else None


def weigh(plan: Plan, prices: PriceList, requests: Mapping[str, Request]) -> dict[str, Admission]:
    """Return an answer for each of the policy's regions. What is not known does not fit."""
    needs = {}
    for resource, request in requests.items():
        usual = usual_holding(plan, prices, resource) or 1
        needs[resource] = resolve(request, auto=Need(usual, usual))
    uses = quota_use(plan, prices)

    def answer(region: str) -> Admission:
        if failure := next((why for place, why in plan.facts.unread.items() if place.region == region), None):
            return Admission({}, f"{region} could not be read: {failure}")
        here = {use.resource: use for use in uses if use.region == region}
        if missing := [resource for resource in needs if resource not in here]:
            return Admission({}, f"the policy gives no quota for {', '.join(missing)} in {region}")
        free = {resource: use.free for resource, use in here.items()}
        return admit(needs, free, region, {resource: use.reclaimable for resource, use in here.items()})

    return {region: answer(region) for region in plan.spec.regions}


def blind_spots(plan: Plan, prices: PriceList) -> list[str]:
    """Return the reasons why less quota may be free than `weigh` counts."""
    pools = [pool for resource in plan.facts.resources for pool in resource.pools]
    spots = ["only persistent resources are counted: training jobs and other uses of the quota are not seen"]
    if any(pool.size_is_unknown for pool in pools):
        spots.append("autoscaled pools that report no size are counted at their minimum")
    if unsized := sorted({pool.machine_type for pool in pools if cpus_of(pool.machine_type, prices) is None}):
        spots.append(f"the cpus of {some_of(unsized)} are not known, and not counted")
    return spots
