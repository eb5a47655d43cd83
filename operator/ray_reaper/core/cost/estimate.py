"""What a cluster holds, and an estimate of what that costs."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from ray_reaper.api.values.text import one_line, some_of
from ray_reaper.core.cluster import Pool, RayCluster
from ray_reaper.core.cost.prices import PriceList, built_in_prices

_BILLING_STATES = ("RUNNING", "UPDATING")
_GPUS_INCLUDED = ("a2-", "a3-", "a4-")
# What Vertex AI gives a machine whose disk is not specified.
_DEFAULT_DISK_TYPE, _DEFAULT_DISK_GIB = "pd-ssd", 100
_LISTED_REGION = "us-central1"
# Why a cost is not Google's list price for its region and size. Of several, the first is its costBasis.
BASES = {
    "minimum": "more if an autoscaler has added machines",
    "estimated": "an estimate",
    "policy": "at the policy's prices",
    "otherRegion": f"at {_LISTED_REGION}'s prices",
}


class Cost(NamedTuple):
    per_hour: float | None
    basis: str | None = None

    def fields(self) -> dict[str, Any]:
        """Return it as entries and history lines hold it."""
        return {"hourly_cost": dollars(self.per_hour), "cost_basis": self.basis}


def hourly_cost(
    cluster: RayCluster, prices: PriceList, overrides: Mapping[str, float] | None
) -> float | None:
    """Return US dollars an hour: 0 in a state that is not billed, else None if any part has no price."""
    if cluster.state not in _BILLING_STATES:
        return 0.0
    overrides, total = overrides or {}, 0.0
    for kind, count in _billed_parts(cluster.pools, overrides).items():
        price = overrides.get(kind, prices.price_of(kind))
        if price is None:
            return None
        total += price * count
    return total or None


def cost_by_shape(
    prices: PriceList, overrides: Mapping[str, float] | None
) -> Callable[[RayCluster], float | None]:
    """Return `hourly_cost` for many clusters. However large a fleet, it has few shapes to price."""
    costs: dict[tuple[tuple[Pool, ...], str], float | None] = {}

    def cost_of(cluster: RayCluster) -> float | None:
        shape = cluster.pools, cluster.state
        try:
            return costs[shape]
        except KeyError:
            return costs.setdefault(shape, hourly_cost(cluster, prices, overrides))

    return cost_of


def cost_basis(clusters: Iterable[RayCluster], overrides: Mapping[str, float] | None) -> str | None:
    """Return the main reason why their cost is not Google's list price, or None if it is or has none."""
    return next(iter(_bases(clusters, overrides)), None)


def total_cost(costs: Iterable[float | None]) -> float | None:
    """Return the sum of the known costs; None if there are costs and none of them is known."""
    every = list(costs)
    known = [cost for cost in every if cost is not None]
    return sum(known) if known or not every else None


def dollars(amount: float | None) -> str | None:
    """Return "1.12". Something that costs anything never reads as free."""
    return None if amount is None else f"{max(amount, 0.01) if amount else 0:.2f}"


def describe_machines(cluster: RayCluster) -> str:
    """Return "3 × n1-standard-8, 2 × T4"."""
    parts = [
        f"{count} × {_short_name(kind)}"
        for kind, count in (_machines(cluster) + _accelerators(cluster)).items()
    ]
    unknown = any(pool.size_is_unknown for pool in cluster.pools)
    return (", ".join(parts) or "machines unknown") + (" at the autoscaler's minimum" if unknown else "")


def describe_cost(
    cluster: RayCluster, cost: float | None, overrides: Mapping[str, float] | None = None
) -> str:
    """Return "3 × n1-standard-8, 2 × T4, about $2.10/h"."""
    if cost is None:
        price = "price unknown"
    elif cluster.state not in _BILLING_STATES:
        price = f"not billed while {one_line(cluster.state, 63)}"
    else:
        caveat = describe_estimates([cluster], overrides)
        price = f"about ${dollars(cost)}/h" + (f" ({caveat})" if caveat else "")
    return f"{describe_machines(cluster)}, {price}"


def describe_estimates(clusters: Iterable[RayCluster], overrides: Mapping[str, float] | None) -> str:
    """Return every reason why their cost is not Google's list price, in words, or ""."""
    return "; ".join(
        BASES[basis] + (f": Google lists no price for {some_of(sorted(parts))}" if parts else "")
        for basis, parts in _bases(clusters, overrides).items()
    )


def describe_price(hourly: str | None, basis: str | None) -> str:
    """Return "about $2.10/h (an estimate)", or "", for the cost in an entry or a history line."""
    caveat = f" ({BASES[basis]})" if basis in BASES else ""
    return f"about ${hourly}/h{caveat}" if hourly else ""


def holdings(cluster: RayCluster, prices: PriceList) -> Counter[str]:
    """Return the cpus and accelerators that the cluster takes from a quota."""
    held = _accelerators(cluster)
    for machine_type, count in _machines(cluster).items():
        held["cpus"] += count * (cpus_of(machine_type, prices) or 0)
    return held


def cpus_of(machine_type: str, prices: PriceList) -> int | None:
    size = machine_type.rpartition("-")[2]
    named = int(size) if size.isascii() and size.isdigit() and "custom" not in machine_type else None
    return prices.cpus.get(machine_type, named)


def _bases(clusters: Iterable[RayCluster], overrides: Mapping[str, float] | None) -> dict[str, set[str]]:
    """Return each basis that applies to any of them, in order, with the parts that have no list price."""
    found: dict[str, set[str]] = {}
    given = frozenset(overrides or ())
    for cluster in (each for each in clusters if each.state in _BILLING_STATES):
        for basis, subject in _bases_of_shape(cluster.pools, cluster.region, cluster.is_ray, given):
            found.setdefault(basis, set()).add(subject)
    return {basis: found[basis] - {""} for basis in BASES if basis in found}


@lru_cache(maxsize=1024)
def _bases_of_shape(
    pools: tuple[Pool, ...], region: str, is_ray: bool, given: frozenset[str]
) -> tuple[tuple[str, str], ...]:
    """Return each basis with the part that it is about. A cost that is not known has none."""
    prices, parts = built_in_prices(), _billed_parts(pools, given).keys()
    built_in = parts - given
    if not parts or any(prices.price_of(kind) is None for kind in built_in):
        return ()
    applies = {
        "minimum": any(pool.size_is_unknown for pool in pools),
        "estimated": built_in and not is_ray,  # it bills at training prices, and ours are Ray's
        "policy": parts & given,
        "otherRegion": built_in and region != _LISTED_REGION,
    }
    unlisted = [("estimated", _short_name(kind)) for kind in built_in if is_ray and kind not in prices.listed]
    return (*((basis, "") for basis in applies if applies[basis]), *unlisted)


def _billed_parts(pools: Sequence[Pool], overrides: Container[str]) -> Counter[str]:
    """Return how many machines, accelerators and GiB of disk are paid for, by type."""
    parts: Counter[str] = Counter()
    for pool in pools:
        parts[pool.machine_type] += pool.size
        parts[pool.disk_type or _DEFAULT_DISK_TYPE] += pool.size * (pool.disk_gib or _DEFAULT_DISK_GIB)
        if _pays_for_gpus_apart(pool, overrides):
            parts[pool.accelerator_type] += pool.size * pool.accelerators_each
    return +parts


def _pays_for_gpus_apart(pool: Pool, overrides: Container[str]) -> bool:
    # A policy that prices both such a machine and its GPU means each by itself.
    both_given = pool.machine_type in overrides and pool.accelerator_type in overrides
    return both_given or not pool.machine_type.startswith(_GPUS_INCLUDED)


def _short_name(kind: str) -> str:
    return one_line(kind.removeprefix("NVIDIA_").removeprefix("TESLA_"), 63) or "unknown"


def _machines(cluster: RayCluster) -> Counter[str]:
    machines: Counter[str] = Counter()
    for pool in cluster.pools:
        machines[pool.machine_type] += pool.size
    return machines


def _accelerators(cluster: RayCluster) -> Counter[str]:
    accelerators: Counter[str] = Counter()
    for pool in cluster.pools:
        accelerators[pool.accelerator_type] += pool.size * pool.accelerators_each
    return +accelerators
