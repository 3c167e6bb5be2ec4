"""Values that nodes keep in the store, beyond the life of a run."""

from msgspec import Struct


class Entry(Struct, frozen=True):
    """Where a value is kept. Spaces are server-wide, so put the session's id in a private one."""

    space: str
    key: str
    ttl: float | None = None  # Seconds after its last change at which it is forgotten.
    most: int | None = None  # Adding a key to a space that has this many fails.
