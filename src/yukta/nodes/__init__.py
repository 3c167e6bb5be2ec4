"""The built-in node types. They use only what any plugin can."""

from yukta.plugin import NodeType

from ._aggregate import aggregate
from ._branch import branch
from ._console import console_terminal
from ._delay import delay
from ._files import file_read, file_write
from ._filter import filter_messages
from ._http_request import http_request
from ._mapper import mapper
from ._splitter import splitter
from ._sub_workflow import sub_workflow
from ._triggers import api_trigger, constant_source
from ._wait_for_signal import wait_for_signal

BUILT_IN: tuple[NodeType, ...] = (
    api_trigger,
    constant_source,
    mapper,
    filter_messages,
    branch,
    splitter,
    aggregate,
    delay,
    wait_for_signal,
    sub_workflow,
    http_request,
    file_read,
    file_write,
    console_terminal,
)

__all__ = ["BUILT_IN"]
