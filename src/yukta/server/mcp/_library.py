"""The prompts and the resources. Each has the guide of its name as its text."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from yukta import service
from yukta.service import Invocation

from ._log_tools import MOST_LINES, read_log
from ._tool import tool

LOGS_URI = "yukta://sessions/{sessionId}/executions/{executionId}/logs"
_LOGS_PATTERN = re.compile(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", LOGS_URI))


class Prompt(NamedTuple):
    description: str
    arguments: tuple[str, ...] = ()


class Page(NamedTuple):
    name: str
    description: str


PROMPTS = {
    "debug-workflow": Prompt("Find out why a run failed, and fix it", ("sessionId", "executionId")),
    "create-session-config": Prompt("Draft a session of workflows, check it and save it"),
}
PAGES = {
    "yukta://overview": Page("overview", "What Yukta is, and the usual order of its tools"),
    "yukta://architecture": Page(
        "architecture", "Graphs, sessions, runs, the control bus and logs"
    ),
}


@tool(service.get_log)
async def execution_logs(call: Invocation, *, session_id: str, execution_id: str) -> str:
    """The log of a run, as text."""
    log = await read_log(call, session_id, execution_id, tail=MOST_LINES)
    left_out = log.total_lines - log.returned_lines
    note = [f"({left_out} earlier lines are left out; get_execution_logs pages through them)"]
    return "\n".join([*(note if left_out else ()), *log.lines])


def log_address(uri: str) -> dict[str, str] | None:
    found = _LOGS_PATTERN.fullmatch(uri)
    return found and {key: unquote(value) for key, value in found.groupdict().items()}
