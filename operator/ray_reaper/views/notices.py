"""The wording of a notice, as plain JSON and for chat, in as many messages as it takes to name everything."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ray_reaper.api.policy import Owners
from ray_reaper.api.status import Entry, Mode, Reason, Verdict
from ray_reaper.api.values.text import one_line
from ray_reaper.core.cost.estimate import describe_price
from ray_reaper.core.decision import Decision
from ray_reaper.core.scope.fairness import in_turns
from ray_reaper.core.state.document import Change, Kind


@dataclass(frozen=True, slots=True)
class Notice:
    namespace: str
    name: str  # the policy's
    mode: Mode | None
    changes: Sequence[Change]  # oldest first
    store: str | None  # with one, an owner can keep a cluster
    has_kubectl: bool
    owners: Owners | None = None

    @property
    def policy(self) -> str:
        return f"{self.namespace}/{self.name}"

    def owner_of(self, change: Change) -> str | None:
        return change.labels.get(self.owners.label) if self.owners else None


class Message(NamedTuple):
    body: dict[str, Any]
    changes: list[Change]  # exactly those that it names


# Planned clusters come first, since their owners have a deadline.
CLUSTER_KINDS = (Kind.PLANNED, Kind.SAVED, Kind.USED_AGAIN, Kind.REAPED, Kind.STILL_BILLING)
_Groups = Mapping[Kind, Sequence[tuple[Entry, Change]]]

_MOST_IN_JSON = 100
_KEYS = {
    Kind.PLANNED: "planned",
    Kind.REAPED: "reaped",
    Kind.STILL_BILLING: "stillBilling",
    Kind.USED_AGAIN: "usedAgain",
    Kind.SAVED: "saved",
}

# Slack splits a message at about 4,000 characters. We count bytes, which are never fewer than characters.
# The parts' limits leave room for the fixed words, so that any one cluster fits in a message.
_MESSAGE_BYTES = 3950
_NAME_BYTES, _SENTENCE_BYTES, _LABELS_BYTES, _COMMAND_BYTES = 350, 900, 800, 1100
_TITLES = {
    Kind.PLANNED: "Newly planned",
    Kind.USED_AGAIN: "Used again after a dry run would have deleted it",
    Kind.SAVED: "Saved, and no longer planned",
    Kind.REAPED: "Reaped",
    Kind.STILL_BILLING: "Still billing",
}
_ASIDES = {Mode.DRY_RUN: " (dry run: nothing is deleted)", Mode.PAUSED: " (paused: no delete starts)"}
_BREAKER = (
    "So many clusters have no header, or a lapsed lease, that the evidence may be wrong. None is reaped."
)
# Where a chat would see a mention, an entity, a scheme or a host name. A zero-width space there breaks each.
_LIVE_TEXT = re.compile(r"(?<=[@#&])|(?<=:)(?=\S)|(?<=\w\.)(?=[^\W\d])")
# Text gets look-alike characters, which every chat shows alike. A command must stay exact, so it is escaped.
_LOOKALIKES = str.maketrans("<>`", "‹›'")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def warning_of(decision: Decision) -> Entry:
    """Return a planned cluster's entry. Its owner is told why and when it goes, not how far the count is."""
    entry = decision.entry()
    confirming = decision.reason is Reason.CONFIRMING and decision.reap_at
    return entry.model_copy(update={"message": decision.ruling.message}) if confirming else entry


def messages_of(notice: Notice, format: Literal["slack", "json"]) -> list[Message]:
    """Name each cluster once. A change that a later one of the same cluster replaces is in no message."""
    breaker = [change for change in notice.changes if change.kind is Kind.BREAKER_TRIPPED]
    word = _for_chat if format == "slack" else _as_json
    return list(word(notice, _grouped(notice.changes), breaker)) if notice.changes else []


def _grouped(changes: Sequence[Change]) -> _Groups:
    """Group clusters by the last change to each. UsedAgain is kept even if another change follows it."""
    latest = {
        (entry.cluster_key, c.kind is Kind.USED_AGAIN): (entry, c) for c in changes if (entry := c.entry)
    }
    groups = {kind: [each for each in latest.values() if each[1].kind is kind] for kind in CLUSTER_KINDS}
    return {kind: in_turns(group, lambda each: each[0].project) for kind, group in groups.items()}


def _as_json(notice: Notice, groups: _Groups, breaker: list[Change]) -> Iterator[Message]:
    def item(entry: Entry, change: Change) -> dict[str, Any]:
        commands = _commands(notice, entry) if change.kind is Kind.PLANNED else {}
        owned = {"owner": owner} if (owner := notice.owner_of(change)) else {}
        return {**entry.to_json(), "labels": dict(change.labels), **owned, **commands}

    for start in range(0, max(1, *map(len, groups.values())), _MOST_IN_JSON):
        page = {kind: group[start : start + _MOST_IN_JSON] for kind, group in groups.items()}
        body = {
            "policy": notice.policy,
            "mode": notice.mode,
            **{key: [item(*each) for each in page[kind]] for kind, key in _KEYS.items()},
            "omitted": 0,
            "breakerTripped": bool(breaker),
        }
        yield Message(body, [*breaker, *(change for group in page.values() for _, change in group)])
        breaker = []


def _for_chat(notice: Notice, groups: _Groups, breaker: list[Change]) -> Iterator[Message]:
    """Send no field but `text`, since Google Chat refuses any other."""
    aside = _ASIDES.get(notice.mode, "") if notice.mode else ""
    heading = f"*ray-reaper* {_plain_text(notice.policy, _NAME_BYTES)}{aside}"
    text, named = f"{heading}\n*Breaker tripped.* {_BREAKER}" if breaker else heading, list(breaker)
    for kind, group in groups.items():
        for index, (entry, change) in enumerate(group):
            title = f"\n*{_TITLES[kind]}* ({len(group)}{', continued' if index else ''})"
            item = _item_for_chat(notice, entry, change)
            longer = text + (item if index else title + item)
            if len(longer.encode()) > _MESSAGE_BYTES:
                yield Message({"text": text}, named)
                longer, named = heading + title + item, []
            text = longer
            named.append(change)
    yield Message({"text": text}, named)


def _item_for_chat(notice: Notice, entry: Entry, change: Change) -> str:
    cost = f", {describe_price(entry.hourly_cost, entry.cost_basis)}" if entry.hourly_cost else ""
    name = _plain_text(f"{entry.name} ({entry.project}, {entry.region}{cost})", _NAME_BYTES)
    item = f"\n• {name}: {_plain_text(entry.message, _SENTENCE_BYTES)}"
    if labels := ", ".join(map("=".join, sorted(change.labels.items()))):
        item += f"\n    Labels: {_plain_text(labels, _LABELS_BYTES)}"
    if change.kind is Kind.PLANNED:
        item += f"\n    {_mention(notice, change)}{_when(entry, notice.mode)}.{_how_to_keep(notice, entry)}"
    return item


def _mention(notice: Notice, change: Change) -> str:
    """Anyone can set a label, so its value only picks from the policy's ids, and is never itself one."""
    mentions = notice.owners.mentions if notice.owners else None
    if not (chat_id := (mentions or {}).get(notice.owner_of(change) or "")):
        return ""
    prefix = {"U": "@", "W": "@", "S": "!subteam^"}.get(chat_id[0], "")  # Google Chat's needs none
    return f"<{prefix}{chat_id}> "


def _commands(notice: Notice, entry: Entry) -> dict[str, str]:
    # Vertex AI allows only these characters. Any other becomes ?, which still matches in a hold.
    name, commands = re.sub("[^a-z0-9-]", "?", entry.name), {}
    if notice.has_kubectl:
        hold = {"name": name, "project": entry.project, "region": entry.region}
        patch = json.dumps([{"op": "add", "path": "/spec/holds/-", "value": hold}], separators=(",", ":"))
        target = f"-n {notice.namespace} patch rayreappolicy {notice.name}"
        commands["holdCommand"] = f"kubectl {target} --type=json -p {shlex.quote(patch)}"
    if notice.store:
        place = "--project", entry.project, "--region", entry.region
        commands["keepCommand"] = shlex.join(
            ("ray-reaper", "keep", name, *place, "--for", "1d", "--store", notice.store)
        )
    return commands


def _how_to_keep(notice: Notice, entry: Entry) -> str:
    """Offer one command, and `keep` if there is a store, since it needs no right in Kubernetes."""
    commands = _commands(notice, entry)
    for verb in ("keep", "hold"):
        command = commands.get(f"{verb}Command", "").translate(_ENTITIES)
        # A command that was cut or altered could act on something else, so it is shown whole or not at all.
        if command.isprintable() and "`" not in command and 0 < len(command.encode()) <= _COMMAND_BYTES:
            return f" To {verb} it: `{command}`"
    return ""


def _when(entry: Entry, mode: Mode | None) -> str:
    verb = "Goes" if mode is Mode.ENFORCE else "Would go"
    if entry.verdict is Verdict.REAP:
        return f"{verb} now"
    return f"{verb} at {entry.reap_at}" if entry.reap_at else f"{verb} in a later sweep"


def _plain_text(text: str, most_bytes: int) -> str:
    """Return text that mentions nobody and links to nothing, so that nothing unfurls either."""
    data = _LIVE_TEXT.sub("\u200b", one_line(text, most_bytes)).translate(_LOOKALIKES).encode()
    return data[:most_bytes].decode(errors="ignore") + ("…" if len(data) > most_bytes else "")
