"""What the Vertex stand-in accepts as a new persistent resource, and how that starts."""

import re
from dataclasses import dataclass
from typing import Any

from grpc import StatusCode

from ray_reaper.sandbox.vertex.fleet import Goes, OnDelete
from ray_reaper.sandbox.vertex.wire import StatusError

_NAME = re.compile(r"[a-z]([a-z0-9-]{0,61}[a-z0-9])?")
_LABEL_KEY = re.compile(r"[^\W\d_][\w-]{0,62}")
_LABEL_VALUE = re.compile(r"[\w-]{0,63}")


@dataclass(frozen=True)
class Provisions:
    """A created cluster is RUNNING after this many seconds."""

    after: float = 0
    dashboard: str | None = None
    on_delete: OnDelete = Goes()  # noqa: RUF009 (frozen)


def check_request(request: Any) -> None:
    """Raise what Vertex AI would for a raw CreatePersistentResourceRequest."""
    name, resource = request.persistent_resource_id, request.persistent_resource
    if not _NAME.fullmatch(name):
        raise _invalid(f"The id '{name}' must match {_NAME.pattern}.")
    for key, value in resource.labels.items():
        lower_case = (key + value).lower() == key + value
        if not (lower_case and _LABEL_KEY.fullmatch(key) and _LABEL_VALUE.fullmatch(value)):
            raise _invalid(f"The label {key}={value} may have only lower-case letters, digits, _ and -.")
    if not resource.resource_pools or not all(p.machine_spec.machine_type for p in resource.resource_pools):
        raise _invalid("There must be a resource pool, and each must have a machine type.")


def _invalid(message: str) -> StatusError:
    return StatusError(StatusCode.INVALID_ARGUMENT, message)
