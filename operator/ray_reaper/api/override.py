"""Other lifetimes for some of a policy's clusters."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from ray_reaper.api.section import Section
from ray_reaper.api.values import fields, places
from ray_reaper.api.values.schema import RULES, Schema, rule

_EMPTY_MATCH = "must say which clusters are meant, such as {labels: {team: vision}} or {minHourlyCost: 20}"


class Match(Section):
    schema_extra: ClassVar[Schema] = {
        RULES: [
            rule(
                "has(self.labels) || has(self.minHourlyCost) || has(self.accelerators) || has(self.projects)",
                _EMPTY_MATCH,
            )
        ]
    }

    labels: fields.Labels | None = Field(None, description="Labels that the cluster must all carry.")
    min_hourly_cost: fields.Price | None = Field(
        None, description="It costs at least this many US dollars an hour, with each pool at its minimum."
    )
    accelerators: tuple[fields.AcceleratorGlob, ...] | None = Field(
        None, min_length=1, max_length=32, description="A pool has one of these, such as NVIDIA_H100*."
    )
    projects: tuple[places.ProjectGlob, ...] | None = Field(
        None, min_length=1, max_length=100, description="It is in one of these: ids, globs on ids or numbers."
    )

    @model_validator(mode="after")
    def _says_what_to_match(self) -> Self:
        if not self.model_fields_set:
            raise ValueError(_EMPTY_MATCH)
        return self


class Override(Section):
    name: fields.OverrideName = Field(description="What plans and `why` call it.")
    match: Match = Field(description="Which clusters it is for. Every given field must match.")
    idle_ttl: fields.ListedTTL | None = Field(None, alias="idleTTL", description="In place of the policy's.")
    connected_idle_ttl: fields.ListedTTL | None = Field(
        None, alias="connectedIdleTTL", description="In place of the policy's."
    )
    max_age: fields.ListedTTL | None = Field(None, description="In place of the policy's.")
    warn_before: fields.ListedDuration | None = Field(None, description="In place of the policy's.")
