"""How a plugin is called: inline, call by call, or as a stream."""

from ._context import NodeContext
from ._invoke import SEVERAL, invoke, invoke_step, unroll
from ._node_task import run_node

__all__ = ["SEVERAL", "NodeContext", "invoke", "invoke_step", "run_node", "unroll"]
