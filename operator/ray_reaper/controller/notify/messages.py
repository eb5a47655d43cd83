"""The wording of a notice, as plain JSON and for Slack."""

import json
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ray_reaper.api.status import Entry, Mode, Verdict
from ray_reaper.api.values.text import counted, one_line
from ray_reaper.controller.kube.api import Json, PolicyRef
from ray_reaper.controller.status.changes import CLUSTER_KINDS, Change, Kind
from ray_reaper.controller.status.entries import EntryKey, key_of
from ray_reaper.core.scope.fairness import in_turns

_MOST_IN_JSON = 100
_MOST_IN_SLACK = 10
_KEYS = {
    Kind.PLANNED: "planned",
    Kind.REAPED: "reaped",
    Kind.STILL_BILLING: "stillBilling",
    Kind.USED_AGAIN: "usedAgain",
}
_TITLES = {
    Kind.USED_AGAIN: "Used again after a dry run would have deleted it",
    Kind.PLANNED: "Newly planned",
    Kind.REAPED: "Reaped",
    Kind.STILL_BILLING: "Still billing",
}
_BREAKER = (
    "So many clusters have no header, or a lapsed lease, that the evidence may be wrong. None such is reaped."
)
# Where Slack would see a mention, a scheme or a host name. A zero-width space there breaks each.
_LIVE_TEXT = re.compile(r"(?<=[@#])|(?<=:)(?=\S)|(?<=\w\.)(?=[^\W\d])")
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "`": "'"})


@dataclass(frozen=True, slots=True)
class Notice:
    ref: PolicyRef
    mode: Mode | None
    changes: Sequence[Change]  # where not all fit, each project's first ones are named
    store: str | None  # with one, an owner can keep a cluster
    has_kubectl: bool


class Worded(NamedTuple):
    body: Json
    planned: set[EntryKey]  # those that it names as planned, and does not only count


def as_json(notice: Notice) -> Worded:
    groups = _grouped(notice.changes)

    def item(entry: Entry, change: Change) -> Json:
        commands = _commands(notice, entry) if change.kind is Kind.PLANNED else {}
        return {**entry.to_json(), "labels": dict(change.labels), **commands}

    body = {
        "policy": notice.ref.key,
        "mode": notice.mode,
        **{key: [item(*each) for each in groups[kind][:_MOST_IN_JSON]] for kind, key in _KEYS.items()},
        "omitted": sum(len(group[_MOST_IN_JSON:]) for group in groups.values()),
        "breakerTripped": Change(Kind.BREAKER_TRIPPED) in notice.changes,
    }
    return Worded(body, {key_of(entry) for entry, _ in groups[Kind.PLANNED][:_MOST_IN_JSON]})


def for_slack(notice: Notice) -> Worded:
    groups, mode = _grouped(notice.changes), notice.mode
    aside = {Mode.DRY_RUN: " (dry run: nothing is deleted)", Mode.PAUSED: " (paused: no delete starts)"}
    lines = [f"*ray-reaper* {_inert(notice.ref.key)}{aside.get(mode, '') if mode else ''}"]
    if Change(Kind.BREAKER_TRIPPED) in notice.changes:
        lines.append(f"*Breaker tripped.* {_BREAKER}")
    for kind, group in groups.items():
        if group:
            lines.append(f"*{_TITLES[kind]}* ({len(group)})")
        for entry, change in group[:_MOST_IN_SLACK]:
            cost = f", about ${entry.hourly_cost}/h" if entry.hourly_cost else ""
            lines.append(
                f"• {_inert(f'{entry.name} ({entry.project}, {entry.region}{cost}): {entry.message}')}"
            )
            if change.labels:
                lines.append(f"    Labels: {_inert(', '.join(map('='.join, sorted(change.labels.items()))))}")
            if kind is Kind.PLANNED:
                lines.append(f"    {_when(entry, mode)}.{_way_out(notice, entry)}")
        if rest := group[_MOST_IN_SLACK:]:
            lines.append(f"• and {counted(len(rest), 'more cluster')}")
    body = {"text": "\n".join(lines), "unfurl_links": False, "unfurl_media": False}
    return Worded(body, {key_of(entry) for entry, _ in groups[Kind.PLANNED][:_MOST_IN_SLACK]})


def _commands(notice: Notice, entry: Entry) -> dict[str, str]:
    # Vertex AI allows no other character. Should one come, the glob still matches, and no shell sees it.
    name, ref, commands = re.sub("[^a-z0-9-]", "?", entry.name), notice.ref, {}
    if notice.has_kubectl:
        hold = {"name": name, "project": entry.project, "region": entry.region}
        patch = json.dumps([{"op": "add", "path": "/spec/holds/-", "value": hold}], separators=(",", ":"))
        target = f"-n {ref.namespace} patch rayreappolicy {ref.name}"
        commands["holdCommand"] = f"kubectl {target} --type=json -p {shlex.quote(patch)}"
    if notice.store:
        place = "--project", entry.project, "--region", entry.region
        commands["keepCommand"] = shlex.join(
            ("ray-reaper", "keep", name, *place, "--for", "1d", "--store", notice.store)
        )
    return commands


def _way_out(notice: Notice, entry: Entry) -> str:
    """Offer one command, and `keep` if there is a store, since it needs no right in Kubernetes."""
    commands = _commands(notice, entry)
    for verb in ("keep", "hold"):
        if command := commands.get(f"{verb}Command"):
            return f" To {verb} it: `{command.translate(_ESCAPES)}`"
    return ""


def _grouped(changes: Sequence[Change]) -> dict[Kind, list[tuple[Entry, Change]]]:
    """Return each cluster once, under the last thing that happened to it. Nothing hides a near miss."""
    latest = {(key_of(c.entry), c.kind is Kind.USED_AGAIN): (c.entry, c) for c in changes if c.entry}
    groups = {kind: [each for each in latest.values() if each[1].kind is kind] for kind in CLUSTER_KINDS}
    return {kind: in_turns(group, lambda each: each[0].project) for kind, group in groups.items()}


def _when(entry: Entry, mode: Mode | None) -> str:
    verb = "Goes" if mode is Mode.ENFORCE else "Would go"
    if entry.verdict is Verdict.REAP:
        return f"{verb} now"
    return f"{verb} at {entry.reap_at}" if entry.reap_at else f"{verb} in a later sweep"


def _inert(text: str) -> str:
    return _LIVE_TEXT.sub("\u200b", one_line(text, 600)).translate(_ESCAPES)
