"""Runs the real engine on virtual time through faults and repairs that are drawn from a seed."""

from ._scenario import Block, Fault, Outage, Scenario, draw
from ._shrink import shrink
from ._simulation import Report, simulate

__all__ = ["Block", "Fault", "Outage", "Report", "Scenario", "draw", "shrink", "simulate"]
