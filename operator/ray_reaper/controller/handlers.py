"""The operator as a process. kopf starts it, tells it of each change to a policy, and stops it.

Only event handlers are used: a timer or a daemon would add a finalizer to every policy.
"""

import asyncio
import gc
import itertools
import logging
from contextlib import AsyncExitStack
from http import HTTPStatus
from typing import Any

import aiohttp
import kopf
from prometheus_client import disable_created_metrics

from ray_reaper._version import __version__
from ray_reaper.api.policy import GROUP, PLURAL, VERSION
from ray_reaper.api.values.text import one_line
from ray_reaper.backends.kube.api import PolicyRef
from ray_reaper.cloud.errors import CloudError
from ray_reaper.cloud.tls import check_ca_file
from ray_reaper.controller.http.health import Health
from ray_reaper.controller.http.metrics import Metrics
from ray_reaper.controller.http.server import serving
from ray_reaper.controller.kube.client import Client
from ray_reaper.controller.kube.login import Login, OperatorError
from ray_reaper.controller.manager import OperatorConfig
from ray_reaper.controller.replica import Replica
from ray_reaper.sweep.large_fleets import tune_interpreter
from ray_reaper.sweep.services import connect

_RETRY_AFTER = 2.0
logger = logging.getLogger(__name__)
_kopf_logger = logging.getLogger("kopf")


class _KopfLog(logging.Handler):
    """Logs each of kopf's own failures as one line. Failed requests are left to Health to report."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info:
            logger.error("kopf: %s", record.getMessage())


class _NoDiffBase(kopf.DiffBaseStorage):
    """Event handlers get no diff. To make one, kopf would copy the whole policy at each status write."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None: ...

    def store(self, **_: Any) -> None: ...


class Operator:
    def __init__(self, config: OperatorConfig, http_host: str, http_port: int) -> None:
        self._config = config
        self._address = http_host, http_port
        self._login = Login()
        self._stop = asyncio.Event()
        self._resources = AsyncExitStack()

    def run(self) -> None:
        """Return after SIGTERM or SIGINT. Raise OperatorError if it cannot start, or go on."""
        registry = kopf.OperatorRegistry()
        kopf.on.startup(registry=registry, errors=kopf.ErrorsMode.PERMANENT)(self._on_startup)
        kopf.on.login(registry=registry)(self._on_login)
        kopf.on.event(GROUP, VERSION, PLURAL, registry=registry)(self._on_event)
        kopf.on.cleanup(registry=registry, errors=kopf.ErrorsMode.PERMANENT)(self._on_cleanup)
        _kopf_logger.handlers, _kopf_logger.propagate = [logging.NullHandler()], False
        try:
            kopf.run(
                registry=registry,
                settings=_settings(),
                namespaces=self._config.tenants.namespaces,
                standalone=True,
                identity="ray-reaper",  # type: ignore[arg-type]  # its default needs a uid with a name
                stop_flag=self._stop,
            )
        except Exception as error:
            cause = error.__cause__ or error  # kopf wraps what a handler raises
            if isinstance(cause, OperatorError | CloudError):
                raise OperatorError(str(cause)) from None
            raise OperatorError(f"cannot go on, so start it again: {one_line(repr(cause), 300)}") from None

    async def _on_startup(self, **_: Any) -> None:
        await asyncio.sleep(0)  # kopf is still starting its own tasks, and warns if this fails before them
        config, enter = self._config, self._resources.enter_async_context
        disable_created_metrics()  # type: ignore[no-untyped-call]
        metrics = Metrics()
        try:
            self._api = await enter(await self._login.sign_in())
            check_ca_file()
            cloud = await enter(connect(config.endpoints))
            self._replica = Replica(config, Client(self._api), Client(self._api), cloud, metrics)
            self._health = Health(Client(self._api), config.tenants, self._replica)
            if self._address[1]:
                await enter(serving(*self._address, metrics.registry, self._health))
            gc.freeze()  # or each full collection would walk all that was imported, while every policy waits
            tune_interpreter()
            served, slots = ", ".join(config.tenants.namespaces), config.delete_slots
            logger.info("ray-reaper %s serves %s, with %d delete slots", __version__, served, slots)
            work = asyncio.create_task(self._work())
            self._resources.push_async_callback(asyncio.wait_for, work, None)
            # kopf looks for the CRD once, as soon as this returns.
            await self._health.crd_found.wait()
            _kopf_logger.addHandler(_KopfLog())  # not before: a failed start has its own message
        except BaseException:
            await self._on_cleanup()  # kopf cleans up only after a whole start-up
            raise

    async def _work(self) -> None:
        try:
            await self._replica.run(self._stop, self._health.run(), self._login.keep_fresh())
            logger.info("stopped")
        except Exception:
            logger.exception("the operator failed unexpectedly")
            raise
        finally:
            self._stop.set()

    async def _on_login(self, **_: Any) -> kopf.AiohttpSession:
        connector = aiohttp.TCPConnector(ssl=self._api.rest_client.ssl_context, limit=0)
        session = aiohttp.ClientSession(
            connector=connector, proxy=self._login.proxy, middlewares=[self._send]
        )
        return kopf.AiohttpSession(server=self._login.host, aiohttp_session=session)

    async def _send(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        """Sign kopf's request. kopf would end at a 404, but tries again after a lost connection."""
        if token := await self._login.get_api_key_with_prefix("BearerToken"):
            request.headers["Authorization"] = token
        request.server_hostname = self._login.tls_server_name
        response = await send(request)
        self._health.watch_answered(request.url.path, response.status)
        if response.status >= 300:
            response.close()
            if response.status == HTTPStatus.GONE and "continue" in request.url.query:
                # An expired page never comes back. At this error, kopf lists again from the first page.
                raise aiohttp.ClientPayloadError("the listing has expired")
            raise aiohttp.ClientConnectionError(response.status)
        return response

    async def _on_event(self, event: kopf.RawEvent, **_: Any) -> None:
        if manager := self._replica.manager:
            tell = manager.deleted if event["type"] == "DELETED" else manager.changed
            tell(PolicyRef.of(event["object"]))

    async def _on_cleanup(self, **_: Any) -> None:
        self._stop.set()
        await self._resources.aclose()


def _settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # it would need cluster-wide rights
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffBase()
    settings.persistence.progress_storage = kopf.MultiProgressStorage([])
    # Without end: one namespace that refuses its watch would otherwise stop the operator for all.
    settings.networking.error_backoffs = itertools.repeat(_RETRY_AFTER)
    settings.networking.request_timeout = 30
    settings.networking.connect_timeout = 5
    settings.watching.server_timeout = 300
    settings.watching.client_timeout = 330
    settings.watching.reconnect_backoff = _RETRY_AFTER
    settings.watching.chunk_size = 50
    settings.queueing.exit_timeout = 0.1
    # Ended by an error inside one watch, kopf can hang on the others. By then the Lease is released.
    settings.process.ultimate_exiting_timeout = 20
    return settings
