"""The fields of leases and keeps. Imported only to read them, since pydantic would slow a launcher."""

from typing import Any, Self

from pydantic import BaseModel, Field, ValidationError

from ray_reaper.store.interface import DamagedError


class _Stored(BaseModel, strict=True):
    @classmethod
    def of(cls, fields: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            first = error.errors()[0]
            raise DamagedError(f"its {first['loc'][0]} is wrong: {first['msg'].lower()}") from None


class StoredHolder(_Stored):
    ttl_seconds: float = Field(alias="ttlSeconds")
    released: bool


class StoredKeep(_Stored):
    until: str
    by: str = ""
    reason: str = ""
