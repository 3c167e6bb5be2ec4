"""OUTCOME_TERMINAL."""

from typing import Literal

import attrs

from yukta.model import Message
from yukta.plugin import Context, option, terminal


@attrs.frozen(kw_only=True)
class OutcomeOptions:
    outcome: Literal["SUCCESS", "RETRY", "ESCALATE", "FAILED"] = option(doc="What this exit means")
    restart_from: str | None = option(
        None, doc="The node at which a restart should begin; by default, the start"
    )
    reason: str | None = option(None, doc="Why the run ended here")


@terminal("OUTCOME_TERMINAL", options=OutcomeOptions, effect="none", careful=True)
def outcome_terminal(message: Message, options: OutcomeOptions, context: Context) -> None:
    """Labels an exit of the workflow, for supervisor rules and a parent `SUB_WORKFLOW` to act on.

    Once a message has arrived, the options are part of the metadata of the node's status. The
    status itself, and the run's, stay `SUCCESS`.
    """
    details = {"restartFrom": options.restart_from, "reason": options.reason}
    given = {key: value for key, value in details.items() if value is not None}
    context.report({"outcome": options.outcome, **given})
