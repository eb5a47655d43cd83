"""The programs that the sandbox and the tests run: from PATH if suitable, else installed in the cache."""

import asyncio
import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from ray_reaper.sandbox.apt import unpack_promtool
from ray_reaper.sandbox.cache import cache_dir, cached, is_cached
from ray_reaper.sandbox.process import Child, SandboxError

if TYPE_CHECKING:
    from rattler import Gateway


@dataclass(frozen=True)
class _Tool:
    pin: tuple[str, str] | None
    """The conda-forge package that has it, and the version to install. None for promtool."""
    suitable: tuple[str, ...]
    """The release series that will do from PATH."""
    version_arguments: tuple[str, ...] = ("--version",)


_TOOLS = {
    "etcd": _Tool(("etcd", "3.4.16"), ("3.4", "3.5", "3.6")),
    "kube-apiserver": _Tool(("kubernetes-server", "1.34.3"), ("1.34",)),
    "kube-controller-manager": _Tool(("kubernetes-server", "1.34.3"), ("1.34",)),
    "kube-scheduler": _Tool(("kubernetes-server", "1.34.3"), ("1.34",)),
    "kubelet": _Tool(("kubernetes-node", "1.34.3"), ("1.34",)),
    "kubectl": _Tool(("kubernetes-client", "1.34.3"), ("1.34",), ("version", "--client")),
    "helm": _Tool(("kubernetes-helm", "4.2.0"), ("4",), ("version", "--short")),
    # conda-forge's prometheus package holds the server alone.
    "promtool": _Tool(None, ("2", "3")),
    "actionlint": _Tool(("actionlint", "1.7.12"), ("1.7",)),
    "tofu": _Tool(("opentofu", "1.11.5"), ("1.11",), ("version",)),
    "buildah": _Tool(("buildah", "1.43.0"), ("1.43",)),
    "runc": _Tool(("runc", "1.4.1"), ("1.4",)),
    "bwrap": _Tool(("bubblewrap", "0.11.1"), ("0.8", "0.9", "0.10", "0.11")),
}
# kubernetes-server depends on this, for the kubelet, which most runs do not need.
_ONLY_IF_ASKED = {"kubernetes-node"}
_MAKING_GATEWAY = threading.Lock()


def tool(name: str) -> Path:
    """The path of a program, which is installed in the cache the first time if need be."""
    if name not in _TOOLS:
        raise ValueError(f"The sandbox has no tool {name!r}; it has {', '.join(_TOOLS)}.")
    wanted = _TOOLS[name]
    folder = "-".join(wanted.pin) if wanted.pin else name
    if not is_cached(folder) and (found := shutil.which(name)) and _is_suitable(found, wanted):
        return Path(found)
    by_hand = f"put {name} {' or '.join(f'{series}.x' for series in wanted.suitable)} on PATH"
    source = "from conda-forge" if wanted.pin else "with apt-get"
    install = partial(_install, name, *wanted.pin) if wanted.pin else unpack_promtool
    try:
        return cached(folder, install) / "bin" / name
    except Exception as error:
        raise SandboxError(
            f"{name} could not be installed {source} into {cache_dir()}: {error}\n"
            f"Try again with a network, set RAY_REAPER_CACHE to a folder that you can write to, or {by_hand}."
        ) from error


def fetch_tools(*names: str) -> None:
    """Install those of the programs that are missing, side by side."""
    with ThreadPoolExecutor(len(names)) as threads:
        list(threads.map(tool, names))


def prefetching(*names: str) -> Child:
    """Fetch them in another process, which can be stopped at once.

    `tool` waits for a program that is on its way. If the fetch fails, `tool` tries again and says why.
    """
    command = [sys.executable, "-P", "-m", __name__, *names]
    return Child("The download", command, log=Path(os.devnull), grace=0)


@cache
def _is_suitable(program: str, wanted: _Tool) -> bool:
    # gcloud's kubectl is a dispatcher: it asks the current cluster for its version, then runs another binary.
    if "google-cloud-sdk" in Path(program).resolve().parts:
        return False
    try:
        result = subprocess.run(
            [program, *wanted.version_arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=20,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return False
    output = result.stdout + result.stderr
    version = re.search(r"\d+\.\d+\.", output)
    if version is None or "dispatcher" in output:
        return False
    return any(version[0].startswith(f"{series}.") for series in wanted.suitable)


def conda_package(package: str, version: str) -> Path:
    """The prefix of a package that is not a program, which is installed in the cache the first time."""
    return cached(f"{package}-{version}", partial(_install_package, package, version))


def _install(name: str, package: str, version: str, prefix: Path) -> None:
    _install_package(package, version, prefix)
    if not (prefix / "bin" / name).exists():
        raise FileNotFoundError(f"{package} {version} has no {name} on this platform")


def _install_package(package: str, version: str, prefix: Path) -> None:
    import rattler

    with _MAKING_GATEWAY:
        gateway = _gateway(cache_dir())

    async def install() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"{package} =={version}"],
            gateway=gateway,
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        wanted = [record for record in records if record.name.normalized not in _ONLY_IF_ASKED - {package}]
        await rattler.install(wanted, prefix, cache_dir=cache_dir() / "packages", show_progress=False)

    # On another thread, since the caller's may already be running an event loop.
    with ThreadPoolExecutor(1) as thread:
        thread.submit(asyncio.run, install()).result()


@cache
def _gateway(folder: Path) -> "Gateway":
    """Shared, so that conda-forge's index is read once."""
    import rattler

    return rattler.Gateway(cache_dir=folder / "repodata")


if __name__ == "__main__":
    fetch_tools(*sys.argv[1:])
