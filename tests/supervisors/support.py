"""A supervised engine, and node types that give it something to see."""

import json

import trio

import yukta
from yukta.graph import Registry
from yukta.nodes import BUILT_IN
from yukta.settings import load_settings
from yukta.supervisors import supervised_engine


@yukta.processor("FAIL", effect="none")
def fail(message, options, context):
    raise ValueError("broken")


@yukta.processor("SAY", effect="repeatable", idle_timeout=1000)
async def say(message, options, context):
    """Logs each of `lines`, `gap` seconds apart, and lingers for a minute."""
    for text in message.payload.get("lines", ()):
        context.log(text, level="WARN")
        await trio.sleep(message.payload.get("gap", 0))
    await trio.sleep(60)
    return message.payload


@yukta.processor("SPEND", effect="none")
def spend(message, options, context):
    context.count("llm.tokens", 12, provider='a "quoted"\nname', direction="input")
    return {}


def supervised(*watchers, data_dir=None, settings=None):
    store = {"data-dir": data_dir} if data_dir else {"session.store-type": "in-memory"}
    loaded = load_settings(store | (settings or {}), environ={})
    return supervised_engine(loaded, Registry([*BUILT_IN, fail, say, spend]), watchers)


def rule_file(folder, *rules):
    path = folder / "rules.json"
    path.write_text(json.dumps({"rules": rules}, indent=1))
    return {"supervisor.rules.file": path}


async def drain(subscription):
    events = []
    with trio.move_on_after(1):
        async for event in subscription:
            events.append(event)
    return events


async def audit(engine):
    await engine.store.barrier()
    entries = reversed(await engine.store.audit.newest(500))
    return [(entry.command, entry.actor, entry.applied) for entry in entries]
