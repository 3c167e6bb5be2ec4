"""A node type: one function, and what the engine must know to run it well."""

import inspect
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager
from enum import StrEnum
from functools import cached_property
from typing import Any, Protocol, TypeAlias, TypedDict, TypeVar, Unpack

import attrs

from yukta.model import DEFAULT_PORT, Json, JsonObject, Message, Node
from yukta.settings import Settings

from ._context import Context, Effect
from ._signals import Question

DEFAULT_IDLE_TIMEOUT = 30.0

Value = TypeVar("Value")
PerNode: TypeAlias = Value | Callable[[Any], Value]  # A value, or a function of the options.
Handler: TypeAlias = Callable[..., Any]
Bulk: TypeAlias = Callable[[list[Json], Context], list[Json]]
Room: TypeAlias = Callable[[Context], AbstractAsyncContextManager[object]]


class Category(StrEnum):
    """Where in a graph a node may stand."""

    TRIGGER = "TRIGGER"
    PROCESSOR = "PROCESSOR"
    TERMINAL = "TERMINAL"


@attrs.frozen
class NoOptions:
    """The options of a node type that declares none."""


class Site(Protocol):
    """A node's surroundings, for the checks that its options alone cannot make."""

    @property
    def settings(self) -> Settings: ...

    def is_wired(self, port: str) -> bool:
        """Whether an edge carries that port."""

    def parents(self) -> Sequence[str]:
        """The ids of the nodes with an edge to this one."""

    def other_nodes(self) -> Sequence[Node]:
        """The rest of the workflow."""

    def later_nodes(self) -> Sequence[Node]:
        """Every node that this one's messages can reach."""

    def warn(self, message: str) -> None:
        """Give advice about this node, without refusing it."""

    def configure(self, type_name: str, config: JsonObject) -> "Configured":
        """Another processor, for `Context.run_processor`. Raises `Invalid`."""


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


@attrs.frozen(kw_only=True, eq=False)
class NodeType:
    """What `trigger`, `processor`, `stream_processor` and `terminal` make of a function."""

    name: str
    category: Category
    handler: Handler
    takes_stream: bool = False
    # An attrs class. Its snake_case fields are the camelCase keys of a node's `config`.
    options: type = NoOptions
    # What a call does to the outside world, and so what recovery may do with it.
    effect: PerNode[Effect] = "once"
    # How many messages are in hand at once, and whether they leave in the order they came.
    concurrency: PerNode[int] = 1
    ordered: PerNode[bool] = True
    # Its output leaves even if the attempt may yet fail. A retry goes on from the last cursor, and
    # each cursor brings a fresh set of attempts.
    resumable: PerNode[bool] = False
    # The ports it emits on; `None` allows any name.
    ports: PerNode[Collection[str] | None] = (DEFAULT_PORT,)
    # Used where the node's config has no `timeoutSeconds`, or its options take that key.
    idle_timeout: PerNode[float] = DEFAULT_IDLE_TIMEOUT
    # The signal it will wait for, so that one which comes early can be checked and kept.
    question: PerNode[Question | None] = None
    # Checks the options against the node's surroundings, and returns the options to run with.
    prepare: Callable[[Any, Site], Any] | None = None
    # Answers a free-form command sent to the running node: `on_command(body, options, context)`.
    on_command: Callable[[JsonObject, Any, Context], Json] | None = None
    # Picks the handler by the options, where some need to await and others must not.
    handler_for: Callable[[Any], Handler] | None = None
    # A faster equal of an inline handler that only maps payloads: it takes many and returns the
    # new ones. It may stop short, and must not raise; the handler then takes over.
    bulk: Callable[[Any], Bulk | None] | None = None
    # Says where a `once` call goes, for whoever must settle it if it is left in doubt.
    target: Callable[[Message, Any, Context], str] | None = None
    # Gives what each attempt must hold from before its intent and its clocks, such as a connection.
    room: Callable[[Any], Room | None] | None = None
    aliases: tuple[str, ...] = ()
    # A promise to emit only plain JSON and never to change a payload in place. Without it, the
    # engine copies what goes in and what comes out.
    careful: bool = False

    @property
    def description(self) -> str:
        return inspect.getdoc(self.handler) or ""

    def configure(self, options: Any) -> "Configured":
        """Settle every trait that depends on the options."""

        def settle(trait: PerNode[Value]) -> Value:
            return trait(options) if callable(trait) else trait

        return Configured(
            type=self,
            handler=self.handler_for(options) if self.handler_for else self.handler,
            bulk=self.bulk(options) if self.bulk else None,
            options=options,
            effect=settle(self.effect),
            concurrency=settle(self.concurrency),
            ordered=settle(self.ordered),
            resumable=settle(self.resumable),
            ports=() if self.category is Category.TERMINAL else settle(self.ports),
            idle_timeout=settle(self.idle_timeout),
            question=settle(self.question),
            room=self.room(options) if self.room else None,
        )


@attrs.frozen(kw_only=True, eq=False, slots=False)
class Configured:
    """A node type with one node's options."""

    type: NodeType
    handler: Handler
    bulk: Bulk | None = None
    options: Any
    effect: Effect
    concurrency: int
    ordered: bool = True
    resumable: bool = False
    ports: Collection[str] | None
    idle_timeout: float
    question: Question | None
    room: Room | None = None

    @cached_property
    def handler_of_messages(self) -> Handler:
        """The handler as `(message, options, context)`, even a trigger's, which takes none."""
        if self.type.category is not Category.TRIGGER:
            return self.handler
        return lambda _, options, context: self.handler(options, context)

    @cached_property
    def is_async(self) -> bool:
        return inspect.iscoroutinefunction(self.handler) or inspect.isasyncgenfunction(self.handler)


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
