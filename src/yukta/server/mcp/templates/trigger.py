"""A trigger emits a run's first messages."""

from collections.abc import AsyncIterator

import attrs

import yukta


@attrs.frozen
class CountOptions:
    up_to: int = yukta.option(3, at_least=1, doc="The last number")


@yukta.trigger("COUNT", options=CountOptions, effect="none")
async def count(options: CountOptions, context: yukta.Context) -> AsyncIterator[dict[str, int]]:
    """Emits {"n": 1}, {"n": 2} and so on."""
    for n in range(1, options.up_to + 1):
        yield {"n": n}
