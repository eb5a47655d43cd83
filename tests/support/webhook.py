"""A receiver of notices."""

from tests.support.http_server import Reply, Request, serving


class Webhook:
    """Records what is sent to `url`. Set `status`, `body`, `delay` or `redirect` to change the answer."""

    def __init__(self):
        self.status = 200
        self.body = "ok"
        self.delay = 0.0
        self.redirect: str | None = None
        self.first: list[Reply] = []  # answers to give, one each, before the usual one
        self.requests: list[Request] = []

    def __enter__(self):
        self._server = serving(self._answer)
        # As with Slack, the path is the secret, so that a test can look for it in logs.
        self.url = f"{self._server.__enter__()}/hooks/s3cret-path"
        return self

    def __exit__(self, *exc_info):
        self._server.__exit__(*exc_info)

    @property
    def posts(self) -> list:
        """The JSON body of each POST so far."""
        return [request.json for request in self.requests if request.method == "POST"]

    def _answer(self, request: Request) -> Reply:
        self.requests.append(request)
        if self.first:
            return self.first.pop(0)
        if self.redirect:
            return Reply(307, headers={"Location": self.redirect}, delay=self.delay)
        return Reply(self.status, self.body, delay=self.delay)
