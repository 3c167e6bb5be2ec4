"""What the MCP nodes and the MCP client both refer to. It does not import the SDK."""

from msgspec import Struct

from yukta.model import InDoubt


class CutOff(InDoubt):
    """A tool was called, and no answer came."""


class Server(Struct, frozen=True):
    """An address with its credentials. Equal ones share a session."""

    url: str
    headers: tuple[tuple[str, str], ...]
