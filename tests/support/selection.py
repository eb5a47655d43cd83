"""A pytest plugin that chooses the tests of `make test`, `make quick` and `make lowest`, and their order."""

from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]

# Fixtures that start another program. The stand-ins that run in a thread cost next to nothing.
_SERVER_FIXTURES = {"bigquery", "control_plane", "ray_head", "executable"}
_SLOW_FOLDERS = ("e2e", "simulation", "chart", "sandbox", "google")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out the tests that start a server")
    parser.addoption("--installs", action="store_true", help="run tests/installs, which downloads packages")


def pytest_ignore_collect(collection_path, config):
    if collection_path == TESTS / "installs" and not config.getoption("installs"):
        return True
    if collection_path in (TESTS / "terraform", TESTS / "pod"):  # unless it is named, as by its make target
        return True
    if config.getoption("quick") and collection_path in [TESTS / folder for folder in _SLOW_FOLDERS]:
        return True
    return None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=[item for item in items if _is_slow(item)])
        items[:] = [item for item in items if not _is_slow(item)]
    # The longest files go first, so that no worker is left alone with one at the end.
    items.sort(key=lambda item: item.path.parent.name not in _SLOW_FOLDERS)


def _is_slow(item):
    return bool(_SERVER_FIXTURES.intersection(item.fixturenames) or item.get_closest_marker("slow"))
