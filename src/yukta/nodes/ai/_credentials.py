"""Keys, as options give them and as requests carry them."""

from yukta.expressions import SHORTEST_CREDENTIAL, Text
from yukta.model import Message
from yukta.plugin import Context


def credential(text: Text | None, message: Message, context: Context) -> str:
    """The key, masked from now on even if it came from a variable or a message."""
    return concealed(text.fill_text(message, context).strip(), context) if text else ""


def concealed(value: str, context: Context) -> str:
    if len(value) >= SHORTEST_CREDENTIAL:
        context.conceal(value)
    return value


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}
