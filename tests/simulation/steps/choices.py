"""The values that a random history draws from. A choice is a tuple, or a function of a `Random`."""

import math
from dataclasses import replace

from tests.simulation.clock import now
from tests.simulation.world.launchers import SHORTEST_MIN_AGE, Habits
from tests.simulation.world.orders import BIG, LABEL_VALUES, VISION, Orders
from tests.simulation.world.projects import DEV, LAB, ML, NUMBERS, ORGANIZATION, RESEARCH, SCIENCE, Scope
from tests.simulation.world.truth import IDLE_LABEL, MAX_AGE_LABEL, REGIONS

STEPS = {}  # each thing that can happen, with the choices for its arguments


def step(**choices):
    def register(function):
        STEPS[function] = choices
        return function

    return register


def draw(dice, choices):
    return {name: each(dice) if callable(each) else dice.choice(each) for name, each in choices.items()}


def built(kind, **choices):
    return lambda dice: kind(**draw(dice, choices))


def several(choice, fewest, most):
    return lambda dice: [choice(dice) for _ in range(dice.randint(fewest, most))]


EITHER = (False, True)
PAUSES = (0, 3, 45, 130, 320, 700)
PICKS = range(60)  # an index, which `picked` wraps round
PROJECTS = (ML, ML, ML, ML, LAB, DEV)
GLOBS = ("sf-ray-*", "*", "sf-ray-s*", "none")
LASTS = (400, 400, 1200, 1200, math.inf)  # of a hold: mostly short, since it stops deletes
SCOPES = built(
    Scope,
    names=((SCIENCE,), (ORGANIZATION,), (RESEARCH,), (ML, RESEARCH), (NUMBERS[ML], LAB)),
    labelled=EITHER,
    exclude=((), (), ("*-lab",), (NUMBERS[DEV],)),
)
HABITS = built(
    Habits,
    region=(0, 1, 2),
    hops=(False, False, True),
    reuses=EITHER,
    lag=(0, 20, SHORTEST_MIN_AGE - 1),
    lease_ttl=(None, None, None, None, 120, 600),
    skew=(0, -25, 25),
    provisioning=(30, 140),
    steps=((120,), (700,), (100, 100), (90, 400, 90)),
    gap=(10, SHORTEST_MIN_AGE - 30),
    job_rows=(False, False, True),
    emits=(False, False, True),
    runtime=("whole", "whole", "of its slowest job", None, None),
    queues=(0, 0, 0, 240),
    status=("COMPLETED", "COMPLETED", "FAILED", "PARTIAL", "PAUSED", None),
    killed_after=(None, None, None, 10, 200),
    cleans_up=(False, False, False, True),
    on_delete=(60.0, 60.0, 2.0, 2.0, 2.0, 200.0, "refuses", "ignores", "sticks", "loses a race"),
    dashboard=(*["answers"] * 6, "hangs", "refuses", "is unclear"),
    nodes=(1, 1, 4, 8),
    times_tasks=(True, True, False),
    labels=(
        *[()] * 12,
        *[(("team", "vision"),)] * 3,
        *(((IDLE_LABEL, value),) for value in LABEL_VALUES),
        *(((MAX_AGE_LABEL, value),) for value in ("5m", "15m", "soon")),
    ),
)
FIELDS = {
    "project": (ML, ML, NUMBERS[ML], NUMBERS[ML], LAB),
    "regions": (REGIONS, REGIONS, REGIONS[:2]),
    "registry": (*[True] * 5, False),
    "ignores_emitted": (None, False, True),
    "leases": EITHER,
    "dry_run": (*[False] * 5, True),
    "interval": (60, 30, 120),
    "min_age": (SHORTEST_MIN_AGE, 600),
    "max_ttl": (None, None, 200),
    "idle_ttl": (None, 200, 500),
    "max_age": (None, None, None, 1500),
    "connected_ttl": (None, 300, 900),
    "overrides": ((), (), (VISION, BIG), (BIG, VISION)),
    "confirmations": (1, 2, 3),
    "warn_before": (0, 0, 200),
    "max_deletes": (50, 50, 50, 1, 2, 0),
    "max_no_header": (5, 1),
    "max_lapsed": (5, 5, 0),
}
ORDERS = built(Orders, **FIELDS)


def with_scope(orders, scope):
    scope = scope._replace(labelled=scope.labelled and scope.searches)
    return replace(orders, scope=scope, registry=False, idle_ttl=orders.idle_ttl or 200)


def one_edit(dice):
    field = dice.choice(sorted(FIELDS))
    return draw(dice, {field: FIELDS[field]})


def hold_for(sim, glob, seconds):
    return ((glob, int(sim.do(now)) + seconds),)


def picked(among, pick):
    among = list(among)
    return among[pick % len(among)] if among else None
