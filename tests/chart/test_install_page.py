"""The examples on the install page and in the chart's README, as far as they can be tried here."""

import re
import shutil
import subprocess
from pathlib import Path

import yaml

from ray_reaper._version import __version__
from ray_reaper.sandbox.tools import tool

ROOT = Path(__file__).parents[2]
PAGES = "".join(
    (ROOT / page).read_text("utf-8") for page in ("docs/install.md", "charts/ray-reaper/README.md")
)


def examples(marker):
    found = [block for block in re.findall(r"```yaml\n(.*?)```", PAGES, re.DOTALL) if marker in block]
    assert found
    return [yaml.safe_load(block) for block in found]


def test_chart_accepts_every_example_of_values(render):
    (flux,), (argo,) = examples("kind: HelmRelease"), examples("kind: Application")

    embedded = [flux["spec"]["values"], argo["spec"]["source"]["helm"]["valuesObject"]]
    for values in [*embedded, *examples("# values.yaml")]:
        assert "Deployment/ray-reaper/ray-reaper" in render("ray-reaper", **values)


def test_table_of_rights_names_every_resource_that_the_operator_may_use(render):
    objects = render(notifySecrets={"ops": ["hook"]})
    bound = {each["roleRef"]["name"] for each in objects.values() if each["kind"] == "RoleBinding"}
    rules = [rule for name in bound for rule in objects[f"Role/ops/{name}"]["rules"]]
    unnamed = [rule for rule in rules if "resourceNames" not in rule]

    rows = [f"| `{name}` | {', '.join(rule['verbs'])} |" for rule in unnamed for name in rule["resources"]]
    assert rows
    assert [row for row in rows if row not in PAGES] == []


def test_overlay_sets_the_identity_and_an_image_with_the_tag_that_the_page_pushes(tmp_path):
    shutil.copytree(ROOT / "manifests", tmp_path / "manifests")
    (tmp_path / "overlay").mkdir()
    (tmp_path / "overlay" / "kustomization.yaml").write_text(yaml.dump(*examples("# kustomization.yaml")))

    built = subprocess.check_output([tool("kubectl"), "kustomize", tmp_path / "overlay"], text=True)

    assert "iam.gke.io/gcp-service-account: ray-reaper@" in built
    assert f"/images/ray-reaper:{__version__}" in built
    assert f"docker push $REPOSITORY:{__version__}" in PAGES
