"""When notices go out, and what they say."""

import json
import shlex
from asyncio import sleep

import pytest

from ray_reaper.cloud.errors import CloudError
from ray_reaper.core.evidence.failure import Failure
from tests.support.operator_checks import condition, conditions_of, reaped_total
from tests.support.wording import Naming

pytestmark = pytest.mark.looptime


def notifying(rig, style="json", required=False, **fields):
    rig.kube.secrets["ray-reaper/hook"] = {"url": b"https://hooks.invalid/s3cret\n"}
    rig.apply(notify={"secretRef": {"name": "hook"}, "format": style, "required": required}, **fields)


def names(post):
    return {
        kind: [e["name"] for e in post[kind]] for kind in ("planned", "reaped", "stillBilling") if post[kind]
    }


def refuse_deletes(rig, name, cause="FAILED_PRECONDITION"):
    def hook(call):
        if (call.method, call.subject) == ("delete", name):
            raise CloudError(cause)

    rig.world.before_call = hook


async def test_sweep_sends_one_notice_and_quiet_sweeps_none(rig):
    rig.orphan()
    rig.headerless()
    refuse_deletes(rig, rig.orphan("stuck").name)
    notifying(rig, warnBefore="1h")
    await sleep(600)
    (post,) = rig.posts
    assert names(post) == {
        "planned": ["sf-ray-lost"],
        "reaped": ["sf-ray-done"],
        "stillBilling": ["sf-ray-stuck"],
    }
    assert post["planned"][0]["reapAt"] == "2026-12-25T10:00:00Z"
    assert (post["policy"], post["mode"], post["breakerTripped"]) == (
        "ray-reaper/forecasting",
        "Enforce",
        False,
    )
    assert condition(rig.policy, "Notified") == "True Delivered"


async def test_warning_does_not_wait_for_slow_deletes(rig):
    rig.orphan()
    rig.headerless()
    rig.world.delete_takes = 100
    notifying(rig, interval="5m")
    await sleep(15)
    assert "sf-ray-lost" in names(rig.posts[0])["planned"]
    await sleep(100)
    assert [names(post) for post in rig.posts[1:]] == [{"reaped": ["sf-ray-done"]}]


async def test_what_a_dry_run_announced_is_announced_again_when_it_is_meant(rig):
    rig.headerless()
    notifying(rig, dryRun=True)
    await sleep(300)
    rig.edit(dryRun=False)
    await sleep(1)
    assert [(post["mode"], *names(post)) for post in rig.posts] == [
        ("DryRun", "planned"),
        ("Enforce", "planned"),
    ]


async def test_tripped_breaker_is_told_once(rig):
    rig.headerless()
    notifying(rig, limits={"maxNoHeader": 0})
    await sleep(300)
    assert [(post["breakerTripped"], names(post)) for post in rig.posts] == [(True, {})]


async def test_slack_notice_says_when_it_goes_and_how_to_hold_it(rig):
    rig.headerless()
    notifying(rig, "slack")
    await sleep(1)
    before, command, _ = rig.posts[0]["text"].split("`")
    assert "2026-12-25T09:02:00Z" in before
    assert json.loads(shlex.split(command)[-1])[0]["value"] == {
        "name": "sf-ray-lost",
        "project": "acme-ml",
        "region": "us-central1",
    }


async def test_cloud_text_cannot_mention_or_link(rig):
    lures = ["<!channel>", "@here", "<https://a.example|click>", "https://", "b.example", "mailto:x", "`"]
    refuse_deletes(rig, rig.orphan().name, " ".join(lures))
    notifying(rig, "slack")
    await sleep(2)
    text = rig.posts[0]["text"]
    assert "click" in text
    assert [lure for lure in [*lures, "<", ">"] if lure in text] == []


async def test_failing_webhook_is_reported_once_and_delays_nothing(rig):
    rig.post_takes, rig.post_failure = 100, Failure("the webhook answered 500")
    rig.orphan("a")
    notifying(rig)
    await sleep(30)
    rig.orphan("b")
    await sleep(35)
    assert reaped_total(rig.policy) == 2
    await sleep(200)
    assert (condition(rig.policy, "Notified"), rig.events.count("NotifyFailed")) == ("False NotifyFailed", 1)
    assert condition(rig.policy, "Ready") == "True Swept"


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda kube: kube.secrets.clear(), "does not exist; create it"),
        (lambda kube: kube.secrets["ray-reaper/hook"].clear(), "has no key url"),
        (lambda kube: kube.fail("get_secret", code=403), "name it in the chart's notifySecrets"),
    ],
)
async def test_unusable_secret_is_reported_with_the_fix(rig, damage, said):
    rig.orphan()
    notifying(rig)
    damage(rig.kube)
    await sleep(5)
    assert said in conditions_of(rig.policy)["Notified"]["message"]
    assert reaped_total(rig.policy) == 1


async def test_required_notice_is_sent_at_each_sweep_and_the_warning_starts_once_it_is_taken(rig):
    rig.post_failure = Failure("the webhook answered 500")
    rig.headerless()
    notifying(rig, required=True, warnBefore="5m")
    await sleep(1170)
    assert (len(rig.posts), rig.world.deletes) == (20, [])
    assert condition(rig.policy, "Notified") == "False NotifyFailed"
    assert conditions_of(rig.policy)["Notified"]["message"] == Naming("warnBefore", "sf-ray-lost")
    rig.post_failure = None
    await sleep(60)
    await rig.restart()
    await sleep(400)
    assert [list(names(post)) for post in rig.posts[20:]] == [["planned"], ["reaped"]]
    assert condition(rig.policy, "Notified") == "True Delivered"
    assert 1500 <= rig.world.times("delete")[0] < 1600


async def test_required_notice_names_every_cluster_in_the_first_sweep(rig):
    for n in range(23):
        rig.headerless(f"lost-{n:02}")
    notifying(rig, "slack", required=True, confirmations=1, limits={"maxNoHeader": 30})
    await sleep(30)
    text = "".join(post["text"] for post in rig.posts)
    assert [text.count(f"sf-ray-lost-{n:02} (") for n in range(23)] == [1] * 23
    assert (condition(rig.policy, "Notified"), rig.world.deletes) == ("True Delivered", [])


async def test_required_notice_of_a_dry_run_does_not_count_once_deletes_are_real(rig):
    rig.headerless()
    rig.post_takes = 5
    notifying(rig, required=True, confirmations=1, dryRun=True)
    await sleep(1)
    rig.edit(dryRun=False)
    await sleep(5)
    rig.post_failure = Failure("the webhook answered 500")
    await sleep(300)
    assert (rig.posts[0]["mode"], rig.posts[-1]["mode"], rig.world.deletes) == ("DryRun", "Enforce", [])
