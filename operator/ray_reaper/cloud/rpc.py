"""What Vertex AI and Resource Manager share: a gRPC channel, and translating its errors."""

from collections.abc import Awaitable, Collection
from dataclasses import dataclass
from typing import TypeVar

import grpc
from google.api_core.exceptions import GoogleAPICallError
from google.auth.transport.grpc import AuthMetadataPlugin

from ray_reaper.api.values.text import one_line
from ray_reaper.cloud.credentials import GoogleIdentity, token_request
from ray_reaper.cloud.errors import CloudError, NotFoundError, TransientError, UnansweredError
from ray_reaper.cloud.refusals import refusal, token_fix
from ray_reaper.cloud.tls import grpc_roots, tls_error

_T = TypeVar("_T")

_OPTIONS = (
    ("grpc.max_receive_message_length", 64 << 20),
    # With the default size, a long error text arrives as RESOURCE_EXHAUSTED, like a quota error.
    ("grpc.max_metadata_size", 1 << 20),
    # By default a channel that failed for a while waits up to two minutes before it tries again.
    ("grpc.max_reconnect_backoff_ms", 5000),
)


class Channels:
    """Opens channels to Google or, if one is named, to the emulator."""

    def __init__(self, identity: GoogleIdentity, emulator: str) -> None:
        self._identity = identity
        self._emulator = emulator
        self._security: grpc.ChannelCredentials | None = None
        self._open: dict[str, grpc.aio.Channel] = {}

    async def to(self, host: str) -> grpc.aio.Channel:
        host = self._emulator or host
        security = None if self._emulator else await self._channel_credentials()
        if host not in self._open:
            self._open[host] = (
                grpc.aio.secure_channel(host, security, _OPTIONS)
                if security
                else grpc.aio.insecure_channel(host, (*_OPTIONS, ("grpc.enable_http_proxy", 0)))
            )
        return self._open[host]

    async def close(self) -> None:
        while self._open:
            await self._open.popitem()[1].close()

    async def _channel_credentials(self) -> grpc.ChannelCredentials:
        # Not the clients' own create_channel, whose token refresh cannot be given a private CA.
        credentials = await self._identity.credentials()
        if self._security is None:
            tokens = AuthMetadataPlugin(credentials, token_request())  # type: ignore[no-untyped-call]
            self._security = grpc.composite_channel_credentials(
                grpc.ssl_channel_credentials(grpc_roots()), grpc.metadata_call_credentials(tokens)
            )
        return self._security


@dataclass(frozen=True, slots=True)
class GrpcApi:
    """The names and fixes that go into the errors of one of Google's APIs."""

    title: str
    service: str
    check_names: str  # the fix for a name that it does not know
    check_path: str  # the fix when it does not answer
    unserved: type[CloudError]  # the error to raise if the endpoint does not exist

    async def answer(self, call: Awaitable[_T], grant: str, project: Collection[str] = ()) -> _T:
        """Return the call's answer, or raise CloudError. `grant` and `project` are as for `refusal`."""
        try:
            return await call
        except GoogleAPICallError as error:
            raise self._translated(error, grant, project) from None

    def _translated(self, error: GoogleAPICallError, grant: str, project: Collection[str]) -> CloudError:
        code, text = error.grpc_status_code or grpc.StatusCode.UNKNOWN, one_line(error.message, 2000)
        cause = f"{code.name}: {text}"
        if refused := refusal(error, cause, self.service, grant, project):
            return refused
        match code:
            case grpc.StatusCode.NOT_FOUND:
                return NotFoundError(cause, self.check_names)
            case grpc.StatusCode.UNIMPLEMENTED:
                return self.unserved(cause, self.check_names)
            case grpc.StatusCode.INVALID_ARGUMENT:
                return CloudError(cause, self.check_names)
            case grpc.StatusCode.UNAVAILABLE if "metadata from plugin failed" in text:
                return tls_error(error, "Google's token service") or TransientError(cause, token_fix(text))
            case grpc.StatusCode.UNAVAILABLE:
                return tls_error(error, self.title) or UnansweredError(cause, self.check_path)
            case grpc.StatusCode.RESOURCE_EXHAUSTED:
                fix = f"raise the project's {self.title} request quota, or sweep less often"
                return TransientError(cause, fix)
            case grpc.StatusCode.ABORTED:
                return TransientError(cause)
            case (
                grpc.StatusCode.DEADLINE_EXCEEDED
                | grpc.StatusCode.CANCELLED
                | grpc.StatusCode.INTERNAL
                | grpc.StatusCode.UNKNOWN
            ):
                return UnansweredError(cause, self.check_path)
            case _:
                return CloudError(cause)
