"""REST, SSE and MCP on one port. All of it only translates to and from the service."""

from ._serve import serve

__all__ = ["serve"]
