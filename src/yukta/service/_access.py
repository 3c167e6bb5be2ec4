"""Keys, and the caller that each stands for."""

import hashlib
import hmac
import secrets
from enum import IntEnum

import attrs

from yukta.model import Invalid, Problem, Refusal
from yukta.settings import Settings

from ._wait_scope import WaitScope

_HASHED = "sha256:"


class Unidentified(Refusal):
    """A key is needed, and none that is known was given."""

    status = 401


class Role(IntEnum):
    """Each role may do all that the ones before it may."""

    VIEWER = 1
    OPERATOR = 2
    ADMIN = 3


@attrs.frozen
class Caller:
    """Who asks."""

    role: Role
    sessions: frozenset[str] | None = None  # `None` is all of them.
    actor: str | None = None  # Its name in the audit.
    over_mcp: bool = False
    signed_out: WaitScope | None = None  # For a browser: it is cancelled when the sign-in ends.

    def reaches(self, session_id: str) -> bool:
        return self.sessions is None or session_id in self.sessions


def new_key() -> str:
    """256 random bits, which is why a fast hash is enough to store them."""
    return f"yk_{secrets.token_urlsafe(32)}"


def hash_key(key: str) -> str:
    """The setting that accepts a key without holding it."""
    return _HASHED + hashlib.sha256(key.encode()).hexdigest()


class Keyring:
    """The keys that one interface accepts. With none, anyone is an administrator."""

    def __init__(self, settings: Settings, *, over_mcp: bool = False) -> None:
        self._anyone = Caller(Role.ADMIN, over_mcp=over_mcp)
        self.callers: dict[bytes, Caller] = {}  # By the digest of the key.
        administrators = {"default": settings.api_key, "mcp": over_mcp and settings.mcp.api_key}
        for name, key in administrators.items():
            if isinstance(key, str):
                actor = f"key:{name}" if settings.api_keys else None
                self.callers.setdefault(_digest_of(key), attrs.evolve(self._anyone, actor=actor))
        for index, named in enumerate(settings.api_keys):
            sessions = None if named.sessions is None else frozenset(named.sessions)
            caller = Caller(Role[named.role], sessions, f"key:{named.name}", over_mcp)
            if self.callers.setdefault(_digest_of(named.key), caller) is not caller:
                problem = Problem(f"yukta.api-keys[{index}].key", "is the same as another key")
                raise Invalid("The settings are invalid", [problem])

    @property
    def is_locked(self) -> bool:
        return bool(self.callers)

    def identify(self, key: bytes | None) -> Caller:
        """Raises `Unidentified`. It takes as long whichever key matches, and however nearly."""
        if not self.callers:
            return self._anyone
        if key is None:
            raise Unidentified("A key is needed: send `Authorization: Bearer <key>`")
        given = hashlib.sha256(key).digest()
        found = [who for known, who in self.callers.items() if hmac.compare_digest(known, given)]
        if not found:
            raise Unidentified("The key is not known")
        return found[0]


def _digest_of(setting: str) -> bytes:
    hashed = setting if setting.lower().startswith(_HASHED) else hash_key(setting)
    return bytes.fromhex(hashed[len(_HASHED) :])
