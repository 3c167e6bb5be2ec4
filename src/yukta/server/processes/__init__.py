"""Several server processes on one port, under one parent."""

from ._child import Child
from ._parent import fork_servers
from ._shared_port import SharedListener

__all__ = ["Child", "SharedListener", "fork_servers"]
