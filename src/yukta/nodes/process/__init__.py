"""PROCESS_EXECUTOR."""

from ._executor import process_executor

__all__ = ["process_executor"]
