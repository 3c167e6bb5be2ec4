"""Addresses and keys, as options give them."""

from yukta.expressions import Text
from yukta.model import Message
from yukta.plugin import Context, OptionError

# Local servers take any key, and masking a stand-in such as "ollama" would mangle their answers.
_SHORTEST_CREDENTIAL = 8


def check_url(key: str, url: Text) -> None:
    if url.is_constant and not url.source.lower().startswith(("http://", "https://")):
        raise OptionError(key, "must start with http:// or https://")


def credential(text: Text | None, message: Message, context: Context) -> str:
    """The key, masked from now on even if it was written into the workflow."""
    return concealed(text.fill_text(message, context).strip(), context) if text else ""


def concealed(value: str, context: Context) -> str:
    if len(value) >= _SHORTEST_CREDENTIAL:
        context.conceal(value)
    return value
