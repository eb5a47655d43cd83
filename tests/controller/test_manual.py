"""docs/operating.md says what the operator does."""

import json
import re
from asyncio import sleep
from pathlib import Path

import pytest

from ray_reaper.controller.http.metrics import Metrics
from ray_reaper.core.state.document import Kind
from ray_reaper.views import conditions

PAGE = (Path(__file__).parents[2] / "docs/operating.md").read_text(encoding="utf-8")


def test_every_metric_and_condition_is_described():
    families = [each.name for each in Metrics().registry.collect() if each.name.startswith("ray_reaper_")]
    names = [*(name.removeprefix("ray_reaper_") for name in families), *conditions.TYPES]
    assert families
    assert [name for name in names if f"`{name}" not in PAGE] == []


@pytest.mark.looptime
async def test_json_notice_is_as_shown(rig):
    await rig.use_store()
    rig.headerless()
    rig.kube.secrets["ray-reaper/hook"] = {"url": b"https://hooks.invalid/"}
    rig.apply(interval="5m", notify={"secretRef": {"name": "hook"}, "format": "json"})
    await sleep(1)
    assert rig.posts == [json.loads(re.search("(?s)```json\n(.*?)```", PAGE)[1])]


def test_every_reason_of_an_event_about_a_cluster_is_described():
    assert [kind for kind in Kind if f"`{kind}`" not in PAGE] == []
