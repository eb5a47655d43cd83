"""The field tables in docs/policy.md, made from the models."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from ray_reaper.api.crd import schema_of
from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import PolicyStatus
from ray_reaper.api.values.schema import Schema

_PAGE = Path(__file__).resolve().parent.parent / "docs" / "policy.md"
# The memory is not an interface, recentDeletes repeats `plan`, and other pages explain the rest.
_NOT_OPENED = ("memory", "recentDeletes", "conditions", "trial")
# Fields of the status whose names say what they are. Their parent's row lists them.
_ONLY_NAMED = {
    "plan": ("name", "project", "region", "state", "createTime", "verdict"),
    "quota": ("region", "resource", "limit", "free"),
    "holds": ("project", "name", "region", "until", "reason"),
}


def policy_page() -> str:
    """Return the page with its tables made afresh and its prose as it is."""
    page = _PAGE.read_text(encoding="utf-8")
    page = _fill(page, "spec", ["| field | default | meaning |", "|---|---|---|", *_spec_rows()])
    return _fill(page, "status", ["| field | meaning |", "|---|---|", *_status_rows()])


def _spec_rows() -> Iterator[str]:
    """Neighbours with the same default and meaning share a row."""
    fields = _fields(schema_of(PolicySpec))
    for (default, meaning), same in groupby(fields, lambda f: (_default(*f[1:]), f[1]["description"])):
        yield f"| {_in_code(path for path, _, _ in same)} | {default} | {meaning} |"


def _status_rows() -> Iterator[str]:
    named = {f"{parent}[].{name}" for parent, names in _ONLY_NAMED.items() for name in names}
    for path, field, _ in _fields(schema_of(PolicyStatus)):
        if path not in named:
            children = f" Each has {_in_code(_ONLY_NAMED[path])}." if path in _ONLY_NAMED else ""
            yield f"| `{path}` | {field['description']}{children} |"


def _in_code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _fill(page: str, name: str, lines: list[str]) -> str:
    start = f"<!-- {name}: written by make generate -->\n"
    return re.sub(f"(?s)(?<={start}).*?(?=<!-- end -->)", lambda _: "\n".join(lines) + "\n", page, count=1)


def _fields(schema: Schema, prefix: str = "") -> Iterator[tuple[str, Schema, bool]]:
    for name, field in schema.get("properties", {}).items():
        yield prefix + name, field, name in schema.get("required", ())
        if name not in _NOT_OPENED:
            yield from _fields(
                field.get("items", field), prefix + name + ("[]." if "items" in field else ".")
            )


def _default(field: Schema, required: bool) -> str:
    default = field.get("default", {})
    if default in ({}, []):
        return "required" if required else ""
    return f"`{', '.join(default) if isinstance(default, list) else json.dumps(default).strip(chr(34))}`"
