"""Fetches containerd, and builds the images for it. `python -m tests.pod` runs this in isolation.

No image registry is used: the Dockerfile's base is the smallest Debian that has Python.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from ray_reaper.sandbox.apt import unpack_with_dependencies
from ray_reaper.sandbox.cache import cache_dir, cached
from ray_reaper.sandbox.process import SandboxError
from ray_reaper.sandbox.tools import tool

_SUITE = "bookworm"
_PACKAGES = (
    "catatonit",
    "containerd",
    "containernetworking-plugins",
    "debian-archive-keyring",
    "debootstrap",
    "iproute2",
    "netavark",
)


def programs():
    """The root of Debian's packages, unpacked."""

    def unpack(prefix):
        _say(f"Downloading {', '.join(_PACKAGES)}")
        unpack_with_dependencies(_PACKAGES, prefix)

    return cached("programs", unpack)


def programs_environment():
    root = programs()
    folders = (root / folder for folder in ("usr/bin", "usr/sbin", "bin", "sbin"))
    return os.environ | {
        "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, root.glob("**/lib/*-linux-gnu"))),
    }


def pause_image():
    """The archive of the container that holds a pod's namespaces."""

    def build(folder):
        with TemporaryDirectory() as context:
            shutil.copy(programs() / "usr/bin/catatonit", context)
            steps = 'FROM scratch\nCOPY catatonit /\nUSER 65535\nENTRYPOINT ["/catatonit", "-P"]\n'
            Path(context, "Dockerfile").write_text(steps)
            _build(context, folder)

    return cached("pause", build) / "image.tar"


def operator_image(source):
    """The archive of what a checkout's Dockerfile builds. It is built again only if its files change."""
    return cached(f"image-{_digest(source)}", partial(_build_operator, source)) / "image.tar"


def _digest(source):
    """Of the files that reach the build."""
    allowed = [line[1:] for line in (source / ".dockerignore").read_text().splitlines() if line[:1] == "!"]
    digest = hashlib.sha256()
    for name in ("Dockerfile", ".dockerignore", *allowed):
        for path in (source / name, *sorted((source / name).rglob("*"))):
            within = path.relative_to(source)
            if path.is_file() and not {"__pycache__", "sandbox"} & set(within.parts):
                digest.update(f"\0{within}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def _build_operator(source, folder):
    base = cached(f"base-{_SUITE}", _build_base) / "image.tar"
    _say(f"Building the Dockerfile in {source}")
    base_id = _buildah("pull", "--quiet", f"docker-archive:{base}").split()[-1]
    with TemporaryDirectory() as name:
        # pip gets this machine's mirror and roots of trust in mounts, which leave nothing in the image.
        index = os.environ.get("UV_DEFAULT_INDEX")
        Path(name, "pip.conf").write_text(
            "[global]\ncert = /run/roots.crt\n" + (f"index-url = {index}\n" if index else "")
        )
        mounts = f"{name}/pip.conf:/etc/pip.conf", "/etc/ssl/certs/ca-certificates.crt:/run/roots.crt:ro"
        _build(source, folder, f"--build-arg=BASE_IMAGE={base_id}", *(f"--volume={each}" for each in mounts))


def _build_base(folder):
    _say(f"Making a base image of Debian {_SUITE}")
    shared = programs() / "usr/share"
    with TemporaryDirectory() as context:
        _run(
            "debootstrap",
            "--variant=minbase",
            "--include=ca-certificates,python3-venv",
            f"--keyring={shared}/keyrings/debian-archive-keyring.gpg",
            _SUITE,
            f"{context}/root",
            DEBOOTSTRAP_DIR=f"{shared}/debootstrap",
            container="lxc",  # It then makes no device files, which a user namespace may not.
        )
        shutil.rmtree(f"{context}/root/var/cache/apt")
        steps = "FROM scratch\nCOPY root /\nENV PATH=/usr/local/bin:/usr/sbin:/usr/bin\n"
        Path(context, "Dockerfile").write_text(steps)
        _build(context, folder)


def _build(context, folder, *flags):
    image = f"localhost/{folder.name}"
    _buildah("bud", "--isolation=chroot", "--network=host", f"--tag={image}", *flags, context)
    _buildah("push", image, f"docker-archive:{folder / 'image.tar'}:{image}:latest")


def _buildah(command, *arguments):
    policy = Path("/tmp/policy.json")  # Every image is one that was made here, and none is signed.
    policy.write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    helpers = str(programs() / "usr/lib/podman")  # It wants netavark, even when it makes no network.
    flags = "--storage-driver=vfs", f"--signature-policy={policy}"
    return _run(tool("buildah"), command, *flags, *arguments, CONTAINERS_HELPER_BINARY_DIR=helpers)


def _run(*command, **variables):
    env = programs_environment() | variables
    result = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        tail = result.stdout.splitlines()[-30:]
        raise SandboxError("\n  ".join([f"{' '.join(map(str, command))} failed. Its output ends:", *tail]))
    return result.stdout


def _say(text):
    print(text, file=sys.stderr)


def main(sources):
    try:
        pause_image()
        wanted = {operator_image(source).parent for source in sources}
    except SandboxError as error:
        sys.exit(str(error))
    for lock in cache_dir().glob("image-*.lock"):
        if (folder := lock.with_suffix("")) not in wanted:
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink()


if __name__ == "__main__":
    main(map(Path, sys.argv[1:]))
