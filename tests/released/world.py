"""What surrounds a pinned store, both when it is made and when it is opened: a shop, plugins, time.

This runs on released code as well as today's, so it uses only public interfaces.
"""

import http.client
import time
from contextlib import closing
from functools import partial
from typing import NamedTuple

import trio

import yukta
from tests.support.http_mock import Answer, HttpMock
from yukta.testing import VirtualClock

MINUTE, HOUR = 60, 3600
HELD = "held"  # In place of a status: the call arrives, and is never answered.

# The wall time of each boot. A release serves the first two, and is killed at the end of each.
_EPOCH = 1_800_000_000
BOOTS = {
    "earlier": _EPOCH,
    "before": _EPOCH + 90 * MINUTE,
    "after": _EPOCH + 95 * MINUTE,
    "later": _EPOCH + 270 * MINUTE,
}


class ShiftedClock(VirtualClock):
    """Starts at its epoch and keeps real pace, since a virtual clock does not wait for sockets."""

    def __init__(self, epoch):
        super().__init__(epoch)
        self._began = time.monotonic()

    def current_time(self):
        return time.monotonic() - self._began

    def deadline_to_sleep_time(self, deadline):
        return deadline - self.current_time()


class Call(NamedTuple):
    case: str
    path: str
    key: str | None
    status: int | str


class Shop(HttpMock):
    """Answers `/<case>/<action>/<number>` with a receipt that says `old` or `new`, as its era."""

    def __init__(self, era):
        super().__init__()
        self.era = era
        self.calls = []
        self.troubles = {}  # By case and path, the statuses of its next answers.

    def answer(self, request):
        case, _, path = request.target[1:].partition("/")
        if path == "chat/completions":
            turn = sum(each["role"] == "assistant" for each in request.json["messages"]) + 1
            path, body = f"model/{turn}", _completion(turn, request.json["messages"])
        else:
            number = int(path.rpartition("/")[2])
            body = {"receipt": f"{path} {self.era}", "next": number + 1}
            body["items"] = [f"{path}{letter} {self.era}" for letter in "ab"]
        coming = self.troubles.get((case, path))
        status = coming.pop(0) if coming else 200
        self.calls.append(Call(case, path, request.headers["Idempotency-Key"], status))
        if status == HELD:
            self._released.wait()
            return Answer(hang_up=True)
        return Answer(status, body)

    async def post(self, path, context):
        def send():
            with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
                headers = {"Idempotency-Key": context.call_key}
                connection.request("POST", f"/{context.session_id}/{path}", headers=headers)
                return connection.getresponse().status

        status = await trio.to_thread.run_sync(send, abandon_on_cancel=True)
        if status != 200:
            raise yukta.CallFailed(f"{path} answered {status}")
        return f"{path} {self.era}"


def _completion(turn, messages):
    """A model that asks for two refunds, one after the other, and then quotes their results."""
    if turn <= 2:
        function = {"name": "refund", "arguments": f'{{"n": {turn}}}'}
        calls = [{"id": f"call_{turn}", "type": "function", "function": function}]
        message = {"role": "assistant", "content": None, "tool_calls": calls}
    else:
        results = [each["content"] for each in messages if each["role"] == "tool"]
        message = {"role": "assistant", "content": " ".join(results)}
    choice = {"message": message, "finish_reason": "tool_calls" if turn <= 2 else "stop"}
    return {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}


def open_engine(store, shop):
    """`store` has the settings that name it."""

    @yukta.processor("ORDER", effect="none")
    async def order(message, options, context):
        def step(name):
            return context.step(name, partial(shop.post, f"{name}/1"))

        done = [await step("charge")]
        try:
            done.append(await step("ship"))
        except yukta.CallFailed as error:
            done += [str(error), await step("refund")]
            await context.sleep(HOUR)
        return [*done, await step("notify")]

    @yukta.processor("TICKETS", effect="once", concurrency=2)
    async def tickets(message, options, context):
        receipt = await shop.post(f"book/{message.payload['n']}", context)
        for seat in range(600):
            yield f"{receipt} {seat}"

    settings = {**store, "var.shop": shop.url("")}
    return yukta.open_engine(store.get("data-dir"), plugins=[order, tickets], settings=settings)
