import pytest

from ray_reaper.core.admission.quota import quota_use
from ray_reaper.core.cluster import Pool
from ray_reaper.core.cost.estimate import describe_cost, dollars, hourly_cost, total_cost
from ray_reaper.core.cost.prices import built_in_prices
from ray_reaper.core.evidence.failure import Failure
from tests.support.scene import cluster, finished, header, plan_of, policy
from tests.support.wording import Naming

T4 = "NVIDIA_TESLA_T4"
A100 = "NVIDIA_TESLA_A100"
GPU_POOLS = (Pool("n1-standard-8", 1), Pool("n1-standard-8", 2, T4, 1))


def cost(*pools, overrides=None):
    return hourly_cost(cluster(pools=pools), built_in_prices(), overrides)


@pytest.mark.parametrize(
    ("pool", "expected"),
    [
        (Pool("n1-standard-4", 1), 0.2559),
        (Pool("e2-standard-8", 2), 0.6992),
        (Pool("n1-standard-4", 3, T4, 2), 3.2878),
        (Pool("n1-standard-4", 2, disk_type="pd-standard", disk_gib=1000), 0.5875),
        (Pool("n1-standard-4", 1, disk_gib=500), 0.3677),
        (Pool("a2-highgpu-2g", 1, A100, 2), 8.8441),
        (Pool("a3-megagpu-8g", 1, "NVIDIA_H100_MEGA_80GB", 8), 110.6851),
        (Pool("a4-highgpu-8g", 1, "NVIDIA_B200", 8), 148.2399),
    ],
)
def test_a_listed_pool_costs_googles_price_with_its_disks(pool, expected):
    assert cost(pool) == pytest.approx(expected, abs=1e-4)
    assert describe_cost(cluster(pools=(pool,)), expected) == Naming("$", without=["estimate"])


@pytest.mark.parametrize(
    ("pool", "expected", "unlisted"),
    [
        (Pool("g2-standard-8", 1, "NVIDIA_L4", 1), 1.05, "L4, g2-standard-8"),
        (Pool("n2-standard-96", 1), 5.62, "n2-standard-96"),
        (Pool("a3-highgpu-1g", 1, "NVIDIA_H100_80GB", 1), 13.20, "a3-highgpu-1g"),
        (Pool("a2-ultragpu-1g", 1, "NVIDIA_A100_80GB", 1), 5.86, "a2-ultragpu-1g"),
        (Pool("a4-highgpu-8g", 1, disk_type="hyperdisk-balanced"), 148.24, "hyperdisk-balanced"),
        (Pool("cloud-tpu", 1, "TPU_V2", 8), 5.43, "cloud-tpu"),
    ],
)
def test_what_google_does_not_list_is_an_estimate_that_says_so(pool, expected, unlisted):
    assert cost(pool) == pytest.approx(expected, abs=0.005)
    assert describe_cost(cluster(pools=(pool,)), expected) == Naming("estimate", f"for {unlisted}")


def test_a_price_that_the_policy_gives_is_no_estimate():
    described = describe_cost(cluster(pools=(Pool("g2-standard-8", 1),)), 1, {"g2-standard-8": 1})
    assert described == Naming("$1.00", without=["estimate"])


@pytest.mark.parametrize("state", ["PROVISIONING", "STOPPING", "ERROR", "REBOOTING"])
def test_a_cluster_that_is_not_billed_costs_nothing_whatever_its_machines(state):
    subject = cluster(state=state, pools=(Pool("z9-big", 1),))
    assert hourly_cost(subject, built_in_prices(), None) == 0
    assert describe_cost(subject, 0.0) == Naming("z9-big", state, without=["$"])


def test_a_plan_prices_clusters_of_one_shape_by_their_states():
    plan = plan_of([cluster(state.lower(), state=state) for state in ("RUNNING", "ERROR", "UPDATING")])
    costs = {decision.cluster.state: dollars(decision.hourly_cost) for decision in plan.decisions}
    assert costs == {"RUNNING": "0.26", "ERROR": "0.00", "UPDATING": "0.26"}


@pytest.mark.parametrize(
    "pools",
    [
        (),
        (Pool("z9-standard-4", 1),),
        (Pool("n1-standard-4", 1), Pool("", 1)),
        (Pool("n1-standard-4", 1, "NVIDIA_FUTURE", 1),),
        (Pool("a3-ultragpu-8g", 1, "NVIDIA_H200_141GB", 8),),
        (Pool("n1-standard-4", 1, disk_type="pd-future"),),
        (Pool("n1-standard-4", 0, autoscaled=True),),
    ],
)
def test_an_unknown_price_is_unknown_and_never_zero(pools):
    assert cost(*pools) is None


def test_the_policys_prices_come_first():
    assert cost(Pool("z9-big", 2, T4, 1), overrides={"z9-big": 1.0, T4: 0.25, "pd-ssd": 0.01}) == 4.5


@pytest.mark.parametrize(("gpu_price", "expected"), [({}, 3), ({A100: 2}, 5)])
def test_the_policys_price_for_an_a2_includes_its_gpus_unless_it_prices_them_too(gpu_price, expected):
    overrides = {"a2-highgpu-1g": 3, "pd-ssd": 0} | gpu_price
    assert cost(Pool("a2-highgpu-1g", 1, A100, 1), overrides=overrides) == expected


def test_totals_leave_out_unknown_costs_but_are_not_zero_for_them():
    assert [dollars(total_cost(costs)) for costs in ([], [None], [None, 1.5], [0.001])] == [
        "0.00",
        None,
        "1.50",
        "0.01",
    ]


def test_the_machines_are_described_beside_the_cost():
    assert describe_cost(cluster(pools=GPU_POOLS), 2.1) == Naming("3 × n1-standard-8", "2 × T4", "$2.10")
    autoscaled = cluster(pools=(Pool("z9-big", 1, autoscaled=True),))
    assert describe_cost(autoscaled, None) == Naming("1 × z9-big", "minimum", "unknown", without=["$"])


def test_quota_is_held_by_every_resource_and_reclaimable_from_orphans():
    quota = {"us-central1": {"cpus": 96, T4: 4}, "us-east4": {"cpus": 8}}
    fleet = [cluster(run, pools=GPU_POOLS) for run in ("done", "live")]
    fleet.append(cluster("training", pools=GPU_POOLS, is_ray=False))
    plan = plan_of(
        fleet,
        [finished("done"), header("RUNNING", "live")],
        spec=policy(regions=list(quota), quota=quota),
        unread_regions={"us-east4": Failure("403")},
    )
    use = [(u.region, u.resource, u.held, u.free, u.reclaimable) for u in quota_use(plan, built_in_prices())]
    assert use == [("us-central1", "cpus", 72, 24, 24), ("us-central1", T4, 6, 0, 2)]


def test_only_an_autoscaled_pool_that_reports_no_size_has_an_unknown_one():
    pools = [Pool("a", 1), Pool("a", 1, autoscaled=True), Pool("a", 1, autoscaled=True, reported=6)]
    assert [pool.size_is_unknown for pool in pools] == [False, True, False]
