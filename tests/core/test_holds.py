"""Which holds bind, and that their index finds what matching each one would."""

from fnmatch import fnmatchcase

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ray_reaper.api.hold import Hold
from ray_reaper.api.status import StoredHold
from ray_reaper.core import holds as module
from ray_reaper.core.cluster import Location
from ray_reaper.core.evidence.facts import Coverage
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.holds import (
    BindingHold,
    Holds,
    Origin,
    binding_holds,
    restored_holds,
    stored_holds,
    without_age,
)
from ray_reaper.core.scope.projects import Project
from ray_reaper.core.scope.reach import Places, Reach
from tests.support.scene import NO_REGISTRY, NOW, cluster, decide, finished, plan_of, policy, reach

EARLIER = [StoredHold(project="a", name="old")]
ALL = [{"name": "*"}]
NEW = [{"name": "new"}, {"nmae": "illegible"}]
EAST_UNREAD = {"unread_regions": {"us-east4": Failure("403")}}


@pytest.mark.parametrize(
    ("spec", "allowed", "expected"),
    [
        ({"project": "b", "holds": NEW}, None, "a/old b/new"),
        ({"project": "b", "hodls": NEW}, None, "a/old"),
        ({"projcet": "b", "holds": NEW}, None, "a/old /new"),
        ({"projcet": "b", "holds": NEW}, {"b", "c"}, "b/new c/new"),
        ({"project": "theirs", "holds": NEW}, {"a"}, "a/old a/new"),
        ({"scope": {"folders": [7]}, "holds": NEW}, None, "a/old folders/7/new"),
        ({"project": "b", "holds": [{"name": "new", "project": "c"}]}, None, "a/old c/new"),
        ({"project": "b", "holds": [{"name": "new", "project": "c"}]}, {"b"}, ""),
        (None, None, "a/old"),
    ],
)
def test_a_stalled_policys_holds_bind_within_its_allowance(spec, allowed, expected):
    found = stored_holds(binding_holds("team/p", spec, EARLIER, reach(*allowed or ())))
    assert " ".join(f"{held.project}/{held.name}" for held in found) == expected


@given(
    st.lists(st.text("ab-*?[]!", min_size=1, max_size=6), max_size=30), st.text("ab-", min_size=1, max_size=4)
)
def test_the_index_misses_no_glob(globs, name):
    holds = Holds(BindingHold("p", Hold.parse({"name": glob}), reach()) for glob in globs)
    found = [held.hold.name for held in holds.naming(cluster(name=name), NOW)]
    assert sorted(found) == sorted(glob for glob in globs if fnmatchcase(name, glob))


def test_a_cluster_is_matched_against_few_of_five_thousand_holds(monkeypatch):
    shapes = ("sf-ray-t{}", "sf-ray-t{}-*", "*-t{}", "*-t{}-*", "sf-?ay-t{}[a-c]")
    names = [shape.format(number) for number in range(1000) for shape in shapes]
    holds, tried = Holds(BindingHold("p", Hold.parse({"name": name}), reach()) for name in names), []
    monkeypatch.setattr(
        module, "fnmatchcase", lambda name, glob: tried.append(glob) or fnmatchcase(name, glob)
    )
    assert len(holds.naming(cluster("t123"), NOW)) == 2
    assert 0 < len(tried) < 20


def binds_in(holds):
    """The projects, of a, b and c, in which the holds keep a cluster."""
    fleet = [cluster(project=name, number=ord(name)) for name in "abc"]
    return "".join(c.project for c in fleet if any(held.may_bind(c, Places()) for held in holds))


@pytest.mark.parametrize(
    ("spec", "stored", "allowed", "expected"),
    [
        ({"project": "a", "holds": ALL}, [], "ab", "a"),
        ({"project": "c", "holds": ALL}, [], "ab", "ab"),
        ({"scope": {"projects": ["a", "c"]}, "holds": ALL}, [], "ab", "ab"),
        ({"scope": {"projects": ["a", "b"], "exclude": ["b"]}, "holds": ALL}, [], "ab", "a"),
        ({"project": "a", "holds": [{"name": "*", "project": "c"}]}, [], "ab", ""),
        (None, [StoredHold(project="", name="*")], "ab", "ab"),
        (None, [StoredHold(project="", name="*")], "", "abc"),
    ],
)
def test_a_tenants_hold_never_binds_outside_its_allowance(spec, stored, allowed, expected):
    assert binds_in(binding_holds("team/p", spec, stored, reach(*allowed))) == expected


def test_a_hold_in_a_project_that_may_be_beneath_an_allowed_folder_is_stored():
    spec = {"scope": {"folders": [7]}, "holds": [{"name": "*", "project": "b"}]}
    assert [held.project for held in stored_holds(binding_holds("p", spec, (), reach("folders/7")))] == ["b"]


@pytest.mark.parametrize(("project", "allowed"), [("1234", "acme-ml"), ("acme-ml", "1234")])
def test_a_hold_that_may_name_an_allowed_project_by_its_other_name_is_stored(project, allowed):
    spec = {"project": allowed, "holds": [{"name": "*", "project": project}]}
    assert [held.project for held in stored_holds(binding_holds("p", spec, (), reach(allowed)))] == [project]


@pytest.mark.parametrize(("projects", "stored"), [("abc", ["a", "b", "c"]), ("abcd", [""])])
def test_a_hold_of_many_projects_is_stored_once_for_all(projects, stored):
    spec = {"scope": {"projects": list(projects)}, "holds": ALL}
    assert [held.project for held in stored_holds(binding_holds("p", spec, (), reach()))] == stored


@pytest.mark.parametrize(("project", "reason"), [("acme-ml", "Protected"), ("other", "RunFinished")])
def test_a_policys_own_hold_binds_only_in_the_project_that_it_names(project, reason):
    assert decide(rows=[finished()], spec=policy(holds=[{"name": "*", "project": project}])).reason == reason


def test_no_more_than_300_holds_are_stored():
    spec = {"scope": {"projects": ["a", "b"]}, "holds": [{"name": f"n{number}"} for number in range(200)]}
    assert len(stored_holds(binding_holds("p", spec, (), reach()))) == 300


def test_the_most_exact_hold_gives_the_reason():
    holds = [{"name": "*", "reason": "broad"}, {"name": cluster().name, "reason": "exact"}]
    assert "exact" in decide(spec=policy(holds=holds)).message


def test_holds_that_could_not_be_read_are_not_taken_for_none():
    unread = {reach("folders/7"): "403"}
    assert decide(holds=Holds(unread=unread)).ruling.case.reaches == (*unread,)


@pytest.mark.parametrize(
    ("hold", "facts", "unmatched"),
    [
        ({"name": "sf-ray-*"}, {}, False),
        ({"name": "sf-rya-*"}, {}, True),
        ({"name": "*", "until": "2026-01-15"}, {}, True),
        ({"name": "sf-rya-*", "project": "acme-ml"}, {}, True),
        ({"name": "sf-ray-*", "project": "beside"}, {}, True),
        ({"name": "sf-rya-*", "project": "another-policys"}, {}, False),
        ({"name": "sf-ray-*", "project": "acme-lm"}, {}, True),
        ({"name": "sf-rya-*", "project": 5}, {}, True),
        (
            {"name": "sf-rya-*", "project": "empty"},
            {"places": Places({"empty": Project("empty", "7")})},
            True,
        ),
        ({"name": "sf-rya-*"}, EAST_UNREAD, False),
        ({"name": "*", "region": "us-east4"}, EAST_UNREAD, False),
        ({"name": "x", "region": "us-central1"}, EAST_UNREAD, True),
        ({"name": "x"}, EAST_UNREAD | {"coverage": Coverage(denied={Location("acme-ml", "us-east4")})}, True),
        ({"name": "x", "project": "acme-ml"}, EAST_UNREAD, False),
        ({"name": "x", "project": 1234}, EAST_UNREAD, False),
        ({"name": "x", "project": "acme-ml", "region": "us-east4"}, EAST_UNREAD, False),
        ({"name": "x", "project": "acme-ml", "region": "us-central1"}, EAST_UNREAD, True),
        ({"name": "x", "project": "acme-ml"}, {"places": Places({"beside": Failure("403")})}, True),
        ({"name": "sf-rya-*"}, {"coverage": Coverage(unfound=Failure("403"))}, False),
    ],
)
def test_a_hold_that_protects_nothing_is_named_unless_its_cluster_may_be_unseen(hold, facts, unmatched):
    fleet = [cluster(), cluster(name="other", project="beside", number=5)]
    spec = policy(holds=[hold], regions=["us-central1", "us-east4"])
    assert bool(plan_of(fleet, spec=spec, **facts).unmatched_holds) == unmatched


def test_a_hold_in_a_named_project_with_no_clusters_is_named():
    holds = [{"name": "x", "project": "empty"}]
    spec = policy(**NO_REGISTRY, project=None, scope={"projects": ["empty"]}, maxAge="1h", holds=holds)
    assert [hold.name for hold in plan_of([], spec=spec).unmatched_holds] == ["x"]


def test_a_hold_that_was_stored_for_a_folder_keeps_its_policys_exclusions():
    stored, excluding = [StoredHold(project="folders/1", name="*")], Reach(exclude=("acme-*",))
    (hold,) = restored_holds(Origin("team/b"), stored, excluding, Reach())
    assert not hold.may_bind(cluster(), Places())


def test_a_sentence_loses_only_its_age():
    assert without_age("a hold in the policy b (as of 5m ago; and more)") == "a hold in the policy b"
