"""What call keys and new messages derive from, which must come out the same in every replay."""

from yukta.model import Envelope, JsonObject, Message, derived_id, digest, now


def blank_message(
    origin: str, node_id: str, recipe: str = "", metadata: JsonObject | None = None
) -> Message:
    return Message(
        {}, Envelope(digest(f"{origin}/{node_id}/{recipe}"), origin, now(), metadata or {})
    )


def call_key(origin: str, node_id: str, seed: str, index: int, path: str, step: str) -> str:
    """Names a node's call for one message, or a step of that call."""
    key = derived_id(f"{origin}/{node_id}/{seed}/{index}/{path}")
    return derived_id(f"{key}/{step}") if step else key
