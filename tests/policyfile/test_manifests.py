import json

import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.section import PolicyError
from ray_reaper.policyfile.manifests import pick, read_manifests

SPEC = {"project": "acme-ml", "regions": ["us-central1"], "registry": {"dataset": "runs"}}
NEIGHBOUR = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ml"}}


def policy(name="a", namespace=None, **changes):
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    head = {"apiVersion": "rayreaper.dev/v1alpha1", "kind": "RayReapPolicy", "metadata": metadata}
    return head | {"spec": SPEC} | changes


def picked(*documents, name=None):
    return pick(read_manifests(yaml.safe_dump_all(documents).encode()), name)


@pytest.mark.parametrize(
    "documents",
    [
        [NEIGHBOUR, policy(), None, NEIGHBOUR],
        [{"apiVersion": "v1", "kind": "List", "items": [NEIGHBOUR, policy()]}],
        [{"apiVersion": "rayreaper.dev/v1alpha1", "kind": "RayReapPolicyList", "items": [policy()]}],
        [[policy()]],
        [policy(status={"mode": "DryRun"}, metadata={"name": "a", "uid": "1", "managedFields": []})],
    ],
)
def test_the_policy_is_found_among_other_things(documents):
    assert picked(*documents).raw_spec() == SPEC


def test_a_name_or_a_namespace_picks_one():
    documents = [policy("a", "x"), policy("a", "z"), policy("b", "z")]
    assert picked(*documents, name="b").full_name == "z/b"
    assert picked(*documents, name="x/a").full_name == "x/a"


@pytest.mark.parametrize(
    ("documents", "name", "cause"),
    [
        ([policy("a"), policy("b")], None, "2 policies (a, b): pick one with --name"),
        ([policy("a", "x"), policy("a", "z")], "a", "(x/a, z/a)"),
        ([policy("a"), policy("a")], "a", "rename all but one"),
        ([policy("a")], "b", 'no policy named "b", only a'),
        ([NEIGHBOUR], None, "no RayReapPolicy, only Namespace"),
        ([{"kind": "List", "items": []}], None, "no RayReapPolicy"),
        ([SPEC], None, "put the fields under spec"),
        (["hello"], None, '"hello" is not a manifest'),
        ([policy(), {"holds": []}], None, "(with holds) has no kind"),
        ([policy(), policy("b", kind="RayReaperPolicy")], None, "write RayReapPolicy"),
        ([policy(apiVersion="rayreaper.dev/v2")], None, "write rayreaper.dev/v1alpha1"),
        ([policy(holds=[])], None, 'unknown field "holds"'),
        ([policy(metadata={"holds": []})], None, 'unknown field "metadata.holds"'),
        ([policy(spec=None)], None, "spec: is required"),
    ],
)
def test_refusal_names_the_cause(documents, name, cause):
    with pytest.raises(PolicyError) as refusal:
        picked(*documents, name=name).raw_spec()
    assert cause in str(refusal.value)


TEXT = yaml.safe_dump(policy(spec=SPEC | {"holds": [{"name": "a*", "until": "2027-01-15"}]}))


def test_damage_gives_a_policy_or_a_policy_error():
    policies, problems = [], []

    @given(
        st.sampled_from([TEXT, json.dumps(policy())]),
        st.integers(0, 200),
        st.integers(0, 9),
        st.text("{}[]:,-&*!|>?%#'\"\n\t <a1", max_size=6),
    )
    @example(TEXT, 0, 0, "#\n")
    def read(text, start, length, junk):
        try:
            for manifest in read_manifests((text[:start] + junk + text[start + length :]).encode()):
                list(manifest.holds())
                policies.append(PolicySpec.parse(manifest.raw_spec()))
        except PolicyError as error:
            problems.extend(error.problems)
            assert all(problem.isprintable() for problem in error.problems)

    read()
    assert policies and problems
