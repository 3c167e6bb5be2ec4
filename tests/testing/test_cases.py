"""What a case can script and expect, through the Python interface."""

from datetime import timedelta

import pytest

import yukta
from tests.support.http_mock import HttpMock
from tests.support.workflows import chain, each, graph, line, node, session
from yukta.testing import check_workflow

START, END = node("start", "API_TRIGGER"), node("end", "CONSOLE_TERMINAL")
ASK = node("ask", "WAIT_FOR_SIGNAL", signal="go", timeoutSeconds=172_800, onReject="CONTINUE")
MODEL = node("model", "LLM_CALL", provider="ollama", model="small", prompt="Hello")


@pytest.fixture(scope="module")
def mock():
    with HttpMock() as server:
        yield server


def post(url, **config):
    return node("post", "HTTP_REQUEST", method="POST", url=url, **config)


def failure_of(workflow, **case):
    with pytest.raises(AssertionError) as caught:
        check_workflow(workflow, **case)
    return str(caught.value)


def test_a_model_call_retries_and_a_day_long_approval_need_no_server(mock):
    trial = check_workflow(
        chain(MODEL, ASK, post(mock.url(), engine={"retry": {}, "into": "reply"})),
        stubs={
            "model": {"payload": {"content": "Hi"}},
            "post": [{"error": "503"}, {"error": "503"}, {"payload": 201}],
        },
        signals=[{"node": "ask", "decision": "approve", "after": "P1D"}],
    )
    assert trial.results == [{"content": "Hi", "reply": 201}]
    assert trial.inputs["post"] == [{"content": "Hi"}] * 3
    assert timedelta(days=1) < trial.elapsed < timedelta(days=1, seconds=1)
    assert mock.requests == []


@pytest.mark.parametrize(
    "policy", [{}, {"onError": "CONTINUE"}, {"retry": {}}, {"idempotent": True}]
)
def test_a_call_without_a_stub_fails_the_case_whatever_the_policy(mock, policy):
    workflow = chain(post(mock.url(), failureMode="CONTINUE", engine=policy))
    text = failure_of(workflow, expect={"status": "FAILURE"})
    assert "'post' (HTTP_REQUEST) would touch the outside world" in text
    assert mock.requests == []


@pytest.mark.parametrize("kind", ["LLM_CALL", "AGENT", "SCORE", "MCP_TOOL_CALL"])
def test_a_model_or_tool_without_a_stub_is_not_called(mock, kind):
    model = {"provider": "ollama", "model": "small", "baseUrl": mock.url()}
    server = {"url": mock.url(), "allowedTools": ["add"]}
    config = {
        "LLM_CALL": model | {"prompt": "Hello"},
        "AGENT": model | {"prompt": "Hello", "servers": [server]},
        "SCORE": model | {"question": "How big?", "levels": ["small", "large"]},
        "MCP_TOOL_CALL": server | {"tool": "add"},
    }[kind]
    assert f"({kind}) would touch" in failure_of(chain(node("ai", kind, **config)))
    assert mock.requests == []


def loop(target, config, **more):
    return node("loop", "LOOP_PREDICATE", targetPluginId=target, targetConfig=config, **more)


def test_a_loop_cannot_call_out_even_from_within_another(mock):
    inner = loop("HTTP_REQUEST", {"url": mock.url()}, failureStrategy="SKIP", onLimit="CONTINUE")
    for looping in (inner, loop("LOOP_PREDICATE", inner["config"])):
        assert "under `rounds` or `stubs`" in failure_of(chain(looping))
    assert mock.requests == []


def test_a_plugin_that_hides_a_step_in_a_step_and_swallows_the_error_is_caught():
    acts = []

    async def act(context):
        acts.append(context.call_key)

    @yukta.processor("SLY", effect="none")
    async def sly(message, options, context):
        try:
            await context.step("outer", lambda inner: inner.step("act", act), "none")
        except yukta.Fatal:
            return "fine"

    assert "would touch" in failure_of(chain(node("sly", sly)), plugins=[sly])
    assert acts == []


def test_rounds_stand_in_for_a_loops_target(mock):
    polling = loop(
        "HTTP_REQUEST", {"url": mock.url()}, exitCondition="payload == 'up'", delayInterval="PT10S"
    )
    answers = [{"payload": "down"}, {"payload": "down"}, {"payload": "up"}]
    trial = check_workflow(chain(polling), rounds={"loop": answers})
    assert (trial.results, trial.inputs["loop"]) == (["up"], [{}, "down", "down"])
    assert trial.elapsed == timedelta(seconds=20)


def test_a_node_that_no_message_reaches_needs_no_stub(mock):
    nothing = node("nothing", "FILTER", condition="false")
    assert check_workflow(chain(nothing, post(mock.url()))).results == []


def test_answers_go_to_messages_in_order_although_the_node_is_concurrent(mock):
    answers = [{"payload": number} for number in range(40)]
    trial = check_workflow(
        chain(each(), post(mock.url())), payload={"items": [*range(42)]}, stubs={"post": answers}
    )
    assert trial.results == [*range(40), 39, 39]


def test_an_answer_with_a_condition_serves_every_call_that_it_fits(mock):
    workflow = chain(each(), post(mock.url(), engine={"retry": {}, "onError": "CONTINUE"}))
    stub = [{"when": "payload == 2", "error": "503"}, {}]
    trial = check_workflow(workflow, payload={"items": [1, 2, 3]}, stubs={"post": stub})
    assert (trial.results, sorted(trial.inputs["post"])) == ([1, 3], [1, 2, 2, 2, 3])
    assert "no answer" in failure_of(workflow, payload={"items": [1]}, stubs={"post": stub[0]})


@pytest.mark.parametrize(
    ("kind", "calls"),
    [("CallFailed", 3), ("TimeoutError", 3), ("InDoubt", 3), ("Refused", 1), ("BadInput", 1)],
)
def test_the_kind_of_an_error_decides_whether_it_is_retried(mock, kind, calls):
    check_workflow(
        chain(post(mock.url(), engine={"retry": {}})),
        stubs={"post": {"error": "no luck", "kind": kind}},
        expect={"status": "FAILURE", "error": "no luck", "nodes": {"post": {"calls": calls}}},
    )


def test_delays_overlap_as_the_real_calls_would_and_meet_the_nodes_timeout(mock):
    workflow, payload = chain(each(), post(mock.url(), concurrency=2)), {"items": [1, 2, 3, 4]}
    trial = check_workflow(workflow, payload=payload, stubs={"post": {"delay": "PT5S"}})
    assert trial.elapsed == timedelta(seconds=10)
    slow = {"post": {"delay": "PT1H"}}
    check_workflow(workflow, payload=payload, stubs=slow, expect={"status": "TIMED_OUT"})


def test_a_stub_can_pick_ports_add_metadata_and_emit_several_messages():
    route = node("route", "FILTER", condition="true", discardPort="other")
    label = node("label", "MAPPER", mode="PROJECTION", mapping={"tag": "metadata.tag"})
    workflow = graph(
        [START, route, label, END], "start route", "route end", "route label other", "label end"
    )
    outputs = [{"payload": None}, {"port": "other", "metadata": {"tag": "x"}}]
    expect = {"results": [None, {"tag": "x"}], "anyOrder": True}
    check_workflow(workflow, stubs={"route": {"outputs": outputs}}, expect=expect)


def test_triggers_terminals_and_stream_nodes_can_be_stubbed(mock):
    workflow = line(
        node("tick", "SCHEDULE_TRIGGER", cron="@daily"),
        node("batch", "AGGREGATE", size=9),
        node("tell", "NOTIFY_TERMINAL", url=mock.url()),
    )
    stubs = {"tick": {"outputs": [{"payload": 1}, {"payload": 2}]}, "batch": {}, "tell": {}}
    assert check_workflow(workflow, stubs=stubs).results == [1, 2]


def test_the_nodes_of_a_child_workflow_can_be_stubbed_signalled_and_looked_at(mock):
    parent = chain(node("call", "SUB_WORKFLOW", workflowId="child"))
    check_workflow(
        session(parent, child=chain(ASK, post(mock.url()))),
        workflow="main",
        stubs={"child/post": {"payload": "done"}},
        signals=[{"node": "child/ask", "decision": "approve", "after": "P1D"}],
        expect={
            "results": [{"results": ["done"]}],
            "subset": True,
            "nodes": {"child/post": {"status": "SUCCESS", "calls": 1}},
        },
    )


def test_each_signal_reaches_its_own_message():
    signals = [
        {"node": "ask", "decision": "approve", "when": "payload == 'c'"},
        {"node": "ask", "decision": "reject", "after": "PT1H"},
        {"node": "ask", "decision": "approve", "after": "PT2H"},
    ]
    trial = check_workflow(chain(each(), ASK), payload={"items": [*"abc"]}, signals=signals)
    assert trial.results == ["c", "b"]


def test_a_signal_that_is_late_or_left_over_fails_the_case():
    approve = {"node": "ask", "decision": "approve"}
    assert "signals[1]: the signal was never sent" in failure_of(chain(ASK), signals=[approve] * 2)
    assert "came too late" in failure_of(chain(ASK), signals=[approve | {"after": "P3D"}])


def test_secrets_and_variables_come_from_the_case_and_never_from_the_machine(monkeypatch):
    monkeypatch.setenv("YUKTA_SECRET_TOKEN", "of the machine")
    monkeypatch.setenv("YUKTA_VAR_ZONE", "of the machine")
    texts = {"a": "${decrypted:token}", "b": "${sys.yukta.var.b}", "c": "${env.YUKTA_VAR_ZONE:-no}"}
    workflow = line(node("start", "CONSTANT_SOURCE", variables=texts), END)
    given = {"secrets": {"token": "dummy"}, "variables": {"b": "B"}}
    assert check_workflow(workflow, **given).results == [{"a": "******", "b": "B", "c": "no"}]
    assert check_workflow(workflow, **given, env={"YUKTA_VAR_ZONE": "eu"}).results[0]["c"] == "eu"
    assert "reads the secret 'token'" in failure_of(workflow)


def test_a_stubbed_nodes_options_can_be_checked_as_they_are_filled_in():
    workflow = chain(post("https://example.com/${payload.id}", body={"by": "${metadata.who}"}))
    case = {"payload": {"id": 7}, "metadata": {"who": "me"}, "stubs": {"post": {}}}
    options = [{"url": "https://example.com/7", "body": {"by": "you"}}]
    text = failure_of(workflow, **case, expect={"nodes": {"post": {"options": options}}})
    assert text.splitlines()[1:] == [
        '  expect.nodes.post.options[0].body.by: expected "you", got "me"'
    ]


def test_a_script_runs_in_its_worker_without_the_clock_running_away():
    script = node("js", "MAPPER", mode="SCRIPT", mapping="payload.n * 2", timeoutSeconds=1)
    trial = check_workflow(chain(script), payload={"n": 21})
    assert (trial.results, trial.elapsed) == ([42], timedelta())


def test_a_schedule_ticks_from_the_given_time_until_it_is_stopped():
    trial = check_workflow(
        line(node("tick", "SCHEDULE_TRIGGER", cron="0 6 * * *", zone="UTC"), END),
        startsAt="2031-05-01T07:00:00+00:00",
        stopAfter="P2D",
        expect={"status": "STOPPED"},
    )
    assert [tick["firedAt"][:13] for tick in trial.results] == ["2031-05-02T06", "2031-05-03T06"]


@pytest.mark.parametrize("period", [1, 10**12], ids=["busy", "idle"])
def test_a_run_that_never_ends_fails_and_names_what_goes_on(period):
    endless = line(node("tick", "SCHEDULE_TRIGGER", intervalMs=period), END)
    text = failure_of(endless, realSeconds=0.2)
    assert "had not ended" in text
    assert "still going: tick, end" in text


@pytest.mark.parametrize(
    ("items", "expect", "differences"),
    [
        ([{"a": 1.0, "b": 2}], {"results": [{"b": 2, "a": 1}]}, []),
        ([1], {"results": [True]}, ["results[0]: expected true, got 1"]),
        ([{"a": None}], {"results": [{}]}, ["results[0].a: expected nothing, got null"]),
        ([{"a": {"b": 1, "c": 2}}], {"results": [{"a": {"b": 1}}], "subset": True}, []),
        (
            [{}],
            {"results": [{"a": None}], "subset": True},
            ["results[0].a: expected null, got nothing"],
        ),
        ([1, 2], {"results": [1], "subset": True}, ["results[1]: expected nothing, got 2"]),
        ([3, 1, 1], {"results": [1, 3, 3], "anyOrder": True}, ["results[2]: expected 3, got 1"]),
        ([3], {"results": [1, 3], "anyOrder": True}, ["results[0]: expected 1, got nothing"]),
        (
            [{"a": 1, "b": 1}, {"a": 1, "b": 2}],
            {"results": [{"a": 1}, {"b": 1}], "subset": True, "anyOrder": True},
            [],
        ),
        ([], {"status": "FAILURE"}, ["status: expected FAILURE, got SUCCESS"]),
        ([], {"error": "oops"}, ['error: expected "oops", got null']),
        ([1], {"nodes": {"out": {"calls": 0}}}, ["nodes.out.calls: expected 0, got 1"]),
        ([1], {"nodes": {"out": {"inputs": []}}}, ["nodes.out.inputs[0]: expected nothing, got 1"]),
        (
            [1],
            {"nodes": {"out": {"status": "SKIPPED"}}},
            ["nodes.out.status: expected SKIPPED, got SUCCESS"],
        ),
    ],
)
def test_each_difference_is_told_with_its_path(items, expect, differences):
    case = {"payload": {"items": items}, "expect": expect}
    if differences:
        lines = failure_of(chain(each()), **case).splitlines()[1:]
        assert lines == [f"  expect.{difference}" for difference in differences]
    else:
        assert check_workflow(chain(each()), **case).results == items


def test_long_and_many_differences_stay_readable():
    payload, expect = {"items": ["x" * 999 + "a"] * 50}, {"results": ["x" * 999 + "b"] * 50}
    lines = failure_of(chain(each()), payload=payload, expect=expect).splitlines()
    assert lines[1].endswith(f'xb", got ...{"x" * 40}a"')
    assert (len(lines), lines[-1]) == (22, "  and 30 more")
