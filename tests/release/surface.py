"""The public surface as a user meets it, one fact to a line, so that a later version's can be a superset.

It runs on each release too (see record.py), so of the private modules it imports only the entry point.
"""

import inspect
import io
import json
import logging
from asyncio import sleep
from pathlib import Path

import click
import yaml
from click.testing import CliRunner
from grpc import StatusCode

import ray_reaper
from ray_reaper.cli.main import main
from tests.support.dashboard import Dashboard, job
from tests.support.launches import Launches
from tests.support.operator_cluster import Namespace, install_crd
from tests.support.operator_process import Operator
from tests.support.operator_rig import Rig

ROOT = Path(ray_reaper.__file__).parents[2]


def library():
    for name in ray_reaper.__all__:
        value = getattr(ray_reaper, name)
        yield name
        # The manual gives RayCluster fields only. Its methods serve the rules.
        if isinstance(value, type) and name != "RayCluster":
            yield from (f"{name}.{member}" for member in vars(value) if not member.startswith("_"))
        if isinstance(value, type) and issubclass(value, Exception):
            yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-2])
        elif callable(value):
            yield from _signature(name, value)
        elif name != "__version__":
            yield f"{name} = {value!r}"


def _signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    yield f"{name} requires {[each.name for each in parameters if each.default is each.empty]}"
    for position, each in enumerate(parameters):
        yield f"{name}({each.name})"
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{name}({each.name}) is at position {position}"
        if each.default is not each.empty:
            yield f"{name}({each.name}) defaults to {each.default!r}"


def flags():
    context = click.Context(main)
    commands = {f"ray-reaper {name}": main.get_command(context, name) for name in main.list_commands(context)}
    for name, command in ({"ray-reaper": main} | commands).items():
        yield name
        for parameter in command.params:
            info = parameter.to_info_dict()
            for flag in info["opts"] if isinstance(parameter, click.Option) else ["ARGUMENT"]:
                yield f"{name} {flag} takes {'no' if info.get('is_flag') else 'a'} value"
                yield from (f"{name} {flag} {choice}" for choice in info["type"].get("choices", ()))
                if info["multiple"] or info["nargs"] == -1:
                    yield f"{name} {flag} may be repeated"
                if not info["required"]:
                    yield f"{name} {flag} is optional"
                if isinstance(info["default"], str | int | float) and info["default"] is not False:
                    yield f"{name} {flag} defaults to {info['default']!r}"


def commands(vertex, registry):
    """Exit codes, and the keys of each JSON document and of the audit lines."""
    spec = {
        "project": "acme-ml",
        "regions": ["us-central1"],
        "registry": {"dataset": registry.dataset},
        "idleTTL": "1h",
        "quota": {"us-central1": {"cpus": 1000}},
    }
    head = {"apiVersion": "rayreaper.dev/v1alpha1", "kind": "RayReapPolicy", "metadata": {"name": "test"}}
    policy = json.dumps(head | {"spec": spec})
    launches = Launches(vertex, registry)
    with Dashboard() as idle, Dashboard(jobs=[job()]) as busy:
        launches.finished("one", dashboard=idle.url)
        launches.finished("two", dashboard=idle.url)
        launches.live(dashboard=busy.url)
        for line in (
            "list --project acme-ml",
            "validate -",
            "doctor --policy -",
            "fits --policy - --need cpus=1",
            "fits --policy - --need cpus=1001",
            "why sf-ray-live --policy -",
            "why sf-ray-absent --policy -",
            "remove sf-ray-live --policy - --yes",
            "remove sf-ray-one --policy - --yes",
            "reap-clusters --policy -",
            "reap-clusters --policy - --yes",
            "reap-clusters --policy - --region nowhere",
        ):
            yield from _run(line, policy)
    vertex.fail("list", StatusCode.PERMISSION_DENIED)
    yield from _run("reap-clusters --policy -", policy, ", denied")
    yield from _run("doctor --policy -", policy, ", denied")
    yield from _run("validate -", json.dumps(head | {"spec": spec | {"minAge": 30}}), ", invalid")
    yield from _run("reap-clusters --policy -", io.BufferedReader(_ControlC()), ", interrupted")


class _ControlC(io.RawIOBase):
    def readable(self):
        return True

    def readinto(self, buffer):
        raise KeyboardInterrupt


def _run(line, stdin, note=""):
    root, ours = logging.getLogger(), logging.getLogger("ray_reaper")
    before = root.handlers[:], root.level, ours.level
    try:
        result = CliRunner().invoke(main, [*line.split(), "-o", "json"], stdin, catch_exceptions=False)
    finally:
        root.handlers, root.level = before[:2]
        ours.setLevel(before[2])
    yield f"{line}{note}: exits with {result.exit_code}"
    yield from _keys(json.loads(result.stdout), f"{line}{note}: ")
    for audit in (json.loads(text) for text in result.stderr.splitlines() if text.startswith("{")):
        yield from _keys(audit, f"audit {audit['event']}: ")


def _keys(node, path):
    if isinstance(node, dict):
        for key, value in node.items():
            yield from _keys(value, f"{path}.{key}")
    elif isinstance(node, list):
        yield f"{path} is a list"
        for item in node:
            yield from _keys(item, f"{path}[]")
    else:
        yield path if node is None else f"{path} is a {type(node).__name__}"


def crd():
    """Policy and status fields, with the reason codes among their values, and kubectl's columns."""
    crds = yaml.safe_load_all((ROOT / "manifests/crd.yaml").read_text())
    (spec,) = (each["spec"] for each in crds if each["spec"]["names"]["kind"] == "RayReapPolicy")
    yield from (f"{key}: {value}" for key, value in spec["names"].items())
    for version in spec["versions"]:
        if version["served"]:
            yield f"{spec['scope']} {spec['group']}/{version['name']} with {list(version['subresources'])}"
            yield from _fields(version["schema"]["openAPIV3Schema"], "")
            for column in version["additionalPrinterColumns"]:
                where = "with -o wide" if column.get("priority") else "always"
                yield f"column {column['name']} shows {column['jsonPath']} {where}"


def _fields(schema, path):
    yield from (f"{path} may be {value}" for value in schema.get("enum", ()))
    if "default" in schema and not isinstance(schema["default"], dict):
        yield f"{path} defaults to {json.dumps(schema['default'])}"
    for name, field in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        if name not in schema.get("required", ()):
            yield f"{path}.{name} is optional"
        yield from _fields(field, f"{path}.{name}")
    for key, step in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            yield from _fields(schema[key], path + step)


def chart_values():
    chart = ROOT / "charts/ray-reaper"
    yield from _fields(json.loads((chart / "values.schema.json").read_text()), "")
    yield from _defaults(yaml.safe_load((chart / "values.yaml").read_text()), "")


def _defaults(node, path):
    if isinstance(node, dict) and node:
        for key, value in node.items():
            yield from _defaults(value, f"{path}.{key}")
    else:
        yield f"{path} defaults to {json.dumps(node)}"


async def notices_and_metrics():
    """Those of a policy with one cluster reaped, one stuck and one planned. It needs a virtual clock."""
    rig = Rig()
    rig.kube.secrets["ray-reaper/hook"] = {"url": b"https://hooks.invalid/reaper"}
    rig.orphan()
    rig.orphan("stuck")
    rig.headerless()
    rig.headerless("unmanaged", labels={})

    def let_one_linger(call):
        if call.method == "delete":
            rig.world.delete_takes = None if call.subject == "sf-ray-stuck" else 0

    rig.world.before_call = let_one_linger
    rig.start()
    rig.apply(notify={"secretRef": {"name": "hook"}, "format": "json"}, warnBefore="1h")
    await sleep(600)
    rig.headerless("later")
    rig.edit(notify={"secretRef": {"name": "hook"}, "format": "slack"})
    await sleep(120)
    facts = [fact for post in rig.posts for fact in _keys(json.loads(json.dumps(post)), "notice ")]
    for family in rig.metrics.registry.collect():
        for sample in family.samples if family.name.startswith("ray_reaper_") else ():
            if not sample.name.endswith("_created"):
                facts.append(f"{family.type} {sample.name}{{{','.join(sorted(sample.labels))}}}")
    await rig.kill()
    return facts


def routes(plane, vertex):
    install_crd(plane)
    env = {"VERTEX_EMULATOR_HOST": vertex.address}
    with Namespace(plane) as home, Operator(home.kubeconfig, home.name, env=env) as operator:
        operator.wait_ready()
        return [f"GET {path} answers {operator.get(path)[0]}" for path in ("/healthz", "/readyz", "/metrics")]
