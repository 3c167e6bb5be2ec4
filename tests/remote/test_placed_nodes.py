"""A placed node does what it would on the server, be its pool workers or a Dask cluster."""

import random
import sys
from functools import partial

import pytest

from tests.ai.models import FakeModel, following, says
from tests.remote.rig import OWN_TYPES, placed
from tests.support import values
from tests.support.http_mock import Answer, HttpMock
from tests.support.server import eventually
from tests.support.workflows import chain, each, line, node
from yukta.client import Client
from yukta.model import encode_json, read_json

BUILT_IN = ["MAPPER", "FILE_READ", "PROCESS_EXECUTOR", "LOOP_PREDICATE", "AGENT", "HTTP_REQUEST"]


@pytest.fixture(scope="module", params=["one-slot", "dask"])
def pool(request, rig, scheduler):
    """It has a single slot, so a wait that kept its slot would never end."""
    if request.param == "dask":
        with scheduler.worker(rig.folder / "dask-worker"):
            yield "dask"
    else:
        with rig.workers("one-slot", 1, "--capacity=1", types=[*OWN_TYPES, *BUILT_IN]):
            yield "one-slot"


@pytest.fixture
def there(pool):
    return partial(placed, pool=pool)


def test_a_pure_node_takes_a_long_stream_elsewhere_and_keeps_its_order(rig, there):
    results = rig.results(rig.start([each(), there("a", "PID")], {"items": list(range(2000))}))
    assert [result["n"] for result in results] == list(range(2000))
    assert rig.server.process.pid not in {result["pid"] for result in results}


def test_values_come_back_from_elsewhere_as_they_went(rig, there):
    document = values.document(random.Random(0))
    mapper = there("a", "MAPPER", mode="PROJECTION", mapping={"v": "payload", "c": values.LONG})
    name = rig.apply([mapper])
    with Client(rig.server.url) as client:
        [result] = client.wait(client.start(name, "main", read_json(document)))["results"]
    assert values.exactly(encode_json(result)) == values.exactly(
        f'{{"v":{document},"c":{values.LONG}}}'
    )


def test_every_shape_of_output_and_the_failure_after_it_are_as_on_the_server(rig, there):
    def outcome(shapes):
        run = rig.start([shapes], {"n": 1})
        return rig.server.wait_for(run)["error"], rig.results_of_any(run)

    error, results = outcome(there("a", "SHAPES"))
    assert (error, results) == outcome(node("a", "SHAPES"))
    assert results == ["KEEP", {"n": 1}, None, 1, 2**70]


def test_steps_waits_children_updates_and_tallies_are_as_on_the_server(rig, there):
    def tour(where):
        return rig.start([where("a", "TOUR")], {"n": 7}, child=chain(where("b", "FETCH")))

    run = tour(there)
    assert rig.results(run) == rig.results(tour(node))
    assert rig.results(run)[0]["secret"] == "******"
    assert "The key is ******" in rig.log(run)
    assert rig.task(run, "a")["metadata"]["seen"] is True


@pytest.mark.parametrize("name", ["Flaky", "tests.remote.plugins.Flaky", "IOException", "KeyError"])
def test_a_retry_knows_the_error_by_any_of_its_names_and_keeps_the_key(rig, there, marks, name):
    retry = {"retry": {"backoffMs": 1, "retryOn": [name]}}
    assert rig.results(rig.start([there("a", "FLAKY", engine=retry)], marks.payload())) == [3]
    assert marks["keys"] == marks["keys"][:1] * 3


def test_state_needs_batches_off_and_says_so(rig, pool):
    def total(**batch):
        adding = node("a", "RUNNING_TOTAL", engine={"placement": {"pool": pool, **batch}})
        return rig.start([each(), adding], {"items": [1, 2, 3]})

    assert rig.results(total(batch=False)) == [1, 3, 6]
    assert "engine.placement.batch" in rig.server.wait_for(total())["error"]


def test_a_file_streams_to_a_node_that_needs_the_same_slot(rig, there, tmp_path):
    (tmp_path / "rows").write_text("".join(f"{n}\n" for n in range(1500)))
    read = there("read", "FILE_READ", baseDir=str(tmp_path), path="rows", format="jsonl")
    assert [row["n"] for row in rig.results(rig.start([read, there("a", "PID")]))] == [*range(1500)]


def test_a_source_is_held_back_by_a_slow_node_after_it(rig, there):
    slow = node("slow", "DELAY", delayMs=50)
    run = rig.start(line(there("in", "ENDLESS"), slow, node("out", "CONSOLE_TERMINAL")))
    eventually(lambda: rig.task(run, "out")["status"] == "RUNNING")
    assert rig.task(run, "in")["metadata"]["page"] < 10
    rig.server.post(f"/api/executions/{run}/stop", mode="CANCEL")
    assert rig.server.wait_for(run)["status"] == "STOPPED"


def test_a_loop_plays_its_rounds_there(rig, there):
    target = {"mode": "PROJECTION", "mapping": {"n": "payload.n + 1"}}
    loop = there(
        "a",
        "LOOP_PREDICATE",
        targetPluginId="MAPPER",
        targetConfig=target,
        exitCondition="payload.n == 3",
    )
    assert rig.results(rig.start([loop], {"n": 0})) == [{"n": 3}]


def test_each_page_of_a_request_has_attempts_of_its_own(rig, there):
    pages = [Answer(body={"items": [1, 2], "next": "b"}), Answer(body={"items": [3]})]
    paginate = {"items": "body.items", "next": "body['next']", "param": "after"}
    retry = {"retry": {"maxAttempts": 2, "backoffMs": 0}}
    with HttpMock() as mock:
        mock.on("/", Answer(status=503), pages[0], Answer(status=503), pages[1])
        listing = there("a", "HTTP_REQUEST", engine=retry, url=mock.url("/"), paginate=paginate)
        assert rig.results(rig.start([listing])) == [1, 2, 3]
    assert [request.target for request in mock.requests] == ["/", "/", "/?after=b", "/?after=b"]


def test_an_agent_asks_leave_calls_a_workflow_and_spends_the_runs_budget(rig, there):
    offer = {"workflowId": "tool", "description": "Echoes", "requireApproval": True}
    with HttpMock() as mock:
        script = following(says(None, ("tool", {})), says("Done"))
        model = partial(FakeModel(mock), script, prompt="Go")
        agent = there("a", "AGENT", **model(workflows=[offer], budget={"maxTokens": 1000}))
        audit = node("audit", "LLM_CALL", **model(budget={"maxTokens": 1}))
        run = rig.start([agent, audit], tool=chain(there("b", "FETCH")))
        rig.approve(run, "a", "approve")
        assert "30 of maxTokens 1" in rig.server.wait_for(run)["error"]


def test_the_servers_variables_are_known_there(rig, there, tmp_path):
    (tmp_path / "red").write_text("found")
    read = there("a", "FILE_READ", baseDir=str(tmp_path), path="${sys.yukta.var.colour}")
    assert rig.results(rig.start([read]))[0]["content"] == "found"


def test_the_servers_leave_to_run_programs_does_not_reach_another_machine(rig, there):
    program = {"command": [sys.executable, "-c", "pass"]}
    assert rig.results(rig.start([node("a", "PROCESS_EXECUTOR", **program)]))[0]["success"]
    refused = rig.server.wait_for(rig.start([there("a", "PROCESS_EXECUTOR", **program)]))
    assert "process.allowed-commands" in refused["error"]


@pytest.mark.parametrize("node_type", ["SPIN", "HANG"])
def test_a_cancel_really_stops_the_call(rig, there, marks, node_type):
    run = rig.start([there("a", node_type)], marks.payload())
    worker = marks.waiter()
    rig.server.post(f"/api/executions/{run}/stop", mode="CANCEL")
    assert rig.server.wait_for(run)["status"] == "STOPPED"
    assert eventually(lambda: marks["stopped"]) == [str(worker)]


def test_a_once_call_that_times_out_is_in_doubt(rig, there, marks):
    pay = there("a", "PAY", engine={"elementTimeoutMs": 300})
    ended = rig.server.wait_for(rig.start([pay], marks.payload(gated=True)))
    assert "element timeout" in ended["error"]
    assert len(ended["inDoubt"]) == 1


def test_waiting_for_room_is_shown_and_runs_no_clock(rig, there, marks, pool):
    holder = rig.start([there("a", "HANG")], marks.payload())
    marks.waiter()
    limits = {"engine": {"elementTimeoutMs": 900}, "timeoutSeconds": 0.9}
    run = rig.start([there("a", "PAY", **limits)], marks.payload())
    eventually(lambda: rig.task(run, "a")["metadata"].get("waitingForPool") == pool)
    assert [worker["usedSlots"] for worker in rig.listed(pool)] == [1]
    marks.open_gate()
    assert rig.results(holder)
    assert rig.results(run)
    assert "its workers are busy" in rig.log(run)


def test_neither_a_paused_run_nor_a_wait_for_a_person_keeps_a_slot(rig, there, marks):
    asking = rig.start([there("a", "ASK_THEN_PAY")], marks.payload())
    marks.waiter()
    holder = rig.start([there("a", "HANG")], marks.payload())
    marks.waiter(2)
    paused = rig.start([there("a", "FETCH")])
    rig.server.post(f"/api/executions/{paused}/pause")
    marks.open_gate()
    assert rig.results(holder) and rig.results(rig.start([there("a", "FETCH")]))  # noqa: PT018
    rig.approve(asking, "a")
    rig.server.post(f"/api/executions/{paused}/resume")
    assert [rig.results(asking), rig.results(paused)] == [["approve"], [{}]]


@pytest.mark.parametrize(
    ("how", "said"),
    [
        ("huge", "32 MB"),
        ("object", "not JSON"),
        ("nan", "not JSON"),
        ("port", "wrong type"),
        ("exit", "SystemExit: 3"),
    ],
)
def test_a_plugins_mistake_fails_its_call_and_not_the_connection(rig, there, how, said):
    run = rig.start([there("a", "MISBEHAVE")], {"how": how})
    assert said in rig.server.wait_for(run)["error"]
    assert "was lost" not in rig.log(run)
