"""The official client, connected to a real server process."""

from contextlib import asynccontextmanager

import httpx2
import trio
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

import yukta


@yukta.processor("CHATTER", effect="none")
def chatter(message, options, context):
    for number in range(message.payload["lines"]):
        context.log(f"line {number} " + "x" * message.payload.get("padding", 0))
    return {}


@yukta.reviewer("no-kills")
def no_kills(review):
    return "No killing" if getattr(review.command, "mode", None) == "KILL" else None


class Agent:
    """Calls tools in one session. The client checks each answer against the tool's schema."""

    def __init__(self, client, session_id):
        self.client = client
        self.session_id = session_id

    async def call(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content[0].text
        return result.structured_content

    async def error(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error, result.structured_content
        return result.content[0].text

    async def own(self, tool, run=None, **arguments):
        named = {"executionId": run} if run else {}
        return await self.call(tool, sessionId=self.session_id, **named, **arguments)

    async def save(self, main, **others):
        config = {"sessionId": self.session_id, "workflows": {"main": main, **others}}
        return await self.call("create_session", config=config)

    async def run(self, payload=None, wait=30):
        return await self.own(
            "start_workflow", workflowId="main", payload=payload, waitSeconds=wait
        )

    async def start(self, payload=None):
        return (await self.run(payload, wait=0))["executionId"]

    async def until(self, is_so, tool, run=None, **arguments):
        with trio.fail_after(30):
            while not is_so(answer := await self.own(tool, run, **arguments)):  # noqa: ASYNC110
                await trio.sleep(0.01)
        return answer

    async def ending(self, run):
        """The run's status and results."""
        done = await self.until(lambda answer: answer["complete"], "get_execution_result", run)
        return done["status"], [event["payload"] for event in done["events"] if "payload" in event]

    async def approvals(self, count):
        listed = await self.until(lambda a: len(a["approvals"]) == count, "list_pending_approvals")
        return listed["approvals"]


@asynccontextmanager
async def connect(server, session_id="test", *, key=None, path="/mcp", mode="auto"):
    headers = {"authorization": f"Bearer {key}"} if key else {}
    async with (  # There is no TLS here, and loading certificates is slow.
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False, verify=False) as http,
        Client(streamable_http_client(server.url + path, http_client=http), mode=mode) as client,
    ):
        yield Agent(client, session_id)
