"""Sharing what is scarce, so that one project's thousand clusters do not crowd out another's one."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import TypeVar

_T = TypeVar("_T")


def in_turns(items: Sequence[_T], project_of: Callable[[_T], str]) -> list[_T]:
    """Return each project's first item, then each one's second, and so on."""
    return [items[index] for index in _order(items, project_of)]


def fair_share(items: Sequence[_T], project_of: Callable[[_T], str], room: int) -> list[_T]:
    """Return the items that get a place when projects take turns, in their own order."""
    return [items[index] for index in sorted(_order(items, project_of)[:room])]


def _order(items: Sequence[_T], project_of: Callable[[_T], str]) -> list[int]:
    counters: dict[str, Iterator[int]] = defaultdict(count)
    turns = [next(counters[project]) for project in map(project_of, items)]
    return sorted(range(len(items)), key=turns.__getitem__)
