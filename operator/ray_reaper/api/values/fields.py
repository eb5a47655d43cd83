"""The types of a policy's fields, other than places."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, StrictStr

from ray_reaper.api.values import durations, ranges, times
from ray_reaper.api.values.schema import (
    RULES,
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

_LONGEST_CLUSTER_NAME = 63

_IS_DURATION = rule(
    f"type(self) == int ? self == 0 : {matches(durations.PATTERN)}", f"not a duration: {durations.FORMS}"
)
_POSITIVE = "must be more than zero, such as 30m; leave the field out for its default"
_TTL_FORMS = f"{durations.FORMS}, or never"
_POSITIVE_OR_NEVER = "must be more than zero, such as 30m, or never"
_AT_LEAST_A_SECOND = "must be at least 1s, or 0 to turn the policy off"
# CEL's duration() knows no d or w, so a rule that calls it leaves those to the model.
GO_DURATION = "^(0|([0-9.]+(ns|us|ms|s|m|h))+)$"


def parse_positive(value: object) -> timedelta:
    if not (duration := durations.parse_duration(value)):
        raise ValueError(_POSITIVE)
    return duration


def parse_ttl(value: object) -> timedelta:
    if trimmed(value) == "never":
        return durations.NEVER
    if not (duration := durations.parse_duration(value, _TTL_FORMS)):
        raise ValueError(_POSITIVE_OR_NEVER)
    return duration


def _parse_interval(value: object) -> timedelta:
    if timedelta(0) < (duration := durations.parse_duration(value)) < timedelta(seconds=1):
        raise ValueError(_AT_LEAST_A_SECOND)
    return duration


def _duration(parse: Callable[[object], timedelta], *rules: dict[str, str]) -> Parsed[timedelta]:
    return Parsed(parse, int_or_string(durations.MAX_LENGTH, _IS_DURATION, *rules))


_IS_POSITIVE = rule(f"type(self) == int ? self != 0 : {matches('[1-9]')}", _POSITIVE)
_IS_INTERVAL = rule(
    f"type(self) == int || !{matches(GO_DURATION)} || !{matches('[1-9]')}"
    " || duration(self.trim()) >= duration('1s')",
    _AT_LEAST_A_SECOND,
)
Duration = Annotated[timedelta, _duration(durations.parse_duration)]
PositiveDuration = Annotated[timedelta, _duration(parse_positive, _IS_POSITIVE)]
Interval = Annotated[timedelta, _duration(_parse_interval, _IS_INTERVAL)]
_MATCHES_TTL, _NOT_ZERO = matches(f"^never$|{durations.PATTERN}"), matches("[1-9]|never")
_IS_TTL = rule(f"type(self) == int ? self == 0 : {_MATCHES_TTL}", f"not a duration: {_TTL_FORMS}")
_IS_NOT_ZERO = rule(f"type(self) == int ? self != 0 : {_NOT_ZERO}", _POSITIVE_OR_NEVER)
TTL = Annotated[timedelta, Parsed(parse_ttl, int_or_string(durations.MAX_LENGTH, _IS_TTL, _IS_NOT_ZERO))]
# Older API servers ignore maxLength when they estimate the cost of a rule on an int-or-string.
# Inside a list that exceeds their budget, so there a TTL is a plain string.
_LISTED_TTL = string(
    durations.MAX_LENGTH, rule(_MATCHES_TTL, _IS_TTL["message"]), rule(_NOT_ZERO, _POSITIVE_OR_NEVER)
)
ListedTTL = Annotated[timedelta, Parsed(parse_ttl, _LISTED_TTL)]
_LISTED_DURATION = list_item(durations.MAX_LENGTH, durations.PATTERN) | {"minimum": 0, "maximum": 0}
ListedDuration = Annotated[timedelta, Parsed(durations.parse_duration, _LISTED_DURATION)]

# These stand between backticks in SQL, where no parameter can.
Dataset = Annotated[
    str, text("a dataset name", "^[A-Za-z0-9_]+$", 1024, "use letters, digits and _, with no project")
]
Table = Annotated[
    str, text("a table name", "^[A-Za-z0-9_-]+$", 1024, "use letters, digits, _ and -, with no dataset")
]
Column = Annotated[str, text("a column name", "^[A-Za-z_][A-Za-z0-9_]*$", 300, "use letters, digits and _")]
RunStatus = Annotated[str, text("a status", "^.+$", 64, "write one such as RUNNING", str.upper)]

# Google's labels hold no capitals, so a selector with one could never match.
_LABEL_CHAR = "[^\\x00-\\x2c./:-@A-Z\\x5b-\\x5e`{-\\x7f]"
_LABEL_FORMS = "use lower-case letters, digits, _ and -"
LabelKey = Annotated[str, text("a label", f"^{_LABEL_CHAR}+$", 63, _LABEL_FORMS)]
_LABEL_TEXT = text("label text", f"^{_LABEL_CHAR}*$", 63, _LABEL_FORMS)
LabelText = Annotated[str, _LABEL_TEXT]


def _without_repeats(labels: object) -> object:
    if isinstance(labels, dict) and len(set(map(trimmed, labels))) < len(labels):
        raise ValueError("a label is given twice, once with spaces around it: keep one")
    return labels


# Unless it is nullable, the API server drops a label whose value is null, which widens the selection.
_NO_NULL_LABEL = rule(
    "self.all(key, type(self[key]) == string)", "a label is blank: give it a value, or remove it"
)
Labels = Annotated[
    dict[LabelKey, Annotated[str, Parsed(_LABEL_TEXT.parse, {**_LABEL_TEXT.schema, "nullable": True})]],
    Field(min_length=1, max_length=64, json_schema_extra={RULES: [dict(_NO_NULL_LABEL)]}),
    BeforeValidator(_without_repeats),
]
NamePrefix = Annotated[
    str,
    text("the start of a name", "^([a-z][a-z0-9-]*)?$", 62, "use a-z, digits and -, with no wildcard"),
]


def _as_clusters_are_named(glob: str) -> str:
    """Shorten a long name as launchers do, to 63 characters with no trailing dash, so that it matches."""
    literal = re.split(r"[*?\[]", glob)[0]
    if len(literal) >= _LONGEST_CLUSTER_NAME:
        glob = literal[:_LONGEST_CLUSTER_NAME].rstrip("-") or glob
    return glob.lower()


NameGlob = Annotated[
    str,
    text(
        "a cluster name",
        "^[A-Za-z0-9*?!\\x5b\\x5d-]+$",
        256,
        "write the short name, or a glob such as sf-ray-demo-*",
        _as_clusters_are_named,
    ),
]
OverrideName = Annotated[
    str, text("a name", "^[A-Za-z0-9][A-Za-z0-9._-]*$", 63, "write one such as big-gpus")
]
_ACCELERATOR_FORMS = "write a type such as NVIDIA_TESLA_T4, or a glob such as NVIDIA_H100* or *H100*"
# A bare H100 is refused, since it would silently match nothing.
AcceleratorGlob = Annotated[
    str, text("an accelerator", "^([*?]|[A-Z]+[*?_])[A-Z0-9_*?]*$", 63, _ACCELERATOR_FORMS)
]
Remark = Annotated[StrictStr, Field(max_length=256), BeforeValidator(trimmed)]
_FORMAT = text("a format", "^(slack|json)$", 16, "write slack or json")
# An enum lets editors complete the value. It cannot trim, so it also lists what a YAML block scalar gives.
_FORMATS = {"type": "string", "enum": ["slack", "json", "slack\n", "json\n"]}
MessageFormat = Annotated[Literal["slack", "json"], Parsed(_FORMAT.parse, _FORMATS)]
# The id is put between < and > as it is, so nothing else may pass: "!channel" would call everyone.
ChatId = Annotated[
    str,
    text(
        "a chat id",
        "^([UWS][A-Z0-9]+|users/[0-9]+)$",
        40,
        "write a Slack member's or group's id, such as U024BE7LH, or Google Chat's, such as users/1234",
    ),
]
SecretName = Annotated[
    str, text("a Secret's name", "^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$", 253, "use a-z, digits, . and -")
]
SecretKey = Annotated[
    str, text("a Secret's key", "^[A-Za-z0-9._-]+$", 253, "use letters, digits, ., _ and -")
]
PricedType = Annotated[
    str,
    text(
        "a machine, accelerator or disk type",
        "^([a-z][a-z0-9]*(-[a-z0-9]+)+|[A-Z][A-Z0-9_]+)$",
        63,
        "write one such as n1-standard-4 or NVIDIA_TESLA_T4",
    ),
]
_RESOURCE = text(
    "a resource", "^(cpus|[A-Z][A-Z0-9]*(_[A-Z0-9]+)+)$", 63, "write cpus, or a type such as NVIDIA_TESLA_T4"
)
QuotaResource = Annotated[str, _RESOURCE]
parse_resource = _RESOURCE.parse


def _parse_price(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 10**6:
        raise ValueError(f"{quoted(value)} is not a price: write US dollars an hour, such as 0.35, unquoted")
    return float(value)


Price = Annotated[float, Parsed(_parse_price, {"type": "number", "minimum": 0, "maximum": 10**6})]

_IS_AMOUNT = rule(
    f"type(self) == int ? self >= 1 && self < 1000000000 : {matches(ranges.PATTERN)}",
    f"not an amount: {ranges.FORMS}",
)
Amount = Annotated[ranges.Request, Parsed(ranges.parse_request, int_or_string(ranges.MAX_LENGTH, _IS_AMOUNT))]

_IS_DATE = rule(matches(times.UNTIL_PATTERN), f"not a date: {times.UNTIL_FORMS}")
UntilOrBlank = Annotated[datetime | None, or_blank(Parsed(times.parse_until, string(40, _IS_DATE)))]
_IS_CLOCK = rule(matches(times.CLOCK_PATTERN), f"not a time of day: {times.CLOCK_FORMS}")
TimeOfDay = Annotated[timedelta, Parsed(times.parse_clock, string(5, _IS_CLOCK))]
_IS_DAY = rule(matches(times.WEEKDAY_PATTERN), f"not a day: {times.WEEKDAY_FORMS}")
Weekday = Annotated[int, Parsed(times.parse_weekday, string(9, _IS_DAY))]
_IS_NAMED = rule("self.trim() != ''", "not a time zone: write an IANA name, such as Europe/Oslo")
TimeZone = Annotated[ZoneInfo, Parsed(times.parse_time_zone, string(64, _IS_NAMED))]
