import csv
import io
import os
import pty
import re
import subprocess
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.history import POLICY, at, line, put_lines

MARCH = ("--month", "2025-03")


@pytest.fixture
def report(cli, directory_store):
    return lambda *arguments: cli("report", "--store", directory_store.url, *arguments)


@pytest.fixture
def march(directory_store):
    put_lines(
        directory_store,
        line("deleted", "a", 1, cost=8),
        line("deleted", "b", 2, labels={"team": "ads"}, reason="MaxAge"),
        line("deleted", "c", 2, cost=None, project="acme-lab", labels={}),
        line("deleted", "d", 3, outcome="StillBilling"),
        line("wouldReap", "e", 10),
        line("wouldReap", "f", 10),
        line("usedAgain", "f", 12),
        marks=[(POLICY, at(0), at(610))],
    )


def test_json_has_a_row_for_each_project_and_a_total(report, march):
    result = report(*MARCH, "-o", "json")
    ml = {"reaped": 2, "hourlyCost": "10.00", "wouldHaveReaped": 2, "usedAgain": 1}
    lab = {"reaped": 1, "hourlyCost": None, "wouldHaveReaped": 0, "usedAgain": 0}
    assert result.json == {
        "rows": [
            {"key": "acme-ml", **ml, "avoidableDollars": "1200.00", "unpriced": 0},
            {"key": "acme-lab", **lab, "avoidableDollars": "0.00", "unpriced": 1},
        ],
        "total": {"key": "total", **ml, "reaped": 3, "avoidableDollars": "1200.00", "unpriced": 1},
    }
    assert (result.exit_code, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("by", "reaped"),
    [
        ("reason", {"Idle": 2, "MaxAge": 1}),
        ("policy", {POLICY: 3}),
        ("label:team", {"search": 1, "ads": 1, "(none)": 1}),
    ],
)
def test_rows_can_be_keyed_otherwise(report, march, by, reaped):
    assert {
        row["key"]: row["reaped"] for row in report(*MARCH, "--by", by, "-o", "json").json["rows"]
    } == reaped


def test_savings_are_the_reaped_clusters_cost_for_the_time_assumed(report, march):
    found = report(*MARCH, "--assume", "7d", "-o", "json").json
    assert [row["estimatedSavings"] for row in (*found["rows"], found["total"])] == [
        "1680.00",
        None,
        "1680.00",
    ]


def test_text_says_what_the_figures_leave_out(report, march):
    lines = [" ".join(text.split()) for text in report(*MARCH).stdout.splitlines()]
    assert {"acme-ml 2 10.00", "acme-lab 1 ?", "total 3 10.00", "acme-ml 2 1 1,200.00"} <= set(lines)
    for fact in ("someone then used", "still billing", "no known price", "not seen to go", "--assume"):
        assert any(fact in text for text in lines), fact


def test_since_reads_back_from_now_and_defaults_to_30_days(cli, store, monkeypatch):
    monkeypatch.setenv("RAY_REAPER_STORE", store.url)
    now = datetime.now(UTC)
    ages = (-0.01, 0, 6.9, 7.1, 29.9, 30.1)
    put_lines(store, *(replace(line("deleted", str(age)), time=now - timedelta(days=age)) for age in ages))
    periods = ((), ("--since", "7d"), ("--since", "36500d"))
    assert [cli("report", *each, "-o", "json").json["total"]["reaped"] for each in periods] == [5, 3, 6]


def test_an_empty_history_is_said_to_be_so(report):
    assert "No cluster was reaped" in report().stdout
    assert report("-o", "json").json["rows"] == []
    assert report("-o", "csv").stdout.startswith("key,reaped,")


def test_stored_text_stays_text_in_a_spreadsheet_and_a_terminal(report, directory_store):
    teams = ("=cmd|'/c calc'!A1", "-2+3", 'a,"b"\n\x1b[2J')
    put_lines(directory_store, *(line("deleted", team, cost=None, labels={"team": team}) for team in teams))
    rows = list(csv.DictReader(io.StringIO(report(*MARCH, "--by", "label:team", "-o", "csv").stdout)))
    assert [row["key"] for row in rows] == ["'-2+3", "'=cmd|'/c calc'!A1", 'a,"b" [2J']
    assert {(row["reaped"], row["hourlyCost"], row["unpriced"]) for row in rows} == {("1", "", "1")}
    assert 'a,"b" [2J' in report(*MARCH, "--by", "label:team").stdout


def test_damage_is_passed_over_with_warnings_that_do_not_flood(report, march, directory_store):
    directory_store.write("history/2025-03-09/x.jsonl", b"oops\n" * 50, 30)
    result = report(*MARCH, "-o", "json")
    assert (result.exit_code, result.json["total"]["reaped"]) == (0, 3)
    first, *others, last = result.stderr.splitlines()
    assert first.startswith("warning: line 1 of history/2025-03-09/x.jsonl")
    assert len(others) == 19 and "30 more" in last


def test_an_object_that_is_refused_makes_the_report_incomplete(cli, bucket_store, storage):
    put_lines(bucket_store, line("deleted", "a"), line("deleted", "b", 24))
    storage.fail(403, "no", reason="forbidden", action="read", prefix="team/history/2025-03-02")
    result = cli("report", "--store", bucket_store.url, *MARCH, "-o", "json")
    assert (result.exit_code, result.json["total"]["reaped"]) == (1, 1)
    assert "incomplete" in result.json["errors"][0]["message"] and "403" in result.stderr


def test_no_store_is_an_error_and_not_an_empty_report(cli, tmp_path):
    unset, mistyped = cli("report"), cli("report", "--store", tmp_path / "typo")
    assert (unset.exit_code, mistyped.exit_code, mistyped.stdout) == (2, 1, "")
    assert "RAY_REAPER_STORE" in unset.stderr and "init-store" in mistyped.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("--since", "7d", *MARCH), "leave one out"),
        (("--since", "0"), "more than 0"),
        (("--since", "2025-03-01"), "with its unit"),
        (("--assume", ""), "with its unit"),
        (("--month", "2025-13"), "such as 2026-12"),
        (("--by", "team"), "label:team"),
        (("--by", "label:"), "label:team"),
        (("--by", "label:Team"), "write label:team"),
    ],
)
def test_a_wrong_flag_is_refused_with_a_form_that_works(report, arguments, said):
    result = report(*arguments)
    assert result.exit_code == 2 and said in result.stderr


@pytest.mark.parametrize(("encoding", "block"), [("utf-8", "█"), ("ascii", "#")])
def test_a_terminal_gets_progress_and_bars_that_fit(executable, directory_store, march, encoding, block):
    ours, theirs = pty.openpty()
    command = [executable, "report", "--store", directory_store.url, *MARCH, "--by", "label:team"]
    environment = os.environ | {"COLUMNS": "46", "TERM": "xterm", "PYTHONIOENCODING": encoding}
    shown = b""
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
        os.close(theirs)
        with open(ours, "rb", buffering=0) as screen, suppress(OSError):  # which is how a terminal ends
            while chunk := screen.read(4096):
                shown += chunk
    text = re.sub(r"\x1b\[\d*[mK]", "", shown.decode())
    assert "reading history/2025-03-01" in text
    assert f"8.00  {block * 20}\r" in text and f"2.00  {block * 5}\r" in text


def test_a_delete_is_not_verified_until_its_outcome_comes_even_in_the_next_month(report, directory_store):
    put_lines(directory_store, line("deleted", hours=743.99, outcome=None), line("wouldReap", "next", 745))
    assert "1 delete sent, not verified" in report(*MARCH).stdout
    put_lines(directory_store, line("deleted", hours=744.5))
    assert "not verified" not in report(*MARCH).stdout and report(*MARCH, "-o", "json").json["rows"] == []
    assert report("--month", "2025-04", "-o", "json").json["total"]["reaped"] == 1


def test_a_table_shows_any_label_whole_and_aligned(report, directory_store):
    teams = ("[bold]a[/bold]", ":smile:", "検索", "x" * 500)
    put_lines(directory_store, *(line("deleted", team, labels={"team": team}) for team in teams))
    lines = report(*MARCH, "--by", "label:team").stdout.splitlines()
    rows = [text for text in lines if text.endswith(" 2.00")]
    assert {text.split()[0] for text in rows} == set(teams)
    assert len({len(text.replace("検索", "wide")) for text in rows}) == 1
