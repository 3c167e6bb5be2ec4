"""WAIT_FOR_SIGNAL."""

from typing import Literal

import attrs

from yukta.model import DEFAULT_PORT, ERROR_PORT, BadInput, Message, as_text
from yukta.plugin import (
    DROP,
    Context,
    Marker,
    OptionError,
    Output,
    Question,
    Signal,
    option,
    processor,
)


class Rejected(BadInput):
    """The answer was no. A retry would only ask until someone said yes."""


@attrs.frozen(kw_only=True)
class SignalOptions:
    signal: str = option(doc="Name of the signal to wait for")
    timeout_seconds: float = option(3600, above=0, doc="How long each message may wait")
    on_timeout: Literal["FAIL", "CONTINUE"] = option(
        "FAIL", doc="`CONTINUE` lets a message that got no answer go on, with decision `timeout`"
    )
    on_reject: Literal["FAIL", "CONTINUE"] = option(
        "FAIL", doc="`CONTINUE` drops a rejected message instead of failing it"
    )
    decisions: list[str] | None = option(
        None, doc="Answers besides `approve` and `reject` that let a message go on"
    )
    accept_early: bool = option(
        False, doc="Keep a signal that comes before any message waits, and use it once"
    )
    route_by_decision: bool = option(
        False,
        doc="Emit on `approve`, `reject`, `timeout` or the word in `decisions`. `onReject` and "
        "`onTimeout` then do not apply",
    )

    def __attrs_post_init__(self) -> None:
        if ERROR_PORT in self.ports():
            raise OptionError("decisions", f"'{ERROR_PORT}' is a port with another meaning")

    def ports(self) -> list[str]:
        if not self.route_by_decision:
            return [DEFAULT_PORT]
        return list(dict.fromkeys(("approve", "reject", "timeout", *(self.decisions or ()))))

    @property
    def question(self) -> Question:
        return Question(
            self.signal, ("approve", "reject", *(self.decisions or ())), self.accept_early
        )


@processor(
    "WAIT_FOR_SIGNAL",
    options=SignalOptions,
    question=lambda options: options.question,
    ports=SignalOptions.ports,
    effect="none",
    concurrency=256,
    ordered=False,
    careful=True,
)
async def wait_for_signal(
    message: Message, options: SignalOptions, context: Context
) -> Output | Marker:
    """Holds each message until a person or a program answers for it.

    A message that goes on has the metadata `signal.name`, `signal.decision`, `signal.data` and
    `signal.actor`.
    """
    seconds, routes = options.timeout_seconds, options.route_by_decision
    signal = await context.wait_for_signal(
        options.question, seconds, message.payload, name=f"signal/{context.attempt}"
    )
    if signal is None:
        if options.on_timeout == "FAIL" and not routes:
            raise TimeoutError(
                f"No signal '{options.signal}' came within timeoutSeconds ({seconds:g})"
            )
        signal = Signal(options.signal, "timeout")
    word = signal.decision.lower()
    if word == "reject" and not routes:
        if options.on_reject == "CONTINUE":
            return DROP
        because = "" if signal.data in (None, {}) else f": {as_text(signal.data)}"
        raise Rejected(f"The signal '{options.signal}' rejected the message{because}")
    decision = word if word == "approve" else signal.decision
    return Output(
        port=decision if routes else DEFAULT_PORT,
        metadata={
            "signal.name": signal.name,
            "signal.decision": decision,
            "signal.data": signal.data,
            "signal.actor": signal.actor,
        },
    )
