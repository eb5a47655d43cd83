import pytest
from grpc import StatusCode

from ray_reaper.sandbox.vertex import Pool

T4 = "NVIDIA_TESLA_T4"


def gpus(count):
    return [Pool("n1-standard-4", count, T4, 1)]


@pytest.fixture
def fits(cli, launches, policy):
    """Of 12 T4s in us-central1 one is free, and an orphan holds 3. us-east4 has no quota."""
    launches.finished(pools=gpus(3))
    launches.live(pools=gpus(6))
    launches.live("no-gpus")
    launches.vertex.add("not-ray", ray=False, pools=gpus(2))
    path = policy(regions=["us-central1", "us-east4"], quota={"us-central1": {T4: 12, "cpus": 96}})
    return lambda *needs: cli("fits", "--policy", path, *(f"--need={need}" for need in needs), "-o", "json")


def test_a_request_that_does_not_fit_waits_and_says_what_reaping_would_free(fits):
    result = fits(f"{T4}=4")
    here = result.json["regions"][0]
    assert here == {"region": "us-central1", "fits": False, "grant": {}, "reason": here["reason"]}
    assert all(figure in here["reason"] for figure in (f"needs 4 {T4}", "1 free", "would free 3"))
    assert result.exit_code == 3
    assert "other uses of the quota" in result.stderr


def test_a_range_is_granted_what_is_free_and_one_region_is_enough(fits):
    result = fits("nvidia-tesla-t4=1..8", "cpus=16")
    here, there = result.json["regions"]
    assert (result.exit_code, here["grant"]) == (0, {T4: 1, "cpus": 16})
    assert not there["fits"] and "no quota" in there["reason"]


def test_auto_is_the_median_of_the_selected_clusters_that_hold_any(fits):
    assert "needs 5 NVIDIA_TESLA_T4" in fits(f"{T4}=auto").json["regions"][0]["reason"]
    assert fits("cpus=auto").json["regions"][0]["grant"] == {"cpus": 12}
    assert fits("cpus=auto..64").json["regions"][0]["grant"] == {"cpus": 48}


def test_an_unread_region_does_not_fit(fits, launches):
    launches.vertex.fail("list", StatusCode.PERMISSION_DENIED, region="us-central1")
    result = fits("cpus=1")
    assert (result.exit_code, result.json["regions"][0]["fits"]) == (1, False)


def test_it_says_what_it_may_have_undercounted(fits, launches):
    launches.vertex.add("odd", pools=[Pool("z9-unheard-of", autoscale=(1, 9))])
    notes = fits("cpus=1").stderr
    assert "z9-unheard-of" in notes and "autoscaled" in notes


@pytest.mark.parametrize(
    ("needs", "cause"),
    [
        (["cpus"], "has no amount"),
        (["cpus=8..2"], "write 2..8"),
        (["gpu=1"], T4),
        (["cpus=1", "cpus=2"], "given twice"),
        (["NVIDIA_L4=1"], "has no NVIDIA_L4"),
    ],
)
def test_a_bad_need_flag_is_wrong_usage(fits, needs, cause):
    result = fits(*needs)
    assert result.exit_code == 2 and cause in result.stderr
