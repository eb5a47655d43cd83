"""The projects that one policy covers."""

from typing import ClassVar, Self

from pydantic import Field, field_validator, model_validator

from ray_reaper.api.section import Section
from ray_reaper.api.values import fields, places
from ray_reaper.api.values.schema import RULES, Schema, rule

_NAMES_NOTHING = "must name something to sweep: set projects, folders or organization"


class Scope(Section):
    schema_extra: ClassVar[Schema] = {
        RULES: [
            rule(
                "has(self.projects) && size(self.projects) > 0"
                " || has(self.folders) && size(self.folders) > 0 || has(self.organization)",
                _NAMES_NOTHING,
            )
        ]
    }

    projects: tuple[places.ListedProject, ...] = Field(
        (), max_length=1000, description="Up to 1,000 projects, by id or number."
    )
    folders: tuple[places.Folder, ...] = Field(
        (), max_length=100, description="Folders by number, with everything beneath them."
    )
    organization: places.Organization | None = Field(
        None, description="An organization by number, with everything in it."
    )
    match_labels: fields.Labels | None = Field(
        None, description="Labels that a project must all carry, unless it is named in projects."
    )
    exclude: tuple[places.Exclusion, ...] = Field(
        (),
        max_length=1000,
        description="What is never swept: projects by id or by a glob on ids, and folders/N with everything "
        "beneath it. A bare number is the project or the folder that has it.",
    )

    @field_validator("projects", "folders")
    @classmethod
    def _without_repeats(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(names))

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.projects or self.folders or self.organization):
            raise ValueError(_NAMES_NOTHING)
        return self
