"""Open notebooks, owners' labels and overrides."""

from dataclasses import replace
from datetime import timedelta

import pytest

from ray_reaper.api.status import Mode, Reason
from ray_reaper.api.values.durations import format_duration, parse_duration
from ray_reaper.core.cluster import Pool
from ray_reaper.core.evidence.activity import Busy, Connected, Idle, Silent, Unclear
from ray_reaper.core.evidence.facts import Peers
from ray_reaper.core.forecast import forecast_of
from ray_reaper.core.gate import Authority, Intent, Snapshot, why_not_delete, why_not_remove
from ray_reaper.core.holds import NO_HOLDS, Origin
from ray_reaper.core.lifetime import IDLE_LABEL, MAX_AGE_LABEL, lifetime_of
from ray_reaper.core.plan import PlanContext
from ray_reaper.core.rules import unread_source
from ray_reaper.core.state.codec import decode_state, encode_state
from ray_reaper.core.state.document import PolicyState, rules_digest
from ray_reaper.core.state.record import Seen, merged
from ray_reaper.library.settings import LibrarySpec
from tests.support.leased import LEASED, released, stored
from tests.support.scene import (
    LABELS,
    NO_REGISTRY,
    NOW,
    ago,
    cluster,
    decide,
    finished,
    header,
    plan_of,
    policy,
    raw_spec,
)
from tests.support.sweeps import Sweeps
from tests.support.wording import Naming

H100 = Pool("a3-highgpu-8g", 1, "NVIDIA_H100_80GB", 8)
UNPRICED = Pool("z9-odd", 1)
WORK, SILENCE = Busy(("task fit is running",)), Silent("503")
TIERS = [
    {"name": "vision", "match": {"labels": {"team": "vision"}}, "idleTTL": "24h"},
    {"name": "big", "match": {"minHourlyCost": 20}, "idleTTL": "30m", "maxAge": "30d", "warnBefore": "15m"},
]


def spec_of(**fields):
    return policy(**NO_REGISTRY | {"idleTTL": "1h", "connectedIdleTTL": "4h"} | fields)


def notebook(labels=None, **more):
    return cluster(**{"name": "nb", "age": "3d", "labels": labels or {}} | more)


def connected(last_use="10h", tasks=3, known=True):
    return Connected(("a session",), last_use=ago(last_use), task_count=tasks, last_task_end_known=known)


def after(duration):
    return NOW + parse_duration(duration)


class Operator:
    """Sweeps one cluster. Its state is stored and read back each time."""

    def __init__(self, subject=None, **fields):
        self.spec, self.cluster, self.state = spec_of(**fields), subject or notebook(), PolicyState()

    def sweep(self, at, ray, **facts):
        context = PlanContext(self.state, 1, Mode.DRY_RUN)
        later = parse_duration(at)
        plan = plan_of([self.cluster], spec=self.spec, ray=ray, after=later, context=context, **facts)
        self.state = decode_state(encode_state(plan.state))
        return plan.decisions[0]


@pytest.mark.parametrize(
    ("fields", "unused", "reason", "words"),
    [
        ({}, "4h", Reason.CONNECTED_IDLE, "nothing on Ray for 4h, past connectedIdleTTL 4h"),
        ({}, "239m", Reason.BUSY, "for 3h59m, under connectedIdleTTL 4h"),
        ({"idleTTL": "8h"}, "5h", Reason.BUSY, "under idleTTL 8h"),
        ({"idleTTL": "never"}, "2d", Reason.BUSY, "idleTTL never, so no TTL will ever reap it"),
        ({"connectedIdleTTL": "never"}, "2d", Reason.BUSY, "for 2d"),
        ({"connectedIdleTTL": None}, "28h", Reason.BUSY, "for 1d4h; setting connectedIdleTTL would reap it"),
        ({"minAge": "4d"}, "2d", Reason.BUSY, "for 2d"),
    ],
)
def test_an_open_notebook_goes_only_after_the_longer_of_the_two_ttls(fields, unused, reason, words):
    decision = decide(notebook(), spec=spec_of(**fields), ray=connected(unused))
    assert decision.reason is reason and words in decision.message
    assert decision.ruling.inferred == decision.reap
    assert decision.entry().activity == "connected"


def test_a_session_is_busy_for_the_other_rules_and_max_ttl_outweighs_it():
    assert decide(cluster(), [finished()], ray=connected("90m")).reason is Reason.BUSY
    fields = {"idleTTL": "10m", "connectedIdleTTL": "10m"}
    assert decide(cluster(), [finished()], spec=policy(**fields), ray=connected("90m")).reap
    assert not decide(cluster(), [finished()], spec=policy(**fields, maxTTL="2h"), ray=connected("90m")).reap
    assert not decide(notebook(state="UPDATING"), spec=spec_of(), ray=connected()).reap


@pytest.mark.parametrize(
    ("answer", "passes"),
    [
        (connected(), True),
        *((each, False) for each in (connected("1s"), WORK, SILENCE, Unclear("cut"), None)),
    ],
)
def test_the_gate_needs_the_notebook_to_be_unused_still(answer, passes):
    planned, fresh = (decide(notebook(), spec=spec_of(), ray=each).ruling for each in (connected(), answer))
    authority = Authority(None, {notebook().identity}, NO_HOLDS)
    assert (why_not_delete(Snapshot(Intent.SWEEP, authority, planned, fresh, None, 0, 0)) is None) is passes


@pytest.mark.parametrize("intent", [Intent.REMOVE, Intent.DRAIN, Intent.FORCED_DRAIN])
def test_remove_and_drain_take_a_session_for_work(intent):
    decision = decide(notebook(), spec=spec_of(), ray=connected())
    authority, ruling = Authority(None, {notebook().identity}, NO_HOLDS), decision.ruling
    assert "Ray is busy" in why_not_delete(Snapshot(intent, authority, ruling, ruling, None, 0, 0)).why
    assert intent.drains or "Ray is busy" in why_not_remove(intent, decision, connected())


def test_without_task_ends_time_counts_from_the_last_change_of_the_count():
    assert decide(notebook(), spec=spec_of(), ray=connected(known=False)).entry().activity == "busy"
    operator = Operator(confirmations=1)
    assert operator.sweep("0", connected(known=False)).entry().activity == "busy"
    assert operator.sweep("1h", connected(known=False)).ruling.case.unused_since == NOW
    assert not operator.sweep("2h", connected(tasks=2, known=False)).reap
    assert not operator.sweep("359m", connected(tasks=2, known=False)).reap
    assert operator.sweep("6h", connected(tasks=2, known=False)).reason is Reason.CONNECTED_IDLE


def test_a_new_session_with_the_same_count_of_untimed_tasks_is_a_use():
    operator = Operator(confirmations=1)
    operator.sweep("0", connected(known=False))
    assert not operator.sweep("9h", connected(after("1h"), known=False)).reap


def test_a_known_end_dates_the_use_and_work_seen_at_a_sweep_does_too():
    operator = Operator()
    operator.sweep("0", connected())
    assert operator.sweep("3h", connected(after("1h"), tasks=4)).ruling.case.unused_since == after("1h")
    operator.sweep("4h", WORK)
    assert operator.sweep("5h", connected(after("1h"), tasks=4)).ruling.case.unused_since == after("4h")


def test_idle_time_starts_when_the_session_closes_even_if_ray_forgets_it():
    operator = Operator(connectedIdleTTL=None, confirmations=1)
    operator.sweep("0", connected())
    operator.sweep("2h", SILENCE)
    assert operator.sweep("125m", Idle()).reason is Reason.WITHIN_TTL
    assert operator.sweep("3h", Idle()).reason is Reason.IDLE


def test_silence_after_a_session_keeps_the_cluster_and_loses_no_unused_time():
    operator = Operator(confirmations=1)
    operator.sweep("0", connected("3h"))
    silent = operator.sweep("2h", SILENCE)
    assert silent.reason is Reason.RAY_UNREACHABLE and silent.ruling.case.ray_objects
    assert operator.sweep("125m", connected("3h")).reason is Reason.CONNECTED_IDLE


def test_a_use_between_two_sweeps_restarts_the_count():
    operator = Operator(confirmations=2)
    assert operator.sweep("0", connected()).reason is Reason.CONFIRMING
    assert operator.sweep("6h", connected(after("1h"), tasks=4)).reason is Reason.CONFIRMING
    assert operator.sweep("7h", connected(after("1h"), tasks=4)).reason is Reason.CONNECTED_IDLE


def test_a_command_counts_from_what_a_peer_saw_of_the_session():
    def judged(ray):
        seen = Seen(ago("5m"), (1,), "connected", ago("5m"), ago("9h"), task_count=3)
        peers = Peers({notebook().identity: (seen, Origin("team/other"))})
        return decide(notebook(), spec=spec_of(), ray=ray, peers=peers)

    assert judged(connected(known=False)).reason is Reason.CONNECTED_IDLE
    assert judged(connected(tasks=4, known=False)).reason is Reason.BUSY
    assert judged(Idle()).reason is Reason.WITHIN_TTL
    assert "was connected when it last gave one, as seen by the policy team/other" in judged(SILENCE).message


def test_merging_keeps_the_time_until_which_a_session_was_open():
    session, idle = Seen(activity="connected", answered_at=ago("1h")), Seen(activity="idle", answered_at=NOW)
    assert merged(session, idle).last_used == merged(idle, session).last_used == ago("1h")
    busy = Seen(activity="busy", answered_at=ago("1h"))
    assert merged(session, busy).activity == merged(busy, session).activity == "busy"


@pytest.mark.parametrize(
    ("answers", "used_again"),
    [
        ([connected(), connected()], 0),
        ([Idle(after("30m")), Idle(after("30m"))], 0),
        ([Idle(after("30m")), Idle(after("90m"))], 1),
        ([connected(after("30m"), tasks=4)], 1),
        ([WORK], 1),
    ],
)
def test_a_trial_counts_a_cell_as_use_but_not_the_session_or_its_end(answers, used_again):
    operator = Operator(confirmations=1)
    for hours, answer in enumerate([connected(), *answers]):
        operator.sweep(f"{hours}h", answer)
    assert (operator.state.trial.would_have_reaped, operator.state.trial.used_again) == (1, used_again)


def lengths(subject, **fields):
    found = lifetime_of(subject, spec_of(**{"maxAge": "14d", "overrides": TIERS} | fields))
    terms = found.idle, found.connected, found.max_age, found.warn_before
    return " ".join([found.source, *(format_duration(term.length) if term else "unset" for term in terms)])


@pytest.mark.parametrize(
    ("subject", "expected"),
    [
        (notebook(), "policy 1h 4h 14d 0s"),
        (notebook(pools=(H100,)), "big 30m 4h 30d 15m"),
        (notebook(pools=(H100,), state="REBOOTING"), "big 30m 4h 30d 15m"),
        (
            notebook(pools=(H100._replace(replicas=0, reported=4), Pool("n1-standard-4", 1))),
            "policy 1h 4h 14d 0s",
        ),
        (notebook({"team": "vision"}, pools=(H100,)), "vision 1d 1d 14d 0s"),
        (notebook(pools=(UNPRICED,)), "policy 1h 4h 30d 15m"),
        (notebook({IDLE_LABEL: "10m"}), "label 10m 10m 14d 0s"),
        (notebook({IDLE_LABEL: "3d"}, pools=(H100,)), "label 3d 3d 30d 15m"),
        (notebook({IDLE_LABEL: "never"}), "label never never 14d 0s"),
        (notebook({MAX_AGE_LABEL: "8h"}), "label 1h 4h 8h 0s"),
        (notebook({MAX_AGE_LABEL: "1m"}), "label 1h 4h 30m 0s"),
        *((notebook({MAX_AGE_LABEL: each}), "policy 1h 4h 14d 0s") for each in ("20d", "never", "0", "soon")),
    ],
)
def test_a_lifetime_comes_from_the_policy_then_an_override_then_the_labels(subject, expected):
    assert lengths(subject) == expected


@pytest.mark.parametrize(
    ("match", "subject", "idle"),
    [
        ({"accelerators": ["NVIDIA_H100*"]}, notebook(pools=(H100._replace(replicas=0),)), "10m"),
        ({"accelerators": ["*"]}, notebook(), "1h"),
        ({"accelerators": ["NVIDIA_H100*"]}, notebook(pools=(Pool("a9", 1, "ACCELERATOR_99", 1),)), "doubt"),
        ({"accelerators": ["NVIDIA_H100*"]}, notebook(pools=()), "doubt"),
        ({"projects": ["acme-*"]}, notebook(), "10m"),
        ({"projects": [1234]}, notebook(), "10m"),
        ({"projects": ["ml-*", 99]}, notebook(), "1h"),
        ({"projects": ["acme-*"]}, notebook(project="1234"), "doubt"),
        ({"projects": ["acme-*"], "labels": {"a": "b"}}, notebook(), "1h"),
        ({"minHourlyCost": 1, "labels": {"a": "b"}}, notebook(pools=(UNPRICED,)), "1h"),
    ],
)
def test_all_conditions_must_hold_and_in_doubt_the_longest_applies(match, subject, idle):
    def under(ttl):
        return lengths(subject, overrides=[{"name": "o", "match": match, "idleTTL": ttl}]).split()[1]

    assert (under("10m"), under("9h")) == {"10m": ("10m", "9h"), "1h": ("1h", "1h"), "doubt": ("1h", "9h")}[
        idle
    ]


def test_in_doubt_a_ttl_that_is_not_set_is_the_longest():
    assert lengths(notebook(pools=(UNPRICED,)), idleTTL=None, connectedIdleTTL=None).split()[1] == "never"


@pytest.mark.parametrize("value", ["", "0", "0h", "2", "two-hours"])
def test_a_bad_label_counts_as_never_and_is_unjudged_once_it_alone_keeps_the_cluster(value):
    def judged(ray, **fields):
        return decide(notebook({IDLE_LABEL: value}), spec=spec_of(**fields), ray=ray)

    for ray in (Idle(ago("2h")), connected()):
        assert judged(ray).reason is Reason.LABEL_INVALID and unread_source(judged(ray).ruling) == "label"
        assert f"{IDLE_LABEL}={value} counts as never" in judged(ray).message and "2h" in judged(ray).message
    assert judged(Idle(ago("5m"))).reason is Reason.WITHIN_TTL
    assert judged(WORK).reason is Reason.BUSY
    assert judged(Idle(), maxAge="1d").reason is Reason.MAX_AGE_EXCEEDED


def test_never_counts_as_set_so_no_header_leaves_a_running_cluster():
    other = [header("RUNNING", "another-run")]
    assert decide(cluster(), other, ray=Idle()).reason is Reason.NO_HEADER
    assert decide(cluster(), other, spec=policy(idleTTL="never"), ray=Idle()).reason is Reason.WITHIN_TTL
    assert decide(cluster(state="ERROR"), other, spec=policy(idleTTL="never")).reason is Reason.NO_HEADER


def test_the_librarys_spec_obeys_neither_label():
    subject = cluster(labels=LABELS | {IDLE_LABEL: "10m", MAX_AGE_LABEL: "1h"})
    assert decide(subject, [header("RUNNING")], ray=Idle()).reap
    assert not decide(subject, [header("RUNNING")], spec=LibrarySpec.parse(raw_spec()), ray=Idle()).reap


def test_a_notice_is_required_by_the_clusters_own_warn_before():
    fields = {"overrides": TIERS, "confirmations": 1, "notify": {"secretRef": {"name": "hook"}}}
    assert Operator(**fields).sweep("0", Idle()).reap
    assert "once the webhook" in Operator(notebook(pools=(H100,)), **fields).sweep("0", Idle()).message


def test_a_duration_in_the_keep_label_keeps_for_good_and_points_to_the_right_label():
    decision = decide(notebook({"ray-reaper-keep": "4h"}), spec=spec_of(), ray=Idle())
    assert decision.reason is Reason.PROTECTED and IDLE_LABEL in decision.message


@pytest.mark.parametrize(
    ("subject", "fields", "ray", "wait"),
    [
        (notebook(), {}, Idle(ago("20m")), "40m"),
        (notebook(), {}, connected("1h"), "3h"),
        (notebook(), {"maxAge": "4d"}, WORK, "1d"),
        (notebook(), {"maxAge": "73h"}, connected("1h"), "1h"),
        (notebook(age="10m"), {"idleTTL": "5m"}, Idle(), "20m"),
        (notebook(), {"windows": [{"from": "22:00", "to": "23:00"}]}, Idle(ago("20m")), "13h"),
        (notebook(), {}, WORK, None),
        (notebook(), {"idleTTL": "never"}, Idle(), None),
        (notebook({"ray-reaper-keep": "true"}), {}, Idle(ago("20m")), None),
    ],
)
def test_reap_at_is_when_the_first_running_ttl_acts(subject, fields, ray, wait):
    reap_at = decide(subject, spec=spec_of(**fields), ray=ray).reap_at
    assert (reap_at and reap_at.replace(microsecond=0)) == (wait and after(wait))


def test_max_ttl_gives_a_reap_at():
    assert decide(cluster(), [finished()], spec=policy(maxTTL="3h"), ray=Idle()).reap_at == after("2h")


@pytest.mark.parametrize("fields", [{}, {"warnBefore": "30m"}])
def test_the_operators_reap_at_comes_true(fields):
    operator = Operator(**fields)
    promised = operator.sweep("0", Idle(ago("40m"))).reap_at
    minutes = next(each for each in range(5, 200, 5) if operator.sweep(f"{each}m", Idle(ago("40m"))).reap)
    assert promised == NOW + timedelta(minutes=minutes)


def test_the_forecast_counts_unused_clusters_and_those_that_go_first():
    answers = {"a": Idle(ago("50m")), "b": Idle(ago("48m")), "c": connected("1h"), "d": WORK}
    spec = spec_of(prices={"n1-standard-4": 2, "pd-ssd": 0})
    decisions = [decide(notebook(name=name), spec=spec, ray=ray) for name, ray in answers.items()]
    assert forecast_of(decisions) == {
        "unused": 3,
        "unused_per_hour": "6.00",
        "next_reap_count": 2,
        "next_reap_at": "2026-12-25T09:10:00Z",
    }


def test_a_cluster_that_nothing_will_reap_says_so():
    broken = replace(notebook(), state="ERROR")
    assert "no TTL will ever reap it: set maxAge" in decide(broken, spec=spec_of()).message
    assert "under maxAge 14d" in decide(broken, spec=spec_of(maxAge="14d")).message


def test_the_new_fields_leave_a_trials_digest_as_it_was_in_0_2_0():
    assert (
        rules_digest(policy(**NO_REGISTRY, idleTTL="4h", maxAge="7d", warnBefore="1h")) == "042ec7858172a417"
    )


@pytest.mark.parametrize(
    ("match", "subject", "idle"),
    [
        ({"minHourlyCost": 2}, notebook(), "10m"),
        ({"minHourlyCost": 2.01}, notebook(), "1h"),
        ({"accelerators": ["*H100*"]}, notebook(pools=(H100, Pool("a9", 1, "ACCELERATOR_99", 1))), "10m"),
        ({"projects": [99]}, notebook(project="1234"), "1h"),
        ({"projects": ["ml-*", "acme-*"]}, notebook(), "10m"),
    ],
    ids=["to the cent", "a cent short", "one known type", "another number", "any glob"],
)
def test_a_condition_that_can_be_told_leaves_no_doubt(match, subject, idle):
    def source(ttl):
        overrides = [{"name": "o", "match": match, "idleTTL": ttl}]
        return lengths(subject, overrides=overrides, prices={"n1-standard-4": 1.996, "pd-ssd": 0}).split()[0]

    assert {source("10m"), source("9h")} == {"o" if idle == "10m" else "policy"}


def test_in_doubt_an_idle_ttl_that_nothing_sets_stays_unset():
    overrides = [{"name": "o", "match": {"minHourlyCost": 20}, "maxAge": "1d"}]
    found = lengths(notebook(pools=(UNPRICED,)), overrides=overrides, idleTTL=None, connectedIdleTTL=None)
    assert found.split()[1] == "unset"


@pytest.mark.parametrize(
    ("value", "said"),
    [
        ("29m", f"maxAge 30m (label {MAX_AGE_LABEL}, raised to minAge)"),
        ("30m", f"maxAge 30m (label {MAX_AGE_LABEL})"),
        ("1h", f"maxAge 1h (label {MAX_AGE_LABEL})"),
        ("14d", "maxAge 14d"),
    ],
)
def test_a_max_age_says_where_it_came_from(value, said):
    assert str(lifetime_of(notebook({MAX_AGE_LABEL: value}), spec_of(maxAge="14d")).max_age) == said


def test_a_good_label_that_is_longer_than_the_policys_ttl_is_not_called_invalid():
    assert (
        decide(notebook({IDLE_LABEL: "1d"}), spec=spec_of(), ray=Idle(ago("2h"))).reason is Reason.WITHIN_TTL
    )


NO_TTLS = {"idleTTL": None, "connectedIdleTTL": None, "maxAge": "14d"}
NEVER_CONNECTED = {"overrides": [{"name": "o", "match": {"projects": ["*"]}, "connectedIdleTTL": "never"}]}


@pytest.mark.parametrize(
    ("subject", "fields", "ray", "message"),
    [
        (notebook(state="UPDATING"), {}, connected("4h"), Naming("for 4h", without=["under"])),
        (notebook(), NO_TTLS, connected(), Naming("setting idleTTL and connectedIdleTTL")),
        (notebook(), NEVER_CONNECTED, connected(), Naming("override o", without=["setting"])),
        (notebook(), {}, Idle(ago("2h")), Naming("Ray has been idle for 2h", without=["notebook"])),
        (notebook(), {"connectedIdleTTL": "1h"}, Idle(ago("2h")), Naming("idle", without=["notebook"])),
        (notebook(), {"idleTTL": "never", "maxAge": "9d"}, Idle(), Naming("never, so only maxAge 9d")),
        (notebook(state="UPDATING"), {}, Idle(ago("1h")), Naming("UPDATING", without=["under"])),
        (notebook(state="PROVISIONING"), {}, None, Naming("PROVISIONING", without=["maxAge"])),
        (notebook({"ray-reaper-keep": "true"}), {}, None, Naming("for good", without=[IDLE_LABEL])),
    ],
)
def test_the_sentence_says_what_holds_and_no_more(subject, fields, ray, message):
    assert decide(subject, spec=spec_of(**fields), ray=ray).message == message


def test_max_ttl_after_a_lease_outweighs_an_open_notebooks_ttl():
    def reason(**fields):
        spec = spec_of(leases=True, connectedIdleTTL="1h", **fields)
        return decide(LEASED, spec=spec, ray=connected("90m"), store=stored(released("1m"))).reason

    assert (reason(), reason(maxTTL="1h")) == (Reason.CONNECTED_IDLE, Reason.BUSY)


def test_a_session_that_ray_forgot_is_taken_to_be_open_until_the_last_sweep_that_could_not_list_it():
    sweeps = Sweeps(**NO_REGISTRY, idleTTL="1h")
    sweeps.sweep(ray=connected(), later="0")
    sweeps.sweep([], unread_regions={"us-central1": SILENCE}, later="2h")
    assert sweeps.sweep(ray=Idle()) == [Reason.WITHIN_TTL]


def test_sessions_whose_tasks_have_no_times_are_all_named():
    ray = Connected(("one session", "another"), task_count=3)
    assert decide(notebook(), spec=spec_of(), ray=ray).message == Naming("one session", "another")


def test_a_bad_label_does_not_keep_what_a_later_rule_reaps():
    labels = {IDLE_LABEL: "soon"}
    broken, newer = notebook(labels, state="ERROR"), notebook(labels, region="us-east4", age="1h")
    assert decide(broken, beside=[newer], spec=spec_of()).reason is Reason.SUPERSEDED


def test_an_idle_cluster_with_no_session_is_not_reaped_as_a_notebook():
    assert decide(notebook(), spec=spec_of(), ray=Idle(ago("1d"))).reason is Reason.IDLE


def test_reap_at_is_not_put_off_by_a_window_that_is_open():
    spec = spec_of(windows=[{"from": "08:00", "to": "18:00"}])
    assert decide(notebook(), spec=spec, ray=Idle(ago("20m"))).reap_at == after("40m")


def test_a_cell_that_ended_as_the_verdict_fell_is_no_use():
    operator = Operator(confirmations=1)
    operator.sweep("0", connected()), operator.sweep("1h", connected(NOW, tasks=3))
    assert operator.state.trial.used_again == 0
