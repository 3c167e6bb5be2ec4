"""The decorators that make a node type of a function."""

from collections.abc import Callable, Collection
from typing import Any, TypedDict, Unpack

from yukta.model import Json, JsonObject, Message

from ._contract import Bulk, Category, Context, Effect, Handler, NodeType, PerNode, Room, Site
from ._signals import Question


class Traits(TypedDict, total=False):
    """The keyword arguments of the decorators. `NodeType` explains each."""

    options: type
    effect: PerNode[Effect]
    concurrency: PerNode[int]
    ordered: PerNode[bool]
    resumable: PerNode[bool]
    ports: PerNode[Collection[str] | None]
    idle_timeout: PerNode[float]
    question: PerNode[Question | None]
    prepare: Callable[[Any, Site], Any]
    on_command: Callable[[JsonObject, Any, Context], Json]
    handler_for: Callable[[Any], Handler]
    bulk: Callable[[Any], Bulk | None]
    target: Callable[[Message, Any, Context], str]
    room: Callable[[Any], Room | None]
    aliases: tuple[str, ...]
    careful: bool


def trigger(name: str, **traits: Unpack[Traits]) -> Callable[[Handler], NodeType]:
    """Declare `function(options, context)`, which returns or yields a run's first messages."""
    return _declare(name, Category.TRIGGER, traits)


def processor(name: str, **traits: Unpack[Traits]) -> Callable[[Handler], NodeType]:
    """Declare `function(message, options, context)`, which returns or yields what comes next.

    A plain `def` runs on a thread, unless its effect is `"none"`.
    """
    return _declare(name, Category.PROCESSOR, traits)


def stream_processor(name: str, **traits: Unpack[Traits]) -> Callable[[Handler], NodeType]:
    """Declare `async function(stream, options, context)`, which has state and no effect."""
    return _declare(name, Category.PROCESSOR, {**traits, "effect": "none"}, takes_stream=True)


def terminal(name: str, **traits: Unpack[Traits]) -> Callable[[Handler], NodeType]:
    """Declare `function(message, options, context)`. Each message it takes becomes a result."""
    return _declare(name, Category.TERMINAL, traits)


def _declare(
    name: str, category: Category, traits: Traits, takes_stream: bool = False
) -> Callable[[Handler], NodeType]:
    if not isinstance(name, str):
        raise TypeError(f'Name the node type first: @yukta.{category.lower()}("MY_TYPE")')
    effect = traits.get("effect", "once")
    if not callable(effect) and effect not in ("none", "repeatable", "once"):
        raise ValueError(f"{name} has effect={effect!r}; use 'none', 'repeatable' or 'once'")
    return lambda handler: NodeType(
        name=name, category=category, handler=handler, takes_stream=takes_stream, **traits
    )
