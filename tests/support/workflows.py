"""Short ways to write a workflow, and to run one."""

from itertools import pairwise

import trio

import yukta

SESSION = "test"


def node(node_id, node_type, **config):
    name = node_type if isinstance(node_type, str) else node_type.name
    return {"nodeId": node_id, "type": name, "config": config}


def edge(source, target, port="default"):
    return {"source": source, "target": target, "sourcePort": port}


def graph(nodes, *edges, **fields):
    """Each edge is `"a b"` or `"a b port"`."""
    return {"nodes": list(nodes), "edges": [edge(*text.split()) for text in edges], **fields}


def line(*nodes, **fields):
    """Exactly these nodes, one after another."""
    return graph(nodes, *(f"{a['nodeId']} {b['nodeId']}" for a, b in pairwise(nodes)), **fields)


def chain(*nodes, **fields):
    """These nodes between the trigger `in` and the terminal `out`."""
    return line(node("in", "API_TRIGGER"), *nodes, node("out", "CONSOLE_TERMINAL"), **fields)


def each(node_id="each"):
    """Splits the payload's `items`."""
    return node(node_id, "SPLITTER", itemsPath="payload.items")


def session(main=None, session_id=SESSION, **others):
    return {"sessionId": session_id, "workflows": {**({"main": main} if main else {}), **others}}


async def start(engine, workflow, payload=None, **others):
    await engine.apply(session(workflow, **others))
    return await engine.start(SESSION, "main", payload)


async def run(workflow, payload=None, *, plugins=(), settings=None, data_dir=None, **others):
    """The outcome of one run on an engine of its own."""
    async with yukta.open_engine(data_dir, plugins=plugins, settings=settings) as engine:
        return await (await start(engine, workflow, payload, **others)).wait()


async def statuses(engine, execution):
    return {task.node_id: task.status for task in (await engine.snapshot(execution.id)).tasks}


async def settle():
    """On the virtual clock, let everything happen that needs no time to."""
    await trio.sleep(0.05)
