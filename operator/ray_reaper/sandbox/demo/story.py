"""The demo from its opening to its end."""

import shlex
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ray_reaper.sandbox.chart import chart_path
from ray_reaper.sandbox.demo import fleet, narration, research, scenes
from ray_reaper.sandbox.demo.fleet import FLEET, POLICY_NAME
from ray_reaper.sandbox.demo.narration import heading, say
from ray_reaper.sandbox.demo.stage import Interrupted, Stage, set_stage
from ray_reaper.sandbox.pod import Pod, loopback_values, running_pod
from ray_reaper.sandbox.tools import tool

_NAMESPACE = "ray-reaper"


def tell() -> None:
    with _told():
        pass
    heading("Done, and everything is stopped. `ray-reaper demo --keep` stays up for you to explore.")


def tell_and_stay() -> None:
    with _told() as (stage, pod), suppress(Interrupted):
        _invite(stage, pod)
        while pod.process.running:
            time.sleep(0.5)
        raise pod.process.error("ended")
    heading("Everything is stopped.")


@contextmanager
def _told() -> Iterator[tuple[Stage, Pod]]:
    with set_stage() as stage:
        _introduce_fleet()
        with _install(stage) as pod:
            stage.fill_registry()
            for scene in (
                scenes.plan,
                scenes.near_miss,
                scenes.enforce,
                scenes.take_stock,
                scenes.write_page,
            ):
                scene(stage, pod)
            yield stage, pod


def _introduce_fleet() -> None:
    say(f"The project {fleet.PROJECT} has {len(FLEET)} Ray clusters:")
    narration.output("")
    for cluster in FLEET:
        narration.cluster(cluster.name, cluster.story)
    narration.output("")
    say(f"The project {research.PROJECT}, in the folder {research.FOLDER}, has {len(research.STORIES)} more:")
    narration.output("")
    for name, story in research.STORIES.items():
        narration.cluster(name, story)


@contextmanager
def _install(stage: Stage) -> Iterator[Pod]:
    heading("2. Install the operator")
    where = (f"--namespace={_NAMESPACE}", "--create-namespace")
    narration.command("helm", "install", "ray-reaper", "charts/ray-reaper", *where)
    stage.plane.helm("install", "ray-reaper", chart_path(), *where, *loopback_values())
    stage.plane.kubectl("wait", "--for=condition=Established", "crd", "--all")
    stage.plane.kubectl("config", "set-context", "--current", f"--namespace={_NAMESPACE}")
    say("There are no nodes here, so it runs as a process, with its pod's arguments and token.")
    with running_pod(stage.plane, _NAMESPACE, stage.variables) as pod:
        yield pod


def _invite(stage: Stage, pod: Pod) -> None:
    heading("Your turn. In another terminal:")
    variables = {
        "KUBECONFIG": str(stage.plane.kubeconfig),
        **stage.variables,
        "SF_PROJECT_ID": fleet.PROJECT,
        "SF_REGISTRY_DATASET_ID": fleet.DATASET,
        "SF_REGION": fleet.REGIONS[0],
    }
    programs = shlex.quote(f"{sysconfig.get_path('scripts')}:{tool('kubectl').parent}")
    lines = [
        *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
        f'export PATH={programs}:"$PATH"',
        "",
        f"kubectl describe rayreappolicy {POLICY_NAME}",
        f"kubectl edit rayreappolicy {POLICY_NAME}    # take the hold away",
        f"ray-reaper list --region {','.join(fleet.REGIONS)}",
        "ray-reaper report --by reason",
        f"curl http://127.0.0.1:{pod.port}/metrics",
        f"tail -f {shlex.quote(str(pod.process.log))}",
    ]
    narration.output("\n".join(["", *lines]))
    heading("Ctrl-C stops everything.")
