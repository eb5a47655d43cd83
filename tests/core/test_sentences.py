"""What a person reads: each sentence names the run, status, age or label that decided, in any words."""

import pytest

from ray_reaper.api.status import Mode
from ray_reaper.core.evidence.activity import Busy, Idle
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.plan import PlanContext
from ray_reaper.core.state.document import PolicyState
from tests.support.leased import LEASED, LEASES, YOUNG, renewed, stored
from tests.support.scene import LABELS, NO_REGISTRY, ago, cluster, decide, finished, header, held, job, policy

A = cluster("a")
LIVE = header("RUNNING", "a")
DAY_OLD = header("RUNNING", "a", began="25h")
NEWER = header("RUNNING", began="5m")
IDLE_TTL = policy(idleTTL="1h")
MAX_AGE = policy(**NO_REGISTRY, maxAge="1d")
BY_LABEL = {"runIdLabel": "run", "namePrefix": "sf-"}
OVERFLOWED = PlanContext(PolicyState(forgotten_at=ago("5m")), 1, Mode.DRY_RUN)
FIRST_SWEEP = PlanContext(PolicyState(), 1, Mode.DRY_RUN)

# What each must mention and, after a dash, what it must not.
SENTENCES = [
    (lambda: decide(cluster("a", labels=LABELS | {"registry": "other"})), "registry=other|scale_forecasting"),
    (
        lambda: decide(A, spec=policy(holds=[{"name": "sf-*", "until": "2027-01-15", "reason": "demo day"}])),
        "sf-*|2027-01-16T00:00:00Z|demo day",
    ),
    (lambda: decide(A, holds=held(policy="team/b")), "team/b|for good"),
    (lambda: decide(cluster(name="standing")), "sf-ray-<run id>"),
    (lambda: decide(A, spec=policy(selector=BY_LABEL)), "run label"),
    (lambda: decide(cluster(name="standing"), spec=policy(selector=BY_LABEL)), "sf-<run id>"),
    (lambda: decide(A, registry=Failure("403 denied")), "run a|403 denied"),
    (lambda: decide(cluster("a", labels={"app": "scale-forecasting"})), "registry label|run a"),
    (lambda: decide(A, [finished("a")]), "run a|COMPLETED|1h ago|-Ray"),
    (lambda: decide(A, [LIVE], spec=policy(maxAge="1h")), "2h|maxAge 1h"),
    (lambda: decide(A, [LIVE], spec=IDLE_TTL, ray=Busy(("one", "two", "three"))), "one, two|1 more"),
    (lambda: decide(cluster("a", age="10m"), [header("FAILED", "a")]), "FAILED|10m|minAge 30m"),
    (lambda: decide(A, [finished("a")], spec=policy(maxTTL="3h")), "maxTTL 3h|in 2h"),
    (lambda: decide(A, [header("FAILED", "a")], spec=policy(maxTTL="3h")), "maxTTL 3h|not known"),
    (lambda: decide(A, [LIVE], spec=IDLE_TTL, ray=Idle()), "1h59m|idleTTL 1h|RUNNING"),
    (lambda: decide(A, spec=IDLE_TTL, ray=Idle()), "2h|idleTTL 1h"),
    (lambda: decide(A, [LIVE]), "run a|RUNNING|1h59m|-killed"),
    (lambda: decide(A, [DAY_OLD]), "1d1h|idleTTL|maxAge"),
    (lambda: decide(A, [DAY_OLD], spec=policy(maxAge="1d")), "1d1h|-killed"),
    (lambda: decide(A, [DAY_OLD], spec=IDLE_TTL, ray=Failure("524")), "Ray|-killed"),
    (lambda: decide(A, [job("PENDING", "a", began=None)]), "job fit|run a|PENDING"),
    (lambda: decide(A, [finished("a"), job("FAILED", "a", began="9m", ended="5m")]), "job fit|repair|5m ago"),
    (lambda: decide(A, [finished("a"), job("FAILED", "a", began="9m")]), "job fit|no end time"),
    (lambda: decide(A, [header(None, "a")]), "run a|no status"),
    (lambda: decide(A, [header("\x1b[2Jfake\nline", "a")]), '"[2Jfake line"'),
    (lambda: decide(cluster("a", age=None)), "no create time|minAge 30m"),
    (lambda: decide(cluster("a", age="-1h")), "future|minAge 30m"),
    (lambda: decide(cluster("a", age="0s")), "no header|0s|minAge 30m"),
    (lambda: decide(A, spec=IDLE_TTL, ray=Failure("524")), "524|-busy"),
    (lambda: decide(A, spec=IDLE_TTL, ray=Idle(ago("5m"))), "5m|idleTTL 1h|-memory"),
    (lambda: decide(A, spec=MAX_AGE), "2h|maxAge 1d"),
    (lambda: decide(cluster("a", state="ERROR"), spec=policy(**NO_REGISTRY, idleTTL="1h")), "ERROR"),
    (lambda: decide(A, [header("FAILED", "a", began="7d", ended="6d")]), "ended before|2h|minAge 30m"),
    (lambda: decide(A, spec=policy(limits={"maxNoHeader": 0})), "1 cluster|maxNoHeader 0"),
    (
        lambda: decide(
            A,
            spec=policy(limits={"maxNoHeader": 1}),
            context=PlanContext(PolicyState(breaker_generation=1), 1, Mode.DRY_RUN),
        ),
        "maxNoHeader 1|edited",
    ),
    (lambda: decide(A, spec=policy(confirmations=2), context=FIRST_SWEEP), "1 of 2|-warnBefore"),
    (
        lambda: decide(A, spec=policy(confirmations=1, warnBefore="1h"), context=FIRST_SWEEP),
        "warnBefore|in 1h|-sweeps",
    ),
    (lambda: decide(A, spec=policy(windows=[{"from": "22:00", "to": "06:00"}])), "2026-12-25T22:00:00Z"),
    (lambda: decide(A, spec=policy(limits={"maxDeletes": 0})), "maxDeletes 0"),
    (lambda: decide(YOUNG, spec=policy(**LEASES), store=stored(renewed("11m"))), "abc|lapsed|minAge 30m"),
    (lambda: decide(YOUNG, store=stored(renewed("11m"))), "no header|minAge 30m|-lapsed"),
    (lambda: decide(cluster(age="1m"), spec=MAX_AGE), "1m|minAge 30m"),
    (lambda: decide(A, spec=policy(**LEASES)), "ray-reaper-lease"),
    (lambda: decide(A, spec=IDLE_TTL, ray=Idle(), context=OVERFLOWED), "memory|5m|idleTTL 1h"),
    (lambda: decide(LEASED, store=stored(keep="-1h")), "an owner|2026-12-25T10:00:00Z|a demo"),
    (
        lambda: decide(LEASED, [NEWER], spec=policy(leases=True), store=stored(renewed("1h"))),
        "RUNNING|lapsed",
    ),
    (lambda: decide(LEASED, [NEWER], store=stored(renewed("1h"))), "RUNNING|-lapsed"),
    (lambda: decide(A, [LIVE], spec=policy(leases=True)), "RUNNING|-lease"),
]


@pytest.mark.parametrize(("decision", "mentions"), SENTENCES, ids=[mentions for _, mentions in SENTENCES])
def test_the_sentence_names_what_decided(decision, mentions):
    message = decision().message
    assert message.isprintable() and "None" not in message
    for mention in mentions.split("|"):
        assert (mention.removeprefix("-") in message) != mention.startswith("-"), mention
