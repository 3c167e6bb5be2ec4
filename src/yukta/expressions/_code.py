"""A Python function, written line by line.

No text from a workflow is ever written into it. Keys, literals and helpers are all handed over by
reference, under names made up here, and the function has no built-ins but the few listed below.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count

from yukta.model import Json

from ._budget import CHARACTERS_PER_STEP, Budget

# Most evaluations never need a budget, so it is made on first use.
BUDGET = "(budget := budget or Budget())"

_LONGEST_IN_BULK = 600
_TIME_SLICE = 0.002
_BUILTINS = (type, bool, int, float, str, list, dict, len, reversed, KeyError, TypeError, Budget)


class Code:
    """The body of `evaluate(message, scope, variables)`."""

    def __init__(self) -> None:
        self.steps = 0.0  # What it costs to run, once, all that has been written.
        self._lines: list[str] = []
        self._indent = 1
        self._numbers = count()
        self._globals: dict[str, object] = {item.__name__: item for item in _BUILTINS}

    def __len__(self) -> int:
        return len(self._lines)

    def constant(self, value: object) -> str:
        name = f"c{next(self._numbers)}"
        self._globals[name] = value
        if type(value) is str:
            self.steps += len(value) / CHARACTERS_PER_STEP
        elif type(value) is int:
            self.steps += value.bit_length() // 64 * CHARACTERS_PER_STEP
        return name

    def invoke(self, helper: Callable[..., object], *arguments: str, steps: int = 0) -> str:
        """The code of a call."""
        self.steps += steps
        return f"{self.constant(helper)}({', '.join(arguments)})"

    def variable(self) -> str:
        return f"v{next(self._numbers)}"

    def assign(self, code: str) -> str:
        """Put a value in a new variable, and give its name."""
        name = self.variable()
        self.line(f"{name} = {code}")
        return name

    def line(self, code: str) -> None:
        self.steps += 1
        self._lines.append(" " * self._indent + code)

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._indent += 1
        yield
        self._indent -= 1

    @contextmanager
    def priced(self) -> Iterator[str]:
        """Give the name of a constant that will hold the cost of what the block writes."""
        name, before = self.constant(None), self.steps
        yield name
        self._globals[name] = self.steps - before

    def finish(self, result: str) -> Callable[..., Json]:
        header = ["def evaluate(message, scope=None, variables=None):", " budget = None"]
        return self._define([*header, *self._lines, f" return {result}"])

    def finish_in_bulk(self, result: str) -> Callable[..., Json] | None:
        """The same on each of many payloads, if it is short and reads no more of a message.

        It returns early at a failure, or when costly evaluations have used up a time slice.
        """
        body = [f"  {line.replace('message.payload', 'payload')}" for line in self._lines]
        if len(body) > _LONGEST_IN_BULK or any("message" in line for line in body):
            return None
        clock = self.constant(time.perf_counter)
        return self._define(
            [
                "def evaluate(payloads, scope, variables=None):",
                f" results, budget, deadline = [], None, {clock}() + {_TIME_SLICE}",
                " try:",
                "  for payload in payloads:",
                *body,
                f"   results.append({result})",
                "   if budget is not None:",
                "    budget = None",
                f"    if {clock}() > deadline: break",
                f" except {self.constant(Exception)}: pass",
                " return results",
            ]
        )

    def _define(self, lines: list[str]) -> Callable[..., Json]:
        namespace: dict[str, Json] = {**self._globals, "__builtins__": {}}
        exec(compile("\n".join(lines), "<expression>", "exec"), namespace)
        function: Callable[..., Json] = namespace["evaluate"]
        return function
