"""Runs the real engine on virtual time through faults and repairs that are drawn from a seed."""

from ._scenario import Scenario, draw
from ._shrink import shrink
from ._simulation import Report, simulate

__all__ = ["Report", "Scenario", "draw", "shrink", "simulate"]
