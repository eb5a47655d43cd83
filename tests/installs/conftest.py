import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
REQUIREMENTS = ROOT / "requirements"
PIN_FILES = [REQUIREMENTS / "lowest.txt", *sorted((REQUIREMENTS / "launchers").glob("*.txt"))]
_BUILD_AFRESH = (f"--build-constraint={REQUIREMENTS / 'build.txt'}", "--refresh-package=ray-reaper")


class Environment:
    """A virtual environment that has the package and its dependencies, and nothing else."""

    def __init__(self, folder: Path):
        self._folder = folder

    def run(self, program, *arguments, exit_code=0):
        result = subprocess.run(
            [self._folder / "bin" / program, *arguments], cwd=self._folder, capture_output=True, text=True
        )
        assert result.returncode == exit_code, result.stdout + result.stderr
        assert "Traceback" not in result.stderr
        return result

    def json(self, *arguments):
        return json.loads(self.run("ray-reaper", *arguments, "-o", "json").stdout)


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], cwd=ROOT, check=True)


@pytest.fixture(scope="session", params=PIN_FILES, ids=lambda path: path.stem)
def environment(request, tmp_path_factory):
    """The package, installed without moving any version that the file's requirements resolve to."""
    folder = tmp_path_factory.mktemp(request.param.stem)
    resolved, target = folder / "resolved.txt", f"--python={folder / 'venv'}"
    uv("venv", f"--python={sys.executable}", folder / "venv")
    uv("pip", "compile", target, request.param, f"--output-file={resolved}")
    # As constraints, the launcher's pins bind without its own hundreds of megabytes being installed.
    uv("pip", "install", target, f"--constraint={resolved}", *_BUILD_AFRESH, ROOT)
    return Environment(folder / "venv")


@pytest.fixture(scope="session")
def install_launcher(tmp_path_factory):
    """Call it with a file's name in requirements/launchers/ and any further packages. It returns a bin/."""
    assert sys.version_info[:2] == (3, 11), "vertex_ray needs Python 3.11: make .venv with PYTHON=python3.11"

    @cache
    def install(launcher, *packages):
        folder = tmp_path_factory.mktemp(f"real-{launcher}")
        uv("venv", f"--python={sys.executable}", folder)
        pins = f"--requirement={REQUIREMENTS / 'launchers' / launcher}.txt"
        uv("pip", "install", f"--python={folder}", pins, *_BUILD_AFRESH, *packages)
        return folder / "bin"

    return install
