"""Real TLS on loopback, under a CA made here, with a key file whose tokens come from loopback too."""

import asyncio
import json
import os
from contextlib import asynccontextmanager, closing, suppress
from types import SimpleNamespace

import grpc
import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from ray_reaper.cloud.bigquery.client import RegistryClient
from ray_reaper.cloud.credentials import GoogleIdentity
from ray_reaper.cloud.errors import CloudError, NotFoundError, TransientError
from ray_reaper.cloud.projects import ProjectsClient
from ray_reaper.cloud.tls import CA_FILE, check_ca_file
from ray_reaper.cloud.vertex import VertexClient
from ray_reaper.cloud.webhook import Webhooks
from ray_reaper.sandbox.vertex import VertexServer
from tests.support.private_ca import PrivateCA
from tests.support.scene import policy

# A short key, because every client checks it again.
_KEY = rsa.generate_private_key(65537, 1024).private_bytes(
    serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
)


@asynccontextmanager
async def https(context, seen):
    async def answer(request):
        seen.append((request.path, request.headers.get("Authorization")))
        if request.path.startswith("/bigquery"):
            return web.json_response({}, status=404)
        return web.json_response({"access_token": "made-here", "expires_in": 3600})

    runner = web.ServerRunner(web.Server(answer), shutdown_timeout=0.01)  # 0 would mean no limit
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
    try:
        yield f"https://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@pytest.fixture
def ca(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name == CA_FILE]:
        monkeypatch.delenv(name)
    # Loading the machine's own roots for each client would be most of these tests' time.
    roots = str(PrivateCA(tmp_path, "machine").file)
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"):
        monkeypatch.setenv(name, roots)
    monkeypatch.setattr("certifi.where", lambda: roots)
    return PrivateCA(tmp_path)


@pytest.fixture
def google(tmp_path, monkeypatch):
    """Moves Google to loopback. `tokens` signs for the token service, or with None that is plain HTTP."""

    @asynccontextmanager
    async def serve(ca, tokens, **certificate):
        seen = []
        with VertexServer(grpc.ssl_server_credentials([ca.issue(**certificate)])) as vertex:
            async with (
                https(ca.server_context(**certificate), seen) as url,
                https(tokens and tokens.server_context(), seen) as token_url,
            ):
                key = {"type": "service_account", "client_email": "a@b.invalid", "private_key": _KEY.decode()}
                key["token_uri"] = token_url if tokens else token_url.replace("https", "http")
                (tmp_path / "key.json").write_text(json.dumps(key | {"project_id": "acme-ml"}))
                monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
                monkeypatch.setattr("ray_reaper.cloud.vertex._HOST", vertex.address)
                monkeypatch.setattr("ray_reaper.cloud.projects._HOST", vertex.address)
                monkeypatch.setattr("ray_reaper.cloud.bigquery.client._ENDPOINT", url)
                yield SimpleNamespace(url=url, seen=seen)

    return serve


async def call_vertex(google):
    client = VertexClient(GoogleIdentity(), "")
    try:
        assert await client.list_page("acme-ml", "us-central1", "", 20) == ([], "")
    finally:
        await client.close()


async def call_resource_manager(google):
    client = ProjectsClient(GoogleIdentity(), "")
    try:
        assert (await client.get_project("acme-ml", 20)).id == "acme-ml"
    finally:
        await client.close()


async def call_bigquery(google):
    client = RegistryClient(GoogleIdentity(), "")
    try:
        with pytest.raises(NotFoundError):
            await client.read(policy(), ["a"], 20)
    finally:
        await client.close()
    assert "Bearer made-here" in dict(google.seen).values()


async def call_token_service(google):
    assert await GoogleIdentity().token() == "made-here"


async def call_webhook(google):
    if failure := await Webhooks(emulated=False).post(f"{google.url}/secret-path", {}):
        assert "secret-path" not in str(failure) and "127.0.0.1" not in str(failure)
        raise CloudError(failure.cause, failure.fix)
    assert google.seen == [("/secret-path", None)]


SERVICES = [call_vertex, call_resource_manager, call_bigquery, call_webhook]
TRANSPORTS = [call_vertex, call_bigquery, call_webhook]


@pytest.mark.parametrize("call", [*SERVICES, call_token_service])
async def test_one_setting_makes_every_client_and_its_token_refresh_trust_the_ca(
    google, ca, monkeypatch, call
):
    ca.file.write_text(f"# Société Acme\n{ca.file.read_text()}", encoding="utf-8")
    monkeypatch.setenv(CA_FILE, str(ca.file))
    async with google(ca, tokens=ca) as served:
        await call(served)
    assert served.seen


@pytest.mark.parametrize("call", TRANSPORTS)
async def test_the_usual_roots_are_still_trusted(google, ca, tmp_path, monkeypatch, call):
    public = PrivateCA(tmp_path, "public")
    monkeypatch.setattr("certifi.where", lambda: str(public.file))
    monkeypatch.setenv(CA_FILE, str(ca.file))
    async with google(public, tokens=ca) as served:
        await call(served)
    assert served.seen


@pytest.mark.parametrize("call", TRANSPORTS)
async def test_the_ca_is_trusted_through_a_proxy_too(google, ca, monkeypatch, call):
    tunnels = []

    async def pipe(reader, writer):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)

    async def tunnel(reader, writer):
        port = int((await reader.readuntil(b"\r\n\r\n")).split()[1].rpartition(b":")[2])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        tunnels.append(asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer)))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv(CA_FILE, str(ca.file))
        async with google(ca, tokens=ca) as served:
            await call(served)
        for each in tunnels:
            each.cancel()
        await asyncio.gather(*tunnels, return_exceptions=True)
    assert len(tunnels) >= (1 if call is call_webhook else 2)  # the token's, and the call's


@pytest.mark.parametrize("call", SERVICES)
async def test_an_unknown_ca_is_named_with_the_setting_and_is_not_retried(google, ca, call):
    async with google(ca, tokens=None) as served:
        with pytest.raises(CloudError, match=rf"TLS to .* is not trusted.*set {CA_FILE}") as raised:
            await call(served)
    assert not isinstance(raised.value, TransientError) and "token service" not in str(raised.value)


@pytest.mark.parametrize("call", [call_vertex, call_bigquery, call_token_service])
async def test_an_untrusted_token_service_is_not_taken_for_bad_credentials(
    google, ca, tmp_path, monkeypatch, call
):
    monkeypatch.setenv(CA_FILE, str(ca.file))
    async with google(ca, tokens=PrivateCA(tmp_path, "other")) as served:
        with pytest.raises(CloudError, match=rf"TLS to Google's token service.*{CA_FILE} holds the CA"):
            await call(served)


@pytest.mark.parametrize("call", TRANSPORTS)
@pytest.mark.parametrize(
    ("certificate", "expected"), [({"host": "other.invalid"}, "another name"), ({"days": -1}, "out of date")]
)
async def test_a_private_ca_turns_off_no_other_check(google, ca, monkeypatch, call, certificate, expected):
    monkeypatch.setenv(CA_FILE, str(ca.file))
    async with google(ca, tokens=ca, **certificate) as served:
        with pytest.raises(CloudError, match=rf"TLS to .*{expected}"):
            await call(served)


async def test_a_server_that_does_not_speak_tls_is_named(google, ca, vertex, monkeypatch):
    async with google(ca, tokens=None) as served:
        monkeypatch.setattr("ray_reaper.cloud.vertex._HOST", vertex.address)
        monkeypatch.setattr("ray_reaper.cloud.bigquery.client._ENDPOINT", f"https://{vertex.address}")
        for call in (call_vertex, call_bigquery):
            with pytest.raises(TransientError, match="is not TLS"):
                await call(served)


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda file: file.unlink(), "does not exist"),
        (lambda file: (file.unlink(), file.mkdir()), "is not a file"),
        (lambda file: file.write_bytes(b""), "holds no PEM certificate"),
        (lambda file: file.write_bytes(_KEY), "holds no PEM certificate"),
        (lambda file: file.write_bytes(file.read_bytes().replace(b"\nMII", b"\nAAA")), "damaged"),
        (lambda file: file.write_bytes((file.read_bytes() * 2)[:-100]), "damaged"),
        (lambda file: file.write_bytes(bytes(5 << 20)), "over 4 MiB"),
    ],
)
def test_a_bad_file_is_refused_with_the_fix(ca, monkeypatch, spoil, expected):
    spoil(ca.file)
    monkeypatch.setenv(CA_FILE, str(ca.file))
    with pytest.raises(CloudError, match=rf"{CA_FILE} names .*{expected}.*point it at a PEM file"):
        check_ca_file()


@pytest.mark.parametrize("call", [*SERVICES, call_token_service])
async def test_with_a_bad_file_no_client_goes_on_without_it(google, ca, tmp_path, monkeypatch, call):
    monkeypatch.setenv(CA_FILE, str(tmp_path / "absent.pem"))
    async with google(ca, tokens=None) as served:
        with pytest.raises(CloudError, match="does not exist"):
            await call(served)
    assert served.seen == []
