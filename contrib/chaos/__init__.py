"""Kills real servers again and again under load, and counts what that cost."""

from ._havoc import wreak_havoc
from ._report import Report

__all__ = ["Report", "wreak_havoc"]
