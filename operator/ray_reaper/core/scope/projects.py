"""A Google Cloud project, and where it stands in its organisation."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Project:
    """None stands for what has not been read, which is not the same as having none."""

    id: str
    number: str
    ancestors: tuple[str, ...] | None = None  # "folders/N" up to "organizations/N", nearest first
    labels: Mapping[str, str] | None = None
    active: bool = True  # false once it is being deleted
