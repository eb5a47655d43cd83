"""Why a Google API refused a call, and the fix. The same for every API, over gRPC or HTTP."""

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from ray_reaper.api.values.text import one_line
from ray_reaper.cloud.errors import (
    ApiDisabledError,
    BillingDisabledError,
    CloudError,
    DeniedError,
    LocationForbiddenError,
    TransientError,
)

if TYPE_CHECKING:
    from google.api_core.exceptions import GoogleAPICallError

SIGN_IN = (
    "run `gcloud auth application-default login`, point GOOGLE_APPLICATION_CREDENTIALS at a key file, "
    "or bind the service account with Workload Identity"
)

# gcloud's shared project. A person's calls count against it until they choose a quota project.
GCLOUD_PROJECT = "764086051850"
_SET_QUOTA_PROJECT = (
    "your credentials have no quota project, so they use gcloud's shared one: run "
    "`gcloud auth application-default set-quota-project PROJECT`, with a project that has the API on"
)

_OTHER_REGION = (LocationForbiddenError, "this project may not use the region: leave the region out")
_ORG_POLICY = (DeniedError, "an organisation policy forbids this use of {service}: ask its administrator")
_SUSPENDED = (DeniedError, "Google has suspended the project or its account: see the Cloud console")
_NO_PROJECT = (DeniedError, "check the project's spelling, and that it has not been deleted")
# By google.api.ErrorReason.
_REASONS: Mapping[str, tuple[type[CloudError], str]] = {
    "LOCATION_POLICY_VIOLATED": _OTHER_REGION,
    "LOCATION_ORG_POLICY_VIOLATED": _OTHER_REGION,
    "LOCATION_TAX_POLICY_VIOLATED": _OTHER_REGION,
    "SECURITY_POLICY_VIOLATED": (
        DeniedError,
        "VPC Service Controls stopped the call: run inside the perimeter, "
        "or add an ingress rule for this identity and {service}",
    ),
    "BILLING_DISABLED": (DeniedError, "link an open billing account to {project}"),
    "USER_PROJECT_DENIED": (
        DeniedError,
        "grant roles/serviceusage.serviceUsageConsumer on {project}, the credentials' quota project",
    ),
    "ACCESS_TOKEN_SCOPE_INSUFFICIENT": (
        DeniedError,
        "give the node or VM the cloud-platform scope, or use Workload Identity",
    ),
    "RESOURCE_USAGE_RESTRICTION_VIOLATED": _ORG_POLICY,
    "ENDPOINT_USAGE_RESTRICTION_VIOLATED": _ORG_POLICY,
    "ORG_RESTRICTION_VIOLATION": _ORG_POLICY,
    "CONSUMER_SUSPENDED": _SUSPENDED,
    "GCP_SUSPENDED": _SUSPENDED,
    "CONSUMER_INVALID": _NO_PROJECT,
    "RESOURCE_PROJECT_INVALID": _NO_PROJECT,
}
# BigQuery and Cloud Storage often send only these older reasons.
_OLDER_REASONS = {
    "accessNotConfigured": "SERVICE_DISABLED",
    "accountDisabled": "BILLING_DISABLED",
    "billingNotEnabled": "BILLING_DISABLED",
    "vpcServiceControls": "SECURITY_POLICY_VIOLATED",
}
# For an answer with no reason at all.
_PHRASES = {
    "SECURITY_POLICY_VIOLATED": re.compile(r"vpcServiceControls|VPC Service Controls"),
    "BILLING_DISABLED": re.compile(r"(?i)billing (?:to be enabled|is disabled|has not been enabled)"),
    "SERVICE_DISABLED": re.compile(r"(?:API|or it) is disabled"),
}
_NAMES_GCLOUD = re.compile(rf"project\S* ?{GCLOUD_PROJECT}\b")
# An exceeded quota or limit is also a 403, but no IAM grant would fix it.
_LIMIT = re.compile(r"(?i)exceeded|TooLarge")


def refusal(
    error: "GoogleAPICallError", cause: str, service: str, grant: str, project: Collection[str] = ()
) -> CloudError | None:
    """Return the error if Google refused us, or None if the call failed in some other way.

    `grant` is the fix if IAM refused. `project` is the id and number of the project asked about.
    """
    reason, metadata = _reason_of(error)
    consumer = one_line(metadata.get("consumer", "").removeprefix("projects/"), 100)
    if consumer == GCLOUD_PROJECT or (not consumer and _NAMES_GCLOUD.search(error.message)):
        return (TransientError if error.code == 429 else CloudError)(cause, _SET_QUOTA_PROJECT)
    if reason == "SERVICE_DISABLED":
        return _api_is_off(cause, service, one_line(metadata.get("service", service), 100), consumer, project)
    if reason in _REASONS:
        kind, fix = _REASONS[reason]
        if reason == "BILLING_DISABLED" and consumer and consumer in project:
            kind = BillingDisabledError
        whose = f"project {consumer}" if consumer else "the project"
        return kind(cause, fix.format(service=service, project=whose))
    if error.code == 401:
        return CloudError(cause, SIGN_IN)
    if error.code == 403 and not _LIMIT.search(reason):
        return DeniedError(cause, grant)
    return None


def token_fix(text: str) -> str:
    """Return the fix for a failure to get a token. google-auth gives Google's answer only as text."""
    if "SERVICE_DISABLED" in text and GCLOUD_PROJECT in text:
        return _SET_QUOTA_PROJECT
    if "SERVICE_DISABLED" in text and "iamcredentials" in text:
        return (
            "run `gcloud services enable iamcredentials.googleapis.com` in the project that the error names"
        )
    return SIGN_IN


def _api_is_off(cause: str, called: str, off: str, consumer: str, project: Collection[str]) -> CloudError:
    if not consumer:
        return CloudError(cause, f"run `gcloud services enable {off}` in the project that the error names")
    enable = f"run `gcloud services enable {off} --project {consumer}`"
    if consumer in project and off == called:
        return ApiDisabledError(cause, enable)
    # If the API is off in the quota project, every project gives this error, even one with clusters.
    return CloudError(cause, f"{enable} (it may be the credentials' quota project)")


def _reason_of(error: "GoogleAPICallError") -> tuple[str, Mapping[str, str]]:
    # Not `error.reason`, which fails on an answer over HTTP in google-api-core 2.30, the lowest allowed.
    for detail in error.details:
        if isinstance(detail, dict):
            if str(detail.get("@type")).endswith("google.rpc.ErrorInfo"):
                metadata = detail.get("metadata") or {}
                return str(detail.get("reason")), {key: str(value) for key, value in metadata.items()}
        elif type(detail).__name__ == "ErrorInfo":
            return detail.reason, detail.metadata
    older = next((str(each.get("reason")) for each in error.errors if isinstance(each, dict)), "")
    if older in _OLDER_REASONS:
        return _OLDER_REASONS[older], {}
    text = error.message[:2000] if error.code == 403 else ""
    return next((reason for reason, phrase in _PHRASES.items() if phrase.search(text)), older), {}
