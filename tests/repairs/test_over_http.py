"""Real POSTs from a real server, and from a worker of its pool."""

import signal
from itertools import count

import pytest

from tests.composition.senders import SECRET, token
from tests.remote.rig import Rig
from tests.repairs.rig import mapper
from tests.support.http_mock import Answer
from tests.support.server import Server
from tests.support.workflows import chain, graph, line, node, session

QUICK_RETRY = {"retry": {"backoffMs": 1}}


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("rig"))
    rig.server.env["YUKTA_SECRET_HOOK"] = SECRET
    with rig, rig.workers("pool", types=["HTTP_REQUEST"]):
        yield rig


@pytest.fixture(params=[{}, {"placement": {"pool": "pool"}}], ids=["server", "worker"])
def post(request, mock):
    def configure(policy, **options):
        policy = {**QUICK_RETRY, **policy, **request.param}
        return node("a", "HTTP_REQUEST", url=mock.url(), method="POST", engine=policy, **options)

    return configure


def showing_failures(post):
    """The result is the metadata of what leaves by the error port."""
    ends = node("in", "API_TRIGGER"), node("out", "CONSOLE_TERMINAL")
    nodes = [*ends, post, mapper("show", "metadata")]
    return graph(nodes, "in a", "a out", "a show error", "show out")


@pytest.mark.parametrize(("status", "attempts"), [(402, 1), (429, 3)])
def test_a_routed_failure_has_its_status(rig, mock, post, status, attempts):
    mock.on("/", Answer(status))
    [shown] = rig.results(rig.start(showing_failures(post({"onError": "ROUTE"}))))
    assert (shown["n"]["failure.status"], mock.count()) == (status, attempts)


def test_continue_comes_after_the_retries(rig, mock, post):
    mock.on("/", Answer(503))
    run = rig.start([post({}, failureMode="CONTINUE")])
    assert ([result["status"] for result in rig.results(run)], mock.count()) == ([503], 3)
    assert rig.server.wait_for(run)["failedMessages"] == 0


@pytest.mark.parametrize(
    "answer", [Answer(held=True), Answer(504), Answer(body="x" * 99)], ids=["late", "504", "long"]
)
def test_a_post_in_doubt_is_routed_at_once(rig, mock, post, answer):
    mock.on("/", answer)
    routed = post({"onDoubt": "ROUTE"}, timeout=0.3, maxBytes=50)
    run = rig.start(showing_failures(routed), {"order": 7})
    assert (len(rig.results(run)), mock.count()) == (1, 1)
    [doubt] = rig.server.wait_for(run)["inDoubt"]
    assert (doubt["target"], doubt["payload"]) == (f"POST {mock.url()}", {"order": 7})


class Hook:
    """A webhook that answers with its result, and one delivery for it."""

    names = count()

    def __init__(self, server, *nodes):
        self.server, self.name = server, f"hook-{next(self.names)}"
        options = {"auth": "token", "secret": "decrypted:hook", "respond": "result"}
        trigger = node("in", "WEBHOOK_TRIGGER", **options)
        server.apply(session(line(trigger, *nodes, node("out", "CONSOLE_TERMINAL")), self.name))

    def deliver(self):
        headers = token(delivery="the same")
        return self.server.client.post(f"/hooks/{self.name}/main", content="{}", headers=headers)


def test_a_webhook_that_is_delivered_again_continues_its_run(rig, mock):
    mock.on("/read", Answer(503), Answer(503), Answer(body="receipt"))
    pay = node("pay", "HTTP_REQUEST", url=mock.url("/pay"), method="POST")
    hook = Hook(rig.server, pay, node("read", "HTTP_REQUEST", url=mock.url("/read")))
    answers = [hook.deliver() for _ in range(4)]
    assert [answer.status_code for answer in answers] == [500, 500, 200, 200]
    assert (answers[-1].json()["body"], mock.count("/pay"), mock.count("/read")) == (
        "receipt",
        1,
        3,
    )


def test_a_webhook_whose_call_is_in_doubt_invites_no_retry_and_repeats_nothing(rig, mock):
    mock.on("/", Answer(504))
    hook = Hook(rig.server, node("pay", "HTTP_REQUEST", url=mock.url(), method="POST"))
    assert ([hook.deliver().status_code for _ in range(2)], mock.count()) == ([422, 422], 1)


def test_a_post_that_arrived_before_a_kill_is_shown_and_finished_without_a_repeat(tmp_path, mock):
    mock.on("/charges/7", Answer(held=True))
    url = mock.url("/charges/${payload.order}?token=hunter2-hunter2")
    with Server(tmp_path) as server:
        server.apply(session(chain(node("a", "HTTP_REQUEST", url=url, method="POST"))))
        run = server.start_run({"order": 7})
        mock.block_until(1)
        [doubt] = server.restart(signal.SIGKILL).wait_for(run)["inDoubt"]
        assert doubt["target"].startswith(f"POST {mock.url('/charges/7')}")
        assert (doubt["payload"], "hunter2" in doubt["target"]) == ({"order": 7}, False)
        key = mock.requests[0].headers["Idempotency-Key"]
        body = {"doubts": {key: {"outcome": "done", "result": {"charge": "C-1"}}}}
        recovered = server.post(f"/api/executions/{run}/recover", body)["executionId"]
        assert (server.results(recovered), mock.count()) == ([{"charge": "C-1"}], 1)
