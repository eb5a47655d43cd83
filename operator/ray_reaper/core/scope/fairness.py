"""Sharing what is scarce, so that one project's thousand clusters do not crowd out another's one."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

_T = TypeVar("_T")


def in_turns(items: Sequence[_T], project_of: Callable[[_T], str]) -> list[_T]:
    """Return each project's first item, then each one's second, and so on."""
    return [items[index] for index in _order(items, project_of)]


def fair_share(items: Sequence[_T], project_of: Callable[[_T], str], room: int) -> list[_T]:
    """Return the items that get a place when projects take turns, in their own order."""
    return [items[index] for index in sorted(islice(_order(items, project_of), room))]


def _order(items: Sequence[_T], project_of: Callable[[_T], str]) -> Iterator[int]:
    queues: dict[str, list[int]] = defaultdict(list)
    for index, project in enumerate(map(project_of, items)):
        queues[project].append(index)
    waiting, turn = list(queues.values()), 0
    while waiting:
        yield from sorted(queue[turn] for queue in waiting)
        turn += 1
        waiting = [queue for queue in waiting if len(queue) > turn]
