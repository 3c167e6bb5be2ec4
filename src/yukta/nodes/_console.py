"""CONSOLE_TERMINAL."""

from yukta.model import Message, as_text
from yukta.plugin import Context, NoOptions, terminal

_PAYLOADS_LOGGED = 1000


@terminal("CONSOLE_TERMINAL", effect="none", careful=True)
def console_terminal(message: Message, options: NoOptions, context: Context) -> None:
    """Makes each message a result of the run, and writes the first 1000 to the run's log."""
    state = context.state
    logged = state.get("logged", 0)
    if logged < _PAYLOADS_LOGGED:
        state["logged"] = logged + 1
        context.log(as_text(message.payload))
