import ast
import subprocess
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path

import pytest

from ray_reaper.api.hold import Hold
from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.section import PolicyError
from ray_reaper.api.values.regions import VERTEX_REGIONS
from ray_reaper.policyfile.manifests import read_manifests
from ray_reaper.sandbox.tools import tool
from tests.support.scene import cluster, decide, finished, policy

POLICY = """\
apiVersion: rayreaper.dev/v1alpha1
kind: RayReapPolicy
metadata: {name: a}
spec:
  project: acme-ml
  regions: [us-central1]
  registry: {dataset: runs}
  holds:
  - name: a
    until: 2027-01-15
"""


def test_a_date_ends_at_the_same_moment_after_kustomize(tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)
    (tmp_path / "kustomization.yaml").write_text("resources: [policy.yaml]")
    built = subprocess.check_output([tool("kubectl"), "kustomize", tmp_path])
    assert b"2027-01-15T00:00:00Z" in built
    (hold,) = PolicySpec.parse(read_manifests(built)[0].raw_spec()).holds
    assert hold.until == datetime(2027, 1, 16, tzinfo=UTC)


@pytest.mark.parametrize("run", ["a" * 48 + "-3f2a9c81d0b4", "a" * 55 + "-3f2a9c81d0b4", "a" * 120])
@pytest.mark.parametrize("suffix", ["", "*"])
def test_a_hold_on_a_name_that_the_launcher_shortened_keeps_the_cluster(run, suffix):
    spec = policy(holds=[{"name": f"sf-ray-{run}{suffix}"}])
    assert decide(cluster(run), [finished(run)], spec=spec).reason == "Protected"


def test_a_long_glob_that_can_match_is_not_cut():
    glob = "sf-ray-" + "[ab]" * 20
    assert Hold.parse({"name": glob}).name == glob


@pytest.mark.parametrize(("region", "held"), [("us-centrall1", True), ("us-east4", False), (" ", True)])
def test_a_hold_without_a_real_region_holds_in_every_region(region, held):
    spec = policy(holds=[{"name": "*", "region": region}])
    assert (decide(cluster(), [finished()], spec=spec).reason == "Protected") is held


@pytest.mark.parametrize("mistake", [{"untill": "2027-01-15"}, {"until": "15/01/2027"}, {"reason": 7}])
def test_a_hold_with_a_mistake_keeps_the_fields_that_can_be_read(mistake):
    hold = Hold.salvage({"name": "a", "region": "us-east4"} | mistake)
    assert (hold.name, hold.region, hold.until) == ("a", "us-east4", None)


@pytest.mark.parametrize("raw", [None, "a", {"name": None}, {"region": "us-east4"}])
def test_a_hold_without_a_name_cannot_be_salvaged(raw):
    with pytest.raises(PolicyError):
        Hold.salvage(raw)


def regions_of_the_sdk():
    """Read from its source: importing the whole SDK takes seconds, and its loggers slow every later test."""
    source = Path(find_spec("google.cloud.aiplatform").origin).with_name("constants") / "base.py"
    statements = ast.parse(source.read_text()).body
    (found,) = (each for each in statements if ast.unparse(each).startswith("SUPPORTED_REGIONS ="))
    return {node.value for node in ast.walk(found) if isinstance(node, ast.Constant)}


def test_every_region_of_the_installed_sdk_is_known():
    regions = regions_of_the_sdk()
    # An older SDK may know fewer.
    assert "us-central1" in regions
    assert regions - set(VERTEX_REGIONS) <= {"global", "us", "eu"}
