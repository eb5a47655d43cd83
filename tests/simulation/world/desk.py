"""What the people who own the policies have asked for, and when. A policy is named namespace/name."""

import math
from dataclasses import dataclass, field

from tests.simulation.clock import now
from tests.simulation.world.orders import Orders
from tests.simulation.world.projects import Scope, namespace_of


@dataclass(eq=False)
class Desk:
    generations: dict[str, list[tuple[float, Orders]]] = field(default_factory=dict)
    deleted: dict[str, float] = field(default_factory=dict)
    damaged: dict[str, float] = field(default_factory=dict)  # when each policy's stored state last was
    pauses: list[tuple[float, bool]] = field(default_factory=list)
    forbidden: set[str] = field(default_factory=set)  # namespaces in which the operator has no rights
    acknowledged: dict[str, int] = field(default_factory=dict)  # the last valid generation in each status

    @property
    def policies(self):
        return [name for name in self.generations if name not in self.deleted]

    def current(self, name):
        return self.generations[name][-1][1]

    def orders_of(self, name, generation):
        return self.generations[name][generation - 1][1]

    def is_swept(self, name):
        orders, namespace = self.current(name), namespace_of(name)
        return orders.is_valid_in(namespace) and not orders.suspend and namespace not in self.forbidden

    def acknowledge(self, name, generation):
        if self.orders_of(name, generation).is_valid_in(namespace_of(name)):
            self.acknowledged[name] = generation

    def in_force_since(self, name, moment):
        """Return the generations that the policy has had at any time since. 0 is no policy."""
        given = self.generations[name]
        first = sum(at <= moment for at, _ in given)
        if name not in self.deleted:
            return [*range(first, len(given) + 1)]
        return [0] if self.deleted[name] <= moment else [*range(first, len(given) + 1), 0]

    def paused_since(self, moment):
        return bool(self.pauses) and self.pauses[-1][1] and self.pauses[-1][0] <= moment

    def held_since(self, cluster, moment):
        """Return whether one policy has had a hold on the cluster from then until now."""
        return any(
            all(
                any(hold.covers(cluster, now()) for hold in self._binding(name, generation))
                for generation in self.in_force_since(name, moment)
            )
            for name in self.policies
        )

    def hold_began(self, cluster):
        """Return since when the cluster has had a hold, or None if it has none."""
        edits = sorted(at for name in self.policies for at, _ in self.generations[name])
        if not self.held_since(cluster, now()):
            return None
        return next(at for at in edits if self.held_since(cluster, at))

    def sweeping(self, cluster, moment, lag):
        """Return each policy that may have listed the cluster then, and whether it surely selected it."""
        found = {}
        for name, given in self.generations.items():
            earlier = [orders for at, orders in given if at <= moment < self.deleted.get(name, math.inf)]
            if not earlier or (orders := earlier[-1]).suspend or not orders.is_valid_in(namespace_of(name)):
                continue
            if cluster.region in orders.regions and any(orders.scope_or_project.has(cluster.site, since=0)):
                found[name] = all(orders.reaches(cluster, moment - lag, moment + 60))
        return found

    def has_kept_records(self, name, since):
        return name not in self.deleted and self.damaged.get(name, -math.inf) < since

    def binding_holds(self):
        return frozenset().union(*(self._binding(n, len(self.generations[n])) for n in self.policies))

    def possible_holds(self):
        """Return each hold that may bind, with those that a stalled or unreadable policy once had."""
        holds = set()
        for name in self.policies:
            namespace, given = namespace_of(name), self.generations[name]
            is_plain = self.current(name).is_valid_in(namespace) and namespace not in self.forbidden
            if is_plain:
                holds |= self.current(name).holds_in(namespace)
                continue
            # A status keeps a hold's projects and folders, but no labels or exclusions.
            for _, orders in given[self.acknowledged.get(name, 1) - 1 :]:
                holds |= {h._replace(scope=Scope(h.scope.names)) for h in orders.holds_in(namespace)}
        return holds

    def _binding(self, name, generation):
        """Return a generation's own holds and, if it is stalled, those of the last that was valid."""
        if not generation:
            return frozenset()
        namespace, orders = namespace_of(name), self.orders_of(name, generation)
        # Holds that are written for a project that it may not name may bind elsewhere, but need not.
        own = orders.holds_in(namespace) if orders.is_allowed_in(namespace) else frozenset()
        if orders.is_valid_in(namespace) or name not in self.acknowledged:
            return own
        # The operator may never have read a generation that no status has named.
        since = [each for _, each in self.generations[name][self.acknowledged[name] - 1 : generation]]
        valid = [each.holds_in(namespace) for each in since if each.is_valid_in(namespace)]
        return own | (frozenset.intersection(*valid) if valid else frozenset())
