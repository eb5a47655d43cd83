"""Signing in, and what bad start-up input is told."""

import asyncio
import json
import socket
import sys
from contextlib import asynccontextmanager

import certifi
import pytest
from click.testing import CliRunner
from kubernetes.aio.config import incluster_config

from ray_reaper.backends.kube.api import KubeError
from ray_reaper.cli.commands import operator
from ray_reaper.controller.kube import login
from ray_reaper.controller.kube.client import Client
from ray_reaper.controller.kube.leader import Elector
from tests.support.http_server import Reply, serving


@pytest.fixture
def kubeconfig(api_server, tmp_path, monkeypatch):
    def write(server=api_server[0], user=None, text=None):
        config = {
            "clusters": [{"name": "c", "cluster": {"server": server}}],
            "users": [{"name": "u", "user": user or {"token": "s3cret"}}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        (tmp_path / "config").write_text(json.dumps(config) if text is None else text)

    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    return write


@pytest.fixture
def start(monkeypatch):
    monkeypatch.setattr(operator, "configure_logs", lambda *_: None)
    return lambda *args: CliRunner().invoke(operator.command, args, catch_exceptions=False)


@pytest.mark.parametrize(
    ("namespaces", "said"),
    [
        ([], "Missing option '--namespace'"),
        (["a,b"], "not the name of one namespace: write team-a"),
        (["team-*"], "not the name of one namespace"),
        (["a="], "names no project"),
        (["a=p,,q"], "is not a Google Cloud project"),
        (["a=p", "a"], "given twice"),
    ],
)
def test_bad_namespace_is_wrong_usage(start, namespaces, said):
    result = start(*(f"--namespace={each}" for each in namespaces))
    assert result.exit_code == 2 and said in result.output


def test_no_kubernetes_names_the_fix(start, recwarn):
    result = start("--namespace=a")
    assert result.exit_code == 1 and "set KUBECONFIG" in result.output
    assert not [each for each in recwarn if each.category is RuntimeWarning]


@pytest.mark.parametrize("text", [None, "", "[]", "clusters: []", "token: s3cret: {"])
def test_missing_or_malformed_kubeconfig_is_named_and_not_quoted(start, kubeconfig, text):
    if text is not None:
        kubeconfig(text=text)
    result = start("--namespace=a")
    assert result.exit_code == 1 and "cannot be used" in result.output and "s3cret" not in result.output


def test_kubeconfig_never_leads_to_a_google_credential_lookup(start, kubeconfig):
    kubeconfig(user={"auth-provider": {"name": "gcp"}})
    assert "gke-gcloud-auth-plugin" in start("--namespace=a").output


def test_missing_ca_file_stops_the_start_and_is_named(start, kubeconfig, monkeypatch, tmp_path):
    kubeconfig()
    monkeypatch.setenv("RAY_REAPER_CA_FILE", str(tmp_path / "missing.pem"))
    result = start("--namespace=a", "--http-port=0")
    assert result.exit_code == 1 and "RAY_REAPER_CA_FILE" in result.output and "again" not in result.output


def test_port_in_use_names_the_fix(start, kubeconfig):
    kubeconfig()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = start("--namespace=a", f"--http-port={taken.getsockname()[1]}")
    assert result.exit_code == 1 and "in use; choose another" in result.output


@pytest.mark.parametrize("missing", ["kopf", "kubernetes.aio.client"])
def test_without_the_operator_extra_the_fix_is_one_line(start, monkeypatch, missing):
    for name in ("ray_reaper.controller.handlers", "ray_reaper.controller.kube.client"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setitem(sys.modules, missing, None)
    result = start("--namespace=a")
    (line,) = result.output.splitlines()
    assert result.exit_code == 1 and f"needs {missing}" in line and "pip install '.[operator]'" in line


def test_a_bug_in_the_work_ends_the_process_with_a_failure(start, kubeconfig, monkeypatch, caplog):
    async def broken(self):
        raise RuntimeError("a bug")

    kubeconfig()
    monkeypatch.setattr(Elector, "acquire", broken)
    result = start("--namespace=a", "--http-port=0")
    assert result.exit_code == 1 and "a bug" in result.output and "Traceback" in caplog.text


@asynccontextmanager
async def signed_in():
    config = login.Login()
    async with await config.sign_in() as api:
        renewing = asyncio.create_task(config.keep_fresh())
        yield Client(api)
        renewing.cancel()


@pytest.fixture
def api_server(monkeypatch):
    """Its URL, and the tokens that it was sent. They are renewed without a pause."""
    tokens = []
    monkeypatch.setattr(login, "_RENEW_EVERY", 0.01)
    with serving(lambda request: tokens.append(request.headers["Authorization"]) or Reply(200, {})) as url:
        yield url, tokens


async def call_until(client, condition):
    async with asyncio.timeout(30):
        while not condition():
            await client.get_lease("a", "b")


@pytest.mark.parametrize(
    "reply",
    [
        Reply(404, "a proxy's page"),
        Reply(200, "<html>"),
        Reply(503, {}),
        Reply(302, headers={"Location": "/elsewhere"}),
    ],
)
async def test_only_the_api_servers_own_not_found_means_no_pause(kubeconfig, reply):
    not_found = Reply(404, {"reason": "NotFound"})
    with serving(lambda request: reply if request.path.endswith("pause") else not_found) as url:
        kubeconfig(url)
        async with signed_in() as client:
            assert await client.get_config_map("a", "other") is None
            with pytest.raises(KubeError):
                await client.get_config_map("a", "ray-reaper-pause")


_PLUGIN = """
import json, pathlib, sys, time
folder, token = pathlib.Path(sys.argv[1]), "first"
if (folder / "ran").exists():
    (folder / "waiting").touch()
    deadline = time.monotonic() + 20
    while not (folder / "go").exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    token = "second" if (folder / "go").exists() else "the event loop stood still"
(folder / "ran").touch()
status = {"token": token, "expirationTimestamp": f"{2000 if token == 'first' else 2999}-01-01T00:00:00Z"}
print(json.dumps({"apiVersion": "v1", "kind": "ExecCredential", "status": status}))
"""


async def test_calls_go_on_while_a_slow_credential_plugin_renews_the_token(kubeconfig, api_server, tmp_path):
    url, tokens = api_server
    plugin = {"apiVersion": "v1", "command": sys.executable, "args": ["-c", _PLUGIN, str(tmp_path)]}
    kubeconfig(url, {"exec": plugin})
    async with signed_in() as client:
        await call_until(client, (tmp_path / "waiting").exists)
        await client.get_lease("a", "b")
        assert set(tokens) == {"Bearer first"}
        (tmp_path / "go").touch()
        await call_until(client, lambda: tokens[-1] != "Bearer first")
    assert tokens[-1] == "Bearer second"


async def test_token_file_is_read_again_even_after_it_was_missing(kubeconfig, api_server, tmp_path, caplog):
    url, tokens = api_server
    (tmp_path / "token").write_text("first\n")
    kubeconfig(url, {"tokenFile": "token"})
    async with signed_in() as client:
        (tmp_path / "token").unlink()
        await call_until(client, lambda: "could not be renewed" in caplog.text)
        (tmp_path / "token").write_text("second\n")
        await call_until(client, lambda: tokens[-1] != "Bearer first")
    assert set(tokens) == {"Bearer first", "Bearer second"}


async def test_proxy_for_google_is_not_used_for_kubernetes(kubeconfig, api_server, monkeypatch):
    url, tokens = api_server
    kubeconfig(url)
    with serving(lambda request: Reply(502)) as proxy:
        for name in ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"):
            monkeypatch.setenv(name, proxy)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        async with signed_in() as client:
            await client.get_lease("a", "b")
    assert tokens == ["Bearer s3cret"]


async def test_pod_signs_in_with_its_service_accounts_token(tmp_path, monkeypatch):
    (tmp_path / "token").write_text("first\n")
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", certifi.where())
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    config = login.Login()
    async with await config.sign_in() as api:
        assert config.host == "https://127.0.0.1:1"
        headers = (await api.param_serialize("GET", "/", auth_settings=["BearerToken"]))[2]
    assert headers["authorization"] == "bearer first"
