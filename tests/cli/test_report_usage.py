from dataclasses import replace

import pytest

from ray_reaper.core.history.lines import encode_line, encode_usage
from ray_reaper.store.history.reader import latest_lines
from tests.support.history import POLICY, at, line, put_lines
from tests.support.usage import put_usage, used

MARCH, END = ("--month", "2025-03"), 31 * 24


@pytest.fixture
def report(cli, directory_store):
    return lambda *arguments: cli("report", "--store", directory_store.url, *arguments)


@pytest.fixture
def march(directory_store):
    put_usage(
        directory_store,
        *(
            used(*each)
            for each in (("idle", 0, 3), ("busy", 3, 5), ("connected", 5, 15), ("unknown", 15, 16))
        ),
        used("idle", 0, 1, "two", "10.00", project="acme-lab", project_labels={"team": "vision"}),
        used("idle", 0, 1, "three", None, project="acme-new"),
    )


def words(result):
    return [" ".join(text.split()) for text in result.stdout.splitlines()]


def test_usage_has_a_row_for_each_project_and_a_total(report, march):
    keys = "key", "spentDollars", "unusedDollars", "unknownDollars", "unpriced"
    *rows, total = (
        dict(zip(keys, row, strict=True))
        for row in (
            ("acme-ml", "32.00", "26.00", "2.00", 0),
            ("acme-lab", "10.00", "10.00", "0.00", 0),
            ("acme-new", None, None, None, 1),
            ("total", "42.00", "36.00", "2.00", 1),
        )
    )
    result = report(*MARCH, "--usage", "-o", "json")
    assert (result.json, result.exit_code, result.stderr) == ({"rows": rows, "total": total}, 0, "")
    assert words(report(*MARCH, "--usage", "-o", "csv"))[:2] == [",".join(keys), "acme-ml,32.00,26.00,2.00,0"]
    assert {"acme-ml 32.00 2.00 26.00 81%", "acme-new ? ? ? -"} <= set(words(report(*MARCH, "--usage")))


@pytest.mark.parametrize(
    ("by", "key"), [("cluster", "acme-lab/us-central1/two"), ("project-label:team", "vision")]
)
def test_both_reports_have_rows_by_cluster_and_by_a_projects_label(report, march, directory_store, by, key):
    deleted = line("deleted", "two", project="acme-lab", project_labels={"team": "vision"})
    put_lines(directory_store, deleted, line("deleted", "other"))
    spent = {
        r["key"]: r["spentDollars"] for r in report(*MARCH, "--usage", "--by", by, "-o", "json").json["rows"]
    }
    reaped = {row["key"]: row["reaped"] for row in report(*MARCH, "--by", by, "-o", "json").json["rows"]}
    assert (spent[key], reaped[key]) == ("10.00", 1)


def test_what_if_has_two_rows_for_each_duration(report, march):
    found = report(*MARCH, "--what-if", "240m, 2h", "-o", "json").json
    assert [tuple(row.values()) for row in found.pop("whatIf")] == [
        ("idleTTL", "2h", 1, "2.00", 1),
        ("connectedIdleTTL", "2h", 2, "18.00", 1),
        ("idleTTL", "240m", 0, "0.00", 0),
        ("connectedIdleTTL", "240m", 1, "12.00", 0),
    ]
    shortest = {"idleTTL": "240m", "connectedIdleTTL": "240m"}
    assert found == {"shortestUninterrupted": shortest, "seenHours": 17, "unseenHours": 1, "cutShort": 0}
    assert words(report(*MARCH, "--what-if", "2h", "-o", "csv"))[:2] == [
        "field,ttl,reaped,savedDollars,interrupted",
        "idleTTL,2h,1,2.00,1",
    ]


def test_what_if_marks_the_shortest_harmless_ttl_and_says_what_it_cannot_know(report, march, directory_store):
    put_lines(directory_store, line("deleted", hours=16))
    lines = words(report(*MARCH, "--what-if", "2h,4h", "--what-if", "8h"))
    assert {"2h 2 1 18.00", "4h * 1 0 12.00", "8h 1 0 4.00"} <= set(lines)
    for fact in (
        "1.0 of 18.0 cluster-hours",
        "after 10h. Such a run cannot show what a longer TTL",
        "no known price",
    ):
        assert any(fact in text for text in lines), fact


def test_a_run_is_followed_into_the_days_before_and_after_the_month(report, directory_store):
    days = [used("idle", hour, hour + 24) for hour in range(-72, END + 240, 24)]
    put_usage(directory_store, *days, used("busy", END + 240, END + 241))
    rows = report(*MARCH, "--what-if", "2d,4d", "-o", "json").json["whatIf"][::2]
    assert [(r["reaped"], r["interrupted"], r["savedDollars"]) for r in rows] == [
        (0, 0, "1488.00"),
        (1, 1, "1440.00"),
    ]


def test_with_no_usage_it_says_who_records_it(report):
    assert "when they have a store" in report("--usage", "--what-if", "2h").stdout
    as_csv = report("--usage", "-o", "csv")
    assert as_csv.stdout.startswith("key,spentDollars") and "when they have a store" in as_csv.stderr


def test_why_and_the_plain_report_neither_read_usage_nor_trip_over_it(report, directory_store):
    directory_store.write(f"history/2025-03-01/usage-{'0' * 32}.jsonl", b"a reader would warn of this", 30)
    mixed = encode_usage(used("idle", 0, 1)) + encode_line(deleted := line("deleted"))
    directory_store.write("history/2025-03-01/by-hand.jsonl", mixed, 30)
    result = report(*MARCH, "-o", "json")
    assert (result.json["total"]["reaped"], result.stderr) == (1, "")
    assert latest_lines(directory_store, "one", pytest.fail, 30) == [deleted]
    result = report(*MARCH, "--usage", "-o", "json")
    assert result.json["total"]["spentDollars"] == "2.00" and "passed over" in result.stderr


@pytest.mark.parametrize("marks", [[], [(POLICY, at(-48), at(240))]], ids=["gone", "still there"])
def test_avoidable_dollars_belong_to_the_month_in_which_they_were_billed(report, directory_store, marks):
    ended = [] if marks else [line("gone", hours=240, cost=10, trial=-48)]
    put_lines(directory_store, line("wouldReap", hours=-24, cost=10, trial=-48), *ended, marks=marks)
    march, april = (report("--month", month, "-o", "json").json for month in ("2025-03", "2025-04"))
    assert (march["total"]["wouldHaveReaped"], march["total"]["avoidableDollars"]) == (0, "2400.00")
    assert "acme-ml 0 0 2,400.00" in words(report(*MARCH)) and april["rows"] == []
    if marks:
        assert report("--month", "2025-02", "-o", "json").json["total"]["avoidableDollars"] == "240.00"


@pytest.mark.parametrize("event", ["usedAgain", "gone", "deleted"])
def test_what_ended_before_the_month_adds_nothing_to_it(report, directory_store, event):
    lines = line("wouldReap", hours=-40, trial=-48), line(event, hours=-30, trial=-48)
    put_lines(directory_store, *lines, marks=[(POLICY, at(-48), at(240))])
    assert report(*MARCH, "-o", "json").json["rows"] == []


@pytest.mark.parametrize(
    ("reason", "ray", "saved"),
    [
        ("MaxAgeExceeded", {"busy": ["job train"]}, "0.00"),
        ("MaxAgeExceeded", {"error": "timed out"}, "0.00"),
        ("MaxAgeExceeded", None, "0.00"),
        ("MaxAgeExceeded", {"idleSince": "2025-02-28T21:00:00Z"}, "336.00"),
        ("MaxAgeExceeded", {"busy": ["a session"], "unusedSince": "2025-02-28T21:00:00Z"}, "336.00"),
        ("RunFinished", None, "336.00"),
    ],
)
def test_assume_counts_only_clusters_that_were_unused(report, directory_store, reason, ray, saved):
    sent = line("deleted", outcome=None, reason=reason, evidence={"ray": ray} if ray else {})
    put_lines(directory_store, sent, replace(sent, outcome="Reaped", evidence={"resumed": True}))
    assert report(*MARCH, "--assume", "7d", "-o", "json").json["total"]["estimatedSavings"] == saved
    assert ("not known to be unused" in report(*MARCH, "--assume", "7d").stdout) == (saved == "0.00")


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("--what-if", "2h,"), "with its unit"),
        (("--what-if", "2h", "--by", "cluster"), "add --usage"),
        (("--what-if", "0"), "more than 0"),
        (("--what-if", ",".join(["1h"] * 21)), "at most 20"),
        (("--usage", "--by", "reason"), "write project, cluster"),
        (("--usage", "--assume", "7d"), "leave it out"),
        (("--usage", "--what-if", "2h", "-o", "csv"), "one at a time"),
    ],
)
def test_a_wrong_flag_is_refused_with_a_form_that_works(report, arguments, said):
    result = report(*arguments)
    assert result.exit_code == 2 and said in result.stderr
