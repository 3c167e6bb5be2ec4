"""The node types that read and write files."""

from ._folder import confine
from ._nodes import file_read, file_write

__all__ = ["confine", "file_read", "file_write"]
