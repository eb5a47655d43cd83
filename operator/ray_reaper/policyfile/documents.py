"""Parsing YAML or JSON as kubectl does, so that a file means the same here as it does to the operator.

PyYAML's own loader would make a date of `2027-01-15` and a number of `22:00`, let the last of a
repeated key win, and follow aliases and nesting without end. So only its parser is used.
"""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import Any

import yaml

from ray_reaper.api.section import PolicyError
from ray_reaper.api.values.text import one_line, quoted

LARGEST_FILE = 1 << 20
_DEEPEST = 100
_MOST_ALIASED_VALUES = 100_000
_TOO_DEEP = f"it nests over {_DEEPEST} levels deep, which no manifest does"
_REPEATED = "the key {} is repeated: keep one, or join the two"
_SPACE = re.compile(r"\s*")

_CORE_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = ("!", f"{_CORE_TAG}str", f"{_CORE_TAG}timestamp")
_OTHER_TAGS = tuple(_CORE_TAG + name for name in ("bool", "float", "int", "map", "merge", "null", "seq"))
_WORDS = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "~ null"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile("[-+]?(0x[0-9a-fA-F]+|0o?[0-7]+|0b[01]+|0|[1-9][0-9]*)")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_LONGEST_NUMBER = 64


def read_documents(data: bytes) -> list[object]:
    """Return each document that is not empty, or raise PolicyError."""
    if len(data) > LARGEST_FILE:
        raise PolicyError("it is over 1 MiB: put the policy in a file of its own")
    documents = _read_json(data) or _read_yaml(data)
    return [document for document in documents if document is not None]


def _read_json(data: bytes) -> list[object] | None:
    """Read one value after another, as jq prints them. Return None if it is not JSON, but may be YAML."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, parse_float=_read_float)
    documents, position = [], 0
    try:
        text = data.decode("utf-8-sig")
        while (space := _SPACE.match(text, position)) and space.end() < len(text):
            document, position = decoder.raw_decode(text, space.end())
            documents.append(document)
    except RecursionError:
        raise PolicyError(_TOO_DEEP) from None
    except PolicyError:
        raise
    except ValueError:
        return None
    return documents


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = {}
    for key, value in pairs:
        if key in mapping:
            raise PolicyError(_REPEATED.format(quoted(key)))
        mapping[key] = value
    return mapping


def _read_yaml(data: bytes) -> list[object]:
    """Return each document, or raise PolicyError."""
    # Files that were joined end to end each bring a byte-order mark, and the parser takes only the first.
    data = data.replace(b"\n" + BOM_UTF8, b"\n")
    text = data.decode(errors="replace")  # only to explain a mistake
    if found := re.search("(?m)^ *(?:- *)?(?:[A-Za-z]+:)?([\u00a0\u2000-\u200b\u202f\u3000])", text):
        # YAML takes these spaces for letters, so a field indented with one would get another name.
        line = text.count("\n", 0, found.start()) + 1
        raise PolicyError(f"line {line} has U+{ord(found[1]):04X}, as from a web page: use plain spaces")
    events = yaml.parse(data, yaml.CSafeLoader)
    builder = _Builder(events)
    try:
        return [builder.value(next(events)) for event in events if isinstance(event, yaml.DocumentStartEvent)]
    except yaml.MarkedYAMLError as error:
        raise PolicyError(_syntax_problem(error, text)) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise PolicyError(f"line {line} is not text ({error.reason}): save the file as UTF-8") from None


class _Builder:
    def __init__(self, events: Iterator[yaml.Event]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[object, int]] = {}  # each value, and how many it expands to
        self._written = 0
        self._aliased = 0

    def value(self, event: Any, depth: int = 0) -> object:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if depth > _DEEPEST:
            raise _problem(event, _TOO_DEEP)
        if event.tag not in (None, *_TEXT_TAGS, *_OTHER_TAGS):
            raise _problem(event, f"{quoted(event.tag)} reads as a YAML tag: put the value in quotes")
        before = self._written + self._aliased
        self._written += 1
        value: object
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.value(item, depth + 1) for item in self._children()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._written + self._aliased - before
        return value

    def _children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _alias(self, event: yaml.AliasEvent) -> object:
        if event.anchor not in self._anchors:
            alias = quoted(f"*{event.anchor}")
            raise _problem(event, f"{alias} names no anchor above it: if it is a glob, put it in quotes")
        value, size = self._anchors[event.anchor]
        self._aliased += size
        if self._aliased > _MOST_ALIASED_VALUES:
            raise _problem(event, f"its aliases expand to over {_MOST_ALIASED_VALUES:,} values: use fewer")
        return value

    def _mapping(self, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: dict[str, object] = {}
        for event in self._children():
            key, value = _key(event, self.value(event, depth)), self.value(next(self._events), depth)
            if key == "<<" and not getattr(event, "style", None):
                merged |= _merged(event, value, own)
            elif key in own:
                raise _problem(event, _REPEATED.format(quoted(key)))
            else:
                own[key] = value
        return merged | own


def _scalar(event: yaml.ScalarEvent) -> object:
    text = event.value
    if event.tag in _TEXT_TAGS or (event.style and event.tag is None):
        return text
    if not text or text in _WORDS:
        return _WORDS.get(text)
    if len(text) > _LONGEST_NUMBER or text.startswith("_"):
        return text
    digits = text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        return int(digits, 8 if re.match("[-+]?0[0-7]", digits) else 0)
    return _read_float(digits) if _FLOAT.fullmatch(digits) else text


def _read_float(text: str) -> float:
    """Return 3 for 3.0, as the API server receives it from kubectl."""
    return int(number) if (number := float(text)).is_integer() else number


def _key(event: yaml.Event, key: object) -> str:
    if isinstance(key, dict | list):
        raise _problem(event, f"a key is {quoted(key)}: if this is a template, render it first")
    return key if isinstance(key, str) else str(key).lower()


def _merged(event: yaml.Event, value: object, own: dict[str, object]) -> dict[str, object]:
    merged: dict[str, object] = {}
    for source in value if isinstance(value, list) else [value]:
        if not isinstance(source, dict):
            raise _problem(event, "<< takes a mapping or a list of them, such as <<: *defaults")
        merged = source | merged
    # For a key written above <<, the YAML standard keeps the key's value, but kubectl takes the merged one.
    if clash := next((key for key in merged if key in own and own[key] != merged[key]), None):
        raise _problem(event, f"<< sets {quoted(clash)} again, which is ambiguous: move << above it")
    return merged


def _problem(event: yaml.Event, problem: str) -> PolicyError:
    return PolicyError(f"line {event.start_mark.line + 1}: {problem}" if event.start_mark else problem)


def _syntax_problem(error: yaml.MarkedYAMLError, text: str) -> str:
    if "nesting" in (error.problem or ""):
        return _TOO_DEEP  # the parser reads ahead, and newer ones have a limit of their own
    number = error.problem_mark.line if error.problem_mark else 0
    line = "".join(text.split("\n")[number : number + 1])
    if re.match(" *\t", line):
        fix = "indent with spaces, not tabs"
    elif line.startswith("```"):
        fix = "remove the Markdown fence"
    elif "alias" in (error.context or ""):
        fix = "put a value that starts with * in quotes"
    else:
        fix = "check the indentation, quotes and brackets there and just above"
    return f"line {number + 1} is not YAML ({one_line(error.problem, 100)}): {fix}"
