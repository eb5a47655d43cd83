"""Which certificate authorities every client trusts, and what to say when TLS fails."""

import os
import re
import ssl
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import certifi

from ray_reaper.api.values.text import quoted
from ray_reaper.cloud.errors import CHECK_PATH, CloudError, UnansweredError

CA_FILE = "RAY_REAPER_CA_FILE"

_LARGEST_FILE = 4 << 20  # every public root together is under 1 MiB
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_TRUST = f"if a proxy or a private CA signs it, set {CA_FILE} to that CA's PEM file"
# gRPC gives its TLS failures, and those of a token's refresh, only as text.
_UNVERIFIED = re.compile(r"CERTIFICATE_VERIFY_FAILED|certificate verify failed")
_MISNAMED = re.compile(r"(?:Hostname|IP address) mismatch|not in peer certificate|Hostname Verification")
_OUT_OF_DATE = re.compile(r"certificate (?:has expired|is not yet valid)")
_BROKEN = re.compile(r"(?i:(?:ssl|tls) handshake failed)|\bSSLError\(")


def check_ca_file() -> None:
    """Raise CloudError if a private CA is named and cannot be used."""
    private_roots()


def private_roots() -> str:
    """Return the private CA's certificates as PEM, or nothing if none is named."""
    path = os.environ.get(CA_FILE, "").strip()
    return _read(path) if path else ""


def ssl_context() -> ssl.SSLContext:
    """Return the context for aiohttp. It is shared, so do not change it."""
    return _shared_context(private_roots())


def new_context(private: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    if private:
        # Python 3.13 and later refuse many proxies' CAs by default, although gRPC and curl accept them.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.load_verify_locations(certifi.where(), cadata=private)
    return context


_shared_context = cache(new_context)


def grpc_roots() -> bytes | None:
    """Return the roots for a gRPC channel, or None for gRPC's own."""
    if not (private := private_roots()):
        return None
    # Roots that are given to gRPC replace its own, so the usual ones go with them.
    usual = {
        os.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"),
        ssl.get_default_verify_paths().cafile,
        certifi.where(),
    }
    bundles = [Path(path).read_bytes() for path in usual if path and os.access(path, os.R_OK)]
    return b"\n".join([private.encode(), *bundles])


def tls_error(error: BaseException, peer: str) -> CloudError | None:
    """Return the TLS failure behind `error`, if any. It quotes nothing, since a URL can be a secret."""
    chain = list(_chain(error))
    text, failed = " ".join(map(str, chain)), f"TLS to {peer} failed"
    if _MISNAMED.search(text):
        return CloudError(f"{failed}: its certificate is for another name", "check the address and any proxy")
    if _OUT_OF_DATE.search(text):
        return CloudError(
            f"{failed}: its certificate is out of date", "renew it, or set this machine's clock"
        )
    if _UNVERIFIED.search(text):
        fix = f"check that {CA_FILE} holds the CA that signs it" if os.environ.get(CA_FILE) else _TRUST
        return CloudError(f"{failed}: its certificate is not trusted", fix)
    if _BROKEN.search(text) or any(isinstance(each, ssl.SSLError) for each in chain):
        # The request may already have been sent, so its effect is unknown.
        fix = "check that the address speaks TLS, and any proxy or firewall on the way"
        return UnansweredError(f"{failed}: the connection was broken off or is not TLS", fix)
    return None


def connection_error(error: BaseException, service: str) -> CloudError:
    """Return the error for an HTTP call to a Google service that got no reply."""
    cause = f"{service} did not answer ({type(error).__name__})"
    return tls_error(error, service) or UnansweredError(cause, CHECK_PATH)


def _chain(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    link: BaseException | None = error
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        # An event loop's "no data yet" is an SSLError, and can be the context of any later error.
        if not isinstance(link, ssl.SSLWantReadError | ssl.SSLWantWriteError):
            yield link
        link = link.__cause__ or link.__context__


@cache
def _read(path: str) -> str:
    def refused(why: str) -> CloudError:
        fix = "point it at a PEM file, whose certificates start with -----BEGIN CERTIFICATE-----, or unset it"
        return CloudError(f"{CA_FILE} names {quoted(path)}, which {why}", fix)

    if not os.path.isfile(path):
        raise refused("is not a file" if os.path.exists(path) else "does not exist")
    try:
        with open(path, "rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise refused(f"cannot be read ({error.strerror})") from None
    if len(content) > _LARGEST_FILE:
        raise refused(f"is over {_LARGEST_FILE >> 20} MiB")
    # Bundles often have comments between the certificates, which OpenSSL refuses unless they are ASCII.
    certificates = _CERTIFICATE.findall(content)
    begun = content.count(b"-----BEGIN CERTIFICATE-----")
    if not begun:
        raise refused("holds no PEM certificate")
    roots = b"\n".join(certificates).decode() + "\n"
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=roots)
    except ssl.SSLError:
        raise refused("holds a damaged certificate") from None
    if len(certificates) < begun:
        raise refused("holds a damaged certificate")
    return roots
