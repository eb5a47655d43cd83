"""What the company does in its month. All of it is invented, and none of it depends on the reaper.

The rates were fixed before any reaper had been run on them. Changing one to move a result voids the result.
Times are in seconds from the month's start, which is midnight on a Monday.
"""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ray_reaper.core.cluster import Pool

MINUTE, HOUR, DAY = 60, 3600, 86400
MONTH = 30 * DAY
BOOT = 12 * MINUTE  # from a create until the cluster runs, and bills
SILENT_SHARE = 0.01  # of the questions to Ray's dashboards, which get no answer
PIPELINES, RESEARCH, PRODUCTION = PROJECTS = ("acme-forecasts", "acme-research", "acme-prod")
DATASET = "scale_forecasting"

# The two simple reapers' settings are part of what was fixed.
NO_DRIVER_FOR = 4 * HOUR
MAXIMUM_AGE = 24 * HOUR

_HEAD = Pool("n1-standard-16", 1)
_CPUS = (_HEAD, Pool("n1-standard-16", 4))
_T4S = (_HEAD, Pool("n1-standard-16", 4, "NVIDIA_TESLA_T4", 1))
_A100S = (_HEAD, Pool("a2-highgpu-4g", 1, "NVIDIA_TESLA_A100", 4))
_H100S = (_HEAD, Pool("a3-highgpu-8g", 1, "NVIDIA_H100_80GB", 8))


class Use(NamedTuple):
    kind: str  # "job", "cell", "Serve application", or "session", which alone is not work
    start: float
    end: float


class Header(NamedTuple):
    """A pipeline's row in the registry, written when its cluster is created."""

    ends: float  # infinite if its launcher is killed, which leaves the row live


@dataclass
class Story:
    """One cluster as its owner means it to go."""

    kind: str
    project: str
    pools: tuple[Pool, ...]
    created: float
    removed: float = math.inf  # by its launcher or by hand, if no reaper comes first
    uses: list[Use] = field(default_factory=list)
    header: Header | None = None
    boots: bool = True  # if not, it ends in ERROR, and bills nothing
    times_tasks: bool = True  # an older Ray does not say when a task ended


def stories() -> list[Story]:
    def dice(name: str) -> random.Random:
        return random.Random(name)

    people = (story for number in range(10) for story in _person(dice(f"person {number}"), number))
    every = [*_pipelines(dice("pipelines")), *people, *_training(dice("training")), *_serving()]
    return sorted(every, key=lambda story: story.created)


def _until_noticed(dice: random.Random) -> float:
    """Return how long a forgotten cluster lives with no reaper: four days at the median."""
    return min(max(dice.lognormvariate(math.log(4 * DAY), 0.8), 6 * HOUR), 21 * DAY)


def _pipelines(dice: random.Random) -> Iterator[Story]:
    """Six runs a day, of one to three jobs. Four in five delete their own cluster."""
    for number in range(6 * MONTH // DAY):
        created = (number + dice.random()) * DAY / 6
        (pools,) = dice.choices([_CPUS, _T4S, _A100S], [60, 32, 8])
        jobs, at = [], created + BOOT + MINUTE
        for _ in range(dice.randint(1, 3)):
            jobs.append(Use("job", at, at + dice.uniform(15, 120) * MINUTE))
            at = jobs[-1].end + dice.uniform(1, 10) * MINUTE
        fate, noticed = dice.random(), _until_noticed(dice)
        if fate < 0.88:
            removed = at if fate < 0.80 else at + noticed
            yield Story("finished pipelines", PIPELINES, pools, created, removed, jobs, Header(at))
        elif fate < 0.95:
            # The job that it had submitted runs to its end.
            done = jobs[: dice.randint(1, len(jobs))]
            yield Story("killed launchers", PIPELINES, pools, created, at + noticed, done, Header(math.inf))
        else:
            # The create fails, or the launcher gives up on it before it has written its row.
            boots = dice.random() < 0.5
            header = None if boots else Header(created + BOOT)
            yield Story("failed starts", PIPELINES, pools, created, created + noticed, [], header, boots)


def _person(dice: random.Random, number: int) -> Iterator[Story]:
    """Someone who needs Ray on half of their working days. Seven in ten use a notebook, and the rest jobs."""
    has_notebook, story, is_open = number < 7, None, False
    for day in range(MONTH // DAY):
        if day % 7 >= 5 or dice.random() < 0.5:
            continue
        start = day * DAY + dice.uniform(8.5, 10.5) * HOUR
        if story is None or story.removed < start + 12 * HOUR or dice.random() < 0.5:
            (pools,) = dice.choices([_CPUS, _T4S, _A100S, _H100S], [40, 40, 16, 4])
            kind = "notebooks" if has_notebook else "people with jobs"
            yield (story := Story(kind, RESEARCH, pools, start - BOOT, times_tasks=number != 0))
            is_open = False
        work = list(_working_day(dice, start, "cell" if has_notebook else "job"))
        evening, leaves = work[-1].end + 5 * MINUTE, dice.random()
        story.removed = evening if leaves < 0.45 else evening + _until_noticed(dice)
        if has_notebook:
            opened = story.uses.pop().start if is_open else start
            is_open = leaves >= 0.70  # three days in ten, and then until the cluster is removed
            work.append(Use("session", opened, story.removed if is_open else evening))
        story.uses += work


def _working_day(dice: random.Random, start: float, kind: str) -> Iterator[Use]:
    """Work with pauses to think, and then more after lunch and perhaps a meeting."""
    midnight, at = start // DAY * DAY, start + 2 * MINUTE
    for until in (midnight + dice.uniform(11.75, 12.5) * HOUR, midnight + dice.uniform(16, 18.5) * HOUR):
        while at < until:
            yield (use := Use(kind, at, at + dice.uniform(0.5, 25 if kind == "cell" else 50) * MINUTE))
            at = use.end + dice.uniform(2, 30) * MINUTE
        at += dice.uniform(40, 75) * MINUTE + (dice.random() < 0.25) * HOUR


def _training(dice: random.Random) -> Iterator[Story]:
    """Two long jobs a week. Their owners look in some hours after the end, and one in four forgets."""
    for number in range(8):
        created = (number + dice.random()) * MONTH / 8
        (pools,) = dice.choices([_A100S, _H100S], [75, 25])
        job = Use("job", created + BOOT + MINUTE, created + dice.uniform(8, 70) * HOUR)
        left_for = _until_noticed(dice) if dice.random() < 0.25 else dice.uniform(1, 14) * HOUR
        yield Story("long training", RESEARCH, pools, created, job.end + left_for, [job])


def _serving() -> Iterator[Story]:
    """Two in production, a staging copy that has no label to say so, and a demonstration that is left."""
    for project, first_day, last_day, days_left in (
        (PRODUCTION, -60, math.inf, 0),
        (PRODUCTION, -20, math.inf, 0),
        (RESEARCH, -10, 25, 0),
        (RESEARCH, 8.4, 11.7, 9),
    ):
        serve = Use("Serve application", first_day * DAY + BOOT + MINUTE, last_day * DAY)
        yield Story("serving", project, _T4S, first_day * DAY, (last_day + days_left) * DAY, [serve])
