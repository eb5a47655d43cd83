import json
import logging
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from ray_reaper.cli.main import main


@pytest.fixture
def launches(vertex, registry, monkeypatch):
    """An empty project and registry, which the SF_* variables name."""
    from tests.support.launches import Launches

    monkeypatch.setenv("SF_PROJECT_ID", registry.project)
    monkeypatch.setenv("SF_DATASET_ID", registry.dataset)
    return Launches(vertex, registry)


@pytest.fixture
def cli():
    """Run a command in this process. The result also has `json` and `audit`."""

    def run(*arguments, stdin=None):
        root, ours = logging.getLogger(), logging.getLogger("ray_reaper")
        before = root.handlers[:], root.level, ours.level
        try:
            result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
        finally:
            root.handlers, root.level = before[:2]
            ours.setLevel(before[2])
        result.json = json.loads(result.stdout) if "json" in arguments else None
        result.audit = [json.loads(line) for line in result.stderr.splitlines() if line.startswith("{")]
        return result

    return run


@pytest.fixture
def executable():
    return str(Path(sys.executable).with_name("ray-reaper"))


@pytest.fixture
def policy(tmp_path, request):
    """Write a policy for the test's registry, with these fields over it, and return its path."""

    def write(name="test", **fields):
        dataset = (
            request.getfixturevalue("registry").dataset if "registry" in request.fixturenames else "runs"
        )
        spec = {"project": "acme-ml", "regions": ["us-central1"], "registry": {"dataset": dataset}} | fields
        spec = {field: value for field, value in spec.items() if value is not None}
        head = {"apiVersion": "rayreaper.dev/v1alpha1", "kind": "RayReapPolicy", "metadata": {"name": name}}
        path = tmp_path / f"{name}.yaml"
        path.write_text(yaml.safe_dump(head | {"spec": spec}))
        return path

    return write


@pytest.fixture
def after_plan(monkeypatch):
    """Call it with what must happen between a command's plan and its second look."""
    from ray_reaper.backends.none import SingleSweep

    def arrange(action, commit=SingleSweep.commit):
        async def commit_and_act(self, plan):
            chosen = await commit(self, plan)
            action()
            return chosen

        monkeypatch.setattr(SingleSweep, "commit", commit_and_act)

    return arrange
