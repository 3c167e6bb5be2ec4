"""One node on a real engine, with all that goes in and all that comes out of it in view."""

from collections import defaultdict
from dataclasses import dataclass, field

import pytest

import yukta
from tests.support.workflows import SESSION, chain, graph, node, session


@dataclass
class Trial:
    seen: dict = field(default_factory=lambda: defaultdict(list))
    error: str | None = None
    in_doubt: list = field(default_factory=list)
    failed_messages: int = 0

    @property
    def inputs(self):
        return self.seen["inputs"]

    def messages(self, port="default"):
        assert self.error is None
        return self.seen[port]

    def payloads(self, port="default"):
        return [message.payload for message in self.messages(port)]


def watcher(seen):
    """A terminal that adds each message to `seen`, under its own node id."""

    @yukta.terminal("WATCH", effect="none", careful=True)
    def watch(message, options, context):
        seen[context.node_id].append(message)

    return watch


async def through(
    node_type,
    config,
    payloads,
    *,
    ports=("default",),
    data_dir=None,
    others=None,
    settings=None,
    **fields,
):
    """Send the payloads through the node `node`. `fields` are the session's."""
    trial = Trial()

    @yukta.trigger("FEED", effect="none")
    def feed(options, context):
        return yukta.Many(list(payloads))

    watch = watcher(trial.seen)
    ends = [node(name, watch) for name in ("inputs", *ports)]
    workflow = graph(
        [node("feed", feed), node("node", node_type, **config), *ends],
        "feed inputs",
        "feed node",
        *(f"node {port} {port}" for port in ports),
    )
    async with yukta.open_engine(data_dir, plugins=[feed, watch], settings=settings) as engine:
        await engine.apply(session(workflow, **others or {}) | fields)
        run = await engine.start(SESSION, "main")
        outcome = await run.wait()
        trial.failed_messages = outcome.failed_messages
        trial.in_doubt = (await engine.snapshot(run.id)).in_doubt
    if outcome.status != "SUCCESS":
        trial.error = outcome.error or outcome.status
    return trial


async def problems(node_type, config):
    """The places, within its config, at which validation refuses the node."""
    async with yukta.open_engine(None) as engine:
        with pytest.raises(yukta.Invalid) as caught:
            await engine.apply(session(chain(node("node", node_type, **config))))
    paths = [problem.path for problem in caught.value.problems]
    return [path.partition(".config.")[2] for path in paths if ".config." in path]
