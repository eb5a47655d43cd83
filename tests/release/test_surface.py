"""All that was released is still there. Additions pass.

Each release's surface.json is what surface.py found when it was run on that release. A line that goes missing
breaks somebody's script, policy or dashboard: mend the product, not the file.
"""

import json
from pathlib import Path

import pytest

from tests.release import surface

RELEASES = [json.loads(path.read_text()) for path in Path(__file__).parent.glob("*/surface.json")]
# What may go, by the start of its lines. Only what CHANGELOG.md tells users of belongs here.
WITHDRAWN = (
    ".status.memory",  # test_takeover.py shows that what was stored there still opens
    ".spec.notify.required defaults to",
    ".spec.registry.ignoredJobStatuses defaults to",
    "Settings(ignored_job_statuses) defaults to",
    "notice .unfurl_",  # Google Chat refuses a message that has these
)


def missing(part, today):
    released = {line for release in RELEASES for line in release[part]}
    assert released
    return sorted(line for line in released - set(today) if not line.startswith(WITHDRAWN))


@pytest.mark.parametrize("part", ["library", "flags", "crd", "chart_values"])
def test_names_and_defaults_remain(part):
    assert missing(part, getattr(surface, part)()) == []


def test_exit_codes_json_keys_and_audit_keys_remain(vertex, registry):
    assert missing("commands", surface.commands(vertex, registry)) == []


@pytest.mark.looptime
async def test_notice_keys_and_metrics_remain():
    assert missing("notices_and_metrics", await surface.notices_and_metrics()) == []


def test_http_routes_remain(control_plane, vertex):
    assert missing("routes", surface.routes(control_plane, vertex)) == []
