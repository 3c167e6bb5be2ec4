"""NOTIFY_TERMINAL."""

import html
import re

import attrs

from yukta.expressions import Text
from yukta.model import BadInput, CallFailed, InDoubt, Message, as_text, encode_json
from yukta.plugin import Context, Fallback, OptionError, Output, option, terminal

from .._common import FailureMode
from ..http import DoubtfulReply, HttpCall, fetch, shown_url

_PRIVATE_URL = re.compile(
    r"https://|http://(?:localhost|127(?:\.\d{1,3}){3}|\[::1\])(?::\d+)?(?:[/?#]|\Z)",
    re.IGNORECASE | re.ASCII,
)
_URL_RULE = "must start with https://, or with http:// for localhost, 127.x.x.x or [::1]"
# Mattermost, Rocket.Chat and Discord take Slack's form but also read a plain `@here`, for which
# they have no escape. A leading `!` would be a command where the text has `<${...}|a link>`.
_WITHIN_A_MENTION = re.compile(
    r"(?<=@)(?=(?:all|channel|everyone|here)\b)|\A(?=!(?:all|channel|everyone|group|here|subteam)\b)",
    re.IGNORECASE,
)


@attrs.frozen(kw_only=True)
class NotifyOptions:
    url: Text = option(
        secret=True,  # Whoever knows a chat webhook's address can post to it.
        doc="The webhook. It must be `https`, unless it is on this machine",
    )
    text: Text | None = option(
        None, doc="What to send; by default the payload's field `text`, or else the whole payload"
    )
    escape: bool = option(
        True,
        doc="Keep data from becoming a mention or a `<url|label>`. Turn it off for trusted markup",
    )
    timeout_ms: float = option(10_000, above=0, doc="Milliseconds for each request")
    failure_mode: FailureMode = option(
        "ERROR", doc="`CONTINUE` logs a message that could not be sent, and goes on"
    )

    def __attrs_post_init__(self) -> None:
        if self.url.is_constant and not _PRIVATE_URL.match(self.url.source):
            raise OptionError("url", _URL_RULE)


def _target(message: Message, options: NotifyOptions, context: Context) -> str:
    """Without the path, which is the webhook's credential."""
    try:
        return f"POST {shown_url(options.url.fill_url(message, context), with_path=False)}"
    except BadInput:  # The call fails on it too, and that failure obeys `failureMode`.
        return "POST"


@terminal(
    "NOTIFY_TERMINAL",
    options=NotifyOptions,
    effect="once",
    idle_timeout=lambda options: max(30, options.timeout_ms / 1000 + 5),
    target=_target,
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
        verdict = "may not have been sent" if isinstance(error, InDoubt) else "was not sent"
        context.log(f"Message {message.id} {verdict}: {error}", "WARN")
        raise Fallback(Output()) from error


async def _post(message: Message, options: NotifyOptions, context: Context) -> None:
    url = options.url.fill_url(message, context)
    if not _PRIVATE_URL.match(url):
        raise BadInput(f"The url {_URL_RULE}")
    call = HttpCall(
        method="POST",
        url=url,
        headers={"content-type": "application/json", "idempotency-key": context.call_key},
        body=encode_json({"text": _text(message, options, context)}),
        timeout=options.timeout_ms / 1000,
        follow_redirects=False,
    )
    try:
        reply = await fetch(context, call)
    except DoubtfulReply as error:
        if error.status in range(200, 300):
            return  # It was delivered, and the body that could not be read is of no use here.
        raise
    if not reply.is_success:
        raise reply.failure()


def _text(message: Message, options: NotifyOptions, context: Context) -> str:
    escape = _escaped if options.escape else str
    if options.text is not None:
        return options.text.fill_text(message, context, escape)
    payload = message.payload
    text = payload.get("text") if isinstance(payload, dict) else None
    return escape(as_text(payload if text is None else text))


def _escaped(data: str) -> str:
    """Slack's three control characters become entities, and a zero-width space splits a mention."""
    return _WITHIN_A_MENTION.sub("\u200b", html.escape(data, quote=False))
