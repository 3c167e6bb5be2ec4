"""The phases of a node that ends early, and what moves it from one to the next.

A node that runs out of input stays `WORKING` until its task returns.
"""

from enum import Enum, auto
from typing import Final


class Phase(Enum):
    WORKING = auto()
    # It takes no more input, and its `once` calls in flight finish rather than be left in doubt.
    FINISHING_CALLS = auto()
    FINISHING_CALLS_THEN_FLUSHING = auto()
    FLUSHING = auto()  # Its work is cancelled, and the output that it has recorded is sent.
    CANCELLED = auto()  # Its work is cancelled, and nothing more is sent.


class Cause(Enum):
    FAILURE = auto()  # One of its messages has failed it.
    NOT_NEEDED = auto()  # Another node has failed, or no terminal is left to read it.
    END_OF_OUTPUT = auto()  # It is a trigger that is drained, or a stream processor that failed.
    HALT = auto()  # It is stopped at once.
    CALLS_FINISHED = auto()


# A cause that is not listed for a phase changes nothing.
TRANSITIONS: Final = {
    (Phase.WORKING, Cause.FAILURE): Phase.FINISHING_CALLS_THEN_FLUSHING,
    (Phase.WORKING, Cause.NOT_NEEDED): Phase.FINISHING_CALLS,
    (Phase.WORKING, Cause.END_OF_OUTPUT): Phase.FLUSHING,
    (Phase.FINISHING_CALLS, Cause.CALLS_FINISHED): Phase.CANCELLED,
    (Phase.FINISHING_CALLS_THEN_FLUSHING, Cause.CALLS_FINISHED): Phase.FLUSHING,
    **{(phase, Cause.HALT): Phase.CANCELLED for phase in Phase},
}
WAITING_FOR_CALLS: Final = (Phase.FINISHING_CALLS, Phase.FINISHING_CALLS_THEN_FLUSHING)
