"""The node types that call models and tools."""

from yukta.plugin import NodeType

from ._agent import agent
from ._decisions import anomaly, ask, classify, dedupe, gate, score
from ._llm_call import llm_call
from ._mcp_nodes import mcp_list_tools, mcp_tool_call
from ._memory import session_memory

AI_NODES: tuple[NodeType, ...] = (
    llm_call,
    mcp_list_tools,
    mcp_tool_call,
    session_memory,
    agent,
    classify,
    gate,
    score,
    ask,
    anomaly,
    dedupe,
)

__all__ = ["AI_NODES"]
