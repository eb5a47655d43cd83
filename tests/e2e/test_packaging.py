"""What is shipped works away from the clone. `make image` checks the image."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from ray_reaper._version import __version__
from ray_reaper.sandbox.tools import tool
from tests.support.demo_run import DemoRun

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install(source, folder):
    """Install into a new environment that borrows our dependencies, and return its command."""
    venv.create(folder, symlinks=True)
    python = folder / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", source, cwd=folder)
    # Python does not follow the .pth files of a folder added this way, so the link to the clone stays out.
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import ray_reaper as r; print(r.__file__)", cwd=folder).startswith(str(folder))
    return folder / "bin" / "ray-reaper"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that changes are tested before they are committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgSign=false"]
    for step in (["init"], ["add", "--all"], ["commit", "--message=test"]):
        run(*git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def from_wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    # This makes the wheel from the source archive, and so tests both.
    run(sys.executable, "-m", "build", "--outdir", folder, repository, cwd=folder)
    return install(next(folder.glob("*.whl")), folder / "environment")


@pytest.fixture(scope="module")
def from_git(repository, tmp_path_factory):
    return install(f"git+{repository.as_uri()}", tmp_path_factory.mktemp("git"))


@pytest.mark.parametrize("source", ["from_wheel", "from_git"])
def test_installed_command_plans_with_its_own_price_table(source, request, vertex, registry, tmp_path):
    command = request.getfixturevalue(source)
    vertex.add("sf-ray-run", labels={"app": "scale-forecasting", "registry": registry.dataset})

    flags = ["--project=acme-ml", f"--dataset={registry.dataset}", "-o", "json"]
    plan = json.loads(run(command, "reap-clusters", *flags, cwd=tmp_path))

    assert "hourlyCost" in plan["clusters"][0]
    assert __version__ in run(command, "--version", cwd=tmp_path)
    assert "--namespace" in run(command, "operator", "--help", cwd=tmp_path)


def test_wheel_and_git_install_the_same_files(from_wheel, from_git):
    def files(command):
        (package,) = command.parents[1].glob("lib/*/site-packages/ray_reaper")
        return {path.relative_to(package) for path in package.rglob("*") if "__pycache__" not in path.parts}

    assert files(from_wheel) == files(from_git)
    assert Path("py.typed") in files(from_wheel)


def test_demo_from_a_wheel_tells_its_story_and_leaves_nothing_behind(from_wheel, tmp_path):
    with DemoRun([from_wheel, "demo"], tmp_path) as demo:
        assert demo.ends_cleanly() == 0
        assert "would delete" in demo.output
        assert demo.output.count(") verified gone") == 6
        assert "6 clusters are gone" in demo.output and "9 clusters were never" in demo.output
    page = (tmp_path / "ray-reaper-demo.html").read_text()
    assert "The clusters that wasted most" in page and "ray-cluster-prototype" in page


def test_workflows_pass_actionlint():
    run(tool("actionlint"), *(ROOT / ".github" / "workflows").iterdir(), cwd=ROOT)
