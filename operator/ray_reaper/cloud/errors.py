"""The errors that the adapters raise. The subclass tells the caller what to do about it."""

from ray_reaper.api.values.text import one_line
from ray_reaper.core.evidence.failure import Failure

CHECK_PATH = "check the network path and Google's status page"


class CloudError(Exception):
    """A call failed, and trying again at once would not help."""

    def __init__(self, cause: str, fix: str = "") -> None:
        self.failure = Failure(one_line(cause, 400), fix)
        super().__init__(str(self.failure))


class TransientError(CloudError):
    """The call failed for now, and may succeed if it is retried."""


class UnansweredError(TransientError):
    """No answer came, so the call may or may not have taken effect."""


class NotFoundError(CloudError):
    """The service said that there is no such thing."""


class DeniedError(CloudError):
    """IAM, VPC Service Controls, an organisation's policy or billing refuses us."""


class BillingDisabledError(DeniedError):
    """Billing is off in the project that was asked about, as opposed to the credentials' quota project."""


class ApiDisabledError(CloudError):
    """The API is off in the project that was asked about, as opposed to the credentials' quota project."""


class LocationForbiddenError(CloudError):
    """The project may not use the region, or the service does not serve it."""
