"""All that was released is still there. Additions pass.

surface.json is what surface.py found when record.py ran it on commit 55cfc56. A line that goes missing
breaks somebody's script, policy or dashboard: mend the product, not the file.
"""

import json
from pathlib import Path

import pytest

from tests.release import surface

RELEASED = json.loads(Path(__file__).with_name("surface.json").read_text())


def missing(part, today):
    assert RELEASED[part]
    return sorted(set(RELEASED[part]) - set(today))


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
