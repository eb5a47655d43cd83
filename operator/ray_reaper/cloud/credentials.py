"""Application Default Credentials, looked up only when a real service is about to be called."""

import asyncio
from functools import partial
from typing import Any, TypeVar

import google.auth
import google.auth.exceptions
import requests
from google.auth.credentials import Credentials
from google.auth.transport.requests import AuthorizedSession, Request
from google.oauth2.credentials import Credentials as UserCredentials
from requests.adapters import HTTPAdapter

from ray_reaper.cloud.calls.threads import in_thread
from ray_reaper.cloud.errors import CloudError, TransientError
from ray_reaper.cloud.refusals import GCLOUD_PROJECT, SIGN_IN, token_fix
from ray_reaper.cloud.tls import new_context, private_roots, tls_error

_S = TypeVar("_S", bound=requests.Session)

_SCOPES = ("https://www.googleapis.com/auth/cloud-platform",)
_REFRESH_TIMEOUT = 10


class GoogleIdentity:
    def __init__(self) -> None:
        self._credentials: Credentials | None = None
        self._lock = asyncio.Lock()

    async def credentials(self) -> Credentials:
        async with self._lock:
            if self._credentials is None:
                self._credentials = await in_thread(default_credentials)
            return self._credentials

    def quota_project(self) -> str:
        """Return the credentials' quota project.

        It is "" if each call counts against the project that it asks about, and before the first call.
        """
        if self._credentials is None:
            return ""
        default = GCLOUD_PROJECT if isinstance(self._credentials, UserCredentials) else ""
        return self._credentials.quota_project_id or default

    async def token(self) -> str:
        """Return an access token, refreshed if it is near its end."""
        credentials = await self.credentials()
        async with self._lock:
            if not credentials.valid:
                await in_thread(partial(_refresh, credentials))
            return str(credentials.token)


def default_credentials() -> Credentials:
    """Look up Application Default Credentials. This blocks."""
    try:
        credentials: Credentials = google.auth.default(scopes=_SCOPES, request=token_request())[0]
    except google.auth.exceptions.GoogleAuthError as error:
        raise tls_error(error, "Google's token service") or CloudError(
            f"no Google credentials: {error}", SIGN_IN
        ) from None
    return credentials


def authorized_session(credentials: Credentials) -> requests.Session:
    """Return a session for a Google client's `_http`. It and its token refreshes trust a private CA."""
    return _trusting(AuthorizedSession(credentials, auth_request=token_request()))  # type: ignore[no-untyped-call]


def token_request() -> Request:
    """Return the transport by which google-auth gets tokens."""
    return Request(_trusting(requests.Session()))


def auth_error(error: google.auth.exceptions.GoogleAuthError) -> CloudError:
    transient = isinstance(error, google.auth.exceptions.TransportError) or error.retryable
    return tls_error(error, "Google's token service") or (TransientError if transient else CloudError)(
        f"could not get a Google token: {error}", token_fix(str(error))
    )


def _refresh(credentials: Credentials) -> None:
    try:
        credentials.refresh(partial(token_request(), timeout=_REFRESH_TIMEOUT))  # type: ignore[no-untyped-call]
    except google.auth.exceptions.GoogleAuthError as error:
        raise auth_error(error) from None


def _trusting(session: _S) -> _S:
    if private_roots():
        session.mount("https://", _PrivateCAAdapter())
    return session


class _PrivateCAAdapter(HTTPAdapter):
    """Adds the private CA. `Session.verify` would drop the usual CAs, and REQUESTS_CA_BUNDLE overrides it."""

    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        # urllib3 changes the context, so it cannot be shared. It is made here since copies skip __init__.
        self._context = new_context(private_roots())
        super().init_poolmanager(*args, ssl_context=self._context, **kwargs)

    def proxy_manager_for(self, proxy: str, **kwargs: Any) -> Any:
        return super().proxy_manager_for(proxy, ssl_context=self._context, **kwargs)
