"""From the first plan to the report. Each scene raises SandboxError if what it shows is wrong."""

import json
import os
import signal
import subprocess
from pathlib import Path

from ray_reaper.api.status import Outcome, Reason
from ray_reaper.sandbox.demo import fleet, launcher, narration, research
from ray_reaper.sandbox.demo.fleet import FLEET
from ray_reaper.sandbox.demo.narration import heading, say
from ray_reaper.sandbox.demo.research import FORGOTTEN, LEASED, OPEN_NOTEBOOK, RESTING, WORKING_NOTEBOOK
from ray_reaper.sandbox.demo.stage import Stage
from ray_reaper.sandbox.demo.watching import Statuses, expect, until_no_faults, watch
from ray_reaper.sandbox.pod import ENTRYPOINT, Pod
from ray_reaper.sandbox.process import SandboxError

_PAGE = Path("ray-reaper-demo.html")

# Every cluster, with its reason in the first plan. None: no policy may select it.
_PLANNED = {cluster.name: cluster.reason for cluster in FLEET} | {
    FORGOTTEN: Reason.IDLE,
    RESTING: Reason.IDLE,
    LEASED: Reason.LEASE_HELD,
    OPEN_NOTEBOOK: Reason.CONNECTED_IDLE,
    WORKING_NOTEBOOK: Reason.BUSY,
}
_DELETES = {cluster.name: (cluster.reason, cluster.outcome) for cluster in FLEET if cluster.outcome} | {
    FORGOTTEN: (Reason.IDLE, Outcome.REAPED),
    LEASED: (Reason.LEASE_LAPSED, Outcome.REAPED),
    OPEN_NOTEBOOK: (Reason.CONNECTED_IDLE, Outcome.REAPED),
}
_REAPED = {name for name, (_, outcome) in _DELETES.items() if outcome is Outcome.REAPED}


def plan(stage: Stage, pod: Pod) -> None:
    heading("3. Apply two policies, which start as dry runs")
    say("One reads a project's registry of runs. The other covers a folder, and names no project or region.")
    policies = f"{fleet.POLICY}---\n{research.POLICY}"
    narration.side_by_side(fleet.POLICY, research.POLICY)
    _kubectl(stage, "apply", "-f", "-", stdin=policies)
    narration.output("")
    say("A verdict that is inferred, such as Idle, must be the same for three sweeps in a row...")

    def faults_in(statuses: Statuses) -> list[str]:
        found = {entry.name: entry.reason for status in statuses.values() for entry in status.plan}
        return [
            f"{name} is {found.get(name, 'missing')}, not {reason or 'left out'}"
            for name, reason in _PLANNED.items()
            if found.get(name) != reason
        ]

    statuses = watch(stage, pod, faults_in)
    _kubectl(stage, "get", "rayreappolicy")
    for name, status in statuses.items():
        assert status.summary is not None
        narration.output("")
        say(f"{name}: {status.summary.plan}")
        narration.output("")
        narration.plan(status.plan)


def near_miss(stage: Stage, pod: Pod) -> None:
    heading("4. The trial catches a near miss")
    say(f"The owner of {RESTING} comes back, and starts a job.")
    stage.research.start_job(RESTING)

    def faults_in(statuses: Statuses) -> list[str]:
        trial = statuses[research.POLICY_NAME].trial
        return [] if trial and trial.used_again else [f"the trial has not seen {RESTING} used again"]

    trial = watch(stage, pod, faults_in)[research.POLICY_NAME].trial
    assert trial is not None
    expect("near misses", [entry.name for entry in trial.used_again_clusters], [RESTING])
    narration.trial(trial)
    expect("deletes in a dry run", stage.vertex.deletes, [])


def enforce(stage: Stage, pod: Pod) -> None:
    heading("5. Lengthen idleTTL, turn the dry runs off, and kill a launcher")
    _patch(stage, fleet.POLICY_NAME, dryRun=False)
    _patch(stage, research.POLICY_NAME, dryRun=False, idleTTL="1d")
    narration.command("kill", "-9", str(stage.launcher.pid))
    os.kill(stage.launcher.pid, signal.SIGKILL)
    say(f"The launcher of {LEASED} cannot clean up, but its lease lapses in {launcher.TTL}.")
    narration.output("")
    say("Proven orphans go at once, and the others after three more sweeps. Each delete is then verified.")
    narration.output("")
    shown: set[tuple[str, Reason | None, Outcome | None]] = set()

    def show_progress(statuses: Statuses) -> list[str]:
        for entry in (entry for status in statuses.values() for entry in status.recent_deletes):
            if (seen := (entry.name, entry.reason, entry.outcome)) not in shown:
                shown.add(seen)
                narration.delete(entry)
        planned = {entry.name for status in statuses.values() for entry in status.plan}
        return [
            f"the delete of {name} for {reason} has not ended as {outcome}"
            for name, (reason, outcome) in _DELETES.items()
            if (name, reason, outcome) not in shown or name in planned & _REAPED
        ]

    watch(stage, pod, show_progress)
    _kubectl(stage, "get", "rayreappolicy")


def take_stock(stage: Stage, pod: Pod) -> None:
    heading("6. Take stock")
    expect("clusters left", stage.vertex.names(), sorted(_PLANNED.keys() - _REAPED))
    expect("clusters that were sent a delete", sorted(set(stage.vertex.deletes)), sorted(_DELETES))
    say(
        f"{len(_REAPED)} clusters are gone. {len(_PLANNED) - len(_DELETES)} clusters were never "
        "touched. The one that refused is reported as still billing, and is tried again at every sweep."
    )

    def not_in_history() -> list[str]:
        files = stage.store.glob("history/*/*.jsonl")
        lines = (json.loads(line) for file in files for line in file.read_bytes().splitlines())
        written = {line["name"] for line in lines if line.get("outcome") == Outcome.REAPED}
        return [f"the history has no delete of {name}" for name in _REAPED - written]

    until_no_faults(pod, not_in_history)
    arguments = ("report", "--assume", "7d")
    narration.command("ray-reaper", *arguments)
    # It writes straight to our output, since it draws its bars only on a terminal.
    _ray_reaper(stage, *arguments, stdout=None)


def write_page(stage: Stage, pod: Pod) -> None:
    heading("7. Write a page to forward")
    arguments = ("report", "-o", "html")
    narration.command("ray-reaper", *arguments, into=_PAGE.name)
    try:
        _PAGE.write_bytes(_ray_reaper(stage, *arguments, stdout=subprocess.PIPE))
    except OSError as error:
        raise SandboxError(
            f"cannot write {_PAGE.absolute()}: {error.strerror}. Run the demo in a folder of your own."
        ) from None
    say("It shows what was spent, how much of it was unused, and what each TTL would have saved. Open:")
    narration.output(_PAGE.absolute().as_uri())


def _ray_reaper(stage: Stage, *arguments: str, stdout: int | None) -> bytes:
    result = subprocess.run([*ENTRYPOINT, *arguments], env=os.environ | stage.variables, stdout=stdout)
    if code := result.returncode:
        raise SandboxError(f"The demo went wrong: `ray-reaper {arguments[0]}` exited with {code}.")
    return result.stdout


def _patch(stage: Stage, policy: str, **spec: object) -> None:
    patch = json.dumps({"spec": spec}, separators=(",", ":"))
    _kubectl(stage, "patch", "rayreappolicy", policy, "--type=merge", "-p", patch)


def _kubectl(stage: Stage, *args: str, stdin: str | None = None) -> None:
    narration.command("kubectl", *args)
    narration.table(stage.plane.kubectl(*args, stdin=stdin).stdout)
