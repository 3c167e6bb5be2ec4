"""Values that nodes keep in the store, beyond the life of a run."""

from msgspec import Struct


class Entry(Struct, frozen=True):
    """Where a value is kept. It belongs to the session and goes with it, unless it is `shared`."""

    space: str
    key: str
    shared: bool = False  # By all the sessions of the server.
    ttl: float | None = None  # Seconds after its last change at which it is forgotten.
    most: int | None = None  # Adding a key to a space that has this many fails.
