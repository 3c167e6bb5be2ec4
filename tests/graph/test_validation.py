import copy
from itertools import pairwise
from pathlib import Path
from typing import Literal

import attrs
import msgspec
import pytest

from tests.support import workflows
from yukta.expressions import Expression, Fillable, Text
from yukta.graph import OnError, Registry, check_session, check_workflow, compile_workflow
from yukta.model import Invalid, JsonObject, Workflow, encode_json
from yukta.plugin import OptionError, option, processor, stream_processor, terminal, trigger
from yukta.settings import Settings


def handler(*arguments):
    raise AssertionError("Validation runs no node")


@attrs.frozen
class Fork:
    ports: tuple[str, ...] | None = ("default",)
    mapping: dict[str, Expression] = option(factory=dict)
    language: Literal["SpEL", "SIMPLE"] = option("SpEL", key="engine")


@attrs.frozen
class Wait:
    timeout_seconds: float = 3600


@attrs.frozen
class Loop:
    target: str = "STEP"
    inner: JsonObject = option(factory=dict)


@attrs.frozen
class Part:
    url: Text | None = None


@attrs.frozen
class Send(Part):
    headers: dict[str, Text] = option(factory=dict)
    body: Fillable | None = None
    parts: tuple[Part, ...] = ()


def look_around(options, site):
    if not site.is_wired("default"):
        raise OptionError("target", "needs an edge")
    later = {node.node_id for node in site.later_nodes()}
    return site.configure(options.target, options.inner), later


START = trigger("START", aliases=("start",))(handler)
REGISTRY = Registry(
    [
        START,
        processor("STEP")(handler),
        processor("GET", effect="repeatable")(handler),
        processor("FORK", options=Fork, effect="none", ports=lambda fork: fork.ports)(handler),
        processor("SEND", options=Send)(handler),
        processor("WAIT", options=Wait)(handler),
        processor("LOOP", options=Loop, prepare=look_around)(handler),
        stream_processor("BATCH")(handler),
        terminal("END")(handler),
    ]
)


def flow(edges="a>b b>c", config=None, **types):
    """`a` starts, `c` ends, and `b` has the config. `b:x>c` is an edge from the port `x`."""
    nodes = {"a": "START", "b": "STEP", "c": "END"} | types
    listed = [{"nodeId": name, "type": kind} for name, kind in nodes.items()]
    listed[1]["config"] = config
    return {"nodes": listed, "edges": [edge(*text.split(">")) for text in edges.split()]}


def edge(start, target):
    source, _, port = start.partition(":")
    return {"source": source, "target": target} | ({"sourcePort": port} if port else {})


def session(**fields):
    return {"sessionId": "s", "workflows": {"w": flow()}} | fields


def check(document):
    return check_workflow(document, REGISTRY, Settings())


def problems(document, checker=check_workflow):
    with pytest.raises(Invalid) as caught:
        checker(document, REGISTRY, Settings())
    assert encode_json(caught.value.problems)
    return [(problem.path, problem.message) for problem in caught.value.problems]


def assert_only(found, path, said):
    assert [place for place, _ in found] == [path]
    assert said in found[0][1]


def test_a_graph_lists_parents_first_with_their_links():
    document = flow("a>b b:x>c b:y>c", {"ports": ["x", "y"]}, b="FORK", a="start")
    document["nodes"].reverse()
    graph = check(document)
    assert list(graph.vertices) == ["a", "b", "c"]
    assert graph.vertices["b"].outbound == graph.vertices["c"].inbound
    assert [link.ports for link in graph.vertices["c"].inbound] == [{"x", "y"}]
    assert graph.warnings == ()


def test_a_stored_workflow_compiles_to_the_same_hash():
    graph = check(flow(config={"engine": {"retry": {}}}) | {"timeoutSeconds": 5})
    stored = msgspec.json.decode(encode_json(graph.workflow), type=Workflow)
    assert stored.content_hash() == graph.content_hash
    assert compile_workflow(stored, REGISTRY, Settings()).content_hash == graph.content_hash


def test_changing_the_document_afterwards_leaves_the_graph_alone():
    config = {"ports": ["default"]}
    graph = check(flow(config=config, b="FORK"))
    config["ports"].clear()
    assert graph.workflow.nodes[1].config == {"ports": ["default"]}


def test_a_session_gives_its_workflows_their_keys_as_ids():
    checked, graphs = check_session(session(tags={"a": "b"}, name=None), REGISTRY, Settings())
    assert checked.workflows == {"w": graphs["w"].workflow}
    assert (checked.tags, graphs["w"].workflow.workflow_id) == ({"a": "b"}, "w")


def chain(length):
    names = [f"n{index}" for index in range(length - 3)]
    edges = " ".join(map(">".join, pairwise(["a", "b", *names, "c"])))
    return flow(edges, **dict.fromkeys(names, "STEP"))


def test_a_workflow_has_up_to_500_nodes():
    assert list(check(chain(500)).vertices)[-1] == "c"
    assert_only(problems(chain(501)), "nodes", "at most 500")


@pytest.mark.parametrize(
    ("document", "path", "said"),
    [
        ([], "", "expected an object"),
        (flow() | {"nodes": []}, "nodes", "at least 1"),
        (flow("a>b b>c " * 1001), "edges", "at most 2000"),
        ({"nodes": flow()["nodes"]}, "edges", "is required"),
        (flow() | {"timeoutSeconds": 0}, "timeoutSeconds", "above 0"),
        (flow() | {"descripton": "x"}, "descripton", "did you mean 'description'?"),
        (flow(b="STPE"), "nodes[1].type", "Plugin not found for type: STPE; did you mean 'STEP'?"),
        (flow(a="BEGIN"), "nodes[0].type", "Plugin not found"),
        (flow(b=7), "nodes[1].type", "node 'b': expected text"),
        (flow(config=[]), "nodes[1].config", "expected an object"),
        (flow("a>b b>c b>cc"), "edges[2].target", "no node 'cc'; did you mean 'c'?"),
        (flow("a>b b>c b:default>c"), "edges[2]", "repeats what edges[1] carries"),
        (flow("a>b b>c b:*>c"), "edges[2]", "repeats"),
        (flow("a>b b:*>c b>c"), "edges[2]", "repeats"),
        (flow("a>b b>c b>b"), "edges[2]", "cycle: 'b' -> 'b'"),
        (flow("a>b b>c d>c", d="STEP"), "nodes[3]", "node 'd': no edge leads to it"),
        (flow("a>b b>c b>d", d="STEP"), "nodes[3]", "no edge leaves it"),
        (flow("a>b b>c a>d d>c", d="START"), "edges[2].target", "'d' is a trigger"),
        (flow("a>b b>c c>d", d="END"), "edges[2].source", "'c' is a terminal"),
        (flow(config={"ports": ["x", "y"]}, b="FORK"), "edges[1].sourcePort", "are 'x', 'y'"),
        (flow("a>b b>c b:error>c"), "edges[2].sourcePort", "set engine.onError to ROUTE"),
        (flow(config={"timeoutSeconds": "5"}), "nodes[1].config.timeoutSeconds", "a number"),
        (flow(config={"timeoutSecond": 5}), "nodes[1].config.timeoutSecond", "'timeoutSeconds'?"),
        (flow(config={"engine": "SpEL"}), "nodes[1].config.engine", "expected an object"),
        (flow(config={"x": float("nan")}), "nodes[1].config.x", "finite"),
        (flow(config={"x": Path()}), "nodes[1].config.x", "not a JSON value"),
        (flow(config={1: 2}), "nodes[1].config", "the key 1"),
    ],
)
def test_one_mistake_is_one_located_problem(document, path, said):
    assert_only(problems(document), path, said)


@pytest.mark.parametrize(
    ("block", "path", "said"),
    [
        ({"retyr": {}}, "retyr", "did you mean 'retry'?"),
        ({"retry": {"maxAttempts": 11}}, "retry.maxAttempts", "at most 10"),
        ({"retry": {"backoffMs": -1}}, "retry.backoffMs", "at least 0"),
        ({"retry": {"maxBackoffMs": 100}}, "retry.maxBackoffMs", "at least backoffMs"),
        ({"retry": {"maxBackoffMs": 30_000}}, "retry.maxBackoffMs", "idle timeout of 30"),
        ({"retry": {"retryOn": ["E"], "noRetryOn": ["E"]}}, "retry.noRetryOn", "'E'"),
        ({"onError": "ROUTE"}, "onError", "needs an edge"),
        ({"failureBudget": {"maxFailures": 0, "windowMs": 1}}, "failureBudget", "CONTINUE"),
        ({"failureBudget": {"maxFailures": 0}}, "failureBudget.windowMs", "is required"),
        ({"trigger": "ANY"}, "trigger", "ALL_SUCCESS, ALL_DONE, ONE_SUCCESS"),
        ({"elementTimeoutMs": 0.5}, "elementTimeoutMs", "whole number"),
        ({"elementTimeoutMs": 5, "deadlineMs": 5}, "deadlineMs", "above elementTimeoutMs"),
    ],
)
def test_a_bad_engine_block_is_refused(block, path, said):
    assert_only(problems(flow(config={"engine": block})), f"nodes[1].config.engine.{path}", said)


@pytest.mark.parametrize(
    ("fields", "path", "said"),
    [
        *[({"sessionId": text}, "sessionId", "must") for text in (" ", "a/b", "a\\b", "a..b", ".")],
        ({"sessionId": "a\nb"}, "sessionId", "control characters"),
        ({"sessionId": "\ud800"}, "sessionId", "surrogate"),
        ({"name": "x" * 257}, "name", "at most 256"),
        ({"projectPath": "here"}, "projectPath", "absolute"),
        ({"tags": {"a": 1}}, "tags.a", "expected text"),
        ({"workflows": {}}, "workflows", "at least 1"),
        ({"workflows": {"a/b": flow()}}, "workflows['a/b']", "must not contain /"),
        ({"workflows": {"w": flow() | {"workflowId": "v"}}}, "workflows.w.workflowId", "its key"),
    ],
)
def test_a_bad_session_is_refused(fields, path, said):
    assert_only(problems(session(**fields), check_session), path, said)


def test_problems_of_shape_graph_and_options_come_together():
    broken = flow("a>b b>c b>z", {"mapping": {"greeting": "1 +"}, "engine": {"x": 1}}, b="FORK")
    broken["nodes"].append({"nodeId": "c", "type": "END", "colour": "red"})
    found = dict(problems(session(name="", workflows={"v": 3, "greet": broken}), check_session))
    inside = ["nodes[1].config.mapping.greeting", "nodes[1].config.engine.x", "nodes[3].colour"]
    inside += ["nodes[3].nodeId", "edges[2].target"]
    assert set(found) == {"name", "workflows.v", *(f"workflows.greet.{path}" for path in inside)}
    assert found["workflows.greet.nodes[1].config.mapping.greeting"].startswith("node 'b': ")


def test_an_unknown_key_hides_neither_a_types_own_checks_nor_its_ports():
    found = dict(problems(flow("a>b b:x>c", {"colour": "red"}, b="LOOP")))
    assert set(found) == {"nodes[1].config.colour", "nodes[1].config.target", "edges[1].sourcePort"}


def test_a_faulty_policy_hides_no_port_but_leaves_the_error_port_unjudged():
    found = dict(problems(flow("a>b b:x>c b:error>c", {"engine": {"onError": "ROOT"}})))
    assert set(found) == {"nodes[1].config.engine.onError", "edges[1].sourcePort"}


def test_a_workflow_needs_a_trigger_and_a_terminal():
    said = [text for path, text in problems(flow(a="STEP", c="STEP")) if path == "nodes"]
    assert said == ["the workflow needs a trigger node", "the workflow needs a terminal node"]


def test_each_separate_cycle_is_reported():
    found = problems(flow("a>b b>d d>b d>e e>f f>e f>c", d="STEP", e="STEP", f="STEP"))
    assert ["cycle" in message for _, message in found] == [True, True]


def test_only_processors_may_retry():
    document = flow()
    document["nodes"][2]["config"] = {"engine": {"retry": {}, "trigger": "all_done"}}
    assert_only(problems(document), "nodes[2].config.engine.retry", "END is a terminal")


def test_a_retry_on_a_stream_processor_is_a_warning():
    (warning,) = check(flow(config={"engine": {"retry": {}}}, b="BATCH")).warnings
    assert "no effect" in warning.message


@pytest.mark.parametrize("key", ["retryOn", "noRetryOn"])
def test_an_error_class_that_does_not_exist_is_a_warning(key):
    real = ["InDoubt", "yukta.InDoubt", "builtins.KeyError", "IOException", "tabnanny.NannyNag"]
    names = ["NoSuchClass", "InDout", "java.sql.SQLException", "yukta.Nope", ".", *real]
    warnings = check(flow(config={"engine": {"retry": {key: names}}})).warnings
    place = f"nodes[1].config.engine.retry.{key}"
    assert [warning.path for warning in warnings] == [f"{place}[{n}]" for n in range(5)]
    assert "did you mean 'InDoubt'" in warnings[1].message


@pytest.mark.parametrize(
    ("config", "place", "said"),
    [
        ({"url": "http://a/{{payload.id}}"}, "url", "write ${payload.id}"),
        ({"headers": {"X-A": "{{ metadata.a }}"}}, "headers.X-A", "write ${metadata.a}"),
        ({"body": {"a": [1.5, "{{{start}}}"]}}, "body.a[1]", "write ${start}"),
        ({"parts": [{"url": "{{payload}}"}]}, "parts[0].url", "write ${payload}"),
        ({"headers": {"X-Version": 1.10}}, "headers.X-Version", "quote it"),
    ],
)
def test_text_that_would_not_be_sent_as_it_was_meant_is_a_warning(config, place, said):
    (warning,) = check(flow(config=config, b="SEND")).warnings
    assert (warning.path, said in warning.message) == (f"nodes[1].config.{place}", True)
    (inner,) = check(flow(config={"target": "SEND", "inner": config}, b="LOOP")).warnings
    assert (place in inner.message, said in inner.message) == (True, True)


def test_braces_that_are_meant_for_someone_else_are_no_warning():
    config = {"url": "${payload.id} {{name}} {{payloads}}", "headers": {"X-Count": 5}}
    assert check(flow(config=config, b="SEND")).warnings == ()


def test_an_unwired_port_is_a_warning():
    workflows = {"v": flow(config={"ports": ["default", "x"]}, b="FORK"), "w": flow()}
    _, graphs = check_session(session(workflows=workflows), REGISTRY, Settings())
    (warning,) = graphs["v"].warnings
    assert (warning.path, "'x'" in warning.message) == ("workflows.v.nodes[1]", True)
    assert graphs["w"].warnings == ()


def test_the_error_port_is_apart_from_every_other():
    graph = check(flow("a>b b:*>c b:error>c", {"engine": {"onError": "route"}}))
    assert graph.vertices["b"].policy.on_error is OnError.ROUTE


def test_a_type_without_fixed_ports_takes_any():
    assert check(flow("a>b b:any>c", {"ports": None}, b="FORK")).warnings == ()


@pytest.mark.parametrize(("backoff", "cap"), [(200, 10_000), (20_000, 20_000)])
def test_the_default_backoff_cap_is_never_a_mistake(backoff, cap):
    config = {"timeoutSeconds": 1, "engine": {"retry": {"backoffMs": backoff}}}
    assert check(flow(config=config)).vertices["b"].policy.retry.max_backoff_ms == cap


@pytest.mark.parametrize(
    ("kind", "idempotent", "effect"),
    [("STEP", True, "repeatable"), ("GET", False, "once"), ("FORK", False, "none")],
)
def test_idempotent_overrides_the_effect(kind, idempotent, effect):
    graph = check(flow(config={"engine": {"idempotent": idempotent}}, b=kind))
    assert graph.vertices["b"].plugin.effect == effect


def test_timeout_seconds_is_the_idle_timeout_unless_the_type_takes_it():
    step, wait = (check(flow(config={"timeoutSeconds": 5}, b=kind)) for kind in ("STEP", "WAIT"))
    assert step.vertices["b"].plugin.idle_timeout == 5
    plugin = wait.vertices["b"].plugin
    assert (plugin.idle_timeout, plugin.options.timeout_seconds) == (30, 5)


def test_engine_as_a_word_goes_to_the_type_that_takes_it():
    graph = check(flow(config={"engine": "simple"}, b="FORK"))
    assert graph.vertices["b"].plugin.options.language == "SIMPLE"


def test_prepare_sees_the_surroundings_and_decides_the_options():
    graph = check(flow("a>b b>d d>c", {"inner": {"timeoutSeconds": 2}}, b="LOOP", d="STEP"))
    inner, later = graph.vertices["b"].plugin.options
    assert (inner.type.name, inner.idle_timeout, later) == ("STEP", 2, {"c", "d"})


@pytest.mark.parametrize(
    ("edges", "config", "path", "said"),
    [
        ("a>b b:error>c", {"engine": {"onError": "ROUTE"}}, ".target", "needs an edge"),
        ("a>b b>c", {"target": "END"}, "", "not a processor"),
        ("a>b b>c", {"target": "NONE"}, "", "Plugin not found"),
        ("a>b b>c", {"inner": {"engine": {}}}, ".engine", "belongs to a node"),
    ],
)
def test_what_prepare_raises_is_located(edges, config, path, said):
    assert_only(problems(flow(edges, config, b="LOOP")), f"nodes[1].config{path}", said)


def test_a_document_that_contains_itself_is_refused():
    document = flow()
    document["nodes"] += [document, document]
    assert "nested more than" in problems(document)[0][1]


def places(value):
    keys = (
        range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ()
    )
    for key in keys:
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("wrong", [None, "", "x", -1, 1.5, True, [], [None], {}, {"": 1}], ids=repr)
def test_any_value_anywhere_is_accepted_or_refused_but_never_crashes(wrong):
    config = {"ports": ["x"], "timeoutSeconds": 9, "engine": {"retry": {"maxBackoffMs": 900}}}
    workflow = flow("a>b b:x>c", config, b="FORK") | {"workflowId": "w", "timeoutSeconds": 1}
    document = session(workflows={"w": workflow}, tags={"a": "b"}, projectPath="/", name="n")
    said = []
    for container, key in places(document):
        kept, container[key] = container[key], copy.deepcopy(wrong)
        try:
            check_session(document, REGISTRY, Settings())
        except Invalid as error:
            said += [problem.message for problem in error.problems]
        container[key] = kept
    assert said
    assert not [message for message in said if "Error: " in message]


def test_a_registry_lists_each_type_once_and_knows_aliases():
    registry = Registry([START, START])
    assert (list(registry), registry.get("start"), registry.get("x")) == ([START], START, None)


def test_a_name_declared_twice_is_refused():
    with pytest.raises(Invalid, match=r"start is declared twice, by \S+handler"):
        Registry([START, terminal("start")(handler)])


@pytest.mark.parametrize("node_id", [".", ".."])
async def test_a_node_id_that_a_url_would_resolve_away_is_refused(node_id):
    with pytest.raises(Invalid, match=r"must not be \. or \.\."):
        await workflows.run(workflows.chain(workflows.node(node_id, "DELAY", delayMs=1)))
