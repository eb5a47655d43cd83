"""Which Ray clusters a policy manages."""

from dataclasses import dataclass
from typing import ClassVar, Self

from pydantic import Field, StrictBool, model_validator

from ray_reaper.api.section import Section
from ray_reaper.api.values import fields
from ray_reaper.api.values.schema import RULES, Schema, rule

_EMPTY_SELECTOR = "must not be empty: give matchLabels or matchAll: true, or leave it out for the defaults"
_ONE_WAY_TO_MATCH = "matchAll and matchLabels exclude each other: remove one"


class Selector(Section):
    schema_extra: ClassVar[Schema] = {
        "minProperties": 1,
        RULES: [rule("!(has(self.matchAll) && self.matchAll && has(self.matchLabels))", _ONE_WAY_TO_MATCH)],
    }
    may_be_null = ("matchAll",)

    match_labels: fields.Labels | None = Field(
        None,
        description="Labels that a cluster must all carry. Default with a registry: app: scale-forecasting.",
    )
    match_all: StrictBool | None = Field(
        None, description="Select Ray clusters whatever their labels. Default: false."
    )
    name_prefix: fields.NamePrefix | None = Field(
        None,
        description="With a registry, what stands before the run id in a name (default: sf-ray-, or "
        "nothing with runIdLabel). Without one, only names that start with it are selected.",
    )
    owner_label: fields.LabelText | None = Field(
        None,
        description='The label that names the owning dataset; "" turns the two owner rules off. '
        "Default with a registry: registry.",
    )
    run_id_label: fields.LabelKey | None = Field(
        None, description="Take the run id from this label, matched exactly, instead of from the name."
    )

    @model_validator(mode="after")
    def _says_what_to_match(self) -> Self:
        if not self.model_fields_set:
            raise ValueError(_EMPTY_SELECTOR)
        if self.match_all and self.match_labels:
            raise ValueError(_ONE_WAY_TO_MATCH)
        return self


@dataclass(frozen=True, slots=True)
class Selection:
    """A selector with its defaults filled in. An empty `owner_label` or `run_id_label` is off."""

    labels: dict[str, str]
    name_prefix: str
    owner_label: str
    run_id_label: str
