"""The Model Context Protocol: tools, prompts and resources, as a translation onto the service."""

from ._endpoint import add_mcp

__all__ = ["add_mcp"]
