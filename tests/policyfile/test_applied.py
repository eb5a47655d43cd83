"""What the real kubectl and API server make of a blank, and what the commands then say."""

import itertools
import json

import pytest
from click.testing import CliRunner

from ray_reaper.api.crd import build_crds
from ray_reaper.api.section import PolicyError
from ray_reaper.cli.main import main
from ray_reaper.policyfile.applied import LAST_APPLIED, spec_of
from tests.support.wait import wait_for

SPEC = {"project": "acme-ml", "regions": ["us-central1"], "selector": {"matchAll": True}, "maxAge": "7d"}
WINDOW = {"from": "01:00", "to": "02:00"}
PREFIXED = {"selector": {"matchAll": True, "namePrefix": "tmp-"}}
UNPREFIXED = {"selector": {"matchAll": True, "namePrefix": None}}
# A group of its own, so that the tests which install the real CRD find the cluster as they left it.
GROUP = "applied.test"
_names = (f"policy-{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def kubectl(control_plane):
    crd = json.dumps(build_crds()[0]).replace("rayreaper.dev", GROUP).replace('"rrp"', '"rrpapplied"')
    control_plane.kubectl("apply", "-f", "-", stdin=crd)
    wait_for(
        lambda: not control_plane.kubectl("get", f"rayreappolicies.{GROUP}", check=False).returncode,
        "the CRD to be served",
    )

    def run(*arguments, stdin=None):
        printed = control_plane.kubectl(*arguments, "-o", "json", stdin=stdin).stdout
        return json.loads(printed.replace(GROUP, "rayreaper.dev"))

    yield run
    control_plane.kubectl("delete", "-f", "-", stdin=crd)


@pytest.fixture
def apply(kubectl):
    head = {"apiVersion": f"{GROUP}/v1alpha1", "kind": "RayReapPolicy", "metadata": {"name": next(_names)}}
    return lambda fields: kubectl("apply", "-f", "-", stdin=json.dumps(head | {"spec": SPEC | fields}))


@pytest.mark.parametrize(
    ("field", "blank", "given"),
    [
        ("selector.namePrefix", UNPREFIXED, PREFIXED),
        (
            "selector.matchLabels.team",
            {"selector": {"matchLabels": {"app": "ray", "team": None}}},
            {"selector": {"matchLabels": {"app": "ray", "team": "vision"}}},
        ),
        ("windows[0].days", {"windows": [WINDOW | {"days": None}]}, {"windows": [WINDOW]}),
        # The API server fills these in with their defaults.
        ("minAge", {"minAge": None}, {"minAge": "30m"}),
        ("holds", {"holds": None}, {"holds": [{"name": "demo"}]}),
        ("limits", {"limits": None}, {"limits": {"maxDeletes": 1}}),
        ("windows[0].timeZone", {"windows": [WINDOW | {"timeZone": None}]}, {"windows": [WINDOW]}),
    ],
)
def test_a_blank_is_refused_on_create_and_on_update_until_it_is_corrected(apply, field, blank, given):
    for _ in ("create", "update"):
        with pytest.raises(PolicyError, match="apply it again") as refusal:
            spec_of(apply(blank))
        assert str(refusal.value).startswith(f"spec.{field}: is blank")
        assert spec_of(apply(given)).project == "acme-ml"


def test_a_blank_is_ignored_where_that_cannot_cause_more_deletes(apply):
    spec = spec_of(apply({"dryRun": None, "holds": [{"name": "demo", "until": None}]}))
    assert spec.dry_run and spec.holds[0].until is None


def test_a_patch_that_fills_in_the_blank_corrects_it(apply, kubectl):
    name = apply(UNPREFIXED | {"minAge": None})["metadata"]["name"]
    patch = json.dumps({"spec": PREFIXED | {"minAge": "2h"}})
    patched = kubectl("patch", f"rayreappolicies.{GROUP}", name, "--type=merge", "-p", patch)
    assert "null" in patched["metadata"]["annotations"][LAST_APPLIED]
    assert spec_of(patched).selection.name_prefix == "tmp-"


@pytest.mark.parametrize("command", ["validate", "reap-clusters --yes --policy", "remove a --yes --policy"])
def test_commands_refuse_the_policy_as_kubectl_prints_it(apply, command):
    result = CliRunner().invoke(main, [*command.split(), "-"], json.dumps(apply(UNPREFIXED)))
    assert result.exit_code == 2
    assert "spec.selector.namePrefix: is blank" in result.stderr


@pytest.mark.parametrize("annotation", ["null", "{null", '{"spec": null}', '{"spec": [null]}', 7, None])
def test_a_damaged_annotation_is_ignored(annotation):
    assert spec_of({"metadata": {"annotations": {LAST_APPLIED: annotation}}, "spec": SPEC}).max_age
