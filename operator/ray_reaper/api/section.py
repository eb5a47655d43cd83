"""What every part of a policy has in common: strictness, and errors that name the field and the fix."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator, model_validator
from pydantic.alias_generators import to_camel

from ray_reaper.api.values.text import one_line, quoted

_MOST_PROBLEMS = 10
BLANK = "is blank, as an unset template variable leaves it: give it a value, or remove the field"
_NULL = object()  # marks a null that the user wrote, as opposed to a default of None


class PolicyError(ValueError):
    """A policy cannot be used. Each of `problems` names a field, what is wrong and the fix."""

    def __init__(self, *problems: str) -> None:
        super().__init__("; ".join(problems))
        self.problems = problems


def _extend_schema(schema: dict[str, Any], section: type["Section"]) -> None:
    # The API server would silently drop a misspelt `holds`. Keep unknown fields, so the model refuses them.
    schema["x-kubernetes-preserve-unknown-fields"] = True
    schema.update(section.schema_extra)
    for name in section.never_null():
        # Unless it is nullable, the API server drops a null before anything can refuse it.
        schema["properties"][name]["nullable"] = True
        schema.setdefault("allOf", []).append(_absent_or_not_null(name))


def _absent_or_not_null(name: str) -> dict[str, Any]:
    """Return a schema that refuses a null in this field.

    CEL cannot tell a null from an absent field within the cost budget of older API servers. But every
    server checks a null against `enum`, and none against `not`, so a null fails both branches below.
    The enum's one value is there to be shown in the server's error.
    """
    absent = {"properties": {name: {"enum": ["any value that is not blank, or no such field"]}}}
    absent_or_null: dict[str, Any] = {"properties": {name: {"not": {}}}}
    return {"anyOf": [absent, {"not": absent_or_null}]}


class Section(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        defer_build=True,
        extra="forbid",
        frozen=True,
        json_schema_extra=_extend_schema,
        validate_default=True,
    )
    schema_extra: ClassVar[Mapping[str, Any]] = {}
    # The fields in which null means "left out", because leaving them out never deletes more than
    # setting them. In any other, it is refused.
    may_be_null: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def never_null(cls) -> list[str]:
        """Return the optional fields in which a null is refused."""
        optional = (
            field.alias or name for name, field in cls.model_fields.items() if not field.is_required()
        )
        return [name for name in optional if name not in cls.may_be_null]

    @classmethod
    def parse(cls, raw: object, path: str = "spec") -> Self:
        """Return the section, or raise PolicyError."""
        try:
            return cls.model_validate(raw)
        except ValidationError as error:
            raise PolicyError(*list(_problems(error, path))[:_MOST_PROBLEMS]) from None

    @model_validator(mode="before")
    @classmethod
    def _check_names(cls, raw: object) -> object:
        if not isinstance(raw, dict):
            return raw
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if unknown := [name for name in raw if name not in known]:
            raise ValueError("; ".join(_unknown_field(name, known) for name in unknown[:3]))
        given = {name: value for name, value in raw.items() if value is not None}
        return given | {name: _NULL for name in raw if name not in given and name in cls.never_null()}

    @field_validator("*", mode="before")
    @classmethod
    def _is_not_null(cls, value: object) -> object:
        if value is _NULL:
            raise ValueError(BLANK)
        return value


def _unknown_field(name: object, known: list[str]) -> str:
    by_lowered = {field.lower(): field for field in known}
    near = get_close_matches(str(name)[:64].lower(), by_lowered, n=1)
    fix = f"did you mean {by_lowered[near[0]]}?" if near else f"the fields here are {', '.join(known)}"
    return f"unknown field {quoted(name)}: {fix}"


_EXPECTED = {
    "bool_type": "true or false, without quotes",
    "dict_type": "a mapping",
    "int_type": "a whole number, without quotes",
    "model_type": "a mapping",
    "string_type": "text: put it in quotes",
    "tuple_type": "a list, such as [first, second]",
}


def _problems(error: ValidationError, path: str) -> Iterator[str]:
    details = error.errors(include_url=False)
    for detail in details:
        location, kind, context = detail["loc"], detail["type"], detail.get("ctx", {})
        if kind == "too_short" and detail["input"]:
            continue  # pydantic counts only the items that passed; the others have errors of their own
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in location if step != "[key]")
        if detail["input"] is None and location:
            problem = "is blank: give it a value, or remove it"  # an entry of a list or a mapping
        elif kind == "value_error":
            problem = str(context["error"])
        elif kind == "missing":
            problem = "is required"
        elif kind == "too_short":
            problem = "must not be empty"
        elif kind == "too_long":
            problem = f"may have at most {context['max_length']} entries"
        elif kind in _EXPECTED:
            problem = f"{quoted(detail['input'])} must be {_EXPECTED[kind]}"
        else:
            problem = detail["msg"].replace("Input should", f"{quoted(detail['input'])} must")
        yield one_line(f"{one_line(path + ''.join(steps), 120)}: {problem}", 600)
