"""Random histories: a seed chooses each step, and the pause after it."""

import random
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import NamedTuple

from tests.simulation import limits
from tests.simulation.simulation import BrokenInvariantError, Simulation
from tests.simulation.steps import episodes, faults, fleet
from tests.simulation.steps.choices import ORDERS, PAUSES, SCOPES, STEPS, draw, with_scope
from tests.simulation.world.orders import Orders
from tests.simulation.world.projects import ALLOWANCES, HOME, TEAM_LAB, TEAM_ML, TEAM_RESEARCH, id_of

_STEPS_IN_A_HISTORY = 30
_CRAMPED_EVERY = 8  # seeds
_SETTINGS = {
    "namespaces": ((HOME,), (HOME,), (HOME, TEAM_ML, TEAM_LAB), (HOME, TEAM_ML, TEAM_RESEARCH)),
    "has_store": (False, True, True),
    "registry_takes": (0.05, 0.05, 0.05, 2, 10.5, 15),
    "orders": lambda dice: with_scope(ORDERS(dice), SCOPES(dice)) if dice.random() < 0.25 else ORDERS(dice),
}


class Step(NamedTuple):
    action: object
    arguments: dict
    pause: float

    def __str__(self):
        arguments = ", ".join(f"{name}={_briefly(value)}" for name, value in self.arguments.items())
        return f"{self.action.__name__}({arguments}), then {self.pause}s"


@dataclass(frozen=True)
class History:
    seed: int
    namespaces: tuple[str, ...]
    has_store: bool
    registry_takes: float
    orders: Orders  # of the first policy
    steps: tuple[Step, ...]
    is_cramped: bool = False

    @classmethod
    def of(cls, seed):
        dice = random.Random(seed)
        setting = draw(dice, _SETTINGS)

        def chosen(action, pause, **fixed):
            return Step(action, draw(dice, STEPS[action]) | fixed, pause)

        project = id_of(setting["orders"].project)
        opening = [chosen(fleet.launch, 0, project=project) for _ in range(dice.randint(2, 4))]
        # Each history leaves out some kinds of step, so that none always masks what another would show.
        kinds = sorted(STEPS, key=lambda action: action.__name__)
        kinds = [
            fleet.launch,
            episodes.play_an_episode,
            *dice.sample(kinds, dice.randint(len(kinds) // 4, len(kinds))),
        ]
        rest = [chosen(dice.choice(kinds), dice.choice(PAUSES)) for _ in range(_STEPS_IN_A_HISTORY)]
        steps = chosen(faults.lie_in_wait, 0), *opening, *rest
        return cls(seed, **setting, steps=steps, is_cramped=seed % _CRAMPED_EVERY == _CRAMPED_EVERY - 1)

    @classmethod
    def of_episode(cls, name):
        """Return a history in which nothing else happens."""
        only = Step(episodes.play_an_episode, {"name": name}, 0)
        return cls(0, tuple(ALLOWANCES), True, 0.05, Orders(suspend=True), (only,))

    def __str__(self):
        stored = "a store" if self.has_store else "no store"
        setting = f"seed {self.seed}: {self.namespaces}, {stored}, a query takes {self.registry_takes}s"
        setting += ", with tiny limits" if self.is_cramped else ""
        return "\n  ".join([setting, _briefly(self.orders), *map(str, self.steps)])

    def play(self, tally=None):
        """Raise BrokenInvariantError if a guarantee breaks."""
        waived = limits.WAIVED if self.is_cramped else ()
        with (
            limits.shrunk(self.seed) if self.is_cramped else nullcontext(),
            Simulation(self.seed, tally, self.namespaces, self.has_store, waived=waived) as sim,
        ):
            sim.tally["simulated: histories with tiny limits"] += self.is_cramped
            sim.tally["simulated: histories"] += 1
            sim.weather.latency["registry"] = self.registry_takes
            sim.do(sim.apply, f"{HOME}/first", self.orders)
            for action, arguments, pause in self.steps:
                action(sim, **arguments)
                sim.wait(pause)
            sim.settle()

    def breaks(self, tally=None):
        try:
            self.play(tally)
        except BrokenInvariantError as error:
            return error
        return None

    def shortened(self, invariant):
        """Return it without each step that it does not need in order to break that invariant."""
        history, size = self, len(self.steps) // 2
        while size:
            for end in range(len(history.steps), 0, -size):
                shorter = replace(history, steps=history.steps[: max(end - size, 0)] + history.steps[end:])
                if (error := shorter.breaks()) and error.invariant == invariant:
                    history = shorter
            size //= 2
        return history


def _briefly(value):
    if not is_dataclass(value):
        return repr(value)
    given = ((each.name, getattr(value, each.name), each.default) for each in fields(value))
    shown = ", ".join(f"{name}={it!r}" for name, it, default in given if it != default)
    return f"{type(value).__name__}({shown})"


def explore(seeds, tally=None):
    """Play the history of each seed, and return a count of what happened in them."""
    tally = Counter() if tally is None else tally
    for seed in seeds:
        if error := History.of(seed).breaks(tally):
            error.add_note(f"To see its history: python -m tests.simulation.replay {seed}")
            raise error
    return tally
