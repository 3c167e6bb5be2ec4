"""REST, SSE and MCP on one port. All of it only translates to and from the service."""

from ._serve import serve
from .processes import Child, fork_servers

__all__ = ["Child", "fork_servers", "serve"]
