"""OpenTofu on a copy of terraform/, with Google's real provider mocked, so that nothing reaches a network."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from ray_reaper.sandbox.tools import conda_package, tool

SOURCE = Path(__file__).parents[2] / "terraform"
PROVIDER = "terraform-provider-google", "7.33.0"
ACCOUNT = "ray-reaper@acme-ml.iam.gserviceaccount.com"
# A mock makes up what Google would compute, and the provider's validators still check it.
MOCK = f"""
mock_provider "google" {{
  mock_resource "google_service_account" {{
    defaults = {{
      email  = "{ACCOUNT}"
      member = "serviceAccount:{ACCOUNT}"
      name   = "projects/acme-ml/serviceAccounts/{ACCOUNT}"
    }}
  }}
}}
"""


@dataclass
class Applied:
    resources: list[dict]
    outputs: dict[str, object]
    errors: str

    def all(self, kind):
        return [each["values"] for each in self.resources if each["type"] == f"google_{kind}"]

    def one(self, kind):
        (found,) = self.all(kind)
        return found


class Tofu:
    def __init__(self, home):
        self.root, self._home, self._ready = home / "terraform", home, set()
        shutil.copytree(
            SOURCE, self.root, ignore=shutil.ignore_patterns(".terraform*", "*.tfstate*", "*.tfvars")
        )
        self._mirror_the_provider()

    def run(self, *arguments, folder="."):
        # None of the developer's variables or settings, which may name credentials or a registry.
        env = {"HOME": str(self._home), "PATH": os.defpath, "NO_COLOR": "1"}
        env["GOOGLE_APPLICATION_CREDENTIALS"] = os.environ["GOOGLE_APPLICATION_CREDENTIALS"]
        command = [tool("tofu"), *arguments]
        return subprocess.run(command, cwd=self.root / folder, env=env, capture_output=True, text=True)

    def init(self, folder):
        if folder not in self._ready:
            # With -plugin-dir, no registry is asked.
            done = self.run("init", "-backend=false", f"-plugin-dir={self._home / 'mirror'}", folder=folder)
            assert done.returncode == 0, done.stderr
            self._ready.add(folder)

    def attempt(self, folder=".", **variables):
        self.init(folder)
        (self.root / folder / "case.tftest.hcl").write_text(f'{MOCK}\nrun "apply" {{}}\n')
        (file := self._home / "case.tfvars.json").write_text(json.dumps(variables))
        done = self.run("test", "-json", "-verbose", f"-var-file={file}", folder=folder)
        messages = list(map(json.loads, done.stdout.splitlines()))
        said = [each["diagnostic"] for each in messages if each["type"] == "diagnostic"]
        errors = "\n".join(f"{each['summary']}: {each['detail']}" for each in said) + done.stderr
        assert bool(errors) == bool(done.returncode), done.stdout[-2000:]
        state = next((each["test_state"]["values"] for each in messages if each["type"] == "test_state"), {})
        root = state.get("root_module", {})
        modules = [root, *root.get("child_modules", [])]
        resources = [each for module in modules for each in module.get("resources", [])]
        return Applied(
            resources, {name: each["value"] for name, each in state.get("outputs", {}).items()}, errors
        )

    def apply(self, folder=".", **variables):
        applied = self.attempt(folder, **variables)
        assert applied.errors == ""
        return applied

    def _mirror_the_provider(self):
        """The package files it under Terraform's address for it, and OpenTofu looks under its own."""
        (address,) = set(re.findall(r"provider\[(.+?)\]", self.run("providers").stdout))
        (program,) = conda_package(*PROVIDER).glob("plugins/*/hashicorp/google/*/*/*")
        folder = self._home / "mirror" / address / program.parents[1].name / program.parent.name
        folder.mkdir(parents=True)
        (folder / program.name).symlink_to(program)


@pytest.fixture(scope="session")
def tofu(tmp_path_factory):
    return Tofu(tmp_path_factory.mktemp("tofu"))
