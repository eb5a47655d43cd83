"""The way to the real services, with a key file made here. No call leaves the machine."""

import json

import grpc
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from ray_reaper.api.section import PolicyError
from ray_reaper.cloud.bigquery.client import RegistryClient
from ray_reaper.cloud.credentials import GoogleIdentity
from ray_reaper.cloud.errors import CloudError
from ray_reaper.cloud.ray.dashboard import DashboardClient
from ray_reaper.cloud.vertex import VertexClient
from ray_reaper.sweep.endpoints import Endpoints
from tests.support.http_server import Reply, serving
from tests.support.scene import NO_REGISTRY, cluster, policy

ACCOUNT = "reaper@acme-ml.iam.gserviceaccount.com"


@pytest.fixture
def token_replies(tmp_path, monkeypatch):
    """Makes a key file whose tokens come from a local server, which gives the replies put in this list."""
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    replies = []
    with serving(lambda _: replies.pop(0)) as url:
        account = {"type": "service_account", "project_id": "acme-ml", "client_email": ACCOUNT}
        (tmp_path / "key.json").write_text(
            json.dumps(account | {"private_key": key.decode(), "token_uri": url})
        )
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
        yield replies


def token(text, seconds=3600):
    return Reply(body={"access_token": text, "expires_in": seconds})


async def test_each_region_has_one_tls_channel_to_its_own_endpoint(token_replies, monkeypatch):
    targets, secure_channel = [], grpc.aio.secure_channel
    monkeypatch.setattr(
        grpc.aio,
        "secure_channel",
        lambda target, *args, **kwargs: targets.append(target) or secure_channel(target, *args, **kwargs),
    )
    vertex = VertexClient(GoogleIdentity(), emulator="")
    clients = [await vertex.client_for(region) for region in ("us-east4", "europe-west4", "us-east4")]
    assert targets == ["us-east4-aiplatform.googleapis.com:443", "europe-west4-aiplatform.googleapis.com:443"]
    assert clients[0].transport.grpc_channel.get_state() is grpc.ChannelConnectivity.IDLE
    await vertex.close()


async def test_bigquery_is_reached_as_the_key_files_account(token_replies):
    registry = RegistryClient(GoogleIdentity(), emulator="")
    client = await registry.client_for("other-project")
    assert (client.project, client._credentials.service_account_email) == ("other-project", ACCOUNT)
    assert client._connection.API_BASE_URL == "https://bigquery.googleapis.com"
    await registry.close()


async def test_a_dashboard_gets_a_token_that_is_refreshed_when_it_runs_out(token_replies, monkeypatch):
    token_replies += [token("first", seconds=1), token("second")]
    client, sent = DashboardClient(GoogleIdentity(), emulated=False), []

    async def record(session, base, headers, route, reading, parsing):
        sent.append((base, headers["Authorization"]))

    monkeypatch.setattr("ray_reaper.cloud.ray.dashboard.fetch", record)
    host = "a-dot-us-central1.aiplatform-training.googleusercontent.com"
    for _ in range(3):
        await client.ask(cluster(dashboard=host), timeout=5)
    await client.close()
    assert sent[:: len(sent) // 3] == [
        (f"https://{host}", f"Bearer {text}") for text in ("first", "second", "second")
    ]


@pytest.mark.parametrize(
    ("chosen", "expected"), [({"quota_project_id": "mine"}, "mine"), ({}, "764086051850")]
)
async def test_a_persons_calls_count_against_their_quota_project(tmp_path, monkeypatch, chosen, expected):
    person = {"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": "c"}
    (tmp_path / "person.json").write_text(json.dumps(person | chosen))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "person.json"))
    identity = GoogleIdentity()
    await identity.credentials()
    assert identity.quota_project() == expected


async def test_a_service_account_has_no_quota_project(token_replies):
    identity = GoogleIdentity()
    await identity.credentials()
    assert identity.quota_project() == ""


async def test_a_revoked_key_is_reported_with_the_fix(token_replies):
    token_replies.append(Reply(400, {"error": "invalid_grant"}))
    with pytest.raises(CloudError, match=r"invalid_grant.*Workload Identity"):
        await GoogleIdentity().token()


async def test_missing_credentials_are_reported_with_the_fix():
    with pytest.raises(CloudError, match=r"no Google credentials.*application-default login"):
        await VertexClient(GoogleIdentity(), emulator="").client_for("us-central1")


@pytest.mark.parametrize("endpoints", [Endpoints("127.0.0.1:1", ""), Endpoints("", "http://127.0.0.1:1")])
def test_an_emulator_is_never_mixed_with_a_real_service(endpoints):
    with pytest.raises(PolicyError, match="set both or neither"):
        endpoints.check(policy())
    endpoints.check(policy(**NO_REGISTRY, maxAge="1d"))
