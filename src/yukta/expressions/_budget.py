"""The bounds on one evaluation.

Work and size are paid from one purse. Whatever takes longer as its data grows pays in steps, each
worth about one simple operation, and so does whatever makes a value larger. A part that a value
holds twice is paid for twice, since it will be written out twice.
"""

from yukta.model import Json, encode_json

from ._errors import Fault

MAX_STEPS = 4_000_000
CHARACTERS_PER_STEP = 8
MAX_CHARACTERS = MAX_STEPS * CHARACTERS_PER_STEP
MAX_INTEGER_BITS = 4096
MAX_DEPTH = 64


class Budget:
    """What an evaluation has left. It has no `__init__`, which makes a new one cheap."""

    steps: float = MAX_STEPS
    patterns: frozenset[str] = frozenset()  # Those whose compiling has been paid for.

    def spend(self, steps: float) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise Fault(
                f"it takes too much work or builds too large a value (the limit is {MAX_STEPS:,} "
                f"steps, or {MAX_CHARACTERS:,} characters); split the data into several messages"
            )

    def spend_characters(self, count: int) -> None:
        self.spend(count / CHARACTERS_PER_STEP)

    def weigh(self, value: Json) -> None:
        """Pay for the room that a value takes as JSON."""
        size = len(value if type(value) is str else encode_json(value))
        self.spend(2 + size / CHARACTERS_PER_STEP)
