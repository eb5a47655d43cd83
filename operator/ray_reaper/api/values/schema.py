"""Pairing a value's parser with its schema in the CRD, so that the two always agree."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic_core import CoreSchema, core_schema

from ray_reaper.api.values.text import quoted, trimmed

_T = TypeVar("_T")

RULES = "x-kubernetes-validations"
Schema = dict[str, Any]
# CEL's cost estimate needs a bound on each length. This is room for outer white space, which is trimmed.
_PADDING = 32


@dataclass(frozen=True, eq=False)
class Parsed(Generic[_T]):
    """Tells pydantic how to read a value, and what the CRD should say of it."""

    parse: Callable[[object], _T]
    schema: Mapping[str, Any]

    def __get_pydantic_core_schema__(self, _source: object, _handler: object) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self.parse)

    def __get_pydantic_json_schema__(self, _schema: object, _handler: object) -> Schema:
        return dict(self.schema)


def rule(condition: str, message: str) -> dict[str, str]:
    """Return a CEL rule for the API server."""
    return {"rule": condition, "message": message}


def matches(pattern: str) -> str:
    return f"self.trim().matches({json.dumps(pattern, ensure_ascii=False)})"


def string(max_length: int, *rules: Mapping[str, str]) -> Schema:
    return {"type": "string", "maxLength": max_length + _PADDING, RULES: list(rules)}


def int_or_string(max_length: int, *rules: Mapping[str, str]) -> Schema:
    return {"x-kubernetes-int-or-string": True, "maxLength": max_length + _PADDING, RULES: list(rules)}


def list_item(max_length: int, pattern: str) -> Schema:
    """A name or number in a long list, where a CEL rule would exceed older servers' cost budget."""
    space = "[\\s\\xa0]*"
    schema = {"x-kubernetes-int-or-string": True, "minimum": 1, "maxLength": max_length + _PADDING}
    return schema | {"pattern": f"^{space}{pattern[1:-1]}{space}$"}


def text(
    what: str, pattern: str, max_length: int, forms: str, tidy: Callable[[str], str] = str
) -> Parsed[str]:
    """Text that must fit a pattern. An error says that it is not `what`, and shows the `forms` that work."""

    def parse(value: object) -> str:
        if not isinstance(value, str):
            raise ValueError(f"{quoted(value)} is not text: put it in quotes, and {forms}")
        if value.isspace():
            raise ValueError(f"{quoted(value)} is not {what}, only white space: {forms}")
        value = value.strip()
        if len(value) > max_length:
            raise ValueError(f"{quoted(value)} is too long for {what}: at most {max_length} characters")
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{quoted(value)} is not {what}: {forms}")
        return tidy(value)

    fits = f"size(self.trim()) <= {max_length} && {matches(pattern)}"
    if re.fullmatch(pattern, ""):
        fits += " && (self == '' || self.trim() != '')"
    return Parsed(parse, string(max_length, rule(fits, f"not {what}: {forms}")))


def or_blank(parsed: Parsed[_T]) -> Parsed[_T | None]:
    """Return the same kind of value, for a field in which blank text means that it is left out."""
    rules = [each | {"rule": f"self.trim() == '' || {each['rule']}"} for each in parsed.schema[RULES]]
    return Parsed(
        lambda value: None if trimmed(value) == "" else parsed.parse(value), {**parsed.schema, RULES: rules}
    )
