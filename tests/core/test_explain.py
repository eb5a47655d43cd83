from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from ray_reaper.api.policy import PolicySpec
from ray_reaper.core.cluster import RayCluster
from ray_reaper.core.cost.prices import built_in_prices
from ray_reaper.core.evidence.activity import Busy, Idle
from ray_reaper.core.evidence.facts import Facts
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.evidence.runs import RegistryRows, Row
from ray_reaper.core.explain import Scene, ways_to_change
from ray_reaper.core.plan import make_plan
from tests.support.wording import Naming

NOW = datetime(2027, 1, 15, 12, tzinfo=UTC)
NIGHTS = [{"from": "22:00", "to": "06:00"}]


def ago(minutes):
    return NOW - timedelta(minutes=minutes)


LIVE = Row("a", "RUNNING", ago(120))
DONE = Row("a", "COMPLETED", ago(120), ago(20))


def outlook_of(*rows, age=120, labels=None, ray=None, empty=False, **fields):
    spec = PolicySpec.parse({"project": "p", "regions": ["us-east4"], "registry": {"dataset": "d"}} | fields)
    labels = {"app": "scale-forecasting", "registry": "d"} | (labels or {})
    cluster = RayCluster("sf-ray-a", "us-east4", "a", "RUNNING", labels, None if age is None else ago(age))
    facts = Facts(NOW, [cluster], registry=RegistryRows(frozenset("a"), rows, table_is_empty=empty))
    facts = replace(facts, activity={cluster.identity: ray}) if ray else facts
    (decision,) = make_plan(spec, facts, built_in_prices()).decisions
    return [way.sentence for way in ways_to_change(decision, Scene(cluster.identity, spec, facts))]


# For each sentence: the wait, the reason that would follow, and what must change first.
CASES = {
    "young": (lambda: outlook_of(age=18), [Naming("12m", "NoHeader", "2027-01-15T12:12:00Z")]),
    "maxTTL": (lambda: outlook_of(DONE, maxTTL="1h"), [Naming("40m", "RunFinished", "2027-01-15T12:40:00Z")]),
    "maxTTL with no end": (
        lambda: outlook_of(replace(DONE, ended_at=None), maxTTL="1h"),
        [Naming("maxTTL", "operator")],
    ),
    "live": (lambda: outlook_of(LIVE), [Naming("run", "RunFinished"), Naming("idleTTL", "--drain")]),
    "live and idle": (
        lambda: outlook_of(LIVE, ray=Idle(ago(15)), idleTTL="1h"),
        [Naming("45m", "Idle", "2027-01-15T12:45:00Z"), Naming("run", "RunFinished")],
    ),
    "busy": (
        lambda: outlook_of(LIVE, ray=Busy(("a job",)), idleTTL="1h", maxAge="1d"),
        [
            Naming("22h", "MaxAgeExceeded"),
            Naming("Ray", "1h", "Idle", without=["run"]),
            Naming("run", "Ray", "RunFinished"),
        ],
    ),
    "silent": (lambda: outlook_of(ray=Failure("524"), idleTTL="1h"), [Naming("Ray", "1h")]),
    "dated keep label": (
        lambda: outlook_of(DONE, labels={"ray-reaper-keep": "2027-01-16"}),
        [Naming("1d12h", "2027-01-17T00:00:00Z"), Naming("protection", "RunFinished")],
    ),
    "held and live": (
        lambda: outlook_of(LIVE, holds=[{"name": "*"}]),
        [Naming("protection", "run", "RunFinished")],
    ),
    "held, and of unknown owner": (
        lambda: outlook_of(labels={"registry": ""}, holds=[{"name": "*"}]),
        [Naming("protection", "OwnerUnknown")],
    ),
    "empty registry": (lambda: outlook_of(empty=True), [Naming("registry", "NoHeader")]),
    "closed window": (lambda: outlook_of(DONE, windows=NIGHTS), [Naming("10h", "window")]),
    "young, then a closed window": (
        lambda: outlook_of(age=18, windows=NIGHTS),
        [Naming("10h", "window", "NoHeader", "2027-01-15T22:00:00Z")],
    ),
    "no create time": (lambda: outlook_of(age=None), [Naming("policy", without=["NoHeader"])]),
    "another registry's": (lambda: outlook_of(labels={"registry": "theirs"}), [Naming("registry", "label")]),
    "breaker": (lambda: outlook_of(limits={"maxNoHeader": 0}), [Naming("limit")]),
    "reapable": (lambda: outlook_of(DONE), [Naming("reap-clusters --yes"), Naming("holds", "sf-ray-a")]),
}


@pytest.mark.parametrize("case", CASES)
def test_each_way_to_another_verdict_gives_its_wait_and_its_condition(case):
    outlook, ways = CASES[case]
    assert outlook() == ways
