"""What a cost rests on, and the resources that have no Ray."""

import csv
import io

import pytest

from ray_reaper.sandbox.vertex import Pool
from tests.support.history import stored_lines

T4 = "NVIDIA_TESLA_T4"
HEAD = Pool("n1-standard-16")
EVERYTHING = {"registry": None, "selector": {"matchAll": True}, "regions": ["us-central1", "europe-west4"]}
HERE = ("--project", "acme-ml")


def autoscaled(reports):
    return [HEAD, Pool("n1-standard-16", 1, T4, 1, autoscale=(1, 8), reports=reports)]


def test_a_pools_cost_and_quota_follow_its_reported_size(cli, vertex, policy):
    vertex.add("grown", pools=autoscaled(6))
    (entry,) = cli("list", *HERE, "-o", "json").json["clusters"]
    assert (entry["hourlyCost"], entry["machines"]) == ("9.10", "7 × n1-standard-16, 6 × T4")
    assert "costBasis" not in entry

    path = policy(**EVERYTHING, maxAge="30d", quota={"us-central1": {T4: 8}})
    result = cli("fits", "--policy", path, f"--need={T4}=1..8", "-o", "json")
    assert result.json["regions"][0]["grant"] == {T4: 2} and "minimum" not in result.stderr


BASES = [
    (None, "", {"pools": [HEAD]}),
    (None, "", {"pools": [Pool("z9-unheard-of")], "region": "europe-west4"}),
    ("minimum", "more if an autoscaler", {"pools": autoscaled(None), "region": "europe-west4"}),
    ("estimated", "an estimate", {"pools": [Pool("g2-standard-8")], "region": "europe-west4"}),
    ("otherRegion", "at us-central1's prices", {"pools": [HEAD], "region": "europe-west4"}),
    ("policy", "at the policy's prices", {"pools": [Pool("n2-standard-8")]}),
]


@pytest.mark.parametrize(("basis", "words", "shape"), BASES)
def test_list_says_what_a_cost_rests_on(cli, vertex, policy, basis, words, shape):
    vertex.add("one", **shape)
    given = "--policy", policy(**EVERYTHING, maxAge="1h", prices={"n2-standard-8": 0.3})

    listing = cli("list", *given, "-o", "json").json
    for priced in (listing["clusters"][0], listing["summary"], listing["summary"]["byProject"][0]):
        assert priced.get("costBasis") == basis
    heading, row = csv.reader(io.StringIO(cli("list", *given, "-o", "csv").stdout))
    assert (heading[-1], row[-1]) == ("costBasis", basis or "")
    for command in (["list"], ["why", "one"], ["reap-clusters"], ["remove", "one"]):
        text = cli(*command, *given).stdout
        assert words in text and (basis or "prices" not in text)


def test_the_basis_follows_a_cluster_into_the_audit_log_and_the_history(cli, vertex, policy, directory_store):
    vertex.add("one", region="europe-west4", pools=[HEAD])
    path = policy(**EVERYTHING, maxAge="1s", minAge="0", confirmations=1, dryRun=False)
    given = "--policy", path, "--store", directory_store.url

    assert cli("why", "one", *given, "-o", "json").json["clusters"][0]["costBasis"] == "otherRegion"
    result = cli("reap-clusters", *given, "--yes", "-o", "json")

    gone = cli("why", "one", *given, "-o", "json").json["clusters"]
    assert [each["costBasis"] for each in (*result.json["clusters"], *result.audit, *gone)] == [
        "otherRegion"
    ] * 4
    assert {line["costBasis"] for line in stored_lines(directory_store)} == {"otherRegion"}
    assert "at us-central1's prices" in cli("why", "one", *given).stdout


def test_a_cluster_that_is_not_billed_has_no_basis(cli, vertex):
    vertex.add("broken", state="ERROR", pools=autoscaled(None))
    (entry,) = cli("list", *HERE, "-o", "json").json["clusters"]
    assert entry["hourlyCost"] == "0.00" and "costBasis" not in entry


@pytest.fixture
def training(vertex):
    for name in ("train-a", "train-b"):
        vertex.add(name, ray=False, pools=[Pool("a3-highgpu-8g", 2)])


def test_resources_without_ray_are_counted_apart(cli, vertex, training):
    assert "2 persistent resources without Ray, about $421.71/h" in cli("list", *HERE).stdout
    vertex.add("notebook", pools=[HEAD])

    text, listing = cli("list", *HERE).stdout, cli("list", *HERE, "-o", "json").json

    assert all(fact in text for fact in ("1 Ray cluster, about $0.94", "$421.71", "training prices"))
    assert "train-a" not in text and "--all-resources" in text
    assert [entry["name"] for entry in listing["clusters"]] == ["notebook"]
    others = {"resources": 2, "hourlyCost": "421.71", "costBasis": "estimated"}
    assert (listing["summary"]["hourlyCost"], listing["summary"]["withoutRay"]) == ("0.94", others)


def test_all_resources_lists_them_and_nothing_deletes_them(cli, vertex, training, policy):
    vertex.add("notebook", pools=[HEAD])
    listing = "list", *HERE, "--all-resources", "--idle"
    kinds = [("notebook", "ray"), ("train-a", "training"), ("train-b", "training")]

    assert "train-a" in cli(*listing).stdout
    rows = csv.DictReader(io.StringIO(cli(*listing, "-o", "csv").stdout))
    assert [(row["name"], row["kind"]) for row in rows] == kinds

    cli("reap-clusters", "--policy", policy(**EVERYTHING, maxAge="1s", minAge="0"), "--yes")
    cli("remove", "train-a", "--policy", policy(**EVERYTHING, maxAge="1h"), "--force", "--yes")
    assert [(each["name"], each["kind"]) for each in cli(*listing, "-o", "json").json["clusters"]] == kinds[
        1:
    ]
