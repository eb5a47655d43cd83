"""Picking a few fields out of a JSON list of any length while it arrives, in bounded memory."""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import ijson

# The parser has to hold one whole string, and one entry for each level of nesting.
LARGEST_VALUE = 16 << 20
_DEEPEST = 200

Record = dict[str, Any]
Keys = list[str | None]  # the path to a value; None stands for a list's item
Envelope = dict[tuple[str | None, ...], Any]
KEY = "(key)"  # the field that holds a record's own key, where the records are a mapping's values


class MalformedError(Exception):
    """The text cannot be parsed any further. Unlike the parser's errors, this one never quotes it."""


class RecordParser:
    """Calls `take` with the `fields` of each item in the list or mapping that `path` leads to.

    `note_nested` sees each value that lies deeper in an item, and may add to its record.
    """

    def __init__(
        self,
        path: tuple[str, ...],
        fields: Collection[str],
        take: Callable[[Record], None],
        note_nested: Callable[[Record, Keys, object], None] | None = None,
    ) -> None:
        self.outermost: type | None = None  # list or dict, once the text has begun as one
        self.found: type | None = None  # list or dict, once the records have begun
        self.count = 0
        self.envelope: Envelope = {}  # the `fields` that lie outside the records, by path
        self._path = list(path)
        self._fields = frozenset(fields)
        self._take = take
        self._note_nested = note_nested
        self._keys: Keys = []  # where the parser is
        self._among_records = False
        self._record: Record | None = None
        self._held = 0  # bytes fed since the last event, which belong to one unfinished value
        self._events = ijson.sendable_list()
        self._parser = ijson.basic_parse_coro(self._events)

    def feed(self, chunk: bytes) -> None:
        try:
            self._parser.send(chunk)
        except (ijson.JSONError, ValueError, ArithmeticError):
            raise MalformedError("is not valid JSON") from None
        finally:
            self._held = 0 if self._events else self._held + len(chunk)
            self._follow_events()  # even after an error, since the events before it may show work
        if self._held > LARGEST_VALUE:
            raise MalformedError(f"has a single value of over {LARGEST_VALUE >> 20} MiB")

    def finish(self) -> None:
        """Raise MalformedError unless the text so far is whole."""
        try:
            self._parser.close()
        except ijson.JSONError:
            raise MalformedError("ends half way") from None

    def close(self) -> None:
        """If the text ended inside a record, pass the fields read so far to `take`."""
        with suppress(MalformedError):
            self.finish()
        self._end_record()

    def _follow_events(self) -> None:
        # This loop runs some 50 times for each job, so the commonest events come first.
        keys, fields, field_depth = self._keys, self._fields, len(self._path) + 2
        for event, value in self._events:
            if event == "map_key":
                keys[-1] = value
            elif event in ("start_map", "start_array"):
                if len(keys) < field_depth:
                    self._begin(dict if event == "start_map" else list)
                elif len(keys) > _DEEPEST:
                    raise MalformedError(f"is nested over {_DEEPEST} deep")
                keys.append(None)
            elif event in ("end_map", "end_array"):
                keys.pop()
                if len(keys) < field_depth:
                    self._end()
            elif len(keys) < field_depth:
                self._outer_value(value)
            elif len(keys) == field_depth and keys[-1] in fields and self._record is not None:
                self._record[keys[-1]] = value
            elif self._note_nested and self._record is not None:
                self._note_nested(self._record, keys[field_depth - 1 :], value)
        self._events.clear()

    def _begin(self, kind: type) -> None:
        self.outermost = self.outermost or kind
        if self._among_records:
            self._record = {KEY: self._keys[-1]}
        elif self._keys == self._path:
            self.found, self._among_records = kind, True

    def _end(self) -> None:
        if self._record is None:
            self._among_records = False
        self._end_record()

    def _end_record(self) -> None:
        record, self._record = self._record, None
        if record is not None:
            self.count += 1
            self._take(record)

    def _outer_value(self, value: object) -> None:
        if self._among_records:
            self._record = {KEY: self._keys[-1]}
            self._end_record()
            return
        # Of a list of plain values, the last one is kept.
        keys = self._keys[:-1] if self._keys[-1:] == [None] else self._keys
        if keys and keys[-1] in self._fields and keys[:-1] == self._path[: len(keys) - 1]:
            self.envelope[tuple(keys)] = value
