"""Keys, as options give them and as requests carry them."""

from yukta.expressions import Text
from yukta.model import Message
from yukta.plugin import Context

# Local servers take any key, and masking a stand-in such as "ollama" would mangle their answers.
_SHORTEST_CREDENTIAL = 8


def credential(text: Text | None, message: Message, context: Context) -> str:
    """The key, masked from now on even if it was written into the workflow."""
    return concealed(text.fill_text(message, context).strip(), context) if text else ""


def concealed(value: str, context: Context) -> str:
    if len(value) >= _SHORTEST_CREDENTIAL:
        context.conceal(value)
    return value


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}
