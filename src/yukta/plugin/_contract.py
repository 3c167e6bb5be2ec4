"""What the engine lends to a node while it works."""

from collections.abc import AsyncIterator, Callable, MutableMapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias, TypeVar

from yukta.model import Json, JsonObject, Message, Outcome
from yukta.settings import Settings

from ._entries import Entry
from ._output import Output
from ._signals import Question, Signal

if TYPE_CHECKING:
    from ._node_type import Configured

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
        """List this call as in doubt without failing it, as raising `InDoubt` would."""

    def heartbeat(self) -> None:
        """Say that long, silent work is still alive. It restarts the idle clock."""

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


class Stream(Protocol):
    """The whole input of a node with state.

    What is emitted, `context.state` and the position in the input are saved together, between
    two messages. After a crash the function starts again with that state, at that position.
    """

    @property
    def shelf(self) -> MutableMapping[str, Json]:
        """State that may grow large: only the entries that were set or deleted are saved."""

    def __aiter__(self) -> AsyncIterator[Message]: ...

    async def receive(self, until: float | None = None) -> Message | None:
        """The next message, or `None` at the wall time `until`. Raises `EOFError` at the end.

        When the input ends in failure the function is cancelled instead.
        """

    def emit(self, result: Json, source: Message | None = None) -> None:
        """Send a payload or an `Output` on: as `source` transformed, or else as a new message."""
