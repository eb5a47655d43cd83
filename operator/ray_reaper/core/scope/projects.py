"""A Google Cloud project, and where it stands in its organisation."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple


class Folder(NamedTuple):
    name: str  # "folders/N"
    display_name: str = ""


@dataclass(frozen=True, slots=True)
class Project:
    """None stands for what has not been read, which is not the same as having none."""

    id: str
    number: str
    ancestors: tuple[str, ...] | None = None  # "folders/N" up to "organizations/N", nearest first
    labels: Mapping[str, str] | None = None
    active: bool = True  # false once it is being deleted


def is_whole(ancestors: tuple[str, ...]) -> bool:
    """Return whether a line of ancestors reaches the top, so that no unknown folder is above it."""
    return not ancestors or ancestors[-1].startswith("organizations/")
