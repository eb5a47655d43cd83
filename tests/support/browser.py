"""A real Chromium with no network: the one on PATH, or else Debian's, unpacked into the cache."""

import os
import shlex
import shutil
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from ray_reaper.sandbox.apt import unpack_with_dependencies
from ray_reaper.sandbox.cache import cached

# No flag stops all of Chromium's own traffic, but an empty network namespace does.
_CONFINED = '#!/bin/sh\nexec unshare --user --map-root-user --net {} "$@"\n'


@contextmanager
def chromium():
    program, variables = _program()
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        script = Path(folder, "chromium")
        script.write_text(_CONFINED.format(shlex.quote(str(program))))
        script.chmod(0o700)
        yield playwright.chromium.launch(
            executable_path=script, args=["--disable-gpu"], env=os.environ | variables
        )


def _program():
    if found := shutil.which("google-chrome") or shutil.which("chromium"):
        return found, {}
    root = cached("chromium", partial(unpack_with_dependencies, ["chromium"]))
    program = root / "usr/lib/chromium/chromium"
    assert program.exists(), "this system's packages have no Chromium: put chromium or google-chrome on PATH"
    libraries = {str(library.parent) for library in root.rglob("lib*.so*")}
    return program, {"LD_LIBRARY_PATH": ":".join(sorted(libraries))}
