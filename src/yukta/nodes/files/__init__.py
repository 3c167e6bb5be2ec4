"""The node types that read and write files."""

from ._folder import confine
from ._read import file_read
from ._write import file_write

__all__ = ["confine", "file_read", "file_write"]
