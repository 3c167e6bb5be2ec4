"""Browsers that have shown a key.

A browser sends its cookies to every port of a host, so the cookie holds a token and never the key.
The store has a digest of each token, in one of a fixed number of slots that are reused in turn. A
sign-in names its key, so it has that key's present role, and ends when the key is withdrawn.
"""

import hmac
import re
import secrets
from collections.abc import Mapping
from typing import NamedTuple

import attrs
import trio
from werkzeug.http import parse_cookie

from yukta.model import digest, now
from yukta.service import Caller, Keyring, WaitScope
from yukta.store import Store

LIFETIME = 12 * 3600

_MOST_AT_ONCE = 10_000
_SPACE = "sign-ins"
_NEXT_SLOT = "next"
_ENDED = "signed out"
_TOKEN = re.compile(r"([0-9]{1,5})\.[\w-]{43}", re.ASCII)


class _Stored(NamedTuple):
    token_digest: str
    key_name: str
    expires_at: float


class _Known(NamedTuple):
    token_digest: str
    caller: Caller
    signed_out: WaitScope


class SignIns:
    """The caller behind each token. However a sign-in ends, its streams end on every server."""

    def __init__(self, store: Store, keys: Keyring) -> None:
        # The servers of two stores on one host must not replace each other's cookie.
        self.cookie_name = f"yukta-{store.keyed_hash(b'cookie')[:8]}"
        self._store = store
        self._callers = {store.keyed_hash(key): who for key, who in keys.callers.items()}
        self._known: dict[str, _Known] = {}  # By slot.
        self._endings = 0
        store.members.listeners[_ENDED].append(self._on_notice)

    async def begin(self, caller: Caller) -> str:
        """The token of a caller that the keyring has just given."""
        store, entries = self._store, self._store.entries
        key_name = next(name for name, who in self._callers.items() if who is caller)
        store.require_available()
        async with store.locks.take((_SPACE, _NEXT_SLOT)):
            slot = str(await entries.get(_SPACE, _NEXT_SLOT) or 0)
            if await entries.get(_SPACE, slot):
                await self._clear(slot)
            token = f"{slot}.{secrets.token_urlsafe(32)}"
            entries.put(_SPACE, slot, [digest(token), key_name, now() + LIFETIME], ttl=LIFETIME)
            entries.put(_SPACE, _NEXT_SLOT, (int(slot) + 1) % _MOST_AT_ONCE)
        await store.confirm()
        return token

    async def end(self, token: str) -> None:
        if await self.caller_of(token):
            await self._clear(token.partition(".")[0])

    async def find(self, headers: Mapping[bytes, bytes]) -> Caller | None:
        cookies = parse_cookie(headers.get(b"cookie", b"").decode("latin-1"))
        return await self.caller_of(cookies.get(self.cookie_name, ""))

    async def caller_of(self, token: str) -> Caller | None:
        if not (self._callers and (match := _TOKEN.fullmatch(token))):
            return None
        known = self._live(match[1]) or await self._load(match[1])
        is_genuine = known and hmac.compare_digest(known.token_digest, digest(token))
        return known.caller if known and is_genuine else None

    def _live(self, slot: str) -> _Known | None:
        known = self._known.get(slot)
        return known if known and not known.signed_out.is_cancelled else None

    async def _load(self, slot: str) -> _Known | None:
        endings = None
        while endings != self._endings:  # What was read may have ended meanwhile.
            endings = self._endings
            value = await self._store.entries.get(_SPACE, slot)
        if not (value and (caller := self._callers.get((stored := _Stored(*value)).key_name))):
            return None
        if self._live(slot) is None:
            signed_out = WaitScope(trio.current_time() + stored.expires_at - now())
            caller = attrs.evolve(caller, signed_out=signed_out)
            self._known[slot] = _Known(stored.token_digest, caller, signed_out)
        return self._live(slot)

    async def _clear(self, slot: str) -> None:
        self._store.entries.put(_SPACE, slot, None)
        self._forget(slot)
        await self._store.members.announce(_ENDED, slot)

    async def _on_notice(self, slot: str) -> None:
        self._forget(slot)

    def _forget(self, slot: str) -> None:
        self._endings += 1
        if known := self._known.pop(slot, None):
            known.signed_out.cancel()
