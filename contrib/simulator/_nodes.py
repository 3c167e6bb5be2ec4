"""The node types of a simulated workflow, written as a user would write them."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import attrs
import trio

import yukta

from ._world import Declined, Request

# As `World.call`. Whoever makes the node types decides which world that is.
Send = Callable[[Request, str, str, int, float, Any], Awaitable[Any]]


@attrs.frozen(kw_only=True)
class CallOptions:
    name: str = yukta.option(doc="Goes on the trail")
    effect: str = yukta.option(doc="As declared")
    seconds: float = yukta.option(doc="How long the service takes")
    concurrency: int = yukta.option(doc="As declared")
    ordered: bool = yukta.option(doc="As declared")
    version: int = yukta.option(doc="An edit raises it")


@attrs.frozen(kw_only=True)
class MarkOptions:
    text: str = yukta.option(doc="Goes on the trail")
    opens_fork: bool = yukta.option(False, doc="Note the trail so far, for a JOIN to pair by")


def node_types(send: Send) -> list[yukta.NodeType]:
    calling = partial(
        yukta.processor,
        options=CallOptions,
        concurrency=lambda options: options.concurrency,
        ordered=lambda options: options.ordered,
    )

    async def ask(item: Any, options: CallOptions, step: str | None, context: yukta.Context) -> Any:
        request = Request(options.name, step, item["id"], item["trail"])
        version = max(options.version, item.get("version", 1))
        reply = _marked(item, options.name) if step is None else step
        return await send(
            request, context.call_key, options.effect, version, options.seconds, reply
        )

    @calling("CALL", effect=lambda options: options.effect)
    async def call(message: yukta.Message, options: CallOptions, context: yukta.Context) -> Any:
        return await ask(message.payload, options, None, context)

    @calling("SAGA", effect="none")
    async def saga(message: yukta.Message, options: CallOptions, context: yukta.Context) -> Any:
        async def step(name: str) -> str:
            return str(await context.step(name, partial(ask, message.payload, options, name)))

        done = [await step("charge")]
        try:
            done.append(await step("ship"))
        except Declined as error:
            done += [f"declined{error.code}", await step("refund"), await step("release")]
        await context.sleep(options.seconds)
        return _marked({**message.payload, "steps": done}, options.name)

    @calling("PARALLEL", effect="none")
    async def parallel(message: yukta.Message, options: CallOptions, context: yukta.Context) -> Any:
        done = {}

        async def step(name: str) -> None:
            done[name] = await context.step(name, partial(ask, message.payload, options, name))

        async with trio.open_nursery() as nursery:
            for name in ("charge", "refund", "release"):
                nursery.start_soon(step, name)
        return _marked({**message.payload, "steps": sorted(done.items())}, options.name)

    return [call, saga, parallel, mark, combine, halve, unpack, set_aside]


@yukta.processor("MARK", options=MarkOptions, effect="none")
def mark(message: yukta.Message, options: MarkOptions, context: yukta.Context) -> Any:
    item = message.payload
    if options.opens_fork:
        item |= {"fork": item["trail"], "forks": [*item.get("forks", []), item.get("fork")]}
    return _marked(item, options.text)


@yukta.processor("COMBINE", effect="none")
def combine(message: yukta.Message, options: object, context: yukta.Context) -> Any:
    first, second = sorted(message.payload.values(), key=lambda item: item["trail"])
    *forks, fork = first["forks"]
    return _marked(first | {"fork": fork, "forks": forks}, f"({second['trail']})")


@yukta.processor("HALVE", effect="none")
def halve(message: yukta.Message, options: object, context: yukta.Context) -> yukta.Many:
    item = message.payload
    return yukta.Many([item | {"id": f"{item['id']}.{half}"} for half in "ab"])


@yukta.processor("UNPACK", effect="none")
def unpack(message: yukta.Message, options: object, context: yukta.Context) -> yukta.Many:
    return yukta.Many([item for item in message.payload["results"] if "aside" not in item])


@yukta.processor("SET_ASIDE", effect="none")
def set_aside(message: yukta.Message, options: object, context: yukta.Context) -> Any:
    """Ahead of a terminal whose results a parent is not to go on with."""
    return message.payload | {"aside": context.node_id}


def _marked(item: Any, text: str) -> Any:
    """A version is for the one call behind its mapper."""
    kept = {key: value for key, value in item.items() if key not in ("version", "mapped")}
    return kept | {"trail": f"{item['trail']} {text}"}
