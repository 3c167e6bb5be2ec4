"""Where nodes may call, in whatever protocol."""

from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, ip_address, ip_network

from yukta.model import CallFailed

# Cloud providers hand out a machine's credentials on link-local addresses, and on these two.
_METADATA_SERVICES = {ip_address("fd00:ec2::254"), ip_address("100.100.100.200")}
_CARRYING_IPV4 = (ip_network("::ffff:0:0/96"), ip_network("64:ff9b::/96"))


def require_allowed(host: str, allowed_hosts: Collection[str]) -> None:
    """An empty list allows every host."""
    name = host.lower().removesuffix(".")
    if allowed_hosts and not any(fnmatchcase(name, each.lower()) for each in allowed_hosts):
        raise CallFailed(f"{name} is not in yukta.http.allowed-hosts", retryable=False)


def require_safe(host: str, addresses: Iterable[str]) -> None:
    """The caller must dial these addresses and not the name, whose answer could change."""
    for address in filter(_is_forbidden, addresses):
        raise CallFailed(
            f"{host} leads to {address}, a link-local or cloud metadata address, which is refused",
            retryable=False,
        )


def _is_forbidden(text: str) -> bool:
    address = ip_address(text)
    if any(address in network for network in _CARRYING_IPV4):
        address = IPv4Address(address.packed[-4:])
    return address.is_link_local or address in _METADATA_SERVICES
