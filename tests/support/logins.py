"""A person's login to Google, which expires: a file, and a token service on loopback."""

import itertools
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import parse_qs

from google.oauth2.credentials import Credentials

from tests.support.http_server import Reply, serving


@contextmanager
def logins(folder, monkeypatch):
    """Make each new connection to the emulated bucket read the file. Yield `expire` and `renew`."""
    file, valid, numbers = folder / "login", set(), itertools.count()

    def renew():
        valid.add(token := f"login-{next(numbers)}")
        file.with_suffix(".new").write_text(token)
        file.with_suffix(".new").replace(file)

    def answer(request):
        if parse_qs(request.body.decode())["refresh_token"][0] in valid:
            return Reply(body={"access_token": "made-here", "expires_in": 1})  # so that every call asks
        return Reply(400, {"error": "invalid_grant", "error_description": "Token has been expired"})

    with serving(answer) as url, monkeypatch.context() as patch:
        client = {"token_uri": url, "client_id": "id", "client_secret": "secret"}
        patch.setattr(
            "ray_reaper.store.bucket.AnonymousCredentials",
            lambda: Credentials(None, refresh_token=file.read_text(), **client),
        )
        renew()
        yield SimpleNamespace(expire=valid.clear, renew=renew)
