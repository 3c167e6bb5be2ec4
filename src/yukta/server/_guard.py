"""Who may come in at all: the checks on a request's path, address, Host, Origin and key."""

import re
from collections.abc import Mapping
from ipaddress import ip_address

from hypercorn.typing import HTTPScope

from yukta.model import Forbidden, Invalid, quoted
from yukta.service import Caller, Keyring
from yukta.settings import Settings

from ._sign_ins import SignIns

MCP_PATHS = frozenset({"/mcp", "/sse"})
HEALTH_PATH = "/actuator/health"

_KEYED_PATH = re.compile(r"/(api|actuator)(/|$)")
_HOOK_PATH = re.compile(r"/hooks/[^/]+/[^/]+")
_AMBIGUOUS_PATH = re.compile(rb";|//|\.\.|\\|%(2[5ef]|5c)", re.IGNORECASE)
_PORT = re.compile(r":\d*$")
_PROXY_HEADER = re.compile(
    rb"forwarded|via|x-forwarded(-.*)?|x-original-.*|x-real-ip|.*-(client|connecting)-ip"
)
_SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})


class Guard:
    """Without a key, the server trusts its own machine, but not the web pages open on it."""

    sign_ins: SignIns  # From when the store is open.

    def __init__(self, settings: Settings) -> None:
        self.rest_keys = Keyring(settings)
        self._mcp_keys = Keyring(settings, over_mcp=True)
        self.has_a_key = self._mcp_keys.is_locked
        hosts = (
            "localhost",
            "127.0.0.1",
            "[::1]",
            settings.server.address,
            *settings.allowed_hosts,
        )
        self._hosts = {host.lower() for host in hosts} - {"0.0.0.0", "::"}
        self._origins = {origin.lower().rstrip("/") for origin in settings.allowed_origins}

    async def admit(self, scope: HTTPScope, headers: Mapping[bytes, bytes]) -> Caller | None:
        """The caller or, on a path that needs no key, `None`. Raises a `Refusal`."""
        path = scope["path"]
        keys = self._mcp_keys if path in MCP_PATHS else self.rest_keys
        if not path.startswith("/") or (
            self.has_a_key and _AMBIGUOUS_PATH.search(scope["raw_path"])
        ):
            raise Invalid("A path may not hold ;, //, .., a backslash, or an encoded /, . or %")
        if scope["method"] == "POST" and _HOOK_PATH.fullmatch(path):
            return None  # Its own secret guards it, from any address and under any name.
        host = headers.get(b"host", b"").decode("latin-1").lower()
        if not keys.is_locked:
            _require_direct(scope, headers)
            self._require_local(scope, host)
        if scope["method"] not in _SAFE_METHODS and b"origin" in headers:
            self._require_origin(headers[b"origin"].decode("latin-1").lower(), host)
        if path in MCP_PATHS:
            return keys.identify(key_in(headers))
        if _KEYED_PATH.match(path) and path != HEALTH_PATH:
            return await self.identify(scope, headers)
        return None

    async def identify(self, scope: HTTPScope, headers: Mapping[bytes, bytes]) -> Caller:
        """By key or by cookie. A cookie changes nothing without an Origin, which `admit` checks."""
        key = key_in(headers)
        if key is None and b"cookie" in headers:
            is_vouched_for = scope["method"] in _SAFE_METHODS or b"origin" in headers
            if is_vouched_for and (caller := await self.sign_ins.find(headers)):
                return caller
        return self.rest_keys.identify(key)

    def _require_local(self, scope: HTTPScope, host: str) -> None:
        # With no key at all, the server listens on loopback only.
        if self.has_a_key and not (scope["client"] and ip_address(scope["client"][0]).is_loopback):
            raise Forbidden("Without a REST key, only clients on the server's own machine may ask")
        if host not in self._hosts and _PORT.sub("", host) not in self._hosts:
            raise Forbidden(f"The Host {quoted(host)} is not in yukta.allowed-hosts")

    def _require_origin(self, origin: str, host: str) -> None:
        if origin not in (f"http://{host}", f"https://{host}") and origin not in self._origins:
            raise Forbidden(f"The Origin {quoted(origin)} is not in yukta.allowed-origins")


def _require_direct(scope: HTTPScope, headers: Mapping[bytes, bytes]) -> None:
    """A proxy on this machine makes anyone's request come from loopback."""
    sign = next(
        (
            f"the header {name.decode('latin-1')}"
            for name in headers
            if _PROXY_HEADER.fullmatch(name)
        ),
        None,
    )
    # A bare `proxy_pass` of nginx adds no header. Balancers check health in HTTP/1.0 themselves.
    if scope["http_version"] == "1.0" and scope["path"] != HEALTH_PATH:
        sign = sign or "HTTP/1.0"
    if sign:
        raise Forbidden(
            f"A proxy forwarded this request, to judge by {sign}, and without a key only /hooks "
            "answers such requests. Make a key with `yukta key new`"
        )


def key_in(headers: Mapping[bytes, bytes]) -> bytes | None:
    scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
    return key.strip() if scheme.lower() == b"bearer" else headers.get(b"x-api-key")
