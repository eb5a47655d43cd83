"""A hold: clusters that no policy may delete."""

from contextlib import suppress
from typing import Self

from pydantic import Field

from ray_reaper.api.section import PolicyError, Section
from ray_reaper.api.values import fields, places
from ray_reaper.api.values.regions import VERTEX_REGIONS


class Hold(Section):
    may_be_null = ("region", "until", "reason")

    name: fields.NameGlob = Field(description="A cluster's name, or a glob such as sf-ray-demo-*.")
    project: places.ListedProject | None = Field(
        None, description="Hold it in this project only. Default: in all of the policy's projects."
    )
    written_region: places.RegionOrBlank | None = Field(
        None,
        alias="region",
        description="Hold it in this region only. With an unknown region, it holds in all of them.",
    )
    until: fields.UntilOrBlank | None = Field(
        None,
        description="A date, or a time with its offset. A date, and midnight UTC, last to that day's end "
        "in UTC. Default: for good.",
    )
    reason: fields.Remark | None = Field(None, description="Shown in the plan.")

    @classmethod
    def salvage(cls, raw: object) -> Self:
        """Return the valid fields of a hold in an invalid policy. Raise PolicyError if its name is invalid.

        A field that cannot be read is left out, so that a typing error protects more, never less.
        """
        if not isinstance(raw, dict):
            return cls.parse(raw)
        valid = {"name": raw.get("name")}
        for key in raw.keys() & {field.alias for field in cls.model_fields.values()}:
            with suppress(PolicyError):
                cls.parse(valid | {key: raw[key]})
                valid[key] = raw[key]
        return cls.parse(valid)

    @property
    def region(self) -> str | None:
        """The one region in which it holds, or None for all: a mistyped region must still protect."""
        return self.written_region if self.written_region in VERTEX_REGIONS else None
