from collections import Counter
from datetime import timedelta

import pytest

from ray_reaper.cloud.errors import CloudError, NotFoundError, TransientError, UnansweredError
from ray_reaper.core.evidence.store import Holder, Keep, StoreEvidence
from ray_reaper.store import lookups, objects
from ray_reaper.store.reader import StoreReader
from ray_reaper.store.urls import open_store
from tests.support.stored import CREATED, cluster, put_holder, put_keep
from tests.support.stored import TIMEOUT as T

BUCKET = "acme-ray-reaper"
TEN_MINUTES = timedelta(minutes=10)
BAD_OBJECTS = pytest.mark.parametrize(
    ("data", "cause"),
    [(b" " * 10_000_000, "too large"), (b'{"vers', "not JSON"), (b"", "not JSON"), (b'{"version": 1}', "it")],
    ids=["huge", "cut", "empty", "bare"],
)


async def read(store, *clusters):
    return await StoreReader(store).read(clusters, T)


async def test_with_no_clusters_the_store_itself_is_checked(store):
    evidence = await read(store)
    assert evidence == StoreEvidence(evidence.now, None, {}, {})
    with pytest.raises(NotFoundError, match="is not a store"):
        await read(open_store(f"{store.url}-typo"))


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b'{"version": 1, "reason": "incident 7"}', "incident 7"),
        (b"incident\x1b7\n", "incident 7"),
        (b"", "/pause exists"),
        (b"x" * 100_000, "/pause exists"),
    ],
    ids=["json", "text", "empty", "huge"],
)
async def test_whatever_the_pause_holds_it_pauses(store, data, reason):
    store.write("pause", data, T)
    assert (await read(store)).paused.endswith(reason)


async def test_each_lease_has_its_own_holders(store):
    first = put_holder(store, "run", "a")
    second = put_holder(store, "run", "b", ttl=timedelta(hours=1), released=True)
    other = put_holder(store, "run-2")
    put_holder(store, "stray")
    evidence = await read(
        store, cluster("a", "run"), cluster("b", "run"), cluster("c", "run-2"), cluster("d")
    )
    assert evidence.leases == {
        "run": (Holder(first.written, TEN_MINUTES, False), Holder(second.written, timedelta(hours=1), True)),
        "run-2": (Holder(other.written, TEN_MINUTES, False),),
    }


@pytest.mark.parametrize(
    "label", ["", "..", "run/", "../leases/run", "a.b", "RUN", "{run,x}", "r" * 64, "run\n"]
)
async def test_a_label_that_is_no_lease_id_is_never_looked_up(store, label):
    put_holder(store, "run")
    evidence = await read(store, cluster("a", label), cluster("b", "run"), cluster("c", "none"))
    assert "is not a lease id" in evidence.leases[label].cause
    assert "is missing" in evidence.leases["none"].cause
    assert len(evidence.leases["run"]) == 1


@BAD_OBJECTS
async def test_a_bad_holder_spoils_only_its_own_lease(store, data, cause):
    put_holder(store, "good")
    put_holder(store, "bad", "a", released=True)
    store.write("leases/bad/b.json", data, T)
    leases = (await read(store, cluster("a", "good"), cluster("b", "bad"))).leases
    assert "leases/bad/b.json" in leases["bad"].cause and "damaged" in leases["bad"].cause
    assert cause in leases["bad"].cause
    assert len(leases["good"]) == 1


async def test_a_lease_with_too_many_holders_is_unknown(store, monkeypatch):
    monkeypatch.setattr(objects, "MOST_HOLDERS", 2)
    for lease, holder in ("xa", "xb", "xc", "ya", "yb"):
        put_holder(store, lease, holder)
    leases = (await read(store, cluster("a", "x"), cluster("b", "y"))).leases
    assert "over 2 holders" in leases["x"].cause
    assert len(leases["y"]) == 2


async def test_a_lease_with_many_holders_leaves_time_to_read_the_others(store, monkeypatch):
    monkeypatch.setattr(lookups, "_SECONDS_FOR_ONE_LEASE", 0)
    for lease, holder in (*(("x", number) for number in range(12)), "ya", "yb"):
        put_holder(store, lease, holder)
    leases = (await read(store, cluster("a", "x"), cluster("b", "y"))).leases
    assert "too many holders to read at once" in leases["x"].cause
    assert len(leases["y"]) == 2


@pytest.mark.parametrize("others", [0, 50])
async def test_a_keep_is_for_one_cluster(store, others):
    keep = put_keep(store, cluster())
    namesakes = cluster(number="124"), cluster(region="us-east4"), cluster(created=CREATED + TEN_MINUTES)
    rest = (cluster(f"one-{number}") for number in range(others))
    assert (await read(store, *namesakes, cluster(), *rest)).keeps == {cluster().identity: keep}


async def test_a_keep_ends_30_days_after_its_write_whatever_it_says(store):
    put_keep(store, cluster(), timedelta(days=3650))
    written = store.stat(objects.keep_key(cluster()), T).written
    assert (await read(store, cluster())).keeps[cluster().identity].until == written + timedelta(days=30)


@BAD_OBJECTS
async def test_a_damaged_keep_protects_its_cluster_for_30_days(store, data, cause):
    written = store.write(objects.keep_key(cluster()), data, T).written
    [(identity, keep)] = (await read(store, cluster(), cluster("two"))).keeps.items()
    assert (identity, keep.until) == (cluster().identity, written + timedelta(days=30))
    assert "damaged" in keep.reason
    assert cause in keep.reason


async def test_junk_beside_a_keep_does_not_hide_it(store):
    keep = put_keep(store, cluster())
    for number in range(25):
        store.write(f"keeps/123/us-central1/one/0-{number}", b"", T)
    assert (await read(store, cluster())).keeps == {cluster().identity: keep}


async def test_a_reader_sees_every_change_to_what_it_has_read(store):
    reader, clusters = StoreReader(store), [cluster(lease="run")]
    for released, days in ((False, 1), (False, 2), (True, 3)):
        written = put_holder(store, "run", released=released).written
        keep = put_keep(store, clusters[0], timedelta(days=days))
        evidence = await reader.read(clusters, T)
        assert evidence.leases == {"run": (Holder(written, TEN_MINUTES, released),)}
        assert evidence.keeps == {clusters[0].identity: keep}


async def test_a_holder_written_between_the_listing_and_the_read_is_read_afresh(store, monkeypatch):
    put_holder(store, "run", released=True)
    list_folders, rewritten = store.list_folders, []

    def then_rewritten(parent, *others):
        listed = list_folders(parent, *others)
        rewritten.append(put_holder(store, "run"))
        return listed

    monkeypatch.setattr(store, "list_folders", then_rewritten)
    evidence = await read(store, cluster(lease="run"))
    assert evidence.leases == {"run": (Holder(rewritten[0].written, TEN_MINUTES, False),)}
    assert evidence.now <= rewritten[0].written


async def test_unrelated_objects_and_renewals_cost_no_further_requests(bucket_store, storage):
    clusters = [cluster(f"ray-{number}", f"run-{number}") for number in range(200)]
    keep = put_keep(bucket_store, clusters[-1])
    reader, holder = StoreReader(bucket_store), objects.encode_holder(TEN_MINUTES, released=False)

    async def requests():
        for number in range(200):
            storage.put(BUCKET, f"team/leases/run-{number}/a.json", holder)
        storage.calls.clear()
        evidence = await reader.read(clusters, T)
        assert [len(holders) for holders in evidence.leases.values()] == [1] * 200
        assert evidence.keeps == {clusters[-1].identity: keep}
        return Counter(action for action, name in storage.calls if "store.json" not in name)

    await requests()
    quiet = await requests()
    assert (quiet["list"], quiet["read"]) == (3, 0)
    for number in range(5000):
        storage.put(BUCKET, f"team/leases/run-{number}x/a.json", holder)
    assert await requests() == quiet
    for number in range(5000):
        storage.put(BUCKET, f"team/keeps/123/us-central1/ray-{number}x/a.json", b"")
    assert (await requests())["list"] == 4


@pytest.mark.parametrize(("ended", "most_lists"), [(1000, 2), (10_000, 11)])
async def test_old_keeps_do_not_cost_a_request_for_each_location(bucket_store, storage, ended, most_lists):
    fleet = [cluster(number=str(number)) for number in range(4000)]
    old = objects.encode_keep(Keep(CREATED, "ada", ""))
    for number in range(ended):
        gone = cluster(f"gone-{number}", number=str(number % 4000))
        storage.put(BUCKET, f"team/{objects.keep_key(gone)}", old)
    kept = {each.identity: put_keep(bucket_store, each, reason=each.project_number) for each in fleet[::999]}
    storage.calls.clear()
    assert (await read(bucket_store, *fleet)).keeps == kept
    made = Counter(action for action, name in storage.calls if "keeps/" in name)
    assert made["list"] <= most_lists and made.total() == made["list"] + len(kept)


@pytest.mark.parametrize("locations", [1, 30, 90])
async def test_no_keep_is_lost_at_the_edge_of_a_page_or_beyond_the_last(bucket_store, storage, locations):
    fleet = [cluster(f"ray-{number}", number=str(number % locations)) for number in range(90)]
    keep = Keep(CREATED, "ada", "")
    for each in fleet:
        key = f"team/{objects.keep_key(each)}"
        storage.put(BUCKET, key, objects.encode_keep(keep))
        for number in range(26):  # 27 to a folder, so that the 1,000th object is a keep
            storage.put(BUCKET, f"{key}-{number}", b"")
    assert (await read(bucket_store, *fleet)).keeps == {each.identity: keep for each in fleet}


@pytest.mark.parametrize("action", ["stat", "list", "read"])
async def test_an_outage_fails_the_whole_reading_and_is_not_cached(bucket_store, storage, action):
    put_holder(bucket_store, "run")
    reader = StoreReader(bucket_store)
    storage.fail(action=action, prefix="team/pause" if action == "stat" else "team/leases")
    with pytest.raises(TransientError):
        await reader.read([cluster(lease="run")], T)
    storage.heal()
    assert len((await reader.read([cluster(lease="run")], T)).leases["run"]) == 1


@pytest.mark.parametrize("count", [1, 50])
async def test_keeps_that_may_not_be_listed_are_not_read_as_none(bucket_store, storage, count):
    storage.fail(403, reason="forbidden", action="list")
    with pytest.raises(CloudError, match="403"):
        await read(bucket_store, *(cluster(f"ray-{number}") for number in range(count)))


async def test_a_reading_that_hangs_ends_at_its_timeout(bucket_store, storage):
    storage.hang(action="list")
    with pytest.raises(UnansweredError):
        await StoreReader(bucket_store).read([cluster()], 0.2)
