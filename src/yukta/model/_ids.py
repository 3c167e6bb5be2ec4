"""Ids, written as UUIDs: fresh ones for runs, and derived ones for all that replay must repeat."""

import os
import time
from hashlib import blake2b

_HASHER = blake2b(digest_size=16)


def new_id() -> str:
    """A version 7 UUID. They sort by time, which keeps the store's writes on few pages."""
    ms, ns = divmod(time.time_ns(), 1_000_000)
    fraction = ns * 4096 // 1_000_000  # Runs queued in one millisecond keep their order by it.
    return _as_uuid(f"{ms:012x}{fraction:04x}{os.urandom(8).hex()}", version="7")


def derived_id(recipe: str) -> str:
    """A version 8 UUID that is the same whenever the recipe is."""
    return _as_uuid(digest(recipe), version="8")


def digest(recipe: str) -> str:
    """32 hex digits that stand for the recipe."""
    hasher = _HASHER.copy()  # Quicker than making one.
    hasher.update(recipe.encode())
    return hasher.hexdigest()


def _as_uuid(digits: str, version: str) -> str:
    # Five times quicker than going through `uuid.UUID`, and ids are made per message.
    return f"{digits[:8]}-{digits[8:12]}-{version}{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"
