"""Bugs in which holds bind, and where."""

from unittest.mock import patch

from ray_reaper.backends import policy as reading
from ray_reaper.backends.kube import policies
from ray_reaper.core.scope.reach import EVERYWHERE, Reach
from ray_reaper.policyfile import manifests
from tests.simulation.bugs.planting import bug, wrapped


@bug("held", episode="ambush: hold")
def other_policies_holds_are_ignored():
    return patch.object(reading, "binding_holds", lambda *_: [])


@bug("held", episode="a_tenant_with_holds_names_a_project_that_it_may_not")
def a_policy_that_names_a_forbidden_project_loses_its_holds():
    def binding(real, policy, spec, stored, allowance):
        allowed = not allowance.names or Reach.of_spec(spec).names <= allowance.names
        return real(policy, spec, stored, allowance) if allowed else []

    return wrapped(reading, "binding_holds", binding)


@bug("held", episode="a_policys_holds_are_misspelt")
def a_command_ignores_the_holds_in_a_status():
    return wrapped(
        manifests, "binding_holds", lambda real, name, spec, *_, **__: real(name, spec, (), EVERYWHERE)
    )


@bug("another project's hold", "orphan kept", episode="one_project_is_held_and_another_is_named_by_number")
def a_hold_binds_in_every_project():
    def may_contain(real, self, cluster, places):
        return bool(self.ids) or real(self, cluster, places)

    return wrapped(Reach, "may_contain", may_contain)


@bug("held", episode="a_namespace_with_holds_cannot_be_listed")
def a_namespace_that_cannot_be_listed_has_no_holds():
    return wrapped(policies.PolicyCache, "holds", lambda real, self, unread: real(self, {}))


@bug("never started", "orphan kept", episode="a_namespace_with_holds_cannot_be_listed")
def a_namespace_that_cannot_be_listed_stops_every_project():
    def everywhere(real, self, unread):
        found = real(self, unread)
        found.unread = dict.fromkeys([EVERYWHERE] if unread else [], "403")
        return found

    return wrapped(policies.PolicyCache, "holds", everywhere)
