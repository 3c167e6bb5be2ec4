"""WEBHOOK_TRIGGER. The service checks each delivery against these options, and starts the run."""

import re
from typing import Literal

import attrs

from yukta.expressions import Expression
from yukta.model import JsonObject
from yukta.plugin import Context, OptionError, Site, option, trigger

from ._at_start import require_sole_starter

_REFERENCE = re.compile(r"decrypted:([^\s:{}]+)|\$\{decrypted:([^\s:{}]+)\}")


@attrs.define(kw_only=True)
class WebhookOptions:
    auth: Literal["github", "standard", "token"] = option(
        doc="GitHub's signature, that of Standard Webhooks, or `Authorization: Bearer <secret>`"
    )
    secret: str = option(secret=True, doc="A reference such as `decrypted:github-hook`")
    when: Expression | None = option(
        None, doc="On `payload` and `metadata`. A delivery starts a run only if this is true"
    )
    respond: Literal["accepted", "result"] = option(
        "accepted", doc="`accepted` answers 202 with the run's id, and `result` its first result"
    )
    wait_seconds: float = option(
        30, above=0, at_most=300, doc="For `result`: how long to wait before answering 202 instead"
    )
    secret_name: str = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        if (reference := _REFERENCE.fullmatch(self.secret)) is None:
            raise OptionError("secret", "must be a reference, such as decrypted:github-hook")
        self.secret_name = reference[1] or reference[2]


def _prepare(options: WebhookOptions, site: Site) -> WebhookOptions:
    require_sole_starter(site)
    return options


@trigger("WEBHOOK_TRIGGER", options=WebhookOptions, prepare=_prepare, effect="none", careful=True)
def webhook_trigger(options: WebhookOptions, context: Context) -> JsonObject:
    """Lets `POST /hooks/{sessionId}/{workflowId}` start a run with no API key, and emits its body.

    The metadata has `http.headers` and `http.query`. [Webhooks](composition.md#webhooks) has the
    details.
    """
    return context.start
