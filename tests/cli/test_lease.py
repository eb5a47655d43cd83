import os
import pty
import select
import shlex
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from ray_reaper.cli.wrapper.family import session_of
from tests.support.stored import TIMEOUT, lease_state
from tests.support.wait import wait_for

SAYS_ITS_LEASE = 'echo "$RAY_REAPER_LEASE"; read line'
AS_INIT = ("unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc")
# It names each signal that it gets, and ends at SIGRTMAX, which is delivered after any that were pending.
NAMES_SIGNALS = """
import os, signal
wanted = {signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGRTMIN, signal.SIGRTMAX}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print(os.environ["RAY_REAPER_LEASE"], flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGRTMAX:
    print(signal.Signals(number).name, flush=True)
""".strip()


def python(code):
    return shlex.join([sys.executable, "-c", code])


def after(code):
    """Words that run the code, and then become the rest of the command line."""
    return [sys.executable, "-c", f"import os, signal, sys; {code}; os.execvp(sys.argv[1], sys.argv[1:])"]


def members(session):
    return [pid for pid in map(int, filter(str.isdigit, os.listdir("/proc"))) if session_of(pid) == session]


def children(pid):
    return [int(each) for each in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


@pytest.fixture
def wrapper(executable, directory_store):
    return [executable, "lease", "--store", directory_store.url]


@pytest.fixture
def start():
    """Start a process in a session of its own. Whatever is left in that session is killed afterwards."""
    started = []

    def run(words, **streams):
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE} | streams
        started.append(subprocess.Popen(words, text=True, start_new_session=True, **streams))
        return started[-1]

    yield run
    for process in started:
        with process:
            for pid in members(process.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


@pytest.fixture
def wrap(wrapper, start, directory_store):
    """Start the real command around a shell script, and return it once the script has named its lease."""

    def run(script, *options, before=(), **streams):
        process = start([*before, *wrapper, *options, "--", "sh", "-c", script], **streams)
        lease_id = process.stdout.readline().strip()
        process.state = lambda: lease_state(directory_store, lease_id)
        process.holders = lambda: directory_store.list_prefix(f"leases/{lease_id}/", 10, TIMEOUT)
        return process

    return run


def released(process):
    return wait_for(lambda: process.state() == "released", "the release")


def is_still_renewed(process):
    for _ in range(2):  # the first write might be the release
        before = process.holders()
        wait_for(lambda before=before: process.holders() != before, "a renewal")
    return process.state() != "released"


def test_the_command_runs_under_a_lease_and_its_streams_and_exit_code_are_its_own(wrap):
    process = wrap(f'{SAYS_ITS_LEASE}; echo "got $line"; exit 42')
    assert process.state() == "held"
    assert process.communicate("input\n")[0] == "got input\n"
    assert process.returncode == 42 and released(process)
    wait_for(lambda: not members(process.pid), "the holder's end")


def test_the_lease_is_held_through_the_clean_up_after_a_signal_to_every_process(wrap):
    process = wrap(f"trap 'echo cleaning; read line; exit 7' TERM; {SAYS_ITS_LEASE}", "--ttl", "1s")
    for pid in members(process.pid):  # as systemd does
        os.kill(pid, signal.SIGTERM)
    assert process.stdout.readline() == "cleaning\n" and is_still_renewed(process)
    process.communicate("\n")
    assert process.returncode == 7 and released(process)


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to the wrapper", "to its group"])
def test_each_signal_arrives_once(wrap, send):
    process = wrap(f"exec {python(NAMES_SIGNALS)}")
    for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGALRM", "SIGRTMIN"):  # the last is queued, never merged
        send(process.pid, getattr(signal, name))
        assert process.stdout.readline() == f"{name}\n"
    process.send_signal(signal.SIGRTMAX)
    assert (process.stdout.read(), process.wait()) == ("", 0)


@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT", "SIGPIPE"])
def test_the_wrapper_dies_by_the_commands_signal_and_releases_before_it_is_waited_for(wrap, name):
    process = wrap(SAYS_ITS_LEASE)
    os.killpg(process.pid, getattr(signal, name))
    assert released(process) and process.wait() == -getattr(signal, name)


def test_a_script_with_no_shebang_runs_with_the_callers_variables(wrapper, tmp_path):
    (script := tmp_path / "train.sh").write_text('echo "$1 $A ${LC_CTYPE-unset}"')
    script.chmod(0o755)
    assert subprocess.check_output([*wrapper, script, "a  b"], env={"A": "c"}) == b"a  b c unset\n"


def test_a_stopped_command_is_seen_to_stop_and_keeps_its_lease(wrap):
    process = wrap(SAYS_ITS_LEASE, "--ttl", "1s")
    os.killpg(process.pid, signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1]) and is_still_renewed(process)
    process.send_signal(signal.SIGCONT)
    process.communicate("\n")
    assert process.returncode == 0


@pytest.mark.parametrize("container", [(), AS_INIT], ids=["plain", "as init"])
def test_the_command_inherits_what_it_would_alone_and_nothing_more(wrapper, container):
    setting = after(
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN); signal.signal(signal.SIGHUP, signal.SIG_IGN);"
        "signal.signal(signal.SIGPIPE, signal.SIG_DFL); signal.signal(signal.SIGXFSZ, signal.SIG_DFL);"
        "signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1]); os.close(0); os.dup2(1, 9)"
    )
    for command in (
        ["grep", "-hE", "^Sig(Blk|Ign)|^[0-9]", "/proc/self/status", "/proc/thread-self/children"],
        ["ls", "/proc/self/fd", "/no-such-file"],
    ):
        alone, wrapped = (
            subprocess.run([*container, *setting, *words, *command], capture_output=True)
            for words in ((), wrapper)
        )
        assert alone.stdout and (wrapped.stdout, wrapped.returncode) == (alone.stdout, alone.returncode)
    assert wrapped.returncode == 2


@pytest.mark.parametrize("killer", [signal.SIGTERM, signal.SIGKILL], ids=lambda killer: killer.name)
def test_the_lease_is_held_while_the_python_of_a_killed_script_runs_on(wrap, killer):
    launcher = python("import os; print(os.environ['RAY_REAPER_LEASE'], flush=True); input()")
    process = wrap(f"{launcher}; echo never", "--ttl", "1s")
    process.send_signal(killer)
    assert process.wait() == -killer and is_still_renewed(process)
    process.communicate("\n")
    assert released(process)


def test_a_detached_descendant_holds_the_lease_but_keeps_no_pipe_open(wrap):
    orphan = "subprocess.Popen(['sleep', '600'], env={}, stdout=-3, stderr=-3, process_group=0)"
    script = f'echo "$RAY_REAPER_LEASE"; {python(f"import subprocess; print({orphan}.pid)")}'
    process = wrap(script, "--ttl", "1s", stderr=subprocess.STDOUT)
    pid = int(process.stdout.read())
    assert process.wait() == 0 and is_still_renewed(process)
    os.kill(pid, signal.SIGKILL)
    assert released(process)


def test_a_chain_of_short_lived_descendants_holds_it(wrap, tmp_path):
    step = "os.fork() and os._exit(0); time.sleep(0.002)"
    chain = f"import os, time\nwhile not os.path.exists('{tmp_path}/stop'): {step}"
    process = wrap(f'echo "$RAY_REAPER_LEASE"; {python(chain)}', "--ttl", "1s")
    try:
        assert process.wait() == 0 and is_still_renewed(process)
    finally:
        (tmp_path / "stop").touch()
    assert released(process)


def test_a_descendant_holds_it_only_until_it_leaves_the_session(wrap):
    daemon = python("import os; input(); os.setsid(); input()")
    process = wrap(f'echo "$RAY_REAPER_LEASE"; exec 3<&0; {daemon} <&3 &', "--ttl", "1s")
    assert process.wait() == 0 and is_still_renewed(process)
    print(file=process.stdin, flush=True)
    assert released(process)


def test_the_callers_other_processes_do_not_hold_it(wrap):
    caller = ["sh", "-c", '(sleep 600 &); "$@"; sleep 600', "-"]
    assert released(wrap('echo "$RAY_REAPER_LEASE"', before=caller))


def test_a_command_that_starts_a_session_is_followed_into_it(wrap):
    script = "echo \"$RAY_REAPER_LEASE\"; exec setsid sh -c 'exec 3<&0; read line <&3 &'"
    process = wrap(script, "--ttl", "1s", before=["sh", "-c", '"$@"; true', "-"])
    assert process.wait() == 0 and is_still_renewed(process)
    process.communicate("\n")
    assert released(process)


def test_an_outer_lease_is_held_while_a_process_runs_under_an_inner_one(wrap, wrapper):
    inner = shlex.join([*wrapper, "sh", "-c", "exec 3<&0; read line <&3 &"])
    process = wrap(f'echo "$RAY_REAPER_LEASE"; exec {inner}', "--ttl", "1s")
    assert process.wait() == 0 and is_still_renewed(process)
    process.communicate("\n")
    assert released(process)


def test_without_proc_an_orphan_of_the_session_is_found_unless_it_was_there_before(start):
    code = """
import os, subprocess
from ray_reaper.cli.wrapper.family import OrphanedFamily
orphan = lambda: int(subprocess.check_output("sleep 600 >&- & echo $!", shell=True))
os.setsid(), orphan()
family = OrphanedFamily()
print(family.descendant({1}), orphan() == family.descendant({1}))
"""
    # A process that is not the first, since the first one's children look like orphans.
    checker = f"import os\nif os.fork(): os.wait(); os._exit(0)\n{code}".replace("{1}", "{os.getsid(0)}")
    first = after("os.system(sys.argv[1]); os._exit(0)")
    assert start([*AS_INIT, *first, f"{python(checker)}; true"]).communicate()[0] == "None True\n"


def test_when_everything_is_killed_the_lease_lapses(wrap):
    process = wrap(SAYS_ITS_LEASE, "--ttl", "1s")
    for pid in sorted(members(process.pid), key=lambda pid: pid == process.pid):
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: process.state() == "lapsed", "the lapse")


def test_a_store_that_hangs_does_not_delay_the_return(executable, start, bucket_store, storage):
    words = [executable, "lease", "--store", bucket_store.url, "sh", "-c", SAYS_ITS_LEASE]
    process = start(words, stderr=subprocess.PIPE)
    lease_id = process.stdout.readline().strip()
    storage.hang()
    assert process.communicate("\n") == ("", "")
    storage.heal()
    wait_for(lambda: lease_state(bucket_store, lease_id) == "released", "the release")


@pytest.mark.parametrize("container", [(), AS_INIT], ids=["plain", "as init"])
def test_ctrl_c_arrives_once_at_a_launcher_that_wants_its_own_group(wrapper, start, container):
    launcher = f"import os\nif os.getsid(0) != os.getpid(): os.setpgrp()\n{NAMES_SIGNALS}"
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as screen:
        in_terminal = after("import fcntl, termios; os.getsid(0) == os.getpid() or os.setsid(); "
                            "fcntl.ioctl(0, termios.TIOCSCTTY, 0)")  # fmt: skip
        process = start([*container, *in_terminal, *wrapper, sys.executable, "-c", launcher], stdin=screen)
        process.stdout.readline()
        for pressed in (b"\x03", b"\x1a", b"\x03"):  # Ctrl-Z stops nothing where no shell could continue it
            keys.write(pressed)
            if pressed == b"\x03":
                assert select.select([process.stdout], [], [], TIMEOUT)[0], "Ctrl-C did not arrive"
                assert process.stdout.readline() == "SIGINT\n"
        os.kill(children(process.pid)[0] if container else process.pid, signal.SIGRTMAX)
        assert (process.stdout.read(), process.wait()) == ("", 0)


@pytest.mark.parametrize(("on_term", "code"), [("trap 'exit 7' TERM", 7), ("true", 143)])
def test_in_a_container_it_passes_a_signal_on_and_releases_before_the_container_ends(wrap, on_term, code):
    process = wrap(f"(true &); {on_term}; {SAYS_ITS_LEASE}", before=AS_INIT)
    [init] = children(process.pid)
    wait_for(lambda: len(children(init)) == 1, "the orphan to be reaped")
    os.kill(init, signal.SIGTERM)
    assert (process.wait(), process.state()) == (code, "released")


def test_it_loads_nothing_of_kubernetes_vertex_or_pydantic(executable, bucket_store):
    words = [sys.executable, "-v", executable, "lease", "--store", bucket_store.url, "true"]
    lines = subprocess.run(words, capture_output=True, text=True, check=True).stderr.splitlines()
    loaded = [line.split("'")[1] for line in lines if line.startswith("import '")]
    assert "google.cloud.storage" in loaded
    heavy = ("kubernetes", "kopf", "aiplatform", "vertex", "pydantic")
    assert [name for name in loaded if any(word in name for word in heavy)] == []


@pytest.mark.parametrize(("options", "state"), [((), "held"), (("--release",), "released")])
def test_a_joined_lease_is_released_only_if_asked(wrap, options, state):
    process = wrap('echo "$RAY_REAPER_LEASE"', "--id", "run", *options)
    wait_for(lambda: not members(process.pid), "the holder's end")
    assert (process.wait(), process.state()) == (0, state)


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        ((), 2, "no store is given"),
        (("--store", "gs:/acme"), 2, "is not a store"),
        (("--store", "typo"), 1, "has no store.json"),
        (("--store", "store", "--ttl", "2d"), 2, "to 24h"),
        (("--store", "store", "--id", "a/b"), 2, "is not a lease id"),
        (("--store", "store", ""), 2, "COMMAND is empty"),
    ],
)
def test_without_a_lease_the_command_is_not_run(
    executable, directory_store, tmp_path, options, code, message
):
    words = [executable, "lease", *options, "--", "touch", "ran"]
    result = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, message in result.stderr) == (code, True), result.stderr
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["store", "store.json"]


@pytest.mark.parametrize(
    ("before", "program", "code"), [((), "./missing", 127), ((), "/", 126), (AS_INIT, "missing", 127)]
)
def test_a_command_that_cannot_be_run_is_named(wrapper, before, program, code):
    result = subprocess.run([*before, *wrapper, program], capture_output=True, text=True)
    assert (result.returncode, f'"{program}" cannot be run' in result.stderr) == (code, True)
