"""The field tables in docs/policy.md, made from the models."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from ray_reaper.api.crd import schema_of
from ray_reaper.api.policy import PolicySpec
from ray_reaper.api.status import PolicyStatus
from ray_reaper.api.values.schema import Schema

_PAGE = Path(__file__).resolve().parent.parent / "docs" / "policy.md"
# The memory is not an interface, recentDeletes repeats `plan`, and other pages explain the rest.
_NOT_OPENED = ("memory", "recentDeletes", "conditions", "trial")


def policy_page() -> str:
    """Return the page with its tables made afresh and its prose as it is."""
    spec = [
        f"| `{path}` | {_default(field, required)} | {field['description']} |"
        for path, field, required in _fields(schema_of(PolicySpec))
    ]
    status = [f"| `{path}` | {field['description']} |" for path, field, _ in _fields(schema_of(PolicyStatus))]
    page = _PAGE.read_text(encoding="utf-8")
    page = _fill(page, "spec", ["| field | default | meaning |", "|---|---|---|", *spec])
    return _fill(page, "status", ["| field | meaning |", "|---|---|", *status])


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
