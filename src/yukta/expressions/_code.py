"""A Python function, written line by line.

No text from a workflow is ever written into it. Keys, literals and helpers are all handed over by
reference, under names made up here, and the function has no built-ins but the few listed below.
"""

import time
from bisect import bisect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import count
from typing import NamedTuple

from yukta.model import Json

from ._budget import CHARACTERS_PER_STEP, Budget
from ._errors import EvaluationError

# Most evaluations never need a budget, so it is made on first use.
BUDGET = "(budget := budget or Budget())"

_LONGEST_IN_BULK = 600
_TIME_SLICE = 0.002
_LINES_IN_A_PART = 4
_LONGEST_SHARED = 64
_HEADER = ("def evaluate(message, scope=None, variables=None):", " budget = None", " try:")
_CAUSES: dict[type[Exception], str] = {
    OverflowError: "a number is too large",
    RecursionError: "a value is nested too deeply",
}
_BUILTINS = (type, bool, int, float, str, list, dict, len, reversed, KeyError, TypeError, Budget)


class _Part(NamedTuple):
    first_line: int
    description: str


class Code:
    """The body of `evaluate(message, scope, variables)`."""

    def __init__(self) -> None:
        self.steps = 0.0  # What it costs to run, once, all that has been written.
        self._lines: list[str] = []
        self._indent = 2
        self._parts: list[_Part] = []
        self._numbers = count()
        self._globals: dict[str, object] = {item.__name__: item for item in _BUILTINS}

    def __len__(self) -> int:
        """Its size, in lines. A part costs as much to compile as a few, even if it has none."""
        return len(self._lines) + _LINES_IN_A_PART * len(self._parts)

    def begin(self, description: str) -> None:
        """Failures of the lines that follow are reported under this description."""
        self._parts.append(_Part(len(_HEADER) + len(self._lines) + 1, description))

    def constant(self, value: object) -> str:
        name = f"c{next(self._numbers)}"
        if type(value) is str:
            self.steps += len(value) / CHARACTERS_PER_STEP
            value = _shared(value) if len(value) <= _LONGEST_SHARED else value
        elif type(value) is int:
            self.steps += value.bit_length() // 64 * CHARACTERS_PER_STEP
        self._globals[name] = value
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
        return self._define(
            [
                *_HEADER,
                *self._lines,
                f"  return {result}",
                f" except {self.constant((ValueError, *_CAUSES))} as error:",
                f"  raise {self.constant(partial(_failure, self._parts))}(error) from None",
            ]
        )

    def finish_in_bulk(self, result: str) -> Callable[..., Json] | None:
        """The same on each of many payloads, if it is short and reads no more of a message.

        It returns early at a failure, or when costly evaluations have used up a time slice.
        """
        lines = [*self._lines, f"  results.append({result})"]
        body = [f" {line.replace('message.payload', 'payload')}" for line in lines]
        if len(self) > _LONGEST_IN_BULK or any("message" in line for line in body):
            return None
        clock = self.constant(time.perf_counter)
        return self._define(
            [
                "def evaluate(payloads, scope, variables=None):",
                f" results, budget, deadline = [], None, {clock}() + {_TIME_SLICE}",
                " try:",
                "  for payload in payloads:",
                *body,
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


@lru_cache(maxsize=4096)
def _shared(text: str) -> str:
    """An object finds a key sooner if it is the very one that an earlier node put there."""
    return text


def _failure(parts: list[_Part], error: Exception) -> EvaluationError:
    assert error.__traceback__ is not None
    line = error.__traceback__.tb_lineno  # Of the function that caught it.
    part = parts[bisect(parts, line, key=lambda part: part.first_line) - 1]
    return EvaluationError(f"{part.description}: {_CAUSES.get(type(error), error)}")
