import asyncio
import time
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from ray_reaper.cloud.webhook import Deferred, Webhooks
from ray_reaper.sandbox.process import free_ports
from tests.support.http_server import Reply


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")


def post(url, body, **options):
    return Webhooks(pauses=(0, 0), **options).post(url, body)


def slow_down(retry_after, status=429):
    return Reply(status, headers={"Retry-After": retry_after})


async def test_notice_arrives_as_json(webhook):
    assert await post(webhook.url, {"text": "hello"}, emulated=True) is None
    assert webhook.posts == [{"text": "hello"}]


async def test_plain_http_is_refused_outside_the_emulator(webhook):
    assert "https://" in str(await post(webhook.url, {}, emulated=False))
    assert webhook.requests == []


@pytest.mark.parametrize("url", ["", "s3cret", "ftp://127.0.0.1/s3cret", "https://", "https://[s3cret"])
async def test_what_is_no_url_is_refused_without_being_quoted(url):
    failure = await post(url, {}, emulated=True)
    assert failure and "s3cret" not in str(failure)


async def test_redirect_is_not_followed(webhook):
    webhook.redirect = webhook.url + "/elsewhere"
    assert "no redirect is followed" in str(await post(webhook.url, {}, emulated=True))
    assert len(webhook.requests) == 1


@pytest.mark.parametrize(("status", "tries"), [(404, 1), (429, 3), (503, 3)])
async def test_only_transient_errors_are_retried_and_no_answer_is_quoted(webhook, status, tries):
    webhook.status, webhook.body = status, f"no such hook {webhook.url}"
    failure = str(await post(webhook.url, {}, emulated=True))
    assert str(status) in failure and "s3cret" not in failure
    assert len(webhook.requests) == tries


async def test_connection_error_does_not_quote_the_url():
    failure = await post(f"https://127.0.0.1:{free_ports(1)[0]}/s3cret", {}, emulated=False)
    assert failure and "s3cret" not in str(failure) and "127.0.0.1" not in str(failure)


async def test_webhook_that_hangs_is_given_up_on(webhook):
    webhook.delay = 60
    assert "no answer" in str(await post(webhook.url, {}, emulated=True, timeout=0.1))


@pytest.mark.parametrize("status", [429, 503])
async def test_short_retry_after_is_waited_out_and_uses_up_no_try(webhook, status):
    webhook.first = [Reply(500), Reply(500), slow_down("2", status)]
    start = time.monotonic()
    assert await post(webhook.url, {}, emulated=True) is None
    assert len(webhook.requests) == 4 and time.monotonic() - start >= 2


@pytest.mark.parametrize("as_date", [False, True])
async def test_long_retry_after_is_handed_back_and_nothing_is_sent_there_meanwhile(webhook, as_date):
    date = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    webhook.first, webhooks = [slow_down(date if as_date else "3600")], Webhooks(emulated=True)
    for _ in range(2):
        failure = await webhooks.post(webhook.url, {})
        assert isinstance(failure, Deferred)
        assert timedelta(minutes=55) < failure.retry_after <= timedelta(hours=1)
    assert len(webhook.requests) == 1
    assert await webhooks.post(webhook.url + "-other", {}) is None


async def test_absurd_retry_after_counts_as_six_hours(webhook):
    webhook.first = [slow_down("9" * 400)]
    assert (await post(webhook.url, {}, emulated=True)).retry_after == timedelta(hours=6)


@pytest.mark.parametrize("header", ["soon", "-5", "0", "Mon, 01 Jan 2001 00:00:00 GMT", "1 Jan 99999 0:00"])
async def test_retry_after_that_asks_for_no_wait_is_an_ordinary_try(webhook, header):
    webhook.first = [slow_down(header, 503)] * 3
    assert "503" in str(await post(webhook.url, {}, emulated=True))


async def test_after_a_429_messages_go_a_second_apart_whoever_sends_them(webhook):
    webhook.first, webhooks = [Reply(429)], Webhooks(emulated=True, pauses=(0,))
    start = time.monotonic()
    assert await webhooks.post(webhook.url, {}) is None
    assert await asyncio.gather(*(webhooks.post(webhook.url, {}) for _ in range(2))) == [None, None]
    assert time.monotonic() - start >= 3
