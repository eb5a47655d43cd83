"""Every command, Python example and policy in the manual and the changelog works, against the demo's fleet.

A policy file that a command names, and that is not in the repository, is the demo's policy with a quota.
Output under a `$ ` prompt must be what the command prints, times aside; `...` stands for lines left out.
"""

import json
import logging
import os
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from ray_reaper.api.policy import PolicySpec
from ray_reaper.cli.main import main
from ray_reaper.policyfile.documents import read_documents
from ray_reaper.policyfile.manifests import read_manifests
from ray_reaper.sandbox.control_plane import ControlPlane
from ray_reaper.sandbox.demo import fleet, research
from ray_reaper.sandbox.vertex import Goes
from tests.support import manual
from tests.support.launcher_packages import launcher_packages
from tests.support.manual import timeless
from tests.support.wait import wait_for

POLICY = f"""\
{fleet.POLICY}  quota:
    us-central1: {{cpus: 240, NVIDIA_TESLA_T4: 13}}
    us-east4: {{cpus: 96, NVIDIA_TESLA_T4: 4}}
"""
PLACEHOLDERS = {"NAME": fleet.FLEET[0].name, "FILE": "policy.yaml", "PROJECT": fleet.PROJECT}
PAGES_WITH_NO_STORE = ("README.md", "command-line.md", "library.md")
STORE_MARKER = b'{"version": 1}'
NEVER_END = (["operator"], ["demo"])
SPEC_FIELDS = {field.alias for field in PolicySpec.model_fields.values()}
COMMANDS = list(manual.commands())


def each(examples):
    examples = list(examples)
    assert examples, "pytest would skip the test"
    return pytest.mark.parametrize("example", examples, ids=lambda example: example.where)


@pytest.fixture
def stage(vertex, bigquery, monkeypatch, tmp_path):
    """The demo's fleet, whose deletes take no time here, and a folder that looks like a clone."""
    quick = [replace(c, on_delete=Goes()) if isinstance(c.on_delete, Goes) else c for c in fleet.FLEET]
    monkeypatch.setattr(fleet, "FLEET", quick)
    monkeypatch.setenv("BIGQUERY_EMULATOR_HOST", bigquery.url)
    monkeypatch.setenv("SF_PROJECT_ID", fleet.PROJECT)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "manifests").symlink_to(manual.ROOT / "manifests")
    for name in (None, "ray_reaper", "ray_reaper.audit"):
        logger = logging.getLogger(name)
        monkeypatch.setattr(logger, "handlers", logger.handlers[:])
        monkeypatch.setattr(logger, "level", logger.level)
    registry = bigquery.registry(fleet.PROJECT, fleet.DATASET)
    try:
        with fleet.launched(vertex) as runs, research.launched(vertex):
            registry.add_runs(runs)
            yield
    finally:
        registry.client.delete_dataset(fleet.DATASET, delete_contents=True)


@pytest.fixture
def owners_desk(example, stage, storage, monkeypatch):
    """A store, a launcher, and the packages that launchers use."""
    storage.put("acme-ray-reaper", "store.json", STORE_MARKER)
    if not example.where.startswith(PAGES_WITH_NO_STORE):
        monkeypatch.setenv("RAY_REAPER_STORE", "gs://acme-ray-reaper")
    Path("train.sh").write_text('#!/bin/sh\ntest -n "$RAY_REAPER_LEASE"\n')
    Path("train.sh").chmod(0o755)
    for name, module in launcher_packages(storage).items():
        monkeypatch.setitem(sys.modules, name, module)


def local(word):
    """Move an absolute path into the test's folder, and make the policy file or the store that it names."""
    if word.startswith(("/", "~/")):
        word = str(Path.cwd() / word.lstrip("~/"))
        is_policy = word.endswith((".yaml", ".yml"))
        (Path(word).parent if is_policy else Path(word)).mkdir(parents=True, exist_ok=True)
        (Path(word) if is_policy else Path(word, "store.json")).write_bytes(
            POLICY.encode() if is_policy else STORE_MARKER
        )
    elif re.fullmatch(r"[\w.-]+\.ya?ml", word):
        Path(word).write_text(POLICY)
    return word


def test_every_link_leads_to_a_file_and_a_heading():
    dead = [
        f"{page.name} links to {target.name}#{anchor}"
        for page in manual.PAGES
        for target, anchor in manual.links(page)
        if not target.exists() or (anchor and anchor not in manual.anchors(target))
    ]
    assert dead == []


def test_the_readme_links_to_every_page():
    readme, *pages = manual.PAGES
    assert {page.resolve() for page in pages} <= {target for target, _ in manual.links(readme)}


def test_every_command_has_an_example():
    documented = {command.arguments[0] for command in COMMANDS if command.arguments}
    assert documented >= set(main.list_commands(None)) - {"operator", "demo"}


@each(command for command in COMMANDS if command.arguments[:1] not in NEVER_END)
@pytest.mark.timeout(120)
def test_command(example, stage, owners_desk):
    arguments = [local(PLACEHOLDERS.get(word.lstrip("$"), word)) for word in example.arguments]

    variables = {name: local(value) for name, value in example.variables.items()}
    if arguments[:1] == ["lease"]:  # it replaces the process that runs it
        executable = Path(sys.executable).with_name("ray-reaper")
        subprocess.run([executable, *arguments], env=os.environ | variables, check=True)
        return

    stdin = example.here_document or POLICY
    result = CliRunner().invoke(
        main, arguments, stdin, env=variables, prog_name="ray-reaper", catch_exceptions=False
    )

    shows_an_error = any(line.startswith("error:") for line in example.shown)
    assert shows_an_error or (result.exit_code != 2 and "error:" not in result.stderr), result.output
    printed = iter(map(timeless, result.output.splitlines()))
    for line in (line for line in example.shown if line.strip() not in ("", "...")):
        if timeless(line) not in printed:  # moves on through the output, so the order counts
            pytest.fail(f"the page shows\n{line}\nbut the command printed\n{result.output}", pytrace=False)


@each(manual.blocks("python", "py"))
def test_python_example(example, stage, owners_desk, caplog):
    text = example.text.replace('"NAME"', repr(PLACEHOLDERS["NAME"]))
    exec(compile(text, example.where, "exec"), {"__name__": "example"})
    assert "launch sweep failed" not in caplog.text


@each(manual.blocks("yaml", "yml"))
def test_yaml_block(example):
    """A whole policy must be valid, and so must some fields of a spec. Anything else need only be YAML."""
    data = example.text.encode()
    if re.search("^kind: RayReapPolicy$", example.text, re.MULTILINE):
        for manifest in read_manifests(data):
            manifest.check_name()
            PolicySpec.parse(manifest.raw_spec())
        return
    for document in read_documents(data):
        fields = document.get("spec") if list(document) == ["spec"] else document
        if isinstance(fields, dict) and set(fields) <= SPEC_FIELDS:
            base = research.POLICY if "scope" in fields else POLICY
            PolicySpec.parse(yaml.safe_load(base)["spec"] | fields)


def test_rollout_shows_the_example_policy_that_it_names():
    (shown,) = (block for block in manual.blocks("yaml") if block.where.startswith("rollout.md"))
    example = yaml.safe_load((manual.ROOT / "manifests/examples/company.yaml").read_bytes())
    assert yaml.safe_load(shown.text)["spec"] == example["spec"]


def shell_block(marker):
    (block,) = (block for block in manual.blocks("sh") if marker in block.text)
    return [shlex.split(line) for line in block.text.replace("\\\n", " ").splitlines() if line]


def test_changelogs_patches_remove_the_defaults_that_the_old_crd_saved_and_no_other_value():
    crds = manual.ROOT / "manifests/crd.yaml"
    old = next(yaml.safe_load_all(crds.read_bytes()))
    fields = old["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]
    fields["notify"]["properties"]["required"]["default"] = False
    fields["registry"]["properties"]["ignoredJobStatuses"]["default"] = []

    def policy(name, notify, registry):
        spec = {"project": "acme-ml", "regions": ["us-central1"], "warnBefore": "1h"}
        spec["notify"] = {"secretRef": {"name": "hook"}, **notify}
        spec["registry"] = {"dataset": "runs", **registry}
        return json.dumps(yaml.safe_load(POLICY) | {"metadata": {"name": name}, "spec": spec})

    def both_fields(text):
        spec = PolicySpec.parse(json.loads(text)["spec"])
        return spec.notify.required, spec.registry.ignored_job_statuses

    def stored(name):
        return both_fields(plane.kubectl("get", "rayreappolicy", name, "--output=json").stdout)

    def crd_has_no_defaults():
        created = plane.kubectl("create", "--dry-run=server", "-ojson", "-f-", stdin=policy("new", {}, {}))
        return both_fields(created.stdout) == (None, None)

    with ControlPlane() as plane:  # not the shared one, whose CRD other tests need
        plane.kubectl("apply", "--server-side", "-f-", stdin=json.dumps(old))
        wait_for(lambda: plane.kubectl("get", "rayreappolicies", check=False).returncode == 0, "the CRD")
        chosen = policy("chosen", {"required": True}, {"ignoredJobStatuses": ["QUEUED"]})
        for manifest in (policy("plain", {}, {}), chosen):
            plane.kubectl("apply", "-f-", stdin=manifest)
        plane.kubectl("apply", "--server-side", "-f", crds)
        wait_for(crd_has_no_defaults, "today's CRD")
        assert stored("plain") == (False, ())

        for name in ("plain", "chosen"):
            for _, *words in shell_block("patch rayreappolicy NAME"):
                names = {"NAME": name, "NAMESPACE": "default"}
                plane.kubectl(*(names.get(word, word) for word in words), check=name == "plain")

        assert (stored("plain"), stored("chosen")) == ((None, None), (True, ("QUEUED",)))


@pytest.mark.parametrize(("denied", "completes"), [(["one"], True), (["one", "other"], False)])
def test_cloud_run_job_logs_the_line_for_its_alert_unless_it_is_blind(
    denied, completes, vertex, storage, tmp_path
):
    folder = vertex.hierarchy.add_folder(research.FOLDER, f"organizations/{research.ORGANIZATION}")
    for project in ("one", "other"):
        vertex.hierarchy.add_project(f"acme-{project}", folder)
    for project in denied:
        vertex.hierarchy.deny(f"acme-{project}", "aiplatform.persistentResources.list")
    storage.put("acme-ray-reaper", "store.json", STORE_MARKER)
    (tmp_path / "policy.yaml").write_text(research.POLICY.replace("[all]", "[us-central1]"))
    (job,) = (words for words in shell_block("gcloud run jobs create") if "--args" in words)
    arguments = job[job.index("--args") + 1].replace("=/policy/", f"={tmp_path}/").split(",")

    executable = Path(sys.executable).with_name("ray-reaper")
    done = subprocess.run([executable, *arguments], capture_output=True, text=True)

    events = [json.loads(line).get("event") for line in done.stderr.splitlines()]
    assert (done.returncode, "sweep.completed" in events) == (1, completes), done.stderr
