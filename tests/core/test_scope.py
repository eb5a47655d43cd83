"""A project is swept only if it is surely in scope, and a hold binds wherever it may."""

import pytest

from ray_reaper.api.scope import Scope
from ray_reaper.core.cluster import Location, why_unselected
from ray_reaper.core.evidence.failure import Failure
from ray_reaper.core.scope.projects import Project
from ray_reaper.core.scope.reach import Places, Reach, is_named, unmatched_exclusions, why_outside
from tests.support.scene import NO_REGISTRY, cluster, policy, reach

BY_NUMBER = cluster(project="1234")
IN_FOLDER = ("folders/2", "folders/1")  # as far up as we may see
IN_ORGANIZATION = (*IN_FOLDER, "organizations/8")


def project(ancestors=IN_FOLDER, labels=None, **more):
    return Project("acme-ml", "1234", ancestors, labels, **more)


@pytest.mark.parametrize(
    ("scope", "found", "inside"),
    [
        ({"folders": [1]}, project(), True),
        ({"folders": [3]}, project(), False),
        ({"folders": [1]}, project(None), False),
        ({"folders": [1]}, project(active=False), False),
        ({"organization": 8}, project(IN_ORGANIZATION), True),
        ({"organization": 8}, project(), False),
        ({"folders": [1], "exclude": ["other", "acme-*"]}, project(), False),
        ({"folders": [1], "exclude": [1234]}, project(), False),
        ({"folders": [1], "exclude": ["*4", 123]}, project(), True),
        ({"folders": [1], "matchLabels": {"env": "dev"}}, project(labels={"env": "dev"}), True),
        ({"folders": [1], "matchLabels": {"env": "dev"}}, project(labels={"env": "prod"}), False),
        ({"folders": [1], "matchLabels": {"env": "dev"}}, project(), False),
    ],
)
def test_a_project_is_swept_only_if_it_is_surely_in_scope(scope, found, inside):
    assert (why_outside(Scope.parse(scope), found) is None) == inside


def test_an_exclusion_that_matches_no_project_is_named():
    matching, mistyped = ("acme-ml", "1234", "acme-*", "[ab]cm?-*", "beside"), ("acme-lm", "4321", "amce-*")
    scope = Scope.parse({"folders": [1], "projects": ["beside"], "exclude": [*matching, *mistyped]})
    assert unmatched_exclusions(scope, [project()]) == mistyped


@pytest.mark.parametrize(("name", "named"), [("acme-ml", True), (1234, True), ("other", False)])
def test_a_scope_names_a_project_by_its_id_or_its_number(name, named):
    assert is_named(Scope.parse({"projects": [name]}), cluster()) == named


@pytest.mark.parametrize(("number", "selected"), [(1234, False), (5678, True)])
def test_a_project_that_is_named_by_id_can_be_excluded_by_number(number, selected):
    scope = {"projects": ["acme-ml"], "exclude": [number]}
    spec = policy(**NO_REGISTRY, project=None, scope=scope, maxAge="1h")
    assert (why_unselected(cluster(), spec) is None) == selected


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ({"project": "a"}, reach("a")),
        ({"scope": {"projects": ["a"], "organization": 8}}, reach("a", "organizations/8")),
        (
            {"scope": {"folders": [1], "matchLabels": {"env": "dev"}, "exclude": ["b"]}},
            Reach(frozenset(["folders/1"]), (("env", "dev"),), ("b",)),
        ),
        ({"project": "a", "scope": {"projects": ["b"]}}, reach()),
        ({"scope": {"fodlers": [1]}}, reach()),
        ({}, reach()),
    ],
)
def test_a_spec_that_does_not_say_where_it_applies_reaches_everywhere(raw, expected):
    assert Reach.of_spec(raw) == expected


@pytest.mark.parametrize(
    ("held_in", "subject", "numbers", "binds"),
    [
        (reach(), cluster(), {}, True),
        (reach("acme-ml"), cluster(), {}, True),
        (reach("1234"), cluster(), {}, True),
        (reach("other"), cluster(), {}, False),
        (reach("5678"), BY_NUMBER, {}, False),
        (reach("other"), BY_NUMBER, {}, True),
        (reach("other"), BY_NUMBER, {"other": "1234"}, True),
        (reach("other"), BY_NUMBER, {"other": "5678"}, False),
        (reach("other"), BY_NUMBER, {"other": ""}, False),
        (reach("other", "third"), BY_NUMBER, {"other": "5678"}, True),
        (Reach(exclude=("acme-*",)), cluster(), {}, False),
        (Reach(exclude=("acme-*",)), BY_NUMBER, {}, True),
    ],
)
def test_a_hold_in_one_project_binds_in_another_only_while_they_may_be_one(held_in, subject, numbers, binds):
    places = Places(numbers={Location(name, subject.region): number for name, number in numbers.items()})
    assert held_in.may_contain(subject, places) == binds


@pytest.mark.parametrize(
    ("containers", "found", "beneath_3", "binds"),
    [
        (["folders/3"], Failure("403"), None, True),
        (["folders/3"], project(None), [], True),
        (["folders/3"], project(), None, True),
        (["folders/3"], project(), ["folders/1"], True),
        (["folders/3"], project(), ["folders/4"], False),
        (["folders/3"], project(()), None, False),
        (["folders/3"], project(IN_ORGANIZATION), None, False),
        (["folders/3"], project(("organizations/8",)), None, False),
        (["folders/3", "folders/2"], project(IN_ORGANIZATION), None, True),
        (["organizations/8"], project(IN_ORGANIZATION), None, True),
        (["other"], project(), None, False),
    ],
)
def test_a_folders_hold_binds_wherever_it_may_be_above(containers, found, beneath_3, binds):
    subtrees = {} if beneath_3 is None else {"folders/3": frozenset(beneath_3)}
    assert reach(*containers).may_contain(cluster(), Places({"acme-ml": found}, subtrees)) == binds


def test_a_folder_is_not_taken_for_the_id_of_a_project_known_by_number():
    assert not reach("folders/3").may_contain(BY_NUMBER, Places({"1234": project(IN_ORGANIZATION)}))


@pytest.mark.parametrize(
    ("labels", "binds"), [(None, True), ({"env": "dev", "team": "a"}, True), ({"env": "dev"}, False)]
)
def test_a_hold_passes_over_a_project_only_if_it_is_known_to_lack_a_label(labels, binds):
    held_in = Reach(frozenset(["folders/1"]), (("env", "dev"), ("team", "a")))
    assert held_in.may_contain(cluster(), Places({"acme-ml": project(labels=labels)})) == binds
