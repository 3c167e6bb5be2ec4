"""The built-in node types. They use only what any plugin can."""

from yukta.plugin import NodeType

from .ai import AI_NODES
from .data import content_filter, kv_store, mapper, validate
from .files import file_read, file_write
from .flow import (
    aggregate,
    branch,
    delay,
    filter_messages,
    join,
    loop_predicate,
    loop_stream,
    recipient_list,
    splitter,
    sub_workflow,
    wait_for_signal,
)
from .http import http_request
from .process import process_executor
from .sql import sql_query
from .terminals import console_terminal, notify_terminal, outcome_terminal
from .triggers import (
    ScheduleOptions,
    WebhookOptions,
    api_trigger,
    constant_source,
    runs_per_tick,
    schedule_trigger,
    settled_until,
    webhook_trigger,
)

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

__all__ = ["BUILT_IN", "ScheduleOptions", "WebhookOptions", "runs_per_tick", "settled_until"]
