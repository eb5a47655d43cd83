"""What the gate lets through: for a sweep, and for `remove` with each of its flags."""

from dataclasses import MISSING, fields, replace

import pytest

from ray_reaper.core.evidence.activity import Busy, Idle, Silent, Unclear
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.gate import Authority, Intent, Snapshot, ray_objection, why_not_delete, why_not_remove
from ray_reaper.core.holds import NO_HOLDS, Holds
from ray_reaper.core.scope.projects import Project
from ray_reaper.core.scope.reach import Places
from tests.support.leased import LEASED, LEASES, released, renewed, stored
from tests.support.scene import LABELS, NO_REGISTRY, cluster, decide, finished, header, held, policy, reach
from tests.support.wording import Naming

FLAGS = {"plain": Intent.REMOVE, "drain": Intent.DRAIN, "force": Intent.FORCE, "both": Intent.FORCED_DRAIN}
LIVE = header("RUNNING")
BUSY, SILENT = Busy(("job train is RUNNING",)), Failure("524")
CLOSED = policy(windows=[{"from": "22:00", "to": "06:00"}])
ORPHAN = decide(rows=[finished()], ray=Idle())
ENTITLED = Authority(None, [ORPHAN.cluster.identity], NO_HOLDS)
UNTOUCHABLE = [
    decide(cluster(labels=LABELS | {"registry": "other"}), [finished()]),
    decide(cluster(labels=LABELS | {"ray-reaper-keep": "true"}), [finished()]),
    decide(cluster(name="standing", state="STOPPING")),
]
DOUBTFUL = [
    decide(cluster(name="standing")),
    decide(registry=Failure("403")),
    decide(cluster(labels={"app": "scale-forecasting"})),
    decide(rows=[finished()], spec=CLOSED),
]


def ask(intent=Intent.SWEEP, fresh=ORPHAN.ruling, ages=(0, 0), store_pause=None, **changes):
    authority = replace(ENTITLED, **{"still_planned": [fresh.case.cluster.identity]} | changes)
    return why_not_delete(Snapshot(intent, authority, ORPHAN.ruling, fresh, store_pause, *ages))


def allowed(objection):
    return " ".join(name for name, intent in FLAGS.items() if objection(intent) is None)


@pytest.mark.parametrize(
    ("decision", "activity", "expected"),
    [
        (ORPHAN, Idle(), "plain drain force both"),
        (ORPHAN, SILENT, "plain drain force both"),
        (ORPHAN, BUSY, "drain force both"),
        (decide(rows=[LIVE]), Idle(), "drain force both"),
        (decide(spec=policy(limits={"maxNoHeader": 0})), Idle(), "drain force both"),
        (decide(rows=[finished()], spec=policy(limits={"maxDeletes": 0})), Idle(), "force both"),
        (decide(cluster(state="ERROR"), [finished()]), None, "plain force"),
        (decide(cluster(state="UPDATING"), [finished()]), BUSY, "drain force both"),
        *((decision, Idle(), "force both") for decision in DOUBTFUL),
        *((decision, Idle(), "") for decision in UNTOUCHABLE),
    ],
)
def test_the_first_look(decision, activity, expected):
    assert allowed(lambda intent: why_not_remove(intent, decision, activity)) == expected


@pytest.mark.parametrize(
    ("fresh", "expected"),
    [
        (ORPHAN, "plain drain force both"),
        (decide(rows=[LIVE]), "drain force both"),
        (decide(), "drain force both"),
        (decide(rows=[finished()], spec=policy(idleTTL="1h"), ray=SILENT), "force"),
        (decide(rows=[finished()], spec=policy(idleTTL="1h"), ray=BUSY), "force"),
        *((decision, "force both") for decision in DOUBTFUL),
        *((decision, "") for decision in UNTOUCHABLE),
    ],
)
def test_the_second_look(fresh, expected):
    case = replace(fresh.ruling.case, activity=fresh.ruling.case.activity or Idle())
    assert allowed(lambda intent: ask(intent, fresh.ruling._replace(case=case))) == expected


def test_only_a_refusal_with_no_flag_offers_the_flags():
    assert "--drain" in ray_objection(Intent.REMOVE, BUSY)
    assert ray_objection(Intent.DRAIN, BUSY) == Naming("job train", without=["--drain"])


@pytest.mark.parametrize("intent", Intent)
@pytest.mark.parametrize(
    "change",
    [
        {"forbidden": "it is paused"},
        {"store_pause": "it is paused"},
        {"fresh": decide(rows=[finished()], store=Failure("403"), ray=Idle()).ruling},
        {"still_planned": []},
        {"holds": Holds(unread={reach("acme-ml"): "403"})},
        {"holds": Holds(unread={reach("1234"): "403"})},
        {"holds": Holds(unread={reach(): "403"})},
        {"ages": (45.1, 0)},
        {"ages": (0, 10.1)},
        {"fresh": decide(rows=[finished()], holds=held(), ray=Idle()).ruling},
    ],
)
def test_no_intent_passes_without_the_authority(intent, change):
    idle = decide(rows=[finished()], ray=Idle()).ruling
    assert ask(intent, idle, (45, 10)) is None
    assert ask(intent, **{"fresh": idle} | change) is not None


def test_holds_that_are_unread_in_another_project_stop_nothing():
    assert ask(holds=Holds(unread={reach("project-b"): "403"})) is None


@pytest.mark.parametrize(
    ("fresh", "unread"),
    [
        (decide(rows=[LIVE]), ""),
        (decide(rows=[header("COMPLETED")], ray=Idle()), ""),
        (decide(rows=[finished()], spec=CLOSED, ray=Idle()), ""),
        (decide(rows=[finished()], ray=BUSY), ""),
        (decide(rows=[finished()], ray=SILENT), "ray"),
        (decide(registry=Failure("403")), "registry"),
        (decide(spec=policy(idleTTL="1h"), rows=[finished("other")], ray=SILENT), "ray"),
    ],
)
def test_a_sweep_needs_the_same_ruling_again_and_says_what_it_could_not_read(fresh, unread):
    assert ask(fresh=fresh.ruling).unread == unread


def again(planned, fresh):
    return why_not_delete(Snapshot(Intent.SWEEP, ENTITLED, planned.ruling, fresh.ruling, None, 0, 0))


@pytest.mark.parametrize(("activity", "unread"), [(BUSY, ""), (SILENT, "ray")])
def test_a_drain_that_ray_does_not_answer_says_that_ray_went_unread(activity, unread):
    assert ask(Intent.DRAIN, decide(rows=[finished()], ray=activity).ruling).unread == unread


@pytest.mark.parametrize(
    ("scope", "project", "unread"),
    [
        ({"projects": ["acme-ml"]}, None, None),
        ({"folders": [1]}, Project("acme-ml", "1234", ("folders/1",)), None),
        ({"folders": [1]}, Project("acme-ml", "1234", ("folders/2",)), ""),
        ({"folders": [1]}, Failure("403"), "projects"),
        ({"folders": [1]}, None, "projects"),
    ],
)
def test_a_project_that_was_found_must_be_seen_to_be_in_scope_still(scope, project, unread):
    spec = policy(**NO_REGISTRY, project=None, scope=scope, maxAge="1h")
    decision = decide(spec=spec, ray=Idle(), places=Places({"acme-ml": project} if project else {}))
    refusal = again(decision, decision)
    assert (refusal and refusal.unread) == unread


@pytest.mark.parametrize(
    ("holder", "planned", "fresh", "goes"),
    [
        (renewed("1h"), Idle(), Idle(), True),
        (renewed("1h"), Idle(), SILENT, False),
        (renewed("1h"), SILENT, SILENT, True),
        (released("1h"), Idle(), SILENT, False),
        (released("1h"), SILENT, SILENT, True),
    ],
)
def test_an_ended_lease_whose_ray_was_idle_needs_it_to_be_idle_still(holder, planned, fresh, goes):
    looks = (decide(LEASED, spec=policy(**LEASES), store=stored(holder), ray=ray) for ray in (planned, fresh))
    assert (again(*looks) is None) == goes


@pytest.mark.parametrize(
    ("planned", "fresh", "goes"),
    [
        (SILENT, SILENT, True),
        (SILENT, Idle(), True),
        (SILENT, BUSY, False),
        (SILENT, Unclear("cut off"), False),
        (Idle(), SILENT, False),
        (Idle(), Silent("403", lasting=True), False),
        (Silent("403", lasting=True), Silent("403", lasting=True), True),
        (Idle(), None, False),
        (None, None, False),
    ],
)
def test_a_finished_run_goes_on_rays_word_or_after_two_silences(planned, fresh, goes):
    assert (again(*(decide(rows=[finished()], ray=ray) for ray in (planned, fresh))) is None) == goes


@pytest.mark.parametrize(("fresh", "goes"), [(BUSY, True), (SILENT, True), (None, False)])
def test_max_age_needs_ray_to_be_asked_but_not_to_agree(fresh, goes):
    looks = (decide(rows=[LIVE], spec=policy(maxAge="1h"), ray=ray) for ray in (Idle(), fresh))
    assert (again(*looks) is None) == goes


def test_a_ruling_that_keeps_is_never_a_reason_to_delete():
    kept = decide(rows=[LIVE])
    assert again(kept, kept) is not None


def test_nothing_that_the_gate_is_given_has_a_default():
    given = [*fields(Snapshot), *fields(Authority)]
    assert given and all(each.default is each.default_factory is MISSING for each in given)


@pytest.mark.parametrize("change", [{"forbidden": "it is paused"}, {"ages": (46, 0)}])
def test_another_obstacle_does_not_hide_what_the_second_look_found(change):
    busy = decide(rows=[finished()], ray=BUSY).ruling
    assert ask(fresh=busy, **change).why.startswith(f"{ask(**change).why}; a second look found Busy: ")
    assert "found" not in ask(**change).why


@pytest.mark.parametrize(
    ("planned_ray", "fresh_ray", "fresh_end", "unread"),
    [
        (Silent("403", lasting=True), Silent("503"), "1h", "ray"),
        (Silent("403", lasting=True), Silent("403", lasting=True), None, ""),
    ],
)
def test_proof_that_is_lost_blames_ray_only_if_it_may_yet_answer(planned_ray, fresh_ray, fresh_end, unread):
    planned = decide(rows=[finished()], ray=planned_ray).ruling
    fresh = decide(rows=[finished(ended=fresh_end)], ray=fresh_ray).ruling
    assert why_not_delete(Snapshot(Intent.SWEEP, ENTITLED, planned, fresh, None, 0, 0)).unread == unread
