"""What Ray's answer, or the lack of one, does to a verdict."""

import pytest

from ray_reaper.core.evidence.activity import Busy, Idle, Silent, Unclear
from ray_reaper.core.rules import needs_ray
from tests.support.leased import LEASED, LEASES, released, renewed, stored
from tests.support.scene import LABELS, NO_REGISTRY, ago, cluster, decide, finished, header, plan_of, policy
from tests.support.sweeps import Sweeps
from tests.support.wording import Naming

BUSY, UNCLEAR = Busy(("job train is RUNNING",)), Unclear("it was cut off")
SILENT, DENIED = Silent("it answered 503"), Silent("it answered 403", lasting=True)
LIVE, OTHER = header("RUNNING"), finished("another-run")
ORPHANS = {
    "RunFinished": {"rows": [finished()]},
    "NoHeader": {"rows": [OTHER]},
    "LeaseReleased": {"spec": policy(**LEASES), "store": stored(released("1m"))},
    "LeaseLapsed": {"spec": policy(**LEASES), "store": stored(renewed("1h"))},
}


def orphan(reason, ray, state="RUNNING"):
    labels = LEASED.labels if reason.startswith("Lease") else LABELS
    return decide(cluster(state=state, labels=labels), ray=ray, **ORPHANS[reason])


@pytest.mark.parametrize("state", ["RUNNING", "UPDATING", "REBOOTING"])
@pytest.mark.parametrize("reason", ORPHANS)
def test_work_or_an_unclear_answer_keeps_any_orphan(reason, state):
    found = [orphan(reason, ray, state).reason for ray in (BUSY, UNCLEAR, Idle(), SILENT)]
    assert found == ["Busy", "RayUnreachable", reason, reason]


@pytest.mark.parametrize("reason", ["RunFinished", "LeaseReleased"])
def test_only_a_silence_that_may_pass_turns_proof_into_inference(reason):
    assert [orphan(reason, ray).ruling.inferred for ray in (Idle(), DENIED, SILENT)] == [False, False, True]


@pytest.mark.parametrize(
    ("subject", "rows", "fields", "ray"),
    [
        *((cluster(), [LIVE], {}, ray) for ray in (SILENT, UNCLEAR)),
        (cluster(), [finished(ended="1m")], {"maxTTL": "1h"}, UNCLEAR),
        (cluster(age="1m"), [OTHER], {}, UNCLEAR),
        (cluster(state="UPDATING"), [LIVE], {"idleTTL": "1m"}, SILENT),
        (cluster(), [finished()], {"holds": [{"name": "*"}], "idleTTL": "1m"}, UNCLEAR),
        (cluster(), [], NO_REGISTRY | {"maxAge": "1d"}, UNCLEAR),
        (cluster(state="UPDATING"), [], NO_REGISTRY | {"idleTTL": "1m"}, SILENT),
        (cluster(age="2h"), [], NO_REGISTRY | {"idleTTL": "8h"}, SILENT),
        (cluster("demand-a1"), [finished("Demand_A1", "40m")], {"maxTTL": "1d"}, UNCLEAR),
    ],
)
def test_an_answer_that_could_change_no_verdict_makes_nothing_unjudged(subject, rows, fields, ray):
    plans = [plan_of([subject], rows, spec=policy(**fields), ray=answer) for answer in (Idle(), ray)]
    assert [(len(plan.reapable), len(plan.unjudged)) for plan in plans] == [(0, 0), (0, 0)]


@pytest.mark.parametrize(
    ("ray", "message"),
    [
        (BUSY, Naming("maxAge", "ends running work", "job train")),
        (UNCLEAR, Naming("maxAge", "may end running work")),
        (SILENT, Naming("maxAge", "no usable answer")),
        (Idle(), Naming("maxAge", without=["work"])),
    ],
)
def test_max_age_says_what_it_ends(ray, message):
    decision = decide(rows=[LIVE], spec=policy(maxAge="1h"), ray=ray)
    assert (decision.reason, decision.message) == ("MaxAgeExceeded", message)


def test_max_age_says_that_the_launcher_is_still_running():
    decision = decide(LEASED, spec=policy(**LEASES, maxAge="1h"), store=stored(renewed("1m")), ray=Idle())
    assert decision.message == Naming("maxAge", "launcher", "abc")


def test_max_age_does_not_say_so_of_a_lease_that_has_ended():
    decision = decide(
        LEASED, spec=policy(**NO_REGISTRY, maxAge="1h"), store=stored(renewed("1h")), ray=Idle()
    )
    assert decision.message == Naming("maxAge", without=["launcher"])


@pytest.mark.parametrize(
    ("subject", "fields", "reason"),
    [
        (cluster(), NO_REGISTRY | {"maxAge": "1d"}, "WithinTTL"),
        (cluster(start_time=ago("1m")), {}, "TooYoung"),
    ],
)
def test_an_unclear_answer_is_not_the_reason_if_nothing_would_have_reaped_the_cluster(
    subject, fields, reason
):
    assert decide(subject, [OTHER], spec=policy(**fields), ray=UNCLEAR).reason == reason


@pytest.mark.parametrize(
    ("subject", "rows", "fields", "times"),
    [
        (cluster(), [LIVE], {"idleTTL": "1d"}, 1),
        (cluster(), [OTHER], {"idleTTL": "1d"}, 1),
        (cluster(), [LIVE], {}, 0),
        (cluster(), [LIVE], {"idleTTL": "1d", "holds": [{"name": "*"}]}, 0),
    ],
)
def test_a_sentence_says_once_that_ray_is_silent_and_only_if_that_matters(subject, rows, fields, times):
    assert decide(subject, rows, spec=policy(**fields), ray=SILENT).message.count("no usable answer") == times


@pytest.mark.parametrize(
    ("fields", "rows", "unjudged"),
    [
        (NO_REGISTRY | {"idleTTL": "1d"}, [], 1),
        (NO_REGISTRY | {"idleTTL": "never"}, [], 0),
        ({"idleTTL": "1d"}, [LIVE], 0),
    ],
)
def test_silence_after_work_is_unjudged_if_it_stops_idle_time_from_starting(fields, rows, unjudged):
    sweeps = Sweeps(**fields)
    sweeps.sweep(rows=rows, ray=BUSY), sweeps.sweep(rows=rows, ray=SILENT)
    assert len(sweeps.plan.unjudged) == unjudged


def test_a_command_asks_ray_wherever_an_idle_ttl_runs_but_not_a_resource_without_ray():
    assert needs_ray(decide(rows=[LIVE], spec=policy(idleTTL="1d")).ruling)
    assert not cluster(is_ray=False).may_run_ray


@pytest.mark.parametrize(("row", "wanted"), [(finished(), True), (LIVE, False)])
def test_a_command_asks_a_ray_that_was_busy_only_if_nothing_else_keeps_the_cluster(row, wanted):
    sweeps = Sweeps()
    sweeps.sweep(rows=[row], ray=BUSY), sweeps.sweep(rows=[row])
    (decision,) = sweeps.plan.spared
    assert needs_ray(decision.ruling) is wanted
