"""Rewrites the files that are made from other sources. tests/test_generated.py fails when they drift."""

import subprocess
from pathlib import Path

import yaml

from ray_reaper.api.crd import build_crds
from ray_reaper.sandbox.tools import tool
from tools.reference import policy_page

ROOT = Path(__file__).resolve().parent.parent
NOTICE = "# Written by `make generate`. Do not edit.\n"


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def crd_yaml() -> str:
    return yaml.dump_all(build_crds(), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)


def operator_yaml() -> str:
    """Return the chart as its default values render it, without the CRD and with no trace of Helm."""
    command = [tool("helm"), "template", "ray-reaper", ROOT / "charts/ray-reaper", "--namespace=ray-reaper"]
    rendered = subprocess.check_output([*command, "--set=crds.enabled=false"], text=True)
    helms_own = ("# Source:", "app.kubernetes.io/managed-by:", "helm.sh/chart:")
    lines = (line for line in rendered.splitlines() if line and not line.lstrip().startswith(helms_own))
    return "".join(f"{line}\n" for line in lines)


def generated_files() -> dict[str, str]:
    """Return what each generated file should hold, by its path in the repository."""
    crd = NOTICE + crd_yaml()
    return {
        "manifests/crd.yaml": crd,
        "charts/ray-reaper/files/crd.yaml": crd,
        "manifests/operator.yaml": NOTICE + operator_yaml(),
        "docs/policy.md": policy_page(),
    }


def main() -> None:
    for path, text in generated_files().items():
        (ROOT / path).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
