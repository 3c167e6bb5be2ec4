"""OUTCOME_TERMINAL."""

from typing import Literal

import attrs

from yukta.model import Message, did_you_mean, quoted
from yukta.plugin import Context, OptionError, Site, option, terminal


@attrs.frozen(kw_only=True)
class OutcomeOptions:
    outcome: Literal["SUCCESS", "RETRY", "ESCALATE", "FAILED"] = option(doc="What this exit means")
    restart_from: str | None = option(
        None, doc="The node at which a restart should begin; by default, the start"
    )
    reason: str | None = option(None, doc="Why the run ended here")


def _prepare(options: OutcomeOptions, site: Site) -> OutcomeOptions:
    known = [node.node_id for node in site.other_nodes()]  # Of which a worker sees none.
    if known and (wanted := options.restart_from) not in (None, "START", *known):
        hint = did_you_mean(wanted, known)
        raise OptionError("restartFrom", f"there is no other node {quoted(wanted)}{hint}")
    return options


@terminal("OUTCOME_TERMINAL", options=OutcomeOptions, prepare=_prepare, effect="none", careful=True)
def outcome_terminal(message: Message, options: OutcomeOptions, context: Context) -> None:
    """Labels an exit of the workflow, for supervisor rules and a parent `SUB_WORKFLOW` to act on.

    Once a message has arrived, the options are part of the metadata of the node's status. The
    status itself, and the run's, stay `SUCCESS`.
    """
    details = {"restartFrom": options.restart_from, "reason": options.reason}
    given = {key: value for key, value in details.items() if value is not None}
    context.report({"outcome": options.outcome, **given})
