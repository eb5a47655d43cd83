import csv
import io

import pytest
from grpc import StatusCode

from ray_reaper.sandbox.vertex import Pool

PROJECT = ("--project", "acme-ml")


def test_every_ray_cluster_is_listed_dearest_first_with_no_registry(cli, vertex):
    vertex.add("cheap", labels={"team": "a"})
    vertex.add("dear", pools=[Pool("n1-standard-4", 1, "NVIDIA_TESLA_T4", 1)])
    vertex.add("a-mystery", pools=[Pool("z9-unheard-of")], created=None)
    vertex.add("not-ray", ray=False)

    result = cli("list", *PROJECT, "-o", "json")

    dear, cheap, mystery = result.json["clusters"]
    assert (dear["hourlyCost"], dear["machines"]) == ("0.68", "1 × n1-standard-4, 1 × T4")
    assert cheap["labels"] == {"team": "a"} and "verdict" not in cheap
    assert "hourlyCost" not in mystery and "createTime" not in mystery
    assert (result.json["summary"]["clusters"], result.json["summary"]["hourlyCost"]) == (3, "0.93")
    assert "no price is known for 1" in cli("list", *PROJECT).stdout


def test_all_regions_reports_what_it_could_not_read(cli, vertex):
    vertex.add("far-away", region="asia-northeast1")
    vertex.fail("list", StatusCode.PERMISSION_DENIED, region="me-central2")
    result = cli("list", *PROJECT, "--all-regions")
    assert result.exit_code == 1 and "far-away" in result.stdout and "me-central2" in result.stderr
    assert "global" not in {call.region for call in vertex.calls}


def test_no_clusters_found_is_said_only_of_regions_that_were_read(cli, vertex):
    said = cli("list", *PROJECT).stdout
    assert all(fact in said for fact in ("no Ray clusters", "acme-ml", "us-central1", "--all-regions"))
    vertex.fail("list", StatusCode.PERMISSION_DENIED)
    assert cli("list", *PROJECT).stdout == ""


@pytest.mark.parametrize("labelled", [True, False])
def test_the_suggested_command_selects_what_was_found_and_is_a_dry_run(cli, launches, monkeypatch, labelled):
    monkeypatch.delenv("SF_DATASET_ID")
    launches.finished() if labelled else launches.vertex.add("notebook")

    _, *starter = cli("list").stdout.splitlines()[-1].split()

    (entry,) = cli(*starter, "-o", "json").json["clusters"]
    assert launches.vertex.deletes == []
    assert entry["reason"] == ("RunFinished" if labelled else "RayUnreachable")


@pytest.mark.parametrize("key", ["=1+1", "+a", "-a", "@a", "\t=a", " =a", "a;=b", 'a,"b"\r\n=c'])
def test_no_csv_cell_reads_as_a_formula(cli, vertex, key):
    vertex.add("cluster", labels={key: "x"})
    text = cli("list", *PROJECT, "-o", "csv").stdout
    assert text.isascii()
    for delimiter in ",;":
        _heading, row = csv.reader(io.StringIO(text), delimiter=delimiter)
        assert not any(cell.strip().startswith(("=", "+", "-", "@")) for cell in row)
        assert "=x" in "".join(row)


@pytest.mark.parametrize("command", [["list"], ["why", "sf-ray-a"], ["reap-clusters"], ["doctor"]])
def test_escape_sequences_from_the_cloud_do_not_reach_the_terminal(cli, launches, command):
    launches.live("a", labels={"registry": "x\x1b]0;title\x07\nforged"})
    output = cli(*command).output
    assert "title" in output and "\x1b" not in output and "\x07" not in output and "\nforged" not in output


def test_all_regions_includes_a_newer_one_that_the_environment_names(cli, vertex, monkeypatch):
    monkeypatch.setenv("SF_REGION", "mars-north1")
    vertex.add("far", region="mars-north1")
    result = cli("list", "--project", "acme-ml", "--all-regions", "-o", "json")
    assert [each["region"] for each in result.json["clusters"]] == ["mars-north1"]
