"""Sharing what is scarce, so that one project's thousand clusters do not crowd out another's one."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import count
from typing import TypeVar

_T = TypeVar("_T")


def in_turns(items: Iterable[_T], project_of: Callable[[_T], str]) -> list[_T]:
    """Return each project's first item, then each one's second, and so on."""
    turns: dict[str, count[int]] = defaultdict(count)
    return sorted(items, key=lambda item: next(turns[project_of(item)]))
