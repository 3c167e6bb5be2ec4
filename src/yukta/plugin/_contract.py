"""What the engine and a node type know of each other: `Context` one way, `NodeType` the other.

They are defined together because each refers to the other: a node type's hooks take a context, and
a context can run another node type.
"""

import inspect
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from enum import StrEnum
from functools import cached_property
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

import attrs

from yukta.model import DEFAULT_PORT, Json, JsonObject, Message, Node, Outcome
from yukta.settings import Settings

from ._entries import Entry
from ._output import Output
from ._signals import Question, Signal

DEFAULT_IDLE_TIMEOUT = 30.0

Effect: TypeAlias = Literal["none", "repeatable", "once"]
LogLevel: TypeAlias = Literal["DEBUG", "INFO", "WARN", "ERROR"]
Shared = TypeVar("Shared")


class Context(Protocol):
    """The run and the call, as a node sees them.

    The methods that take a `name` are recorded under it, per message; uses of one name are
    numbered in order. When the node is called for that message again, by a retry or after a
    crash, they give what they gave the first time. A retry repeats only a step that failed, and
    not even that one if the code had gone on to another step. Tasks that run side by side must
    use different names.
    """

    @property
    def execution_id(self) -> str: ...

    @property
    def root_id(self) -> str:
        """The run at the top of this one's tree of parents and children."""

    @property
    def session_id(self) -> str: ...

    @property
    def workflow_id(self) -> str: ...

    @property
    def node_id(self) -> str: ...

    @property
    def attempt(self) -> int:
        """1, 2, 3..."""

    @property
    def call_key(self) -> str:
        """Names this call. Retries and recovery keep it, so it serves as an idempotency key."""

    @property
    def start(self) -> JsonObject:
        """The run's start payload, without the `yukta.*` keys."""

    @property
    def start_payload(self) -> JsonObject:
        """The run's start payload as it was given."""

    @property
    def project_path(self) -> str | None:
        """The session's folder, against which relative paths resolve."""

    @property
    def settings(self) -> Settings: ...

    @property
    def state(self) -> JsonObject:
        """The node's memory in this run, saved with its output. It needs a concurrency of 1."""

    @property
    def cursor(self) -> Json:
        """The last `Many.cursor` whose messages had left when the server went down."""

    def secret(self, name: str) -> str:
        """A secret's value, which is then masked in all that this node emits, logs or stores."""

    def conceal(self, value: str) -> None:
        """Mask a credential that did not come from `secret` in the same way."""

    def log(self, text: str, level: LogLevel = "INFO", stream: str = "STDOUT") -> None:
        """Add to the run's log."""

    def report(self, metadata: JsonObject) -> None:
        """Add to the metadata of the node's status."""

    def report_doubt(self, reason: str) -> None:
        """List this call as in doubt, and go on. Raising `InDoubt` lists it and also fails it."""

    def heartbeat(self) -> None:
        """Say that long, silent work is still alive. It restarts the idle clock."""

    def running_time(self) -> float:
        """A clock in seconds that stops for a pause, a queue and downtime, but not for parking.

        On a worker it starts anew with each attempt.
        """

    def count(self, meter: str, amount: float, **labels: str) -> None:
        """Add to one of the server's counters. Keep the labels' values few."""

    def tally(self, name: str, **added: float) -> dict[str, float]:
        """Add to totals that this run shares with its parents and children, and read them.

        They are stored together with whatever is recorded before the next `await`.
        """

    def waiting(self) -> AbstractContextManager[object]:
        """A block whose time is not idleness."""

    def cleanup(self) -> AbstractContextManager[object]:
        """A block that may await after cancellation: for five seconds, and not after a KILL."""

    async def shared(
        self, opener: Callable[[Settings], AbstractAsyncContextManager[Shared]]
    ) -> Shared:
        """A client or pool that is opened once, on first use, and closed with the engine."""

    async def step(
        self,
        name: str,
        call: Callable[["Context"], Json],
        effect: Effect = "once",
        target: str | None = None,
    ) -> Json:
        """Make one recorded call within this one. It gets a context with a key of its own.

        A node that is made of steps declares `effect="none"`, so only a step can be in doubt.
        `call` is an `async def`, or a plain one, which runs on a thread if it has an effect.
        `target` says where the call goes, for whoever must then settle it.
        """

    async def update(
        self, entry: Entry, change: Callable[[Json], Json], name: str = "update"
    ) -> Json:
        """Replace a stored value with `change(value)`, exactly once, and return what it was.

        `None` stands for no value. Updates of one entry take turns.
        """

    async def run_processor(
        self, name: str, processor: "Configured", message: Message
    ) -> list[Output]:
        """Run another node type on a message, as a step with that type's effect and timeout."""

    async def sleep(self, seconds: float, name: str = "sleep") -> None:
        """Wait until an end time that outlasts a restart. A drain drops the message instead."""

    async def wait_for_signal(
        self, question: Question, timeout: float, subject: Json = None, name: str = "signal"
    ) -> Signal | None:
        """Wait for an answer about `subject`; `None` if none came. A drain drops the message."""

    async def run_child(
        self, workflow_id: str, payload: JsonObject, timeout: float, name: str = "child"
    ) -> Outcome:
        """Run a workflow of this session, on this run's slot, to its end.

        If it does not succeed, a retry continues it, and so does the same request again.
        Raises `TimeoutError` after `timeout` seconds, not counting pauses and waits for signals.
        """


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
        """Resolve every trait that depends on the options."""

        def resolve(trait: PerNode[Value]) -> Value:
            return trait(options) if callable(trait) else trait

        return Configured(
            type=self,
            handler=self.handler_for(options) if self.handler_for else self.handler,
            bulk=self.bulk(options) if self.bulk else None,
            options=options,
            effect=resolve(self.effect),
            concurrency=resolve(self.concurrency),
            ordered=resolve(self.ordered),
            resumable=resolve(self.resumable),
            ports=() if self.category is Category.TERMINAL else resolve(self.ports),
            idle_timeout=resolve(self.idle_timeout),
            question=resolve(self.question),
            room=self.room(options) if self.room else None,
        )

    @property
    def is_built_in(self) -> bool:
        return self.handler.__module__.startswith("yukta.")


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
