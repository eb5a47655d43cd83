"""What a release answered, reduced to what programs rely on, and how a later answer is compared with it."""

# Sentences and the rules that were tried may change, and a resource has the port of its dashboard.
_LEFT_OUT = {"message", "plan", "outlook", "rules", "resource"}
_SUMMARY = ("clusters", "reapable", "kept", "unjudged", "stillBilling", "reapedTotal")
_CONDITIONS = ("Ready", "Stalled", "Paused", "StoreReadable", "DeletesVerified")


class UpgradeReachedError(Exception):
    """Ends the half of a scene that the release plays. Its argument is what the release has stored."""


def without_sentences(node):
    if isinstance(node, dict):
        return {key: without_sentences(value) for key, value in node.items() if key not in _LEFT_OUT}
    return list(map(without_sentences, node)) if isinstance(node, list) else node


def of_status(status):
    conditions = {each["type"]: f"{each['status']} {each['reason']}" for each in status["conditions"]}
    answer = {
        "mode": status.get("mode"),
        "conditions": {kind: conditions[kind] for kind in _CONDITIONS if kind in conditions},
        "summary": {key: value for key, value in status.get("summary", {}).items() if key in _SUMMARY},
        "plan": _entries(status.get("plan", [])),
        "recentDeletes": _entries(status.get("recentDeletes", [])),
    }
    if trial := status.get("trial"):
        answer["trial"] = trial | {"usedAgainClusters": _entries(trial["usedAgainClusters"])}
    return answer


def _entries(entries):
    keys = ("project", "name", "reason", "reapAt", "outcome")
    ordered = sorted(entries, key=lambda entry: (entry["project"], entry["name"]))
    return [{key: entry[key] for key in keys if key in entry} for entry in ordered]


def within(old, new):
    """Return `new` without the keys that `old` lacks, since additions break nothing."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: within(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(within, old, new))
    return new


def assert_same(released, today):
    assert list(today) == list(released)
    for moment, answer in released.items():
        assert within(answer, today[moment]) == answer, moment
