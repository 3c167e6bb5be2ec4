"""Which database a node's `url` leads to, in words that hold no credential."""

import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from yukta.expressions import Text
from yukta.model import BadInput, Message
from yukta.plugin import Context

POSTGRES = ("postgresql://", "postgres://")
SQLITE = "sqlite:"

_POSTGRES_URL = re.compile(r"\w+://(?:[^/@]*@)?(?P<place>[^?]*)(?:\?(?P<query>.*))?", re.DOTALL)
_PLACE_KEYS = ("host=", "port=", "dbname=")


def describe(url: Text, message: Message | None, context: Context) -> str:
    """Placeholders stay as they are written if there is no message for them, or one is unfilled."""
    text = url.source
    if message is not None or not url.reads_message:
        with suppress(BadInput):  # The call itself reports that.
            text = url.fill_url(message, context)
    text = text.removeprefix("jdbc:")
    if text.startswith(SQLITE):
        path = unquote(text.removeprefix(SQLITE).removeprefix("///").partition("?")[0])
        if path == ":memory:":
            return SQLITE + path
        return f"{SQLITE}///{Path(context.project_path or '', path).absolute()}"
    if parts := _POSTGRES_URL.fullmatch(text):
        query = "&".join(
            each for each in (parts["query"] or "").split("&") if each.startswith(_PLACE_KEYS)
        )
        # A password with a `/` or `@` that was not escaped spills into the place.
        return f"{POSTGRES[0]}{parts['place'].rpartition('@')[2]}?{query}".removesuffix("?")
    return f"the url of {context.session_id}/{context.workflow_id}/{context.node_id}"
