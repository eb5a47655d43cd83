import asyncio
import getpass
from datetime import UTC, datetime, timedelta

import pytest
from grpc import StatusCode

from ray_reaper.core.evidence.store import Keep
from ray_reaper.sandbox.vertex import project_number
from ray_reaper.store import objects
from ray_reaper.store.reader import StoreReader
from tests.support.stored import CREATED, TIMEOUT, cluster

TUNING = cluster("tuning", number=project_number("acme-ml"), region="us-east4")
HERE = ("--region", "us-east4")


@pytest.fixture
def keep(cli, vertex, bucket_store, monkeypatch):
    """Run the command in a project with one cluster. The result has that cluster's `keep`, or None."""
    vertex.add("tuning", region="us-east4", created=CREATED)
    monkeypatch.setenv("SF_PROJECT_ID", "acme-ml")
    monkeypatch.setenv("RAY_REAPER_STORE", bucket_store.url)

    def run(*arguments):
        result = cli("keep", *arguments)
        evidence = asyncio.run(StoreReader(bucket_store).read([TUNING], TIMEOUT))
        result.keep = evidence.keeps.get(TUNING.identity)
        result.left = result.keep and result.keep.until - evidence.now
        return result

    return run


def test_it_finds_the_region_and_records_who_and_why_by_the_stores_clock(keep, storage):
    storage.clock_ahead = timedelta(days=10)
    result = keep("tuning", "--for", "3d", "--reason", "a long job")
    assert result.exit_code == 0
    assert result.stdout.startswith("tuning (acme-ml, us-east4) is kept until ")
    assert (result.keep.by.partition("@")[0], result.keep.reason) == (getpass.getuser(), "a long job")
    assert timedelta(days=2, hours=23) < result.left <= timedelta(days=3)


def test_a_full_name_needs_no_project_and_a_date_lasts_to_its_end(keep, monkeypatch):
    monkeypatch.delenv("SF_PROJECT_ID")
    day = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=3)
    result = keep(TUNING.resource_name, "--until", day.date(), "-o", "json")
    assert result.keep.until == day + timedelta(days=1) == datetime.fromisoformat(result.json["until"])


def test_a_release_ends_it_at_once_and_names_what_it_ended_as_text(keep, storage):
    storage.seconds_between_writes = 1
    kept = keep("tuning", *HERE, "--for", "30d", "--reason", "mine\x1b[2J\nerror: <!channel>")
    released = keep("tuning", *HERE, "--release")
    assert kept.keep.reason == "mine [2J error: <!channel>"
    assert (released.exit_code, released.left <= timedelta(0)) == (0, True)
    assert released.stderr.endswith(": mine [2J error: <!channel>\n")


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (("tunning", "--for", "1d"), 1, "; did you mean tuning?"),
        (("tuning", "--for", "1d", "--region", "us-west1"), 1, "was found in acme-ml (us-west1)"),
        (("tuning",), 2, "pass one of"),
        (("tuning", "--for", "1d", "--release"), 2, "pass one of"),
        (("tuning", "--for", "31d"), 2, "at most 30d"),
        (("tuning", "--for", "0"), 2, "more than 0"),
        (("tuning", "--until", "2020-01-01"), 2, "write a time from now to"),
        (("tuning", "--until", "2999-01-01"), 2, "at most 30d"),
        (("tuning", "--for", "1d", "--reason", "x" * 301), 2, "at most 300"),
        (("tuning", "--for", "1d", "--store", "gs://acme-ray-reaper/typo"), 1, "is not a store"),
    ],
)
def test_what_cannot_be_kept_is_refused_and_nothing_is_written(keep, storage, arguments, code, message):
    result = keep(*arguments)
    assert (result.exit_code, message in result.stderr) == (code, True), result.stderr
    assert list(storage.objects("acme-ray-reaper")) == ["team/store.json"]


def test_a_name_in_two_regions_needs_the_region(keep, vertex):
    vertex.add("tuning", region="us-west1")
    result = keep("tuning", "--for", "1d")
    assert (result.exit_code, result.keep) == (2, None)
    assert "us-east4 and us-west1: pass --region" in result.stderr


@pytest.mark.parametrize(("region", "code"), [("us-west1", 0), ("us-east4", 1)])
def test_an_unread_region_matters_only_if_the_cluster_is_not_found(keep, vertex, region, code):
    vertex.fail("list", StatusCode.PERMISSION_DENIED, region=region)
    result = keep("tuning", "--for", "1d")
    assert (result.exit_code, result.keep is None) == (code, bool(code))
    assert (f"{region}: could not be read" in result.stderr) == bool(code)


def test_a_keep_that_was_not_written_is_not_reported(keep, storage):
    storage.fail(403, reason="forbidden", action="write")
    result = keep("tuning", *HERE, "--for", "1d")
    assert (result.exit_code, result.stdout, "init-store" in result.stderr) == (1, "", True)


def test_a_real_cluster_is_not_kept_in_an_emulated_bucket(keep, monkeypatch):
    monkeypatch.delenv("VERTEX_EMULATOR_HOST")
    result = keep("tuning", *HERE, "--for", "1d")
    assert (result.exit_code, "would mix an emulator" in result.stderr) == (2, True)


def test_a_keep_is_lengthened_but_never_shortened(keep):
    assert keep("tuning", *HERE, "--for", "2d").left > timedelta(days=1)
    longest = keep("tuning", *HERE, "--for", "14d", "--reason", "the thesis").keep

    result = keep("tuning", *HERE, "--for", "1d", "-o", "json")

    assert (result.exit_code, result.keep, result.left > timedelta(days=13)) == (0, longest, True)
    assert timedelta(0) <= longest.until - datetime.fromisoformat(result.json["until"]) < timedelta(seconds=1)
    assert result.json["reason"] == "the thesis" and "only --release shortens a keep" in result.stderr


@pytest.mark.parametrize("earlier", [False, True], ids=["the first keep", "a later one"])
def test_a_longer_keep_that_wins_a_race_stays(keep, storage, monkeypatch, earlier):
    if earlier:
        keep("tuning", *HERE, "--for", "1h")
    rival, answer = Keep(datetime.now(UTC) + timedelta(days=14), "rival", ""), storage.answer

    def lose_the_race(method, *request):
        if method == "POST":
            storage.put("acme-ray-reaper", f"team/{objects.keep_key(TUNING)}", objects.encode_keep(rival))
        return answer(method, *request)

    monkeypatch.setattr(storage, "answer", lose_the_race)
    result = keep("tuning", *HERE, "--for", "1d")
    assert (result.exit_code, result.keep) == (0, rival)


@pytest.mark.parametrize(("forbidden", "code"), [(False, 0), (True, 1)], ids=["damaged", "forbidden"])
def test_a_keep_that_cannot_be_read_is_ended_only_by_a_release(keep, storage, forbidden, code):
    name = f"team/{objects.keep_key(TUNING)}"
    storage.put("acme-ray-reaper", name, b"{half")
    if forbidden:
        storage.fail(403, reason="forbidden", action="read", prefix=name)
    assert keep("tuning", *HERE, "--for", "1d").exit_code == code
    assert storage.objects("acme-ray-reaper")[name].data == b"{half"
    assert keep("tuning", *HERE, "--release").exit_code == 0
    assert b"until" in storage.objects("acme-ray-reaper")[name].data


def test_a_cluster_that_is_being_deleted_cannot_be_kept(keep, vertex):
    vertex.set_state("tuning", "STOPPING", region="us-east4")
    result = keep("tuning", *HERE, "--for", "1d")
    assert (result.exit_code, result.stdout, result.keep) == (3, "", None) and "STOPPING" in result.stderr
    assert keep("tuning", *HERE, "--release").exit_code == 0


def test_a_keep_fails_if_the_delete_began_while_it_was_written(keep, vertex):
    vertex.before_call = lambda call: call.method == "get" and vertex.remove("tuning", region="us-east4")
    result = keep("tuning", *HERE, "--for", "1d")
    assert (result.exit_code, result.stdout) == (3, "")
