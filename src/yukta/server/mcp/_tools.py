"""Every tool, in the order in which an agent is likely to need them."""

from . import _control_tools, _guide_tools, _log_tools, _run_tools, _schedule_tools, _session_tools
from ._tool import Tool

TOOLS = {
    tool.name: tool
    for module in (
        _guide_tools,
        _session_tools,
        _run_tools,
        _log_tools,
        _control_tools,
        _schedule_tools,
    )
    for tool in vars(module).values()
    if isinstance(tool, Tool)
}
