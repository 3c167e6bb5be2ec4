"""Browsers that have shown a key.

A browser sends its cookies to every port of a host, so the cookie holds a token and never the key.
Tokens live in memory: a restart, which is also how a key is withdrawn, signs everyone out.
"""

import secrets
from collections.abc import Mapping

import attrs
import trio
from cachetools import TTLCache
from hypercorn.typing import HTTPScope
from werkzeug.http import parse_cookie

from yukta.service import Caller, WaitScope

LIFETIME = 12 * 3600

_MOST_AT_ONCE = 10_000


def cookie_name(scope: HTTPScope) -> str:
    """Two servers on one host must not replace each other's cookie."""
    return f"yukta-{scope['server'][1]}" if scope["server"] else "yukta"


class SignIns:
    """The caller behind each token. However a sign-in ends, its streams end with it."""

    def __init__(self) -> None:
        self._callers = TTLCache[str, Caller](_MOST_AT_ONCE, LIFETIME, trio.current_time)

    def begin(self, caller: Caller) -> str:
        if len(self._callers) == _MOST_AT_ONCE:
            self.end(next(iter(self._callers)))
        token, signed_out = secrets.token_urlsafe(32), WaitScope(trio.current_time() + LIFETIME)
        self._callers[token] = attrs.evolve(caller, signed_out=signed_out)
        return token

    def end(self, token: str) -> None:
        caller = self._callers.pop(token, None)
        if caller and caller.signed_out:
            caller.signed_out.cancel()

    def find(self, scope: HTTPScope, headers: Mapping[bytes, bytes]) -> Caller | None:
        cookies = parse_cookie(headers.get(b"cookie", b"").decode("latin-1"))
        return self._callers.get(cookies.get(cookie_name(scope), ""))
