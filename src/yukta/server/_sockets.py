"""Binding the server's port."""

import errno
import os
import socket
from contextlib import ExitStack
from ipaddress import ip_address

from yukta.model import Invalid, Unavailable
from yukta.settings import ServerSettings

_BACKLOG = 0xFFFF  # The kernel lowers it to its own limit.


def listen(settings: ServerSettings, has_a_key: bool) -> list[socket.socket]:
    """A socket for each address of the name. It blocks while the name is looked up."""
    try:
        return _listen(settings.address, settings.port, has_a_key)
    except (OSError, UnicodeError) as error:
        raise Unavailable(
            f"Cannot listen on {settings.address}:{settings.port}: {error}"
        ) from error


def _listen(name: str, port: int, has_a_key: bool) -> list[socket.socket]:
    found = socket.getaddrinfo(name, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    if not (has_a_key or all(ip_address(address[0]).is_loopback for *_, address in found)):
        raise Invalid(
            f"Refusing to listen on {name} without a key, since anyone who reached it could "
            "run workflows. Make one with `yukta key new`, or set YUKTA_API_KEY"
        )
    sockets = []
    with ExitStack() as on_failure:
        for family, kind, protocol, _, address in found:
            try:
                made = on_failure.enter_context(socket.socket(family, kind, protocol))
            except OSError as error:
                if error.errno == errno.EAFNOSUPPORT:  # A kernel without IPv6.
                    continue
                raise
            made.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if family == socket.AF_INET6:
                made.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            made.bind(address)
            made.listen(_BACKLOG)
            made.setblocking(False)
            sockets.append(made)
        if not sockets:
            raise OSError(errno.EAFNOSUPPORT, os.strerror(errno.EAFNOSUPPORT))
        on_failure.pop_all()
    return sockets
