"""When notices go out, and what they say."""

import json
import shlex
from asyncio import sleep
from datetime import timedelta

import pytest

from ray_reaper.cloud.errors import CloudError
from ray_reaper.cloud.webhook import Deferred
from ray_reaper.core.evidence.failure import Failure
from tests.support.operator_checks import condition, conditions_of, reaped_total
from tests.support.operator_rig import PAUSE
from tests.support.wording import Naming

pytestmark = pytest.mark.looptime


def notifying(rig, style="json", required=None, **fields):
    rig.kube.secrets["ray-reaper/hook"] = {"url": b"https://hooks.invalid/s3cret\n"}
    given = {} if required is None else {"required": required}
    rig.apply(notify={"secretRef": {"name": "hook"}, "format": style, **given}, **fields)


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


@pytest.mark.parametrize("required", [True, False])
async def test_notice_names_every_cluster_in_the_first_sweep(rig, required):
    for n in range(23):
        rig.headerless(f"lost-{n:02}")
    notifying(rig, "slack", required, limits={"maxNoHeader": 30})
    await sleep(30)
    text = "".join(post["text"] for post in rig.posts)
    assert [text.count(f"sf-ray-lost-{n:02} (") for n in range(23)] == [1] * 23
    assert len(rig.posts) > 1 and max(len(post["text"]) for post in rig.posts) < 4000
    assert (condition(rig.policy, "Notified"), rig.world.deletes) == ("True Delivered", [])


async def test_notice_that_fails_halfway_goes_on_where_it_stopped(rig):
    for n in range(23):
        rig.headerless(f"lost-{n:02}")
    rig.post_takes = 2
    notifying(rig, "slack", warnBefore="1h", limits={"maxNoHeader": 30})
    await sleep(3)
    rig.post_failure = Failure("the webhook answered 429")
    await sleep(30)
    first, _refused = rig.posts
    rig.posts, rig.post_failure = [first], None
    await rig.restart()
    await sleep(200)
    text = "".join(post["text"] for post in rig.posts)
    assert [text.count(f"sf-ray-lost-{n:02} (") for n in range(23)] == [1] * 23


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


async def test_long_retry_after_is_obeyed_through_a_restart_and_the_warning_is_not_lost(rig):
    rig.headerless()
    rig.post_failure = Deferred("the webhook takes no message for 10m", retry_after=timedelta(minutes=10))
    notifying(rig, warnBefore="5m")
    await sleep(30)
    rig.post_failure = None
    await rig.restart()
    await sleep(560)
    assert (len(rig.posts), condition(rig.policy, "Notified")) == (1, "False NotifyFailed")
    await sleep(500)
    assert [list(names(post)) for post in rig.posts] == [["planned"], ["planned"], ["reaped"]]
    assert rig.world.times("delete")[0] > 900


async def test_news_of_a_delete_is_sent_again_at_each_sweep_and_survives_a_restart(rig):
    rig.orphan()
    rig.post_failure = Failure("the webhook answered 500")
    notifying(rig)
    await sleep(130)
    await rig.kill()
    rig.post_failure = None
    rig.start()
    await sleep(200)
    assert [names(post) for post in rig.posts] == [{"reaped": ["sf-ray-done"]}] * 4


@pytest.mark.parametrize(
    ("fields", "deletes"),
    [
        ({"warnBefore": "5m"}, 0),
        ({}, 1),
        ({"warnBefore": "5m", "required": False}, 1),
        ({"required": True}, 0),
    ],
)
async def test_notice_is_required_by_default_where_there_is_a_warning_to_give(rig, fields, deletes):
    rig.headerless()
    rig.post_failure = Failure("the webhook answered 500")
    notifying(rig, **fields)
    await sleep(900)
    assert len(rig.world.deletes) == deletes


@pytest.mark.parametrize("by", ["ConfigMap", "suspend"])
async def test_end_of_a_pause_warns_again_and_starts_warn_before_again(rig, by):
    def pause(on):
        if by == "suspend":
            rig.edit(suspend=on)
        else:
            rig.kube.config_maps = {PAUSE} if on else set()

    rig.headerless()
    notifying(rig, warnBefore="10m")
    await sleep(5)
    pause(True)
    await sleep(1200)
    await rig.restart()
    await sleep(5)
    pause(False)
    await sleep(700)
    assert [list(names(post)) for post in rig.posts] == [["planned"], ["planned"], ["reaped"]]
    assert rig.world.times("delete")[0] > 1210 + 600


@pytest.mark.parametrize("pause", ["set", "unreadable"])
async def test_no_cluster_goes_on_the_strength_of_a_notice_that_said_paused(rig, pause):
    rig.headerless()
    rig.kube.config_maps.add(PAUSE)
    if pause == "unreadable":
        rig.kube.fail("get_config_map")
    notifying(rig, warnBefore="10m")
    await sleep(1200)
    rig.kube.heal()
    rig.kube.config_maps.clear()
    await sleep(700)
    warnings = [post for post in rig.posts if post["planned"]]
    assert (warnings[-1]["mode"], len(rig.world.deletes)) == ("Enforce", 1)


async def test_notices_do_not_queue_up_behind_a_webhook_that_hangs(rig):
    rig.headerless()
    rig.post_takes, rig.post_failure = 60, Failure("the webhook gave no answer")
    notifying(rig, warnBefore="1h", interval="5s")
    await sleep(600)
    rig.post_takes, before = 0, len(rig.posts)
    rig.edit(interval="1h")
    await sleep(100)
    assert len(rig.posts) - before <= 2


async def test_webhook_that_was_taken_out_of_the_policy_gets_no_more_notices(rig):
    rig.orphan()
    rig.world.delete_takes = 100
    notifying(rig)
    await sleep(5)
    rig.headerless()
    rig.apply(warnBefore="1h")
    await sleep(200)
    assert (rig.posts, reaped_total(rig.policy)) == ([], 1)


async def test_delete_that_ends_while_the_policy_is_suspended_is_told(rig):
    rig.orphan()
    rig.world.delete_takes = 100
    notifying(rig)
    await sleep(5)
    rig.edit(suspend=True)
    await sleep(200)
    assert [names(post) for post in rig.posts] == [{"reaped": ["sf-ray-done"]}]
