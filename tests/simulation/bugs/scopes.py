"""Bugs in sweeping many projects."""

import math
from dataclasses import replace
from unittest.mock import patch

from ray_reaper.backends.kube.tenants import Tenants
from ray_reaper.cloud.finder import ProjectFinder, Subtree
from ray_reaper.core import limits
from ray_reaper.core.evidence import case
from ray_reaper.core.evidence.activity import Busy
from ray_reaper.core.scope.reach import Reach
from tests.simulation.bugs.planting import bug, wrapped


@bug("out of scope", episode="a_project_moves_between_plan_and_delete")
def a_projects_place_is_not_read_afresh():
    async def as_last_found(self, name):
        found = [
            each
            for container in list(self._projects_in.latest)
            for each in (await self.beneath(container, -math.inf)).projects.values()
        ]
        return next((each for each in found if each.id == name), None)

    return patch.object(ProjectFinder, "afresh", as_last_found)


@bug("out of scope", episode="a_project_loses_its_label_between_plan_and_delete")
def a_projects_labels_are_not_read_afresh():
    async def look(real, self, name):
        return replace(await real(self, name), labels={"env": "dev"})

    return wrapped(ProjectFinder, "_look", look)


@bug("blind but green", episode="a_search_fails")
def a_failed_search_finds_nothing():
    async def beneath(real, *arguments):
        found = await real(*arguments)
        return Subtree() if found.failure else found

    return wrapped(ProjectFinder, "beneath", beneath)


@bug("crowded out", episode="one_project_has_many_orphans_and_another_has_one")
def projects_do_not_take_turns():
    return patch.object(
        limits, "in_turns", lambda items, *_: sorted(items, key=lambda each: -each.hourly_cost)
    )


@bug("orphan kept", episode="namesakes_differ")
def namesakes_share_rays_answer():
    def observe(real, cluster, facts, *more):
        answers = (answer for (name, _), answer in facts.activity.items() if name.endswith(cluster.name))
        if busy := next((each for each in answers if isinstance(each, Busy)), None):
            facts = replace(facts, activity={cluster.identity: busy})
        return real(cluster, facts, *more)

    return wrapped(case, "_observe", observe)


@bug("dry run", episode="a_tenant_reaches_past_its_allowance")
def a_tenant_may_name_any_folder():
    return patch.object(Tenants, "why_refused", lambda *_: None)


@bug("held", episode="a_tenant_holds_everything_in_its_folder")
def a_hold_does_not_bind_beneath_a_folder():
    return patch.object(Reach, "containers", property(lambda _: []))


@bug("orphan kept", episode="a_tenant_holds_everything_in_its_folder")
def a_hold_in_a_folder_binds_everywhere():
    return wrapped(Reach, "may_contain", lambda real, self, *more: bool(self.containers) or real(self, *more))
