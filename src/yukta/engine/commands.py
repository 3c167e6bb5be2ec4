"""Moved to `yukta.commands`."""

from yukta.commands import *  # noqa: F403
