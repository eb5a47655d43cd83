from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from ray_reaper.sandbox.cache import cached
from ray_reaper.sandbox.process import SandboxError
from ray_reaper.sandbox.tools import fetch_tools, prefetching, tool
from tests.support.wait import wait_for


@pytest.fixture
def kubectl_on_path(tmp_path, monkeypatch):
    """Puts a kubectl that prints a version on PATH, where nothing can be installed."""
    (tmp_path / "not-a-folder").touch()
    monkeypatch.setenv("RAY_REAPER_CACHE", str(tmp_path / "not-a-folder"))
    monkeypatch.setenv("PATH", str(tmp_path))

    def put(version):
        program = tmp_path / "kubectl"
        program.write_text(f"#!/bin/sh\necho 'Client Version: {version}'\n")
        program.chmod(0o755)
        return program

    return put


def test_suitable_program_on_path_is_used(kubectl_on_path):
    program = kubectl_on_path("v1.34.1")

    assert tool("kubectl") == program


@pytest.mark.parametrize("version", ["v1.32.4", "v1.3.4", "v1.34.1-dispatcher", "unknown"])
def test_error_names_the_version_that_would_do(kubectl_on_path, version):
    kubectl_on_path(version)

    with pytest.raises(SandboxError, match=r"put kubectl 1\.34\.x on PATH"):
        tool("kubectl")


def test_tools_are_fetched_side_by_side_and_a_failure_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_REAPER_CACHE", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    both_started = Barrier(2, timeout=30)

    def install(name, *_):
        both_started.wait()
        if name == "helm":
            raise OSError("no network")

    monkeypatch.setattr("ray_reaper.sandbox.tools._install", install)

    with pytest.raises(SandboxError, match=r"helm could not be installed .* no network"):
        fetch_tools("etcd", "helm")


def test_prefetch_looks_for_each_program_in_a_process_of_its_own(kubectl_on_path, tmp_path):
    program = kubectl_on_path("v1.34.1")
    program.write_text(f"{program.read_text()}echo $PPID >{tmp_path / 'asked-by'}\n")

    with prefetching("kubectl") as child:
        wait_for(lambda: not child.running, "the fetch to end")

    assert (child.returncode, int((tmp_path / "asked-by").read_text())) == (0, child.pid)


def test_interrupted_install_is_done_again_and_only_once(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_REAPER_CACHE", str(tmp_path))

    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached("thing", interrupted)
    fills = []
    with ThreadPoolExecutor(8) as threads:
        (folder,) = set(threads.map(lambda _: cached("thing", fills.append), range(8)))

    assert fills == [folder]
    assert not (folder / "half").exists()
