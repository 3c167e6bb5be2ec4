"""Kills a real server again and again under load, and counts what that cost."""

from ._havoc import Report, wreak_havoc

__all__ = ["Report", "wreak_havoc"]
