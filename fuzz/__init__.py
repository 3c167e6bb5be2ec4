"""Coverage-guided fuzzing of everything that Yukta parses. See `python -m fuzz --help`."""

from ._corpus import TARGETS, inputs_of

__all__ = ["TARGETS", "inputs_of"]
