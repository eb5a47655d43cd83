"""The values that say where: projects, folders, organizations and regions."""

import re
from collections.abc import Callable
from typing import Annotated

from ray_reaper.api.values.schema import (
    Parsed,
    int_or_string,
    list_item,
    matches,
    or_blank,
    rule,
    string,
    text,
)
from ray_reaper.api.values.text import quoted, trimmed

ALL_REGIONS = "all"
_LONGEST = 100


def _name_or_number(what: str, pattern: str, forms: str, tidy: Callable[[str], str] = str) -> Parsed[str]:
    parse = text(what, pattern, _LONGEST, forms, tidy).parse
    return Parsed(
        lambda value: parse(str(value) if type(value) is int else value), list_item(_LONGEST, pattern)
    )


def _container(kind: str, what: str) -> Parsed[str]:
    """A folder's or an organization's number, which gcloud prints as folders/123."""
    pattern, forms = f"^({kind}/)?[1-9][0-9]{{0,18}}$", "write its number, such as 412398765"
    return _name_or_number(what, pattern, forms, lambda name: name.removeprefix(f"{kind}/"))


_PROJECT_PATTERN = "^([1-9][0-9]*|([a-z0-9.-]+:)?[a-z]([a-z0-9-]*[a-z0-9])?)$"
_PROJECT_FORMS = "write its id, such as acme-ml, or its number"
_PROJECT = _name_or_number("a Google Cloud project", _PROJECT_PATTERN, _PROJECT_FORMS)
_FOLDER = _container("folders", "a folder")
_ORGANIZATION = _container("organizations", "an organization")
parse_project, parse_folder, parse_organization = _PROJECT.parse, _FOLDER.parse, _ORGANIZATION.parse

_IS_PROJECT = rule(
    f"type(self) == int ? self > 0 : {matches(_PROJECT_PATTERN)}",
    f"not a Google Cloud project: {_PROJECT_FORMS}",
)
Project = Annotated[str, Parsed(parse_project, int_or_string(_LONGEST, _IS_PROJECT))]
ListedProject = Annotated[str, _PROJECT]
Folder = Annotated[str, _FOLDER]
Organization = Annotated[str, _ORGANIZATION]

# A regular expression, or a glob on numbers, is refused, since it would silently exclude nothing.
_WILD = "[*?]|\\x5b!?[A-Za-z0-9-]+\\x5d"
_ID_GLOB = f"([A-Za-z]|{_WILD})(-*([A-Za-z0-9]|{_WILD}))*"
_EXCLUSION_PATTERN = f"^((folders/)?[1-9][0-9]*|([A-Za-z0-9*?.-]+:)?{_ID_GLOB})$"
_EXCLUSION_FORMS = "write an id, a number, folders/412398765, or a glob such as sandbox-*"
Exclusion = Annotated[
    str, _name_or_number("a project or a folder", _EXCLUSION_PATTERN, _EXCLUSION_FORMS, str.lower)
]
_PROJECT_GLOB = _EXCLUSION_PATTERN.replace("(folders/)?", "")
ProjectGlob = Annotated[
    str,
    _name_or_number(
        "a project", _PROJECT_GLOB, "write an id, a number, or a glob such as ml-dev-*", str.lower
    ),
]

# A region becomes part of a host name, so only this shape is accepted.
_REGION_NAME = "[A-Za-z]+-[A-Za-z]+[0-9]+"
_ZONE = f"^({_REGION_NAME})-[A-Za-z]$"
_REGION_TEXT = text("a region", f"^{_REGION_NAME}$", 40, "write one such as us-central1", str.lower)


def parse_region(value: object) -> str:
    if isinstance(value, str) and (zone := re.fullmatch(_ZONE, value.strip())):
        raise ValueError(f"{quoted(value)} is a zone: write its region, {zone[1].lower()}")
    return _REGION_TEXT.parse(value)


def _parse_region_or_all(value: object) -> str:
    return ALL_REGIONS if str(trimmed(value)).lower() == ALL_REGIONS else parse_region(value)


_IS_NO_ZONE = {
    "rule": f"!{matches(_ZONE)}",
    "messageExpression": f"'this is a zone: write its region, ' + self.find('{_REGION_NAME}')",
}
_IS_REGION = rule(matches(f"^{_REGION_NAME}(-[A-Za-z])?$"), "not a region: write one such as us-central1")
_IS_REGION_OR_ALL = _IS_REGION | {"rule": f"self.trim().lowerAscii() == 'all' || {_IS_REGION['rule']}"}
_REGION = Parsed(parse_region, string(40, _IS_NO_ZONE, _IS_REGION))
Region = Annotated[str, _REGION]
RegionOrBlank = Annotated[str | None, or_blank(_REGION)]
RegionOrAll = Annotated[str, Parsed(_parse_region_or_all, string(40, _IS_NO_ZONE, _IS_REGION_OR_ALL))]
