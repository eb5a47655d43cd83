"""A table for each rule, mostly of what must not be deleted."""

from datetime import timedelta

import pytest

from ray_reaper.core.evidence.activity import Busy, Idle
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.rules import (
    RULES,
    kept_without_ray,
    needs_ray,
    needs_registry,
    rules_tried,
    unread_source,
)
from ray_reaper.core.scope.reach import Places
from tests.support import scene
from tests.support.scene import (
    LABELS,
    NO_REGISTRY,
    RUN,
    ago,
    answer,
    cluster,
    decide,
    finished,
    header,
    job,
    plan_of,
    policy,
)

APP_ONLY = {"app": "scale-forecasting"}
BUSY = Busy(("job train is RUNNING",))
NO_ANSWER = Failure("the dashboard answered 524")
IDLE_TTL = policy(idleTTL="1h")
LONG_RUN = "a-very-long-experiment-name-that-goes-on-and-on-for-ever-3f2a9c81d0b4"
LIVE = header("RUNNING")


def table(**rows):
    """Each row is (expected, cluster, registry rows, further facts); a `?` marks an inferred Reap."""
    filled = [(*row, *(None, (), {})[len(row) - 1 :]) for row in rows.values()]
    return pytest.mark.parametrize(("expected", "subject", "rows", "facts"), filled, ids=list(rows))


def verdict(subject, rows, facts):
    ruling = decide(subject, rows, **facts).ruling
    return f"{ruling.rule.verdict} {ruling.reason}{'?' if ruling.inferred else ''}"


def labelled(**labels):
    return cluster(labels=LABELS | {key.replace("_", "-"): value for key, value in labels.items()})


def with_dataset(name):
    return {"spec": policy(registry={"dataset": name})}


@table(
    another_dataset=("Keep OtherRegistry", labelled(registry="other"), [finished()]),
    ours_as_a_prefix=("Keep OtherRegistry", labelled(registry="scale_forecasting_2"), [finished()]),
    even_past_max_age=("Keep OtherRegistry", labelled(registry="other"), [], {"spec": policy(maxAge="1h")}),
    dataset_with_capitals=("Reap RunFinished", None, [finished()], with_dataset("Scale_Forecasting")),
    label_not_folded=("Reap RunFinished", labelled(registry="Scale_Forecasting"), [finished()]),
    dataset_cut_at_63=("Reap RunFinished", labelled(registry="d" * 63), [finished()], with_dataset("D" * 70)),
    differs_at_63=("Keep OtherRegistry", labelled(registry="d" * 62 + "e"), [], with_dataset("d" * 70)),
    unlabelled_and_headerless=("Keep OwnerUnknown", cluster(labels=APP_ONLY)),
    empty_label=("Keep OwnerUnknown", labelled(registry="")),
    unlabelled_with_last_weeks_header=(
        "Keep OwnerUnknown",
        cluster(labels=APP_ONLY),
        [header("COMPLETED", began="7d", ended="6d")],
    ),
    unlabelled_with_a_cut_name=(
        "Keep OwnerUnknown",
        cluster(LONG_RUN, labels=APP_ONLY),
        [finished(LONG_RUN)],
    ),
    unlabelled_with_its_own_header=("Reap RunFinished", cluster(labels=APP_ONLY), [finished()]),
    owner_rules_off=(
        "Reap NoHeader?",
        labelled(registry="other"),
        [],
        {"spec": policy(selector={"ownerLabel": ""})},
    ),
)
def test_only_this_registrys_clusters_are_judged(expected, subject, rows, facts):
    assert verdict(subject, rows, facts) == expected


def held(**hold):
    return {"spec": policy(holds=[{"name": f"sf-ray-{RUN}"} | hold], maxAge="1h")}


BY_NUMBER = cluster(project="1234")


def told(number):
    return {"places": Places(numbers={("b", "us-central1"): number})}


def held_elsewhere(project, own_project="acme-ml", name="sf-ray-*", **facts):
    return {"spec": policy(project=own_project), "holds": scene.held(name, project), **facts}


@table(
    for_good=("Keep Protected", None, [finished()], held()),
    by_glob=("Keep Protected", None, [finished()], held(name="SF-RAY-dem*")),
    to_the_end_of_today=("Keep Protected", None, [finished()], held(until="2026-12-25")),
    until_later_with_an_offset=(
        "Keep Protected",
        None,
        [finished()],
        held(until="2026-12-25T14:30:01+05:30"),
    ),
    in_its_region=("Keep Protected", None, [finished()], held(region="us-central1")),
    lapsed_this_moment=("Reap RunFinished", None, [finished()], held(until="2026-12-25T14:30:00+05:30")),
    lapsed_yesterday=("Reap RunFinished", None, [finished()], held(until="2026-12-24")),
    in_another_region=("Reap RunFinished", None, [finished()], held(region="us-east4")),
    of_another_name=("Reap RunFinished", None, [finished()], held(name="sf-ray-demand")),
    by_another_policy=("Keep Protected", None, [finished()], held_elsewhere("acme-ml")),
    by_project_number=("Keep Protected", None, [finished()], held_elsewhere("1234")),
    by_an_id_that_is_ours=(
        "Keep Protected",
        BY_NUMBER,
        [finished()],
        held_elsewhere("b", 1234, **told("1234")),
    ),
    by_an_id_that_is_not=(
        "Reap RunFinished",
        BY_NUMBER,
        [finished()],
        held_elsewhere("b", 1234, **told("9")),
    ),
    by_an_id_with_nothing_here=(
        "Reap RunFinished",
        BY_NUMBER,
        [finished()],
        held_elsewhere("b", 1234, **told("")),
    ),
    by_an_id_that_may_be_ours=("Keep Protected", BY_NUMBER, [finished()], held_elsewhere("acme-ml", 1234)),
    in_another_project=("Reap RunFinished", None, [finished()], held_elsewhere("other")),
    in_another_numbered_project=("Reap RunFinished", None, [finished()], held_elsewhere("999", 1234)),
    elsewhere_of_another_name=("Reap RunFinished", None, [finished()], held_elsewhere("acme-ml", name="x")),
    label_true=("Keep Protected", labelled(ray_reaper_keep="true"), [finished()]),
    label_empty=("Keep Protected", labelled(ray_reaper_keep=""), [finished()]),
    label_no=("Keep Protected", labelled(ray_reaper_keep="no"), [finished()]),
    label_today=("Keep Protected", labelled(ray_reaper_keep="2026-12-25"), [finished()]),
    label_impossible_date=("Keep Protected", labelled(ray_reaper_keep="2026-02-30"), [finished()]),
    label_compact_date=("Keep Protected", labelled(ray_reaper_keep="20200101"), [finished()]),
    label_false=("Reap RunFinished", labelled(ray_reaper_keep="false"), [finished()]),
    label_ends_at_midnight=(
        "Reap RunFinished",
        labelled(ray_reaper_keep="2026-12-25"),
        [finished()],
        {"after": timedelta(hours=15)},
    ),
    label_yesterday=("Reap RunFinished", labelled(ray_reaper_keep="2026-12-24"), [finished()]),
)
def test_holds_and_the_keep_label_protect(expected, subject, rows, facts):
    assert verdict(subject, rows, facts) == expected


BY_LABEL = {"spec": policy(selector={"runIdLabel": "run"})}


@table(
    standing_cluster=("Keep NotRunDerived", cluster(name="team-ray")),
    only_the_prefix=("Keep NotRunDerived", cluster(name="sf-ray-")),
    label_missing=("Keep NotRunDerived", None, [finished()], BY_LABEL),
    label_empty=("Keep NotRunDerived", labelled(run=""), [finished()], BY_LABEL),
    label_without_the_named_prefix=(
        "Keep NotRunDerived",
        labelled(run="r1"),
        [finished("r1")],
        {"spec": policy(selector={"runIdLabel": "run", "namePrefix": "train-"})},
    ),
    from_a_label=("Reap RunFinished", labelled(run="r1"), [finished("r1")], BY_LABEL),
    label_matches_exactly=(
        "Reap RunFinished",
        labelled(run="r1"),
        [finished("r1"), header("RUNNING", "r10")],
        BY_LABEL,
    ),
    stopping=("Keep Stopping", cluster(state="STOPPING"), [finished()]),
    registry_failed_and_unlabelled=(
        "Keep RegistryUnavailable",
        cluster(labels=APP_ONLY),
        [],
        {"registry": None},
    ),
    registry_failed=("Keep RegistryUnavailable", None, [], {"registry": Failure("403")}),
    registry_not_asked=("Keep RegistryUnavailable", None, [], {"registry": None}),
    registry_asked_about_others=("Keep RegistryUnavailable", None, [], {"registry": answer({"x"}, [])}),
    registry_failed_past_max_age=(
        "Keep RegistryUnavailable",
        None,
        [],
        {"registry": Failure("403"), "spec": policy(maxAge="1h")},
    ),
    registry_empty=("Keep RegistryEmpty", None, [], {"registry": answer({RUN}, [], table_is_empty=True)}),
)
def test_nothing_goes_without_a_run_id_and_an_answer(expected, subject, rows, facts):
    assert verdict(subject, rows, facts) == expected


YOUNG = cluster(age="10m")


def vouched(row):
    return {"registry": answer({RUN, LONG_RUN[:56]}, [row], statuses_are_proof=True)}


@table(
    proven=("Reap RunFinished", None, [finished()]),
    proven_however_young=("Reap RunFinished", YOUNG, [header("FAILED", began="9m", ended="2m")]),
    status_in_any_case=("Reap RunFinished", None, [header(" completed ", ended="1h")]),
    no_runtime_but_old=("Reap RunFinished?", None, [header("COMPLETED")]),
    ended_just_over_a_minute_in=("Reap RunFinished", YOUNG, [header("FAILED", ended="8m59s")]),
    ended_a_minute_in=("Keep TooYoung", YOUNG, [header("FAILED", ended="9m")]),
    ended_a_minute_before=("Reap RunFinished?", None, [header("FAILED", began="3h", ended="2h1m")]),
    ended_earlier_still=("Reap NoHeader?", None, [header("FAILED", began="3h", ended="2h1m1s")]),
    rerun_with_last_weeks_header=("Keep TooYoung", YOUNG, [header("COMPLETED", began="7d", ended="6d")]),
    rerun_with_last_weeks_header_and_no_runtime=("Keep TooYoung", YOUNG, [header("COMPLETED", began="7d")]),
    rerun_with_a_runtime_in_milliseconds=(
        "Keep TooYoung",
        YOUNG,
        [header("COMPLETED", began="7d", ended="-30d")],
    ),
    end_within_clock_slack=("Reap RunFinished", YOUNG, [header("COMPLETED", ended="-1m")]),
    end_past_clock_slack=("Keep TooYoung", YOUNG, [header("COMPLETED", ended="-61s")]),
    rerun_whose_header_has_landed=("Keep RunLive", None, [LIVE, header("COMPLETED", began="7d", ended="6d")]),
    older_live_row_is_replaced=("Reap RunFinished", None, [header("RUNNING", began="7d"), finished()]),
    tie_goes_to_the_live_row=("Keep RunLive", None, [finished(), LIVE]),
    tie_in_the_other_order=("Keep RunLive", None, [LIVE, finished()]),
    tie_goes_to_the_unknown_end=("Keep TooYoung", YOUNG, [finished(ended="1m"), header("FAILED")]),
    undated_live_row_may_be_the_latest=("Keep RunLive", None, [finished(), header("RUNNING", began=None)]),
    no_create_time=("Keep TooYoung", cluster(age=None), [finished()]),
    created_in_the_future=("Keep TooYoung", cluster(age="-1h"), [header("COMPLETED")]),
    cut_name=("Reap RunFinished?", cluster(LONG_RUN), [finished(LONG_RUN)]),
    cut_name_is_never_proven=("Keep TooYoung", cluster(LONG_RUN, age="10m"), [finished(LONG_RUN, "1m")]),
    cut_name_with_one_live_run=(
        "Keep RunLive",
        cluster(LONG_RUN),
        [finished(LONG_RUN), header("RUNNING", LONG_RUN + "0")],
    ),
    name_of_60_may_be_cut=("Reap RunFinished?", cluster("r" * 53), [finished("r" * 53 + "---1")]),
    name_of_59_is_not=("Reap NoHeader?", cluster("r" * 52), [finished("r" * 52 + "-1")]),
    longer_live_id_still_keeps=("Keep RunLive", None, [finished(), header("RUNNING", RUN + "-2")]),
    later_id_is_another_run=("Reap RunFinished", None, [finished(), header("RUNNING", "zz")]),
    last_of_several_ids_is_live=(
        "Keep RunLive",
        None,
        [finished(), finished(RUN + "-1"), header("RUNNING", RUN + "-2"), finished("zz")],
    ),
    tie_goes_to_the_later_end=(
        "Keep WithinTTL",
        None,
        [finished(), finished(ended="1m")],
        {"spec": policy(maxTTL="1h")},
    ),
    tie_of_unknown_ends=("Keep TooYoung", YOUNG, [header("FAILED"), header("COMPLETED")]),
    vouched_for_without_times=("Reap RunFinished", YOUNG, [], vouched(header("FAILED", began=None))),
    vouched_for_but_cut=(
        "Keep TooYoung",
        cluster(LONG_RUN, age="10m"),
        [],
        vouched(header("FAILED", LONG_RUN)),
    ),
    shorter_id_is_another_run=("Reap RunFinished", None, [finished(), header("RUNNING", RUN[:-1])]),
)
def test_a_finished_run_frees_only_its_own_cluster(expected, subject, rows, facts):
    assert verdict(subject, rows, facts) == expected


@table(
    running=("Keep RunLive", None, [LIVE]),
    pending=("Keep RunLive", None, [header("pending")]),
    awaiting_capacity=("Keep RunLive", None, [header("AWAITING_CAPACITY")]),
    live_for_a_year=("Keep RunLive", cluster(age="365d"), [header("RUNNING", began="365d")]),
    live_job_under_a_terminal_header=("Keep RunLive", None, [finished(), job("RUNNING")]),
    live_job_and_no_header=("Keep RunLive", None, [job("RUNNING")]),
    live_job_among_others=(
        "Keep RunLive",
        None,
        [finished(), job("RUNNING"), job("FAILED", began="70m", job_id="b")],
    ),
    jobs_with_no_id_all_count=(
        "Keep RunLive",
        None,
        [finished(), job("RUNNING", job_id=""), job("FAILED", began="70m", job_id="")],
    ),
    job_that_later_ended=("Reap RunFinished", None, [finished(), job("RUNNING"), job("FAILED", began="70m")]),
    terminal_job_alone_is_no_header=("Reap NoHeader?", None, [job("COMPLETED", ended="1h")]),
    recent_repair=("Keep RunLive", None, [finished(), job("COMPLETED", began="50m", ended="29m59s")]),
    repair_with_no_end=("Keep RunLive", None, [finished(), job("COMPLETED", began="50m")]),
    undated_job_may_be_a_repair=(
        "Keep RunLive",
        None,
        [finished(), job("COMPLETED", began=None, ended="1m")],
    ),
    repair_of_last_weeks_run=(
        "Keep RunLive",
        None,
        [header("PARTIAL", began="7d", ended="6d"), job("COMPLETED", ended="5m")],
    ),
    another_runs_repair=(
        "Reap RunFinished",
        None,
        [finished(), finished(RUN + "-2"), job("FAILED", RUN + "-2", began="9m")],
    ),
    job_under_a_header_with_no_runtime=(
        "Keep RunLive",
        None,
        [header("COMPLETED"), job("COMPLETED", ended="29m59s")],
    ),
    old_job_under_a_header_with_no_runtime=(
        "Reap RunFinished?",
        None,
        [header("COMPLETED"), job("COMPLETED", ended="30m")],
    ),
    with_no_end_at_all_a_jobs_start_counts=(
        "Keep RunLive",
        None,
        [header("COMPLETED"), job("COMPLETED", began="29m59s")],
    ),
    with_no_end_at_all_an_old_job_does_not=(
        "Reap RunFinished?",
        None,
        [header("COMPLETED"), job("COMPLETED")],
    ),
    repair_by_a_slow_clock=(
        "Keep RunLive",
        None,
        [finished(ended="9m"), job("FAILED", began="9m59s", ended="8m59s")],
    ),
    job_that_only_ends_after_its_run=(
        "Reap RunFinished",
        None,
        [finished(ended="9m"), job("FAILED", began="10m", ended="8m")],
    ),
    job_with_no_times_after_a_run_with_no_end=(
        "Reap RunFinished?",
        None,
        [header("COMPLETED"), job("COMPLETED", began=None)],
    ),
    old_repair=("Reap RunFinished", None, [finished(), job("COMPLETED", began="50m", ended="30m")]),
    ordinary_job_is_no_repair=(
        "Reap RunFinished",
        None,
        [finished(ended="5m"), job("COMPLETED", began="5m", ended="5m")],
    ),
    null_status=("Keep UnknownStatus", None, [header(None, ended="1h")]),
    blank_status=("Keep UnknownStatus", None, [header("  ", ended="1h")]),
    unheard_of_status=("Keep UnknownStatus", None, [header("PAUSED", ended="1h")]),
    unheard_of_status_last_week=("Keep UnknownStatus", None, [header("PAUSED", began="7d", ended="6d")]),
    unheard_of_status_on_a_late_job=("Keep UnknownStatus", None, [finished(), job("RETRYING", began="5m")]),
    unheard_of_status_has_no_repairs=(
        "Keep UnknownStatus",
        None,
        [header("PAUSED", ended="1h"), job("FAILED", began="5m")],
    ),
    unheard_of_job_status=("Keep UnknownStatus", None, [finished(), job("RETRYING")]),
)
def test_live_and_unknown_rows_keep(expected, subject, rows, facts):
    assert verdict(subject, rows, facts) == expected


@table(
    old=("Reap NoHeader?",),
    exactly_min_age=("Reap NoHeader?", cluster(age="30m")),
    a_second_short=("Keep TooYoung", cluster(age="29m59s")),
    no_create_time=("Keep TooYoung", cluster(age=None)),
    no_create_time_and_no_floor=("Keep TooYoung", cluster(age=None), [], {"spec": policy(minAge=0)}),
    future_and_no_floor=("Keep TooYoung", cluster(age="-1s"), [], {"spec": policy(minAge=0)}),
    ray_busy=("Keep Busy", None, [], {"spec": IDLE_TTL, "ray": BUSY}),
    ray_silent=("Keep RayUnreachable", None, [], {"spec": IDLE_TTL, "ray": NO_ANSWER}),
    ray_not_asked=("Keep RayUnreachable", None, [], {"spec": IDLE_TTL}),
    ray_lately_used=("Keep WithinTTL", None, [], {"spec": IDLE_TTL, "ray": Idle(ago("5m"))}),
    not_running_so_ray_has_no_say=("Reap NoHeader?", cluster(state="ERROR"), [], {"spec": IDLE_TTL}),
)
def test_a_headerless_cluster_goes_only_once_old_enough(expected, subject, rows, facts):
    assert verdict(subject, rows, facts) == expected


MAX_TTL = {"spec": policy(maxTTL="1h")}


@table(
    passed=("Reap RunFinished", None, [finished(ended="1h")], MAX_TTL),
    a_second_short=("Keep WithinTTL", None, [finished(ended="59m59s")], MAX_TTL),
    a_job_ended_later=("Keep WithinTTL", None, [finished(), job("COMPLETED", ended="50m")], MAX_TTL),
    a_jobs_end_is_unknown=("Keep WithinTTL", None, [finished(), job("COMPLETED")], MAX_TTL),
    last_weeks_job_is_set_aside=(
        "Reap RunFinished",
        None,
        [finished(), job("FAILED", began="7d", ended="6d")],
        MAX_TTL,
    ),
    end_unknown=("Keep WithinTTL", cluster(age="30d"), [header("COMPLETED", began="30d")], MAX_TTL),
    young_and_unproven=("Keep TooYoung", YOUNG, [header("COMPLETED")], MAX_TTL),
    never_touches_a_live_run=("Keep RunLive", cluster(age="30d"), [header("RUNNING", began="30d")], MAX_TTL),
    holds_off_idle_ttl=(
        "Keep WithinTTL",
        None,
        [finished()],
        {"spec": policy(maxTTL="1d", idleTTL="1m"), "ray": Idle()},
    ),
)
def test_max_ttl_runs_from_the_latest_known_end(expected, subject, rows, facts):
    assert verdict(subject, rows, facts) == expected


def idle(last_end=None, spec=IDLE_TTL):
    return {"spec": spec, "ray": Idle(ago(last_end))}


NOTEBOOKS = policy(**NO_REGISTRY, idleTTL="1h")
OWNED_NOTEBOOKS = policy(registry=None, selector={"matchAll": True, "ownerLabel": "registry"}, idleTTL="1h")


@table(
    killed_launcher=("Reap Idle?", None, [LIVE], idle("1h")),
    never_used=("Reap Idle?", None, [LIVE], idle()),
    a_second_short=("Keep RunLive", None, [LIVE], idle("59m59s")),
    job_ends_in_the_future=("Keep RunLive", None, [LIVE], idle("-1d")),
    slow_to_start=("Keep RunLive", cluster(start_time=ago("20m")), [LIVE], idle()),
    under_min_age=("Keep RunLive", YOUNG, [LIVE], idle(spec=policy(idleTTL="1m"))),
    busy=("Keep Busy", None, [LIVE], {"spec": IDLE_TTL, "ray": BUSY}),
    busy_though_finished=("Keep Busy", None, [finished()], {"spec": IDLE_TTL, "ray": BUSY}),
    silent=("Keep RunLive", None, [LIVE], {"spec": IDLE_TTL, "ray": NO_ANSWER}),
    silent_and_finished=("Reap RunFinished?", None, [finished()], {"spec": IDLE_TTL, "ray": NO_ANSWER}),
    no_registry=("Reap Idle?", None, [], idle(spec=NOTEBOOKS)),
    no_registry_has_no_owner_rules=("Reap Idle?", None, [], idle(spec=OWNED_NOTEBOOKS)),
    no_registry_and_no_owner=("Reap Idle?", cluster(labels={}), [], idle(spec=OWNED_NOTEBOOKS)),
    no_registry_lately_used=("Keep WithinTTL", None, [], idle("1m", NOTEBOOKS)),
    no_registry_silent=("Keep RayUnreachable", None, [], {"spec": NOTEBOOKS, "ray": NO_ANSWER}),
    no_registry_provisioning=("Keep WithinTTL", cluster(state="PROVISIONING"), [], {"spec": NOTEBOOKS}),
    no_registry_no_create_time=("Keep TooYoung", cluster(age=None), [], idle("9h", NOTEBOOKS)),
)
def test_idle_ttl_needs_rays_word(expected, subject, rows, facts):
    assert verdict(subject, rows, facts) == expected


MAX_AGE = {"spec": policy(**NO_REGISTRY, maxAge="2h")}


@table(
    past=("Reap MaxAgeExceeded?", cluster(age="2h1s"), [], MAX_AGE),
    exactly=("Keep WithinTTL", cluster(age="2h"), [], MAX_AGE),
    no_create_time=("Keep TooYoung", cluster(age=None), [], MAX_AGE),
    live_and_busy=(
        "Reap MaxAgeExceeded?",
        None,
        [LIVE],
        {"spec": policy(maxAge="1h", idleTTL="1h"), "ray": BUSY},
    ),
    finished_comes_first=("Reap RunFinished", None, [finished()], {"spec": policy(maxAge="1h")}),
    over_max_ttl=("Reap MaxAgeExceeded?", None, [finished()], {"spec": policy(maxAge="1h", maxTTL="1d")}),
)
def test_max_age_reaps_whatever_is_running(expected, subject, rows, facts):
    assert verdict(subject, rows, facts) == expected


FAILED_CREATE = cluster(state="ERROR")


def beside(**namesake):
    return {"beside": [cluster(**{"region": "us-east4", "age": "1h"} | namesake)]}


@table(
    launcher_moved_on=("Reap Superseded?", FAILED_CREATE, [LIVE], beside()),
    alone=("Keep RunLive", FAILED_CREATE, [LIVE]),
    not_in_error=("Keep RunLive", None, [LIVE], beside()),
    too_young=("Keep RunLive", cluster(state="ERROR", age="10m"), [LIVE], beside(age="5m")),
    other_is_older=("Keep RunLive", FAILED_CREATE, [LIVE], beside(age="3h")),
    other_is_as_old=("Keep RunLive", FAILED_CREATE, [LIVE], beside(age="2h")),
    other_has_no_create_time=("Keep RunLive", FAILED_CREATE, [LIVE], beside(age=None)),
    no_create_time=("Keep RunLive", cluster(state="ERROR", age=None), [LIVE], beside()),
    other_is_provisioning=("Keep RunLive", FAILED_CREATE, [LIVE], beside(state="PROVISIONING")),
    other_is_in_the_same_region=("Keep RunLive", FAILED_CREATE, [LIVE], beside(region="us-central1")),
    other_has_another_name=("Keep RunLive", FAILED_CREATE, [LIVE], beside(run="other")),
    other_has_another_owner=(
        "Keep RunLive",
        FAILED_CREATE,
        [LIVE],
        beside(labels=LABELS | {"registry": "x"}),
    ),
    other_is_unselected=("Keep RunLive", FAILED_CREATE, [LIVE], beside(labels=LABELS | {"app": "x"})),
)
def test_a_failed_create_goes_once_its_successor_runs(expected, subject, rows, facts):
    assert verdict(subject, rows, facts) == expected


def test_unselected_and_non_ray_resources_are_in_no_plan():
    strangers = [cluster(labels={}), cluster(labels={"app": "other"})]
    plan = plan_of([*strangers, cluster(is_ray=False), cluster("ours")], [finished()])
    assert [decision.cluster.name for decision in plan.decisions] == ["sf-ray-ours"]
    assert list(plan.unmanaged) == strangers


def test_every_label_of_the_selector_must_match():
    spec = policy(selector={"matchLabels": {"app": "scale-forecasting", "team": "a"}})
    plan = plan_of([cluster(), ours := cluster("ours", labels=LABELS | {"team": "a"})], spec=spec)
    assert [decision.cluster for decision in plan.decisions] == [ours]


def test_without_a_registry_the_name_prefix_selects():
    spec = policy(registry=None, selector={"matchAll": True, "namePrefix": "nb-"}, maxAge="1h")
    plan = plan_of([cluster(name="nb-1"), cluster(name="prod")], spec=spec)
    assert [decision.cluster.name for decision in plan.decisions] == ["nb-1"]


@pytest.mark.parametrize(
    ("subject", "wanted"),
    [
        (cluster(), True),
        (cluster(state="STOPPING"), False),
        (cluster(name="standing"), False),
        (labelled(registry="other"), False),
        (labelled(ray_reaper_keep="true"), False),
    ],
)
def test_the_registry_is_needed_only_where_it_could_matter(subject, wanted):
    assert needs_registry(decide(subject, registry=None).ruling.case) is wanted


@pytest.mark.parametrize(
    ("subject", "rows", "spec", "wanted"),
    [
        (cluster(), [LIVE], IDLE_TTL, True),
        (cluster(), [finished()], policy(idleTTL="1h", maxAge="1h"), True),
        (cluster(), [LIVE], policy(idleTTL="1h", maxAge="1h"), True),
        (cluster(), [LIVE], policy(maxAge="1h"), True),
        (cluster(), [LIVE], policy(), False),
        (cluster(), [finished()], policy(), True),
        (cluster(), [], policy(), True),
        (cluster(state="UPDATING"), [finished()], policy(), True),
        (cluster(state="ERROR"), [finished()], policy(), False),
        (cluster(state="PROVISIONING"), [LIVE], IDLE_TTL, False),
        (cluster(labels=APP_ONLY), [], IDLE_TTL, False),
        (labelled(ray_reaper_keep="true"), [LIVE], IDLE_TTL, False),
    ],
)
def test_ray_is_needed_only_where_it_could_matter(subject, rows, spec, wanted):
    ruling = decide(subject, rows, spec=spec).ruling
    assert needs_ray(ruling) is wanted
    assert kept_without_ray([ruling.case]) == ({} if wanted or ruling.reap else {subject.identity: ruling})


@pytest.mark.parametrize(("rows", "spec"), [([LIVE], policy()), ([], policy(**NO_REGISTRY, maxAge="1d"))])
def test_the_last_rule_does_not_reap_whatever_falls_through_to_it(rows, spec):
    assert RULES[-1].check(decide(rows=rows, spec=spec).ruling.case) is None


@pytest.mark.parametrize(("row", "unread"), [(LIVE, "ray"), (finished(), "")])
def test_a_silent_ray_counts_as_unread_only_where_it_keeps_the_cluster(row, unread):
    assert unread_source(decide(rows=[row], spec=IDLE_TTL, ray=NO_ANSWER).ruling) == unread


def test_the_rules_tried_end_at_the_one_that_fits_and_leave_out_those_that_could_not():
    plan = plan_of([cluster()], spec=policy(**NO_REGISTRY, maxAge="1h"))
    tried = rules_tried(plan.decisions[0].ruling, plan.facts)
    assert [rule.reason for rule in tried] == ["Protected", "Stopping", "MaxAgeExceeded"]


def test_the_manual_lists_the_rules_in_their_order(request):
    page = (request.config.rootpath / "docs" / "rules.md").read_text(encoding="utf-8")
    lines = [line for line in page.partition("## Terms")[0].splitlines() if line.startswith("| ")][1:]
    cells = [[cell.strip(" *`") for cell in line.split("|")] for line in lines]
    documented = [(row[1].startswith("†"), row[2], row[3]) for row in cells]
    assert documented == [(rule.needs == "registry", rule.verdict, rule.reason) for rule in RULES]
