"""Each operation is declared once, and its route, tool, client method and shape keep to that."""

import inspect
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict
from urllib.parse import parse_qs, urlsplit

import pytest
from msgspec import UNSET, Struct, UnsetType, structs

import yukta
from yukta import client as shapes
from yukta import service
from yukta.cli._steering import executions, node
from yukta.cli._workflow import workflow
from yukta.commands import NodeCommand, Settlement
from yukta.engine import CallCounts
from yukta.server._commands import RUN_COMMANDS, name_of
from yukta.server._routes import ROUTES

SOURCE = Path(yukta.__file__).parent
OPERATIONS = {name for name, each in vars(service).items() if isinstance(each, service.Operation)}

# A new operation gets a route, a client method and a tool, or is listed here.
WITHOUT_A_ROUTE = {
    *("count_session_contents", "create_session", "get_log", "get_run_definition", "get_version"),
    *("list_all_history", "list_inbox", "list_ports", "list_run_approvals"),
}
WITHOUT_A_METHOD = WITHOUT_A_ROUTE | {
    *("delete_session", "get_info", "get_limits", "get_meters", "get_node_output", "get_results"),
    *("get_session_config", "list_audit", "list_supervisors", "list_workers", "list_workflows"),
    *("note_version", "set_limits", "start_batch", "validate_workflow"),
}
WITHOUT_A_TOOL = (WITHOUT_A_ROUTE - {"get_log"}) | {
    *("delete_session", "follow_events", "follow_log", "follow_log_entries", "follow_results"),
    *("follow_status", "get_graph", "get_heartbeat", "get_info", "get_limits", "get_meters"),
    *("list_audit", "list_beating_nodes", "list_supervisors", "list_workers"),
    *("list_workflow_runs", "list_workflows", "set_limits", "start_batch", "tell_node"),
}

METHODS = [
    name
    for name in vars(yukta.Client)
    if name[0] != "_" and name not in ("close", "request", "pages")
]
# Any other argument is given the text "x".
ARGUMENTS = {
    "approval": dict.fromkeys(("executionId", "nodeId", "name", "waitId"), "x"),
    "action": "retry",
    "body": {},
    "session": {},
}
COMMANDS_WITHOUT_A_CLI = {"priority", "restart-from-node"}  # The second is an option of `restart`.


class Recorder(BaseHTTPRequestHandler):
    """Refuses all but the snapshot that the client reads before it opens a stream."""

    def answer(self):
        url = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        is_stream = self.headers["accept"] == "text/event-stream"
        self.server.requests.append(
            (self.command, url.path, is_stream, {*parse_qs(url.query), *body})
        )
        self.send_response(200 if url.path == "/api/executions/x" else 404)
        self.end_headers()
        self.wfile.write(
            b'{"message": "", "status": 404, "data": {"sessionId": "x", "status": "SUCCESS"}}'
        )

    do_GET = do_POST = do_DELETE = answer  # noqa: N815

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def requests():
    """What each method sends, with no optional argument and with them all."""
    sent = {}
    with HTTPServer(("127.0.0.1", 0), Recorder) as recorder:
        Thread(target=recorder.serve_forever, args=[0.01], daemon=True).start()
        with yukta.Client(f"http://127.0.0.1:{recorder.server_port}") as client:
            for name in METHODS:
                sent[name] = recorder.requests = []
                for with_optional in (False, True):
                    call(getattr(client, name), with_optional)
        recorder.shutdown()
    return sent


def call(method, with_optional):
    arguments = {
        name: ARGUMENTS.get(name, "x")
        for name, each in inspect.signature(method).parameters.items()
        if each.kind is not each.VAR_KEYWORD and (with_optional or each.default is each.empty)
    }
    with suppress(yukta.NotFound):
        if isinstance(answer := method(**arguments), Iterator):
            list(answer)


def route_of(method, path, is_stream, keys):
    found = [
        route
        for route in ROUTES
        if (route.method, re.sub(r"\{\w+\}", "x", route.path)) == (method, path)
        and route.operation.name.startswith("follow") == is_stream
    ]
    assert len(found) == 1, f"No route for {method} {path}"
    assert keys <= set(found[0].parameters)
    return found[0]


def shape(kind):
    """A type as JSON has it, in a form that is the same for a `TypedDict` and for a `Struct`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        kinds = [each for each in arguments if each is not UnsetType]
        return (
            Any
            if Any in kinds
            else [shape(each) for each in kinds]
            if len(kinds) > 1
            else shape(kinds[0])
        )
    if origin in (list, tuple, Iterator, service.Paged, service.EventSource):
        return {"items": shape(arguments[0])}
    if origin is Literal or (isinstance(kind, type) and issubclass(kind, Enum)):
        return str
    if is_typeddict(kind):
        return {
            key + "?" * (key in kind.__optional_keys__): shape(hint)
            for key, hint in get_type_hints(kind).items()
        }
    if isinstance(kind, type) and issubclass(kind, Struct):
        return dict(shape_of_field(field, kind) for field in structs.fields(kind))
    return origin or kind


def shape_of_field(field, struct):
    is_omitted = struct.__struct_config__.omit_defaults and not field.required
    found = shape(field.type)
    if is_omitted and field.default is None:
        found = found[0]
    return field.encode_name + "?" * (is_omitted or field.default is UNSET), found


@pytest.mark.parametrize("name", METHODS)
def test_a_method_sends_only_what_a_route_takes(requests, name):
    assert [route_of(*request) for request in requests[name]]


def answer_type(name):
    return get_type_hints(getattr(yukta.Client, name))["return"]


def has_a_shape(name):
    promised = answer_type(name)
    return any(map(is_typeddict, (promised, *get_args(promised))))


# `wait` puts its answer together from two streams, and `dry_run` gives a part of its answer.
@pytest.mark.parametrize("name", sorted({*filter(has_a_shape, METHODS)} - {"wait", "dry_run"}))
def test_a_method_promises_the_shape_that_its_operation_answers(requests, name):
    operation = route_of(*requests[name][-1]).operation
    assert shape(answer_type(name)) == shape(get_type_hints(operation.function)["return"])


@pytest.mark.parametrize(
    ("promised", "struct"),
    [
        (shapes.Outcome, service.Finished),
        (shapes.CallCounts, CallCounts),
        (shapes.Settlement, Settlement),
    ],
)
def test_the_other_shapes_are_the_servers_too(promised, struct):
    assert shape(promised) == shape(struct)


def test_each_operation_has_a_route():
    assert OPERATIONS - {route.operation.name for route in ROUTES} == WITHOUT_A_ROUTE


def test_each_operation_has_a_client_method(requests):
    called = {route_of(*request).operation.name for sent in requests.values() for request in sent}
    assert OPERATIONS - called == WITHOUT_A_METHOD


def test_each_operation_has_a_tool():
    tools = "".join(path.read_text() for path in SOURCE.glob("server/mcp/_*_tools.py"))
    assert OPERATIONS - set(re.findall(r"\bservice\.(\w+)", tools)) == WITHOUT_A_TOOL


@pytest.mark.parametrize("kind", RUN_COMMANDS, ids=lambda kind: kind.__name__)
def test_each_command_is_in_the_cli(kind):
    groups = [node] if issubclass(kind, NodeCommand) else [workflow, executions]
    name = name_of(kind).partition("/")[0]
    assert any(name in group.commands for group in groups) != (name in COMMANDS_WITHOUT_A_CLI)


def test_the_cli_leaves_urls_to_the_client():
    assert not [path.name for path in SOURCE.glob("cli/*.py") if "/api/" in path.read_text()]
