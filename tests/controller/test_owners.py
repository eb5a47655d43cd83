"""Warnings reach a cluster's owner, and so does the news that it was saved."""

from asyncio import sleep
from dataclasses import replace

import pytest

from ray_reaper.api.section import PolicyError
from ray_reaper.core.cluster import Pool
from ray_reaper.core.evidence.activity import Busy, Idle
from ray_reaper.core.evidence.failure import Failure
from tests.support.scene import NO_REGISTRY, cluster, policy

pytestmark = pytest.mark.looptime

MENTIONS = {"alice": "U024BE7LH", "vision": "SAZ94GDB8", "bob": "users/1234"}
BUSY = Busy(("job train is RUNNING",))


def watching(rig, style="json", **fields):
    rig.kube.secrets["ray-reaper/hook"] = {"url": b"https://hooks.invalid/s3cret"}
    owners = {"label": "owner", "mentions": MENTIONS}
    notify = {"secretRef": {"name": "hook"}, "format": style, "owners": owners}
    rig.apply(**{**NO_REGISTRY, "idleTTL": "1h", "warnBefore": "1h", "notify": notify, **fields})


def idle(rig, owner="alice", name="notebook", **more):
    rig.world.put(added := cluster(name=name, labels={"owner": owner} if owner else {}, **more))
    return added


def saved(rig):
    return [(entry["name"], entry["reason"]) for post in rig.posts for entry in post["saved"]]


@pytest.mark.parametrize(
    ("owner", "mention"),
    [
        ("alice", "<@U024BE7LH>"),
        ("vision", "<!subteam^SAZ94GDB8>"),
        ("bob", "<users/1234>"),
        ("carol", ""),
        ("U024BE7LH", ""),
        ("<!channel> <@U024BE7LH> @here", ""),
    ],
)
async def test_only_the_policys_own_map_makes_a_mention(rig, owner, mention):
    idle(rig, owner)
    watching(rig, "slack")
    await sleep(1)
    text = rig.posts[0]["text"]
    assert mention in text and text.count("<") == bool(mention) and "@here" not in text


@pytest.mark.parametrize("chat_id", ["!channel", "users/all", "U1> <!here", "@alice", "alice", ""])
def test_what_is_no_id_is_refused_with_a_form_that_works(chat_id):
    with pytest.raises(PolicyError, match="U024BE7LH"):
        policy(notify={"secretRef": {"name": "hook"}, "owners": {"label": "o", "mentions": {"a": chat_id}}})


async def test_a_warning_says_why_and_when_and_nothing_of_the_webhook(rig):
    idle(rig)
    watching(rig, "slack")
    await sleep(1)
    assert "past idleTTL 1h\n" in (text := rig.posts[0]["text"]) and "Goes at" in text
    assert "webhook" not in text


async def test_json_names_the_owner_if_there_is_one(rig):
    idle(rig, "carol")
    idle(rig, None, "nobodys")
    watching(rig)
    await sleep(1)
    assert {e["name"]: e.get("owner") for e in rig.posts[0]["planned"]} == {
        "notebook": "carol",
        "nobodys": None,
    }


@pytest.mark.parametrize(
    ("save", "reason"),
    [
        (lambda rig: rig.world.ray.update(notebook=BUSY), "Busy"),
        (lambda rig: rig.world.ray.update(notebook=Idle(rig.world.now())), "WithinTTL"),
        (lambda rig: rig.edit(holds=[{"name": "notebook"}]), "Protected"),
        (lambda rig: rig.edit(idleTTL="30d"), "WithinTTL"),
    ],
)
async def test_a_warned_cluster_that_is_saved_is_told_once(rig, save, reason):
    idle(rig)
    watching(rig)
    await sleep(150)
    save(rig)
    await sleep(600)
    assert saved(rig) == [("notebook", reason)] and rig.posts[-1]["saved"][0]["owner"] == "alice"
    assert rig.events.count("Saved") == 1


async def test_a_cluster_that_is_unreadable_or_counted_again_is_not_saved_until_it_is_used(rig):
    notebook = idle(rig)
    watching(rig)
    await sleep(150)
    for answer, state in ((Failure("timed out"), "RUNNING"), (Idle(), "UPDATING"), (Idle(), "RUNNING")):
        rig.world.ray["notebook"] = answer
        rig.world.put(replace(notebook, state=state))
        await sleep(180)
    rig.world.ray["notebook"] = Failure("timed out")
    await sleep(180)
    assert saved(rig) == []
    rig.world.ray["notebook"] = BUSY
    await sleep(180)
    assert saved(rig) == [("notebook", "Busy")]


async def test_nobody_is_told_of_a_save_whose_warning_never_arrived(rig):
    idle(rig)
    rig.post_failure = Failure("HTTP 500")
    watching(rig)
    await sleep(150)
    rig.world.ray["notebook"] = BUSY
    await sleep(60)
    rig.post_failure = None
    await sleep(300)
    assert saved(rig) == []


async def test_a_save_is_sent_again_until_it_is_delivered_even_by_a_successor(rig):
    idle(rig)
    watching(rig, "slack")
    await sleep(150)
    rig.post_failure, rig.world.ray["notebook"] = Failure("HTTP 500"), BUSY
    await sleep(180)
    await rig.kill()
    rig.post_failure, rig.posts[:] = None, []
    rig.start()
    await sleep(300)
    (post,) = rig.posts
    assert "*Saved" in post["text"] and "notebook" in post["text"] and "<@" not in post["text"]


async def test_status_and_notices_say_what_a_cost_rests_on(rig):
    idle(rig, pools=(Pool("g2-standard-8", 1),))
    idle(rig, name="grown", pools=(Pool("n1-standard-4", 1, "NVIDIA_TESLA_T4", 1, True, reported=6),))
    watching(rig, "slack", quota={"us-central1": {"NVIDIA_TESLA_T4": 8}})
    await sleep(1)
    assert {e["name"]: e.get("costBasis") for e in rig.status["plan"]} == {
        "notebook": "estimated",
        "grown": None,
    }
    assert rig.status["quota"][0]["held"] == 6
    assert rig.posts[0]["text"].count("(an estimate)") == 1
