"""The parts of `make pod` that need no root."""

import os
import re

import pytest

from tests.pod.__main__ import last_release, main
from tests.pod.isolation import is_isolated


def test_without_root_it_says_so_and_does_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_REAPER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)

    with pytest.raises(SystemExit, match=r"needs root .* sudo make pod"):
        main([])
    assert list(tmp_path.iterdir()) == []


def test_variable_alone_does_not_pass_for_isolation(monkeypatch):
    monkeypatch.setenv("RAY_REAPER_ISOLATED", "1")

    assert not is_isolated()


def test_newest_recorded_release_names_its_commit():
    assert re.fullmatch("[0-9a-f]{7,40}", last_release())
