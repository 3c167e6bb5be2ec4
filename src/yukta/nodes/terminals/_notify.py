"""NOTIFY_TERMINAL."""

import re

import attrs

from yukta.expressions import Text
from yukta.model import BadInput, CallFailed, InDoubt, Message, as_text, encode_json
from yukta.plugin import Context, OptionError, option, terminal

from .._common import FailureMode
from ..http import Call, NoReply, fetch

_PRIVATE_URL = re.compile(
    r"https://|http://(?:localhost|127(?:\.\d{1,3}){3}|\[::1\])(?::\d+)?(?:[/?#]|\Z)",
    re.IGNORECASE | re.ASCII,
)
_URL_RULE = "must start with https://, or with http:// for localhost, 127.x.x.x or [::1]"


@attrs.frozen(kw_only=True)
class NotifyOptions:
    url: Text = option(
        secret=True,  # Whoever knows a chat webhook's address can post to it.
        doc="The webhook. It must be `https`, unless it is on this machine",
    )
    text: Text | None = option(
        None, doc="What to send; by default the payload's field `text`, or else the whole payload"
    )
    timeout_ms: float = option(10_000, above=0, doc="Milliseconds for each request")
    failure_mode: FailureMode = option(
        "ERROR", doc="`CONTINUE` logs a message that could not be sent, and goes on"
    )

    def __attrs_post_init__(self) -> None:
        if self.url.is_constant and not _PRIVATE_URL.match(self.url.source):
            raise OptionError("url", _URL_RULE)


@terminal(
    "NOTIFY_TERMINAL",
    options=NotifyOptions,
    effect="once",
    idle_timeout=lambda options: max(30, options.timeout_ms / 1000 + 5),
    careful=True,
)
async def notify_terminal(message: Message, options: NotifyOptions, context: Context) -> None:
    """Posts `{"text": ...}` to a chat webhook for each message, one at a time.

    Any status outside 2xx is a failure, and a redirect is not followed.
    """
    try:
        await _post(message, options, context)
    except (BadInput, CallFailed, InDoubt) as error:
        if options.failure_mode == "ERROR":
            raise
        if isinstance(error, InDoubt):
            context.report_doubt(str(error))
        else:
            context.log(f"Message {message.id} was not sent: {error}", "WARN")


async def _post(message: Message, options: NotifyOptions, context: Context) -> None:
    url = options.url.fill_url(message, context)
    if not _PRIVATE_URL.match(url):
        raise BadInput(f"The url {_URL_RULE}")
    call = Call(
        method="POST",
        url=url,
        headers={"content-type": "application/json", "idempotency-key": context.call_key},
        body=encode_json({"text": _text(message, options, context)}),
        timeout=options.timeout_ms / 1000,
        follow_redirects=False,
    )
    try:
        reply = await fetch(context, call)
    except NoReply as error:
        if error.sent:
            raise InDoubt(str(error)) from error
        raise
    if not reply.is_success:
        raise reply.failure()


def _text(message: Message, options: NotifyOptions, context: Context) -> str:
    if options.text is not None:
        return options.text.fill_text(message, context)
    payload = message.payload
    text = payload.get("text") if isinstance(payload, dict) else None
    return as_text(payload if text is None else text)
