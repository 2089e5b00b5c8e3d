"""Connection settings that come from the machine: the proxy, trusted certificates and keepalive."""

import logging
import os
import socket
import sys
from functools import cache
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult

if TYPE_CHECKING:
    from ssl import SSLContext

log = logging.getLogger("callsheet")

# OpenSSL reads the first two. People behind a private authority often have only the others set,
# for requests, curl or the AWS tools.
_CA_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
)
_KEEPALIVE_SECONDS = 60


def proxy_for(url: SplitResult) -> str | None:
    """The URL of the proxy that the environment names for `url`, if any."""
    from urllib.request import getproxies, proxy_bypass

    proxy = getproxies().get(url.scheme)
    if not proxy or proxy_bypass(url.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def is_this_machine(url: SplitResult) -> bool:
    try:
        address = ip_address(url.hostname or "")
    except ValueError:
        return url.hostname == "localhost"
    return address.is_loopback or address.is_unspecified  # servers print 0.0.0.0 as their address


def tls_context() -> "SSLContext":
    """Trusts the system's authorities, and any that the environment names now. It reads files."""
    return _tls_context(tuple((n, os.environ[n]) for n in _CA_VARIABLES if os.environ.get(n)))


@cache
def _tls_context(named: tuple[tuple[str, str], ...]) -> "SSLContext":
    import ssl

    if sys.platform == "darwin":
        # OpenSSL does not read the keychain, and python.org's builds come with no roots at all.
        import truststore

        context: SSLContext = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        context = ssl.create_default_context()
    for variable, path in named:
        try:
            context.load_verify_locations(*((None, path) if "DIR" in variable else (path,)))
        except OSError as error:
            log.warning("%s names no file of PEM certificates: %s", variable, error)
    context.set_alpn_protocols(["http/1.1"])
    return context


def keepalive_socket(address: tuple[Any, ...]) -> socket.socket:
    """A socket that sends probes while a model thinks, so that no NAT drops it as idle."""
    made = socket.socket(*address[:3])
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):  # the second is for macOS
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE_SECONDS)
    return made
