"""CONSOLE_TERMINAL."""

from yukta.model import Json, Message, as_text
from yukta.plugin import Context, NoOptions, terminal

_PAYLOADS_LOGGED = 1000


def _log_each(payloads: list[Json], context: Context) -> list[Json]:
    logged = context.state.get("logged", 0)
    for payload in payloads[: _PAYLOADS_LOGGED - logged]:
        context.state["logged"] = logged = logged + 1
        context.log(as_text(payload))
    return payloads


@terminal("CONSOLE_TERMINAL", effect="none", bulk=lambda _: _log_each, careful=True)
def console_terminal(message: Message, options: NoOptions, context: Context) -> None:
    """Makes each message a result of the run, and writes the first 1000 to the run's log."""
    _log_each([message.payload], context)
