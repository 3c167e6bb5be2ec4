"""The built-in node types. They use only what any plugin can."""

from yukta.plugin import NodeType

from ._aggregate import aggregate
from ._branch import branch
from ._console import console_terminal
from ._content_filter import content_filter
from ._delay import delay
from ._files import file_read, file_write
from ._filter import filter_messages
from ._http_request import http_request
from ._join import join
from ._kv_store import kv_store
from ._loops import loop_predicate, loop_stream
from ._mapper import mapper
from ._notify import notify_terminal
from ._outcome import outcome_terminal
from ._process import process_executor
from ._recipient_list import recipient_list
from ._schedule import ScheduleOptions, schedule_trigger
from ._splitter import splitter
from ._sql import sql_query
from ._sub_workflow import sub_workflow
from ._triggers import api_trigger, constant_source, runs_per_tick
from ._validate import validate
from ._wait_for_signal import wait_for_signal
from ._webhook import WebhookOptions, webhook_trigger
from .ai import AI_NODES

BUILT_IN: tuple[NodeType, ...] = (
    api_trigger,
    constant_source,
    schedule_trigger,
    webhook_trigger,
    mapper,
    validate,
    content_filter,
    filter_messages,
    branch,
    recipient_list,
    splitter,
    aggregate,
    join,
    delay,
    loop_predicate,
    loop_stream,
    wait_for_signal,
    sub_workflow,
    http_request,
    process_executor,
    sql_query,
    kv_store,
    file_read,
    file_write,
    *AI_NODES,
    console_terminal,
    notify_terminal,
    outcome_terminal,
)

__all__ = ["BUILT_IN", "ScheduleOptions", "WebhookOptions", "runs_per_tick"]
