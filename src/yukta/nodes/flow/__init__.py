"""The node types that decide where messages go, and when."""

from ._aggregate import aggregate
from ._branch import branch
from ._delay import delay
from ._filter import filter_messages
from ._join import join
from ._loops import loop_predicate, loop_stream
from ._recipient_list import recipient_list
from ._splitter import splitter
from ._sub_workflow import sub_workflow
from ._wait_for_signal import wait_for_signal

__all__ = [
    "aggregate",
    "branch",
    "delay",
    "filter_messages",
    "join",
    "loop_predicate",
    "loop_stream",
    "recipient_list",
    "splitter",
    "sub_workflow",
    "wait_for_signal",
]
