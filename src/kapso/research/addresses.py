"""These checks decide which addresses research may connect to."""

import socket
from collections.abc import Sequence
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.request import getproxies, proxy_bypass

from anyio import to_thread
from httpx2 import URL

from kapso.models.providers import is_own_machine

_PORTS = {"http": 80, "https": 443}
_ALLOCATED_V6, _NAT64 = ip_network("2000::/3"), ip_network("64:ff9b::/96")
# Python's tables call these global: all of the first in older versions, and Azure's host agent.
_ALSO_PRIVATE = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


class Unreadable(Exception):
    """A page has to be skipped. The message gives the reason, and follows the page's address."""


def is_public(address: str) -> bool:
    """Return whether an IP address is on the public internet, also if IPv6 wraps an IPv4 one."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        translated = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None
        if inner := ip.ipv4_mapped or ip.sixtofour or translated:
            return is_public(str(inner))
        return ip in _ALLOCATED_V6 and ip.is_global
    return ip.is_global and not ip.is_multicast and not any(ip in net for net in _ALSO_PRIVATE)


def is_listed(url: URL, hosts: Sequence[str]) -> bool:
    """Return whether `url` matches one of `hosts`.

    Each is a host or host:port, and may hold `*`.
    """
    bracketed = f"[{url.host}]" if ":" in url.host else url.host
    names = (url.host, bracketed, f"{bracketed}:{url.port or _PORTS.get(url.scheme)}")
    patterns = [host.lower().replace("[", "[[]") for host in hosts]
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def same_host(one: URL, other: URL) -> bool:
    """Compare two hosts by name, since anyone can point a name of theirs at the same address."""
    return one.host == other.host or (is_own_machine(str(one)) and is_own_machine(str(other)))


def same_site(one: URL, other: URL) -> bool:
    """Compare the hosts and ports of two URLs. The usual ports of HTTP and HTTPS count as one."""
    return same_host(one, other) and one.port == other.port


async def public_addresses(url: URL) -> list[str]:
    """Look up the IP addresses of the host. Raises `Unreadable` unless all of them are public."""
    try:
        records = await to_thread.run_sync(
            socket.getaddrinfo, url.raw_host, None, 0, socket.SOCK_STREAM, abandon_on_cancel=True
        )
    except OSError:
        raise Unreadable("its host is unknown") from None
    addresses = list(dict.fromkeys(str(record[4][0]) for record in records))
    if not all(map(is_public, addresses)):
        raise Unreadable(f"{url.host} is private; to read it, add it to research.allow_hosts")
    return addresses


def proxy_for(url: URL) -> str | None:
    """Return the proxy that the environment sets for `url`, if any.

    The HTTP client cannot choose it, because it is given the checked IP address and not the host's
    name.
    """
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or is_own_machine(str(url)) or proxy_bypass(url.netloc.decode()):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
