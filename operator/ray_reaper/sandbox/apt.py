"""Programs taken out of Debian's or Ubuntu's packages. This needs no root and starts no service."""

import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ray_reaper.sandbox.process import SandboxError


def unpack_promtool(prefix: Path) -> None:
    with _own_lists(prefix, "Homebrew has promtool in its prometheus package") as folder:
        # Releases after Debian 12 split it from the server.
        split = "promtool" in _apt(folder, "apt-cache", "pkgnames", "promtool").split()
        _apt(folder, "apt-get", "download", "promtool" if split else "prometheus")
        _run(folder, "dpkg-deb", "--extract", *folder.glob("*.deb"), "files")
        (prefix / "bin").mkdir()
        (folder / "files" / "usr" / "bin" / "promtool").rename(prefix / "bin" / "promtool")


def unpack_with_dependencies(packages: Sequence[str], prefix: Path) -> None:
    """Unpack packages, and those that they need which the system lacks, as if `prefix` were the root."""
    with _own_lists(prefix, f"put {', '.join(packages)} on PATH") as folder:
        flags = "--download-only", "--reinstall", "--no-install-recommends", "--yes"
        _apt(folder, "apt-get", "install", *flags, *packages)
        for archive in folder.glob("archives/*.deb"):
            _run(folder, "dpkg-deb", "--extract", archive, prefix)


@contextmanager
def _own_lists(prefix: Path, without_apt: str) -> Iterator[Path]:
    """The system's package lists may be missing or stale, and only root can update them."""
    if shutil.which("apt-get") is None:
        raise SandboxError(f"this system has no apt-get; {without_apt}")
    with TemporaryDirectory(dir=prefix) as name:
        folder = Path(name)
        for part in ("lists", "archives"):
            (folder / part / "partial").mkdir(parents=True)
        _apt(folder, "apt-get", "update")
        yield folder


def _apt(folder: Path, program: str, *arguments: str) -> str:
    options = f"Dir::State::Lists={folder / 'lists'}", f"Dir::Cache={folder}", "Debug::NoLocking=true"
    return _run(folder, program, *(f"--option={option}" for option in options), *arguments)


def _run(folder: Path, *command: str | Path) -> str:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)
    if result.returncode != 0:
        raise SandboxError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout
